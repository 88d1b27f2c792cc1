//! What reaches a real terminal, which util-linux's `script` provides.

use std::process::Command;

use super::{Outcome, Shell};
use crate::harness::json;

const CONTROL_CHARACTERS: &str = "a\x1b]0;title\x07\u{9b}2J\x7f\u{202e}\x08z";
const ESCAPED: &str = r"a\u001b]0;title\u0007\u009b2J\u007f\u202e";

fn on_terminal(shell: &Shell, words: &str) -> String {
    let line = format!("exec \"$PROGRAM\" {words}");
    let mut script = Command::new("script");
    script.args(["--quiet", "--return", "--command", &line, "/dev/null"]);
    script.envs([
        ("PROGRAM", env!("CARGO_BIN_EXE_buslane")),
        ("SHELL", "/bin/sh"),
        ("TERM", "xterm"),
    ]);
    script.envs([
        ("BUSLANE_URL", &shell.server.api),
        ("BUSLANE_TOKEN", &shell.tenant.token),
    ]);
    Outcome::of(script.current_dir(shell.server.directory()))
        .ok()
        .replace("\r\n", "\n")
}

#[tokio::test]
async fn control_characters_are_escaped() {
    let shell = Shell::start().await;
    let tenant = &shell.tenant;
    shell.run_with("publish jobs", &[CONTROL_CHARACTERS]).ok();
    let token = &shell.run("consume jobs --no-ack --json").json()["deliveryToken"];
    let giving_up = json!({"deliveryToken": token, "reason": CONTROL_CHARACTERS});
    tenant
        .post("/v1/queue/dead-letter", giving_up)
        .await
        .expect(200);
    shell.run("kv create bucket").ok();
    shell
        .run_with("kv put bucket key", &[CONTROL_CHARACTERS])
        .ok();
    shell.run("stream create log").ok();
    shell
        .run_with("stream publish log", &[CONTROL_CHARACTERS])
        .ok();

    for words in [
        "tail jobs --from-beginning -n 1",
        "consume jobs --group second",
        "consume jobs --group third --json",
        "dlq list jobs",
        "dlq list jobs --json",
        "kv get bucket key",
        "kv history bucket key",
        "stream read log",
    ] {
        let shown = on_terminal(&shell, words);
        assert!(shown.contains(ESCAPED), "{words}: {shown:?}");
        assert!(
            !shown.contains(|c: char| c.is_control() && c != '\n'),
            "{words}: {shown:?}"
        );
    }
}

#[tokio::test]
async fn only_a_terminal_gets_a_progress_bar() {
    let shell = Shell::start().await;
    shell.write("jobs.jsonl", "1\n2\n");
    let shown = on_terminal(&shell, "publish jobs < jobs.jsonl");
    assert!(
        shown.contains('%') && shown.contains("2 published"),
        "{shown:?}"
    );
    assert_eq!(shell.run("publish jobs --file jobs.jsonl").stderr, "");
}
