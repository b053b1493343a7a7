//! Turns a sample's call chain or stack copy into frames.

use plumb_model::attr::branch;
use plumb_model::stack::{DEFAULT_KERNEL_LIMIT, context};
use plumb_model::{Mode, Recording, Sample, StackEnd};
use plumb_symbols::{ObjectId, Objects};
use plumb_unwind::{CodeAddress, Unwinder};

use crate::address_space::Mapping;
use crate::batch::Item;
use crate::stitch::Stitcher;
use crate::summary::StackCounts;
use crate::tasks::Task;

/// A place in the code, the same in every process that maps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Frame {
    pub object: ObjectId,
    /// Within the object; as recorded if that is [`ObjectId::UNKNOWN`].
    pub address: u64,
    pub mode: Mode,
    pub is_return_address: bool,
}

impl std::hash::Hash for Frame {
    #[inline]
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u64(self.address);
        state.write_u64((self.object.index() as u64) << 1 | u64::from(self.is_return_address));
    }
}

impl Frame {
    /// The instruction at `address` in a task.
    #[inline]
    pub fn at(task: &Task, mode: Mode, address: u64) -> Self {
        Self::within(task.space(mode).and_then(|space| space.find(address)), mode, address, false)
    }

    #[inline]
    fn within(
        mapping: Option<&Mapping>,
        mode: Mode,
        address: u64,
        is_return_address: bool,
    ) -> Self {
        let (object, address) = mapping
            .map_or((ObjectId::UNKNOWN, address), |found| (found.object, found.offset_of(address)));
        Self { address, object, mode, is_return_address }
    }
}

/// How many of their outermost frames two stacks have in common. Both start with the leaf.
#[inline]
pub fn shared_callers(one: &[Frame], other: &[Frame]) -> usize {
    one.iter().rev().zip(other.iter().rev()).take_while(|(one, other)| one == other).count()
}

/// Which frames are expanded into the calls that were inlined at them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Inlines {
    #[default]
    None,
    InUserCode,
    Everywhere,
}

impl Inlines {
    /// Like perf, expands the stacks that come from unwinding, and not those that the kernel walked.
    pub fn default_for(recording: &Recording) -> Self {
        let is_unwound = recording
            .events()
            .iter()
            .any(|event| event.attr.copies_stacks() || event.attr.was_unwound());
        match &recording.imported {
            Some(imported) if imported.names_code() => Self::Everywhere,
            _ if is_unwound => Self::InUserCode,
            _ => Self::None,
        }
    }

    pub fn apply_to(self, frame: &Frame) -> bool {
        self == Self::Everywhere || (self == Self::InUserCode && frame.mode == Mode::User)
    }
}

/// Resolves the stacks of one worker's samples.
pub struct StackResolver<'a> {
    unwinder: Unwinder<'a>,
    unwound: Vec<CodeAddress>,
    stitcher: Option<Stitcher>,
    pub counts: StackCounts,
}

impl<'a> StackResolver<'a> {
    pub fn new(objects: &'a Objects) -> Self {
        Self {
            unwinder: Unwinder::new(objects),
            unwound: Vec::new(),
            stitcher: None,
            counts: StackCounts::default(),
        }
    }

    /// If `is_on`, it joins the hardware's stacks of calls. It must then see every sample, in order.
    pub fn stitching(self, is_on: bool) -> Self {
        Self { stitcher: is_on.then(Stitcher::default), ..self }
    }

    /// Passes each frame to `visit`, leaf first, and says why there are no more.
    #[inline]
    pub fn resolve(
        &mut self,
        item: &Item<'_>,
        sample: &Sample<'_>,
        mut visit: impl FnMut(Frame),
    ) -> StackEnd {
        // perf shows the callers that it unwinds itself by the last byte of their call.
        let shows_calls = item.attr().copies_stacks() && sample.user_registers.is_some();
        // Neighbouring frames are mostly in the same object.
        let mut last: Option<(Mode, &Mapping)> = None;
        self.walk(item, sample, |mode, mut code| {
            if shows_calls && mode == Mode::User && code.is_return_address {
                code =
                    CodeAddress { address: code.address.wrapping_sub(1), is_return_address: false };
            }
            let instruction = code.address.wrapping_sub(code.is_return_address.into());
            if !last.is_some_and(|(of, mapping)| of == mode && mapping.answers_for(instruction)) {
                last = item
                    .task
                    .space(mode)
                    .and_then(|space| space.find(instruction))
                    .map(|mapping| (mode, mapping));
            }
            visit(Frame::within(
                last.map(|(_, mapping)| mapping),
                mode,
                code.address,
                code.is_return_address,
            ));
        })
    }

