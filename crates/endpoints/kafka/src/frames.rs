//! A connection's bytes: frames in, within their limits and deadlines, and answers out.

use std::time::Duration;

use buslane_gateway::BodyPermit;
use buslane_gateway::logs::LogClient;
use bytes::{Buf as _, BufMut as _, Bytes, BytesMut};
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::time::{Instant, timeout, timeout_at};

use crate::Transport;
use crate::failure::Close;

const MAX_BEFORE_LOGIN: usize = 64 << 10;
/// What franz-go and sarama take a broker's limit to be.
const MAX_PRODUCE: usize = 100 << 20;
const MAX_OTHER: usize = 4 << 20;
const LONGEST_IDLE: Duration = Duration::from_secs(10 * 60);
/// Without a byte read or a part written, within a frame.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_UPLOAD: Duration = Duration::from_secs(300);
const SMALL_READ: usize = 2048;
const WRITE_BYTES: usize = 256 << 10;
const CLOSED: Close = Close("the client has closed it");
const STALLED: Close = Close("the client is too slow, or idle");

pub(crate) struct Frames {
    transport: Box<dyn Transport>,
    /// What has been read beyond the last frame.
    unread: BytesMut,
    partial: Option<Partial>,
}

/// A frame whose length is known.
struct Partial {
    length: usize,
    body: Vec<u8>,
    /// Set once the body may be read.
    deadline: Option<Instant>,
    permit: Option<BodyPermit>,
}

pub(crate) struct Frame {
    pub(crate) bytes: Bytes,
    /// Hold it until the request is answered.
    pub(crate) permit: Option<BodyPermit>,
}

impl Partial {
    /// Memory grows with what has arrived, and not with what was claimed. Cancel-safe.
    async fn fill(&mut self, transport: &mut Box<dyn Transport>) -> Result<(), Close> {
        if let (Some(permit), None) = (&self.permit, self.deadline) {
            let reserved = Box::pin(permit.reserve(self.length)).await;
            reserved.map_err(|_| Close("too many large requests are under way"))?;
        }
        let deadline = *self.deadline.get_or_insert(Instant::now() + LONGEST_UPLOAD);
        let body = &mut self.body;
        while let left @ 1.. = self.length - body.len() {
            if body.len() == body.capacity() {
                body.reserve_exact(left.min(3 * body.len().max(BodyPermit::SMALL_BODY)));
            }
            let mut room = (&mut *body).limit(left);
            let deadline = deadline.min(Instant::now() + LONGEST_PAUSE);
            let read = timeout_at(deadline, transport.read_buf(&mut room)).await;
            let count = read.map_err(|_| STALLED)?.ok();
            count.filter(|count| *count > 0).ok_or(CLOSED)?;
        }
        Ok(())
    }
}

impl Frames {
    pub(crate) fn new(transport: Box<dyn Transport>) -> Self {
        Self {
            transport,
            unread: BytesMut::new(),
            partial: None,
        }
    }

    /// Cancel-safe.
    pub(crate) async fn next(&mut self, client: Option<&LogClient>) -> Result<Frame, Close> {
        let partial = match &mut self.partial {
            Some(partial) => partial,
            None => {
                let length = self.read_length(client.is_some()).await?;
                if length <= self.unread.len().min(BodyPermit::SMALL_BODY) {
                    let (bytes, permit) = (self.unread.split_to(length).freeze(), None);
                    return Ok(Frame { bytes, permit });
                }
                let is_large = length > BodyPermit::SMALL_BODY;
                self.partial.insert(Partial {
                    length,
                    body: self.unread.split_to(length.min(self.unread.len())).into(),
                    deadline: None,
                    permit: client.filter(|_| is_large).map(LogClient::body_permit),
                })
            }
        };
        partial.fill(&mut self.transport).await?;
        let (bytes, permit) = (
            std::mem::take(&mut partial.body).into(),
            partial.permit.take(),
        );
        self.partial = None;
        Ok(Frame { bytes, permit })
    }

    async fn read_length(&mut self, is_logged_in: bool) -> Result<usize, Close> {
        // The length, and the request's key if there is room for one.
        let idle_until = Instant::now() + LONGEST_IDLE;
        while self.unread.len() < 4 || self.unread.len() < 6 && (&self.unread[..]).get_u32() >= 2 {
            timeout_at(idle_until, self.read_ahead())
                .await
                .map_err(|_| STALLED)??;
        }
        let length = self.unread.get_u32() as usize;
        let limit = match (is_logged_in, self.unread.starts_with(&[0, 0])) {
            (false, _) => MAX_BEFORE_LOGIN,
            (true, true) => MAX_PRODUCE,
            (true, false) => MAX_OTHER,
        };
        (length <= limit)
            .then_some(length)
            .ok_or(Close("a frame is too large"))
    }

    /// Cancel-safe.
    async fn read_ahead(&mut self) -> Result<(), Close> {
        self.unread.reserve(SMALL_READ);
        let read = self.transport.read_buf(&mut self.unread).await;
        read.ok().filter(|count| *count > 0).map(drop).ok_or(CLOSED)
    }

    /// Returns if the client goes away. One that has sent much meanwhile is not noticed. Cancel-safe.
    pub(crate) async fn closed(&mut self) -> Close {
        while self.unread.len() < BodyPermit::SMALL_BODY {
            if let Err(why) = self.read_ahead().await {
                return why;
            }
        }
        std::future::pending().await
    }

    pub(crate) async fn write(&mut self, answer: &[u8]) -> Result<(), Close> {
        for part in answer.chunks(WRITE_BYTES) {
            let write = async {
                self.transport.write_all(part).await?;
                self.transport.flush().await
            };
            (timeout(LONGEST_PAUSE, write).await.map_err(|_| STALLED)?).map_err(|_| CLOSED)?;
        }
        Ok(())
    }

    /// Ends the connection so that what was written still arrives: closing it with unread bytes would reset it.
    pub(crate) async fn close(&mut self) {
        let close = async {
            self.transport.shutdown().await.ok();
            while self.read_ahead().await.is_ok() {
                self.unread.clear();
            }
        };
        timeout(Duration::from_secs(1), close).await.ok();
    }
}
