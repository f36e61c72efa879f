//! What is measured, and what comes of it.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use tagwire::MemoryType;

use crate::kind::Kind;

/// One line of the results.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Case {
    pub(crate) test: Test,
    /// The bytes in a message.
    pub(crate) size: usize,
    /// How many messages are in flight at once, each with a buffer of its own.
    pub(crate) window: usize,
    pub(crate) is_wildcard: bool,
    pub(crate) is_unexpected: bool,
    pub(crate) is_both_ways: bool,
    pub(crate) is_fresh: bool,
    pub(crate) warm_up: u64,
    pub(crate) length: Length,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub(crate) enum Test {
    /// Half the time of a round trip
    #[value(alias = "tag-lat")]
    TagLat,
    /// Rate and bandwidth, a window of messages at a time
    #[value(alias = "tag-bw")]
    TagBw,
    /// As tag_lat, with sends that wait to be matched
    #[value(alias = "tag-sync-lat")]
    TagSyncLat,
    /// As tag_bw, with sends that wait to be matched
    #[value(alias = "tag-sync-bw")]
    TagSyncBw,
    /// Time per message when a deep queue is matched back to front
    #[value(alias = "tag-match")]
    TagMatch,
    /// Half the time of a round trip of puts, each seen by watching the memory
    #[value(alias = "ucp-put-lat")]
    UcpPutLat,
    /// Rate and bandwidth, a window of puts and a flush at a time
    #[value(alias = "ucp-put-bw")]
    UcpPutBw,
    /// Rate and bandwidth, a window of gets at a time
    #[value(alias = "ucp-get")]
    UcpGet,
    /// The time of an atomic fetch-and-add of 8 bytes
    #[value(alias = "ucp-fadd")]
    UcpFadd,
    /// As tag_lat, with active messages
    #[value(alias = "ucp-am-lat")]
    UcpAmLat,
    /// As tag_bw, with active messages
    #[value(alias = "ucp-am-bw")]
    UcpAmBw,
}

/// When a measurement ends.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Length {
    Iterations(u64),
    About(Duration),
}

/// Where each process's send and receive buffers live.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Memory {
    pub(crate) send: Kind,
    pub(crate) recv: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ThreadMode {
    /// The worker stays on one thread
    Single,
    /// Threads take turns; the same as single for Tagwire
    Serialized,
    /// A thread-safe worker, still used by one thread
    Multi,
}

/// What one side saw of a case. Times are in seconds for each message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Figures {
    pub(crate) iterations: u64,
    pub(crate) mean: f64,
    pub(crate) p50: f64,
    pub(crate) p99: f64,
    pub(crate) p999: f64,
    /// Known to a side that receives through Tagwire's own API.
    pub(crate) route: Option<Route>,
}

/// How the messages travelled, and why in no faster way.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Route {
    pub(crate) path: String,
    pub(crate) refusal: Option<String>,
}

impl Case {
    /// The size of a side's send buffer, and of its receive buffer.
    pub(crate) fn bytes(&self) -> usize {
        self.size.saturating_mul(self.window)
    }

    /// How many messages an iteration's time is divided by. Two that cross count as one.
    pub(crate) fn messages_per_iteration(&self) -> f64 {
        match (self.test.is_latency(), self.is_both_ways) {
            _ if self.test == Test::UcpFadd => 1.0,
            (true, false) | (false, true) => 2.0,
            _ => 1.0,
        }
    }
}

impl Test {
    pub(crate) fn is_latency(self) -> bool {
        matches!(
            self,
            Self::TagLat | Self::TagSyncLat | Self::UcpPutLat | Self::UcpFadd | Self::UcpAmLat
        )
    }

    pub(crate) fn is_bandwidth(self) -> bool {
        matches!(
            self,
            Self::TagBw | Self::TagSyncBw | Self::UcpPutBw | Self::UcpGet | Self::UcpAmBw
        )
    }

    pub(crate) fn is_tagged(self) -> bool {
        matches!(self, Self::TagLat | Self::TagBw | Self::TagMatch) || self.is_sync()
    }

    pub(crate) fn is_sync(self) -> bool {
        matches!(self, Self::TagSyncLat | Self::TagSyncBw)
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.pad(value.get_name()))
    }
}

impl Memory {
    pub(crate) fn is_host(self) -> bool {
        self.types().iter().all(|it| it.is_host())
    }

    pub(crate) fn types(self) -> [MemoryType; 2] {
        [self.send.memory_type(), self.recv.memory_type()]
    }

    /// Each type that this machine has, on both sides of a transfer. It starts the GPU runtimes.
    pub(crate) fn present() -> Vec<Self> {
        let types = MemoryType::ALL.into_iter();
        let present = types.filter(|&kind| tagwire::memory::availability(kind).is_ok());
        present.map(Kind::Plain).map(|kind| Self { send: kind, recv: kind }).collect()
    }
}

impl FromStr for Memory {
    type Err = tagwire::Error;

    fn from_str(text: &str) -> tagwire::Result<Self> {
        let (send, recv) = text.split_once(',').unwrap_or((text, text));
        Ok(Self { send: send.parse()?, recv: recv.parse()? })
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.send)?;
        if self.recv == self.send { Ok(()) } else { write!(f, ",{}", self.recv) }
    }
}

impl From<Memory> for String {
    fn from(memory: Memory) -> Self {
        memory.to_string()
    }
}

impl TryFrom<String> for Memory {
    type Error = tagwire::Error;

    fn try_from(text: String) -> tagwire::Result<Self> {
        text.parse()
    }
}
