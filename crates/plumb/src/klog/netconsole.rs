//! `plumb netconsole`

use std::collections::HashMap;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Args, ColorChoice, Subcommand};
use plumb_klog::netconsole::{
    Counts, Event, Limits, PORT, Receiver, Target, Totals, remove_target,
};
use plumb_model::text::is_plain_name;
use plumb_oops::History;
use plumb_render::dmesg::MessageWriter;
use plumb_sys::Signals;
use serde_json::json;

use super::{DebugArguments, Printer};
use crate::output;
use crate::record::parse_size;

pub const EXAMPLES: &str = "Examples:\n  plumb netconsole listen 192.0.2.1 --dir logs\n  plumb netconsole setup 192.0.2.1 --apply";
/// The most different reports of one sender whose repeats are known.
const MAX_GROUPS: usize = 256;

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Receive kernels' messages, keep a log of each sender, and decode their reports
    Listen(Box<Listen>),
    /// Print the boot argument that makes this machine send, or make it send now
    Setup(Setup),
}

#[derive(Args)]
struct Listen {
    /// The address to listen on, with a port or without; 0.0.0.0 or :: for all
    #[arg(default_value = "127.0.0.1", value_parser = parse_address)]
    address: Address,
    /// The port [default: 6666]
    #[arg(short, long)]
    port: Option<u16>,
    /// Where the logs go
    #[arg(short, long, value_name = "DIR", default_value = "netconsole")]
    dir: PathBuf,
    /// Count the datagrams of any further senders, and drop them
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = clap::value_parser!(u32).range(1..))]
    max_senders: u32,
    /// At this size a log replaces the one before it, and starts anew
    #[arg(long, value_name = "SIZE", default_value = "64M", value_parser = parse_size)]
    max_log_size: u64,
    /// Print only reports, and not every message
    #[arg(short, long)]
    quiet: bool,
    /// Print one object a line for each message, report and loss
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    debug: DebugArguments,
}

#[derive(Args)]
struct Setup {
    /// The receiver's address, with a port or without
    #[arg(value_parser = parse_address, required_unless_present = "remove")]
    receiver: Option<Address>,
    /// The receiver's port [default: 6666]
    #[arg(short, long)]
    port: Option<u16>,
    /// The interface to send from [default: the one that leads to the receiver]
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    dev: Option<String>,
    /// The Ethernet address of the receiver, or of the router to it [default: from the ARP table]
    #[arg(long, value_name = "ADDRESS", value_parser = parse_mac)]
    mac: Option<String>,
    /// The address to send from [default: the interface's]
    #[arg(long, value_name = "ADDRESS")]
    from: Option<IpAddr>,
    /// The port to send from
    #[arg(long, value_name = "PORT", default_value_t = 6665)]
    from_port: u16,
    /// Send bare text, whose losses cannot be counted
    #[arg(long)]
    plain: bool,
    /// Make the running kernel send, through configfs
    #[arg(long)]
    apply: bool,
    /// Undo --apply
    #[arg(long, conflicts_with_all = ["apply", "receiver"])]
    remove: bool,
    /// The name of the target in configfs
    #[arg(long, default_value = "plumb", value_parser = parse_name)]
    name: String,
}

#[derive(Clone, Copy)]
struct Address(IpAddr, Option<u16>);

impl Address {
    fn with_port(self, port: Option<u16>) -> Result<SocketAddr> {
        ensure!(
            self.1.is_none() || port.is_none(),
            "give the port with the address or with --port, not both"
        );
        Ok(SocketAddr::new(self.0, self.1.or(port).unwrap_or(PORT)))
    }
}

fn parse_address(text: &str) -> Result<Address> {
    let text = if text == "localhost" { &Ipv4Addr::LOCALHOST.to_string() } else { text };
    let with_port =
        text.parse::<SocketAddr>().map(|address| Address(address.ip(), Some(address.port())));
    let address = with_port.or_else(|_| text.parse().map(|address| Address(address, None)));
    address.ok().context("give an IP address, such as 192.0.2.1, 192.0.2.1:6666 or 2001:db8::1")
}

/// It becomes part of a path and of a boot argument.
fn parse_name(text: &str) -> Result<String> {
    ensure!(
        is_plain_name(text) && text.starts_with(char::is_alphanumeric),
        "use letters, digits, `_`, `-` and `.`"
    );
    Ok(text.to_owned())
}

fn parse_mac(text: &str) -> Result<String> {
    let is_byte =
        |part: &str| part.len() == 2 && part.bytes().all(|digit| digit.is_ascii_hexdigit());
    ensure!(
        text.len() == 17 && text.split(':').all(is_byte),
        "give six bytes, such as 02:00:00:00:00:01"
    );
    Ok(text.to_owned())
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    match arguments.command {
        Command::Listen(arguments) => listen(*arguments),
        Command::Setup(arguments) => set_up(arguments).map(|()| ExitCode::SUCCESS),
    }
}

