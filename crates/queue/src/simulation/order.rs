//! An ordered topic under workers, a publisher and an operator who all act at once.
//!
//! Through nacks, lapsed leases, stale tokens, seeks, redrives, deletions and power losses, no key
//! may have two holders, none may go out of order, and in the end none may be stuck.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use buslane_bus::Org;
use buslane_node::simulation::{Fault, SimulatedDisk};
use futures_util::future::{join_all, join3};
use tokio::runtime::Builder;
use tokio::time::sleep;

use super::machine::Machine;
use super::schedule::{Reached, group_name, topic};
use super::{Checked, ensure, seeds};
use crate::{
    Choice, ConsumeOptions, Delivery, Error, GroupSettings, NewMessage, Offset, Position, Queue,
    TopicSettings, clock,
};

const BOOTS: usize = 3;
const MAX_DELIVERIES: u64 = 3;
/// Of the two groups. An ack under the first must always win its claim, and under the second not.
const LEASES_MS: [u64; 2] = [2000, 12_000];
/// Far less than a parked message waits when nobody wakes it.
const DRAIN_ROUNDS: usize = 40;
const SITUATIONS: [&str; 7] = [
    "deleted",
    "next of a key",
    "power loss in a call",
    "redelivery",
    "redriven",
    "seek",
    "stale token",
];

/// The latest delivery of one key to one incarnation of a group.
#[derive(Clone, Debug)]
struct Holder {
    token: String,
    id: String,
    offset: Offset,
    count: u64,
    expires_at: u64,
    boot: usize,
    /// Whether a call that ends the delivery has begun.
    is_ending: bool,
    /// Whether such a call can have settled the message.
    may_be_settled: bool,
    /// Whether one has succeeded, so that the token is stale.
    has_ended: bool,
}

#[derive(Default)]
struct Model {
    boot: usize,
    is_draining: bool,
    holders: BTreeMap<(u64, String), Holder>,
    deliveries: Vec<(usize, Delivery)>,
    published: Vec<String>,
    deleted: BTreeSet<String>,
    acked: [BTreeSet<String>; 2],
    broken: Option<String>,
    reached: Reached,
}

impl Model {
    fn check(&mut self, holds: bool, broken: impl FnOnce() -> String) {
        if !holds {
            self.broken.get_or_insert_with(broken);
        }
    }

    fn reach(&mut self, situation: &'static str, is_reached: bool) {
        *self.reached.entry(situation).or_default() += u64::from(is_reached);
    }

    fn delivered(&mut self, consumer: u64, delivery: &Delivery, now: u64) {
        let message = &delivery.message;
        let Some(key) = message.partition_key.clone() else {
            return;
        };
        let new = Holder {
            token: delivery.delivery_token.clone(),
            id: message.message_id.clone(),
            offset: message.offset,
            count: delivery.delivery_count,
            expires_at: clock::of(delivery.lease_expires_at),
            boot: self.boot,
            is_ending: false,
            may_be_settled: false,
            has_ended: false,
        };
        let old = self.holders.insert((consumer, key), new.clone());
        let is_again = old.as_ref().is_some_and(|old| old.offset == new.offset);
        let say = |rule: &str| format!("{rule} at {now}: {old:?}, then {new:?}");
        // A power loss may cost a delivery.
        let most = old.as_ref().filter(|_| is_again).map_or(0, |old| old.count) + 1;
        self.check(self.boot > 0 || new.count <= most, || {
            say("waiting was counted")
        });
        let Some(old) = &old else { return };
        let is_gone = self.deleted.contains(&old.id);
        let is_free = old.is_ending || old.expires_at <= now || is_gone;
        self.check(is_free, || say("a key has two holders"));
        let may_be_dead = old.count == MAX_DELIVERIES || old.boot < self.boot;
        let is_next = old.offset < new.offset && (old.may_be_settled || may_be_dead || is_gone);
        self.check(is_again || is_next, || say("a key is out of order"));
        self.reach("redelivery", is_again);
        self.reach("next of a key", is_next);
    }

