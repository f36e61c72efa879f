//! Short names for the kinds of error that this crate makes and looks for.

use tagwire::{Error, ErrorKind};

pub(crate) fn lost(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::PeerLost, message)
}

pub(crate) fn unsupported(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}

pub(crate) fn is_loss(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::PeerLost | ErrorKind::Unreachable)
}
