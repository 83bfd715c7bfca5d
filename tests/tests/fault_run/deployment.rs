//! The three ways of running Redis that the fault run covers.

use fnlock_tests::{Cluster, Sentinel, Server};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    Single,
    Sentinel,
    Cluster,
}

pub enum Deployment {
    Single(Box<Server>),
    Sentinel(Sentinel),
    Cluster(Cluster),
}

impl Deployment {
    pub fn start(topology: Topology) -> Self {
        match topology {
            Topology::Single => Self::Single(Box::new(Server::start())),
            Topology::Sentinel => Self::Sentinel(sentinel_with_one_leader()),
            Topology::Cluster => Self::Cluster(Cluster::start()),
        }
    }

    /// A URL without options: the run tests the defaults.
    pub fn url(&self) -> String {
        match self {
            Self::Single(server) => server.bare_url(),
            Self::Sentinel(sentinel) => sentinel.bare_url(),
            Self::Cluster(cluster) => cluster.bare_url(),
        }
    }

    /// Every process that a client may talk to.
    pub fn servers(&self) -> impl Iterator<Item = &Server> {
        let (data, sentinels): (&[Server], &[Server]) = match self {
            Self::Single(server) => (std::slice::from_ref(server), &[]),
            Self::Sentinel(sentinel) => (sentinel.servers(), sentinel.sentinels()),
            Self::Cluster(cluster) => (cluster.nodes(), &[]),
        };
        data.iter().chain(sentinels)
    }

    pub fn logs(&self) -> String {
        let log = |server: &Server| format!("== {}\n{}", server.address(), server.log());
        self.servers().map(log).collect()
    }

    pub fn keys_without_expiry(&self) -> Vec<String> {
        let mut found = Vec::new();
        for primary in self.servers().filter(|server| server.is_primary()) {
            let mut connection = primary.connection();
            found.extend(primary.keys().into_iter().filter(|key| {
                let left = redis::cmd("PTTL").arg(key).query::<i64>(&mut connection);
                left.is_ok_and(|left| left == -1)
            }));
        }
        found
    }
}

/// With timeouts this short, rival sentinels can each promote a replica, which would be a fault
/// that the history does not show. So all of them vote, but only the first starts a failover.
fn sentinel_with_one_leader() -> Sentinel {
    let sentinel = Sentinel::start();
    for voter in &sentinel.sentinels()[1..] {
        voter.run(&["SENTINEL", "SET", Sentinel::NAME, "quorum", "9"]);
    }
    sentinel
}
