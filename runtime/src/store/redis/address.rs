//! Where a node is.

use std::fmt;

/// As the user or the topology named it. For a unix socket, the host is the path and the port is 0.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Address {
    /// A node as this one names it. It leaves out a host that is the same as its own, and gives `?`
    /// for one that it does not know.
    pub(super) fn neighbour(&self, host: &str, port: u16) -> Option<Self> {
        let host = match host {
            "?" => return None,
            "" => &self.host,
            host => host,
        };
        Some(Self {
            host: host.to_owned(),
            port,
        })
    }

    /// The same from `<host>:<port>`.
    pub(super) fn parse_neighbour(&self, text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        self.neighbour(host, port.parse().ok()?)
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
