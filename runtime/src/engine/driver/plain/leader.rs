//! The plain caller that waits on the sockets.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;

use rustix::event::{PollFd, PollFlags, poll};
use smallvec::SmallVec;

use super::Waiter;
use crate::engine::driver::Driver;
use crate::engine::driver::reader::Role;
use crate::engine::driver::socket::Stream;
use crate::store::redis::connection::ConnectionId;
use crate::sync::locked;

/// What each leader leaves for the next.
pub(super) struct Leader {
    sockets: Vec<(ConnectionId, Arc<Stream>)>,
    /// The count of opened and closed sockets that the list is up to date with.
    version: u64,
    bell: (PipeReader, Arc<PipeWriter>),
}

/// Reads until `waiter` is woken, or the job goes back to the thread.
pub(super) fn lead(
    leader: &mut Option<Leader>,
    driver: &Arc<Driver>,
    waiter: &Waiter,
    waker: &Waker,
) -> io::Result<()> {
    let leader = match leader {
        Some(leader) => leader,
        None => {
            let (ear, bell) = io::pipe()?;
            leader.insert(Leader {
                sockets: Vec::new(),
                version: 0,
                bell: (ear, Arc::new(bell)),
            })
        }
    };
    driver.reader.waker.register(waker);
    while !waiter.is_woken.load(SeqCst) && driver.reader.is(Role::Plain) {
        let version = driver.reader.sockets.load(SeqCst);
        if version != leader.version {
            leader.sockets = driver
                .with_connections(|it| it.sockets().map(|(id, it)| (id, it.clone())).collect());
            leader.version = version;
        }
        let sockets = leader
            .sockets
            .iter()
            .map(|(_, socket)| PollFd::new(socket, PollFlags::IN));
        let ear = PollFd::new(&leader.bell.0, PollFlags::IN);
        let mut events: SmallVec<_, 4> = sockets.chain([ear]).collect();

        *locked(&waiter.bell) = Some(leader.bell.1.clone());
        let polled = if waiter.is_woken.load(SeqCst) {
            Ok(0)
        } else {
            poll(&mut events, None)
        };
        *locked(&waiter.bell) = None;
        match polled {
            Ok(_) | Err(rustix::io::Errno::INTR) => driver.reader.note_turn(),
            Err(error) => return Err(error.into()),
        }
        if events.pop().is_some_and(|ear| !ear.revents().is_empty()) {
            _ = (&leader.bell.0).read(&mut [0; 64])?;
        }
        for ((id, _), event) in leader.sockets.iter().zip(&events) {
            if !event.revents().is_empty() && driver.read(*id).is_gathering {
                driver.stop_gathering();
            }
        }
    }
    Ok(())
}
