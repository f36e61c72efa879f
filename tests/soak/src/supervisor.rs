//! Starting the members, killing some, and judging each round.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::Receiver;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tagwire::Address;

/// How long a member may take to answer before it counts as hung.
const WATCHDOG: Duration = Duration::from_secs(180);

struct Member {
    process: Child,
    answers: Receiver<String>,
    /// Known once it has started.
    address: Option<Address>,
}

pub(crate) fn run(time: Duration, count: usize, mut random: Rng) {
    let (started, mut members) = (Instant::now(), Vec::new());
    let (mut rounds, mut kills, mut messages, mut bytes) = (0, 0, 0, 0);
    while started.elapsed() < time {
        members.resize_with(count, || Member::start(&mut random));
        let addresses: Vec<_> = members.iter_mut().map(|it| it.address().to_string()).collect();
        members.iter_mut().for_each(|member| member.tell(&addresses.join(" ")));

        let mut killed = BTreeSet::new();
        for _ in 0..3 {
            sleep(Duration::from_millis(random.u64(..1000)));
            if random.u8(..3) == 0 && members.len() > 2 {
                let mut victim = members.swap_remove(random.usize(..members.len()));
                assert_eq!(victim.process.try_wait().unwrap(), None, "a member has failed");
                killed.insert(victim.address().id().to_string());
            }
        }

        members.iter_mut().for_each(|member| member.tell("stop"));
        for member in &members {
            let answer = member.hear();
            let mut words = answer.split(' ');
            let mut number = || words.next().unwrap().parse::<u64>().unwrap();
            (messages, bytes) = (messages + number(), bytes + number());
            let lost: BTreeSet<_> = words.map(str::to_owned).collect();
            assert_eq!(lost, killed, "a member lost others than those that were killed");
        }
        (rounds, kills) = (rounds + 1, kills + killed.len());
    }
    println!(
        "{:.0?}, {rounds} rounds, {kills} kills: {messages} messages of {:.1} GiB in all were \
         checked, and none was lost, doubled, damaged or out of order",
        started.elapsed(),
        bytes as f64 / f64::from(1 << 30),
    );
}

impl Member {
    fn start(random: &mut Rng) -> Self {
        let mut process = Command::new(std::env::current_exe().unwrap())
            .args(["--member", "--seed", &random.u64(..).to_string()])
            .env("TAGWIRE_NET_DEVICES", "lo")
            .env("TAGWIRE_TLS", random.choice(["all", "all", "all", "^cma", "tcp"]).unwrap())
            .env("TAGWIRE_UNMATCHED_BUDGET", random.choice(["0", "1m", "256m"]).unwrap())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Self { answers: crate::lines_of(process.stdout.take().unwrap()), process, address: None }
    }

    fn address(&mut self) -> &Address {
        let address = self.address.take().unwrap_or_else(|| self.hear().parse().unwrap());
        self.address.insert(address)
    }

    fn tell(&mut self, line: &str) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{line}").expect("a member has failed");
    }

    fn hear(&self) -> String {
        self.answers.recv_timeout(WATCHDOG).expect("a member has failed or hangs")
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let _ = self.process.kill().and(self.process.wait());
    }
}
