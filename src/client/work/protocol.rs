//! What a worker and its supervisor say to each other: one JSON value to a line.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

/// The first argument that makes `buslane` a supervisor. The command follows it.
pub(super) const FLAG: &str = "--supervise";

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Start {
        job: u64,
        /// A variable with no value is removed.
        environment: Vec<(String, Option<String>)>,
        /// In base64.
        input: String,
    },
    Kill {
        job: u64,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    /// Signals from the terminal no longer reach the supervisor.
    Ready,
    /// It got SIGINT or SIGTERM, which is meant for the worker.
    StopRequested,
    Started {
        job: u64,
        process_group: i32,
    },
    /// With the status as `wait` gives it, or the `errno` of a command that could not start.
    Ended {
        job: u64,
        outcome: Result<i32, i32>,
        /// The end of it.
        stderr: String,
    },
}

pub(super) struct Receiver(Lines<BufReader<OwnedReadHalf>>);

impl Receiver {
    /// `None` once the other process is gone. It is safe to cancel.
    pub(super) async fn next<T: DeserializeOwned>(&mut self) -> Option<T> {
        serde_json::from_str(&self.0.next_line().await.ok()??).ok()
    }
}

/// Sending never waits, so the two cannot block each other. What is queued is bounded by the jobs.
pub(super) fn connect<T: Serialize + Send + 'static>(
    socket: std::os::unix::net::UnixStream,
) -> std::io::Result<(UnboundedSender<T>, Receiver)> {
    socket.set_nonblocking(true)?;
    let (reader, mut writer) = UnixStream::from_std(socket)?.into_split();
    let (sender, mut queue) = unbounded_channel::<T>();
    tokio::spawn(async move {
        while let Some(value) = queue.recv().await {
            let mut line = serde_json::to_vec(&value)?;
            line.push(b'\n');
            writer.write_all(&line).await?;
        }
        std::io::Result::Ok(())
    });
    Ok((sender, Receiver(BufReader::new(reader).lines())))
}
