//! Starting and stopping a node.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::intake::{Input, Intake};
use crate::routing::{Replies, Router, SenderId, Sink, Subscriber};
#[cfg(feature = "simulation")]
use crate::simulation::{Simulation, TokioClock};
use crate::{Handle, ListenOptions, engine, limits, port};

/// How long clients get to read their last bytes at shutdown.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

/// A node's settings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Where the store lives. It is created if it is missing.
    pub directory: PathBuf,
    /// The name that clients see.
    pub server_name: String,
    /// The largest message, headers included: at most 64 MiB.
    pub max_payload: usize,
    /// The most connections on the broker port.
    pub max_connections: usize,
    /// The most bytes in all memory streams together.
    pub max_memory: u64,
    /// The most bytes in the store's files: at least 16 MiB. The disk counts as no larger.
    pub max_disk: Option<u64>,
    /// Whether the store, which must exist, is left as it is. Changes then end with the node.
    #[doc(hidden)]
    pub is_read_only: bool,
}

impl Config {
    /// The default settings, with the store in `directory`.
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self {
            directory: directory.into(),
            server_name: "buslane".to_owned(),
            max_payload: 8 << 20,
            max_connections: 65_536,
            max_memory: 4 << 30,
            max_disk: None,
            is_read_only: false,
        }
    }

    /// Refuses the limits with which no node starts.
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), StartError> {
        if !(1..=limits::BACKLOG_BYTES).contains(&self.max_payload) {
            return Err(StartError(format!(
                "max_payload must be between 1 and {} bytes",
                limits::BACKLOG_BYTES
            )));
        }
        if (self.max_disk).is_some_and(|size| size < limits::SMALLEST_DISK) {
            return Err(StartError("max_disk must be at least 16 MiB".to_owned()));
        }
        Ok(())
    }
}

/// What a node says about itself.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NodeInfo {
    /// Differs with every start.
    pub id: String,
    /// The configured name.
    pub name: String,
    /// The NATS release whose behaviour it offers.
    pub version: String,
    /// The largest message, headers included.
    pub max_payload: usize,
}

/// Why a node did not start. The text names the cause and, where there is one, the way out.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StartError(pub(crate) String);

/// What the node's tasks and handles have in common.
pub(crate) struct Shared {
    pub(crate) info: NodeInfo,
    pub(crate) router: Arc<Router>,
    pub(crate) intake: Intake,
    pub(crate) replies: Arc<Replies>,
    /// The subject of a local request's inbox, less its number. Its third token says that no stream
    /// answers there.
    pub(crate) inbox_stem: String,
    pub(crate) failure: Arc<OnceLock<String>>,
    /// One permit for each connection.
    pub(crate) connection_permits: Arc<Semaphore>,
    max_connections: usize,
    pub(crate) total_backlog: Arc<AtomicUsize>,
    pub(crate) tasks: TaskTracker,
    /// Fires when clients are to be told that a shutdown is coming.
    pub(crate) lame_duck: CancellationToken,
    /// Fires when shutdown begins.
    pub(crate) stopping: CancellationToken,
    /// Fires once the engine has sent its last word and closed the store.
    pub(crate) stopped: CancellationToken,
    last_sender: AtomicU64,
    #[cfg(feature = "simulation")]
    pub(crate) simulated_clock: OnceLock<TokioClock>,
}

impl Shared {
    /// Also returns the engine's end of the intake.
    pub(crate) fn new(config: &Config) -> Result<(Arc<Self>, Receiver<Input>), StartError> {
        config.check()?;
        let (intake, inputs) = Intake::new();
        let connection_permits = config.max_connections.min(Semaphore::MAX_PERMITS);
        let shared = Arc::new(Self {
            info: NodeInfo {
                id: format!("N{}", random_name()?),
                name: config.server_name.clone(),
                version: limits::NATS_VERSION.to_owned(),
                max_payload: config.max_payload,
            },
            router: Arc::new(Router::new(intake.clone())),
            intake,
            replies: Arc::default(),
            inbox_stem: format!("_INBOX.{}.request.", random_name()?),
            failure: Arc::default(),
            connection_permits: Arc::new(Semaphore::new(connection_permits)),
            max_connections: connection_permits,
            total_backlog: Arc::default(),
            tasks: TaskTracker::new(),
            lame_duck: CancellationToken::new(),
            stopping: CancellationToken::new(),
            stopped: CancellationToken::new(),
            last_sender: AtomicU64::new(0),
            #[cfg(feature = "simulation")]
            simulated_clock: OnceLock::new(),
        });
        let inboxes = format!("{}*", shared.inbox_stem);
        let sink = Sink::Replies(Arc::clone(&shared.replies));
        (shared.router).subscribe(Subscriber::new(&inboxes, None, SenderId::LOCAL, sink));
        Ok((shared, inputs))
    }

    pub(crate) fn connections(&self) -> u64 {
        (self.max_connections - self.connection_permits.available_permits()) as u64
    }

    pub(crate) fn next_sender(&self) -> SenderId {
        SenderId(self.last_sender.fetch_add(1, Ordering::Relaxed) + 1)
    }
}

/// A running broker. Dropping it begins a shutdown without waiting for it.
pub struct Node {
    shared: Arc<Shared>,
}

impl Node {
    /// Opens and locks the store, recovers what it holds, and starts the engine. This blocks.
    pub fn start(config: Config) -> Result<Self, StartError> {
        let (shared, inputs) = Shared::new(&config)?;
        engine::spawn(&config, Arc::clone(&shared), inputs)?;
        Ok(Self { shared })
    }

    /// Starts a node whose engine is a task of the current runtime. `config.directory` is not used.
    #[cfg(feature = "simulation")]
    pub fn simulate(config: Config, simulation: Simulation) -> Result<Self, StartError> {
        let (shared, inputs) = Shared::new(&config)?;
        let start = || TokioClock::starting_at(simulation.start);
        let clock = *shared.simulated_clock.get_or_init(start);
        engine::spawn_task(&config, simulation, clock, Arc::clone(&shared), inputs)?;
        Ok(Self { shared })
    }

    /// A way to use the node from this process.
    pub fn handle(&self) -> Handle {
        Handle::new(Arc::clone(&self.shared))
    }

    /// Serves NATS clients on this listener until shutdown. Call it inside a Tokio runtime.
    pub fn listen(&self, listener: TcpListener, options: ListenOptions) {
        let accepting = port::accept(listener, options, Arc::clone(&self.shared));
        self.shared.tasks.spawn(accepting);
    }

    /// Tells the clients on its port that it will soon stop: NATS's lame duck mode.
    #[doc(hidden)]
    pub fn announce_shutdown(&self) {
        self.shared.lame_duck.cancel();
    }

    /// Commits what has been received, answers it, closes the store and then the connections.
    pub async fn shutdown(self) {
        let shared = Arc::clone(&self.shared);
        drop(self);
        shared.stopped.cancelled().await;
        shared.tasks.close();
        let _ = tokio::time::timeout(SHUTDOWN_GRACE, shared.tasks.wait()).await;
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.shared.stopping.cancel();
        self.shared.intake.signal(Input::Stop);
    }
}

fn random_name() -> Result<String, StartError> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)
        .map_err(|error| StartError(format!("the system gives no random numbers: {error}")))?;
    Ok(format!("{:032X}", u128::from_le_bytes(bytes)))
}
