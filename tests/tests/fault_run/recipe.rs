//! The classic recipe, `SET NX PX` and a compare-and-delete, for the checker to find fault with.

use std::time::Duration;

use crate::body::Body;
use crate::history::{MILLISECOND, Outcome, now};

const RELEASE: &str =
    "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0";
const TIMEOUT: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(10);

pub fn run(body: &Body, client: &redis::Client) -> Outcome {
    try_run(body, client).unwrap_or(Outcome::Unavailable)
}

fn try_run(body: &Body, client: &redis::Client) -> redis::RedisResult<Outcome> {
    let request = &body.job.request;
    let key = &request.keys[0];
    let give_up = now() + request.wait;
    let mut connection = client.get_connection_with_timeout(TIMEOUT)?;
    connection.set_read_timeout(Some(TIMEOUT))?;

    let mut set = redis::cmd("SET");
    set.arg(key).arg(body.id).arg("NX");
    set.arg("PX").arg(request.ttl / MILLISECOND);
    while !set.query::<bool>(&mut connection)? {
        if now() > give_up {
            return Ok(Outcome::Busy);
        }
        std::thread::sleep(POLL);
    }
    // The recipe has no way to learn of a loss while the body runs.
    body.work_blocking(now(), || true);
    let _ = body.finish();

    let release = redis::Script::new(RELEASE);
    let was_ours = release.key(key).arg(body.id).invoke(&mut connection)?;
    Ok(if was_ours {
        Outcome::Ran
    } else {
        Outcome::Lost
    })
}
