//! Where a kernel sends its messages.

use std::fs;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::mount::{MountFlags, mount};

use crate::{Error, Result};

const CONFIGFS: &str = "/sys/kernel/config";

pub struct Target {
    pub receiver: SocketAddr,
    /// Of the receiver, or of the router to it. Without it, the kernel broadcasts.
    pub mac: Option<String>,
    pub device: Option<String>,
    /// Without it, the kernel takes the device's.
    pub source: Option<IpAddr>,
    pub source_port: u16,
    pub is_extended: bool,
}

/// How this machine reaches an address.
struct Route {
    device: String,
    router: Option<IpAddr>,
}

impl Target {
    /// Fills in what is missing from this machine's tables. It sends nothing.
    pub fn complete(&mut self) -> Result<()> {
        let to = self.receiver.ip();
        let Some(route) = route_to(to, self.device.as_deref()) else {
            // The settings may be for another machine.
            return self.device.as_ref().map(drop).ok_or(Error::NoRoute(to));
        };
        self.mac = self.mac.take().or_else(|| neighbour(route.router.unwrap_or(to), &route.device));
        if self.mac.is_none() && route.router.is_some() {
            return Err(Error::UnknownRouter(to));
        }
        if self.device.is_none() {
            self.source = self.source.or_else(|| source_for(self.receiver));
        }
        self.device = Some(route.device);
        Ok(())
    }

    pub fn boot_argument(&self) -> String {
        format!(
            "netconsole={}{}@{}/{},{}@{}/{}",
            if self.is_extended { "+" } else { "" },
            self.source_port,
            self.source.map(|source| source.to_string()).unwrap_or_default(),
            self.device.as_deref().unwrap_or_default(),
            self.receiver.port(),
            self.receiver.ip(),
            self.mac.as_deref().unwrap_or_default(),
        )
    }

    /// Makes the running kernel send, until the target is removed. It loads the module if need be.
    pub fn apply(&self, name: &str) -> Result<()> {
        let directory = prepared_configfs()?.join(name);
        fs::create_dir(&directory).map_err(|cause| match cause.kind() {
            ErrorKind::AlreadyExists => Error::TargetExists(name.to_owned()),
            _ => Error::cannot("add a netconsole target")(cause),
        })?;
        let has = |file| directory.join(file).exists();
        let settings = [
            ("dev_name", self.device.clone()),
            ("local_ip", self.source.map(|source| source.to_string())),
            ("local_port", Some(self.source_port.to_string())),
            ("remote_ip", Some(self.receiver.ip().to_string())),
            ("remote_port", Some(self.receiver.port().to_string())),
            ("remote_mac", self.mac.clone()),
            // A kernel can be built to start its targets with both on.
            ("release", (!self.is_extended && has("release")).then(|| "0".to_owned())),
            (
                "extended",
                (self.is_extended || has("extended"))
                    .then(|| u8::from(self.is_extended).to_string()),
            ),
            ("enabled", Some("1".to_owned())),
        ];
        let mut given = settings.into_iter().filter_map(|(file, value)| Some((file, value?)));
        given.try_for_each(|(file, value)| fs::write(directory.join(file), value)).map_err(
            |cause| {
                let _ = fs::remove_dir(&directory);
                Error::TargetRefused(cause)
            },
        )
    }
}

pub fn remove_target(name: &str) -> Result<()> {
    fs::remove_dir(targets().join(name)).map_err(|cause| match cause.kind() {
        ErrorKind::NotFound => Error::NoTarget(name.to_owned()),
        _ => Error::cannot(format!("remove the target `{name}`"))(cause),
    })
}

fn targets() -> PathBuf {
    Path::new(CONFIGFS).join("netconsole")
}

fn prepared_configfs() -> Result<PathBuf> {
    if !targets().exists() && !Path::new("/sys/module/netconsole").exists() {
        let loaded = Command::new("modprobe").arg("netconsole").output();
        let loaded = loaded.map_err(Error::cannot("run `modprobe netconsole`"))?;
        if !loaded.status.success() {
            return Err(Error::NoConfigfs(
                String::from_utf8_lossy(&loaded.stderr).trim().to_owned(),
            ));
        }
    }
    if !targets().exists() {
        match mount("configfs", CONFIGFS, "configfs", MountFlags::empty(), None) {
            // It may be mounted already.
            Ok(()) | Err(rustix::io::Errno::BUSY) => {}
            Err(cause) => return Err(Error::cannot("mount configfs")(cause.into())),
        }
    }
    let missing = || Error::NoConfigfs("the kernel lacks CONFIG_NETCONSOLE_DYNAMIC".to_owned());
    Some(targets()).filter(|targets| targets.exists()).ok_or_else(missing)
}

fn rows(table: &str) -> Vec<Vec<String>> {
    let text = fs::read_to_string(Path::new("/proc/net").join(table)).unwrap_or_default();
    text.lines().map(|line| line.split_whitespace().map(str::to_owned).collect()).collect()
}

/// The most specific route of the main table, and of those the cheapest.
fn route_to(to: IpAddr, device: Option<&str>) -> Option<Route> {
    let hex = |text: &String| u128::from_str_radix(text, 16).ok();
    let candidate = |row: &Vec<String>| match (to, row.as_slice()) {
        (IpAddr::V4(to), [device, network, router, _, _, _, metric, mask, ..]) => {
            let address = |text| Some(Ipv4Addr::from((hex(text)? as u32).to_ne_bytes()));
            let (mask, router) = (address(mask)?, IpAddr::from(address(router)?));
            let rank = (mask.to_bits().count_ones(), !metric.parse::<u128>().ok()?);
            (to & mask == address(network)?).then(|| (rank, device.clone(), router))
        }
        (IpAddr::V6(to), [network, bits, _, _, router, metric, _, _, _, device]) => {
            let bits = hex(bits)? as u32;
            let has_it = (to.to_bits() ^ hex(network)?).leading_zeros() >= bits;
            has_it.then_some((
                (bits, !hex(metric)?),
                device.clone(),
                Ipv6Addr::from(hex(router)?).into(),
            ))
        }
        _ => None,
    };
    let table = rows(if to.is_ipv4() { "route" } else { "ipv6_route" });
    let is_wanted = |name: &str| name != "lo" && device.is_none_or(|device| device == name);
    let (_, device, router) =
        table.iter().filter_map(candidate).filter(|(_, name, _)| is_wanted(name)).max()?;
    Some(Route { device, router: Some(router).filter(|router| !router.is_unspecified()) })
}

fn neighbour(address: IpAddr, on: &str) -> Option<String> {
    rows("arp").into_iter().find_map(|row| match row.as_slice() {
        [known, _, flags, mac, _, device]
            if *known == address.to_string() && device == on && flags != "0x0" =>
        {
            Some(mac.clone())
        }
        _ => None,
    })
}

/// Connecting a UDP socket only asks the kernel which address it would send from.
fn source_for(receiver: SocketAddr) -> Option<IpAddr> {
    let any: IpAddr = if receiver.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(receiver).ok()?;
    Some(socket.local_addr().ok()?.ip())
}
