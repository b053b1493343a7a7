//! Where the recorded kernel's symbols come from.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use hashbrown::HashSet;
use plumb_model::{BuildId, Cursor, Endian};

use crate::bytes::Bytes;
use crate::debuginfod::Artifact;
use crate::elf_symbols;
use crate::image::Image;
use crate::kallsyms::{Kallsyms, Line};
use crate::kcore::Kcore;
use crate::objects::Environment;
use crate::table::SymbolTable;

/// What recordings call the kernel proper.
pub const KERNEL_NAME: &str = "[kernel.kallsyms]";

const PROC_KALLSYMS: &str = "/proc/kallsyms";

pub fn running_kernel_build_id() -> Option<BuildId> {
    const GNU_BUILD_ID: u32 = 3;
    let notes = fs::read("/sys/kernel/notes").ok()?;
    let mut notes = Cursor::new(&notes, Endian::default());
    loop {
        let (name_len, len, kind) = (notes.u32().ok()?, notes.u32().ok()?, notes.u32().ok()?);
        let name = notes.bytes(u64::from(name_len).next_multiple_of(4)).ok()?;
        let value = notes.bytes(u64::from(len).next_multiple_of(4)).ok()?;
        if kind == GNU_BUILD_ID && name == b"GNU\0" {
            return BuildId::new(&value[..len as usize]);
        }
    }
}

/// The name and address of the symbol that starts the running kernel's code, unless it is hidden.
pub fn running_kernel_text() -> Option<(&'static str, u64)> {
    // Reading all of the file takes a tenth of a second, and these come early.
    let lines = BufReader::new(File::open(PROC_KALLSYMS).ok()?).split(b'\n').map_while(Result::ok);
    let found = lines.into_iter().find_map(|line| {
        let line = Line::parse(&line)?;
        let name = ["_text", "_stext"].into_iter().find(|name| name.as_bytes() == line.name)?;
        Some((name, line.address))
    });
    found.filter(|(_, address)| *address != 0)
}

/// A symbol whose recorded address shows how far the kernel was moved at boot.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Anchor {
    pub name: String,
    pub address: u64,
    /// The length of the kernel's mapping.
    pub len: u64,
}

impl Anchor {
    /// What to add to a recorded address to get one in a table that has the anchor at `address`.
    fn shift_to(&self, address: Option<u64>) -> u64 {
        address
            .filter(|_| self.address != 0)
            .map_or(0, |address| address.wrapping_sub(self.address))
    }
}

/// The symbol sources of one recording's kernel, which its modules share.
#[derive(Default)]
pub(crate) struct Kernel {
    pub anchor: OnceLock<Anchor>,
    kallsyms: OnceLock<Option<Kallsyms>>,
    /// Why the running kernel's could not be read.
    fault_of_kallsyms: OnceLock<String>,
    vmlinux: OnceLock<Option<(Arc<Image>, u64)>>,
    kcore: OnceLock<Result<(Kcore, u64), String>>,
    shared_table: OnceLock<(SymbolTable, u64)>,
    running_addresses: OnceLock<HashSet<(u64, Vec<u8>)>>,
}

impl Kernel {
    /// The table, and what to add to a recorded address to look it up there.
    pub fn table(&self, environment: &Environment) -> (SymbolTable, u64) {
        let from_kallsyms = || {
            let kallsyms = self.kallsyms(environment)?;
            Some((kallsyms.kernel_table(), self.shift(|name| kallsyms.address_of(name))))
        };
        let from_vmlinux = || {
            let (image, shift) = self.vmlinux(environment)?;
            Some((elf_symbols::load(image, None, None), *shift))
        };
        let options = &environment.options;
        let found = match options.vmlinux.is_some() && options.kallsyms.is_none() {
            true => from_vmlinux().or_else(from_kallsyms),
            false => from_kallsyms().or_else(from_vmlinux),
        };
        found.unwrap_or_else(|| {
            let cause = match environment.is_running_kernel() {
                _ if options.kallsyms.is_some() => "--kallsyms does not name any",
                true => self.fault_of_kallsyms.get().map_or(
                    "kernel.kptr_restrict or perf_event_paranoid hides its addresses from this user",
                    String::as_str,
                ),
                false => {
                    "it is not the running kernel; name its symbols with --kallsyms or --vmlinux"
                }
            };
            environment.note_unnamed(KERNEL_NAME, cause);
            Default::default()
        })
    }

