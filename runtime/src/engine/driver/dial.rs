//! Opening a connection and logging in. That blocks, so it runs on a spare thread.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use redis::{ConnectionAddr, RedisConnectionInfo};

use super::Driver;
use super::connections::Transport;
use super::redis_crate::CrateConnection;
use super::socket::{Received, Socket, Stream, unreachable};
use crate::Error;
use crate::store::redis::address::Address;
use crate::store::redis::connection::{ConnectionId, Purpose};
use crate::store::redis::failure;
use crate::store::redis::resp::Commands;
use crate::target::Target;
use crate::url::Topology;

pub(crate) struct Dialer {
    pub(crate) target: Target,
    /// The time limit of one attempt.
    pub(crate) limit: Duration,
}

impl Driver {
    /// The store keeps the time limit, and closes a dial that takes too long.
    pub(super) fn dial(self: &Arc<Self>, id: ConnectionId, address: Address, purpose: Purpose) {
        let driver = self.clone();
        let dial = move || {
            let Some(dialer) = &driver.dialer else { return };
            let dialled = catch_unwind(AssertUnwindSafe(|| {
                if dialer.target.dialled_by_redis_crate {
                    CrateConnection::open(&driver, dialer, id, &address, purpose)
                        .map(Transport::RedisCrate)
                } else {
                    dialer.open(&address, purpose).map(Transport::Socket)
                }
            }));
            let panicked = |_| {
                Err(Error::unavailable(format!(
                    "cannot reach Redis at {address}: the resolver or the credentials provider panicked"
                )))
            };
            driver.finish_dial(id, dialled.unwrap_or_else(panicked));
        };
        if let Some(runtime) = self.runtime.get() {
            // It panics if the system has no thread to spare. The time limit then ends the dial.
            _ = catch_unwind(AssertUnwindSafe(|| runtime.spawn_blocking(dial)));
        }
    }
}

impl Dialer {
    pub(super) fn credentials(&self, purpose: Purpose) -> RedisConnectionInfo {
        let servers = self.target.endpoint.info.redis_settings();
        match (purpose, &self.target.endpoint.topology) {
            (Purpose::Sentinel, Topology::Sentinel { credentials, .. }) => credentials.clone(),
            (Purpose::SentinelAsServer, _) => servers.clone().set_db(0),
            _ => servers.clone(),
        }
    }

    fn open(&self, address: &Address, purpose: Purpose) -> Result<Socket, Error> {
        let stream = self
            .connect(address)
            .map_err(|error| unreachable(address, error))?;
        let mut socket = Socket::new(stream, address.clone());
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.target.tls {
            socket.secure(tls.session(&address.host)?)?;
        }
        log_in(&mut socket, &self.credentials(purpose), address)?;
        socket
            .stream
            .set_nonblocking(true)
            .map_err(|error| socket.explain(error))?;
        Ok(socket)
    }

    fn connect(&self, address: &Address) -> io::Result<Stream> {
        let stream = match self.target.endpoint.info.addr() {
            #[cfg(unix)]
            ConnectionAddr::Unix(path) => {
                std::os::fd::OwnedFd::from(std::os::unix::net::UnixStream::connect(path)?).into()
            }
            _ => self.connect_tcp(address)?,
        };
        Stream::set_read_timeout(&stream, Some(self.limit))?;
        stream.set_write_timeout(Some(self.limit))?;
        Ok(stream)
    }

    /// Tries each of the host's addresses, with a share of the time limit.
    fn connect_tcp(&self, address: &Address) -> io::Result<TcpStream> {
        let candidates: Vec<_> = (address.host.as_str(), address.port)
            .to_socket_addrs()?
            .collect();
        let limit = self.limit / candidates.len().clamp(1, 2) as u32;
        let mut result = Err(io::Error::other("the host has no address"));
        for candidate in &candidates {
            result = result.or_else(|_| TcpStream::connect_timeout(candidate, limit));
        }
        let stream = result?;
        stream.set_nodelay(true)?;
        if let Some(keepalive) = self.target.endpoint.info.tcp_settings().keepalive() {
            socket2::SockRef::from(&stream).set_tcp_keepalive(keepalive)?;
        }
        Ok(stream)
    }
}

fn log_in(
    socket: &mut Socket,
    credentials: &RedisConnectionInfo,
    address: &Address,
) -> Result<(), Error> {
    let mut bytes = Vec::new();
    let mut commands = Commands::new(&mut bytes);
    match (credentials.username(), credentials.password()) {
        (Some(user), Some(password)) => commands.add(&["AUTH", user, password]),
        (None, Some(password)) => commands.add(&["AUTH", password]),
        (_, None) => {}
    }
    let logins = commands.count;
    if credentials.db() != 0 {
        commands.add(&["SELECT", &credentials.db().to_string()]);
    }
    let (count, mut replies) = (commands.count, Vec::new());
    // If this fails, the read says why.
    _ = socket.send(&bytes);
    while replies.len() < count && replies.iter().all(|it| failure::error_text(it).is_none()) {
        if let Received::Nothing = socket.receive(&mut replies)? {
            return Err(failure::silent(address));
        }
    }
    let mut refusals = replies
        .iter()
        .enumerate()
        .filter_map(|(index, it)| Some((index, failure::error_text(it)?)));
    let Some((index, text)) = refusals.next() else {
        return Ok(());
    };
    let is_general = text.contains(failure::TOO_MANY_CLIENTS)
        || ["NOAUTH", "DENIED"].iter().any(|it| text.starts_with(it));
    Err(match index < logins {
        _ if is_general => failure::from_greeting(&text, address),
        // Without the text: a server may echo what it was sent.
        true => failure::bad_credentials(address),
        false => Error::config(format!(
            "cannot use database {} of Redis at {address}: {text}",
            credentials.db()
        )),
    })
}
