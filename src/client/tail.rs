//! `buslane tail`. It keeps its place by offset, so an outage costs it no message.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::Context as _;
use serde::Deserialize;

use super::Session;
use super::api::MAX_WAIT;
use super::failure::if_found;
use super::message;
use super::message::Message;
use super::retry::Retry;
use crate::output;

const BEGINNING: &str = "0";
const ABSENT_TOPIC_PAUSE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The topic. If it does not exist yet, it is waited for
    topic: String,
    /// Start with the oldest stored message, and not with the next one
    #[arg(long)]
    from_beginning: bool,
    /// Start after the message with this offset
    #[arg(long, value_name = "OFFSET", conflicts_with = "from_beginning")]
    after: Option<String>,
    /// Stop after this many messages
    #[arg(short = 'n', long)]
    count: Option<NonZeroUsize>,
    /// Print what the topic holds now, from its oldest message or from --after, and stop
    #[arg(short = 'e', long)]
    until_end: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Topic {
    /// Required, so that a proxy's answer is not taken for an empty topic.
    #[serde(rename = "name")]
    _name: String,
    last_offset: Option<String>,
}

pub(super) async fn run(session: &Session, options: Options) -> anyhow::Result<()> {
    let (api, topic) = (&session.api, &options.topic);
    let mut retry = Retry::new(api);
    let found = loop {
        let found = api.get::<Topic>(&["queue", "topic", topic]).await;
        if let Some(found) = retry.check(options.if_found(found)).await? {
            break found;
        }
    };
    let end = (found.as_ref()).and_then(|topic| topic.last_offset.as_deref());
    let end = end.unwrap_or(BEGINNING);
    let start = match options.from_beginning || options.until_end {
        true => BEGINNING,
        false => end,
    };
    let mut after = options.after.clone().unwrap_or_else(|| start.to_owned());
    match found {
        _ if options.until_end => {}
        Some(_) => output::note(format_args!("Watching {topic}. Ctrl-C stops.")),
        None => output::note(format_args!(
            "Watching {topic}, which does not exist yet. Ctrl-C stops."
        )),
    }

    let wait = match options.until_end {
        true => Duration::ZERO,
        false => MAX_WAIT,
    };
    let mut left = options.count.map_or(usize::MAX, NonZeroUsize::get);
    while left > 0 {
        let read = options.if_found(message::read(api, topic, &after, left, wait).await);
        let Some(page) = retry.check(read).await?.flatten() else {
            tokio::time::sleep(ABSENT_TOPIC_PAUSE).await;
            continue;
        };
        if options.until_end && page.messages.is_empty() {
            break;
        }
        for raw in &page.messages {
            // A busy topic has no empty page.
            if options.until_end && number(&message::parse::<Message>(raw)?.offset)? > number(end)?
            {
                return Ok(());
            }
            message::print(session.format, raw)?;
        }
        (left, after) = (left.saturating_sub(page.messages.len()), page.next);
    }
    Ok(())
}

impl Options {
    /// A topic that does not exist has no end to stop at.
    fn if_found<T>(&self, outcome: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
        match self.until_end {
            true => outcome.map(Some),
            false => if_found(outcome),
        }
    }
}

fn number(offset: &str) -> anyhow::Result<u64> {
    offset.parse().context("the server sent a malformed offset")
}
