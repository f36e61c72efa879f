//! Zero-copy between two workers that share memory: within one process, through a mapping, by
//! cross-memory attach, or by GPU IPC. All claim their bytes, a chunk at a time, under a [`Grant`].

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use rustc_hash::FxHashMap;
use slab::Slab;
use tagwire_ucs::config::{Transport, Transports};
use tagwire_ucs::lock;
use tagwire_ucs::memory::{self, MemoryType, Region, heap};
use tagwire_ucs::sys::fork::Origin;

use super::cma::Cma;
use super::copy_owner::CopyOwner;
use super::gpu_ipc::GpuIpc;
use super::grant::{Grant, Grants};
use super::lists;
use super::local::{self, Shown};
use super::sharing::{Share, Traffic};
use super::{Event, Exposure, Key, Locator, Role, ZeroCopy};
use crate::gpu_copy::{CopyId, GpuCopies, Imported, Staging};
use crate::same_host::{LocalPeer, Locality, PeerHeap, Segment};
use crate::{Path, WorkerId};

/// How many bytes the CPU copies in one poll, so that the worker's links are not left unread.
const BYTES_PER_POLL: usize = 4 << 20;
/// From this size a sender helps by cross-memory attach, though the receiver's `memcpy` is faster.
const UNEQUAL_SHARE_BYTES: usize = 2 << 20;

/// Makes the [`ZeroCopy`] of each of one worker's shared-memory links.
///
/// Two workers that connect to each other at once have a link for each direction. Both links must
/// see the same traffic and the same copy owner, which is what this remembers.
pub(crate) struct SameHostPeers {
    local: WorkerId,
    allowed: Transports,
    known: FxHashMap<WorkerId, KnownPeer>,
}

/// What the links to one worker share, for as long as one of them lives.
#[derive(Default)]
struct KnownPeer {
    traffic: Weak<Mutex<Traffic>>,
    copy_owner: Weak<Mutex<CopyOwner>>,
}

impl SameHostPeers {
    pub(crate) fn new(local: WorkerId, allowed: Transports) -> Self {
        Self { local, allowed, known: FxHashMap::default() }
    }

    pub(crate) fn allowed(&self) -> Transports {
        self.allowed
    }

    /// What a new link to `remote` offers beside frames.
    pub(crate) fn paths(
        &mut self,
        remote: WorkerId,
        segment: &Segment,
        peer: &Arc<LocalPeer>,
    ) -> (Box<dyn ZeroCopy>, Staging) {
        if self.known.len() == self.known.capacity() {
            self.known.retain(|_, known| known.traffic.strong_count() > 0);
        }
        let known = self.known.entry(remote).or_default();
        let shared = known.traffic.upgrade().zip(known.copy_owner.upgrade());
        let (traffic, owner) = shared.unwrap_or_else(|| {
            (Arc::default(), Arc::new(Mutex::new(CopyOwner::new(self.local < remote))))
        });
        *known =
            KnownPeer { traffic: Arc::downgrade(&traffic), copy_owner: Arc::downgrade(&owner) };
        let zero_copy = Box::new(SameHost {
            transfers: Slab::new(),
            ready: VecDeque::new(),
            on_gpu: VecDeque::new(),
            grants: Grants::new(segment.clone()),
            cma: Cma::new(peer.clone()),
            heap: PeerHeap::new(peer.clone()),
            gpu_ipc: GpuIpc::new(owner),
            traffic,
            peer: peer.clone(),
            remote,
            allowed: self.allowed,
            origin: Origin::here(),
        });
        let allows_gpu_ipc = self.allowed.contains(Transport::GpuIpc);
        (zero_copy, Staging::new(remote, segment.clone(), peer.clone(), allows_gpu_ipc))
    }
}

