//! A cluster of three primaries, each with a replica.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::server::{PROBE_KEY, addresses};
use crate::{NO_GRACE, PATIENCE, Server, ServerBuilder, eventually, wait_for};

const SHARDS: usize = 3;
const SLOTS: usize = 16_384;

/// A Cluster deployment.
pub struct Cluster {
    nodes: Vec<Server>,
    ids: Vec<String>,
    settings: ServerBuilder,
}

impl Cluster {
    /// Starts a cluster that replaces a primary after two seconds of silence.
    pub fn start() -> Self {
        Self::start_with(Server::builder(), Duration::from_secs(2))
    }

    /// Starts a cluster that a busy machine does not cause to fail over.
    pub fn steady() -> Self {
        Self::start_with(Server::builder(), PATIENCE)
    }

    /// Starts a cluster with these settings for every node.
    pub fn start_with(settings: ServerBuilder, node_timeout: Duration) -> Self {
        let settings = settings
            .config("cluster-enabled yes")
            .config(format!("cluster-node-timeout {}", node_timeout.as_millis()))
            .config("cluster-require-full-coverage no")
            .config("cluster-allow-replica-migration no")
            .config("cluster-replica-validity-factor 0");
        let nodes: Vec<Server> = (0..2 * SHARDS).map(|_| settings.clone().start()).collect();
        let ids = nodes
            .iter()
            .map(|node| node.query(&["CLUSTER", "MYID"]))
            .collect();
        let cluster = Self {
            nodes,
            ids,
            settings,
        };

        for (index, node) in cluster.nodes.iter().enumerate() {
            node.run(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
            if index < SHARDS {
                let slots: Vec<usize> =
                    (index * SLOTS / SHARDS..(index + 1) * SLOTS / SHARDS).collect();
                let added = redis::cmd("CLUSTER")
                    .arg("ADDSLOTS")
                    .arg(slots)
                    .exec(&mut node.connection());
                added.expect("the slots are free");
            }
        }
        cluster.introduce();
        for (replica, primary) in cluster.nodes[SHARDS..].iter().zip(&cluster.ids) {
            eventually("the replica knows its primary", || {
                replica
                    .try_query::<()>(&["CLUSTER", "REPLICATE", primary])
                    .is_ok()
            });
        }
        cluster.settle();
        cluster
    }

    /// Gives `primary` a second replica, which is not among [`Self::nodes`].
    pub fn add_replica(&self, primary: &Server) -> Server {
        let replica = self.settings.clone().start();
        for node in &self.nodes {
            replica.run(&["CLUSTER", "MEET", "127.0.0.1", &node.port().to_string()]);
        }
        eventually("the replica knows its primary", || {
            let follow = ["CLUSTER", "REPLICATE", self.id(primary)];
            replica.try_query::<()>(&follow).is_ok()
        });
        primary.await_replicas(2, &self.key_on(primary, PROBE_KEY));
        eventually("every node knows the replica", || {
            // A handshake carries its new role at once.
            for node in &self.nodes {
                node.run(&["CLUSTER", "MEET", "127.0.0.1", &replica.port().to_string()]);
            }
            std::thread::sleep(Duration::from_millis(300));
            let replicas = |node| {
                view(node)
                    .iter()
                    .filter(|it| it[2].contains("slave"))
                    .count()
            };
            self.nodes.iter().all(|node| replicas(node) > SHARDS)
        });
        replica
    }

    /// The URL, with no restart grace.
    pub fn url(&self) -> String {
        self.bare_url() + NO_GRACE
    }

    /// The URL, with no options.
    pub fn bare_url(&self) -> String {
        format!(
            "{}-cluster://{}",
            self.nodes[0].scheme(),
            addresses(&self.nodes)
        )
    }

    /// All six nodes, whatever their roles are now.
    pub fn nodes(&self) -> &[Server] {
        &self.nodes
    }

    /// The primaries that are awake.
    pub fn primaries(&self) -> Vec<&Server> {
        self.nodes.iter().filter(|node| node.is_primary()).collect()
    }

    /// The slot of `key`.
    pub fn slot(&self, key: &str) -> u16 {
        self.awake()
            .next()
            .expect("a node is awake")
            .query(&["CLUSTER", "KEYSLOT", key])
    }

    /// The primary that serves `key`. Waits until just one node that is awake claims its slot.
    pub fn primary_of(&self, key: &str) -> &Server {
        let slot = self.slot(key);
        wait_for("one node serves the slot", || {
            let mut owners = self.awake().filter(|node| serves(node, slot));
            owners.next().filter(|_| owners.next().is_none())
        })
    }

    /// The other node of `node`'s shard: a primary's replica, or a replica's primary.
    pub fn partner_of(&self, node: &Server) -> &Server {
        &self.nodes[(self.index(node) + SHARDS) % self.nodes.len()]
    }

    /// A key that starts with `stem`, and that `primary` serves.
    pub fn key_on(&self, primary: &Server, stem: &str) -> String {
        let mut keys = (0..1000).map(|n| format!("{stem}{n}"));
        keys.find(|key| serves(primary, self.slot(key)))
            .expect("the node serves some slots")
    }

    /// Has `primary` hand over to its replica in good order, and returns the new primary.
    pub fn failover(&self, primary: &Server) -> &Server {
        let replica = self.partner_of(primary);
        eventually("the replica takes over", || {
            // The nodes abandon an attempt after five seconds.
            let _ = replica.try_query::<()>(&["CLUSTER", "FAILOVER"]);
            (0..300).any(|_| {
                std::thread::sleep(Duration::from_millis(20));
                replica.is_primary() && !primary.is_primary()
            })
        });
        replica
    }

    /// Moves the slot of `key`, with all of its keys, to another primary.
    pub fn migrate(&self, key: &str, to: &Server) {
        self.begin_migration(key, to).finish();
    }

    /// Marks the slot of `key` as on its way to another primary, and moves nothing yet.
    pub fn begin_migration<'a>(&'a self, key: &str, to: &'a Server) -> Migration<'a> {
        let (slot, from) = (self.slot(key).to_string(), self.primary_of(key));
        to.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", self.id(from)]);
        from.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", self.id(to)]);
        Migration {
            cluster: self,
            slot,
            from,
            to,
        }
    }

    /// Waits until all nodes, which must be awake, know every role, and replicas confirm writes.
    pub fn settle(&self) {
        let mut polls = 0;
        eventually("the nodes agree on their roles", || {
            if polls % 30 == 0 {
                self.introduce();
            }
            polls += 1;
            let replicas: Vec<&str> = self
                .nodes
                .iter()
                .filter(|node| !node.is_primary())
                .map(|node| self.id(node))
                .collect();
            replicas.len() == SHARDS && self.nodes.iter().all(|node| sees_healthy(node, &replicas))
        });
        for primary in self.primaries() {
            primary.await_replicas(1, &self.key_on(primary, PROBE_KEY));
        }
    }

    /// A handshake carries each side's role and slots at once, where gossip takes seconds.
    fn introduce(&self) {
        for (index, node) in self.nodes.iter().enumerate() {
            for other in &self.nodes[..index] {
                node.run(&["CLUSTER", "MEET", "127.0.0.1", &other.port().to_string()]);
                other.run(&["CLUSTER", "MEET", "127.0.0.1", &node.port().to_string()]);
            }
        }
    }

    fn awake(&self) -> impl Iterator<Item = &Server> {
        self.nodes.iter().filter(|node| node.is_awake())
    }

    fn index(&self, node: &Server) -> usize {
        self.nodes
            .iter()
            .position(|it| it.port() == node.port())
            .expect("a node of this cluster")
    }

    fn id(&self, node: &Server) -> &str {
        &self.ids[self.index(node)]
    }
}

/// A slot on its way between two primaries. Dropping it leaves the slot half-way.
#[must_use]
pub struct Migration<'a> {
    cluster: &'a Cluster,
    slot: String,
    from: &'a Server,
    to: &'a Server,
}

