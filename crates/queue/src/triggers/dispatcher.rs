//! One configuration of one trigger, ready to call its target. A run keeps the dispatcher it began with.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;
use hyper::HeaderMap;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::attempts::{Attempt, CallLog};
use super::call_limiter::OrgLimiter;
use super::catalog::Key;
use super::client::Client;
use super::guard::parse_url;
use super::health::{Status, Throttle};
use super::openwop::{self, Discovery, Host, Version};
use super::outcome::Outcome;
use super::record::{Config, Record};
use super::settings::{TargetKind, TriggerState};
use super::webhook::{self, Webhook};
use super::{Triggers, hexadecimal};
use crate::delivery::Ticket;
use crate::error::Result;
use crate::trace::{Span, SpanKind, TRACEPARENT, TRACESTATE};
use crate::{Message, TraceContext, clock};

/// The least time between two writes of a trigger's status.
const REPORT_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Dispatcher {
    pub(super) triggers: Triggers,
    pub(super) key: Key,
    pub(super) config: Config,
    pub(super) status: watch::Sender<Status>,
    throttle: Mutex<Throttle>,
    log: CallLog,
    client: Client,
    protocol: Protocol,
    /// Held while the host is asked, so that a burst of runs asks once.
    host: tokio::sync::Mutex<KnownHost>,
}

struct KnownHost {
    version: Option<Version>,
    /// When the last repeated discovery began, and what it found.
    last: Option<(Instant, Discovery)>,
}

enum Protocol {
    Webhook(Box<Webhook>),
    OpenWop(Host),
}

/// What is sent for one run.
pub(super) struct Call {
    run_id: String,
    message_id: String,
    body: Bytes,
    trace: Option<TraceContext>,
}

impl Call {
    /// The headers that continue its trace.
    fn trace_headers(&self) -> HeaderMap {
        let (trace, mut headers) = (self.trace.as_ref(), HeaderMap::new());
        let state = trace.and_then(TraceContext::state).map(str::to_owned);
        for (name, value) in [
            (TRACEPARENT, trace.map(TraceContext::parent)),
            (TRACESTATE, state),
        ] {
            if let Some(value) = value.and_then(|value| value.try_into().ok()) {
                headers.insert(name, value);
            }
        }
        headers
    }
}

impl Dispatcher {
    /// `None` if the trigger's secrets cannot be read.
    pub(super) fn new(
        triggers: &Triggers,
        key: &Key,
        record: Record,
        limiter: &OrgLimiter,
    ) -> Option<Arc<Self>> {
        let config = record.config;
        let secrets = triggers.0.cipher.open(&key.org, &config)?;
        let protocol = match config.kind {
            TargetKind::Webhook => {
                Protocol::Webhook(Webhook::new(&secrets, config.overlap_until)?.into())
            }
            TargetKind::OpenWop => Protocol::OpenWop(Host::new(
                secrets.api_key.as_deref(),
                config.workflow_id.as_deref(),
            )?),
        };
        let (dialer, url) = (triggers.0.dialer.clone(), parse_url(&secrets.url).ok()?);
        let (status, changes) = watch::channel(record.status);
        let reports = report(triggers.clone(), key.clone(), config.clone(), changes);
        tokio::spawn(reports);
        Some(Arc::new(Self {
            triggers: triggers.clone(),
            client: Client::new(dialer, key.org.clone(), url, limiter.lookups.clone()),
            key: key.clone(),
            throttle: Mutex::default(),
            log: CallLog::start(triggers, key, config.id),
            host: tokio::sync::Mutex::new(KnownHost {
                version: record.host_version,
                last: None,
            }),
            config,
            status,
            protocol,
        }))
    }

    pub(super) fn backoff(&self) -> Duration {
        Duration::from_millis(self.config.backoff_ms)
    }

    /// How long the trigger should take no message.
    pub(super) fn pause(&self) -> Option<Duration> {
        self.throttle.lock().pause(Instant::now())
    }

    pub(super) fn note(&self, outcome: &Outcome) {
        let (now, first_backoff) = (Instant::now(), self.backoff());
        self.throttle.lock().note(outcome, first_backoff, now);
        (self.status).send_if_modified(|status| status.note(outcome, self.triggers.queue().now()));
    }

    /// `manual` is the number and the handle of a run that settles its own message.
    pub(super) fn prepare(
        &self,
        message: &Message,
        ticket: &Ticket,
        manual: Option<(u64, &str)>,
    ) -> Result<Call> {
        let handle = manual.map(|(_, handle)| handle);
        let (body, number) = match &self.protocol {
            Protocol::Webhook(_) => (webhook::body(message, handle)?, 0),
            Protocol::OpenWop(host) => (
                host.body(message, handle)?,
                manual.map_or(0, |(number, _)| number),
            ),
        };
        // A redrive changes the sequence and a seek the consumer: both ask for a new run.
        let (org, trigger, message_id) = (&self.key.org, self.config.id, &message.message_id);
        let (consumer, sequence) = (ticket.consumer, ticket.sequence);
        let identity = format!("{org} {trigger} {message_id} {consumer} {sequence} {number}");
        Ok(Call {
            run_id: hexadecimal(digest(&SHA256, identity.as_bytes()).as_ref()),
            message_id: message_id.clone(),
            body,
            trace: message.trace(),
        })
    }

