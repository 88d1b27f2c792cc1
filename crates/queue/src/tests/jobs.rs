//! What order by key and a lookup by id cost, and what they leave behind.

use super::*;
use crate::Delivery;

impl Fixture {
    async fn order(&self) {
        let settings = TopicSettings {
            ordered: Some(true),
            ..TopicSettings::default()
        };
        let put = self.queue.put_topic(&self.org, &self.jobs, settings);
        put.await.unwrap();
    }

    async fn publish_each(
        &self,
        count: usize,
        message: impl Fn(usize) -> NewMessage,
    ) -> Vec<String> {
        let mut ids = Vec::new();
        for batch in Vec::from_iter((0..count).map(message)).chunks(1000) {
            let receipts = self
                .queue
                .publish_batch(&self.org, &self.jobs, batch.to_vec());
            ids.extend(
                receipts
                    .await
                    .unwrap()
                    .into_iter()
                    .map(|one| one.unwrap().message_id),
            );
        }
        ids
    }

    async fn take(&self, count: usize, wait: Duration) -> Vec<Delivery> {
        let group = group(0);
        let taken = self
            .queue
            .consume(&self.org, &self.jobs, &group, count, wait);
        taken.await.unwrap()
    }

    async fn state_keys(&self, pattern: &str) -> usize {
        let state = self.queue.state(&self.org).unwrap();
        state.page(pattern, 0).await.unwrap().len()
    }
}

fn keyed(key: impl ToString) -> NewMessage {
    NewMessage {
        partition_key: Some(key.to_string()),
        ..NewMessage::new("1")
    }
}

#[tokio::test(start_paused = true)]
async fn other_keys_pass_ten_thousand_behind_a_failing_one_and_then_the_bus_is_idle() {
    let fixture = Fixture::start().await;
    let (queue, org) = (&fixture.queue, &fixture.org);
    fixture.order().await;
    fixture.publish_each(10_001, |_| keyed("failing")).await;
    let others = fixture.publish_each(20, |number| keyed(number % 2)).await;
    let first = fixture.take(1, SECOND).await.remove(0);
    queue
        .nack(org, &first.delivery_token, 2 * HOUR)
        .await
        .unwrap();
    let mut flowed = Vec::new();
    while let [next] = &fixture.take(1, SECOND).await[..] {
        assert_eq!(next.delivery_count, 1);
        queue.ack(org, &next.delivery_token).await.unwrap();
        flowed.push(next.message.message_id.clone());
    }
    flowed.sort();
    assert_eq!(
        flowed,
        Vec::from_iter(std::collections::BTreeSet::from_iter(others))
    );
    let counts = &fixture.describe().await.groups[0];
    assert_eq!((counts.backlog, counts.in_flight), (10_001, 0));

    sleep(60 * SECOND).await;
    let (mut requests, mut acks) = (fixture.traffic("$JS.API.>"), fixture.traffic("$JS.ACK.>"));
    assert!(fixture.take(1, 30 * SECOND).await.is_empty());
    assert!(requests.take().len() < 20);
    sleep(HOUR).await;
    // The timers of all orgs share one long poll, which is renewed now and then.
    let is_the_orgs = |request: &&Message| request.subject.contains(org.as_str());
    assert_eq!(requests.take().iter().filter(is_the_orgs).count(), 0);
    assert_eq!(acks.take().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn what_order_stores_does_not_follow_the_keys_that_were_seen() {
    let fixture = Fixture::start().await;
    fixture.order().await;
    fixture.publish_each(600, keyed).await;
    // The first is never settled, so the ack floor cannot stand in for the log.
    let held = fixture.take(600, SECOND).await;
    for delivery in &held[1..] {
        (fixture
            .queue
            .ack(&fixture.org, &delivery.delivery_token)
            .await)
            .unwrap();
    }
    assert!((1..=130).contains(&fixture.state_keys("order.*.*.*").await));
    (fixture
        .queue
        .delete_group(&fixture.org, &fixture.jobs, &group(0))
        .await)
        .unwrap();
    assert_eq!(fixture.state_keys("order.*.*.*").await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_moved_message_is_found_without_a_search_until_retention_takes_its_entry() {
    let fixture = Fixture::start().await;
    fixture.set_retention(24 * HOUR).await;
    let delayed = |_| NewMessage {
        delay: 2 * HOUR,
        ..NewMessage::new("1")
    };
    let ids = fixture.publish_each(3000, delayed).await;
    for _ in 0..4 {
        let mut requests = fixture.traffic("$JS.API.>");
        let found = fixture
            .queue
            .message(&fixture.org, &fixture.jobs, &ids[2900])
            .await;
        assert_eq!(found.unwrap().message.message_id, ids[2900]);
        assert!((1..8).contains(&requests.take().len()));
        drop(requests);
        sleep(HOUR - SECOND).await;
    }
    assert_eq!(fixture.state_keys("copies.*.*.*").await, 24);
    sleep(24 * HOUR).await;
    assert_eq!(fixture.state_keys("copies.*.*.*").await, 0);
}
