//! Sorting what a pull has taken into what is leased, what is parked and what is passed over.

use super::decide::Action;
use super::{Leased, StoredClaim, Ticket};
use crate::Queue;
use crate::engine::concurrently;
use crate::envelope::Stored;
use crate::error::{Error, Result};
use crate::order::Turn;
use crate::retries::Retries;
use crate::topics::TopicGroup;

/// What became of one delivery.
#[derive(Clone, Copy)]
enum Fate {
    /// With this many earlier deliveries that were no worker's failure.
    Leased(u64),
    Parked,
    PassedOver,
    /// It was put back or dead-lettered.
    Withheld,
}

impl Queue {
    /// Leases the messages that may be delivered, and deals with the others.
    pub(super) async fn accept(
        &self,
        group: &TopicGroup,
        taken: Vec<buslane_bus::Delivery>,
        lease_ms: Option<u64>,
    ) -> Result<Vec<Leased>> {
        let offer = |delivery| {
            let (mut ticket, stored) = (
                Ticket::new(group, &delivery, lease_ms),
                Stored::from(delivery),
            );
            ticket.key = stored.order_key();
            let message = stored.into_message(&group.topic);
            Leased { message, ticket }
        };
        let offers = Vec::from_iter(taken.into_iter().map(offer));
        let fates = self.decide_all(group, &offers).await?;
        let (mut leases, mut failure) = (Vec::with_capacity(offers.len()), None);
        let (mut parked, mut passed) = (Vec::new(), Vec::new());
        for (mut offer, fate) in offers.into_iter().zip(fates) {
            match fate {
                Ok(Fate::Leased(credits)) => {
                    offer.ticket.credits = credits;
                    leases.push(offer);
                }
                Ok(Fate::Parked) => parked.push(offer.ticket),
                Ok(Fate::PassedOver) => passed.push(offer.ticket),
                Ok(Fate::Withheld) => {}
                Err(error) => failure = Some(error),
            }
        }
        if !parked.is_empty() {
            failure = Box::pin(self.park(group, &parked)).await.err().or(failure);
        }
        if !passed.is_empty() {
            let passed = Vec::from_iter(&passed);
            failure = Box::pin(self.finish(group, &passed))
                .await
                .err()
                .or(failure);
        }
        // A message that a failure has left behind returns when JetStream's timer runs out.
        let failure = failure.filter(|error| leases.is_empty() && !error.is_missing());
        failure.map_or(Ok(leases), Err)
    }

    async fn decide_all(&self, group: &TopicGroup, offers: &[Leased]) -> Result<Vec<Result<Fate>>> {
        let tickets = Vec::from_iter(offers.iter().map(|offer| &offer.ticket));
        // The record may be older than a message that was published in order.
        let has_keys = tickets.iter().any(|ticket| ticket.key.is_some());
        let turns = match has_keys || group.topic.record.has_order() {
            true => Box::pin(self.turns(group, &tickets)).await?,
            false => vec![Turn::Next; tickets.len()],
        };
        // Only a dead letter can have a claim before its first delivery.
        let mut claims = Vec::new();
        if group.keeps_dead_letters() {
            let sequences = Vec::from_iter(tickets.iter().map(|ticket| ticket.sequence));
            let reading = self.read_claims(&group.topic, group.settings.consumer, &sequences);
            claims = Box::pin(reading).await?;
        }
        let mut claims = claims.into_iter();
        let (mut fates, mut claiming) = (Vec::with_capacity(offers.len()), Vec::new());
        for (index, (Leased { message, ticket }, turn)) in offers.iter().zip(turns).enumerate() {
            let is_first = ticket.deliveries == 1;
            let stored = claims.next();
            let is_new = is_first && stored.as_ref().is_none_or(|stored| stored.claim.is_none());
            let stored = stored.or_else(|| is_first.then(|| StoredClaim::absent(ticket.consumer)));
            let is_wanted = group.settings.wants(&message.headers);
            fates.push(Ok(Fate::Leased(0)));
            if !(is_new && is_wanted && turn == Turn::Next && ticket.lease_ms.is_none()) {
                let claim = self.claim(group, ticket, stored, turn, is_wanted);
                claiming.push(async move { (index, claim.await) });
            }
        }
        for (index, fate) in concurrently(claiming).await {
            fates[index] = fate;
        }
        Ok(fates)
    }

    /// Claims a delivery, which shuts out every earlier holder.
    async fn claim(
        &self,
        group: &TopicGroup,
        ticket: &Ticket,
        mut known: Option<StoredClaim>,
        turn: Turn,
        is_wanted: bool,
    ) -> Result<Fate> {
        let mut retries = Retries::new();
        loop {
            let stored = match known.take() {
                Some(stored) => stored,
                None => self.read_claim(&group.topic, ticket).await?,
            };
            let action = (self.situation(group, ticket, &stored)).on_delivery(turn, is_wanted);
            let fate = match &action {
                Action::Deliver(claim) => Fate::Leased(claim.credits),
                Action::Park(_) => Fate::Parked,
                Action::PassOver => Fate::PassedOver,
                _ => Fate::Withheld,
            };
            match self.perform(action, group, ticket, stored).await {
                Err(Error::Contended) => retries.wait_or(Error::Contended).await?,
                Err(error) => return Err(error),
                Ok(_) => {
                    if matches!(fate, Fate::Leased(_)) && ticket.lease_ms.is_some() {
                        self.set_deadline(group, ticket, ticket.expires_at).await?;
                    }
                    return Ok(fate);
                }
            }
        }
    }
}
