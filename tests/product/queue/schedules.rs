//! Schedules. Exact ticks, summer time and power losses are tested on the queue's fake clock.

use super::*;

const LIST: &str = "/v1/queue/schedule";
const SCHEDULE: &str = "/v1/queue/schedule/jobs.tick";
const RUN: &str = "/v1/queue/schedule/jobs.tick/run";
const EVERY_SECOND: &str = "* * * * * *";
/// Rare enough that no test meets it.
const RARELY: &str = "0 0 29 2 +SUN";

impl Topic {
    /// Makes the schedule `jobs.tick` for this topic, with these settings on top.
    async fn schedule(&self, cron: &str, settings: Value) -> Value {
        let base = json!({"cron": cron, "topic": self.name, "payload": 1});
        self.change_schedule(merged(base, settings)).await
    }

    async fn change_schedule(&self, settings: Value) -> Value {
        self.tenant.put(SCHEDULE, settings).await.expect(200)
    }

    async fn await_schedule(&self, what: &str, is_reached: impl Fn(&Value) -> bool) -> Value {
        let look = async || Some(self.tenant.get(SCHEDULE).await.expect(200)).filter(&is_reached);
        eventually(what, look).await
    }

    /// Waits for a tick after `after`, and asserts that those so far rise, so none came twice.
    async fn await_tick_after(&self, after: SystemTime) -> Vec<SystemTime> {
        let has_run = |shown: &Value| shown.get("lastRunAt").map(time) > Some(after);
        self.await_schedule("a tick", has_run).await;
        let ticks: Vec<_> = self.history().await.iter().map(tick).collect();
        assert!(ticks.is_sorted_by(|one, next| one < next), "{ticks:?}");
        ticks
    }
}

fn tick(message: &Value) -> SystemTime {
    time(&message["headers"]["buslane-scheduled-at"])
}

on_every_storage!(each_tick_is_a_message_that_names_it);

async fn each_tick_is_a_message_that_names_it(_: &Server, jobs: Topic) {
    let settings = json!({"payload": {"n": 7}, "headers": {"kind": "x"}, "partitionKey": "k"});
    let made = jobs.schedule(EVERY_SECOND, settings).await;
    let messages = jobs.await_many(2).await;
    assert!(time(&made["nextRunAt"]) <= tick(&messages[0]));
    assert!(tick(&messages[0]) < tick(&messages[1]));
    for message in &messages {
        assert_has(message, json!({"payload": {"n": 7}, "partitionKey": "k"}));
        let headers = &message["headers"];
        assert_fields(headers, "kind buslane-schedule buslane-scheduled-at");
        assert_eq!(headers["buslane-schedule"], "jobs.tick");
        assert!(!text(&headers["buslane-scheduled-at"]).contains('.'));
        assert!(tick(message) <= time(&message["publishedAt"]));
    }
    jobs.await_tick_after(tick(&messages[1])).await;
}

#[tokio::test]
async fn a_change_leaves_the_rest_and_a_run_publishes_now() {
    let (mut server, jobs) = start().await;
    let mut made = jobs.schedule(RARELY, json!({})).await;
    let expected = json!({
        "name": "jobs.tick", "cron": RARELY, "timezone": "UTC", "topic": "jobs", "payload": 1,
        "headers": {}, "paused": false, "nextRunAt": null,
    });
    assert!(text(&made["nextRunAt"].take()).ends_with("-02-29T00:00:00Z"));
    assert_eq!(made, expected);
    assert_no_topic(jobs.tenant.get(&jobs.path()).await);

    let moved = jobs
        .change_schedule(json!({"timezone": "asia/tokyo"}))
        .await;
    assert_eq!(moved["timezone"], "Asia/Tokyo");
    assert!(text(&moved["nextRunAt"]).ends_with("-02-28T15:00:00Z"));
    let keyed = json!({"payload": null, "partitionKey": "k", "headers": {"a": "b"}});
    assert_has(&jobs.change_schedule(keyed.clone()).await, keyed);
    let bytes = json!({"payload": "MTI=", "encoding": "base64", "headers": {}, "paused": true});
    jobs.change_schedule(bytes.clone()).await;
    let paused = jobs.change_schedule(json!({"partitionKey": ""})).await;
    assert_has(&paused, bytes);
    let fields = "name cron timezone topic payload encoding headers paused";
    assert_fields(&paused, fields);

    server.kill().await;
    server.start_again().await;
    assert_eq!(jobs.tenant.get(SCHEDULE).await.expect(200), paused);
    let receipt = jobs.tenant.post(RUN, json!({})).await.expect(200);
    let message = jobs.await_one().await;
    let sent = json!({"payload": "MTI=", "encoding": "base64"});
    assert_has(&message, merged(receipt, sent));
    assert_recent(&jobs.tenant.get(SCHEDULE).await.expect(200)["lastRunAt"]);
    let with_payload = jobs.tenant.post(RUN, json!({"payload": 2})).await;
    assert_refused(with_payload, 400, "payload");

    jobs.tenant.delete(SCHEDULE).await.expect(204);
    for reply in [
        jobs.tenant.get(SCHEDULE).await,
        jobs.tenant.delete(SCHEDULE).await,
        jobs.tenant.post(RUN, json!({})).await,
    ] {
        assert_eq!(reply.expect(404)["code"], "not_found");
    }
}