    /// Like [`StackResolver::resolve`], also with each frame's address as the task saw it.
    pub fn resolve_with_addresses(
        &mut self,
        item: &Item<'_>,
        sample: &Sample<'_>,
        mut visit: impl FnMut(u64, Frame),
    ) -> StackEnd {
        self.walk(item, sample, |mode, CodeAddress { address, is_return_address }| {
            let mapping = item
                .task
                .space(mode)
                .and_then(|space| space.find(address.wrapping_sub(is_return_address.into())));
            visit(address, Frame::within(mapping, mode, address, is_return_address));
        })
    }

    /// Like [`StackResolver::resolve`], with addresses as the task saw them.
    #[inline]
    pub(crate) fn walk(
        &mut self,
        item: &Item<'_>,
        sample: &Sample<'_>,
        mut visit: impl FnMut(Mode, CodeAddress),
    ) -> StackEnd {
        let attr = item.attr();
        let stack_copy = sample.user_registers.zip(sample.user_stack);
        let call_branches = sample.branches.filter(|calls| {
            attr.branch_sample_type & branch::CALL_STACK != 0 && calls.iter().len() > 0
        });
        let has_other_user_part = stack_copy.is_some() || call_branches.is_some();

        let mut end = if attr.was_unwound() { StackEnd::Whole } else { StackEnd::Unverified };
        let (mut mode, mut is_return_address, mut depth) = (Mode::User, false, 0);
        let mut words = sample.call_chain.iter();
        while let Some(word) = words.next() {
            if word >= context::FIRST {
                is_return_address = false;
                mode = match word {
                    context::KERNEL => Mode::Kernel,
                    context::USER => Mode::User,
                    context::HYPERVISOR => Mode::Hypervisor,
                    context::GUEST_KERNEL => Mode::GuestKernel,
                    context::GUEST_USER => Mode::GuestUser,
                    context::USER_DEFERRED => {
                        match item.deferred_chain() {
                            Some(chain) => words = chain.iter(),
                            None => {
                                end = StackEnd::BadFrame;
                                break;
                            }
                        }
                        Mode::User
                    }
                    _ => Mode::Unknown,
                };
            } else if mode == Mode::User && has_other_user_part {
                break;
            } else if let Some(marked) = StackEnd::from_marker(word) {
                end = marked;
            } else {
                visit(mode, CodeAddress { address: word, is_return_address });
                is_return_address = true;
                depth += 1;
            }
        }

        let is_at_limit = attr.max_stack != 0 && depth >= usize::from(attr.max_stack);
        if let Some((registers, stack)) = stack_copy {
            let space = item.task.space(Mode::User);
            let mut last: Option<&Mapping> = None;
            let locate = |address| {
                last = last
                    .filter(|mapping| mapping.answers_for(address))
                    .or_else(|| space?.find(address));
                last.filter(|mapping| mapping.is_executable)
                    .map(|mapping| (mapping.object, mapping.offset_of(address)))
            };
            self.unwound.clear();
            end = self.unwinder.unwind(
                item.recording().arch(),
                registers,
                stack.bytes,
                locate,
                &mut self.unwound,
            );
            if end == StackEnd::CopyExhausted && stack.bytes.is_empty() {
                end = StackEnd::NotCopied;
            }
            // Inside exec, the registers are still those of a program whose memory is gone.
            let is_stale = |code: &CodeAddress| {
                space.is_some_and(|space| space.was_left_by_exec(code.address))
            };
            if sample.mode == Mode::Kernel
                && stack.bytes.is_empty()
                && self.unwound.first().is_some_and(is_stale)
            {
                self.unwound.clear();
                end = StackEnd::Whole;
            }
            self.unwound.iter().for_each(|code| visit(Mode::User, *code));
        } else if let Some(calls) = call_branches {
            // The hardware kept the calls that have not returned: the last one's target, then each site.
            let targets = calls.iter().take(1).map(|call| call.to);
            let ring = item.recording().machine.branch_records();
            let earlier = match self.stitcher.as_mut().zip(ring) {
                Some((stitcher, ring)) => stitcher.callers(item.task.tid, calls, ring),
                None => &[],
            };
            let sites = calls.iter().chain(earlier.iter().copied()).map(|call| call.from);
            for address in targets.chain(sites) {
                visit(Mode::User, CodeAddress { address, is_return_address: false });
            }
            if earlier.is_empty() && ring == Some(calls.iter().len() as u64) {
                end = StackEnd::FrameLimit;
            }
        } else if attr.copies_stacks() && mode == Mode::Kernel && end == StackEnd::Unverified {
            // A kernel thread, or a task that has given up its memory, has no user half.
            end = StackEnd::Whole;
        }
        if is_at_limit {
            end = StackEnd::FrameLimit;
        }
        self.counts.at_default_limit += u64::from(
            end == StackEnd::Unverified && attr.max_stack == 0 && depth == DEFAULT_KERNEL_LIMIT,
        );
        self.counts.add(end);
        end
    }
}
