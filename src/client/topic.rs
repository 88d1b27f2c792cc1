//! `buslane topic`.

use serde_json::{Value, json};

use super::arguments::{milliseconds, size};
use super::{Session, group};
use crate::output::{self, Format};
use crate::table::{Column, View, bytes, duration, entries, plain};

const VIEW: View = View {
    key: "topics",
    columns: &[
        Column("topic", "/name", plain),
        Column("messages", "/messages", plain),
        Column("size", "/bytes", bytes),
        Column("groups", "/groups", |groups| {
            entries(groups).len().to_string()
        }),
        Column("backlog", "/groups", |groups| total(groups, "backlog")),
        Column("in-flight", "/groups", |groups| total(groups, "inFlight")),
    ],
    details: &[
        Column("delayed", "/delayed", plain),
        Column("retention", "/retentionMs", duration),
        Column("max-bytes", "/maxBytes", bytes),
        Column("dedup-window", "/dedupWindowMs", duration),
        Column("storage", "/storage", plain),
        Column("ordered", "/ordered", plain),
        Column("partitions", "/partitions", plain),
        Column("backend", "/binding/backend", plain),
        Column("direction", "/binding/direction", plain),
        Column("binding-state", "/binding/state", plain),
        Column("last-error", "/binding/lastError", plain),
        Column("warning", "/binding/warning", plain),
    ],
    when_empty: "There are no topics. `buslane publish TOPIC PAYLOAD` makes one.",
};

const KAFKA_GROUPS: View = View {
    key: "kafkaGroups",
    columns: &[
        Column("kafka-group", "/name", plain),
        Column("backlog", "/backlog", plain),
    ],
    details: &[],
    when_empty: "",
};

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the topics (the default)
    #[command(alias = "ls")]
    List,
    /// Show a topic's settings and groups
    #[command(aliases = ["info", "show"])]
    Get { topic: String },
    /// Make a topic, or change the settings that are given
    #[command(visible_alias = "create")]
    Set {
        topic: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Delete a topic with its messages and groups
    #[command(alias = "rm")]
    Delete { topic: String },
}

#[derive(clap::Args)]
struct Settings {
    /// How long a message stays at least; 0 frees it once every group has settled it
    #[arg(long, value_name = "DURATION", value_parser = milliseconds)]
    retention: Option<u64>,
    /// Refuse publishes beyond this size, such as 1GiB; 0 is no limit
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_bytes: Option<u64>,
    /// How long a --dedup-id is remembered
    #[arg(long, value_name = "DURATION", value_parser = milliseconds)]
    dedup_window: Option<u64>,
    /// Where messages are kept. It cannot be changed later
    #[arg(long, value_parser = ["file", "memory"])]
    storage: Option<String>,
    /// Lease the messages of one --partition-key one at a time, in order; =false turns it off
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    ordered: Option<bool>,
    /// How many partitions Kafka clients see. It only grows
    #[arg(long, value_name = "COUNT")]
    partitions: Option<u32>,
    /// Bind the topic to this outside broker of the server's configuration
    #[arg(long, value_name = "NAME")]
    backend: Option<String>,
    /// Which way messages cross the binding
    #[arg(long, requires = "backend", value_parser = ["both", "in", "out"])]
    direction: Option<String>,
    /// An existing queue or topic of the backend
    #[arg(long, value_name = "NAME", requires = "backend")]
    outside_name: Option<String>,
}

pub(super) async fn run(session: &Session, options: Options) -> anyhow::Result<()> {
    let Session { api, format } = session;
    match options.action.unwrap_or(Action::List) {
        Action::List => VIEW.list(*format, &api.list(&["queue", "topic"], VIEW.key).await?),
        Action::Get { topic } => show(*format, &api.get(&["queue", "topic", &topic]).await?),
        Action::Set { topic, settings } => {
            let mut body = json!({
                "retentionMs": settings.retention,
                "maxBytes": settings.max_bytes,
                "dedupWindowMs": settings.dedup_window,
                "storage": settings.storage,
            });
            if let Some(ordered) = settings.ordered {
                body["ordered"] = ordered.into();
            }
            if let Some(partitions) = settings.partitions {
                body["partitions"] = partitions.into();
            }
            if let Some(backend) = settings.backend {
                let (direction, name) = (settings.direction, settings.outside_name);
                let direction = direction.as_deref().unwrap_or("both");
                body["binding"] = json!({"backend": backend, "direction": direction, "name": name});
            }
            show(*format, &api.put(&["queue", "topic", &topic], body).await?)
        }
        Action::Delete { topic } => {
            api.delete(&["queue", "topic", &topic]).await?;
            format.deleted("topic", &topic)
        }
    }
}

fn show(format: Format, topic: &Value) -> anyhow::Result<()> {
    VIEW.one(format, topic)?;
    let kafka_groups = entries(&topic[KAFKA_GROUPS.key]);
    for (view, groups) in [
        (group::VIEW, group::of_topic(topic)),
        (KAFKA_GROUPS, kafka_groups),
    ] {
        if format == Format::Text && !groups.is_empty() {
            output::line("")?;
            view.list(format, groups)?;
        }
    }
    Ok(())
}

fn total(groups: &Value, field: &str) -> String {
    let counts = entries(groups)
        .iter()
        .filter_map(|group| group[field].as_u64());
    counts.sum::<u64>().to_string()
}