#[tokio::test]
async fn setting_a_period_again_keeps_its_tick_and_a_new_line_takes_effect_at_once() {
    let (_server, jobs) = start().await;
    let made = jobs.schedule("@every 1h", json!({})).await;
    let second = time(&made["nextRunAt"]) - Duration::from_secs(3599);
    until("the next second", async || SystemTime::now() > second).await;
    assert_eq!(jobs.schedule("@every 1h", json!({})).await, made);
    jobs.change_schedule(json!({"cron": "@every 1s"})).await;
    jobs.await_one().await;
}

#[tokio::test]
async fn bad_settings_are_refused_by_name_and_change_nothing() {
    let (_server, jobs) = start().await;
    let valid = json!({"cron": RARELY, "topic": "jobs", "payload": 1});
    for field in ["cron", "topic", "payload"] {
        let mut partial = valid.clone();
        partial.as_object_mut().unwrap().remove(field);
        assert_refused(jobs.tenant.put(SCHEDULE, partial).await, 400, field);
    }
    let misnamed = jobs.tenant.put(&format!("{LIST}/a..b"), valid).await;
    assert_refused(misnamed, 400, "schedule name");
    assert_eq!(jobs.tenant.get(LIST).await.expect(200)["total"], 0);

    let before = jobs.schedule(RARELY, json!({})).await;
    for (settings, status, cause) in [
        (json!({"cron": "0 0 30 2 *"}), 400, "never fires"),
        (json!({"cron": "* * *"}), 400, "five fields"),
        (json!({"cron": UNUSUAL_TEXT}), 400, "cron"),
        (json!({"cron": "@every 10ms"}), 400, "whole seconds"),
        (json!({"timezone": "Mars/Olympus"}), 400, "Mars/Olympus"),
        (json!({"timezone": UNUSUAL_TEXT}), 400, "timezone"),
        (json!({"timeZone": "UTC"}), 400, "timeZone"),
        (json!({"topic": "a b"}), 400, "topic"),
        (json!({"encoding": "text"}), 400, "encoding"),
        (json!({"payload": "!", "encoding": "base64"}), 400, "base64"),
        (json!({"payload": "x".repeat(65_535)}), 413, "65536"),
        (json!({"headers": {"a": "x".repeat(8192)}}), 413, "8192"),
        (json!({"headers": {"Nats-Msg-Id": "1"}}), 400, "reserved"),
        (
            json!({"headers": {"Buslane-Schedule": "1"}}),
            400,
            "reserved",
        ),
        (
            json!({"partitionKey": "k".repeat(1025)}),
            400,
            "partitionKey",
        ),
    ] {
        let reply = jobs
            .tenant
            .put(SCHEDULE, merged(json!({"paused": true}), settings));
        assert_refused(reply.await, status, cause);
    }
    assert_eq!(jobs.tenant.get(SCHEDULE).await.expect(200), before);
}

#[tokio::test]
async fn a_prefix_covers_the_name_and_the_topic() {
    let (_server, jobs) = start().await;
    let owner = &jobs.tenant.0;
    let put = async |caller: &Client, name: &str, topic: &str| {
        let body = json!({"cron": RARELY, "topic": topic, "payload": 1});
        caller.put(&format!("{LIST}/{name}"), body).await
    };
    for (name, topic) in [("my.a", "other"), ("other", "my.x"), ("my.c", "my.x")] {
        put(owner, name, topic).await.expect(200);
    }
    let minted = owner.post("/v1/token", json!({"prefix": "my."})).await;
    let customer = &owner.with_token(text(&minted.expect(200)["token"]));
    put(customer, "my.b", "my.x").await.expect(200);
    for (name, topic) in [("my.a", "my.x"), ("new", "my.x"), ("my.b", "other")] {
        put(customer, name, topic).await.expect(403);
    }
    let hidden = format!("{LIST}/my.a");
    customer.get(&hidden).await.expect(403);
    customer.delete(&hidden).await.expect(403);
    (customer.post(&format!("{hidden}/run"), json!({})).await).expect(403);

    for (caller, query, names, total) in [
        (owner, "", json!(["my.a", "my.b", "my.c", "other"]), 4),
        (owner, "offset=1&limit=2", json!(["my.b", "my.c"]), 4),
        (customer, "limit=1", json!(["my.b"]), 2),
        (customer, "offset=1", json!(["my.c"]), 2),
    ] {
        let page = caller.get(&format!("{LIST}?{query}")).await.expect(200);
        assert_eq!(column(&page["schedules"], "name"), names);
        assert_eq!(page["total"], total);
    }
}

