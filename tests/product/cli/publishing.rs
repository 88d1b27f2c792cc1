//! `publish`, with input as people save it.

use std::io::Write as _;
use std::process::Stdio;

use rustix::process::{Pid, kill_process};

use super::Shell;
use crate::harness::{Signal, json, until};

#[tokio::test]
async fn an_argument_is_json_or_else_a_string() {
    let shell = Shell::start().await;
    let exact = r#"{"z": 12345678901234567890123, "a": 1.10}"#;
    for payload in [exact, "hello there", "-5", "null"] {
        shell.run_with("publish jobs", &[payload]).ok();
    }
    shell.run("publish jobs {oops}").fails(2, "--text");
    shell.run("publish jobs {oops} --text").ok();
    let expected = format!("{exact}\n\"hello there\"\n-5\nnull\n\"{{oops}}\"\n");
    assert_eq!(shell.drain("jobs"), expected);
}

#[tokio::test]
async fn flags_reach_the_message() {
    let shell = Shell::start().await;
    let publish = "publish jobs 1 --json -H Trace:a=b -H Kind=c:d --partition-key k --dedup-id x";
    let id = &shell.run(publish).json()["messageId"];
    assert_eq!(
        shell.run(publish).json(),
        json!({"messageId": id, "duplicate": true})
    );
    let message = shell.run("consume jobs --json").json();
    assert_eq!(message["headers"], json!({"Trace": "a=b", "Kind": "c:d"}));
    assert_eq!(message["partitionKey"], "k");

    shell.run("publish jobs 2 --delay 1d").ok();
    assert_eq!(shell.run("topic get jobs --json").json()["delayed"], 1);
    shell.run("publish jobs 3 -H a:1 -H a:2").fails(2, "twice");
}

#[tokio::test]
async fn lines_give_the_same_messages_however_they_were_saved() {
    let shell = Shell::start().await;
    let clean = "{\"name\": \"Zoë\"}\n[2]\n\"three\"\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let forms: [Vec<u8>; 5] = [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into(),
        clean.trim_end().into(),
        clean.replace('\n', "\r").into(),
        format!("\n{}", clean.replace('\n', " \n\t\n")).into(),
    ];
    for form in forms {
        assert_eq!(
            shell.feed("publish jobs", &form).ok(),
            "Published 3 messages to jobs\n"
        );
        shell.write("jobs.jsonl", form);
        shell.run("publish jobs --file jobs.jsonl").ok();
        assert_eq!(shell.drain("jobs"), clean.repeat(2));
    }
}

#[tokio::test]
async fn a_file_may_hold_one_value_or_plain_text() {
    let shell = Shell::start().await;
    shell.write("job.json", "\u{feff}{\r\n\"a\": 1\r\n}\r\n");
    shell.run("publish jobs --file job.json").ok();
    shell.write("note.txt", "one\r\ntwo\n");
    shell.run("publish jobs --file note.txt").fails(1, "--text");
    shell.run("publish jobs --file note.txt --text").ok();
    shell.feed("publish jobs --text", "one\r\n2\n").ok();
    assert_eq!(
        shell.drain("jobs"),
        "{ \"a\": 1 }\n\"one\\r\\ntwo\\n\"\n\"one\"\n\"2\"\n"
    );

    shell.write("broken.json", "\n{\n\n\"a\": 1,\n}");
    shell
        .run("publish jobs --file broken.json")
        .fails(1, "line 5: not JSON");
    shell
        .run("publish jobs --file absent")
        .fails(1, "cannot read absent");
}

#[tokio::test]
async fn a_bad_line_is_named_and_what_came_before_is_counted() {
    let shell = Shell::start().await;
    let good: String = (1..=1500).map(|number| format!("{number}\n")).collect();
    let publish = "publish jobs --json --dedup-id import";
    let stopped = shell.feed(publish, format!("{good}\n{{\"a\":\n7\n"));
    let count = stopped.fails(
        1,
        "stopped after 1500 messages from stdin: line 1502: not JSON",
    );
    assert_eq!(count, "{\"duplicates\":0,\"published\":1500}\n");

    // With --dedup-id, the corrected input can be sent again whole.
    let resumed = shell.feed(publish, format!("{good}\n{{}}\n7\n")).json();
    assert_eq!(resumed, json!({"published": 2, "duplicates": 1500}));
    assert_eq!(shell.drain("jobs"), format!("{good}{{}}\n7\n"));

    shell
        .feed("publish jobs", b"1\n\"caf\xe9\"\n3\n")
        .fails(1, "1 message from stdin: line 2: not UTF-8");
    let huge = format!("2\n\"{}\"\n3\n", "x".repeat(8 << 20));
    shell
        .feed("publish jobs", huge)
        .fails(1, "1 message from stdin: line 2: ");
    assert_eq!(shell.drain("jobs"), "1\n2\n");
}

#[tokio::test]
async fn lines_are_sent_as_they_come_and_an_interruption_is_counted() {
    let shell = Shell::start().await;
    let mut command = shell.command("publish jobs", &[]);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(b"1\n2\n[3,").unwrap();
    let stored = async || shell.tenant.get("/v1/queue/topic/jobs").await.json["messages"] == 2;
    until("the finished lines", stored).await;
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(output.stdout, b"Published 2 messages to jobs\n");
}

#[tokio::test]
async fn an_array_is_one_message_unless_each_is_given() {
    let shell = Shell::start().await;
    let (array, spread) = (r#"[1.10,{"a":[2]}]"#, "[\n1.10,\n{\"a\":[2]}\n]\n");
    shell.write("jobs.json", spread);
    shell.run_with("publish jobs", &[array]).fails(0, "--each");
    shell.feed("publish jobs", array).fails(0, "--each");
    shell.run("publish jobs -f jobs.json").fails(0, "--each");
    shell.feed("publish jobs", spread).fails(1, "--each");
    assert_eq!(shell.feed("publish jobs", "[1]\n[2]\n").stderr, "");
    assert_eq!(shell.drain("jobs").lines().count(), 5);

    shell.run_with("publish jobs --each", &[array]).ok();
    shell.feed("publish jobs --each", spread).ok();
    let from_file = "publish jobs --each -f jobs.json --dedup-id import --json";
    assert_eq!(shell.run(from_file).json()["published"], 2);
    assert_eq!(shell.run(from_file).json()["duplicates"], 2);
    assert_eq!(shell.drain("jobs"), "1.10\n{\"a\":[2]}\n".repeat(3));

    shell
        .feed("publish jobs --each", "[1,2]\n[]\n{}\n[3]\n")
        .fails(
            1,
            "2 messages from stdin: line 3: --each needs a JSON array",
        );
    let huge = format!("[3,\"{}\",4]", "x".repeat(8 << 20));
    shell
        .feed("publish jobs --each", huge)
        .fails(1, "1 message from stdin: element 2: ");
    assert_eq!(shell.drain("jobs"), "1\n2\n3\n");
}
