//! Acks. Most write no claim, so a batch of them costs one read for each block and shares one sync.
//! The embedded node makes those reads and the acks one request.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::sync::Arc;

use buslane_bus::Org;
use buslane_bus::wire::jetstream::AckVerb;

use super::{Claim, ENDED, StoredClaim, Ticket};
use crate::engine::{concurrently, stopped};
use crate::error::{Error, Result, check_count, unless_out_of_space};
use crate::maintenance::Change;
use crate::names::Id;
use crate::topics::{Topic, TopicGroup};
use crate::{MAX_BATCH, Queue, clock};

/// An ack this close to the end of a message's retention may be what frees it.
const CLOCK_MARGIN_MS: u64 = 5000;

impl Queue {
    /// Ends a message for its group, for good. That is durable when this returns.
    pub async fn ack(&self, org: &Org, token: &str) -> Result<()> {
        self.ack_ticket(org, &self.ticket(org, token)?).await
    }

    /// Acks deliveries of any topics and groups. Each succeeds or fails alone.
    pub async fn ack_batch(
        &self,
        org: &Org,
        tokens: &[impl AsRef<str> + Sync],
    ) -> Result<Vec<Result<()>>> {
        check_count("the number of deliveryTokens", tokens.len(), MAX_BATCH)?;
        let tickets = tokens.iter().map(|token| self.ticket(org, token.as_ref()));
        let tickets = Vec::from_iter(tickets);
        let mut outcomes = Vec::with_capacity(tickets.len());
        let mut by_consumer: HashMap<Id, (Vec<usize>, Vec<&Ticket>)> = HashMap::new();
        for (index, ticket) in tickets.iter().enumerate() {
            outcomes.push(ticket.as_ref().map_err(Error::clone).map(|ticket| {
                let (indexes, tickets) = by_consumer.entry(ticket.consumer).or_default();
                indexes.push(index);
                tickets.push(ticket);
            }));
        }
        let mut acks = Vec::new();
        for (indexes, tickets) in by_consumer.values() {
            acks.push(async move { (indexes, self.ack_tickets(org, tickets).await) });
        }
        for (indexes, outcome) in concurrently(acks).await {
            let each = outcome.unwrap_or_else(|error| vec![Err(error); indexes.len()]);
            for (index, outcome) in indexes.iter().zip(each) {
                outcomes[*index] = outcome;
            }
        }
        Ok(outcomes)
    }

    pub(crate) async fn ack_ticket(&self, org: &Org, ticket: &Ticket) -> Result<()> {
        let mut outcomes = self.ack_tickets(org, &[ticket]).await?;
        outcomes.pop().unwrap_or_else(|| Err(stopped()))
    }

    /// Acks deliveries of one consumer.
    pub(crate) async fn ack_tickets(
        &self,
        org: &Org,
        tickets: &[&Ticket],
    ) -> Result<Vec<Result<()>>> {
        let Some(first) = tickets.first() else {
            return Ok(Vec::new());
        };
        let ack = |group| self.try_ack(group, tickets);
        self.on_group(org, first, ack).await
    }

    async fn try_ack(&self, group: TopicGroup, tickets: &[&Ticket]) -> Result<Vec<Result<()>>> {
        let outcomes = match self.ack_unclaimed(&group, tickets).await? {
            true => vec![Ok(()); tickets.len()],
            false => Box::pin(self.ack_by_claims(&group, tickets)).await?,
        };
        let acked = tickets.iter().zip(&outcomes);
        let acked = acked.filter_map(|(ticket, outcome)| outcome.is_ok().then_some(*ticket));
        self.note_acked(&group, acked.clone());
        let is_listed = |ticket: &&Ticket| ticket.count() > 1 || group.keeps_dead_letters();
        let listed = Vec::from_iter(acked.filter(is_listed));
        if !listed.is_empty() {
            // The acks stand. Without this, their messages are listed until the floor passes them.
            drop(Box::pin(self.record_acks(&group, &listed)).await);
        }
        Ok(outcomes)
    }