    /// The same, for naming what modules call.
    pub fn shared_table(&self, environment: &Environment) -> &(SymbolTable, u64) {
        self.shared_table.get_or_init(|| self.table(environment))
    }

    /// The kernel's memory, and what to add to a recorded address to look it up there.
    pub fn kcore(&self, environment: &Environment) -> Result<&(Kcore, u64), String> {
        let open = |path: PathBuf| {
            Kcore::open(&path)
                .map_err(|cause| format!("{} cannot be read: {cause}", path.display()))
        };
        let find = || match &environment.options.kcore {
            Some(copy) => Ok((open(copy.clone())?, 0)),
            None if environment.is_running_kernel() => {
                let kcore = open(Kcore::RUNNING.into())?;
                let (name, address) =
                    running_kernel_text().ok_or("the kernel hides its addresses from this user")?;
                let is_comparable = self.anchor.get().is_none_or(|anchor| anchor.name == name);
                let address_of = |anchor: &str| match is_comparable {
                    true => Some(address),
                    false => Kallsyms::new(fs::read(PROC_KALLSYMS).ok()?)?.address_of(anchor),
                };
                Ok((kcore, self.shift(address_of)))
            }
            None => Err("it is not the running kernel".to_owned()),
        };
        self.kcore.get_or_init(find).as_ref().map_err(String::clone)
    }

    /// Whether the running kernel has this function of a module, or generated one, at `address`.
    pub fn is_loaded_at(&self, name: &str, address: u64) -> bool {
        let read = || {
            let text = fs::read(PROC_KALLSYMS).unwrap_or_default();
            let of_modules = text.split(|byte| *byte == b'\n').filter(|line| line.ends_with(b"]"));
            let lines = of_modules.filter_map(Line::parse);
            lines.map(|line| (line.address, line.name.to_vec())).collect()
        };
        self.running_addresses.get_or_init(read).contains(&(address, name.as_bytes().to_vec()))
    }

    pub fn module_table(
        &self,
        environment: &Environment,
        name: &str,
        range: Range<u64>,
    ) -> SymbolTable {
        // After another boot a module is elsewhere, and not by the kernel's own shift.
        let same_boot = |kallsyms: &&Kallsyms| self.shift(|name| kallsyms.address_of(name)) == 0;
        let kallsyms = self.kallsyms(environment).filter(same_boot);
        kallsyms.map(|kallsyms| kallsyms.module_table(name, range)).unwrap_or_default()
    }

    /// The kernel's ELF file, and what to add to a recorded address to look it up there.
    pub fn vmlinux(&self, environment: &Environment) -> Option<&(Arc<Image>, u64)> {
        let find = || {
            let image = find_vmlinux(environment)?;
            let shift = self.shift(|name| elf_symbols::address_of(&image, name));
            Some((Arc::new(image), shift))
        };
        self.vmlinux.get_or_init(find).as_ref()
    }

    pub fn recorded_address_of(&self, environment: &Environment, name: &str) -> Option<u64> {
        let Some(kallsyms) = self.kallsyms(environment) else {
            let (image, shift) = self.vmlinux(environment)?;
            return Some(elf_symbols::address_of(image, name)?.wrapping_sub(*shift));
        };
        Some(kallsyms.address_of(name)?.wrapping_sub(self.shift(|name| kallsyms.address_of(name))))
    }

