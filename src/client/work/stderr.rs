//! Passing a command's stderr on unchanged, and keeping its end as the reason of a failure.

use std::io::{self, Read as _, Write as _};
use std::process::ChildStderr;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

/// With the exit status and JSON's escapes, it usually fits the KiB that the server keeps.
const KEPT_BYTES: usize = 800;
/// A child that the command leaves running keeps the pipe open, and must not hold up the job.
const LINGER: Duration = Duration::from_millis(250);

pub(super) struct Relay {
    end: Arc<Mutex<Vec<u8>>>,
    /// Closed when the pipe is.
    is_open: mpsc::Receiver<()>,
}

impl Relay {
    pub(super) fn start(mut pipe: ChildStderr) -> io::Result<Self> {
        let ((open, is_open), end) = (mpsc::channel(), Arc::new(Mutex::new(Vec::new())));
        let kept = end.clone();
        std::thread::Builder::new().spawn(move || {
            let (_open, mut buffer) = (open, [0; 8192]);
            while let Ok(length @ 1..) = pipe.read(&mut buffer) {
                let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
                kept.extend_from_slice(&buffer[..length]);
                let excess = kept.len().saturating_sub(KEPT_BYTES);
                kept.drain(..excess);
                drop(kept);
                io::stderr().write_all(&buffer[..length]).ok();
            }
        })?;
        Ok(Self { end, is_open })
    }

    /// Call it once the command has ended.
    pub(super) fn finish(self) -> String {
        self.is_open.recv_timeout(LINGER).ok();
        let end = self.end.lock().unwrap_or_else(PoisonError::into_inner);
        String::from_utf8_lossy(&end).into_owned()
    }
}
