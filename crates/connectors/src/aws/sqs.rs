//! SQS: a binding is a queue.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use buslane_queue::connector::{
    Backlog, Connector, Failure, Inbound, Outbound, RECEIVE_WAIT, Receiver, Route, Sender,
};
use futures_util::future::try_join_all;
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::Client;
use super::encoding::{self, Destination, Encoded, FIFO_SUFFIX, MAX_ENTRIES, REQUESTS_AT_ONCE};
use super::errors::Answers;
use crate::batches::{Receipts, next_count};
use crate::messages::{MEBIBYTE, ensure, is_name, period, text};
use crate::settings::{self, Kind, Settings};

/// How long a message that an instance read and never confirmed waits before it is redelivered.
const VISIBILITY_SECONDS: u64 = 15;
/// Fourteen days, SQS's maximum.
const RETENTION_SECONDS: &str = "1209600";

pub(crate) struct Sqs {
    client: Arc<Client>,
    max_message_bytes: usize,
}

pub(super) struct Queue {
    client: Arc<Client>,
    url: Value,
    is_fifo: bool,
    is_new: bool,
    max_message_bytes: usize,
}

struct Reader {
    queue: Queue,
    /// How many receives to make at once: more while they come back full of small messages.
    width: usize,
    backlog: Backlog,
    receipts: Receipts<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Received {
    message_id: String,
    receipt_handle: String,
    body: String,
    #[serde(default)]
    attributes: BTreeMap<String, String>,
    #[serde(default)]
    message_attributes: BTreeMap<String, Attribute>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Attribute {
    string_value: Option<String>,
    binary_value: Option<String>,
}

async fn call(client: &Client, action: &str, request: Value) -> Result<Value, Failure> {
    let target = format!("AmazonSQS.{action}");
    let headers = [
        ("content-type", "application/x-amz-json-1.0"),
        ("x-amz-target", &target),
    ];
    let answer = client.post(&headers, request.to_string()).await?;
    match answer.is_empty() {
        true => Ok(Value::Null),
        false => serde_json::from_slice(&answer).map_err(Failure::refused),
    }
}

/// A field of an answer, or `null`.
fn take(answer: &mut Value, field: &str) -> Value {
    answer.get_mut(field).map(Value::take).unwrap_or_default()
}

impl Sqs {
    pub(crate) fn new(settings: &Settings) -> settings::Result<Self> {
        Ok(Self {
            client: Arc::new(Client::new("sqs", settings)?),
            max_message_bytes: settings.max_message_bytes.unwrap_or(MEBIBYTE),
        })
    }

    /// Finds a queue, or makes it.
    pub(super) async fn queue(&self, name: &str) -> Result<Queue, Failure> {
        let is_fifo = name.ends_with(FIFO_SUFFIX);
        let is_missing =
            |words: &str| words.contains("QueueDoesNotExist") || words.contains("NonExistentQueue");
        let mut is_new = false;
        let mut answer = match call(&self.client, "GetQueueUrl", json!({"QueueName": name})).await {
            Err(Failure::Refused(words)) if is_missing(&words) => {
                is_new = true;
                let mut attributes = json!({"MessageRetentionPeriod": RETENTION_SECONDS});
                if is_fifo {
                    attributes["FifoQueue"] = "true".into();
                }
                let request = json!({"QueueName": name, "Attributes": attributes});
                call(&self.client, "CreateQueue", request).await?
            }
            found => found?,
        };
        Ok(Queue {
            client: self.client.clone(),
            url: take(&mut answer, "QueueUrl"),
            is_fifo,
            is_new,
            max_message_bytes: self.max_message_bytes,
        })
    }
}

#[async_trait]
impl Connector for Sqs {
    fn kind(&self) -> &'static str {
        Kind::Sqs.as_str()
    }

    fn max_message_bytes(&self) -> usize {
        self.max_message_bytes
    }

    fn check_name(&self, name: &str) -> Result<(), &'static str> {
        let stem = name.strip_suffix(FIFO_SUFFIX).unwrap_or(name);
        ensure(
            name.len() <= 80 && is_name(stem, 80, ""),
            "a name on SQS and SNS is 1 to 80 of A-Z a-z 0-9 _ - and may end in .fifo",
        )
    }

    async fn sender(&self, route: &Route) -> Result<Box<dyn Sender>, Failure> {
        Ok(Box::new(self.queue(&route.name).await?))
    }

    async fn receiver(&self, route: &Route) -> Result<Box<dyn Receiver>, Failure> {
        Ok(self.queue(&route.name).await?.into_receiver().await)
    }
}

impl Queue {
    pub(super) async fn call(&self, action: &str, mut request: Value) -> Result<Value, Failure> {
        request["QueueUrl"] = self.url.clone();
        call(&self.client, action, request).await
    }

