//! Opening a connection, and a request with a time limit.

use std::fmt;
use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, Pipeline, Value};
use tokio::time::timeout;

use super::failure;
use crate::Error;

/// Where a node is, as the user or the topology named it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Address {
    /// For a unix socket, the host is the path.
    pub(crate) fn of(info: &ConnectionInfo) -> Self {
        match info.addr() {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => Self {
                host: host.clone(),
                port: *port,
            },
            other => Self {
                host: other.to_string(),
                port: 0,
            },
        }
    }

    /// A node as this one names it. It leaves out a host that is the same as its own.
    pub(super) fn neighbour(&self, host: &str, port: u16) -> Self {
        let host = if matches!(host, "" | "?") {
            &self.host
        } else {
            host
        };
        Self {
            host: host.to_owned(),
            port,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            0 => f.write_str(&self.host),
            port => write!(f, "{}:{port}", self.host),
        }
    }
}

/// The credentials and settings that every node of a deployment shares.
#[derive(Clone)]
pub(crate) struct Dialer {
    pub(crate) template: ConnectionInfo,
    pub(crate) config: AsyncConnectionConfig,
    /// The time limit of one attempt.
    pub(crate) limit: Duration,
}

pub(super) struct Connection {
    inner: MultiplexedConnection,
    address: String,
    limit: Duration,
}

impl Dialer {
    pub(super) async fn dial(&self, address: &Address) -> Result<Connection, Error> {
        let mut target = self.template.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut target
        {
            (*host, *port) = (address.host.clone(), address.port);
        }
        #[cfg(feature = "tls")]
        if matches!(target, ConnectionAddr::TcpTls { .. }) {
            // Without a provider rustls panics. This fails, harmlessly, if the program chose one.
            #[allow(
                deprecated,
                reason = "ring builds everywhere; a program can install another"
            )]
            let provider = rustls::crypto::ring::default_provider();
            _ = provider.install_default();
        }
        let tcp = self.template.tcp_settings().clone().set_nodelay(true);
        let redis = self
            .template
            .redis_settings()
            .clone()
            .set_skip_set_lib_name();
        let info = self
            .template
            .clone()
            .set_addr(target)
            .set_tcp_settings(tcp)
            .set_redis_settings(redis);
        let config = self
            .config
            .clone()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        let connect = async {
            Client::open(info)?
                .get_multiplexed_async_connection_with_config(&config)
                .await
        };
        let address = address.to_string();
        match timeout(self.limit, connect).await {
            Ok(Ok(inner)) => Ok(Connection {
                inner,
                address,
                limit: self.limit,
            }),
            Ok(Err(error)) => Err(failure::from_connection(
                error,
                &address,
                self.template.redis_settings().password(),
            )),
            Err(_) => Err(failure::silent(&address)),
        }
    }
}

impl Connection {
    /// Gives a reply for each command, errors included. After an `Err`, drop the connection: it
    /// may be half-open.
    pub(super) fn request(
        &self,
        pipeline: Pipeline,
    ) -> impl Future<Output = Result<Vec<Value>, Error>> + Send + use<> {
        let (mut inner, address, limit) = (self.inner.clone(), self.address.clone(), self.limit);
        async move {
            match timeout(
                limit,
                inner.req_packed_commands(&pipeline, 0, pipeline.len()),
            )
            .await
            {
                Ok(replies) => {
                    replies.map_err(|error| failure::from_connection(error, &address, None))
                }
                Err(_) => Err(failure::silent(&address)),
            }
        }
    }

    pub(super) async fn subscribe(
        &mut self,
        channel: &str,
    ) -> Result<redis::RedisResult<()>, Error> {
        timeout(self.limit, self.inner.subscribe(channel))
            .await
            .map_err(|_| failure::silent(&self.address))
    }
}
