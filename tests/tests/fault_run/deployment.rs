//! The ways of running Redis that the fault run covers.

use std::time::Duration;

use fnlock_tests::{Cluster, Gateway, Network, Sentinel, Server, ServerBuilder};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    Single,
    /// A primary with two replicas.
    Sentinel,
    Cluster,
    SingleBehindProxy,
    /// Workers have a plain URL, and know nothing of the sentinels.
    SentinelBehindProxy,
}

pub enum Servers {
    Single(Box<[Server; 1]>),
    Sentinel(Sentinel),
    Cluster(Cluster),
}

impl Servers {
    fn data(&self) -> &[Server] {
        match self {
            Self::Single(server) => &server[..],
            Self::Sentinel(sentinel) => sentinel.servers(),
            Self::Cluster(cluster) => cluster.nodes(),
        }
    }

    fn all(&self) -> impl Iterator<Item = &Server> {
        let sentinels = match self {
            Self::Sentinel(sentinel) => sentinel.sentinels(),
            _ => &[],
        };
        self.data().iter().chain(sentinels)
    }
}

pub struct Deployment {
    pub servers: Servers,
    pub haproxy: Option<Gateway>,
}

impl Deployment {
    pub fn start(topology: Topology) -> Self {
        use Topology::{SentinelBehindProxy, SingleBehindProxy};
        let servers = match topology {
            Topology::Single | SingleBehindProxy => Servers::Single(Box::new([Server::start()])),
            Topology::Sentinel => Servers::Sentinel(sentinel(Network::sentinel_settings())),
            SentinelBehindProxy => Servers::Sentinel(sentinel(Server::builder())),
            Topology::Cluster => Servers::Cluster(Cluster::start()),
        };
        let recovery = match topology {
            // Longer than the restart grace, as HAProxy's default checks can be.
            SingleBehindProxy => Some(Duration::from_millis(3_500)),
            SentinelBehindProxy => Some(Duration::from_millis(400)),
            _ => None,
        };
        let haproxy = recovery.map(|recovery| Gateway::haproxy(servers.data(), recovery));
        Self { servers, haproxy }
    }

    /// A worker's own way to everything that it may talk to.
    pub fn network(&self) -> Network {
        match &self.haproxy {
            Some(haproxy) => Network::to([haproxy.port()]),
            None => Network::to(self.servers.all().map(Server::port)),
        }
    }

    /// The URL, where workers discover servers. It has no options: the run tests the defaults.
    pub fn discovery_url(&self) -> Option<String> {
        match (&self.servers, &self.haproxy) {
            (Servers::Sentinel(sentinel), None) => Some(sentinel.signed_url("")),
            (Servers::Cluster(cluster), None) => Some(cluster.bare_url()),
            _ => None,
        }
    }

    /// Waits until HAProxy, if there is one, sends connections to the primary alone.
    pub fn await_haproxy(&self) {
        let Some(haproxy) = &self.haproxy else { return };
        for server in self.servers.data() {
            match server.is_primary() {
                true => haproxy.await_up(server),
                false => haproxy.await_down(server),
            }
        }
    }

    pub fn logs(&self) -> String {
        let log = |server: &Server| format!("== {}\n{}", server.address(), server.log());
        self.servers.all().map(log).collect()
    }

    pub fn keys_without_expiry(&self) -> Vec<String> {
        let mut found = Vec::new();
        for primary in self.servers.data().iter().filter(|it| it.is_primary()) {
            let mut connection = primary.connection();
            found.extend(primary.keys().into_iter().filter(|key| {
                let left = redis::cmd("PTTL").arg(key).query::<i64>(&mut connection);
                left.is_ok_and(|left| left == -1)
            }));
        }
        found
    }
}

/// The second server is promoted whenever it is a replica. While it is the primary, the two replicas
/// have equal priorities.
///
/// With timeouts this short, rival sentinels can each promote a replica, which would be a fault
/// that the history does not show. So all of them vote, but only the first starts a failover.
fn sentinel(settings: ServerBuilder) -> Sentinel {
    let sentinel = Sentinel::with_a_favourite(settings, Duration::from_secs(1));
    for voter in &sentinel.sentinels()[1..] {
        voter.run(&["SENTINEL", "SET", Sentinel::NAME, "quorum", "9"]);
    }
    sentinel
}
