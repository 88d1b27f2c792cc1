//! Work follows what was asked for.

use super::*;
use crate::engine::concurrently;
use crate::{
    Delivery, Target, TargetKind, TriggerName, TriggerOptions, TriggerSettings, TriggerState,
    Triggers,
};

const REQUESTS: &str = "$JS.API.>";

#[tokio::test(start_paused = true)]
async fn groups_share_their_look_at_a_message_and_a_held_back_topic_falls_idle() {
    let fixture = Fixture::start().await;
    fixture.set_retention(Duration::ZERO).await;
    fixture.add_groups(0..300).await;
    sleep(HOUR).await;
    let (stream, mut requests) = (
        fixture.topic().await.stream.to_string(),
        fixture.traffic(REQUESTS),
    );
    // The requests about the topic's messages, and those about its groups.
    let mut count = || {
        let mut requests = requests.take();
        requests.retain(|request| request.subject.contains(&stream));
        let is_about_group = |request: &&Message| request.subject.contains(".CONSUMER.");
        let about_groups = requests.iter().filter(is_about_group).count();
        (requests.len() - about_groups, about_groups)
    };

    fixture.publish(1, 1 << 20).await;
    sleep(HOUR).await;
    let (about_messages, about_groups) = count();
    assert!(
        about_messages < 100 && about_groups < 1000,
        "{about_messages} {about_groups}"
    );
    sleep(HOUR).await;
    assert_eq!(count(), (0, 0));

    let groups = fixture.describe().await.groups;
    assert!(
        groups
            .iter()
            .all(|group| group.backlog == 1 && group.oldest_age_ms > 7_000_000)
    );
    assert_eq!(count(), (2, 300));
}

