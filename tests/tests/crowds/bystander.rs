//! A caller who has nothing to do with the load, and must not notice it.

use std::thread;
use std::time::Duration;

use fnlock::Locks;
use fnlock_tests::SHORT;

/// Runs `load`, while `locks` keeps a lock with a short `ttl` and makes calls that must all succeed.
pub fn unharmed<T: Send>(locks: &Locks, load: impl FnOnce() -> T + Send) -> T {
    let held = locks.lock("bystander:held").ttl(SHORT).blocking().unwrap();
    let output = thread::scope(|scope| {
        let load = scope.spawn(load);
        loop {
            let is_last = load.is_finished();
            let call = locks.lock("bystander:call").run_blocking(|_| ());
            call.expect("an unrelated call succeeds");
            if is_last {
                return load.join().unwrap();
            }
            thread::sleep(Duration::from_millis(50));
        }
    });
    held.release_blocking().expect("an unrelated lock is kept");
    output
}
