//! The engine as a Tokio task on a simulated disk, so that a paused runtime controls all its time.

use std::sync::Arc;
use std::sync::mpsc::Receiver;

use buslane_store::{Finished, Job, Prefetch};
use tokio::time::timeout;

use super::Engine;
use super::attempt::Wanted;
use super::context::Time;
use super::driver::{Driver, ExitGuard, Host};
use crate::intake::{Input, Intake};
use crate::node::Shared;
use crate::simulation::{Simulation, TokioClock};
use crate::{Config, StartError};

/// Maintenance that never comes to rest would stop the paused clock, and hang the test.
const JOBS_PER_INSTANT: u32 = 2000;

/// Opens the store, and leaves the engine running until it gets [`Input::Stop`].
pub(crate) fn spawn_task(
    config: &Config,
    simulation: Simulation,
    clock: TokioClock,
    shared: Arc<Shared>,
    inputs: Receiver<Input>,
) -> Result<(), StartError> {
    let mut host = Simulated {
        clock,
        intake: shared.intake.clone(),
        job: None,
        recent_jobs: (0, 0),
    };
    let engine = Engine::open(
        Arc::new(simulation.disk),
        simulation.options,
        Arc::clone(&shared.router),
        config.max_memory,
        host.now(),
    );
    let engine = engine.map_err(|error| StartError(error.to_string()))?;
    let guard = ExitGuard(Arc::clone(&shared));
    let mut driver = Driver::new(engine, host, inputs, shared);
    tokio::spawn(async move {
        let arrival = &guard.0.intake.arrival;
        while !driver.is_finished() {
            // Other tasks run between turns, and during a sync.
            tokio::task::yield_now().await;
            let first = driver.inputs.try_recv().ok();
            match driver.idle_time().filter(|_| first.is_none()) {
                None if first.is_none() => arrival.notified().await,
                Some(wait) if !wait.is_zero() => drop(timeout(wait, arrival.notified()).await),
                _ => {}
            }
            if let Some(commit) = driver.turn(first) {
                tokio::task::yield_now().await;
                if driver.may_work_ahead() {
                    driver.work_ahead(|| true);
                }
                driver.finish_commit(commit.run());
            }
        }
        driver.close();
    });
    Ok(())
}

struct Simulated {
    clock: TokioClock,
    intake: Intake,
    /// It runs in the next turn.
    job: Option<Job>,
    /// When the last job was started, and how many were started then.
    recent_jobs: (Time, u32),
}

impl Host for Simulated {
    fn now(&mut self) -> Time {
        let since_1970 = self.clock.now().duration_since(std::time::UNIX_EPOCH);
        since_1970.map_or(0, |time| time.as_nanos() as Time)
    }

    fn elapsed(&self) -> Time {
        self.clock.elapsed().as_nanos() as Time
    }

    fn start_job(&mut self, job: Job) -> bool {
        let ((last, count), now) = (self.recent_jobs, self.elapsed());
        assert!(count < JOBS_PER_INSTANT, "maintenance does not end");
        self.recent_jobs = (now, if last == now { count + 1 } else { 1 });
        self.job = Some(job);
        self.intake.signal(Input::Wake);
        true
    }

    fn finish_job(&mut self) -> Option<Finished> {
        self.job.take().map(Job::run)
    }

    fn prefetch(&mut self, wanted: Wanted) {
        wanted.parts.into_iter().for_each(Prefetch::run);
        (self.intake).signal(Input::Prefetched(wanted.flow, wanted.consumer));
    }
}
