//! A pseudo-terminal that stands for ours.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;

use nix::errno::Errno;

/// Returns our end, and then the rank's. Bytes pass unchanged, as through a pipe.
pub(super) fn open() -> io::Result<(OwnedFd, OwnedFd)> {
    // We lead a session, so without that flag it would become our controlling terminal.
    let ours =
        File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open("/dev/ptmx")?;
    let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
    // SAFETY: the request returns a new descriptor, and all zeros are a valid `termios`.
    unsafe {
        Errno::result(libc::unlockpt(ours.as_raw_fd()))?;
        let theirs = Errno::result(libc::ioctl(ours.as_raw_fd(), libc::TIOCGPTPEER, flags))?;
        let theirs = OwnedFd::from_raw_fd(theirs);
        let mut modes: libc::termios = std::mem::zeroed();
        Errno::result(libc::tcgetattr(theirs.as_raw_fd(), &raw mut modes))?;
        modes.c_oflag &= !libc::OPOST;
        Errno::result(libc::tcsetattr(theirs.as_raw_fd(), libc::TCSANOW, &raw const modes))?;
        Ok((ours.into(), theirs))
    }
}

/// Gives one terminal the rows and columns of another, if that has any.
pub(super) fn copy_size(from: impl AsFd, to: impl AsFd) {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the first request writes a `winsize`, and the second reads one.
    unsafe {
        if libc::ioctl(from.as_fd().as_raw_fd(), libc::TIOCGWINSZ, &raw mut size) == 0 {
            libc::ioctl(to.as_fd().as_raw_fd(), libc::TIOCSWINSZ, &raw const size);
        }
    }
}