    pub(super) fn note_acked<'a>(
        &self,
        group: &TopicGroup,
        tickets: impl Iterator<Item = &'a Ticket> + Clone,
    ) {
        self.0.acked.remember(&group.topic.org, tickets.clone());
        self.remove_if_held_back(group, tickets.map(|ticket| ticket.sequence));
    }

    /// Returns whether all are acked. That takes messages with no claim, and with no key to free.
    pub(super) async fn ack_unclaimed(
        &self,
        group: &TopicGroup,
        tickets: &[&Ticket],
    ) -> Result<bool> {
        let is_plain = |ticket: &&Ticket| {
            ticket.key.is_none() && ticket.deliveries == 1 && ticket.lease_ms.is_none()
        };
        if !self.0.bus.is_embedded() || !tickets.iter().all(is_plain) {
            return Ok(false);
        }
        self.note_all_settled(group, tickets);
        let (topic, sequences) = (&group.topic, tickets.iter().map(|ticket| ticket.sequence));
        let sequences = Vec::from_iter(sequences);
        let keys = topic.claim_keys_of(group.settings.consumer, &sequences);
        let (state, consumer) = (self.state(&topic.org)?, (&topic.stream, &group.consumer));
        Ok(state.ack_if_absent(keys, consumer, sequences).await?)
    }

    async fn ack_by_claims(
        &self,
        group: &TopicGroup,
        tickets: &[&Ticket],
    ) -> Result<Vec<Result<()>>> {
        let (topic, consumer) = (&group.topic, group.settings.consumer);
        let sequences = Vec::from_iter(tickets.iter().map(|ticket| ticket.sequence));
        let claims = self.read_claims(topic, consumer, &sequences).await?;
        let (mut held, mut ended) = (Vec::new(), Vec::new());
        for (ticket, stored) in tickets.iter().copied().zip(claims) {
            let has_ended = (stored.claim.as_ref()).is_some_and(|claim| claim.ends(ticket));
            ended.push(has_ended);
            held.extend((!has_ended).then_some((ticket, stored)));
        }
        self.claim_acks(group, &mut held).await?;
        let held = Vec::from_iter(held.into_iter().map(|(ticket, _)| ticket));
        let mut answers = self.finish(group, &held).await?.into_iter();
        let mut outcomes = Vec::with_capacity(tickets.len());
        for has_ended in ended {
            let answer = if has_ended { None } else { answers.next() };
            match answer.unwrap_or(Err(ENDED)) {
                Err(error) if error.is_missing() => return Err(error),
                outcome => outcomes.push(outcome),
            }
        }
        Ok(outcomes)
    }

    /// Wins the claims of the messages whose acks need that.
    pub(super) async fn claim_acks(
        &self,
        group: &TopicGroup,
        held: &mut [(impl Borrow<Ticket>, StoredClaim)],
    ) -> Result<()> {
        let mut writes = Vec::new();
        for (ticket, stored) in held {
            let ticket: &Ticket = (*ticket).borrow();
            if self.situation(group, ticket, stored).must_claim_ack() {
                writes.push(self.write_claim(&group.topic, stored, Claim::acked(ticket)));
            }
        }
        if writes.is_empty() {
            return Ok(());
        }
        let written = Box::pin(concurrently(writes)).await;
        written.into_iter().try_for_each(unless_out_of_space)
    }

    /// Tells JetStream that messages are settled, and frees the keys of the ordered ones.
    pub(crate) async fn finish(
        &self,
        group: &TopicGroup,
        tickets: &[&Ticket],
    ) -> Result<Vec<Result<()>>> {
        self.note_all_settled(group, tickets);
        let addresses = Vec::from_iter(tickets.iter().map(|ticket| ticket.address(group)));
        let ack = self.jetstream().ack_batch(&addresses, AckVerb::Ack);
        let keyed = |ticket: &&Ticket| Some((ticket.sequence, ticket.key?));
        let ordered = Vec::from_iter(tickets.iter().filter_map(keyed));
        let answers = match ordered.is_empty() {
            true => ack.await,
            false => Box::pin(self.clear(group, &ordered, ack)).await?,
        };
        Ok(Vec::from_iter(
            answers.into_iter().map(|answer| Ok(answer?)),
        ))
    }

    /// Above the ack floor JetStream does not tell which messages are settled. The lists of failing
    /// messages and of waiting dead letters need to know, so those get a claim that says it.
    pub(super) async fn record_acks(&self, group: &TopicGroup, tickets: &[&Ticket]) -> Result<()> {
        if tickets.is_empty() {
            return Ok(());
        }
        let topic = &group.topic;
        let floor = self.progress(topic, &group.settings).await?.ack_floor;
        let (state, mut writes) = (&self.state(&topic.org)?, Vec::new());
        for ticket in tickets.iter().copied() {
            if ticket.sequence > floor.stream_seq {
                let key = topic.claim_key(ticket.consumer, ticket.sequence);
                writes.push(async move { state.put(&key, &Claim::acked(ticket)).await });
                self.note_change(topic, Change::Claimed);
            }
        }
        concurrently(writes).await;
        Ok(())
    }

    fn note_all_settled(&self, group: &TopicGroup, tickets: &[&Ticket]) {
        if let Some(oldest) = tickets.iter().map(|ticket| ticket.stored_at).min() {
            self.note_settled(&group.topic, oldest);
        }
    }

    /// Has retention applied, if settling a message that was stored at this time can free it.
    pub(crate) fn note_settled(&self, topic: &Arc<Topic>, stored_at: u64) {
        let (now, kept_until) = (self.now(), stored_at + topic.record.retention_ms);
        if kept_until <= now + CLOCK_MARGIN_MS || clock::is_future(stored_at, now) {
            self.note_change(topic, Change::Settled);
        }
    }
}
