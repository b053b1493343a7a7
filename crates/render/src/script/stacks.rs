//! The text of stacks. A thread's next stack mostly has the same callers as its last, and their
//! lines are copied from there in one piece.

use plumb_pipeline::{Frame, shared_callers};

/// A stack whose text is in the output of the current batch.
#[derive(Default)]
pub(super) struct WrittenStack {
    /// From the leaf.
    frames: Vec<Frame>,
    /// How long the text of the outermost frame is, that of the outermost two, and so on.
    lens: Vec<usize>,
    end: usize,
}

impl WrittenStack {
    /// For when its text is no longer in the output.
    pub fn forget(&mut self) {
        self.frames.clear();
    }

    /// Appends the text of `frames`, with `write` for the new ones, and becomes that stack.
    /// `frames` is left with some that mean nothing.
    #[inline]
    pub fn replace(
        &mut self,
        out: &mut Vec<u8>,
        frames: &mut Vec<Frame>,
        mut write: impl FnMut(&mut Vec<u8>, Frame),
    ) {
        let shared = shared_callers(&self.frames, frames);
        self.lens.truncate(shared);
        let shared_text = self.end - self.lens.last().unwrap_or(&0)..self.end;
        self.lens.resize(frames.len(), 0);
        // Until the end is known, these hold where each text starts.
        let new = &mut self.lens[shared..];
        for (start, frame) in new.iter_mut().rev().zip(&*frames) {
            *start = out.len();
            write(out, *frame);
        }
        if shared > 0 {
            out.extend_from_within(shared_text);
        }
        self.end = out.len();
        new.iter_mut().for_each(|start| *start = self.end - *start);
        std::mem::swap(&mut self.frames, frames);
    }
}
