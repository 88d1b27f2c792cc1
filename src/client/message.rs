//! A topic's messages, as they are read, leased and printed.

use std::time::Duration;

use anyhow::Context as _;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::api::{Api, MAX_BATCH, MAX_WAIT, Sending};
use super::arguments::milliseconds;
use crate::output::{self, Format};

/// A message as the server wrote it, so that its payload keeps every digit.
pub(super) type Raw = Box<RawValue>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Message {
    pub(super) message_id: String,
    pub(super) topic: String,
    pub(super) partition_key: Option<String>,
    pub(super) offset: String,
    pub(super) payload: Box<RawValue>,
    pub(super) headers: Value,
    pub(super) encoding: Option<String>,
    pub(super) partition_key_encoding: Option<String>,
    pub(super) dead_letter: Option<Value>,
    /// 0 unless it is leased.
    #[serde(default)]
    pub(super) delivery_count: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Lease {
    pub(super) delivery_token: String,
    pub(super) lease_expires_at: String,
}

/// The [`Message`] or the [`Lease`] in what the server wrote.
pub(super) fn parse<'a, T: Deserialize<'a>>(raw: &'a RawValue) -> anyhow::Result<T> {
    serde_json::from_str(raw.get()).context("the server sent a malformed message")
}

impl Message {
    /// The bytes that were published. With `unquote`, a JSON string gives its text instead.
    pub(super) fn bytes(&self, unquote: bool) -> anyhow::Result<Vec<u8>> {
        let json = self.payload.get();
        let text = || serde_json::from_str::<String>(json);
        Ok(match self.encoding.as_deref() {
            Some("base64") => STANDARD.decode(text()?)?,
            Some("none") => Vec::new(),
            Some(_) => text()?.into(),
            None if unquote => text().unwrap_or_else(|_| json.to_owned()).into(),
            None => json.into(),
        })
    }
}

/// One line of JSON: the payload, or all of the message.
pub(super) fn print(format: Format, raw: &Raw) -> anyhow::Result<()> {
    match format {
        Format::Json => output::json(raw),
        Format::Text => output::json(&parse::<Message>(raw)?.payload),
    }
}

#[derive(Deserialize)]
pub(super) struct Page {
    pub(super) messages: Vec<Raw>,
    /// The offset to read after. A consume has none.
    #[serde(default)]
    pub(super) next: String,
    /// Only a search has it.
    #[serde(default)]
    done: bool,
}

/// Reads up to `most` messages after an offset, and takes none.
pub(super) async fn read(
    api: &Api,
    topic: &str,
    after: &str,
    most: usize,
    wait: Duration,
) -> anyhow::Result<Page> {
    let query = [
        ("after", after.to_owned()),
        ("limit", most.min(MAX_BATCH).to_string()),
        ("waitMs", wait.as_millis().to_string()),
    ];
    api.query_as(
        Sending::Poll(wait),
        &["queue", "topic", topic, "message"],
        &query,
    )
    .await
}

/// Goes on with a search until it has `most` messages or is at the end.
pub(super) async fn search(
    api: &Api,
    topic: &str,
    conditions: &[(&str, String)],
    most: usize,
) -> anyhow::Result<Vec<Raw>> {
    let (mut found, mut after) = (Vec::new(), String::new());
    loop {
        let limit = (most - found.len()).min(MAX_BATCH).to_string();
        let query = [conditions, &[("after", after), ("limit", limit)]].concat();
        let page: Page = (api.query(&["queue", "topic", topic, "message"], &query)).await?;
        found.extend(page.messages);
        if page.done || found.len() >= most {
            return Ok(found);
        }
        after = page.next;
    }
}

/// The queue that a command takes its messages from.
#[derive(clap::Args)]
pub(super) struct Source {
    /// The topic, which is made if need be; or several with commas between, most urgent first
    pub(super) topic: String,
    /// How long each message is held before its lease must be extended [default: the group's]
    #[arg(long, value_name = "DURATION", value_parser = milliseconds)]
    lease: Option<u64>,
    /// The consumer group, which is made if need be
    #[arg(short, long, default_value = "default")]
    pub(super) group: String,
}

impl Source {
    pub(super) async fn lease(
        &self,
        api: &Api,
        most: usize,
        wait: Duration,
    ) -> anyhow::Result<Vec<Raw>> {
        let wait = wait.min(MAX_WAIT);
        let mut body = json!({
            "consumerGroup": self.group,
            "maxMessages": most.min(MAX_BATCH),
            "waitMs": wait.as_millis(),
        });
        match self.topic.contains(',') {
            true => body["topics"] = self.topic.split(',').collect(),
            false => body["topic"] = self.topic.as_str().into(),
        }
        if let Some(lease) = self.lease {
            body["leaseMs"] = lease.into();
        }
        let page: Page = api
            .post_as(Sending::Poll(wait), &["queue", "consume"], body)
            .await?;
        Ok(page.messages)
    }
}
