//! A request that is refused before its body is read still has that body read and discarded.
//!
//! Otherwise the connection is reset under a client that is still sending, and most clients then
//! report that instead of the 401, 403 or 429.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use tokio::runtime::Handle;
use tokio::time::timeout;

const MAX_DISCARDED: usize = 16 * 1024 * 1024;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct DrainOnDrop {
    /// `None` only while it is being dropped.
    body: Option<Incoming>,
    is_untouched: bool,
}

impl DrainOnDrop {
    pub(super) fn new(body: Incoming) -> Self {
        Self {
            is_untouched: !body.is_end_stream(),
            body: Some(body),
        }
    }
}

impl Body for DrainOnDrop {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        self.is_untouched = false;
        let body = self.body.as_mut();
        body.map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(context))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}

impl Drop for DrainOnDrop {
    fn drop(&mut self) {
        if self.is_untouched
            && self.size_hint().lower() <= MAX_DISCARDED as u64
            && let (Some(body), Ok(runtime)) = (self.body.take(), Handle::try_current())
        {
            runtime.spawn(async { timeout(DRAIN_TIMEOUT, discard(body)).await });
        }
    }
}

async fn discard(mut body: Incoming) {
    let mut size = 0;
    while size <= MAX_DISCARDED
        && let Some(Ok(frame)) =
            std::future::poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await
    {
        size += frame.data_ref().map_or(0, Bytes::len);
    }
}
