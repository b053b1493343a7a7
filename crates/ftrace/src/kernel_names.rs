//! The names of the running kernel's functions, as ftrace gives them.
//!
//! Of several names for one address, ftrace prints and matches the first, where perf takes the last.

use std::fs;
use std::ops::Range;

use hashbrown::HashMap;
use plumb_model::text::printable;

use crate::Error;

const KALLSYMS: &str = "/proc/kallsyms";

/// It is safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelName {
    pub function: String,
    /// In brackets.
    pub module: Option<String>,
}

pub struct KernelNames {
    /// In the order of their addresses.
    functions: Vec<(Range<u64>, KernelName)>,
    modules: Vec<String>,
    /// An index into `functions`, for each address that was asked for.
    found: HashMap<u64, Option<usize>>,
}

struct Symbol<'a> {
    address: u64,
    is_code: bool,
    name: &'a str,
    module: Option<&'a str>,
}

impl<'a> Symbol<'a> {
    /// `None` if its address is hidden.
    fn parse(line: &'a str) -> Option<Self> {
        let mut words = line.split_ascii_whitespace();
        Some(Self {
            address: u64::from_str_radix(words.next()?, 16).ok().filter(|address| *address != 0)?,
            is_code: matches!(words.next()?, "t" | "T" | "w" | "W"),
            name: words.next()?,
            module: words.next(),
        })
    }
}

fn loaded_modules() -> Vec<String> {
    let text = fs::read_to_string("/proc/modules").unwrap_or_default();
    text.lines().filter_map(|line| Some(line.split_once(' ')?.0.to_owned())).collect()
}

impl KernelNames {
    pub fn load() -> Result<Self, Error> {
        let modules = loaded_modules();
        let text = fs::read(KALLSYMS).map_err(Error::of_file(KALLSYMS))?;
        let names = Self::parse(&String::from_utf8_lossy(&text), modules);
        if names.functions.is_empty() { Err(Error::NoAddresses) } else { Ok(names) }
    }

    fn parse(kallsyms: &str, modules: Vec<String>) -> Self {
        let mut symbols: Vec<_> = kallsyms.lines().filter_map(Symbol::parse).collect();
        symbols.sort_by_key(|symbol| (symbol.address, !symbol.is_code));
        symbols.dedup_by_key(|symbol| symbol.address);
        let mut functions = Vec::with_capacity(symbols.len());
        for (index, symbol) in symbols.iter().enumerate().filter(|(_, symbol)| symbol.is_code) {
            // Other code can come to lie after a module's, so its last symbol gets one page.
            let next = symbols.get(index + 1).filter(|next| next.module == symbol.module);
            let end = next.map_or((symbol.address | 0xfff).saturating_add(1), |next| next.address);
            let safe = |text: &str| printable(text.as_bytes());
            let name = KernelName { function: safe(symbol.name), module: symbol.module.map(safe) };
            functions.push((symbol.address..end, name));
        }
        Self { functions, modules, found: HashMap::new() }
    }

    #[inline]
    pub fn get(&mut self, address: u64) -> Option<&KernelName> {
        let index = self.found.get(&address).copied().unwrap_or_else(|| self.look_up(address));
        index.map(|index| &self.functions[index].1)
    }

    fn look_up(&mut self, address: u64) -> Option<usize> {
        // What is traced may have loaded a module.
        if self.search(address).is_none()
            && loaded_modules() != self.modules
            && let Ok(newer) = Self::load()
        {
            *self = newer;
        }
        let index = self.search(address);
        self.found.insert(address, index);
        index
    }

    fn search(&self, address: u64) -> Option<usize> {
        let after = self.functions.partition_point(|(range, _)| range.start <= address);
        after.checked_sub(1).filter(|index| self.functions[*index].0.contains(&address))
    }
}

#[cfg(test)]
mod tests {
    use super::KernelNames;

    #[test]
    fn the_first_alias_names_a_function_and_gaps_have_no_name() {
        let text = "1000 t first\n1000 T second\n1800 T _etext\n2000 D data\n\
                     9100 t late\t[a]\n9000 t early\t[a]\nf000 t other\t[b]\n";
        let names = KernelNames::parse(text, Vec::new());
        let name = |address| names.search(address).map(|at| &names.functions[at].1.function[..]);
        assert_eq!(
            [0xfff, 0x17ff, 0x2000, 0x90ff, 0x9fff, 0xa000].map(name),
            [None, Some("first"), None, Some("early"), Some("late"), None]
        );
        assert!(KernelNames::parse("0 T hidden\n0 T too\n", Vec::new()).functions.is_empty());
    }
}
