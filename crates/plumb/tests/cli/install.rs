//! The links, the Debian package, and the shape of the workspace.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use crate::support::{PLUMB, Scratch, assert_has};

#[test]
fn links_are_made_once_and_replace_nothing() {
    let scratch = Scratch::new();
    assert_has(&scratch.run("plumb install-links new/bin").stderr, "put it first in PATH");
    assert_has(
        &scratch.run("PATH=$PWD/new/bin:$PATH plumb install-links new/bin").stderr,
        "now run plumb",
    );
    assert_has(&scratch.run("new/bin/perf --version").stdout, "perf version");
    scratch.refuses("mkdir used; touch used/strace; plumb install-links used", "is there already");
    assert_eq!(scratch.run("ls used").stdout, "strace\n");
}

#[test]
fn the_debian_package_has_pages_completions_and_the_unit() {
    needs!("dpkg-shlibdeps");
    let scratch = Scratch::new();
    let listing = scratch.run(&format!(
        "deb=$(PLUMB_PACKAGES=$PWD $WORKLOADS/../scripts/build-deb {PLUMB})
        dpkg-deb --extract $deb root; root/usr/bin/plumb --version; dpkg-deb --field $deb Depends; find root"
    ));
    for part in [
        "plumb 0.",
        "libc6",
        "man1/plumb-record.1.gz",
        "completions/plumb",
        "plumb.service",
        "daemon.conf",
    ] {
        assert_has(&listing.stdout, part);
    }
}

#[test]
fn each_crate_depends_only_on_its_own_row_and_those_below() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let page = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let table = page.lines().skip_while(|it| !it.starts_with("|---")).skip(1);
    let (mut rows, mut row_of) = (Vec::new(), BTreeMap::new());
    for line in table.take_while(|line| line.starts_with('|')) {
        let cells: Vec<_> = line.split('|').collect();
        rows.push(cells[1]);
        rows.dedup();
        row_of.extend(cells[2].split('`').skip(1).step_by(2).map(|name| (name, rows.len())));
    }
    for directory in fs::read_dir(root.join("crates")).unwrap().flatten() {
        let name = directory.file_name().into_string().unwrap();
        let manifest = fs::read_to_string(directory.path().join("Cargo.toml")).unwrap();
        let own = if name == "bench" { 0 } else { row_of[&*name] };
        for used in
            manifest.lines().filter_map(|it| it.strip_prefix("plumb-")?.split(['.', ' ']).next())
        {
            assert!(row_of[used] >= own, "{name} depends on {used}, which is above it");
        }
    }
}
