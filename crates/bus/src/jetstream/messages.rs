//! Writing, reading and deleting the messages of a stream.

use buslane_node::Error as NodeError;
use buslane_node::extension::ReadRequest;
use buslane_wire::Headers;
use buslane_wire::headers::name::{EXPECTED_LAST_MESSAGE_ID, EXPECTED_LAST_SEQUENCE, MESSAGE_ID};
use buslane_wire::jetstream::{DeleteMessageRequest, ErrorCode, GetRequest, PubAck, StoredMessage};
use tokio::time::{Instant, timeout_at};

use super::{JetStream, by, pipeline};
use crate::port::{ELECTION_BACKOFF, TIMEOUT, is_transient, no_answer, translate};
use crate::{Error, Filter, Outgoing, StreamName};

/// Which message to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Get<'a> {
    /// The one with this sequence.
    Sequence(u64),
    /// The newest match.
    Last(&'a Filter),
    /// The first match at or after this sequence.
    Next(&'a Filter, u64),
}

impl Get<'_> {
    pub(super) fn request(self) -> GetRequest {
        let mut body = GetRequest::default();
        match self {
            Self::Sequence(sequence) => body.seq = sequence,
            Self::Last(filter) => body.last_by_subj = filter.to_string(),
            Self::Next(filter, from) => (body.next_by_subj, body.seq) = (filter.to_string(), from),
        }
        body
    }
}

impl JetStream {
    /// Stores a message in `stream`, which must capture its subject.
    pub async fn publish(&self, stream: &StreamName, message: Outgoing) -> Result<PubAck, Error> {
        let mut outcomes = self.publish_batch(stream, vec![message]).await;
        outcomes.pop().unwrap_or_else(|| Err(no_answer()))
    }

    /// Stores messages without waiting between them. Each succeeds or fails alone, and those that
    /// are stored keep their order.
    pub async fn publish_batch(
        &self,
        stream: &StreamName,
        messages: Vec<Outgoing>,
    ) -> Vec<Result<PubAck, Error>> {
        let mut outcomes = self.append_all(stream, &messages).await;
        let is_refused = |outcome: &Result<PubAck, Error>| {
            (outcome.as_ref()).is_err_and(|error| self.may_use_reserve(error))
        };
        if outcomes.iter().any(is_refused) {
            let (slots, marked): (Vec<_>, Vec<_>) = (outcomes.iter_mut().zip(messages))
                .filter(|(outcome, _)| is_refused(outcome))
                .map(|(slot, message)| (slot, Outgoing(self.mark_for_reserve(message.0))))
                .unzip();
            let retried = Box::pin(self.append_all(stream, &marked)).await;
            for (slot, outcome) in slots.into_iter().zip(retried) {
                *slot = outcome;
            }
        }
        outcomes
    }

    async fn append_all(
        &self,
        stream: &StreamName,
        messages: &[Outgoing],
    ) -> Vec<Result<PubAck, Error>> {
        let deadline = Instant::now() + TIMEOUT;
        let mut backoff = ELECTION_BACKOFF;
        let mut settled = Vec::with_capacity(messages.len());
        loop {
            let outcomes = (self.append_once(stream, &messages[settled.len()..], deadline)).await;
            // Only a tail that was refused unprocessed can be resent without reordering.
            let is_untouched = |outcome: &Result<Option<PubAck>, Error>| match outcome {
                Ok(receipt) => receipt.is_none(),
                Err(error) => is_transient(error),
            };
            let last_touched = outcomes.iter().rposition(|outcome| !is_untouched(outcome));
            let touched = last_touched.map_or(0, |index| index + 1);
            settled.extend(outcomes.into_iter().take(touched).map(|outcome| {
                outcome?.ok_or_else(|| Error::unavailable("the stream did not take the message"))
            }));
            if settled.len() == messages.len() {
                return settled;
            }
            let stream_exists = by(deadline, async {
                self.stream_info(stream).await?;
                backoff.wait().await;
                Ok(())
            });
            if let Err(error) = Box::pin(stream_exists).await {
                settled.resize(messages.len(), Err(error));
                return settled;
            }
        }
    }

