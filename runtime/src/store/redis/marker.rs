//! A note on the server of how many replicas it has had, for a URL with no Sentinels or cluster to ask.
//!
//! Without it, a process that starts just after a replica has left to take over would take the old
//! primary for one that never had a replica.

use std::time::Duration;

use redis::{InfoDict, Value, from_redis_value_ref};

use super::context::Context;
use super::facts::server_time;
use super::resp::Commands;
use super::script::millis;
use crate::clock::Time;

const LIFE: Duration = Duration::from_secs(60);

/// Sentinels can fail over at any time, so the note must be there for the first process in days.
const WATCHED_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);

/// Anything older decides the same.
const OLDEST: Duration = Duration::from_secs(3600);

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Marker {
    pub(super) confirming: u32,
    pub(super) before: u32,
    pub(super) short_since: Option<Time>,
}

/// Reads and writes one server's marker: `fnlock2:<replication id>:<confirming>:<before>:<since>`.
#[derive(Default)]
pub(super) struct MarkerKey {
    replication_id: String,
    /// Replicas that have attached since the server started, and those that still are.
    syncs: u32,
    attached: u32,
    has_backlog: bool,
    /// The server's clock, and ours, at the last read.
    clocks: Option<(Duration, Time)>,
    /// The counts that are stored, and when to store them again.
    stored: Option<(u32, u32, Time)>,
    /// The key has some other value, or may not be read.
    is_foreign: bool,
}

fn name(cx: &Context) -> String {
    format!("{}fnlock:replicas", cx.settings.prefix)
}

impl MarkerKey {
    pub(super) fn learn(&mut self, info: &InfoDict) {
        let number = |name| info.get::<u32>(name);
        self.replication_id = info.get("master_replid").unwrap_or_default();
        self.attached = number("connected_slaves").unwrap_or(0);
        self.has_backlog = number("repl_backlog_active") != Some(0);
        if let (Some(full), Some(partial)) = (number("sync_full"), number("sync_partial_ok")) {
            self.syncs = full.saturating_add(partial);
        }
    }

    /// A server that has had no replica lately has no marker to read.
    pub(super) fn may_exist(&self) -> bool {
        self.has_backlog || self.attached > 0
    }

    /// Whether a replica has attached and left again.
    pub(super) fn has_lost_one(&self) -> bool {
        self.has_backlog && self.syncs > self.attached
    }

    /// Gives the commands that ask for the marker, the time, and the Sentinels that watch.
    pub(super) fn question(cx: &Context) -> impl FnOnce(&mut Commands) + use<> {
        let name = name(cx);
        move |commands| {
            commands.add(&["GET", &name]);
            commands.add(&["TIME"]);
            commands.add(&["PUBSUB", "NUMSUB", "__sentinel__:hello"]);
        }
    }

    /// A promoted replica has its old primary's marker, which says nothing of its own replicas.
    pub(super) fn read(
        &mut self,
        stored: &Value,
        time: &Value,
        is_promoted: bool,
        now: Time,
    ) -> Option<Marker> {
        self.clocks = server_time(time).map(|clock| (clock, now));
        let text = from_redis_value_ref::<String>(stored).ok();
        let fields = text
            .as_deref()
            .and_then(|text| text.strip_prefix("fnlock2:"));
        self.is_foreign = fields.is_none() && *stored != Value::Nil;
        let previous = self.stored.take();
        let [id, confirming, before, since] = fields?.split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        if is_promoted && id != self.replication_id {
            return None;
        }
        let age = self
            .clocks?
            .0
            .saturating_sub(Duration::from_millis(since.parse().ok()?));
        let marker = Marker {
            confirming: confirming.parse().ok()?,
            before: before.parse().ok()?,
            short_since: (since != "0").then(|| now - age.min(OLDEST)),
        };
        self.stored = previous.map(|(.., due)| (marker.confirming, marker.before, due));
        Some(marker)
    }

    /// The command that stores `marker`, if that is due.
    pub(super) fn update(
        &mut self,
        marker: &Marker,
        is_watched: bool,
        cx: &Context,
    ) -> Option<[String; 5]> {
        let Marker {
            confirming,
            before,
            short_since,
        } = *marker;
        let is_stored = |(a, b, due)| (a, b) == (confirming, before) && cx.now < due;
        if self.is_foreign || self.stored.is_some_and(is_stored) {
            return None;
        }
        let (clock, read_at) = self.clocks?;
        self.stored = Some((confirming, before, cx.now + LIFE / 6));
        let since = short_since.map_or(0, |since| {
            millis((clock + (since - read_at)).saturating_sub(read_at - since))
        });
        let value = format!(
            "fnlock2:{}:{confirming}:{before}:{since}",
            self.replication_id
        );
        let life = millis(if is_watched { WATCHED_LIFE } else { LIFE });
        Some(["SET".into(), name(cx), value, "PX".into(), life.to_string()])
    }
}