    pub(super) async fn call(&self, mut call: Call) -> Outcome {
        let span = Span::start(|| "trigger call".into(), SpanKind::Client, &mut call.trace);
        let (now, began) = (self.triggers.queue().now(), Instant::now());
        let calling = async {
            match &self.protocol {
                Protocol::Webhook(hook) => {
                    let content = (call.trace_headers(), call.body.clone());
                    hook.call(&self.client, &call.run_id, content, now).await
                }
                Protocol::OpenWop(host) => Box::pin(self.start_workflow(host, &call)).await,
            }
        };
        let limit = self.config.timeout_ms;
        let outcome = timeout(Duration::from_millis(limit), calling).await;
        let (outcome, status) = outcome.unwrap_or_else(|_| {
            let error = format!("timeout: the target did not answer in {limit} ms");
            (Outcome::outage(error), None)
        });
        let (Key { org, name: trigger }, topic) = (&self.key, &self.config.topic);
        let message_id = &call.message_id;
        tracing::debug!(%org, %trigger, %topic, messageId = message_id, status, "called a target");
        if let Some(mut span) = span {
            span.set("buslane.org", org.to_string());
            span.set("buslane.trigger", trigger.to_string());
            span.set("messaging.destination.name", topic.to_string());
            span.set("messaging.message.id", message_id.clone());
            if let Some(status) = status {
                span.set("http.response.status_code", i64::from(status));
            }
            if outcome != Outcome::Started {
                span.fail();
            }
        }
        let attempt = Attempt {
            at: clock::timestamp(now),
            message_id: call.message_id,
            status,
            error: None,
            duration_ms: clock::milliseconds(began.elapsed()),
        };
        self.log.note(attempt, &outcome);
        outcome
    }

    async fn start_workflow(&self, host: &Host, call: &Call) -> (Outcome, Option<u16>) {
        let version = match self.host_version().await {
            Ok(version) => version,
            Err(outcome) => return (outcome, None),
        };
        let attempt = |version| {
            let content = (call.trace_headers(), call.body.clone());
            host.call(&self.client, version, &call.run_id, content)
        };
        let reply = attempt(version).await;
        if !reply.may_be_wrong_route {
            return (reply.outcome, reply.status);
        }
        let status = reply.status;
        match self.discover_again().await {
            Ok(Some(current)) if current != version => {
                let reply = attempt(current).await;
                (reply.outcome, reply.status)
            }
            discovery => (reply.given(discovery), status),
        }
    }

    async fn host_version(&self) -> std::result::Result<Version, Outcome> {
        let mut known = self.host.lock().await;
        if let Some(version) = known.version {
            return Ok(version);
        }
        let found = openwop::discover(&self.client).await?;
        self.adopt(&mut known, found.unwrap_or(Version::V1)).await
    }

    /// The result of a discovery that begins after this call. Callers that wait together share one.
    async fn discover_again(&self) -> Discovery {
        let asked = Instant::now();
        let mut known = self.host.lock().await;
        if let Some((_, found)) = known.last.as_ref().filter(|(began, _)| *began > asked) {
            return found.clone();
        }
        let (began, mut found) = (Instant::now(), openwop::discover(&self.client).await);
        if let Ok(Some(version)) = found
            && known.version != Some(version)
        {
            found = self.adopt(&mut known, version).await.map(Some);
        }
        known.last = Some((began, found.clone()));
        found
    }

    /// The version is stored before it is used, because a host remembers keys by route.
    async fn adopt(
        &self,
        known: &mut KnownHost,
        version: Version,
    ) -> std::result::Result<Version, Outcome> {
        let pin = |record: &mut Record| record.host_version = Some(version);
        let stored = self.triggers.annotate(&self.key, &self.config, pin).await;
        stored.map_err(|error| Outcome::Blocked(error.to_string()))?;
        Ok(*known.version.insert(version))
    }
}

/// Copies a dispatcher's status into its record, where every instance can read it.
async fn report(
    triggers: Triggers,
    key: Key,
    config: Config,
    mut changes: watch::Receiver<Status>,
) {
    let is_failing = |status: &Status| status.state != TriggerState::Active;
    let mut was_failing = is_failing(&changes.borrow());
    let reporting = async {
        while changes.changed().await.is_ok() {
            let status = changes.borrow_and_update().clone();
            let store = |record: &mut Record| record.status = status.clone();
            let (org, trigger) = (&key.org, &key.name);
            tracing::debug!(%org, %trigger, ?status, "a trigger's status changed");
            let log = &triggers.queue().0.failure_log;
            if is_failing(&status) != was_failing && log.admits((&key, was_failing)) {
                was_failing = !was_failing;
                match status.last_error.as_ref().filter(|_| was_failing) {
                    Some((error, _)) => {
                        tracing::info!(%org, %trigger, ?error, "a trigger is failing")
                    }
                    None => tracing::info!(%org, %trigger, "a trigger has stopped failing"),
                }
            }
            if let Err(error) = Box::pin(triggers.annotate(&key, &config, store)).await {
                tracing::debug!(%org, %trigger, ?error, "cannot store a trigger's status");
                changes.mark_changed();
            }
            sleep(REPORT_PAUSE).await;
        }
    };
    let shutdown = &triggers.queue().0.shutdown;
    shutdown.run_until_cancelled(reporting).await;
}
