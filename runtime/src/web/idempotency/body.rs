//! Reads a body into memory, up to a limit.

use bytes::{Bytes, BytesMut};
use futures_util::{Stream, StreamExt, stream};

/// The start of a body that could not be read whole.
pub(super) struct Partial<X> {
    read: Bytes,
    /// What came in place of more data, such as an error. `None` if the limit was passed.
    pub(super) interruption: Option<X>,
}

pub(super) async fn read<X>(
    chunks: &mut (impl Stream<Item = Result<Bytes, X>> + Unpin),
    limit: usize,
) -> Result<Bytes, Partial<X>> {
    let mut read = BytesMut::new();
    let interruption = loop {
        match chunks.next().await {
            None => return Ok(read.freeze()),
            Some(Ok(chunk)) => read.extend_from_slice(&chunk),
            Some(Err(interruption)) => break Some(interruption),
        }
        if read.len() > limit {
            break None;
        }
    };
    Err(Partial {
        read: read.freeze(),
        interruption,
    })
}

impl<X> Partial<X> {
    /// The whole body again, as if none of it had been read.
    pub(super) fn followed_by(
        self,
        rest: impl Stream<Item = Result<Bytes, X>>,
    ) -> impl Stream<Item = Result<Bytes, X>> {
        // To actix, an empty chunk is the end.
        let read = (!self.read.is_empty()).then_some(Ok(self.read));
        stream::iter([read, self.interruption.map(Err)].into_iter().flatten()).chain(rest)
    }
}
