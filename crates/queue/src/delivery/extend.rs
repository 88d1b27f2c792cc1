//! Renewing a lease.
//!
//! JetStream's timer for a message can be restarted, which gives the group's lease. Any other lease
//! is stored in the message's claim, and the timer is set to match by a nak with that delay.

use std::time::Duration;

use buslane_bus::Org;
use buslane_bus::wire::jetstream::AckVerb;

use super::{ENDED, Ticket};
use crate::error::Result;
use crate::groups::check_lease;
use crate::topics::{TRANSIT_MS, TopicGroup};
use crate::{Lease, Queue, clock};

impl Queue {
    /// Starts a whole new lease from now. The old token still works until its own expiry.
    pub async fn extend(&self, org: &Org, token: &str) -> Result<Lease> {
        self.extend_by(org, token, None).await
    }

    /// Like [`Self::extend`]. A `lease` is this delivery's from now on, in place of its group's.
    pub async fn extend_by(
        &self,
        org: &Org,
        token: &str,
        lease: Option<Duration>,
    ) -> Result<Lease> {
        let lease_ms = lease.map(check_lease).transpose()?;
        let mut ticket = self.ticket(org, token)?;
        ticket.lease_ms = lease_ms.or(ticket.lease_ms);
        let (queue, org) = (self.clone(), org.clone());
        self.detached(async move {
            ticket.expires_at = queue.extend_ticket(&org, &ticket).await?;
            Ok(Lease {
                delivery_token: queue.0.signer.sign(&org, &ticket),
                lease_expires_at: clock::timestamp(ticket.expires_at),
            })
        })
        .await
    }

    /// Returns the new end of the lease.
    pub(crate) async fn extend_ticket(&self, org: &Org, ticket: &Ticket) -> Result<u64> {
        self.on_group(org, ticket, |group| async move {
            let mut stored = self.read_claim(&group.topic, ticket).await?;
            if self.0.acked.contains(&group.topic.org, ticket) {
                return Err(ENDED);
            }
            let until = self.now() + ticket.lease_ms.unwrap_or(group.settings.lease_ms);
            match self
                .situation(&group, ticket, &stored)
                .on_extension(until)?
            {
                None => self.send_ack(&group, ticket, AckVerb::Progress).await?,
                Some(claim) => {
                    self.write_claim(&group.topic, &mut stored, claim).await?;
                    self.set_deadline(&group, ticket, until).await?;
                }
            }
            Ok(until)
        })
        .await
    }

    /// Has JetStream deliver a leased message again just after this time.
    pub(super) async fn set_deadline(
        &self,
        group: &TopicGroup,
        ticket: &Ticket,
        until: u64,
    ) -> Result<()> {
        let delay = clock::until(self.now(), until + TRANSIT_MS);
        (self.send_ack(group, ticket, AckVerb::Nak(delay.into()))).await
    }
}
