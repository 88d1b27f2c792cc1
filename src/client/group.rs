//! `buslane group`.

use serde_json::{Value, json};

use super::Session;
use super::arguments::{Filter, milliseconds};
use crate::table::{Column, View, duration, entries, plain};

pub(super) const VIEW: View = View {
    key: "groups",
    columns: &[
        Column("group", "/name", plain),
        Column("backlog", "/backlog", plain),
        Column("in-flight", "/inFlight", plain),
        Column("oldest", "/oldestAgeMs", duration),
        Column("lease", "/leaseMs", duration),
        Column("max-deliveries", "/maxDeliveries", plain),
        Column("dead-letter-topic", "/deadLetterTopic", plain),
    ],
    details: &[
        Column("start-at", "/startAt", plain),
        Column("filter", "/filter/headers", plain),
    ],
    when_empty: "The topic has no groups. `buslane work` and `buslane consume` make one.",
};

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List a topic's groups
    #[command(alias = "ls")]
    List { topic: String },
    /// Show a group
    #[command(aliases = ["info", "show"])]
    Get(Name),
    /// Make a group, or change the settings that are given
    #[command(visible_alias = "create")]
    Set {
        #[command(flatten)]
        name: Name,
        /// How long a worker holds a message before it must extend the lease
        #[arg(long, value_name = "DURATION", value_parser = milliseconds)]
        lease: Option<u64>,
        /// Dead-letter a message after this many failed deliveries; 0 is never
        #[arg(long, value_name = "COUNT")]
        max_deliveries: Option<u32>,
        /// Where its dead letters go
        #[arg(long, value_name = "TOPIC")]
        dead_letter_topic: Option<String>,
        /// Where a new group starts
        #[arg(long, value_parser = ["beginning", "new"])]
        start_at: Option<String>,
        #[command(flatten)]
        filter: Filter,
    },
    /// Move a group, to replay messages or to skip its backlog
    Seek {
        #[command(flatten)]
        name: Name,
        /// beginning, end, an offset or an RFC 3339 time
        to: String,
    },
    /// Delete a group and its backlog
    #[command(alias = "rm")]
    Delete(Name),
}

#[derive(clap::Args)]
struct Name {
    topic: String,
    group: String,
}

impl Name {
    fn path(&self) -> [&str; 5] {
        ["queue", "topic", &self.topic, "group", &self.group]
    }
}

pub(super) async fn run(session: &Session, options: Options) -> anyhow::Result<()> {
    let Session { api, format } = session;
    let group = match options.action {
        Action::List { topic } => {
            let topic = api.get(&["queue", "topic", &topic]).await?;
            return VIEW.list(*format, of_topic(&topic));
        }
        Action::Get(name) => api.get(&name.path()).await?,
        Action::Set {
            name,
            lease,
            max_deliveries,
            dead_letter_topic,
            start_at,
            filter,
        } => {
            let mut body = json!({
                "leaseMs": lease,
                "maxDeliveries": max_deliveries,
                "deadLetterTopic": dead_letter_topic,
                "startAt": start_at,
            });
            filter.add_to(&mut body);
            api.put(&name.path(), body).await?
        }
        Action::Seek { name, to } => {
            let path = [&name.path()[..], &["seek"]].concat();
            api.post(&path, json!({"to": to})).await?
        }
        Action::Delete(name) => {
            api.delete(&name.path()).await?;
            return format.deleted("group", &name.group);
        }
    };
    VIEW.one(*format, &group)
}

/// The groups in a topic's description.
pub(super) fn of_topic(topic: &Value) -> &[Value] {
    entries(&topic["groups"])
}
