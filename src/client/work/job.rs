//! One message, from its lease to its ack or nack.
//!
//! Extending and settling happen one after the other, so no extension can land after a nack.

use std::time::Duration;

use anyhow::{Context as _, anyhow};
use buslane_bus::Backoff;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Worker, program};
use crate::client::message::{self, Lease, Message, Raw};
use crate::client::{failure, output, table};

const MAX_NACK_DELAY: Duration = Duration::from_secs(3600);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// Even when the lease looks over, a call gets this long: only the server's clock counts.
const MIN_CALL_TIMEOUT: Duration = Duration::from_secs(2);
const MIN_EXTENSION_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Job<'a> {
    worker: &'a Worker<'a>,
    token: String,
    deadline: Instant,
}

impl<'a> Job<'a> {
    /// Fails only for a fault that every later message would meet too.
    pub(super) async fn run(worker: &'a Worker<'a>, raw: Raw) -> anyhow::Result<()> {
        let options = worker.options;
        let message: Message = message::parse(&raw)?;
        let mut job = Self::with_lease(worker, message::parse(&raw)?)?;
        let id = &message.message_id;
        let interruption = async {
            let overdue = sleep(options.timeout.unwrap_or(Duration::MAX));
            if worker.abort.run_until_cancelled(overdue).await.is_some() {
                output::note(format_args!("{id}: the command ran past --timeout"));
            }
        };
        let payload = message.bytes(options.text)?;
        let mut running = std::pin::pin!(program::run(
            &options.command,
            &message,
            payload,
            interruption
        ));

        let mut is_held = true;
        let ended = loop {
            let pause = job.deadline.saturating_duration_since(Instant::now()) / 3;
            tokio::select! {
                ended = &mut running => break ended,
                () = sleep(pause.max(MIN_EXTENSION_INTERVAL)), if is_held => {}
            }
            if let Err(error) = job.extend().await {
                output::note(format_args!(
                    "{id}: the lease is lost, so it may run twice: {error:#}"
                ));
                is_held = false;
            }
        };

        let settled = match &ended {
            Ok(status) if status.success() => job.call::<Value>("ack", json!({})).await,
            failed => {
                let delivery = message.delivery_count;
                let delay = match worker.abort.is_cancelled() {
                    true => 0,
                    false => nack_delay(options.backoff, delivery),
                };
                let cause = failed
                    .as_ref()
                    .map_or_else(ToString::to_string, ToString::to_string);
                let after = table::duration(&json!(delay));
                output::note(format_args!(
                    "{id}: delivery {delivery} failed ({cause}); any retry comes in {after}"
                ));
                job.call("nack", json!({"delayMs": delay})).await
            }
        };
        if let Err(error) = settled {
            output::note(format_args!(
                "{id}: not settled, so it may come again: {error:#}"
            ));
        }
        match ended {
            // The fault of this message's headers, and not of the program.
            Err(error) if error.kind() == std::io::ErrorKind::ArgumentListTooLong => Ok(()),
            ended => ended.map(drop).context("cannot run the command"),
        }
    }

    fn with_lease(worker: &'a Worker<'a>, lease: Lease) -> anyhow::Result<Self> {
        let end = OffsetDateTime::parse(&lease.lease_expires_at, &Rfc3339)?;
        Ok(Self {
            worker,
            token: lease.delivery_token,
            deadline: Instant::now() + worker.session.api.time_until(end.into()),
        })
    }

    async fn extend(&mut self) -> anyhow::Result<()> {
        *self = Self::with_lease(self.worker, self.call("extend", json!({})).await?)?;
        Ok(())
    }

    /// Tries until the lease is over. Each of these calls is safe to repeat.
    async fn call<T: DeserializeOwned>(
        &self,
        operation: &str,
        mut body: Value,
    ) -> anyhow::Result<T> {
        body["deliveryToken"] = self.token.as_str().into();
        let trying = async {
            loop {
                match self
                    .worker
                    .session
                    .api
                    .post(&["queue", operation], &body)
                    .await
                {
                    Err(error)
                        if failure::is_transient(&error) && Instant::now() < self.deadline =>
                    {
                        sleep(RETRY_INTERVAL).await;
                    }
                    outcome => return outcome,
                }
            }
        };
        let aborted = async {
            self.worker.abort.cancelled().await;
            sleep(MIN_CALL_TIMEOUT).await;
        };
        let cutoff = self.deadline.max(Instant::now()) + MIN_CALL_TIMEOUT;
        tokio::select! {
            outcome = trying => outcome,
            () = aborted => Err(anyhow!("interrupted")),
            () = sleep_until(cutoff) => Err(anyhow!("no answer before the lease ran out")),
        }
    }
}

/// In milliseconds. It doubles with each delivery, and gets up to a fifth of jitter.
fn nack_delay(first: u64, delivery: u32) -> u64 {
    let backoff = Backoff::new(Duration::from_millis(first), MAX_NACK_DELAY).with_jitter(0.2);
    backoff.delay(delivery.into()).as_millis() as u64
}
