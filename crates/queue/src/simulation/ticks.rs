//! Schedules on two instances, through power losses that fall in the middle of a tick.
//!
//! Workers ack each message at once and most topics then drop it, so only they would see a second
//! copy. No tick may come twice or early, and none may be left out but by downtime.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use buslane_bus::{Org, org};
use buslane_node::simulation::{Fault, SimulatedDisk};
use parking_lot::Mutex;
use tokio::runtime::Builder;
use tokio::time::sleep;

use super::machine::Machine;
use super::{Checked, ensure, seeds};
use crate::schedules::{SWITCHED_OFF, Safeguard, TICK_HEADER};
use crate::{
    Error, GroupName, NewMessage, Queue, ScheduleName, ScheduleSettings, TopicName, TopicSettings,
    clock,
};

/// A whole hour, so that every tick is a multiple of its period.
const START_MS: u64 = 1_800_000_000_000;
const BOOTS: usize = 4;
const QUICK_SEEDS: Range<u64> = 0..10;
/// A timer that was running returns after its lease.
const TIMER_RECOVERY_MS: u64 = 8000;
/// Under a short dedup window, a tick that may be on its way is waited for.
const CLAIM_RECOVERY_MS: u64 = 33_000;

/// A schedule, with a topic of the same name.
struct Case {
    org: &'static str,
    name: &'static str,
    cron: &'static str,
    period_ms: u64,
    dedup_window_ms: u64,
}

const fn case(
    (org, name): (&'static str, &'static str),
    cron: &'static str,
    period_ms: u64,
    dedup_window_ms: u64,
) -> Case {
    Case {
        org,
        name,
        cron,
        period_ms,
        dedup_window_ms,
    }
}

static CASES: [Case; 4] = [
    case(("acme", "often"), "*/20 * * * * *", 20_000, 120_000),
    case(("acme", "brief"), "* * * * *", 60_000, 100),
    case(("globex", "brief"), "@every 1m", 60_000, 100),
    case(("globex", "off"), "*/3 * * * *", 180_000, 0),
];

/// For each case and tick, the messages that the workers got and when each was published.
type Seen = Arc<Mutex<BTreeMap<(usize, u64), BTreeSet<(String, u64)>>>>;

impl Case {
    fn names(&self) -> (Org, TopicName) {
        (org(self.org).unwrap(), TopicName::new(self.name).unwrap())
    }

    async fn make(&self, queue: &Queue) -> Result<(), Error> {
        let (org, topic) = self.names();
        let settings = TopicSettings {
            retention: (self.period_ms >= 60_000).then_some(Duration::ZERO),
            dedup_window: Some(Duration::from_millis(self.dedup_window_ms)),
            ..TopicSettings::default()
        };
        queue.put_topic(&org, &topic, settings).await?;
        self.put(queue).await
    }

    async fn put(&self, queue: &Queue) -> Result<(), Error> {
        let (org, topic) = self.names();
        let settings = ScheduleSettings {
            cron: Some(self.cron.to_owned()),
            topic: Some(topic),
            payload: Some(NewMessage::new("1").payload),
            ..ScheduleSettings::default()
        };
        let name = ScheduleName::new(self.name)?;
        queue.put_schedule(&org, &name, settings).await.map(drop)
    }

    /// Whether a boot that was sound for `uptime` had time to publish a tick before the next.
    fn is_owed(&self, tick: u64, uptime: &Range<u64>) -> bool {
        let needed_ms = match self.dedup_window_ms {
            _ if tick >= uptime.start + TIMER_RECOVERY_MS => 100,
            100 => CLAIM_RECOVERY_MS,
            _ => TIMER_RECOVERY_MS,
        };
        tick.max(uptime.start) + needed_ms <= uptime.end.min(tick + self.period_ms)
    }
}

async fn work(queue: Queue, index: usize, seen: Seen) {
    let ((org, topic), group) = (CASES[index].names(), GroupName::default());
    while let Ok(deliveries) = (queue.consume(&org, &topic, &group, 10, crate::MAX_WAIT)).await {
        for delivery in deliveries {
            let message = delivery.message;
            let tick = clock::of(message.headers[TICK_HEADER].parse().unwrap());
            let copy = (message.message_id, clock::of(message.published_at));
            seen.lock().entry((index, tick)).or_default().insert(copy);
            drop(queue.ack(&org, &delivery.delivery_token).await);
        }
    }
}

struct Run {
    random: fastrand::Rng,
    disk: SimulatedDisk,
    now: u64,
    seen: Seen,
    /// From each boot until its power began to fail.
    uptimes: Vec<Range<u64>>,
}

