//! What fnlock is measured against, and the connections that they all get.

pub mod axum_idempotent;
pub mod deduplicator;
pub mod distributed_lock;
pub mod recipe;
pub mod rslock;

use std::time::Duration;

use anyhow::Result;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, Connection, IntoConnectionInfo};

/// The same as fnlock's default.
const TTL: Duration = Duration::from_secs(30);

fn no_delay() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

fn client(url: &str) -> Result<Client> {
    Ok(Client::open(
        url.into_connection_info()?.set_tcp_settings(no_delay()),
    )?)
}

/// Sets no timer for each command, and has room in its queue for every task.
pub async fn connect(url: &str) -> Result<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None)
        .set_pipeline_buffer_size(2048);
    Ok(client(url)?
        .get_multiplexed_async_connection_with_config(&config)
        .await?)
}

pub fn connect_blocking(url: &str) -> Result<Connection> {
    Ok(client(url)?.get_connection()?)
}
