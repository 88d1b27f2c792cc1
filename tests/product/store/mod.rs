//! The store as an operator meets it: backups, damage, a full or failing disk, and files from
//! other releases.

mod backup;
mod damage;
mod failures;
mod format;
mod full_disk;
mod sample;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::*;

/// Relative to a server's directory.
const STORE: &str = "buslane-data/store";

/// Runs a command in a server's directory. Returns whether it succeeded, and all that it printed.
async fn run(directory: &Path, args: &[&str]) -> (bool, String) {
    let mut process = Process::spawn(buslane().current_dir(directory).args(args));
    let status = process.exit().await;
    assert!(matches!(status.code(), Some(0 | 1)), "{status}");
    (status.success(), process.stdout() + &process.stderr())
}

async fn succeeds(directory: &Path, args: &[&str]) -> String {
    let (is_success, output) = run(directory, args).await;
    assert!(is_success, "{args:?} failed: {output}");
    output
}

async fn fails(directory: &Path, args: &[&str]) -> String {
    let (is_success, output) = run(directory, args).await;
    assert!(!is_success, "{args:?} succeeded: {output}");
    output
}

#[track_caller]
fn assert_says(output: &str, words: &str) {
    assert!(output.contains(words), "no {words:?} in: {output}");
}

/// Where the server that `builder` starts will run.
fn directory_of(builder: &Builder) -> PathBuf {
    builder.command().get_current_dir().unwrap().to_owned()
}

/// A new server on a data directory inside that of `old`.
async fn serve(old: &Server, data_directory: &str) -> Server {
    let path = old.directory().join(data_directory);
    let builder = Server::builder().embedded();
    builder
        .args(["--data-dir", path.to_str().unwrap()])
        .start()
        .await
}

fn read_files(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths
        .map(|path| (path.clone(), fs::read(path).unwrap()))
        .collect()
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found == extension)
}

/// Flips a bit in the one place where the log holds `text`. Returns the file's name.
fn flip_bit_in(store: &Path, text: &str) -> String {
    flip_bit_before(store, text, 0)
}

fn flip_bit_before(store: &Path, text: &str, distance: usize) -> String {
    let mut places = Vec::new();
    for (path, bytes) in read_files(store) {
        let windows = bytes.windows(text.len()).enumerate();
        let found = windows.filter(|(_, window)| *window == text.as_bytes());
        if has_extension(&path, "log") {
            places.extend(found.map(|(offset, _)| (path.clone(), offset)));
        }
    }
    let [(path, offset)] = &places[..] else {
        panic!("{text:?} is at {places:?}");
    };
    let mut bytes = fs::read(path).unwrap();
    bytes[offset - distance] ^= 1;
    fs::write(path, bytes).unwrap();
    path.file_name().unwrap().to_str().unwrap().to_owned()
}

async fn publish(tenant: &Client, subject: &str, data: &str) -> Value {
    let body = json!({"subject": subject, "data": data});
    tenant.post("/v1/pubsub/publish", body).await.expect(200)
}

/// The data of every message in a stream of one subject, which is also its name.
async fn contents(tenant: &Client, stream: &str) -> Value {
    let path = format!("/v1/mq/stream/{stream}/message?next_by_subject={stream}&limit=100");
    crate::http_api::column(&tenant.get(&path).await.expect(200)["messages"], "data")
}
