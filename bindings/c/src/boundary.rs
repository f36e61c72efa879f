//! Crossing from C and back: pointers, masked fields, statuses, and a stop to panics.

use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use tagwire::{Error, ErrorKind};

use crate::abi::*;

/// A status that is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Failure(pub(crate) ucs_status_t);

pub(crate) type Result<T> = std::result::Result<T, Failure>;

pub(crate) const INVALID: Failure = Failure(UCS_ERR_INVALID_PARAM);
pub(crate) const UNSUPPORTED: Failure = Failure(UCS_ERR_UNSUPPORTED);
pub(crate) const FORKED: Failure = Failure(UCS_ERR_INVALID_PARAM);
pub(crate) const WOULD_BLOCK: Failure = Failure(UCS_ERR_NO_RESOURCE);
pub(crate) const NO_MEMORY: Failure = Failure(UCS_ERR_NO_MEMORY);

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::InvalidInput | ErrorKind::Unsupported => explain(error),
            _ => Self(status_of(&error)),
        }
    }
}

/// Prints the error, since a status has no room for the cause or the remedy.
pub(crate) fn explain(error: Error) -> Failure {
    tagwire_ucs::warn(&error);
    Failure(status_of(&error))
}

fn status_of(error: &Error) -> ucs_status_t {
    match error.kind() {
        ErrorKind::InvalidInput | ErrorKind::Forked => UCS_ERR_INVALID_PARAM,
        ErrorKind::Truncated { .. } => UCS_ERR_MESSAGE_TRUNCATED,
        ErrorKind::Cancelled => UCS_ERR_CANCELED,
        ErrorKind::Unreachable => UCS_ERR_UNREACHABLE,
        ErrorKind::Refused => UCS_ERR_NOT_CONNECTED,
        ErrorKind::InUse => UCS_ERR_BUSY,
        ErrorKind::PeerLost | ErrorKind::Protocol | ErrorKind::EndOfStream => {
            UCS_ERR_CONNECTION_RESET
        }
        ErrorKind::AccessDenied => UCS_ERR_INVALID_ADDR,
        // The code is a peer's word, and must not pass for a success or a request.
        ErrorKind::Rejected { code } if (UCS_ERR_LAST..UCS_OK).contains(&code) => code,
        ErrorKind::Rejected { .. } => UCS_ERR_REJECTED,
        ErrorKind::WouldBlock => WOULD_BLOCK.0,
        ErrorKind::Limit => UCS_ERR_EXCEEDS_LIMIT,
        ErrorKind::Unsupported => UCS_ERR_UNSUPPORTED,
        _ => UCS_ERR_IO_ERROR,
    }
}

/// `first`, unless it is a success.
pub(crate) fn first_failure(first: ucs_status_t, second: ucs_status_t) -> ucs_status_t {
    if first == UCS_OK { second } else { first }
}

/// Runs the body of a C function. A panic, which has printed its message, becomes an error.
#[inline(always)]
pub(crate) fn guard<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Failure(UCS_ERR_IO_ERROR)))
}

/// As [`guard`], for a function that returns a status.
#[inline(always)]
pub(crate) fn to_status(body: impl FnOnce() -> Result<()>) -> ucs_status_t {
    guard(body).map_or_else(|failure| failure.0, |()| UCS_OK)
}

/// As [`guard`], for a function that returns a request or a status.
#[inline(always)]
pub(crate) fn to_pointer(body: impl FnOnce() -> Result<ucs_status_ptr_t>) -> ucs_status_ptr_t {
    // A plain pointer comes back through the guard in a register; a `Result` would go through memory.
    catch_unwind(AssertUnwindSafe(
        #[inline(always)]
        || body().unwrap_or_else(|failure| status_pointer(failure.0)),
    ))
    .unwrap_or(status_pointer(UCS_ERR_IO_ERROR))
}

/// As [`guard`], for a function that has no way to report a failure.
#[inline(always)]
pub(crate) fn to_nothing(body: impl FnOnce() -> Result<()>) {
    let _ = guard(body);
}

#[inline(always)]
pub(crate) fn status_pointer(status: ucs_status_t) -> ucs_status_ptr_t {
    std::ptr::without_provenance_mut(status as isize as usize)
}

/// `UCS_INPROGRESS` if `pointer` is a request, and otherwise the status that it is.
#[inline(always)]
pub(crate) fn pointer_status(pointer: ucs_status_ptr_t) -> ucs_status_t {
    if is_request(pointer) { UCS_INPROGRESS } else { pointer.addr() as ucs_status_t }
}

