//! Making connections. The listener hears of one after a delay, and the caller after another.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tagwire_ucs::{Result, lock};
use tagwire_uct::transport::{Connect, Context, Fault, Transport};
use tagwire_uct::{Address, LinkId, WorkerId};

use crate::link::DoubleLink;
use crate::pipe::Pipe;
use crate::time::{Doorbell, Time, doorbell};

/// Who is listening, and all that a cut has to reach.
#[derive(Default)]
pub(crate) struct Switch {
    listeners: BTreeMap<WorkerId, Listener>,
    pipes: Vec<Weak<Mutex<Pipe>>>,
    is_cut: bool,
}

struct Listener {
    doorbell: Doorbell,
    /// The callers in order, and when each arrives.
    backlog: VecDeque<(Duration, WorkerId, DoubleLink)>,
}

impl Switch {
    pub(crate) fn cut(&mut self) {
        self.is_cut = true;
        for pipe in self.pipes.drain(..).filter_map(|pipe| pipe.upgrade()) {
            let mut pipe = lock(&pipe);
            pipe.break_off();
            pipe.finish();
        }
    }
}

pub(crate) struct DoubleTransport {
    time: Time,
    switch: Arc<Mutex<Switch>>,
    /// Our identity, while we listen.
    listening_as: Option<WorkerId>,
    /// It rings when a caller arrives, or one of our calls is answered.
    doorbell: Doorbell,
    /// Our own calls, and when each is answered.
    dials: Vec<(Duration, LinkId, DoubleLink)>,
}

impl DoubleTransport {
    pub(crate) fn new(time: Time, switch: Arc<Mutex<Switch>>) -> Result<Self> {
        Ok(Self { time, switch, listening_as: None, doorbell: doorbell()?, dials: Vec::new() })
    }
}

impl Transport for DoubleTransport {
    fn listen(&mut self, cx: &mut Context<'_>) -> Result<()> {
        let listener = Listener { doorbell: self.doorbell.clone(), backlog: VecDeque::new() };
        lock(&self.switch).listeners.insert(cx.address().id(), listener);
        self.listening_as = Some(cx.address().id());
        cx.watcher().watch_listener(&self.doorbell)
    }

    fn stop_listening(&mut self) {
        if let Some(id) = self.listening_as.take() {
            lock(&self.switch).listeners.remove(&id);
        }
    }

    fn connect(
        &mut self,
        cx: &mut Context<'_>,
        id: LinkId,
        to: &Address,
        _: usize,
    ) -> Result<Connect> {
        let Switch { listeners, pipes, is_cut } = &mut *lock(&self.switch);
        let listener = listeners.get_mut(&to.id()).filter(|_| !*is_cut);
        let before = listener.as_ref().and_then(|it| it.backlog.back()).map(|caller| caller.0);
        let arrives_at = (self.time.now() + self.time.delay()).max(before.unwrap_or_default());
        let [ours, theirs] = DoubleLink::pair(&self.time, arrives_at)?;
        let info = ours.info(to.id());
        match listener {
            Some(listener) => {
                ours.reserve_watch(cx.watcher())?;
                pipes.extend([ours.outgoing(), theirs.outgoing()]);
                listener.backlog.push_back((arrives_at, cx.address().id(), theirs));
                self.time.ring_at(arrives_at, &listener.doorbell);
                let answered_at = arrives_at + self.time.delay();
                self.dials.push((answered_at, id, ours));
                self.time.ring_at(answered_at, &self.doorbell);
            }
            None => cx.failed(id, Fault::Unreachable("it does not listen, or the network is cut")),
        }
        Ok(Connect::Opening(info))
    }

    fn accept(&mut self, cx: &mut Context<'_>) -> Result<()> {
        let now = self.time.now();
        if let Some(listener) = lock(&self.switch).listeners.get_mut(&cx.address().id()) {
            while let Some((_, remote, link)) = listener.backlog.pop_front_if(|it| it.0 <= now) {
                link.reserve_watch(cx.watcher())?;
                cx.accepted(link.info(remote), Box::new(link));
            }
        }
        for (_, id, link) in self.dials.extract_if(.., |dial| dial.0 <= now) {
            cx.opened(id, Box::new(link));
        }
        Ok(())
    }

    fn cancel(&mut self, _: &mut Context<'_>, id: LinkId) {
        self.dials.retain(|dial| dial.1 != id);
    }
}

impl Drop for DoubleTransport {
    fn drop(&mut self) {
        self.stop_listening();
    }
}
