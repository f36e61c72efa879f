//! From a pointer, a count and a datatype to a buffer of the engine.

use std::ffi::c_void;
use std::ptr::NonNull;

use tagwire::MemoryType;
use tagwire::engine::{Buffer, EndpointId};
use tagwire::memory::{Region, detect};
use tagwire::progress::Attended;
use tagwire_ucs::gpu::{detect_settled, is_absent, is_plainly_host};

use crate::abi::*;
use crate::boundary::{INVALID, Result, UNSUPPORTED, refusal};
use crate::generic::{Generic, PipeMaker, Staged};
use crate::gpu;
use crate::options::{Kind, Options};

/// The memory of one operation.
pub(crate) struct Data {
    pub(crate) buffer: Buffer,
    /// For a generic datatype, what `buffer` points into.
    pub(crate) staged: Option<Staged>,
}

/// One region. Host memory stands apart so that its path is compiled with no other type in mind.
#[derive(Clone, Copy)]
pub(crate) enum Contiguous {
    Host(Region),
    /// GPU memory with no blocking copy to wait for.
    Settled(Region),
    Other(Region),
}

impl Contiguous {
    #[inline(always)]
    pub(crate) fn region(self) -> Region {
        let (Self::Host(region) | Self::Settled(region) | Self::Other(region)) = self;
        region
    }
}

impl Data {
    pub(crate) const NONE: Self = Self { buffer: Buffer::EMPTY, staged: None };

    /// Describes a source or a destination, as `options.kind` says. It may call the client's code.
    ///
    /// # Safety
    /// The C contract.
    #[inline(always)]
    pub(crate) unsafe fn new(
        start: *const c_void,
        count: usize,
        options: &Options,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::describe((start, count), options, None) }
    }

    /// The same for a tagged or active message, which may go in pieces. A send gives its `peer`.
    ///
    /// # Safety
    /// As [`Data::new`].
    #[inline(always)]
    pub(crate) unsafe fn of_message(
        data: (*const c_void, usize),
        options: &Options,
        (engine, peer): (&Attended, Option<EndpointId>),
    ) -> Result<Self> {
        let make_pipe = |length| engine.enter().pipe_to(peer?, length).ok();
        // SAFETY: the caller's promise.
        unsafe { Self::describe(data, options, Some(&make_pipe)) }
    }

    #[inline(always)]
    unsafe fn describe(
        (start, count): (*const c_void, usize),
        options: &Options,
        make_pipe: Option<PipeMaker<'_>>,
    ) -> Result<Self> {
        let Options { datatype, memory, kind, .. } = *options;
        // SAFETY: the caller's promise.
        unsafe {
            if datatype & UCP_DATATYPE_CLASS_MASK != UCP_DATATYPE_CONTIG {
                return Self::scattered(start, count, datatype, memory, (kind, make_pipe));
            }
            let region = region(start, contiguous_length(datatype, count)?, memory)?;
            Ok(Self { buffer: gpu::ordered(region)?, staged: None })
        }
    }

    /// The data as one region, if its datatype is contiguous and it is valid.
    ///
    /// # Safety
    /// As [`Data::new`].
    #[inline(always)]
    pub(crate) unsafe fn contiguous(
        start: *const c_void,
        count: usize,
        options: &Options,
    ) -> Option<Contiguous> {
        let is_contiguous = options.datatype & UCP_DATATYPE_CLASS_MASK == UCP_DATATYPE_CONTIG;
        let length = contiguous_length(options.datatype, count).ok().filter(|_| is_contiguous)?;
        if length > Region::LONGEST || (start.is_null() && length > 0) {
            return None;
        }
        // SAFETY: the caller's promise.
        let region = |memory| unsafe { Region::new(start.cast(), length, memory) };
        Some(match options.memory.map_or_else(|| detect_settled(start.cast()), |it| (it, false)) {
            (MemoryType::Host, _) => Contiguous::Host(region(MemoryType::Host)),
            (memory, true) => Contiguous::Settled(region(memory)),
            (memory, false) => Contiguous::Other(region(memory)),
        })
    }

    /// The same for plain bytes, if they are quickly seen to be host memory.
    ///
    /// # Safety
    /// As [`Data::new`].
    #[inline(always)]
    pub(crate) unsafe fn on_host(start: *const c_void, length: usize) -> Option<Region> {
        let start = NonNull::new(start.cast_mut()).filter(|_| length <= Region::LONGEST)?;
        // SAFETY: the caller's promise.
        is_plainly_host(start.as_ptr().cast())
            .then(|| unsafe { Region::on_host(start.cast(), length) })
    }

    #[inline(never)]
    unsafe fn scattered(
        start: *const c_void,
        count: usize,
        datatype: ucp_datatype_t,
        memory: Option<MemoryType>,
        (kind, make_pipe): (Kind, Option<PipeMaker<'_>>),
    ) -> Result<Self> {
        // SAFETY: the promise made to `new`. The worker keeps `staged` until the operation is over.
        unsafe {
            if datatype & UCP_DATATYPE_CLASS_MASK == UCP_DATATYPE_IOV {
                let (pieces, _, true) = list(start, count)? else { return Err(INVALID) };
                if memory.map_or_else(|| is_absent() || are_on_host(pieces), MemoryType::is_host) {
                    let on_host = |it: &ucp_dt_iov_t| {
                        Region::new(it.buffer.cast(), it.length, MemoryType::Host)
                    };
                    return Ok(Self { buffer: pieces.iter().map(on_host).collect(), staged: None });
                }
                let pieces =
                    pieces.iter().map(|it| gpu::ordered(region(it.buffer, it.length, memory)?));
                return Ok(Self { buffer: pieces.collect::<Result<_>>()?, staged: None });
            }
            let generic = generic_type(datatype)?;
            let mut staged = match kind {
                Kind::Send => generic.pack((start, count), make_pipe.unwrap_or(&|_| None))?,
                _ => generic.expect((start.cast_mut(), count), make_pipe.is_some())?,
            };
            Ok(Self { buffer: staged.buffer(), staged: Some(staged) })
        }
    }
}

