//! Exporting, and importing from a second process.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};

use bytemuck::{Pod, Zeroable};
use tagwire_ucs::ErrorKind;
use tagwire_ucs::gpu;
use tagwire_ucs::gpu::Block;
use tagwire_ucs::memory::Region;
use tagwire_uct::gpu_copy::{Copier, Export, Imported, allocate_near, export, import};

use crate::common::Allocator::*;
use crate::common::*;

crate::cases![
    only_plain_device_memory_is_exported,
    imported_memory_is_read_and_written,
    a_reused_address_gives_the_new_bytes,
    a_false_export_is_refused,
    with_no_link_an_idle_mapping_is_dropped_without_progress,
    importing_does_not_wait_for_the_programs_kernels,
];

/// Set in the second process.
pub(crate) const EXPORTER: &str = "GPU_TEST_EXPORTER";
const NO_LIMIT: usize = usize::MAX;
/// Where the exported range starts in its allocation.
const OFFSET: usize = 77;

fn only_plain_device_memory_is_exported(vendor: Vendor) {
    let program = vendor.start();
    for &allocator in program.allocators() {
        let region = program.allocate(allocator, 4096);
        assert_eq!(export(region).is_ok(), allocator == Device, "{allocator:?}");
        assert_eq!(export(region), export(region));
        if !region.memory_type().is_host() {
            let relay = allocate_near(region, 100).unwrap();
            assert_eq!(relay.to_vec().unwrap(), [0; 100]);
            // SAFETY: the relay outlives the call.
            let relay = export(unsafe { relay.region() }).unwrap();
            assert!(relay.shares_card_with(&on_our_card(program)));
        }
    }
}

fn imported_memory_is_read_and_written(vendor: Vendor) {
    let (program, mut peer, mut copier) = (start_warm(vendor), Peer::start(), Copier::default());
    for (seed, length) in [1, 1000, 3 << 20].into_iter().enumerate() {
        for &allocator in &program.allocators()[2..] {
            let (theirs, ours) = (peer.allocate(seed, length), program.allocate(allocator, length));
            let imported = import(&theirs, 1, length, device(ours), NO_LIMIT).unwrap();
            assert!(theirs.shares_card_with(&on_our_card(program)));
            copy(&mut copier, region(&imported), ours);
            assert_holds(ours, &pattern(seed, length), allocator);
            write(ours, &pattern(99, length));
            copy(&mut copier, ours, region(&imported));
            peer.ask(CHECK, 99, length);
        }
    }
}

fn a_reused_address_gives_the_new_bytes(vendor: Vendor) {
    let (program, mut peer) = (vendor.start(), Peer::start());
    let near = program.allocate(Device, 1);
    for (seed, length) in
        [1000, 1000, 4 << 20, 4 << 20, 4 << 20, 8 << 20, 4 << 20].into_iter().enumerate()
    {
        let export = peer.allocate(seed, length);
        let imported = loop {
            match import(&export, 1, length, device(near), NO_LIMIT) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => pause(),
                imported => break imported.unwrap(),
            }
        };
        assert_holds(region(&imported), &pattern(seed, length), seed);
        drop(imported);
        peer.ask(FREE, 0, 0);
    }
}

fn a_false_export_is_refused(vendor: Vendor) {
    const LENGTH: usize = (4 << 20) - OFFSET;
    let (program, mut peer) = (vendor.start(), Peer::start());
    let (near, theirs) = (program.allocate(Device, 1), peer.allocate(0, LENGTH));
    let failure = |export, length| {
        import(&export, 1, length, device(near), NO_LIMIT).err().map(|it| it.kind())
    };
    let with_word = |index: usize, value| {
        let mut words: [u64; 13] = bytemuck::cast(theirs);
        words[index] = value;
        bytemuck::cast(words)
    };
    let (offset, memory_type) = (9, 10);
    let no_handle = bytemuck::cast([0, 0, 0, 0, 0, 0, 0, 0, 5, 0, near.memory_type() as u64, 0, 0]);
    assert_eq!(failure(no_handle, 1), Some(ErrorKind::Gpu));
    assert_eq!(failure(theirs, LENGTH + 1), Some(ErrorKind::Protocol));
    assert_eq!(failure(with_word(offset, u64::MAX), 2), Some(ErrorKind::Protocol));
    assert_eq!(failure(with_word(memory_type, 999), 1), Some(ErrorKind::Unsupported));
    assert_eq!(failure(theirs, LENGTH), None);
    let small = peer.allocate(0, 1000);
    assert_eq!(failure(small, 2 << 20), Some(ErrorKind::Protocol));
}

