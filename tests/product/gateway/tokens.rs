//! Minting, revoking and rotating.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::*;

fn claims(client: &Client) -> Value {
    let part = client.token.split('.').nth(1).unwrap();
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(part).unwrap()).unwrap()
}

async fn status(client: &Client) -> u16 {
    client.post("/v1/token", json!({})).await.status
}

async fn await_refused(client: &Client) {
    until("the token to be refused", async || {
        status(client).await == 401
    })
    .await;
}

#[tokio::test]
async fn the_command_makes_a_narrow_token_with_the_documented_claim() {
    let server = Server::start().await;
    let org = unique("org");
    let flags = ["--scope", "publish,consume", "--prefix", "jobs."];
    let token = run(&server, &[&["token", "--org", &org], &flags[..]].concat()).await;
    let worker = server.anonymous().with_token(token);
    assert_eq!(
        claims(&worker)["buslane"],
        json!({"scopes": ["publish", "consume"], "prefix": "jobs."})
    );
    publish(&worker, "jobs.mail", "").await.expect(200);
    assert_eq!(
        publish(&worker, "jobs", "").await.expect(403)["code"],
        "forbidden"
    );
    worker.delete("/v1/queue/topic/jobs.mail").await.expect(403);

    for wrong in [
        ["--scope", "write"],
        ["--scope", ""],
        ["--prefix", "a.>"],
        ["--prefix", ""],
    ] {
        let args = [&["token", "--org", &org], &wrong[..]].concat();
        let mut process = Process::spawn(&mut operator(&server, &args));
        assert_eq!(process.exit().await.code(), Some(2), "{wrong:?}");
        assert_eq!(process.stdout(), "");
    }
}

#[tokio::test]
async fn a_minted_token_is_no_wider_and_no_longer_lived() {
    let server = Server::start().await;
    let asked = json!({"scopes": ["publish"], "prefix": "a.", "ttl": "1h"});
    let owner = server.tenant();
    let parent = narrowed(&owner, asked).await;
    let (made, ends) = (
        claims(&parent)["iat"].as_u64().unwrap(),
        claims(&parent)["exp"].as_u64().unwrap(),
    );
    assert!((3000..=3600).contains(&(ends - made)));
    assert_eq!(claims(&parent)["owner"], owner.org);

    for wider in [
        json!({"scopes": ["publish", "consume"]}),
        json!({"scopes": ["admin"]}),
        json!({"prefix": "a"}),
        json!({"prefix": "b."}),
    ] {
        parent.post("/v1/token", wider).await.expect(403);
    }
    for bad in [
        json!({"scopes": []}),
        json!({"scopes": ["write"]}),
        json!({"prefix": ""}),
        json!({"ttl": "0"}),
        json!({"ttl": "-1h"}),
        json!({"ttl": "soon"}),
    ] {
        parent.post("/v1/token", bad).await.expect(400);
    }
    let minted = parent
        .post("/v1/token", json!({"ttl": "365d"}))
        .await
        .expect(200);
    assert_eq!(
        (&minted["scopes"], &minted["prefix"]),
        (&json!(["publish"]), &json!("a."))
    );
    let mut child = parent.with_token(minted["token"].as_str().unwrap());
    assert_eq!(
        (&claims(&child)["exp"], &claims(&child)["jti"]),
        (&json!(ends), &minted["id"])
    );

    for _ in 2..8 {
        child = narrowed(&child, json!({})).await;
    }
    publish(&child, "a.b", "").await.expect(200);
    assert_eq!(status(&child).await, 403);
}

#[tokio::test]
async fn revoking_reaches_every_instance_every_descendant_and_waiting_requests() {
    let server = Server::start().await;
    let other = server.sibling().await;
    let root = server.tenant();
    let (revoked, spared) = (
        narrowed(&root, json!({})).await,
        narrowed(&root, json!({})).await,
    );
    let grandchild = narrowed(&narrowed(&revoked, json!({})).await.via(&other), json!({})).await;
    publish(&grandchild, "news", "").await.expect(200);
    let events = grandchild.request(Method::GET, "/v1/queue/topic/news/stream");
    let events = events.send().await.unwrap();
    let waiter = grandchild.clone();
    let waiting = tokio::spawn(async move {
        loop {
            let reply = consume(&waiter, "idle", 30_000).await;
            if reply.status != 200 {
                return reply;
            }
        }
    });
    let watcher = root.via(&other);
    until("both to wait", async || {
        usage(&watcher).await["parked_requests"] == 2
    })
    .await;

    run(&server, &["token", "revoke", &revoked.token]).await;
    for client in [
        &revoked,
        &revoked.via(&other),
        &grandchild,
        &grandchild.via(&server),
    ] {
        await_refused(client).await;
    }
    let detail = within("the wait to end", waiting)
        .await
        .unwrap()
        .expect(401)["detail"]
        .take();
    assert_eq!(detail, "the token has been revoked");
    within("the stream to end", events.text()).await.unwrap();
    assert_eq!([status(&root).await, status(&spared).await], [200, 200]);
    assert_eq!(status(&grandchild.via(&server.sibling().await)).await, 401);
}

