//! Real HAProxy and twemproxy, in front of real servers.

use std::fs::File;
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::port::Port;
use crate::process::{Process, Scratch, locate};
use crate::{Server, eventually};

/// One endpoint that passes connections or commands on to servers.
pub struct Gateway {
    _process: Process,
    folder: Scratch,
    ports: [Port; 2],
}

impl Gateway {
    /// HAProxy, which sends each connection to a server that says it is a primary. A server that
    /// has failed a check must pass them for `recovery` before it gets connections again.
    pub fn haproxy(servers: &[Server], recovery: Duration) -> Self {
        const CHECK_MILLIS: u128 = 200;
        let rise = recovery.as_millis() / CHECK_MILLIS + 1;
        let ports = [(); 2].map(|()| Port::claim());
        let mut config = format!(
            "global\n maxconn 500\n nbthread 1\n\
             listen redis\n mode tcp\n bind 127.0.0.1:{}\n balance roundrobin\n retries 0\n\
             timeout connect 20s\n timeout check 20s\n timeout client 1h\n timeout server 1h\n\
             option tcp-check\n tcp-check send \"INFO replication\\r\\n\"\n\
             tcp-check expect min-recv 32 string role:master\n",
            ports[0].number
        );
        for server in servers {
            let (port, address) = (server.port(), server.address());
            config += &format!(
                " server redis{port} {address} check inter {CHECK_MILLIS}ms fall 1 rise {rise}\n"
            );
        }
        let gateway = Self::start("haproxy", ports, &config, &["-db", "-f", "config"]);
        // Every server counts as up until its first check.
        for replica in servers.iter().filter(|server| !server.is_primary()) {
            gateway.await_down(replica);
        }
        gateway
    }

    /// twemproxy, which spreads keys over `servers`.
    pub fn twemproxy(servers: &[Server]) -> Self {
        let ports = [(); 2].map(|()| Port::claim());
        let [port, statistics] = ports.each_ref().map(|port| port.number.to_string());
        let mut config = format!(
            "pool:\n  listen: 127.0.0.1:{port}\n  redis: true\n  hash: murmur\n  \
             hash_tag: \"{{}}\"\n  distribution: modula\n  servers:\n"
        );
        for server in servers {
            config += &format!("   - {}:1\n", server.address());
        }
        let args = [
            "-c",
            "config",
            "-o",
            "log",
            "-a",
            "127.0.0.1",
            "-s",
            &statistics,
        ];
        Self::start("nutcracker", ports, &config, &args)
    }

    fn start(program: &str, ports: [Port; 2], config: &str, args: &[&str]) -> Self {
        let binary = locate("proxy-server", &[program]).unwrap_or_else(|advice| panic!("{advice}"));
        let folder = Scratch::new();
        folder.write("config", config);
        let log = folder.path().join("log");
        let mut process = Process::spawn(
            Command::new(binary)
                .args(args)
                .current_dir(folder.path())
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(File::create(&log).expect("the temporary folder is writable")),
        );
        eventually("the gateway listens", || {
            let log = std::fs::read_to_string(&log).unwrap_or_default();
            assert!(process.exit_status().is_none(), "{program} exited:\n{log}");
            TcpStream::connect((Ipv4Addr::LOCALHOST, ports[0].number)).is_ok()
        });
        Self {
            _process: process,
            folder,
            ports,
        }
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.ports[0].number
    }

    /// The URL, with no options.
    pub fn bare_url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    /// Whether HAProxy sends new connections to `server`.
    pub fn is_up(&self, server: &Server) -> bool {
        let log = std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
        let change = format!("redis/redis{} is ", server.port());
        !log.rsplit_once(&change)
            .is_some_and(|(_, state)| state.starts_with("DOWN"))
    }

    /// Waits until HAProxy has stopped sending connections to `server`.
    #[track_caller]
    pub fn await_down(&self, server: &Server) {
        eventually("HAProxy drops the server", || !self.is_up(server));
    }

    /// Waits until HAProxy sends connections to `server`.
    #[track_caller]
    pub fn await_up(&self, server: &Server) {
        eventually("HAProxy admits the server", || self.is_up(server));
    }
}
