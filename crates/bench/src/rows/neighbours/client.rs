//! The noisy org's HTTP client. It sends prepared bytes and discards the answers' bodies, because
//! it shares the machine's cores with the server.

use std::cell::RefCell;
use std::io::{self, ErrorKind};

use anyhow::{Context as _, Result};
use tokio::io::AsyncWriteExt as _;
use tokio::net::TcpStream;

use crate::http::Head;

/// No answer's head is longer.
const HEAD_SIZE: usize = 4 << 10;
const LAST_CHUNK: &[u8] = b"0\r\n\r\n";

thread_local! {
    /// All connections read into this, so that thousands of them need little memory.
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; 256 << 10]);
}

pub(super) fn request(token: &str, method: &str, path: &str, body: &str) -> String {
    format!(
        "{method} {path} HTTP/1.1\r\nhost: bench\r\nauthorization: Bearer {token}\r\n\
         content-length: {}\r\n\r\n{body}",
        body.len()
    )
}

pub(super) struct Client(TcpStream);

impl Client {
    pub(super) async fn connect(address: &str) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self(stream))
    }

    /// Returns the status once the whole answer has arrived.
    pub(super) async fn send(&mut self, request: &str) -> Result<u16> {
        let (head, mut received) = self.begin(request).await?;
        let length = head.body_length.context("an answer has no length")?;
        while received < length {
            received += self.read(usize::MAX, |_| {}).await?;
        }
        Ok(head.status)
    }

    /// Returns the answer's head, and how much of its body came with that.
    pub(super) async fn begin(&mut self, request: &str) -> Result<(Head, usize)> {
        self.0.write_all(request.as_bytes()).await?;
        let mut input = Vec::new();
        loop {
            let keep = |bytes: &[u8]| input.extend_from_slice(bytes);
            self.read(HEAD_SIZE, keep).await?;
            if let Some(head) = Head::parse(&input)? {
                let received = input.len() - head.length;
                return Ok((head, received));
            }
        }
    }

    /// Waits for more of an event stream, and returns how many bytes came. `None` is its end.
    pub(super) async fn next_events(&self) -> io::Result<Option<usize>> {
        let mut is_over = false;
        let find_end = |bytes: &[u8]| is_over = bytes.ends_with(LAST_CHUNK);
        let length = self.read(usize::MAX, find_end).await?;
        Ok((!is_over).then_some(length))
    }

    async fn read(&self, limit: usize, mut take: impl FnMut(&[u8])) -> io::Result<usize> {
        loop {
            self.0.readable().await?;
            let read: io::Result<usize> = SCRATCH.with_borrow_mut(|scratch| {
                let limit = limit.min(scratch.len());
                let length = self.0.try_read(&mut scratch[..limit])?;
                take(&scratch[..length]);
                Ok(length)
            });
            match read {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                read => return read,
            }
        }
    }
}
