//! The engine's thread, and the second thread that does the store's slow jobs.
//!
//! Whatever arrives during one sync is the next commit, so nobody waits for a timer.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::Builder;
use std::time::Duration;

use buslane_store::{Finished, Job, MaintenanceStep, Options, Pace, SystemDisk};

use super::Engine;
use super::clock::Clock;
use super::context::{NEVER, SECOND, Time};
use crate::intake::{Input, Intake, Submission};
use crate::node::Shared;
use crate::{Config, StartError, limits};

/// After this long without a write, the store tidies up more thoroughly.
const IDLE_AFTER: Time = 2 * SECOND;
/// How long a commit that nobody waits for is put off. Acks that want no reply then share the sync
/// of the pull that follows them, and do not hold it up with one of their own.
const SILENT_WAIT: Time = SECOND / 2000;
/// The most inputs in one turn, so that alarms and maintenance have theirs under any load.
const INPUTS_PER_TURN: usize = 4096;

/// Opens the store, and leaves the engine running until it gets [`Input::Stop`].
pub(crate) fn spawn(
    config: &Config,
    shared: Arc<Shared>,
    inputs: Receiver<Input>,
) -> Result<(), StartError> {
    let explain = |error: &dyn std::fmt::Display| StartError(error.to_string());
    let options = Options::new(getrandom::u64().map_err(|error| explain(&error))?);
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
    let jobs = Jobs::spawn(shared.intake.clone()).map_err(|error| explain(&error))?;
    let spawned = Builder::new().name("engine".into()).spawn(move || {
        let guard = ExitGuard(shared);
        run(engine, inputs, jobs, clock, &guard.0);
    });
    spawned.map(drop).map_err(|error| explain(&error))
}

fn run(
    mut engine: Engine,
    inputs: Receiver<Input>,
    mut jobs: Jobs,
    mut clock: Clock,
    shared: &Shared,
) {
    let mut schedule = Schedule::new(clock.now());
    let (mut is_stopping, mut commit_by) = (false, None);
    while !is_stopping {
        let first = match engine.next_alarm().min(commit_by.unwrap_or(schedule.next)) {
            NEVER => inputs.recv().map_err(RecvTimeoutError::from),
            time => inputs.recv_timeout(Duration::from_nanos((time - clock.now()).max(0) as u64)),
        };
        is_stopping = matches!(first, Err(RecvTimeoutError::Disconnected));
        let mut bytes = 0;
        for input in (first.into_iter().chain(inputs.try_iter())).take(INPUTS_PER_TURN) {
            engine.set_time(clock.now());
            let mut apply = |submission: Submission| {
                bytes += submission.messages.size();
                engine.apply(submission);
            };
            match input {
                Input::Submission(submission) => apply(submission),
                Input::Staged => apply(shared.intake.take_staged()),
                Input::Interest(subject) => engine.interest_changed(&subject),
                Input::Statistics(caller) => drop(caller.send(engine.statistics())),
                Input::Wake => jobs.collect(&mut engine),
                Input::Stop => is_stopping = true,
            }
            if bytes >= limits::COMMIT_BYTES {
                break;
            }
        }
        let now = clock.now();
        engine.set_time(now);
        engine.tick();
        let has_written = bytes >= limits::COMMIT_BYTES || engine.context.store.pending_bytes() > 0;
        if (1..limits::COMMIT_BYTES).contains(&bytes)
            && has_written
            && engine.is_silent()
            && !is_stopping
            && now < *commit_by.get_or_insert(now + SILENT_WAIT)
        {
            continue;
        }
        commit_by = None;
        engine.commit();
        schedule.step(now, has_written, &mut engine, &mut jobs);
        if let Some(failure) = &engine.failure {
            shared.failure.get_or_init(|| failure.clone());
        }
    }
    // Senders must fail from here on, and not wait for an answer.
    drop(inputs);
    jobs.collect(&mut engine);
    engine.close();
}

/// When the store's maintenance runs. Once it has tidied up after the last write, it sets no timer.
struct Schedule {
    next: Time,
    /// When to begin tidying up, or [`NEVER`] if that is done.
    idle_at: Time,
}

impl Schedule {
    fn new(now: Time) -> Self {
        Self {
            next: now,
            idle_at: now + IDLE_AFTER,
        }
    }

    fn step(&mut self, now: Time, has_written: bool, engine: &mut Engine, jobs: &mut Jobs) {
        // Maintenance's own copies do not make the store busy.
        if has_written && self.next > 0 {
            self.idle_at = now + IDLE_AFTER;
        }
        let is_idle = now >= self.idle_at;
        self.next = match engine.maintain(if is_idle { Pace::Idle } else { Pace::Busy }) {
            MaintenanceStep::More => 0,
            MaintenanceStep::Chore(job) => {
                jobs.start(job);
                NEVER
            }
            MaintenanceStep::Done if jobs.is_running => NEVER,
            MaintenanceStep::Done => {
                self.idle_at = if is_idle { NEVER } else { self.idle_at };
                self.idle_at
            }
        };
    }
}

/// Tells the node that the engine has gone, even if it went by a panic.
struct ExitGuard(Arc<Shared>);

impl Drop for ExitGuard {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = self.0.failure.set("the engine has crashed".to_owned());
        }
        self.0.intake.close();
        self.0.stopped.cancel();
        self.0.replies.forget_all();
    }
}

struct Jobs {
    queue: Sender<Job>,
    done: Receiver<Finished>,
    is_running: bool,
}

impl Jobs {
    fn spawn(intake: Intake) -> std::io::Result<Self> {
        let (queue, jobs) = mpsc::channel::<Job>();
        let (report, done) = mpsc::channel();
        Builder::new().name("store-jobs".into()).spawn(move || {
            for job in jobs {
                let _ = report.send(job.run());
                intake.signal(Input::Wake);
            }
        })?;
        Ok(Self {
            queue,
            done,
            is_running: false,
        })
    }

    fn start(&mut self, job: Job) {
        self.is_running = self.queue.send(job).is_ok();
    }

    /// Waits for the running job, if there is one.
    fn collect(&mut self, engine: &mut Engine) {
        if std::mem::take(&mut self.is_running)
            && let Ok(finished) = self.done.recv()
        {
            engine.finish(finished);
        }
    }
}
