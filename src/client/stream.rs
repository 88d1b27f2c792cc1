//! `buslane stream`: the streams and consumers of `/v1/mq`.

use std::num::NonZeroUsize;

use clap::value_parser;
use serde_json::{Value, json};

use super::api::{Api, MAX_BATCH};
use super::arguments::size;
use super::failure::{self, if_found};
use super::{Session, pubsub};
use crate::output::count;
use crate::table::{Column, View, bytes, entries, limit, plain, timestamp};

const STREAMS: View = View {
    key: "streams",
    columns: &[
        Column("stream", "/name", plain),
        Column("messages", "/state/messages", plain),
        Column("size", "/state/bytes", bytes),
        Column("consumers", "/state/consumer_count", plain),
        Column("subjects", "/config/subjects", plain),
    ],
    details: &[
        Column("first-sequence", "/state/first_seq", plain),
        Column("last-sequence", "/state/last_seq", plain),
        Column("retention", "/config/retention", plain),
        Column("storage", "/config/storage", plain),
        Column("max-messages", "/config/max_msgs", limit),
        Column("max-bytes", "/config/max_bytes", bytes),
        Column("max-age", "/config/max_age", plain),
    ],
    when_empty: "There are no streams. `buslane stream set NAME --subjects 'orders.>'` makes one.",
};

const CONSUMERS: View = View {
    key: "consumers",
    columns: &[
        Column("consumer", "/name", plain),
        Column("pending", "/num_pending", plain),
        Column("last-delivered", "/delivered/stream_seq", plain),
        Column("filter", "/config/filter_subject", plain),
    ],
    details: &[Column("deliver", "/config/deliver_policy", plain)],
    when_empty: "The stream has no consumers. `buslane stream consumer create STREAM NAME` makes one.",
};

const MESSAGES: View = View {
    key: "messages",
    columns: &[
        Column("sequence", "/sequence", plain),
        Column("time", "/timestamp", timestamp),
        Column("subject", "/subject", plain),
        Column("data", "/data", plain),
    ],
    details: &[],
    when_empty: "There are no messages.",
};

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the streams (the default)
    #[command(alias = "ls")]
    List,
    /// Show a stream
    #[command(aliases = ["info", "show"])]
    Get { stream: String },
    /// Make a stream, or change the settings that are given
    #[command(visible_alias = "create")]
    Set {
        stream: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Publish on a subject. Subscribers get it, and a stream that captures the subject stores it
    Publish(pubsub::Outgoing),
    /// Show stored messages, without moving any consumer
    Read {
        stream: String,
        /// Only these subjects
        #[arg(long, value_name = "SUBJECT", default_value = ">")]
        filter: String,
        /// The sequence to start at
        #[arg(long, value_name = "SEQUENCE", default_value_t = 1)]
        from: u64,
        /// The most messages to show
        #[arg(short = 'n', long, default_value = "100")]
        count: NonZeroUsize,
    },
    /// Take a consumer's next messages, which acknowledges them
    Pull {
        #[command(flatten)]
        name: ConsumerName,
        /// The most messages to take
        #[arg(short = 'n', long, default_value_t = 1, value_parser = value_parser!(u16).range(1..=1000))]
        count: u16,
        /// How long to wait for the first; at most 60s
        #[arg(long, value_name = "DURATION")]
        wait: Option<String>,
    },
    /// List, make or delete a stream's consumers
    #[command(subcommand)]
    Consumer(ConsumerAction),
    /// Remove messages
    Purge {
        stream: String,
        /// Only these subjects
        #[arg(long, value_name = "SUBJECT")]
        filter: Option<String>,
        /// Keep this many of the newest
        #[arg(long, value_name = "COUNT")]
        keep: Option<u64>,
    },
    /// Delete a stream with its messages and consumers
    #[command(alias = "rm")]
    Delete { stream: String },
}

#[derive(clap::Args)]
struct Settings {
    /// The subjects that it stores, separated by commas [default: its name]
    #[arg(long, value_delimiter = ',')]
    subjects: Option<Vec<String>>,
    /// What lets a message go
    #[arg(long, value_parser = ["limits", "interest", "workqueue"])]
    retention: Option<String>,
    /// Where messages are kept. It cannot be changed later
    #[arg(long, value_parser = ["file", "memory"])]
    storage: Option<String>,
    /// Drop the oldest beyond this many; 0 is no limit
    #[arg(long, value_name = "COUNT")]
    max_messages: Option<u64>,
    /// Drop the oldest beyond this size, such as 1GiB; 0 is no limit
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_bytes: Option<u64>,
    /// Drop messages at this age, such as 7d; 0 is no limit
    #[arg(long, value_name = "DURATION")]
    max_age: Option<String>,
}

