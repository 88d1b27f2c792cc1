//! Following an issuer's keys through rotations and outages.

use std::time::Instant;

use futures_util::future::join_all;

use super::issuer::{Key, KeyServer, key_set};
use super::{acts_as, claims, issuer_config, org};
use crate::harness::*;

async fn following(issuer: &KeyServer) -> Server {
    let config = issuer_config(&format!("orgs = ['*']\njwks_url = '{}'", issuer.url()));
    Server::builder().embedded().config(config).start().await
}

/// A token that the server has not seen before.
fn fresh_token(key: &Key) -> String {
    key.sign(&claims(json!({"jti": unique("")})))
}

#[tokio::test]
async fn a_new_key_works_at_once_and_a_withdrawn_one_stops() {
    let [old, new] = ["ES256", "ES384"].map(Key::new);
    let issuer = KeyServer::start(&[&old]).await;
    let server = following(&issuer).await;
    until("the first fetch", async || issuer.fetches() == 1).await;
    let cached = fresh_token(&old);
    assert_eq!(acts_as(&server, &cached).await, org("acme"));
    assert_eq!(acts_as(&server, &fresh_token(&old)).await, org("acme"));
    assert_eq!(issuer.fetches(), 1);

    issuer.answer(200, key_set(&[&new]));
    assert_eq!(acts_as(&server, &fresh_token(&new)).await, org("acme"));
    assert_eq!(acts_as(&server, &cached).await, Err(401));
}

#[tokio::test]
async fn a_key_file_is_read_again_for_a_new_key() {
    let [old, new] = ["ES256", "ES256"].map(Key::new);
    let config = issuer_config("orgs = ['*']\njwks_file = 'keys.json'");
    let builder = Server::builder().embedded().config(config);
    let server = builder.file("keys.json", key_set(&[&old])).start().await;
    std::fs::write(server.directory().join("keys.json"), key_set(&[&old, &new])).unwrap();
    assert_eq!(acts_as(&server, &fresh_token(&new)).await, org("acme"));
}

#[tokio::test]
async fn unknown_keys_cause_one_fetch_in_five_seconds() {
    let issuer = KeyServer::start(&[&Key::new("ES256")]).await;
    let server = following(&issuer).await;
    let started = Instant::now();
    let ask = async |_| {
        let token = fresh_token(&Key::new("ES256"));
        server
            .anonymous()
            .with_token(token)
            .get("/v1/mq/info")
            .await
            .expect(401);
    };
    for _ in 0..5 {
        join_all((0..20).map(ask)).await;
    }
    let allowed = 2 + started.elapsed().as_secs() as usize / 5;
    assert!(issuer.fetches() <= allowed, "{} fetches", issuer.fetches());
}

#[tokio::test]
async fn cached_keys_work_while_the_issuer_is_down() {
    let [known, unknown] = ["ES256", "ES256"].map(Key::new);
    let oversized = key_set(&[&unknown]) + &" ".repeat(2 << 20);
    let breakages = [
        (Some((500, key_set(&[&unknown]))), "answered 500"),
        (Some((200, "<html>".to_owned())), "not a JSON Web Key Set"),
        (Some((200, oversized)), "larger than 1 MiB"),
        (None, "timed out"),
    ];
    for (answer, logged) in breakages {
        let issuer = KeyServer::start(&[&known]).await;
        let server = following(&issuer).await;
        until("the first fetch", async || issuer.fetches() == 1).await;
        match answer {
            Some((status, body)) => issuer.answer(status, body),
            None => issuer.hang(),
        }
        assert_eq!(acts_as(&server, &fresh_token(&unknown)).await, Err(401));
        assert_eq!(acts_as(&server, &fresh_token(&known)).await, org("acme"));
        assert!(server.log().contains(logged), "{logged}");
    }
}

#[tokio::test]
async fn an_issuer_that_is_down_at_start_up_keeps_out_only_its_own_tokens() {
    let key = Key::new("ES256");
    let issuer = KeyServer::start(&[]).await;
    issuer.answer(503, String::new());
    let server = following(&issuer).await;
    let token = fresh_token(&key);
    assert_eq!(acts_as(&server, &token).await, Err(401));
    assert_eq!(
        acts_as(&server, &server.tenant_named("own").token).await,
        org("own")
    );

    issuer.answer(200, key_set(&[&key]));
    until("the issuer's tokens to work", async || {
        acts_as(&server, &token).await.is_ok()
    })
    .await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn keys_over_tls_count_only_under_a_trusted_certificate() {
    let key = Key::new("ES256");
    let [own, foreign] = [Certificates::new(), Certificates::new()];
    let url = KeyServer::start(&[&key]).await.behind_tls(&own).await;
    for (trusted, expected) in [(foreign, Err(401)), (own, org("acme"))] {
        let config = issuer_config(&format!("orgs = ['*']\njwks_url = '{url}'"));
        let builder = Server::builder().embedded().config(config);
        let server = builder
            .env("SSL_CERT_FILE", &trusted.authority)
            .start()
            .await;
        assert_eq!(acts_as(&server, &fresh_token(&key)).await, expected);
    }
}
