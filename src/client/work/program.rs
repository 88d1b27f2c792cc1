//! The program that a worker runs for a message.

use std::ffi::OsString;
use std::io::{self, Write as _};
use std::os::unix::process::CommandExt as _;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use rustix::fs::{Access, access};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::client::failure::UsageError;
use crate::client::message::Message;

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

/// Runs the program to its end. If `interruption` comes first, the program and its children are
/// killed. They have a process group of their own, so Ctrl-C reaches only the worker.
pub(super) async fn run(
    command: &[OsString],
    message: &Message,
    payload: Vec<u8>,
    interruption: impl Future<Output = ()>,
) -> io::Result<ExitStatus> {
    let (program, arguments) = command.split_first().ok_or(io::ErrorKind::NotFound)?;
    let mut child = Command::new(program)
        .args(arguments)
        .env("BUSLANE_MESSAGE_ID", &message.message_id)
        .env("BUSLANE_DELIVERY_COUNT", message.delivery_count.to_string())
        .env("BUSLANE_HEADERS", message.headers.to_string())
        .stdin(Stdio::piped())
        .process_group(0)
        .spawn()?;
    let group = Pid::from_child(&child);
    let stdin = child.stdin.take();
    // Written concurrently with the wait, since a program need not read its input.
    tokio::task::spawn_blocking(move || stdin.map(|mut stdin| stdin.write_all(&payload)));
    let mut ending = tokio::task::spawn_blocking(move || child.wait());
    tokio::select! {
        biased;
        status = &mut ending => return status?,
        () = interruption => kill_process_group(group, Signal::KILL).ok(),
    };
    ending.await?
}