#[tokio::test(start_paused = true)]
async fn the_last_groups_of_a_topic_cost_what_the_first_did() {
    let fixture = Fixture::start().await;
    let (mut writes, mut requests) = (
        fixture.traffic("queue.acme.state.>"),
        fixture.traffic(REQUESTS),
    );
    let mut costs = Vec::new();
    for hundred in 0..10 {
        fixture.add_groups(100 * hundred..100 * (hundred + 1)).await;
        let bytes: usize = writes.take().iter().map(Message::size).sum();
        costs.push((bytes, requests.take().len()));
    }
    let (first, last) = (costs[0], costs[9]);
    assert!(last.0 < first.0 * 3 / 2 && last.1 <= first.1, "{costs:?}");
    assert_eq!(
        fixture.put_group(&group(1000)).await,
        Err(crate::Error::TooManyGroups(1000))
    );

    // Another instance reads all of them, and sees a change to one that lies in a page.
    let Fixture { org, jobs, .. } = &fixture;
    let other = Queue::start(fixture.bus.clone(), SECRET, CancellationToken::new());
    assert_eq!(other.topic(org, jobs).await.unwrap().groups.len(), 1000);
    fixture
        .queue
        .delete_group(org, jobs, &group(5))
        .await
        .unwrap();
    let groups = other.topic(org, jobs).await.unwrap().groups;
    assert!(groups.is_sorted_by_key(|group| &group.name));
    assert!(groups.len() == 999 && groups.iter().all(|info| info.name != group(5)));

    let state = fixture.queue.state(org).unwrap();
    assert_eq!(state.names("groups.*.*").await.unwrap().len(), 31);
    other.delete_topic(org, jobs).await.unwrap();
    assert_eq!(state.names(">").await.unwrap(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn every_nacked_message_is_backlog_and_each_claim_is_read_once() {
    let fixture = Fixture::start().await;
    let (
        Fixture {
            queue, org, jobs, ..
        },
        default,
    ) = (&fixture, GroupName::default());
    let consume = |count| queue.consume(org, jobs, &default, count, Duration::ZERO);
    for _ in 0..12 {
        fixture.publish(1000, 1).await;
        let deliveries = consume(1000).await.unwrap();
        let nacks = deliveries
            .iter()
            .map(|one| queue.nack(org, &one.delivery_token, HOUR));
        assert!(
            concurrently(nacks.collect())
                .await
                .iter()
                .all(Result::is_ok)
        );
    }
    let counts = async || {
        let group = queue.group(org, jobs, &default).await.unwrap();
        (group.backlog, group.in_flight)
    };
    assert_eq!(counts().await, (12_000, 0));

    sleep(HOUR + SECOND).await;
    assert_eq!(consume(10).await.unwrap().len(), 10);
    let mut requests = fixture.traffic(REQUESTS);
    assert_eq!(counts().await, (11_990, 10));
    // The topic's timer is due too, so only pages of claims are counted. All the claims fill 13.
    let pages = requests.take().into_iter().filter(|request| {
        let body = String::from_utf8_lossy(&request.payload);
        body.contains(".state.claim.") && body.contains("max_bytes")
    });
    assert_eq!(pages.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn triggers_that_are_idle_paused_or_without_their_topic_hardly_use_the_bus() {
    const EACH: usize = 20;
    let fixture = Fixture::start().await;
    let (
        Fixture {
            queue, org, jobs, ..
        },
        gone,
    ) = (&fixture, TopicName::new("gone").unwrap());
    let triggers = Triggers::start(queue.clone(), SECRET, TriggerOptions::default());
    let name = |number: usize| TriggerName::new(&format!("t{number}")).unwrap();
    for number in 0..3 * EACH {
        // Nothing is published, so nothing is ever called.
        let settings = TriggerSettings {
            topic: Some([&gone, jobs, jobs][number % 3].clone()),
            target: Some(Target::new(TargetKind::Webhook, "https://hooks.invalid/")),
            paused: Some(number % 3 == 2),
            ..TriggerSettings::default()
        };
        triggers.put(org, &name(number), settings).await.unwrap();
    }
    queue.delete_topic(org, &gone).await.unwrap();
    sleep(HOUR).await;
    let mut requests = fixture.traffic(REQUESTS);
    sleep(HOUR).await;
    // Under one a minute for each.
    let count = requests.take().len();
    assert!(count < 3 * EACH * 60, "{count}");

    let state = async || triggers.get(org, &name(0)).await.unwrap().state;
    assert_eq!(state().await, TriggerState::Blocked);
    queue
        .put_topic(org, &gone, TopicSettings::default())
        .await
        .unwrap();
    sleep(2 * SECOND).await;
    assert_eq!(state().await, TriggerState::Active);
}

#[tokio::test(start_paused = true)]
async fn a_consume_and_an_ack_are_one_request_each_and_a_nack_one_commit() {
    let fixture = Fixture::start().await;
    let Fixture {
        queue, org, jobs, ..
    } = &fixture;
    let workers = &group(0);
    fixture.put_group(workers).await.unwrap();
    fixture.publish(102, 1).await;
    let consume = async |count, wait| {
        queue
            .consume(org, jobs, workers, count, wait)
            .await
            .unwrap()
    };
    let nack = async |taken: &[Delivery]| queue.nack(org, &taken[0].delivery_token, HOUR).await;
    let (taken, first, second) = (
        consume(100, SECOND).await,
        consume(1, SECOND).await,
        consume(1, SECOND).await,
    );
    // The first ack and the first claim set the topic's timer.
    queue.ack(org, &taken[0].delivery_token).await.unwrap();
    sleep(SECOND).await;
    let mut requests = fixture.traffic("$JS.>");
    let mut take = || {
        let mut seen = requests.take();
        seen.retain(|request| !request.subject.contains("buslane_queue_schedules"));
        seen
    };

    let tokens = Vec::from_iter(taken[1..].iter().map(|one| &one.delivery_token));
    let acked = queue.ack_batch(org, &tokens).await.unwrap();
    assert!(acked.iter().all(Result::is_ok));
    let seen = take();
    assert_eq!(seen.len(), 1, "{seen:?}");
    for wait in [Duration::ZERO, SECOND / 10] {
        assert!(consume(1, wait).await.is_empty());
        assert_eq!(take().len(), 1);
    }

    nack(&first).await.unwrap();
    sleep(SECOND).await;
    let commits = async || {
        fixture
            .node
            .handle()
            .statistics()
            .await
            .unwrap()
            .commits
            .count()
    };
    let before = commits().await;
    nack(&second).await.unwrap();
    assert_eq!(commits().await - before, 1);
    let group = &fixture.describe().await.groups[0];
    assert_eq!((group.backlog, group.in_flight), (2, 0));
}
