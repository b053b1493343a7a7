//! The lines of `sched timehist`.

use plumb_analysis::sched::{Happening, Line, Thread};
use plumb_model::text::printable;
use plumb_pipeline::Item;

use crate::call_path::CallPaths;
use crate::digits::{decimal, fixed_point, left_aligned, pad};

pub(super) const NAME_WIDTH: usize = 30;
/// Every switch is in these.
const SCHEDULERS: [&str; 3] = ["schedule", "__schedule", "preempt_schedule"];
/// That of the three times, in a line that has none.
const TIMES_WIDTH: usize = 33;

#[derive(Clone, Copy, Default)]
pub struct HistoryColumns {
    pub wakeups: bool,
    pub migrations: bool,
    pub next: bool,
    pub state: bool,
    /// How many CPUs get a column of marks.
    pub marked_cpus: Option<u32>,
}

pub struct HistoryText<'a> {
    pub columns: HistoryColumns,
    pub paths: Option<CallPaths<'a>>,
}

/// Appends `comm[tid]`, with the process's id if that is another.
#[inline]
pub(super) fn write_name(out: &mut Vec<u8>, thread: &Thread) {
    out.extend_from_slice(thread.comm.as_bytes());
    if !thread.is_idle() {
        out.push(b'[');
        decimal(out, thread.tid, 0, b' ');
        if thread.pid != thread.tid && thread.pid > 0 {
            out.push(b'/');
            decimal(out, thread.pid, 0, b' ');
        }
        out.push(b']');
    }
}

impl HistoryText<'_> {
    pub fn header(&self) -> String {
        let cpus = self.columns.marked_cpus.map(|count| 0..=count);
        let marks = |mark: fn(u32) -> char| {
            cpus.clone()
                .map_or(String::new(), |cpus| format!(" {} ", String::from_iter(cpus.map(mark))))
        };
        let state = |text| if self.columns.state { text } else { "" };
        let line = |start: &str, mark, name: &str, times: &str, end| {
            format!("{start:23}{} {name:NAME_WIDTH$}  {times}{}\n", marks(mark), state(end))
        };
        let digit = |cpu| char::from_digit(cpu % 16, 16).unwrap_or(' ');
        [
            line(
                "           time    cpu",
                digit,
                "task name",
                "wait time  sch delay   run time",
                "  state",
            ),
            line("", |_| ' ', "[tid/pid]", "   (msec)     (msec)     (msec)", "       "),
            line(
                "--------------- ------",
                |_| '-',
                &"-".repeat(NAME_WIDTH),
                "---------  ---------  ---------",
                "  -----",
            ),
        ]
        .concat()
    }

    #[inline]
    pub fn write(&mut self, out: &mut Vec<u8>, item: &Item<'_>, line: &Line<'_>) {
        let (columns, is_idle) = (self.columns, line.thread.is_idle());
        let mark = match line.happening {
            Happening::Left { .. } if is_idle => b'i',
            Happening::Left { .. } => b's',
            Happening::Woke(_) if columns.wakeups => b' ',
            Happening::Moved { .. } if columns.migrations => b'm',
            _ => return,
        };
        fixed_point(out, line.time / 1000, 6, 8);
        out.extend_from_slice(b" [");
        decimal(out, line.cpu, 4, b'0');
        out.extend_from_slice(b"] ");
        if let Some(count) = columns.marked_cpus {
            out.push(b' ');
            out.extend((0..=count).map(|cpu| if cpu == line.cpu { mark } else { b' ' }));
            out.push(b' ');
        }
        out.push(b' ');
        let start = out.len();
        match mark {
            b'i' => out.extend_from_slice(b"<idle>"),
            _ => write_name(out, line.thread),
        }
        pad(out, (start + NAME_WIDTH).saturating_sub(out.len()), b' ');
        out.push(b' ');
        match line.happening {
            Happening::Left { turn, state, next } => {
                for time in [turn.wait, turn.delay, turn.run] {
                    fixed_point(out, time / 1000, 3, 6);
                    out.push(b' ');
                }
                if columns.state {
                    out.extend_from_slice(b"     ");
                    out.extend([if is_idle { b'I' } else { state.0 }, b' ']);
                }
                if columns.next || columns.wakeups {
                    let next = columns
                        .next
                        .then(|| format!("next: {}[{}]", printable(next.comm()), next.tid));
                    out.push(b' ');
                    left_aligned(out, next.unwrap_or_default().as_bytes(), NAME_WIDTH);
                }
                // The line was made from this sample, so it does decode.
                if let Some(paths) = self.paths.as_mut().filter(|_| !is_idle)
                    && let Ok(sample) = item.sample()
                {
                    out.extend_from_slice(b"  ");
                    paths.write(out, item, &sample, &SCHEDULERS);
                }
            }
            Happening::Woke(thread) => {
                left_aligned(out, b"", TIMES_WIDTH + 1);
                out.extend_from_slice(b"awakened: ");
                write_name(out, thread);
            }
            Happening::Moved { thread, from, to } => {
                left_aligned(out, b"", TIMES_WIDTH + 1);
                out.extend_from_slice(b"migrated: ");
                write_name(out, thread);
                out.extend(format!(" cpu {from} => {to}").bytes());
            }
        }
        out.push(b'\n');
    }
}
