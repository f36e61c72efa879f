//! The ring and its wake-up under loom, which tries every interleaving and every stale read.
//!
//! Each property is also run with one ordering weakened, and must then fail.

mod doorbell;
mod memory;
mod ring;

use std::panic::catch_unwind;

/// Fails unless loom finds an execution of `model` that panics with `complaint`.
fn assert_breaks(complaint: &str, model: fn()) {
    let panic = catch_unwind(|| loom::model(model)).expect_err("the weakened model passed");
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
    assert!(text.contains(complaint), "{text}");
}
