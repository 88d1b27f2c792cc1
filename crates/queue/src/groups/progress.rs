//! How far groups have got. The cost follows their number, and no payload is read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use buslane_bus::wire::jetstream::ConsumerInfo;
use buslane_bus::{Filter, Metadata, Org};
use serde::Serialize;
use utoipa::ToSchema;

use crate::delivery::ClaimSummary;
use crate::engine::try_concurrently;
use crate::error::Result;
use crate::topics::{Contents, Group, IfAbsent, Topic};
use crate::{GroupName, MessageFilter, Offset, Queue, StartAt, TopicName, clock};

/// A group's settings and how far it has got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = QueueGroup)]
#[non_exhaustive]
pub struct GroupInfo {
    /// Its name.
    #[schema(value_type = String)]
    pub name: GroupName,
    /// Messages that it has yet to deliver, with those that were nacked or wait behind their key.
    pub backlog: u64,
    /// Messages that were delivered and have been neither settled nor delivered again.
    pub in_flight: u64,
    /// Messages that have failed and are not settled. Absent if there are none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failing: Option<u64>,
    /// How long its oldest unsettled message has been in the topic; 0 if there is none.
    pub oldest_age_ms: u64,
    /// The offset of that message. The group has settled everything before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub oldest_offset: Option<Offset>,
    /// A counter of its deliveries, repeats included. Absent until the first; a seek restarts it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deliveries: Option<u64>,
    /// How long a worker holds a message.
    pub lease_ms: u64,
    /// The delivery whose failure dead-letters a message; 0 is no cap.
    pub max_deliveries: u32,
    /// Where its dead letters go.
    #[schema(value_type = String)]
    pub dead_letter_topic: TopicName,
    /// Where it began.
    pub start_at: StartAt,
    /// The messages that it gets, if not all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<MessageFilter>,
}

impl GroupInfo {
    /// The settings of a topic's groups, by name.
    pub(crate) fn all_unmeasured(topic: &Topic) -> Vec<Self> {
        let groups = BTreeMap::from_iter(topic.record.groups.iter()).into_iter();
        Vec::from_iter(groups.map(|(name, group)| Self::unmeasured(name, group)))
    }

    fn unmeasured(name: &GroupName, group: &Group) -> Self {
        Self {
            name: name.clone(),
            backlog: 0,
            in_flight: 0,
            failing: None,
            oldest_age_ms: 0,
            oldest_offset: None,
            deliveries: None,
            lease_ms: group.lease_ms,
            max_deliveries: group.max_deliveries,
            dead_letter_topic: group.dead_letter_topic.clone(),
            start_at: group.start_at,
            filter: group.filter.clone(),
        }
    }
}

impl Queue {
    /// Describes a group.
    pub async fn group(
        &self,
        org: &Org,
        topic: &TopicName,
        group: &GroupName,
    ) -> Result<GroupInfo> {
        self.load(org, topic).await?;
        let measure = |topic: Arc<Topic>| async move {
            let mut info = [GroupInfo::unmeasured(group, topic.group(group)?)];
            self.fill_in(&topic, &mut info, None).await?;
            let [info] = info;
            Ok(info)
        };
        self.on_topic(org, topic, IfAbsent::Refuse, measure).await
    }

    pub(crate) async fn measure_groups(
        &self,
        topic: &Topic,
        contents: &Contents,
    ) -> Result<Vec<GroupInfo>> {
        let mut infos = GroupInfo::all_unmeasured(topic);
        self.fill_in(topic, &mut infos, Some(contents)).await?;
        Ok(infos)
    }

    async fn fill_in(
        &self,
        topic: &Topic,
        infos: &mut [GroupInfo],
        contents: Option<&Contents>,
    ) -> Result<()> {
        let mut counts = Vec::new();
        for info in infos {
            counts.push(self.fill_in_counts(topic, info));
        }
        let mut behind = try_concurrently(counts).await?;
        behind.retain(|(info, _)| info.backlog + info.in_flight > 0);
        let (infos, positions): (Vec<_>, Vec<_>) = behind.into_iter().unzip();
        let oldest = self.first_after(topic, &positions, contents).await?;
        for (info, oldest) in infos.into_iter().zip(oldest) {
            if let Some(oldest) = oldest {
                info.oldest_age_ms = self.now().saturating_sub(clock::of(oldest.time));
                info.oldest_offset = Some(topic.offset(oldest.sequence));
            }
        }
        Ok(())
    }

