//! The bus's durable timers, with two instances.

use buslane_bus::coordination::{Job, Timers};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::*;

/// An org, a key, and how many seconds the job takes.
#[derive(Serialize, Deserialize)]
struct Work(String, usize, u32);

impl Job for Work {
    const STREAM: &str = "work";
    const ROOT: &str = "work";

    fn key(&self) -> String {
        format!("{}{}", self.0, self.1)
    }

    fn org(&self) -> Option<Org> {
        buslane_bus::org(&self.0).ok()
    }
}

/// The key and the time of each start.
type Starts = Arc<Mutex<Vec<(String, Instant)>>>;

fn start_instance(bus: &Bus, starts: &Starts) -> Arc<Timers<Work>> {
    let (timers, starts) = (Arc::new(Timers::new(bus)), starts.clone());
    let handler = move |work: Work, _| {
        starts.lock().push((work.key(), Instant::now()));
        async move {
            sleep(work.2 * SECOND).await;
            None
        }
    };
    let running = timers.clone();
    tokio::spawn(async move { running.run(&CancellationToken::new(), handler).await });
    timers
}

#[tokio::test(start_paused = true)]
async fn a_job_that_outlasts_its_lease_is_not_started_twice() {
    let (fixture, starts) = (Fixture::start().await, Starts::default());
    let [first, _second] = [(); 2].map(|()| start_instance(&fixture.bus, &starts));
    let slow = Work("acme".to_owned(), 0, 600);
    first.set(slow, None).await.unwrap();
    sleep(HOUR).await;
    assert_eq!(starts.lock().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_org_with_thousands_of_slow_jobs_delays_no_other_and_loses_none() {
    const JOBS: usize = 5000;
    let (fixture, starts) = (Fixture::start().await, Starts::default());
    let timers = start_instance(&fixture.bus, &starts);
    let work = |key| timers.set(Work("busy".to_owned(), key, 1), None);
    let set = crate::engine::concurrently((0..JOBS).map(work).collect()).await;
    assert!(set.iter().all(Result::is_ok));
    sleep(SECOND / 2).await;

    let set_at = Instant::now();
    timers
        .set(Work("quiet".to_owned(), 0, 0), None)
        .await
        .unwrap();
    sleep(HOUR).await;
    let starts = starts.lock();
    let (_, quiet) = starts.iter().find(|(key, _)| key == "quiet0").unwrap();
    assert!(*quiet - set_at < SECOND / 10);
    let keys = std::collections::HashSet::<_>::from_iter(starts.iter().map(|(key, _)| key));
    assert_eq!((keys.len(), starts.len()), (JOBS + 1, JOBS + 1));
}
