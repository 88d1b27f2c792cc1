//! Finding which of a consumer's messages are unsettled, on nats-server.
//!
//! It tells only how many there are, and a cluster's snapshot leaves them out. But it announces a
//! nak only for a message that is unsettled. So each candidate gets one, with a whole ack wait as its
//! delay, which takes no message from its holder.

use std::collections::BTreeSet;
use std::time::Duration;

use buslane_node::transfer::{Progress, Unsettled};
use buslane_wire::Timestamp;
use buslane_wire::jetstream::{AckVerb, ConsumerInfo};
use serde::Deserialize;
use tokio::time::timeout;

use crate::jetstream::JetStream;
use crate::{AckAddress, ConsumerName, Error, Filter, StreamName, Subscription};

/// From each end of the candidates, near which most unsettled messages lie.
const NAKS_PER_STEP: usize = 256;
/// How long the last announcements may take.
const ANNOUNCEMENT_WAIT: Duration = Duration::from_secs(2);
const ATTEMPTS: usize = 3;

impl JetStream {
    pub(super) async fn progress_on_nats(
        &self,
        stream: &StreamName,
        listed: &ConsumerInfo,
    ) -> Result<Progress, Error> {
        let name = ConsumerName::new(&listed.name)?;
        let (mut info, mut attempts) = (listed.clone(), 0);
        let found = loop {
            let found = self.find_unsettled((stream, &name), &info).await?;
            if found.len() as u64 >= info.num_ack_pending {
                break found;
            }
            // Acks that came meanwhile explain a shortfall. Otherwise an announcement was missed.
            let later = self.consumer_info(stream, &name).await?;
            if (later.num_ack_pending, later.delivered.consumer_seq)
                != (info.num_ack_pending, info.delivered.consumer_seq)
            {
                break found;
            }
            (info, attempts) = (later, attempts + 1);
            if attempts == ATTEMPTS {
                let text = format!("the unsettled messages of {name} cannot be listed");
                return Err(Error::unavailable(text));
            }
        };
        let now = Timestamp::from(self.now()).unix_nanoseconds();
        let deadline = Timestamp::from_unix_nanoseconds(now.saturating_add(info.config.ack_wait.0));
        let (delivered, floor) = (info.delivered, info.ack_floor);
        let describe = |(first_delivery, sequence)| Unsettled {
            sequence,
            first_delivery,
            deliveries: 1,
            deadline: Some(deadline),
        };
        Ok(Progress {
            delivered: (delivered.consumer_seq, delivered.stream_seq),
            ack_floor: (floor.consumer_seq, floor.stream_seq),
            selection_end: 0,
            unsettled: (floor.consumer_seq + 1..)
                .zip(found)
                .map(describe)
                .collect(),
        })
    }

    async fn find_unsettled(
        &self,
        (stream, name): (&StreamName, &ConsumerName),
        info: &ConsumerInfo,
    ) -> Result<BTreeSet<u64>, Error> {
        let (mut found, wanted) = (BTreeSet::new(), info.num_ack_pending as usize);
        if wanted == 0 {
            return Ok(found);
        }
        let mut announced = (self.bus.subscribe(&Filter::of_naks(stream, name), None)).await?;
        // This round trip also gives the subscription time to reach the consumer's server.
        let first = self.stream_info(stream).await?.state.first_seq;
        let mut candidates = first.max(info.ack_floor.stream_seq + 1)..=info.delivered.stream_seq;
        let address =
            |sequence| AckAddress::new(stream, name, 1, sequence, info.delivered.consumer_seq);
        while found.len() < wanted && !candidates.is_empty() {
            let mut step = Vec::from_iter(candidates.by_ref().take(NAKS_PER_STEP).map(address));
            step.extend(candidates.by_ref().rev().take(NAKS_PER_STEP).map(address));
            let answers = self
                .ack_batch(&step, AckVerb::Nak(info.config.ack_wait))
                .await;
            answers.into_iter().collect::<Result<(), _>>()?;
            receive(&mut announced, &mut found, wanted, Duration::ZERO).await;
        }
        receive(&mut announced, &mut found, wanted, ANNOUNCEMENT_WAIT).await;
        found.retain(|sequence| *sequence <= info.delivered.stream_seq);
        Ok(found)
    }
}

/// Adds what is announced, until `found` has `wanted` or nothing comes within `wait`.
async fn receive(
    from: &mut Subscription,
    found: &mut BTreeSet<u64>,
    wanted: usize,
    wait: Duration,
) {
    #[derive(Deserialize)]
    struct Nak {
        stream_seq: u64,
    }
    while found.len() < wanted
        && let Ok(Some(message)) = timeout(wait, from.recv()).await
    {
        let nak = serde_json::from_slice::<Nak>(&message.payload);
        found.extend(nak.ok().map(|nak| nak.stream_seq));
    }
}
