//! Datatypes that the client packs and unpacks, through host memory of ours.
//!
//! A long tagged or active message goes in pieces, through a [`Pipe`]. Any other data is whole.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::rc::Rc;

use tagwire::MemoryType;
use tagwire::engine::{Buffer, Pipe};
use tagwire::memory::Region;

use crate::abi::*;
use crate::boundary::{Handle, INVALID, NO_MEMORY, Result, check, first_failure, hand_out};

/// What a generic datatype points to. Operations copy it, since it may be destroyed under them.
#[derive(Clone, Copy)]
pub(crate) struct Generic {
    functions: ucp_generic_dt_ops_t,
    context: *mut c_void,
}

/// The packed form of one operation's data.
pub(crate) enum Staged {
    Whole(Box<Whole>),
    /// It is shared so that the client's code can run while nothing is borrowed.
    Piped(Rc<Piped>),
}

pub(crate) struct Whole {
    bytes: Vec<MaybeUninit<u8>>,
    unpacker: Option<State>,
}

pub(crate) struct Piped {
    pipe: Pipe,
    /// Absent while the client's code runs, and once a source has been packed to its end.
    state: Cell<Option<State>>,
    is_source: bool,
    /// The first failure of the client's `unpack`.
    unpacked: Cell<Result<()>>,
}

/// Makes a pipe for sending so many bytes, if the operation can use one.
pub(crate) type PipeMaker<'a> = &'a dyn Fn(usize) -> Option<Pipe>;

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

    /// Packs all of a source, or else its first pieces.
    pub(crate) unsafe fn pack(
        self,
        (start, count): (*const c_void, usize),
        make_pipe: PipeMaker<'_>,
    ) -> Result<Staged> {
        // SAFETY: the C contract.
        let packer = unsafe { self.start_pack(start, count) }?;
        let length = packer.packed_size()?;
        self.functions.pack.ok_or(INVALID)?;
        if let Some(pipe) = (length > Pipe::WHOLE_BYTES).then(|| make_pipe(length)).flatten() {
            let piped = Piped::new(pipe, packer, true);
            piped.serve(false);
            return Ok(Staged::Piped(piped));
        }
        let (mut bytes, mut offset) = (uninitialised(length)?, 0);
        while let rest @ [_, ..] = &mut bytes[offset..] {
            match packer.pack(offset, rest) {
                // `packed_size` was only a bound.
                0 => break,
                length if length <= rest.len() => offset += length,
                _ => return Err(INVALID),
            }
        }
        bytes.truncate(offset);
        Ok(Staged::Whole(Box::new(Whole { bytes, unpacker: None })))
    }

    /// Makes room for all that a destination can take, or if it `may_pipe`, for its pieces.
    pub(crate) unsafe fn expect(
        self,
        (start, count): (*mut c_void, usize),
        may_pipe: bool,
    ) -> Result<Staged> {
        // SAFETY: the C contract.
        let state =
            unsafe { self.functions.start_unpack.ok_or(INVALID)?(self.context, start, count) };
        let unpacker = State { functions: self.functions, state };
        let length = unpacker.packed_size()?.min(Region::LONGEST);
        if may_pipe && length > Pipe::WHOLE_BYTES {
            // MPICH cannot unpack part of an element.
            let pipe = Pipe::for_receiving(length, length / count.max(1));
            return Ok(Staged::Piped(Piped::new(pipe, unpacker, false)));
        }
        Ok(Staged::Whole(Box::new(Whole {
            bytes: uninitialised(length)?,
            unpacker: Some(unpacker),
        })))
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
    /// This must outlive every use of the buffer.
    pub(crate) unsafe fn buffer(&mut self) -> Buffer {
        match self {
            Self::Whole(whole) => {
                let (start, length) = (whole.bytes.as_mut_ptr().cast(), whole.bytes.len());
                // SAFETY: the caller's promise.
                unsafe { Region::new(start, length, MemoryType::Host) }.into()
            }
            Self::Piped(piped) => piped.pipe.clone().into(),
        }
    }

    /// Whether it is a source that its client has finished with.
    pub(crate) fn is_packed(&self) -> bool {
        matches!(self, Self::Whole(whole) if whole.unpacker.is_none())
    }

    /// Ends an operation whose message had `length` bytes, and gives its status. A destination's client
    /// is handed what is left to unpack.
    pub(crate) fn finish(self, status: ucs_status_t, length: usize) -> ucs_status_t {
        if !matches!(status, UCS_OK | UCS_ERR_MESSAGE_TRUNCATED) {
            return status;
        }
        let unpacked = match self {
            Self::Whole(whole) => match (&whole.unpacker, length.min(whole.bytes.len())) {
                (Some(unpacker), length @ 1..) => {
                    unpacker.unpack(0, whole.bytes.as_ptr().cast(), length)
                }
                _ => Ok(()),
            },
            Self::Piped(piped) => {
                piped.serve(true);
                piped.unpacked.get()
            }
        };
        unpacked.map_or_else(|failure| first_failure(status, failure.0), |()| status)
    }
}

impl Piped {
    fn new(pipe: Pipe, state: State, is_source: bool) -> Rc<Self> {
        Rc::new(Self {
            pipe,
            state: Cell::new(Some(state)),
            is_source,
            unpacked: Cell::new(Ok(())),
        })
    }

    /// Has the client pack or unpack what it can. Gives the pipe, which must then be resumed unless the
    /// operation `is_over`.
    pub(crate) fn serve(&self, is_over: bool) -> &Pipe {
        let Some(state) = self.state.take() else { return &self.pipe };
        match self.is_source {
            true if is_over => {}
            true => self.pipe.fill(|offset, room| Ok(state.pack(offset, room))),
            false => self.pipe.drain(is_over, |offset, piece| {
                let unpack = |()| state.unpack(offset, piece.as_ptr(), piece.len());
                self.unpacked.set(self.unpacked.get().and_then(unpack));
            }),
        }
        self.state.set(Some(state));
        &self.pipe
    }

    /// For a source, has the client pack all that is left, and finish. Gives the pipe, to be resumed.
    pub(crate) fn pack_rest(&self) -> &Pipe {
        if let Some(state) = self.is_source.then(|| self.state.take()).flatten() {
            self.pipe.fill_to_end(|offset, room| Ok(state.pack(offset, room)));
        }
        &self.pipe
    }
}

impl State {
    fn packed_size(&self) -> Result<usize> {
        // SAFETY: the C contract.
        Ok(unsafe { self.functions.packed_size.ok_or(INVALID)?(self.state) })
    }

    /// Gives how many bytes the client says that it wrote to `room`, whose elements are bytes.
    fn pack<T>(&self, offset: usize, room: &mut [T]) -> usize {
        let (start, length) = (room.as_mut_ptr().cast(), size_of_val(room));
        // SAFETY: the C contract, and the room is writable.
        self.functions.pack.map_or(0, |pack| unsafe { pack(self.state, offset, start, length) })
    }

    fn unpack(&self, offset: usize, start: *const u8, length: usize) -> Result<()> {
        // SAFETY: the C contract. Callers here pass bytes that have arrived.
        check(unsafe {
            self.functions.unpack.ok_or(INVALID)?(self.state, offset, start.cast(), length)
        })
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
