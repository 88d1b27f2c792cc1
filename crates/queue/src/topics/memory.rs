//! Noticing that a restart has emptied a memory topic.
//!
//! A restart removes a memory stream from a single server, and the next use of the topic makes a
//! new incarnation. A cluster instead brings the stream back empty and counts from 1 again, beneath
//! groups that start higher and under ids and tokens that were already given out. So a memory
//! stream's first sequence is used up when it is made, and a receipt for it reveals such a stream.

use buslane_bus::wire::jetstream::ErrorCode;
use buslane_bus::{Outgoing, Purge};
use bytes::Bytes;

use super::Topic;
use crate::error::{Result, if_present};
use crate::{Queue, Storage};

impl Queue {
    pub(crate) async fn use_up_first_sequence(&self, topic: &Topic) -> Result<()> {
        let (jetstream, stream) = (self.jetstream(), &topic.stream);
        let marker = Outgoing::new(topic.space.subject("birth")?, Bytes::new());
        let receipt = jetstream.publish(stream, marker).await?;
        let marker = Purge::Before(receipt.seq + 1);
        jetstream.purge(stream, None, marker).await?;
        Ok(())
    }

    /// Deletes a memory stream that has begun again, and reports it missing. `lowest` is the least
    /// sequence among some receipts.
    pub(crate) async fn check_continuity(&self, topic: &Topic, lowest: Option<u64>) -> Result<()> {
        if topic.record.storage == Storage::Memory && lowest == Some(1) {
            if_present(Box::pin(self.jetstream().delete_stream(&topic.stream)).await)?;
            return Err(buslane_bus::Error::from(ErrorCode::STREAM_NOT_FOUND).into());
        }
        Ok(())
    }
}
