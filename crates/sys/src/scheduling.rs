//! How the scheduler treats plumb's own threads.

/// Asks, as far as this user may, that the calling thread run as soon as it wakes.
pub fn wake_promptly() {
    const SHORTEST_SLICE: u64 = 100_000;
    let _ = rustix::process::nice(-10);
    let _ = rustix::thread::set_current_timer_slack(Some(std::num::NonZeroU64::MIN));
    // SAFETY: all zeros is a valid `sched_attr`, and the kernel accesses no more than its size.
    unsafe {
        let mut attr: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attr, size_of_val(&attr), 0) == 0 {
            // From Linux 6.12, a thread with a short slice takes the CPU from one with a longer.
            attr.sched_runtime = SHORTEST_SLICE;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0);
        }
    }
}

/// Gives the calling thread a real-time priority.
pub fn run_in_real_time(priority: i32) -> std::io::Result<()> {
    let policy = libc::SCHED_FIFO | libc::SCHED_RESET_ON_FORK;
    // SAFETY: the kernel's `sched_param` is one integer, which it only reads.
    let status =
        unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, policy, &raw const priority) };
    crate::check(status)
}
