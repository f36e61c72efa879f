//! Tagwire's transports. They move bytes and know nothing of tags.

pub mod gpu;
