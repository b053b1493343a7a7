//! Samples, with the equal ones counted together.

use std::iter::Sum;
use std::ops::AddAssign;
use std::sync::Arc;

use plumb_model::record::kind;
use plumb_model::{Interner, Recording, SliceInterner, StackEnd};
use plumb_symbols::ObjectId;

use crate::facts::Fact;
use crate::idle::IdleThreads;
use crate::stack::Frame;
use crate::summary::{StackCounts, Summary};

/// What a row's samples share, apart from their code. Fields not asked for are zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Context {
    pub event: u32,
    /// Indexes [`crate::Names::comms`].
    pub comm: u32,
    /// Indexes [`crate::Names::threads`].
    pub thread: u32,
    pub pid: i32,
    pub cpu: Option<u32>,
    /// The start of its slot.
    pub time: u64,
    pub stack_end: StackEnd,
    /// For [`Profile::hit_value`].
    pub hit: u32,
    /// For [`Profile::facts`].
    pub facts: u32,
}

/// Samples that are alike. One context and stack can have a row from each worker.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    /// Indexes [`Profile::contexts`].
    pub context: u32,
    /// The sampled instruction. It indexes [`Profile::frames`], as the stack does.
    pub leaf: u32,
    /// Leaf first. It normally starts with the sampled instruction too.
    pub stack: &'a [u32],
    pub weight: Weight,
}

/// What sets one sample apart from the others of its row.
#[derive(Clone, Copy, Debug)]
pub struct Taken {
    /// Zero if the recording has no times.
    pub time: u64,
    pub period: u64,
    pub cpu: Option<u32>,
    /// For [`Profile::row`]. Which row has which number depends on the number of workers.
    pub row: u32,
    pub(crate) part: u32,
}

/// How many samples there were, and how many events they stand for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    pub samples: u64,
    pub period: u64,
}

impl AddAssign for Weight {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.period = self.period.saturating_add(other.period);
    }
}

impl Sum for Weight {
    fn sum<I: Iterator<Item = Self>>(weights: I) -> Self {
        let mut total = Self::default();
        weights.for_each(|weight| total += weight);
        total
    }
}

/// One worker's rows. A key is a context, a leaf and a stack.
#[derive(Default)]
pub(crate) struct Part {
    pub(crate) keys: SliceInterner,
    pub(crate) weights: Vec<Weight>,
}

impl Part {
    /// Returns the number of the row.
    #[inline]
    pub(crate) fn add(&mut self, key: &[u32], weight: Weight) -> u32 {
        let row = self.keys.intern(key);
        if row as usize == self.weights.len() {
            self.weights.push(Weight::default());
        }
        self.weights[row as usize] += weight;
        row
    }

    fn row(&self, index: usize) -> Row<'_> {
        let key = &self.keys[index as u32];
        Row { context: key[0], leaf: key[1], stack: &key[2..], weight: self.weights[index] }
    }
}

/// A whole recording, with equal samples counted together. The order of rows carries no meaning.
pub struct Profile {
    pub recording: Arc<Recording>,
    pub summary: Summary,
    pub stacks: StackCounts,
    pub contexts: Vec<Context>,
    /// Distinct, and in order.
    pub frames: Vec<Frame>,
    /// A frame in each function of [`Recording::call_graph`].
    pub node_frames: Vec<u32>,
    pub idle: IdleThreads,
    /// Each has the values of [`crate::FoldOptions::hit_keys`], with a NUL after each.
    pub(crate) hits: Vec<Arc<str>>,
    pub(crate) facts: Vec<Vec<Fact>>,
    /// For each context; empty if none is.
    pub(crate) is_hidden: Vec<bool>,
    pub(crate) parts: Vec<Part>,
    /// The context, leaf and weight of each row that has no stack.
    pub(crate) stackless: Vec<(u32, u32, Weight)>,
    pub(crate) samples: Vec<Taken>,
}

