//! The exported functions. Each has the signature and the contract of HIP's function of its name.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;

use super::arena::Name;
use super::memory::{self, Block, Kind};
use super::streams::{EVENTS, STREAMS, Stream};
use super::{
    COUNTERS, Counter, DEVICE, Failure, LAST_ERROR, Result, SETTINGS, card_of, require, settings,
    status,
};

/// A pointer through which a function answers.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// Exports functions that return a status.
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            status(|| $body)
        }
    )*};
}

#[repr(C)]
struct PointerAttributes {
    memory_type: u32,
    device: c_int,
    device_pointer: usize,
    host_pointer: usize,
    is_managed: c_int,
    allocation_flags: c_uint,
}

/// HIP's is an array of `char`, so it may be at any address.
#[repr(C, packed)]
struct IpcHandle(Name);

export! {
    fn hipInit(flags: c_uint) { require(flags == 0, Failure::InvalidValue) }
    fn hipRuntimeGetVersion(out: Out<c_int>) { give(out, settings().release * 10_000_000 + 200_000) }
    fn hipGetDeviceCount(out: Out<c_int>) { give(out, settings().cards.len() as _) }
    fn hipGetDevice(out: Out<c_int>) { give(out, DEVICE.get()) }
    fn hipSetDevice(device: c_int) { check_device(device).map(|()| DEVICE.set(device)) }
    fn hipDeviceGetName(out: *mut c_char, room: c_int, device: c_int) {
        check_device(device)?;
        // SAFETY: HIP's contract.
        unsafe { give_text(out, room, &format!("Simulated GPU {device} (a test double)")) }
    }
    fn hipDeviceGetPCIBusId(out: *mut c_char, room: c_int, device: c_int) {
        check_device(device)?;
        // SAFETY: HIP's contract.
        unsafe { give_text(out, room, &format!("ffff:{:02x}:00.0", card_of(device))) }
    }
    fn hipThreadExchangeStreamCaptureMode(mode: Option<&mut u32>) {
        thread_local!(static MODE: Cell<u32> = const { Cell::new(0) });
        mode.map(|mode| *mode = MODE.replace(*mode)).ok_or(Failure::InvalidValue)
    }

    fn hipMalloc(out: Out<usize>, bytes: usize) { give(out, memory::allocate(Kind::Device, bytes)?) }
    fn hipMallocManaged(out: Out<usize>, bytes: usize, flags: c_uint) {
        require(matches!(flags, 1 | 2), Failure::InvalidValue)?;
        give(out, memory::allocate(Kind::Managed, bytes)?)
    }
    fn hipMallocAsync(out: Out<usize>, bytes: usize, stream: usize) {
        Stream::find(stream).and_then(|_| give(out, memory::allocate(Kind::Pool, bytes)?))
    }
    fn hipHostMalloc(out: Out<usize>, bytes: usize, _flags: c_uint) {
        give(out, memory::allocate(Kind::PinnedHost, bytes)?)
    }
    fn hipFree(start: usize) {
        memory::remove(start, &[Kind::Device, Kind::Managed, Kind::Pool, Kind::PinnedHost])
    }
    fn hipHostRegister(start: usize, bytes: usize, _flags: c_uint) { memory::register(start, bytes) }
    fn hipHostUnregister(start: usize) { memory::remove(start, &[Kind::RegisteredHost]) }
    fn hipHostGetDevicePointer(out: Out<usize>, host: usize, _flags: c_uint) {
        let block = memory::find(host)?;
        require(block.is_host(), Failure::InvalidValue)?;
        give(out, block.on_device + (host - block.start))
    }
    fn hipPointerGetAttributes(out: Out<PointerAttributes>, at: usize) { give(out, attributes(at)?) }
    fn hipPointerGetAttribute(out: *mut c_void, attribute: u32, at: usize) {
        const BUFFER_ID: u32 = 7;
        const RANGE_START: u32 = 11;
        let block = find_own(at)?;
        // SAFETY: HIP's contract.
        unsafe {
            match attribute {
                BUFFER_ID => give(out.cast::<MaybeUninit<u32>>().as_mut(), block.id),
                RANGE_START => give(out.cast::<MaybeUninit<usize>>().as_mut(), block.start),
                _ => Err(Failure::InvalidValue),
            }
        }
    }
    fn hipMemGetAddressRange(start: Out<usize>, bytes: Out<usize>, at: usize) {
        let block = memory::find(at)?;
        let is_registered = block.kind == Kind::RegisteredHost;
        give(start, if is_registered { 0 } else { block.on_device }).and(give(bytes, block.length))
    }
    fn hipIpcGetMemHandle(out: Out<IpcHandle>, start: usize) {
        give(out, IpcHandle(memory::export(start)?))
    }
    fn hipIpcOpenMemHandle(out: Out<usize>, handle: IpcHandle, flags: c_uint) {
        let lazy_peer_access = c_uint::from(settings().release > 5);
        require(flags == lazy_peer_access, Failure::InvalidValue)?;
        let start = memory::import(handle.0).inspect_err(|_| Counter::FailedMaps.add_one())?;
        Counter::Maps.add_one();
        give(out, start)
    }
    fn hipIpcCloseMemHandle(start: usize) {
        memory::remove(start, &[Kind::Imported]).map(|()| Counter::Unmaps.add_one())
    }

    fn hipStreamCreateWithFlags(out: Out<usize>, _flags: c_uint) { give(out, STREAMS.add(Stream::new())) }
    fn hipStreamCreateWithPriority(out: Out<usize>, _flags: c_uint, _priority: c_int) {
        give(out, STREAMS.add(Stream::new()))
    }
    fn hipStreamIsCapturing(stream: usize, out: Out<u32>) { Stream::find(stream).and(give(out, 0)) }
    fn hipStreamQuery(stream: usize) { Stream::find(stream)?.end().query() }
    fn hipStreamSynchronize(stream: usize) { Stream::find(stream)?.end().wait() }
    fn hipMemsetAsync(start: usize, value: c_int, length: usize, stream: usize) {
        let bytes = memory::find(start).and(memory::bytes(start, length))?;
        // SAFETY: `bytes` keeps the memory, which is long enough.
        let fill = move || unsafe { std::ptr::write_bytes(bytes.start(), value as u8, length) };
        Stream::find(stream).map(|stream| stream.push(false, fill))
    }
    fn hipMemcpyAsync(to: usize, from: usize, length: usize, kind: u32, stream: usize) {
        require(kind <= 4, Failure::InvalidValue)?;
        memory::check_plain_copy(from, to)?;
        // SAFETY: HIP's contract.
        unsafe { queue_copy(from, to, length, stream) }
    }
    fn hipMemcpyPeerAsync(to: usize, target: c_int, from: usize, source: c_int, length: usize, stream: usize) {
        let devices = [memory::find(from)?.device, memory::find(to)?.device];
        require(devices == [source, target], Failure::InvalidDevice)?;
        // SAFETY: HIP's contract.
        unsafe { queue_copy(from, to, length, stream) }
    }
    fn hipLaunchHostFunc(stream: usize, function: unsafe extern "C" fn(*mut c_void), data: usize) {
        // SAFETY: HIP's contract.
        Stream::find(stream).map(|stream| stream.push(true, move || unsafe { function(data as _) }))
    }

    fn hipEventCreateWithFlags(out: Out<usize>, _flags: c_uint) { give(out, EVENTS.add(None)) }
    fn hipEventRecord(event: usize, stream: usize) { EVENTS.set(event, Some(Stream::find(stream)?.end())) }
    fn hipEventQuery(event: usize) { EVENTS.get(event)?.map_or(Ok(()), |point| point.query()) }
    fn hipEventSynchronize(event: usize) { EVENTS.get(event)?.map_or(Ok(()), |point| point.wait()) }
}

