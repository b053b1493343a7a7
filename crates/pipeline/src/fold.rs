//! Counts equal samples, so that later stages work once for each distinct stack.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use hashbrown::HashMap;
use plumb_model::imported::CallGraph;
use plumb_model::{Branch, Interner, Sample, Source, StackEnd};
use plumb_symbols::{ObjectId, Objects};
use rayon::prelude::*;

use crate::batch::{Batch, Item};
use crate::facts::{self, Counted, Fact, FactKey};
use crate::hits::{HitKey, HitTexts};
use crate::idle::IdleThreads;
use crate::leaves::Leaves;
use crate::profile::{Context, Part, Profile, Taken, Weight};
use crate::run::{self, Error, Options, Worker};
use crate::stack::{Frame, StackResolver, shared_callers};
use crate::summary::StackCounts;

/// What to tell samples apart by, besides their event, name and instruction. Less is faster.
#[derive(Clone, Debug, Default)]
pub struct FoldOptions {
    /// How many frames to keep, from the leaf. Zero skips stacks altogether.
    pub max_frames: usize,
    /// Whether only its function matters for a sample without a stack. If so, its frame may have
    /// any address in that function.
    pub merges_instructions: bool,
    /// Whether a stack's addresses in no known object are all the same. Broken frame pointers give
    /// so many that they can make up most of the distinct frames and stacks.
    pub merges_unmapped: bool,
    pub by_thread: bool,
    pub by_cpu: bool,
    /// Whether to leave out the threads of a wall-clock recording that only wait.
    pub hides_idle: bool,
    /// The length of a slot of time, in nanoseconds.
    pub time_quantum: Option<u64>,
    /// Whether to keep [`Profile::samples`], at 32 bytes each.
    pub keeps_samples: bool,
    pub hit_keys: Vec<HitKey>,
    pub fact_keys: Vec<FactKey>,
    pub counted: Counted,
    /// See [`StackResolver::stitching`].
    pub stitches: bool,
}

impl FoldOptions {
    /// Appends the sampled instruction, and then as much of its stack as is kept.
    #[inline(always)]
    pub(crate) fn read_frames(
        &self,
        resolver: &mut StackResolver<'_>,
        item: &Item<'_>,
        sample: &Sample<'_>,
        frames: &mut Vec<Frame>,
    ) -> StackEnd {
        frames.push(Frame::at(item.task, sample.mode, sample.ip));
        if self.max_frames == 0 || !item.attr().has_stacks() {
            return StackEnd::Unverified;
        }
        let start = frames.len();
        let end = resolver.resolve(item, sample, |frame| frames.push(frame));
        if frames.len() - start <= self.max_frames {
            return end;
        }
        frames.truncate(start + self.max_frames);
        StackEnd::Unverified
    }

    /// Gives `add` each thing that a sample is counted as: its facts, its period, and where its
    /// frames end. The sample's own frames are those from `first` on.
    fn split_by_facts(
        &self,
        item: &Item<'_>,
        sample: &Sample<'_>,
        (frames, first): (&mut Vec<Frame>, usize),
        mut add: impl FnMut(Vec<Fact>, u64, usize),
    ) {
        let facts_of = |branch: Branch| -> Vec<Fact> {
            self.fact_keys
                .iter()
                .map(|key| key.of(item.task, item.attr(), sample, &branch))
                .collect()
        };
        match self.counted {
            Counted::Samples => add(facts_of(Branch::default()), sample.period, frames.len()),
            Counted::Accesses => {
                let latency = sample.latencies(item.attr()).0.max(1);
                add(facts_of(Branch::default()), latency, frames.len());
            }
            Counted::Histories => {
                let mut facts = facts_of(Branch::default());
                facts::add_history(item.task, sample, (frames, first + 1), &mut facts);
                add(facts, sample.period, frames.len());
            }
            Counted::Branches => {
                frames.truncate(first);
                for branch in sample.branches.into_iter().flat_map(|all| all.iter()) {
                    // As in perf, the plain keys tell of where a branch leads.
                    frames.push(Frame::anywhere(item.task, branch.to));
                    add(facts_of(branch), 1, frames.len());
                }
            }
        }
    }
}