struct SameHost {
    transfers: Slab<Transfer>,
    /// The transfers that may have a chunk for us to claim, by key and id.
    ready: VecDeque<(usize, u64)>,
    /// Our chunks that the GPU is copying, oldest first, each with the mapping that it uses.
    on_gpu: VecDeque<(CopyId, usize, Option<Imported>)>,
    grants: Grants,
    cma: Cma,
    heap: PeerHeap,
    gpu_ipc: GpuIpc,
    traffic: Arc<Mutex<Traffic>>,
    peer: Arc<LocalPeer>,
    remote: WorkerId,
    allowed: Transports,
    origin: Origin,
}

struct Transfer {
    id: u64,
    path: Path,
    role: Role,
    grant: Grant,
    /// It is empty if our buffer is a list, which `parts` then has.
    ours: Region,
    parts: Vec<Region>,
    /// The bytes to move, which a short receive makes fewer than the sender's.
    length: usize,
    theirs: (MemoryType, Locator),
    share: Share,
    state: State,
    /// Whether the peer has done all that it ever will.
    is_finished: bool,
    _shown: Option<Shown>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Idle,
    Ready,
    OnGpu,
}

impl Transfer {
    /// One that knows nothing of the peer's buffer yet.
    #[inline]
    fn new(
        id: u64,
        path: Path,
        role: Role,
        grant: Grant,
        (ours, parts): (Region, Vec<Region>),
    ) -> Self {
        Self {
            id,
            path,
            role,
            grant,
            ours,
            length: ours.len() + length_of(&parts),
            parts,
            theirs: (MemoryType::Host, Locator::Private),
            share: Share::Half,
            state: State::Idle,
            is_finished: false,
            _shown: None,
        }
    }

    fn our_length(&self) -> usize {
        self.ours.len() + length_of(&self.parts)
    }
}

#[inline]
fn length_of(parts: &[Region]) -> usize {
    parts.iter().map(|part| part.len()).sum()
}

/// The one copy that `locality` and the settings allow for `memory`, or why there is none.
fn method(
    locality: Locality,
    allowed: Transports,
    memory: MemoryType,
    is_cma_denied: bool,
) -> Result<Path, &'static str> {
    let allows = |transport| allowed.contains(transport);
    match locality {
        Locality::SameProcess if allows(Transport::Loopback) => Ok(Path::LocalCopy),
        Locality::SameProcess => Err("TAGWIRE_TLS leaves out self"),
        Locality::Unwatched => {
            Err("neither a pidfd nor /proc shows the peer, so no buffer can be lent")
        }
        _ if !memory.is_host() && allows(Transport::GpuIpc) => Ok(Path::GpuIpc),
        _ if !memory.is_host() => Err("TAGWIRE_TLS leaves out gpu-ipc"),
        _ if !allows(Transport::Cma) => Err("TAGWIRE_TLS leaves out cma"),
        Locality::Hidden => Err("the peer is in another PID namespace"),
        _ if is_cma_denied => {
            Err("process_vm_readv was denied, by Yama's ptrace_scope or by seccomp")
        }
        Locality::Visible => Ok(Path::Cma),
    }
}

