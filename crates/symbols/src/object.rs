//! One mapped thing: a file, the kernel, a module, or plain memory.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use hashbrown::HashMap;
use plumb_model::record::{FileIdentity, Mmap};
use plumb_model::text::{base_name, printable};
use plumb_model::{BuildId, Wait};

use crate::bytes::Bytes;
use crate::code::Slot;
use crate::debuginfod::Artifact;
use crate::dwarf::{DebugInfo, SourceFrame};
use crate::go::GoTable;
use crate::image::Image;
use crate::imported::ImportedObject;
use crate::jitdump::JitDump;
use crate::kernel::Anchor;
use crate::objects::{Environment, lock};
use crate::search::path_of;
use crate::table::{Binding, Extent, Symbol, SymbolTable, TableBuilder};
use crate::{elf_symbols, perf_map};

/// Functions whose first instruction is used as a return address, though nothing called from there.
const TRAMPOLINES: [&str; 4] =
    ["__restore_rt", "__kernel_rt_sigreturn", "__start_context", "__startcontext"];

/// What a mapping says about which file it is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileId {
    BuildId(BuildId),
    /// Zeros if it says nothing.
    Inode {
        device: u64,
        inode: u64,
    },
}

impl FileId {
    pub(crate) const UNSTATED: Self = Self::Inode { device: 0, inode: 0 };

    pub fn of(mmap: &Mmap<'_>) -> Self {
        match mmap.identity {
            FileIdentity::BuildId(Some(id)) => Self::BuildId(id),
            FileIdentity::Inode { major, minor, inode, .. } => {
                Self::Inode { device: u64::from(major) << 32 | u64::from(minor), inode }
            }
            _ => Self::UNSTATED,
        }
    }

    /// The device and inode, or zeros.
    pub(crate) fn numbers(self) -> (u64, u64) {
        if let Self::Inode { device, inode } = self { (device, inode) } else { (0, 0) }
    }
}

/// What kind of thing an object is. Addresses in it are file offsets unless noted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    File(FileId),
    Vdso,
    /// Addresses are as recorded.
    Kernel(Anchor),
    Module {
        start: u64,
        len: u64,
    },
    /// One function that the kernel generated, named by the object's path.
    Generated {
        start: u64,
        len: u64,
    },
    /// Anonymous code of one process, which its perf map names. Addresses are as recorded.
    Jit {
        pid: i32,
        /// When its program started, on the samples' clock; zero if that is not known.
        started: u64,
    },
    /// The code that a JIT logged.
    JitDump(FileId),
    /// A virtual machine's kernel, or a module of it. Addresses are as recorded.
    Guest {
        is_module: bool,
    },
    /// Code that another tool's file names. Addresses stand for its places.
    Imported(u32),
    /// Anything else that has no symbols.
    Memory,
}

/// What an address is part of.
#[derive(Clone, Debug, Default)]
pub struct Location {
    /// With the distance from its start to the address.
    pub symbol: Option<(Symbol, u64)>,
    /// The address of the instruction that was running, for [`Object::source_frames`].
    pub instruction: u64,
}

/// How an address in the object becomes one in its symbol table.
#[derive(Clone, Copy)]
pub(crate) enum Addressing {
    ThroughSegments,
    Shifted(u64),
}

pub struct Object {
    pub path: Vec<u8>,
    /// The path, safe to print.
    pub name: Arc<str>,
    /// The name that reports use.
    pub short_name: Arc<str>,
    pub origin: Origin,
    pub(crate) environment: Arc<Environment>,
    /// On the samples' clock; zero for before the recording.
    pub first_mapped: OnceLock<u64>,
    image: OnceLock<io::Result<Arc<Image>>>,
    local_debug_file: OnceLock<Option<Image>>,
    downloaded_debug_file: OnceLock<Option<Image>>,
    go_table: OnceLock<Option<GoTable>>,
    jitdump: OnceLock<Option<JitDump>>,
    symbols: OnceLock<(SymbolTable, Addressing)>,
    debug_info: OnceLock<Option<(Mutex<DebugInfo>, Addressing)>>,
    imported: Option<ImportedObject>,
    pub(crate) slots: OnceLock<HashMap<u64, Slot>>,
}

