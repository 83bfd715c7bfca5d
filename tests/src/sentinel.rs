//! A primary and two replicas, watched by three sentinels.

use std::collections::HashMap;
use std::time::Duration;

use crate::port::Port;
use crate::server::{PROBE_KEY, addresses};
use crate::{NO_GRACE, PATIENCE, Server, ServerBuilder, eventually, wait_for};

/// A Sentinel deployment.
pub struct Sentinel {
    sentinels: Vec<Server>,
    servers: Vec<Server>,
}

impl Sentinel {
    /// The name under which the sentinels know the primary.
    pub const NAME: &str = "main";

    /// Starts a deployment that replaces a primary after one second of silence.
    pub fn start() -> Self {
        Self::start_with(Server::builder(), Server::builder(), Duration::from_secs(1))
    }

    /// Starts a deployment that a busy machine does not cause to fail over.
    pub fn steady() -> Self {
        Self::start_with(Server::builder(), Server::builder(), PATIENCE)
    }

    /// Starts a deployment with these settings for the data servers and for the sentinels.
    pub fn start_with(
        servers: ServerBuilder,
        sentinels: ServerBuilder,
        down_after: Duration,
    ) -> Self {
        Self::watching(servers.start_with_replicas(2), sentinels, down_after)
    }

    /// Starts a deployment that promotes its second server if it can. All have these `settings`.
    pub fn with_a_favourite(settings: ServerBuilder, down_after: Duration) -> Self {
        let servers = settings.clone().start_with_replicas(2);
        servers[1].set_priority(10);
        Self::watching(servers, settings, down_after)
    }

    /// Starts three sentinels for a primary, which comes first, and its replicas.
    pub fn watching(servers: Vec<Server>, sentinels: ServerBuilder, down_after: Duration) -> Self {
        let name = Self::NAME;
        let mut common = sentinels
            .config(format!(
                "sentinel monitor {name} 127.0.0.1 {} 2",
                servers[0].port()
            ))
            .config(format!(
                "sentinel down-after-milliseconds {name} {}",
                down_after.as_millis()
            ))
            .config(format!("sentinel failover-timeout {name} 3000"))
            .config(format!("sentinel parallel-syncs {name} 2"));
        if let Some(password) = servers[0].password() {
            common = common.config(format!("sentinel auth-pass {name} {password:?}"));
        }

        // Telling the sentinels of each other saves the seconds that discovery takes.
        let ports = [(); 3].map(|()| Port::claim());
        let numbers = ports.each_ref().map(|port| port.number);
        let start = |port: Port| {
            let introductions = numbers.map(|number| match number == port.number {
                true => format!("sentinel myid {number:040}"),
                false => format!("sentinel known-sentinel {name} 127.0.0.1 {number} {number:040}"),
            });
            common
                .clone()
                .config(introductions.join("\n"))
                .start_on(port, &["--sentinel"])
        };
        let deployment = Self {
            sentinels: ports.map(start).into(),
            servers,
        };
        deployment.settle();
        deployment
    }

    /// The URL, with no restart grace.
    pub fn url(&self) -> String {
        self.url_with(NO_GRACE)
    }

    /// The URL, with no options.
    pub fn bare_url(&self) -> String {
        self.url_with("")
    }

    /// The URL with a query such as `"?replicas=2"`.
    pub fn url_with(&self, query: &str) -> String {
        let scheme = self.sentinels[0].scheme();
        format!(
            "{scheme}-sentinel://{}/0{query}#{}",
            addresses(&self.sentinels),
            Self::NAME
        )
    }

    /// As [`Self::url_with`], with the servers' password if they have one.
    pub fn signed_url(&self, query: &str) -> String {
        let password = self.servers[0].password();
        let start = password.map_or("://".to_owned(), |password| format!("://:{password}@"));
        self.url_with(query).replace("://", &start)
    }

    /// The three data servers, whatever their roles are now.
    pub fn servers(&self) -> &[Server] {
        &self.servers
    }

    /// The three sentinels.
    pub fn sentinels(&self) -> &[Server] {
        &self.sentinels
    }

