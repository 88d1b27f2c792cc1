//! Workflow runs on a stand-in OpenWOP host.

use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex};

use super::stand_in_host::{Fault, StandInHost, discovery, refusal};
use super::*;

fn payloads(runs: &[Value]) -> Vec<u64> {
    let numbers = runs.iter().map(|run| run["payload"].as_u64().unwrap());
    let mut numbers: Vec<_> = numbers.collect();
    numbers.sort_unstable();
    numbers
}

#[tokio::test]
async fn a_run_gets_the_trigger_data_on_the_route_of_the_hosts_version() {
    let (server, _) = start().await;
    for major in [1, 2] {
        let (owner, host) = (
            Owner(server.tenant()),
            StandInHost::start(major, |_| Fault::None),
        );
        let made = owner.trigger(host.workflow(), json!({})).await;
        let shown = json!({"kind": "openwop", "url": host.target.url, "workflowId": "flow"});
        assert_eq!((&made["target"], made.get("secret")), (&shown, None));
        let message = json!({"topic": "jobs", "payload": null, "headers": {"a": "b"}});
        let id = &owner.settle("publish", message).await.expect(200)["messageId"];
        owner.await_drained().await;
        let inputs = json!({"payload": null, "messageId": id, "headers": {"a": "b"}});
        assert_eq!(host.runs(), [inputs]);
    }
}

/// A fifth of the calls fail, half of those after the run has started. From the 600th on they wait.
fn faulty_host(gate: &Gate) -> StandInHost {
    let (random, gate) = (Mutex::new(fastrand::Rng::with_seed(5)), gate.clone());
    StandInHost::start(2, move |call| match random.lock().unwrap().u8(..30) {
        0 => Fault::Before(Answer::status(503)),
        1 => Fault::Before(Answer::status(408)),
        2 => Fault::Before(refusal(409, "idempotency_in_flight")),
        3..6 => Fault::LostAnswer,
        _ if call.index >= 600 => Fault::Held(gate.clone()),
        _ => Fault::None,
    })
}

#[tokio::test]
async fn each_message_gets_exactly_one_run_through_failures_and_a_kill() {
    let ((mut server, owner), gate) = (start().await, Gate::default());
    let host = faulty_host(&gate);
    owner.trigger(host.workflow(), json!({})).await;
    owner.change_group(json!({"leaseMs": 2000})).await;
    owner.publish(0..1000).await;
    host.target.await_calls(608).await;
    server.kill().await;
    gate.open();
    server.start_again().await;
    owner.await_drained().await;

    assert_eq!(payloads(&host.runs()), Vec::from_iter(0..1000));
    assert!(host.attempts().len() > 1150);
    assert_eq!(
        host.target.count() - host.attempts().len(),
        1,
        "discoveries"
    );
    assert!(owner.dead_letters().await.is_empty());
}

#[tokio::test]
async fn manual_runs_are_started_once_each_through_failures_and_a_kill() {
    let ((mut server, owner), gate) = (start().await, Gate::default());
    let host = faulty_host(&gate);
    let settings = json!({"settle": "manual", "concurrency": 1000});
    owner.trigger(host.workflow(), settings).await;
    let group = json!({"leaseMs": 5000, "maxDeliveries": 0});
    owner.change_group(group).await;
    owner.publish(0..600).await;
    host.target.await_calls(608).await;
    server.kill().await;
    gate.open();
    server.start_again().await;

    let runs = host.await_runs(600).await;
    let handles: Vec<_> = runs.iter().map(|run| &run["messageId"]).collect();
    for handles in handles.chunks(100) {
        let acks = owner.settle("ack-batch", json!({"deliveryTokens": handles}));
        let results = acks.await.expect(200)["results"].take();
        assert_eq!(results, json!(vec![json!({"ok": true}); 100]));
    }
    owner.await_drained().await;
    assert_eq!(payloads(&host.runs()), Vec::from_iter(0..600));
}

