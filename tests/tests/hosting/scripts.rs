//! Without scripts nothing could be released or recorded, so nothing is granted.

use std::sync::atomic::{AtomicU32, Ordering};

use fnlock::{ErrorKind, Locks};
use fnlock_tests::{Mock, Server, fails_with};

use crate::support::{charge, client, try_call};

fn assert_nothing_is_granted(url: &str) {
    let runs = AtomicU32::new(0);
    fails_with(charge(&client(url), &runs), ErrorKind::Config);
    assert_eq!(runs.load(Ordering::SeqCst), 0);
    fails_with(try_call(&client(url), "order"), ErrorKind::Config);
    let error = fails_with(Locks::builder(url).connect_blocking(), ErrorKind::Config);
    let message = error.to_string().to_lowercase();
    assert!(
        message.contains("script") || message.contains("eval"),
        "{error}"
    );
}

#[test]
fn a_user_who_is_denied_scripts_is_granted_nothing() {
    let user = "user app on >secret ~* &* +@all -@scripting";
    let server = Server::builder().config(user).start();
    assert_nothing_is_granted(&server.url().replace("://", "://app:secret@"));
}

/// As on Garnet.
#[test]
fn a_server_with_lua_turned_off_grants_nothing() {
    let servers = [Server::start()];
    let line = "-ERR This instance has Lua scripting support disabled";
    let service = Mock::builder().answer("EVAL", line).answer("EVALSHA", line);
    assert_nothing_is_granted(&service.start(&servers).url());
}
