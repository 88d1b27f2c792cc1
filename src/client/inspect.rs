//! `buslane message`: single messages, and those that are failing.

use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Session;
use super::api::MAX_BATCH;
use super::message::{self, Message, Raw};
use crate::output::{self, Format, count};
use crate::table::{self, Column, cells, headings, plain, timestamp};

const ID: Column = Column("id", "/messageId", plain);
const FOUND: &[Column] = &[
    ID,
    Column("published", "/publishedAt", timestamp),
    Column("deliver-at", "/deliverAt", timestamp),
    Column("key", "/partitionKey", plain),
];
const DELIVERIES: Column = Column("deliveries", "/deliveryCount", plain);
const NEXT_ATTEMPT: Column = Column("next-attempt", "/nextAttemptAt", timestamp);
const LAST_ERROR: Column = Column("last-error", "/lastError", plain);

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show a message, and its state in each group
    #[command(aliases = ["info", "show"])]
    Get { topic: String, id: String },
    /// Delete a message, or cancel a delayed one
    #[command(visible_alias = "cancel", alias = "rm")]
    Delete { topic: String, id: String },
    /// Search a topic, and take nothing
    Find {
        topic: String,
        /// Only those with this text in the payload, a header or a reason
        #[arg(long, value_name = "TEXT")]
        contains: Option<String>,
        /// Only those from this RFC 3339 time on
        #[arg(
            long,
            value_name = "TIME",
            default_value = "1970-01-01T00:00:00Z",
            hide_default_value = true
        )]
        from: String,
        /// Only delayed messages, or dead letters that are neither redriven nor discarded
        #[arg(long, value_parser = ["delayed", "waiting"])]
        state: Option<String>,
        /// The most to show, oldest first
        #[arg(short = 'n', long, default_value = "100")]
        count: NonZeroUsize,
    },
    /// List the messages that have failed and are not settled, with the reason
    Failing {
        #[command(flatten)]
        group: Group,
        /// The most to show, oldest first
        #[arg(short = 'n', long, default_value = "100")]
        count: NonZeroUsize,
    },
    /// End the backoff of failing messages now
    Retry {
        #[command(flatten)]
        group: Group,
        /// Their ids [default: all]
        ids: Vec<String>,
    },
}

#[derive(clap::Args)]
#[group(skip)]
struct Group {
    topic: String,
    /// The consumer group
    #[arg(short, long, default_value = "default")]
    group: String,
}

impl Group {
    fn path<'a>(&'a self, last: &'a str) -> [&'a str; 6] {
        ["queue", "topic", &self.topic, "group", &self.group, last]
    }
}

#[derive(Deserialize, Serialize)]
struct Page {
    messages: Vec<Raw>,
    #[serde(skip_serializing)]
    next: Option<String>,
}

pub(super) async fn run(session: &Session, options: Options) -> anyhow::Result<()> {
    let Session { api, format } = session;
    match options.action {
        Action::Get { topic, id } => {
            let found = api.get(&["queue", "topic", &topic, "message", &id]).await?;
            show(*format, found)
        }
        Action::Delete { topic, id } => {
            api.delete(&["queue", "topic", &topic, "message", &id])
                .await?;
            format.deleted("message", &id)
        }
        Action::Find {
            topic,
            contains,
            from,
            state,
            count,
        } => {
            let conditions = [
                ("from", from),
                ("contains", contains.unwrap_or_default()),
                ("state", state.unwrap_or_default()),
            ];
            let found = message::search(api, &topic, &conditions, count.get()).await?;
            list(*format, found, FOUND, "No message matches.")
        }
        Action::Failing { group, count } => {
            let (mut found, mut next) = (Vec::new(), Some(String::new()));
            while let Some(after) = next.filter(|_| found.len() < count.get()) {
                let limit = (count.get() - found.len()).min(MAX_BATCH);
                let query = [("after", after), ("limit", limit.to_string())];
                let page: Page = api.query(&group.path("failing"), &query).await?;
                found.extend(page.messages);
                next = page.next;
            }
            let columns = [ID, DELIVERIES, NEXT_ATTEMPT, LAST_ERROR];
            list(*format, found, &columns, "No message is failing.")
        }
        Action::Retry { group, ids } => {
            let body = json!({"messageIds": Some(ids).filter(|ids| !ids.is_empty())});
            let answer = api.having("retried", api.post(&group.path("retry"), body).await?)?;
            let retried = count(answer["retried"].as_u64().unwrap_or_default(), "message");
            format.answer(&answer, format_args!("Ended the backoff of {retried}"))
        }
    }
}

/// All of a message but its payload, which may hold numbers that no `Value` can.
fn fields(raw: &Raw) -> anyhow::Result<Value> {
    let fields: std::collections::BTreeMap<String, Raw> = message::parse(raw)?;
    let others = fields.into_iter().filter(|(name, _)| name != "payload");
    let parse = |(name, value): (String, Raw)| Ok((name, message::parse::<Value>(&value)?));
    others.map(parse).collect()
}

fn list(
    format: Format,
    messages: Vec<Raw>,
    columns: &[Column],
    when_empty: &str,
) -> anyhow::Result<()> {
    if format == Format::Json {
        let next = None;
        return output::json(&Page { messages, next });
    }
    if messages.is_empty() {
        output::note(when_empty);
        return Ok(());
    }
    let mut rows = Vec::new();
    for raw in &messages {
        let payload = output::on_one_line(message::parse::<Message>(raw)?.payload.get());
        rows.push([cells(columns, &fields(raw)?), vec![payload]].concat());
    }
    table::print(
        &[headings(columns), vec!["payload"]].concat(),
        rows.into_iter(),
    )
}

fn show(format: Format, raw: Raw) -> anyhow::Result<()> {
    if format == Format::Json {
        return output::json(&raw);
    }
    let fields = fields(&raw)?;
    list(format, vec![raw], FOUND, "")?;
    let Some(groups) = fields["groups"]
        .as_object()
        .filter(|groups| !groups.is_empty())
    else {
        return Ok(());
    };
    let columns = [
        Column("state", "/state", plain),
        DELIVERIES,
        NEXT_ATTEMPT,
        LAST_ERROR,
    ];
    let row =
        |(name, status): (&String, &Value)| [vec![name.clone()], cells(&columns, status)].concat();
    output::line("")?;
    table::print(
        &[vec!["group"], headings(&columns)].concat(),
        groups.iter().map(row),
    )
}
