//! The lines of the function tracer, and what those of function_graph share with them.

use plumb_ftrace::{Event, KernelNames, Kind, ThreadNames, flag};
use plumb_tracefmt::Lost;

use super::graph::Graph;
use crate::digits::{decimal, fixed_point, hex, left_aligned, right_aligned};

/// What newer kernels put in a stack for their own code between a function and its tracer.
const TRAMPOLINE: u64 = i32::MAX as u64;

#[derive(Clone, Copy, Debug)]
pub struct CallLayout {
    pub is_graph: bool,
    /// Adds the state of interrupts and preemption, and to a graph the time and the thread.
    pub is_detailed: bool,
    pub last_cpu: u32,
}

pub(super) struct Names {
    pub threads: ThreadNames,
    pub kernel: KernelNames,
}

impl Names {
    #[inline]
    pub fn write_function(&mut self, out: &mut Vec<u8>, address: u64, has_module: bool) {
        let Some(name) = self.kernel.get(address) else {
            out.extend_from_slice(b"0x");
            return hex(out, address, 0);
        };
        out.extend_from_slice(name.function.as_bytes());
        if let Some(module) = name.module.as_ref().filter(|_| has_module) {
            out.push(b' ');
            out.extend_from_slice(module.as_bytes());
        }
    }
}

pub struct CallsText {
    layout: CallLayout,
    names: Names,
    graph: Graph,
}

impl CallsText {
    pub fn new(layout: CallLayout, threads: ThreadNames, kernel: KernelNames) -> Self {
        Self { layout, names: Names { threads, kernel }, graph: Graph::new(layout) }
    }

    pub fn header(&self) -> String {
        let [tracer, titles, marks] = match (self.layout.is_graph, self.layout.is_detailed) {
            (false, false) => [
                "function",
                "          TASK-PID     CPU#     TIMESTAMP  FUNCTION",
                "             | |         |         |         |",
            ],
            (false, true) => [
                "function",
                "          TASK-PID     CPU#  FLAGS  TIMESTAMP  FUNCTION",
                "             | |         |   |||||     |         |",
            ],
            (true, false) => [
                "function_graph",
                "CPU  DURATION                  FUNCTION CALLS",
                "|     |   |                     |   |   |   |",
            ],
            (true, true) => [
                "function_graph",
                "    TIME        CPU  TASK/PID         FLAGS     DURATION                  FUNCTION CALLS",
                "     |          |     |    |          |||||      |   |                     |   |   |   |",
            ],
        };
        format!("# tracer: {tracer}\n#\n# {titles}\n# {marks}\n")
    }

    /// Appends the lines of an event, if it has any.
    #[inline]
    pub fn write(&mut self, out: &mut Vec<u8>, event: &Event) {
        self.names.threads.follow(event);
        match &event.kind {
            Kind::Call { function, caller } => {
                self.write_lead(out, event);
                self.names.write_function(out, *function, false);
                if *caller != 0 {
                    out.extend_from_slice(b" <-");
                    self.names.write_function(out, *caller, false);
                }
                out.push(b'\n');
            }
            Kind::Stack(frames) => {
                self.write_lead(out, event);
                out.extend_from_slice(b"<stack trace>\n");
                for &frame in frames {
                    out.extend_from_slice(b" => ");
                    match frame {
                        TRAMPOLINE => out.extend_from_slice(b"[FTRACE TRAMPOLINE]"),
                        _ => self.names.write_function(out, frame, false),
                    }
                    out.push(b'\n');
                }
            }
            Kind::Lost(lost) => {
                self.graph.forget_calls(event.cpu);
                let count = match lost {
                    Lost::Counted(count) => format!("{count} "),
                    Lost::Uncounted => String::new(),
                };
                out.extend(format!("CPU:{} [LOST {count}EVENTS]\n", event.cpu).bytes());
            }
            _ => self.graph.write(out, event, &mut self.names),
        }
    }

    #[inline]
    fn write_lead(&mut self, out: &mut Vec<u8>, event: &Event) {
        right_aligned(out, self.names.threads.get(event.tid).as_bytes(), 16, b' ');
        out.push(b'-');
        left_aligned(out, itoa::Buffer::new().format(event.tid).as_bytes(), 7);
        out.extend_from_slice(b" [");
        decimal(out, event.cpu, 3, b'0');
        out.extend_from_slice(b"] ");
        if self.layout.is_detailed {
            out.extend_from_slice(&state(event));
        }
        out.push(b' ');
        fixed_point(out, event.time.saturating_add(500) / 1000, 6, 5);
        out.extend_from_slice(b": ");
    }
}

/// What is switched off, whether a switch is due, the context, and how deeply preemption and
/// migration are disabled.
pub(super) fn state(event: &Event) -> [u8; 5] {
    let has = |flag: u8| usize::from(event.flags & flag != 0);
    let letter = |letters: &[u8; 4], first, second| letters[has(first) + 2 * has(second)];
    let depth = |depth: u8| b".123456789abcdef"[usize::from(depth)];
    let switches = [b".npN", b"lbLB"][has(flag::LAZY_SWITCH_IS_DUE)];
    [
        letter(b".dbD", flag::INTERRUPTS_OFF, flag::SOFTIRQS_OFF),
        letter(switches, flag::SWITCH_IS_DUE, flag::PREEMPTION_IS_DUE),
        letter([b".hsH", b"zZzZ"][has(flag::IN_NMI)], flag::IN_INTERRUPT, flag::IN_SOFTIRQ),
        depth(event.preemption & 15),
        depth(event.preemption >> 4),
    ]
}
