//! The settings of a `Locks`, from code and from the URL.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use redis::{AsyncConnectionConfig, Client};

use crate::engine::{Dialer, Engine, Limits, Store, random_token};
use crate::locks::Inner;
use crate::store::memory::Memory;
use crate::store::redis::{RedisStore, Settings};
use crate::store::{Op, Token};
use crate::target::{self, Target};
use crate::url::{self, Endpoint, Options, TlsOptions};
use crate::{Error, Locks, duration, observe};

const RESTART_GRACE: Duration = Duration::from_secs(2);
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(100);

/// The settings of a [`Locks`].
///
#[doc = include_str!("connecting.md")]
#[must_use]
pub struct Builder {
    /// `None` for memory.
    endpoint: Result<Option<Endpoint>, Error>,
    config: Option<AsyncConnectionConfig>,
    prefix: String,
    timeout: Duration,
    restart_grace: Duration,
    replicas: Option<u32>,
    allow_eviction: bool,
    max_result_size: usize,
}

impl Builder {
    fn with(endpoint: Result<Option<Endpoint>, Error>, options: Options) -> Self {
        Self {
            endpoint,
            config: None,
            prefix: options.prefix.unwrap_or_default(),
            timeout: options.timeout.unwrap_or(Duration::from_millis(2500)),
            restart_grace: options.restart_grace.unwrap_or(RESTART_GRACE),
            replicas: options.replicas,
            allow_eviction: options.allow_eviction.unwrap_or(false),
            max_result_size: 1 << 20,
        }
    }

    pub(crate) fn new(url: &str) -> Self {
        match url::parse(url) {
            Ok(parsed) => {
                for name in &parsed.ignored {
                    observe::unknown_option(name.as_deref());
                }
                Self::with(Ok(parsed.endpoint), parsed.options)
            }
            Err(error) => Self::with(Err(error), Options::default()),
        }
    }

    pub(crate) fn memory() -> Locks {
        Self::with(Ok(None), Options::default()).start(None)
    }

