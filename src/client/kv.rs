//! `buslane kv`.

use serde_json::{Value, json};

use super::Session;
use super::arguments::{Content, milliseconds, size};
use super::failure::UsageError;
use super::table::{Column, View, entries, plain};

const HISTORY: View = View {
    key: "data",
    columns: &[
        Column("revision", "/revision", plain),
        Column("time", "/created", plain),
        Column("operation", "/operation", plain),
        Column("value", "/value", plain),
    ],
    details: &[],
    when_empty: "The key has no history.",
};

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a bucket
    Create {
        bucket: String,
        /// How many revisions of each key to keep; at most 64 [default: 1]
        #[arg(long, value_name = "COUNT")]
        history: Option<u8>,
        /// How long a revision lives, in whole seconds or more, such as 12h
        #[arg(long, value_name = "DURATION", value_parser = seconds)]
        ttl: Option<u64>,
        /// The largest value
        #[arg(long, value_name = "SIZE", value_parser = size)]
        max_value: Option<u64>,
    },
    /// Set a key
    #[command(alias = "set")]
    Put {
        #[command(flatten)]
        name: Name,
        #[command(flatten)]
        value: Content,
    },
    /// Print a key's value
    Get(Name),
    /// Show a key's revisions, oldest first
    History(Name),
    /// Delete a key. Its history stays
    #[command(aliases = ["del", "rm"])]
    Delete(Name),
    /// Delete a bucket with all its keys
    DeleteBucket { bucket: String },
}

#[derive(clap::Args)]
struct Name {
    bucket: String,
    key: String,
}

fn seconds(text: &str) -> Result<u64, &'static str> {
    let total = milliseconds(text)?;
    (total % 1000 == 0)
        .then_some(total / 1000)
        .ok_or("write whole seconds")
}

pub(super) async fn run(session: &Session, options: Options) -> anyhow::Result<()> {
    let Session { api, format } = session;
    match options.action {
        Action::Create {
            bucket,
            history,
            ttl,
            max_value,
        } => {
            let body = json!({"history": history, "ttl": ttl, "maxValue": max_value});
            let answer: Value = api.post(&["kv", &bucket], body).await?;
            format.answer(&answer, format_args!("Made the bucket {bucket}"))
        }
        Action::Put { name, value } => {
            let absent =
                || UsageError("give the value as an argument, with --file or on stdin".into());
            let body = json!({"value": value.read()?.ok_or_else(absent)?});
            let answer = api.put(&["kv", &name.bucket, &name.key], body).await?;
            let answer = api.having("revision", answer)?;
            format.answer(
                &answer,
                format_args!("Stored as revision {}", answer["revision"]),
            )
        }
        Action::Get(Name { bucket, key }) => {
            let entry = api.get(&["kv", &bucket, &key]).await?;
            format.content(&api.having("revision", entry)?, "value")
        }
        Action::History(Name { bucket, key }) => {
            let answer: Value = api.get(&["kv", &bucket, &key, "history"]).await?;
            HISTORY.list(*format, entries(&answer["data"]))
        }
        Action::Delete(Name { bucket, key }) => {
            api.delete(&["kv", &bucket, &key]).await?;
            format.deleted("key", &key)
        }
        Action::DeleteBucket { bucket } => {
            api.delete(&["kv", &bucket]).await?;
            format.deleted("bucket", &bucket)
        }
    }
}
