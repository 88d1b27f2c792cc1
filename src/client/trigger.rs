//! `buslane trigger`.

use serde_json::{Value, json};

use super::Session;
use super::arguments::{Headers, milliseconds};
use super::output;
use super::table::{Column, View, duration, plain, timestamp};
use crate::settings::Secret;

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
        Column("kind", "/target/kind", plain),
        Column("workflow", "/target/workflowId", plain),
        Column("group", "/consumerGroup", plain),
        Column("concurrency", "/concurrency", plain),
        Column("timeout", "/timeoutMs", duration),
        Column("backoff", "/backoffMs", duration),
        Column("settle", "/settle", plain),
        Column("secret", "/secret", plain),
    ],
    when_empty: "There are no triggers. `buslane trigger set NAME --topic TOPIC --webhook URL` makes one.",
};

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
        Ok(json!({
            "topic": self.topic,
            "consumerGroup": self.group,
            "target": target,
            "concurrency": self.concurrency,
            "timeoutMs": self.timeout,
            "backoffMs": self.backoff,
            "settle": self.settle,
            "paused": self.paused.then_some(true),
        }))
    }
}

pub(super) async fn run(session: &Session, options: Options) -> anyhow::Result<()> {
    let Session { api, format } = session;
    let set_paused = async |name: &str, paused: bool| {
        let path = ["queue", "trigger", name];
        // A PUT alone would answer a misspelt name by asking for a topic.
        api.get::<Value>(&path).await?;
        api.put(&path, json!({"paused": paused})).await
    };
    let trigger = match options.action.unwrap_or(Action::List) {
        Action::List => {
            return VIEW.list(*format, &api.list(&["queue", "trigger"], VIEW.key).await?);
        }
        Action::Get { name } => api.get(&["queue", "trigger", &name]).await?,
        Action::Set { name, settings } => {
            api.put(&["queue", "trigger", &name], settings.to_body()?)
                .await?
        }
        Action::Pause { name } => set_paused(&name, true).await?,
        Action::Resume { name } => set_paused(&name, false).await?,
        Action::Delete { name } => {
            api.delete(&["queue", "trigger", &name]).await?;
            return format.deleted("trigger", &name);
        }
    };
    VIEW.one(*format, &trigger)?;
    if trigger["secret"].is_string() {
        output::note("Save the secret. It verifies the calls, and is not shown again.");
    }
    Ok(())
}
