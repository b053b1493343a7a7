//! Shares the machine among the tests: one for each core, one guest, or one that measures time.
//!
//! None that waits holds up another. So given many threads, as `.ci/run` does, no core is idle.

use std::cell::RefCell;
use std::panic::catch_unwind;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

const TRIES: usize = 3;

/// The cores that are taken.
static TAKEN: Mutex<usize> = Mutex::new(0);
static FREED: Condvar = Condvar::new();
static GUEST: Mutex<()> = Mutex::new(());

/// Some cores.
struct Turn(usize);

thread_local! {
    /// Each test has a thread, and so gives its turn back when it ends.
    static TURN: RefCell<Option<Turn>> = const { RefCell::new(None) };
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

impl Turn {
    fn of(count: usize, once_fewer_than: usize) -> Self {
        *FREED.wait_while(TAKEN.lock().unwrap(), |taken| *taken >= once_fewer_than).unwrap() +=
            count;
        Self(count)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *TAKEN.lock().unwrap() -= self.0;
        FREED.notify_all();
    }
}

/// Waits for a core.
pub(super) fn share() {
    TURN.with_borrow_mut(|turn| _ = turn.get_or_insert_with(|| Turn::of(1, cores())));
}

/// Guests take longest, so the next one starts at once, unless a test is measuring.
pub(super) fn for_guest() -> Option<MutexGuard<'static, ()>> {
    if TURN.with_borrow(|turn| turn.as_ref().is_some_and(|Turn(count)| *count > cores())) {
        // This is that test.
        return None;
    }
    TURN.take();
    let guest = GUEST.lock().unwrap_or_else(PoisonError::into_inner);
    TURN.set(Some(Turn::of(1, cores() + 1)));
    Some(guest)
}

/// Runs a test whose right answer is a time or a share of time, while no other test runs.
///
/// The host of a virtual machine can still take the CPU away, which spoils a measurement as a fault
/// would not every time. So the test fails only if each of a few tries does.
pub fn measuring(test: fn()) {
    TURN.take();
    TURN.set(Some(Turn::of(cores() + 1, 1)));
    if (1..TRIES).all(|_| catch_unwind(test).is_err()) {
        test();
    }
}
