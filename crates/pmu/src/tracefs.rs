//! The kernel's tracepoints.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use plumb_tracefmt::{Abi, Format, TracingData};
use rustix::io::Errno;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use crate::sysfs::names_in;

const MOUNT_POINTS: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];

#[derive(Clone)]
pub struct Tracefs {
    root: PathBuf,
    /// A mount that is attached nowhere, so that nobody else sees it and it ends with plumb.
    _own_mount: Option<Arc<OwnedFd>>,
}

impl Tracefs {
    pub(crate) fn open() -> io::Result<Self> {
        let mounted = MOUNT_POINTS
            .map(PathBuf::from)
            .into_iter()
            .find(|root| fs::read_dir(root.join("events")).is_ok());
        if let Some(root) = mounted {
            return Ok(Self { root, _own_mount: None });
        }
        let mount = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC).and_then(|context| {
            fsconfig_create(&context)?;
            fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())
        });
        let mount = mount.map_err(|cause| {
            let advice = match cause {
                Errno::NOSYS => {
                    "tracefs cannot be read; as root, run `mount -t tracefs nodev /sys/kernel/tracing`"
                }
                Errno::NODEV => "this kernel has no tracefs; it needs CONFIG_FTRACE",
                Errno::PERM | Errno::ACCESS => {
                    "this user can neither read nor mount tracefs; run plumb as root"
                }
                _ => &format!("cannot mount tracefs: {cause}"),
            };
            io::Error::new(cause.kind(), advice)
        })?;
        Ok(Self {
            root: format!("/proc/self/fd/{}", mount.as_raw_fd()).into(),
            _own_mount: Some(Arc::new(mount)),
        })
    }

    /// Where this process, and no other, can open a file of tracefs.
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root.join(relative)
    }

    /// The sorted names, as `system:name`, that match two patterns.
    pub fn matching(&self, system: &str, name: &str) -> Vec<String> {
        let (is_system, is_name) = (crate::glob_matcher(system), crate::glob_matcher(name));
        let events = self.root.join("events");
        let mut found = Vec::new();
        for system in names_in(&events).into_iter().filter(|system| is_system(system)) {
            let directory = events.join(&system);
            // The others are files of settings, and ftrace's own records.
            let is_tracepoint =
                |name: &String| is_name(name) && directory.join(name).join("id").exists();
            found.extend(
                names_in(&directory)
                    .into_iter()
                    .filter(is_tracepoint)
                    .map(|name| format!("{system}:{name}")),
            );
        }
        found
    }

    fn file_of(&self, tracepoint: &str, file: &str) -> io::Result<String> {
        fs::read_to_string(
            self.root.join("events").join(tracepoint.replacen(':', "/", 1)).join(file),
        )
    }

    pub(crate) fn id(&self, tracepoint: &str) -> io::Result<u64> {
        self.file_of(tracepoint, "id")?.trim().parse().map_err(io::Error::other)
    }

    pub fn format(&self, tracepoint: &str) -> io::Result<Format> {
        let text = self.file_of(tracepoint, "format")?;
        Format::parse(system_of(tracepoint), &text, Abi::default())
            .ok_or_else(|| io::Error::other("its format has no name or id"))
    }

    /// The formats of the tracepoints with these ids, in the layout in which perf.data has them.
    pub fn tracing_data(&self, tracepoints: &[(&str, u64)]) -> io::Result<Vec<u8>> {
        let mut formats = BTreeMap::new();
        for &(name, id) in tracepoints {
            let has_id = |name: &String| self.id(name).is_ok_and(|known| known == id);
            // An event may have been given another name.
            let name = Some(name.to_owned())
                .filter(has_id)
                .or_else(|| self.matching("*", "*").into_iter().find(has_id));
            let name =
                name.ok_or_else(|| io::Error::other(format!("no tracepoint has the id {id}")))?;
            formats.insert(id, (self.file_of(&name, "format")?, name));
        }
        let header = |name: &str| {
            // These files end after the first read, however short that is.
            let mut text = vec![0; 1 << 16];
            let len = fs::File::open(self.root.join("events").join(name))?.read(&mut text)?;
            text.truncate(len);
            io::Result::Ok(text)
        };
        let formats =
            formats.values().map(|(format, name)| (system_of(name).as_bytes(), format.as_bytes()));
        let data = TracingData {
            page_size: rustix::param::page_size() as u32,
            header_page: &header("header_page")?,
            header_event: &header("header_event")?,
            formats: formats.collect(),
            printk_formats: &fs::read(self.root.join("printk_formats")).unwrap_or_default(),
            ..TracingData::default()
        };
        Ok(data.encode())
    }
}

fn system_of(tracepoint: &str) -> &str {
    tracepoint.split(':').next().unwrap_or_default()
}
