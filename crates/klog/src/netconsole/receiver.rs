//! Receives from many senders.
//!
//! One thread only empties the socket, so that a slow disk or terminal, or the loading of debug
//! files, loses nothing until the queue behind it is full.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::ErrorKind;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, Sender as Queue, bounded};
use jiff::Timestamp;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::sockopt::{set_socket_recv_buffer_size, set_socket_recv_buffer_size_force};

use super::log_file::LogFile;
use super::sender::{Counts, Delivery, Sender};
use crate::{Error, Message, Report, Result};

const SOCKET_BYTES: usize = 16 << 20;
const DATAGRAM_BYTES: usize = 64 << 10;
/// A batch ends when it is this full or this old. The queue then holds at most 64 MB.
const BATCH_BYTES: usize = 64 << 10;
const BATCH_TIME: Duration = Duration::from_millis(10);
const QUEUED_BATCHES: usize = 512;
const TICK: Duration = Duration::from_millis(100);

pub struct Limits {
    pub senders: usize,
    /// A log that would pass this size replaces the one before it, and starts anew.
    pub log_bytes: u64,
}

pub enum Event<'a> {
    Message(&'a Message<'a>),
    /// This many sequence numbers were skipped.
    Missing(u64),
    Report(Box<Report>),
}

pub struct Totals {
    pub senders: BTreeMap<SocketAddr, Counts>,
    /// Datagrams from senders beyond the limit.
    pub refused: u64,
    /// Datagrams that the kernel had no room for, if it tells.
    pub dropped: Option<u64>,
}

#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    /// The sender of each datagram, and where it ends.
    datagrams: Vec<(SocketAddr, usize)>,
    time: Timestamp,
}

pub struct Receiver {
    socket: UdpSocket,
    directory: PathBuf,
    limits: Limits,
}

impl Receiver {
    pub fn bind(address: SocketAddr, directory: PathBuf, limits: Limits) -> Result<Self> {
        let socket = UdpSocket::bind(address)
            .and_then(|socket| socket.set_nonblocking(true).map(|()| socket));
        let socket = socket.map_err(|cause| Error::CannotListen { address, cause })?;
        // Only root can pass `net.core.rmem_max`. Whatever a smaller buffer loses is counted.
        let _ = set_socket_recv_buffer_size_force(&socket, SOCKET_BYTES)
            .or_else(|_| set_socket_recv_buffer_size(&socket, SOCKET_BYTES));
        let made = plumb_sys::files::create_directory(&directory, 0o777)
            .and_then(|()| Ok(rustix::fs::access(&directory, rustix::fs::Access::WRITE_OK)?));
        made.map_err(|cause| Error::CannotKeep { path: directory.clone(), cause })?;
        Ok(Self { socket, directory, limits })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        self.socket.local_addr().map_err(Error::cannot("read the socket's address"))
    }

