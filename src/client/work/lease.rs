//! A worker's hold on one message.

use std::time::Duration;

use anyhow::anyhow;
use futures_util::StreamExt as _;
use futures_util::stream::FuturesUnordered;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Worker;
use crate::client::api::Sending;
use crate::client::message::Lease;
use crate::client::retry::BACKOFF;

/// The bounds of the time for which an attempt is the only one.
const MIN_SHARE: Duration = Duration::from_millis(100);
const MAX_SHARE: Duration = Duration::from_secs(5);
/// Even when the lease looks over, an attempt gets this long: only the server's clock counts.
const LAST_ATTEMPT: Duration = Duration::from_secs(2);
const MIN_EXTENSION_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct HeldLease<'a> {
    worker: &'a Worker<'a>,
    token: String,
    deadline: Instant,
}

impl<'a> HeldLease<'a> {
    pub(super) fn new(worker: &'a Worker<'a>, lease: Lease) -> anyhow::Result<Self> {
        let end = OffsetDateTime::parse(&lease.lease_expires_at, &Rfc3339)?;
        Ok(Self {
            worker,
            token: lease.delivery_token,
            deadline: Instant::now() + worker.session.api.time_until(end.into()),
        })
    }

    /// Extends the lease until `released`, and fails if it is lost. An extension under way is
    /// awaited, since settling may need its token.
    pub(super) async fn keep(&mut self, released: &CancellationToken) -> anyhow::Result<()> {
        loop {
            let pause = sleep((self.time_left() / 3).max(MIN_EXTENSION_INTERVAL));
            if released.run_until_cancelled(pause).await.is_none() {
                return Ok(());
            }
            *self = Self::new(self.worker, self.call("extend", json!({})).await?)?;
        }
    }

    /// Tries until the lease is over. Each of these calls is safe to repeat.
    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        operation: &str,
        mut body: Value,
    ) -> anyhow::Result<T> {
        body["deliveryToken"] = self.token.as_str().into();
        let path = ["queue", operation];
        let aborted = async {
            self.worker.abort.cancelled().await;
            sleep(LAST_ATTEMPT).await;
        };
        tokio::select! {
            outcome = self.attempts(&path, &body) => outcome,
            () = aborted => Err(anyhow!("interrupted")),
        }
    }

    /// An attempt that has had its share of the time is joined by another and not cut off, as it
    /// may only be slow.
    async fn attempts<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &Value,
    ) -> anyhow::Result<T> {
        let api = &self.worker.session.api;
        let share = (self.time_left() / 5).clamp(MIN_SHARE, MAX_SHARE);
        let mut pending = FuturesUnordered::new();
        let mut failure = anyhow!("no answer came before the lease ran out");
        let (mut sending, mut backoff) = (Sending::Plain, BACKOFF);
        loop {
            let is_last = self.time_left().is_zero();
            pending.push(api.post_as(sending, path, body));
            sending = Sending::OnNewConnection;
            match timeout(if is_last { LAST_ATTEMPT } else { share }, pending.next()).await {
                Ok(Some(Ok(answer))) => return Ok(answer),
                Ok(Some(Err(error))) if is_last || api.is_final(&error) => return Err(error),
                Ok(Some(Err(error))) => {
                    failure = error;
                    let affordable = (self.time_left() / 4).max(MIN_SHARE);
                    sleep(backoff.next_delay().min(affordable)).await;
                }
                Ok(None) | Err(_) if is_last => return Err(failure),
                Ok(None) | Err(_) => {}
            }
        }
    }

    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }
}
