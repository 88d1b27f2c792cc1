//! `buslane backup` and `buslane restore`.

use super::*;

#[tokio::test]
async fn a_backup_under_load_restores_with_all_that_was_acknowledged_before_it() {
    let mut server = Server::embedded().await;
    sample::create(&mut server).await;
    let (owner, writer) = (server.tenant_named(sample::ORG), server.tenant());
    let mut ledger = Ledger::create(&writer).await;
    ledger.publish_over_http(&writer, 4);
    ledger.publish_over_nats(server.nats().await, &writer.org, 16);
    ledger.advance(1500).await;

    let before = ledger.snapshot();
    assert_says(
        &succeeds(server.directory(), &["backup", "copy"]).await,
        "Sound",
    );
    ledger.advance(100).await;
    ledger.stop().await;
    ledger.audit(&writer).await;
    server.kill().await;
    fs::remove_dir_all(server.directory().join("buslane-data")).unwrap();

    succeeds(
        server.directory(),
        &["restore", "copy", "--data-dir", "restored"],
    )
    .await;
    let restored = serve(&server, "restored").await;
    // Both tokens are from before the backup.
    before.audit(&writer.via(&restored)).await;
    sample::verify(&restored, &owner.via(&restored)).await;
}

#[tokio::test]
async fn no_command_writes_over_a_directory_that_holds_anything() {
    let mut server = Server::embedded().await;
    Ledger::create(&server.tenant()).await;
    server.terminate().await;
    let directory = server.directory();
    succeeds(directory, &["backup", "copy"]).await;
    let both = || [STORE, "copy/store"].map(|store| read_files(&directory.join(store)));
    let before = both();
    for command in [
        &["backup", "copy"][..],
        &["store", "repair", "copy"],
        &["restore", "copy"],
    ] {
        assert_says(&fails(directory, command).await, "is not empty");
    }
    assert!(both() == before);
}

#[tokio::test]
async fn a_damaged_backup_is_not_restored() {
    let server = Server::embedded().await;
    let (tenant, directory) = (server.tenant(), server.directory());
    Ledger::create(&tenant).await;
    publish(&tenant, "ledger", "first entry").await;
    publish(&tenant, "ledger", "second entry").await;
    succeeds(directory, &["backup", "copy"]).await;
    flip_bit_in(&directory.join("copy/store"), "first entry");

    let output = fails(directory, &["restore", "copy", "--data-dir", "restored"]).await;
    assert_says(&output, "the backup is damaged");
    assert!(!directory.join("restored").exists());
}

#[tokio::test]
async fn a_directory_without_a_store_is_neither_backed_up_nor_restored() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    fs::create_dir(directory.join("empty")).unwrap();
    assert_says(&fails(directory, &["backup", "copy"]).await, STORE);
    assert_says(
        &fails(directory, &["restore", "empty"]).await,
        "empty/store",
    );
    assert!(!directory.join("copy/store").exists() && !directory.join(STORE).exists());
}

/// A backup has no indexes, and the restored server makes them again from the log.
#[tokio::test]
async fn damage_to_a_deleted_message_does_not_spoil_a_backup() {
    let mut server = Server::embedded().await;
    let tenant = server.tenant();
    Ledger::create(&tenant).await;
    for data in ["first entry", "second entry", "third entry"] {
        publish(&tenant, "ledger", data).await;
    }
    let second = "/v1/mq/stream/ledger/message/2";
    tenant.delete(second).await.expect(204);
    server.terminate().await;
    let directory = server.directory();
    // The commit's header is 24 bytes long, and ends about 25 before its one subject.
    let subject = format!("pub.{}.ledger", tenant.org);
    flip_bit_before(&directory.join(STORE), "second entry", subject.len() + 40);

    succeeds(directory, &["backup", "copy"]).await;
    succeeds(directory, &["restore", "copy", "--data-dir", "restored"]).await;
    let restored = serve(&server, "restored").await;
    let found = contents(&tenant.via(&restored), "ledger").await;
    assert_eq!(found, json!(["first entry", "third entry"]));
}