fn set_up(arguments: Setup) -> Result<()> {
    let Setup {
        receiver,
        port,
        dev: device,
        mac,
        from: source,
        from_port: source_port,
        plain,
        apply,
        name,
        ..
    } = arguments;
    let Some(receiver) = receiver else { return Ok(remove_target(&name)?) };
    let receiver = receiver.with_port(port)?;
    ensure!(
        !receiver.ip().is_loopback(),
        "netconsole needs an Ethernet interface; give the address that the receiver has on one"
    );
    ensure!(
        source.is_none_or(|source| source.is_ipv4() == receiver.is_ipv4()),
        "--from and the receiver must both be IPv4, or both IPv6"
    );
    let mut target = Target { receiver, mac, device, source, source_port, is_extended: !plain };
    target.complete()?;
    if apply {
        target.apply(&name)?;
    }
    output::print(format_args!("{}\n", target.boot_argument()))?;
    output::warn(
        target
            .mac
            .is_none()
            .then_some("without --mac, the messages are broadcast, and pass no router"),
    );
    if apply && let Ok(level @ ..8) = plumb_klog::console_level() {
        output::say(format_args!(
            "only messages below level {level} are sent; `plumb dmesg -n 8` sends all"
        ));
    }
    Ok(())
}

struct Listener {
    printer: Printer,
    writer: MessageWriter,
    is_quiet: bool,
    histories: HashMap<SocketAddr, History>,
    /// Why printing has stopped.
    outcome: io::Result<()>,
}

impl Listener {
    fn print(&mut self, sender: SocketAddr, event: Event<'_>) -> io::Result<()> {
        let Self { printer, writer, .. } = self;
        printer.sender = Some(sender);
        match event {
            Event::Report(mut report) => {
                report.host = Some(sender.to_string());
                let history =
                    self.histories.entry(sender).or_insert_with(|| History::new(MAX_GROUPS));
                printer.report(*report, history)
            }
            _ if self.is_quiet => Ok(()),
            Event::Message(message) if printer.is_json => printer.json(writer.json(message)),
            Event::Message(message) => {
                writer.write(&mut printer.out, &format!("{sender} "), message)
            }
            Event::Missing(count) if printer.is_json => {
                printer.json(json!({"type": "lost", "count": count}))
            }
            Event::Missing(count) => printer
                .say(format_args!("warning: {sender}: a gap of {count} in the sequence numbers")),
        }
    }
}

fn listen(arguments: Listen) -> Result<ExitCode> {
    let Listen { address, port, dir, max_senders, max_log_size, quiet, json, debug } = arguments;
    let mut writer = MessageWriter::default();
    writer.has_colour = output::has_colour(ColorChoice::Auto);
    let (printer, histories) = (Printer::new(debug, json)?, HashMap::new());
    let mut listener = Listener { printer, writer, is_quiet: quiet, histories, outcome: Ok(()) };
    let signals = Signals::install()?;
    let limits = Limits { senders: max_senders as usize, log_bytes: max_log_size };
    let receiver = Receiver::bind(address.with_port(port)?, dir.clone(), limits)?;
    output::say(format_args!("listening on {}; logs go to {}", receiver.address()?, dir.display()));
    let totals = receiver.run(
        &mut listener,
        |listener, sender, event| {
            if listener.outcome.is_ok() {
                listener.outcome = listener.print(sender, event);
            }
        },
        |listener| {
            if listener.outcome.is_ok() {
                listener.outcome = listener.printer.out.flush();
            }
            listener.outcome.is_ok() && signals.stop_request().is_none()
        },
    )?;
    tell_totals(totals, max_senders);
    listener.outcome?;
    listener.printer.finish()
}

fn tell_totals(Totals { senders, refused, dropped }: Totals, max_senders: u32) {
    for (sender, Counts { messages, incomplete, sequence }) in senders {
        let losses =
            sequence.map_or("losses unknown, as they have no numbers".to_owned(), |sequence| {
                format!(
                    "{} missing, {incomplete} incomplete, {} late, {} restarts",
                    sequence.missing, sequence.late, sequence.restarts
                )
            });
        output::say(format_args!("{sender}: {messages} messages, {losses}"));
    }
    output::warn((refused > 0).then(|| format!("{refused} datagrams came from more than {max_senders} senders and were dropped; raise --max-senders")));
    output::warn(dropped.filter(|dropped| *dropped > 0).map(|dropped| {
        format!("the kernel dropped {dropped} datagrams for want of room; use --quiet, or raise net.core.rmem_max")
    }));
}
