//! Listing, limiting and suspending orgs, on the ops port and the command line.

use super::*;

const ORGS: &str = "/v1/operator/orgs";

fn names(list: &Value) -> Vec<&str> {
    let orgs = list["orgs"].as_array().unwrap();
    orgs.iter()
        .map(|one| one["org"].as_str().unwrap())
        .collect()
}

#[tokio::test]
async fn the_list_finds_the_org_with_the_most_of_each_figure() {
    let server = Server::builder()
        .embedded()
        .args(["--metrics-orgs", "2"])
        .start()
        .await;
    let operator = server.operator();
    assert_eq!(
        operator.get(ORGS).await.expect(200),
        json!({"orgs": [], "total": 0})
    );
    let [large, volatile, behind, dying] =
        ["a", "a-b", "c", "d"].map(|org| server.tenant_named(org));
    make_stream(&large, "files", "file").await.expect(201);
    send(&large, "files", 100_000).await.expect(200);
    make_stream(&volatile, "cache", "memory").await.expect(201);
    send(&volatile, "cache", 1000).await.expect(200);
    for _ in 0..30 {
        publish(&behind, "jobs", &"x".repeat(500)).await.expect(200);
    }
    publish(&dying, "jobs", "x").await.expect(200);
    let giving_up = json!({"deliveryToken": lease(&dying, "jobs").await});
    dying
        .post("/v1/queue/dead-letter", giving_up)
        .await
        .expect(200);

    for (sort, first) in [
        ("disk", "a"),
        ("memory", "a-b"),
        ("backlog", "c"),
        ("dead", "d"),
    ] {
        let list = operator
            .get(&format!("{ORGS}?sort={sort}"))
            .await
            .expect(200);
        assert_eq!(
            (names(&list)[0], names(&list).len(), &list["total"]),
            (first, 4, &json!(4))
        );
    }
    let page = operator
        .get(&format!("{ORGS}?offset=1&limit=1"))
        .await
        .expect(200);
    assert_eq!(
        (names(&page), &page["orgs"][0]["backlog"]),
        (vec!["c"], &json!(30))
    );
    for tenant in [&large, &volatile, &behind, &dying] {
        let shown = operator
            .get(&format!("{ORGS}/{}", tenant.org))
            .await
            .expect(200);
        let own = tenant.get("/v1/usage").await.expect(200);
        assert_eq!(
            (&shown["usage"], &shown["limits"]),
            (&own["usage"], &own["limits"])
        );
    }
    let shown = operator.get(&format!("{ORGS}/a")).await.expect(200);
    assert_eq!(
        (&shown["largest"][0]["kind"], &shown["largest"][0]["name"]),
        (&json!("stream"), &json!("files"))
    );
    for query in [
        "sort=size",
        "limit=0",
        "limit=10001",
        "offset=-1",
        "sorts=disk",
    ] {
        operator.get(&format!("{ORGS}?{query}")).await.expect(400);
    }

    let mut command = buslane();
    command
        .current_dir(server.directory())
        .args(["org", "list", "--json"]);
    let mut command = Process::spawn(&mut command);
    assert!(command.exit().await.success());
    let printed: Value = serde_json::from_str(&command.stdout()).unwrap();
    assert_eq!(printed, operator.get(ORGS).await.expect(200));

    let metrics = eventually("the gauges of orgs", async || {
        Some(server.ops_get("/metrics").await.text).filter(|page| page.contains("buslane_org_"))
    });
    let metrics = metrics.await;
    assert!(
        metrics.contains("buslane_org_backlog_messages{org=\"c\"} 30"),
        "{metrics}"
    );
    assert_eq!(metrics.matches("buslane_org_disk_bytes{").count(), 2);
}

#[tokio::test]
async fn a_stored_quota_beats_the_file_on_every_instance_and_outlives_a_restart() {
    let (mut server, tenant) = start("topics = 2").await;
    let (sibling, other) = (server.sibling().await, server.tenant());
    let limit = async |client: &Client| {
        client.get("/v1/usage").await.expect(200)["limits"]["topics"].take()
    };
    let there = tenant.via(&sibling);
    publish(&there, "a", "x").await.expect(200);
    run(&server, &["org", "set", &tenant.org, "--quota", "topics=1"]).await;
    until("the other instance to obey", async || {
        limit(&there).await == 1
    })
    .await;
    assert_over(publish(&there, "b", "x").await, "topics");
    assert!(sibling.log().contains(&tenant.org), "{}", sibling.log());
    assert_eq!(limit(&other).await, 2);
    drop(sibling);
    server.restart().await;
    assert_eq!(limit(&tenant).await, 1);

    let (operator, path) = (server.operator(), format!("{ORGS}/{}", tenant.org));
    for wrong in [
        json!({"topics": -1}),
        json!({"topics": "1GiB"}),
        json!({"topics": 5, "topic": 1}),
        json!({"disk_bytes": "lots"}),
        json!({"requests_per_second": 0}),
    ] {
        operator
            .put(&path, json!({"quotas": wrong}))
            .await
            .expect(400);
    }
    assert_eq!(limit(&tenant).await, 1);
    let quotas = json!({"quotas": {"topics": "unlimited", "disk_bytes": "50GiB"}});
    let shown = operator.put(&path, quotas).await.expect(200);
    assert_eq!(
        shown["quotas"],
        json!({"topics": "unlimited", "disk_bytes": 50_u64 << 30})
    );
    assert_eq!(limit(&tenant).await, Value::Null);
    operator
        .put(&path, json!({"quotas": {"topics": null}}))
        .await
        .expect(200);
    assert_eq!(limit(&tenant).await, 2);
}

#[tokio::test]
async fn a_suspension_ends_what_waits_on_every_instance_and_loses_nothing() {
    let mut server = Server::builder().with_nats_port().start().await;
    let (tenant, sibling) = (server.tenant(), server.sibling().await);
    let neighbour = server.tenant_named(&format!("{}-a", tenant.org));
    publish(&tenant, "jobs", "kept").await.expect(200);
    let nats = RawNats::connect(&sibling, &tenant).await;
    let there = tenant.via(&sibling);
    let waiting = tokio::spawn({
        let there = there.clone();
        async move { consume(&there, "empty", 30_000).await }
    });
    until("the consume to wait", async || {
        used(&there, "parked_requests").await == 1
    })
    .await;

    run(&server, &["org", "suspend", &tenant.org]).await;
    assert_eq!(waiting.await.unwrap().expect(403)["code"], "suspended");
    assert_eq!(nats.rest().await, []);
    drop(sibling);
    server.restart().await;
    assert_eq!(
        publish(&tenant, "jobs", "refused").await.expect(403)["code"],
        "suspended"
    );
    for token in [&tenant.token, &server.operator().token] {
        let mut nats = RawNats::dial(&server).await;
        nats.log_in(token, json!({})).await;
        assert!(matches!(&nats.rest().await[..], [Frame::Error(_)]));
    }
    publish(&neighbour, "jobs", "x").await.expect(200);

    server.set_suspended(&tenant.org, false).await;
    let read = tenant.get("/v1/queue/topic/jobs/message").await.expect(200);
    assert_eq!(read["messages"].as_array().unwrap().len(), 1);
}