    /// The primary. Waits until the sentinels that are awake agree on one that is awake too.
    pub fn primary(&self) -> &Server {
        wait_for("the sentinels agree on a primary", || {
            let mut votes = self.awake_sentinels().map(|sentinel| {
                let address =
                    sentinel.try_query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::NAME]);
                address.ok().map(|(_, port): (String, u16)| port)
            });
            let port = votes.next()??;
            let primary = self.servers.iter().find(|server| server.port() == port)?;
            (votes.all(|vote| vote == Some(port)) && primary.is_primary()).then_some(primary)
        })
    }

    /// The data servers other than the primary.
    pub fn replicas(&self) -> Vec<&Server> {
        let primary = self.primary().port();
        self.servers
            .iter()
            .filter(|server| server.port() != primary)
            .collect()
    }

    /// Has a sentinel promote a replica, and returns it. The old primary is demoted seconds later.
    pub fn failover(&self) -> &Server {
        let old = self.primary().port();
        wait_for("a replica is promoted", || {
            let sentinel = self.awake_sentinels().next()?;
            sentinel
                .try_query::<()>(&["SENTINEL", "FAILOVER", Self::NAME])
                .ok()?;
            eventually("the failover ends", || {
                let state: HashMap<String, String> =
                    sentinel.query(&["SENTINEL", "MASTER", Self::NAME]);
                !state["flags"].contains("failover_in_progress")
            });
            Some(self.primary()).filter(|primary| primary.port() != old)
        })
    }

    /// Waits until every server that is awake follows the primary, and the sentinels know them all.
    pub fn settle(&self) {
        let replicas = self
            .servers
            .iter()
            .filter(|server| server.is_awake())
            .count()
            - 1;
        eventually("the replicas follow the primary", || {
            self.primary().count("connected_slaves") >= replicas as u64
        });
        self.primary().await_replicas(replicas as u64, PROBE_KEY);
        for sentinel in self.awake_sentinels() {
            eventually("the sentinel sees the replicas", || {
                let seen: Vec<HashMap<String, String>> =
                    sentinel.query(&["SENTINEL", "REPLICAS", Self::NAME]);
                let healthy = seen
                    .iter()
                    .filter(|it| it["flags"] == "slave" && it["master-link-status"] == "ok");
                healthy.count() >= replicas
            });
        }
    }

    /// Cuts the data servers and sentinels in `minority` off from the rest, until [`Self::heal`].
    ///
    /// They find each other by their real addresses, so no proxy can come between. Instead each
    /// side signs in as a user of its own, to whom the other side denies everything.
    pub fn partition(&self, minority: &[&Server]) {
        let sides = |node: &Server| match minority.iter().any(|it| it.port() == node.port()) {
            true => ["minority", "majority"],
            false => ["majority", "minority"],
        };
        for node in self.servers.iter().chain(&self.sentinels) {
            for (user, rights) in sides(node).into_iter().zip(["+@all", "-@all"]) {
                node.run(&["ACL", "SETUSER", user, "on", "nopass", "~*", "&*", rights]);
            }
        }
        for server in &self.servers {
            server.run(&["CONFIG", "SET", "masteruser", sides(server)[0]]);
            server.run(&["CONFIG", "SET", "masterauth", "any"]);
            server.run(&["CLIENT", "KILL", "TYPE", "master"]);
        }
        for sentinel in &self.sentinels {
            let user = sides(sentinel)[0];
            sentinel.run(&[
                "SENTINEL",
                "SET",
                Self::NAME,
                "auth-user",
                user,
                "auth-pass",
                "any",
            ]);
            sentinel.run(&["SENTINEL", "CONFIG", "SET", "sentinel-user", user]);
            sentinel.run(&["SENTINEL", "CONFIG", "SET", "sentinel-pass", "any"]);
        }
        // Older versions keep the connections that they made under the former name.
        for node in self.servers.iter().chain(&self.sentinels) {
            let clients: String = node.query(&["CLIENT", "LIST"]);
            for client in clients.lines().filter(|it| it.contains(" name=sentinel-")) {
                let id = client.split([' ', '=']).nth(1).expect("the id comes first");
                node.run(&["CLIENT", "KILL", "ID", id]);
            }
        }
    }

    /// Ends a partition.
    pub fn heal(&self) {
        for node in self.servers.iter().chain(&self.sentinels) {
            for user in ["minority", "majority"] {
                node.run(&["ACL", "SETUSER", user, "+@all"]);
            }
        }
        // A sentinel that promoted a server has had it save its settings as they were then.
        self.servers
            .iter()
            .for_each(|server| server.run(&["CONFIG", "REWRITE"]));
    }

    fn awake_sentinels(&self) -> impl Iterator<Item = &Server> {
        self.sentinels.iter().filter(|sentinel| sentinel.is_awake())
    }
}
