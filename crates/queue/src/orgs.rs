//! What the operator does to all of an org's queues: suspending, summing up, exporting and importing.
//!
//! An org's own streams hold all its state. The [`PLATFORM_STREAMS`] only point at that, so an
//! export leaves them out and an import makes their entries anew.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use buslane_bus::coordination::{Job as _, Orgs};
use buslane_bus::transfer::StreamImage;
use buslane_bus::wire::jetstream::AckVerb;
use buslane_bus::{AckAddress, Org, Reserve, StreamName};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::dead_letters::Mover;
use crate::delivery::ClaimState;
use crate::engine::try_concurrently;
use crate::error::Result;
use crate::maintenance::Maintenance;
use crate::topics::Topic;
use crate::{Queue, bindings, clock, schedules, triggers};

/// The streams in which the engine keeps its timers and registries.
pub const PLATFORM_STREAMS: [&str; 5] = [
    Maintenance::STREAM,
    Mover::STREAM,
    schedules::TIMERS_STREAM,
    triggers::REGISTRY_STREAM,
    bindings::REGISTRY_STREAM,
];
/// A resumption sets the timers, and the least covers an instance that hears of it a moment later.
const REST_MS: (u64, u64) = (1000, 300_000);
const NAMED_FAILURES: usize = 20;

/// How an org's queues are doing.
#[derive(Clone, Debug, Default)]
pub struct OrgSummary {
    /// What its groups have yet to deliver, and what topics without a group hold.
    pub backlog: u64,
    /// Those that wait in its dead-letter topics.
    pub dead_letters: u64,
    /// How many triggers it has.
    pub triggers: u64,
    /// How many schedules.
    pub schedules: u64,
    /// How many triggers, bindings and schedules are failing.
    pub failing: u64,
    /// The first few of those.
    pub failures: Vec<Failing>,
}

/// Something that is failing.
#[derive(Clone, Debug, Serialize)]
pub struct Failing {
    /// `trigger`, `binding` or `schedule`.
    pub kind: &'static str,
    /// Its name, or a binding's topic.
    pub name: String,
}

impl OrgSummary {
    pub(crate) fn add_failing(&mut self, kind: &'static str, name: &str) {
        self.failing += 1;
        if self.failures.len() < NAMED_FAILURES {
            let name = name.to_owned();
            self.failures.push(Failing { kind, name });
        }
    }
}

/// With the org, since an imported one shares its ids with the original.
pub(crate) fn timer_key(id: impl Display, org: &str) -> String {
    format!("{id}-{org}")
}

impl Queue {
    /// The settings of orgs that the engine obeys.
    #[doc(hidden)]
    pub fn orgs(&self) -> &Orgs {
        &self.0.orgs
    }

    /// An import brings back ids that were in use before, with older contents. It ends with a change
    /// to the org's settings, so every such change empties what is remembered of the org.
    pub(crate) fn follow_orgs(&self) {
        let engine = Arc::downgrade(&self.0);
        self.0.orgs.listen(move |org, settings| {
            let Some(queue) = engine.upgrade().map(Self) else {
                return;
            };
            let engine = &queue.0;
            if settings.is_closed() {
                engine.bindings.stop_all_of(org);
            }
            engine.cache.forget(org);
            engine.acked.forget(org);
            engine.views.forget(org);
            engine.summaries.forget(org);
            queue.forget_all_pages();
            engine.timers.notify();
            engine.movers.notify();
            engine.scheduler.notify();
        });
    }

    /// How long a timer that was set at this millisecond waits, if its org is suspended.
    pub(crate) fn rest_if_suspended(&self, org: &Org, set_at: u64) -> Option<Duration> {
        let rest_ms = self
            .now()
            .saturating_sub(set_at)
            .clamp(REST_MS.0, REST_MS.1);
        (self.0.orgs.is_closed(org)).then(|| Duration::from_millis(rest_ms))
    }

    /// Sets the timer of each of an org's topics, move tasks and schedules, and registers its bindings.
    #[doc(hidden)]
    pub async fn wake_org(&self, org: &Org) -> Result<()> {
        let mut wakes = Vec::new();
        for topic in self.all_topics(org).await? {
            wakes.push(async move {
                self.set_timer(&topic, Some(Reserve::Free)).await?;
                if topic.record.binding.is_some() {
                    self.register_binding(org, &topic.name).await?;
                }
                match topic.record.takes_dead_letters {
                    true => self.continue_move(Arc::new(topic)).await,
                    false => Ok(()),
                }
            });
        }
        try_concurrently(wakes).await?;
        self.set_schedule_timers(org).await
    }

