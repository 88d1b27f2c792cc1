//! `buslane kv`.

use serde_json::{Value, json};

use super::Session;
use super::api::MAX_BATCH;
use super::arguments::{Content, milliseconds, size};
use super::failure::UsageError;
use crate::output::{self, Format};
use crate::table::{Column, View, bytes, duration, entries, plain};

const BUCKETS: View = View {
    key: "buckets",
    columns: &[
        Column("bucket", "/bucket", plain),
        Column("revisions", "/values", plain),
        Column("size", "/bytes", bytes),
        Column("history", "/history", plain),
        Column("ttl", "/ttl", |ttl| match ttl.as_u64() {
            Some(seconds @ 1..) => duration(&seconds.saturating_mul(1000).into()),
            _ => String::new(),
        }),
        Column("max-value", "/maxValue", |most| match most.as_u64() {
            Some(1..) => bytes(most),
            _ => String::new(),
        }),
    ],
    details: &[],
    when_empty: "No buckets yet. `buslane kv create BUCKET` makes one.",
};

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
    /// List the buckets
    #[command(alias = "ls")]
    List,
    /// Print the keys that have a value, sorted, one to a line
    Keys(KeySelection),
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
        /// Only if this is the key's revision; 0 means that it has no value
        #[arg(long, value_name = "NUMBER")]
        revision: Option<u64>,
    },
    /// Print a key's value
    Get(Name),
    /// Show a key's revisions, oldest first
    History(Name),
    /// Delete a key. Its history stays
    #[command(aliases = ["del", "rm"])]
    Delete {
        #[command(flatten)]
        name: Name,
        /// Only if this is the key's revision
        #[arg(long, value_name = "NUMBER")]
        revision: Option<u64>,
    },
    /// Delete a bucket with all its keys
    DeleteBucket { bucket: String },
}

#[derive(clap::Args)]
struct Name {
    bucket: String,
    key: String,
}

#[derive(clap::Args)]
struct KeySelection {
    bucket: String,
    /// Only keys that begin with this
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true
    )]
    prefix: String,
    /// Only keys that come after this
    #[arg(long, value_name = "KEY")]
    after: Option<String>,
    /// Stop after this many
    #[arg(long, value_name = "COUNT")]
    count: Option<usize>,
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
        Action::List => BUCKETS.list(*format, &api.list(&["kv"], BUCKETS.key).await?),
        Action::Keys(selection) => print_keys(session, selection).await,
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
        Action::Put {
            name,
            value,
            revision,
        } => {
            let absent =
                || UsageError("give the value as an argument, with --file or on stdin".into());
            let body = json!({"value": value.read()?.ok_or_else(absent)?, "revision": revision});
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
        Action::Delete { name, revision } => {
            let Name { bucket, key } = name;
            let query = revision.map(|revision| ("revision", revision.to_string()));
            (api.delete_with(&["kv", &bucket, &key], query.as_slice())).await?;
            format.deleted("key", &key)
        }
        Action::DeleteBucket { bucket } => {
            api.delete(&["kv", &bucket]).await?;
            format.deleted("bucket", &bucket)
        }
    }
}

/// Prints each page as it comes, since a bucket may hold millions.
async fn print_keys(session: &Session, selection: KeySelection) -> anyhow::Result<()> {
    let Session { api, format } = session;
    let mut next = Some(selection.after.unwrap_or_default());
    let mut left = selection.count.unwrap_or(usize::MAX);
    while let Some(after) = next.filter(|_| left > 0) {
        let query = [
            ("prefix", selection.prefix.clone()),
            ("after", after),
            ("limit", left.min(MAX_BATCH).to_string()),
        ];
        let page = api.query(&["kv", &selection.bucket], &query).await?;
        let page = api.having("keys", page)?;
        for key in entries(&page["keys"]) {
            left = left.saturating_sub(1);
            match format {
                Format::Json => output::json(key)?,
                Format::Text => output::line(plain(key))?,
            }
        }
        next = page["next"].as_str().map(str::to_owned);
    }
    Ok(())
}