impl ZeroCopy for SameHost {
    fn method(&self, memory: MemoryType, _: usize, role: Role) -> Result<Path, &'static str> {
        // That we may not read the peer's memory says nothing of whether it may read ours.
        let is_cma_denied = role == Role::Receiver && self.cma.is_denied(role);
        let method = method(self.peer.locality(), self.allowed, memory, is_cma_denied);
        // Only the receiver knows whether either buffer can be mapped, so a sender allows for it.
        let may_be_mapped = role == Role::Sender && memory.is_host() && self.may_map();
        method.or_else(|refusal| if may_be_mapped { Ok(Path::Mapped) } else { Err(refusal) })
    }

    #[inline]
    fn is_mappable(&self, region: Region) -> bool {
        heap::locate(region).is_some() && self.may_map()
    }

    #[inline]
    fn can_map(&mut self, locator: &Locator, length: usize) -> bool {
        let Locator::Mapped(place, _) = locator else { return false };
        self.may_map() && self.heap.map(place, length).is_some()
    }

    fn expose(
        &mut self,
        gpu: &mut GpuCopies,
        id: u64,
        path: Path,
        source: Region,
    ) -> Option<(Key, Exposure)> {
        let grant = self.grants.open()?;
        let shown = (path == Path::LocalCopy).then(|| Shown::new(source));
        let locator = match &shown {
            Some(shown) => Locator::Local(shown.key()),
            None if is_by_cpu(path) => {
                lock(&self.traffic).begin_send(source.len());
                self.locate_on_host(source)
            }
            None => {
                gpu.export(id, source).map_or(Locator::Private, |it| Locator::Exported(it.into()))
            }
        };
        let exposure = Exposure { memory: source.memory_type(), locator, grant: grant.ticket() };
        let transfer = Transfer::new(id, path, Role::Sender, grant, (source, Vec::new()));
        Some((Key(self.transfers.insert(Transfer { _shown: shown, ..transfer })), exposure))
    }

    fn expose_list(&mut self, id: u64, source: Vec<Region>) -> Option<(Key, Exposure)> {
        let (grant, locator) = (self.grants.open()?, Locator::Parts(lists::extents(&source)));
        let exposure = Exposure { memory: MemoryType::Host, locator, grant: grant.ticket() };
        let transfer = Transfer::new(id, Path::Cma, Role::Sender, grant, (Region::EMPTY, source));
        lock(&self.traffic).begin_send(transfer.length);
        Some((Key(self.transfers.insert(transfer)), exposure))
    }

    fn is_revoked(&self, grant: u64) -> bool {
        self.grants.is_revoked(&Grant::join(grant))
    }

    fn start_receive(
        &mut self,
        gpu: &mut GpuCopies,
        id: u64,
        path: Path,
        source: Exposure,
        target: Region,
    ) -> (Key, Option<Locator>) {
        let is_in_reach = match path {
            Path::Mapped => self.can_map(&source.locator, target.len()),
            _ => !matches!(source.locator, Locator::Private),
        };
        let for_sender = match path {
            Path::Mapped => {
                let is_shared = lock(&self.traffic).begin_receive(target.len());
                let ours = (is_shared || !is_in_reach).then(|| self.locate_on_host(target));
                ours.filter(|ours| match ours {
                    Locator::Address(_) => target.len() >= UNEQUAL_SHARE_BYTES,
                    _ => matches!(ours, Locator::Mapped(..)),
                })
            }
            Path::Cma => {
                let is_shared = lock(&self.traffic).begin_receive(target.len());
                is_shared.then(|| Locator::Address(target.as_ptr() as u64))
            }
            Path::GpuIpc => self.gpu_ipc.leave_to_sender(gpu, id, &source.locator, target),
            _ => None,
        };
        // A receiver that cannot map the source still copies its share, by cross-memory attach.
        let is_in_reach = is_in_reach
            || (path == Path::Mapped
                && self.cma_address(&source.locator, Role::Receiver).is_some());
        let key = self.add_receive(id, path, source, (target, Vec::new()), for_sender.is_some());
        match (&for_sender, is_in_reach) {
            (Some(_), false) => {}
            (Some(_), true) if path == Path::GpuIpc => self.gpu_ipc.defer((key, id)),
            _ => self.make_ready(key),
        }
        (Key(key), for_sender)
    }

    fn start_list_receive(
        &mut self,
        id: u64,
        source: Exposure,
        target: Vec<Region>,
    ) -> Option<(Key, Option<Locator>)> {
        let is_shared = lock(&self.traffic).begin_receive(length_of(&target));
        let for_sender = is_shared.then(|| Locator::Parts(lists::extents(&target)));
        let key = self.add_receive(id, Path::Cma, source, (Region::EMPTY, target), is_shared);
        self.make_ready(key);
        Some((Key(key), for_sender))
    }

    fn start_send(
        &mut self,
        &Key(key): &Key,
        path: Path,
        length: usize,
        target: (MemoryType, Locator),
    ) -> bool {
        let transfer = &mut self.transfers[key];
        let is_offered = path == transfer.path || (is_by_cpu(path) && is_by_cpu(transfer.path));
        if !is_offered || path == Path::LocalCopy || transfer.state != State::Idle {
            return false;
        }
        (transfer.length, transfer.theirs) = (length.min(transfer.our_length()), target);
        self.grants.expect_claim(&transfer.grant);
        if !(path == Path::Cma && self.cma.is_denied(Role::Sender)) {
            self.make_ready(key);
        }
        true
    }

    fn take_over(&mut self, &Key(key): &Key) {
        self.make_ready(key);
    }

    fn take_turn(&mut self) {
        self.gpu_ipc.take_turn();
    }

    fn poll(&mut self, gpu: &mut GpuCopies, events: &mut Vec<Event>) -> bool {
        let mut worked = self.collect_gpu_copies(gpu, events);
        while let Some((key, _)) = self.gpu_ipc.next_overdue(|it| is_open(&self.transfers, it)) {
            self.make_ready(key);
        }
        let mut bytes = 0;
        for _ in 0..self.ready.len() {
            if let Some(next @ (key, _)) = self.ready.pop_front()
                && is_open(&self.transfers, next)
                && let Some(copied) = self.copy_chunk(gpu, key, events)
            {
                (worked, bytes) = (true, bytes + copied);
            }
            if bytes >= BYTES_PER_POLL {
                break;
            }
        }
        worked
    }

    fn is_busy(&self) -> bool {
        !self.ready.is_empty() || !self.on_gpu.is_empty() || self.gpu_ipc.has_deferred()
    }

    fn peer_finished(&mut self, &Key(key): &Key) {
        self.transfers[key].is_finished = true;
    }

    fn revoke_untouched(&mut self, &Key(key): &Key) -> bool {
        self.grants.revoke_untouched(&self.transfers[key].grant)
    }

    fn revoke(&mut self, &Key(key): &Key) -> bool {
        let transfer = &self.transfers[key];
        // A finished transfer leaves the word alone, which would take its cache line from the peer.
        let is_peer_copying =
            !transfer.is_finished && self.grants.revoke(&transfer.grant) && !self.peer.has_exited();
        if is_peer_copying || transfer.state == State::OnGpu {
            return false;
        }
        let transfer = self.transfers.remove(key);
        self.grants.close(&transfer.grant);
        match (transfer.path, transfer.role) {
            (Path::Cma | Path::Mapped, Role::Sender) => {
                lock(&self.traffic).end_send(transfer.our_length())
            }
            (Path::Cma | Path::Mapped, Role::Receiver) => lock(&self.traffic).end_receive(),
            _ => {}
        }
        true
    }
}

