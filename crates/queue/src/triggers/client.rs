//! The HTTP client of one target.
//!
//! It makes its own connections, so that the guard judges the very address that is dialled. It
//! knows no proxies and follows no redirects, and no connection is shared with another trigger.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Weak};
use std::time::Duration;

use buslane_bus::Org;
use bytes::Bytes;
use http_body_util::{BodyExt as _, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{CONNECTION, HOST, HeaderMap, HeaderValue, USER_AGENT};
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use rustls_platform_verifier::BuilderVerifierExt as _;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;
use url::{Position, Url};

use super::guard::{Guard, Unreachable};

const AGENT: &str = concat!("buslane/", env!("CARGO_PKG_VERSION"));
const MAX_HEAD_BYTES: usize = 64 * 1024;
/// Shorter than most servers keep a connection open, so that a call rarely crosses with its closing.
const MAX_IDLE: Duration = Duration::from_secs(1);
/// How long an address gets before the name's next one is tried.
const NEXT_ADDRESS_AFTER: Duration = Duration::from_secs(2);

/// Why a call got no answer. No text here comes from the target.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Failure {
    Forbidden,
    Failed(String),
}

/// What the clients of all targets share.
pub(super) struct Dialer {
    pub(super) guard: Guard,
    tls: OnceCell<TlsConnector>,
    idle_connections: Arc<Semaphore>,
}

impl Dialer {
    pub(super) fn new(guard: Guard, max_idle_connections: usize) -> Self {
        Self {
            guard,
            tls: OnceCell::new(),
            idle_connections: Arc::new(Semaphore::new(max_idle_connections)),
        }
    }

    /// The system's root certificates are read when the first `https` target needs them.
    async fn tls(&self) -> Result<&TlsConnector, Failure> {
        let configure = || -> Result<ClientConfig, rustls::Error> {
            let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
            Ok(ClientConfig::builder_with_provider(provider)
                .with_safe_default_protocol_versions()?
                .with_platform_verifier()?
                .with_no_client_auth())
        };
        let load = || async {
            match tokio::task::spawn_blocking(configure).await {
                Ok(Ok(config)) => Ok(Arc::new(config).into()),
                _ => Err(failed("the server has no root certificates for https")),
            }
        };
        self.tls.get_or_try_init(load).await
    }
}

pub(super) struct Client {
    dialer: Arc<Dialer>,
    org: Org,
    url: Url,
    /// The org's own, because a lookup holds a thread and cannot be called off.
    lookups: Arc<Semaphore>,
    pool: Arc<Mutex<Pool>>,
}

/// Dropping it closes the socket.
struct Connection {
    sender: SendRequest<Full<Bytes>>,
    peer: SocketAddr,
    _driver: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Pool {
    idle: Vec<(Connection, Instant, OwnedSemaphorePermit)>,
    is_watched: bool,
}

/// An answer whose body has not been read.
pub(super) struct Answer<'a> {
    client: &'a Client,
    connection: Connection,
    response: Response<Incoming>,
}

impl Answer<'_> {
    pub(super) fn status(&self) -> u16 {
        self.response.status().as_u16()
    }

    pub(super) fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    /// `None` if the body is cut short or longer than `limit`.
    pub(super) async fn body(self, limit: usize) -> Option<Bytes> {
        let body = Limited::new(self.response.into_body(), limit);
        let bytes = body.collect().await.ok()?.to_bytes();
        self.client.keep(self.connection);
        Some(bytes)
    }

    /// Reads past a body that is short and prompt, only so that the connection can be used again.
    pub(super) async fn discard(self) {
        drop(timeout(Duration::from_millis(50), self.body(MAX_HEAD_BYTES)).await);
    }
}

impl Client {
    pub(super) fn new(dialer: Arc<Dialer>, org: Org, url: Url, lookups: Arc<Semaphore>) -> Self {
        Self {
            dialer,
            org,
            url,
            lookups,
            pool: Arc::default(),
        }
    }

    /// Calls the target's URL, or with `beneath` a path below it. The caller sets the time limit.
    pub(super) async fn send(
        &self,
        method: Method,
        beneath: Option<&str>,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<Answer<'_>, Failure> {
        let mut url = self.url.clone();
        if let Some(path) = beneath {
            url.set_path(&[self.url.path().trim_end_matches('/'), path].concat());
        }
        let mut request = Request::builder()
            .method(method)
            .uri(&url[Position::BeforePath..Position::AfterQuery])
            .header(HOST, &url[Position::BeforeHost..Position::AfterPort])
            .body(Full::new(body))
            .map_err(|_| failed("the target's URL cannot be put into a request"))?;
        let agent = HeaderValue::from_static(AGENT);
        headers.entry(USER_AGENT).or_insert(agent);
        request.headers_mut().extend(headers);
        if let Some(connection) = self.idle_connection().await {
            // The target may close an idle connection just as the request leaves. Whether it has
            // read the request is unknown, but a repeat has the same id.
            match self.exchange(connection, request.clone()).await {
                Ok(answer) if !is_idle_timeout(&answer) => return Ok(answer),
                Err(error) if error.is_parse() => return Err(no_answer(&error)),
                _ => {}
            }
        }
        let connection = Box::pin(self.connect()).await?;
        let answer = self.exchange(connection, request).await;
        answer.map_err(|error| no_answer(&error))
    }

