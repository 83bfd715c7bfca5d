//! A connection as the store sees it: actions for a driver go out, and inputs from it come in.

use std::collections::VecDeque;
use std::ops::Range;

use redis::Value;

use super::address::Address;
use super::context::Context;
use super::resp::Commands;
use crate::Error;
use crate::clock::Time;

/// Never used twice.
pub(crate) type ConnectionId = u64;

/// What a connection is for, which decides how it logs in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "sentinel"), allow(dead_code))]
pub(crate) enum Purpose {
    Server,
    Subscriber,
    Sentinel,
    /// A Sentinel that is tried with the servers' credentials.
    SentinelAsServer,
}

#[derive(Debug)]
pub(crate) enum Action {
    Dial(ConnectionId, Address, Purpose),
    /// That part of [`Transmits::bytes`].
    Send(ConnectionId, Range<usize>),
    Close(ConnectionId),
}

/// What the driver must do, in order.
#[derive(Default)]
pub(crate) struct Transmits {
    pub(crate) actions: Vec<Action>,
    pub(crate) bytes: Vec<u8>,
}

pub(crate) enum Input<'a> {
    /// It is open, and logged in.
    Connected,
    /// Bytes have moved, and these replies are complete. There may be none.
    Progress(&'a mut Vec<Value>),
    Closed(Error),
}

pub(super) struct Connection {
    pub(super) id: ConnectionId,
    pub(super) is_open: bool,
    pub(super) replies: VecDeque<Value>,
    /// The commands that have no reply yet.
    owed: usize,
    /// When it last made progress, or began to owe some. Time limits count from then.
    pub(super) active_at: Time,
}

impl Connection {
    pub(super) fn dial(address: &Address, purpose: Purpose, cx: &mut Context) -> Self {
        cx.feedback.connections += 1;
        let id = cx.feedback.connections;
        let dial = Action::Dial(id, address.clone(), purpose);
        cx.out.transmits.actions.push(dial);
        Self {
            id,
            is_open: false,
            replies: VecDeque::new(),
            owed: 0,
            active_at: cx.now,
        }
    }

    pub(super) fn close(&self, cx: &mut Context) {
        cx.out.transmits.actions.push(Action::Close(self.id));
    }

    pub(super) fn handle(&mut self, input: Input, now: Time) -> Result<(), Error> {
        self.active_at = now;
        match input {
            Input::Connected => self.is_open = true,
            Input::Progress(replies) => {
                self.owed = self.owed.saturating_sub(replies.len());
                self.replies.extend(replies.drain(..));
            }
            Input::Closed(error) => return Err(error),
        }
        Ok(())
    }

    /// Gives the number of commands that `write` added.
    pub(super) fn send(&mut self, cx: &mut Context, write: impl FnOnce(&mut Commands)) -> usize {
        let Transmits { actions, bytes } = &mut cx.out.transmits;
        let start = bytes.len();
        let mut commands = Commands::new(bytes);
        write(&mut commands);
        let count = commands.count;
        match actions.last_mut() {
            Some(Action::Send(id, range)) if *id == self.id => range.end = bytes.len(),
            _ => actions.push(Action::Send(self.id, start..bytes.len())),
        }
        if self.owed == 0 {
            self.active_at = cx.now;
        }
        self.owed += count;
        count
    }

    /// Whether it is being dialled, or has a reply to give.
    pub(super) fn is_awaited(&self) -> bool {
        !self.is_open || self.owed > 0
    }

    /// All the replies, once none is missing.
    pub(super) fn take_replies(&mut self) -> Option<Vec<Value>> {
        (!self.is_awaited()).then(|| self.replies.drain(..).collect())
    }
}
