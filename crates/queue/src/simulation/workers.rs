//! The calls that publishers and workers make, each reported to the model.

use std::time::Duration;

use futures_util::future::join_all;

use super::machine::Machine;
use super::model::{Answer, Held, LEASE_MS, MAX_DELIVERIES, Verb};
use super::schedule::{Run, group_name, topic};
use super::{Checked, ensure};
use crate::{Delivery, Error, Lease, NewMessage, clock};

/// How many of the newest tokens workers choose from.
const RECENT_TOKENS: usize = 6;

/// A message that was sent. Its number is its place among its org's.
#[derive(Clone)]
pub(super) struct Publication {
    delay_ms: u64,
    has_dedup_id: bool,
    /// Known once it is acknowledged.
    message_id: Option<String>,
}

#[derive(Clone)]
pub(super) struct Token {
    tenant: usize,
    group: usize,
    text: String,
    held: Held,
}

impl Run {
    /// Publishes a new message, or repeats one that has a dedup id.
    pub(super) async fn publish(&mut self, machine: &Machine, tenant: usize) -> Checked {
        let sent = &self.tenants[tenant].publications;
        let last = sent.iter().rposition(|one| one.has_dedup_id);
        if let Some(number) = last.filter(|_| self.random.u8(..4) == 0) {
            return self.send(machine, tenant, number).await;
        }
        let delay_ms = self.pick([0, 0, 0, 0, 20, 700, 10_000]);
        let has_dedup_id = self.random.bool();
        (self.publish_new(machine, tenant, delay_ms, has_dedup_id)).await
    }

    pub(super) async fn publish_new(
        &mut self,
        machine: &Machine,
        tenant: usize,
        delay_ms: u64,
        has_dedup_id: bool,
    ) -> Checked {
        let publications = &mut self.tenants[tenant].publications;
        publications.push(Publication {
            delay_ms,
            has_dedup_id,
            message_id: None,
        });
        let number = publications.len() - 1;
        self.send(machine, tenant, number).await
    }

    async fn send(&mut self, machine: &Machine, tenant: usize, number: usize) -> Checked {
        let (queue, org) = (self.instance(machine), self.tenants[tenant].org.clone());
        let earlier = self.tenants[tenant].publications[number].clone();
        let mut message = NewMessage::new(format!("{org} {number}"));
        message.delay = Duration::from_millis(earlier.delay_ms);
        message.dedup_id = earlier.has_dedup_id.then(|| number.to_string());
        let due = (earlier.delay_ms > 0).then(|| machine.now() + earlier.delay_ms);
        let outcome = queue.publish(&org, &topic("jobs"), message).await;
        self.note(
            machine,
            format!("{org} publish {number}, due {due:?}: {outcome:?}"),
        );
        for group in &mut self.tenants[tenant].groups {
            group.published(number as u64, due, outcome.is_ok());
        }
        let receipt = match outcome {
            Ok(receipt) => receipt,
            Err(error) if self.is_disk_full && error.code() == "no_room" => {
                self.reach("publish refused for space", true);
                return Ok(());
            }
            Err(error) => return self.excuse(&error),
        };
        self.reach("duplicate publish", receipt.duplicate);
        let is_right = match &earlier.message_id {
            Some(id) => receipt.duplicate && receipt.message_id == *id,
            None => !receipt.duplicate || earlier.has_dedup_id,
        };
        ensure(is_right, || format!("wrong receipt: {receipt:?}"))?;
        self.tenants[tenant].publications[number].message_id = Some(receipt.message_id);
        Ok(())
    }

    pub(super) async fn consume(
        &mut self,
        machine: &Machine,
        tenant: usize,
        group: usize,
    ) -> Checked {
        let (most, wait_ms) = (self.pick([1, 1, 2, 5]), self.pick([0, 0, 0, 0, 100, 1200]));
        let callers = self.pick([1, 1, 2]);
        (self.consume_once(machine, (tenant, group), most, wait_ms, callers)).await
    }

