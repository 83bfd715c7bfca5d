//! The one subscription on a node through which all of this process's waiters are woken.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use redis::{ProtocolVersion, PushInfo, PushKind, Value};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::dial::Address;
use super::router::Router;
use crate::observe;
use crate::store::{Event, Token};

/// Waiters ask several times in this period, so a listener that was not needed in it can close.
const CHECK_EVERY: Duration = Duration::from_secs(2);

/// How long to poll instead, after the server refused the subscription.
const REFUSED_PAUSE: Duration = Duration::from_secs(60);

/// Stops listening when dropped.
pub(super) struct Listener {
    state: Arc<State>,
    task: JoinHandle<()>,
}

#[derive(Default)]
struct State {
    /// Set once subscribed.
    channel: OnceLock<String>,
    needed: AtomicBool,
    /// A handover counts only once a replica has it, so the waiter must ask again.
    distrust: AtomicBool,
    broken: AtomicBool,
    closed: Notify,
}

impl Listener {
    pub(super) fn start(router: Arc<Router>, address: Address) -> Self {
        let state = Arc::<State>::default();
        let task = tokio::spawn(listen(router, address, state.clone()));
        Self { state, task }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.task.is_finished()
    }

    /// The channel to name in the queue, or "" while there is none.
    pub(super) fn channel(&self, distrust: bool) -> &str {
        self.state.needed.store(true, Relaxed);
        self.state.distrust.store(distrust, Relaxed);
        self.state
            .channel
            .get()
            .filter(|_| !self.state.broken.load(Relaxed))
            .map_or("", String::as_str)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn listen(router: Arc<Router>, address: Address, state: Arc<State>) {
    // RESP3, because only a multiplexed connection takes the user's rotating credentials.
    let mut dialer = router.settings.dialer.clone();
    let resp3 = dialer
        .template
        .redis_settings()
        .clone()
        .set_protocol(ProtocolVersion::RESP3);
    dialer.template = dialer.template.set_redis_settings(resp3);
    let (events, pushed) = (router.events.clone(), state.clone());
    dialer.config = dialer.config.set_push_sender(move |push: PushInfo| {
        if push.kind == PushKind::Disconnection {
            pushed.broken.store(true, Relaxed);
            pushed.closed.notify_one();
        }
        offer(&push, pushed.distrust.load(Relaxed)).map_or(Ok(()), |offer| events.send(offer))
    });

    let channel = format!(
        "{}fnlock:{}",
        router.settings.prefix,
        Token::new_v4().simple()
    );
    let refused = || {
        router.warn_once(observe::Missing::PubSub);
        sleep(REFUSED_PAUSE)
    };
    let mut connection = match dialer.dial(&address).await {
        Ok(connection) => connection,
        Err(error) if error.to_string().contains("HELLO") => return refused().await,
        Err(_) => return sleep(CHECK_EVERY / 4).await,
    };
    match connection.subscribe(&channel).await {
        Ok(Ok(())) => _ = state.channel.set(channel),
        Ok(Err(error)) if error.code().is_some() => {
            drop(connection);
            return refused().await;
        }
        _ => return sleep(CHECK_EVERY / 4).await,
    }
    while timeout(CHECK_EVERY, state.closed.notified()).await.is_err()
        && state.needed.swap(false, Relaxed)
    {
        let mut ping = redis::pipe();
        ping.cmd("PING");
        if connection.request(ping).await.is_err() {
            return;
        }
    }
}

fn offer(push: &PushInfo, distrust: bool) -> Option<Event> {
    let (PushKind::Message, [_, Value::BulkString(message)]) = (&push.kind, push.data.as_slice())
    else {
        return None;
    };
    let (sign, id) = message.split_first()?;
    let id = str::from_utf8(id).ok()?.parse().ok()?;
    Some(Event::Offer {
        id,
        handed: *sign == b'+' && !distrust,
    })
}
