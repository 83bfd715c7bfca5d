//! One client's own way to every server of a deployment, so that it can be cut off from some.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};

use fnlock::{Builder, Locks};

use crate::{Proxy, Server, ServerBuilder};

/// A proxy for each server.
pub struct Network(HashMap<u16, Proxy>);

impl Network {
    /// Settings for sentinels and their servers that leave a client no way around its network. It
    /// uses its resolver for a sentinel only when it signs in there as it does on the servers.
    pub fn sentinel_settings() -> ServerBuilder {
        Server::builder().password("secret")
    }

    /// Starts a proxy in front of each of these loopback ports.
    pub fn to(ports: impl IntoIterator<Item = u16>) -> Self {
        let proxy = |port| (port, Proxy::to_port(port));
        Self(ports.into_iter().map(proxy).collect())
    }

    /// The proxy in front of `port`.
    pub fn proxy(&self, port: u16) -> &Proxy {
        &self.0[&port]
    }

    /// Every proxy.
    pub fn proxies(&self) -> impl Iterator<Item = &Proxy> {
        self.0.values()
    }

    /// Silences the way to each server whose port `is_far`, until its proxy is restored.
    pub fn silence(&self, is_far: impl Fn(u16) -> bool) {
        let far = self.0.iter().filter(|(port, _)| is_far(**port));
        far.for_each(|(_, proxy)| proxy.silence());
    }

    /// What a client needs in order to use this network.
    pub fn routes(&self) -> Routes {
        let route = |(port, proxy): (&u16, &Proxy)| (*port, proxy.port());
        Routes(self.0.iter().map(route).collect())
    }
}

/// From each server's port to its proxy's. Servers announce their real addresses, so the detour is
/// made when an address is resolved. No other host or port resolves.
#[derive(Clone)]
pub struct Routes(pub HashMap<u16, u16>);

impl Routes {
    /// The settings of a client that takes these routes.
    pub fn client(self, url: &str) -> Builder {
        let config = redis::AsyncConnectionConfig::new().set_dns_resolver(self);
        Locks::builder(url).connection_config(config)
    }
}

impl redis::io::AsyncDNSResolver for Routes {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        host: &'b str,
        port: u16,
    ) -> redis::RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        let proxy = self.0.get(&port).filter(|_| host == "127.0.0.1");
        let address = proxy.map(|&port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        Box::pin(async move { Ok(Box::new(address.into_iter()) as Box<_>) })
    }
}
