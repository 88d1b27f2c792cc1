//! `buslane tail`. It keeps its place by offset, so an outage costs it no message.

use std::num::NonZeroUsize;
use std::time::Duration;

use serde_json::Value;

use super::Session;
use super::api::{MAX_WAIT, Retry};
use super::failure::if_found;
use super::{message, output};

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
}

pub(super) async fn run(session: &Session, options: Options) -> anyhow::Result<()> {
    let (api, topic) = (&session.api, &options.topic);
    let mut retry = Retry::default();
    let found = if_found(api.get::<Value>(&["queue", "topic", topic]).await);
    let found = retry.check(found).await?.flatten();
    let end = found
        .as_ref()
        .and_then(|topic| topic["lastOffset"].as_str());
    let start = end.filter(|_| !options.from_beginning).unwrap_or(BEGINNING);
    let mut after = options.after.unwrap_or_else(|| start.to_owned());
    output::note(match found {
        Some(_) => format!("Watching {topic}. Ctrl-C stops."),
        None => format!("Watching {topic}, which does not exist yet. Ctrl-C stops."),
    });

    let mut left = options.count.map_or(usize::MAX, NonZeroUsize::get);
    while left > 0 {
        let read = if_found(message::read(api, topic, &after, left, MAX_WAIT).await);
        let Some(page) = retry.check(read).await?.flatten() else {
            tokio::time::sleep(ABSENT_TOPIC_PAUSE).await;
            continue;
        };
        (page.messages.iter()).try_for_each(|raw| message::print(session.format, raw))?;
        (left, after) = (left.saturating_sub(page.messages.len()), page.next);
    }
    Ok(())
}
