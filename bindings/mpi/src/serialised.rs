//! Values of any type that serde handles. They travel as CBOR, which describes itself, so untagged
//! enums and skipped fields work, and a value of the wrong type is an error.

use serde::Serialize;
use serde::de::DeserializeOwned;
use tagwire::{Error, Result};

use crate::{Communicator, Status};

/// With the feature `serde`.
///
/// These fail as [messages](Self#how-messages-fail) and [collectives](Self#how-collectives-fail) do, and as
/// [`InvalidInput`](crate::ErrorKind::InvalidInput) if a value cannot be serialised or is not a `T`. In a
/// collective, a value that cannot be serialised fails every rank that would have read it.
///
/// ```
/// # tagwire_mpi::run_ranks(2, |world| {
/// let names = world.allgather_serde(&format!("rank {}", world.rank()))?;
/// assert_eq!(names[1], "rank 1");
/// # Ok(()) }).unwrap();
/// ```
impl Communicator {
    /// [Sends](Self::send) any value that serde can write.
    pub fn send_serde<T: Serialize + ?Sized>(&self, to: usize, tag: u32, value: &T) -> Result<()> {
        self.send(to, tag, &write(value)?)
    }

    /// Receives what [`send_serde`](Self::send_serde) sent. The status counts one value.
    pub fn recv_serde<T: DeserializeOwned>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<(T, Status)> {
        let (bytes, status) = self.recv_vec(from, tag)?;
        Ok((self.read(&bytes, status.source)?, Status { count: 1, ..status }))
    }

    /// Replaces `value` at every other rank with that of `root`.
    pub fn broadcast_serde<T>(&self, value: &mut T, root: usize) -> Result<()>
    where
        T: Serialize + DeserializeOwned,
    {
        if self.rank() == root {
            return contribute(value, |bytes| self.broadcast_vec(bytes, root)).map(drop);
        }
        *value = self.read(&self.broadcast_vec(Vec::new(), root)?, root)?;
        Ok(())
    }

    /// Returns every rank's `value` at `root`, in the order of the ranks.
    pub fn gather_serde<T>(&self, value: &T, root: usize) -> Result<Option<Vec<T>>>
    where
        T: Serialize + DeserializeOwned,
    {
        let all = contribute(value, |bytes| self.gather_vecs(&bytes, root))?;
        all.map(|all| self.read_all(&all)).transpose()
    }

    /// Returns every rank's `value`, in the order of the ranks.
    pub fn allgather_serde<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        self.read_all(&contribute(value, |bytes| self.allgather_vecs(&bytes))?)
    }

    fn read<T: DeserializeOwned>(&self, bytes: &[u8], sender: usize) -> Result<T> {
        ciborium::from_reader(bytes).map_err(|error| {
            let (sender, name) = (self.team().members[sender], std::any::type_name::<T>());
            Error::invalid(match error {
                _ if bytes.is_empty() => format!("rank {sender} could not write its value"),
                ciborium::de::Error::Semantic(_, why) => {
                    format!("rank {sender} sent no {name}: {why}")
                }
                _ => format!("rank {sender} sent bytes that are no serialised value"),
            })
        })
    }

    fn read_all<T: DeserializeOwned>(&self, all: &[Vec<u8>]) -> Result<Vec<T>> {
        all.iter().enumerate().map(|(rank, bytes)| self.read(bytes, rank)).collect()
    }
}

fn write<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match ciborium::into_writer(value, &mut bytes) {
        Ok(()) => Ok(bytes),
        Err(error) => Err(Error::invalid(format!("cannot serialise the value: {error}"))),
    }
}

/// Runs `collective` on the bytes of `value`, or on none if it has none, so that no rank is left waiting.
fn contribute<T: Serialize, R>(
    value: &T,
    collective: impl FnOnce(Vec<u8>) -> Result<R>,
) -> Result<R> {
    match write(value) {
        Ok(bytes) => collective(bytes),
        Err(error) => collective(Vec::new()).and(Err(error)),
    }
}