impl Object {
    pub(crate) fn new(path: &[u8], origin: Origin, environment: Arc<Environment>) -> Self {
        let name = printable(path);
        let short_name = match &origin {
            Origin::Jit { pid, .. } => format!("[JIT] tid {pid}"),
            Origin::Generated { .. } => name.clone(),
            Origin::Module { .. } if !name.starts_with('[') => {
                let file = base_name(&name);
                format!(
                    "[{}]",
                    file.split_once(".ko").map_or(file, |(stem, _)| stem).replace('-', "_")
                )
            }
            _ => base_name(&name).to_owned(),
        };
        if let Origin::Kernel(anchor) = &origin {
            environment.kernel.anchor.get_or_init(|| anchor.clone());
        }
        Self {
            imported: ImportedObject::new(&origin, &environment),
            path: path.to_vec(),
            name: name.into(),
            short_name: short_name.into(),
            origin,
            environment,
            first_mapped: OnceLock::new(),
            image: OnceLock::new(),
            local_debug_file: OnceLock::new(),
            downloaded_debug_file: OnceLock::new(),
            go_table: OnceLock::new(),
            jitdump: OnceLock::new(),
            symbols: OnceLock::new(),
            debug_info: OnceLock::new(),
            slots: OnceLock::new(),
        }
    }

    /// The same object with nothing loaded, for a perf map that may have grown.
    pub fn afresh(&self) -> Self {
        Self::new(&self.path, self.origin.clone(), Arc::clone(&self.environment))
    }

    pub fn is_in_kernel(&self) -> bool {
        matches!(self.origin, Origin::Kernel(_) | Origin::Module { .. } | Origin::Generated { .. })
    }

    /// An address in it as stacks show it: for kernel code as recorded, else as it is.
    pub fn shown_address(&self, address: u64) -> u64 {
        match self.origin {
            Origin::Module { start, .. } | Origin::Generated { start, .. } => {
                start.wrapping_add(address)
            }
            _ => self.written_address(address),
        }
    }

    /// The same as `address`, unless that stands for a place in another tool's file.
    #[inline]
    pub fn written_address(&self, address: u64) -> u64 {
        self.imported.as_ref().map_or(address, |imported| imported.address(address))
    }

    pub fn is_imported(&self) -> bool {
        self.imported.is_some()
    }

    /// Whether there should be an [`Object::image`].
    pub fn is_backed_by_file(&self) -> bool {
        matches!(self.origin, Origin::File(_) | Origin::Vdso)
    }

    /// The build id that the recording gives it.
    pub fn recorded_build_id(&self) -> Option<BuildId> {
        match self.origin {
            Origin::File(FileId::BuildId(id)) => Some(id),
            _ => self.environment.recorded_build_id(&self.path),
        }
    }

    /// The recorded build id, or else that of the file or kernel that is known to be the recorded one.
    pub fn build_id(&self) -> Option<BuildId> {
        self.recorded_build_id().or_else(|| match self.origin {
            Origin::Kernel(_) => {
                crate::running_kernel_build_id().filter(|_| self.environment.is_running_kernel())
            }
            _ => self.image()?.build_id,
        })
    }

    /// Whether it is in the recording's table of build ids, as the files that were sampled are.
    pub fn is_listed(&self) -> bool {
        self.environment.recorded_build_id(&self.path).is_some()
    }

    /// The file that was mapped, if it can be found. It stays usable if it is then deleted.
    pub fn image(&self) -> Option<&Arc<Image>> {
        self.find_image().as_ref().ok()
    }

    /// Like [`Object::image`], for a caller whose result suffers without it.
    pub fn required_image(&self) -> Option<&Arc<Image>> {
        let found = self.find_image().as_ref();
        found.map_err(|cause| self.environment.note_unnamed(&self.name, cause)).ok()
    }