/// A worker may give up waiting for a slow GPU copy. Its copier has drained by now, and a peer that
/// still saw our claim would wait for it until this process exits.
impl Drop for SameHost {
    fn drop(&mut self) {
        if self.origin.is_here() {
            for &(_, key, _) in &self.on_gpu {
                self.grants.give_back(&mut self.transfers[key].grant);
            }
        }
    }
}

impl SameHost {
    /// Gives its key. It `is_shared` if the sender is asked to help.
    #[inline]
    fn add_receive(
        &mut self,
        id: u64,
        path: Path,
        source: Exposure,
        ours: (Region, Vec<Region>),
        is_shared: bool,
    ) -> usize {
        let share = match is_shared {
            false => Share::Whole,
            true if self.transfers.is_empty() => Share::HeadStart,
            true => Share::Half,
        };
        let transfer = Transfer::new(id, path, Role::Receiver, Grant::join(source.grant), ours);
        self.transfers.insert(Transfer {
            theirs: (source.memory, source.locator),
            share,
            ..transfer
        })
    }

    fn may_map(&self) -> bool {
        self.allowed.contains(Transport::Mapped) && self.peer.locality() == Locality::Visible
    }

    /// Every way in which the settings let the peer get at our host memory `region`.
    fn locate_on_host(&self, region: Region) -> Locator {
        let address = self.allowed.contains(Transport::Cma).then_some(region.as_ptr() as u64);
        match heap::locate(region).filter(|_| self.may_map()) {
            Some(place) => Locator::Mapped(place, address.unwrap_or(0)),
            None => address.map_or(Locator::Private, Locator::Address),
        }
    }