    /// Also returns the group and its ack floor.
    async fn fill_in_counts<'a>(
        &self,
        topic: &'a Topic,
        info: &'a mut GroupInfo,
    ) -> Result<(&'a mut GroupInfo, (&'a Group, u64))> {
        let (counted, progress) = self.count_group(topic, &info.name).await?;
        *info = counted;
        let group = topic.group(&info.name)?;
        Ok((info, (group, progress.ack_floor.stream_seq)))
    }

    /// Describes a group, but for its oldest message.
    pub(crate) async fn count_group(
        &self,
        topic: &Topic,
        name: &GroupName,
    ) -> Result<(GroupInfo, ConsumerInfo)> {
        let group = topic.group(name)?;
        let mut info = GroupInfo::unmeasured(name, group);
        let progress = self.progress(topic, group).await?;
        let (floor, unsettled) = (progress.ack_floor.stream_seq, progress.num_ack_pending);
        let may_be_settled_ahead = topic.record.takes_dead_letters && progress.num_pending > 0;
        let (mut returned, mut settled_ahead, mut failing) = (0, 0, 0);
        if unsettled > 0 || may_be_settled_ahead {
            let undelivered = progress.delivered.stream_seq;
            let count = |claims: &ClaimSummary| {
                let ahead = claims.acked.above(undelivered).count() as u64;
                let [returned, failing] =
                    [&claims.waiting, &claims.failing].map(|it| it.above(floor).count() as u64);
                (returned, ahead, failing)
            };
            (returned, settled_ahead, failing) =
                Box::pin(self.summarize_claims(topic, group, floor, count)).await?;
        }
        let (returned, pending) = (returned.min(unsettled), progress.num_pending);
        info.backlog = pending.saturating_sub(settled_ahead) + returned;
        info.in_flight = unsettled - returned;
        info.failing = Some(failing.min(unsettled)).filter(|count| *count > 0);
        info.deliveries = Some(progress.delivered.consumer_seq).filter(|&count| count > 0);
        Ok((info, progress))
    }

    pub(crate) async fn progress(&self, topic: &Topic, group: &Group) -> Result<ConsumerInfo> {
        let consumer = group.consumer.consumer_name()?;
        let info = self.jetstream().consumer_info(&topic.stream, &consumer);
        Ok(info.await?)
    }

    pub(crate) async fn progress_of_each(
        &self,
        topic: &Topic,
        groups: &[&Group],
    ) -> Result<Vec<ConsumerInfo>> {
        let mut infos = Vec::new();
        for group in groups {
            infos.push(self.progress(topic, group));
        }
        try_concurrently(infos).await
    }

    /// For each group, its first message above a sequence. It asks the stream, because a consumer's
    /// count of pending messages can lag. Groups at the same place share one look, and `contents`
    /// saves another for each group that has no redriven message.
    pub(crate) async fn first_after(
        &self,
        topic: &Topic,
        positions: &[(&Group, u64)],
        contents: Option<&Contents>,
    ) -> Result<Vec<Option<Metadata>>> {
        let mut searches: Vec<Vec<(Filter, u64)>> = Vec::new();
        for (group, sequence) in positions {
            let (from, redriven) = (group.start.max(sequence + 1), topic.redrive_subject(group)?);
            let mut own = Vec::from_iter(topic.shared_filters()?.into_iter().map(|it| (it, from)));
            if contents.is_none_or(|contents| contents.has_message_on(&redriven)) {
                own.push((redriven.into(), from));
            }
            searches.push(own);
        }
        let (distinct, mut peeks) = (BTreeSet::from_iter(searches.iter().flatten()), Vec::new());
        for (filter, from) in &distinct {
            peeks.push(self.peek_next(topic, filter, *from));
        }
        let answers = try_concurrently(peeks).await?;
        let found = BTreeMap::from_iter(distinct.iter().copied().zip(answers));
        let first = |own: &Vec<_>| {
            let candidates = own.iter().filter_map(|search| *found.get(search)?);
            candidates.min_by_key(|message: &Metadata| message.sequence)
        };
        Ok(searches.iter().map(first).collect())
    }
}
