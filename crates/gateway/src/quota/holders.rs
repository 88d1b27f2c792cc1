//! What holds the most of each size quota, so that a refusal can say what to free.

use std::collections::HashMap;
use std::fmt;

use buslane_bus::link::ClientStream;
use buslane_bus::{BucketName, Holding, HoldingKind, Org, StreamName};
use buslane_queue::{Queue, TopicName};
use tokio::sync::OnceCell;

use super::Quota;

const HOLDERS_PER_QUOTA: usize = 3;

/// A stream, bucket or topic, and how much of a quota it holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// `stream`, `bucket`, `object store` or `topic`.
    pub kind: &'static str,
    /// What the org calls it.
    pub name: String,
    /// As of the last measurement.
    pub bytes: u64,
}

impl fmt::Display for Holder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{} {} ({} bytes)",
            self.kind, self.name, self.bytes
        )
    }
}

/// The largest holders that one measurement met.
#[derive(Default)]
pub(super) struct Largest {
    /// Largest first.
    shares: Vec<Share>,
    /// A topic's stream does not bear its name, which is looked up only for a refusal.
    topics: OnceCell<HashMap<StreamName, TopicName>>,
}

struct Share {
    quota: Quota,
    bytes: u64,
    kind: HoldingKind,
    stream: StreamName,
}

impl Largest {
    pub(super) fn add(&mut self, quota: Quota, bytes: u64, holding: &Holding) {
        let is_named = holding.kind != HoldingKind::QueueSpace || Queue::is_topic(holding);
        let larger = self.of(quota).filter(|share| share.bytes >= bytes);
        if bytes == 0 || !is_named || larger.count() == HOLDERS_PER_QUOTA {
            return;
        }
        let place = self.shares.partition_point(|share| share.bytes >= bytes);
        let share = Share {
            quota,
            bytes,
            kind: holding.kind,
            stream: holding.stream.clone(),
        };
        self.shares.insert(place, share);
        let mut count = 0;
        self.shares.retain(|share| {
            count += usize::from(share.quota == quota);
            share.quota != quota || count <= HOLDERS_PER_QUOTA
        });
    }

    fn of(&self, quota: Quota) -> impl Iterator<Item = &Share> {
        self.shares.iter().filter(move |share| share.quota == quota)
    }

    /// Leaves out what it cannot name, such as a topic that has been deleted since.
    pub(super) async fn holders(&self, queue: &Queue, org: &Org, quota: Quota) -> Vec<Holder> {
        let look_up = || async {
            let is_topic = |share: &&Share| share.kind == HoldingKind::QueueSpace;
            let streams = self.shares.iter().filter(is_topic);
            let streams = streams.map(|share| share.stream.clone()).collect();
            (queue.topics_of_streams(org, streams).await).unwrap_or_default()
        };
        let topics = self.topics.get_or_init(look_up).await;
        let named = |share: &Share| {
            let (kind, name) = name_of(org, share.kind, &share.stream, topics)?;
            let bytes = share.bytes;
            Some(Holder { kind, name, bytes })
        };
        self.of(quota).filter_map(named).collect()
    }
}

/// What kind of thing a stream is to its org, and what that calls it.
pub(crate) fn name_of(
    org: &Org,
    kind: HoldingKind,
    stream: &StreamName,
    topics: &HashMap<StreamName, TopicName>,
) -> Option<(&'static str, String)> {
    let physical = stream.as_str();
    Some(match kind {
        HoldingKind::Stream => ("stream", StreamName::local(org, physical)?),
        HoldingKind::Bucket => ("bucket", BucketName::local(org, physical)?),
        HoldingKind::ObjectStore => {
            let store = ClientStream::of_physical(org, physical)?;
            ("object store", store.bare_name().to_owned())
        }
        _ => ("topic", topics.get(stream)?.to_string()),
    })
}
