//! Child processes that never outlive their test.

use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};

pub(crate) use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::NamedTempFile;

use super::eventually;

/// The binary under test, without the settings of whoever runs the tests.
pub(crate) fn buslane() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_buslane"));
    for (name, _) in std::env::vars_os() {
        if name == "PORT" || name == "OPS_PORT" || name.as_encoded_bytes().starts_with(b"BUSLANE_")
        {
            command.env_remove(name);
        }
    }
    command
}

/// Its output goes to files, so it never blocks on a pipe. A failing test shows its log.
pub(crate) struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let child = command
            .stdin(Stdio::null())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
        Self {
            child,
            stdout,
            stderr,
        }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub(crate) fn stderr(&self) -> String {
        read(&self.stderr)
    }

    /// Waits until `find` sees something in the output. Fails at once if the process ends first.
    pub(crate) async fn watch<T>(&mut self, what: &str, find: impl Fn(&Self) -> Option<T>) -> T {
        eventually(what, async || {
            let ended = self.child.try_wait().unwrap();
            let found = find(self);
            assert!(
                found.is_some() || ended.is_none(),
                "{ended:?} before {what}"
            );
            found
        })
        .await
    }

    /// Does nothing once the process has ended, because its id may be somebody else's by now.
    pub(crate) fn signal(&mut self, signal: Signal) {
        if self.child.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    pub(crate) async fn exit(&mut self) -> ExitStatus {
        eventually("the process to end", async || {
            self.child.try_wait().unwrap()
        })
        .await
    }

    pub(crate) async fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.exit().await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        const SHOWN_LINES: usize = 40;

        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            let log = self.stderr();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n");
            eprintln!("--- the log of process {} ends with\n{tail}", self.id());
        }
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}