    /// Why there is no [`Object::image`].
    pub fn image_error(&self) -> Option<&io::Error> {
        self.find_image().as_ref().err()
    }

    /// Why there is no perf map for the code of a JIT.
    pub fn perf_map_error(&self) -> Option<io::Error> {
        self.perf_map().err()
    }

    /// Whether it, or its debug file, lists local functions too.
    pub fn has_all_symbols(&self) -> bool {
        self.image().is_some_and(|image| image.has_section(".symtab"))
            || self.debug_file().is_some()
    }

    /// The cause of the wait that it stands for, in a wall-clock recording.
    pub fn wait(&self) -> Option<Wait> {
        if let Origin::Generated { start, .. } = self.origin { Wait::at(start) } else { None }
    }

    pub fn go_table(&self) -> Option<&GoTable> {
        self.go_table.get_or_init(|| GoTable::load(self.image()?)).as_ref()
    }

    pub fn jitdump(&self) -> Option<&JitDump> {
        let (environment, &Origin::JitDump(id)) = (&self.environment, &self.origin) else {
            return None;
        };
        let load = || {
            let held = environment.options.held.jitdump(&self.path, id);
            let bytes = Bytes::open(&environment.find_jit_file(&self.path, id, held)?)?;
            JitDump::parse(bytes).map_err(io::Error::other)
        };
        let note = |cause| environment.note_unnamed(&self.name, cause);
        self.jitdump.get_or_init(|| load().map_err(note).ok()).as_ref()
    }

    pub(crate) fn perf_map(&self) -> io::Result<Bytes> {
        let (environment, &Origin::Jit { pid, started }) = (&self.environment, &self.origin) else {
            return Err(io::ErrorKind::NotFound.into());
        };
        let held = environment.options.held.perf_map(pid);
        let path = environment.find_jit_file(&self.path, FileId::UNSTATED, held)?;
        // Anyone can write to that directory, and a link there could lead to any file.
        let file = path.symlink_metadata()?;
        match environment.time_of_day(started).filter(|_| started != 0) {
            _ if file.is_symlink() => Err(io::Error::other("it is a link")),
            Some(started) if file.modified()? + Duration::from_secs(1) < started => {
                Err(io::Error::other("it was left by an earlier process with that pid"))
            }
            _ => Bytes::open(&path),
        }
    }

    /// The file that holds what was stripped from the image.
    pub fn debug_file(&self) -> Option<&Image> {
        let download = || {
            let image = self.image().filter(|image| !image.has_section(".debug_info"))?;
            self.environment.download(image.build_id?, Artifact::DebugInfo, &self.short_name)
        };
        self.local_debug_file()
            .or_else(|| self.downloaded_debug_file.get_or_init(download).as_ref())
    }

    pub(crate) fn local_debug_file(&self) -> Option<&Image> {
        let find = || {
            let image = self.image().filter(|image| !image.has_section(".debug_info"))?;
            self.environment.find_debug_file(image, path_of(&self.path))
        };
        self.local_debug_file.get_or_init(find).as_ref()
    }

    /// Loads the symbol table now, instead of at the first look-up.
    pub fn load_symbols(&self) {
        self.symbols();
    }

    /// Likewise for what [`Object::source_frames`] needs first.
    pub fn load_lines(&self) {
        if let Some((debug_info, _)) = self.debug_info.get_or_init(|| self.load_debug_info()) {
            lock(debug_info).prepare();
        }
    }