    async fn append_once(
        &self,
        stream: &StreamName,
        messages: &[Outgoing],
        deadline: Instant,
    ) -> Vec<Result<Option<PubAck>, Error>> {
        if let Some(node) = self.bus.node() {
            let borrowed = Vec::from_iter(messages.iter().map(|one| one.0.borrowed()));
            match timeout_at(deadline, node.store_all(&borrowed)).await {
                Ok(Ok(each)) => {
                    return each.into_iter().map(|one| one.map_err(translate)).collect();
                }
                // Nothing was sent, and the message at fault must fail alone.
                Ok(Err(NodeError::TooLarge | NodeError::InvalidSubject)) => {}
                Ok(Err(error)) => return vec![Err(translate(error)); messages.len()],
                Err(_) => return vec![Err(no_answer()); messages.len()],
            }
        }
        let append = |message: &Outgoing| self.bus.append(stream, message.0.clone());
        Box::pin(pipeline(deadline, messages.iter().map(append).collect())).await
    }

    /// Makes headers safe to send to `stream`, if they hold `Nats-Expected-Last-Msg-Id`.
    ///
    /// nats-server 2.15 checks that header after replication, and takes a mismatch for a failed
    /// write: the stream then accepts nothing more. So for a replicated stream the id is compared
    /// here, and the header is replaced by the sequence at which it held. A last message that has
    /// been removed has no id to compare, which counts as a mismatch.
    pub async fn defuse_expectations(
        &self,
        stream: &StreamName,
        headers: Headers,
    ) -> Result<Headers, Error> {
        let Some(expected) = headers.get(EXPECTED_LAST_MESSAGE_ID).map(str::trim_ascii) else {
            return Ok(headers);
        };
        let info = self.stream_info(stream).await?;
        if info.config.num_replicas <= 1 {
            return Ok(headers);
        }
        let last = self.get(stream, Get::Sequence(info.state.last_seq)).await?;
        let last = last.map(|message| message.headers()).unwrap_or_default();
        if last.get(MESSAGE_ID).map(str::trim_ascii) != Some(expected) {
            return Err(ErrorCode::WRONG_LAST_MESSAGE_ID.into());
        }
        let sequence = info.state.last_seq.to_string();
        if headers
            .get(EXPECTED_LAST_SEQUENCE)
            .is_some_and(|given| given != sequence)
        {
            let text = format!("wrong last sequence: {sequence}");
            return Err(ErrorCode::WRONG_LAST_SEQUENCE.because(text).into());
        }
        let replaced = [EXPECTED_LAST_MESSAGE_ID, EXPECTED_LAST_SEQUENCE].map(str::as_bytes);
        let mut kept = Vec::new();
        headers
            .block()
            .filter_into(&mut kept, |name| replaced.contains(&name));
        let condition = [(EXPECTED_LAST_SEQUENCE, sequence)];
        Headers::from_raw(kept.into())
            .extended(condition)
            .map_err(Error::unavailable)
    }

    /// Reads one message from the stream's leader. It moves no consumer.
    pub async fn get(
        &self,
        stream: &StreamName,
        which: Get<'_>,
    ) -> Result<Option<StoredMessage>, Error> {
        if which == Get::Sequence(0) {
            return self.stream_info(stream).await.map(|_| None);
        } else if self.bus.nats_hints().is_none() {
            return self.get_from_node(stream, which, false).await;
        }
        match self.find_message(stream, &which.request()).await {
            Ok(found) => Ok(Some(found)),
            Err(error) if error.code() == Some(ErrorCode::MESSAGE_NOT_FOUND) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn get_from_node(
        &self,
        stream: &StreamName,
        which: Get<'_>,
        metadata_only: bool,
    ) -> Result<Option<StoredMessage>, Error> {
        let mut request = ReadRequest::new(which.request());
        request.metadata_only = metadata_only;
        // As a batch, a long search is made in steps.
        request.get.batch = matches!(which, Get::Next(..)).into();
        loop {
            let mut reply = self.read_from_node(stream, &request).await?;
            match (reply.messages.pop(), reply.continue_from) {
                (None, Some(from)) => request.get.seq = from,
                (found, _) => return Ok(found),
            }
        }
    }

    /// Removes one message and leaves a gap. A missing one is `MESSAGE_NOT_FOUND`.
    pub async fn delete_message(&self, stream: &StreamName, sequence: u64) -> Result<(), Error> {
        let body = DeleteMessageRequest {
            seq: sequence,
            no_erase: true,
        };
        let Err(error) = self.remove_message(stream, body).await else {
            return Ok(());
        };
        // One code stands for every failure, and its text differs between servers.
        let is_missing = match error.code() {
            Some(ErrorCode::SEQUENCE_NOT_FOUND) => true,
            Some(ErrorCode::MESSAGE_DELETE) => {
                (self.peek(stream, Get::Sequence(sequence)).await?).is_none()
            }
            _ => false,
        };
        Err(if is_missing {
            ErrorCode::MESSAGE_NOT_FOUND.into()
        } else {
            error
        })
    }
}