/// Reads all of `source` into a profile.
pub fn fold(
    source: &mut dyn Source,
    objects: &Objects,
    options: &Options,
    fold: FoldOptions,
) -> Result<Profile, Error> {
    let hides_idle = fold.hides_idle && source.recording().is_wall_clock();
    let fold = FoldOptions { by_thread: fold.by_thread || hides_idle, ..fold };
    let workers = if fold.stitches { 1 } else { options.workers };
    let options = &Options { workers, ..options.clone() };
    let (made, mut samples) = (AtomicU32::new(0), Vec::new());
    let make_worker = || Folder::new(&fold, objects, made.fetch_add(1, Ordering::Relaxed));
    let keep = |taken: Vec<Taken>| {
        samples.extend(taken);
        Ok(())
    };
    let (mut workers, summary) = run::run(source, objects, options, make_worker, keep)?;
    workers.sort_unstable_by_key(|worker| worker.number);
    let mut first_rows = vec![0];
    for worker in &workers {
        first_rows.push(first_rows[worker.number as usize] + worker.part.weights.len() as u32);
    }
    samples.iter_mut().for_each(|sample| sample.row += first_rows[sample.part as usize]);

    let (mut contexts, mut stacks) = (Interner::default(), StackCounts::default());
    let (mut hits, mut facts) = (Interner::default(), Interner::default());
    let (mut parts, mut renamings, mut uses) = (Vec::new(), Vec::new(), Vec::new());
    let workers: Vec<Folded> = workers.into_par_iter().map(Folder::finish).collect();
    uses.reserve(workers.iter().map(|worker| worker.frames.len() + worker.stackless.len()).sum());
    for (worker, number) in workers.into_iter().zip(0..) {
        stacks.merge(&worker.stacks);
        let hit_ids: Vec<u32> = worker.hits.into_iter().map(|hit| hits.intern(hit)).collect();
        let fact_ids: Vec<u32> = worker.facts.into_iter().map(|all| facts.intern(all)).collect();
        let merged = |context: &Context| {
            let facts = fact_ids.get(context.facts as usize).copied().unwrap_or(0);
            let hit = hit_ids.get(context.hit as usize).copied().unwrap_or(0);
            contexts.intern(Context { hit, facts, ..*context })
        };
        let context_ids: Vec<u32> = worker.contexts.values().iter().map(merged).collect();
        let frame_ids = vec![0; worker.frames.len()];
        uses.extend(
            worker
                .frames
                .into_iter()
                .map(|(frame, id)| (frame, FrameUse::InPart { part: number, id })),
        );
        uses.extend(worker.stackless.into_iter().map(|((context, frame), weight)| {
            (frame, FrameUse::Stackless { context: context_ids[context as usize], weight })
        }));
        parts.push(worker.part);
        renamings.push((context_ids, frame_ids));
    }

    let recording = Arc::clone(source.recording());
    let nodes = recording.call_graph().map_or(&[][..], |graph| &graph.nodes);
    let (imported, mut node_frames) = (objects.add_imported(), vec![0; nodes.len()]);
    uses.extend(nodes.iter().zip(0..).map(|(node, number)| {
        let (object, address) = (imported[node.place.object as usize], node.place.offset());
        let frame = Frame { object, address, mode: CallGraph::MODE, is_return_address: false };
        (frame, FrameUse::Node(number))
    }));

    // Sorting finds the frames that workers share, and lets later stages read their tables in order.
    uses.par_sort_unstable_by_key(|(frame, _)| *frame);
    let (mut frames, mut stackless) =
        (Vec::with_capacity(uses.len()), Vec::with_capacity(uses.len()));
    for (frame, used) in uses {
        if frames.last() != Some(&frame) {
            frames.push(frame);
        }
        let new_id = frames.len() as u32 - 1;
        match used {
            FrameUse::InPart { part, id } => renamings[part as usize].1[id as usize] = new_id,
            FrameUse::Stackless { context, weight } => stackless.push((context, new_id, weight)),
            FrameUse::Node(number) => node_frames[number as usize] = new_id,
        }
    }
    parts.par_iter_mut().zip(&renamings).for_each(|(part, (context_ids, frame_ids))| {
        part.keys.renumber(|key| {
            key[0] = context_ids[key[0] as usize];
            key[1..].iter_mut().for_each(|frame| *frame = frame_ids[*frame as usize]);
        });
    });
    let mut profile = Profile {
        recording,
        summary,
        stacks,
        contexts: contexts.into_values(),
        frames,
        node_frames,
        idle: IdleThreads::default(),
        hits: hits.into_values(),
        facts: facts.into_values(),
        is_hidden: Vec::new(),
        parts,
        stackless,
        samples,
    };
    if profile.recording.is_summed() {
        profile.count_summed_samples();
    }
    if hides_idle {
        profile.hide_idle_threads(objects);
    }
    Ok(profile)
}

