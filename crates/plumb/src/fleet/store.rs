//! `plumb store`

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use plumb_fleet::Store;
use plumb_fleet::clickhouse::{Server, Shipper};

use crate::output;

pub const EXAMPLES: &str = "Examples:\n  plumb store create clickhouse://db.example\n  plumb store ship profiles clickhouse://db.example";

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Make the tables in ClickHouse, where they are not there yet
    Create {
        /// clickhouse://HOST[:PORT][/DATABASE], or with TLS clickhouses://; for a cluster, each of its nodes
        #[arg(value_name = "SERVER", required = true)]
        servers: Vec<String>,
        /// Make Distributed tables over this cluster of the servers' remote_servers
        #[arg(long, value_name = "NAME")]
        cluster: Option<String>,
        /// Print the statements for one node, and run none
        #[arg(long)]
        print: bool,
    },
    /// Send the profiles of a local store that a server lacks
    Ship {
        #[arg(value_name = "DIR")]
        store: PathBuf,
        server: String,
    },
}

pub fn run(arguments: Arguments) -> Result<()> {
    match arguments.action {
        Action::Create { servers, cluster, print } => {
            let servers =
                servers.iter().map(|it| Server::new(it)).collect::<Result<Vec<_>, _>>()?;
            if print {
                return output::print(servers[0].schema(cluster.as_deref())?.join(";\n") + ";\n");
            }
            for server in &servers {
                let failure = || format!("cannot make the tables on {}", server.name);
                server.create(cluster.as_deref()).with_context(failure)?;
            }
            let advice = if cluster.is_some() { "; name each node of the cluster" } else { "" };
            let failure = || format!("the tables of {} are not ready{advice}", servers[0].name);
            servers[0].check().with_context(failure)
        }
        Action::Ship { store: path, server } => {
            let mut shipper = Shipper::new(Server::new(&server)?);
            path.read_dir().with_context(|| format!("cannot read {}", path.display()))?;
            let store = Store::at(&path).with_context(|| {
                format!("{} is not a store; name the --store of `plumb collect`", path.display())
            })?;
            let bar = output::count_bar("profiles", 0);
            let shipped = store.ship(&mut shipper, |total| output::advance(&bar, total));
            drop(bar);
            let (count, warnings) = shipped.with_context(|| format!("cannot ship to {server}"))?;
            output::warn(warnings);
            output::say(format_args!("shipped {count} profile(s)"));
            Ok(())
        }
    }
}