    /// Where the peer's buffer is, if we may copy to or from it by cross-memory attach.
    fn cma_address(&self, theirs: &Locator, role: Role) -> Option<u64> {
        let (Locator::Address(address) | Locator::Mapped(_, address @ 1..)) = *theirs else {
            return None;
        };
        self.may_use_cma(role).then_some(address)
    }

    fn may_use_cma(&self, role: Role) -> bool {
        self.allowed.contains(Transport::Cma) && !self.cma.is_denied(role)
    }

    /// Copies `chunk` of a transfer between two processes' host memory. Returns whether it could.
    fn copy_on_host(&mut self, key: usize, chunk: Range<usize>) -> bool {
        let Transfer { role, ours, ref parts, length, theirs: (_, ref theirs), .. } =
            self.transfers[key];
        if !parts.is_empty() || matches!(theirs, Locator::Parts(_)) {
            let near = if parts.is_empty() { &[ours] } else { &parts[..] };
            let whole = self.cma_address(theirs, role).map(|start| [start, length as u64]);
            let far = match theirs {
                Locator::Parts(parts) if self.may_use_cma(role) => parts,
                _ => whole.as_slice(),
            };
            return lists::copy_each((near, far), chunk, |part, at| self.cma.copy(role, part, at));
        }
        let ours = ours.skip(chunk.start).take(chunk.len());
        if let Locator::Mapped(place, _) = theirs
            && self.may_map()
            && let Some(mapped) = self.heap.map(place, length)
        {
            // SAFETY: the mapping outlives the copy.
            let theirs = unsafe { mapped.region() }.skip(chunk.start);
            let (from, to) = if role == Role::Sender { (ours, theirs) } else { (theirs, ours) };
            memory::copy_racing(from, to);
            return true;
        }
        self.cma_address(theirs, role)
            .is_some_and(|start| self.cma.copy(role, ours, start.wrapping_add(chunk.start as u64)))
    }

    fn make_ready(&mut self, key: usize) {
        let transfer = &mut self.transfers[key];
        if transfer.state == State::Idle {
            transfer.state = State::Ready;
            self.ready.push_back((key, transfer.id));
        }
    }

    /// Claims a chunk, and copies it or has the GPU start to. Gives the bytes that the CPU copied,
    /// or nothing if no chunk was left.
    fn copy_chunk(
        &mut self,
        gpu: &mut GpuCopies,
        key: usize,
        events: &mut Vec<Event>,
    ) -> Option<usize> {
        let transfer = &mut self.transfers[key];
        transfer.state = State::Idle;
        let Transfer { id, role, length, .. } = *transfer;
        let is_on_gpu = !transfer.ours.memory_type().is_host() && !transfer.theirs.0.is_host();
        let wanted = if is_on_gpu { length } else { transfer.share.chunk_bytes(length) };
        let chunk = self.grants.claim(&mut transfer.grant, length, wanted)?;
        let ours = transfer.ours.skip(chunk.start).take(chunk.len());

        let mut imported = None;
        let theirs = match (transfer.path, &transfer.theirs.1) {
            (Path::Cma | Path::Mapped, _) if ours.memory_type().is_host() => {
                let is_copied = self.copy_on_host(key, chunk.clone());
                self.end_chunk(key, is_copied, events);
                return Some(chunk.len());
            }
            // SAFETY: we hold a claim under the grant until `end_chunk`.
            (Path::LocalCopy, &Locator::Local(shown)) => unsafe { local::find(shown) },
            (Path::GpuIpc, Locator::Exported(export)) if is_on_gpu => {
                imported = gpu.import(id, ours, (self.remote, export), length);
                // SAFETY: the mapping stays in `on_gpu` for as long as the copy runs.
                imported.as_ref().map(|imported| unsafe { imported.region() })
            }
            _ => None,
        };
        let theirs = theirs.and_then(|theirs| theirs.part(chunk.start, chunk.len()));
        match theirs
            .map(|theirs| if role == Role::Sender { (ours, theirs) } else { (theirs, ours) })
        {
            Some((from, to)) if is_on_gpu => {
                transfer.state = State::OnGpu;
                self.on_gpu.push_back((gpu.submit(from, to), key, imported));
                return Some(0);
            }
            Some((from, to)) => self.end_chunk(key, memory::copy(from, to).is_ok(), events),
            None => self.end_chunk(key, false, events),
        }
        Some(chunk.len())
    }

