//! The HTTP/1.1 serving loop of the API and the ops port.
//!
//! A client can hold only so much: connections are counted, and a handshake, a request's headers,
//! an idle connection and an unread answer each have a deadline.
//! The router limits bodies.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{StatusCode, header};
use buslane_api::Cors;
use buslane_gateway::take_turns;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, yield_now};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::drain_body::DrainOnDrop;
use super::write_timeout::WriteTimeout;

const MAX_HEADER_BYTES: usize = 64 * 1024;
/// Connections over the limit are told so; beyond this many of them, they are just closed.
const MAX_REFUSALS: usize = 64;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);
/// An accept fails mostly when file descriptors run out, and trying again at once would spin.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub(super) struct HttpServer {
    pub(super) tls: Option<TlsAcceptor>,
    pub(super) max_connections: usize,
    /// File descriptors, which other ports may draw on too.
    pub(super) descriptors: Arc<Semaphore>,
    pub(super) header_timeout: Duration,
    /// For the refusal of a connection. The router has its own.
    pub(super) cors: Cors,
}

impl HttpServer {
    /// Serves until `stop` is cancelled and the requests then in flight are answered. Dropping the
    /// future closes every connection.
    pub(super) async fn run(self, listener: TcpListener, router: Router, stop: CancellationToken) {
        let server = Arc::new(self);
        let permits = Arc::new(Semaphore::new(server.max_connections));
        let refusals = Arc::new(Semaphore::new(MAX_REFUSALS));
        let refusing = server.cors.apply(refusing_router());
        let mut connections = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                () = stop.cancelled() => break,
                Some(_) = connections.join_next() => continue,
                accepted = listener.accept() => accepted,
            };
            let socket = match accepted {
                Ok((socket, _)) => socket,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                    continue;
                }
            };
            // A token of its own, because checking a shared one takes a shared lock on each poll.
            let (server, stop) = (server.clone(), stop.child_token());
            if let Ok(permit) = permits.clone().try_acquire_owned()
                && let Ok(descriptor) = server.descriptors.clone().try_acquire_owned()
            {
                let router = router.clone();
                connections.spawn(async move {
                    take_turns(pin!(server.connect(socket, router, stop))).await;
                    drop((permit, descriptor));
                });
                // Or a burst of new connections would all run before any request that is ready.
                yield_now().await;
            } else if let Ok(permit) = refusals.clone().try_acquire_owned() {
                let router = refusing.clone();
                connections.spawn(async move {
                    let _ = timeout(REFUSAL_TIMEOUT, server.connect(socket, router, stop)).await;
                    drop(permit);
                });
            }
        }
        drop(listener);
        while connections.join_next().await.is_some() {}
    }

    async fn connect(&self, socket: TcpStream, router: Router, stop: CancellationToken) {
        socket.set_nodelay(true).ok();
        let socket = WriteTimeout::new(socket, self.header_timeout);
        let Some(tls) = &self.tls else {
            return self.answer(socket, router, stop).await;
        };
        // Boxed, so that plain connections do not pay for the size of a TLS session.
        Box::pin(async {
            let handshake = timeout(self.header_timeout, tls.accept(socket));
            match stop.run_until_cancelled(handshake).await {
                Some(Ok(Ok(stream))) => self.answer(stream, router, stop).await,
                Some(Ok(Err(error))) => tracing::debug!(%error, "a TLS handshake failed"),
                Some(Err(_)) | None => {}
            }
        })
        .await;
    }

    async fn answer<Stream>(&self, stream: Stream, router: Router, stop: CancellationToken)
    where
        Stream: AsyncRead + AsyncWrite + Unpin,
    {
        let router = TowerToHyperService::new(router);
        let service = service_fn(move |request: Request<Incoming>| {
            router.call(request.map(DrainOnDrop::new))
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.header_timeout)
            .max_header_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        tokio::pin!(connection);
        let outcome = tokio::select! {
            biased;
            outcome = &mut connection => outcome,
            () = stop.cancelled() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(error) = outcome {
            tracing::debug!(%error, "an HTTP connection ended early");
        }
    }
}

fn refusing_router() -> Router {
    const HEADERS: [(header::HeaderName, &str); 3] = [
        (header::CONTENT_TYPE, "application/problem+json"),
        (header::CONNECTION, "close"),
        (header::RETRY_AFTER, "1"),
    ];
    const PROBLEM: &str = concat!(
        r#"{"type":"about:blank","title":"Service Unavailable","status":503,"#,
        r#""code":"unavailable","detail":"the server has too many connections"}"#
    );
    Router::new().fallback(async || (StatusCode::SERVICE_UNAVAILABLE, HEADERS, PROBLEM))
}
