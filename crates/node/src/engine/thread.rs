//! The engine's thread, and the second thread that does the store's slow jobs.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::Builder;
use std::time::Instant;

use buslane_store::{Finished, Job, Options, SystemDisk};

use super::Engine;
use super::clock::Clock;
use super::context::Time;
use super::driver::{Driver, ExitGuard, Host};
use crate::intake::{Input, Intake};
use crate::node::Shared;
use crate::{Config, StartError};

/// Opens the store, and leaves the engine running until it gets [`Input::Stop`].
pub(crate) fn spawn(
    config: &Config,
    shared: Arc<Shared>,
    inputs: Receiver<Input>,
) -> Result<(), StartError> {
    let explain = |error: &dyn std::fmt::Display| StartError(error.to_string());
    let mut options = Options::new(getrandom::u64().map_err(|error| explain(&error))?);
    if let Some(size) = config.max_disk {
        options = options.with_max_size(size);
    }
    let disk = SystemDisk::open(&config.directory).map_err(|error| explain(&error))?;
    let (mut clock, router) = (Clock::new(), Arc::clone(&shared.router));
    let engine = Engine::open(
        Arc::new(disk),
        options,
        router,
        config.max_memory,
        clock.now(),
    );
    let engine = engine.map_err(|error| explain(&error))?;
    let host = System::new(clock, shared.intake.clone()).map_err(|error| explain(&error))?;
    let spawned = Builder::new().name("engine".into()).spawn(move || {
        let _guard = ExitGuard(Arc::clone(&shared));
        run(Driver::new(engine, host, inputs, shared));
    });
    spawned.map(drop).map_err(|error| explain(&error))
}

fn run(mut driver: Driver<System>) {
    while !driver.is_finished() {
        let first = match driver.idle_time() {
            None => driver.inputs.recv().map_err(RecvTimeoutError::from),
            Some(wait) if wait.is_zero() => Err(RecvTimeoutError::Timeout),
            Some(wait) => driver.inputs.recv_timeout(wait),
        };
        driver.turn(match first {
            Ok(input) => Some(input),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Input::Stop),
        });
    }
    driver.close();
}

/// The system's clocks, and a thread for jobs.
struct System {
    clock: Clock,
    start: Instant,
    jobs: Sender<Job>,
    finished: Receiver<Finished>,
}

impl System {
    fn new(clock: Clock, intake: Intake) -> std::io::Result<Self> {
        let (jobs, queued) = mpsc::channel::<Job>();
        let (report, finished) = mpsc::channel();
        Builder::new().name("store-jobs".into()).spawn(move || {
            for job in queued {
                let _ = report.send(job.run());
                intake.signal(Input::Wake);
            }
        })?;
        Ok(Self {
            clock,
            start: Instant::now(),
            jobs,
            finished,
        })
    }
}

impl Host for System {
    #[inline]
    fn now(&mut self) -> Time {
        self.clock.now()
    }

    #[inline]
    fn stepped(&self) -> Time {
        self.clock.stepped()
    }

    #[inline]
    fn elapsed(&self) -> Time {
        self.start.elapsed().as_nanos() as Time
    }

    fn start_job(&mut self, job: Job) -> bool {
        self.jobs.send(job).is_ok()
    }

    fn finish_job(&mut self) -> Option<Finished> {
        self.finished.recv().ok()
    }
}