    fn collect_gpu_copies(&mut self, gpu: &mut GpuCopies, events: &mut Vec<Event>) -> bool {
        let before = self.on_gpu.len();
        while let Some(&(copy, key, _)) = self.on_gpu.front()
            && let Some(copied) = gpu.take(copy)
        {
            self.on_gpu.pop_front();
            let transfer = &mut self.transfers[key];
            transfer.state = State::Idle;
            let timed = copied.took.filter(|_| transfer.path == Path::GpuIpc);
            if timed.is_some_and(|took| self.gpu_ipc.passes_after(took)) {
                events.push(Event::PassTurn);
            }
            self.end_chunk(key, copied.result.is_ok(), events);
        }
        self.on_gpu.len() != before
    }

    /// Lets go of our chunk. Whoever ends the last one reports the transfer finished.
    fn end_chunk(&mut self, key: usize, is_copied: bool, events: &mut Vec<Event>) {
        let transfer = &mut self.transfers[key];
        if !is_copied {
            self.grants.give_back(&mut transfer.grant);
            events.push(Event::Failed(transfer.id));
        } else if self.grants.finish(&transfer.grant, transfer.length) {
            transfer.is_finished = true;
            events.push(Event::Finished(transfer.id));
        } else {
            self.make_ready(key);
        }
    }
}

/// Whether the CPU copies between two processes. Each side then takes the best way that it has.
fn is_by_cpu(path: Path) -> bool {
    matches!(path, Path::Cma | Path::Mapped)
}

/// Whether the transfer with this key and id has not been revoked, and its key used again.
fn is_open(transfers: &Slab<Transfer>, (key, id): (usize, u64)) -> bool {
    transfers.get(key).is_some_and(|transfer| transfer.id == id)
}

#[cfg(test)]
mod tests {
    use Locality::{Hidden, SameProcess, Unwatched, Visible};
    use MemoryType::{Cuda, CudaManaged, Host, Rocm};

    use super::*;

    #[test]
    fn the_table_of_methods() {
        let table = [
            (Visible, "all", Host, Ok(Path::Cma)),
            (Visible, "^cma", Host, Err("leaves out cma")),
            (Hidden, "all", Host, Err("namespace")),
            (Unwatched, "all", Host, Err("pidfd")),
            (Unwatched, "all", Cuda, Err("pidfd")),
            (SameProcess, "all", Cuda, Ok(Path::LocalCopy)),
            (SameProcess, "^self", Cuda, Err("leaves out self")),
            (Visible, "all", Rocm, Ok(Path::GpuIpc)),
            (Hidden, "all", CudaManaged, Ok(Path::GpuIpc)),
            (Visible, "^gpu-ipc", Cuda, Err("leaves out gpu-ipc")),
        ];
        for row @ (locality, allowed, memory, expected) in table {
            match (method(locality, allowed.parse().unwrap(), memory, false), expected) {
                (Err(refusal), Err(word)) => assert!(refusal.contains(word), "{row:?}: {refusal}"),
                (method, _) => assert_eq!(method, expected, "{row:?}"),
            }
        }
    }
}
