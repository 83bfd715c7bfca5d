//! The harness does what the other tests take for granted.

use std::net::TcpStream;
use std::time::{Duration, Instant};

use fnlock_tests::{Fault, Proxy, Role, Server, eventually, read_line};
use redis::Commands;

#[test]
fn a_server_does_not_outlive_a_killed_test() {
    let test = Role::new("test", |_| {
        let server = Server::start();
        server.pause();
        println!("{}\n{}", server.address(), server.socket().display());
        read_line();
    });
    let mut test = test.spawn(&[]);
    let (address, socket) = (test.line(), test.line());
    assert!(TcpStream::connect(&address).is_ok());
    test.kill();
    eventually("the server is gone", || {
        TcpStream::connect(&address).is_err()
    });
    eventually("its folder is gone", || {
        !std::path::Path::new(&socket).exists()
    });
}

#[test]
fn the_proxy_delays_replies_and_cuts_after_a_request_is_applied() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let mut connection = redis::Client::open(proxy.bare_url())
        .unwrap()
        .get_connection()
        .unwrap();

    let delay = Duration::from_millis(50);
    proxy.delay(delay);
    let started = Instant::now();
    assert_eq!(connection.set("first", 1), Ok(()));
    assert!(started.elapsed() >= delay);

    let trap = proxy.trap("second", Fault::Cut);
    assert!(connection.set::<_, _, ()>("second", 2).is_err());
    trap.wait();
    assert_eq!(server.keys(), ["first", "second"]);
}
