//! Finding the primaries: one question to several Sentinels or cluster nodes at once.

use std::collections::BTreeMap;
use std::time::Duration;

use redis::Value;

use super::address::Address;
use super::census::{Census, Shards};
use super::connection::{Connection, ConnectionId, Input, Purpose};
use super::context::{Authority, Context, Wish};
use super::failure;
use super::resp::Commands;
use crate::clock::Time;
use crate::{Error, ErrorKind};

/// How long the others get, once enough have answered.
const STRAGGLERS: Duration = Duration::from_millis(100);

const ROUTES_PAUSE: Duration = Duration::from_millis(100);
const CENSUS_PAUSE: Duration = Duration::from_millis(10);

/// Connections are kept for the next round, until there has been none for this long.
const IDLE: Duration = Duration::from_secs(10);

/// A kind of deployment that can be asked for its primaries.
pub(crate) trait Directory: Send {
    fn authority(&self) -> Authority;

    /// Whom to ask, and how many answers will do.
    fn begin(&mut self, wish: Wish) -> (Vec<Address>, usize);

    /// A node has sent a request on to `address`.
    fn introduce(&mut self, _address: &Address) {}

    /// The ways to log in, to be tried in order.
    fn purposes(&self) -> &'static [Purpose];

    fn ask(&self, wish: Wish, commands: &mut Commands);

    fn hear(&mut self, from: &Address, replies: &[Value], asked_at: Time) -> Result<(), Error>;

    /// What the answers since `begin` come to, if they name the primaries.
    fn conclude(&mut self, wish: Wish, asked_at: Time) -> (Option<Shards>, Census);
}

pub(super) struct Survey {
    directory: Box<dyn Directory>,
    peers: BTreeMap<Address, Peer>,
    round: Option<Round>,
    pub(super) ended_at: Time,
}

struct Round {
    wish: Wish,
    began: Time,
    ends: Time,
    /// The answers that are still needed.
    needed: usize,
    error: Error,
}

#[derive(Default)]
struct Peer {
    connection: Option<Connection>,
    /// Which of the purposes is being tried.
    login: usize,
    refusal: Option<Error>,
    turn: Turn,
    /// It missed the last round, so this one does not wait for it.
    is_slow: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Turn {
    #[default]
    Over,
    ToAsk,
    Asked,
}

impl Survey {
    pub(super) fn new(directory: Box<dyn Directory>) -> Self {
        Self {
            directory,
            peers: BTreeMap::new(),
            round: None,
            ended_at: Time::ZERO,
        }
    }

    pub(super) fn authority(&self) -> Authority {
        self.directory.authority()
    }

    pub(super) fn is_asking(&self) -> bool {
        self.round.is_some()
    }

    pub(super) fn introduce(&mut self, address: &Address) {
        self.directory.introduce(address);
    }

    pub(super) fn handle(&mut self, id: ConnectionId, input: Input, cx: &mut Context) {
        let found = self.peers.iter_mut().find_map(|(address, peer)| {
            let connection = peer.connection.as_mut().filter(|it| it.id == id)?;
            Some((address.clone(), connection))
        });
        let Some((address, connection)) = found else {
            return;
        };
        let handled = connection.handle(input, cx.now);
        match handled.map(|()| connection.take_replies()) {
            Ok(Some(replies)) if !replies.is_empty() => self.settle(&address, Ok(replies), cx),
            Ok(_) => {}
            Err(error) => self.settle(&address, Err(error), cx),
        }
    }

    fn settle(&mut self, address: &Address, replies: Result<Vec<Value>, Error>, cx: &mut Context) {
        let Some(peer) = self.peers.get_mut(address) else {
            return;
        };
        let mut round = self.round.as_mut().filter(|_| peer.turn != Turn::Over);
        let heard = replies.and_then(|replies| match &mut round {
            Some(round) if peer.turn == Turn::Asked => {
                self.directory.hear(address, &replies, round.began)?;
                (peer.turn, peer.is_slow) = (Turn::Over, false);
                round.needed = round.needed.saturating_sub(1);
                if round.needed == 0 {
                    round.ends = round.ends.min(cx.now + STRAGGLERS);
                }
                Ok(())
            }
            // The answer to an earlier round says nothing of now.
            _ => Ok(()),
        });
        let Err(mut error) = heard else { return };
        if let Some(connection) = peer.connection.take() {
            connection.close(cx);
        }
        let Some(round) = round else { return };
        peer.turn = Turn::Over;
        if error.kind() == ErrorKind::Config {
            // The first way's error has the advice. It is final only once the last way has failed too.
            error = peer.refusal.take().unwrap_or(error);
            peer.login = (peer.login + 1) % self.directory.purposes().len();
            if peer.login > 0 {
                (peer.turn, peer.refusal) = (Turn::ToAsk, Some(error));
                return;
            }
        }
        if round.error.is_retryable() {
            round.error = error;
        }
    }

