//! As much of the Redis protocol as a mock needs.

use std::io::{self, BufRead};

/// One request or reply, as it was on the wire, and the bulk strings in it.
#[derive(Default)]
pub(crate) struct Frame {
    pub(crate) bytes: Vec<u8>,
    pub(crate) words: Vec<String>,
}

impl Frame {
    pub(crate) fn read(from: &mut impl BufRead) -> io::Result<Self> {
        let mut frame = Self::default();
        let mut values_left = 1;
        while values_left > 0 {
            values_left -= 1;
            let start = frame.bytes.len();
            from.read_until(b'\n', &mut frame.bytes)?;
            let [kind, header @ .., b'\r', b'\n'] = &frame.bytes[start..] else {
                return Err(io::ErrorKind::UnexpectedEof.into());
            };
            match (kind, String::from_utf8_lossy(header).parse::<usize>()) {
                (b'*', Ok(count)) => values_left += count,
                (b'$', Ok(length)) => {
                    let mut word = vec![0; length + 2];
                    from.read_exact(&mut word)?;
                    frame
                        .words
                        .push(String::from_utf8_lossy(&word[..length]).into_owned());
                    frame.bytes.extend(word);
                }
                _ => {}
            }
        }
        Ok(frame)
    }

    /// Whether this request starts with the words of `command`, such as `"CLUSTER SLOTS"`.
    pub(crate) fn is(&self, command: &str) -> bool {
        let mut words = self.words.iter();
        (command.split(' ')).all(|wanted| {
            words
                .next()
                .is_some_and(|it| it.eq_ignore_ascii_case(wanted))
        })
    }

    /// The keys that this request names.
    pub(crate) fn keys(&self) -> &[String] {
        let is_any = |commands: &str| commands.split(' ').any(|command| self.is(command));
        if is_any("EVAL EVALSHA") {
            &self.words[3..][..self.words[2].parse().expect("a number of keys")]
        } else if is_any("MGET DEL EXISTS") {
            &self.words[1..]
        } else if is_any("SET GET GETRANGE TYPE PTTL PEXPIRE HSET HGET HGETALL HLEN HDEL") {
            &self.words[1..2]
        } else {
            &[]
        }
    }
}

/// The cluster slot of `key`.
pub(crate) fn slot(key: &str) -> usize {
    let tag = key
        .split_once('{')
        .and_then(|(_, rest)| rest.split_once('}'));
    let hashed = tag.map(|(tag, _)| tag).filter(|tag| !tag.is_empty());
    let shift = |crc: u16, _| (crc << 1) ^ ((crc >> 15) * 0x1021);
    let add = |crc: u16, byte| (0..8).fold(crc ^ (u16::from(byte) << 8), shift);
    usize::from(hashed.unwrap_or(key).bytes().fold(0, add)) % 16_384
}