    /// With two `callers`, both instances are asked at once.
    pub(super) async fn consume_once(
        &mut self,
        machine: &Machine,
        (tenant, group): (usize, usize),
        most: usize,
        wait_ms: u64,
        callers: usize,
    ) -> Checked {
        let (org, jobs, name) = (
            self.tenants[tenant].org.clone(),
            topic("jobs"),
            group_name(group),
        );
        let (began, first) = (machine.now(), self.random.usize(..2));
        let calls = (first..first + callers).map(|index| {
            let wait = Duration::from_millis(wait_ms);
            machine.instances[index % 2].consume(&org, &jobs, &name, most, wait)
        });
        let (outcomes, mut found) = (join_all(calls).await, 0);
        let is_cut_short = machine.has_crashed() || outcomes.iter().any(Result::is_err);
        if is_cut_short {
            self.tenants[tenant].groups[group].consumed(machine.now(), true);
        }
        for outcome in outcomes {
            let count = outcome.as_ref().map(Vec::len);
            self.note(machine, format!("{org} {name} consume {most}: {count:?}"));
            let deliveries = outcome.or_else(|error| self.excuse(&error).map(|()| Vec::new()))?;
            ensure(deliveries.len() <= most, || "too many".to_owned())?;
            found += deliveries.len();
            for delivery in deliveries {
                self.receive(machine, (tenant, group), delivery, began)?;
            }
        }
        let model = &mut self.tenants[tenant].groups[group];
        model.consumed(machine.now(), false);
        match found {
            0 => model.found_nothing(began),
            _ => Ok(()),
        }
    }

    fn receive(
        &mut self,
        machine: &Machine,
        (tenant, group): (usize, usize),
        delivery: Delivery,
        asked_at: u64,
    ) -> Checked {
        let (owner, message) = (&self.tenants[tenant], &delivery.message);
        let body = String::from_utf8_lossy(message.payload.as_bytes());
        let number = body.strip_prefix(&format!("{} ", owner.org));
        let number: Option<usize> = number.and_then(|number| number.parse().ok());
        let sent = number.and_then(|number| Some((number, owner.publications.get(number)?)));
        let (number, sent) = sent.ok_or_else(|| format!("not this org's: {delivery:?}"))?;
        let has_same_id = (sent.message_id.as_ref()).is_none_or(|id| *id == message.message_id);
        ensure(has_same_id, || format!("its id changed: {delivery:?}"))?;
        let held = Held {
            message: number as u64,
            delivery: self.tokens.len() as u64,
            offset: message.offset,
            count: delivery.delivery_count,
            expires_at: clock::of(delivery.lease_expires_at),
        };
        self.reach("delayed message delivered", sent.delay_ms > 0);
        self.reach("redelivery", held.count > 1);
        self.reach("last delivery", held.count == MAX_DELIVERIES);
        self.note(machine, format!("  {held:?}"));
        let is_whole_lease = (asked_at..=machine.now()).contains(&(held.expires_at - LEASE_MS));
        ensure(is_whole_lease, || format!("wrong lease: {held:?}"))?;
        self.tokens.push(Token {
            tenant,
            group,
            text: delivery.delivery_token,
            held,
        });
        self.tenants[tenant].groups[group].delivered(held)
    }

    /// Uses a recent token, whether or not it was used before.
    pub(super) async fn use_some_token(&mut self, machine: &Machine) -> Checked {
        let age = self.pick([0, 0, 0, 1, 1, 2, 3, RECENT_TOKENS]);
        let Some(index) = self.tokens.len().checked_sub(age + 1) else {
            return Ok(());
        };
        let delay_ms = self.pick([0, 0, 0, 30, 800, 2 * LEASE_MS]);
        let (nack, release) = (Verb::Nack { delay_ms }, Verb::Release { delay_ms });
        let verbs = [
            Verb::Ack,
            Verb::Ack,
            nack,
            nack,
            nack,
            release,
            Verb::Extend,
            Verb::DeadLetter,
        ];
        let (verb, callers) = (self.pick(verbs), self.pick([1, 1, 1, 2]));
        self.use_token(machine, index, verb, callers).await
    }

