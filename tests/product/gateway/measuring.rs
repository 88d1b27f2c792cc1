//! No pattern of requests makes the server measure an org for each of them.

use futures_util::future::join_all;

use super::telemetry::scrape;
use super::*;

async fn measurements(server: &Server) -> f64 {
    scrape(server).await["quota_measurements_total"]
}

#[tokio::test]
async fn an_org_that_sits_at_its_limits_is_not_measured_for_each_refusal() {
    let (server, owner) = start("disk_bytes = 1000\nstreams = 1").await;
    make_stream(&owner, "app", "file").await.expect(201);
    let before = measurements(&server).await;
    for _ in 0..100 {
        assert_over(send(&owner, "app", 2000).await, "disk_bytes");
        assert_over(make_stream(&owner, "more", "file").await, "streams");
    }
    let measured = measurements(&server).await - before;
    assert!(measured < 50.0, "{measured} measurements for 200 refusals");
}

#[tokio::test]
async fn creating_memory_streams_does_not_measure_the_org_for_each() {
    let (server, owner) = start("").await;
    for number in 0..40 {
        (make_stream(&owner, &format!("s{number}"), "memory").await).expect(201);
    }
    let measured = measurements(&server).await;
    assert!(measured < 20.0, "{measured} measurements for 40 streams");
}

#[tokio::test]
async fn dead_letters_of_a_full_org_do_not_each_measure_it() {
    let (server, owner) = start("disk_bytes = '64KiB'").await;
    let messages = vec![json!({"payload": "x".repeat(500)}); 100];
    let batch = json!({"topic": "jobs", "messages": messages});
    (owner.post("/v1/queue/publish-batch", batch).await).expect(200);
    let group = json!({"leaseMs": 3_600_000});
    (owner.put("/v1/queue/topic/jobs/group/default", group).await).expect(200);
    let before = measurements(&server).await;
    for _ in 0..100 {
        let delivery = json!({"deliveryToken": lease(&owner, "jobs").await});
        (owner.post("/v1/queue/dead-letter", delivery).await).expect(200);
    }
    let measured = measurements(&server).await - before;
    assert!(used(&owner, "disk_bytes").await > 64 * 1024);
    assert!(
        measured < 40.0,
        "{measured} measurements for 100 dead letters"
    );
}

#[tokio::test]
async fn requests_for_usage_that_wait_together_share_a_measurement() {
    let (server, owner) = start("").await;
    join_all((0..100).map(|_| usage(&owner))).await;
    let measured = measurements(&server).await;
    assert!((1.0..100.0).contains(&measured), "{measured}");
}
