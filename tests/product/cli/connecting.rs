//! Finding the server, signing in, and what is said when either fails.

use super::{Outcome, Shell};
use crate::harness::{Server, buslane};

#[tokio::test]
async fn an_org_is_enough_on_the_servers_own_machine() {
    let shell = Shell::on(Server::embedded().await);
    let (directory, org) = (shell.server.directory(), &shell.tenant.org);
    let bare = |words: &str| {
        let mut command = buslane();
        command.args(words.split(' '));
        command
    };
    let here = Outcome::of(bare(&format!("publish jobs 1 --org {org}")).current_dir(directory));
    here.ok();
    assert_eq!(shell.drain("jobs"), "1\n");

    let data = directory.join("buslane-data");
    shell.write("client.toml", format!("data_dir = {data:?}\nport = 1"));
    let config = directory.join("client.toml");
    let elsewhere = tempfile::tempdir().unwrap();
    let list = || {
        let mut command = bare("topic list --json");
        command.current_dir(&elsewhere).env("BUSLANE_ORG", org);
        command
    };
    assert_eq!(
        Outcome::of(list().env("BUSLANE_DATA_DIR", &data)).json()["total"],
        1
    );
    assert_eq!(
        Outcome::of(list().arg("--data-dir").arg(&data)).json()["total"],
        1
    );
    assert_eq!(
        Outcome::of(list().arg("--config").arg(&config)).json()["total"],
        1
    );
    Outcome::of(&mut list()).fails(2, "--data-dir");
    assert_eq!(
        elsewhere.path().read_dir().unwrap().count(),
        0,
        "no key is made"
    );

    // The flag beats the shell's BUSLANE_TOKEN.
    assert_eq!(shell.run("topic --json --org another").json()["total"], 0);
}

#[tokio::test]
async fn a_token_works_as_it_is_pasted_and_flags_go_anywhere() {
    let shell = Shell::start().await;
    let token = &shell.tenant.token;
    shell.write("token", format!("\u{feff}{token}\r\n"));
    let wrapped = format!("{}\n{}", &token[..80], &token[80..]);
    for pasted in [
        format!("{token}\n"),
        format!(" Bearer {token}\r\n"),
        wrapped,
        "file:token".into(),
    ] {
        Outcome::of(shell.command("topic", &[]).env("BUSLANE_TOKEN", &pasted)).ok();
        Outcome::of(
            shell
                .command("topic --token", &[&pasted])
                .env("BUSLANE_TOKEN", "wrong"),
        )
        .ok();
    }
    let url = format!("--url={}/", shell.server.api);
    let leading = Outcome::of(buslane().args([&url, "--token", token, "--json", "topic", "list"]));
    assert_eq!(leading.json()["total"], 0);
}

#[tokio::test]
async fn each_kind_of_failure_has_its_status_and_names_the_fix() {
    let mut shell = Shell::start().await;
    shell.run("publish a..b 1").fails(1, "400");
    Outcome::of(shell.command("topic", &[]).env_remove("BUSLANE_TOKEN")).fails(2, "--org");
    shell
        .run("topic --url localhost:8000")
        .fails(2, "such as http://");
    shell.run("topic --org a --token b").fails(2, "not both");
    shell.run("topic get absent").fails(3, "buslane topic list");
    shell.run("kv get absent key").fails(3, "buslane kv create");
    shell.run("topic --token wrong").fails(4, "buslane token");

    shell.server.terminate().await;
    for words in ["topic", "tail jobs", "work jobs -- true", "publish jobs 1"] {
        shell.run(words).fails(5, "is `buslane serve` running");
    }
    shell.feed("publish jobs", "1").fails(5, "after 0 messages");
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Outcome::of(buslane().args(["completions", shell])).ok();
        assert!(
            script.contains("redrive") && script.contains("max-deliveries"),
            "{shell}"
        );
    }
}
