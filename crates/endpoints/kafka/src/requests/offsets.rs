//! A group's commits: storing, reading and deleting them.

use std::collections::{BTreeMap, HashSet};

use buslane_gateway::identity::Scope;
use buslane_gateway::logs::LogCall;
use buslane_queue::cursor_groups::{
    Committed, Generation, GroupAnswer, GroupId, GroupRequest, TopicOffsets,
};
use bytes::Buf as _;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kafka_protocol::messages::offset_commit_response::*;
use kafka_protocol::messages::offset_delete_response::*;
use kafka_protocol::messages::offset_fetch_response::*;
use kafka_protocol::messages::{
    ConsumerProtocolSubscription, OffsetCommitRequest, OffsetDeleteRequest, OffsetFetchRequest,
    TopicName,
};
use kafka_protocol::protocol::{Decodable as _, StrBytes};

use super::groups::identity;
use super::{Session, concurrently, distinct, highest, partition_of, throttle_ms, topic_name};
use crate::codec::Bounded;
use crate::failure::{Code, Failure, Outcome as _};

const MAX_METADATA_BYTES: usize = 4096;

/// For each partition of a topic that a request names, what becomes of its commit.
type Changes = Vec<(i32, Result<Option<Committed>, Failure>)>;
/// For each partition of a topic, its commit if it has one.
type Found = (TopicName, Changes);

fn failure(refusal: buslane_gateway::Refusal) -> Failure {
    Failure::of_topic(refusal, Code::CoordinatorNotAvailable)
}

