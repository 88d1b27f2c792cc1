//! Stores that other releases wrote.
//!
//! `tests/fixtures/store-format-N` is a backup of [`sample::create`] that is never made again. For
//! a new format, add one: `BUSLANE_TEST_KEEP_STORE=$PWD/tests/fixtures/store-format-N` makes
//! `a_store_of_this_release_opens_whole` leave its files there.

use super::*;

/// How a segment or a checkpoint of format 1000 begins: magic, version, and their checksum.
const FUTURE_PRELUDE: &[u8; 16] = b"buslane\0\xe8\x03\0\0\x96\x6c\x55\x1b";

fn copy_files(source: &Path, target: &Path) {
    fs::create_dir_all(target).unwrap();
    for (path, bytes) in read_files(source) {
        fs::write(target.join(path.file_name().unwrap()), bytes).unwrap();
    }
}

/// Serves a copy of the store, which must have a checkpoint and more log after it.
async fn assert_opens_whole(store: &Path) {
    let files = read_files(store);
    let count = |kind| {
        files
            .keys()
            .filter(|path| has_extension(path, kind))
            .count()
    };
    assert_eq!((count("checkpoint"), count("log")), (1, 2));

    let builder = Server::builder().embedded();
    let directory = directory_of(&builder);
    copy_files(store, &directory.join(STORE));
    succeeds(&directory, &["store", "check"]).await;
    let server = builder.start().await;
    sample::verify(&server, &server.tenant_named(sample::ORG)).await;
}

#[tokio::test]
async fn the_fixture_of_format_1_opens_whole() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    assert_opens_whole(&root.join("tests/fixtures/store-format-1")).await;
}

#[tokio::test]
async fn a_store_of_this_release_opens_whole() {
    let mut server = Server::embedded().await;
    sample::create(&mut server).await;
    succeeds(server.directory(), &["backup", "copy"]).await;
    let store = server.directory().join("copy/store");
    assert_opens_whole(&store).await;
    if let Some(fixture) = std::env::var_os("BUSLANE_TEST_KEEP_STORE") {
        copy_files(&store, Path::new(&fixture));
    }
}

#[tokio::test]
async fn a_newer_format_is_refused_untouched() {
    for kind in ["log", "checkpoint"] {
        let builder = Server::builder().embedded();
        let mut server = builder.clone().start().await;
        Ledger::create(&server.tenant()).await;
        server.terminate().await;
        let (directory, store) = (server.directory(), server.directory().join(STORE));
        let mut files = read_files(&store);
        let (path, bytes) = files
            .iter_mut()
            .rfind(|(path, _)| has_extension(path, kind))
            .unwrap();
        bytes[..FUTURE_PRELUDE.len()].copy_from_slice(FUTURE_PRELUDE);
        fs::write(path, bytes).unwrap();

        let cause = "has store format 1000, which is newer than this program";
        assert_says(&builder.refusal().await, cause);
        for command in [
            &["store", "check"][..],
            &["store", "repair", "saved"],
            &["backup", "saved"],
            &["restore", "buslane-data", "--data-dir", "saved"],
        ] {
            assert_says(&fails(directory, command).await, cause);
        }
        assert!(read_files(&store) == files);
        assert!(!directory.join("saved/store").exists());
    }
}
