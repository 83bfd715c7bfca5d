//! Reading the sockets from a tokio runtime: fnlock's own, or a caller's.

use std::io::{self, ErrorKind};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Context;

use tokio::io::Interest;
use tokio::net::TcpStream;

use super::Driver;
use crate::store::redis::connection::ConnectionId;

/// Has copies of the sockets, only to be told when they are readable.
#[derive(Default)]
pub(super) struct Watcher {
    copies: Vec<(ConnectionId, TcpStream)>,
    /// The count of opened and closed sockets that the copies are up to date with.
    version: u64,
    /// The reader before this one may have left while jobs were held back.
    has_polled: bool,
    is_gathering: bool,
}

impl Watcher {
    /// Reads what has come, and has `cx` woken for more.
    pub(super) fn poll(&mut self, driver: &Arc<Driver>, cx: &mut Context) -> io::Result<()> {
        if mem::take(&mut self.is_gathering) | !mem::replace(&mut self.has_polled, true) {
            driver.stop_gathering();
        }
        self.update(driver)?;
        for (id, copy) in &self.copies {
            if copy.poll_read_ready(cx)?.is_pending() {
                continue;
            }
            _ = copy.try_io(Interest::READABLE, || {
                let read = driver.read(*id);
                self.is_gathering |= read.is_gathering;
                // That has tokio wait for the next event, without a read that finds nothing.
                read.may_have_more
                    .then_some(())
                    .ok_or(io::Error::from(ErrorKind::WouldBlock))
            });
            if copy.poll_read_ready(cx)?.is_ready() {
                cx.waker().wake_by_ref();
            }
        }
        // A task that wakes itself goes behind those that it has woken.
        if self.is_gathering {
            cx.waker().wake_by_ref();
        }
        Ok(())
    }

    fn update(&mut self, driver: &Arc<Driver>) -> io::Result<()> {
        let version = driver.reader.sockets.load(SeqCst);
        if version == self.version {
            return Ok(());
        }
        let open: Vec<_> =
            driver.with_connections(|it| it.sockets().map(|(id, it)| (id, it.clone())).collect());
        self.copies
            .retain(|(id, _)| open.iter().any(|(open, _)| open == id));
        for (id, stream) in open {
            if !self.copies.iter().any(|(copied, _)| *copied == id) {
                self.copies
                    .push((id, TcpStream::from_std(stream.try_clone()?)?));
            }
        }
        self.version = version;
        Ok(())
    }
}
