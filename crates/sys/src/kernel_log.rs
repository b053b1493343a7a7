//! The `syslog` system call.

use std::io;

pub enum LogAction {
    Clear,
    ConsoleOff,
    ConsoleOn,
    ConsoleLevel(u8),
}

pub fn control_log(action: LogAction) -> io::Result<()> {
    let (number, value) = match action {
        LogAction::Clear => (5, 0),
        LogAction::ConsoleOff => (6, 0),
        LogAction::ConsoleOn => (7, 0),
        LogAction::ConsoleLevel(level) => (8, level.into()),
    };
    // SAFETY: none of these actions uses the buffer.
    crate::check(unsafe { libc::klogctl(number, std::ptr::null_mut(), value) })
}
