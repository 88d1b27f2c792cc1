//! Making, reading, changing and deleting triggers, and what that does to their groups.

use super::*;

#[tokio::test]
async fn a_new_trigger_has_its_defaults_and_a_change_leaves_the_rest() {
    let ((mut server, owner), target) = (start().await, Target::accepting());
    let body = json!({"topic": "jobs", "target": target.webhook()});
    let mut made = owner.change(body.clone()).await;
    let secret = made.as_object_mut().unwrap().remove("secret").unwrap();
    assert!(secret.as_str().unwrap().starts_with("whsec_"));
    let expected = json!({
        "name": "run", "topic": "jobs", "consumerGroup": "run", "target": target.webhook(),
        "concurrency": 8, "timeoutMs": 30000, "backoffMs": 1000, "settle": "auto",
        "paused": false, "state": "active", "startAt": "beginning", "successes": 0, "failures": 0,
    });
    assert_eq!(made, expected);
    assert_eq!(owner.change(body).await, expected);
    assert_eq!(owner.get(GROUP).await.expect(200)["maxDeliveries"], 30);

    owner.change(json!({"concurrency": 3})).await;
    owner.change(json!({"paused": true, "topic": null})).await;
    server.restart().await;
    let changes = json!({"concurrency": 3, "paused": true, "state": "paused"});
    assert_eq!(
        owner.get(TRIGGER).await.expect(200),
        merged(expected, changes)
    );
}

#[tokio::test]
async fn bad_settings_are_refused_by_name_and_make_nothing() {
    let ((_server, owner), target) = (start().await, Target::accepting());
    let hook = |more| json!({"target": merged(target.webhook(), more)});
    let host = |more| {
        let fields = json!({"kind": "openwop", "apiKey": "key", "workflowId": "flow"});
        hook(merged(fields, more))
    };
    let many: BTreeMap<_, _> = (0..33).map(|index| (format!("x-{index}"), "")).collect();
    let cases = [
        (json!({"topic": null}), "topic"),
        (json!({"topic": "a..b"}), "topic"),
        (json!({"target": null}), "target"),
        (json!({"consumerGroup": "a..b"}), "consumerGroup"),
        (json!({"concurrency": 0}), "concurrency"),
        (json!({"concurrency": 1001}), "concurrency"),
        (json!({"timeoutMs": 0}), "timeoutMs"),
        (json!({"timeoutMs": u64::MAX}), "timeoutMs"),
        (json!({"backoffMs": -1}), "backoffMs"),
        (json!({"backoffMs": 3_600_001}), "backoffMs"),
        (json!({"settle": "later"}), "settle"),
        (json!({"startAt": "end"}), "startAt"),
        (json!({"pause": true}), "pause"),
        (hook(json!({"kind": "email"})), "target.kind"),
        (hook(json!({"header": {}})), "header"),
        (hook(json!({"apiKey": "key"})), "apiKey"),
        (hook(json!({"workflowId": "flow"})), "workflowId"),
        (hook(json!({"headers": {"Host": "x"}})), "reserved"),
        (hook(json!({"headers": {"Webhook-Id": "x"}})), "reserved"),
        (hook(json!({"headers": {"a": "1", "A": "2"}})), "twice"),
        (hook(json!({"headers": {"a b": "1"}})), "token"),
        (hook(json!({"headers": {"a": "1\r\nb: 2"}})), "control"),
        (hook(json!({"headers": {"a": "x".repeat(8192)}})), "8192"),
        (hook(json!({"headers": many})), "32"),
        (host(json!({"apiKey": null})), "apiKey"),
        (host(json!({"apiKey": "a\nb"})), "apiKey"),
        (host(json!({"workflowId": null})), "workflowId"),
        (host(json!({"headers": {}})), "headers"),
    ];
    let valid = json!({"topic": "jobs", "target": target.webhook()});
    for (settings, cause) in cases {
        let reply = owner.put(TRIGGER, merged(valid.clone(), settings)).await;
        assert_refused(reply, 400, cause);
    }
    let misnamed = owner.put("/v1/queue/trigger/a.b", valid).await;
    assert_refused(misnamed, 400, "trigger name");
    assert_eq!(owner.get(TRIGGER).await.expect(404)["code"], "not_found");
    owner.get(TOPIC).await.expect(404);
}

#[tokio::test]
async fn an_org_sees_and_feeds_only_its_own_triggers() {
    let (server, owner) = start().await;
    let (other, [ours, theirs]) = (
        Owner(server.tenant()),
        [(); 2].map(|()| Target::accepting()),
    );
    owner.trigger(ours.webhook(), json!({})).await;
    for name in ["b", "a"] {
        let body = json!({"topic": "idle", "target": ours.webhook()});
        let path = format!("/v1/queue/trigger/{name}");
        owner.put(&path, body).await.expect(200);
    }
    let page = owner.get("/v1/queue/trigger?offset=1&limit=1").await.json;
    assert_eq!(page["total"], 3);
    let second = owner.get("/v1/queue/trigger/b").await.json;
    assert_eq!(page["triggers"], json!([second]));

    let list = other.get("/v1/queue/trigger").await.expect(200);
    assert_eq!(list, json!({"triggers": [], "total": 0}));
    other.get(TRIGGER).await.expect(404);
    other.delete(TRIGGER).await.expect(404);
    server.anonymous().get(TRIGGER).await.expect(401);
    server.anonymous().put(TRIGGER, json!({})).await.expect(401);

    other.trigger(theirs.webhook(), json!({})).await;
    owner.publish(0..5).await;
    other.publish(5..10).await;
    owner.await_drained().await;
    other.await_drained().await;
    assert_one_id_each(&ours.calls(), 0..5);
    assert_one_id_each(&theirs.calls(), 5..10);
}

