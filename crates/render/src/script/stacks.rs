//! The text of stacks. A thread's next stack mostly has the same callers as its last, and their
//! lines are copied from there in one piece.

use plumb_pipeline::{Frame, Item, shared_callers};

/// Each CPU runs one thread for a while, so samples alternate among a few.
const SLOTS: usize = 16;

/// The last stacks whose text is in the output of the current batch.
#[derive(Default)]
pub(super) struct WrittenStacks {
    slots: [WrittenStack; SLOTS],
    /// The next one to write, from the leaf.
    pub frames: Vec<Frame>,
}

#[derive(Default)]
struct WrittenStack {
    /// Each can have other fields, and so another text for the same frames.
    event: usize,
    /// From the leaf.
    frames: Vec<Frame>,
    /// How long the text of the outermost frame is, that of the outermost two, and so on.
    lens: Vec<usize>,
    end: usize,
}

impl WrittenStacks {
    /// Must be called before the first stack of each output.
    pub fn forget(&mut self) {
        self.slots.iter_mut().for_each(|slot| slot.frames.clear());
    }

    /// Appends the text of [`WrittenStacks::frames`], with `write` for those that are new.
    #[inline]
    pub fn write(
        &mut self,
        out: &mut Vec<u8>,
        item: &Item<'_>,
        write: impl FnMut(&mut Vec<u8>, Frame),
    ) {
        let last = &mut self.slots[item.task.thread_index as usize % SLOTS];
        if std::mem::replace(&mut last.event, item.event) != item.event {
            last.frames.clear();
        }
        last.write_next(out, &self.frames, write);
        std::mem::swap(&mut last.frames, &mut self.frames);
        self.frames.clear();
    }
}

impl WrittenStack {
    /// Leaves `lens` and `end` as those of the new stack.
    #[inline]
    fn write_next(
        &mut self,
        out: &mut Vec<u8>,
        frames: &[Frame],
        mut write: impl FnMut(&mut Vec<u8>, Frame),
    ) {
        let shared = shared_callers(&self.frames, frames);
        self.lens.truncate(shared);
        let shared_text = self.end - self.lens.last().unwrap_or(&0)..self.end;
        self.lens.resize(frames.len(), 0);
        // Until the end is known, these hold where each text starts.
        let new = &mut self.lens[shared..];
        for (start, frame) in new.iter_mut().rev().zip(frames) {
            *start = out.len();
            write(out, *frame);
        }
        if shared > 0 {
            out.extend_from_within(shared_text);
        }
        self.end = out.len();
        new.iter_mut().for_each(|start| *start = self.end - *start);
    }
}
