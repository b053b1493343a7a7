//! Runs one of the kernel's tracers, and reads what it records.
//!
//! A [`Session`] notes each setting in a [`plumb_pmu::Journal`] before it changes it.

mod buffers;
mod error;
mod event;
mod functions;
mod kernel_names;
mod merge;
mod options;
mod place;
mod session;
mod setup;
mod thread_names;
mod wakeup;

pub use buffers::Lines;
pub use error::Error;
pub use event::{Event, Frame, HardwareGaps, Kind, Noise, TimerContext, flag};
pub use functions::{FunctionChoice, Pattern, traceable_functions};
pub use kernel_names::{KernelName, KernelNames};
pub use merge::Events;
pub use options::{GraphOptions, Options, Pace, Tracer};
pub use session::Session;
pub use thread_names::ThreadNames;
pub use wakeup::{Task, WorstWakeup};
