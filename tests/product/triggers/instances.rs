//! Several instances on one bus: a cluster, or the first one's broker port.

use super::stand_in_host::{Fault, StandInHost};
use super::*;

#[tokio::test]
async fn two_instances_start_one_run_for_each_message() {
    let (first, owner) = start().await;
    let second = first.sibling().await;
    let (elsewhere, target) = (Owner(owner.via(&second)), Target::accepting());
    owner.trigger(target.webhook(), json!({})).await;
    tokio::join!(owner.publish(0..500), elsewhere.publish(500..1000));
    owner.await_drained().await;
    assert_eq!(target.count(), 1000);
    assert_one_id_each(&target.calls(), 0..1000);

    for (number, through) in [(1000, &owner), (1001, &elsewhere)] {
        through.change(json!({"paused": true})).await;
        owner.publish(number..number + 1).await;
        assert_eq!(owner.consume_and_ack().await["payload"], number);
        through.change(json!({"paused": false})).await;
    }
    assert_eq!(target.count(), 1000);
}

#[tokio::test]
async fn a_run_settles_through_either_instance() {
    let (first, owner) = start().await;
    let second = first.sibling().await;
    let host = StandInHost::start(2, |_| Fault::None);
    let settings = json!({"settle": "manual", "concurrency": 1});
    owner.trigger(host.workflow(), settings).await;
    owner.change_group(json!({"leaseMs": 600_000})).await;
    owner.publish(0..6).await;
    for index in 0..6 {
        let run = &host.await_runs(index + 1).await[index];
        let through = Owner(owner.via([&first, &second][index % 2]));
        through
            .settle_token("ack", &run["messageId"])
            .await
            .expect(200);
    }
    owner.await_drained().await;
    assert_eq!(host.runs().len(), 6);
}

/// With so many triggers, each instance is all but certain to run some.
async fn triggers_outlive_an_instance(signal: Signal) {
    const TRIGGERS: usize = 16;
    let (first, owner) = start().await;
    let (mut second, gate) = (first.sibling().await, Gate::default());
    let target = Target::behind(&gate);
    for index in 0..TRIGGERS {
        let hook = json!({"kind": "webhook", "url": format!("{}/{index}", target.url)});
        let body = json!({"topic": "jobs", "target": hook, "concurrency": 2});
        let path = format!("/v1/queue/trigger/t{index}");
        owner.put(&path, body).await.expect(200);
        let path = format!("{TOPIC}/group/t{index}");
        owner.put(&path, json!({"leaseMs": 2000})).await.expect(200);
    }
    owner.publish(0..10).await;
    target.await_calls(2 * TRIGGERS).await;
    second.process.signal(signal);
    second.process.exit().await;
    gate.open();

    until("every group to drain", async || {
        let topic = owner.get(TOPIC).await.expect(200);
        let mut groups = topic["groups"].as_array().unwrap().iter();
        groups.all(|group| group["backlog"] == 0 && group["inFlight"] == 0)
    })
    .await;
    for index in 0..TRIGGERS {
        let mut calls = target.calls();
        calls.retain(|call| call.route == format!("POST /{index}"));
        assert_one_id_each(&calls, 0..10);
    }
}

#[tokio::test]
async fn the_triggers_of_an_instance_that_stops_go_to_another() {
    triggers_outlive_an_instance(Signal::TERM).await;
}

#[tokio::test]
async fn the_triggers_of_an_instance_that_is_killed_go_to_another() {
    triggers_outlive_an_instance(Signal::KILL).await;
}
