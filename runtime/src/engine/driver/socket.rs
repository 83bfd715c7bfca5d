//! One socket, with or without TLS, that belongs to no runtime.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;

use redis::Value;

use crate::Error;
use crate::store::redis::address::Address;
use crate::store::redis::{failure, resp};

/// A unix socket is kept as one too: the calls that are made on it are the same.
pub(super) type Stream = std::net::TcpStream;

const SMALL_BUFFER: usize = 16 << 10;
const LARGEST_IDLE_BUFFER: usize = 1 << 20;

pub(super) struct Socket {
    pub(super) stream: Arc<Stream>,
    address: Address,
    #[cfg(feature = "tls")]
    tls: Option<Box<rustls::ClientConnection>>,
    /// Bytes that the kernel has yet to take, from `written` on.
    unsent: Vec<u8>,
    written: usize,
    /// The start of a reply, up to `filled`.
    incoming: Vec<u8>,
    filled: usize,
}

pub(super) enum Received {
    Nothing,
    /// And there may be more.
    Some,
    All,
}

impl Socket {
    pub(super) fn new(stream: Stream, address: Address) -> Self {
        Self {
            stream: Arc::new(stream),
            address,
            #[cfg(feature = "tls")]
            tls: None,
            unsent: Vec::new(),
            written: 0,
            incoming: Vec::new(),
            filled: 0,
        }
    }

    /// Shakes hands. The socket must still be blocking.
    #[cfg(feature = "tls")]
    pub(super) fn secure(&mut self, mut session: rustls::ClientConnection) -> Result<(), Error> {
        session.set_buffer_limit(None);
        while session.is_handshaking() {
            session
                .complete_io(&mut &*self.stream)
                .map_err(|error| self.explain(error))?;
        }
        self.tls = Some(Box::new(session));
        Ok(())
    }

    /// Never waits: what does not fit is kept for `flush`.
    pub(super) fn send(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            tls.writer().write_all(bytes)?;
            while tls.wants_write() {
                tls.write_tls(&mut self.unsent)?;
            }
            bytes = &[];
        }
        if !self.is_blocked() {
            bytes = &bytes[write(&self.stream, bytes)?..];
            self.unsent.extend_from_slice(bytes);
            return Ok(());
        }
        self.unsent.extend_from_slice(bytes);
        self.flush().map(drop)
    }

    pub(super) fn is_blocked(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Gives the number of bytes that the kernel took.
    pub(super) fn flush(&mut self) -> io::Result<usize> {
        let result = write(&self.stream, &self.unsent[self.written..]);
        self.written += result.as_ref().map_or(self.unsent.len(), |bytes| *bytes);
        if self.written >= self.unsent.len() / 2 {
            self.unsent.drain(..self.written.min(self.unsent.len()));
            self.unsent.shrink_to(LARGEST_IDLE_BUFFER);
            self.written = 0;
        }
        result
    }

    /// Reads once, and adds the replies that are then complete.
    pub(super) fn receive(&mut self, replies: &mut Vec<Value>) -> Result<Received, Error> {
        let received = match self.fill() {
            Ok(received) => received,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Received::Nothing),
            Err(error) if error.kind() == ErrorKind::Interrupted => Received::Some,
            Err(error) => return Err(self.explain(error)),
        };
        let used =
            resp::parse(&self.incoming[..self.filled], replies).map_err(|_| failure::garbled())?;
        if used > 0 {
            self.incoming.copy_within(used..self.filled, 0);
            self.filled -= used;
        }
        if self.filled == 0 && self.incoming.len() > LARGEST_IDLE_BUFFER {
            self.incoming = Vec::new();
        }
        Ok(received)
    }

    fn fill(&mut self) -> io::Result<Received> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            if tls.read_tls(&mut &*self.stream)? == 0 {
                return Err(hung_up());
            }
            let bytes = tls
                .process_new_packets()
                .map_err(io::Error::other)?
                .plaintext_bytes_to_read();
            let end = self.filled + bytes;
            self.incoming.resize(self.incoming.len().max(end), 0);
            tls.reader()
                .read_exact(&mut self.incoming[self.filled..end])?;
            self.filled = end;
            return Ok(Received::Some);
        }
        if self.incoming.len() - self.filled < SMALL_BUFFER / 2 {
            self.incoming
                .resize(SMALL_BUFFER.max(self.incoming.len() * 2), 0);
        }
        let room = &mut self.incoming[self.filled..];
        let (bytes, most) = ((&*self.stream).read(room)?, room.len());
        self.filled += bytes;
        match bytes {
            0 => Err(hung_up()),
            _ if bytes < most => Ok(Received::All),
            _ => Ok(Received::Some),
        }
    }

    pub(super) fn explain(&self, error: io::Error) -> Error {
        #[cfg(feature = "tls")]
        if let Some(cause) = error
            .get_ref()
            .and_then(|it| it.downcast_ref::<rustls::Error>())
        {
            return crate::tls::failure(&self.address.to_string(), cause.clone());
        }
        unreachable(&self.address, error)
    }
}

/// A reader's runtime has a copy of the socket, which must not keep the connection open.
impl Drop for Socket {
    fn drop(&mut self) {
        _ = self.stream.shutdown(Shutdown::Both);
    }
}

/// Gives the number of bytes that fitted.
fn write(mut stream: &Stream, bytes: &[u8]) -> io::Result<usize> {
    match stream.write(bytes) {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(0)
        }
        // The bytes are lost, and later replies must not be taken for theirs.
        result => result.inspect_err(|_| _ = stream.shutdown(Shutdown::Both)),
    }
}

fn hung_up() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "the server closed the connection")
}

pub(super) fn unreachable(address: &Address, error: io::Error) -> Error {
    Error::unavailable(format!("cannot reach Redis at {address}: {error}")).with_source(error)
}