    /// Finds the symbol for an address. A return address belongs to the call before it.
    pub fn locate(&self, address: u64, is_return_address: bool) -> Location {
        let here = self.symbol_at(address);
        let is_first_instruction = |accept: &dyn Fn(&str) -> bool| {
            here.as_ref().is_some_and(|(symbol, offset)| *offset == 0 && accept(&symbol.name))
        };
        let is_exact = !is_return_address
            || self.is_imported()
            || match self.is_in_kernel() {
                // The kernel does not mark interrupted frames. Between its functions lies padding,
                // so a call never returns to the start of one.
                true => is_first_instruction(&|name| !name.starts_with("__pfx_")),
                false => is_first_instruction(&|name| TRAMPOLINES.contains(&name)),
            };
        if is_exact {
            return Location { symbol: here, instruction: address };
        }
        let instruction = address.wrapping_sub(1);
        let symbol = match here {
            Some((_, 1..)) => here,
            _ => self.symbol_at(instruction).map(|(symbol, offset)| (symbol, offset + 1)),
        };
        Location { symbol, instruction }
    }

    /// The variable at an address, and the distance from its start.
    pub fn locate_data(&self, address: u64) -> Option<(Symbol, u64)> {
        match self.symbols() {
            (table, Addressing::ThroughSegments) => {
                table.find_with_offset(self.image()?.address_of_data(address)?)
            }
            _ => self.symbol_at(address),
        }
    }

    /// An address that [`Object::locate`] gives the same symbol, and that most of the symbol's
    /// addresses share. It does not wait for the kernel's symbols, which are slow to load.
    #[inline]
    pub fn representative(&self, address: u64) -> u64 {
        let start = || {
            if let Some(imported) = &self.imported {
                return imported.representative(address);
            }
            let (table, addressing) =
                if self.is_in_kernel() { self.symbols.get()? } else { self.symbols() };
            let translated = self.translate(address, *addressing)?;
            let start = table.start_of(translated)?;
            let representative = address.checked_sub(translated - start)?;
            (self.translate(representative, *addressing) == Some(start)).then_some(representative)
        };
        start().unwrap_or(address)
    }

    /// The source lines of an instruction: its inlined calls from the innermost, then its function.
    pub fn source_frames(&self, instruction: u64) -> Vec<SourceFrame> {
        if let Some(imported) = &self.imported {
            return imported.source_frames(instruction);
        }
        let frames = || {
            let (debug_info, addressing) =
                self.debug_info.get_or_init(|| self.load_debug_info()).as_ref()?;
            let address = self.translate(instruction, *addressing)?;
            Some(lock(debug_info).frames(address, &self.environment))
        };
        let from_go = || self.go_table()?.line(self.image()?.address_of(instruction)?);
        frames().filter(|frames| !frames.is_empty()).unwrap_or_else(|| Vec::from_iter(from_go()))
    }

    fn find_image(&self) -> &io::Result<Arc<Image>> {
        let (environment, wanted) = (&self.environment, || self.recorded_build_id());
        let find = || {
            environment.find_binary(path_of(&self.path), wanted()).or_else(|cause| {
                let download =
                    |id| environment.download(id, Artifact::Executable, &self.short_name);
                wanted().and_then(download).ok_or(cause)
            })
        };
        let copy = |id| {
            let FileId::Inode { .. } = id else { return None };
            Image::open(&environment.unidentified_directory(&self.path, id)?.join("elf")).ok()
        };
        self.image.get_or_init(|| match self.origin {
            Origin::Vdso => environment.find_vdso(wanted()).map(Arc::new),
            Origin::File(id) => match environment.options.held.image(&self.path, id) {
                Some(held) => self.unless_rewritten(held),
                None => match copy(id) {
                    Some(copy) => Ok(Arc::new(copy)),
                    None => self.unless_rewritten(Arc::new(find()?)),
                },
            },
            Origin::Module { .. } => find().map(Arc::new),
            _ => Err(io::Error::other("it is not a file")),
        })
    }

    /// A file that is written over keeps its inode, so without a build id only its time tells.
    pub(crate) fn unless_rewritten(&self, image: Arc<Image>) -> io::Result<Arc<Image>> {
        // The time of a mapping that the ptrace sampler found is that of the tick before.
        const SLACK: Duration = Duration::from_millis(5);
        let is_rewritten = || {
            let Origin::File(FileId::Inode { inode, .. }) = self.origin else { return None };
            let mapped = self.environment.time_of_day(*self.first_mapped.get()?)?;
            let file = image.path.metadata().ok().filter(|file| file.ino() == inode)?;
            Some(file.modified().ok()? > mapped + SLACK)
        };
        let is_trusted = image.build_id.is_some() || self.environment.options.symfs.is_some();
        match !is_trusted && is_rewritten() == Some(true) {
            true => Err(io::Error::other(
                "it changed after it was mapped, and has no build id to check it by",
            )),
            false => Ok(image),
        }
    }

