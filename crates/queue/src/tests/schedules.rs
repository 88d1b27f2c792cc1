//! Schedules on the fake clock.

use buslane_bus::wire::Timestamp;

use super::*;
use crate::schedules::TICK_HEADER;
use crate::{Error, Offset, ScheduleName, ScheduleSettings, clock};

fn name(number: usize) -> ScheduleName {
    ScheduleName::new(&format!("s{number}")).unwrap()
}

impl Fixture {
    async fn put_schedule(&self, number: usize, cron: &str, timezone: &str) {
        let settings = ScheduleSettings {
            cron: Some(cron.to_owned()),
            timezone: Some(timezone.to_owned()),
            topic: Some(self.jobs.clone()),
            payload: Some(NewMessage::new("1").payload),
            ..ScheduleSettings::default()
        };
        let name = name(number);
        (self.queue.put_schedule(&self.org, &name, settings).await).unwrap();
    }

    /// The tick of each message, and when it was published.
    async fn ticks(&self) -> Vec<(Timestamp, Timestamp)> {
        let page = (self.queue).read(
            &self.org,
            &self.jobs,
            Offset::default(),
            100,
            Duration::ZERO,
        );
        let messages = page.await.unwrap().messages.into_iter();
        let times =
            messages.map(|one| (one.headers[TICK_HEADER].parse().unwrap(), one.published_at));
        times.collect()
    }
}

#[tokio::test(start_paused = true)]
async fn half_past_two_fires_once_as_summer_time_begins_and_ends_in_both_hemispheres() {
    // The tick in the night of the change, and the next.
    for (zone, ticks) in [
        ("Europe/Berlin", ["03-28T01:00", "03-29T00:30"]),
        ("Europe/Berlin", ["10-31T00:30", "11-01T01:30"]),
        ("Australia/Sydney", ["04-03T15:30", "04-04T16:30"]),
        ("Australia/Sydney", ["10-02T16:00", "10-03T15:30"]),
    ] {
        let [tick, next] = ticks.map(|time| format!("2027-{time}:00Z").parse().unwrap());
        let start = Duration::from_millis(clock::of(tick)) - 2 * HOUR / 3;
        let fixture = Fixture::start_with(Config::new(""), SimulatedDisk::new(1), start).await;
        fixture.put_schedule(0, "30 2 * * *", zone).await;
        sleep(2 * HOUR).await;
        let [(scheduled, published)] = fixture.ticks().await[..] else {
            panic!("{zone} has not one tick around {tick}");
        };
        let late = clock::of(published).checked_sub(clock::of(tick));
        assert!(
            scheduled == tick && late.is_some_and(|late| late < 100),
            "{scheduled} {published}"
        );
        let shown = fixture.queue.schedule(&fixture.org, &name(0)).await;
        assert_eq!(shown.unwrap().next_run_at, Some(next));
    }
}

#[tokio::test(start_paused = true)]
async fn idle_schedules_use_neither_the_bus_nor_a_task() {
    let fixture = Fixture::start().await;
    fixture.put_schedule(0, "@yearly", "UTC").await;
    sleep(HOUR / 10).await;
    let metrics = tokio::runtime::Handle::current().metrics();
    let tasks = metrics.num_alive_tasks();
    for number in 1..200 {
        fixture.put_schedule(number, "@yearly", "UTC").await;
    }
    sleep(HOUR / 10).await;
    let mut traffic = [
        fixture.traffic("$JS.ACK.>"),
        fixture.traffic("queue.acme.>"),
    ];
    sleep(HOUR).await;
    assert!(traffic.iter_mut().all(|one| one.take().is_empty()));
    assert!(metrics.num_alive_tasks() <= tasks);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_schedule_leaves_nothing_behind() {
    let fixture = Fixture::start().await;
    let Fixture { queue, org, .. } = &fixture;
    fixture.put_schedule(0, "@every 10s", "UTC").await;
    sleep(35 * SECOND).await;
    queue.delete_schedule(org, &name(0)).await.unwrap();
    sleep(HOUR / 10).await;
    assert_eq!(fixture.ticks().await.len(), 3);
    assert_eq!(
        queue.state(org).unwrap().names(">").await.unwrap(),
        ["jobs"]
    );
    let timers = buslane_bus::qualify(buslane_bus::Owner::Platform, "buslane_queue_schedules");
    let timers = queue.jetstream().stream_info(&timers.unwrap()).await;
    assert_eq!(timers.unwrap().state.messages, 0);
}

#[tokio::test(start_paused = true)]
async fn a_record_of_a_later_release_is_refused_but_can_be_deleted() {
    let fixture = Fixture::start().await;
    let Fixture { queue, org, .. } = &fixture;
    fixture.put_schedule(0, "@every 10s", "UTC").await;
    let state = queue.state(org).unwrap();
    let entry = state.newest::<serde_json::Value>("schedule.s0").await;
    let mut record = entry.unwrap().unwrap().value;
    record["version"] = 2.into();
    state.put("schedule.s0", &record).await.unwrap();
    sleep(HOUR / 10).await;
    assert_eq!(queue.schedule(org, &name(0)).await, Err(Error::Damaged));
    assert_eq!(queue.exists(org, &fixture.jobs, None).await, Ok(false));
    queue.delete_schedule(org, &name(0)).await.unwrap();
}
