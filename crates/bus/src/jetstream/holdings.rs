//! Every stream that an org has, on any surface: what quotas measure and deleting an org removes.
//!
//! The work follows the org's own streams. A buslane node lists them by the prefix of their names.
//! nats-server lists by subject, which selects all but buckets; `name_search` finds those.

use std::num::NonZeroUsize;

use buslane_node::extension::{ListReply, ListRequest, ListedStream};
use buslane_wire::Nanoseconds;
use buslane_wire::jetstream::{ConsumerInfo, StorageType, StreamInfo};
use lru::LruCache;
use parking_lot::Mutex;

use super::listing::whole;
use super::{JetStream, api_request};
use crate::names::{HoldingKind, all_buckets, all_object_stores, all_queue_spaces, holder};
use crate::{BucketName, Error, Filter, Org, StreamName, footprint, qualify};

const REMEMBERED_STREAMS: NonZeroUsize = NonZeroUsize::new(64 * 1024).expect("not zero");
const TYPICAL_SUBJECT_BYTES: u64 = 64;
/// The part of [`footprint::MEMORY_MESSAGE`] that a stream's `bytes` does not include.
const MESSAGE_OVERHEAD: u64 = footprint::MEMORY_MESSAGE - 16;
/// Guessing over a longer duplicate window would charge a busy stream for many ids that it lacks.
const LONGEST_WINDOW: Nanoseconds = Nanoseconds(120_000_000_000);

/// One of an org's streams.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Holding {
    /// The surface that it belongs to.
    pub kind: HoldingKind,
    /// Its physical name.
    pub stream: StreamName,
    /// Its config and state.
    pub info: StreamInfo,
    memory_bytes: u64,
    index_bytes: u64,
    is_reachable: bool,
}

impl Holding {
    /// False if no server of a cluster answers for the stream. Its `info` then has only its name,
    /// and its storage and sizes as this process last saw them, if it ever did.
    pub fn is_reachable(&self) -> bool {
        self.is_reachable
    }

    /// What the stream counts for against the node's memory limit: a memory stream's messages,
    /// subjects and message ids, and any stream's `mem_storage` consumers. On nats-server it is an
    /// estimate.
    pub fn memory_bytes(&self) -> u64 {
        self.memory_bytes
    }

    /// All other memory that stays resident for the stream: its config, its consumers with their
    /// unsettled deliveries, and a file stream's subjects, message ids and gaps. On nats-server it
    /// is an estimate.
    pub fn index_bytes(&self) -> u64 {
        self.index_bytes
    }

    fn new(org: &Org, info: StreamInfo, (memory_bytes, index_bytes): (u64, u64)) -> Option<Self> {
        let (kind, owner, stream) = holder(&info.config.name)?;
        (owner == *org).then_some(Self {
            kind,
            stream,
            info,
            memory_bytes,
            index_bytes,
            is_reachable: true,
        })
    }
}

/// What streams held when they were last listed, so that a server's outage frees no quota.
pub(super) struct LastSeen(Mutex<LruCache<String, Sizes>>);

#[derive(Clone, Copy)]
struct Sizes {
    storage: StorageType,
    max_bytes: i64,
    messages: u64,
    bytes: u64,
    subjects: u64,
    consumers: u64,
}

impl Default for LastSeen {
    fn default() -> Self {
        Self(Mutex::new(LruCache::sparse(REMEMBERED_STREAMS)))
    }
}

impl LastSeen {
    /// Remembers a stream's info, or makes up for its absence.
    fn update(&self, name: String, info: Option<StreamInfo>) -> StreamInfo {
        if let Some(info) = info {
            let sizes = Sizes {
                storage: info.config.storage,
                max_bytes: info.config.max_bytes,
                messages: info.state.messages,
                bytes: info.state.bytes,
                subjects: info.state.num_subjects,
                consumers: info.state.consumer_count,
            };
            self.0.lock().put(name, sizes);
            return info;
        }
        let mut info = StreamInfo::default();
        if let Some(sizes) = self.0.lock().get(&name) {
            (info.config.storage, info.config.max_bytes) = (sizes.storage, sizes.max_bytes);
            (info.state.messages, info.state.bytes) = (sizes.messages, sizes.bytes);
            (info.state.num_subjects, info.state.consumer_count) =
                (sizes.subjects, sizes.consumers);
        }
        info.config.name = name;
        info
    }
}