impl Profile {
    /// From rows that were counted elsewhere: each a context, a leaf followed by its stack, and a weight.
    pub(crate) fn of_rows(
        recording: Arc<Recording>,
        summary: Summary,
        stacks: StackCounts,
        hits: Vec<Arc<str>>,
        rows: &[(Context, &[Frame], Weight)],
    ) -> Self {
        let (mut contexts, mut frames) = (Interner::default(), Interner::default());
        let (mut part, mut key) = (Part::default(), Vec::new());
        for (context, stack, weight) in rows {
            key.clear();
            key.push(contexts.intern(*context));
            key.extend(stack.iter().map(|frame| frames.intern(*frame)));
            part.add(&key, *weight);
        }
        let (frames, ranks) = frames.into_sorted();
        part.keys.renumber(|key| key[1..].iter_mut().for_each(|id| *id = ranks[*id as usize]));
        let (idle, is_hidden, stackless, samples) = Default::default();
        let (contexts, parts) = (contexts.into_values(), vec![part]);
        Self {
            recording,
            summary,
            stacks,
            contexts,
            frames,
            node_frames: Vec::new(),
            idle,
            hits,
            facts: Vec::new(),
            is_hidden,
            parts,
            stackless,
            samples,
        }
    }

    /// Where each record is a sum, the summary has counted those, and not their samples.
    pub(crate) fn count_summed_samples(&mut self) {
        let mut counts = vec![0u64; self.summary.events.len()];
        for Row { context, weight, .. } in self.rows() {
            counts[self.contexts[context as usize].event as usize] += weight.samples;
        }
        let total = counts.iter().fold(0, |sum, count| count.saturating_add(sum));
        self.summary.records.entry(kind::SAMPLE).and_modify(|count| *count = total);
        self.summary
            .events
            .iter_mut()
            .zip(counts)
            .for_each(|(it, count)| it.sample_records = count);
        self.summary.is_summed = true;
    }

    /// What a context has for one of [`crate::FoldOptions::hit_keys`]; empty if it has nothing.
    pub fn hit_value(&self, context: &Context, key: usize) -> &str {
        let hit = self.hits.get(context.hit as usize);
        hit.and_then(|values| values.split('\0').nth(key)).unwrap_or_default()
    }

    /// What a context has for each of [`crate::FoldOptions::fact_keys`], and then its history.
    pub fn facts(&self, context: &Context) -> &[Fact] {
        self.facts.get(context.facts as usize).map_or(&[], |facts| facts)
    }

    /// The objects that some frame is in.
    pub fn objects(&self) -> impl Iterator<Item = ObjectId> {
        self.frames.chunk_by(|a, b| a.object == b.object).map(|frames| frames[0].object)
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        let rows =
            self.parts.iter().flat_map(|part| (0..part.weights.len()).map(|at| part.row(at)));
        rows.chain(self.stackless.iter().map(|&(context, leaf, weight)| Row {
            context,
            leaf,
            stack: &[],
            weight,
        }))
        .filter(|row| self.shows(row))
    }

    /// In the recording's order. There are none without [`FoldOptions::keeps_samples`].
    pub fn samples(&self) -> impl Iterator<Item = &Taken> {
        self.samples
            .iter()
            .filter(|sample| self.is_hidden.is_empty() || self.shows(&self.row(sample)))
    }

    /// The row that a sample is counted in.
    pub fn row(&self, sample: &Taken) -> Row<'_> {
        let (before, from) = self.parts.split_at(sample.part as usize);
        let first: usize = before.iter().map(|part| part.weights.len()).sum();
        from[0].row(sample.row as usize - first)
    }

    /// Every [`Taken::row`] is below this.
    pub fn row_count(&self) -> usize {
        self.parts.iter().map(|part| part.weights.len()).sum()
    }

    fn shows(&self, row: &Row<'_>) -> bool {
        self.is_hidden.get(row.context as usize) != Some(&true)
    }
}
