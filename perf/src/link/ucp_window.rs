//! One-sided access through UCX's C API, on memory that the library allocates, as in `ucx_perftest`.

use std::ptr::null_mut;

use tagwire::memory::{self, Region};
use tagwire::{Allocation, Block, Error, MemoryType, Result};

use super::ucp_abi::{AtomicParameters, Fields, Handle, MapParameters, PLAIN};
use super::{Ucp, Windows};

/// `ucp_put_nbx` or `ucp_get_nbx`.
type Access = unsafe extern "C" fn(Handle, *mut u8, usize, u64, Handle, &Fields<u64>) -> Handle;

pub(super) struct UcpWindows<'u> {
    ucp: &'u Ucp,
    mapping: Handle,
    ours: Region,
    key: Handle,
    /// The address of the peer's window.
    theirs: u64,
}

impl<'u> UcpWindows<'u> {
    pub(super) fn new(
        ucp: &'u Ucp,
        memory: MemoryType,
        length: usize,
        exchange: impl FnOnce(Vec<u8>) -> Result<Vec<u8>>,
    ) -> Result<Self> {
        const LENGTH_FLAGS_AND_TYPE: u64 = 0b10110;
        const ALLOCATE: u32 = 1 << 1;
        let wanted = MapParameters {
            length,
            flags: ALLOCATE,
            memory_type: memory as u32,
            ..Default::default()
        };
        let (api, mut found) = (&ucp.api, Fields::first(MapParameters::default()));
        let (mut mapping, mut packed, mut packed_length, mut key) =
            (null_mut(), null_mut(), 0, null_mut());
        // SAFETY: the masks name only fields that are there, the packed key is read before it is
        // released, and the other side is trusted to give its own. The mapping lives as long as we do.
        unsafe {
            let status = (api.ucp_mem_map)(
                ucp.context,
                &Fields::masked(LENGTH_FLAGS_AND_TYPE, wanted),
                &mut mapping,
            );
            api.check(status, "allocate a window")?;
            api.check((api.ucp_mem_query)(mapping, &mut found), "query the window")?;
            api.check(
                (api.ucp_rkey_pack)(ucp.context, mapping, &mut packed, &mut packed_length),
                "pack a key",
            )?;
            let address = found.first.address;
            let card = [
                &(address as u64).to_le_bytes(),
                std::slice::from_raw_parts(packed, packed_length),
            ]
            .concat();
            (api.ucp_rkey_buffer_release)(packed);
            let card = exchange(card)?;
            let (theirs, packed) =
                card.split_first_chunk().ok_or_else(|| Error::invalid("no key came"))?;
            api.check(
                (api.ucp_ep_rkey_unpack)(ucp.endpoint, packed.as_ptr(), &mut key),
                "unpack a key",
            )?;
            let ours = Region::new(address as *const u8, length, memory);
            Ok(Self { ucp, mapping, ours, key, theirs: u64::from_le_bytes(*theirs) })
        }
    }

    #[inline(always)]
    fn access(&self, access: Access, blocks: &[Block], buffer: &Allocation) -> Result<()> {
        self.ucp.finish_all(blocks.iter().map(|&Block { local, remote, length }| {
            assert!(local + length <= buffer.len());
            let (ours, theirs) = (buffer.as_ptr().wrapping_add(local), self.theirs + remote);
            // SAFETY: the block lies in the buffer, which is borrowed until the operation is over.
            unsafe { access(self.ucp.endpoint, ours, length, theirs, self.key, &PLAIN) }
        }))
    }
}

impl Windows for UcpWindows<'_> {
    fn read_ours(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the slice is borrowed mutably until the copy is complete.
        let to = unsafe { Region::new(bytes.as_mut_ptr(), bytes.len(), MemoryType::Host) };
        memory::copy(self.ours.skip(offset).take(to.len()), to)
    }

    fn write_ours(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        memory::Span::new(bytes).copy_to(self.ours.skip(offset))
    }

    fn put(&self, blocks: &[Block], source: &Allocation) -> Result<()> {
        self.access(self.ucp.api.ucp_put_nbx, blocks, source)
    }

    fn flush(&self) -> Result<()> {
        // SAFETY: the endpoint is live.
        self.ucp.finish(unsafe { (self.ucp.api.ucp_ep_flush_nbx)(self.ucp.endpoint, &PLAIN) })
    }

    fn get(&self, blocks: &[Block], target: &mut Allocation) -> Result<()> {
        self.access(self.ucp.api.ucp_get_nbx, blocks, target)
    }

    fn fetch_add(&self) -> Result<u64> {
        const DATATYPE_AND_REPLY: u64 = 1 << 3 | 1 << 5;
        const EIGHT_BYTES: u64 = 8 << 3;
        const ADD: u32 = 0;
        let mut old = 0u64;
        let reply_buffer = (&raw mut old).cast();
        let parameters =
            AtomicParameters { datatype: EIGHT_BYTES, reply_buffer, ..Default::default() };
        let parameters = Fields::masked(DATATYPE_AND_REPLY, parameters);
        // SAFETY: the operation is over before `old` goes.
        self.ucp.finish(unsafe {
            (self.ucp.api.ucp_atomic_op_nbx)(
                self.ucp.endpoint,
                ADD,
                &1,
                1,
                self.theirs,
                self.key,
                &parameters,
            )
        })?;
        Ok(old)
    }
}

impl Drop for UcpWindows<'_> {
    fn drop(&mut self) {
        // SAFETY: both are live, and not used again.
        unsafe {
            (self.ucp.api.ucp_rkey_destroy)(self.key);
            (self.ucp.api.ucp_mem_unmap)(self.ucp.context, self.mapping);
        }
    }
}
