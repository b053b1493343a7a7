//! The slab allocator.

use std::cmp::Reverse;
use std::ops::Range;

use hashbrown::HashMap;
use plumb_model::{Recording, SourceError, parse_cpu_list};
use plumb_pipeline::{AddressNames, Item};
use plumb_symbols::Objects;
use plumb_tracefmt::Field;

use super::{MemoryKey, MemoryTable};
use crate::hits::{Caller, Decoders, Unfit, too_short};

/// What a failed allocation, and one of no bytes, return.
const NO_MEMORY: Range<u64> = 0..17;

#[derive(Clone, Debug)]
pub struct SlabRow {
    /// The call site, or the object.
    pub place: Caller,
    pub requested: u64,
    pub allocated: u64,
    pub hits: u64,
    /// How many were freed on another CPU than the one that allocated them.
    pub ping_pongs: u64,
}

impl SlabRow {
    fn count(&mut self, held: &Held) {
        self.requested = self.requested.saturating_add(held.requested);
        self.allocated = self.allocated.saturating_add(held.allocated);
        self.hits += 1;
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SlabTotals {
    pub requested: u64,
    pub allocated: u64,
    /// Of what was allocated in the recording.
    pub freed: u64,
    pub allocations: u64,
    /// Those that asked for another node than their CPU's.
    pub on_other_nodes: u64,
}

struct Held {
    site: u64,
    cpu: Option<u32>,
    requested: u64,
    allocated: u64,
}

struct Decoder {
    pointer: Field,
    /// For an allocation: its site, and the bytes requested and allocated.
    sizes: Option<[Field; 3]>,
    node: Option<Field>,
}

pub struct Slabs<'a> {
    decoders: Decoders<Decoder>,
    names: AddressNames<'a>,
    node_of_cpu: HashMap<u32, u64>,
    held: HashMap<u64, Held>,
    sites: HashMap<u64, SlabRow>,
    objects: HashMap<u64, SlabRow>,
    pub totals: SlabTotals,
}

impl<'a> Slabs<'a> {
    pub fn new(recording: &Recording, objects: &'a Objects) -> Result<Self, Unfit> {
        let decoders = Decoders::new(recording, |format| {
            let field = |name| format.required_number(name);
            let sizes = match format.short_name().trim_end_matches("_node") {
                "kmalloc" | "kmem_cache_alloc" => {
                    Some([field("call_site")?, field("bytes_req")?, field("bytes_alloc")?])
                }
                "kfree" | "kmem_cache_free" => None,
                _ => return Ok(None),
            };
            Ok(Some(Decoder {
                pointer: field("ptr")?,
                sizes,
                node: format.optional_number("node")?,
            }))
        })?;
        if decoders.iter().next().is_none() {
            return Err(Unfit::Tracepoints { wanted: "slabs", command: "kmem --slab record" });
        }
        let nodes = recording.machine.numa_nodes.iter().flat_map(|node| {
            let cpus = parse_cpu_list(&node.cpus).unwrap_or_default();
            cpus.into_iter().map(|cpu| (cpu, u64::from(node.number)))
        });
        let (names, node_of_cpu) = (AddressNames::new(objects), nodes.collect());
        let (held, sites, objects, totals) = Default::default();
        Ok(Self { decoders, names, node_of_cpu, held, sites, objects, totals })
    }

    pub fn add(&mut self, item: &Item<'_>) -> Result<(), SourceError> {
        let Some((decoder, sample)) = self.decoders.decode(item)? else { return Ok(()) };
        let (cpu, totals) = (sample.stamp.cpu, &mut self.totals);
        let number = |field: &Field| field.number(sample.raw_data).ok_or_else(|| too_short(item));
        let pointer = number(&decoder.pointer)?;
        let Some([site, requested, allocated]) = &decoder.sizes else {
            let Some(held) = self.held.remove(&pointer) else { return Ok(()) };
            totals.freed = totals.freed.saturating_add(held.allocated);
            let rows = [self.sites.get_mut(&held.site), self.objects.get_mut(&pointer)];
            rows.into_iter().flatten().for_each(|row| row.ping_pongs += u64::from(held.cpu != cpu));
            return Ok(());
        };
        let site = number(site)?;
        let held = Held { site, cpu, requested: number(requested)?, allocated: number(allocated)? };
        totals.requested = totals.requested.saturating_add(held.requested);
        totals.allocated = totals.allocated.saturating_add(held.allocated);
        totals.allocations += 1;
        let asked = decoder.node.as_ref().map(number).transpose()?.filter(|node| *node as i32 >= 0);
        let own = cpu.and_then(|cpu| self.node_of_cpu.get(&cpu));
        totals.on_other_nodes +=
            u64::from(asked.zip(own).is_some_and(|(asked, own)| asked != *own));
        let named =
            || empty_row(Caller { address: site, symbol: self.names.at(item.task, site).cloned() });
        self.sites.entry(site).or_insert_with(named).count(&held);
        self.objects.entry(pointer).or_insert_with(|| object_row(pointer)).count(&held);
        if !NO_MEMORY.contains(&pointer) {
            self.held.insert(pointer, held);
        }
        Ok(())
    }

    /// With `is_live`, of only what was still allocated at the end.
    pub fn rows(&self, table: MemoryTable, is_live: bool, keys: &[MemoryKey]) -> Vec<SlabRow> {
        let all = if table == MemoryTable::Callers { &self.sites } else { &self.objects };
        let mut live = HashMap::new();
        for (pointer, held) in self.held.iter().filter(|_| is_live) {
            let key = if table == MemoryTable::Callers { held.site } else { *pointer };
            live.entry(key).or_insert_with(|| empty_row(all[&key].place.clone())).count(held);
        }
        let mut rows: Vec<_> = if is_live { &live } else { all }.values().cloned().collect();
        rows.sort_by_cached_key(|row| {
            let value = |key: &MemoryKey| match key {
                MemoryKey::Address | MemoryKey::Caller => row.place.address,
                MemoryKey::Bytes => row.allocated,
                MemoryKey::Hits => row.hits,
                MemoryKey::PingPong => row.ping_pongs,
                // Positive floats are in the order of their bits.
                MemoryKey::Fragmentation => {
                    let wasted = row.allocated.saturating_sub(row.requested);
                    plumb_model::text::percent(wasted, row.allocated).to_bits()
                }
                _ => 0,
            };
            (Reverse(keys.iter().map(value).collect::<Vec<_>>()), row.place.address)
        });
        rows
    }
}

fn empty_row(place: Caller) -> SlabRow {
    SlabRow { place, requested: 0, allocated: 0, hits: 0, ping_pongs: 0 }
}

fn object_row(address: u64) -> SlabRow {
    empty_row(Caller { address, symbol: None })
}
