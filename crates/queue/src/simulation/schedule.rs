//! One seed's schedule: which step comes next, when the power fails and when the disk fills.

use std::collections::BTreeMap;
use std::time::Duration;

use buslane_bus::{Org, org};
use buslane_node::simulation::{Fault, SimulatedDisk};
use tokio::runtime::Builder;
use tokio::time::sleep;

use super::machine::{Machine, leave_space};
use super::model::{GroupModel, LEASE_MS, MAX_DELIVERIES, Verb};
use super::workers::{Publication, Token};
use super::{Checked, ensure};
use crate::{Error, GroupName, GroupSettings, NewMessage, Queue, TopicName, TopicSettings};

const START_MS: u64 = 1_800_000_000_000;
const BOOTS: usize = 4;
const RETENTION: Duration = Duration::from_secs(4);
/// Longer than a run, so that any second copy of a message is a fault.
const DEDUP_WINDOW: Duration = Duration::from_secs(24 * 60 * 60);
const DRAIN_ROUNDS: usize = 60;

/// How often the schedules reached each situation.
pub(super) type Reached = BTreeMap<&'static str, u64>;

/// What the schedules are for. The test fails if they stop reaching one.
pub(super) const SITUATIONS: [&str; 11] = [
    "call cut short",
    "delayed message delivered",
    "duplicate publish",
    "expired token",
    "last delivery",
    "publish refused for space",
    "redelivery",
    "redriven",
    "retention",
    "settled on a full disk",
    "stale token with a new holder",
];

/// One org's topic `jobs`.
pub(super) struct Tenant {
    pub(super) org: Org,
    pub(super) groups: [GroupModel; 2],
    pub(super) publications: Vec<Publication>,
}

pub(super) struct Run {
    pub(super) random: fastrand::Rng,
    disk: SimulatedDisk,
    /// The time of day at the next boot.
    now: u64,
    pub(super) is_disk_full: bool,
    is_power_failing: bool,
    pub(super) tenants: [Tenant; 2],
    /// Every token that was ever handed out, oldest first.
    pub(super) tokens: Vec<Token>,
    pub(super) trace: Vec<String>,
    pub(super) reached: Reached,
}

pub(super) fn topic(name: &str) -> TopicName {
    TopicName::new(name).unwrap()
}

pub(super) fn group_name(group: usize) -> GroupName {
    GroupName::new(["first", "second"][group]).unwrap()
}

impl Run {
    pub(super) fn new(seed: u64) -> Self {
        let tenant = |name| Tenant {
            org: org(name).unwrap(),
            groups: Default::default(),
            publications: Vec::new(),
        };
        Self {
            random: fastrand::Rng::with_seed(seed),
            disk: SimulatedDisk::new(!seed),
            now: START_MS,
            is_disk_full: false,
            is_power_failing: false,
            tenants: ["acme", "globex"].map(tenant),
            tokens: Vec::new(),
            trace: Vec::new(),
            reached: Reached::new(),
        }
    }

    pub(super) fn play(&mut self) -> Checked {
        // The queue's ids and the jitter of its retries come from this thread's generator.
        fastrand::seed(self.random.u64(..));
        leave_space(&self.disk);
        for boot in 0..=BOOTS {
            let mut builder = Builder::new_current_thread();
            let runtime = builder.enable_time().start_paused(true).build().unwrap();
            runtime.block_on(self.live(boot))?;
            drop(runtime);
            self.disk.lose_power();
            self.is_power_failing = false;
            self.now += self.pick([1, 50, 1000, 2 * LEASE_MS]);
        }
        Ok(())
    }

    async fn live(&mut self, boot: usize) -> Checked {
        let machine = &Machine::boot(&self.disk, self.now).await?;
        self.note(machine, format!("boot {boot}"));
        if boot == 0 {
            let made = self.make_topics(machine).await;
            made.map_err(|error| format!("cannot make the topics: {error:?}"))?;
        }
        if boot == BOOTS {
            return self.drain(machine).await;
        }
        let steps = self.random.usize(10..90);
        // Most boots end in the middle of a write, and the others between two steps.
        let failing_from = steps - self.random.usize(..10);
        for step in 0..steps {
            if step == failing_from {
                self.disk.fail_after(self.random.u64(..8), Fault::Crash);
                self.is_power_failing = true;
            }
            self.step(machine).await?;
            if machine.has_crashed() {
                ensure(self.is_power_failing, || "the store failed".to_owned())?;
                break;
            }
        }
        self.now = machine.now();
        Ok(())
    }

    async fn make_topics(&mut self, machine: &Machine) -> Result<(), Error> {
        let topic_settings = TopicSettings {
            retention: Some(RETENTION),
            dedup_window: Some(DEDUP_WINDOW),
            ..TopicSettings::default()
        };
        let group_settings = GroupSettings {
            lease: Some(Duration::from_millis(LEASE_MS)),
            max_deliveries: Some(MAX_DELIVERIES as u32),
            ..GroupSettings::default()
        };
        for (Tenant { org, .. }, queue) in self.tenants.iter().zip(&machine.instances) {
            for name in ["jobs", "jobs.dlq"] {
                (queue.put_topic(org, &topic(name), topic_settings.clone())).await?;
            }
            for group in [0, 1].map(group_name) {
                (queue.put_group(org, &topic("jobs"), &group, group_settings.clone())).await?;
            }
        }
        Ok(())
    }

