//! Safe types over the system calls that plumb needs. All of the project's `unsafe` is here.

#![allow(unsafe_code)]

pub mod agent;
mod aux_ring;
pub mod bpf;
mod clock;
mod environment;
pub mod files;
pub mod fork;
mod heap;
mod inherited;
mod kernel_log;
mod libpfm;
mod mapped_file;
pub mod memory;
mod overwritten_ring;
mod perf_event;
pub mod procfs;
pub mod ptrace;
mod ring;
mod scheduling;
mod signals;
pub mod string_ops;
pub mod terminal;
pub mod tracee;
mod vdso;
mod workload;

pub use aux_ring::{AuxRing, time_stamp_counter};
pub use clock::now;
pub use environment::{
    account, describe_signal, inherited_file, login_count, number_separators, user_id, user_name,
};
pub use heap::prefer_huge_pages;
pub use kernel_log::{LogAction, control_log};
pub use libpfm::libpfm_attr;
pub use mapped_file::{MappedFile, a_mapped_file_shrank};
pub use overwritten_ring::OverwrittenRing;
pub use perf_event::{PerfEvent, Subject};
pub use ring::Ring;
pub use scheduling::{run_in_real_time, wake_promptly};
pub use signals::{Alarm, Signals, Stop, catch_signals, die_of, send_signal};
pub use vdso::vdso;
pub use workload::{Account, Distance, HeldWorkload, Launch, Workload};

/// For a call that fails with a negative status, and leaves the cause in `errno`.
fn check(status: impl Into<i64>) -> std::io::Result<()> {
    if status.into() < 0 { Err(std::io::Error::last_os_error()) } else { Ok(()) }
}
