//! Publishers that record what was acknowledged, to check afterwards that it is stored.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::JoinSet;

use super::{Client, Method, Reply, eventually, json, unique, until};

/// Bounds the load if a test stalls.
const MAX_PUBLISHES_PER_TASK: usize = 20_000;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(20);

/// Writes to one tenant's stream called `ledger`.
pub(crate) struct Ledger {
    /// The sequence and the data of every acknowledged publish.
    receipts: Arc<Mutex<Vec<(u64, String)>>>,
    publishers: JoinSet<()>,
}

impl Ledger {
    pub(crate) async fn create(tenant: &Client) -> Self {
        tenant
            .post("/v1/mq/stream", json!({"name": "ledger"}))
            .await
            .expect(201);
        Self {
            receipts: Arc::default(),
            publishers: JoinSet::new(),
        }
    }

    pub(crate) fn publish_over_http(&mut self, tenant: &Client, tasks: usize) {
        let tenant = tenant.clone();
        self.publish(tasks, move |data| {
            let request = tenant.request(Method::POST, "/v1/pubsub/publish");
            async move {
                let request = request.json(&json!({"subject": "ledger", "data": data}));
                let reply = Reply::try_of(request).await.ok()?;
                if reply.status == 503 {
                    return None;
                }
                let sequence = reply.expect(200)["seq"].as_u64();
                Some(sequence.expect("a publish on a stream's subject is stored or refused"))
            }
        });
    }

    pub(crate) fn publish_over_nats(&mut self, nats: async_nats::Client, org: &str, tasks: usize) {
        let jetstream = async_nats::jetstream::new(nats);
        let subject = format!("pub.{org}.ledger");
        self.publish(tasks, move |data| {
            let (jetstream, subject) = (jetstream.clone(), subject.clone());
            async move {
                let receipt = jetstream.publish(subject, data.into()).await.ok()?;
                Some(receipt.await.ok()?.sequence)
            }
        });
    }

    fn publish<Sent>(
        &mut self,
        tasks: usize,
        send: impl Fn(String) -> Sent + Clone + Send + 'static,
    ) where
        Sent: Future<Output = Option<u64>> + Send,
    {
        for _ in 0..tasks {
            let (receipts, send) = (self.receipts.clone(), send.clone());
            self.publishers.spawn(async move {
                for round in 0..MAX_PUBLISHES_PER_TASK {
                    let data = unique("").repeat(1 + round % 40);
                    let sent = send(data.clone());
                    match sent.await {
                        Some(sequence) => receipts.lock().unwrap().push((sequence, data)),
                        None => tokio::time::sleep(PAUSE_AFTER_FAILURE).await,
                    }
                }
            });
        }
    }

    /// Waits until `count` more publishes are acknowledged.
    pub(crate) async fn advance(&self, count: usize) {
        let acknowledged = || self.receipts.lock().unwrap().len();
        let goal = acknowledged() + count;
        until("more publishes to be acknowledged", async || {
            acknowledged() >= goal
        })
        .await;
    }

    /// What has been acknowledged so far, to audit a copy of the store by.
    pub(crate) fn snapshot(&self) -> Self {
        Self {
            receipts: Arc::new(Mutex::new(self.receipts.lock().unwrap().clone())),
            publishers: JoinSet::new(),
        }
    }

    /// Ends the publishers, and fails if one of them did.
    pub(crate) async fn stop(&mut self) {
        self.publishers.abort_all();
        while let Some(ended) = self.publishers.join_next().await {
            assert!(
                !ended.is_err_and(|error| error.is_panic()),
                "a publisher failed"
            );
        }
    }

    /// Asserts that every acknowledged publish is stored, under the sequence it was given.
    pub(crate) async fn audit(&self, tenant: &Client) {
        let mut stored = HashMap::new();
        let mut next = 1;
        loop {
            let path = format!(
                "/v1/mq/stream/ledger/message?next_by_subject=ledger&limit=1000&seq={next}"
            );
            let read = async || Some(tenant.get(&path).await).filter(|reply| reply.status != 503);
            let page = eventually("the stream to be readable", read)
                .await
                .expect(200);
            let messages = page["messages"].as_array().unwrap();
            if messages.is_empty() {
                break;
            }
            for message in messages {
                let sequence = message["sequence"].as_u64().unwrap();
                stored.insert(sequence, message["data"].as_str().unwrap().to_owned());
                next = sequence + 1;
            }
        }
        for (sequence, data) in self.receipts.lock().unwrap().iter() {
            assert_eq!(stored.get(sequence), Some(data), "sequence {sequence}");
        }
    }
}
