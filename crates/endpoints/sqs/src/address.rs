//! Queue URLs and ARNs. The account in them is a constant, so that no org shows.
//!
//! On input only the name counts, and nothing is ever fetched from a URL.

use buslane_queue::{TopicName, WorkQueue};
use http::header::HOST;
use http::request::Parts;
use http::uri::Authority;

use crate::error::{Error, Result};

pub(crate) const ACCOUNT: &str = "123456789012";
const FIFO_SUFFIX: &str = ".fifo";
/// The longest name that DNS has, and a port.
const MAX_HOST_BYTES: usize = 259;

/// Where a request was sent. Many clients connect to the host of a queue's URL, so it is echoed.
pub(crate) struct Origin<'a> {
    request: &'a Parts,
    has_tls: bool,
    region: &'a str,
}

impl<'a> Origin<'a> {
    pub(crate) fn new(request: &'a Parts, has_tls: bool, region: &'a str) -> Self {
        Self {
            request,
            has_tls,
            region,
        }
    }

    pub(crate) fn url(&self, name: &TopicName) -> Result<String> {
        let header = |name: &str| self.request.headers.get(name)?.to_str().ok();
        let host = header(HOST.as_str())
            .filter(|host| host.len() <= MAX_HOST_BYTES && host.parse::<Authority>().is_ok())
            .ok_or_else(|| Error::invalid("Host", "the header must name this server"))?;
        // Each proxy on the way may add one.
        let forwarded = header("x-forwarded-proto").and_then(|all| all.split(',').next());
        let has_tls = forwarded.map_or(self.has_tls, |it| it.trim().eq_ignore_ascii_case("https"));
        let scheme = if has_tls { "https" } else { "http" };
        Ok(format!("{scheme}://{host}/{ACCOUNT}/{name}"))
    }

    pub(crate) fn arn(&self, name: &TopicName) -> String {
        format!("arn:aws:sqs:{}:{ACCOUNT}:{name}", self.region)
    }

    /// The queue that a request is about: its `QueueUrl`, or else its own path.
    pub(crate) fn queue(&self, url: &Option<String>) -> Result<TopicName> {
        let url = url.as_deref().filter(|url| !url.is_empty());
        let name = url.unwrap_or(self.request.uri.path()).trim_end_matches('/');
        match name.rsplit('/').next().filter(|name| !name.is_empty()) {
            None => Err(Error::missing("QueueUrl")),
            Some(name) => TopicName::new(name).map_err(|_| Error::no_queue()),
        }
    }
}

pub(crate) fn name_in_arn(arn: &str) -> Option<TopicName> {
    let parts = Vec::from_iter(arn.splitn(6, ':'));
    let ["arn", _, "sqs", _, _, name] = parts[..] else {
        return None;
    };
    TopicName::new(name).ok()
}

pub(crate) fn is_fifo_name(name: &TopicName) -> bool {
    name.as_str().ends_with(FIFO_SUFFIX)
}

pub(crate) fn is_fifo(queue: &WorkQueue) -> bool {
    queue.is_ordered() && is_fifo_name(queue.name())
}