    pub(crate) fn symbol_at(&self, address: u64) -> Option<(Symbol, u64)> {
        if let Some(imported) = &self.imported {
            return imported.symbol(address);
        }
        let (table, addressing) = self.symbols();
        table.find_with_offset(self.translate(address, *addressing)?)
    }

    /// Another tool tells where a file was loaded, and not which part of it was mapped where.
    fn file_addressing(&self) -> Addressing {
        match self.environment.recording().imported.as_ref().and_then(|_| self.image()) {
            Some(image) => Addressing::Shifted(image.load_address()),
            None => Addressing::ThroughSegments,
        }
    }

    fn translate(&self, address: u64, addressing: Addressing) -> Option<u64> {
        match addressing {
            Addressing::ThroughSegments => self.image()?.address_of(address),
            Addressing::Shifted(shift) => Some(address.wrapping_add(shift)),
        }
    }

    pub(crate) fn symbols(&self) -> &(SymbolTable, Addressing) {
        let environment = &self.environment;
        let from_file = || {
            let Some(image) = self.required_image() else { return SymbolTable::default() };
            let has_names = image.has_section(".symtab");
            let debug_file = if has_names { self.local_debug_file() } else { self.debug_file() };
            elf_symbols::load(image, debug_file, self.go_table())
        };
        self.symbols.get_or_init(|| match self.origin {
            Origin::File(_) | Origin::Vdso => (from_file(), self.file_addressing()),
            Origin::Kernel(_) => {
                let (table, shift) = environment.kernel.table(environment);
                (table, Addressing::Shifted(shift))
            }
            Origin::Module { start, len } => {
                let range = start..start.saturating_add(len);
                match environment.kernel.module_table(environment, &self.short_name, range) {
                    table if table.is_empty() => (from_file(), Addressing::Shifted(0)),
                    table => (table, Addressing::Shifted(start)),
                }
            }
            Origin::Generated { len, .. } => {
                let mut table = TableBuilder::default();
                table.add(0, Extent::Sized(len), Binding::Global, &self.path);
                (table.build(), Addressing::Shifted(0))
            }
            Origin::Jit { .. } => {
                let text =
                    self.perf_map().map_err(|cause| environment.note_unnamed(&self.name, cause));
                (text.map(|text| perf_map::load(&text)).unwrap_or_default(), Addressing::Shifted(0))
            }
            Origin::JitDump(_) => {
                (self.jitdump().map(JitDump::symbols).unwrap_or_default(), Addressing::Shifted(0))
            }
            Origin::Guest { is_module } => {
                let module = is_module.then_some(&*self.name);
                let table = environment.options.guest.as_ref().map(|guest| guest.table(module));
                (table.unwrap_or_default(), Addressing::Shifted(0))
            }
            Origin::Imported(_) | Origin::Memory => {
                (SymbolTable::default(), Addressing::Shifted(0))
            }
        })
    }

    fn load_debug_info(&self) -> Option<(Mutex<DebugInfo>, Addressing)> {
        let (binary, addressing) = match self.origin {
            Origin::File(_) | Origin::Vdso => (self.image()?, self.file_addressing()),
            Origin::Kernel(_) => {
                let (image, shift) = self.environment.kernel.vmlinux(&self.environment)?;
                (image, Addressing::Shifted(*shift))
            }
            _ => return None,
        };
        let with_dwarf = self.debug_file().unwrap_or(binary);
        Some((Mutex::new(DebugInfo::load(with_dwarf, binary, &self.environment)?), addressing))
    }
}
