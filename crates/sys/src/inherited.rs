//! What Rust's runtime or plumb's handlers change, and a command should get as plumb got it.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

/// A bit for each signal. exec resets one that has since got a handler.
static IGNORED_SIGNALS: AtomicU32 = AtomicU32::new(0);
/// The runtime opens `/dev/null` on each standard descriptor that is closed.
static WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

/// plumb's waits end on these, so it cannot leave them blocked. Each with whether it was.
static WAKERS: [(i32, AtomicBool); 2] =
    [(libc::SIGCHLD, AtomicBool::new(false)), (libc::SIGALRM, AtomicBool::new(false))];

/// Returns whether the signal was blocked.
fn mask(how: i32, signal: i32) -> bool {
    // SAFETY: all zeros is an empty set, and both sets outlive the calls.
    unsafe {
        let (mut set, mut old): (libc::sigset_t, libc::sigset_t) = std::mem::zeroed();
        libc::sigaddset(&mut set, signal);
        libc::sigprocmask(how, &set, &mut old);
        libc::sigismember(&old, signal) == 1
    }
}

extern "C" fn remember() {
    for (signal, was_blocked) in &WAKERS {
        was_blocked.store(mask(libc::SIG_UNBLOCK, *signal), Ordering::Relaxed);
    }
    let ignored = (1..32).filter(|signal| crate::signals::is_ignored(*signal));
    IGNORED_SIGNALS.store(ignored.map(|signal| 1 << signal).sum(), Ordering::Relaxed);
    for (descriptor, was_closed) in (0..).zip(&WAS_CLOSED) {
        // SAFETY: it only asks about a number, which need not be a descriptor.
        was_closed.store(unsafe { libc::fcntl(descriptor, libc::F_GETFD) } < 0, Ordering::Relaxed);
    }
}

// SAFETY: the section holds functions that the loader calls, and this one needs nothing of the runtime.
#[unsafe(link_section = ".init_array")]
#[used]
static REMEMBER: extern "C" fn() = remember;

/// For a child that is about to exec. It allocates nothing and takes no lock.
pub(crate) fn restore() {
    for (signal, _) in WAKERS.iter().filter(|(_, was_blocked)| was_blocked.load(Ordering::Relaxed))
    {
        mask(libc::SIG_BLOCK, *signal);
    }
    let ignored = IGNORED_SIGNALS.load(Ordering::Relaxed);
    // SAFETY: neither action is a handler, and the child does not use these descriptors again.
    unsafe {
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        for signal in (1..32).filter(|signal| ignored >> signal & 1 != 0) {
            libc::signal(signal, libc::SIG_IGN);
        }
        for (descriptor, _) in
            (0..).zip(&WAS_CLOSED).filter(|(_, was_closed)| was_closed.load(Ordering::Relaxed))
        {
            libc::close(descriptor);
        }
    }
}