/// A stream's memory and index bytes, estimated from its info. That does not show message ids, so
/// each recent message is taken to have one. They are only a guess, and so always count as index,
/// whose quota is the larger.
fn estimate(info: &StreamInfo) -> (u64, u64) {
    let state = &info.state;
    // No subject is longer than its message.
    let subject_length = (state.bytes / state.messages.max(1)).min(TYPICAL_SUBJECT_BYTES);
    let subjects = state.num_subjects * (footprint::SUBJECT + subject_length);
    let ids = recent_messages(info) * footprint::MESSAGE_ID;
    let index = footprint::STREAM + state.consumer_count * footprint::CONSUMER + ids;
    match info.config.storage {
        StorageType::Memory => (
            state.bytes + state.messages * MESSAGE_OVERHEAD + subjects,
            index,
        ),
        StorageType::File => (0, index + subjects),
    }
}

/// The messages within the duplicate window, if they came at an even rate.
fn recent_messages(info: &StreamInfo) -> u64 {
    let state = &info.state;
    if state.messages == 0 || info.config.duplicate_window.is_zero() {
        return 0;
    }
    let [first, last, now] =
        [state.first_ts, state.last_ts, info.ts].map(|time| i128::from(time.unix_nanoseconds()));
    let window_start = now - i128::from(info.config.duplicate_window.min(LONGEST_WINDOW).0);
    let within = (last - window_start.max(first - 1)).max(0);
    (i128::from(state.messages) * within / (last - first + 1).max(1)) as u64
}

impl JetStream {
    /// An org's streams, buckets, object stores and queue spaces. Whose a stream is follows from its name alone.
    /// Those on a server that is down are included: see [`Holding::is_reachable`].
    pub async fn holdings(&self, org: &Org) -> Result<Vec<Holding>, Error> {
        let Some(hints) = self.bus.nats_hints() else {
            let list = |kind: HoldingKind| self.list_on_node(kind.prefix_for(org), true);
            let (streams, spaces, buckets, objects) = tokio::try_join!(
                list(HoldingKind::Stream),
                list(HoldingKind::QueueSpace),
                list(HoldingKind::Bucket),
                list(HoldingKind::ObjectStore),
            )?;
            let held = |one: ListedStream| {
                Holding::new(org, one.info, (one.memory_bytes, one.index_bytes))
            };
            let listed = streams
                .into_iter()
                .chain(spaces)
                .chain(buckets)
                .chain(objects);
            return Ok(listed.filter_map(held).collect());
        };
        let (subjects, spaces) = (qualify(org, ">")?, all_queue_spaces(Some(org)));
        let list_buckets = async |kind| {
            self.look_up_streams(self.bucket_streams(org, kind).await?)
                .await
        };
        let (streams, spaces, buckets, objects) = tokio::try_join!(
            self.list_streams(&subjects),
            self.list_streams(&spaces),
            list_buckets(HoldingKind::Bucket),
            list_buckets(HoldingKind::ObjectStore),
        )?;
        let held = |(name, info): (String, Option<StreamInfo>)| {
            let is_reachable = info.is_some();
            let info = hints.last_seen.update(name, info);
            let bytes = estimate(&info);
            Some(Holding {
                is_reachable,
                ..Holding::new(org, info, bytes)?
            })
        };
        let listed = streams
            .into_iter()
            .chain(spaces)
            .chain(buckets)
            .chain(objects);
        Ok(listed.filter_map(held).collect())
    }

    /// The holdings of every org, each with its org or scratch namespace, in no particular order.
    #[doc(hidden)]
    pub async fn all_holdings(&self, mut visit: impl FnMut(Org, Holding)) -> Result<(), Error> {
        let mut offer = |info: StreamInfo, bytes, is_reachable| {
            if let Some((_, org, _)) = holder(&info.config.name)
                && let Some(held) = Holding::new(&org, info, bytes)
            {
                visit(
                    org,
                    Holding {
                        is_reachable,
                        ..held
                    },
                );
            }
        };
        let Some(hints) = self.bus.nats_hints() else {
            use HoldingKind::{Bucket, ObjectStore, QueueSpace, Stream};
            for kind in [Stream, QueueSpace, Bucket, ObjectStore] {
                let visit =
                    |one: ListedStream| offer(one.info, (one.memory_bytes, one.index_bytes), true);
                self.visit_on_node(kind.prefix(), false, visit).await?;
            }
            return Ok(());
        };
        for (name, info) in self.list_streams(&Filter::everything()).await? {
            let (is_reachable, info) = (info.is_some(), hints.last_seen.update(name, info));
            let bytes = estimate(&info);
            offer(info, bytes, is_reachable);
        }
        Ok(())
    }

    /// What an org calls its buckets, sorted.
    pub async fn bucket_names(&self, org: &Org) -> Result<Vec<String>, Error> {
        let streams = self.bucket_streams(org, HoldingKind::Bucket).await?;
        let local = |stream: &String| BucketName::local(org, stream);
        let mut names: Vec<_> = streams.iter().filter_map(local).collect();
        names.sort_unstable();
        Ok(names)
    }

