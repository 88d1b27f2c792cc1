//! Writing a stream to nats-server, as a restore. No other request can set a sequence, a time or a
//! consumer's unsettled messages.
//!
//! The server gives up after five seconds without a chunk, and then deletes what it has. It answers
//! the last chunk before the other replicas have caught up, and before the consumers have leaders.

use std::time::Duration;

use buslane_wire::Message;
use buslane_wire::jetstream::{ErrorCode, StoredMessage};
use bytes::Bytes;
use futures_util::{StreamExt as _, TryStreamExt as _, stream};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::StreamImage;
use super::snapshot::{self, Snapshot};
use crate::jetstream::{JetStream, api_request, bare_request, by, parse_json};
use crate::{Backoff, Error, StreamName};

const CHUNK_BYTES: usize = 256 << 10;
/// For a cluster that is busy with many new streams. Replicas get it anew whenever they advance.
const TIMEOUT: Duration = Duration::from_secs(20);
const POLL: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(500));
/// A replica whose first request for a restored stream went unheard repeats it after five seconds.
/// Until then the leader shows it as current.
const CATCH_UP_START: Duration = Duration::from_secs(6);
const CATCH_UP_ROUNDS: usize = 10;
const INFOS_AT_ONCE: usize = 16;
const LEAST_VERSION: (u32, u32) = (2, 15);

pub(super) fn check_version(version: &str) -> Result<(), Error> {
    let mut numbers = version.split('.').map(|part| part.parse().unwrap_or(0));
    if numbers.next().zip(numbers.next()) >= Some(LEAST_VERSION) {
        return Ok(());
    }
    let text =
        format!("nats-server {version} cannot be given whole streams; it takes 2.15 or later");
    Err(ErrorCode::BAD_REQUEST.because(text).into())
}

pub(super) struct Upload {
    subject: String,
    snapshot: Snapshot,
}

impl Upload {
    pub(super) async fn begin(jetstream: &JetStream, image: &StreamImage) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Begun {
            deliver_subject: String,
        }
        let snapshot = Snapshot::begin(image).map_err(Error::unavailable)?;
        let config = jetstream.config_to_create(image);
        let body = json!({"config": config, "state": snapshot::state(image)});
        let request = api_request(format_args!("STREAM.RESTORE.{}", config.name), &body)?;
        let answer = jetstream.call_until_answered(request, TIMEOUT, parse_json::<Begun>);
        let subject = by(Instant::now() + TIMEOUT, answer).await?.deliver_subject;
        Ok(Self { subject, snapshot })
    }

    pub(super) async fn write(
        &mut self,
        jetstream: &JetStream,
        messages: &[StoredMessage],
    ) -> Result<(), Error> {
        let added = (messages.iter()).try_for_each(|one| self.snapshot.add_message(one));
        added.map_err(Error::unavailable)?;
        self.flush(jetstream).await
    }

    pub(super) async fn finish(
        mut self,
        jetstream: &JetStream,
        image: &StreamImage,
    ) -> Result<(), Error> {
        self.snapshot.end().map_err(Error::unavailable)?;
        self.flush(jetstream).await?;
        self.send(jetstream, Bytes::new()).await?;
        let stream = &image.config.name;
        jetstream
            .await_replicas(&format!("STREAM.INFO.{stream}"))
            .await?;
        for consumer in image.consumers.iter().map(|one| &one.config) {
            // Any other may have expired by now.
            if !consumer.durable_name.is_empty() && consumer.inactive_threshold.is_zero() {
                let operation = format!("CONSUMER.INFO.{stream}.{}", consumer.name);
                jetstream.await_replicas(&operation).await?;
            }
        }
        Ok(())
    }

    async fn flush(&mut self, jetstream: &JetStream) -> Result<(), Error> {
        let mut bytes = Bytes::from(self.snapshot.take().map_err(Error::unavailable)?);
        let most = CHUNK_BYTES.min(jetstream.bus.max_payload());
        while !bytes.is_empty() {
            self.send(jetstream, bytes.split_to(most.min(bytes.len())))
                .await?;
        }
        Ok(())
    }

    /// An empty chunk is the last.
    async fn send(&self, jetstream: &JetStream, chunk: Bytes) -> Result<(), Error> {
        let (deadline, mut backoff) = (Instant::now() + Duration::from_secs(3), POLL);
        loop {
            let request = Message::new(&self.subject, chunk.clone());
            let answer = async { jetstream.bus.call(request).await?.await };
            match by(Instant::now() + TIMEOUT, answer).await {
                Err(Error::Unavailable(_)) if chunk.is_empty() => {
                    return Err(Error::unavailable("the end of a restore got no answer"));
                }
                Ok(reply) if reply.payload.is_empty() => return Ok(()),
                Ok(reply) => return parse_json::<IgnoredAny>(&reply.payload).map(drop),
                // The answer that named the subject can overtake the subscription to it.
                Err(Error::NoResponders) if Instant::now() < deadline => backoff.wait().await,
                Err(error) => return Err(error),
            }
        }
    }
}

/// What the info of a stream or a consumer says about its servers.
#[derive(Deserialize)]
struct Replicated {
    cluster: Option<Peers>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Peers {
    leader: String,
    replicas: Vec<Replica>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Replica {
    current: bool,
    lag: u64,
}

impl JetStream {
    /// Call it after the last restore. It returns once every replica has each of the streams.
    #[doc(hidden)]
    pub async fn await_restored(&self, streams: &[StreamName]) -> Result<(), Error> {
        if self.bus.is_node() || self.bus.replicas() == 1 {
            return Ok(());
        }
        // A server catches up with only some streams at once, so one that lagged may have hidden more.
        for _ in 0..CATCH_UP_ROUNDS {
            sleep(CATCH_UP_START).await;
            let wait = async |stream| self.await_replicas(&format!("STREAM.INFO.{stream}")).await;
            let waits = stream::iter(streams)
                .map(wait)
                .buffer_unordered(INFOS_AT_ONCE);
            if !waits.try_collect::<Vec<_>>().await?.contains(&true) {
                return Ok(());
            }
        }
        Err(Error::unavailable("the replicas do not catch up"))
    }

    /// Waits until the info that `operation` gives has a leader, and no replica that is behind.
    /// Returns whether one lacked messages.
    async fn await_replicas(&self, operation: &str) -> Result<bool, Error> {
        let (mut deadline, mut least_lag, mut backoff) = (Instant::now() + TIMEOUT, u64::MAX, POLL);
        loop {
            let request = bare_request(format_args!("{operation}"));
            let info = self.call(request, Duration::from_secs(1), parse_json::<Replicated>);
            let failure = match info.await.map(|info| info.cluster) {
                Ok(None) => return Ok(false),
                Ok(Some(Peers { leader, replicas })) => {
                    let lag = replicas.iter().map(|one| one.lag).sum();
                    if !leader.is_empty() && lag == 0 && replicas.iter().all(|one| one.current) {
                        return Ok(least_lag < u64::MAX);
                    } else if (1..least_lag).contains(&lag) {
                        (deadline, least_lag) = (Instant::now() + TIMEOUT, lag);
                    }
                    Error::unavailable("a replica does not catch up")
                }
                Err(error) => error,
            };
            if Instant::now() >= deadline {
                return Err(failure);
            }
            sleep(backoff.next_delay()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_before_2_15_is_refused() {
        let versions = ["2.9.25", "2.14.3", "2.15.0-RC.1", "2.100.0", "3.0.0", ""];
        let accepted = versions.map(|version| check_version(version).is_ok());
        assert_eq!(accepted, [false, false, true, true, true, false]);
    }
}