#[unsafe(no_mangle)]
extern "C" fn hipGetStreamDeviceId(stream: usize) -> c_int {
    Stream::find(stream).map_or(-1, |stream| stream.device)
}

#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> u32 {
    LAST_ERROR.replace(0)
}

#[unsafe(no_mangle)]
extern "C" fn hipPeekAtLastError() -> u32 {
    LAST_ERROR.get()
}

/// The runtime under HIP, which HIP's first call starts.
#[unsafe(no_mangle)]
extern "C" fn hsa_system_get_info(_attribute: u32, _value: *mut c_void) -> u32 {
    const NOT_INITIALIZED: u32 = 0x100B;
    if SETTINGS.get().is_some() { 0 } else { NOT_INITIALIZED }
}

#[unsafe(no_mangle)]
extern "C" fn hipSimulatedCount(index: usize) -> usize {
    COUNTERS[index].load(Relaxed)
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorName(_status: u32) -> *const c_char {
    c"a simulated error".as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn hipSimulatedImportedBytes() -> usize {
    memory::imported_bytes()
}

/// # Safety
/// As `hipMemcpyAsync`.
unsafe fn queue_copy(from: usize, to: usize, length: usize, stream: usize) -> Result {
    let (from, to) = (memory::bytes(from, length)?, memory::bytes(to, length)?);
    Counter::Copies.add_one();
    // SAFETY: our memory is kept and long enough, and HIP's contract covers the program's.
    let copy = move || unsafe { std::ptr::copy(from.start(), to.start(), length) };
    Stream::find(stream).map(|stream| stream.push(false, copy))
}

fn find_own(at: usize) -> Result<Block> {
    memory::find(at).inspect(|block| assert!(block.kind != Kind::Imported, "asked about a mapping"))
}

fn attributes(at: usize) -> Result<PointerAttributes> {
    let is_old = settings().release == 5;
    let block = match find_own(at) {
        Err(failure) if is_old => return Err(failure),
        found => found.ok(),
    };
    let memory_type = match (is_old, &block) {
        (_, None) => 0,
        // ROCm 5 began with no type for managed memory: only the flag tells it from the host's.
        (true, Some(block)) => u32::from(!block.is_host() && block.kind != Kind::Managed),
        (false, Some(Block { kind: Kind::Managed, .. })) => 3,
        (false, Some(block)) => 2 - u32::from(block.is_host()),
    };
    let block = block.as_ref();
    Ok(PointerAttributes {
        memory_type,
        device: block.map_or(-2, |block| block.device),
        device_pointer: block.map_or(0, |block| block.on_device + (at - block.start)),
        host_pointer: block.filter(|it| it.is_host()).map_or(0, |it| it.on_host + (at - it.start)),
        is_managed: block.is_some_and(|block| block.kind == Kind::Managed).into(),
        allocation_flags: 0,
    })
}

fn check_device(device: c_int) -> Result {
    require((0..settings().cards.len() as c_int).contains(&device), Failure::InvalidDevice)
}

fn give<T>(out: Out<T>, value: T) -> Result {
    out.map(|out| _ = out.write(value)).ok_or(Failure::InvalidValue)
}

/// # Safety
/// `out` must have `room` bytes.
unsafe fn give_text(out: *mut c_char, room: c_int, text: &str) -> Result {
    require(!out.is_null() && room > text.len() as c_int, Failure::InvalidValue)?;
    // SAFETY: the text and its zero fit.
    unsafe { out.copy_from(format!("{text}\0").as_ptr().cast(), text.len() + 1) };
    Ok(())
}