impl Session<'_> {
    pub(super) async fn offset_commit(&self, request: OffsetCommitRequest) -> OffsetCommitResponse {
        let mut topics = Vec::new();
        for topic in request.topics {
            let change = |it: OffsetCommitRequestPartition| {
                let (offset, metadata) = (
                    it.committed_offset,
                    it.committed_metadata.as_ref().map(StrBytes::to_string),
                );
                let change = match metadata
                    .as_ref()
                    .is_some_and(|text| text.len() > MAX_METADATA_BYTES)
                {
                    true => Err(Failure::new(
                        Code::OffsetMetadataTooLarge,
                        "metadata has at most 4 KiB",
                    )),
                    false => Ok(Some(Committed { offset, metadata })),
                };
                (it.partition_index, change)
            };
            topics.push((
                topic.name,
                topic.partitions.into_iter().map(change).collect(),
            ));
        }
        let offsets = self.check_changes(&mut topics).await;
        let by = identity(
            &request.member_id,
            &request.group_instance_id,
            request.generation_id_or_member_epoch,
        );
        let outcome = match offsets.is_empty() {
            true => (self.client.check_group(Scope::Consume, &request.group_id))
                .map_err(Failure::of_group),
            false => (self
                .ask_as_member(&request.group_id, GroupRequest::Commit(by, offsets))
                .await)
                .map(drop),
        };
        let is_denied = outcome.code() == Code::GroupAuthorizationFailed.code();
        let partition = |(index, change): (i32, Result<_, Failure>)| {
            let code = if change.is_ok() || is_denied {
                outcome.code()
            } else {
                change.code()
            };
            OffsetCommitResponsePartition::default()
                .with_partition_index(index)
                .with_error_code(code)
        };
        let topic = |(name, changes): Found| {
            OffsetCommitResponseTopic::default()
                .with_name(name)
                .with_partitions(changes.into_iter().map(partition).collect())
        };
        OffsetCommitResponse::default().with_topics(topics.into_iter().map(topic).collect())
    }

    /// Refuses the changes to topics and partitions that are not there, and gives the others.
    async fn check_changes(&self, topics: &mut [Found]) -> Vec<TopicOffsets> {
        let mut offsets = BTreeMap::new();
        for (name, changes) in topics {
            let partitions = highest(changes.iter().map(|(index, _)| *index));
            let log = self
                .client
                .open_to_commit(name, partitions)
                .await
                .map_err(failure);
            for (index, change) in changes {
                let checked = log.as_ref().map_err(Failure::clone).and_then(|log| {
                    let (partition, change) = (partition_of(log, *index)?, change.clone()?);
                    let new = || TopicOffsets {
                        topic: log.name().clone(),
                        topic_id: log.id(),
                        partitions: BTreeMap::new(),
                    };
                    offsets
                        .entry(log.id())
                        .or_insert_with(new)
                        .partitions
                        .insert(partition, change);
                    Ok(None)
                });
                *change = checked;
            }
        }
        offsets.into_values().collect()
    }

    pub(super) async fn offset_delete(&self, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
        let deleted = self.delete_offsets(request).await;
        let partition = |(index, change): (i32, Result<_, Failure>)| {
            OffsetDeleteResponsePartition::default()
                .with_partition_index(index)
                .with_error_code(change.code())
        };
        let topic = |(name, changes): Found| {
            OffsetDeleteResponseTopic::default()
                .with_name(name)
                .with_partitions(changes.into_iter().map(partition).collect())
        };
        (OffsetDeleteResponse::default().with_error_code(deleted.code()))
            .with_topics(deleted.into_iter().flatten().map(topic).collect())
    }

    async fn delete_offsets(&self, request: OffsetDeleteRequest) -> Result<Vec<Found>, Failure> {
        (self.client.check_group(Scope::Admin, &request.group_id)).map_err(Failure::of_group)?;
        let subscribed = match self.ask(&request.group_id, GroupRequest::Describe).await? {
            GroupAnswer::Described(_, generation) => subscriptions(generation),
            _ => None,
        };
        let subscribed =
            subscribed.ok_or_else(|| Failure::new(Code::NonEmptyGroup, "the group has members"))?;
        let mut topics = Vec::new();
        for topic in request.topics {
            let change = match subscribed.contains(&topic.name.0) {
                true => Err(Failure::new(
                    Code::GroupSubscribedToTopic,
                    "a member reads the topic",
                )),
                false => Ok(None),
            };
            topics.push((
                topic.name,
                topic
                    .partitions
                    .iter()
                    .map(|it| (it.partition_index, change.clone()))
                    .collect(),
            ));
        }
        let offsets = self.check_changes(&mut topics).await;
        self.ask(&request.group_id, GroupRequest::DeleteOffsets(offsets))
            .await
            .map(|_| topics)
    }

    pub(super) async fn offset_fetch(
        &self,
        request: OffsetFetchRequest,
        version: i16,
    ) -> OffsetFetchResponse {
        let call = self.client.call().await;
        let answer = OffsetFetchResponse::default().with_throttle_time_ms(throttle_ms(&call));
        // The versions differ only in the names of their types.
        macro_rules! topics {
            ($found:expr, $topic:ident, $partition:ident) => {{
                let partition = |(index, commit): (i32, Result<Option<Committed>, Failure>)| {
                    let answer = $partition::default()
                        .with_partition_index(index)
                        .with_error_code(commit.code());
                    let (offset, metadata) = commit
                        .ok()
                        .flatten()
                        .map(|it| (it.offset, it.metadata))
                        .unzip();
                    (answer.with_committed_offset(offset.unwrap_or(-1)))
                        .with_metadata(Some(metadata.flatten().unwrap_or_default().into()))
                };
                let topic = |(name, commits): Found| {
                    $topic::default()
                        .with_name(name)
                        .with_partitions(commits.into_iter().map(partition).collect())
                };
                $found.into_iter().map(topic).collect()
            }};
        }
        if version < 8 {
            let asked = request.topics.map(|all| {
                Vec::from_iter(all.into_iter().map(|it| (it.name, it.partition_indexes)))
            });
            let found = read_commits(&call, &request.group_id, asked.clone()).await;
            let answer = answer.with_error_code(if version >= 2 { found.code() } else { 0 });
            // The first version has no other place for the group's failure.
            let found = found.unwrap_or_else(|failure| {
                let fail = |(name, all): (_, Vec<i32>)| {
                    (
                        name,
                        all.into_iter()
                            .map(|it| (it, Err(failure.clone())))
                            .collect(),
                    )
                };
                asked
                    .into_iter()
                    .flatten()
                    .filter(|_| version < 2)
                    .map(fail)
                    .collect()
            });
            return answer.with_topics(topics!(
                found,
                OffsetFetchResponseTopic,
                OffsetFetchResponsePartition
            ));
        }
        let mut groups = Vec::new();
        for group in distinct(request.groups, |it| it.group_id.clone()) {
            let asked = group.topics.map(|all| {
                all.into_iter()
                    .map(|it| (it.name, it.partition_indexes))
                    .collect()
            });
            let found = read_commits(&call, &group.group_id, asked).await;
            groups.push(
                (OffsetFetchResponseGroup::default()
                    .with_group_id(group.group_id)
                    .with_error_code(found.code()))
                .with_topics(topics!(
                    found.unwrap_or_default(),
                    OffsetFetchResponseTopics,
                    OffsetFetchResponsePartitions
                )),
            );
        }
        answer.with_groups(groups)
    }
}

