//! One real server process.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use redis::{FromRedisValue, RedisResult};

use crate::port::Port;
use crate::process::{Process, Scratch, locate};
use crate::{Monitor, PATIENCE, eventually};

/// The URL query that lets a new server grant locks at once.
pub const NO_GRACE: &str = "?restart_grace=0s";

pub(crate) const PROBE_KEY: &str = "replication-probe";

static BINARY: LazyLock<Result<String, String>> = LazyLock::new(|| locate("redis-server", &[]));

/// The settings of a [`Server`].
#[derive(Clone, Default)]
#[must_use]
pub struct ServerBuilder {
    lines: Vec<String>,
    password: Option<String>,
    tls: bool,
}

impl ServerBuilder {
    /// Adds a line of `redis.conf`, such as `"maxmemory 1mb"` or `"user app on >secret ~app:* +@all"`.
    pub fn config(mut self, line: impl Into<String>) -> Self {
        self.lines.push(line.into());
        self
    }

    /// Requires a password of the default user. The server's URLs leave it out.
    pub fn password(mut self, password: &str) -> Self {
        self.password = Some(password.to_owned());
        self.config(format!("requirepass {password:?}"))
            .config(format!("masterauth {password:?}"))
    }

    /// Speaks only TLS, and asks for a client certificate unless `tls-auth-clients no` is added.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, certificates: &crate::Certificates) -> Self {
        self.tls = true;
        self.config(certificates.server_config())
    }

    /// Starts the server, and waits until it answers.
    pub fn start(self) -> Server {
        self.start_on(Port::claim(), &[])
    }

    /// Starts a primary, which comes first, and `count` replicas that confirm its writes.
    pub fn start_with_replicas(self, count: usize) -> Vec<Server> {
        let primary = self.clone().start();
        let follower = self.following(&primary);
        let mut servers = vec![primary];
        servers.extend((0..count).map(|_| follower.clone().start()));
        servers[0].await_replicas(count as u64, PROBE_KEY);
        servers
    }

    fn following(self, primary: &Server) -> Self {
        self.config(format!("replicaof 127.0.0.1 {}", primary.port()))
    }

    pub(crate) fn start_on(self, port: Port, flags: &'static [&'static str]) -> Server {
        let process = Mutex::new(None);
        let server = Server {
            process,
            folder: Scratch::new(),
            port,
            flags,
            settings: self,
        };
        let listen = if server.settings.tls {
            "port 0\ntls-port"
        } else {
            "port"
        };
        let config = format!(
            "bind 127.0.0.1\n{listen} {}\nunixsocket {:?}\nlogfile log\nsave \"\"\n\
             repl-diskless-sync yes\nrepl-diskless-sync-delay 0\n{}\n",
            server.port(),
            server.socket(),
            server.settings.lines.join("\n"),
        );
        server.folder.write("redis.conf", &config);
        server.restart();
        server
    }
}

/// A `redis-server` on a free loopback port, without persistence.
///
/// It also listens on a unix socket, which the methods here use: they work under TLS, and a
/// [`Monitor`] does not show them.
pub struct Server {
    process: Mutex<Option<Process>>,
    folder: Scratch,
    port: Port,
    flags: &'static [&'static str],
    settings: ServerBuilder,
}

impl Server {
    /// Starts a server with the default settings.
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// Settings for a server.
    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    /// Starts a replica with this server's settings, and waits until it confirms writes.
    pub fn add_replica(&self) -> Self {
        let replicas = self.count("connected_slaves") + 1;
        let replica = self.settings.clone().following(self).start();
        self.await_replicas(replicas, PROBE_KEY);
        replica
    }

    /// A replica shows as online before it is sent writes, so this waits for one to be confirmed.
    pub(crate) fn await_replicas(&self, replicas: u64, probe_key: &str) {
        let mut write = redis::pipe();
        write
            .set(probe_key, 1)
            .ignore()
            .del(probe_key)
            .ignore()
            .cmd("WAIT")
            .arg(replicas)
            .arg(100);
        let mut connection = self.connection();
        eventually("the replicas confirm a write", || {
            // Before the first replica is there the offset stays 0, which anything confirms.
            let has_offset = self.info("master_repl_offset").is_some_and(|it| it != "0");
            write
                .query::<(u64,)>(&mut connection)
                .is_ok_and(|(confirmed,)| confirmed >= replicas && (has_offset || replicas == 0))
        });
    }

