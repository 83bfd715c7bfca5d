//! A client of format 1: the scripts of commit ead90ca, unchanged, called as that commit called them.

use std::time::Duration;

use fnlock_tests::Server;
use redis::{Script, Value};

macro_rules! lua {
    ($($file:literal),+) => { concat!($(include_str!(concat!($file, ".lua"))),+) };
}

const ACQUIRE: &str = lua!("keys", "queue", "acquire");
const RENEW: &str = lua!("keys", "fence", "renew");
const RECORD: &str = lua!("keys", "queue", "record");
const RELEASE: &str = lua!("release_plain", "keys", "queue", "release");

/// The key of every claim. With a hash tag, the name of its queue is a constant.
pub const KEY: &str = "{order}";
const QUEUE: &str = "{order}~fnlock:q:afps";
const TAIL: &str = ":1735689600000:4242:web-1";

/// The values of `permits` that are not a semaphore's.
pub const READER: u32 = 0;
pub const PLAIN: u32 = 1;

/// One call's attempt on [`KEY`]. Each method gives the script's word, which is `done` for success.
pub struct OldClaim {
    redis: redis::Connection,
    token: String,
    permits: u32,
    millis: u128,
}

impl OldClaim {
    pub fn new(server: &Server, permits: u32, ttl: Duration) -> Self {
        Self {
            redis: server.connection(),
            token: uuid::Uuid::new_v4().simple().to_string(),
            permits,
            millis: ttl.as_millis(),
        }
    }

    /// `flags` has `q` to join the queue, and `r` where a record is wanted.
    pub fn acquire(&mut self, flags: &str) -> String {
        let mut set = redis::cmd("SET");
        set.arg(KEY)
            .arg(self.head() + TAIL)
            .arg("NX")
            .arg("PX")
            .arg(self.millis);
        if self.permits == PLAIN && set.query(&mut self.redis).unwrap() {
            return "done".to_owned();
        }
        let request = format!("{}:{}:{}:1:{flags}", self.head(), self.permits, self.millis);
        // No channel: it polls, as it did where pub/sub was denied.
        self.call(
            ACQUIRE,
            &[KEY, QUEUE],
            &[TAIL.as_bytes(), b"", request.as_bytes()],
        )
    }

    pub fn renew(&mut self) -> String {
        let request = format!("{}:{}:{}:0", self.head(), self.permits, self.millis);
        self.call(RENEW, &[KEY], &[request.as_bytes()])
    }

    pub fn release(&mut self) -> String {
        let request = match self.permits {
            PLAIN => self.head(),
            permits => format!("{}:{permits}:0:0", self.head()),
        };
        let word = self.call(RELEASE, &[KEY, QUEUE], &[request.as_bytes()]);
        word.replace("gap", "done")
    }

    /// Records that a function named `pay`, without a fingerprint, returned `Ok(1001)`.
    pub fn record(&mut self) -> String {
        let mut record = format!("fnlock1:R:{}:", self.token).into_bytes();
        record.extend(b"\x00\x00\x00\x03pay-V\x19\x03\xe9");
        self.call(
            RECORD,
            &[KEY, QUEUE],
            &[self.head().as_bytes(), &record, b"600000"],
        )
    }

    fn head(&self) -> String {
        format!("fnlock1:L:{}", self.token)
    }

    fn call(&mut self, source: &str, keys: &[&str], args: &[&[u8]]) -> String {
        let script = Script::new(source);
        let reply: Value = script.key(keys).arg(args).invoke(&mut self.redis).unwrap();
        match reply.as_sequence().unwrap() {
            [] => "done".to_owned(),
            [remark, ..] => redis::from_redis_value_ref(&remark.as_sequence().unwrap()[1]).unwrap(),
        }
    }
}