    pub(super) fn handle_timeout(&mut self, cx: &mut Context) {
        let (now, limit) = (cx.now, cx.settings.limit);
        let is_late = |(_, peer): &(_, &Peer)| now >= peer.deadline(limit);
        let late = self.peers.iter().filter(is_late);
        for address in late.map(|(address, _)| address.clone()).collect::<Vec<_>>() {
            self.settle(&address, Err(failure::silent(&address)), cx);
        }
        if self.round.is_none() && now >= self.ended_at + IDLE {
            self.peers.retain(|_, peer| peer.connection.is_some());
        }
    }

    /// Starts a round if one is wished for, and gives the result of one that has ended.
    pub(super) fn advance(&mut self, cx: &mut Context) -> Option<(Result<Shards, Error>, Census)> {
        if self.round.is_none() {
            let starts_at = self.starts_at(cx.feedback.wish);
            let wish = cx.feedback.wish.take_if(|_| cx.now >= starts_at)?;
            self.begin(wish, cx);
        }
        let round = self.round.as_ref()?;
        for (address, peer) in self.peers.iter_mut().filter(|it| it.1.turn == Turn::ToAsk) {
            let dial = || Connection::dial(address, self.directory.purposes()[peer.login], cx);
            let connection = peer.connection.get_or_insert_with(dial);
            if !connection.is_awaited() {
                connection.send(cx, |commands| self.directory.ask(round.wish, commands));
                peer.turn = Turn::Asked;
            }
        }
        let wants_all = round.wish == Wish::Census || self.authority() == Authority::Sentinel;
        let is_awaited = |peer: &Peer| {
            peer.turn != Turn::Over && (round.needed > 0 || (wants_all && !peer.is_slow))
        };
        if cx.now < round.ends && self.peers.values().any(is_awaited) {
            return None;
        }
        let round = self.round.take()?;
        for peer in self.peers.values_mut() {
            peer.is_slow |= wants_all && peer.turn != Turn::Over;
            peer.turn = Turn::Over;
        }
        self.ended_at = cx.now;
        let (shards, census) = self.directory.conclude(round.wish, round.began);
        Some((shards.ok_or(round.error), census))
    }

    fn begin(&mut self, wish: Wish, cx: &Context) {
        let (addresses, needed) = self.directory.begin(wish);
        for address in addresses {
            self.peers.entry(address).or_default().turn = Turn::ToAsk;
        }
        self.round = Some(Round {
            wish,
            began: cx.now,
            ends: cx.now + cx.settings.limit * 2,
            needed,
            error: Error::no_answer(),
        });
    }

    fn starts_at(&self, wish: Option<Wish>) -> Time {
        match wish {
            None => Time::NEVER,
            Some(Wish::Routes) => self.ended_at + ROUTES_PAUSE,
            Some(Wish::Census) => self.ended_at + CENSUS_PAUSE,
        }
    }

    pub(super) fn next_tick(&self, wish: Option<Wish>, limit: Duration) -> Time {
        let round = self.round.as_ref();
        let own = round.map_or_else(|| self.starts_at(wish), |round| round.ends);
        let deadlines = self.peers.values().map(|peer| peer.deadline(limit));
        deadlines.fold(own, Time::min)
    }
}

impl Peer {
    fn deadline(&self, limit: Duration) -> Time {
        match &self.connection {
            None => Time::NEVER,
            Some(connection) if connection.is_awaited() => connection.active_at + limit,
            Some(connection) => connection.active_at + IDLE,
        }
    }
}
