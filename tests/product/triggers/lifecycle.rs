//! Stopping, resuming on a backlog, and outages of the target and of the bus.

use super::*;

#[tokio::test]
async fn sigterm_with_a_backlog_counts_no_failure() {
    let ((mut server, owner), gate) = (start().await, Gate::default());
    let target = Target::behind(&gate);
    owner.trigger(target.webhook(), json!({})).await;
    owner
        .change_group(json!({"maxDeliveries": 1, "leaseMs": 600_000}))
        .await;
    owner.publish(0..200).await;
    target.await_calls(8).await;
    server.terminate().await;
    assert_eq!(target.count(), 8);

    gate.open();
    server.start_again().await;
    owner.await_drained().await;
    assert!(owner.dead_letters().await.is_empty());
    assert_eq!(target.count(), 208);
    assert_one_id_each(&target.calls(), 0..200);
}

#[tokio::test]
async fn a_call_that_ends_during_shutdown_is_acked_or_given_back_uncounted() {
    let ((mut server, owner), gate) = (start().await, Gate::default());
    let held = gate.clone();
    let target = Target::start(move |call| {
        let held = held.clone();
        async move {
            held.pass().await;
            Answer::status(if call.index == 0 { 503 } else { 200 })
        }
    });
    owner.trigger(target.webhook(), json!({})).await;
    owner
        .change_group(json!({"maxDeliveries": 1, "leaseMs": 600_000}))
        .await;
    owner.publish(0..4).await;
    let first = target.await_calls(4).await[0].number();
    server.process.signal(Signal::TERM);
    until("shutdown", async || {
        server.ops_get("/readyz").await.status == 503
    })
    .await;
    gate.open();
    assert!(server.process.exit().await.success());

    server.start_again().await;
    owner.await_drained().await;
    assert!(owner.dead_letters().await.is_empty());
    assert_eq!(numbers(&target.calls()[4..]), [first]);
}

#[tokio::test]
async fn deliveries_resume_unaided_after_the_target_was_down() {
    let (_server, owner) = start().await;
    let mut target = Target::down(|_| async { Answer::status(200) });
    owner
        .trigger(target.webhook(), json!({"backoffMs": 100}))
        .await;
    owner.publish(0..200).await;
    let trigger = owner.await_state("failing").await;
    assert_eq!(trigger["lastError"], "cannot connect: connection refused");
    // The time of an error that repeats is renewed every ten seconds.
    until("a long outage", async || {
        owner.get(TRIGGER).await.json["lastErrorAt"] != trigger["lastErrorAt"]
    })
    .await;

    target.serve();
    owner.await_drained().await;
    assert_eq!(numbers(&target.calls()), Vec::from_iter(0..200));
    owner.await_state("active").await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_run_whose_ack_was_lost_with_the_bus_is_not_started_again() {
    let (mut nats, gate) = (NatsServer::start("").await, Gate::default());
    let server = allowing_loopback().on_bus(&nats.url, 1).start().await;
    let (owner, target) = (Owner(server.tenant()), Target::behind(&gate));
    owner.trigger(target.webhook(), json!({})).await;
    owner.change_group(json!({"leaseMs": 1000})).await;
    owner.publish(0..20).await;
    target.await_calls(8).await;
    nats.process.signal(Signal::TERM);
    nats.process.exit().await;
    let is_ready = async || server.ops_get("/readyz").await.status == 200;
    until("the outage", async || !is_ready().await).await;
    gate.open();

    nats.start_again().await;
    until("the bus", async || owner.get(GROUP).await.status == 200).await;
    owner.await_drained().await;
    assert_eq!(numbers(&target.calls()), Vec::from_iter(0..20));
}

/// The memory that a process has written to, in KiB.
#[cfg(target_os = "linux")]
fn dirty_memory(process: &Process) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let line = status.lines().find(|line| line.starts_with("RssAnon:"));
    let size = line.unwrap().split_whitespace().nth(1);
    size.unwrap().parse().unwrap()
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn resuming_on_a_large_backlog_leaves_it_on_the_bus() {
    const BACKLOG: u64 = 100_000;
    const ANSWERED: usize = 2000;
    const PAYLOAD_BYTES: u64 = 400;
    let (mut server, owner) = start().await;
    let target = Target::start(|call| async move {
        if call.index >= ANSWERED {
            std::future::pending::<()>().await;
        }
        Answer::status(200)
    });
    let settings = json!({"paused": true, "timeoutMs": 600_000});
    owner.trigger(target.webhook(), settings).await;
    let payload = json!("x".repeat(PAYLOAD_BYTES as usize));
    for _ in 0..BACKLOG / 1000 {
        owner
            .publish_all(std::iter::repeat_n(payload.clone(), 1000))
            .await;
    }
    // Otherwise memory that the publishes freed would hide the growth.
    server.restart().await;
    let before = dirty_memory(&server.process);

    owner.change(json!({"paused": false})).await;
    for count in (8..=ANSWERED + 8).step_by(200) {
        target.await_calls(count).await;
    }
    let left = BACKLOG - ANSWERED as u64 - 8;
    assert_eq!(owner.unsettled().await, [left, 8]);
    let growth = dirty_memory(&server.process).saturating_sub(before);
    assert!(growth < BACKLOG * PAYLOAD_BYTES / 1024 / 3, "{growth} KiB");
}
