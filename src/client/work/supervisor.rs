//! The process that starts a worker's commands, and kills them when the worker is gone.
//!
//! A worker that gets SIGKILL cannot do that itself. Its end of their socket closes however it
//! dies, and this process has a session of its own, so no signal to the worker's group reaches it.
//!
//! That session has no terminal. In the worker's session, a command that read the terminal or
//! changed its settings would be stopped as a background job, and hold its lease for ever.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd as _, OwnedFd};
use std::os::unix::process::{CommandExt as _, ExitStatusExt as _};
use std::process::{Child, Command, ExitCode, Stdio};

use anyhow::Context as _;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use futures_util::StreamExt as _;
use futures_util::stream::FuturesUnordered;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group, setsid};
use tokio::io::AsyncWriteExt as _;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};

use super::protocol::{self, Report, Request};
use super::stderr::Relay;
use crate::client::failure;
use crate::signals::StopSignals;

/// Runs as a supervisor, if a worker has started this process as one.
pub(crate) fn supervise(arguments: &[OsString]) -> Option<ExitCode> {
    let [_, flag, command @ ..] = arguments else {
        return None;
    };
    (flag == protocol::FLAG).then(|| {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let outcome = (builder.enable_all().build().map_err(anyhow::Error::from))
            .and_then(|runtime| runtime.block_on(serve(command)))
            .context("the supervisor of the commands failed");
        outcome.map_or_else(|error| failure::report(&error), |()| ExitCode::SUCCESS)
    })
}

/// The process group of each running job. They are killed however [`serve`] ends.
#[derive(Default)]
struct Groups(HashMap<u64, Pid>);

impl Drop for Groups {
    fn drop(&mut self) {
        self.0.values().copied().for_each(kill);
    }
}

fn kill(group: Pid) {
    kill_process_group(group, Signal::KILL).ok();
}

async fn serve(command: &[OsString]) -> anyhow::Result<()> {
    // These may be sent to every `buslane` at once. Catching, unlike ignoring, is not inherited.
    let mut signals = StopSignals::catch()?;
    let _caught = [signal(SignalKind::hangup())?, signal(SignalKind::quit())?];
    setsid()?;
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    let (reports, mut requests) = protocol::connect(socket.into())?;
    let mut groups = Groups::default();
    let mut endings = FuturesUnordered::new();
    reports.send(Report::Ready).ok();
    loop {
        let report = tokio::select! {
            request = requests.next() => match request {
                None => return Ok(()),
                Some(Request::Kill { job }) => {
                    groups.0.get(&job).copied().into_iter().for_each(kill);
                    continue;
                }
                Some(Request::Start { job, environment, input }) => {
                    match start(command, environment) {
                        Ok(mut child) => {
                            let group = Pid::from_child(&child);
                            groups.0.insert(job, group);
                            feed(&mut child, STANDARD.decode(input)?)?;
                            let relay = child.stderr.take().map(Relay::start).transpose()?;
                            let wait = move || (job, child.wait(), relay.map(Relay::finish));
                            endings.push(tokio::task::spawn_blocking(wait));
                            Report::Started { job, process_group: group.as_raw_nonzero().get() }
                        }
                        Err(error) => {
                            let errno = error.raw_os_error().unwrap_or(Errno::INVAL.raw_os_error());
                            Report::Ended { job, outcome: Err(errno), stderr: String::new() }
                        }
                    }
                }
            },
            Some(ending) = endings.next() => {
                let (job, status, stderr) = ending?;
                let status = status?;
                // What a failed command leaves running would run beside its retry.
                if let Some(group) = groups.0.remove(&job).filter(|_| !status.success()) {
                    kill(group);
                }
                let stderr = stderr.unwrap_or_default();
                Report::Ended { job, outcome: Ok(status.into_raw()), stderr }
            }
            () = signals.next() => Report::StopRequested,
        };
        reports.send(report).ok();
    }
}

fn start(command: &[OsString], environment: Vec<(String, Option<String>)>) -> io::Result<Child> {
    let (program, arguments) = command.split_first().ok_or(io::ErrorKind::NotFound)?;
    let mut command = Command::new(program);
    for (name, value) in environment {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command.args(arguments).stdin(Stdio::piped());
    command.stderr(Stdio::piped()).process_group(0).spawn()
}

/// Writes in the background and on no thread, since a program need not read its input.
fn feed(child: &mut Child, input: Vec<u8>) -> io::Result<()> {
    if let Some(stdin) = child.stdin.take() {
        let mut stdin = pipe::Sender::from_owned_fd(OwnedFd::from(stdin))?;
        tokio::spawn(async move { stdin.write_all(&input).await });
    }
    Ok(())
}
