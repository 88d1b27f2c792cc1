//! `buslane consume`. A message is acked only after it has been printed.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::Context as _;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Session;
use super::api::Api;
use super::arguments::milliseconds;
use super::failure::Refusal;
use super::message::{self, Lease, Source};
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    source: Source,
    /// The most messages to take
    #[arg(short = 'n', long, default_value = "1")]
    count: NonZeroUsize,
    /// How long to wait for each next message, such as 30s
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = milliseconds)]
    wait: u64,
    /// Leave the messages leased. They come back when the lease runs out
    #[arg(long)]
    no_ack: bool,
}

pub(super) async fn run(session: &Session, options: Options) -> anyhow::Result<()> {
    let (api, source) = (&session.api, &options.source);
    let (mut taken, mut idle_since) = (0, Instant::now());
    let wait = Duration::from_millis(options.wait);
    while taken < options.count.get() {
        let wait_left = wait.saturating_sub(idle_since.elapsed());
        let messages = source
            .lease(api, options.count.get() - taken, wait_left)
            .await?;
        if messages.is_empty() {
            if idle_since.elapsed() >= wait {
                break;
            }
            continue;
        }
        let token = |raw: &message::Raw| anyhow::Ok(message::parse::<Lease>(raw)?.delivery_token);
        let tokens = messages
            .iter()
            .map(token)
            .collect::<anyhow::Result<Vec<_>>>()?;
        let mut printed = 0;
        let printing = (messages.iter())
            .try_for_each(|raw| message::print(session.format, raw).inspect(|()| printed += 1));
        let (shown, unseen) = tokens.split_at(printed);
        if !options.no_ack && !shown.is_empty() {
            let acked = ack(api, shown).await;
            acked.context("some of the printed messages were not acked, and will come again")?;
        }
        for token in unseen {
            // If this fails, the message returns when its lease expires.
            let nacked = api.post::<Value>(&["queue", "nack"], json!({"deliveryToken": token}));
            if nacked.await.is_err() {
                break;
            }
        }
        printing?;
        (taken, idle_since) = (taken + printed, Instant::now());
    }
    if taken == 0 {
        let Source { topic, group, .. } = source;
        output::note(format_args!(
            "No message is ready in {topic} for the group {group}."
        ));
    }
    Ok(())
}

async fn ack(api: &Api, tokens: &[String]) -> anyhow::Result<()> {
    #[derive(Deserialize)]
    struct Outcomes {
        results: Vec<Outcome>,
    }
    #[derive(Deserialize)]
    struct Outcome {
        error: Option<Refusal>,
    }

    let body = json!({"deliveryTokens": tokens});
    let Outcomes { results } = api.post(&["queue", "ack-batch"], body).await?;
    let refusal = results.into_iter().find_map(|outcome| outcome.error);
    refusal.map_or(Ok(()), |refusal| Err(refusal.into()))
}
