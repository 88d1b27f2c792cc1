//! The event stream as a browser opens it: with a token in its URL, and before its topic exists.

use super::streams::Events;
use super::*;

async fn mint(jobs: &Topic, asked: Value) -> String {
    let minted = jobs.tenant.post("/v1/token", asked).await.expect(200);
    text(&minted["token"]).to_owned()
}

#[tokio::test]
async fn only_a_brief_read_token_may_travel_in_the_url_and_it_is_never_logged() {
    let builder = Server::builder().args(["--log-level", "trace"]);
    let server = builder.start().await;
    let (jobs, page) = (Topic::of(server.tenant()), Topic::of(server.anonymous()));
    jobs.publish("hello").await;
    let token = mint(&jobs, json!({"scopes": ["read"], "ttl": "1h"})).await;
    let query = format!("fromBeginning=true&access_token={token}");
    let mut events = Events::open(&page, &query, None).await;
    assert_eq!(events.message().await["payload"], "hello");

    let get = async |path: &str, token: &str| {
        let path = format!("{}{path}?access_token={token}", page.path());
        page.tenant.get(&path).await
    };
    let mut tokens = vec![token.clone()];
    for (asked, cause) in [
        (json!({"scopes": ["read"], "ttl": "2h"}), "within an hour"),
        (json!({"scopes": ["consume"], "ttl": "5m"}), "only the read"),
        (
            json!({"scopes": ["read", "publish"], "ttl": "5m"}),
            "only the read",
        ),
        (json!({"ttl": "5m"}), "only the read"),
        (
            json!({"scopes": ["read"], "ttl": "5m", "prefix": "x"}),
            "start with",
        ),
    ] {
        let unfit = mint(&jobs, asked).await;
        crate::http_api::assert_refused(get("/stream", &unfit).await, 403, cause);
        tokens.push(unfit);
    }
    for wrong in ["", "x", &format!("{token}x")] {
        get("/stream", wrong).await.expect(401);
    }
    for other_route in ["", "/message"] {
        get(other_route, &token).await.expect(401);
    }
    let other_org = Topic::of(server.tenant());
    let stranger = mint(&other_org, json!({"scopes": ["read"], "ttl": "5m"})).await;
    assert_no_topic(get("/stream", &stranger).await);

    let seen = server.log() + &server.ops_get("/metrics").await.text;
    assert!(seen.contains("/v1/queue/topic/{topic}/stream"));
    for token in tokens {
        assert!(!seen.contains(token.rsplit('.').next().unwrap()));
    }
}

#[tokio::test]
async fn a_stream_can_wait_for_its_topic_and_misses_nothing() {
    let (server, jobs) = start().await;
    let sibling = server.sibling().await;
    let stream = async |query| {
        jobs.tenant
            .get(&format!("{}/stream?{query}", jobs.path()))
            .await
    };
    assert_no_topic(stream("wait=false").await);
    crate::http_api::assert_refused(stream("wait=1").await, 400, "wait");

    let mut here = Events::open(&jobs, "wait=true", None).await;
    let mut there = Events::open(&jobs.via(&sibling), "wait=true", None).await;
    assert_no_topic(jobs.tenant.get(&jobs.path()).await);
    Topic::of(server.tenant()).publish("another org's").await;
    jobs.publish_all([1, 2]).await;
    for events in [&mut here, &mut there] {
        assert_eq!(events.message().await["payload"], 1);
        assert_eq!(events.message().await["payload"], 2);
    }
    jobs.remove().await;
    jobs.publish(3).await;
    assert_eq!(here.message().await["payload"], 3);
}

#[tokio::test]
async fn a_waiting_stream_is_parked_and_ends_with_its_token_or_the_server() {
    let builder = Server::builder().config("[quotas]\nparked_requests = 2");
    let mut server = builder.start().await;
    let (jobs, page) = (Topic::of(server.tenant()), Topic::of(server.anonymous()));
    let mut lasting = Events::open(&jobs, "wait=true", None).await;
    let token = mint(&jobs, json!({"scopes": ["read"], "ttl": "2s"})).await;
    let mut brief = Events::open(&page, &format!("wait=true&access_token={token}"), None).await;
    assert_eq!(brief.next().await, None);

    let _second = Events::open(&jobs, "wait=true", None).await;
    let third = format!("{}/stream?wait=true", jobs.path());
    jobs.tenant.get(&third).await.expect(429);
    server.terminate().await;
    assert_eq!(lasting.next().await, None);
}
