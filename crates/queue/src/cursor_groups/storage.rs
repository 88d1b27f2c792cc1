//! A group on the bus, in a state of its org whose keys expire. An id is hashed in keys.
//!
//! | Key | Holds |
//! |---|---|
//! | `group.<group>` | Its id and its last settled generation |
//! | `offsets.<group>.<incarnation>` | Its commits in one topic |
//! | `owner.<group>` | The lease of the instance that runs it |

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use buslane_bus::coordination::{ABSENT, Entry, Lease, State};
use buslane_bus::{Org, Reserve, StreamName};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use utoipa::ToSchema;

use super::membership::Settled;
use super::protocol::*;
use crate::Queue;
use crate::engine::try_concurrently;
use crate::error::{Error, Result};
use crate::names::Id;
use crate::partitions::Log;
use crate::topics::Topic;

pub(super) const LEASE: Duration = Duration::from_secs(6);
/// A group that is in use has all its keys written again after this long.
const REFRESH_MS: u64 = 24 * 60 * 60 * 1000;
/// So a key outlives its group's last use by seven days at least.
const LIFETIME: Duration = Duration::from_millis(8 * REFRESH_MS);
/// In a topic's description.
const MAX_DESCRIBED: usize = 100;

/// This is a stored format.
#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    id: GroupId,
    pub(super) settled: Settled,
    /// When all its keys were last written.
    refreshed_at: u64,
}

/// This is a stored format.
#[derive(Serialize, Deserialize)]
struct Commits {
    group: GroupId,
    offsets: TopicOffsets<Committed>,
}

/// A Kafka group that has committed an offset in a topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[schema(as = QueueKafkaGroup)]
#[non_exhaustive]
pub struct CursorGroupInfo {
    /// Its id.
    pub name: String,
    /// The messages after its commits, counted. A partition without one counts whole.
    pub backlog: u64,
}

/// One of an org's groups.
pub struct ListedGroup {
    pub id: GroupId,
    pub protocol_type: String,
    /// As of its last rebalance. One that no instance runs is empty.
    pub state: GroupState,
}

/// One group's keys.
pub(super) struct Keys {
    state: State,
    hash: String,
}

/// A record, as its group's owner last read or wrote it.
pub(super) struct Stored {
    pub(super) record: Record,
    revision: u64,
}

impl Keys {
    pub(super) fn lease(&self) -> Lease {
        Lease::new(self.state.clone(), format!("owner.{}", self.hash), LEASE)
    }

    fn record(&self) -> String {
        format!("group.{}", self.hash)
    }

    fn offsets(&self, incarnation: impl std::fmt::Display) -> String {
        format!("offsets.{}.{incarnation}", self.hash)
    }

    pub(super) async fn exists(&self) -> Result<bool> {
        Ok((self.state.newest::<IgnoredAny>(&self.record()).await?).is_some())
    }

    /// Makes the record if there is none.
    pub(super) async fn open(&self, id: &GroupId, now: u64) -> Result<Stored> {
        if let Some(Entry {
            value, revision, ..
        }) = self.state.newest(&self.record()).await?
        {
            return Ok(Stored {
                record: value,
                revision,
            });
        }
        let record = Record {
            id: id.clone(),
            settled: Settled::default(),
            refreshed_at: now,
        };
        let mut stored = Stored {
            record,
            revision: ABSENT,
        };
        self.write(&mut stored).await.map(|()| stored)
    }

    /// [`Error::Contended`] means that the group has another owner.
    pub(super) async fn write(&self, stored: &mut Stored) -> Result<()> {
        let written = self
            .state
            .put_if(&self.record(), &stored.record, stored.revision)
            .await?;
        stored.revision = written.ok_or(Error::Contended)?;
        Ok(())
    }