    async fn step(&mut self, machine: &Machine) -> Checked {
        if !self.is_disk_full {
            leave_space(&self.disk);
        }
        // One group gets most of the work, so that its messages go through many deliveries.
        let (tenant, group) = self.pick([(0, 0), (0, 0), (0, 0), (0, 0), (0, 1), (1, 0), (1, 1)]);
        match self.random.u32(..100) {
            0..14 => self.publish(machine, tenant).await,
            14..42 => self.consume(machine, tenant, group).await,
            42..78 => self.use_some_token(machine).await,
            78..81 => self.redrive(machine, tenant).await,
            81..89 => self.check_counts(machine, tenant, group).await,
            89..98 => {
                let wait = self.pick([1, 40, 40, 300, 300, 1000, LEASE_MS, 9000]);
                sleep(Duration::from_millis(wait)).await;
                Ok(())
            }
            _ if self.is_disk_full => self.free_disk(machine).await,
            _ => self.fill_disk(machine).await,
        }
    }

    /// Publishes to a topic that nobody reads, until even the smallest message is refused.
    async fn fill_disk(&mut self, machine: &Machine) -> Checked {
        self.note(machine, "fill the disk".to_owned());
        self.is_disk_full = true;
        let (queue, org) = (self.instance(machine), self.tenants[1].org.clone());
        let mut size = 32 << 10;
        while size > 0 {
            let message = NewMessage::new(vec![b'x'; size]);
            match queue.publish(&org, &topic("filler"), message).await {
                Ok(_) => {}
                Err(error) if error.code() == "no_room" => size /= 8,
                Err(error) => return self.excuse(&error),
            }
        }
        Ok(())
    }

    async fn free_disk(&mut self, machine: &Machine) -> Checked {
        self.note(machine, "free the disk".to_owned());
        let (queue, org) = (self.instance(machine), &self.tenants[1].org);
        let deleted = queue.delete_topic(org, &topic("filler")).await;
        leave_space(&self.disk);
        self.is_disk_full = false;
        match deleted {
            Ok(()) | Err(Error::TopicNotFound) => Ok(()),
            Err(error) => self.excuse(&error),
        }
    }

    /// With no more faults, every message must reach an ack and then leave the disk.
    async fn drain(&mut self, machine: &Machine) -> Checked {
        self.free_disk(machine).await?;
        for tenant in 0..2 {
            // A power loss can lose the timer that a publish was about to set. The next sets it.
            self.publish_new(machine, tenant, 0, false).await?;
            let mut outcome = Ok(());
            for _ in 0..DRAIN_ROUNDS {
                leave_space(&self.disk);
                sleep(Duration::from_millis(LEASE_MS)).await;
                self.redrive(machine, tenant).await?;
                for group in 0..2 {
                    let first_new = self.tokens.len();
                    self.consume_once(machine, (tenant, group), 100, 0, 1)
                        .await?;
                    for token in first_new..self.tokens.len() {
                        self.use_token(machine, token, Verb::Ack, 1).await?;
                    }
                    self.check_counts(machine, tenant, group).await?;
                }
                outcome = self.check_drained(machine, tenant).await;
                if outcome.is_ok() {
                    break;
                }
            }
            outcome?;
        }
        Ok(())
    }

    async fn check_drained(&mut self, machine: &Machine, tenant: usize) -> Checked {
        let (queue, tenant) = (self.instance(machine), &self.tenants[tenant]);
        tenant
            .groups
            .iter()
            .try_for_each(GroupModel::check_drained)?;
        for name in ["jobs", "jobs.dlq"] {
            let info = queue.topic(&tenant.org, &topic(name)).await;
            let info = info.map_err(|error| format!("{error:?}"))?;
            let unsettled = info.groups.iter().map(|one| one.backlog + one.in_flight);
            let left = unsettled.sum::<u64>() + if name == "jobs" { info.messages } else { 0 };
            ensure(left == 0, || format!("not drained: {info:?}"))?;
        }
        Ok(())
    }

    /// Accepts an error only while the power is failing.
    pub(super) fn excuse(&mut self, error: &Error) -> Checked {
        self.reach("call cut short", true);
        ensure(self.is_power_failing, || {
            format!("an error without a cause: {error:?}")
        })
    }

    pub(super) fn instance<'a>(&mut self, machine: &'a Machine) -> &'a Queue {
        &machine.instances[self.random.usize(..2)]
    }

    pub(super) fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.random.usize(..N)]
    }

    pub(super) fn reach(&mut self, situation: &'static str, is_reached: bool) {
        *self.reached.entry(situation).or_default() += u64::from(is_reached);
    }

    pub(super) fn note(&mut self, machine: &Machine, step: String) {
        self.trace
            .push(format!("{:>7} {step}", machine.now() - START_MS));
    }
}
