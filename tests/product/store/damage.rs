//! Flipped bits: what the server does with them, and `buslane store check` and `repair`.

use super::*;
use crate::http_api::column;

const CONSUMERS: &str = "/v1/mq/stream/orders/consumer";
const ALL: [&str; 4] = ["order one", "order two", "order three", "order four"];
const ALL_BUT_SECOND: [&str; 3] = [ALL[0], ALL[2], ALL[3]];

/// A stream with four messages, and a consumer made after the second. Each has its own commit.
async fn start() -> (Builder, Server, Client) {
    let builder = Server::builder().embedded();
    let server = builder.clone().start().await;
    let tenant = server.tenant();
    tenant
        .post("/v1/mq/stream", json!({"name": "orders"}))
        .await
        .expect(201);
    for data in ALL {
        publish(&tenant, "orders", data).await;
        if data == ALL[1] {
            let consumer = json!({"durable_name": "billing", "description": "a control record"});
            tenant.post(CONSUMERS, consumer).await.expect(201);
        }
    }
    (builder, server, tenant)
}

async fn pull_all(tenant: &Client) -> Value {
    let (path, body) = (format!("{CONSUMERS}/billing/next"), json!({"batch": 10}));
    column(
        &tenant.post(&path, body).await.expect(200)["messages"],
        "data",
    )
}

/// After a crash the damage is met at start-up, and after a clean stop at the first read.
async fn a_flipped_payload_costs_only_its_message(mut server: Server, tenant: Client) {
    let file = flip_bit_in(&server.directory().join(STORE), ALL[1]);
    server.start_again().await;
    assert_eq!(pull_all(&tenant).await, json!(ALL_BUT_SECOND));
    tenant
        .get("/v1/mq/stream/orders/message?seq=2")
        .await
        .expect(404);
    let log = server.log();
    let mut complaints = log.lines().filter(|line| line.contains("damaged"));
    let complaint = complaints.next().expect("the damage to be logged");
    for words in ["ERROR", &file, "sequence"] {
        assert_says(complaint, words);
    }
    assert_eq!(complaints.next(), None);

    server.restart().await;
    assert_eq!(contents(&tenant, "orders").await, json!(ALL_BUT_SECOND));
    assert_eq!(publish(&tenant, "orders", "order five").await["seq"], 5);
}

#[tokio::test]
async fn a_flipped_payload_is_contained_after_a_crash() {
    let (_, mut server, tenant) = start().await;
    server.kill().await;
    a_flipped_payload_costs_only_its_message(server, tenant).await;
}

#[tokio::test]
async fn a_flipped_payload_is_contained_after_a_clean_stop() {
    let (_, mut server, tenant) = start().await;
    server.terminate().await;
    a_flipped_payload_costs_only_its_message(server, tenant).await;
}

#[tokio::test]
async fn check_names_a_flipped_payload_and_repair_saves_the_rest() {
    let (_, mut server, tenant) = start().await;
    let directory = server.directory().to_owned();
    assert_says(&fails(&directory, &["store", "check"]).await, "locked");
    server.terminate().await;
    assert_says(&succeeds(&directory, &["store", "check"]).await, "Sound: ");

    flip_bit_in(&directory.join(STORE), ALL[1]);
    let damaged = read_files(&directory.join(STORE));
    let loss = format!("lost: stream t-{}-orders, sequence 2\n", tenant.org);
    assert_says(&fails(&directory, &["store", "check"]).await, &loss);
    assert_says(
        &succeeds(&directory, &["store", "repair", "saved"]).await,
        &loss,
    );
    assert!(read_files(&directory.join(STORE)) == damaged);
    succeeds(&directory, &["store", "check", "--data-dir", "saved"]).await;

    let saved = serve(&server, "saved").await;
    let tenant = tenant.via(&saved);
    assert_eq!(pull_all(&tenant).await, json!(ALL_BUT_SECOND));
    assert_eq!(publish(&tenant, "orders", "order five").await["seq"], 5);
}

#[tokio::test]
async fn a_damaged_control_record_stops_the_start_until_it_is_repaired() {
    let (builder, mut server, tenant) = start().await;
    server.kill().await;
    let directory = server.directory();
    let file = flip_bit_in(&directory.join(STORE), "a control record");
    let damaged = read_files(&directory.join(STORE));

    let refusal = builder.refusal().await;
    assert_says(&refusal, &format!("{file} is damaged"));
    assert_says(&refusal, "store repair");
    let found = fails(directory, &["store", "check"]).await;
    let repaired = succeeds(directory, &["store", "repair", "saved"]).await;
    for report in [found, repaired] {
        assert_says(&report, &file);
        assert_says(&report, "lost: part of the log");
    }
    assert!(read_files(&directory.join(STORE)) == damaged);
    succeeds(directory, &["store", "check", "--data-dir", "saved"]).await;

    let saved = serve(&server, "saved").await;
    let tenant = tenant.via(&saved);
    assert_eq!(contents(&tenant, "orders").await, json!(ALL));
    tenant
        .get(&format!("{CONSUMERS}/billing"))
        .await
        .expect(404);
    assert_eq!(publish(&tenant, "orders", "order five").await["seq"], 5);
}