    pub(super) async fn into_receiver(self) -> Box<dyn Receiver> {
        // An account that may only receive is denied this.
        let request = json!({"AttributeNames": ["MessageRetentionPeriod"]});
        let described = self
            .call("GetQueueAttributes", request)
            .await
            .unwrap_or_default();
        let seconds = described["Attributes"]["MessageRetentionPeriod"].as_str();
        let period = (seconds.and_then(|seconds| seconds.parse().ok()))
            .map_or_else(|| "its retention (4 days by default)".to_owned(), period);
        let mut backlog = Backlog::default();
        backlog.is_new = self.is_new;
        backlog.limit = Some(format!(
            "the queue drops a message that has waited for {period}"
        ));
        Box::new(Reader {
            queue: self,
            width: 1,
            backlog,
            receipts: Receipts::new(),
        })
    }

    async fn call_batch(&self, action: &str, mut entries: Vec<Value>) -> Result<Answers, Failure> {
        for (number, entry) in entries.iter_mut().enumerate() {
            entry["Id"] = number.to_string().into();
        }
        let answer = self.call(action, json!({"Entries": entries})).await?;
        serde_json::from_value(answer).map_err(Failure::refused)
    }

    async fn receive(&self, wait_seconds: u64) -> Result<Vec<Received>, Failure> {
        let request = json!({
            "MaxNumberOfMessages": MAX_ENTRIES,
            "WaitTimeSeconds": wait_seconds,
            "VisibilityTimeout": VISIBILITY_SECONDS,
            "MessageAttributeNames": ["All"],
            "MessageSystemAttributeNames": ["MessageGroupId"],
        });
        let messages = take(&mut self.call("ReceiveMessage", request).await?, "Messages");
        let messages: Option<_> = serde_json::from_value(messages).map_err(Failure::refused)?;
        Ok(messages.unwrap_or_default())
    }

    async fn delete(&self, receipts: &[String]) -> Result<(), Failure> {
        let entries = receipts
            .iter()
            .map(|receipt| json!({"ReceiptHandle": receipt}));
        let deleted = self
            .call_batch("DeleteMessageBatch", entries.collect())
            .await?;
        (0..receipts.len()).try_for_each(|number| deleted.outcome(number))
    }
}

impl Destination for Queue {
    fn is_fifo(&self) -> bool {
        self.is_fifo
    }

    fn max_bytes(&self) -> usize {
        self.max_message_bytes
    }

    async fn send_entries(&self, entries: &[Encoded]) -> Result<Answers, Failure> {
        let entry = |message: &Encoded| {
            let attribute =
                |(name, value)| (name, json!({"DataType": "String", "StringValue": value}));
            let attributes: BTreeMap<_, _> = message.attributes.iter().map(attribute).collect();
            let mut entry = json!({"MessageBody": message.body, "MessageAttributes": attributes});
            if let Some((group, id)) = &message.fifo {
                entry["MessageGroupId"] = json!(group);
                entry["MessageDeduplicationId"] = json!(id);
            }
            entry
        };
        let entries = entries.iter().map(entry).collect();
        self.call_batch("SendMessageBatch", entries).await
    }
}

#[async_trait]
impl Sender for Queue {
    async fn send(&self, messages: &[Outbound]) -> Vec<Result<(), Failure>> {
        encoding::send_all(self, messages).await
    }
}

#[async_trait]
impl Receiver for Reader {
    async fn receive(&mut self) -> Result<Vec<Inbound>, Failure> {
        // A receive that finds nothing must not hold up the others for long.
        let wait_seconds = if self.width > 1 {
            1
        } else {
            RECEIVE_WAIT.as_secs()
        };
        let receives: Vec<_> = (0..self.width)
            .map(|_| self.queue.receive(wait_seconds))
            .collect();
        let received: Vec<_> = try_join_all(receives)
            .await?
            .into_iter()
            .flatten()
            .collect();
        let (receipts, messages): (Vec<_>, Vec<_>) = received.into_iter().map(inbound).unzip();
        self.receipts.replace(receipts);
        let fitting = next_count(messages.iter().map(Inbound::size));
        let width = (2 * (messages.len() / MAX_ENTRIES)).min(fitting / MAX_ENTRIES);
        self.width = width.clamp(1, REQUESTS_AT_ONCE);
        Ok(messages)
    }

    async fn confirm(&mut self, count: usize) -> Result<(), Failure> {
        let receipts = self.receipts.take(count);
        let chunks = receipts.chunks(MAX_ENTRIES);
        let deletes: Vec<_> = chunks.map(|receipts| self.queue.delete(receipts)).collect();
        try_join_all(deletes).await.map(drop)
    }

    fn skip(&mut self, index: usize) -> bool {
        self.receipts.skip(index)
    }

    fn backlog(&self) -> Backlog {
        self.backlog.clone()
    }
}

/// The receipt, and the message.
fn inbound(mut received: Received) -> (String, Inbound) {
    let value = |attribute: Attribute| {
        let binary = || Some(text(&BASE64_STANDARD.decode(attribute.binary_value?).ok()?));
        attribute.string_value.or_else(binary).unwrap_or_default()
    };
    let attributes = received.message_attributes.into_iter();
    let attributes = attributes.map(|(name, attribute)| (name, value(attribute)));
    let mut message = encoding::decode(received.body, attributes.collect());
    message.id = Some(received.message_id);
    message.key = received.attributes.remove("MessageGroupId");
    (received.receipt_handle, message)
}