    /// The scratch namespaces beneath an org that hold a queue space.
    pub async fn scratch_namespaces(&self, org: &Org) -> Result<Vec<Org>, Error> {
        let prefix = format!(
            "{}{}",
            HoldingKind::QueueSpace.prefix(),
            org.scratch_prefix()
        );
        let names = match self.bus.nats_hints() {
            Some(hints) => {
                let all = all_queue_spaces(None);
                let page = |offset| self.stream_name_page(&all, offset as i64);
                (hints.queue_spaces.names_with_prefix(&prefix, false, page)).await?
            }
            None => {
                let listed = self.list_on_node(prefix, false).await?;
                listed.into_iter().map(|one| one.info.config.name).collect()
            }
        };
        let owners = names.iter().filter_map(|name| Some(holder(name)?.1));
        let mut found: Vec<_> = owners.filter(|owner| owner.is_scratch_of(org)).collect();
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }

    /// The consumers of every org's queue spaces, for the operator's figures. It fails if any of
    /// them is unreachable.
    pub async fn queue_consumers(&self) -> Result<Vec<ConsumerInfo>, Error> {
        let mut consumers = Vec::new();
        let infos = match self.bus.nats_hints() {
            Some(_) => whole(self.list_streams(&all_queue_spaces(None)).await?)?,
            None => {
                let listed = self.list_on_node(HoldingKind::QueueSpace.prefix().to_owned(), false);
                listed.await?.into_iter().map(|one| one.info).collect()
            }
        };
        for info in infos {
            if info.state.consumer_count > 0 {
                consumers.extend(whole(self.list_consumers(&info.config.name).await?)?);
            }
        }
        Ok(consumers)
    }

    /// With `skip_dashed`, the prefix `t-a-` does not find the streams of the org `a-b`.
    async fn list_on_node(
        &self,
        prefix: String,
        skip_dashed: bool,
    ) -> Result<Vec<ListedStream>, Error> {
        let mut streams = Vec::new();
        (self.visit_on_node(&prefix, skip_dashed, |one| streams.push(one))).await?;
        Ok(streams)
    }

    async fn visit_on_node(
        &self,
        prefix: &str,
        skip_dashed: bool,
        mut visit: impl FnMut(ListedStream),
    ) -> Result<(), Error> {
        let mut body = ListRequest::default();
        body.skip_dashed = skip_dashed;
        loop {
            let request = api_request(format_args!("BUSLANE.LIST.{prefix}"), &body)?;
            let page: ListReply = self.read(request).await?;
            page.streams.into_iter().for_each(&mut visit);
            match page.next {
                Some(after) => body.after = after,
                None => return Ok(()),
            }
        }
    }

    /// The physical names of an org's object stores if `kind` says so, and else of its buckets.
    pub async fn bucket_streams(&self, org: &Org, kind: HoldingKind) -> Result<Vec<String>, Error> {
        let prefix = kind.prefix_for(org);
        let (all, offsets) = match (self.bus.nats_hints(), kind) {
            (Some(hints), HoldingKind::ObjectStore) => (all_object_stores(), &hints.object_stores),
            (Some(hints), _) => (all_buckets(), &hints.buckets),
            (None, _) => {
                let listed = self.list_on_node(prefix, true).await?.into_iter();
                return Ok(listed.map(|one| one.info.config.name).collect());
            }
        };
        // A bucket's org is only part of a subject's token, so no filter selects it.
        let page = |offset| self.stream_name_page(&all, offset as i64);
        let mut names = offsets.names_with_prefix(&prefix, true, page).await?;
        names.retain(|name| holder(name).is_some());
        Ok(names)
    }
}

#[cfg(test)]
mod tests {
    use buslane_wire::Timestamp;

    use super::*;

    #[test]
    fn an_estimate_counts_subjects_and_recent_ids_and_falls_when_the_window_has_passed() {
        let at = |seconds: i64| Timestamp::from_unix_nanoseconds((1000 + seconds) * 1_000_000_000);
        let mut info = StreamInfo::default();
        info.config.duplicate_window = Nanoseconds::from_seconds(60);
        (
            info.state.messages,
            info.state.bytes,
            info.state.num_subjects,
        ) = (1000, 40_000, 10);
        (info.state.first_ts, info.state.last_ts) = (at(0), at(10));
        let subjects = 10 * (footprint::SUBJECT + 40);
        for (now, ids) in [(10, 1000), (65, 499), (70, 0)] {
            info.ts = at(now);
            let index = footprint::STREAM + subjects + ids * footprint::MESSAGE_ID;
            assert_eq!(estimate(&info), (0, index), "{now}");
        }
        info.config.storage = StorageType::Memory;
        assert_eq!(estimate(&info), (168_000 + subjects, footprint::STREAM));
    }
}
