//! Keeps a connection to the cluster, and makes sure that a lost one stays lost.
//!
//! async-nats queues what it is given while it reconnects and sends it afterwards, so a publish
//! that was answered 503 could appear minutes later. It cannot be told not to reconnect, nor be
//! closed while it does. So each client serves one connection, on a runtime of its own: when the
//! connection ends the runtime is dropped, and with it the socket and everything unsent.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_nats::{Event, ServerAddr};
use futures_util::StreamExt;
use tokio::sync::{Notify, oneshot, watch};

use super::Cluster;
use super::connection::Connection;
use super::handshake::Dialer;
use crate::DialError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// A server that is silent for three of these counts as gone.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// The latest connection, open or not. The supervisor stops when the last receiver is dropped.
pub(super) type Latest = watch::Receiver<Arc<Connection>>;

/// Makes the first connection, and leaves a thread to make every later one.
pub(super) async fn start(cluster: Cluster) -> Result<Latest, DialError> {
    let seeds = cluster.seeds()?;
    let (report, started) = oneshot::channel();
    let supervisor = Supervisor {
        cluster,
        seeds,
        discovered: Vec::new(),
    };
    std::thread::Builder::new()
        .name("bus-connection".into())
        .spawn(move || supervisor.run(report))
        .map_err(unreachable)?;
    started.await.map_err(unreachable)?
}

struct Supervisor {
    cluster: Cluster,
    seeds: Vec<ServerAddr>,
    discovered: Vec<ServerAddr>,
}

/// A connection and the runtime that drives it.
struct Session {
    runtime: tokio::runtime::Runtime,
    connection: Arc<Connection>,
    replies: async_nats::Subscriber,
    lost: Arc<Notify>,
}

impl Supervisor {
    fn run(mut self, report: oneshot::Sender<Result<Latest, DialError>>) {
        let mut session = match self.connect() {
            Ok(session) => session,
            Err(error) => return drop(report.send(Err(error))),
        };
        let (latest, receiver) = watch::channel(session.connection.clone());
        drop(report.send(Ok(receiver)));
        loop {
            self.serve(session, &latest);
            let Some(next) = self.reconnect(&latest) else {
                return;
            };
            tracing::info!(server = next.connection.info.name, "the bus is back");
            latest.send_replace(next.connection.clone());
            session = next;
        }
    }

    fn reconnect(&self, latest: &watch::Sender<Arc<Connection>>) -> Option<Session> {
        let mut reported = None;
        while !latest.is_closed() {
            match self.connect() {
                Ok(session) => return Some(session),
                Err(error) if reported.as_ref() == Some(&error) => {}
                Err(error) => {
                    tracing::warn!("{error}; still trying");
                    reported = Some(error);
                }
            }
            std::thread::sleep(RETRY_INTERVAL);
        }
        None
    }

    fn connect(&self) -> Result<Session, DialError> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(unreachable)?;
        let lost = Arc::new(Notify::new());
        let connected = Arc::new(AtomicBool::new(false));
        let (alarm, used) = (lost.clone(), connected.clone());
        let options = self
            .cluster
            .options(&self.seeds)?
            .name("buslane")
            .connection_timeout(CONNECT_TIMEOUT)
            .ping_interval(PING_INTERVAL)
            .event_callback(|event| async move {
                if let Event::ServerError(_) | Event::SlowConsumer(_) = event {
                    tracing::warn!("the bus connection reports: {event}");
                }
            })
            // The client asks this before every attempt, so it is also the earliest word of a loss.
            .reconnect_delay_callback(move |_| {
                if !used.load(Ordering::Relaxed) {
                    return Duration::ZERO;
                }
                alarm.notify_one();
                Duration::MAX
            });
        let servers = [&self.seeds[..], &self.discovered[..]].concat();
        let (connection, replies) = runtime.block_on(async {
            let client = options.connect(&servers).await.map_err(unreachable)?;
            connected.store(true, Ordering::Relaxed);
            self.cluster.check(&client.server_info())?;
            let dialer = Dialer::new(
                self.cluster.clone(),
                servers,
                client.server_info().server_id,
            );
            Connection::open(client, dialer).await.map_err(unreachable)
        })?;
        Ok(Session {
            runtime,
            connection: Arc::new(connection),
            replies,
            lost,
        })
    }

    /// Routes replies until the connection is lost or nobody needs it.
    fn serve(&mut self, session: Session, latest: &watch::Sender<Arc<Connection>>) {
        let Session {
            runtime,
            connection,
            mut replies,
            lost,
        } = session;
        runtime.block_on(async {
            let route = async {
                while let Some(reply) = replies.next().await {
                    connection.route(reply);
                }
            };
            tokio::select! {
                biased;
                () = route => {}
                () = lost.notified() => tracing::warn!("lost the connection to the bus"),
                () = latest.closed() => {}
            }
        });
        runtime.shutdown_background();
        connection.close();
        self.discover(&connection.client.server_info());
    }

    /// Remembers the other servers that the cluster announced. Under TLS only the seeds are used,
    /// since an announced address is not a name that the operator chose to trust.
    fn discover(&mut self, server: &async_nats::ServerInfo) {
        let uses_tls = server.tls_required || server.tls_available;
        let announced = server.connect_urls.iter().filter(|_| !uses_tls);
        self.discovered = announced
            .filter_map(|url| url.parse::<ServerAddr>().ok())
            .filter(|address| !self.seeds.contains(address))
            .collect();
    }
}

fn unreachable(cause: impl ToString) -> DialError {
    DialError::Unreachable(cause.to_string())
}
