//! The client commands, run as a user runs them, against the real server.

mod connecting;
mod example_config;
mod failures;
mod managing;
mod publishing;
mod reading;
#[cfg(target_os = "linux")]
mod terminal;
mod working;

use std::fs::{self, File};
use std::process::{Command, Output};

use crate::harness::{Client, Process, Server, Value, buslane};

/// A shell in the server's directory, with `BUSLANE_URL` and `BUSLANE_TOKEN` set.
struct Shell {
    server: Server,
    tenant: Client,
}

impl Shell {
    async fn start() -> Self {
        Self::on(Server::start().await)
    }

    fn on(server: Server) -> Self {
        let tenant = server.tenant();
        Self { server, tenant }
    }

    /// `words` is split at spaces, and each of `more` is one argument.
    fn command(&self, words: &str, more: &[&str]) -> Command {
        let mut command = buslane();
        command.current_dir(self.server.directory());
        command.env("BUSLANE_URL", &self.server.api);
        command.env("BUSLANE_TOKEN", &self.tenant.token);
        command.args(words.split(' ')).args(more);
        command
    }

    fn run(&self, words: &str) -> Outcome {
        self.run_with(words, &[])
    }

    fn run_with(&self, words: &str, more: &[&str]) -> Outcome {
        Outcome::of(&mut self.command(words, more))
    }

    fn feed(&self, words: &str, stdin: impl AsRef<[u8]>) -> Outcome {
        self.write("stdin", stdin);
        let stdin = File::open(self.server.directory().join("stdin")).unwrap();
        Outcome::of(self.command(words, &[]).stdin(stdin))
    }

    fn spawn(&self, words: &str, more: &[&str]) -> Process {
        Process::spawn(&mut self.command(words, more))
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.server.directory().join(name), content).unwrap();
    }

    /// Empty if there is no such file.
    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.server.directory().join(name)).unwrap_or_default()
    }

    /// The payloads that wait in a topic, one to a line. It takes them.
    fn drain(&self, topic: &str) -> String {
        self.run(&format!("consume {topic} --count 100000")).ok()
    }

    /// The backlog and the messages in flight of a topic's `default` group.
    async fn unsettled(&self, topic: &str) -> [u64; 2] {
        let path = format!("/v1/queue/topic/{topic}/group/default");
        let group = self.tenant.get(&path).await.expect(200);
        ["backlog", "inFlight"].map(|field| group[field].as_u64().unwrap())
    }
}

#[derive(Debug)]
struct Outcome {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Outcome {
    fn of(command: &mut Command) -> Self {
        let Output {
            status,
            stdout,
            stderr,
        } = command.output().unwrap();
        Self {
            status: status.code(),
            stdout: String::from_utf8(stdout).unwrap(),
            stderr: String::from_utf8(stderr).unwrap(),
        }
    }

    /// Stdout, after asserting success.
    #[track_caller]
    fn ok(self) -> String {
        assert_eq!(self.status, Some(0), "{self:?}");
        self.stdout
    }

    #[track_caller]
    fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Stdout, after asserting the exit status and a part of stderr.
    #[track_caller]
    fn fails(self, status: i32, saying: &str) -> String {
        assert!(
            self.status == Some(status) && self.stderr.contains(saying),
            "{self:?}"
        );
        self.stdout
    }
}