impl Migration<'_> {
    /// Moves one key of the slot, if it exists.
    pub fn move_key(&self, key: &str) {
        let (port, limit) = (self.to.port().to_string(), PATIENCE.as_millis().to_string());
        let mut command = vec!["MIGRATE", "127.0.0.1", &port, key, "0", &limit];
        command.extend(
            self.to
                .password()
                .into_iter()
                .flat_map(|password| ["AUTH", password]),
        );
        self.from.run(&command);
    }

    /// Moves the keys that remain, and gives the slot to its new primary.
    pub fn finish(self) {
        let assign = [
            "CLUSTER",
            "SETSLOT",
            &self.slot,
            "NODE",
            self.cluster.id(self.to),
        ];
        // A migrating slot takes no new keys, so this ends.
        while let Some(key) = self
            .from
            .query::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", &self.slot, "1"])
            .pop()
        {
            self.move_key(&key);
        }
        self.to.run(&assign);
        for primary in self.cluster.primaries() {
            primary.run(&assign);
        }
    }
}

/// The lines of `CLUSTER NODES`, as words: id, address, flags, five more, then slots.
fn view(node: &Server) -> Vec<Vec<String>> {
    let text: String = node.try_query(&["CLUSTER", "NODES"]).unwrap_or_default();
    text.lines()
        .map(|line| line.split(' ').map(str::to_owned).collect())
        .collect()
}

fn serves(node: &Server, slot: u16) -> bool {
    let view = view(node);
    let own = view.iter().filter(|words| words[2].contains("myself"));
    own.flat_map(|words| &words[8..])
        .filter_map(|word| slot_range(word))
        .any(|range| range.contains(&slot))
}

fn slot_range(word: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = word.split_once('-').unwrap_or((word, word));
    Some(first.parse().ok()?..=last.parse().ok()?)
}

fn sees_healthy(node: &Server, replicas: &[&str]) -> bool {
    let in_role = |words: &&Vec<String>| match words[2].trim_start_matches("myself,") {
        "slave" => replicas.contains(&words[0].as_str()),
        "master" => words.len() > 8 && !replicas.contains(&words[0].as_str()),
        _ => false,
    };
    view(node).iter().filter(in_role).count() == 2 * SHARDS
        && node
            .query::<String>(&["CLUSTER", "INFO"])
            .contains("cluster_state:ok")
}
