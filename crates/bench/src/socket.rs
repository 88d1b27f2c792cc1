//! A buffered connection on which no wait is unbounded.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpStream;
use tokio::time::timeout;

/// Long enough for the slowest thing that is measured, a restart with many streams.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(300);
const READ_SIZE: usize = 256 << 10;

pub(crate) struct Socket {
    stream: TcpStream,
    /// Bytes that have been read. The reader drains what it has used.
    pub(crate) input: Vec<u8>,
    /// Bytes that the next `flush` writes.
    pub(crate) output: Vec<u8>,
}

impl Socket {
    pub(crate) async fn connect(address: &str) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self {
            stream,
            input: Vec::new(),
            output: Vec::new(),
        })
    }

    pub(crate) async fn flush(&mut self) -> Result<()> {
        let written = timeout(TIMEOUT, self.stream.write_all(&self.output)).await;
        written.context("the server stopped reading")??;
        self.output.clear();
        Ok(())
    }

    /// Flushes, then waits for more input.
    pub(crate) async fn exchange(&mut self) -> Result<()> {
        self.flush().await?;
        self.input.reserve(READ_SIZE);
        let read = timeout(TIMEOUT, self.stream.read_buf(&mut self.input)).await;
        let read = read.context("the server did not answer in time")??;
        ensure!(read > 0, "the server closed the connection");
        Ok(())
    }
}
