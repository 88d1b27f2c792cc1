//! The SQS endpoint, through a signer of the tests' own. `interop/sqs` has the real clients.

mod bounds;
mod dead_letters;
mod fifo;
mod rights;
mod signature;
mod signer;
mod topics;
mod visibility;
mod wire;

use self::signer::Draft;
use super::*;

const ACCOUNT: &str = "123456789012";

/// One caller with a key pair.
#[derive(Clone)]
struct Sqs {
    /// The token that the pair was minted from.
    http: Client,
    key_id: String,
    secret: String,
}

/// A caller, and one queue.
#[derive(Clone)]
struct SqsQueue {
    sqs: Sqs,
    name: String,
}

async fn start_with(quotas: &str) -> (Server, Sqs) {
    let (server, tenant) = start(quotas).await;
    (server, Sqs::new(&tenant, json!({})).await)
}

async fn start_with_queue(attributes: Value) -> (Server, SqsQueue) {
    let (server, sqs) = start_with("").await;
    (server, sqs.create("jobs", attributes).await)
}

fn arn(name: &str) -> String {
    format!("arn:aws:sqs:eu-west-1:{ACCOUNT}:{name}")
}

fn merged(mut fields: Value, more: Value) -> Value {
    let more = more.as_object().unwrap().clone();
    fields.as_object_mut().unwrap().extend(more);
    fields
}

fn items(list: &Value) -> Vec<Value> {
    list.as_array().cloned().unwrap_or_default()
}

fn bodies(messages: &[Value]) -> Vec<&str> {
    Vec::from_iter(messages.iter().map(|one| one["Body"].as_str().unwrap()))
}

/// Returns the refusal's message.
#[track_caller]
fn assert_refused(reply: Reply, status: u16, name: &str) -> String {
    assert!(
        reply.headers.contains_key("x-amzn-query-error"),
        "{reply:?}"
    );
    let error = reply.expect(status);
    assert_eq!(
        error["__type"],
        format!("com.amazonaws.sqs#{name}"),
        "{error}"
    );
    error["message"].as_str().unwrap().to_owned()
}

impl Sqs {
    async fn new(parent: &Client, asked: Value) -> Self {
        let asked = merged(asked, json!({"format": "aws"}));
        Self::of(parent, &parent.post("/v1/token", asked).await.expect(200))
    }

    fn of(parent: &Client, pair: &Value) -> Self {
        Self {
            http: parent.clone(),
            key_id: pair["accessKeyId"].as_str().unwrap().to_owned(),
            secret: pair["secretAccessKey"].as_str().unwrap().to_owned(),
        }
    }

    async fn call(&self, action: &str, input: Value) -> Reply {
        Draft::json(self, action, input).signed().send().await
    }

    fn queue(&self, name: &str) -> SqsQueue {
        let (sqs, name) = (self.clone(), name.to_owned());
        SqsQueue { sqs, name }
    }

    async fn try_create(&self, name: &str, attributes: Value) -> Reply {
        let input = json!({"QueueName": name, "Attributes": attributes});
        self.call("CreateQueue", input).await
    }

    async fn create(&self, name: &str, attributes: Value) -> SqsQueue {
        self.try_create(name, attributes).await.expect(200);
        self.queue(name)
    }

    async fn names(&self) -> Vec<String> {
        let urls = self.call("ListQueues", json!({})).await.expect(200);
        let name = |url: &Value| url.as_str().unwrap().rsplit('/').next().unwrap().to_owned();
        items(&urls["QueueUrls"]).iter().map(name).collect()
    }

    /// Waits until the instance has so many requests parked.
    async fn await_parked(&self, count: u64) {
        let is_parked = async || used(&self.http, "parked_requests").await == count;
        until("parked requests", is_parked).await;
    }
}

impl SqsQueue {
    fn via(&self, server: &Server) -> Self {
        let mut there = self.clone();
        there.sqs.http = self.sqs.http.via(server);
        there
    }

    async fn call(&self, action: &str, input: Value) -> Reply {
        let url = format!("http://queues.invalid/{ACCOUNT}/{}", self.name);
        (self
            .sqs
            .call(action, merged(input, json!({"QueueUrl": url}))))
        .await
    }

    async fn send(&self, body: &str) -> Value {
        self.send_with(body, json!({})).await.expect(200)
    }

    async fn send_with(&self, body: &str, more: Value) -> Reply {
        (self.call("SendMessage", merged(more, json!({"MessageBody": body})))).await
    }

    /// Numbers the entries from 0.
    async fn batch(&self, action: &str, entries: impl IntoIterator<Item = Value>) -> Reply {
        let number = |(id, entry): (usize, Value)| merged(json!({"Id": id.to_string()}), entry);
        let entries = Vec::from_iter(entries.into_iter().enumerate().map(number));
        self.call(action, json!({"Entries": entries})).await
    }

    async fn receive(&self, more: Value) -> Vec<Value> {
        let all = json!({"AttributeNames": ["All"], "MessageAttributeNames": ["All"]});
        items(
            &self
                .call("ReceiveMessage", merged(all, more))
                .await
                .expect(200)["Messages"],
        )
    }

    async fn await_one(&self) -> Value {
        self.await_with(json!({})).await
    }

    async fn await_with(&self, more: Value) -> Value {
        let input = merged(json!({"WaitTimeSeconds": 20}), more);
        eventually("a message", async || {
            self.receive(input.clone()).await.pop()
        })
        .await
    }

    async fn assert_nothing_visible(&self) {
        assert_eq!(self.receive(json!({})).await, [] as [Value; 0]);
    }

    async fn delete(&self, message: &Value) -> Reply {
        let input = json!({"ReceiptHandle": message["ReceiptHandle"]});
        self.call("DeleteMessage", input).await
    }

    async fn hide(&self, message: &Value, seconds: u32) -> Reply {
        let input =
            json!({"ReceiptHandle": message["ReceiptHandle"], "VisibilityTimeout": seconds});
        self.call("ChangeMessageVisibility", input).await
    }

    async fn attributes(&self) -> Value {
        let input = json!({"AttributeNames": ["All"]});
        self.call("GetQueueAttributes", input).await.expect(200)["Attributes"].take()
    }

    /// Visible, not visible and delayed.
    async fn counts(&self) -> [u64; 3] {
        let attributes = self.attributes().await;
        ["", "NotVisible", "Delayed"].map(|kind| {
            let count = &attributes[format!("ApproximateNumberOfMessages{kind}")];
            count.as_str().unwrap().parse().unwrap()
        })
    }

    async fn await_counts(&self, counts: [u64; 3]) {
        until(&format!("the counts {counts:?}"), async || {
            self.counts().await == counts
        })
        .await;
    }

    /// Begins a long receive, and returns once it is waiting.
    async fn park(&self) -> tokio::task::JoinHandle<Reply> {
        let (queue, input) = (self.clone(), json!({"WaitTimeSeconds": 20}));
        let waiting = tokio::spawn(async move { queue.call("ReceiveMessage", input).await });
        self.sqs.await_parked(1).await;
        waiting
    }

    async fn topic(&self) -> Value {
        let path = format!("/v1/queue/topic/{}", self.name);
        self.sqs.http.get(&path).await.expect(200)
    }
}