#[tokio::test]
async fn quotas_bound_schedules_and_a_refused_tick_says_why() {
    let quotas = "[quotas]\nschedules = 1\ntopics = 1\ndisk_bytes = '100KiB'";
    // On a shared cluster, instances with other quotas would publish some of the ticks.
    let server = Server::builder().embedded().config(quotas).start().await;
    let jobs = Topic::of(server.tenant());
    let other = jobs.named("other");
    let says =
        |cause: &'static str| move |shown: &Value| shown["lastError"].to_string().contains(cause);
    other.publish(1).await;
    jobs.schedule(EVERY_SECOND, json!({})).await;
    let refused = jobs.await_schedule("a refusal", says("1 topics")).await;
    assert_eq!(refused.get("lastRunAt"), None);
    assert_refused(jobs.tenant.post(RUN, json!({})).await, 429, "1 topics");

    let (more, body) = (
        format!("{LIST}/more"),
        json!({"cron": RARELY, "topic": "jobs", "payload": 1}),
    );
    let second = jobs.tenant.put(&more, body.clone()).await;
    assert_refused(second, 429, "1 schedules");
    let usage = jobs.tenant.0.get("/v1/usage").await.expect(200);
    assert_eq!(
        [&usage["usage"]["schedules"], &usage["limits"]["schedules"]],
        [1, 1]
    );

    other.remove().await;
    let recovered = |shown: &Value| shown.get("lastError").is_none();
    assert_recent(&jobs.await_schedule("a tick", recovered).await["lastRunAt"]);
    jobs.set(json!({"maxBytes": 1})).await;
    jobs.await_schedule("a full topic", says("maxBytes")).await;
    jobs.change_schedule(json!({"payload": "x".repeat(60_000)}))
        .await;
    jobs.await_schedule("a full org", says("disk_bytes")).await;

    jobs.tenant.delete(SCHEDULE).await.expect(204);
    jobs.tenant.put(&more, body).await.expect(200);
}

/// Waits until several ticks of every second have passed, and returns the time by then.
async fn miss_ticks() -> SystemTime {
    let end = SystemTime::now() + Duration::from_millis(3500);
    until("some ticks to pass", async || SystemTime::now() > end).await;
    end
}

#[tokio::test]
async fn ticks_that_pass_in_downtime_or_a_pause_are_not_made_up() {
    let second = Duration::from_secs(1);
    let (mut server, jobs) = start().await;
    jobs.set(json!({"dedupWindowMs": 0})).await;
    jobs.schedule(EVERY_SECOND, json!({})).await;
    jobs.await_tick_after(SystemTime::now()).await;
    server.kill().await;
    let (stopped, restarted) = (SystemTime::now(), miss_ticks().await);
    server.start_again().await;
    let ticks = jobs.await_tick_after(restarted).await;
    // A cluster is shared with other tests' instances, which go on publishing.
    let missed = stopped..restarted - second;
    assert!(on_cluster() || !ticks.iter().any(|tick| missed.contains(tick)));

    jobs.change_schedule(json!({"paused": true})).await;
    let paused = SystemTime::now()..miss_ticks().await;
    jobs.change_schedule(json!({"paused": false})).await;
    let ticks = jobs.await_tick_after(paused.end).await;
    assert!(!ticks.iter().any(|tick| paused.contains(tick)));
}

#[tokio::test]
async fn two_instances_publish_each_tick_once_and_either_goes_on_alone() {
    let (server, here) = start().await;
    let mut sibling = server.sibling().await;
    let there = here.via(&sibling);
    here.set(json!({"dedupWindowMs": 100})).await;
    there.schedule(EVERY_SECOND, json!({})).await;
    // Each change starts the schedule's job, on whichever instance, beside any that is running.
    until("three ticks", async || {
        let change = json!({"paused": false});
        tokio::join!(
            here.change_schedule(change.clone()),
            there.change_schedule(change)
        );
        here.history().await.len() >= 3
    })
    .await;
    sibling.kill().await;
    let ticks = here.await_tick_after(SystemTime::now()).await;
    assert!(ticks.len() > 3);
}