    /// The holder whose token this is, unless its delivery has ended or another has followed.
    fn holder(&mut self, token: &str) -> Option<&mut Holder> {
        let mut holders = self.holders.values_mut();
        holders.find(|holder| holder.token == token && !holder.has_ended)
    }
}

struct World<'a> {
    machine: &'a Machine,
    model: &'a RefCell<Model>,
    org: Org,
    ends_at: u64,
}

fn pick<T: Copy, const N: usize>(choices: [T; N]) -> T {
    choices[fastrand::usize(..N)]
}

/// The pauses are few and round, so that calls often meet.
async fn pause<const N: usize>(choices_ms: [u64; N]) {
    sleep(Duration::from_millis(pick(choices_ms))).await;
    for _ in 0..fastrand::u8(..6) {
        tokio::task::yield_now().await;
    }
}

impl World<'_> {
    fn queue(&self) -> &Queue {
        &self.machine.instances[fastrand::usize(..2)]
    }

    fn is_running(&self) -> bool {
        self.machine.now() < self.ends_at && !self.machine.has_crashed()
    }

    /// Only a power loss excuses an error that is not an ordinary answer.
    fn excuse<T>(&self, outcome: Result<T, Error>) -> Option<T> {
        let mut model = self.model.borrow_mut();
        match &outcome {
            Ok(_) | Err(Error::LeaseOver(_) | Error::MessageNotFound(_)) => {}
            Err(error) => {
                model.reach("power loss in a call", true);
                model.check(self.machine.has_crashed(), || format!("{error:?}"));
            }
        }
        outcome.ok()
    }

    async fn make_topics(&self, is_ordered: bool) -> Result<(), Error> {
        let (queue, org, jobs) = (self.queue(), &self.org, topic("jobs"));
        for name in [&jobs, &topic("jobs.dlq")] {
            let settings = TopicSettings {
                ordered: Some(is_ordered && *name == jobs),
                dedup_window: Some(Duration::from_secs(24 * 60 * 60)),
                ..TopicSettings::default()
            };
            queue.put_topic(org, name, settings).await?;
        }
        for (group, lease_ms) in LEASES_MS.into_iter().enumerate() {
            let settings = GroupSettings {
                lease: Some(Duration::from_millis(lease_ms)),
                max_deliveries: Some(MAX_DELIVERIES as u32),
                ..GroupSettings::default()
            };
            (queue.put_group(org, &jobs, &group_name(group), settings)).await?;
        }
        Ok(())
    }

    async fn publish(&self) {
        while self.is_running() {
            let message = |_| NewMessage {
                partition_key: pick([Some("a"), Some("a"), Some("b"), Some("c"), None])
                    .map(Into::into),
                delay: Duration::from_millis(pick([0, 0, 0, 0, 0, 0, 0, 900])),
                ..NewMessage::new("1")
            };
            let (jobs, batch) = (topic("jobs"), (0..pick([1, 2, 6])).map(message).collect());
            let outcomes = self.queue().publish_batch(&self.org, &jobs, batch).await;
            for outcome in self.excuse(outcomes).unwrap_or_default() {
                let id = self.excuse(outcome).map(|receipt| receipt.message_id);
                self.model.borrow_mut().published.extend(id);
            }
            pause([100, 1000, 3000]).await;
        }
    }

    async fn consume(&self, group: usize, options: ConsumeOptions) -> Vec<Delivery> {
        let (queue, jobs, name) = (self.queue(), [topic("jobs")], group_name(group));
        let deliveries = queue.consume_from(&self.org, &jobs, &name, options).await;
        let deliveries = self.excuse(deliveries).unwrap_or_default();
        let mut model = self.model.borrow_mut();
        for delivery in &deliveries {
            let ticket = queue.0.signer.verify(&self.org, &delivery.delivery_token);
            model.delivered(ticket.unwrap().consumer.0, delivery, self.machine.now());
            model.deliveries.push((group, delivery.clone()));
        }
        deliveries
    }

    async fn work(&self, group: usize) {
        while self.is_running() {
            let wait = Duration::from_millis(pick([100, 1000]));
            let mut options = ConsumeOptions::new(pick([1, 1, 4]), wait);
            options.lease =
                pick([None, None, None, Some(500), Some(15_000)]).map(Duration::from_millis);
            for delivery in self.consume(group, options).await {
                pause([0, 0, 0, 100, 100, 500, 2000]).await;
                self.settle(group, &delivery).await;
            }
            let old = fastrand::choice(&self.model.borrow().deliveries).cloned();
            if let Some((group, delivery)) = old.filter(|_| fastrand::u8(..3) == 0) {
                self.settle(group, &delivery).await;
            }
        }
    }

    /// Does one thing with a token, which may be stale. Sometimes that is nothing.
    async fn settle(&self, group: usize, delivery: &Delivery) {
        let (queue, org, token) = (self.queue(), &self.org, &delivery.delivery_token);
        let (now, delay) = (self.machine.now(), Duration::from_millis(pick([0, 0, 500])));
        let lease_ms = pick([500, 3000]);
        let verb = {
            let mut model = self.model.borrow_mut();
            let verb = if model.is_draining {
                0
            } else {
                fastrand::u8(..13)
            };
            let has_expired = clock::of(delivery.lease_expires_at) <= now;
            let holder = model.holder(token).filter(|_| !has_expired);
            let is_stale = holder.is_none();
            match (holder, verb) {
                (Some(holder), 0..11) => {
                    holder.is_ending = true;
                    holder.may_be_settled |= verb < 7;
                }
                (Some(holder), 11) => holder.expires_at = holder.expires_at.min(now + lease_ms),
                _ => {}
            }
            model.reach("stale token", is_stale);
            // An ack whose answer is lost may have happened.
            if verb < 6 && (!is_stale || delivery.message.partition_key.is_none()) {
                model.acked[group].insert(delivery.message.message_id.clone());
            }
            verb
        };
        let outcome = match verb {
            0..6 => queue.ack(org, token).await,
            6 => queue.dead_letter(org, token, "given up").await.map(drop),
            7..10 => queue.nack(org, token, delay).await,
            10 => queue.release(org, token, delay).await,
            11 => {
                let lease = Some(Duration::from_millis(lease_ms));
                queue.extend_by(org, token, lease).await.map(|lease| {
                    if let Some(holder) = self.model.borrow_mut().holder(token) {
                        holder.expires_at = clock::of(lease.lease_expires_at);
                    }
                })
            }
            _ => Ok(()),
        };
        if self.excuse(outcome).is_some()
            && let Some(holder) = self.model.borrow_mut().holder(token)
        {
            holder.has_ended = verb < 11;
        }
    }

    async fn operate(&self) {
        let (org, jobs) = (&self.org, &topic("jobs"));
        while self.is_running() {
            pause([500, 2000]).await;
            let id = fastrand::choice(self.model.borrow().published.iter().rev().take(12)).cloned();
            let (situation, is_reached) = match (fastrand::u8(..12), id) {
                (0, _) => {
                    let group = group_name(fastrand::usize(..2));
                    let moved = self.queue().seek(org, jobs, &group, Position::Beginning);
                    ("seek", self.excuse(moved.await).is_some())
                }
                (1..4, Some(id)) => {
                    self.model.borrow_mut().deleted.insert(id.clone());
                    let deleted = self.queue().delete_message(org, jobs, &id).await;
                    ("deleted", self.excuse(deleted).is_some())
                }
                (4..8, _) => (
                    "redriven",
                    self.redrive(Choice::Reason("given up".into())).await,
                ),
                _ => ("redriven", self.redrive(Choice::All).await),
            };
            self.model.borrow_mut().reach(situation, is_reached);
        }
    }

    async fn redrive(&self, choice: Choice) -> bool {
        let letters = topic("jobs.dlq");
        let done = self
            .queue()
            .redrive_chosen(&self.org, &letters, choice, 1000);
        self.excuse(done.await).is_some_and(|done| done.moved > 0)
    }

    /// With no more faults, every message that was not deleted must reach an ack in both groups.
    async fn drain(&self) -> Checked {
        self.model.borrow_mut().is_draining = true;
        // A power loss can lose the timer that a publish was about to set. The next sets it.
        let (jobs, last) = (topic("jobs"), NewMessage::new("1"));
        self.excuse(self.queue().publish(&self.org, &jobs, last).await);
        let mut left = String::new();
        for _ in 0..DRAIN_ROUNDS {
            sleep(Duration::from_secs(4)).await;
            self.redrive(Choice::All).await;
            for group in 0..2 {
                let options = ConsumeOptions::new(10, Duration::ZERO);
                while let deliveries @ [_, ..] = &self.consume(group, options).await[..] {
                    for delivery in deliveries {
                        self.settle(group, delivery).await;
                    }
                }
            }
            let mut infos = Vec::new();
            for name in ["jobs", "jobs.dlq"] {
                infos.extend(self.excuse(self.queue().topic(&self.org, &topic(name)).await));
            }
            let mut groups = infos.iter().flat_map(|info| &info.groups);
            if groups.all(|group| group.backlog + group.in_flight == 0) && infos[0].delayed == 0 {
                let model = self.model.borrow();
                let is_acked = |id: &String| model.acked.iter().all(|ids| ids.contains(id));
                let mut owed = model
                    .published
                    .iter()
                    .filter(|id| !model.deleted.contains(*id));
                let lost = owed.find(|id| !is_acked(id));
                return ensure(lost.is_none(), || format!("a message is lost: {lost:?}"));
            }
            left = format!("a key is stuck: {infos:?}");
        }
        Err(left)
    }
}

