//! The values of the keys that the hardware gives: about branches, and about accesses to memory.

use hashbrown::HashMap;
use plumb_model::memory::DataSource;
use plumb_model::text::page_size;
use plumb_pipeline::{Fact, FactKey, Frame, Inlines, Profile};
use plumb_symbols::Objects;

use super::options::Key;
use super::values::Value;
use crate::site::{Detail, Site};

/// What each context has for the last of `keys`.
pub(super) fn values(
    keys: &[Key],
    profile: &Profile,
    objects: &Objects,
) -> impl Iterator<Item = Value> {
    let (place, key) = keys.iter().filter_map(|key| key.of_fact()).enumerate().last().unzip();
    let mut known = HashMap::new();
    profile.contexts.iter().map(move |context| {
        let fact = place.and_then(|place| profile.facts(context).get(place));
        let value = known.entry(fact).or_insert_with(|| match key.zip(fact) {
            Some((key, Fact::Place(frame))) => of_place(key, frame, objects),
            Some((FactKey::Cgroup, Fact::Number(id))) => {
                let path = profile.summary.names.cgroups.get(id).cloned();
                Value::Text(path.unwrap_or_else(|| format!("[cgroup {id}]").into()))
            }
            Some((key, Fact::Number(number))) => of_number(key, *number),
            _ => Value::Text("".into()),
        });
        value.clone()
    })
}

fn of_place(key: FactKey, frame: &Frame, objects: &Objects) -> Value {
    let object = objects.get(frame.object);
    let detail = Detail { inlines: Inlines::None, lines: matches!(key, FactKey::BranchLine(_)) };
    let site = || Site::resolve(&object, frame, detail, &mut Vec::new());
    let symbol = match key {
        FactKey::BranchObject(_) | FactKey::DataObject => {
            return Value::Text(object.short_name.clone());
        }
        FactKey::BranchSymbol(_) => return Value::symbol_of(&site()),
        FactKey::BranchLine(_) => return Value::of_site(Key::SourceLine, &site()),
        FactKey::DataSymbol | FactKey::CacheLine => object.locate_data(frame.address),
        _ => site().symbol,
    };
    match symbol {
        Some((symbol, 0)) if matches!(key, FactKey::BranchAddress(_)) => {
            Value::Place(frame.mode, symbol.name)
        }
        Some((symbol, offset)) => {
            Value::Place(frame.mode, format!("{}+{offset:#x}", symbol.name).into())
        }
        None => Value::symbol_of(&Site::unnamed(&object, frame)),
    }
}

fn of_number(key: FactKey, number: u64) -> Value {
    let (source, text) = (DataSource(number), |text: &str| Value::Text(text.into()));
    match key {
        FactKey::Mispredicted => text(["N/A", "N", "Y", "Y"][number as usize & 3]),
        FactKey::Aborted => text(if number == 0 { "." } else { "A" }),
        FactKey::InTransaction => text(if number == 0 { "." } else { "T" }),
        FactKey::Cycles if number == 0 => text("-"),
        FactKey::Level => text(&source.level()),
        FactKey::Snoop => text(&source.snoop()),
        FactKey::Tlb => text(&source.tlb()),
        FactKey::Locked => text(source.lock()),
        FactKey::Blocked => text(source.block()),
        FactKey::PhysicalAddress => text(&format!("[.] {number:#018x}")),
        FactKey::DataPageSize | FactKey::CodePageSize => text(&page_size(number)),
        FactKey::Transaction => text(&transaction(number)),
        _ => Value::Number(number),
    }
}

fn transaction(bits: u64) -> String {
    const NAMES: [&str; 8] = ["EL", "TX", "SYNC", "ASYNC", "RETRY", "CON", "CAP-WRITE", "CAP-READ"];
    const SYNC_OR_ASYNC: u64 = 0b1100;
    let named = (0..).zip(NAMES).filter(|(bit, _)| bits >> bit & 1 != 0).map(|(_, name)| name);
    let neither = (bits != 0 && bits & SYNC_OR_ASYNC == 0).then_some("NEITHER");
    let abort_code = (bits >> 32 != 0).then(|| format!(":{:x}", bits >> 32));
    named.chain(neither).chain(abort_code.as_deref()).collect::<Vec<_>>().join(" ")
}
