//! A TCP proxy that delays, throttles, silences and cuts connections.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::port::Port;
use crate::{NO_GRACE, Server, eventually};

/// What a [`Trap`] does to the connection on which it sees its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The server applies the request, and the connection is cut in place of the reply.
    Cut,
    /// As `Cut`, and new connections are refused until [`Proxy::restore`].
    CutAndRefuse,
    /// The server applies the request, and replies wait for [`Proxy::restore`].
    HoldReply,
    /// The request waits for [`Proxy::restore`], and is then delivered even if its sender has left.
    HoldRequest,
}

/// A fault that waits for one request.
#[derive(Clone)]
pub struct Trap {
    needle: Vec<u8>,
    fault: Fault,
    sprung: Arc<AtomicBool>,
}

impl Trap {
    /// Whether the fault has happened.
    pub fn is_sprung(&self) -> bool {
        self.sprung.load(Ordering::SeqCst)
    }

    /// Blocks until the fault has happened.
    #[track_caller]
    pub fn wait(&self) {
        eventually("the proxy sees the request", || self.is_sprung());
    }

    fn spring(&self) {
        self.sprung.store(true, Ordering::SeqCst);
    }
}

/// A proxy in front of one server, on threads of its own.
pub struct Proxy {
    port: Port,
    shared: Arc<Shared>,
}

impl Proxy {
    /// Starts a proxy that passes everything on.
    pub fn start(server: &Server) -> Self {
        Self::to_port(server.port())
    }

    /// Starts a proxy in front of whatever listens on a loopback port.
    pub fn to_port(upstream: u16) -> Self {
        let port = Port::claim();
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, port.number)).expect("the port is ours");
        let shared = Arc::<Shared>::default();
        let proxy = Self {
            port,
            shared: shared.clone(),
        };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if shared.state().dropped {
                    return;
                }
                // If the server is down, the client sees its connection close.
                let _ = shared.link(client, upstream);
            }
        });
        proxy
    }

    /// The port that the proxy listens on.
    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// The URL, with no restart grace.
    pub fn url(&self) -> String {
        self.bare_url() + NO_GRACE
    }

    /// The URL, with no options.
    pub fn bare_url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    /// Adds this much to every round trip. Requests in flight overlap, as on a long wire.
    pub fn delay(&self, round_trip: Duration) {
        self.shared.change(|state| state.delay = round_trip);
    }

    /// Limits each direction to this rate, which all connections share in turns.
    pub fn limit(&self, bits_per_second: u32) {
        self.shared
            .change(|state| state.bits_per_second = Some(bits_per_second));
    }

    /// How many bytes clients have sent through.
    pub fn bytes_sent(&self) -> usize {
        self.shared.state().bytes[Direction::Requests as usize]
    }

    /// How many bytes clients have been sent.
    pub fn bytes_received(&self) -> usize {
        self.shared.state().bytes[Direction::Replies as usize]
    }

    /// Holds all bytes in both directions, on old and new connections, until [`Self::restore`].
    pub fn silence(&self) {
        self.shared.change(|state| state.silent = true);
    }

    /// Silences the connections that are open now until [`Self::restore`]. New ones work.
    pub fn silence_open(&self) {
        self.shared.change(|state| {
            state
                .links
                .iter_mut()
                .for_each(|link| link.held = [true; 2])
        });
    }

    /// Closes the connections that are open now, and discards what they held. New ones work.
    pub fn cut(&self) {
        self.shared.change(|state| state.links.clear());
    }

    /// Closes every connection, and each new one as it arrives, until [`Self::restore`].
    pub fn refuse(&self) {
        self.shared.change(State::refuse);
    }

    /// Ends delays, silence and refusal, and delivers what was held.
    pub fn restore(&self) {
        self.shared.change(|state| {
            (state.delay, state.silent, state.refusing) = (Duration::ZERO, false, false);
            state
                .links
                .iter_mut()
                .for_each(|link| link.held = [false; 2]);
        });
    }

    /// Applies `fault` once, at the next request that contains `needle`.
    pub fn trap(&self, needle: impl AsRef<[u8]>, fault: Fault) -> Trap {
        let trap = Trap {
            needle: needle.as_ref().to_vec(),
            fault,
            sprung: Arc::default(),
        };
        self.shared.change(|state| state.traps.push(trap.clone()));
        trap
    }

    /// How many connections are open.
    pub fn connections(&self) -> usize {
        self.shared.state().links.len()
    }

    /// How many connections there have been.
    pub fn connections_made(&self) -> usize {
        self.shared.state().links_made
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.change(|state| {
            state.refuse();
            state.dropped = true;
        });
        // Wakes the thread that accepts.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port()));
    }
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    delay: Duration,
    silent: bool,
    refusing: bool,
    dropped: bool,
    traps: Vec<Trap>,
    links: Vec<Link>,
    links_made: usize,
    bits_per_second: Option<u32>,
    /// By [`Direction`]: the bytes passed on, and when the limited wire is next free.
    bytes: [usize; 2],
    free_at: [Option<Instant>; 2],
}

#[derive(Clone, Copy)]
enum Direction {
    Requests,
    Replies,
}

/// One client's connection and ours to the server. Dropping it closes both.
struct Link {
    id: usize,
    sockets: [Arc<TcpStream>; 2],
    /// By [`Direction`].
    held: [bool; 2],
    /// Springs when the server next replies.
    trap: Option<Trap>,
}

