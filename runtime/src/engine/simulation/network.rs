//! The connections between the clients and the server, and what goes wrong with them.
//!
//! As in TCP, each direction keeps its order. So what was sent before a client hung up is still
//! applied, however late.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::time::Duration;

use redis::Value;

use super::keyspace::bulk;
use super::server::Server;
use super::timeline::{Event, Timeline};
use super::world::CLIENTS;
use crate::clock::Time;
use crate::store::redis::connection::{Action, ConnectionId, Transmits};
use crate::store::redis::resp;

#[derive(Debug)]
pub(super) enum Packet {
    Dial,
    Commands(Vec<Vec<String>>),
    HangUp,
    ToClient(Inbound),
}

#[derive(Debug)]
pub(super) enum Inbound {
    Connected,
    Replies(Vec<Value>),
    Closed,
}

#[derive(Default)]
struct Connection {
    client: usize,
    id: ConnectionId,
    /// When the latest packet arrives: at the server, and at the client.
    arrivals: [Time; 2],
    /// Nothing more gets through in that direction.
    is_silent: [bool; 2],
    /// The server's end, while it has one.
    session: Option<Session>,
}

#[derive(Default)]
struct Session {
    commands: VecDeque<Vec<String>>,
    channel: Option<String>,
    /// The server's count of writes after this session's last. `WAIT` vouches for no more.
    writes: u64,
    blocked_until: Option<Time>,
}

pub(super) struct Network {
    pub(super) server: Server,
    /// What has reached each client, which may be paused.
    pub(super) inboxes: [VecDeque<(ConnectionId, Inbound)>; CLIENTS],
    pub(super) cut_off_until: [Time; CLIENTS],
    /// Until then, one packet in `fault_odds` meets a fault.
    pub(super) calm_from: Time,
    fault_odds: u32,
    connections: Vec<Connection>,
    /// Those that their clients have not closed.
    numbers: BTreeMap<(usize, ConnectionId), usize>,
}

impl Network {
    pub(super) fn new(server: Server, calm_from: Time, fault_odds: u32) -> Self {
        Self {
            server,
            inboxes: Default::default(),
            cut_off_until: [Time::ZERO; CLIENTS],
            calm_from,
            fault_odds,
            connections: Vec::new(),
            numbers: BTreeMap::new(),
        }
    }

    pub(super) fn open_connections(&self, client: usize) -> usize {
        self.numbers.keys().filter(|it| it.0 == client).count()
    }

    pub(super) fn carry_out(&mut self, client: usize, transmits: Transmits, time: &mut Timeline) {
        for action in transmits.actions {
            let (number, packet) = match action {
                Action::Dial(id, ..) => {
                    self.numbers.insert((client, id), self.connections.len());
                    self.connections.push(Connection {
                        client,
                        id,
                        ..Connection::default()
                    });
                    (self.connections.len() - 1, Packet::Dial)
                }
                Action::Send(id, range) => {
                    let mut commands = Vec::new();
                    resp::parse(&transmits.bytes[range], &mut commands).unwrap();
                    let words = |command| redis::from_redis_value(command).unwrap();
                    let commands = commands.into_iter().map(words).collect();
                    (self.numbers[&(client, id)], Packet::Commands(commands))
                }
                Action::Close(id) => (self.numbers.remove(&(client, id)).unwrap(), Packet::HangUp),
            };
            self.send(number, packet, time);
        }
    }

    fn send(&mut self, number: usize, mut packet: Packet, time: &mut Timeline) {
        let connection = &mut self.connections[number];
        let way = usize::from(matches!(packet, Packet::ToClient(_)));
        if connection.is_silent[way] {
            return;
        }
        let mut at = time.within(&[1]).max(self.cut_off_until[connection.client]);
        if time.now < self.calm_from && time.one_in(self.fault_odds) {
            at = at.max(time.within(&[1, 100, 1000, 4000]));
            match time.rng.u8(..4) {
                0 => return connection.is_silent[way] = true,
                // Cut: the client hears of it at once, and the server gets some of the commands.
                1 | 2 if let Packet::Commands(commands) = &mut packet => {
                    commands.truncate(time.rng.usize(..=2 * commands.len()));
                    connection.is_silent = [true; 2];
                    let closed = Packet::ToClient(Inbound::Closed);
                    time.schedule(time.now, Event::Packet(number, closed));
                }
                1 if way == 1 => packet = Packet::ToClient(Inbound::Closed),
                _ => {}
            }
        }
        connection.arrivals[way] = connection.arrivals[way].max(at);
        time.schedule(connection.arrivals[way], Event::Packet(number, packet));
    }

