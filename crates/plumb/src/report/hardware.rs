//! What `report` does with the hardware's branch records and its samples of memory.

use anyhow::{Result, ensure};
use clap::Args;
use plumb_analysis::CodeBlocks;
use plumb_analysis::report::Options;
use plumb_model::attr::{branch, field};
use plumb_model::{Recording, feature};
use plumb_pipeline::{BranchEnd, Counted, FactKey, StackCounts, Window};
use plumb_render::BlocksText;

use crate::input::Input;
use crate::output;

pub const KEYS: [(&str, FactKey); 30] = [
    ("dso_from", FactKey::BranchObject(BranchEnd::From)),
    ("dso_to", FactKey::BranchObject(BranchEnd::To)),
    ("symbol_from", FactKey::BranchSymbol(BranchEnd::From)),
    ("symbol_to", FactKey::BranchSymbol(BranchEnd::To)),
    ("srcline_from", FactKey::BranchLine(BranchEnd::From)),
    ("srcline_to", FactKey::BranchLine(BranchEnd::To)),
    ("addr_from", FactKey::BranchAddress(BranchEnd::From)),
    ("addr_to", FactKey::BranchAddress(BranchEnd::To)),
    ("mem", FactKey::Level),
    ("mispredict", FactKey::Mispredicted),
    ("abort", FactKey::Aborted),
    ("in_tx", FactKey::InTransaction),
    ("cycles", FactKey::Cycles),
    ("local_weight", FactKey::Weight { is_total: false }),
    ("weight", FactKey::Weight { is_total: true }),
    ("local_ins_lat", FactKey::InstructionLatency { is_total: false }),
    ("ins_lat", FactKey::InstructionLatency { is_total: true }),
    ("snoop", FactKey::Snoop),
    ("tlb", FactKey::Tlb),
    ("locked", FactKey::Locked),
    ("blocked", FactKey::Blocked),
    ("symbol_daddr", FactKey::DataSymbol),
    ("dso_daddr", FactKey::DataObject),
    ("dcacheline", FactKey::CacheLine),
    ("symbol_iaddr", FactKey::Instruction),
    ("phys_daddr", FactKey::PhysicalAddress),
    ("data_page_size", FactKey::DataPageSize),
    ("code_page_size", FactKey::CodePageSize),
    ("transaction", FactKey::Transaction),
    ("cgroup", FactKey::Cgroup),
];

pub const KEYS_OF_LOADS: &str =
    "local_weight,mem,sym,dso,symbol_daddr,dso_daddr,snoop,tlb,locked,blocked";

#[derive(Args)]
#[command(next_help_heading = "Branches and memory")]
pub struct HardwareArguments {
    /// Count branches, and not samples [default, if they were recorded]
    #[arg(short, long, overrides_with = "no_branch_stack", conflicts_with_all = ["branch_history", "mem_mode"])]
    branch_stack: bool,
    /// Count samples all the same
    #[arg(long)]
    no_branch_stack: bool,
    /// Show under each line of source the branches that led to it
    #[arg(long, conflicts_with_all = ["mem_mode", "children", "inverted", "inline"])]
    branch_history: bool,
    /// List the straight runs of code, by the cycles that they took
    #[arg(long, conflicts_with_all = ["mem_mode", "branch_history", "sort", "fields", "hierarchy", "field_separator", "call_graph"])]
    pub total_cycles: bool,
    /// Lengthen stacks that filled the branch records, from earlier samples
    #[arg(long)]
    pub stitch_lbr: bool,
    /// Weigh each sample by its latency, and show where it found its data
    #[arg(long)]
    mem_mode: bool,
}

impl HardwareArguments {
    pub fn counted(&self, recording: &Recording) -> Result<Counted> {
        let wants_branches = self.branch_stack || self.branch_history || self.total_cycles;
        ensure!(
            !wants_branches || recording.samples(field::BRANCH_STACK),
            "the recording has no branch records; make one with `plumb record -b`"
        );
        ensure!(
            !self.mem_mode || recording.samples(field::DATA_SRC),
            "the recording does not say where data came from; make one with `plumb mem record`"
        );
        if self.stitch_lbr {
            ensure_stitchable(recording)?;
        }
        let is_of_branches = recording.layout.features.contains(&feature::BRANCH_STACK)
            && recording.samples(field::BRANCH_STACK);
        Ok(match () {
            () if self.mem_mode => Counted::Accesses,
            () if self.branch_history => Counted::Histories,
            () if wants_branches || is_of_branches && !self.no_branch_stack => Counted::Branches,
            () => Counted::Samples,
        })
    }

    /// The first flag that asks for something that only text has.
    pub fn text_flag(&self) -> Option<&'static str> {
        self.total_cycles
            .then_some("--total-cycles")
            .or(self.branch_history.then_some("--branch-history"))
    }
}

pub fn default_keys(counted: Counted) -> Option<String> {
    Some(match counted {
        Counted::Samples => return None,
        Counted::Branches => "comm,dso_from,symbol_from,symbol_to,cycles".to_owned(),
        Counted::Accesses => format!("{KEYS_OF_LOADS},local_ins_lat"),
        Counted::Histories => "srcline,sym,dso".to_owned(),
    })
}

/// Refuses a key that the user named and that the samples have nothing for.
pub fn check_keys(options: &Options, usual: &str, recording: &Recording) -> Result<()> {
    let is_usual = |name| usual.split(',').any(|known| known == name);
    for (name, key) in KEYS.into_iter().filter(|(name, _)| !is_usual(*name)) {
        if options.keys().any(|used| used.of_fact() == Some(key)) {
            let (fields, flag) = key.needs();
            ensure!(
                recording.samples(fields),
                "the samples have nothing for the key {name}; record with {flag}"
            );
            ensure!(
                fields != field::BRANCH_STACK || options.counted == Counted::Branches,
                "the key {name} is of branches, and so needs -b"
            );
        }
    }
    Ok(())
}

pub fn ensure_stitchable(recording: &Recording) -> Result<()> {
    const NEEDED: u64 = branch::CALL_STACK | branch::HW_INDEX;
    ensure!(
        recording.events().iter().any(|event| event.attr.branch_sample_type & NEEDED == NEEDED)
            && recording.machine.branch_records().is_some(),
        "--stitch-lbr needs a recording with --call-graph lbr, from Linux 5.7 or later"
    );
    Ok(())
}

pub fn print_blocks(mut input: Input, window: Window, options: &Options) -> Result<()> {
    let mut blocks = CodeBlocks::default();
    let summary = input.in_order(window, |item, _| blocks.add(item, &options.filter))?;
    for (&event, &branches) in &blocks.branches {
        let own = &blocks.of_event(event, &input.objects, &options.filter);
        output::warn(
            own.is_empty()
                .then_some("these branches have no cycles; Intel's have them from Skylake on"),
        );
        let (event, percent_limit) =
            (&input.recording().events()[event].name, options.percent_limit);
        output::print(BlocksText { event, branches, blocks: own, percent_limit })?;
    }
    input.warn(&summary, &StackCounts::default());
    Ok(())
}
