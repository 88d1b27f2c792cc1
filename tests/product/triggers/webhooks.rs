//! What a webhook is sent, and what each kind of answer does.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::stream;

use super::*;

fn signature(call: &Call, secret: &Value) -> String {
    let key = BASE64_STANDARD.decode(&secret.as_str().unwrap()["whsec_".len()..]);
    let (id, time) = (call.header("webhook-id"), call.header("webhook-timestamp"));
    let signed = [format!("{id}.{time}.").as_bytes(), &call.body].concat();
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key.unwrap()), &signed);
    format!("v1,{}", BASE64_STANDARD.encode(tag))
}

#[track_caller]
fn assert_signed(call: &Call, secret: &Value) {
    assert_eq!(call.header("webhook-signature"), signature(call, secret));
}

#[tokio::test]
async fn after_a_rotation_calls_carry_both_signatures_until_the_overlap_ends() {
    let ((mut server, owner), target) = (start().await, Target::accepting());
    let path = format!("{TRIGGER}/rotate-secret");
    let rotate = async |body: Value| owner.post(&path, body).await.expect(200)["secret"].take();
    let next_call = async || {
        let count = target.count();
        owner.publish(0..1).await;
        let call = target.await_calls(count + 1).await.remove(count);
        owner.await_drained().await;
        call
    };
    owner.post(&path, json!({})).await.expect(404);
    let first = owner.trigger(target.webhook(), json!({})).await["secret"].take();
    let too_long = owner.post(&path, json!({"overlapMs": u64::MAX})).await;
    assert_refused(too_long, 400, "overlapMs");
    assert_signed(&next_call().await, &first);

    let second = rotate(json!({})).await;
    let moved = json!({"kind": "webhook", "url": format!("{}/moved", target.url)});
    owner.change(json!({"target": moved})).await;
    server.restart().await;
    let call = next_call().await;
    let both = [&second, &first].map(|secret| signature(&call, secret));
    assert_ne!(both[0], both[1]);
    assert_eq!(call.header("webhook-signature"), both.join(" "));

    let third = rotate(json!({"overlapMs": 200})).await;
    let alone = eventually("the overlap to end", async || {
        Some(next_call().await).filter(|call| !call.header("webhook-signature").contains(' '))
    });
    assert_signed(&alone.await, &third);
    let fourth = rotate(json!({"overlapMs": 0})).await;
    assert_signed(&next_call().await, &fourth);

    let host = json!({"kind": "openwop", "url": target.url, "apiKey": "k", "workflowId": "w"});
    owner.change(json!({"target": host})).await;
    assert_refused(owner.post(&path, json!({})).await, 400, "only a webhook");
}

