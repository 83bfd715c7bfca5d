//! A response in the form of neither framework: what a record keeps, and what the layer answers.

use bytes::Bytes;
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Cookies belong to the first client's session, and the rest to its connection.
const NEVER_KEPT: [&str; 11] = [
    "set-cookie",
    "set-cookie2",
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub(super) struct Message {
    pub(super) status: u16,
    /// Names are in lower case.
    pub(super) headers: Vec<(Bytes, Bytes)>,
    /// `None` if it cannot be kept.
    pub(super) body: Option<Bytes>,
}

impl Message {
    /// What may be replayed of a response's head.
    pub(super) fn head<'a>(
        status: u16,
        headers: impl Iterator<Item = (&'a str, &'a [u8])>,
    ) -> Self {
        let (mut kept, mut hop_by_hop) = (Vec::new(), Vec::new());
        for (name, value) in headers {
            if name == "connection" {
                hop_by_hop.extend(value.split(|byte| *byte == b',').map(<[u8]>::trim_ascii));
            } else if !NEVER_KEPT.contains(&name) {
                let [name, value] = [name.as_bytes(), value].map(Bytes::copy_from_slice);
                kept.push((name, value));
            }
        }
        kept.retain(|(name, _)| !hop_by_hop.iter().any(|hop| hop.eq_ignore_ascii_case(name)));
        Self {
            status,
            headers: kept,
            body: None,
        }
    }

    /// Whether the body is events, which must reach the client as they happen.
    pub(super) fn is_event_stream(&self) -> bool {
        let mut headers = self.headers.iter();
        headers
            .any(|(name, value)| name == "content-type" && value.starts_with(b"text/event-stream"))
    }

    pub(super) fn with_header(mut self, name: &'static str, value: &'static str) -> Self {
        self.headers.retain(|(other, _)| other != name);
        self.headers.push((name.into(), value.into()));
        self
    }
}

/// A failure here still leaves a record, so the request does not run again.
impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Some(body) = &self.body else {
            return Err(S::Error::custom(
                "the response's body is over `max_result_size`, is an event stream, has trailers \
                 or broke off",
            ));
        };
        (self.status, &self.headers, body).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (status, headers, body) = Deserialize::deserialize(deserializer)?;
        Ok(Self {
            status,
            headers,
            body: Some(body),
        })
    }
}