    pub fn kallsyms_text(&self, environment: &Environment) -> Option<Bytes> {
        Some(Bytes::new(self.kallsyms(environment)?.text.clone()))
    }

    fn shift(&self, address_of: impl Fn(&str) -> Option<u64>) -> u64 {
        self.anchor.get().map_or(0, |anchor| anchor.shift_to(address_of(&anchor.name)))
    }

    fn kallsyms(&self, environment: &Environment) -> Option<&Kallsyms> {
        let read = |path: &PathBuf| Kallsyms::new(fs::read(path).ok()?);
        let find = || {
            if let Some(path) = &environment.options.kallsyms {
                let given = read(path);
                let fault = match &given {
                    None => "has no `address type name` lines with addresses",
                    Some(list) if list.address_of("_etext").is_none() => {
                        "lacks _etext, so it is cut short or filtered, and some names may be wrong"
                    }
                    Some(_) => return given,
                };
                environment.note(format!("{} {fault}", path.display()));
                return given;
            }
            let cached = || {
                read(
                    &environment.cache_directory(&environment.kernel_build_id()?)?.join("kallsyms"),
                )
            };
            Kallsyms::new(environment.recording().kallsyms.clone())
                .or_else(|| self.running_kallsyms(environment))
                .or_else(cached)
        };
        self.kallsyms.get_or_init(find).as_ref()
    }

    fn running_kallsyms(&self, environment: &Environment) -> Option<Kallsyms> {
        let read = || {
            // The file states no size, and growing a buffer to it would touch thrice the memory.
            let mut text = Vec::with_capacity(16 << 20);
            if let Err(cause) =
                File::open(PROC_KALLSYMS).and_then(|mut it| it.read_to_end(&mut text))
            {
                let _ =
                    self.fault_of_kallsyms.set(format!("{PROC_KALLSYMS} cannot be read: {cause}"));
                return None;
            }
            Kallsyms::new(text)
        };
        if environment.is_running_kernel() {
            return read();
        }
        if environment.kernel_build_id().is_some()
            || environment.recording().machine.os_release.is_some()
        {
            return None;
        }
        // A file that lost its header is still known by the exact place and size of its kernel.
        let anchor = self.anchor.get()?;
        let kallsyms = read()?;
        let end = Some(anchor.address.wrapping_add(anchor.len));
        let ends_alike = ["_etext", "_edata"].iter().any(|name| kallsyms.address_of(name) == end);
        (kallsyms.address_of(&anchor.name) == Some(anchor.address) && ends_alike)
            .then_some(kallsyms)
    }
}

/// Where distributions and builds put the ELF file of a kernel.
pub fn vmlinux_places(release: &str) -> [PathBuf; 4] {
    [
        format!("/usr/lib/debug/boot/vmlinux-{release}"),
        format!("/usr/lib/debug/lib/modules/{release}/vmlinux"),
        format!("/lib/modules/{release}/build/vmlinux"),
        format!("/boot/vmlinux-{release}"),
    ]
    .map(PathBuf::from)
}

fn find_vmlinux(environment: &Environment) -> Option<Image> {
    let wanted = environment.kernel_build_id();
    if let Some(path) = &environment.options.vmlinux {
        let found = environment.open_matching(path, wanted);
        return found
            .map_err(|cause| environment.note(format!("not using {}: {cause}", path.display())))
            .ok();
    }
    let wanted = wanted?;
    let release = environment.recording().machine.os_release.clone().unwrap_or_default();
    let places = vmlinux_places(&release).into_iter().chain(["/vmlinux".into()]);
    let places = places.map(|place| environment.in_root(&place));
    places
        .chain(environment.debug_files_by_id(&wanted))
        .find_map(|path| environment.open_matching(&path, Some(wanted)).ok())
        .or_else(|| environment.download(wanted, Artifact::DebugInfo, "vmlinux"))
}