    /// The TCP port, which stays the same across restarts.
    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// `127.0.0.1:<port>`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port())
    }

    /// The path of the unix socket.
    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }

    /// The URL, with no restart grace.
    pub fn url(&self) -> String {
        self.bare_url() + NO_GRACE
    }

    /// The URL, with no options.
    pub fn bare_url(&self) -> String {
        format!("{}://{}", self.scheme(), self.address())
    }

    pub(crate) fn password(&self) -> Option<&str> {
        self.settings.password.as_deref()
    }

    pub(crate) fn scheme(&self) -> &'static str {
        if self.settings.tls { "rediss" } else { "redis" }
    }

    /// A raw connection of the default user.
    pub fn connection(&self) -> redis::Connection {
        self.try_connection()
            .expect("the server accepts a connection")
    }

    fn try_connection(&self) -> RedisResult<redis::Connection> {
        let client = redis::Client::open(format!("unix://{}", self.socket().display()))?;
        let mut connection = client.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        if let Some(password) = self.password() {
            redis::cmd("AUTH").arg(password).exec(&mut connection)?;
        }
        Ok(connection)
    }

    /// Runs one command: `server.query::<i64>(&["PTTL", "order:1"])`.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, words: &[&str]) -> T {
        match self.try_query(words) {
            Ok(reply) => reply,
            Err(error) => panic!("{words:?} failed: {error}"),
        }
    }

    /// Runs one command for its effect.
    #[track_caller]
    pub fn run(&self, words: &[&str]) {
        self.query::<()>(words);
    }

    /// Runs one command that may fail.
    pub fn try_query<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        redis::Cmd::new()
            .arg(words)
            .query(&mut self.try_connection()?)
    }

    /// The string at `key`.
    #[track_caller]
    pub fn get(&self, key: &str) -> Option<String> {
        self.query(&["GET", key])
    }

    /// Every key of database 0, sorted.
    pub fn keys(&self) -> Vec<String> {
        let mut keys: Vec<String> = self.query(&["KEYS", "*"]);
        keys.sort();
        keys
    }

    /// A field of `INFO`, or `None` if it is absent or the server is stopped.
    pub fn info(&self, field: &str) -> Option<String> {
        let info: String = self.try_query(&["INFO", "all"]).ok()?;
        info.lines()
            .find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
    }

    /// A numeric field of `INFO`.
    #[track_caller]
    pub fn count(&self, field: &str) -> u64 {
        self.info(field)
            .and_then(|value| value.parse().ok())
            .expect("INFO has the number")
    }

    /// How often a command such as `"hgetall"` has run, in scripts too. `""` counts them all.
    pub fn calls_of(&self, command: &str) -> u64 {
        let stats: String = self.query(&["INFO", "commandstats"]);
        let calls = stats.lines().filter_map(|line| {
            let (name, rest) = line.strip_prefix("cmdstat_")?.split_once(":calls=")?;
            let calls: u64 = rest.split(',').next()?.parse().ok()?;
            (command.is_empty() || name == command).then_some(calls)
        });
        calls.sum()
    }

    /// Freezes `replica`, and fills its socket, so that later writes die with this primary.
    pub fn stall(&self, replica: &Self) {
        replica.pause();
        let filler = "x".repeat(1 << 20);
        (0..12).for_each(|_| self.run(&["SET", "filler", &filler, "PX", "1000"]));
    }

    /// Sets the `replica-priority`, for restarts too. Sentinel promotes the lowest.
    pub fn set_priority(&self, priority: u32) {
        self.run(&["CONFIG", "SET", "replica-priority", &priority.to_string()]);
        self.run(&["CONFIG", "REWRITE"]);
    }

    /// Whether the server is running, not paused, and a primary.
    pub fn is_primary(&self) -> bool {
        self.is_awake() && self.info("role").is_some_and(|role| role == "master")
    }

    /// Whether the server is neither stopped nor paused.
    pub fn is_awake(&self) -> bool {
        self.process()
            .as_ref()
            .is_some_and(|process| !process.is_paused())
    }

    /// Starts recording the commands that the server runs.
    pub fn monitor(&self) -> Monitor {
        Monitor::new(self.connection(), self.connection())
    }

    /// Kills the server with SIGKILL.
    pub fn stop(&self) {
        *self.process() = None;
    }

    /// Kills the server if it runs, and starts it on the same port without its data.
    pub fn restart(&self) {
        self.stop();
        // Replication leaves a snapshot behind.
        let _ = std::fs::remove_file(self.folder.path().join("dump.rdb"));
        let binary = BINARY.as_ref().unwrap_or_else(|advice| panic!("{advice}"));
        let output = std::fs::File::create(self.folder.path().join("stderr"));
        let mut process = Process::spawn(
            Command::new(binary)
                .arg(self.folder.path().join("redis.conf"))
                .args(self.flags)
                .current_dir(self.folder.path())
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(output.expect("the temporary folder is writable")),
        );
        eventually("the server answers", || {
            assert!(
                process.exit_status().is_none(),
                "the server exited:\n{}",
                self.log()
            );
            match self.try_query::<()>(&["PING"]) {
                Ok(()) => true,
                // A test may have shut the default user out.
                Err(error) => matches!(error.code(), Some("NOAUTH" | "NOPERM")),
            }
        });
        *self.process() = Some(process);
    }

    /// Freezes the server with SIGSTOP. Its sockets stay open.
    pub fn pause(&self) {
        self.process().iter_mut().for_each(Process::pause);
    }

    /// Thaws the server with SIGCONT.
    pub fn resume(&self) {
        self.process().iter_mut().for_each(Process::resume);
    }

    /// What the server has logged.
    pub fn log(&self) -> String {
        let read =
            |name| std::fs::read_to_string(self.folder.path().join(name)).unwrap_or_default();
        read("log") + &read("stderr")
    }

    fn process(&self) -> MutexGuard<'_, Option<Process>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The servers' addresses, as a URL lists them.
pub(crate) fn addresses(servers: &[Server]) -> String {
    servers
        .iter()
        .map(Server::address)
        .collect::<Vec<_>>()
        .join(",")
}
