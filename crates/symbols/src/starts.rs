//! Finds an address among the sorted starts of symbols.

/// A binary search of them all would miss the cache at most of its steps. So the addresses are
/// divided evenly into slots, and only the starts in one slot are searched.
#[derive(Debug, Default)]
pub(crate) struct Starts {
    all: Vec<u64>,
    base: u64,
    /// The logarithm of a slot's size.
    shift: u32,
    /// How many starts lie before each slot, and then how many there are. The first slot and the
    /// last have no outer bound.
    before: Vec<u32>,
}

impl Starts {
    pub fn new(all: Vec<u64>) -> Self {
        // A few far from the rest, such as the kernel's per-CPU variables, must not widen the slots.
        let usual = &all[all.len() / 32..all.len() - all.len() / 32];
        let (Some(&base), Some(&last)) = (usual.first(), usual.last()) else {
            return Self::default();
        };
        let shift =
            ((last - base) / all.len() as u64).checked_ilog2().map_or(0, |bits| (bits + 1).min(63));
        let slots = ((last - base) >> shift) as usize + 1;
        let mut starts = Self { all, base, shift, before: vec![0; slots + 1] };
        for index in 0..starts.all.len() {
            let slot = starts.slot_of(starts.all[index]);
            starts.before[slot + 1] += 1;
        }
        (1..=slots).for_each(|slot| starts.before[slot] += starts.before[slot - 1]);
        starts
    }

    #[inline]
    fn slot_of(&self, address: u64) -> usize {
        let last = self.before.len().saturating_sub(2);
        (address.saturating_sub(self.base) >> self.shift).min(last as u64) as usize
    }

    /// The index of the last start that is not above `address`.
    #[inline]
    pub fn last_up_to(&self, address: u64) -> Option<usize> {
        let &[from, to] = self.before.get(self.slot_of(address)..)?.first_chunk()?;
        let within =
            self.all[from as usize..to as usize].partition_point(|start| *start <= address);
        (from as usize + within).checked_sub(1)
    }
}

impl std::ops::Index<usize> for Starts {
    type Output = u64;

    #[inline]
    fn index(&self, index: usize) -> &u64 {
        &self.all[index]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Starts;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn it_agrees_with_a_search_of_all(
            all in prop::collection::btree_set(prop_oneof![40 => 5000..9000u64, 1 => 0..9u64, 1 => any::<u64>()], 0..200),
        ) {
            let all = Vec::from_iter(all);
            let starts = Starts::new(all.clone());
            let near = all.iter().flat_map(|start| [start.wrapping_sub(1), *start, start.wrapping_add(1)]);
            for address in near.chain([0, u64::MAX]) {
                prop_assert_eq!(starts.last_up_to(address), all.iter().rposition(|start| *start <= address));
            }
        }
    }
}