    fn answer(&mut self, number: usize, inbound: Inbound, time: &mut Timeline) {
        self.send(number, Packet::ToClient(inbound), time);
    }

    pub(super) fn arrive(&mut self, number: usize, packet: Packet, time: &mut Timeline) {
        let Connection {
            client,
            id,
            session,
            ..
        } = &mut self.connections[number];
        match packet {
            Packet::ToClient(inbound) => self.inboxes[*client].push_back((*id, inbound)),
            Packet::Dial if time.now >= self.server.up_at => {
                *session = Some(Session::default());
                self.answer(number, Inbound::Connected, time);
            }
            Packet::Commands(commands) if let Some(session) = session => {
                session.commands.extend(commands);
                self.serve(number, time);
            }
            Packet::Dial | Packet::Commands(_) => self.answer(number, Inbound::Closed, time),
            Packet::HangUp => {
                if let Some(channel) = session.take().and_then(|it| it.channel) {
                    self.server.keyspace.channels.remove(&channel);
                }
            }
        }
    }

    /// The server is gone. Some clients are told, and the others find out when they next send.
    pub(super) fn end_sessions(&mut self, time: &mut Timeline) {
        for number in 0..self.connections.len() {
            if self.connections[number].session.take().is_some() && !time.one_in(3) {
                self.answer(number, Inbound::Closed, time);
            }
        }
    }

    pub(super) fn unblock(&mut self, time: &mut Timeline) {
        (0..self.connections.len()).for_each(|number| self.serve(number, time));
    }

    /// Runs a session's commands, up to a `WAIT` that blocks.
    fn serve(&mut self, number: usize, time: &mut Timeline) {
        let (server, mut replies) = (&mut self.server, Vec::new());
        while let Some(session) = &mut self.connections[number].session
            && let Some(command) = session.commands.front()
        {
            let writes = server.keyspace.writes;
            replies.push(
                match command.iter().map(String::as_str).collect::<Vec<_>>()[..] {
                    ["WAIT", wanted, millis] => {
                        let confirmed = i64::from(server.is_replicated(session.writes));
                        let until = *session.blocked_until.get_or_insert_with(|| {
                            // Redis looks at time limits only on its tick.
                            let until = time.within(&[100])
                                + Duration::from_millis(millis.parse().unwrap());
                            time.schedule(until, Event::Unblock);
                            until
                        });
                        if confirmed < wanted.parse().unwrap() && time.now < until {
                            break;
                        }
                        session.blocked_until = None;
                        Value::Int(confirmed)
                    }
                    ["SUBSCRIBE", channel] => {
                        session.channel = Some(channel.into());
                        server.keyspace.channels.insert(channel.into());
                        Value::Array(vec![bulk("subscribe"), bulk(channel), Value::Int(1)])
                    }
                    ref words => server.execute(words, time.now),
                },
            );
            session.commands.pop_front();
            if server.keyspace.writes > writes {
                session.writes = server.keyspace.writes;
                if let Some(replica) = &server.replica {
                    let at = time.within(&[1, 1, 5]).max(replica.stalled_until);
                    time.schedule(at, Event::Replicate);
                }
            }
        }
        if replies.len() > 1 && time.one_in(4) {
            let first = replies.drain(..time.rng.usize(1..replies.len())).collect();
            self.answer(number, Inbound::Replies(first), time);
        }
        if !replies.is_empty() {
            self.answer(number, Inbound::Replies(replies), time);
        }
        self.publish(time);
    }

    fn publish(&mut self, time: &mut Timeline) {
        for (channel, message) in mem::take(&mut self.server.keyspace.published) {
            let listens = |it: &Session| it.channel.as_ref() == Some(&channel);
            let mut connections = self.connections.iter();
            if let Some(number) =
                connections.position(|it| it.session.as_ref().is_some_and(listens))
            {
                let message = Value::Array(vec![bulk("message"), bulk(channel), bulk(message)]);
                self.answer(number, Inbound::Replies(vec![message]), time);
            }
        }
    }
}

/// For the trace, where a script's source would drown the rest.
pub(super) fn describe(event: &Event) -> String {
    let Event::Packet(number, Packet::Commands(commands)) = event else {
        return format!("{event:?}");
    };
    let name = |word: &String| {
        word.rsplit_once("attempt(i, ")
            .map(|it| format!("{:.8}", it.1))
    };
    let words = commands
        .iter()
        .flatten()
        .map(|word| name(word).unwrap_or(format!("{word:.90}")));
    format!("Packet({number}) {}", words.collect::<Vec<_>>().join(" "))
}
