//! Making, describing, listing, moving and deleting topics and groups.

use futures_util::future::join_all;

use super::*;

on_every_storage!(
    a_group_reports_its_progress,
    a_group_can_start_at_new_messages,
    a_seek_replays_or_skips_and_expires_tokens,
);

#[tokio::test]
async fn a_put_changes_only_the_settings_that_it_gives() {
    let (_server, jobs) = start().await;
    let group = json!({
        "name": "default", "backlog": 0, "inFlight": 0, "oldestAgeMs": 0, "leaseMs": 30_000,
        "maxDeliveries": 10, "deadLetterTopic": "jobs.dlq", "startAt": "beginning",
    });
    assert_eq!(jobs.set_group(json!({})).await, group);
    let topic = json!({
        "name": "jobs", "messages": 0, "delayed": 0, "bytes": 0, "groups": [group],
        "retentionMs": 604_800_000, "dedupWindowMs": 120_000, "storage": "file", "ordered": false,
        "partitions": 1,
    });
    assert_eq!(jobs.info().await, topic);

    let mut expected = topic;
    for change in [
        json!({"retentionMs": 0}),
        json!({"maxBytes": 1000}),
        json!({"dedupWindowMs": 5000, "storage": "file"}),
    ] {
        expected = merged(expected, change.clone());
        assert_eq!(jobs.set(change).await, expected);
    }
    assert_eq!(jobs.set(json!({"maxBytes": null})).await, expected);
    assert_eq!(jobs.set(json!({"maxBytes": 0})).await.get("maxBytes"), None);

    let mut expected = group;
    for change in [
        json!({"leaseMs": 12 * HOUR_MS}),
        json!({"maxDeliveries": 0}),
        json!({"deadLetterTopic": "failed", "startAt": "beginning"}),
    ] {
        expected = merged(expected, change.clone());
        assert_eq!(jobs.set_group(change).await, expected);
    }
    assert_eq!(jobs.group_info().await, expected);

    let (tenant, memory) = (&jobs.tenant, json!({"storage": "memory"}));
    assert_refused(tenant.put(&jobs.path(), memory).await, 400, "storage");
    let new = json!({"startAt": "new"});
    assert_refused(tenant.put(&jobs.group_path(), new).await, 400, "startAt");
}

#[tokio::test]
async fn topics_are_listed_by_name_in_pages() {
    let (_server, jobs) = start().await;
    let longest = "z".repeat(128);
    // A dot, a dash and an underscore are three different names, and so are the two cases.
    let names = ["A", "a", "a-b", "a.b", "a_b", &longest];
    for name in names.iter().rev() {
        jobs.named(name).publish(*name).await;
    }
    let page = async |query: &str| {
        let path = format!("/v1/queue/topic?{query}");
        let page = jobs.tenant.get(&path).await.expect(200);
        assert_eq!(page["total"], names.len());
        assert!(list(&page["topics"]).iter().all(|t| t["messages"] == 1));
        column(&page["topics"], "name")
    };
    assert_eq!(page("limit=0&offset=-1").await, json!(names));
    assert_eq!(page("limit=2&offset=1").await, json!(["a", "a-b"]));
    assert_eq!(page("offset=99").await, json!([]));

    let longest = jobs.named(&longest);
    longest.dead_letter(&longest.take().await, "").await;
    assert_eq!(longest.dlq().history().await.len(), 1);
}

#[tokio::test]
async fn a_deleted_topic_or_group_is_not_found() {
    let (_server, jobs) = start().await;
    let (tenant, group) = (&jobs.tenant, jobs.group_path());
    jobs.set_group(json!({})).await;
    tenant.delete(&group).await.expect(204);
    assert_refused(tenant.get(&group).await, 404, "group");
    assert_refused(tenant.delete(&group).await, 404, "group");
    assert_refused(jobs.seek("end").await, 404, "group");
    assert_eq!(jobs.info().await["groups"], json!([]));

    jobs.remove().await;
    for path in [&jobs.path(), &group] {
        assert_no_topic(tenant.get(path).await);
        assert_no_topic(tenant.delete(path).await);
    }
    assert_eq!(tenant.get("/v1/queue/topic").await.expect(200)["total"], 0);
}

#[tokio::test]
async fn racing_first_publishes_make_one_topic_and_lose_nothing() {
    let (_server, jobs) = start().await;
    join_all((0..32).map(|index| jobs.publish(index))).await;
    assert_eq!(jobs.history().await.len(), 32);
}

async fn a_group_reports_its_progress(_: &Server, jobs: Topic) {
    assert_has(&jobs.info().await, json!({"messages": 0, "bytes": 0}));
    jobs.publish_all(0..3).await;
    let first = jobs.take().await;
    jobs.await_counts(2, 1).await;
    let place = json!({"oldestOffset": first["offset"], "deliveries": 1});
    assert_has(&jobs.group_info().await, place);
    let age = async || jobs.group_info().await["oldestAgeMs"].as_u64().unwrap();
    until("the oldest to age", async || age().await >= 20).await;
    let (reported, actual) = (age().await, time(&first["publishedAt"]).elapsed());
    assert!(u128::from(reported) <= actual.unwrap().as_millis() + 1);

    jobs.ack(&first).await;
    jobs.ack_all(&jobs.await_many(2).await).await;
    jobs.await_counts(0, 0).await;
    assert_eq!(age().await, 0);
    let group = jobs.group_info().await;
    assert!(group["deliveries"] == 3 && group.get("oldestOffset").is_none());
    let topic = jobs.info().await;
    assert_eq!(topic["lastOffset"], jobs.history().await[2]["offset"]);
    assert!(topic["messages"] == 3 && topic["bytes"].as_u64() > Some(3));
}

async fn a_group_can_start_at_new_messages(_: &Server, jobs: Topic) {
    jobs.publish("old").await;
    let settings = json!({"startAt": "new"});
    assert_eq!(jobs.set_group(settings.clone()).await["backlog"], 0);
    jobs.publish("new").await;
    jobs.set_group(settings).await;
    assert_eq!(payloads(&jobs.consume(10, 0).await), json!(["new"]));
}

async fn a_seek_replays_or_skips_and_expires_tokens(_: &Server, jobs: Topic) {
    let audit = jobs.in_group("audit");
    audit.set_group(json!({})).await;
    for index in 0..3 {
        jobs.publish(index).await;
    }
    let stored = jobs.history().await;
    jobs.ack(&jobs.take().await).await;
    let mut held = jobs.take().await;
    for (to, expected) in [
        (json!("beginning"), json!([0, 1, 2])),
        (stored[1]["offset"].clone(), json!([1, 2])),
        (stored[2]["publishedAt"].clone(), json!([2])),
        (json!("2001-01-01T00:00:00+02:00"), json!([0, 1, 2])),
    ] {
        assert_eq!(jobs.seek(to).await.expect(200)["inFlight"], 0);
        jobs.assert_token_expired(&held).await;
        let deliveries = jobs.await_many(list(&expected).len()).await;
        assert_eq!(payloads(&deliveries), expected);
        held = deliveries[0].clone();
        assert_eq!(held["deliveryCount"], 1);
    }
    for to in ["end", "2200-01-01T00:00:00Z", "18446744073709551615"] {
        assert_eq!(jobs.seek(to).await.expect(200)["backlog"], 0);
        jobs.publish(to).await;
        assert_eq!(payloads(&jobs.consume(10, 0).await), json!([to]));
    }
    audit.await_counts(6, 0).await;
}
