//! SNS: a binding is a topic, and receives through an SQS queue of its own with raw delivery.

use std::sync::Arc;

use async_trait::async_trait;
use buslane_queue::connector::{Connector, Failure, Outbound, Receiver, Route, Sender};
use quick_xml::de::from_reader;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use url::form_urlencoded::Serializer;

use super::client::Client;
use super::encoding::{self, Destination, Encoded, FIFO_SUFFIX};
use super::errors::{Answers, Entry};
use super::sqs::Sqs;
use crate::settings::{self, Kind, Settings};

pub(crate) struct Sns {
    client: Arc<Client>,
    queues: Sqs,
    max_message_bytes: usize,
}

struct Topic {
    client: Arc<Client>,
    arn: String,
    max_message_bytes: usize,
}

#[derive(Deserialize)]
struct Answer<T> {
    #[serde(
        rename = "CreateTopicResult",
        alias = "SubscribeResult",
        alias = "PublishBatchResult"
    )]
    result: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Created {
    topic_arn: String,
}

#[derive(Deserialize)]
struct Subscribed {}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Published {
    #[serde(default)]
    successful: Members,
    #[serde(default)]
    failed: Members,
}

#[derive(Default, Deserialize)]
struct Members {
    #[serde(default)]
    member: Vec<Entry>,
}

fn form(action: &str, fields: &[(impl AsRef<str>, &str)]) -> String {
    let mut form = Serializer::new(String::new());
    form.extend_pairs([("Action", action), ("Version", "2010-03-31")]);
    form.extend_pairs(fields).finish()
}

async fn call<T: DeserializeOwned>(client: &Client, form: String) -> Result<T, Failure> {
    let headers = [("content-type", "application/x-www-form-urlencoded")];
    let answer = client.post(&headers, form).await?;
    let answer: Answer<T> = from_reader(&answer[..]).map_err(Failure::refused)?;
    Ok(answer.result)
}

impl Sns {
    pub(crate) fn new(settings: &Settings) -> settings::Result<Self> {
        Ok(Self {
            client: Arc::new(Client::new("sns", settings)?),
            queues: Sqs::new(settings)?,
            max_message_bytes: settings.max_message_bytes.unwrap_or(256 * 1024),
        })
    }

    /// Making a topic that exists only gives its ARN.
    async fn topic(&self, name: &str) -> Result<Topic, Failure> {
        let mut fields = vec![("Name", name)];
        if name.ends_with(FIFO_SUFFIX) {
            fields.push(("Attributes.entry.1.key", "FifoTopic"));
            fields.push(("Attributes.entry.1.value", "true"));
        }
        let created: Created = call(&self.client, form("CreateTopic", &fields)).await?;
        Ok(Topic {
            client: self.client.clone(),
            arn: created.topic_arn,
            max_message_bytes: self.max_message_bytes,
        })
    }
}

#[async_trait]
impl Connector for Sns {
    fn kind(&self) -> &'static str {
        Kind::Sns.as_str()
    }

    fn max_message_bytes(&self) -> usize {
        self.max_message_bytes
    }

    /// A derived name is the queue's as well as the topic's.
    fn check_name(&self, name: &str) -> Result<(), &'static str> {
        self.queues.check_name(name)
    }

    async fn sender(&self, route: &Route) -> Result<Box<dyn Sender>, Failure> {
        Ok(Box::new(self.topic(&route.name).await?))
    }

    async fn receiver(&self, route: &Route) -> Result<Box<dyn Receiver>, Failure> {
        let topic = self.topic(&route.name).await?;
        let suffix = if topic.is_fifo() { FIFO_SUFFIX } else { "" };
        let queue = self
            .queues
            .queue(&format!("{}{suffix}", route.reader))
            .await?;
        let described = queue.call(
            "GetQueueAttributes",
            json!({"AttributeNames": ["QueueArn"]}),
        );
        let described = described.await?;
        let arn = described["Attributes"]["QueueArn"].as_str();
        let arn = arn.ok_or_else(|| Failure::refused("the queue has no ARN"))?;
        let policy = json!({
            "Version": "2012-10-17",
            "Statement": [{
                "Effect": "Allow",
                "Principal": {"Service": "sns.amazonaws.com"},
                "Action": "sqs:SendMessage",
                "Resource": arn,
                "Condition": {"ArnEquals": {"aws:SourceArn": topic.arn}},
            }],
        });
        let policy = json!({"Attributes": {"Policy": policy.to_string()}});
        queue.call("SetQueueAttributes", policy).await?;
        let subscription = [
            ("TopicArn", topic.arn.as_str()),
            ("Protocol", "sqs"),
            ("Endpoint", arn),
            ("Attributes.entry.1.key", "RawMessageDelivery"),
            ("Attributes.entry.1.value", "true"),
        ];
        let Subscribed {} = call(&self.client, form("Subscribe", &subscription)).await?;
        Ok(queue.into_receiver().await)
    }
}

impl Destination for Topic {
    fn is_fifo(&self) -> bool {
        self.arn.ends_with(FIFO_SUFFIX)
    }

    fn max_bytes(&self) -> usize {
        self.max_message_bytes
    }

    async fn send_entries(&self, entries: &[Encoded]) -> Result<Answers, Failure> {
        let numbers: Vec<_> = (0..entries.len())
            .map(|number| number.to_string())
            .collect();
        let mut fields = vec![("TopicArn".to_owned(), self.arn.as_str())];
        for (index, message) in entries.iter().enumerate() {
            let entry = format!("PublishBatchRequestEntries.member.{}", index + 1);
            fields.push((format!("{entry}.Id"), &numbers[index]));
            fields.push((format!("{entry}.Message"), &message.body));
            if let Some((group, id)) = &message.fifo {
                fields.push((format!("{entry}.MessageGroupId"), group));
                fields.push((format!("{entry}.MessageDeduplicationId"), id));
            }
            for (index, (name, value)) in message.attributes.iter().enumerate() {
                let attribute = format!("{entry}.MessageAttributes.entry.{}", index + 1);
                fields.push((format!("{attribute}.Name"), name));
                fields.push((format!("{attribute}.Value.DataType"), "String"));
                fields.push((format!("{attribute}.Value.StringValue"), value));
            }
        }
        let published: Published = call(&self.client, form("PublishBatch", &fields)).await?;
        Ok(Answers {
            successful: published.successful.member,
            failed: published.failed.member,
        })
    }
}

#[async_trait]
impl Sender for Topic {
    async fn send(&self, messages: &[Outbound]) -> Vec<Result<(), Failure>> {
        encoding::send_all(self, messages).await
    }
}