    /// With two `callers`, both instances get the same call at once.
    pub(super) async fn use_token(
        &mut self,
        machine: &Machine,
        index: usize,
        verb: Verb,
        callers: usize,
    ) -> Checked {
        let token = self.tokens[index].clone();
        let (org, text, held) = (
            &self.tenants[token.tenant].org.clone(),
            &token.text,
            token.held,
        );
        let (now, first) = (machine.now(), self.random.usize(..2));
        let stranger = &self.tenants[1 - token.tenant].org;
        let stolen = machine.instances[first].ack(stranger, text).await;
        ensure(stolen == Err(Error::UnknownToken), || {
            format!("another org's ack: {stolen:?}")
        })?;

        let call = async |index: usize| -> Result<Option<Lease>, Error> {
            let (queue, delay) = (&machine.instances[index % 2], Duration::from_millis);
            match verb {
                Verb::Ack => queue.ack(org, text).await?,
                Verb::Nack { delay_ms } => queue.nack(org, text, delay(delay_ms)).await?,
                Verb::Release { delay_ms } => queue.release(org, text, delay(delay_ms)).await?,
                Verb::DeadLetter => drop(queue.dead_letter(org, text, "given up").await?),
                Verb::Extend => return queue.extend(org, text).await.map(Some),
            }
            Ok(None)
        };
        for outcome in join_all((first..first + callers).map(call)).await {
            let shown = outcome.as_ref().map(drop);
            self.note(
                machine,
                format!("{org} {verb:?} of delivery {}: {shown:?}", held.delivery),
            );
            let answer = match &outcome {
                Ok(_) => Answer::Done,
                Err(Error::LeaseOver(_)) => Answer::LeaseOver,
                Err(error) => self.excuse(error).map(|()| Answer::Failed)?,
            };
            if now >= held.expires_at {
                self.reach("expired token", true);
                ensure(answer == Answer::LeaseOver, || {
                    "an expired token worked".to_owned()
                })?;
                continue;
            }
            let has_successor = self.tokens[index..].iter().any(|later| {
                (later.tenant, later.group, later.held.message)
                    == (token.tenant, token.group, held.message)
                    && later.held.delivery > held.delivery
            });
            self.reach("stale token with a new holder", has_successor);
            self.reach(
                "settled on a full disk",
                self.is_disk_full && outcome.is_ok(),
            );
            let model = &mut self.tenants[token.tenant].groups[token.group];
            model.settled(held, verb, answer, now)?;
            if self.is_disk_full {
                model.may_have_put_off(held.message);
            }
            if let Ok(Some(lease)) = outcome {
                let expires_at = clock::of(lease.lease_expires_at);
                ensure(expires_at == now + LEASE_MS, || {
                    format!("wrong lease: {lease:?}")
                })?;
                self.tokens.push(Token {
                    text: lease.delivery_token,
                    held: Held { expires_at, ..held },
                    ..token
                });
            }
        }
        Ok(())
    }

    pub(super) async fn redrive(&mut self, machine: &Machine, tenant: usize) -> Checked {
        let (queue, org) = (self.instance(machine), self.tenants[tenant].org.clone());
        let outcome = queue.redrive(&org, &topic("jobs.dlq"), 1000).await;
        self.note(machine, format!("{org} redrive: {outcome:?}"));
        let is_complete = outcome.as_ref().is_ok_and(|done| done.remaining == 0);
        for group in &mut self.tenants[tenant].groups {
            group.redriven(is_complete);
        }
        match outcome {
            Ok(done) => self.reach("redriven", done.moved > 0),
            Err(error) if self.is_disk_full && error.code() == "no_room" => {}
            // It takes dead letters from its first one on.
            Err(Error::Invalid(_)) => {}
            Err(error) => self.excuse(&error)?,
        }
        Ok(())
    }

    pub(super) async fn check_counts(
        &mut self,
        machine: &Machine,
        tenant: usize,
        group: usize,
    ) -> Checked {
        let (queue, org) = (self.instance(machine), self.tenants[tenant].org.clone());
        let info = match queue.topic(&org, &topic("jobs")).await {
            Ok(info) => info,
            Err(error) => return self.excuse(&error),
        };
        let sent = &self.tenants[tenant].publications;
        let stored = sent.iter().filter(|one| one.message_id.is_some()).count();
        self.reach("retention", info.messages < stored as u64);
        let counts = &info.groups[group];
        let step = format!(
            "{org} {}: {} wait, {} held",
            counts.name, counts.backlog, counts.in_flight
        );
        self.note(machine, step);
        match machine.has_crashed() {
            true => Ok(()),
            false => self.tenants[tenant].groups[group].check_counts(counts),
        }
    }
}