/// The length in bytes that a buffer has on the wire.
///
/// # Safety
/// The C contract.
pub(crate) unsafe fn packed_size(
    start: *const c_void,
    count: usize,
    datatype: ucp_datatype_t,
) -> Result<usize> {
    // SAFETY: the caller's promise.
    unsafe {
        match datatype & UCP_DATATYPE_CLASS_MASK {
            UCP_DATATYPE_CONTIG => contiguous_length(datatype, count),
            UCP_DATATYPE_IOV => Ok(list(start, count)?.1),
            _ => generic_type(datatype)?.packed_size(start, count),
        }
    }
}

/// `length` bytes of the type that the client names, or else of the type that is detected.
///
/// # Safety
/// The C contract.
#[inline(always)]
pub(crate) unsafe fn region(
    start: *const c_void,
    length: usize,
    memory: Option<MemoryType>,
) -> Result<Region> {
    if start.is_null() && length > 0 {
        return Err(INVALID);
    }
    // SAFETY: the caller's promise.
    Ok(unsafe {
        match memory {
            Some(memory) => Region::new(start.cast(), length, memory),
            None => Region::detect(start.cast(), length),
        }
    })
}

/// The functions of a datatype that is neither contiguous nor a list.
unsafe fn generic_type(datatype: ucp_datatype_t) -> Result<Generic> {
    // SAFETY: the C contract.
    unsafe { Generic::of(datatype) }.ok_or_else(|| {
        refusal!(
            UNSUPPORTED,
            "datatype {datatype:#x} is unsupported, as is UCP_DATATYPE_STRIDED, and \
             UCP_DATATYPE_SGL but in ucp_put_nbx; use a contiguous, iov or generic type"
        )
    })
}

#[inline(always)]
fn contiguous_length(datatype: ucp_datatype_t, count: usize) -> Result<usize> {
    count.checked_mul((datatype >> UCP_DATATYPE_SHIFT) as usize).ok_or(INVALID)
}

/// Whether every part of a list is host memory. A page has one type, so neighbours share a query.
fn are_on_host(pieces: &[ucp_dt_iov_t]) -> bool {
    const SMALLEST_PAGE: usize = 4096;
    let page = |piece: &ucp_dt_iov_t| piece.buffer.addr() / SMALLEST_PAGE;
    let mut neighbours = pieces.chunk_by(|one, next| page(one) == page(next));
    // An empty part may point just outside its allocation.
    neighbours.all(|all| {
        all.iter().find(|it| it.length > 0).is_none_or(|it| detect(it.buffer.cast()).is_host())
    })
}

/// A scatter-gather list, its length in bytes, and whether each part that has bytes has a buffer.
unsafe fn list<'a>(
    start: *const c_void,
    count: usize,
) -> Result<(&'a [ucp_dt_iov_t], usize, bool)> {
    let pieces: &[ucp_dt_iov_t] = match count {
        0 => &[],
        _ if start.is_null() => return Err(INVALID),
        // SAFETY: the C contract.
        _ => unsafe { std::slice::from_raw_parts(start.cast(), count) },
    };
    let mut has_buffers = true;
    let length = pieces.iter().try_fold(0usize, |sum, piece| {
        has_buffers &= !piece.buffer.is_null() || piece.length == 0;
        sum.checked_add(piece.length)
    });
    Ok((pieces, length.ok_or(INVALID)?, has_buffers))
}
