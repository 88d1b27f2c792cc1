//! Finding a message without reading its payload.

use buslane_wire::Timestamp;

use super::{Get, JetStream};
use crate::{Error, StreamName};

/// Where a message lies, and when it was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// Its place in the stream.
    pub sequence: u64,
    /// When it was stored.
    pub time: Timestamp,
}

impl JetStream {
    /// Like [`Self::get`], for a caller that needs only the message's sequence and time.
    pub async fn peek(
        &self,
        stream: &StreamName,
        which: Get<'_>,
    ) -> Result<Option<Metadata>, Error> {
        Ok(self.get(stream, which).await?.map(|message| Metadata {
            sequence: message.seq,
            time: message.time,
        }))
    }
}