    /// Text to put before every key. Default: none.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = prefix.into();
        self
    }

    /// How long a call tries before it gives `Unavailable`, unless its `wait` is longer. One
    /// attempt gets a third of this, and replicas a fifth. At least 100 ms; default: 2.5 s.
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

    /// How many replicas must have a grant, a renewal or a record before it counts. Default: all
    /// that there are under Sentinel or Cluster, and otherwise one if there is any; a primary that
    /// loses some grants again once it is shown to be the primary still. A number given here is
    /// never lowered.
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

    /// Trusts the certificates in this PEM file, and not the system's. A server that shows one of
    /// them as its own, such as a self-signed one, is accepted whatever host it names.
    pub fn tls_ca_file(self, path: impl Into<PathBuf>) -> Self {
        self.tls(|tls| tls.ca_file = Some(path.into()))
    }

    /// Shows the server the client certificate in this PEM file, which may hold its chain and its
    /// key too.
    pub fn tls_cert_file(self, path: impl Into<PathBuf>) -> Self {
        self.tls(|tls| tls.cert_file = Some(path.into()))
    }

    /// The PEM file with the client certificate's private key. Default: the certificate's file.
    pub fn tls_key_file(self, path: impl Into<PathBuf>) -> Self {
        self.tls(|tls| tls.key_file = Some(path.into()))
    }

    /// The name that every node's certificate must have. Default: a host of the URL, or the node's
    /// own address.
    pub fn tls_server_name(self, name: impl Into<String>) -> Self {
        self.tls(|tls| tls.server_name = Some(name.into()))
    }

    /// Accepts any certificate, so that anyone on the network can pose as the server and read the
    /// password. For a self-signed certificate, prefer [`tls_ca_file`](Self::tls_ca_file).
    pub fn tls_insecure_skip_verify(self, skip: bool) -> Self {
        self.tls(|tls| tls.skip_verify = skip)
    }

    fn tls(mut self, change: impl FnOnce(&mut TlsOptions)) -> Self {
        if let Ok(Some(endpoint)) = &mut self.endpoint {
            change(&mut endpoint.tls);
        }
        self
    }

    /// Connects to the URL's hosts with this client's credentials, database and TLS settings. To
    /// use the client's address too, start from `Builder::from(client)`.
    pub fn client(mut self, client: Client) -> Self {
        if let Ok(Some(endpoint)) = &mut self.endpoint
            && let Err(error) = target::adopt_client(endpoint, client.get_connection_info())
        {
            self.endpoint = Err(error);
        }
        self
    }

    /// Settings for each connection, such as a provider of rotating credentials or a DNS resolver.
    /// Its time limits are not used; see [`timeout`](Self::timeout).
    ///
    /// The `redis` crate then opens the connections, and a certificate must name its node's address.
    pub fn connection_config(mut self, config: AsyncConnectionConfig) -> Self {
        self.config = Some(config);
        self
    }

    /// Makes the `Locks`, which connects on first use. Needs no async runtime.
    ///
    /// # Errors
    ///
    /// `Config` for a bad URL, setting or TLS file.
    pub fn build(mut self) -> Result<Locks, Error> {
        duration::check("timeout", self.timeout, SHORTEST_TIMEOUT)?;
        duration::check("restart_grace", self.restart_grace, Duration::ZERO)?;
        let target = std::mem::replace(&mut self.endpoint, Ok(None))?
            .map(|endpoint| {
                Ok::<_, Error>((Target::new(endpoint, self.config.take())?, random_token()?))
            })
            .transpose()?;
        let locks = self.start(target);
        locks.engine().check()?;
        Ok(locks)
    }

    /// Makes the `Locks`, and checks the server now.
    ///
    /// # Errors
    ///
    /// As for [`Locks::connect`].
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the new `Locks`, which holds nothing yet.
    pub async fn connect(self) -> Result<Locks, Error> {
        let locks = self.build()?;
        locks
            .engine()
            .ask(locks.0.prefix.as_str().into(), Op::Check { listen: false })
            .await?;
        Ok(locks)
    }

    /// [`connect`](Self::connect) for plain code.
    ///
    /// # Errors
    ///
    /// As for [`Locks::connect`].
    pub fn connect_blocking(self) -> Result<Locks, Error> {
        crate::engine::block_on(self.connect())
    }

    fn start(self, target: Option<(Target, Token)>) -> Locks {
        let limit = self.timeout / 3;
        let (store, dialer) = match target {
            None => (Store::Memory(Memory::default()), None),
            Some((target, identity)) => {
                let settings = Settings {
                    prefix: self.prefix.clone(),
                    limit,
                    restart_grace: self.restart_grace,
                    replicas: self.replicas,
                    allow_eviction: self.allow_eviction,
                    sees_bytes: !target.dialled_by_redis_crate,
                    identity,
                };
                let store = RedisStore::new(settings, target.discovery());
                (
                    Store::Redis(Box::new(store)),
                    Some(Dialer { target, limit }),
                )
            }
        };
        let limits = Limits {
            timeout: self.timeout,
            // Without a grace no outage is safe, but a short one still must not fail a call.
            restart_grace: if self.restart_grace.is_zero() {
                RESTART_GRACE
            } else {
                self.restart_grace
            },
            prefix_bytes: self.prefix.len(),
        };
        Locks(Arc::new(Inner {
            is_memory: dialer.is_none(),
            engine: Arc::new(Engine::start(store, dialer, &limits)),
            added_bytes: 0,
            prefix: self.prefix,
            max_result_size: self.max_result_size,
            requests: Arc::default(),
        }))
    }
}

/// Connects where and how the client does.
impl From<Client> for Builder {
    fn from(client: Client) -> Self {
        let endpoint = client.get_connection_info().clone().into();
        Self::with(Ok(Some(endpoint)), Options::default())
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("prefix", &self.prefix)
            .finish_non_exhaustive()
    }
}
