//! Sending what is pending when the process exits normally.

use std::sync::{Arc, Mutex, Weak};
use std::thread::sleep;
use std::time::Duration;

use super::Driver;
use crate::clock::Time;
use crate::sync::locked;

const LIMIT: Duration = Duration::from_millis(950);
const POLL: Duration = Duration::from_millis(1);

/// `None` until the hook is set.
static DRIVERS: Mutex<Option<Vec<Weak<Driver>>>> = Mutex::new(None);

pub(super) fn register(driver: &Arc<Driver>) {
    let mut drivers = locked(&DRIVERS);
    let drivers = drivers.get_or_insert_with(|| {
        shutdown_hooks::add_shutdown_hook(at_exit);
        Vec::new()
    });
    if drivers.len() == drivers.capacity() {
        drivers.retain(|driver| driver.strong_count() > 0);
    }
    drivers.push(Arc::downgrade(driver));
}

/// The threads still run at this point, so it only has to wait for them. A claim that is not
/// closing is left alone: its body may be running.
extern "C" fn at_exit() {
    // Without waiting, as a fork may have left it locked.
    let Ok(registered) = DRIVERS.try_lock() else {
        return;
    };
    let drivers = registered.iter().flatten().filter_map(Weak::upgrade);
    let drivers: Vec<_> = drivers.filter(|driver| !driver.is_forked()).collect();
    drop(registered);
    let until = Time::now() + LIMIT;
    let mark = |driver: &Arc<Driver>| locked(&driver.state).core.next_id();
    for (driver, before) in drivers
        .iter()
        .zip(drivers.iter().map(mark).collect::<Vec<_>>())
    {
        let is_busy = || {
            driver.logger.is_busy() || locked(&driver.state).core.machine.is_closing_before(before)
        };
        while Time::now() < until && is_busy() {
            sleep(POLL);
        }
    }
}
