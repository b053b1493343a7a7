//! `plumb list --update`

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use plumb_http::{Error, Limits};
use plumb_pmu::{CpuId, Host, LARGEST_TABLE, Vendor, own_table_folder};

use crate::output;

const INTELS: &str = "https://raw.githubusercontent.com/intel/perfmon/main";
const ARMS: &str = "https://raw.githubusercontent.com/ARM-software/data/master/pmu";
const LIMITS: Limits = Limits {
    answer: Some(Duration::from_secs(10)),
    whole: Some(Duration::from_secs(300)),
    bytes: LARGEST_TABLE,
};

/// A path within the folder, and its bytes.
type Table = (String, Vec<u8>);

pub(super) fn run(host: &Host, mirror: &str) -> Result<()> {
    let cpu = host
        .cpu_id()
        .context("this machine does not tell which CPU it has; name it with PERF_CPUID")?;
    let folder =
        own_table_folder().context("there is no home directory; set PLUMB_EVENT_TABLES")?;
    let root = |usual| if mirror.is_empty() { usual } else { mirror.trim_end_matches('/') };
    let (folder, tables) = match cpu.vendor() {
        Vendor::Intel => (folder.join("intel"), intels(&cpu, root(INTELS))?),
        Vendor::Arm => (folder.join("arm"), vec![arms(&cpu, root(ARMS))?]),
        Vendor::Other => bail!(
            "the vendor of {} publishes no table; copy the kernel's tools/perf/pmu-events/arch into {}",
            cpu.0,
            folder.display()
        ),
    };
    // Nothing is replaced until all has come.
    for (name, bytes) in &tables {
        let path = folder.join(name);
        (plumb_sys::files::create_directory(&path.with_file_name(""), 0o777))
            .and_then(|()| output::replace(&path, |out| out.write_all(bytes)))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    output::say(format_args!(
        "stored {} file(s) for {} in {}",
        tables.len(),
        cpu.0,
        folder.display()
    ));
    Ok(())
}

/// `None` if the server does not have it.
fn download(root: &str, name: &str) -> Result<Option<Table>> {
    let read = || -> Result<_, Error> {
        let (size, body) = plumb_http::get(&format!("{root}/{name}"), LIMITS)?;
        let mut bytes = Vec::new();
        output::progress_bar(format!("downloading {name}"), size)
            .wrap_read(body)
            .read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    let bytes = match read() {
        Err(Error::NotFound) => return Ok(None),
        other => {
            other.with_context(|| format!("cannot download {name}; --update=URL names a mirror"))?
        }
    };
    let is_json = || serde_json::from_slice::<serde_json::Value>(&bytes).is_ok();
    ensure!(!name.ends_with(".json") || is_json(), "what the server gave for {name} is not JSON");
    Ok(Some((name.to_owned(), bytes)))
}

fn intels(cpu: &CpuId, root: &str) -> Result<Vec<Table>> {
    let map = download(root, "mapfile.csv")?.context("the server has no mapfile.csv")?;
    let mut tables = Vec::new();
    for (path, _) in cpu.paths_in(&String::from_utf8_lossy(&map.1)) {
        let table = download(root, &path)?;
        output::warn(table.is_none().then(|| format!("the server has no {path}")));
        tables.extend(table);
    }
    ensure!(!tables.is_empty(), "the server has no table for {}", cpu.0);
    tables.push(map);
    Ok(tables)
}

fn arms(cpu: &CpuId, root: &str) -> Result<Table> {
    let advice =
        || format!("plumb cannot find Arm's table for {}; download it from {ARMS} yourself", cpu.0);
    let table = download(root, &format!("{}.json", cpu.arm_table().with_context(advice)?))?;
    table.filter(|(_, bytes)| cpu.is_named_in(bytes)).with_context(advice)
}
