//! What a sample tells besides its instruction: its branches, its access to memory and its cgroup.

use plumb_model::attr::field;
use plumb_model::memory::DataSource;
use plumb_model::{Attr, Branch, Mode, Sample};

use crate::stack::Frame;
use crate::tasks::Task;

pub const CACHE_LINE: u64 = 64;

/// What is counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Counted {
    #[default]
    Samples,
    /// Each branch of each sample, once.
    Branches,
    /// Each sample, by its latency.
    Accesses,
    /// Each sample, with the target and the source of each branch in place of its first frames.
    Histories,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BranchEnd {
    From,
    To,
}

/// Something that tells samples, or branches, apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FactKey {
    BranchObject(BranchEnd),
    BranchSymbol(BranchEnd),
    BranchLine(BranchEnd),
    BranchAddress(BranchEnd),
    Mispredicted,
    Aborted,
    InTransaction,
    Cycles,
    /// With `is_total`, an entry shows the sum for its samples. So with the next.
    Weight {
        is_total: bool,
    },
    InstructionLatency {
        is_total: bool,
    },
    Level,
    Snoop,
    Tlb,
    Locked,
    Blocked,
    DataSymbol,
    DataObject,
    CacheLine,
    Instruction,
    PhysicalAddress,
    DataPageSize,
    CodePageSize,
    Transaction,
    Cgroup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fact {
    Place(Frame),
    Number(u64),
    /// One of a history's, with no addresses, and whether it led to an earlier one.
    Branch(Branch, bool),
}

impl FactKey {
    /// The fields that samples must have one of, and the flag of `record` that adds it.
    pub fn needs(self) -> (u64, &'static str) {
        match self {
            Self::BranchObject(_)
            | Self::BranchSymbol(_)
            | Self::BranchLine(_)
            | Self::BranchAddress(_)
            | Self::Mispredicted
            | Self::Aborted
            | Self::InTransaction
            | Self::Cycles => (field::BRANCH_STACK, "-b"),
            Self::Weight { .. } | Self::InstructionLatency { .. } => {
                (field::WEIGHT | field::WEIGHT_STRUCT, "-W")
            }
            Self::Level | Self::Snoop | Self::Tlb | Self::Locked | Self::Blocked => {
                (field::DATA_SRC, "-d")
            }
            Self::DataSymbol | Self::DataObject | Self::CacheLine => (field::ADDR, "-d"),
            Self::Instruction => (field::IP, "-e"),
            Self::PhysicalAddress => (field::PHYS_ADDR, "--phys-data"),
            Self::DataPageSize => (field::DATA_PAGE_SIZE, "--data-page-size"),
            Self::CodePageSize => (field::CODE_PAGE_SIZE, "--code-page-size"),
            Self::Transaction => (field::TRANSACTION, "--transaction"),
            Self::Cgroup => (field::CGROUP, "--all-cgroups"),
        }
    }

    pub(crate) fn of(self, task: &Task, attr: &Attr, sample: &Sample<'_>, branch: &Branch) -> Fact {
        let data = sample.data_address.unwrap_or(0);
        let place = |address| Fact::Place(Frame::at(task, sample.mode, address));
        let source = |bits: u64| sample.data_source.unwrap_or(0) & bits;
        Fact::Number(match self {
            Self::BranchObject(end)
            | Self::BranchSymbol(end)
            | Self::BranchLine(end)
            | Self::BranchAddress(end) => {
                let address = if end == BranchEnd::From { branch.from } else { branch.to };
                return Fact::Place(Frame::anywhere(task, address));
            }
            Self::DataSymbol | Self::DataObject => return place(data),
            Self::CacheLine => return place(data / CACHE_LINE * CACHE_LINE),
            Self::Instruction => return place(sample.ip),
            Self::Mispredicted => u64::from(branch.mispredicted) << 1 | u64::from(branch.predicted),
            Self::Aborted => branch.aborted.into(),
            Self::InTransaction => branch.in_transaction.into(),
            Self::Cycles => branch.cycles.into(),
            Self::Weight { .. } => sample.latencies(attr).0,
            Self::InstructionLatency { .. } => sample.latencies(attr).1,
            Self::Level => source(DataSource::LEVEL_BITS),
            Self::Snoop => source(DataSource::SNOOP_BITS),
            Self::Tlb => source(DataSource::TLB_BITS),
            Self::Locked => source(DataSource::LOCK_BITS),
            Self::Blocked => source(DataSource::BLOCK_BITS),
            Self::PhysicalAddress => sample.physical_address.unwrap_or(0),
            Self::DataPageSize => sample.data_page_size.unwrap_or(0),
            Self::CodePageSize => sample.code_page_size.unwrap_or(0),
            Self::Transaction => sample.transaction.unwrap_or(0),
            Self::Cgroup => sample.cgroup.unwrap_or(0),
        })
    }
}

impl Frame {
    /// For an address that does not say whose it is. One that nothing maps has no mode.
    pub fn anywhere(task: &Task, address: u64) -> Self {
        let is_mapped =
            |mode: &Mode| task.space(*mode).is_some_and(|it| it.find(address).is_some());
        Self::at(
            task,
            [Mode::User, Mode::Kernel].into_iter().find(is_mapped).unwrap_or_default(),
            address,
        )
    }
}

/// Puts the ends of a sample's branches in place of the part of its `stack` that they tell of.
pub(crate) fn add_history(
    task: &Task,
    sample: &Sample<'_>,
    (frames, stack): (&mut Vec<Frame>, usize),
    facts: &mut Vec<Fact>,
) {
    const LONGEST_CALL: u64 = 8;
    let Some(branches) = sample.branches else { return };
    let mut callers = frames.split_off(stack).into_iter().skip(1).peekable();
    // Hardware that has seen few branches gives zeros for the rest.
    for branch in branches.iter().filter(|branch| branch.from | branch.to != 0) {
        let [to, from] = [branch.to, branch.from].map(|address| Frame::anywhere(task, address));
        frames.extend([to, from]);
        facts.push(Fact::Branch(Branch { from: 0, to: 0, ..branch }, branch.to <= branch.from));
        callers.next_if(|caller| {
            caller.object == from.object
                && caller.address.wrapping_sub(from.address) <= LONGEST_CALL
        });
    }
    frames.extend(callers);
}