#[tokio::test]
async fn a_group_goes_with_the_last_trigger_on_it_only_if_a_trigger_made_it() {
    let ((_server, owner), target) = (start().await, Target::accepting());
    let second = "/v1/queue/trigger/second";
    let sharing = json!({"topic": "jobs", "consumerGroup": "run", "target": target.webhook()});
    owner.trigger(target.webhook(), json!({})).await;
    owner.put(second, sharing).await.expect(200);
    owner.delete(TRIGGER).await.expect(204);
    owner.delete(TRIGGER).await.expect(404);
    owner.publish(0..3).await;
    owner.await_drained().await;
    owner.delete(second).await.expect(204);
    owner.get(GROUP).await.expect(404);

    owner.change_group(json!({"startAt": "new"})).await;
    owner.trigger(target.webhook(), json!({})).await;
    owner.delete(TRIGGER).await.expect(204);
    owner.publish(3..4).await;
    assert_eq!(owner.get(GROUP).await.expect(200)["maxDeliveries"], 10);
    assert_eq!(owner.consume_and_ack().await["payload"], 3);
    assert_eq!(numbers(&target.calls()), [0, 1, 2]);
}

#[tokio::test]
async fn a_change_holds_for_the_very_next_message() {
    let (_server, owner) = start().await;
    let targets = [(); 2].map(|()| Target::accepting());
    for number in 0..10 {
        let target = targets[number as usize % 2].webhook();
        owner.trigger(target, json!({})).await;
        owner.publish(number..number + 1).await;
        owner.await_drained().await;
    }
    assert_eq!(numbers(&targets[0].calls()), [0, 2, 4, 6, 8]);
    assert_eq!(numbers(&targets[1].calls()), [1, 3, 5, 7, 9]);

    owner.change(json!({"paused": true})).await;
    owner.publish(10..11).await;
    let left = owner.consume_and_ack().await;
    // An outside bus may already have sent the message to the pull that the pause ends.
    assert!(left["deliveryCount"] == 1 || on_cluster(), "{left}");
    assert_eq!(targets[1].count(), 5);

    owner
        .change(json!({"topic": "other", "paused": false}))
        .await;
    owner.get(GROUP).await.expect(404);
    let message = json!({"topic": "other", "payload": 13});
    owner.settle("publish", message).await.expect(200);
    assert_eq!(targets[1].await_calls(6).await[5].number(), 13);
}

#[tokio::test]
async fn a_trigger_waits_for_a_deleted_topic_and_does_not_bring_it_back() {
    let ((_server, owner), target) = (start().await, Target::accepting());
    owner.trigger(target.webhook(), json!({})).await;
    owner.delete(TOPIC).await.expect(204);
    let trigger = owner.await_state("blocked").await;
    assert_eq!(trigger["lastError"], "the topic does not exist");
    owner.get(TOPIC).await.expect(404);

    owner.publish(0..1).await;
    target.await_calls(1).await;
    owner.await_state("active").await;
    assert_eq!(owner.get(GROUP).await.expect(200)["maxDeliveries"], 30);
    owner.delete(TRIGGER).await.expect(204);
    owner.get(GROUP).await.expect(404);
}

#[tokio::test]
async fn a_seek_or_a_new_group_runs_messages_again_under_new_ids() {
    let ((_server, owner), target) = (start().await, Target::accepting());
    owner.trigger(target.webhook(), json!({})).await;
    owner.publish(0..1).await;
    owner.await_drained().await;
    let seek = format!("{GROUP}/seek");
    owner
        .post(&seek, json!({"to": "beginning"}))
        .await
        .expect(200);
    target.await_calls(2).await;
    owner.delete(GROUP).await.expect(204);
    let calls = target.await_calls(3).await;
    let ids: BTreeSet<_> = calls.iter().map(|call| call.header("webhook-id")).collect();
    assert_eq!((numbers(&calls), ids.len()), (vec![0, 0, 0], 3));
}

#[tokio::test]
async fn a_trigger_on_a_memory_topic_goes_on_after_a_restart() {
    let ((mut server, owner), target) = (start().await, Target::accepting());
    owner
        .put(TOPIC, json!({"storage": "memory"}))
        .await
        .expect(200);
    owner.trigger(target.webhook(), json!({})).await;
    owner.publish(0..1).await;
    owner.await_drained().await;
    server.restart().await;
    owner.publish(1..2).await;
    assert_one_id_each(&target.await_calls(2).await, 0..2);
}

#[tokio::test]
async fn a_trigger_that_starts_at_new_skips_the_backlog_and_nothing_later() {
    let ((_server, owner), target) = (start().await, Target::accepting());
    owner.publish(0..3).await;
    let made = owner
        .trigger(target.webhook(), json!({"startAt": "new"}))
        .await;
    assert_eq!(made["startAt"], "new");
    assert_eq!(owner.get(GROUP).await.expect(200)["startAt"], "new");
    owner.publish(3..4).await;
    target.await_calls(1).await;
    owner.await_drained().await;
    assert_eq!(numbers(&target.calls()), [3]);

    owner.change(json!({"startAt": "new"})).await;
    let back = owner.put(TRIGGER, json!({"startAt": "beginning"})).await;
    assert_refused(back, 400, "startAt is fixed");
    // The message that makes the topic again is older than the group that is made for it.
    owner.delete(TOPIC).await.expect(204);
    owner.publish(4..5).await;
    assert_eq!(numbers(&target.await_calls(2).await), [3, 4]);
}
