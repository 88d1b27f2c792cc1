//! The program that a worker runs for each message, through its [supervisor](super::supervisor).

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt as _;
use std::path::Path;
use std::process::{Command, ExitStatus};

use anyhow::ensure;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use rustix::fs::{Access, access};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::protocol::{self, Receiver, Report, Request};
use crate::client::failure::UsageError;
use crate::client::message::Message;
use crate::output;

/// Finds a misspelt program before it costs any message a delivery.
pub(super) fn check(command: &[OsString]) -> Result<(), UsageError> {
    let program = Path::new(command.first().map_or("".as_ref(), OsString::as_os_str));
    let can_run = |path: &Path| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    let is_found = match std::env::var_os("PATH") {
        _ if program.as_os_str().as_encoded_bytes().contains(&b'/') => can_run(program),
        Some(paths) => std::env::split_paths(&paths).any(|path| can_run(&path.join(program))),
        None => true,
    };
    is_found.then_some(()).ok_or_else(|| {
        UsageError(format!(
            "cannot run {program:?}: there is no such executable. Write a script's path as \
             ./NAME, and a shell command as: sh -c 'COMMAND'"
        ))
    })
}

pub(super) struct Program {
    requests: UnboundedSender<Request>,
    /// `None` once the supervisor is gone.
    running: RefCell<Option<HashMap<u64, Running>>>,
    jobs_started: Cell<u64>,
}

struct Running {
    process_group: Option<Pid>,
    ended: oneshot::Sender<io::Result<(ExitStatus, String)>>,
}

impl Program {
    /// Starts the supervisor. Nothing ends unless its reports are passed to [`Self::listen`].
    pub(super) async fn start(command: &[OsString]) -> anyhow::Result<(Self, Receiver)> {
        let (ours, theirs) = UnixStream::pair()?;
        // It is not waited for, since it ends only when this process does.
        Command::new(std::env::current_exe()?)
            .arg(protocol::FLAG)
            .args(command)
            .stdin(OwnedFd::from(theirs))
            .spawn()?;
        let (requests, mut reports) = protocol::connect(ours)?;
        let is_ready = matches!(reports.next().await, Some(Report::Ready));
        ensure!(is_ready, "it ended at once");
        let program = Self {
            requests,
            running: RefCell::new(Some(HashMap::new())),
            jobs_started: Cell::new(0),
        };
        Ok((program, reports))
    }

    /// Returns if the supervisor dies, after killing the commands that it leaves behind.
    pub(super) async fn listen(&self, mut reports: Receiver, stop: &CancellationToken) {
        while let Some(report) = reports.next().await {
            let mut running = self.running.borrow_mut();
            let running = running.get_or_insert_default();
            match report {
                Report::Ready => {}
                Report::StopRequested => stop.cancel(),
                Report::Started { job, process_group } => {
                    if let Some(job) = running.get_mut(&job) {
                        job.process_group = Pid::from_raw(process_group);
                    }
                }
                Report::Ended {
                    job,
                    outcome,
                    stderr,
                } => {
                    if let Some(job) = running.remove(&job) {
                        let outcome = outcome.map_err(io::Error::from_raw_os_error);
                        let ending = |status| (ExitStatus::from_raw(status), stderr);
                        job.ended.send(outcome.map(ending)).ok();
                    }
                }
            }
        }
        self.signal_all(Signal::KILL);
        self.running.take();
    }

    pub(super) fn has_lost_supervisor(&self) -> bool {
        self.running.borrow().is_none()
    }

    pub(super) fn signal_all(&self, signal: Signal) {
        let running = self.running.borrow();
        let jobs = running.iter().flat_map(HashMap::values);
        for group in jobs.filter_map(|job| job.process_group) {
            kill_process_group(group, signal).ok();
        }
    }

    /// Runs the program to its end. If `interruption` comes first, it and its children are killed.
    /// Returns its status and the end of its stderr.
    pub(super) async fn run(
        &self,
        message: &Message,
        payload: Vec<u8>,
        interruption: impl Future<Output = ()>,
    ) -> io::Result<(ExitStatus, String)> {
        let job = self.jobs_started.replace(self.jobs_started.get() + 1);
        let (ended, mut ending) = oneshot::channel();
        let entry = Running {
            process_group: None,
            ended,
        };
        match self.running.borrow_mut().as_mut() {
            Some(running) => running.insert(job, entry),
            None => return Err(lost_supervisor()),
        };
        let start = Request::Start {
            job,
            environment: environment(message),
            input: STANDARD.encode(payload),
        };
        self.requests.send(start).ok();
        let ended = tokio::select! {
            biased;
            ended = &mut ending => ended,
            () = interruption => {
                self.requests.send(Request::Kill { job }).ok();
                ending.await
            }
        };
        ended.unwrap_or_else(|_| Err(lost_supervisor()))
    }
}

pub(super) fn lost_supervisor() -> io::Error {
    io::Error::other("the process that supervises the commands has died")
}

fn environment(message: &Message) -> Vec<(String, Option<String>)> {
    let mut key = message.partition_key.clone();
    if key.take_if(|key| key.contains('\0')).is_some() {
        output::note(format_args!(
            "{}: BUSLANE_PARTITION_KEY is left unset, since no variable can hold the key's NUL",
            message.message_id
        ));
    }
    let variables = [
        ("BUSLANE_TOPIC", Some(message.topic.clone())),
        ("BUSLANE_MESSAGE_ID", Some(message.message_id.clone())),
        (
            "BUSLANE_DELIVERY_COUNT",
            Some(message.delivery_count.to_string()),
        ),
        ("BUSLANE_HEADERS", Some(message.headers.to_string())),
        ("BUSLANE_PARTITION_KEY", key),
        (
            "BUSLANE_PARTITION_KEY_ENCODING",
            message.partition_key_encoding.clone(),
        ),
        ("BUSLANE_ENCODING", message.encoding.clone()),
    ];
    variables
        .map(|(name, value)| (name.to_owned(), value))
        .into()
}
