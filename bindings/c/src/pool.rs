//! A worker's requests. They never move, and the client's area is left as it is between uses.

use std::alloc::{self, Layout};
use std::cell::{Cell, RefCell};
use std::ptr::{self, NonNull};

use tagwire_ucs::sys::fork::Origin;

use crate::abi::{ucp_request_cleanup_callback_t, ucp_request_init_callback_t};
use crate::boundary::{NO_MEMORY, Result};
use crate::options::{Kind, Options};
use crate::request::{Header, Owner, Request, Stage};

const REQUESTS_PER_CHUNK: usize = 128;
const CACHE_LINE: usize = 64;
/// The client's area is aligned as `malloc` would align it.
const AREA_ALIGNMENT: usize = 16;
const HEADER_BYTES: usize = size_of::<Header>().next_multiple_of(AREA_ALIGNMENT);

/// What the client keeps in each request.
#[derive(Clone, Copy)]
pub(crate) struct ClientArea {
    pub(crate) size: usize,
    pub(crate) init: ucp_request_init_callback_t,
    pub(crate) cleanup: ucp_request_cleanup_callback_t,
}

pub(crate) struct Pool {
    free: Cell<Option<Request>>,
    chunks: RefCell<Vec<NonNull<u8>>>,
    chunk_layout: Layout,
    area: ClientArea,
}

impl Pool {
    pub(crate) fn new(area: ClientArea) -> Result<Self> {
        let stride =
            area.size.saturating_add(HEADER_BYTES).checked_next_multiple_of(AREA_ALIGNMENT);
        let bytes = stride.and_then(|it| it.checked_mul(REQUESTS_PER_CHUNK)).ok_or(NO_MEMORY)?;
        let chunk_layout = Layout::from_size_align(bytes, CACHE_LINE).map_err(|_| NO_MEMORY)?;
        Ok(Self { free: Cell::new(None), chunks: RefCell::default(), chunk_layout, area })
    }

    /// The request that is next in turn. It stays here, as most sends are done without one.
    #[inline(always)]
    pub(crate) fn peek(&self) -> Result<Request> {
        self.free.get().map_or_else(|| self.grow(), Ok)
    }

    /// Takes the request that [`Pool::peek`] has just given.
    #[inline(always)]
    pub(crate) fn take(&self, request: Request) {
        self.free.set(match request.header().stage.get() {
            Stage::Free(next) => next,
            _ => None,
        });
    }

    #[inline(always)]
    pub(crate) fn put(&self, request: Request) {
        request.header().owner.set(Owner::Nobody);
        request.header().stage.set(Stage::Free(self.free.replace(Some(request))));
    }

    #[cold]
    fn grow(&self) -> Result<Request> {
        // SAFETY: the layout is not empty, since every request has a header.
        let chunk =
            NonNull::new(unsafe { alloc::alloc_zeroed(self.chunk_layout) }).ok_or(NO_MEMORY)?;
        self.chunks.borrow_mut().push(chunk);
        for request in self.requests(chunk).rev() {
            let (no_worker, options) =
                ((ptr::null_mut(), Origin::here()), Options::plain(Kind::Send));
            request.open(no_worker, Owner::Nobody, Stage::Free(None), options.for_request());
            if let Some(init) = self.area.init {
                // SAFETY: the C contract.
                unsafe { init(request.handle()) };
            }
            self.put(request);
        }
        self.free.get().ok_or(NO_MEMORY)
    }

    fn requests(&self, chunk: NonNull<u8>) -> impl DoubleEndedIterator<Item = Request> {
        let stride = self.chunk_layout.size() / REQUESTS_PER_CHUNK;
        (0..REQUESTS_PER_CHUNK).filter_map(move |index| {
            // SAFETY: each stride of the chunk starts with an aligned header.
            unsafe { Request::new(chunk.as_ptr().add(index * stride + HEADER_BYTES).cast()) }.ok()
        })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        for chunk in self.chunks.take() {
            if let Some(cleanup) = self.area.cleanup {
                // SAFETY: the C contract.
                self.requests(chunk).for_each(|request| unsafe { cleanup(request.handle()) });
            }
            // SAFETY: `grow` allocated it with this layout.
            unsafe { alloc::dealloc(chunk.as_ptr(), self.chunk_layout) };
        }
    }
}
