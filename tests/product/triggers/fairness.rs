//! One org's failing targets do not affect another org.

use super::*;

#[tokio::test]
async fn dead_and_hanging_targets_of_one_org_delay_no_other() {
    let (server, owner) = start().await;
    let hanging = Target::behind(&Gate::default());
    let dead = Target::down(|_| async { Answer::status(200) });
    let settings = json!({"concurrency": 300, "timeoutMs": 3_600_000});
    owner.trigger(hanging.webhook(), settings).await;
    owner.change_group(json!({"leaseMs": 600_000})).await;
    let second = json!({"topic": "jobs", "target": dead.webhook()});
    let path = "/v1/queue/trigger/dead";
    owner.put(path, second).await.expect(200);
    owner.publish(0..1000).await;
    // One org's share depends on the limit on open files, and is never less than this.
    hanging.await_calls(8).await;

    // Those calls never end, so the other org cannot be waiting for them.
    let (other, target) = (Owner(server.tenant()), Target::accepting());
    other.trigger(target.webhook(), json!({})).await;
    other.publish(0..100).await;
    other.await_drained().await;
    assert_one_id_each(&target.calls(), 0..100);
    assert_eq!(hanging.most_open(), hanging.count());
}

#[tokio::test]
async fn an_org_has_at_most_a_thousand_triggers_and_the_idle_ones_hold_up_nothing() {
    let ((_server, owner), target) = (start().await, Target::accepting());
    // Through one group, since each group would be a Raft group on a cluster.
    let idle = json!({"topic": "idle", "consumerGroup": "all", "target": target.webhook()});
    for index in 0..999 {
        let path = format!("/v1/queue/trigger/idle{index}");
        owner.put(&path, idle.clone()).await.expect(200);
    }
    owner.trigger(target.webhook(), json!({})).await;
    let one_more = owner.put("/v1/queue/trigger/more", idle).await;
    assert_refused(one_more, 429, "1000 triggers");
    owner.change(json!({"concurrency": 2})).await;
    owner.publish(0..10).await;
    owner.await_drained().await;
    assert_one_id_each(&target.calls(), 0..10);
}
