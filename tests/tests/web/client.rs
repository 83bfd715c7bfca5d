//! An HTTP client that sends exactly what it is told, and can hang up.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use fnlock_tests::PATIENCE;

#[derive(Clone)]
pub struct Request {
    pub address: String,
    /// The method and the target, such as `POST /pay`.
    line: String,
    headers: String,
    body: Vec<u8>,
}

impl Request {
    pub fn new(address: &str, line: &str) -> Self {
        Self {
            address: address.into(),
            line: line.into(),
            headers: String::new(),
            body: Vec::new(),
        }
    }

    pub fn header(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    pub fn key(self, key: &str) -> Self {
        self.header("Idempotency-Key", key)
    }

    pub fn body(self, body: impl AsRef<[u8]>) -> Self {
        self.header("Content-Length", body.as_ref().len()).raw(body)
    }

    /// Bytes after the head, with nothing to say how many.
    pub fn raw(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.body = bytes.as_ref().into();
        self
    }

    pub fn try_send(&self) -> io::Result<Call> {
        let mut stream = TcpStream::connect(&self.address)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let Self { line, headers, .. } = self;
        let head = format!("{line} HTTP/1.1\r\nHost: shop\r\nConnection: close\r\n{headers}\r\n");
        stream.write_all(&[head.as_bytes(), &self.body].concat())?;
        Ok(Call(stream, Vec::new()))
    }

    pub fn send(&self) -> Call {
        self.try_send().unwrap()
    }

    #[track_caller]
    pub fn expect(&self, status: u16) -> Response {
        self.send().expect(status)
    }
}

/// A connection, and what has been read from it.
pub struct Call(TcpStream, Vec<u8>);

impl Call {
    /// `None` if the connection ends before a whole response.
    pub fn response(mut self) -> Option<Response> {
        loop {
            if let Some(response) = Response::parse(&self.1) {
                return Some(response);
            }
            let mut buffer = [0; 4096];
            match self.0.read(&mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => panic!("no answer"),
                Ok(0) | Err(_) => return None,
                Ok(count) => self.1.extend(&buffer[..count]),
            }
        }
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Response {
        let response = self.response().expect("the server answers");
        assert_eq!(response.status, status, "{}", response.text());
        response
    }

    /// Reads until `text` has arrived.
    pub fn wait_for(&mut self, text: &str) {
        while split(&self.1, text.as_bytes()).is_none() {
            let mut byte = [0];
            self.0.read_exact(&mut byte).unwrap();
            self.1.extend(byte);
        }
    }

    /// Resets the connection, which both frameworks take for the client's end.
    pub fn hang_up(self) {
        _ = socket2::SockRef::from(&self.0).set_linger(Some(Duration::ZERO));
    }
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Response {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let (head, rest) = split(bytes, b"\r\n\r\n")?;
        let mut lines = str::from_utf8(head).unwrap().lines();
        let status = lines.next()?.split(' ').nth(1)?.parse().unwrap();
        let headers = lines.map(|line| line.split_once(": ").unwrap());
        let mut response = Self {
            status,
            headers: (headers.map(|(name, value)| (name.to_lowercase(), value.into()))).collect(),
            body: Vec::new(),
        };
        if status == 204 {
            return Some(response);
        }
        if let [length] = response.header("content-length")[..] {
            response.body = rest.get(..length.parse().unwrap())?.into();
        } else if response.header("transfer-encoding") == ["chunked"] {
            response.body = join_chunks(rest)?;
        }
        Some(response)
    }

    pub fn header(&self, name: &str) -> Vec<&str> {
        let named = self.headers.iter().filter(|(other, _)| other == name);
        named.map(|(_, value)| value.as_str()).collect()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    pub fn is_replay(&self) -> bool {
        self.header("idempotent-replayed") == ["true"]
    }
}

fn split<'a>(bytes: &'a [u8], at: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let index = bytes.windows(at.len()).position(|window| window == at)?;
    Some((&bytes[..index], &bytes[index + at.len()..]))
}

fn join_chunks(mut rest: &[u8]) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let (size, chunk) = split(rest, b"\r\n")?;
        let size = usize::from_str_radix(str::from_utf8(size).unwrap(), 16).unwrap();
        if size == 0 {
            return Some(body);
        }
        body.extend(chunk.get(..size)?);
        rest = chunk.get(size + 2..)?;
    }
}
