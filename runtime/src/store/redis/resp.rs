//! Commands to bytes, and bytes to replies, in RESP2.
//!
//! The `redis` crate's parser either owns the socket or cannot say where a reply ends, and its
//! commands take several allocations each.

use core::fmt::NumBuffer;

use redis::Value;

/// Redis's own limit on a value, with room to spare.
const LONGEST_STRING: usize = 1 << 30;
const LONGEST_LINE: usize = 1 << 16;
const DEEPEST: u8 = 8;

/// Appends commands to a buffer, and counts them.
pub(crate) struct Commands<'a> {
    bytes: &'a mut Vec<u8>,
    pub(crate) count: usize,
}

impl<'a> Commands<'a> {
    pub(crate) fn new(bytes: &'a mut Vec<u8>) -> Self {
        Self { bytes, count: 0 }
    }

    pub(crate) fn add(&mut self, words: &[&str]) {
        self.begin(words.len());
        for word in words {
            self.word(word);
        }
    }

    /// Starts a command. That many words must follow.
    pub(super) fn begin(&mut self, words: usize) -> &mut Self {
        self.count += 1;
        self.header(b'*', words);
        self
    }

    pub(super) fn word(&mut self, word: impl AsRef<[u8]>) -> &mut Self {
        self.joined(&[word.as_ref()])
    }

    pub(super) fn number(&mut self, number: u64) -> &mut Self {
        self.word(number.format_into(&mut NumBuffer::new()))
    }

    /// One word, from its parts.
    pub(super) fn joined(&mut self, parts: &[&[u8]]) -> &mut Self {
        self.header(b'$', parts.iter().map(|part| part.len()).sum());
        for part in parts {
            self.bytes.extend_from_slice(part);
        }
        self.bytes.extend_from_slice(b"\r\n");
        self
    }

    fn header(&mut self, kind: u8, length: usize) {
        self.bytes.push(kind);
        self.bytes
            .extend_from_slice(length.format_into(&mut NumBuffer::new()).as_bytes());
        self.bytes.extend_from_slice(b"\r\n");
    }
}

/// Why no value came of some bytes.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Unparsed {
    Incomplete,
    Garbled,
}

/// Moves the whole values at the start of `bytes` to `values`, and gives the number of bytes used.
pub(crate) fn parse(bytes: &[u8], values: &mut Vec<Value>) -> Result<usize, Unparsed> {
    let mut rest = bytes;
    loop {
        let used = bytes.len() - rest.len();
        match value(&mut rest, DEEPEST) {
            Ok(value) => values.push(value),
            Err(Unparsed::Incomplete) => return Ok(used),
            Err(garbled) => return Err(garbled),
        }
    }
}

fn value(rest: &mut &[u8], depth: u8) -> Result<Value, Unparsed> {
    let whole = *rest;
    let (&kind, line) = whole.split_first().ok_or(Unparsed::Incomplete)?;
    if !b"+-:$*".contains(&kind) {
        return Err(Unparsed::Garbled);
    }
    let Some(end) = line.array_windows().position(|pair| pair == b"\r\n") else {
        return Err(match line.len() {
            ..LONGEST_LINE => Unparsed::Incomplete,
            _ => Unparsed::Garbled,
        });
    };
    let line = &line[..end];
    *rest = &whole[end + 3..];
    let number = || -> Result<i64, _> {
        let text = str::from_utf8(line).map_err(|_| Unparsed::Garbled)?;
        text.parse().map_err(|_| Unparsed::Garbled)
    };
    match kind {
        b'+' if line == b"OK" => Ok(Value::Okay),
        b'+' | b'-' => redis::parse_redis_value(&whole[..end + 3]).map_err(|_| Unparsed::Garbled),
        b':' => number().map(Value::Int),
        _ => match (kind, usize::try_from(number()?)) {
            (_, Err(_)) => Ok(Value::Nil),
            (b'$', Ok(length @ ..LONGEST_STRING)) => {
                let text = rest.split_off(..length + 2).ok_or(Unparsed::Incomplete)?;
                Ok(Value::BulkString(text[..length].to_vec()))
            }
            (b'*', Ok(length)) if depth > 0 => {
                let items = (0..length).map(|_| value(rest, depth - 1));
                items.collect::<Result<_, _>>().map(Value::Array)
            }
            _ => Err(Unparsed::Garbled),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPLIES: [&[u8]; 8] = [
        b"+OK\r\n",
        b"+PONG\r\n",
        b"-MOVED 1 host:2\r\n",
        b":-7\r\n",
        b"$-1\r\n",
        b"$4\r\n\r\n\xff\0\r\n",
        b"*0\r\n",
        b"*2\r\n*1\r\n:1\r\n$0\r\n\r\n",
    ];

    #[test]
    fn replies_cut_anywhere_read_as_the_redis_crate_reads_them() {
        let expected = REPLIES.map(|reply| redis::parse_redis_value(reply).unwrap());
        let bytes = REPLIES.concat();
        for cut in 0..=bytes.len() {
            let mut values = Vec::new();
            let used = parse(&bytes[..cut], &mut values).unwrap();
            assert_eq!(parse(&bytes[used..], &mut values), Ok(bytes.len() - used));
            assert_eq!(values, expected);
        }
    }

    #[test]
    fn no_bytes_cause_a_panic_and_other_protocols_are_refused() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut bytes = REPLIES.concat();
            for _ in 0..3 {
                let at = rng.usize(..bytes.len());
                bytes[at] = *rng.choice(b"*$:-+9\r\n\xff").unwrap();
            }
            assert!(parse(&bytes, &mut Vec::new()).unwrap_or(0) <= bytes.len());
        }
        let nested = b"*1\r\n".repeat(100);
        for bytes in [&b"HTTP/1.1 400"[..], b"$9999999999999\r\n", &nested] {
            assert_eq!(parse(bytes, &mut Vec::new()), Err(Unparsed::Garbled));
        }
    }
}
