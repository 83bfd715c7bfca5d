//! The settings of a `Locks`, from code and from the URL.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use redis::{AsyncConnectionConfig, Client, ConnectionAddr};

use crate::engine::Engine;
use crate::locks::Inner;
use crate::store::Op;
use crate::store::memory::MemoryStore;
use crate::store::redis::url::{self, RedisUrl};
use crate::store::redis::{Dialer, RedisStore, Settings};
use crate::{Error, Locks, observe};

/// The settings of a [`Locks`].
///
/// | URL | deployment |
/// | --- | --- |
/// | `redis://user:password@host:6379/0`, `valkey://…` | one server, or any node of a cluster |
/// | `unix:///run/redis.sock?db=0` | one server, through a socket |
/// | `redis-sentinel://host:26379,host:26379/0#master` | Sentinel |
/// | `redis-cluster://host:6379,host:6379` | Cluster |
/// | `rediss://…`, `rediss-sentinel://…`, `rediss-cluster://…` | the same with TLS |
/// | `memory://` | this process only |
///
/// `prefix`, `timeout`, `restart_grace`, `replicas` and `allow_eviction` can also be given in the
/// URL's query, as in `?restart_grace=5s`. A call to the builder overrides the URL.
#[must_use]
pub struct Builder {
    /// `None` for memory.
    redis: Result<Option<RedisUrl>, Error>,
    config: AsyncConnectionConfig,
    prefix: String,
    timeout: Duration,
    restart_grace: Duration,
    replicas: Option<u32>,
    allow_eviction: bool,
    max_result_size: usize,
}

impl Builder {
    fn with_defaults(redis: Result<Option<RedisUrl>, Error>) -> Self {
        Self {
            redis,
            config: AsyncConnectionConfig::new(),
            prefix: String::new(),
            timeout: Duration::from_millis(2500),
            restart_grace: Duration::from_secs(2),
            replicas: None,
            allow_eviction: false,
            max_result_size: 1 << 20,
        }
    }

    pub(crate) fn new(url: &str) -> Self {
        let from_url = url::parse(url).and_then(|parsed| {
            let builder = Self::with_defaults(Ok(parsed.redis));
            parsed
                .options
                .iter()
                .try_fold(builder, |builder, (name, value)| {
                    builder.option(name, value, parsed.query_is_secret)
                })
        });
        from_url.unwrap_or_else(|error| Self::with_defaults(Err(error)))
    }

    pub(crate) fn memory() -> Locks {
        Self::with_defaults(Ok(None)).start(None)
    }

    fn option(self, name: &str, value: &str, secret: bool) -> Result<Self, Error> {
        let bad = |wanted| Error::config(format!("`{name}` in the Redis URL must be {wanted}"));
        let duration =
            || humantime::parse_duration(value).map_err(|_| bad("a duration, such as 2s"));
        Ok(match name {
            "prefix" => self.prefix(value),
            "timeout" => self.timeout(duration()?),
            "restart_grace" => self.restart_grace(duration()?),
            "replicas" => self.replicas(value.trim().parse().map_err(|_| bad("a whole number"))?),
            "allow_eviction" => {
                self.allow_eviction(match value.trim().to_ascii_lowercase().as_str() {
                    "" | "true" | "1" | "yes" => true,
                    "false" | "0" | "no" => false,
                    _ => return Err(bad("true or false")),
                })
            }
            // The URL may be shared with other programs that do read it.
            _ => {
                observe::unknown_option((!secret).then_some(name));
                self
            }
        })
    }