#[tokio::test]
async fn revoking_finds_the_bus_through_the_environment() {
    let server = Server::embedded().await;
    let (tenant, elsewhere) = (server.tenant(), tempfile::tempdir().unwrap());
    let mut command = buslane();
    command.current_dir(&elsewhere);
    command.env("BUSLANE_DATA_DIR", server.directory().join("buslane-data"));
    let mut process = Process::spawn(command.args(["token", "revoke", &tenant.token]));
    assert!(process.exit().await.success(), "{}", process.stderr());
    await_refused(&tenant).await;
}

#[tokio::test]
async fn a_token_is_revoked_by_its_id_while_no_server_runs() {
    let mut server = Server::start().await;
    let (first, second, spared) = (server.tenant(), server.tenant(), server.tenant());
    run(&server, &["token", "revoke", &first.token]).await;
    server.kill().await;
    let id = claims(&second)["jti"].as_str().unwrap().to_owned();
    assert_eq!(
        run(&server, &["token", "revoke", &id]).await,
        format!("revoked {id}")
    );
    server.start_again().await;
    assert_eq!(
        [
            status(&first).await,
            status(&second).await,
            status(&spared).await
        ],
        [401, 401, 200]
    );
}

#[tokio::test]
async fn a_revocation_that_would_reach_no_server_fails() {
    let server = Server::embedded().await;
    let token = server.tenant().token;
    for (args, cause) in [
        (
            ["token", "revoke", &token, "--data-dir", "elsewhere"],
            "no store",
        ),
        (
            [
                "token",
                "revoke",
                &token[..60],
                "--data-dir",
                "buslane-data",
            ],
            "neither",
        ),
    ] {
        let mut process = Process::spawn(buslane().current_dir(server.directory()).args(args));
        assert!(!process.exit().await.success());
        assert!(process.stderr().contains(cause) && !process.stderr().contains(&token[..60]));
    }
}

#[tokio::test]
async fn a_key_is_rotated_and_retired_under_a_running_server() {
    let server = Server::start().await;
    let old = server.tenant();
    publish(&old, "jobs", "").await.expect(200);
    let slow = json!({"leaseMs": 3_600_000});
    old.put("/v1/queue/topic/jobs/group/default", slow)
        .await
        .expect(200);
    let delivery = lease(&old, "jobs").await;

    assert_eq!(run(&server, &["key", "rotate"]).await.lines().count(), 2);
    let new = server.tenant_named(&old.org);
    assert_eq!([status(&new).await, status(&old).await], [200, 200]);
    let child_of_old = narrowed(&old, json!({})).await;

    assert_eq!(run(&server, &["key", "retire"]).await.lines().count(), 1);
    await_refused(&old).await;
    assert_eq!(status(&child_of_old).await, 401);
    new.post("/v1/queue/ack", json!({"deliveryToken": delivery}))
        .await
        .expect(200);

    std::fs::write(server.signing_key(), "damaged").unwrap();
    until("a warning", async || {
        server.log().contains("keeping the last signing keys")
    })
    .await;
    assert_eq!(status(&new).await, 200);
}

#[tokio::test]
async fn any_token_can_describe_itself() {
    let server = Server::start().await;
    let owner = server.tenant();
    let whole = owner.get("/v1/token").await.expect(200);
    let scopes = ["publish", "consume", "admin"];
    assert_eq!(
        whole,
        json!({"org": owner.org, "scopes": scopes, "expiresAt": whole["expiresAt"]})
    );
    let asked = json!({"scopes": ["read"], "prefix": "a.", "ttl": "5m"});
    let minted = owner.post("/v1/token", asked).await.expect(200);
    let reader = owner.with_token(minted["token"].as_str().unwrap());
    assert_eq!(
        reader.get("/v1/token").await.expect(200),
        json!({"org": owner.org, "scopes": ["read"], "prefix": "a.", "expiresAt": minted["expiresAt"]})
    );
}

#[tokio::test]
async fn consume_includes_read_and_not_the_other_way_round() {
    let server = Server::start().await;
    let owner = server.tenant();
    let consumer = narrowed(&owner, json!({"scopes": ["consume"]})).await;
    consumer.get("/v1/queue/topic").await.expect(200);
    let reader = narrowed(&consumer, json!({"scopes": ["read"]})).await;
    let wider = reader.post("/v1/token", json!({"scopes": ["consume"]}));
    wider.await.expect(403);
    consume(&reader, "jobs", 0).await.expect(403);
    let page = reader.get("/v1/queue/topic/jobs/message?waitMs=1").await;
    page.expect(404);
    assert_eq!(owner.get("/v1/queue/topic").await.expect(200)["total"], 0);
}
