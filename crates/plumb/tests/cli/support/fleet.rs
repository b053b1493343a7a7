//! Stores of made-up hosts, whose sums are known.

use std::collections::BTreeMap;
use std::sync::Arc;

use plumb_fleet::{Batch, Frame, Header, Keeper, Row, Stack};
use plumb_model::StackEnd;

use super::Scratch;

/// 2026-03-01T23:50Z, so that a few minutes span two days.
pub const START: u32 = 1_772_409_000;
/// It would end a string, a path and a statement.
pub const HOSTILE: &str = r"a'); DROP TABLE x; --\/../é";

pub struct Fleet(pub Vec<Batch>);

impl Fleet {
    /// Host 0 has the [`HOSTILE`] name and tag. Each batch lost one sample.
    pub fn new(hosts: u32, minutes: u32) -> Self {
        let mut random = fastrand::Rng::with_seed(11);
        let stack = |(process, leaf): (&str, &str)| {
            let frame = |function: &str| Frame {
                function: function.into(),
                object: if function == "sys_read" { "[kernel.kallsyms]" } else { "/bin/app" }
                    .into(),
                is_kernel: function == "sys_read",
            };
            let end = if leaf == "deep" { StackEnd::CopyExhausted } else { StackEnd::Whole };
            Arc::new(Stack::new(
                ("cpu-clock", true),
                process,
                end,
                [leaf, "main"].map(frame).into(),
            ))
        };
        let stacks =
            [("web", "parse"), ("web", "sys_read"), ("db", "parse"), ("db", "deep")].map(stack);
        let batch = |number: u32| {
            let (host, minute) = (number % hosts, number / hosts);
            let role = [HOSTILE, "front", "back"][host as usize % 3];
            let header = Header {
                id: random.u64(..),
                time: START + 60 * minute,
                seconds: 60,
                host: if host == 0 { HOSTILE.to_owned() } else { format!("host{host}") },
                tags: (host != 3)
                    .then(|| ("role".to_owned(), role.to_owned()))
                    .into_iter()
                    .collect(),
                lost: 1,
            };
            let rows =
                ["/a", "/b"].iter().flat_map(|cgroup| stacks.iter().map(move |it| (cgroup, it)));
            let row = |(cgroup, stack): (&&str, &Arc<Stack>)| {
                let samples = random.u64(1..100);
                Row {
                    stack: Arc::clone(stack),
                    cgroup: (*cgroup).into(),
                    samples,
                    period: samples * 1000,
                }
            };
            Batch { header, rows: rows.map(row).collect() }
        };
        Self((0..hosts * minutes).map(batch).collect())
    }

    pub fn write(&self, scratch: &Scratch, is_to_be_shipped: bool) {
        let mut keepers = BTreeMap::new();
        for batch @ Batch { header, .. } in &self.0 {
            let open = || Keeper::open(&scratch.path("profiles"), &header.host).unwrap();
            keepers.entry(&header.host).or_insert_with(open).add(batch, is_to_be_shipped).unwrap();
        }
    }

    pub fn period(&self, is_wanted: impl Fn(&Header, &Row) -> bool) -> u64 {
        let of = |batch: &Batch| -> u64 {
            batch
                .rows
                .iter()
                .filter(|row| is_wanted(&batch.header, row))
                .map(|row| row.period)
                .sum()
        };
        self.0.iter().map(of).sum()
    }

    /// Each kind of query, of a store that has these batches.
    pub fn assert_answers(&self, scratch: &Scratch, store: &str) {
        let stacks = |flags: &str| scratch.stacks(&format!("-i {store} {flags}"));
        let role = |header: &Header| header.tags.get("role").cloned().unwrap_or_default();
        let leaf = |row: &Row| row.stack.frames[0].function.to_string();
        let all = stacks("");
        assert_eq!((all.0.len(), all.weight("")), (4, self.period(|_, _| true)));
        assert_eq!(
            all.weight("db;[cut-stack];main;deep;"),
            self.period(|_, row| leaf(row) == "deep")
        );

        let check = |flags: &str, is_wanted: &dyn Fn(&Header, &Row) -> bool| {
            assert_eq!(stacks(flags).weight(""), self.period(is_wanted), "{flags}");
        };
        let hostile = shlex::try_quote(HOSTILE).unwrap();
        check("--since 2026-03-02T00:00Z", &|it, _| it.time >= START + 600);
        check(&format!("--since @{} --until 2026-03-02T00:01Z", START + 61), &|it, _| {
            (START + 120..START + 660).contains(&it.time)
        });
        check(&format!("--where host={hostile}"), &|it, _| it.host == HOSTILE);
        check(&format!("--where role={hostile} --where role=back"), &|it, _| {
            [HOSTILE, "back"].contains(&&*role(it))
        });
        check("--where role=", &|it, _| it.tags.is_empty());
        check("--where process=db --where cgroup=/b --where host=host1", &|it, row| {
            (&*it.host, &*row.stack.process, &*row.cgroup) == ("host1", "db", "/b")
        });
        assert_eq!(
            stacks("--by role,process,cgroup,hour").weight("front web /a 2026-03-01T23:00Z;"),
            self.period(|it, row| {
                (&*role(it), &*row.stack.process, &*row.cgroup) == ("front", "web", "/a")
                    && it.time < START + 600
            })
        );

        let report =
            scratch.run(&format!("plumb report -i {store} --no-children -g none -s sym -n"));
        let (lost, taken) = (self.0.len() as f64, self.period(|_, _| true) as f64 / 1000.0);
        super::assert_has(
            &report.stderr,
            &format!("lost {lost} samples ({:.2}%)", 100.0 * lost / (lost + taken)),
        );
        let in_kernel = self.period(|_, row| leaf(row) == "sys_read") / 1000;
        super::assert_has(&report.stdout, &format!(" {in_kernel}  [k] sys_read"));
        scratch.refuses(
            &format!("plumb report -i {store} --where host=none"),
            "no samples of that time",
        );
    }
}
