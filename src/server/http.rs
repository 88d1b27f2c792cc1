//! The HTTP/1.1 serving loop of the API and the ops port.
//!
//! A client can hold only so much: connections are counted, and a handshake, a request's headers,
//! an idle connection and an unread answer each have a deadline.
//! The router limits bodies.

use std::future::ready;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use buslane_api::Cors;
use futures_util::future::Either;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::connections::{Accepted, Connections};
use super::drain_body::DrainOnDrop;
use super::nats::NatsPort;
use super::sqs::SqsPort;
use super::write_timeout::WriteTimeout;

const MAX_HEADER_BYTES: usize = 64 * 1024;

pub(super) struct HttpServer {
    pub(super) tls: Option<TlsAcceptor>,
    pub(super) connections: Connections,
    pub(super) header_timeout: Duration,
    /// For the refusal of a connection. The router has its own.
    pub(super) cors: Cors,
    /// With this, a WebSocket at `/` speaks NATS.
    pub(super) websocket: Option<NatsPort>,
    /// With this, a request that is signed as AWS's are speaks SQS.
    pub(super) sqs: Option<Arc<SqsPort>>,
}

/// What one connection is served with.
struct Service {
    router: Router,
    websocket: Option<NatsPort>,
    sqs: Option<Arc<SqsPort>>,
    stop: CancellationToken,
}

/// A granted upgrade, with the places that its link takes beyond the connection's own.
type Upgrade = (OnUpgrade, [OwnedSemaphorePermit; 2]);

impl HttpServer {
    /// Serves until `stop` is cancelled and the requests then in flight are answered. Dropping the
    /// future closes every connection.
    pub(super) async fn run(self, listener: TcpListener, router: Router, stop: CancellationToken) {
        let server = Arc::new(self);
        let refusing = server
            .cors
            .apply(Router::new().fallback(async || too_many_connections()));
        let serve = |Accepted {
                         socket,
                         addresses,
                         has_room,
                     }| {
            let service = Service {
                router: if has_room { &router } else { &refusing }.clone(),
                websocket: server.websocket.clone().filter(|_| has_room),
                sqs: server.sqs.clone().filter(|_| has_room),
                // A token of its own, because checking a shared one takes a shared lock on each poll.
                stop: stop.child_token(),
            };
            server.clone().connect(socket, addresses, service)
        };
        server.connections.accept((listener, 1), &stop, serve).await;
    }

    async fn connect(
        self: Arc<Self>,
        socket: TcpStream,
        addresses: (SocketAddr, SocketAddr),
        service: Service,
    ) {
        let socket = WriteTimeout::new(socket, self.header_timeout);
        let Some(tls) = &self.tls else {
            return self.answer(socket, addresses, service).await;
        };
        // Boxed, so that plain connections do not pay for the size of a TLS session.
        Box::pin(async {
            let handshake = timeout(self.header_timeout, tls.accept(socket));
            match service.stop.run_until_cancelled(handshake).await {
                Some(Ok(Ok(stream))) => self.answer(stream, addresses, service).await,
                Some(Ok(Err(error))) => tracing::debug!(%error, "a TLS handshake failed"),
                Some(Err(_)) | None => {}
            }
        })
        .await;
    }

    async fn answer<Stream>(
        &self,
        stream: Stream,
        addresses: (SocketAddr, SocketAddr),
        service: Service,
    ) where
        Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let Service {
            router,
            websocket,
            sqs,
            stop,
        } = service;
        let (router, upgrade) = (TowerToHyperService::new(router), Mutex::new(None));
        let service = service_fn(|mut request: Request<Incoming>| {
            if let Some(sqs) = sqs.as_ref().filter(|_| buslane_sqs::takes(&request)) {
                let request = request.map(|body| Body::new(DrainOnDrop::new(body)));
                // Boxed, so that other connections do not pay for its size.
                return Either::Left(Either::Left(Box::pin(sqs.answer(request))));
            }
            match (websocket.as_ref()).and_then(|port| self.upgrade(port, &mut request, &upgrade)) {
                Some(response) => Either::Left(Either::Right(ready(Ok(response)))),
                None => Either::Right(router.call(request.map(DrainOnDrop::new))),
            }
        });
        let outcome = {
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(self.header_timeout)
                .max_header_size(MAX_HEADER_BYTES)
                .serve_connection(TokioIo::new(stream), service)
                .with_upgrades();
            tokio::pin!(connection);
            tokio::select! {
                biased;
                outcome = &mut connection => outcome,
                () = stop.cancelled() => {
                    connection.as_mut().graceful_shutdown();
                    connection.await
                }
            }
        };
        if let Err(error) = outcome {
            tracing::debug!(%error, "an HTTP connection ended early");
        } else if let (Some(port), Ok(Some((upgrade, _permits)))) =
            (websocket, upgrade.into_inner())
            && let Ok(stream) = upgrade.await
        {
            Box::pin(
                port.endpoint
                    .serve_websocket(TokioIo::new(stream), addresses),
            )
            .await;
        }
    }

    /// Answers a request for a WebSocket, and leaves what it grants in `granted`.
    fn upgrade(
        &self,
        port: &NatsPort,
        request: &mut Request<Incoming>,
        granted: &Mutex<Option<Upgrade>>,
    ) -> Option<Response> {
        let response = buslane_nats::accept_upgrade(request)?;
        let Some(permits) = self.connections.take(port.cost - 1) else {
            return Some(too_many_connections());
        };
        *granted.lock().ok()? = Some((hyper::upgrade::on(request), permits));
        Some(response.map(|()| Body::empty()))
    }
}

fn too_many_connections() -> Response {
    const HEADERS: [(header::HeaderName, &str); 3] = [
        (header::CONTENT_TYPE, "application/problem+json"),
        (header::CONNECTION, "close"),
        (header::RETRY_AFTER, "1"),
    ];
    const PROBLEM: &str = concat!(
        r#"{"type":"about:blank","title":"Service Unavailable","status":503,"#,
        r#""code":"unavailable","detail":"the server has too many connections"}"#
    );
    (StatusCode::SERVICE_UNAVAILABLE, HEADERS, PROBLEM).into_response()
}
