//! A sorted table of named address ranges.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::demangle::readable_name;
use crate::starts::Starts;

const NAMES_PER_PAGE: usize = 16;

type NamePage = [OnceLock<Arc<str>>; NAMES_PER_PAGE];

/// The function, or other named thing, that covers an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    pub name: Arc<str>,
    /// Tells apart symbols of one object that share a name.
    pub start: u64,
}

/// In order of preference among aliases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Binding {
    Global,
    Local,
    Weak,
}

/// How far a symbol reaches.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Extent {
    Sized(u64),
    /// A label: it reaches to the next symbol, but not past this address.
    UpTo(u64),
}

#[derive(Clone, Debug)]
struct Candidate {
    start: u64,
    extent: Extent,
    binding: Binding,
    name: Range<usize>,
}

impl Candidate {
    fn size(&self) -> Option<u64> {
        if let Extent::Sized(size) = self.extent { Some(size) } else { None }
    }
}

#[derive(Debug, Default)]
pub(crate) struct TableBuilder {
    candidates: Vec<Candidate>,
    names: Vec<u8>,
}

impl TableBuilder {
    pub fn with_capacity(symbols: usize, name_bytes: usize) -> Self {
        Self { candidates: Vec::with_capacity(symbols), names: Vec::with_capacity(name_bytes) }
    }

    pub fn add(&mut self, start: u64, extent: Extent, binding: Binding, name: &[u8]) {
        let at = self.names.len();
        self.names.extend_from_slice(name);
        self.candidates.push(Candidate { start, extent, binding, name: at..self.names.len() });
    }

    pub fn build(mut self) -> SymbolTable {
        self.candidates.sort_by_key(|candidate| candidate.start);
        let mut starts = Vec::with_capacity(self.candidates.len());
        let mut entries: Vec<Entry> = Vec::with_capacity(self.candidates.len());
        let (mut open, mut next_alias) = (Vec::<u32>::new(), 0);
        for aliases in self.candidates.chunk_by(|a, b| a.start == b.start) {
            let (first_alias, last) = (next_alias as u32, &aliases[aliases.len() - 1]);
            next_alias += aliases.len();
            while open.pop_if(|index| entries[*index as usize].end <= last.start).is_some() {}
            let end = match (aliases.iter().filter_map(Candidate::size).max(), last.extent) {
                (Some(size), _) | (None, Extent::Sized(size)) => last.start.saturating_add(size),
                // A label inside a function is part of that function.
                (None, Extent::UpTo(_)) if !open.is_empty() => continue,
                (None, Extent::UpTo(limit)) => {
                    self.candidates.get(next_alias).map_or(limit, |next| limit.min(next.start))
                }
            };
            let enclosing = open.last().copied();
            open.push(entries.len() as u32);
            starts.push(last.start);
            entries.push(Entry { end, enclosing, first_alias });
        }
        let readable = vec![OnceLock::new(); entries.len().div_ceil(NAMES_PER_PAGE)];
        SymbolTable { starts: Starts::new(starts), entries, source: self, readable }
    }

    /// Picks among the names for one address as perf does, so that reports name the same rows.
    fn best_name(&self, first_alias: usize) -> String {
        let rest = &self.candidates[first_alias..];
        let count = rest.iter().take_while(|alias| alias.start == rest[0].start).count();
        // Of several labels, only the last is followed by any code.
        let contenders = (rest[..count].iter().zip(1..))
            .filter(|(alias, number)| alias.size().is_some() || *number == count)
            .map(|(alias, _)| (alias.binding, readable_name(&self.names[alias.name.clone()])));
        let best = contenders.min_by_key(|(binding, name)| {
            (*binding, name.bytes().take_while(|&byte| byte == b'_').count(), Reverse(name.len()))
        });
        best.map(|(_, name)| name).unwrap_or_default()
    }
}

#[derive(Debug)]
struct Entry {
    end: u64,
    /// The entry that this one starts inside of.
    enclosing: Option<u32>,
    /// Indexes the candidates.
    first_alias: u32,
}

