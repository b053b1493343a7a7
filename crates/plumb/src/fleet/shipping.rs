//! The thread that empties a collector's outbox.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use plumb_fleet::clickhouse::{Server, Shipper};
use plumb_fleet::{Outbox, random_id};

use crate::output;

/// How long the last attempt may hold up the end. What it does not deliver waits for the next run.
const LAST_ATTEMPT: Duration = Duration::from_secs(5);

pub struct Shipping {
    /// Dropping it asks for the last attempt.
    wish_to_go_on: Sender<()>,
    has_ended: Receiver<()>,
}

impl Shipping {
    pub fn start(server: Server, outbox: Outbox, every: Duration) -> Result<Self> {
        let ((wish_to_go_on, wishes), (on_end, has_ended)) = (mpsc::channel(), mpsc::channel());
        // All hosts end their intervals at once, and must not all call at once.
        let mut delay = Duration::from_millis(random_id()? % every.as_millis() as u64);
        let mut shipper = Shipper::new(server);
        let ship = move || {
            let (_on_end, mut is_away): (Sender<()>, _) = (on_end, false);
            loop {
                let is_last = wishes.recv_timeout(delay) == Err(RecvTimeoutError::Disconnected);
                let shipped = outbox.empty(&mut shipper);
                let name = &shipper.server.name;
                match (std::mem::replace(&mut is_away, shipped.is_err()), shipped) {
                    (was_away, Ok(warnings)) => {
                        output::warn(warnings);
                        if was_away {
                            output::say(format_args!("{name} has the profiles that waited"));
                        }
                    }
                    (false, Err(cause)) => {
                        output::warn([format!("profiles wait in the store for {name}: {cause}")])
                    }
                    (true, Err(_)) => {}
                }
                if is_last {
                    return;
                }
                delay = every;
            }
        };
        thread::Builder::new().name("plumb-shipper".into()).spawn(ship)?;
        Ok(Self { wish_to_go_on, has_ended })
    }

    pub fn end(self) {
        drop(self.wish_to_go_on);
        if self.has_ended.recv_timeout(LAST_ATTEMPT) == Err(RecvTimeoutError::Timeout) {
            output::warn(["the server is slow to answer; the last profiles wait in the store"]);
        }
    }
}
