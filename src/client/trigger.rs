//! `buslane trigger`.

use serde_json::{Value, json};

use super::Session;
use super::arguments::{Filter, Headers, milliseconds};
use crate::output::{self, Format};
use crate::settings::Secret;
use crate::table::{Column, View, duration, entries, plain, timestamp};

const VIEW: View = View {
    key: "triggers",
    columns: &[
        Column("trigger", "/name", plain),
        Column("topic", "/topic", plain),
        Column("state", "/state", plain),
        Column("target", "/target/url", plain),
        Column("last-error", "/lastError", plain),
    ],
    details: &[
        Column("last-error-at", "/lastErrorAt", timestamp),
        Column("successes", "/successes", plain),
        Column("failures", "/failures", plain),
        Column("kind", "/target/kind", plain),
        Column("workflow", "/target/workflowId", plain),
        Column("headers", "/target/headerNames", plain),
        Column("group", "/consumerGroup", plain),
        Column("start-at", "/startAt", plain),
        Column("filter", "/filter/headers", plain),
        Column("concurrency", "/concurrency", plain),
        Column("timeout", "/timeoutMs", duration),
        Column("backoff", "/backoffMs", duration),
        Column("settle", "/settle", plain),
        Column("secret", "/secret", plain),
    ],
    when_empty: "There are no triggers. `buslane trigger set NAME --topic TOPIC --webhook URL` makes one.",
};

const ATTEMPTS: View = View {
    key: "attempts",
    columns: &[
        Column("at", "/at", timestamp),
        Column("message", "/messageId", plain),
        Column("status", "/status", plain),
        Column("took", "/durationMs", duration),
        Column("error", "/error", plain),
    ],
    details: &[],
    when_empty: "The trigger has made no calls.",
};
const SAVE_THE_SECRET: &str = "Save the secret. It verifies the calls, and is not shown again.";

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the triggers with their state (the default)
    #[command(alias = "ls")]
    List,
    /// Show a trigger
    #[command(aliases = ["info", "show"])]
    Get { name: String },
    /// Make a trigger, or change the settings that are given
    #[command(visible_alias = "create")]
    Set {
        name: String,
        #[command(flatten)]
        settings: Box<Settings>,
    },
    /// Leave new messages in the trigger's group
    Pause { name: String },
    /// Run a paused trigger again
    Resume { name: String },
    /// List its latest calls, newest first
    Attempts { name: String },
    /// Give a webhook a new signing secret, and print it
    RotateSecret {
        name: String,
        /// How long calls also carry the old signature [default: 1d]
        #[arg(long, value_name = "DURATION", value_parser = milliseconds)]
        overlap: Option<u64>,
    },
    /// Delete a trigger
    #[command(alias = "rm")]
    Delete { name: String },
}

#[derive(clap::Args)]
#[command(mut_arg("header", |header| header.requires("webhook")))]
struct Settings {
    /// Where the messages come from
    #[arg(long)]
    topic: Option<String>,
    /// The group that they are taken through [default: the trigger's name]
    #[arg(short, long)]
    group: Option<String>,
    /// Where the group begins, if the trigger makes it
    #[arg(long, value_parser = ["beginning", "new"])]
    start_at: Option<String>,
    #[command(flatten)]
    filter: Filter,
    /// POST each message to this address
    #[arg(long, value_name = "URL", conflicts_with = "openwop")]
    webhook: Option<String>,
    #[command(flatten)]
    headers: Headers,
    /// Start a run on this OpenWOP host for each message
    #[arg(
        long,
        value_name = "URL",
        requires = "workflow",
        conflicts_with = "header"
    )]
    openwop: Option<String>,
    /// The workflow to run
    #[arg(
        long,
        value_name = "ID",
        requires = "openwop",
        conflicts_with = "webhook"
    )]
    workflow: Option<String>,
    /// The host's key, or env:NAME or file:PATH
    #[arg(
        long,
        value_name = "SECRET",
        requires = "openwop",
        conflicts_with = "webhook"
    )]
    api_key: Option<Secret>,
    /// How many runs at once
    #[arg(short, long, value_name = "COUNT")]
    concurrency: Option<u32>,
    /// The time for one call
    #[arg(long, value_name = "DURATION", value_parser = milliseconds)]
    timeout: Option<u64>,
    /// The wait before the first retry
    #[arg(long, value_name = "DURATION", value_parser = milliseconds)]
    backoff: Option<u64>,
    /// With manual, the run acks its own message
    #[arg(long, value_parser = ["auto", "manual"])]
    settle: Option<String>,
    /// Start it paused
    #[arg(long)]
    paused: bool,
}

impl Settings {
    fn to_body(&self) -> anyhow::Result<Value> {
        let target = match (&self.webhook, &self.openwop) {
            (Some(url), _) => {
                json!({"kind": "webhook", "url": url, "headers": self.headers.to_map()?})
            }
            (None, Some(url)) => {
                let key = self
                    .api_key
                    .as_ref()
                    .map(|key| key.reveal("--api-key"))
                    .transpose()?;
                json!({"kind": "openwop", "url": url, "workflowId": self.workflow, "apiKey": key})
            }
            (None, None) => Value::Null,
        };
        let mut body = json!({
            "topic": self.topic,
            "consumerGroup": self.group,
            "startAt": self.start_at,
            "target": target,
            "concurrency": self.concurrency,
            "timeoutMs": self.timeout,
            "backoffMs": self.backoff,
            "settle": self.settle,
            "paused": self.paused.then_some(true),
        });
        self.filter.add_to(&mut body);
        Ok(body)
    }
}

pub(super) async fn run(session: &Session, options: Options) -> anyhow::Result<()> {
    let Session { api, format } = session;
    let trigger = match options.action.unwrap_or(Action::List) {
        Action::List => {
            return VIEW.list(*format, &api.list(&["queue", "trigger"], VIEW.key).await?);
        }
        Action::Get { name } => api.get(&["queue", "trigger", &name]).await?,
        Action::Set { name, settings } => {
            api.put(&["queue", "trigger", &name], settings.to_body()?)
                .await?
        }
        Action::Pause { name } => api.set_paused(&["queue", "trigger", &name], true).await?,
        Action::Resume { name } => api.set_paused(&["queue", "trigger", &name], false).await?,
        Action::Attempts { name } => {
            let answer: Value = api.get(&["queue", "trigger", &name, "attempts"]).await?;
            return match format {
                Format::Json => output::json(&answer),
                Format::Text => ATTEMPTS.list(*format, entries(&answer[ATTEMPTS.key])),
            };
        }
        Action::RotateSecret { name, overlap } => {
            let path = ["queue", "trigger", &name, "rotate-secret"];
            let answer = api.post(&path, json!({"overlapMs": overlap})).await?;
            let answer = api.having("secret", answer)?;
            output::note(SAVE_THE_SECRET);
            return format.answer(&answer, plain(&answer["secret"]));
        }
        Action::Delete { name } => {
            api.delete(&["queue", "trigger", &name]).await?;
            return format.deleted("trigger", &name);
        }
    };
    VIEW.one(*format, &trigger)?;
    if trigger["secret"].is_string() {
        output::note(SAVE_THE_SECRET);
    }
    Ok(())
}
