//! `/v1/queue`, with workers that ack, nack, dead-letter and abandon leases.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Instant;

use super::jobs::Jobs;
use super::*;

const GROUP: &str = "/v1/queue/topic/jobs/group/default";

#[derive(Clone)]
pub(super) struct Queue {
    tenant: Client,
    pub(super) jobs: Jobs,
    /// Jobs whose dead letter was confirmed.
    dead: Arc<Mutex<BTreeSet<usize>>>,
}

fn number_of(message: &Value) -> usize {
    message["payload"].as_u64().unwrap() as usize
}

impl Queue {
    /// Settled jobs are removed at once, and a lease is short enough to end between kills.
    pub(super) async fn create(tenant: &Client) -> Self {
        let topic = json!({"retentionMs": 0});
        tenant.put("/v1/queue/topic/jobs", topic).await.expect(200);
        let group = json!({"leaseMs": 2000, "maxDeliveries": 0});
        tenant.put(GROUP, group).await.expect(200);
        Self {
            tenant: tenant.clone(),
            jobs: Jobs::default(),
            dead: Arc::default(),
        }
    }

    pub(super) fn run(&self, tasks: &mut Tasks) {
        for is_worker in [false, true, true] {
            let queue = self.clone();
            tasks.spawn(async move {
                for _ in 0..MAX_STEPS {
                    match is_worker {
                        true => queue.work().await?,
                        false => queue.publish().await?,
                    }
                }
                Some(())
            });
        }
    }

    async fn call(&self, operation: &str, body: Value) -> Option<Reply> {
        let path = format!("/v1/queue/{operation}");
        attempt(self.tenant.request(Method::POST, &path).json(&body)).await
    }

    async fn publish(&self) -> Option<()> {
        let number = self.jobs.add();
        let mut body = json!({"topic": "jobs", "payload": number});
        if number.is_multiple_of(7) {
            body["delayMs"] = json!(300);
        }
        self.call("publish", body).await?.expect(200);
        self.jobs.published(number);
        Some(())
    }

    /// Whether the lease still held.
    async fn end(&self, operation: &str, delivery: &Value) -> Option<bool> {
        let token = json!({"deliveryToken": delivery["deliveryToken"]});
        let reply = self.call(operation, token).await?;
        assert!(matches!(reply.status, 200 | 410), "{reply:?}");
        Some(reply.status == 200)
    }

    async fn work(&self) -> Option<()> {
        let asked_at = Instant::now();
        let body = json!({"topic": "jobs", "maxMessages": 3, "waitMs": 200});
        let answer = self.call("consume", body).await?.expect(200);
        for delivery in answer["messages"].as_array().unwrap() {
            let number = number_of(delivery);
            self.jobs.delivered(number, asked_at);
            match (number % 10, delivery["deliveryCount"] == 1) {
                (1, true) => {}
                (2, true) => drop(self.end("nack", delivery).await?),
                (3, _) => {
                    if self
                        .jobs
                        .settle(number, self.end("dead-letter", delivery))
                        .await?
                    {
                        self.dead.lock().unwrap().insert(number);
                    }
                }
                _ => drop(self.jobs.settle(number, self.end("ack", delivery)).await?),
            }
        }
        Some(())
    }

    pub(super) async fn drain_and_audit(&self) {
        until("the queue to be worked off", async || {
            self.work().await.unwrap();
            let topic = self.tenant.get("/v1/queue/topic/jobs").await.expect(200);
            let group = self.tenant.get(GROUP).await.expect(200);
            topic["delayed"] == 0 && group["backlog"] == 0 && group["inFlight"] == 0
        })
        .await;
        self.jobs.assert_none_lost();

        let mut missing = self.dead.lock().unwrap().clone();
        let mut after = String::new();
        while !missing.is_empty() {
            let path = format!("/v1/queue/topic/jobs.dlq/message?limit=1000{after}");
            let page = self.tenant.get(&path).await.expect(200);
            let letters = page["messages"].as_array().unwrap();
            assert!(!letters.is_empty(), "dead letters were lost: {missing:?}");
            for letter in letters {
                missing.remove(&number_of(letter));
            }
            after = format!("&after={}", page["next"].as_str().unwrap());
        }
    }
}
