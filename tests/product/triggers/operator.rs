//! What the operator sees of triggers, and does to them.

use super::*;

#[tokio::test]
async fn a_failing_trigger_is_logged_and_listed() {
    let ((server, owner), target) = (start().await, Target::answering(|_| Answer::status(503)));
    owner.trigger(target.webhook(), json!({})).await;
    owner.change_group(json!({"maxDeliveries": 0})).await;
    owner.publish(0..20).await;
    owner.await_state("failing").await;
    let shown = server
        .operator()
        .get(&format!("/v1/operator/orgs/{}", owner.org))
        .await
        .expect(200);
    assert_eq!(shown["failing"], 1);
    assert_eq!(
        shown["failures"],
        json!([{"kind": "trigger", "name": "run"}])
    );
    let is_logged =
        |line: &str| line.contains("INFO") && line.contains(&owner.org) && line.contains("fail");
    until("the log to say so", async || {
        server.log().lines().any(is_logged)
    })
    .await;
}

#[tokio::test]
async fn a_suspended_orgs_trigger_and_timers_rest_and_then_catch_up() {
    let (server, owner) = start().await;
    let (target, others) = (Target::accepting(), Target::accepting());
    let other = Owner(server.tenant());
    let publish_later = async |owner: &Owner, delay: u64| {
        let message = json!({"topic": "jobs", "payload": delay, "delayMs": delay});
        owner.settle("publish", message).await.expect(200);
    };
    owner.trigger(target.webhook(), json!({})).await;
    other.trigger(others.webhook(), json!({})).await;
    publish_later(&owner, 3000).await;
    server.set_suspended(&owner.org, true).await;
    let before = target.count();

    // The other org's message falls due later, so it is the test's clock.
    publish_later(&other, 4000).await;
    others.await_calls(1).await;
    assert_eq!(target.count(), before);
    server.set_suspended(&owner.org, false).await;
    assert_eq!(numbers(&target.await_calls(1).await), [3000]);
}

#[tokio::test]
async fn a_reload_withdraws_and_grants_a_target() {
    const ALLOWING: &str = "allow_target = ['127.0.0.1/32']";
    let (server, target) = (
        Server::builder().config(ALLOWING).start().await,
        Target::accepting(),
    );
    let owner = Owner(server.tenant());
    owner.trigger(target.webhook(), json!({})).await;
    owner.publish(0..1).await;
    owner.await_drained().await;

    server.write_config("");
    assert_eq!(
        server.reload().await.expect(200),
        json!({"needsRestart": []})
    );
    owner.publish(1..2).await;
    owner.await_state("blocked").await;
    assert_eq!(target.count(), 1);
    server.write_config(ALLOWING);
    server.reload().await.expect(200);
    assert_eq!(numbers(&target.await_calls(2).await), [0, 1]);
}
