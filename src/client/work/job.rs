//! One message, from its lease to its ack or nack.
//!
//! Extending and settling happen one after the other, so no extension is sent after a nack.

use std::time::Duration;

use anyhow::Context as _;
use buslane_bus::Backoff;
use serde::Deserialize;
use serde_json::json;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Worker;
use super::lease::HeldLease;
use crate::client::api::Confirmation;
use crate::client::message::{self, Message, Raw};
use crate::{output, table};

const MAX_NACK_DELAY: Duration = Duration::from_secs(3600);
/// For the group's settings, which only a remark needs.
const GROUP_TIMEOUT: Duration = Duration::from_secs(5);

/// Fails only for a fault that every later message would meet too.
pub(super) async fn run<'a>(worker: &'a Worker<'a>, raw: Raw) -> anyhow::Result<()> {
    let options = worker.options;
    let message: Message = message::parse(&raw)?;
    let mut lease = HeldLease::new(worker, message::parse(&raw)?)?;
    let payload = message.bytes(options.text)?;
    let id = &message.message_id;
    let interruption = async {
        let overdue = sleep(options.timeout.unwrap_or(Duration::MAX));
        if worker.abort.run_until_cancelled(overdue).await.is_some() {
            output::note(format_args!("{id}: the command ran past --timeout"));
        }
    };
    let has_ended = CancellationToken::new();
    let running = async {
        let ended = worker.program.run(&message, payload, interruption).await;
        has_ended.cancel();
        ended
    };
    let keeping = async {
        if let Err(error) = lease.keep(&has_ended).await {
            output::note(format_args!(
                "{id}: the lease is lost, so it may run twice: {error:#}"
            ));
        }
    };
    let (ended, ()) = tokio::join!(running, keeping);

    let settled = match &ended {
        Ok((status, _)) if status.success() => {
            lease.call::<Confirmation>("ack", json!({})).await.map(drop)
        }
        Ok((status, stderr)) => nack(worker, &lease, &message, &status.to_string(), stderr).await,
        Err(error) => nack(worker, &lease, &message, &error.to_string(), "").await,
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

/// Also says what becomes of the message.
async fn nack(
    worker: &Worker<'_>,
    lease: &HeldLease<'_>,
    message: &Message,
    cause: &str,
    stderr: &str,
) -> anyhow::Result<()> {
    let (id, delivery) = (&message.message_id, message.delivery_count);
    let delay = match worker.abort.is_cancelled() {
        true => 0,
        false => nack_delay(worker.options.backoff, delivery),
    };
    let reason = format!("{cause}\n{}", stderr.trim());
    let body = json!({"delayMs": delay, "reason": reason.trim_end()});
    let nacked = lease.call::<Confirmation>("nack", body);
    let nacked = nacked.await.map(drop);
    let after = table::duration(&json!(delay));
    let sequel = match nacked {
        Err(_) => String::new(),
        Ok(()) => match group(worker, &message.topic).await {
            Some(group) if (1..=delivery.into()).contains(&group.max_deliveries) => {
                format!(
                    "; it was the last, so it is dead-lettered to {}",
                    group.dead_letter_topic
                )
            }
            Some(_) => format!("; the retry comes in {after}"),
            None => format!("; unless it was the last, a retry comes in {after}"),
        },
    };
    output::note(format_args!(
        "{id}: delivery {delivery} failed ({cause}){sequel}"
    ));
    nacked
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Group {
    /// 0 is no cap.
    max_deliveries: u64,
    dead_letter_topic: String,
}

/// Asked for each time, since the settings may change while the worker runs.
async fn group(worker: &Worker<'_>, topic: &str) -> Option<Group> {
    let path = [
        "queue",
        "topic",
        topic,
        "group",
        &worker.options.source.group,
    ];
    timeout(GROUP_TIMEOUT, worker.session.api.get(&path))
        .await
        .ok()?
        .ok()
}

/// In milliseconds. It doubles with each delivery, and gets up to a fifth of jitter.
fn nack_delay(first: u64, delivery: u32) -> u64 {
    let backoff = Backoff::new(Duration::from_millis(first), MAX_NACK_DELAY).with_jitter(0.2);
    backoff.delay(delivery.into()).as_millis() as u64
}