    /// Adds an org's queues to `summary`, if `stream` is that of its records and has so many `entries`.
    #[doc(hidden)]
    pub async fn summarize(
        &self,
        org: &Org,
        (stream, entries): (&StreamName, u64),
        summary: &mut OrgSummary,
    ) -> Result<()> {
        if self.state(org)?.stream() != stream {
            return Ok(());
        }
        let topics = self.all_topics(org).await?;
        if entries > topics.len() as u64 {
            self.summarize_triggers(org, summary).await?;
            self.summarize_schedules(org, summary).await?;
        }
        for topic in &topics {
            let waiting = match self.count_waiting(topic).await {
                Err(error) if error.is_missing() => 0,
                counted => counted?,
            };
            match topic.record.takes_dead_letters {
                true => summary.dead_letters += waiting,
                false => summary.backlog += waiting,
            }
            if let Some(bound) = &topic.record.binding
                && self.is_binding_failing(topic, bound).await?
            {
                summary.add_failing("binding", topic.name.as_str());
            }
        }
        Ok(())
    }

    async fn count_waiting(&self, topic: &Topic) -> Result<u64> {
        let (record, mut count) = (&topic.record, None);
        let names = Vec::from_iter(record.groups.iter().map(|(name, _)| name));
        for name in names {
            if !record.takes_dead_letters || name.as_str() == "default" {
                let (info, _) = self.count_group(topic, name).await?;
                let leased = if record.takes_dead_letters {
                    info.in_flight
                } else {
                    0
                };
                *count.get_or_insert(0) += info.backlog + leased;
            }
        }
        match count {
            Some(count) => Ok(count),
            None => Ok(self
                .jetstream()
                .stream_info(&topic.stream)
                .await?
                .state
                .messages),
        }
    }

    /// Gives the unsettled messages of a topic's image the counts and times of their claims, which
    /// nats-server does not tell. Making the image has put their times off, so those are set again.
    #[doc(hidden)]
    pub async fn complete_image(&self, org: &Org, image: &mut StreamImage) -> Result<()> {
        if image
            .consumers
            .iter()
            .all(|one| one.progress.unsettled.is_empty())
        {
            return Ok(());
        }
        let names = self.topics_of_streams(org, [image.stream()].into()).await?;
        let Some(name) = names.values().next() else {
            return Ok(());
        };
        let Some(topic) = self.load(org, name).await? else {
            return Ok(());
        };
        for consumer in &mut image.consumers {
            let (Ok(id), unsettled) = (
                consumer.config.name.parse(),
                &mut consumer.progress.unsettled,
            ) else {
                continue;
            };
            let sequences = Vec::from_iter(unsettled.iter().map(|one| one.sequence));
            let claims = self.read_claims(&topic, id, &sequences).await?;
            let (name, latest) = (id.consumer_name()?, consumer.progress.delivered.0);
            let (jetstream, mut naks) = (&self.jetstream(), Vec::new());
            for (one, stored) in unsettled.iter_mut().zip(claims) {
                let Some(claim) = stored.claim else { continue };
                one.deliveries = claim.deliveries.max(1);
                if let ClaimState::Returned(time) | ClaimState::Leased { until: time, .. } =
                    claim.state
                {
                    one.deadline = Some(clock::timestamp(time));
                    let address =
                        AckAddress::new(&topic.stream, &name, one.deliveries, one.sequence, latest);
                    naks.push(async move {
                        let nak = AckVerb::Nak(clock::until(self.now(), time).into());
                        Ok(jetstream.ack(&address, nak).await?)
                    });
                }
            }
            try_concurrently(naks).await?;
        }
        Ok(())
    }

    async fn all_topics(&self, org: &Org) -> Result<Vec<Topic>> {
        let mut topics = HashMap::new();
        let keep = |topic: Topic| drop(topics.insert(topic.name.clone(), topic));
        self.read_all_records(org, keep).await?;
        Ok(topics.into_values().collect())
    }

    /// Shows `visit` the last token and the value of each matching key, once.
    pub(crate) async fn visit_state<T: DeserializeOwned>(
        &self,
        org: &Org,
        keys: &str,
        mut visit: impl FnMut(&str, T),
    ) -> Result<()> {
        let (state, mut after, mut seen) = (self.state(org)?, 0, HashSet::new());
        loop {
            let page = state.page(keys, after).await?;
            let Some(last) = page.last() else {
                return Ok(());
            };
            after = last.revision;
            for entry in page {
                let name = entry.name().to_owned();
                if seen.insert(name.clone()) {
                    visit(&name, entry.parse()?.value);
                }
            }
        }
    }
}