/// What one worker counted, under its own ids.
struct Folded {
    stacks: StackCounts,
    contexts: Interner<Context>,
    hits: Vec<Arc<str>>,
    facts: Vec<Vec<Fact>>,
    frames: HashMap<Frame, u32>,
    part: Part,
    stackless: HashMap<(u32, Frame), Weight>,
}

/// Where a worker, or the recording's call graph, had a frame.
enum FrameUse {
    InPart { part: u32, id: u32 },
    Stackless { context: u32, weight: Weight },
    Node(u32),
}

/// A decoded sample. Its frames, from the leaf, end at `end` in [`Folder::batch_frames`].
struct Decoded {
    context: u32,
    end: usize,
    weight: Weight,
    time: u64,
    cpu: Option<u32>,
}

struct Folder<'a> {
    number: u32,
    options: &'a FoldOptions,
    resolver: StackResolver<'a>,
    texts: HitTexts<'a>,
    hits: HashMap<Vec<u8>, u32>,
    facts: Interner<Vec<Fact>>,
    contexts: Interner<Context>,
    frames: HashMap<Frame, u32>,
    part: Part,
    leaves: Leaves<'a>,
    batch: Vec<Decoded>,
    batch_frames: Vec<Frame>,
}

impl<'a> Folder<'a> {
    fn new(options: &'a FoldOptions, objects: &'a Objects, number: u32) -> Self {
        let (contexts, frames, part, batch, batch_frames) = Default::default();
        Self {
            number,
            options,
            resolver: StackResolver::new(objects).stitching(options.stitches),
            texts: HitTexts::new(objects),
            hits: HashMap::new(),
            facts: Interner::default(),
            contexts,
            frames,
            part,
            leaves: Leaves::new(objects, options.merges_instructions),
            batch,
            batch_frames,
        }
    }

    fn finish(self) -> Folded {
        let Self { resolver, contexts, frames, part, leaves, .. } = self;
        let mut hits: Vec<_> = self.hits.into_iter().collect();
        hits.sort_unstable_by_key(|(_, id)| *id);
        let hits =
            hits.into_iter().map(|(text, _)| String::from_utf8_lossy(&text).into()).collect();
        Folded {
            stacks: resolver.counts,
            contexts,
            hits,
            facts: self.facts.into_values(),
            frames,
            part,
            stackless: leaves.finish(),
        }
    }