#[derive(Debug, Default)]
pub(crate) struct SymbolTable {
    /// Apart from `entries`, they are close enough together for a search to stay in the cache.
    starts: Starts,
    entries: Vec<Entry>,
    source: TableBuilder,
    /// The entries' names, in pages that are made when one of theirs is first asked for.
    readable: Vec<OnceLock<Box<NamePage>>>,
}

impl SymbolTable {
    /// The innermost symbol that covers `address`. The gaps between symbols have no name.
    pub fn find(&self, address: u64) -> Option<Symbol> {
        let index = self.index_at(address)?;
        let best_name = || self.source.best_name(self.entries[index].first_alias as usize).into();
        let page = self.readable[index / NAMES_PER_PAGE].get_or_init(Box::default);
        let name = Arc::clone(page[index % NAMES_PER_PAGE].get_or_init(best_name));
        Some(Symbol { name, start: self.starts[index] })
    }

    /// Also gives the distance from the symbol's start.
    pub fn find_with_offset(&self, address: u64) -> Option<(Symbol, u64)> {
        let symbol = self.find(address)?;
        let offset = address - symbol.start;
        Some((symbol, offset))
    }

    /// Where the symbol that [`SymbolTable::find`] gives ends.
    pub fn end_of(&self, address: u64) -> Option<u64> {
        self.index_at(address).map(|index| self.entries[index].end)
    }

    /// Where the symbol that [`SymbolTable::find`] gives starts.
    #[inline]
    pub fn start_of(&self, address: u64) -> Option<u64> {
        self.index_at(address).map(|index| self.starts[index])
    }

    #[inline]
    fn index_at(&self, address: u64) -> Option<usize> {
        let mut index = self.starts.last_up_to(address)?;
        while address >= self.entries[index].end {
            index = self.entries[index].enclosing? as usize;
        }
        Some(index)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::Binding::{Global, Local, Weak};
    use super::Extent::{Sized, UpTo};
    use super::*;

    fn names_at(symbols: &[(u64, Extent, Binding, &str)], addresses: &[u64]) -> Vec<String> {
        let mut builder = TableBuilder::default();
        for (start, extent, binding, name) in symbols {
            builder.add(*start, *extent, *binding, name.as_bytes());
        }
        let table = builder.build();
        addresses
            .iter()
            .map(|&at| table.find(at).map_or("-".into(), |s| s.name.to_string()))
            .collect()
    }

    #[test]
    fn gaps_have_no_name_and_labels_stop_at_their_limit() {
        let symbols = [
            (10, Sized(5), Global, "f"),
            (20, UpTo(25), Local, "label"),
            (40, Sized(1), Global, "g"),
        ];
        assert_eq!(
            names_at(&symbols, &[9, 14, 15, 24, 25, 41]),
            ["-", "f", "-", "label", "-", "-"]
        );
    }

    #[test]
    fn a_function_resumes_after_a_nested_symbol_and_keeps_its_labels() {
        let symbols = [
            (0, Sized(100), Global, "outer"),
            (10, Sized(5), Local, "inner"),
            (50, UpTo(200), Local, "loop"),
        ];
        assert_eq!(names_at(&symbols, &[12, 15, 60, 100]), ["inner", "outer", "outer", "-"]);
    }

    #[test]
    fn aliases_prefer_strong_global_plain_and_long_names() {
        let alias = |binding, name| (0, Sized(4), binding, name);
        assert_eq!(names_at(&[alias(Weak, "read"), alias(Local, "__read")], &[0]), ["__read"]);
        assert_eq!(names_at(&[alias(Local, "own"), alias(Global, "__api")], &[0]), ["__api"]);
        assert_eq!(
            names_at(
                &[alias(Global, "__mmap"), alias(Global, "mmap"), alias(Global, "mmap64")],
                &[0]
            ),
            ["mmap64"]
        );
        assert_eq!(
            names_at(
                &[alias(Global, "first"), (0, UpTo(9), Weak, "x"), (0, UpTo(9), Weak, "y")],
                &[0]
            ),
            ["first"]
        );
    }
}