/// The topics that a group's members read. `None` if that cannot be told.
fn subscriptions(generation: Generation) -> Option<HashSet<StrBytes>> {
    let mut topics = HashSet::new();
    for member in generation.members {
        let mut metadata = Bounded::new(member.metadata.0);
        // Every version begins as the first does.
        metadata
            .try_get_i16()
            .ok()
            .filter(|_| generation.protocol_type == "consumer")?;
        topics.extend(
            ConsumerProtocolSubscription::decode(&mut metadata, 0)
                .ok()?
                .topics,
        );
    }
    Some(topics)
}

/// A fault of ours fails the whole group, since "no commit" would make its members start afresh.
async fn read_commits(
    call: &LogCall<'_>,
    group: &str,
    asked: Option<Vec<(TopicName, Vec<i32>)>>,
) -> Result<Vec<Found>, Failure> {
    let id = call.group_id(group).map_err(Failure::of_group)??;
    let Some(asked) = asked else {
        let all = call.all_committed(&id).await.map_err(Failure::of_group)?;
        let found = |it: TopicOffsets<Committed>| {
            let commits = it
                .partitions
                .into_iter()
                .map(|(index, commit)| (index as i32, Ok(Some(commit))));
            (topic_name(&it.topic), commits.collect())
        };
        return Ok(all.into_iter().map(found).collect());
    };
    // Some clients name a topic once for each of its partitions.
    let mut by_topic = BTreeMap::<_, Vec<i32>>::new();
    asked
        .into_iter()
        .for_each(|(name, partitions)| by_topic.entry(name).or_default().extend(partitions));
    let reads = by_topic
        .into_iter()
        .map(|(name, partitions)| read_topic(call, &id, name, partitions));
    concurrently(reads.collect()).await.into_iter().collect()
}

async fn read_topic(
    call: &LogCall<'_>,
    id: &GroupId,
    name: TopicName,
    partitions: Vec<i32>,
) -> Result<Found, Failure> {
    let commits = match call.committed(id, &name).await.map_err(failure) {
        Err(failure) if failure.code == Code::CoordinatorNotAvailable => return Err(failure),
        Err(failure) if failure.code != Code::TopicAuthorizationFailed => Ok(BTreeMap::new()),
        commits => commits,
    };
    let commit = |index: i32| {
        let commits = commits.as_ref().map_err(Failure::clone);
        (
            index,
            commits.map(|all| all.get(&u32::try_from(index).ok()?).cloned()),
        )
    };
    Ok((
        name,
        distinct(partitions, |index| *index)
            .into_iter()
            .map(commit)
            .collect(),
    ))
}