#[tokio::test]
async fn a_final_answer_dead_letters_and_any_other_is_retried_under_the_same_key() {
    /// The answer to every attempt, how many attempts are made, and the dead letter's reason.
    const TABLE: [(u16, &str, usize, &str); 11] = [
        (400, "validation_error", 1, "http_400"),
        (404, "not_found", 1, "http_404"),
        (413, "too_large", 1, "http_413"),
        (422, "unprocessable", 1, "http_422"),
        (409, "idempotency_key_mismatch", 1, ""),
        (409, "idempotency_key_replay_mismatch", 1, ""),
        (409, "idempotency_key_conflict", 5, ""),
        (409, "idempotency_in_flight", 6, "max_deliveries"),
        (408, "timeout", 6, "max_deliveries"),
        (429, "rate_limited", 6, "max_deliveries"),
        (500, "internal", 6, "max_deliveries"),
    ];
    let row_of = |call: &Call| call.json["inputs"]["payload"].as_u64().unwrap() as usize;
    let (_server, owner) = start().await;
    let host = StandInHost::start(1, move |call| {
        let (status, code, ..) = TABLE[row_of(call)];
        Fault::Before(refusal(status, code))
    });
    owner.trigger(host.workflow(), json!({})).await;
    owner.change_group(json!({"maxDeliveries": 6})).await;
    owner.publish(0..TABLE.len() as u64).await;
    owner.await_drained().await;

    let (attempts, letters) = (host.attempts(), owner.dead_letters().await);
    for (row, (_, code, count, reason)) in TABLE.into_iter().enumerate() {
        let made: Vec<_> = attempts.iter().filter(|call| row_of(call) == row).collect();
        let distinct = made
            .iter()
            .map(|call| (call.header("idempotency-key"), &call.body));
        assert_eq!(
            (made.len(), BTreeSet::from_iter(distinct).len()),
            (count, 1),
            "{code}"
        );
        let letter = letters.iter().find(|letter| letter["payload"] == row);
        let expected = if reason.is_empty() { code } else { reason };
        assert_eq!(letter.unwrap()["deadLetter"]["reason"], expected);
    }
}

#[tokio::test]
async fn a_misconfigured_trigger_keeps_its_messages_and_says_why() {
    let (_server, owner) = start().await;
    let statuses = Mutex::new(vec![403, 406, 426]);
    let host = StandInHost::start(2, move |_| match statuses.lock().unwrap().pop() {
        Some(status) => Fault::Before(refusal(status, "no")),
        None => Fault::None,
    });
    let wrong = merged(host.workflow(), json!({"apiKey": "wrong"}));
    owner.trigger(wrong, json!({})).await;
    owner.change_group(json!({"maxDeliveries": 1})).await;
    owner.publish(0..3).await;
    until("the key to be blamed", async || {
        let trigger = owner.await_state("blocked").await;
        assert!(!trigger.to_string().contains("own words"));
        trigger["lastError"].to_string().contains("401")
    })
    .await;

    owner.change(json!({"target": host.workflow()})).await;
    owner.await_drained().await;
    assert_eq!(payloads(&host.runs()), [0, 1, 2]);
    assert!(owner.dead_letters().await.is_empty());
    owner.await_state("active").await;
}

#[tokio::test]
async fn a_manual_runs_ack_nack_and_dead_letter_each_take_effect() {
    let (mut server, owner) = start().await;
    let host = StandInHost::start(2, |_| Fault::None);
    owner
        .trigger(host.workflow(), json!({"settle": "manual"}))
        .await;
    owner.change_group(json!({"leaseMs": 600_000})).await;
    owner.publish(0..3).await;
    let runs = host.await_runs(3).await;
    let [acked, nacked, dead] = [0, 1, 2].map(|index| &runs[index]["messageId"]);
    server.restart().await;
    assert_eq!(owner.unsettled().await, [0, 3]);
    let stranger = Owner(server.tenant());
    stranger.settle_token("nack", nacked).await.expect(404);

    let lease = owner.settle_token("extend", acked).await.expect(200);
    assert_eq!(&lease["deliveryToken"], acked);
    owner.settle_token("ack", acked).await.expect(200);
    owner.settle_token("dead-letter", acked).await.expect(410);
    let give_up = json!({"deliveryToken": dead, "reason": "cannot be done"});
    let answer = owner.settle("dead-letter", give_up).await.expect(200);
    assert_eq!(answer["topic"], "jobs.dlq");
    let nacked_at = std::time::Instant::now();
    let later = json!({"deliveryToken": nacked, "delayMs": 300});
    owner.settle("nack", later).await.expect(200);

    let next = &host.await_runs(4).await[3];
    assert!(nacked_at.elapsed() >= Duration::from_millis(300));
    assert_eq!(next["payload"], runs[1]["payload"]);
    assert_ne!(&next["messageId"], nacked);
    owner.settle_token("nack", nacked).await.expect(200);
    owner.settle_token("ack", nacked).await.expect(410);
    assert_eq!(owner.unsettled().await, [0, 1]);
    owner
        .settle_token("ack", &next["messageId"])
        .await
        .expect(200);

    owner.await_drained().await;
    assert_eq!(host.runs().len(), 4);
    let letters = owner.dead_letters().await;
    assert!(letters.len() == 1 && letters[0]["payload"] == runs[2]["payload"]);
    assert_eq!(letters[0]["deadLetter"]["reason"], "cannot be done");
}

#[tokio::test]
async fn a_run_whose_start_seemed_to_fail_still_settles_its_message() {
    let (_server, owner) = start().await;
    let host = StandInHost::start(1, |_| Fault::LostAnswer);
    let settings = json!({"settle": "manual", "backoffMs": 3_600_000});
    owner.trigger(host.workflow(), settings).await;
    owner.publish(0..3).await;
    let runs = host.await_runs(3).await;
    until("the retries to wait", async || {
        owner.unsettled().await == [3, 0]
    })
    .await;

    let [acked, dead, nacked] = [0, 1, 2].map(|index| &runs[index]["messageId"]);
    owner.settle_token("extend", acked).await.expect(200);
    owner.settle_token("ack", acked).await.expect(200);
    owner.settle_token("dead-letter", dead).await.expect(200);
    owner.settle_token("nack", nacked).await.expect(200);
    until("one message to be left", async || {
        owner.unsettled().await == [1, 0]
    })
    .await;
    assert_eq!(owner.dead_letters().await.len(), 1);
}

