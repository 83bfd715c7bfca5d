//! Real servers, a faulty network and worker processes, for the tests and benchmarks.
//!
//! Everything here blocks, panics on failure, and needs no runtime. What it starts ends when it is
//! dropped, or when the test process dies.

mod calls;
mod cluster;
#[cfg(doctest)]
mod docs;
mod gateway;
mod mock;
mod monitor;
mod network;
mod port;
mod process;
mod proxy;
mod resp;
mod sentinel;
mod server;
#[cfg(feature = "tls")]
mod tls;
mod wait;
mod worker;

pub use calls::{LONG, SHORT, fails_with, until_waiters};
pub use cluster::{Cluster, Migration};
pub use gateway::Gateway;
pub use mock::{Mock, MockBuilder};
pub use monitor::{Command, Monitor};
pub use network::{Network, Routes};
pub use proxy::{Fault, Proxy, Trap};
pub use sentinel::Sentinel;
pub use server::{NO_GRACE, Server, ServerBuilder};
#[cfg(feature = "tls")]
pub use tls::Certificates;
pub use wait::{PATIENCE, begin, block_on, eventually, eventually_async, in_time, wait_for};
pub use worker::{Role, Worker, read_line};