    /// Gives each event to `emit`, and calls `pause` between batches, until that returns false.
    /// What has come by then is still delivered.
    pub fn run<State>(
        &self,
        state: &mut State,
        emit: impl Fn(&mut State, SocketAddr, Event<'_>),
        pause: impl Fn(&mut State) -> bool,
    ) -> Result<Totals> {
        let (queue, batches) = bounded(QUEUED_BATCHES);
        let is_ending = &AtomicBool::new(false);
        let mut senders = BTreeMap::<SocketAddr, Sender>::new();
        let (mut refused, mut settled_at) = (0, Instant::now());
        let mut deliver = |batch: Option<Batch>| -> Result<()> {
            let (is_end, now) = (batch.is_none(), Instant::now());
            let Batch { bytes, datagrams, time } = batch.unwrap_or_else(Batch::empty);
            let (stamp, mut start) = (&format!("{time:.3}"), 0);
            for (address, end) in datagrams {
                let datagram = &bytes[std::mem::replace(&mut start, end)..end];
                let has_room = senders.len() < self.limits.senders;
                let sender = match senders.entry(address) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) if has_room => {
                        new.insert(Sender::new(self.log_of(address), now))
                    }
                    Entry::Vacant(_) => {
                        refused += 1;
                        continue;
                    }
                };
                let emit = &mut |event: Event<'_>| emit(state, address, event);
                sender.take(datagram, &mut Delivery { now, stamp, emit })?;
            }
            if is_end || now - settled_at >= TICK {
                settled_at = now;
                for (address, sender) in &mut senders {
                    let emit = &mut |event: Event<'_>| emit(state, *address, event);
                    sender.settle(is_end, &mut Delivery { now, stamp, emit })?;
                }
            }
            is_ending.fetch_or(!pause(state), Ordering::Relaxed);
            Ok(())
        };
        std::thread::scope(|scope| {
            let draining = scope.spawn(move || self.drain(&queue, is_ending));
            let delivered = std::iter::from_fn(|| match batches.recv_timeout(TICK) {
                Ok(batch) => Some(batch),
                Err(RecvTimeoutError::Timeout) => Some(Batch::empty()),
                Err(RecvTimeoutError::Disconnected) => None,
            })
            .map(Some)
            .chain([None])
            .try_for_each(&mut deliver);
            is_ending.store(true, Ordering::Relaxed);
            drop(batches);
            delivered.and(draining.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })?;
        let senders =
            senders.into_iter().map(|(address, sender)| (address, sender.counts)).collect();
        Ok(Totals { senders, refused, dropped: self.dropped() })
    }

    fn drain(&self, queue: &Queue<Batch>, is_ending: &AtomicBool) -> Result<()> {
        let mut datagram = vec![0; DATAGRAM_BYTES];
        // Senders may never stop, so at the end only as much is read as the socket can have held.
        let mut last_batches = 2 * SOCKET_BYTES / BATCH_BYTES;
        while last_batches > 0 {
            let is_last_call = is_ending.load(Ordering::Relaxed);
            let limit = Timespec::try_from(if is_last_call { Duration::ZERO } else { TICK }).ok();
            if poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], limit.as_ref()) == Ok(0) {
                last_batches *= usize::from(!is_last_call);
                continue;
            }
            let (mut batch, started) = (Batch::empty(), Instant::now());
            while batch.size() < BATCH_BYTES && started.elapsed() < BATCH_TIME {
                match self.socket.recv_from(&mut datagram) {
                    Ok((len, from)) => {
                        batch.bytes.extend(&datagram[..len]);
                        let from = SocketAddr::new(from.ip().to_canonical(), from.port());
                        batch.datagrams.push((from, batch.bytes.len()));
                    }
                    Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                        let left =
                            Timespec::try_from(BATCH_TIME.saturating_sub(started.elapsed())).ok();
                        let _ =
                            poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], left.as_ref());
                    }
                    Err(cause) => return Err(Error::cannot("receive")(cause)),
                }
            }
            batch.bytes.shrink_to_fit();
            if queue.send(batch).is_err() {
                break;
            }
            last_batches -= usize::from(is_last_call);
        }
        Ok(())
    }

    fn log_of(&self, sender: SocketAddr) -> LogFile {
        let name = format!("{}_{}.log", sender.ip(), sender.port());
        LogFile::new(self.directory.join(name), self.limits.log_bytes)
    }

    /// The last column of the socket's line in `/proc/net`.
    fn dropped(&self) -> Option<u64> {
        const INODE_COLUMN: usize = 9;
        let inode = rustix::fs::fstat(self.socket.as_fd()).ok()?.st_ino.to_string();
        let table = if self.address().ok()?.is_ipv4() { "/proc/net/udp" } else { "/proc/net/udp6" };
        let table = std::fs::read_to_string(table).ok()?;
        let own =
            table.lines().find(|line| line.split_whitespace().nth(INODE_COLUMN) == Some(&inode))?;
        own.split_whitespace().last()?.parse().ok()
    }
}

impl Batch {
    fn empty() -> Self {
        Self { time: Timestamp::now(), ..Self::default() }
    }

    fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.datagrams[..])
    }
}
