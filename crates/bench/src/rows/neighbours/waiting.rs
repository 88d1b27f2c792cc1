//! Thousands of connections that read or wait at once.

use std::cell::Cell;
use std::time::Instant;

use anyhow::{Context as _, Result, bail, ensure};
use futures_util::future::{join_all, try_join_all};
use serde_json::Value;
use tokio::time::sleep;

use super::client::Client;
use super::run::{CONSUME, POLL_INTERVAL, PUBLISH, Run, TOPIC, Until, publish_body};

const MESSAGE_SIZE: usize = 1 << 20;
/// Far more than a cache of recent pages can hold.
const SCATTERED_MESSAGES: u64 = 500;

/// Each message is published once every stream that is still open has received the one before.
pub(super) async fn event_streams(run: &Run<'_>) -> Result<()> {
    run.call("PUT", TOPIC, "{}").await?;
    let follow = run.request("GET", &format!("{TOPIC}/stream"), "");
    let mut clients = run.clients(run.count(2000)).await?;
    for client in &mut clients {
        let status = client.begin(&follow).await?.0.status;
        ensure!(status == 200, "an event stream was answered {status}");
    }
    // The bytes that each stream has received, or `None` once the server has ended it.
    let received = vec![Cell::new(Some(0)); clients.len()];
    let read = async |(client, received): (Client, &Cell<Option<usize>>)| {
        while let Ok(Some(length)) = client.next_events().await {
            received.set(received.get().map(|bytes| bytes + length));
        }
        received.set(None);
    };
    let reading = join_all(clients.into_iter().zip(&received).map(read));

    let open = || received.iter().filter_map(Cell::get);
    let (body, begun, mut published) = (publish_body(MESSAGE_SIZE), Instant::now(), 0);
    let publishing = async {
        while begun.elapsed() < run.flood_time() {
            run.call("POST", PUBLISH, &body).await?;
            published += 1;
            while open().any(|bytes| bytes < published * MESSAGE_SIZE) {
                sleep(POLL_INTERVAL).await;
            }
        }
        anyhow::Ok(())
    };
    tokio::select! {
        _ = reading => {}
        outcome = publishing => outcome?,
    }
    let (streams, elapsed) = (open().count(), begun.elapsed());
    run.note(format!(
        "{published} messages reached {streams} streams in {elapsed:.1?}"
    ));
    run.check_target("streams were ended", streams == received.len());
    Ok(())
}

pub(super) async fn scattered_reads(run: &Run<'_>) -> Result<()> {
    let messages = run.count(SCATTERED_MESSAGES);
    let publish = run.request("POST", PUBLISH, &publish_body(MESSAGE_SIZE));
    run.unmeasured(run.send_all(4, messages, |_| &publish))
        .await?;
    let topic = run.call("GET", TOPIC, "").await?;
    let last_offset = topic["lastOffset"].as_str().context("no last offset")?;
    let start = last_offset.parse::<u64>()? - messages;
    let read = |index| {
        let after = start + index * 7919 % messages;
        run.request("GET", &format!("{TOPIC}/message?limit=1&after={after}"), "")
    };
    let until = Until::Elapsed(run.flood_time());
    run.note(run.flood(run.count(2000), until, read).await?);
    Ok(())
}

/// Compares what a consume of an empty group costs, before and after others park on that group.
pub(super) async fn parked_consumes(run: &Run<'_>) -> Result<()> {
    let consume = run.request("POST", CONSUME, r#"{"topic": "noisy", "waitMs": 1}"#);
    let until = Until::Elapsed(run.flood_time() / 2);
    run.send_all(1, 1, |_| &consume).await?;
    let alone = run.flood(16, until, |_| &consume).await?;

    let count = run.count(4000);
    let park = run.request("POST", CONSUME, r#"{"topic": "noisy", "waitMs": 30000}"#);
    let wait = async |mut client: Client| -> Result<()> {
        loop {
            let status = client.send(&park).await?;
            ensure!(status == 200, "a parked consume was answered {status}");
        }
    };
    let waiting = try_join_all(run.clients(count).await?.into_iter().map(wait));
    let measuring = async {
        let parked = |usage: Value| usage["usage"]["parked_requests"].as_u64();
        while parked(run.call("GET", "/v1/usage", "").await?) < Some(count) {
            sleep(POLL_INTERVAL).await;
        }
        run.flood(16, until, |_| &consume).await
    };
    let beside = tokio::select! {
        ended = waiting => {
            ended?;
            bail!("the consumes did not stay parked");
        }
        totals = measuring => totals?,
    };
    let (alone, beside) = (alone.cpu_per_request(), beside.cpu_per_request());
    run.note(format!(
        "a further consume takes {beside:.0?} of CPU, against {alone:.0?} with none parked"
    ));
    Ok(())
}