impl Run {
    fn play(seed: u64) -> Checked {
        let mut run = Self {
            random: fastrand::Rng::with_seed(seed),
            disk: SimulatedDisk::new(!seed),
            now: START_MS,
            seen: Seen::default(),
            uptimes: Vec::new(),
        };
        fastrand::seed(run.random.u64(..));
        for boot in 0..=BOOTS {
            let mut builder = Builder::new_current_thread();
            let runtime = builder.enable_time().start_paused(true).build().unwrap();
            runtime.block_on(run.live(boot))?;
            drop(runtime);
            run.disk.lose_power();
            run.now += [1, 300, 3000, 20_000, 150_000, 700_000][run.random.usize(..6)];
        }
        (0..CASES.len()).try_for_each(|index| run.check(index))
    }

    async fn live(&mut self, boot: usize) -> Checked {
        let machine = &Machine::boot(&self.disk, self.now).await?;
        let began = self.now;
        for (index, case) in CASES.iter().enumerate() {
            let queue = &machine.instances[index % 2];
            if boot == 0 {
                (case.make(queue).await).map_err(|error| format!("{error:?}"))?;
            }
            tokio::spawn(work(queue.clone(), index, self.seen.clone()));
        }
        // The last boot has time to deliver all that the others left.
        let minutes = u32::from(boot == BOOTS || self.random.u32(..3) == 0);
        for _ in 0..minutes {
            sleep(Duration::from_millis(60_000 - machine.now() % 60_000)).await;
            self.race_with_ticks(machine);
            sleep(Duration::from_millis(1)).await;
        }
        sleep(Duration::from_millis(59_999 - machine.now() % 60_000)).await;
        self.uptimes.push(began..machine.now());
        self.disk.fail_after(self.random.u64(..16), Fault::Crash);
        sleep(Duration::from_millis(1)).await;
        self.race_with_ticks(machine);
        sleep(Duration::from_millis(5)).await;
        self.now = machine.now();
        Ok(())
    }

    /// Setting a schedule again starts its job beside the one that is publishing.
    fn race_with_ticks(&mut self, machine: &Machine) {
        for case in &CASES {
            if self.random.bool() {
                let queue = machine.instances[self.random.usize(..2)].clone();
                tokio::spawn(async move { case.put(&queue).await });
            }
        }
    }

    fn check(&self, index: usize) -> Checked {
        let (case, mut seen) = (&CASES[index], self.seen.lock());
        let ticks = (START_MS + case.period_ms..self.now).step_by(case.period_ms as usize);
        for tick in ticks {
            let copies = seen.remove(&(index, tick)).unwrap_or_default();
            let broken = |how: &str| {
                let (org, name, uptimes) = (case.org, case.name, &self.uptimes);
                format!("{org} {name}: the tick {tick} {how}: {copies:?}; up {uptimes:?}")
            };
            ensure(copies.len() <= 1, || broken("was published twice"))?;
            let is_owed = self.uptimes.iter().any(|up| case.is_owed(tick, up));
            ensure(!is_owed || copies.len() == 1, || broken("was skipped"))?;
            let is_timely = |(_, at): &(String, u64)| (tick..=tick + case.period_ms).contains(at);
            ensure(copies.iter().all(is_timely), || {
                broken("was early or stale")
            })?;
        }
        let stray = seen.keys().find(|(case, _)| *case == index);
        ensure(stray.is_none(), || format!("no such tick: {stray:?}"))
    }
}

#[test]
fn each_tick_is_published_once_through_power_losses() {
    let failure = |seed| {
        Some(format!(
            "SEEDS={seed}..{}: {}",
            seed + 1,
            Run::play(seed).err()?
        ))
    };
    let chosen = std::env::var_os("SEEDS").map_or(QUICK_SEEDS, |_| seeds());
    let failures: Vec<_> = chosen.filter_map(failure).collect();
    assert!(failures.is_empty(), "replay with\n{}", failures.join("\n"));
}

#[test]
fn a_tick_comes_twice_without_the_search_or_the_pins() {
    for safeguard in [Safeguard::Search, Safeguard::Pins] {
        SWITCHED_OFF.set(Some(safeguard));
        let is_twice = |seed| Run::play(seed).is_err_and(|broken| broken.contains("twice"));
        let is_noticed = super::QUICK_SEEDS.into_iter().any(is_twice);
        SWITCHED_OFF.set(None);
        assert!(is_noticed, "no seed needs {safeguard:?}");
    }
}