#[derive(clap::Subcommand)]
enum ConsumerAction {
    /// List a stream's consumers
    #[command(alias = "ls")]
    List { stream: String },
    /// Make a durable pull consumer
    Create {
        #[command(flatten)]
        name: ConsumerName,
        /// Only these subjects
        #[arg(long, value_name = "SUBJECT")]
        filter: Option<String>,
        /// Where it starts
        #[arg(long, value_parser = ["all", "last", "new", "last_per_subject"])]
        deliver: Option<String>,
    },
    /// Delete a consumer
    #[command(alias = "rm")]
    Delete(ConsumerName),
}

#[derive(clap::Args)]
struct ConsumerName {
    stream: String,
    consumer: String,
}

pub(super) async fn run(session: &Session, options: Options) -> anyhow::Result<()> {
    let Session { api, format } = session;
    match options.action.unwrap_or(Action::List) {
        Action::List => STREAMS.list(*format, &api.list(&["mq", "stream"], STREAMS.key).await?),
        Action::Get { stream } => STREAMS.one(*format, &api.get(&["mq", "stream", &stream]).await?),
        Action::Set { stream, settings } => {
            STREAMS.one(*format, &set(api, &stream, settings).await?)
        }
        Action::Publish(message) => pubsub::publish(session, message).await,
        Action::Read {
            stream,
            filter,
            from,
            count,
        } => MESSAGES.list(
            *format,
            &read(api, &stream, &filter, from, count.get()).await?,
        ),
        Action::Pull { name, count, wait } => {
            let path = [
                "mq",
                "stream",
                &name.stream,
                "consumer",
                &name.consumer,
                "next",
            ];
            let body = json!({"batch": count, "no_wait": wait.is_none(), "expires": wait});
            let answer = match api.post(&path, body).await {
                Err(error) if failure::status(&error) == Some(408) => Value::Null,
                answer => answer?,
            };
            MESSAGES.list(*format, entries(&answer["messages"]))
        }
        Action::Consumer(action) => manage_consumer(session, action).await,
        Action::Purge {
            stream,
            filter,
            keep,
        } => {
            let body = json!({"filter": filter, "keep": keep});
            let answer: Value = api.post(&["mq", "stream", &stream, "purge"], body).await?;
            let removed = count(answer["purged"].as_u64().unwrap_or_default(), "message");
            format.answer(&answer, format_args!("Removed {removed}"))
        }
        Action::Delete { stream } => {
            api.delete(&["mq", "stream", &stream]).await?;
            format.deleted("stream", &stream)
        }
    }
}

/// A `PUT` replaces the whole config, so it starts from the one in force.
async fn set(api: &Api, name: &str, settings: Settings) -> anyhow::Result<Value> {
    let path = ["mq", "stream", name];
    let existing = if_found(api.get::<Value>(&path).await)?;
    let mut config =
        (existing.as_ref()).map_or(json!({"name": name}), |stream| stream["config"].clone());
    let changes = [
        ("subjects", json!(settings.subjects)),
        ("retention", json!(settings.retention)),
        ("storage", json!(settings.storage)),
        ("max_msgs", json!(settings.max_messages)),
        ("max_bytes", json!(settings.max_bytes)),
        ("max_age", json!(settings.max_age)),
    ];
    if let Some(config) = config.as_object_mut() {
        let given = changes.into_iter().filter(|(_, value)| !value.is_null());
        config.extend(given.map(|(key, value)| (key.to_owned(), value)));
    }
    match existing {
        Some(_) => api.put(&path, config).await,
        None => api.post(&["mq", "stream"], config).await,
    }
}

async fn read(
    api: &Api,
    stream: &str,
    filter: &str,
    mut from: u64,
    most: usize,
) -> anyhow::Result<Vec<Value>> {
    let mut messages = Vec::new();
    while messages.len() < most {
        let query = [
            ("next_by_subject", filter.to_owned()),
            ("seq", from.to_string()),
            ("limit", (most - messages.len()).min(MAX_BATCH).to_string()),
        ];
        let answer: Value = api
            .query(&["mq", "stream", stream, "message"], &query)
            .await?;
        let page = entries(&answer["messages"]);
        let Some(last) = page.last().and_then(|message| message["sequence"].as_u64()) else {
            break;
        };
        from = last.saturating_add(1);
        messages.extend_from_slice(page);
    }
    Ok(messages)
}

async fn manage_consumer(session: &Session, action: ConsumerAction) -> anyhow::Result<()> {
    let Session { api, format } = session;
    match action {
        ConsumerAction::List { stream } => {
            let consumers = api
                .list(&["mq", "stream", &stream, "consumer"], CONSUMERS.key)
                .await?;
            CONSUMERS.list(*format, &consumers)
        }
        ConsumerAction::Create {
            name,
            filter,
            deliver,
        } => {
            let body = json!({"durable_name": name.consumer, "filter_subject": filter, "deliver_policy": deliver});
            let consumer = api
                .post(&["mq", "stream", &name.stream, "consumer"], body)
                .await?;
            CONSUMERS.one(*format, &consumer)
        }
        ConsumerAction::Delete(ConsumerName { stream, consumer }) => {
            api.delete(&["mq", "stream", &stream, "consumer", &consumer])
                .await?;
            format.deleted("consumer", &consumer)
        }
    }
}
