//! Publish and request, on one subject beneath the org's root.

use std::time::Duration;

use buslane_bus::wire::headers::name::MESSAGE_ID;
use buslane_bus::wire::jetstream::ErrorCode;
use buslane_bus::{Error, Outgoing, StreamName, Subject, qualify};
use bytes::Bytes;

use super::headers::{self, MAX_HEADER_BYTES, ReceivedHeaders, SentHeaders};
use crate::quota::Admitted;
use crate::quota::estimate::WriteSize;
use crate::{Action, Caller, Refusal};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a request that is under way may still take once the server begins to stop.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

/// Where a message was stored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The org's stream that stored it.
    pub stream: String,
    /// Its sequence in that stream.
    pub sequence: u64,
    /// Whether its `Nats-Msg-Id` is a repeat, so that nothing was stored.
    pub duplicate: bool,
}

/// The answer to a request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reply {
    /// Its body.
    pub payload: Bytes,
    /// The headers that a tenant may see.
    pub headers: ReceivedHeaders,
}

impl Caller {
    /// Publishes a message. If one of the org's streams captures the subject, this returns its
    /// receipt once the message is stored.
    pub async fn publish(
        &self,
        subject: &str,
        payload: Bytes,
        headers: Option<SentHeaders>,
    ) -> Result<Option<Receipt>, Refusal> {
        self.authorize(Action::Publish)?;
        let (message, _admitted) = self.admit_message(subject, payload, headers).await?;
        let stored = self.services.bus.store(message).await.map_err(not_stored)?;
        // A platform stream may capture a tenant's subject, and is not shown to the tenant.
        Ok(stored.and_then(|ack| {
            Some(Receipt {
                stream: StreamName::local(self.org(), &ack.stream)?,
                sequence: ack.seq,
                duplicate: ack.duplicate,
            })
        }))
    }

    /// Sends a request and waits for one reply: 5 s if `timeout` is zero, and 30 s at most.
    pub async fn request(
        &self,
        subject: &str,
        payload: Bytes,
        headers: Option<SentHeaders>,
        timeout: Duration,
    ) -> Result<Reply, Refusal> {
        self.authorize(Action::Publish)?;
        let (message, _admitted) = self.admit_message(subject, payload, headers).await?;
        let stopping = async {
            self.services.shutdown.cancelled().await;
            tokio::time::sleep(SHUTDOWN_GRACE).await;
        };
        let wait = reply_timeout(timeout);
        let reply = tokio::select! {
            reply = self.park(wait, self.services.bus.request(message, wait)) => reply?,
            () = stopping => return Err(Refusal::ShuttingDown),
        };
        Ok(Reply {
            headers: headers::outbound(&reply.headers),
            payload: reply.payload,
        })
    }

    /// Checks a message against the prefix, the rules and the org's quotas, in that order.
    async fn admit_message(
        &self,
        name: &str,
        payload: Bytes,
        headers: Option<SentHeaders>,
    ) -> Result<(Outgoing, Admitted<'_>), Refusal> {
        self.check_prefix(name)?;
        let subject: Subject =
            qualify(self.org(), name).map_err(|rule| Refusal::field("subject", rule))?;
        let has_id = (headers.as_ref()).is_some_and(|sent| sent.contains_key(MESSAGE_ID));
        let message = match headers {
            Some(sent) => self.with_headers(subject.clone(), payload, sent).await?,
            None => Outgoing::new(subject.clone(), payload),
        };
        if message.size() > self.services.bus.max_payload() {
            // The bus refuses it as too large, which is the better answer.
            return Ok((message, Admitted::default()));
        }
        let size = WriteSize::of_message(&subject, message.size(), has_id);
        let placement = || async {
            let stream = self.services.bus.capturing_stream(&subject).await?;
            Ok(stream.map(|stream| self.account.ledger.placement(&stream)))
        };
        Ok((message, self.admit_write(size, placement).await?))
    }

    async fn with_headers(
        &self,
        subject: Subject,
        payload: Bytes,
        sent: SentHeaders,
    ) -> Result<Outgoing, Refusal> {
        let (org, bus) = (self.org(), &self.services.bus);
        let mut headers = headers::inbound(org, sent)?;
        // Above the payload ceiling, the bus's refusal is the better answer.
        let fits = headers.block.len() + payload.len() <= bus.max_payload();
        if fits && (headers.has_id || headers.has_condition) {
            // Ids and conditions act on a whole stream, so the stream must be the org's own.
            let stream = bus.capturing_stream(&subject).await?;
            match stream.map(|stream| StreamName::local(org, &stream)) {
                Some(Some(name)) if headers.has_condition => {
                    let (jetstream, stream) = (&self.services.jetstream, qualify(org, &name)?);
                    let safe = jetstream.defuse_expectations(&stream, headers.block);
                    headers.block = safe.await?;
                }
                Some(Some(_)) | None if !headers.has_condition => {}
                _ => {
                    return Err(Refusal::ExpectationFailed(
                        "headers: Nats-* needs a stream of this org on the subject",
                    ));
                }
            }
        }
        if fits && headers.block.len() > MAX_HEADER_BYTES {
            return Err(Refusal::field("headers", "together they are above 64 KiB"));
        }
        Ok(Outgoing::new(subject, payload).with_headers(headers.block))
    }
}

/// A NATS client can make a stream or bucket that refuses messages at one of its own limits.
pub(super) fn not_stored(error: Error) -> Refusal {
    match &error {
        Error::Refused(refused)
            if refused.err_code == ErrorCode::STORE_FAILED
                && refused.description.starts_with("maximum ") =>
        {
            Refusal::Conflict("it is at one of its limits, and set to discard new messages")
        }
        _ => error.into(),
    }
}

fn reply_timeout(asked: Duration) -> Duration {
    match asked {
        Duration::ZERO => DEFAULT_TIMEOUT,
        _ => asked.min(MAX_TIMEOUT),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_has_a_default_and_a_cap() {
        let asked = [0, 1, 30_001, u64::MAX].map(Duration::from_millis);
        let waits = asked.map(|asked| reply_timeout(asked).as_millis());
        assert_eq!(waits, [5000, 1, 30_000, 30_000]);
    }
}
