//! The open connections: carrying out the store's actions, and bringing it their replies.

use std::sync::Arc;

use redis::Value;

use super::Driver;
use super::redis_crate::CrateConnection;
use super::socket::{Received, Socket, Stream};
use crate::Error;
use crate::store::redis::address::Address;
use crate::store::redis::connection::{Action, ConnectionId, Input, Purpose, Transmits};
use crate::sync::locked;

pub(super) enum Transport {
    Dialing,
    Socket(Socket),
    RedisCrate(CrateConnection),
}

#[derive(Default)]
pub(super) struct Connections {
    open: Vec<(ConnectionId, Transport)>,
    pub(super) transmits: Transmits,
    replies: Vec<Value>,
}

/// What the actions leave to do once the connections are released.
#[derive(Default)]
pub(super) struct Aftermath {
    dials: Vec<(ConnectionId, Address, Purpose)>,
    closed: Vec<Transport>,
    /// These could not be written to. Reading them says why.
    broken: Vec<ConnectionId>,
    /// Some bytes did not fit into their socket.
    is_blocked: bool,
}

/// How a read ended.
#[derive(Clone, Copy, Default)]
pub(super) struct Read {
    pub(super) found_any: bool,
    pub(super) may_have_more: bool,
    /// The reader must call `stop_gathering`.
    pub(super) is_gathering: bool,
}

impl Connections {
    fn get(&mut self, id: ConnectionId) -> Option<&mut Transport> {
        self.open
            .iter_mut()
            .find_map(|(own, transport)| (*own == id).then_some(transport))
    }

    fn remove(&mut self, id: ConnectionId) -> Option<Transport> {
        let index = self.open.iter().position(|(own, _)| *own == id)?;
        Some(self.open.swap_remove(index).1)
    }

    pub(super) fn sockets(&self) -> impl Iterator<Item = (ConnectionId, &Arc<Stream>)> {
        self.open
            .iter()
            .filter_map(|(id, transport)| match transport {
                Transport::Socket(socket) => Some((*id, &socket.stream)),
                _ => None,
            })
    }

    pub(super) fn carry_out(&mut self) -> Aftermath {
        let (mut transmits, mut aftermath) =
            (std::mem::take(&mut self.transmits), Aftermath::default());
        for action in transmits.actions.drain(..) {
            match action {
                Action::Dial(id, address, purpose) => {
                    self.open.push((id, Transport::Dialing));
                    aftermath.dials.push((id, address, purpose));
                }
                Action::Close(id) => aftermath.closed.extend(self.remove(id)),
                Action::Send(id, range) => match self.get(id) {
                    Some(Transport::Socket(socket)) => {
                        if socket.send(&transmits.bytes[range]).is_err() {
                            aftermath.broken.push(id);
                        }
                        aftermath.is_blocked |= socket.is_blocked();
                    }
                    Some(Transport::RedisCrate(connection)) => {
                        connection.send(&transmits.bytes[range])
                    }
                    _ => {}
                },
            }
        }
        transmits.bytes.clear();
        transmits.bytes.shrink_to(1 << 20);
        self.transmits = transmits;
        aftermath
    }

    pub(super) fn take_all(&mut self) -> Vec<(ConnectionId, Transport)> {
        std::mem::take(&mut self.open)
    }
}

impl Driver {
    pub(super) fn attend_to(self: &Arc<Self>, aftermath: Aftermath) {
        if !aftermath.closed.is_empty() {
            drop(aftermath.closed);
            self.note_new_sockets();
        }
        for (id, address, purpose) in aftermath.dials {
            self.dial(id, address, purpose);
        }
        for id in aftermath.broken {
            while self.read(id).may_have_more {}
        }
        if aftermath.is_blocked {
            self.thread.wake();
        }
    }

    /// Takes the result of a dial, unless the store has given up on it.
    pub(super) fn finish_dial(
        self: &Arc<Self>,
        id: ConnectionId,
        dialled: Result<Transport, Error>,
    ) {
        let input = match dialled {
            Ok(mut transport) => {
                let swap = |slot: &mut Transport| std::mem::swap(slot, &mut transport);
                self.with_connections(|connections| connections.get(id).map(swap));
                self.note_new_sockets();
                Input::Connected
            }
            Err(error) => Input::Closed(error),
        };
        self.follow_up(self.input(id, input));
    }

    /// Reads what the socket has, without waiting.
    pub(super) fn read(self: &Arc<Self>, id: ConnectionId) -> Read {
        let mut connections = locked(&self.connections);
        let mut replies = std::mem::take(&mut connections.replies);
        let received = match connections.get(id) {
            Some(Transport::Socket(socket)) => socket.receive(&mut replies),
            _ => Ok(Received::Nothing),
        };
        let may_have_more = matches!(received, Ok(Received::Some));
        let mut closed = None;
        // Under the mutex, so that two readers cannot pass their replies in the wrong order.
        let follow_up = match received {
            Ok(Received::Nothing) => None,
            Ok(_) => Some(self.input(id, Input::Progress(&mut replies))),
            Err(error) => {
                closed = connections.remove(id);
                Some(self.input(id, Input::Closed(error)))
            }
        };
        replies.clear();
        connections.replies = replies;
        drop(connections);
        if closed.is_some() {
            self.note_new_sockets();
        }
        let read = Read {
            found_any: follow_up.is_some(),
            may_have_more,
            is_gathering: follow_up.as_ref().is_some_and(|it| it.is_gathering),
        };
        self.follow_up(follow_up.unwrap_or_default());
        read
    }

    /// Reads every socket once. Says whether any had something.
    pub(super) fn read_all(self: &Arc<Self>) -> bool {
        let ids: Vec<_> = self.with_connections(|it| it.sockets().map(|(id, _)| id).collect());
        let found = ids
            .into_iter()
            .filter(|&id| self.read(id).found_any)
            .count();
        found > 0
    }

    /// Writes what did not fit before. Says whether some still does not.
    pub(super) fn flush(self: &Arc<Self>) -> bool {
        let (mut moved, mut is_blocked) = (Vec::new(), false);
        self.with_connections(|connections| {
            for (id, transport) in &mut connections.open {
                if let Transport::Socket(socket) = transport
                    && socket.is_blocked()
                {
                    moved.extend(socket.flush().is_ok_and(|bytes| bytes > 0).then_some(*id));
                    is_blocked |= socket.is_blocked();
                }
            }
        });
        for id in moved {
            self.follow_up(self.input(id, Input::Progress(&mut Vec::new())));
        }
        is_blocked
    }
}
