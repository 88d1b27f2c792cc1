//! Acks. They write no claim, so a batch of them costs one read for each block and shares one sync.

use std::collections::HashMap;
use std::sync::Arc;

use buslane_bus::Org;
use buslane_bus::wire::jetstream::AckVerb;

use super::{ENDED, Ticket};
use crate::engine::{concurrently, stopped};
use crate::error::{Error, Result, check_count};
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
        let ended = self.have_ended(&group.topic, tickets).await?;
        let mut addresses = Vec::with_capacity(tickets.len());
        let mut oldest = u64::MAX;
        for (ticket, _) in tickets.iter().zip(&ended).filter(|(_, ended)| !**ended) {
            addresses.push(ticket.address(&group));
            oldest = oldest.min(ticket.stored_at);
        }
        if !addresses.is_empty() {
            self.note_settled(&group.topic, oldest);
        }
        let answers = self.jetstream().ack_batch(&addresses, AckVerb::Ack).await;
        let mut answers = answers.into_iter();
        let mut outcomes = Vec::with_capacity(tickets.len());
        for has_ended in ended {
            let answer = if has_ended { None } else { answers.next() };
            match answer.map_or(Err(ENDED), |answer| Ok(answer?)) {
                Err(error) if error.is_missing() => return Err(error),
                outcome => outcomes.push(outcome),
            }
        }
        let acked = tickets.iter().zip(&outcomes);
        let acked = acked.filter_map(|(ticket, outcome)| outcome.is_ok().then_some(*ticket));
        self.0.acked.remember(acked);
        Ok(outcomes)
    }

    /// Has retention applied, if settling a message that was stored at this time can free it.
    pub(crate) fn note_settled(&self, topic: &Arc<Topic>, stored_at: u64) {
        let (now, kept_until) = (self.now(), stored_at + topic.record.retention_ms);
        if kept_until <= now + CLOCK_MARGIN_MS || clock::is_future(stored_at, now) {
            self.note_change(topic, Change::Settled);
        }
    }
}
