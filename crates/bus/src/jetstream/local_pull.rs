//! A pull from the node in this process, which has one call for all of it.

use std::pin::pin;
use std::time::Duration;

use buslane_node::{Handle, Pulled};
use futures_util::FutureExt as _;
use tokio::time::sleep;

use super::puller::{End, end_of};
use super::{AckAddress, Delivery, Pull};
use crate::port::{TIMEOUT, no_answer, translate, with_timeout};
use crate::{ConsumerName, Error, StreamName};

/// How a pull ended.
pub(super) enum Outcome {
    Taken(Vec<Delivery>),
    /// There was no such consumer.
    Missing,
    /// The consumer was deleted during the wait, or the node cannot serve it at the moment.
    Interrupted,
}

pub(super) async fn pull(
    node: &Handle,
    (stream, consumer): (&StreamName, &ConsumerName),
    pull: Pull,
    stop: impl Future<Output = ()>,
) -> Result<Outcome, Error> {
    let mut stop = pin!(stop);
    // What is ready is taken even then.
    let is_stopped = pull.wait.is_zero() || stop.as_mut().now_or_never().is_some();
    let wait = if is_stopped {
        Duration::ZERO
    } else {
        pull.wait
    };
    let request = buslane_node::Pull::new(pull.batch, pull.max_bytes, wait);
    let sent = node.pull(stream.as_str(), consumer.as_str(), request);
    // Boxed, so that a pull which waits takes little memory.
    let mut pending = Box::pin(with_timeout(sent.map(|sent| sent.map_err(translate)))).await?;
    let pulled = tokio::select! {
        biased;
        pulled = &mut pending => pulled,
        () = stop, if !is_stopped => pending.cancel(),
        () = sleep(wait.saturating_add(TIMEOUT)) => return Err(no_answer()),
    };
    let Pulled {
        messages,
        since,
        status,
        ..
    } = match pulled.map_err(translate) {
        Err(Error::NoResponders) => return Ok(Outcome::Missing),
        pulled => pulled?,
    };
    if let Some(status) = status
        && end_of(&status)? == End::Absent
    {
        return Ok(Outcome::Interrupted);
    }
    let taken_at = std::time::UNIX_EPOCH + Duration::from_nanos(since.unix_nanoseconds() as u64);
    let deliver = |(message, numbers)| {
        let address = AckAddress::of(stream, consumer, numbers);
        Delivery::new(message, numbers, address, taken_at)
    };
    Ok(Outcome::Taken(messages.into_iter().map(deliver).collect()))
}