#[tokio::test]
async fn a_run_is_one_signed_post_of_the_message() {
    let ((_server, owner), target) = (start().await, Target::accepting());
    let url = format!("{}/in?key=a%20b#part", target.url);
    let hook = json!({"kind": "webhook", "url": url, "headers": {"Authorization": "Basic eA=="}});
    let made = owner.trigger(hook, json!({})).await;
    let payload = r#"{"z": 1e999, "a": "é"}"#;
    let body = format!(r#"{{"topic":"jobs","payload":{payload},"headers":{{"Host":"h"}}}}"#);
    let publish = owner.request(Method::POST, "/v1/queue/publish").body(body);
    Reply::of(publish).await.expect(200);

    let call = &target.await_calls(1).await[0];
    assert_eq!(call.route, "POST /in?key=a%20b");
    assert_eq!(call.header("host"), &target.url["http://".len()..]);
    assert_eq!(call.header("content-type"), "application/json");
    assert_eq!(call.header("authorization"), "Basic eA==");
    assert_signed(call, &made["secret"]);
    let (sent, stored) = (
        str::from_utf8(&call.body).unwrap(),
        format!("{TOPIC}/message"),
    );
    assert!(sent.contains(payload));
    assert!(owner.get(&stored).await.text.contains(&format!("[{sent}]")));
}

#[tokio::test]
async fn a_thousand_messages_give_exactly_a_thousand_runs() {
    let ((_server, owner), target) = (start().await, Target::accepting());
    owner.publish(0..500).await;
    owner.trigger(target.webhook(), json!({})).await;
    owner.publish(500..1000).await;
    owner.await_drained().await;
    assert_eq!(target.count(), 1000);
    assert_one_id_each(&target.calls(), 0..1000);
}

#[tokio::test]
async fn every_message_arrives_under_one_id_through_failures_and_a_kill() {
    let (mut server, owner) = start().await;
    let (accepted, gate) = (Arc::new(Mutex::new(Vec::new())), Gate::default());
    let (record, held) = (accepted.clone(), gate.clone());
    let random = Mutex::new(fastrand::Rng::with_seed(5));
    let target = Target::start(move |call| {
        let (fails, index, held) = (
            random.lock().unwrap().u8(..5) == 0,
            call.index,
            held.clone(),
        );
        if !fails {
            record.lock().unwrap().push(call);
        }
        async move {
            if index >= 600 {
                held.pass().await;
            }
            Answer::status(if fails { 500 } else { 204 })
        }
    });
    let made = owner.trigger(target.webhook(), json!({})).await;
    owner.change_group(json!({"leaseMs": 2000})).await;
    owner.publish(0..1000).await;
    target.await_calls(608).await;
    server.kill().await;
    gate.open();
    server.start_again().await;
    owner.await_drained().await;

    assert_one_id_each(&accepted.lock().unwrap(), 0..1000);
    assert_one_id_each(&target.calls(), 0..1000);
    assert!(target.count() > 1150);
    for call in target.calls() {
        assert_signed(&call, &made["secret"]);
    }
    assert!(owner.dead_letters().await.is_empty());
}

#[tokio::test]
async fn calls_that_outlast_their_lease_are_not_repeated_and_keep_to_the_concurrency() {
    let ((_server, owner), gate) = (start().await, Gate::default());
    let target = Target::behind(&gate);
    owner
        .trigger(target.webhook(), json!({"concurrency": 3}))
        .await;
    owner.change_group(json!({"leaseMs": 1000})).await;
    owner.publish(0..10).await;
    target.await_calls(3).await;
    // Only time can show that a lease is being extended.
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(owner.unsettled().await, [7, 3]);
    owner.change(json!({"concurrency": 5})).await;
    target.await_calls(5).await;
    gate.open();
    owner.await_drained().await;
    assert_eq!(numbers(&target.calls()), Vec::from_iter(0..10));
    assert_eq!(target.most_open(), 5);
}

#[tokio::test]
async fn retries_back_off_and_end_as_a_dead_letter_whose_redrive_is_a_new_run() {
    let (_server, owner) = start().await;
    let target = Target::answering(|call| match call.index {
        2 => Answer::status(429).header("retry-after", "2"),
        0..4 => Answer::new(400, "the target's own words"),
        _ => Answer::status(202),
    });
    owner
        .trigger(target.webhook(), json!({"backoffMs": 150}))
        .await;
    owner.change_group(json!({"maxDeliveries": 4})).await;
    owner.publish(0..1).await;
    let calls = target.await_calls(4).await;
    owner.await_drained().await;
    for (pair, least) in calls.windows(2).zip([150, 300, 2000]) {
        assert!(pair[1].at - pair[0].at >= Duration::from_millis(least));
    }
    assert_one_id_each(&calls, 0..1);
    let letter = &owner.dead_letters().await[0]["deadLetter"];
    assert_eq!(letter["reason"], "max_deliveries");
    assert_eq!(letter["deliveryCount"], 4);
    let last_error = owner.await_state("failing").await["lastError"].to_string();
    assert!(last_error.contains("answered 4") && !last_error.contains("words"));

    let redrive = owner.settle("redrive", json!({"topic": "jobs.dlq"})).await;
    assert_eq!(redrive.expect(200)["moved"], 1);
    let again = &target.await_calls(5).await[4];
    assert_eq!(again.json["messageId"], calls[0].json["messageId"]);
    assert_ne!(again.header("webhook-id"), calls[0].header("webhook-id"));
    owner.await_state("active").await;
}

#[tokio::test]
async fn a_message_that_keeps_failing_holds_up_no_other() {
    let (_server, owner) = start().await;
    let target =
        Target::answering(|call| Answer::status([500, 200][call.number().min(1) as usize]));
    let settings = json!({"concurrency": 1, "backoffMs": 3_600_000});
    owner.trigger(target.webhook(), settings).await;
    owner.publish(0..20).await;
    assert_eq!(
        numbers(&target.await_calls(20).await),
        Vec::from_iter(0..20)
    );
}

#[tokio::test]
async fn a_call_is_cut_off_at_its_timeout() {
    let ((_server, owner), target) = (start().await, Target::behind(&Gate::default()));
    owner
        .trigger(target.webhook(), json!({"timeoutMs": 100}))
        .await;
    owner.change_group(json!({"maxDeliveries": 2})).await;
    owner.publish(0..1).await;
    owner.await_drained().await;
    assert_eq!(owner.dead_letters().await.len(), 1);
    let trigger = owner.await_state("failing").await;
    assert!(trigger["lastError"].to_string().contains("100 ms"));
}

#[tokio::test]
async fn the_status_settles_a_call_whose_body_stalls_or_never_ends() {
    let (_server, owner) = start().await;
    let target = Target::answering(|call| {
        type Chunk = Result<&'static [u8], std::convert::Infallible>;
        let body = match call.number() {
            0 => axum::body::Body::from_stream(stream::pending::<Chunk>()),
            _ => axum::body::Body::from_stream(stream::repeat::<Chunk>(Ok(&[0; 4096]))),
        };
        Answer::new(200, body)
    });
    let settings = json!({"timeoutMs": 3_600_000});
    owner.trigger(target.webhook(), settings).await;
    owner.publish(0..2).await;
    owner.await_drained().await;
    assert_eq!(target.count(), 2);
}

#[tokio::test]
async fn a_manual_run_counts_towards_concurrency_until_it_settles() {
    let ((server, owner), target) = (start().await, Target::accepting());
    let settings = json!({"settle": "manual", "concurrency": 3});
    owner.trigger(target.webhook(), settings).await;
    owner.change_group(json!({"leaseMs": 600_000})).await;
    owner.publish(0..4).await;
    let calls = target.await_calls(3).await;
    assert_eq!(owner.unsettled().await, [1, 3]);
    let [acked, nacked, dead] = [0, 1, 2].map(|index| &calls[index].json["deliveryToken"]);
    let stranger = Owner(server.tenant());
    stranger.settle_token("ack", acked).await.expect(404);
    let bare = json!(acked.as_str().unwrap()["run_".len()..]);
    owner.settle_token("ack", &bare).await.expect(410);

    let lease = owner.settle_token("extend", acked).await.expect(200);
    for _ in 0..2 {
        let token = &lease["deliveryToken"];
        owner.settle_token("ack", token).await.expect(200);
        owner.settle_token("dead-letter", dead).await.expect(200);
        owner.settle_token("nack", nacked).await.expect(200);
    }
    let later = target.await_calls(5).await.split_off(3);
    assert_eq!(numbers(&later), [calls[1].number(), 3]);
    owner.settle_token("nack", nacked).await.expect(200);
    let tokens = [
        nacked,
        &later[0].json["deliveryToken"],
        &later[1].json["deliveryToken"],
    ];
    let batch = json!({"deliveryTokens": tokens});
    let results = &owner.settle("ack-batch", batch).await.expect(200)["results"];
    assert_eq!(results[0]["error"]["status"], 410);
    assert!(results[1]["ok"] == true && results[2]["ok"] == true);

    owner.await_drained().await;
    assert_eq!(target.count(), 5);
    assert_one_id_each(&target.calls(), 0..4);
    let letters = owner.dead_letters().await;
    assert!(letters.len() == 1 && letters[0]["payload"] == calls[2].number());
}

#[tokio::test]
async fn a_manual_run_that_never_settles_loses_its_lease_and_its_token() {
    let ((_server, owner), target) = (start().await, Target::accepting());
    let settings = json!({"settle": "manual", "concurrency": 1});
    owner.trigger(target.webhook(), settings).await;
    let group = json!({"leaseMs": 300, "maxDeliveries": 0});
    owner.change_group(group).await;
    owner.publish(0..1).await;
    let calls = target.await_calls(2).await;
    assert_one_id_each(&calls, 0..1);
    for verb in ["ack", "nack", "extend", "dead-letter"] {
        let late = owner.settle_token(verb, &calls[0].json["deliveryToken"]);
        let problem = late.await.expect(410);
        assert_eq!(problem["code"], "queue_delivery_token_expired");
    }
}

#[tokio::test]
async fn a_410_blocks_the_trigger_and_keeps_its_messages() {
    let ((_server, owner), is_gone) = (start().await, Arc::new(AtomicBool::new(true)));
    let answers_gone = is_gone.clone();
    let target = Target::answering(move |_| match answers_gone.load(Ordering::SeqCst) {
        true => Answer::status(410),
        false => Answer::status(200),
    });
    owner.trigger(target.webhook(), json!({})).await;
    owner.change_group(json!({"maxDeliveries": 1})).await;
    owner.publish(0..3).await;
    let trigger = owner.await_state("blocked").await;
    assert!(trigger["lastError"].to_string().contains("410"));
    target.await_calls(6).await;

    is_gone.store(false, Ordering::SeqCst);
    owner.await_drained().await;
    owner.await_state("active").await;
    assert_one_id_each(&target.calls(), 0..3);
    assert!(owner.dead_letters().await.is_empty());
}
