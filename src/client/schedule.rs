//! `buslane schedule`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Session;
use super::arguments::{Headers, Input};
use super::publish::from_argument;
use crate::table::{Column, View, plain, timestamp};

const VIEW: View = View {
    key: "schedules",
    columns: &[
        Column("schedule", "/name", plain),
        Column("cron", "/cron", plain),
        Column("timezone", "/timezone", plain),
        Column("topic", "/topic", plain),
        Column("paused", "/paused", plain),
        Column("next-run", "/nextRunAt", timestamp),
        Column("last-error", "/lastError", plain),
    ],
    details: &[
        Column("last-run", "/lastRunAt", timestamp),
        Column("payload", "/payload", Value::to_string),
        Column("encoding", "/encoding", plain),
        Column("headers", "/headers", Value::to_string),
        Column("partition-key", "/partitionKey", plain),
    ],
    when_empty: "There are no schedules. `buslane schedule set NAME --cron @daily --topic TOPIC --payload JSON` makes one.",
};

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the schedules with their next tick (the default)
    #[command(alias = "ls")]
    List,
    /// Show a schedule
    #[command(aliases = ["info", "show"])]
    Get { name: String },
    /// Make a schedule, or change the settings that are given
    #[command(visible_alias = "create")]
    Set {
        name: String,
        #[command(flatten)]
        settings: Box<Settings>,
    },
    /// Publish its message now
    Run { name: String },
    /// Leave out its ticks
    Pause { name: String },
    /// Go on with its next tick
    Resume { name: String },
    /// Delete a schedule
    #[command(alias = "rm")]
    Delete { name: String },
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("body").args(["payload", "file"])))]
struct Settings {
    /// Five fields, six with seconds first, @hourly and its kin, or '@every 90s'
    #[arg(long, value_name = "LINE")]
    cron: Option<String>,
    /// The IANA zone that the line is read in [default: UTC]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// Where the messages go
    #[arg(long)]
    topic: Option<String>,
    /// JSON, or a word or sentence to send as a JSON string
    #[arg(long, allow_negative_numbers = true)]
    payload: Option<String>,
    /// Take the payload from this file
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// Send the payload as a string, whatever it holds
    #[arg(long, requires = "body")]
    text: bool,
    /// Send raw bytes: the payload's text, or what its base64 stands for
    #[arg(long, value_parser = ["text", "base64"], requires = "body")]
    encoding: Option<String>,
    #[command(flatten)]
    headers: Headers,
    /// A key for each message; an empty one removes it
    #[arg(long, value_name = "KEY")]
    partition_key: Option<String>,
    /// Start it paused
    #[arg(long)]
    paused: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Change<'a> {
    cron: Option<&'a str>,
    timezone: Option<&'a str>,
    topic: Option<&'a str>,
    /// Here `null` would be a payload.
    #[serde(skip_serializing_if = "Option::is_none")]
    payload: Option<Box<RawValue>>,
    encoding: Option<&'a str>,
    headers: Option<BTreeMap<&'a str, &'a str>>,
    partition_key: Option<&'a str>,
    paused: Option<bool>,
}

impl Settings {
    fn to_body(&self) -> anyhow::Result<Change<'_>> {
        let mut text = match &self.file {
            Some(path) => Some(Input::open(Some(path))?.into_text()?),
            None => self.payload.clone(),
        };
        if self.encoding.as_deref() == Some("base64") {
            // `base64` breaks its output into lines.
            text = text.map(|text| text.split_ascii_whitespace().collect());
        }
        let is_text = self.text || self.encoding.is_some();
        Ok(Change {
            cron: self.cron.as_deref(),
            timezone: self.timezone.as_deref(),
            topic: self.topic.as_deref(),
            payload: text.map(|text| from_argument(&text, is_text)).transpose()?,
            encoding: self.encoding.as_deref(),
            headers: self.headers.to_map()?,
            partition_key: self.partition_key.as_deref(),
            paused: self.paused.then_some(true),
        })
    }
}

pub(super) async fn run(session: &Session, options: Options) -> anyhow::Result<()> {
    let Session { api, format } = session;
    let schedule = match options.action.unwrap_or(Action::List) {
        Action::List => {
            return VIEW.list(*format, &api.list(&["queue", "schedule"], VIEW.key).await?);
        }
        Action::Get { name } => api.get(&["queue", "schedule", &name]).await?,
        Action::Set { name, settings } => {
            (api.put(&["queue", "schedule", &name], settings.to_body()?)).await?
        }
        Action::Run { name } => {
            let path = ["queue", "schedule", &name, "run"];
            let answer = api.having("messageId", api.post(&path, json!({})).await?)?;
            let id = plain(&answer["messageId"]);
            return format.answer(&answer, format_args!("Published {name} as {id}"));
        }
        Action::Pause { name } => api.set_paused(&["queue", "schedule", &name], true).await?,
        Action::Resume { name } => api.set_paused(&["queue", "schedule", &name], false).await?,
        Action::Delete { name } => {
            api.delete(&["queue", "schedule", &name]).await?;
            return format.deleted("schedule", &name);
        }
    };
    VIEW.one(*format, &schedule)
}
