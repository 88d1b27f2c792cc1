//! An HTTP server on loopback that records its calls and answers as a test says.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderMap, Response, Uri};
use futures_util::FutureExt as _;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::*;

#[derive(Clone, Debug)]
pub(super) struct Call {
    /// How many calls came before it.
    pub(super) index: usize,
    pub(super) at: Instant,
    /// The method and the path.
    pub(super) route: String,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
    pub(super) json: Value,
}

impl Call {
    /// Empty when it is absent.
    pub(super) fn header(&self, name: &str) -> &str {
        let value = self.headers.get(name);
        value.map_or("", |value| value.to_str().unwrap())
    }

    pub(super) fn number(&self) -> u64 {
        self.json["payload"].as_u64().unwrap()
    }
}

pub(super) struct Answer(pub(super) Response<Body>);

impl Answer {
    pub(super) fn new(status: u16, body: impl Into<Body>) -> Self {
        let response = Response::builder().status(status).body(body.into());
        Self(response.unwrap())
    }

    pub(super) fn status(status: u16) -> Self {
        Self::new(status, "")
    }

    pub(super) fn header(mut self, name: &'static str, value: &str) -> Self {
        self.0.headers_mut().insert(name, value.parse().unwrap());
        self
    }
}

/// Holds calls up until a test opens it.
#[derive(Clone, Default)]
pub(super) struct Gate(watch::Sender<bool>);

impl Gate {
    pub(super) fn open(&self) {
        self.0.send_replace(true);
    }

    pub(super) async fn pass(&self) {
        self.0.subscribe().wait_for(|open| *open).await.unwrap();
    }
}

#[derive(Default)]
struct CallLog {
    calls: Mutex<Vec<Call>>,
    open: AtomicUsize,
    most_open: AtomicUsize,
}

pub(super) struct Target {
    pub(super) url: String,
    pub(super) router: Router,
    seen: Arc<CallLog>,
    /// Bound but not listening, so that connections are refused and the port stays the test's.
    socket: Option<TcpSocket>,
    _serving: Option<AbortOnDropHandle<()>>,
}

impl Target {
    pub(super) fn accepting() -> Self {
        Self::answering(|_| Answer::status(200))
    }

    pub(super) fn answering(answer: impl Fn(&Call) -> Answer + Send + Sync + 'static) -> Self {
        Self::start(move |call| std::future::ready(answer(&call)))
    }

    /// Accepts each call once the gate is open.
    pub(super) fn behind(gate: &Gate) -> Self {
        let gate = gate.clone();
        Self::start(move |_| {
            let gate = gate.clone();
            async move { gate.pass().map(|()| Answer::status(200)).await }
        })
    }

    pub(super) fn start<Answering: Future<Output = Answer> + Send + 'static>(
        answer: impl Fn(Call) -> Answering + Send + Sync + 'static,
    ) -> Self {
        let mut target = Self::down(answer);
        target.serve();
        target
    }

    pub(super) fn down<Answering: Future<Output = Answer> + Send + 'static>(
        answer: impl Fn(Call) -> Answering + Send + Sync + 'static,
    ) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let (seen, answer) = (Arc::<CallLog>::default(), Arc::new(answer));
        let record = seen.clone();
        let handle = move |method: Method, uri: Uri, headers, body: Bytes| {
            let mut calls = record.calls.lock().unwrap();
            let call = Call {
                index: calls.len(),
                at: Instant::now(),
                route: format!("{method} {uri}"),
                json: serde_json::from_slice(&body).unwrap_or_default(),
                headers,
                body,
            };
            calls.push(call.clone());
            let open = record.open.fetch_add(1, Ordering::SeqCst) + 1;
            record.most_open.fetch_max(open, Ordering::SeqCst);
            let record = record.clone();
            answer(call).map(move |answer| {
                record.open.fetch_sub(1, Ordering::SeqCst);
                answer.0
            })
        };
        let router = Router::new().fallback(handle);
        Self {
            url: format!("http://{}", socket.local_addr().unwrap()),
            router: router.layer(DefaultBodyLimit::disable()),
            seen,
            socket: Some(socket),
            _serving: None,
        }
    }

    pub(super) fn listen(&mut self) -> TcpListener {
        self.socket.take().unwrap().listen(1024).unwrap()
    }

    pub(super) fn serve(&mut self) {
        let serving = axum::serve(self.listen(), self.router.clone());
        let serving = tokio::spawn(async { serving.await.unwrap() });
        self._serving = Some(AbortOnDropHandle::new(serving));
    }

    /// A trigger's `target`.
    pub(super) fn webhook(&self) -> Value {
        json!({"kind": "webhook", "url": self.url})
    }

    pub(super) fn calls(&self) -> Vec<Call> {
        self.seen.calls.lock().unwrap().clone()
    }

    pub(super) fn count(&self) -> usize {
        self.seen.calls.lock().unwrap().len()
    }

    /// The most calls that were unanswered at once.
    pub(super) fn most_open(&self) -> usize {
        self.seen.most_open.load(Ordering::SeqCst)
    }

    pub(super) async fn await_calls(&self, count: usize) -> Vec<Call> {
        until(&format!("{count} calls"), async || self.count() >= count).await;
        self.calls()
    }
}