/// Whether `pointer` is neither null nor an error.
#[inline(always)]
pub(crate) fn is_request(pointer: ucs_status_ptr_t) -> bool {
    // One comparison rules out null and the errors, which lie just below it.
    let errors = usize::from(UCS_ERR_LAST.unsigned_abs());
    pointer.addr().wrapping_add(errors) > errors
}

#[inline(always)]
pub(crate) fn check(status: ucs_status_t) -> Result<()> {
    if status < UCS_OK { Err(Failure(status)) } else { Ok(()) }
}

/// `pointer`, unless it is null.
#[inline(always)]
pub(crate) fn given<T>(pointer: *mut T) -> Result<*mut T> {
    if pointer.is_null() { Err(INVALID) } else { Ok(pointer) }
}

/// A type that is opaque to C, and what a pointer to it really leads to.
pub(crate) trait Handle {
    type Object;
}

/// What a handle points to.
///
/// # Safety
/// `handle` is null, or valid for `'a`.
#[inline(always)]
pub(crate) unsafe fn borrow<'a, H: Handle>(handle: *const H) -> Result<&'a H::Object> {
    // SAFETY: the caller's promise.
    unsafe { reference(handle.cast()) }
}

/// What a plain pointer points to.
///
/// # Safety
/// `pointer` is null, or valid for `'a`.
#[inline(always)]
pub(crate) unsafe fn reference<'a, T>(pointer: *const T) -> Result<&'a T> {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_ref() }.ok_or(INVALID)
}

/// Takes back what [`hand_out`] gave.
///
/// # Safety
/// `handle` is null, or came from `hand_out` and is not used again.
pub(crate) unsafe fn take_back<H: Handle>(handle: *mut H) -> Result<Box<H::Object>> {
    // SAFETY: the caller's promise.
    Ok(unsafe { Box::from_raw(given(handle)?.cast()) })
}

pub(crate) fn hand_out<H: Handle>(object: H::Object) -> *mut H {
    Box::into_raw(Box::new(object)).cast()
}

/// Writes a result that the caller may not want.
///
/// # Safety
/// `out` is null or writable.
#[inline(always)]
pub(crate) unsafe fn offer<T>(out: *mut T, value: T) {
    if !out.is_null() {
        // SAFETY: the caller's promise.
        unsafe { out.write(value) }
    }
}

/// A C string, unless it is null.
///
/// # Safety
/// `pointer` is null, or leads to a zero byte.
pub(crate) unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned())
}

/// As much of `name` as fits a name field.
pub(crate) fn name_field(name: &str) -> [c_char; UCP_ENTITY_NAME_MAX] {
    let name = &name.as_bytes()[..name.floor_char_boundary(UCP_ENTITY_NAME_MAX - 1)];
    std::array::from_fn(|index| name.get(index).map_or(0, |&byte| byte as c_char))
}

/// Writes `text` to a C stream.
///
/// # Safety
/// `stream` is null or open.
pub(crate) unsafe fn print(stream: *mut libc::FILE, text: &str) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { libc::fwrite(text.as_ptr().cast(), 1, text.len(), given(stream)?) };
    Ok(())
}

/// Whether a structure, which may be null, has `$bit` in its mask. For use in an `unsafe` block.
macro_rules! has {
    ($structure:expr, $bit:expr) => {
        !$structure.is_null() && (*$structure).field_mask & $bit != 0
    };
}

/// A structure's field, if its mask has `$bit`. For use in an `unsafe` block.
macro_rules! field {
    ($structure:ident.$field:ident, $bit:expr) => {
        if $crate::boundary::has!($structure, $bit) { Some((*$structure).$field) } else { None }
    };
}

/// Fills in those fields of a structure that its mask asks for. For use in an `unsafe` block.
macro_rules! answer {
    ($structure:ident { $($bit:ident => $field:ident: $value:expr),+ $(,)? }) => {{
        let structure = $crate::boundary::given($structure)?;
        $(if (*structure).field_mask & $bit != 0 {
            (*structure).$field = $value;
        })+
    }};
}

/// Prints a warning the first time that this place is reached, as a client may call in a loop.
macro_rules! warn_once {
    ($($message:tt)+) => {{
        use std::sync::atomic::{AtomicBool, Ordering};
        static IS_PRINTED: AtomicBool = AtomicBool::new(false);
        if !IS_PRINTED.swap(true, Ordering::Relaxed) {
            tagwire_ucs::warn(format_args!($($message)+));
        }
    }};
}

/// Gives `$failure`, and names its cause once: some clients never look at a status.
macro_rules! refusal {
    ($failure:expr, $($cause:tt)+) => {{
        $crate::boundary::warn_once!($($cause)+);
        $failure
    }};
}

pub(crate) use {answer, field, has, refusal, warn_once};