    fn decode(&mut self, batch: &Batch) -> Result<(), Error> {
        let Self { options, resolver, contexts, batch_frames: frames, texts, hits, .. } = self;
        let mut hit_text = Vec::new();
        texts.prepare(&batch.recording);
        // Each CPU runs one thread for a while, so samples alternate among a few contexts.
        let mut recent = [None; 8];
        let has_facts = options.counted != Counted::Samples || !options.fact_keys.is_empty();
        for item in batch.items() {
            let item = item?;
            let (sample, task) = (item.sample()?, item.task);
            let first_frame = frames.len();
            let stack_end = options.read_frames(resolver, &item, &sample, frames);
            let hit = if options.hit_keys.is_empty() {
                0
            } else {
                texts.write_keys(&mut hit_text, &options.hit_keys, &item, sample.raw_data);
                let next_id = hits.len() as u32;
                *hits.entry_ref(&hit_text[..]).or_insert(next_id)
            };
            let context = Context {
                hit,
                facts: 0,
                event: item.event as u32,
                comm: task.comm_index,
                thread: if options.by_thread { task.thread_index } else { 0 },
                pid: if options.by_thread { task.pid } else { 0 },
                cpu: sample.stamp.cpu.filter(|_| options.by_cpu),
                time: options
                    .time_quantum
                    .map_or(0, |quantum| sample.stamp.time / quantum * quantum),
                stack_end,
            };
            let (period, time, cpu) = (sample.period, sample.stamp.time, sample.stamp.cpu);
            if has_facts {
                options.split_by_facts(
                    &item,
                    &sample,
                    (frames, first_frame),
                    |facts, period, end| {
                        let context =
                            contexts.intern(Context { facts: self.facts.intern(facts), ..context });
                        let weight = Weight { samples: 1, period };
                        self.batch.push(Decoded { context, end, weight, time, cpu });
                    },
                );
                continue;
            }
            let last_context = &mut recent[task.thread_index as usize % 8];
            let context = match *last_context {
                Some((last, id)) if last == context => id,
                _ => last_context.insert((context, contexts.intern(context))).1,
            };
            let samples = sample.weight.filter(|_| item.attr().is_summed()).unwrap_or(1);
            let weight = Weight { samples, period };
            self.batch.push(Decoded { context, end: frames.len(), weight, time, cpu });
        }
        Ok(())
    }

    /// The sampled instruction keeps its address, by which a filter can name it.
    fn merge_unmapped(&mut self) {
        let mut start = 0;
        for &Decoded { end, .. } in &self.batch {
            let stack = &mut self.batch_frames[std::mem::replace(&mut start, end) + 1..end];
            for frame in stack.iter_mut().filter(|frame| frame.object == ObjectId::UNKNOWN) {
                frame.address = 0;
            }
        }
    }

    /// Apart from decoding, the look-ups follow each other closely enough for their cache misses to overlap.
    fn count(&mut self, taken: &mut Vec<Taken>) {
        if self.options.merges_unmapped {
            self.merge_unmapped();
        }
        let (mut start, mut key) = (0, Vec::new());
        // A context's next stack mostly has the same callers as its last, which need no look-up.
        let mut last_stacks: [(&[Frame], Vec<u32>); 8] = Default::default();
        for Decoded { context, end, weight, time, cpu } in self.batch.drain(..) {
            let frames = &self.batch_frames[std::mem::replace(&mut start, end)..end];
            if let ([leaf], false) = (frames, self.options.keeps_samples) {
                self.leaves.add((context, *leaf), weight);
                continue;
            }
            key.clear();
            key.push(context);
            let (last_frames, last_key) = &mut last_stacks[context as usize % 8];
            let shared = shared_callers(last_frames, frames);
            key.extend(frames[..frames.len() - shared].iter().map(|frame| {
                let next_id = self.frames.len() as u32;
                *self.frames.entry(*frame).or_insert(next_id)
            }));
            key.extend_from_slice(&last_key[last_key.len() - shared..]);
            let row = self.part.add(&key, weight);
            *last_frames = frames;
            std::mem::swap(last_key, &mut key);
            if self.options.keeps_samples {
                taken.push(Taken { time, period: weight.period, cpu, row, part: self.number });
            }
        }
        drop(last_stacks);
        self.batch_frames.clear();
    }
}

impl Worker for Folder<'_> {
    type Output = Vec<Taken>;

    fn process(&mut self, batch: &Batch, taken: &mut Vec<Taken>) -> Result<(), Error> {
        let decoded = self.decode(batch);
        self.count(taken);
        decoded
    }
}
