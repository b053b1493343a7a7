//! The agent: the code that `plumb ltrace` copies into a process, and the memory that it shares.
//!
//! plumb never runs this code itself. It keeps no state for a thread, takes no lock and calls
//! nothing of the program's, so it may be entered from any stack, in a signal handler, or before
//! the C library is ready.

pub mod layout;
mod shared;

pub use shared::{Presence, SharedMemory};

#[cfg(target_arch = "x86_64")]
std::arch::global_asm!(
    include_str!("x86_64.s"),
    CODE_SIZE = const layout::CODE_SIZE,
    ENTER = const layout::ENTER,
    LEAVE = const layout::LEAVE,
    FIND_OBJECT = const layout::FIND_OBJECT,
    LIST_OBJECTS = const layout::LIST_OBJECTS,
    SLOW_CLOCK = const layout::SLOW_CLOCK,
    CLOCK = const layout::CLOCK,
    CAPTURE_LEN = const layout::CAPTURE_LEN,
    OBJECT_INFO = const layout::OBJECT_INFO,
    UNWIND_INDEX = const layout::UNWIND_INDEX,
    THUNKS = const layout::THUNKS,
    THUNK_BITS = const layout::THUNK_BITS,
    RETURNS = const layout::RETURNS,
    SWITCH = const layout::SWITCH,
    ON = const layout::ON,
    PRESENCE = const layout::SHARED + layout::PRESENCE,
    BELL = const layout::SHARED + layout::BELL,
    IS_ASLEEP = const layout::SHARED + layout::IS_ASLEEP,
    ROUND = const layout::SHARED + layout::ROUND,
    HAS_WAITERS = const layout::SHARED + layout::HAS_WAITERS,
    TICKET = const layout::SHARED + layout::TICKET,
    LOST = const layout::SHARED + layout::LOST,
    STATES = const layout::SHARED + layout::STATES,
    SLOTS = const layout::SHARED + layout::SLOTS,
    SLOT_COUNT = const layout::SLOT_COUNT,
    SLOT_SIZE = const layout::SLOT_SIZE,
    CLAIMED = const layout::CLAIMED,
    ANSWERED = const layout::ANSWERED,
    HEAD = const layout::record::HEAD,
    TIME = const layout::record::TIME,
    STACK = const layout::record::STACK,
    RETURN_ADDRESS = const layout::record::RETURN_ADDRESS,
    INTEGERS = const layout::record::INTEGERS,
    FLOATS = const layout::record::FLOATS,
    REPLY = const layout::record::REPLY,
    CAPTURES = const layout::record::CAPTURES,
    CAPTURE_MASK = const layout::order::CAPTURE_MASK,
    CAPTURE_RESULT = const layout::order::CAPTURE_RESULT,
    WAITS = const layout::order::WAITS,
    EXIT_SHIFT = const layout::order::EXIT_SHIFT,
    EXIT_WITH_STRING = const layout::order::EXIT_WITH_STRING,
    EXIT_WAITING = const layout::order::EXIT_WAITING,
    UNLESS_NEXT = const layout::order::UNLESS_NEXT,
    IS_EXIT = const layout::order::IS_EXIT,
    FUNCTION_SHIFT = const layout::order::FUNCTION_SHIFT,
);

/// The agent's code, if there is one for this machine.
pub fn code() -> Option<&'static [u8; layout::CODE_SIZE]> {
    #[cfg(target_arch = "x86_64")]
    {
        // SAFETY: the assembly above defines this constant, and pads it to this size.
        unsafe extern "C" {
            safe static plumb_agent_code: [u8; layout::CODE_SIZE];
        }
        Some(&plumb_agent_code)
    }
    #[cfg(not(target_arch = "x86_64"))]
    None
}

/// Gives a thread back a signal that was held while the agent was put in.
pub fn signal_thread(thread: crate::tracee::Tracee, signal: i32) -> std::io::Result<()> {
    // SAFETY: it takes two numbers. A tracee's id is not reused until its tracer has waited for it.
    crate::check(unsafe { libc::syscall(libc::SYS_tkill, thread.0, signal) })
}
