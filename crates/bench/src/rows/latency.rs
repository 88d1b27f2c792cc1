//! The latency of acknowledged publishes at a fixed rate, while segments are written and reclaimed.
//!
//! The sender keeps to a schedule and never waits for an answer, and each latency counts from the
//! moment its message was due. So a stall shows in every message that it delays.

use std::io::Write as _;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use futures_util::future::try_join;
use serde_json::json;

use super::growth::Figures;
use super::streams::{PRELOAD_WINDOW, is_receipt};
use super::{Sample, Scale, payload, rate};
use crate::nats::{Connection, Message, Outbox};
use crate::server::Server;
use crate::socket::TIMEOUT;

/// The row in which both servers get the same load.
pub(crate) const EQUAL_RATES: &str = "growth-latency-equal";

const LENGTH: Duration = Duration::from_secs(6);
/// The sender's pause between writes. Waiting for it is part of every latency.
const PAUSE: Duration = Duration::from_micros(100);
/// One message in this many is kept, so that reclaiming any segment needs a copy.
const KEPT_ONE_IN: u64 = 1000;

/// The stream of a message, which is also its subject, and the sequence that it must get.
fn place(index: u64) -> (&'static str, u64) {
    let kept_so_far = (index + 1) / KEPT_ONE_IN;
    if (index + 1).is_multiple_of(KEPT_ONE_IN) {
        ("kept", kept_so_far)
    } else {
        ("rolling", index + 1 - kept_so_far)
    }
}

fn send(outbox: &mut Outbox<'_>, index: u64) {
    outbox.request(place(index).0.as_bytes(), index, &payload(index));
}

fn is_stored(reply: &Message<'_>, index: u64) -> bool {
    let (stream, sequence) = place(index);
    is_receipt(reply, stream, sequence)
}

/// The time that this many thousandths of `times` do not exceed.
pub(super) fn percentile(times: &mut [Duration], thousandths: usize) -> Sample {
    let rank = (times.len() * thousandths).div_ceil(1000);
    Sample::Latency(*times.select_nth_unstable(rank - 1).1)
}

#[derive(Clone, Copy)]
struct Schedule {
    /// The index of the first message, and when it is due.
    first: u64,
    start: Instant,
    count: u64,
    per_second: f64,
}

impl Schedule {
    fn due(&self, position: u64) -> Instant {
        self.start + Duration::from_secs_f64(position as f64 / self.per_second)
    }

    /// Blocks a thread, because the runtime's timers count whole milliseconds. The socket is
    /// handed back open: closing it with unread input would discard what it has yet to send.
    fn send_all(self, mut socket: TcpStream) -> Result<TcpStream> {
        let (mut output, mut sent) = (Vec::new(), 0);
        while sent < self.count {
            let now = Instant::now();
            while sent < self.count && self.due(sent) <= now {
                send(&mut Outbox::detached(&mut output), self.first + sent);
                sent += 1;
            }
            socket.write_all(&output)?;
            output.clear();
            std::thread::sleep(PAUSE);
        }
        Ok(socket)
    }

    async fn receive_all(self, connection: &mut Connection) -> Result<Vec<Duration>> {
        let mut latencies = vec![None; usize::try_from(self.count)?];
        let mut left = self.count;
        while left > 0 {
            let handle = |reply: Message<'_>, _: Outbox<'_>| {
                let position = reply
                    .request_number()
                    .and_then(|index| index.checked_sub(self.first));
                let position = position.filter(|&position| {
                    latencies.get(position as usize) == Some(&None)
                        && is_stored(&reply, self.first + position)
                });
                let position = position.with_context(|| reply.unexpected())?;
                latencies[position as usize] = Some(self.due(position).elapsed());
                left -= 1;
                Ok(())
            };
            connection.receive(handle).await?;
        }
        Ok(latencies.into_iter().flatten().collect())
    }
}

/// Makes the streams and fills them as fast as it can. Returns how many it sent, and at what rate.
async fn fill(connection: &mut Connection, scale: Scale) -> Result<(u64, f64)> {
    for (name, most) in [("kept", json!(-1)), ("rolling", json!(scale.of(100_000)))] {
        let config = json!({"name": name, "storage": "file", "max_msgs": most});
        connection
            .api(&format!("STREAM.CREATE.{name}"), &config)
            .await?;
    }
    let count = scale.of(400_000);
    let ask = |index, mut outbox: Outbox<'_>| send(&mut outbox, index);
    let check = |index, reply: &Message<'_>| is_stored(reply, index);
    let begun = Instant::now();
    connection
        .pipeline(count, PRELOAD_WINDOW, ask, check)
        .await?;
    Ok((count, count as f64 / begun.elapsed().as_secs_f64()))
}

/// The most messages a second that the server takes.
pub(crate) async fn maximum(server: &Server, scale: Scale) -> Result<f64> {
    let mut connection = Connection::requester(&server.bus).await?;
    Ok(fill(&mut connection, scale).await?.1)
}

/// At half of `baseline_maximum`, or else of the server's own.
pub(crate) async fn at_half_rate(
    server: &Server,
    scale: Scale,
    baseline_maximum: Option<f64>,
) -> Result<Figures> {
    let mut connection = Connection::requester(&server.bus).await?;
    let (first, own_maximum) = fill(&mut connection, scale).await?;
    let (whose, per_second) = match baseline_maximum {
        Some(maximum) => ("nats-server's", maximum / 2.0),
        None => ("the server's own", own_maximum / 2.0),
    };

    let mut socket = TcpStream::connect(&server.bus)?;
    socket.set_nodelay(true)?;
    socket.set_write_timeout(Some(TIMEOUT))?;
    socket.write_all(b"CONNECT {\"verbose\":false}\r\n")?;
    let count = (per_second * scale.of_time(LENGTH).as_secs_f64()).ceil() as u64;
    let schedule = Schedule {
        first,
        start: Instant::now(),
        count,
        per_second,
    };
    let mut latencies = Vec::new();
    let work = async {
        let sender =
            async { tokio::task::spawn_blocking(move || schedule.send_all(socket)).await? };
        (_, latencies) = try_join(sender, schedule.receive_all(&mut connection)).await?;
        Ok(())
    };
    let held = rate(server, count, work).await?;
    let mut figures = vec![(
        format!("Acknowledged publish at half {whose} maximum"),
        held,
    )];
    for (name, thousandths) in [("p50", 500), ("p99", 990), ("p99.9", 999)] {
        let title = format!("Latency at that rate, {name}");
        figures.push((title, percentile(&mut latencies, thousandths)));
    }
    Ok(figures)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_nearest_rank() {
        let mut times: Vec<_> = (1..=2000).rev().map(Duration::from_millis).collect();
        assert_eq!(percentile(&mut times, 500).to_string(), "1000.000 ms");
        assert_eq!(percentile(&mut times, 999).to_string(), "1998.000 ms");
        let mut one = [Duration::from_millis(7)];
        assert_eq!(percentile(&mut one, 500).to_string(), "7.000 ms");
    }
}
