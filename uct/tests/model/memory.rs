//! A test double for a ring's shared memory, made of loom's types.

use std::sync::Arc;
use std::sync::atomic::Ordering::{self, Relaxed};

use loom::sync::atomic::AtomicU64;
use tagwire_ucs::memory::Span;
use tagwire_uct::Frame;
use tagwire_uct::shm::ring::{CELL, Memory, Reader, Word, Writer, body_offset, cells_for};

/// So few that three records go round.
pub(crate) const CELLS: usize = 4;
/// A body's content is its word, so that a stale word stands for stale bytes.
static BODY: [u8; CELLS * CELL] = [0; CELLS * CELL];

/// Which of the ring's orderings is replaced by `Relaxed`, or which store is lost.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Weakened {
    Nothing,
    HeaderStore,
    HeaderLoad,
    ConsumedStore,
    ConsumedLoad,
    Clearing,
}

#[derive(Default)]
pub(crate) struct Shared {
    value: AtomicU64,
    has_weak_stores: bool,
    has_weak_loads: bool,
    ignores_zero: bool,
}

impl Word for Shared {
    fn get(&self, order: Ordering) -> u64 {
        self.value.load(if self.has_weak_loads { Relaxed } else { order })
    }

    fn set(&self, value: u64, order: Ordering) {
        if value != 0 || !self.ignores_zero {
            self.value.store(value, if self.has_weak_stores { Relaxed } else { order });
        }
    }
}

/// Loom reports any access to a cell's payload that is not ordered with the others.
struct Cell {
    header: Shared,
    payload: loom::cell::Cell<u64>,
}

#[derive(Clone)]
pub(crate) struct Model(Arc<([Cell; CELLS], Shared)>);

// SAFETY: loom runs one thread at a time, and checks each access to the cells.
unsafe impl Sync for Cell {}

/// Both ends of a new ring.
pub(crate) fn ring(weakened: Weakened) -> (Writer<Model>, Reader<Model>) {
    let word = |store, load| Shared {
        value: AtomicU64::new(0),
        has_weak_stores: weakened == store,
        has_weak_loads: weakened == load,
        ignores_zero: weakened == Weakened::Clearing,
    };
    let cells = std::array::from_fn(|_| Cell {
        header: word(Weakened::HeaderStore, Weakened::HeaderLoad),
        payload: loom::cell::Cell::new(0),
    });
    let model = Model(Arc::new((cells, word(Weakened::ConsumedStore, Weakened::ConsumedLoad))));
    (Writer::new(model.clone()), Reader::new(model))
}

/// A frame that fills at least `cells` cells. Those after its first begin with `word`.
pub(crate) fn frame(word: u64, cells: usize) -> Frame<'static> {
    Frame { kind: 2, word, body: Span::new(&BODY[..cells * CELL - body_offset(0, 0)]) }
}

/// Adds the words of the waiting frames to `words`.
pub(crate) fn drain(reader: &mut Reader<Model>, words: &mut Vec<u64>) {
    let deliver = |frame: Frame<'_>| {
        words.push(frame.word);
        Ok(())
    };
    reader.read(u64::MAX, deliver).unwrap();
}

impl Model {
    fn record(&self, cell: u64, length: usize) -> &[Cell] {
        &self.0.0[cell as usize..][..cells_for(cell, length) as usize]
    }
}

impl Memory for Model {
    type Word = Shared;

    fn cells(&self) -> u64 {
        CELLS as u64
    }

    fn header(&self, cell: u64) -> &Shared {
        &self.0.0[cell as usize].header
    }

    fn consumed(&self) -> &Shared {
        &self.0.1
    }

    fn write(&self, cell: u64, word: u64, head: &[u8], body: Span<'_>) {
        let record = self.record(cell, head.len() + body.len());
        record.iter().for_each(|cell| cell.payload.set(word));
        record[1..].iter().for_each(|cell| cell.header.set(word, Relaxed));
    }

    fn read(&self, cell: u64, length: usize) -> (u64, Span<'_>) {
        let record = self.record(cell, length);
        let word = record[0].payload.get();
        assert!(record.iter().all(|cell| cell.payload.get() == word), "a torn record");
        (word, Span::new(&BODY[..length]))
    }
}
