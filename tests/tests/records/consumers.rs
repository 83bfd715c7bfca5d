//! The example's consumer loop, in three processes that fail and are killed.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use fastrand::Rng;
use fnlock::idempotent;
use fnlock_examples::consumer::{
    self, Consumer, Failure, GROUP, Handled, RecordEvent, SET_ASIDE, STREAM,
};
use fnlock_tests::{Command, Role, Server, block_on};
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use redis::streams::StreamPendingReply;

const EVENTS: u64 = 10_000;
const KILLS: u64 = 6;
/// An effect is a message on this channel, so the server's history orders it among the records.
const EFFECTS: &str = "effects";

pub fn pending(server: &Server) -> usize {
    let reply: StreamPendingReply = server.query(&["XPENDING", STREAM, GROUP]);
    reply.count()
}

struct Handler {
    name: String,
    redis: MultiplexedConnection,
    rng: RefCell<Rng>,
    /// How many effects it makes before it asks to be killed.
    effects_left: Cell<i64>,
    /// Whether it then stops between that effect and its record, or is killed wherever it is.
    hangs: bool,
}

impl Handler {
    #[idempotent(
        key = "<event.model>:<event.action>:<event.id>:<event.message_id>",
        window = "1h",
        ttl = "3s",
        on_replay = |_| Handled::Replayed
    )]
    async fn record(&self, event: &RecordEvent) -> Result<Handled, Failure> {
        if self.rng.borrow_mut().u8(..10) == 0 {
            return Err(Failure::Temporary("bad luck".into()));
        }
        let effect = format!("{} {}", event.id, self.name);
        let () = self.redis.clone().publish(EFFECTS, effect).await.unwrap();
        if self.effects_left.replace(self.effects_left.get() - 1) == 1 {
            println!("doomed {}", event.id);
            if self.hangs {
                std::future::pending::<()>().await;
            }
        }
        Ok(Handled::Processed)
    }
}

/// Consumer number `n`. The first `KILLS` are doomed.
async fn consume(url: &str, n: u64) {
    let redis = consumer::connect(url).await.unwrap();
    let mut rng = Rng::with_seed(n);
    let handler = Handler {
        name: n.to_string(),
        redis: redis.clone(),
        effects_left: Cell::new(if n < KILLS { rng.i64(200..1000) } else { 0 }),
        hangs: n.is_multiple_of(2),
        rng: RefCell::new(rng),
    };
    let handle = async |event: &RecordEvent| {
        let handled = handler.record(event).await?;
        if let Handled::Processed = handled {
            println!("returned {}", event.id);
        }
        Ok(handled)
    };
    let consumer = Consumer::join(redis, n.to_string(), Duration::from_secs(1));
    let mut consumer = consumer.await.unwrap();
    consumer.drain(handle, |_, _| ()).await.unwrap();
}

/// Adds each event two to five times. Some copies are near enough to be handled at the same moment.
fn fill_stream(server: &Server) {
    let mut rng = Rng::with_seed(4);
    let mut deliveries = Vec::new();
    for id in 0..EVENTS {
        for _ in 0..rng.u8(2..=5) {
            let delay = if rng.bool() { 50 } else { 2000 };
            deliveries.push((id + rng.u64(..delay), id));
        }
    }
    deliveries.sort_unstable();
    let mut add = redis::pipe();
    for (_, id) in deliveries {
        let event = format!(
            r#"{{"model":"user","action":"update","id":{id},"message_id":"m","payload":{{}}}}"#
        );
        add.xadd(STREAM, "*", &[("event", event)]);
    }
    add.exec(&mut server.connection()).unwrap();
}

#[derive(Debug, PartialEq)]
enum Step {
    Effect { consumer: u64 },
    Record,
}

/// The event that a command concerns, if it is an effect or writes a record.
fn step(command: &Command) -> Option<(u64, Step)> {
    match (command.name.as_str(), command.args.as_slice()) {
        ("PUBLISH", [channel, effect]) if channel == EFFECTS => {
            let (id, consumer) = effect.split_once(' ')?;
            let consumer = consumer.parse().ok()?;
            Some((id.parse().ok()?, Step::Effect { consumer }))
        }
        ("SET", [key, value, ..]) if value.starts_with("fnlock1:R:") => {
            Some((key.split(':').nth(2)?.parse().ok()?, Step::Record))
        }
        _ => None,
    }
}

#[test]
fn an_effect_repeats_only_if_its_consumer_was_killed_before_the_record() {
    let role = Role::new("consumer", |args| {
        crate::client(&args[0]).install().unwrap();
        block_on(consume(&args[0], args[1].parse().unwrap()));
    });
    let server = Server::start();
    fill_stream(&server);
    let mut monitor = server.monitor();

    // Three at a time: when one is killed, the next takes its place.
    let spawn = |n: u64| role.spawn(&[&server.url(), &n.to_string()]);
    let mut running: HashMap<_, _> = (0..3).map(|n| (n, spawn(n))).collect();
    let mut said = HashSet::new();
    for next in 3..3 + KILLS {
        let doomed = fnlock_tests::wait_for("a consumer asks to be killed", || {
            running.iter().find_map(|(&n, consumer)| {
                let lines = consumer.lines_so_far();
                let asked = lines.iter().any(|line| line.starts_with("doomed"));
                said.extend(lines.into_iter().map(|line| (n, line)));
                asked.then_some(n)
            })
        });
        let last_words = running.remove(&doomed).unwrap().kill();
        said.extend(last_words.into_iter().map(|line| (doomed, line)));
        running.insert(next, spawn(next));
    }
    for survivor in running.into_values() {
        survivor.finish();
    }

    assert_eq!(pending(&server), 0);
    assert_eq!(server.query::<u64>(&["XLEN", SET_ASIDE]), 0);
    let mut histories: HashMap<u64, Vec<Step>> = HashMap::new();
    for (id, step) in monitor.commands().iter().filter_map(step) {
        histories.entry(id).or_default().push(step);
    }

    let mut repeated = HashSet::new();
    for id in 0..EVENTS {
        let history = histories.remove(&id).unwrap_or_default();
        let [earlier @ .., Step::Effect { .. }, Step::Record] = history.as_slice() else {
            panic!("event {id} does not end with an effect and its record: {history:?}");
        };
        for step in earlier {
            let &Step::Effect { consumer } = step else {
                panic!("event {id} ran again after its record: {history:?}");
            };
            let cut_short =
                consumer < KILLS && !said.contains(&(consumer, format!("returned {id}")));
            assert!(cut_short, "event {id} repeated without cause: {history:?}");
            assert!(repeated.insert((consumer, format!("doomed {id}"))));
        }
    }
    // The gap is real: the effect after which a consumer hung was made again.
    for hung in said
        .iter()
        .filter(|(n, line)| n.is_multiple_of(2) && line.starts_with("doomed"))
    {
        assert!(repeated.contains(hung), "{hung:?} was not run again");
    }
    println!("{} effects repeated after {KILLS} kills", repeated.len());
}