#[tokio::test]
async fn a_slow_run_keeps_its_handle_across_leases() {
    let (_server, owner) = start().await;
    let host = StandInHost::start(2, |_| Fault::None);
    owner
        .trigger(host.workflow(), json!({"settle": "manual"}))
        .await;
    let group = json!({"leaseMs": 200, "maxDeliveries": 0});
    owner.change_group(group).await;
    owner.publish(0..1).await;
    until("two more leases", async || host.attempts().len() >= 3).await;
    let handle = &host.runs()[0]["messageId"];
    owner.settle_token("ack", handle).await.expect(200);
    owner.await_drained().await;
    assert_eq!(host.runs().len(), 1);
}

const PAGE: &str = "<!doctype html><title>Welcome</title>";

fn created() -> Answer {
    Answer::new(201, json!({"runId": "r", "status": "pending"}).to_string())
}

#[tokio::test]
async fn an_answer_that_is_not_the_hosts_own_settles_nothing() {
    const ANSWERS: [(u16, &str); 9] = [
        (400, PAGE),
        (200, PAGE),
        (200, r#"{"ok":true}"#),
        (201, PAGE),
        (201, r#"{"runId":null}"#),
        (204, ""),
        (404, "404 page not found"),
        (404, r#"{"error":"Not Found","message":"no route"}"#),
        (404, ""),
    ];
    let (server, _) = start().await;
    let check = async |(status, body): (u16, &'static str)| {
        let (owner, major) = (Owner(server.tenant()), Arc::new(AtomicU8::new(0)));
        let served = major.clone();
        let target = Target::answering(move |call| {
            match (served.load(Ordering::SeqCst), call.route.as_str()) {
                (2, "GET /.well-known/openwop") => discovery(2),
                (2, "POST /runs") => created(),
                _ => Answer::new(status, body),
            }
        });
        let host = json!({"kind": "openwop", "url": target.url, "apiKey": "k", "workflowId": "w"});
        owner.trigger(host, json!({})).await;
        owner.change_group(json!({"maxDeliveries": 0})).await;
        owner.publish(0..1).await;
        let error = owner.await_state("failing").await["lastError"].to_string();
        assert!(error.contains(&format!("answered {status}")), "{error}");

        major.store(2, Ordering::SeqCst);
        owner.await_drained().await;
        assert_eq!(target.calls().pop().unwrap().route, "POST /runs", "{body}");
        assert!(owner.dead_letters().await.is_empty(), "{status} {body}");
    };
    futures_util::future::join_all(ANSWERS.map(check)).await;
}

#[tokio::test]
async fn a_host_that_changes_its_version_costs_no_message_a_delivery() {
    /// The version before and after, and the answer on the route that is gone.
    const CHANGES: [(u8, u8, u16); 8] = [
        (1, 2, 400),
        (1, 2, 404),
        (1, 2, 410),
        (1, 2, 426),
        (1, 2, 308),
        (1, 2, 200),
        (2, 1, 404),
        (2, 1, 406),
    ];
    let (server, _) = start().await;
    let check = async |(before, after, status): (u8, u8, u16)| {
        let (owner, major) = (Owner(server.tenant()), Arc::new(AtomicU8::new(before)));
        let (served, runs) = (major.clone(), Arc::new(Mutex::new(Vec::new())));
        let started = runs.clone();
        let target = Target::answering(move |call| {
            match (served.load(Ordering::SeqCst), call.route.as_str()) {
                (major, "GET /.well-known/openwop") => discovery(major),
                (1, "POST /v1/runs") | (2, "POST /runs") => {
                    started.lock().unwrap().push(call.json["inputs"].clone());
                    created()
                }
                _ if status == 200 => Answer::new(200, PAGE),
                _ if status == 400 => refusal(400, "protocol_version_unsupported"),
                _ => refusal(status, "not_found"),
            }
        });
        let host = json!({"kind": "openwop", "url": target.url, "apiKey": "k", "workflowId": "w"});
        owner.trigger(host, json!({})).await;
        owner.change_group(json!({"maxDeliveries": 1})).await;
        owner.publish(0..1).await;
        owner.await_drained().await;

        major.store(after, Ordering::SeqCst);
        owner.publish(1..11).await;
        owner.await_drained().await;
        assert!(owner.dead_letters().await.is_empty(), "{status}");
        assert_eq!(payloads(&runs.lock().unwrap()), Vec::from_iter(0..11));
    };
    futures_util::future::join_all(CHANGES.map(check)).await;
}
