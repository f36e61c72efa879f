//! Active messages: a handler's id takes the place of a tag.

mod handlers;

pub(crate) use self::handlers::Handlers;