    /// Text to put before every key. Default: none.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = prefix.into();
        self
    }

    /// How long a call tries before it gives `Unavailable`, unless its `wait` is longer. One
    /// attempt gets a third of this, and replicas a fifth. From 100 ms to an hour; default: 2.5 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// How long nothing is granted after Redis starts or fails over, so that holders learn of a
    /// loss before anyone else gets their key. Calls wait this out. Default: 2 s.
    pub fn restart_grace(mut self, grace: Duration) -> Self {
        self.restart_grace = grace;
        self
    }

    /// How many replicas must have a grant, a renewal or a record before it counts. Default: one
    /// if the primary has been seen with a replica, and otherwise none.
    pub fn replicas(mut self, replicas: u32) -> Self {
        self.replicas = Some(replicas);
        self
    }

    /// Accepts a server that may evict keys, and so the risk of two holders and of forgotten
    /// records when it is full. Default: such a server is refused.
    pub fn allow_eviction(mut self, allow: bool) -> Self {
        self.allow_eviction = allow;
        self
    }

    /// The size in bytes of the largest encoded result that is kept for replay. Default: 1 MiB.
    pub fn max_result_size(mut self, bytes: usize) -> Self {
        self.max_result_size = bytes;
        self
    }

    /// Connects to the URL's hosts with this client's credentials, database and TLS settings, such
    /// as a private CA or a client certificate. To use the client's address too, start from
    /// `Builder::from(client)`.
    pub fn client(mut self, client: Client) -> Self {
        if let Ok(Some(redis)) = &mut self.redis {
            let theirs = client.get_connection_info();
            let is_tls =
                |address: &ConnectionAddr| matches!(address, ConnectionAddr::TcpTls { .. });
            if is_tls(redis.template.addr()) && !is_tls(theirs.addr()) {
                self.redis = Err(Error::config(
                    "the URL asks for TLS, but the client given has none; open it with a `rediss://` URL",
                ));
            } else {
                redis.template = theirs.clone();
            }
        }
        self
    }

    /// Settings for each connection, such as a provider of rotating credentials or a DNS resolver.
    /// Its time limits are not used; see [`timeout`](Self::timeout).
    pub fn connection_config(mut self, config: AsyncConnectionConfig) -> Self {
        self.config = config;
        self
    }

    /// Makes the `Locks`, which connects on first use. Needs no async runtime.
    ///
    /// # Errors
    ///
    /// `Config` for a bad URL or setting.
    pub fn build(mut self) -> Result<Locks, Error> {
        if !(Duration::from_millis(100)..=Duration::from_secs(3600)).contains(&self.timeout) {
            return Err(Error::config(
                "`timeout` must be between 100 ms and an hour",
            ));
        }
        let redis = std::mem::replace(&mut self.redis, Ok(None))?;
        let locks = self.start(redis);
        locks.engine().check()?;
        Ok(locks)
    }

    /// Makes the `Locks`, and checks the server now.
    ///
    /// # Errors
    ///
    /// As for [`Locks::connect`].
    pub async fn connect(self) -> Result<Locks, Error> {
        let locks = self.build()?;
        locks
            .engine()
            .ask(locks.0.prefix.as_str().into(), Op::Check)
            .await?;
        Ok(locks)
    }

    /// [`connect`](Self::connect) for plain code.
    ///
    /// # Errors
    ///
    /// As for [`Locks::connect`].
    pub fn connect_blocking(self) -> Result<Locks, Error> {
        pollster::block_on(self.connect())
    }

    fn start(self, redis: Option<RedisUrl>) -> Locks {
        let mut memory = None;
        let engine = if let Some(RedisUrl {
            template,
            discovery,
        }) = redis
        {
            let settings = Settings {
                dialer: Dialer {
                    template,
                    config: self.config,
                    limit: self.timeout / 3,
                },
                discovery,
                prefix: self.prefix.clone(),
                restart_grace: self.restart_grace,
                replicas: self.replicas,
                allow_eviction: self.allow_eviction,
            };
            Engine::start(self.timeout, self.prefix.len(), |events| {
                RedisStore::start(settings, events)
            })
        } else {
            let memory = Arc::clone(memory.insert(Arc::default()));
            Engine::start(self.timeout, self.prefix.len(), |events| MemoryStore {
                memory,
                events,
            })
        };
        Locks(Arc::new(Inner {
            engine,
            prefix: self.prefix,
            max_result_size: self.max_result_size,
            memory,
        }))
    }
}

/// Connects where and how the client does.
impl From<Client> for Builder {
    fn from(client: Client) -> Self {
        Self::with_defaults(Ok(Some(client.get_connection_info().clone().into())))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("prefix", &self.prefix)
            .finish_non_exhaustive()
    }
}
