//! The engine's threads.
//!
//! One takes the turns and runs the commits, so a lone request crosses no other thread. During a sync
//! it lets go of the engine, and a second gathers the next commit if enough arrives to be worth
//! waking it. Others do the store's slow jobs and wait for cold reads.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, Builder};
use std::time::Instant;

use buslane_store::{Disk, Finished, Job, Options, OverlayDisk, SystemDisk};

use super::Engine;
use super::attempt::Wanted;
use super::clock::Clock;
use super::context::Time;
use super::driver::{Driver, ExitGuard, Host};
use super::prefetcher::Prefetcher;
use crate::intake::{Bell, Input, Intake};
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
    options.compacts = !config.is_read_only;
    let disk: Arc<dyn Disk> = if config.is_read_only {
        let base = SystemDisk::inspect(&config.directory, true).map_err(|error| explain(&error))?;
        Arc::new(OverlayDisk::new(base).map_err(|error| explain(&error))?)
    } else {
        Arc::new(SystemDisk::open(&config.directory).map_err(|error| explain(&error))?)
    };
    let (mut clock, router) = (Clock::new(), Arc::clone(&shared.router));
    let engine = Engine::open(disk, options, router, config.max_memory, clock.now());
    let engine = engine.map_err(|error| explain(&error))?;
    let host = System::new(clock, shared.intake.clone()).map_err(|error| explain(&error))?;
    let spawned = Builder::new().name("engine".into()).spawn(move || {
        let _guard = ExitGuard(Arc::clone(&shared));
        let bell = Arc::clone(&shared.intake.bell);
        run(Driver::new(engine, host, inputs, shared), &bell);
    });
    spawned.map(drop).map_err(|error| explain(&error))
}

/// What the two threads share.
struct Turns<'a> {
    driver: Mutex<Driver<System>>,
    bell: &'a Bell,
    /// Whether the second thread may work.
    is_syncing: AtomicBool,
}

/// Ends the second thread, even if the first panics.
struct CloseOnDrop<'a>(&'a Bell);

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.close();
    }
}

fn run(driver: Driver<System>, bell: &Bell) {
    let turns = Turns {
        driver: Mutex::new(driver),
        bell,
        is_syncing: AtomicBool::new(false),
    };
    thread::scope(|scope| {
        let _close = CloseOnDrop(bell);
        let second = Builder::new().name("engine-ahead".into());
        if let Err(error) = second.spawn_scoped(scope, || turns.work_ahead()) {
            tracing::warn!(%error, "the engine has no second thread, and will wait for each sync");
        }
        turns.take();
    });
    if let Ok(driver) = turns.driver.into_inner() {
        driver.close();
    }
}

impl Turns<'_> {
    fn lock(&self) -> MutexGuard<'_, Driver<System>> {
        self.driver.lock().expect("the engine has crashed")
    }

    fn take(&self) {
        let mut driver = self.lock();
        while !driver.is_finished() {
            let first = match driver.idle_time() {
                None => driver.inputs.recv().map_err(RecvTimeoutError::from),
                Some(wait) if wait.is_zero() => Err(RecvTimeoutError::Timeout),
                Some(wait) => driver.inputs.recv_timeout(wait),
            };
            let Some(commit) = driver.turn(match first {
                Ok(input) => Some(input),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => Some(Input::Stop),
            }) else {
                continue;
            };
            let (may_work, has_backlog) = (driver.may_work_ahead(), driver.has_backlog());
            self.is_syncing.store(may_work, Ordering::SeqCst);
            drop(driver);
            if may_work {
                self.bell.arm(has_backlog);
            }
            let mut committed = commit.run();
            // What the output prompts is served after the commit is finished, and so after the
            // deliveries that reached nobody are taken back.
            self.is_syncing.store(false, Ordering::SeqCst);
            self.bell.disarm();
            committed.send_output();
            driver = self.lock();
            let pause = driver.finish_commit(committed);
            if !pause.is_zero() {
                thread::sleep(pause);
            }
        }
    }

    fn work_ahead(&self) {
        let is_syncing = || self.is_syncing.load(Ordering::SeqCst);
        while self.bell.wait() {
            let driver = self.driver.try_lock().ok().filter(|_| is_syncing());
            if driver.is_some_and(|mut driver| driver.work_ahead(is_syncing)) && is_syncing() {
                self.bell.arm(false);
            }
        }
    }
}

/// The system's clocks, and threads for jobs and prefetches.
struct System {
    clock: Clock,
    start: Instant,
    jobs: Sender<Job>,
    finished: Receiver<Finished>,
    prefetcher: Prefetcher,
}

impl System {
    fn new(clock: Clock, intake: Intake) -> std::io::Result<Self> {
        let prefetcher = Prefetcher::start(intake.clone())?;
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
            prefetcher,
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

    fn prefetch(&mut self, wanted: Wanted) {
        self.prefetcher.add(wanted);
    }
}
