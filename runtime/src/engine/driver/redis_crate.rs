//! A connection that the `redis` crate opens, for settings that only it can read.
//!
//! It runs the user's resolver and credentials provider, which may block or panic. So each has a
//! runtime of its own, with a second worker to carry on while the first is stuck.

use std::sync::{Arc, Weak};

use futures_util::future::poll_fn;
use futures_util::stream::{FuturesOrdered, StreamExt};
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{AsyncConnectionConfig, Client, Cmd, ConnectionAddr, Pipeline, ProtocolVersion};
use redis::{PushInfo, PushKind, RedisError, Value};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::Driver;
use super::dial::Dialer;
use super::socket::unreachable;
use super::thread::Background;
use crate::Error;
use crate::store::redis::address::Address;
use crate::store::redis::connection::{ConnectionId, Input, Purpose};
use crate::store::redis::{failure, resp};

pub(super) struct CrateConnection {
    requests: UnboundedSender<Vec<u8>>,
    _runtime: Background,
}

/// Where a connection's inputs go.
#[derive(Clone)]
struct Inlet(Weak<Driver>, ConnectionId);

impl Inlet {
    fn give(&self, input: Input) {
        if let Some(driver) = self.0.upgrade() {
            let follow_up = driver.input(self.1, input);
            let is_gathering = follow_up.is_gathering;
            driver.follow_up(follow_up);
            if is_gathering {
                driver.stop_gathering();
            }
        }
    }
}

impl CrateConnection {
    pub(super) fn open(
        driver: &Arc<Driver>,
        dialer: &Dialer,
        id: ConnectionId,
        address: &Address,
        purpose: Purpose,
    ) -> Result<Self, Error> {
        let template = &dialer.target.endpoint.info;
        let mut target = template.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut target
        {
            (*host, *port) = (address.host.clone(), address.port);
        }
        #[cfg(feature = "tls")]
        if matches!(target, ConnectionAddr::TcpTls { .. }) {
            crate::tls::provide_for_redis_crate();
        }
        let inlet = Inlet(Arc::downgrade(driver), id);
        let credentials = dialer.credentials(purpose).set_skip_set_lib_name();
        let password = credentials.password().map(str::to_owned);
        // A provider's credentials are the servers', and a Sentinel may take none.
        let mut config = match purpose {
            Purpose::Sentinel => AsyncConnectionConfig::new(),
            _ => dialer.target.config.clone(),
        };
        let mut protocol = ProtocolVersion::RESP2;
        if purpose == Purpose::Subscriber {
            let (inlet, address) = (inlet.clone(), address.clone());
            protocol = ProtocolVersion::RESP3;
            config = config.set_push_sender(move |push: PushInfo| {
                forward(push, &inlet, &address);
                Ok::<_, ()>(())
            });
        }
        let config = config
            .set_connection_timeout(Some(dialer.limit))
            .set_response_timeout(None);
        let info = template.clone().set_addr(target);
        let info = info.set_tcp_settings(template.tcp_settings().clone().set_nodelay(true));
        let info = info.set_redis_settings(credentials.set_protocol(protocol));

        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder
            .worker_threads(2)
            .thread_name("fnlock-redis")
            .enable_all()
            .build();
        let runtime = runtime.map_err(|error| unreachable(address, error))?;
        let (handle, runtime) = (runtime.handle().clone(), Background::new(runtime));
        let connect = async {
            Client::open(info)?
                .get_multiplexed_async_connection_with_config(&config)
                .await
        };
        let connection = handle
            .block_on(connect)
            .map_err(|error| explain(error, address, password.as_deref()))?;
        let (requests, incoming) = mpsc::unbounded_channel();
        handle.spawn(serve(connection, incoming, inlet, address.clone()));
        Ok(Self {
            requests,
            _runtime: runtime,
        })
    }

    pub(super) fn send(&self, bytes: &[u8]) {
        _ = self.requests.send(bytes.to_vec());
    }
}

async fn serve(
    connection: MultiplexedConnection,
    mut requests: UnboundedReceiver<Vec<u8>>,
    inlet: Inlet,
    address: Address,
) {
    let mut in_flight = FuturesOrdered::new();
    loop {
        let replies = poll_fn(|cx| {
            while let std::task::Poll::Ready(Some(bytes)) = requests.poll_recv(cx) {
                let (mut connection, pipeline) = (connection.clone(), pipeline(&bytes));
                in_flight.push_back(async move {
                    connection
                        .req_packed_commands(&pipeline, 0, pipeline.len())
                        .await
                });
            }
            match in_flight.poll_next_unpin(cx) {
                std::task::Poll::Ready(Some(replies)) => std::task::Poll::Ready(replies),
                _ => std::task::Poll::Pending,
            }
        });
        match replies.await {
            Ok(mut replies) => inlet.give(Input::Progress(&mut replies)),
            Err(error) => return inlet.give(Input::Closed(explain(error, &address, None))),
        }
    }
}

/// The crate takes commands, and not their bytes.
fn pipeline(bytes: &[u8]) -> Pipeline {
    let (mut commands, mut pipeline) = (Vec::new(), Pipeline::new());
    _ = resp::parse(bytes, &mut commands);
    for words in commands.iter().filter_map(Value::as_sequence) {
        let mut command = Cmd::new();
        for word in words {
            if let Value::BulkString(word) = word {
                command.arg(word.as_slice());
            }
        }
        pipeline.add_command(command);
    }
    pipeline
}

/// Gives a message the form that it has in RESP2.
fn forward(PushInfo { kind, mut data }: PushInfo, inlet: &Inlet, address: &Address) {
    match kind {
        PushKind::Message => {
            data.insert(0, Value::Nil);
            inlet.give(Input::Progress(&mut vec![Value::Array(data)]));
        }
        PushKind::Disconnection => inlet.give(Input::Closed(failure::silent(address))),
        _ => {}
    }
}

fn explain(error: RedisError, address: &Address, password: Option<&str>) -> Error {
    use redis::ErrorKind::{AuthenticationFailed, InvalidClientConfig, RESP3NotSupported};

    let text = error.to_string();
    let says = |signs: &[&str]| signs.iter().any(|sign| text.contains(sign));
    if says(&[failure::TOO_MANY_CLIENTS]) {
        return failure::from_greeting(&text, address);
    }
    // Without the source: a server may echo what it was sent.
    let shows_password = password.is_some_and(|it| !it.is_empty() && text.contains(it));
    if error.kind() == AuthenticationFailed
        || says(&["NOAUTH", "WRONGPASS"])
        || (shows_password && !error.is_io_error())
    {
        return failure::bad_credentials(address);
    }
    let is_config = matches!(error.kind(), InvalidClientConfig | RESP3NotSupported)
        || says(&[
            "DB index",
            "SELECT",
            "NOPERM",
            "DENIED",
            "certificate",
            "Certificate",
        ]);
    let ours = if is_config {
        Error::config(format!("cannot use Redis at {address}: {text}"))
    } else {
        Error::unavailable(format!("cannot reach Redis at {address}: {text}"))
    };
    ours.with_source(error)
}
