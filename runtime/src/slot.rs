//! Cluster slots, and the names of helper keys, which must share their lock's slot.

use std::sync::LazyLock;

use crc16::{State, XMODEM};

pub(crate) const SLOTS: u16 = 16384;
const MARK: &str = "~fnlock:";
const TAIL: usize = 4;

/// The keys that are kept beside a lock.
#[derive(Clone, Copy)]
pub(crate) enum Helper {
    Queue,
    Fence,
}

/// For each slot, the first four lower-case letters that hash to it.
static TAILS: LazyLock<Vec<[u8; TAIL]>> = LazyLock::new(|| {
    // The hash of four letters is that of the first two XOR that of the last two. Hashing all
    // 456,976 tails would stall the engine's thread in a debug build.
    let pairs: Vec<_> = (b'a'..=b'z')
        .flat_map(|a| (b'a'..=b'z').map(move |b| (a, b, hash(&[a, b, 0, 0]), hash(&[a, b]))))
        .collect();
    let mut tails = vec![[0; TAIL]; usize::from(SLOTS)];
    let mut missing = SLOTS;
    for &(a, b, front, _) in &pairs {
        for &(c, d, _, back) in &pairs {
            let tail = &mut tails[usize::from(front ^ back)];
            if tail[0] == 0 {
                *tail = [a, b, c, d];
                missing -= 1;
            }
        }
        if missing == 0 {
            break;
        }
    }
    tails
});

fn hash(bytes: &[u8]) -> u16 {
    State::<XMODEM>::calculate(bytes) % SLOTS
}

fn hash_tag(key: &str) -> Option<&str> {
    let (tag, _) = key.split_once('{')?.1.split_once('}')?;
    (!tag.is_empty()).then_some(tag)
}

pub(crate) fn slot(key: &str) -> u16 {
    hash(hash_tag(key).unwrap_or(key).as_bytes())
}

/// Writes `<key>~fnlock:<kind>:<four letters>` over `name`.
///
/// Wrapping the key in braces would fail for keys that have braces of their own, and would move
/// the helper out from under the user's prefix. Instead the letters steer the hash: this CRC is
/// linear, so the ending that is needed is the one whose own hash makes up the difference.
pub(crate) fn helper(key: &str, kind: Helper, name: &mut Vec<u8>) {
    name.clear();
    name.extend(key.as_bytes());
    name.extend(MARK.as_bytes());
    name.extend(match kind {
        Helper::Queue => b"w:",
        Helper::Fence => b"f:",
    });
    let tail_start = name.len();
    name.extend([0; TAIL]);
    let difference = match hash_tag(key) {
        Some(_) => 0,
        None => {
            let mut state = State::<XMODEM>::new();
            state.update(key.as_bytes());
            let own = state.get();
            state.update(&name[key.len()..]);
            (own ^ state.get()) % SLOTS
        }
    };
    name[tail_start..].copy_from_slice(&TAILS[usize::from(difference)]);
}

/// `stem` with an ending that puts it in `slot`, unless it has a hash tag.
pub(crate) fn key_in(slot: u16, stem: &str) -> String {
    let difference = (slot ^ hash(&[stem.as_bytes(), &[0; TAIL]].concat())) % SLOTS;
    let tail = TAILS[usize::from(difference)].map(char::from);
    stem.chars().chain(tail).collect()
}

/// `q` is the queue of format 1, which a process of that format may still keep.
pub(crate) fn is_helper(key: &str) -> bool {
    match key.as_bytes() {
        [rest @ .., b'w' | b'q' | b'f', b':', _, _, _, _] => rest.ends_with(MARK.as_bytes()),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_has_a_tail() {
        for (slot, tail) in TAILS.iter().enumerate() {
            assert!(tail.iter().all(u8::is_ascii_lowercase), "slot {slot}");
        }
    }

    #[test]
    fn a_helper_shares_the_slot_of_any_key() {
        assert_eq!(slot("123456789"), 0x31C3);
        let mut name = Vec::new();
        for shape in [
            "#", "{#}a", "a{#", "#}", "{}#", "}#{", "{{#}}", "{}{#}", "é#",
        ] {
            for number in 0..500 {
                let key = shape.replace('#', &number.to_string());
                for kind in [Helper::Queue, Helper::Fence] {
                    helper(&key, kind, &mut name);
                    let name = str::from_utf8(&name).unwrap();
                    assert_eq!(slot(name), slot(&key), "{name}");
                    assert!(name.starts_with(&key) && is_helper(name) && !is_helper(&key));
                }
            }
        }
    }
}
