//! A stand-in for a hosted service: real servers, behind a front that changes what they say.

use std::io::{self, BufReader, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, Weak};
use std::thread;

use crate::port::Port;
use crate::resp::{Frame, slot};
use crate::{NO_GRACE, Server};

enum Rule {
    Answer(String),
    HangUp,
    /// Given the whole reply, as it is on the wire.
    Rewrite(Box<dyn Fn(Frame) -> String + Send + Sync>),
}

/// How a [`Mock`] differs from Redis. A command is named by its first words: `"CLUSTER SLOTS"`.
#[derive(Default)]
#[must_use]
pub struct MockBuilder {
    rules: Vec<(&'static str, Rule)>,
    cross_slot_error: Option<&'static str>,
}

impl MockBuilder {
    /// Answers `command` with one line, such as `"+OK"` or `"-ERR unknown command"`.
    pub fn answer(self, command: &'static str, line: &str) -> Self {
        self.rule(command, Rule::Answer(format!("{line}\r\n")))
    }

    /// Closes the connection on which `command` arrives.
    pub fn hang_up_on(self, command: &'static str) -> Self {
        self.rule(command, Rule::HangUp)
    }

    /// Replaces text in the reply to `command`, as it is on the wire.
    pub fn replace(self, command: &'static str, from: &'static str, to: &'static str) -> Self {
        let rewrite = move |reply: Frame| String::from_utf8_lossy(&reply.bytes).replace(from, to);
        self.rule(command, Rule::Rewrite(Box::new(rewrite)))
    }

    /// Changes each line of `INFO`, or leaves it out.
    pub fn info(self, change: impl Fn(&str) -> Option<String> + Send + Sync + 'static) -> Self {
        let rewrite = move |reply: Frame| {
            let lines = reply.words.iter().flat_map(|text| text.lines());
            let text: String = lines
                .filter_map(&change)
                .map(|line| line + "\r\n")
                .collect();
            format!("${}\r\n{text}\r\n", text.len())
        };
        self.rule("INFO", Rule::Rewrite(Box::new(rewrite)))
    }

    /// Leaves out the lines of `INFO` that start with any of these.
    pub fn info_without(self, starts: &'static [&'static str]) -> Self {
        self.info(|line| (!starts.iter().any(|it| line.starts_with(it))).then(|| line.to_owned()))
    }

    /// Refuses a command whose keys are in several slots, with this line.
    pub fn refuse_cross_slot(mut self, line: &'static str) -> Self {
        self.cross_slot_error = Some(line);
        self
    }

    fn rule(mut self, command: &'static str, rule: Rule) -> Self {
        self.rules.push((command, rule));
        self
    }

    /// Starts the mock. It spreads commands over `shards` by the slot of their first key, and sends
    /// those without a key to the first.
    pub fn start(self, shards: &[Server]) -> Mock {
        let port = Port::claim();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.number));
        let listener = listener.expect("the port is ours");
        let service = Arc::new(Service {
            settings: self,
            shards: shards.iter().map(Server::port).collect(),
            requests: Mutex::default(),
        });
        let alive = Arc::new(());
        let (serving, mock) = (service.clone(), Arc::downgrade(&alive));
        thread::spawn(move || {
            let clients = listener.incoming().flatten();
            for client in clients.take_while(|_| Weak::strong_count(&mock) > 0) {
                let service = serving.clone();
                thread::spawn(move || {
                    let _ = service.serve(&client);
                    let _ = client.shutdown(Shutdown::Both);
                });
            }
        });
        Mock {
            port,
            service,
            alive: Some(alive),
        }
    }
}

/// A running mock, on threads of its own.
pub struct Mock {
    port: Port,
    service: Arc<Service>,
    alive: Option<Arc<()>>,
}

impl Mock {
    /// Settings for a mock, which at first changes nothing.
    pub fn builder() -> MockBuilder {
        MockBuilder::default()
    }

    /// The port that the mock listens on.
    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// The URL, with no restart grace.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}{NO_GRACE}", self.port())
    }

    /// Whether a request has started with the words of `command`.
    pub fn has_seen(&self, command: &str) -> bool {
        let requests = self.service.requests.lock().expect("no thread panicked");
        requests.iter().any(|request| request.is(command))
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.alive = None;
        // Wakes the thread that accepts.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port()));
    }
}

struct Service {
    settings: MockBuilder,
    shards: Vec<u16>,
    requests: Mutex<Vec<Frame>>,
}

impl Service {
    fn serve(&self, mut client: &TcpStream) -> io::Result<()> {
        client.set_nodelay(true)?;
        let connect = |&port| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).map(BufReader::new);
        let mut shards = self
            .shards
            .iter()
            .map(connect)
            .collect::<io::Result<Vec<_>>>()?;
        let mut requests = BufReader::new(client);
        loop {
            let request = Frame::read(&mut requests)?;
            let mut rules = self.settings.rules.iter();
            let rule = rules.find_map(|(command, rule)| request.is(command).then_some(rule));
            let slots: Vec<usize> = request.keys().iter().map(|key| slot(key)).collect();
            let crosses = slots.iter().any(|&slot| slot != slots[0]);
            let shard = &mut shards[slots.first().unwrap_or(&0) % self.shards.len()];
            let reply = match (rule, self.settings.cross_slot_error) {
                (Some(Rule::HangUp), _) => return Ok(()),
                (Some(Rule::Answer(line)), _) => line.clone().into_bytes(),
                (_, Some(line)) if crosses => format!("{line}\r\n").into_bytes(),
                _ => {
                    shard.get_ref().write_all(&request.bytes)?;
                    if request.is("SUBSCRIBE") {
                        return pass_through(requests, shard);
                    }
                    match (Frame::read(shard)?, rule) {
                        (reply, Some(Rule::Rewrite(rewrite))) => rewrite(reply).into_bytes(),
                        (reply, _) => reply.bytes,
                    }
                }
            };
            self.requests
                .lock()
                .expect("no thread panicked")
                .push(request);
            client.write_all(&reply)?;
        }
    }
}

/// A subscriber is sent messages that answer no request.
fn pass_through(
    mut client: BufReader<&TcpStream>,
    server: &mut BufReader<TcpStream>,
) -> io::Result<()> {
    let (mut to_client, mut to_server) = (*client.get_ref(), server.get_ref().try_clone()?);
    thread::scope(|scope| {
        scope.spawn(move || {
            let _ = io::copy(server, &mut to_client);
            to_client.shutdown(Shutdown::Both)
        });
        let _ = io::copy(&mut client, &mut to_server);
        to_server.shutdown(Shutdown::Both)
    })
}