fn play(seed: u64, is_ordered: bool) -> (Checked, Reached) {
    fastrand::seed(seed);
    let (disk, model) = (SimulatedDisk::new(!seed), RefCell::new(Model::default()));
    let mut now = 1_800_000_000_000;
    for boot in 0..=BOOTS {
        model.borrow_mut().boot = boot;
        let live = async {
            let machine = &Machine::boot(&disk, now).await?;
            let world = World {
                machine,
                model: &model,
                org: buslane_bus::org("acme").unwrap(),
                ends_at: now + 15_000,
            };
            if boot == BOOTS {
                return world.drain().await;
            } else if boot == 0 {
                world.excuse(world.make_topics(is_ordered).await);
            }
            let workers = join_all([0, 0, 0, 1, 1].map(|group| world.work(group)));
            let power = async {
                pause([3000, 8000, 14_000]).await;
                disk.fail_after(fastrand::u64(..30), Fault::Crash);
            };
            tokio::join!(join3(workers, world.publish(), world.operate()), power);
            now = machine.now() + pick([1, 1000, 20_000]);
            Ok(())
        };
        let mut builder = Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        let outcome = runtime.block_on(live);
        drop(runtime);
        disk.lose_power();
        let broken = model.borrow_mut().broken.take().or(outcome.err());
        if let Some(broken) = broken {
            return (Err(format!("boot {boot}: {broken}")), model.take().reached);
        }
    }
    (Ok(()), model.take().reached)
}

#[test]
fn every_key_keeps_its_order_and_one_holder() {
    let (mut reached, mut failures) = (Reached::new(), Vec::new());
    for seed in seeds() {
        let (outcome, counts) = play(seed, true);
        let failure = |broken| format!("SEEDS={seed}..{}: {broken}", seed + 1);
        failures.extend(outcome.err().map(failure));
        for (situation, count) in counts {
            *reached.entry(situation).or_default() += count;
        }
    }
    println!("{:?}: {reached:#?}", seeds());
    assert!(failures.is_empty(), "replay with\n{}", failures.join("\n"));
    let least = (seeds().end - seeds().start) / 5;
    for situation in SITUATIONS {
        let count = reached.get(situation).copied().unwrap_or(0);
        assert!(count >= least, "too few of: {situation}");
    }
}

#[test]
fn it_fails_on_a_topic_that_is_not_ordered() {
    let broken = play(0, false).0.unwrap_err();
    assert!(broken.contains("a key"), "{broken}");
}