fn with_no_link_an_idle_mapping_is_dropped_without_progress(vendor: Vendor) {
    let (program, mut peer) = (vendor.start(), Peer::start());
    let near = program.allocate(Device, 1);
    let import = |export: Export| import(&export, 1, 1000, device(near), NO_LIMIT).unwrap();
    let [held, idle] = [4 << 20; 2].map(|size| peer.ask(ALLOCATE_SPARSE, 0, size)).map(import);
    let block = Block::of(region(&idle)).unwrap();
    drop(idle);
    while block.is_live() {
        pause();
    }
    assert_holds(region(&held), &pattern(0, 1000), "the mapping in use");
}

fn importing_does_not_wait_for_the_programs_kernels(vendor: Vendor) {
    let (program, mut peer, mut copier) = (vendor.start(), Peer::start(), Copier::default());
    let (ours, theirs) = (program.allocate(Device, 1000), peer.allocate(0, 1000));
    copier.warm_up(device(ours)).unwrap();
    let _gate = program.hold(program.new_stream());
    let imported = import(&theirs, 1, 1000, device(ours), NO_LIMIT).unwrap();
    copy(&mut copier, region(&imported), ours);
    assert_holds(ours, &pattern(0, 1000), "beside a kernel");
}

fn on_our_card(program: &dyn Program) -> Export {
    export(program.allocate(Device, 1)).unwrap()
}

fn device(near: Region) -> &'static gpu::Device {
    gpu::Device::near(near).unwrap()
}

fn region(imported: &Imported) -> Region {
    // SAFETY: each case keeps `imported` for as long as it copies.
    unsafe { imported.region() }
}

fn pause() {
    std::thread::park_timeout(std::time::Duration::from_millis(10));
}

const ALLOCATE: usize = 0;
const CHECK: usize = 1;
const FREE: usize = 2;
/// Only the first 1000 bytes are written.
const ALLOCATE_SPARSE: usize = 3;

/// The exporting process. `CHECK` and `FREE` are about its latest allocation.
struct Peer(Child);

impl Peer {
    fn start() -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        Self(
            command
                .env(EXPORTER, "1")
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    }

    fn allocate(&mut self, seed: usize, length: usize) -> Export {
        self.ask(ALLOCATE, seed, length)
    }

    fn ask(&mut self, verb: usize, seed: usize, length: usize) -> Export {
        self.0
            .stdin
            .as_mut()
            .unwrap()
            .write_all(bytemuck::bytes_of(&[verb, seed, length]))
            .unwrap();
        receive(self.0.stdout.as_mut().unwrap()).expect("the peer answers")
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        assert!(self.0.wait().unwrap().success() || std::thread::panicking());
    }
}

pub(crate) fn serve(vendor: Vendor) {
    let (program, mut latest) = (vendor.start(), Region::EMPTY);
    while let Some([verb, seed, length]) = receive::<[usize; 3]>(&mut std::io::stdin()) {
        let mut answer = Export::zeroed();
        match verb {
            ALLOCATE | ALLOCATE_SPARSE => {
                latest = program.allocate(Device, OFFSET + length);
                let written = if verb == ALLOCATE { length } else { 1000 };
                write(latest.skip(OFFSET).take(written), &pattern(seed, written));
                answer = export(latest.skip(OFFSET)).unwrap();
            }
            CHECK => {
                assert_holds(latest.skip(OFFSET), &pattern(seed, length), "the exporter's view")
            }
            _ => program.free(latest),
        }
        let mut out = std::io::stdout();
        out.write_all(bytemuck::bytes_of(&answer)).and_then(|()| out.flush()).unwrap();
    }
}

fn receive<T: Pod>(from: &mut impl Read) -> Option<T> {
    let mut value = T::zeroed();
    from.read_exact(bytemuck::bytes_of_mut(&mut value)).ok().map(|()| value)
}
