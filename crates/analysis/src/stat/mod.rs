//! Turns the readings of counters into the lines of `stat`.

mod metrics;
mod place;
mod statistics;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use plumb_model::Machine;
use plumb_model::Mean;
use plumb_model::counts::{Aggregation, CountedEvent, CounterId, Counting, Reading, Round};

pub use metrics::{Metric, MetricStyle};
pub use place::Place;
use place::Places;
pub use statistics::Ratio;

#[derive(Clone, Copy, Debug, Default)]
pub struct TallyOptions {
    /// Whether an event that several uncore PMUs have gets a line for each.
    pub parts_uncore: bool,
    /// Whether an event that several kinds of core have gets one line.
    pub merges_hybrid: bool,
    /// Whether threads that counted nothing are left out.
    pub hides_idle_threads: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Count {
    /// Before the event's unit is applied.
    Value(Mean),
    NotCounted,
    NotSupported,
}

impl Count {
    pub fn value(self) -> Option<f64> {
        if let Self::Value(mean) = self { Some(mean.value) } else { None }
    }
}

pub struct Line<'a> {
    pub place: Place,
    /// How many CPUs were added up.
    pub cpus: usize,
    pub event: &'a CountedEvent,
    /// Its place among the events.
    index: usize,
    pub name: String,
    pub count: Count,
    /// Nanoseconds, as the mean of the runs.
    pub enabled: u64,
    pub running: u64,
    pub metrics: Vec<Metric>,
    /// The count of each run that has one.
    pub runs: &'a [f64],
}

/// One event in one place, over all runs.
#[derive(Default)]
struct Sums {
    runs: Vec<f64>,
    times: Reading,
    cpus: usize,
}

/// The counts of one or more runs, or of one interval.
pub struct Tally {
    counting: Counting,
    options: TallyOptions,
    places: Places,
    /// For each event, the one on whose line it is shown.
    shown_as: Vec<usize>,
    sums: BTreeMap<(usize, Place), Sums>,
    /// Each run's nanoseconds.
    pub elapsed: Vec<f64>,
}

impl Tally {
    pub fn new(counting: &Counting, machine: &Machine, options: TallyOptions) -> Self {
        let (mut firsts, mut repeats) = (HashMap::new(), HashMap::new());
        let shown_as = |(index, event): (usize, &CountedEvent)| {
            let is_merged =
                |is_hybrid| if is_hybrid { options.merges_hybrid } else { !options.parts_uncore };
            let Some(instance) =
                event.instance.clone().filter(|instance| is_merged(instance.is_hybrid))
            else {
                return index;
            };
            // An event that was asked for twice keeps two lines.
            let repeat: &mut usize = repeats
                .entry((instance.of.clone(), instance.pmu, event.cgroup.clone()))
                .or_default();
            *repeat += 1;
            *firsts.entry((instance.of, event.cgroup.clone(), *repeat)).or_insert(index)
        };
        Self {
            shown_as: counting.events.iter().enumerate().map(shown_as).collect(),
            places: Places::new(counting.aggregation, machine),
            counting: counting.clone(),
            options,
            sums: BTreeMap::new(),
            elapsed: Vec::new(),
        }
    }

    pub fn counting(&self) -> &Counting {
        &self.counting
    }

    /// Adds as one run what was counted from `earlier` to `round`. `threads` are those that they index.
    pub fn add(&mut self, threads: &[(i32, String)], round: &Round, earlier: &Round) {
        self.elapsed.push(round.time.saturating_sub(earlier.time) as f64);
        let mut counters: BTreeMap<CounterId, Reading> = BTreeMap::new();
        for (id, total) in &round.readings {
            let reading = total.since(earlier.readings.get(id).copied().unwrap_or_default());
            let is_hybrid = self.counting.events[id.event]
                .instance
                .as_ref()
                .is_some_and(|instance| instance.is_hybrid);
            let sum = counters
                .entry(CounterId {
                    event: if is_hybrid { self.shown_as[id.event] } else { id.event },
                    ..*id
                })
                .or_default();
            // The kinds of core share one thread's time between them.
            let enabled = sum.enabled.max(reading.enabled);
            *sum = Reading { enabled, ..sum.plus(reading) };
        }
        let mut by_place: BTreeMap<_, (Reading, f64, BTreeSet<_>)> = BTreeMap::new();
        for (id, reading) in counters {
            let (sum, scaled, cpus) =
                by_place.entry((self.shown_as[id.event], self.places.of(id, threads))).or_default();
            *sum = sum.plus(reading);
            *scaled += self.scaled(reading);
            cpus.insert(id.cpu);
        }
        for (key, (reading, scaled, cpus)) in by_place {
            // As in perf, the grand total is scaled as a whole.
            let value = if self.counting.aggregation == Aggregation::Global {
                self.scaled(reading)
            } else {
                scaled
            };
            let sums = self.sums.entry(key).or_default();
            sums.runs.extend((reading.running > 0).then_some(value));
            (sums.times, sums.cpus) = (sums.times.plus(reading), cpus.len());
        }
    }

    fn scaled(&self, Reading { value, enabled, running }: Reading) -> f64 {
        match self.counting.scales && (1..enabled).contains(&running) {
            true => (value as f64 * enabled as f64 / running as f64).floor(),
            false => value as f64,
        }
    }

    pub fn lines(&self) -> Vec<Line<'_>> {
        let (mut lines, runs) = (Vec::new(), self.elapsed.len().max(1) as u64);
        for (index, event) in self
            .counting
            .events
            .iter()
            .enumerate()
            .filter(|(index, _)| self.shown_as[*index] == *index)
        {
            let name = match &event.instance {
                Some(instance) if instance.is_hybrid && self.options.merges_hybrid => {
                    instance.of.clone()
                }
                Some(instance) if !instance.is_hybrid && self.options.parts_uncore => {
                    format!("{} [{}]", event.event.name, instance.pmu)
                }
                _ => event.event.name.clone(),
            };
            let line = |place| Line {
                place,
                cpus: 1,
                event,
                index,
                name: name.clone(),
                count: Count::NotSupported,
                enabled: 0,
                running: 0,
                metrics: Vec::new(),
                runs: &[],
            };
            let first = lines.len();
            let own = self.sums.range((index, Place::Everywhere)..(index + 1, Place::Everywhere));
            lines.extend(own.map(|((_, place), sums)| Line {
                cpus: sums.cpus,
                count: Mean::of(&sums.runs).map_or(Count::NotCounted, Count::Value),
                enabled: sums.times.enabled / runs,
                running: sums.times.running / runs,
                runs: &sums.runs,
                ..line(place.clone())
            }));
            if lines.len() == first {
                lines.extend(self.places.all(&self.counting).into_iter().map(line));
            }
            if self.counting.aggregation == Aggregation::Thread {
                let value = |line: &Line<'_>| line.count.value().unwrap_or(-1.0);
                lines[first..].sort_by(|a, b| value(b).total_cmp(&value(a)));
            }
        }
        let elapsed = Mean::of(&self.elapsed).map_or(0.0, |mean| mean.value);
        metrics::derive(&mut lines, elapsed);
        metrics::apply(&self.counting.formulas, &mut lines, elapsed);
        match self.counting.aggregation {
            Aggregation::Thread if self.options.hides_idle_threads => {
                lines.retain(|line| line.count.value().is_some_and(|value| value > 0.0))
            }
            Aggregation::Global | Aggregation::Cpu | Aggregation::Thread => {}
            _ => lines.sort_by(|a, b| a.place.cmp(&b.place)),
        }
        lines
    }
}
