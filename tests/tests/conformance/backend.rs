//! The backends, and the macros that run a test on each.

use std::sync::LazyLock;
use std::time::Duration;

use fnlock::{Builder, Locks, Status};
use fnlock_tests::{Cluster, Sentinel, Server, block_on, eventually_async, in_time};

/// Makes the tests `<test>::<backend>`.
macro_rules! on_every_backend {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            backends!(async |backend| super::$test(backend).await);
        }
    )*};
}

/// Makes the tests `<test>::<kind>::<backend>`.
macro_rules! on_every_backend_and_kind {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            on_every_backend_and_kind!(@ $test: exclusive Exclusive, several Several, permits Permits, shared Shared);
        }
    )*};
    (@ $test:ident: $($name:ident $kind:ident),*) => {$(
        mod $name {
            backends!(async |backend| {
                let contest = crate::contest::Contest::new(backend, crate::contest::Kind::$kind).await;
                super::super::$test(&contest).await;
            });
        }
    )*};
}

macro_rules! backends {
    ($test:expr) => {
        backends!($test; memory, single, #[cfg(feature = "tls")] tls, sentinel, cluster);
    };
    ($test:expr; $($(#[$only:meta])? $backend:ident),*) => {$(
        $(#[$only])?
        #[test]
        fn $backend() {
            crate::backend::Backend::$backend().run($test);
        }
    )*};
}

/// One test's share of a deployment: a key prefix of its own, or a new memory store.
pub struct Backend {
    deployment: Deployment,
    prefix: String,
}

enum Deployment {
    Memory(Locks),
    Single(&'static Server),
    #[cfg(feature = "tls")]
    Tls(&'static Server, &'static fnlock_tests::Certificates),
    Sentinel(&'static Sentinel),
    Cluster(&'static Cluster),
}

impl Backend {
    pub fn memory() -> Self {
        Self::new(Deployment::Memory(Locks::memory()))
    }

    pub fn single() -> Self {
        static SERVER: LazyLock<Server> = LazyLock::new(Server::start);
        Self::new(Deployment::Single(&SERVER))
    }

    #[cfg(feature = "tls")]
    pub fn tls() -> Self {
        use fnlock_tests::Certificates;
        static CERTIFICATES: LazyLock<Certificates> = LazyLock::new(Certificates::generate);
        static SERVER: LazyLock<Server> =
            LazyLock::new(|| Server::builder().tls(&CERTIFICATES).start());
        Self::new(Deployment::Tls(&SERVER, &CERTIFICATES))
    }

    pub fn sentinel() -> Self {
        static SENTINEL: LazyLock<Sentinel> = LazyLock::new(Sentinel::steady);
        Self::new(Deployment::Sentinel(&SENTINEL))
    }

    pub fn cluster() -> Self {
        static CLUSTER: LazyLock<Cluster> = LazyLock::new(Cluster::steady);
        Self::new(Deployment::Cluster(&CLUSTER))
    }

    fn new(deployment: Deployment) -> Self {
        Self {
            deployment,
            prefix: format!("{}:", uuid::Uuid::new_v4().simple()),
        }
    }

    /// Runs a test on one thread, with a client as the attributes' default. Then checks that every
    /// key that it left will expire.
    pub fn run(self, test: impl AsyncFnOnce(&Self)) {
        block_on(in_time(self.client().scope(test(&self))));
        for server in self.primaries() {
            for key in server.query::<Vec<String>>(&["KEYS", &format!("{}*", self.prefix)]) {
                assert_ne!(
                    server.query::<i64>(&["PTTL", &key]),
                    -1,
                    "{key} never expires"
                );
            }
        }
    }

    /// A new client, as another process would have. In memory there is only one, so this clones it.
    pub fn client(&self) -> Locks {
        let builder: Builder = match &self.deployment {
            Deployment::Memory(locks) => return locks.clone(),
            Deployment::Single(server) => Locks::builder(server.url()),
            #[cfg(feature = "tls")]
            Deployment::Tls(server, certificates) => {
                Locks::builder(server.url()).client(certificates.client(&server.bare_url()))
            }
            Deployment::Sentinel(sentinel) => Locks::builder(sentinel.url()),
            Deployment::Cluster(cluster) => Locks::builder(cluster.url()),
        };
        // These tests are not about time limits, and must pass on a machine that stalls.
        builder
            .prefix(&self.prefix)
            .timeout(Duration::from_secs(20))
            .build()
            .unwrap()
    }

    /// Lets at least this much time go by for keys that nobody renews.
    pub async fn pass(&self, time: Duration) {
        match &self.deployment {
            Deployment::Memory(locks) => locks.simulator().unwrap().advance(time),
            _ => tokio::time::sleep(time).await,
        }
    }

    /// Waits until nothing is at `key`.
    pub async fn until_free(&self, key: &str) {
        let observer = self.client();
        let is_free = async || matches!(observer.inspect(key).await.unwrap(), Status::Free);
        eventually_async(&format!("{key} is free"), is_free).await;
    }

    fn primaries(&self) -> Vec<&Server> {
        match self.deployment {
            Deployment::Memory(_) => Vec::new(),
            Deployment::Single(server) => vec![server],
            #[cfg(feature = "tls")]
            Deployment::Tls(server, _) => vec![server],
            Deployment::Sentinel(sentinel) => vec![&sentinel.servers()[0]],
            Deployment::Cluster(cluster) => cluster.nodes()[..3].iter().collect(),
        }
    }
}
