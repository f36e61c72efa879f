//! Datatypes that the client packs and unpacks, whole, through host memory of ours.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use tagwire::MemoryType;
use tagwire::memory::Region;

use crate::abi::*;
use crate::boundary::{Handle, INVALID, NO_MEMORY, Result, check, hand_out};

/// What a generic datatype points to. Operations copy it, since it may be destroyed under them.
#[derive(Clone, Copy)]
pub(crate) struct Generic {
    functions: ucp_generic_dt_ops_t,
    context: *mut c_void,
}

/// The packed form of one operation's data.
pub(crate) struct Staged {
    bytes: Vec<MaybeUninit<u8>>,
    unpacker: Option<State>,
}

/// The client's state for one operation. Dropping it calls `finish`.
struct State {
    functions: ucp_generic_dt_ops_t,
    state: *mut c_void,
}

/// A generic datatype is the address of one of these, with its class in the low bits.
impl Handle for Generic {
    type Object = Self;
}

impl Generic {
    pub(crate) fn create(functions: ucp_generic_dt_ops_t, context: *mut c_void) -> ucp_datatype_t {
        const { assert!(align_of::<Self>() as u64 > UCP_DATATYPE_CLASS_MASK) };
        hand_out::<Self>(Self { functions, context }).expose_provenance() as u64
            | UCP_DATATYPE_GENERIC
    }

    /// What [`Generic::create`] allocated, or null if `datatype` is of another class.
    pub(crate) fn pointer(datatype: ucp_datatype_t) -> *mut Self {
        let is_generic = datatype & UCP_DATATYPE_CLASS_MASK == UCP_DATATYPE_GENERIC;
        let address = if is_generic { datatype & !UCP_DATATYPE_CLASS_MASK } else { 0 };
        std::ptr::with_exposed_provenance_mut(address as usize)
    }

    /// # Safety
    /// The C contract, here and in the methods of the result.
    pub(crate) unsafe fn of(datatype: ucp_datatype_t) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::pointer(datatype).as_ref().copied() }
    }

    pub(crate) unsafe fn packed_size(self, start: *const c_void, count: usize) -> Result<usize> {
        // SAFETY: the C contract.
        unsafe { self.start_pack(start, count) }?.packed_size()
    }

    /// Packs all of a source. The client is then finished with it.
    pub(crate) unsafe fn pack(self, start: *const c_void, count: usize) -> Result<Staged> {
        // SAFETY: the C contract.
        let packer = unsafe { self.start_pack(start, count) }?;
        let pack = self.functions.pack.ok_or(INVALID)?;
        let mut bytes = uninitialised(packer.packed_size()?)?;
        let mut offset = 0;
        while let rest @ [_, ..] = &mut bytes[offset..] {
            // SAFETY: the C contract, and `rest` is writable.
            match unsafe { pack(packer.state, offset, rest.as_mut_ptr().cast(), rest.len()) } {
                // `packed_size` was only a bound.
                0 => break,
                length if length <= rest.len() => offset += length,
                _ => return Err(INVALID),
            }
        }
        bytes.truncate(offset);
        Ok(Staged { bytes, unpacker: None })
    }

    /// Makes room for all that a destination can take.
    pub(crate) unsafe fn expect(self, start: *mut c_void, count: usize) -> Result<Staged> {
        // SAFETY: the C contract.
        let state =
            unsafe { self.functions.start_unpack.ok_or(INVALID)?(self.context, start, count) };
        let unpacker = State { functions: self.functions, state };
        Ok(Staged { bytes: uninitialised(unpacker.packed_size()?)?, unpacker: Some(unpacker) })
    }

    unsafe fn start_pack(self, start: *const c_void, count: usize) -> Result<State> {
        // SAFETY: the C contract.
        let state =
            unsafe { self.functions.start_pack.ok_or(INVALID)?(self.context, start, count) };
        Ok(State { functions: self.functions, state })
    }
}

impl Staged {
    /// # Safety
    /// This must outlive every use of the region.
    pub(crate) unsafe fn region(&mut self) -> Region {
        // SAFETY: the caller's promise.
        unsafe { Region::new(self.bytes.as_mut_ptr().cast(), self.bytes.len(), MemoryType::Host) }
    }

    /// For a destination, hands the client what arrived of a message of `length` bytes.
    pub(crate) fn unpack(self, length: usize) -> Result<()> {
        let length = length.min(self.bytes.len());
        let Some(unpacker) = self.unpacker.as_ref().filter(|_| length > 0) else { return Ok(()) };
        let unpack = unpacker.functions.unpack.ok_or(INVALID)?;
        // SAFETY: the C contract.
        check(unsafe { unpack(unpacker.state, 0, self.bytes.as_ptr().cast(), length) })
    }
}

impl State {
    fn packed_size(&self) -> Result<usize> {
        // SAFETY: the C contract.
        Ok(unsafe { self.functions.packed_size.ok_or(INVALID)?(self.state) })
    }
}

impl Drop for State {
    fn drop(&mut self) {
        if let Some(finish) = self.functions.finish {
            // SAFETY: the C contract.
            unsafe { finish(self.state) }
        }
    }
}

fn uninitialised(length: usize) -> Result<Vec<MaybeUninit<u8>>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(length).map_err(|_| NO_MEMORY)?;
    // SAFETY: the room is there, and the elements need no initialisation.
    unsafe { bytes.set_len(length) };
    Ok(bytes)
}
