//! The one subscription on a node through which all of this process's waiters are woken.

use std::time::Duration;

use redis::Value;

use super::address::Address;
use super::connection::{Connection, ConnectionId, Input, Purpose};
use super::context::Context;
use super::failure;
use crate::ErrorKind;
use crate::clock::Time;
use crate::observe::Missing;
use crate::store::{Event, Token};

/// Waiters ask several times in this period, so a listener that was not needed in it can close.
const CHECK_EVERY: Duration = Duration::from_secs(3);

/// How long to poll instead, after the subscription was refused or has failed.
const REFUSED_PAUSE: Duration = Duration::from_secs(60);
const FAILED_PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Listener {
    connection: Option<Connection>,
    /// Empty until subscribed.
    channel: String,
    needed_at: Time,
    check_at: Time,
    paused_until: Time,
}

impl Listener {
    pub(super) fn start(&mut self, address: &Address, cx: &mut Context) {
        self.needed_at = cx.now;
        if self.connection.is_none() && cx.now >= self.paused_until {
            self.connection = Some(Connection::dial(address, Purpose::Subscriber, cx));
            self.check_at = cx.now + CHECK_EVERY;
        }
    }

    /// The channel to name in the queue, or "" while there is none.
    pub(super) fn channel(&self) -> &str {
        &self.channel
    }

    pub(super) fn is_subscribed(&self) -> bool {
        !self.channel.is_empty()
    }

    pub(super) fn is_starting(&self) -> bool {
        self.connection.is_some() && !self.is_subscribed()
    }

    pub(super) fn has(&self, id: ConnectionId) -> bool {
        self.connection.as_ref().is_some_and(|it| it.id == id)
    }

    /// A handover is not `trusted` where it counts only once a replica has it.
    pub(super) fn handle(&mut self, input: Input, trusted: bool, cx: &mut Context) {
        let Some(connection) = &mut self.connection else {
            return;
        };
        let is_connecting = matches!(input, Input::Connected);
        let channel = |cx: &Context, id: ConnectionId| {
            let name = Token::from_u128(cx.settings.identity.as_u128().wrapping_add(id.into()));
            format!("{}fnlock:{}", cx.settings.prefix, name.simple())
        };
        match connection.handle(input, cx.now) {
            Err(error) if error.kind() == ErrorKind::Config => return self.give_up(cx),
            Err(_) => return self.stop(FAILED_PAUSE, cx),
            Ok(()) if is_connecting => {
                let channel = channel(cx, connection.id);
                connection.send(cx, |commands| commands.add(&["SUBSCRIBE", &channel]));
            }
            Ok(()) => {}
        }
        while let Some(reply) = connection.replies.pop_front() {
            if !self.channel.is_empty() {
                cx.out.events.extend(offer(&reply, trusted));
            } else if let Some(text) = failure::error_text(&reply) {
                if text.contains(failure::TOO_MANY_CLIENTS) {
                    return self.stop(FAILED_PAUSE, cx);
                }
                return self.give_up(cx);
            } else {
                self.channel = channel(cx, connection.id);
                cx.out.events.push(Event::Listening);
            }
        }
    }

    fn give_up(&mut self, cx: &mut Context) {
        cx.warn_once(Missing::PubSub);
        self.stop(REFUSED_PAUSE, cx);
    }

    pub(super) fn stop(&mut self, pause: Duration, cx: &mut Context) {
        if let Some(connection) = self.connection.take() {
            connection.close(cx);
        }
        self.channel.clear();
        self.paused_until = cx.now + pause;
    }

    pub(super) fn handle_timeout(&mut self, cx: &mut Context) {
        if cx.now < self.next_tick(cx.settings.limit) {
            return;
        }
        match &mut self.connection {
            Some(connection)
                if !connection.is_awaited() && cx.now - self.needed_at < CHECK_EVERY =>
            {
                connection.send(cx, |commands| commands.add(&["PING"]));
                self.check_at = cx.now + CHECK_EVERY;
            }
            _ => self.stop(Duration::ZERO, cx),
        }
    }

    pub(super) fn next_tick(&self, limit: Duration) -> Time {
        match &self.connection {
            None => Time::NEVER,
            Some(connection) if connection.is_awaited() => {
                connection.active_at + limit.max(CHECK_EVERY)
            }
            Some(_) => self.check_at,
        }
    }
}

/// Reads `+<id>.<attempt>` or `?<id>.<attempt>`.
fn offer(message: &Value, trusted: bool) -> Option<Event> {
    let [_, _, Value::BulkString(text)] = message.as_sequence()? else {
        return None;
    };
    let (sign, tag) = text.split_first()?;
    let (id, attempt) = str::from_utf8(tag).ok()?.split_once('.')?;
    Some(Event::Offer {
        id: id.parse().ok()?,
        handed: attempt.parse().ok().filter(|_| trusted && *sign == b'+'),
    })
}