impl Drop for Link {
    fn drop(&mut self) {
        for socket in &self.sockets {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl State {
    fn refuse(&mut self) {
        self.refusing = true;
        self.links.clear();
    }

    fn link(&mut self, id: usize) -> Option<&mut Link> {
        self.links.iter_mut().find(|link| link.id == id)
    }

    fn close(&mut self, id: usize) {
        self.links.retain(|link| link.id != id);
    }

    fn see_request(&mut self, id: usize, bytes: &[u8]) -> Option<()> {
        let matches = |trap: &Trap| bytes.windows(trap.needle.len()).any(|it| it == trap.needle);
        let index = self.traps.iter().position(matches)?;
        let link = self.links.iter_mut().find(|link| link.id == id)?;
        let trap = self.traps.remove(index);
        if trap.fault == Fault::HoldRequest {
            link.held[Direction::Requests as usize] = true;
            trap.spring();
        } else {
            link.trap = Some(trap);
        }
        Some(())
    }

    fn see_reply(&mut self, id: usize) -> Option<()> {
        let trap = self.link(id)?.trap.take()?;
        match trap.fault {
            Fault::Cut => self.close(id),
            Fault::CutAndRefuse => self.refuse(),
            Fault::HoldReply | Fault::HoldRequest => {
                self.link(id)?.held[Direction::Replies as usize] = true
            }
        }
        trap.spring();
        Some(())
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.changed.notify_all();
    }

    fn link(self: &Arc<Self>, client: TcpStream, upstream: u16) -> std::io::Result<()> {
        let mut state = self.state();
        if state.refusing {
            return Ok(());
        }
        let server = TcpStream::connect((Ipv4Addr::LOCALHOST, upstream))?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        if state.bits_per_second.is_some() {
            // Or the kernel would take megabytes at once, which no slow wire does.
            socket2::SockRef::from(&client).set_recv_buffer_size(64 * 1024)?;
        }
        let sockets = [client, server].map(Arc::new);
        let id = state.links_made;
        state.links_made += 1;
        state.links.push(Link {
            id,
            sockets: sockets.clone(),
            held: [false; 2],
            trap: None,
        });

        let (shared, [client, server]) = (self.clone(), sockets);
        let (queue, queued) = mpsc::channel();
        thread::spawn(move || {
            thread::scope(|scope| {
                scope.spawn(|| shared.pass_requests(id, &client, &server));
                scope.spawn(|| shared.queue_replies(id, &server, queue));
                shared.pass_replies(id, queued, &client);
            });
        });
        Ok(())
    }

    fn pass_requests(&self, id: usize, client: &TcpStream, server: &TcpStream) {
        for bytes in chunks(client) {
            self.state().see_request(id, &bytes);
            if !self.await_passage(id, Direction::Requests)
                || self.write(server, &bytes, Direction::Requests).is_err()
            {
                break;
            }
        }
        // The server runs what it has been sent, then closes, which ends the link.
        self.await_passage(id, Direction::Requests);
        let _ = server.shutdown(Shutdown::Write);
    }

    /// The whole delay falls on the reply, so a round trip pays for one sleep's overshoot, not two.
    fn queue_replies(
        &self,
        id: usize,
        server: &TcpStream,
        queue: mpsc::Sender<(Instant, Vec<u8>)>,
    ) {
        for bytes in chunks(server) {
            let mut state = self.state();
            let _ = queue.send((Instant::now() + state.delay, bytes));
            if state.see_reply(id).is_some() {
                self.changed.notify_all();
            }
        }
    }

    fn pass_replies(
        &self,
        id: usize,
        queued: mpsc::Receiver<(Instant, Vec<u8>)>,
        client: &TcpStream,
    ) {
        // By default Linux lets a sleep run 50 microseconds over.
        #[cfg(target_os = "linux")]
        let _ = rustix::thread::set_current_timer_slack(std::num::NonZero::new(1));
        for (due, bytes) in queued {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if self.await_passage(id, Direction::Replies) {
                let _ = self.write(client, &bytes, Direction::Replies);
            }
        }
        self.await_passage(id, Direction::Replies);
        self.change(|state| state.close(id));
    }

    /// Counts the bytes, and under a limit sends them a packet at a time.
    fn write(&self, mut to: &TcpStream, bytes: &[u8], direction: Direction) -> std::io::Result<()> {
        const PACKET: usize = 8 * 1024;
        let mut state = self.state();
        state.bytes[direction as usize] += bytes.len();
        let limit = state.bits_per_second;
        drop(state);
        let Some(rate) = limit else {
            return to.write_all(bytes);
        };
        bytes.chunks(PACKET).try_for_each(|packet| {
            let (now, mut state) = (Instant::now(), self.state());
            let free_at = state.free_at[direction as usize].get_or_insert(now);
            // A sleep that ran a little over is made up for.
            *free_at = (*free_at).max(now - Duration::from_millis(5))
                + Duration::from_secs(8 * packet.len() as u64) / rate;
            let turn = free_at.saturating_duration_since(now);
            drop(state);
            thread::sleep(turn);
            to.write_all(packet)
        })
    }

    /// Blocks while bytes are held. False if the link was cut.
    fn await_passage(&self, id: usize, direction: Direction) -> bool {
        let state = self.changed.wait_while(self.state(), |state| {
            let silent = state.silent;
            state
                .link(id)
                .is_some_and(|link| silent || link.held[direction as usize])
        });
        state
            .unwrap_or_else(PoisonError::into_inner)
            .link(id)
            .is_some()
    }
}

fn chunks(mut socket: &TcpStream) -> impl Iterator<Item = Vec<u8>> {
    let mut buffer = vec![0; 64 * 1024];
    std::iter::from_fn(move || {
        loop {
            match socket.read(&mut buffer) {
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
                Ok(0) | Err(_) => return None,
                Ok(length) => return Some(buffer[..length].to_vec()),
            }
        }
    })
}
