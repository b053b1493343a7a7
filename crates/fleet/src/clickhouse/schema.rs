//! The tables.

use plumb_model::text::is_plain_name;

use super::Server;
use crate::Error;

pub(super) struct Table {
    pub name: &'static str,
    columns: &'static str,
    engine: &'static str,
    order: &'static str,
    shard: &'static str,
}

pub(super) const BATCHES: Table = Table {
    name: "batches",
    columns: "day Date, time DateTime, host String, tag_names Array(String), tag_values Array(String), \
              delivery UInt64, id UInt64, seconds UInt32, samples UInt64, lost UInt64, sent UInt64, version UInt8",
    engine: "MergeTree",
    order: "(time, host)",
    shard: "cityHash64(host)",
};
pub(super) const SAMPLES: Table = Table {
    name: "samples",
    columns: "day Date, time DateTime, host String, tag_names Array(String), tag_values Array(String), \
              delivery UInt64, process String, cgroup String, stack_id UInt64, samples UInt64, period UInt64",
    ..BATCHES
};
pub(super) const STACKS: Table = Table {
    name: "stacks",
    columns: "day Date, id UInt64, event String, unit String, process String, stack_end String, \
              functions Array(String), objects Array(String), kernel Array(UInt8)",
    engine: "ReplacingMergeTree",
    order: "id",
    shard: "id",
};
const TABLES: [Table; 3] = [BATCHES, SAMPLES, STACKS];

impl Table {
    pub fn column_names(&self) -> String {
        let names = self.columns.split(", ").filter_map(|column| column.split(' ').next());
        names.collect::<Vec<_>>().join(", ")
    }
}

impl Server {
    /// The statements for one node. With a cluster, the tables are Distributed over local ones.
    pub fn schema(&self, cluster: Option<&str>) -> Result<Vec<String>, Error> {
        if cluster.is_some_and(|name| !is_plain_name(name)) {
            let advice = "a cluster's name has letters, digits, dots, dashes and underscores";
            return Err(Error::Refused(advice.to_owned()));
        }
        let database = &self.database;
        let mut statements = vec![format!("CREATE DATABASE IF NOT EXISTS `{database}`")];
        for Table { name, columns, engine, order, shard } in TABLES {
            let create = |name: &str, engine: String| {
                format!(
                    "CREATE TABLE IF NOT EXISTS {} ({columns}) ENGINE = {engine}",
                    self.table(name)
                )
            };
            let local = cluster.map_or(name.to_owned(), |_| format!("{name}_local"));
            statements
                .push(create(&local, format!("{engine}() PARTITION BY day ORDER BY {order}")));
            statements.extend(cluster.map(|cluster| {
                create(name, format!("Distributed('{cluster}', '{database}', '{local}', {shard})"))
            }));
        }
        Ok(statements)
    }

    /// It changes no table that is there.
    pub fn create(&self, cluster: Option<&str>) -> Result<(), Error> {
        let statements = self.schema(cluster)?;
        let is_true = |sql: String| self.ask(&sql).map(|answer| answer.trim_ascii() != b"0");
        if let Some(cluster) = cluster
            && !is_true(format!("SELECT count() FROM system.clusters WHERE cluster = '{cluster}'"))?
        {
            let advice =
                format!("it knows no cluster {cluster}; see remote_servers in its settings");
            return Err(Error::Refused(advice));
        }
        let of_other_kind = format!(
            "SELECT count() FROM system.tables WHERE database = '{}' AND name = '{}' AND engine {} 'Distributed'",
            self.database,
            SAMPLES.name,
            if cluster.is_some() { "!=" } else { "=" }
        );
        if is_true(of_other_kind)? {
            let kind = if cluster.is_some() { "a single node" } else { "a cluster" };
            return Err(Error::Refused(format!(
                "its tables are for {kind}; name another database"
            )));
        }
        statements.iter().try_for_each(|statement| self.ask(statement).map(drop))
    }

    /// Fails unless every shard has every column.
    pub fn check(&self) -> Result<(), Error> {
        TABLES.iter().try_for_each(|table| {
            let (columns, name) = (table.column_names(), self.table(table.name));
            self.ask(&format!("SELECT {columns} FROM {name} WHERE day = toDate(0)")).map(drop)
        })
    }
}
