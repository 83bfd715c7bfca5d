//! Loopback ports that no other test takes, even while their server is stopped.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use socket2::{Domain, Socket, Type};

// Ports and their cluster bus ports both lie below the range that outgoing connections draw from.
const FIRST: u16 = 12_000;
const COUNT: u32 = 10_000;
const BUS_OFFSET: u16 = 10_000;

/// A TCP port, claimed among test processes by holding the UDP port of the same number.
pub(crate) struct Port {
    pub(crate) number: u16,
    _claim: UdpSocket,
}

impl Port {
    pub(crate) fn claim() -> Self {
        // Counting upwards keeps a finished test's clients away from the next test's server.
        static NEXT: LazyLock<AtomicU32> =
            LazyLock::new(|| AtomicU32::new(uuid::Uuid::new_v4().as_fields().0 % COUNT));
        (0..COUNT)
            .find_map(|_| {
                let number = FIRST + (NEXT.fetch_add(1, Ordering::Relaxed) % COUNT) as u16;
                let _claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
                (is_free(number) && is_free(number + BUS_OFFSET)).then_some(Self { number, _claim })
            })
            .expect("a free loopback port")
    }
}

/// Binds without listening: a child being spawned shares our sockets for a moment, and a listener
/// that lingered there would keep the server out.
fn is_free(port: u16) -> bool {
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    Socket::new(Domain::IPV4, Type::STREAM, None)
        .and_then(|socket| {
            socket.set_reuse_address(true)?;
            socket.bind(&address.into())
        })
        .is_ok()
}
