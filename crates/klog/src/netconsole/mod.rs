//! Both ends of netconsole: a receiver for many senders, and the sender's settings.

mod fragments;
mod log_file;
mod receiver;
mod sender;
mod target;

pub use log_file::LogFile;
pub use receiver::{Event, Limits, Receiver, Totals};
pub use sender::{Counts, Delivery, Sender};
pub use target::{Target, remove_target};

/// Where the kernel sends to, unless it is told otherwise.
pub const PORT: u16 = 6666;