    async fn exchange(
        &self,
        mut connection: Connection,
        request: Request<Full<Bytes>>,
    ) -> hyper::Result<Answer<'_>> {
        connection.sender.ready().await?;
        let response = connection.sender.send_request(request).await?;
        Ok(Answer {
            client: self,
            connection,
            response,
        })
    }

    /// The most recently used connection that is not known to be closed.
    async fn idle_connection(&self) -> Option<Connection> {
        loop {
            let (mut connection, ..) = self.pool.lock().idle.pop()?;
            // The operator may have withdrawn the address since.
            let is_permitted = self.dialer.guard.permits(&self.org, connection.peer);
            if is_permitted && connection.sender.ready().await.is_ok() {
                return Some(connection);
            }
        }
    }

    async fn connect(&self) -> Result<Connection, Failure> {
        let resolve = |name| look_up(name, self.lookups.clone());
        let guard = &self.dialer.guard;
        let addresses = match guard.addresses(&self.org, &self.url, resolve).await {
            Ok(addresses) => addresses,
            Err(Unreachable::Forbidden) => return Err(Failure::Forbidden),
            Err(Unreachable::Unresolved) => return Err(failed("the target's name is not known")),
        };
        let unreachable = |error: io::Error| failed(format!("cannot connect: {}", error.kind()));
        let socket = dial(&addresses).await.map_err(unreachable)?;
        socket.set_nodelay(true).ok();
        let peer = socket.peer_addr().map_err(unreachable)?;
        if self.url.scheme() == "http" {
            return speak_http(socket, peer).await;
        }
        let host = self.url.host_str().unwrap_or_default();
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
            .map_err(|_| failed("the target's name cannot be in a certificate"))?;
        let handshake = self.dialer.tls().await?.connect(name, socket).await;
        speak_http(handshake.map_err(|error| tls_failure(&error))?, peer).await
    }

    fn keep(&self, connection: Connection) {
        let Ok(permit) = self.dialer.idle_connections.clone().try_acquire_owned() else {
            return;
        };
        let mut pool = self.pool.lock();
        pool.idle.push((connection, Instant::now(), permit));
        if !std::mem::replace(&mut pool.is_watched, true) {
            tokio::spawn(close_when_idle(Arc::downgrade(&self.pool)));
        }
    }
}

fn failed(text: impl Into<String>) -> Failure {
    Failure::Failed(text.into())
}

fn no_answer(error: &hyper::Error) -> Failure {
    match error.is_parse() {
        true => failed("the target's answer is not valid HTTP"),
        false => failed("the target hung up without an answer"),
    }
}

/// Some servers send this unasked when they close an idle connection.
fn is_idle_timeout(answer: &Answer<'_>) -> bool {
    let is_close = |value: &HeaderValue| value.as_bytes().eq_ignore_ascii_case(b"close");
    answer.status() == 408 && answer.headers().get(CONNECTION).is_some_and(is_close)
}

fn tls_failure(error: &io::Error) -> Failure {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => {
            failed("the target's certificate is untrusted, expired or for another name")
        }
        _ => failed("the TLS handshake with the target failed"),
    }
}

async fn look_up(name: String, lookups: Arc<Semaphore>) -> io::Result<Vec<IpAddr>> {
    let permit = lookups.acquire_owned().await;
    tokio::task::spawn_blocking(move || {
        let found = std::net::ToSocketAddrs::to_socket_addrs(&(name.as_str(), 0));
        drop(permit);
        Ok(found?.map(|address| address.ip()).collect())
    })
    .await?
}

async fn dial(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let (last, others) = addresses.split_last().ok_or(io::ErrorKind::NotFound)?;
    for address in others {
        if let Ok(Ok(socket)) = timeout(NEXT_ADDRESS_AFTER, TcpStream::connect(address)).await {
            return Ok(socket);
        }
    }
    TcpStream::connect(last).await
}

async fn speak_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: SocketAddr,
) -> Result<Connection, Failure> {
    let handshake = http1::Builder::new()
        .max_buf_size(MAX_HEAD_BYTES)
        .handshake(TokioIo::new(stream));
    let (sender, driver) = handshake.await.map_err(|_| failed("the target hung up"))?;
    Ok(Connection {
        sender,
        peer,
        _driver: AbortOnDropHandle::new(tokio::spawn(async { drop(driver.await) })),
    })
}

async fn close_when_idle(pool: Weak<Mutex<Pool>>) {
    loop {
        sleep(MAX_IDLE / 2).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut pool = pool.lock();
        pool.idle.retain(|(_, since, _)| since.elapsed() < MAX_IDLE);
        if pool.idle.is_empty() {
            *pool = Pool::default();
            return;
        }
    }
}
