//! The signals that end a recording.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering};
use std::time::Duration;

use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGTSTP, SIGUSR2, SIGXFSZ};
use signal_hook::{flag, low_level};

/// Who asked plumb to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Signal(i32),
    /// plumb itself, at a limit or on a command.
    Planned,
}

/// Catches requests to stop. Its descriptor becomes readable on those, and when a child exits.
#[derive(Debug)]
pub struct Signals {
    wakeups: UnixStream,
    sender: UnixStream,
    stop: Arc<AtomicUsize>,
    is_stop_planned: AtomicBool,
    suspend: Arc<AtomicBool>,
    switch: Arc<AtomicBool>,
    released: Arc<AtomicBool>,
}

impl Signals {
    pub fn install() -> io::Result<Self> {
        let (wakeups, sender) = UnixStream::pair()?;
        wakeups.set_nonblocking(true)?;
        let stop = Arc::new(AtomicUsize::new(0));
        let released = Arc::new(AtomicBool::new(false));
        // Under nohup, a hang-up must not end the recording.
        let hangup = Some(SIGHUP).filter(|&signal| !is_ignored(signal));
        for signal in [SIGINT, SIGTERM].into_iter().chain(hangup) {
            flag::register_conditional_default(signal, Arc::clone(&released))?;
            flag::register_usize(signal, Arc::clone(&stop), signal as usize)?;
            low_level::pipe::register(signal, sender.try_clone()?)?;
        }
        low_level::pipe::register(SIGCHLD, sender.try_clone()?)?;
        // With a handler, passing the file size limit is a failed write instead of death.
        flag::register(SIGXFSZ, Arc::default())?;
        let (is_stop_planned, suspend, switch) = Default::default();
        Ok(Self { wakeups, sender, stop, is_stop_planned, suspend, switch, released })
    }

    /// Also clears pending wake-ups.
    pub fn stop_request(&self) -> Option<Stop> {
        while matches!((&self.wakeups).read(&mut [0; 64]), Ok(64)) {}
        match self.stop.load(Ordering::SeqCst) as i32 {
            0 => self.is_stop_planned.load(Ordering::SeqCst).then_some(Stop::Planned),
            signal => Some(Stop::Signal(signal)),
        }
    }

    pub fn request_stop(&self) {
        if !self.is_stop_planned.swap(true, Ordering::SeqCst) {
            // If this fails, the next round sees the request all the same.
            let _ = (&self.sender).write(&[0]);
        }
    }

    /// From now on, SIGUSR2 makes [`Signals::take_switch_request`] true.
    pub fn catch_switch_requests(&self) -> io::Result<()> {
        flag::register(SIGUSR2, Arc::clone(&self.switch))?;
        low_level::pipe::register(SIGUSR2, self.sender.try_clone()?).map(drop)
    }

    pub fn take_switch_request(&self) -> bool {
        self.switch.swap(false, Ordering::SeqCst)
    }

    /// From now on, Ctrl-Z only makes [`Signals::wants_suspension`] true.
    pub fn defer_suspension(&self) -> io::Result<()> {
        if !is_ignored(SIGTSTP) {
            flag::register_conditional_default(SIGTSTP, Arc::clone(&self.released))?;
            flag::register(SIGTSTP, Arc::clone(&self.suspend))?;
            low_level::pipe::register(SIGTSTP, self.sender.try_clone()?)?;
        }
        Ok(())
    }

    pub fn wants_suspension(&self) -> bool {
        self.suspend.load(Ordering::SeqCst)
    }

    /// Stops this process until it is continued.
    pub fn suspend(&self) {
        self.suspend.store(false, Ordering::SeqCst);
        let _ = low_level::emulate_default_handler(SIGTSTP);
    }

    /// Lets these signals end the process again, once there is no file left to finish.
    pub fn release(&self) {
        self.released.store(true, Ordering::SeqCst);
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wakeups.as_fd()
    }
}

/// To one process. Unlike rustix, it takes any number, the real-time ones too.
pub fn send_signal(pid: i32, signal: i32) -> io::Result<()> {
    // An id below one would stand for many processes.
    if pid < 1 {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    // SAFETY: it takes no pointers.
    crate::check(unsafe { libc::kill(pid, signal) })
}

/// Ends this process the way `signal` would have, so that its parent sees the cause.
pub fn die_of(signal: i32) -> ! {
    let _ = low_level::emulate_default_handler(signal);
    std::process::exit(128 + signal)
}

static CAUGHT: AtomicI32 = AtomicI32::new(0);

extern "C" fn remember(signal: i32) {
    CAUGHT.store(signal, Ordering::SeqCst);
}

extern "C" fn only_interrupt(_: i32) {}

/// Unlike those of [`Signals`], these handlers make a call that waits fail with `EINTR`.
fn set_handler(signal: i32, handler: libc::sighandler_t) {
    // SAFETY: all zeros is a valid `sigaction`, and each handler here at most stores to an atomic.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler;
        libc::sigaction(signal, &action, std::ptr::null_mut());
    }
}

/// Makes `ignored` signals do nothing, and returns a function that gives the last of the `caught`
/// ones that came. A signal that is already ignored stays so. Call it after starting any command.
pub fn catch_signals(caught: &[i32], ignored: &[i32]) -> fn() -> Option<i32> {
    for &signal in caught.iter().filter(|signal| !is_ignored(**signal)) {
        set_handler(signal, remember as *const () as libc::sighandler_t);
    }
    ignored.iter().for_each(|signal| set_handler(*signal, libc::SIG_IGN));
    || Some(CAUGHT.load(Ordering::SeqCst)).filter(|signal| *signal != 0)
}

/// Interrupts this process's waits at intervals, until it is dropped.
#[derive(Debug)]
pub struct Alarm {
    interval: Duration,
}

impl Alarm {
    pub fn every(interval: Duration) -> Self {
        set_handler(libc::SIGALRM, only_interrupt as *const () as libc::sighandler_t);
        let alarm = Self { interval };
        alarm.ring_in(interval);
        alarm
    }

    /// Brings the next interruption forward.
    pub fn ring_in(&self, delay: Duration) {
        Self::set(delay.clamp(Duration::from_micros(1), self.interval), self.interval);
    }

    fn set(delay: Duration, interval: Duration) {
        let time = |time: Duration| libc::timeval {
            tv_sec: time.as_secs() as _,
            tv_usec: time.subsec_micros().into(),
        };
        let timer = libc::itimerval { it_value: time(delay), it_interval: time(interval) };
        // SAFETY: it reads one `itimerval`, and writes nothing through a null pointer.
        unsafe { libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &raw const timer, 0usize) };
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        Self::set(Duration::ZERO, Duration::ZERO);
    }
}

pub(crate) fn is_ignored(signal: i32) -> bool {
    disposition(signal) == libc::SIG_IGN
}

pub(crate) fn disposition(signal: i32) -> libc::sighandler_t {
    // SAFETY: all zeros is a valid `sigaction`, and a null new action only reads the current one.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current);
        current.sa_sigaction
    }
}
