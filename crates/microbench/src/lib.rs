//! The measurements behind `plumb bench`. They return values, and never print.
//!
//! Each ends its threads and processes before it returns. Those that fork need the caller to be the
//! only thread.

pub mod breakpoint;
pub mod epoll;
mod error;
pub mod find_bit;
pub mod futex;
pub mod machine;
pub mod mem;
pub mod numa;
pub mod replay;
pub mod sched;
pub mod syscall;
mod tasks;

pub use error::{Error, Result};
pub use tasks::TaskKind;

use std::time::Duration;

/// What one thread did in a timed run.
#[derive(Debug)]
pub struct Worker<Count = u64> {
    /// Where its first and last futex or descriptor are in memory.
    pub addresses: (usize, usize),
    pub operations: Count,
}

impl<Count> Worker<Count> {
    fn new<T>(items: &[T], operations: Count) -> Self {
        let address = |item: Option<&T>| item.map_or(0, |item| std::ptr::from_ref(item).addr());
        Self { addresses: (address(items.first()), address(items.last())), operations }
    }
}

/// A run that lasts a set time.
#[derive(Debug)]
pub struct TimedRun<Count = u64> {
    pub workers: Vec<Worker<Count>>,
    pub elapsed: Duration,
}
