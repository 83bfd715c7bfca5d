//! The usual setting: one new server, a meter on it, and fnlock connected to it.

use anyhow::Result;
use fnlock_tests::Server;

use crate::meter::Meter;
use crate::ours::Ours;

pub struct Rig {
    pub ours: Ours,
    pub meter: Meter,
    /// Has no options, so fnlock keeps all its defaults.
    pub url: String,
    pub server: Server,
}

impl Rig {
    pub fn start() -> Result<Self> {
        Self::on(Server::start())
    }

    pub fn on(server: Server) -> Result<Self> {
        let url = server.bare_url();
        let meter = Meter::new(std::slice::from_ref(&url))?;
        Ok(Self {
            ours: Ours::connect(&url)?,
            meter,
            url,
            server,
        })
    }
}