    /// Keeps the keys from expiring.
    pub(super) async fn refresh_if_due(&self, stored: &mut Stored, now: u64) -> Result<()> {
        if now.abs_diff(stored.record.refreshed_at) < REFRESH_MS {
            return Ok(());
        }
        for entry in self.all_commits().await? {
            let key = self.offsets(Id(entry.value.offsets.topic_id));
            self.state
                .put_if(&key, &entry.value, entry.revision)
                .await?;
        }
        stored.record.refreshed_at = now;
        self.write(stored).await
    }

    async fn all_commits(&self) -> Result<Vec<Entry<Commits>>> {
        let mut found = BTreeMap::new();
        let visit = |entry: Entry<Commits>| {
            found.insert(entry.value.offsets.topic_id, entry);
            true
        };
        visit_all(&self.state, &self.offsets("*"), visit).await?;
        Ok(found.into_values().collect())
    }

    pub(super) async fn commit(&self, group: &GroupId, topics: Vec<TopicOffsets>) -> Result<()> {
        let commit = |change| self.commit_one(group, change);
        try_concurrently(topics.into_iter().map(commit).collect())
            .await
            .map(drop)
    }

    async fn commit_one(&self, group: &GroupId, change: TopicOffsets) -> Result<()> {
        let TopicOffsets {
            topic,
            topic_id,
            partitions: changes,
        } = change;
        let key = self.offsets(Id(topic_id));
        let stored = self.state.newest::<Commits>(&key).await?;
        let revision = stored.as_ref().map_or(ABSENT, |entry| entry.revision);
        let before = stored
            .map(|entry| entry.value.offsets.partitions)
            .unwrap_or_default();
        let mut partitions = before.clone();
        for (partition, change) in changes {
            match change {
                Some(committed) => partitions.insert(partition, committed),
                None => partitions.remove(&partition),
            };
        }
        // An idle consumer commits the same offsets again and again.
        if partitions == before {
            return Ok(());
        } else if partitions.is_empty() {
            return Ok(self.state.remove(revision).await?);
        }
        let offsets = TopicOffsets {
            topic,
            topic_id,
            partitions,
        };
        let commits = Commits {
            group: group.clone(),
            offsets,
        };
        (self.state.put_if(&key, &commits, revision).await?.map(drop)).ok_or(Error::Contended)
    }

    pub(super) async fn remove(&self) -> Result<()> {
        self.state.remove_all(&self.offsets("*"), None).await?;
        Ok(self.state.remove_all(&self.record(), None).await?)
    }
}

/// Shows `visit` each entry until it says no. One that changes meanwhile may come twice.
///
/// A key that is written again moves to the end, so this reads until a page brings no new key.
async fn visit_all<T: DeserializeOwned>(
    state: &State,
    keys: &str,
    mut visit: impl FnMut(Entry<T>) -> bool,
) -> Result<()> {
    let (mut after, mut seen) = (0, HashSet::new());
    let newest = state.newest::<IgnoredAny>(keys).await?;
    let Some(last) = newest.map(|entry| entry.revision) else {
        return Ok(());
    };
    loop {
        let (page, known) = (state.page(keys, after).await?, seen.len());
        let is_over = page.is_empty();
        for entry in page {
            after = entry.revision;
            seen.insert(entry.key().to_owned());
            if !visit(entry.parse()?) {
                return Ok(());
            }
        }
        if is_over || seen.len() == known && after >= last {
            return Ok(());
        }
    }
}

impl Queue {
    fn cursor_state(&self, org: &Org) -> Result<State> {
        Ok(
            State::expiring(&self.0.bus, org, "cursors", LIFETIME, 0)?
                .with_reserve(Reserve::Settle),
        )
    }

    pub(super) fn group_keys(&self, org: &Org, id: &GroupId) -> Result<Keys> {
        Ok(Keys {
            state: self.cursor_state(org)?,
            hash: BASE64_URL_SAFE_NO_PAD.encode(&Sha256::digest(id.as_str())[..18]),
        })
    }

    /// Whether a group exists. A yes is usually from memory.
    pub async fn has_cursor_group(&self, org: &Org, id: &GroupId) -> Result<bool> {
        Ok(self.0.owned.runs(org, id) || self.group_keys(org, id)?.exists().await?)
    }

