//! Two ways to visit the set bits of a bitmap.

use std::hint::black_box;
use std::time::Instant;

use plumb_model::Mean;

const WORD: usize = u64::BITS as usize;

/// Microseconds for a batch of walks.
#[derive(Debug)]
pub struct Walks {
    /// Going from each set bit straight to the next.
    pub skipping: Mean,
    /// Testing every bit.
    pub testing: Mean,
}

/// Each size of bitmap to try, with each number of set bits.
pub fn cases() -> impl Iterator<Item = (usize, usize)> {
    (0..=11).flat_map(|size| (0..=size).map(move |set| (1 << size, 1 << set)))
}

/// Times `batches` batches of `walks` walks over a bitmap of `size` bits, with `set` evenly spread.
pub fn measure(size: usize, set: usize, batches: u32, walks: u64) -> Walks {
    let bitmap = bitmap(size, set);
    let visit = |bit| _ = black_box(bit);
    Walks {
        skipping: time(batches, walks, || skip(black_box(&bitmap), visit)),
        testing: time(batches, walks, || test(black_box(&bitmap), size, visit)),
    }
}

fn time(batches: u32, walks: u64, walk: impl Fn()) -> Mean {
    Mean::from_iter((0..batches).map(|_| {
        let started = Instant::now();
        (0..walks).for_each(|_| walk());
        started.elapsed().as_secs_f64() * 1e6
    }))
}

fn bitmap(size: usize, set: usize) -> Vec<u64> {
    let mut bitmap = vec![0; size.div_ceil(WORD)];
    (0..set).map(|nth| nth * size / set).for_each(|bit| bitmap[bit / WORD] |= 1 << (bit % WORD));
    bitmap
}

fn skip(bitmap: &[u64], mut visit: impl FnMut(usize)) {
    for (index, mut word) in bitmap.iter().copied().enumerate() {
        while word != 0 {
            visit(index * WORD + word.trailing_zeros() as usize);
            word &= word - 1;
        }
    }
}

fn test(bitmap: &[u64], size: usize, visit: impl FnMut(usize)) {
    (0..size).filter(|bit| bitmap[bit / WORD] >> (bit % WORD) & 1 == 1).for_each(visit);
}

#[cfg(test)]
mod tests {
    #[test]
    fn both_walks_find_every_set_bit() {
        for (size, set) in super::cases() {
            let bitmap = super::bitmap(size, set);
            let (mut skipped, mut tested) = (Vec::new(), Vec::new());
            super::skip(&bitmap, |bit| skipped.push(bit));
            super::test(&bitmap, size, |bit| tested.push(bit));
            assert_eq!(skipped.len(), set);
            assert_eq!(skipped, tested);
        }
    }
}
