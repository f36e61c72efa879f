//! The kinds of memory that a message can be in.

use std::ops::Deref;

use tagwire_sycl::{Buffer, Context, Result, Span, Svm};

use crate::harness::Slot;
use crate::native::Native;

/// What surrounds a part, and must not change.
const GUARD: u32 = 0xdead_beef;

#[derive(Clone, Copy)]
pub(super) enum Shape {
    Buffer,
    SubBuffer,
    SvmRange,
    BufferOverSvm,
}

impl Shape {
    pub(super) const ALL: [Self; 4] =
        [Self::Buffer, Self::SubBuffer, Self::SvmRange, Self::BufferOverSvm];

    pub(super) fn name(self) -> &'static str {
        ["buffer", "sub_buffer", "svm_range", "buffer_over_svm"][self as usize]
    }

    /// `slot`, as absent if it lacks what this shape needs.
    pub(super) fn needs<B: Native>(self, slot: &Slot<B>) -> Slot<B> {
        match self {
            Self::Buffer | Self::SubBuffer => slot.clone(),
            Self::SvmRange | Self::BufferOverSvm => slot.with_svm(),
        }
    }

    /// The guard words on each side.
    fn margin(self) -> usize {
        match self {
            Self::Buffer | Self::BufferOverSvm => 0,
            Self::SubBuffer => 128,
            Self::SvmRange => 3,
        }
    }
}

type Words<B> = Box<dyn Deref<Target = Span<u32, B>>>;

/// Some words in one of the shapes, and the allocation around them.
pub(super) struct Holder<B: Native> {
    shape: Shape,
    part: Words<B>,
    whole: Words<B>,
}

impl<B: Native> Holder<B> {
    pub(super) fn new(context: &Context<B>, shape: Shape, words: &[u32]) -> Result<Self> {
        let (all, range) = (guarded(shape, words), shape.margin()..shape.margin() + words.len());
        let (part, whole): (Words<B>, Words<B>) = match shape {
            Shape::Buffer | Shape::SubBuffer => {
                let whole = Buffer::from_slice(context, &all)?;
                (Box::new(whole.sub_buffer(range)?), Box::new(whole))
            }
            Shape::SvmRange => {
                let whole = Svm::from_slice(context, &all)?;
                (Box::new(whole.slice(range)?), Box::new(whole))
            }
            Shape::BufferOverSvm => {
                let whole = Svm::from_slice(context, &all)?;
                (Box::new(Buffer::over_svm(&whole)?), Box::new(whole))
            }
        };
        Ok(Self { shape, part, whole })
    }

    pub(super) fn assert_holds(&self, words: &[u32]) -> Result<()> {
        let (found, expected) = (self.whole.host_read()?, guarded(self.shape, words));
        assert_eq!(found.len(), expected.len());
        let wrong = found.iter().zip(&expected).enumerate().find(|(_, (a, b))| a != b);
        assert_eq!(wrong, None, "(index, (found, expected)) of {} words", words.len());
        Ok(())
    }
}

impl<B: Native> Deref for Holder<B> {
    type Target = Span<u32, B>;

    fn deref(&self) -> &Span<u32, B> {
        &self.part
    }
}

fn guarded(shape: Shape, words: &[u32]) -> Vec<u32> {
    let guard = vec![GUARD; shape.margin()];
    [&guard, words, &guard].concat()
}