    /// Makes a group that has no members and no commits, unless it exists.
    pub async fn create_cursor_group(&self, org: &Org, id: &GroupId) -> Result<()> {
        match self.group_keys(org, id)?.open(id, self.now()).await {
            Ok(_) | Err(Error::Contended) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// How many groups are in one of an org's streams.
    pub async fn count_cursor_groups(&self, org: &Org, stream: &StreamName) -> Result<usize> {
        match self.cursor_state(org)? {
            state if state.stream() == stream => Ok(state.names("group.*").await?.len()),
            _ => Ok(0),
        }
    }

    /// The groups whose ids start with `prefix`, sorted.
    pub async fn cursor_groups(&self, org: &Org, prefix: &str) -> Result<Vec<ListedGroup>> {
        let (state, mut found) = (self.cursor_state(org)?, BTreeMap::new());
        let visit = |Entry {
                         value: Record { id, settled, .. },
                         ..
                     }| {
            if id.as_str().starts_with(prefix) {
                found.insert(id, (settled.has_members(), settled.protocol_type));
            }
            true
        };
        visit_all(&state, "group.*", visit).await?;
        let list = |(id, (has_members, protocol_type))| async move {
            let is_running =
                has_members && self.owner_of(&self.group_keys(org, &id)?).await?.is_some();
            let state = if is_running {
                GroupState::Stable
            } else {
                GroupState::Empty
            };
            Ok(ListedGroup {
                id,
                protocol_type,
                state,
            })
        };
        try_concurrently(found.into_iter().map(list).collect()).await
    }

    /// A group's commits in one topic, by partition.
    pub async fn committed(&self, id: &GroupId, log: &Log) -> Result<BTreeMap<u32, Committed>> {
        let keys = self.group_keys(&log.0.org, id)?;
        let entry = keys
            .state
            .newest::<Commits>(&keys.offsets(Id(log.id())))
            .await?;
        Ok(entry
            .map(|it| it.value.offsets.partitions)
            .unwrap_or_default())
    }

    /// A group's commits in every topic, some of which may be gone.
    pub async fn all_committed(
        &self,
        org: &Org,
        id: &GroupId,
    ) -> Result<Vec<TopicOffsets<Committed>>> {
        let entries = self.group_keys(org, id)?.all_commits().await?;
        Ok(entries
            .into_iter()
            .map(|entry| entry.value.offsets)
            .collect())
    }

    /// Up to 100 of the groups that have committed in a topic and whose ids start with `prefix`.
    pub async fn cursor_groups_of(&self, log: &Log, prefix: &str) -> Result<Vec<CursorGroupInfo>> {
        let (topic, mut found) = (&log.0, BTreeMap::new());
        let visit = |Entry {
                         value: Commits { group, offsets },
                         ..
                     }| {
            if group.as_str().starts_with(prefix) {
                found.insert(group, offsets.partitions);
            }
            found.len() < MAX_DESCRIBED
        };
        visit_all(&self.cursor_state(&topic.org)?, &topic.cursor_keys(), visit).await?;
        let mut groups = Vec::new();
        for (id, commits) in found {
            let count = |partition| {
                let offset = commits
                    .get(&partition)
                    .map_or(0, |it| it.offset.max(0).unsigned_abs());
                self.count_from(topic, partition, offset)
            };
            let counts = try_concurrently((0..log.partitions()).map(count).collect()).await?;
            groups.push(CursorGroupInfo {
                name: id.into(),
                backlog: counts.iter().sum(),
            });
        }
        Ok(groups)
    }

    /// Removes every group's commits in an incarnation that is over.
    pub(crate) async fn remove_commits(&self, topic: &Topic) -> Result<()> {
        let state = self.cursor_state(&topic.org)?;
        Ok(state.remove_all(&topic.cursor_keys(), None).await?)
    }
}

impl Topic {
    fn cursor_keys(&self) -> String {
        format!("offsets.*.{}", self.record.incarnation)
    }
}
