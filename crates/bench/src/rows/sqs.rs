//! The cycle of a job through SQS: send, receive and delete. Its baselines are ElasticMQ, and the
//! same cycle on `/v1/queue`. An untimed cycle comes first, because a JVM is slow until it is warm.

use std::borrow::Cow;
use std::ops::Range;

use anyhow::{Result, ensure};
use futures_util::TryFutureExt as _;
use futures_util::future::{try_join, try_join_all};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::cycle::{self, Seen, Shape};
use super::queue::{index_of, payload};
use super::{Sample, rate};
use crate::server::{Server, ServerKind};
use crate::sqs::Connection;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Answer<'a> {
    successful: Vec<IgnoredAny>,
    #[serde(borrow)]
    messages: Vec<Message<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Message<'a> {
    body: &'a str,
    #[serde(borrow)]
    receipt_handle: Cow<'a, str>,
}

pub(super) async fn run(server: &Server, count: u64, shape: Shape) -> Result<Sample> {
    if server.kind() == ServerKind::QueueApi {
        cycle::run(server, count, shape).await?;
        // The first cycle's workers have left polls behind, which must take nothing of the second.
        let mut connection = crate::http::Connection::open(&server.api, &server.token).await?;
        connection
            .call("DELETE", "/v1/queue/topic/bench", "")
            .await?;
        return cycle::run(server, count, shape).await;
    }
    on_queue(server, "warm", count, shape).await?;
    on_queue(server, "bench", count, shape).await
}

async fn on_queue(server: &Server, name: &str, count: u64, shape: Shape) -> Result<Sample> {
    let connect = || try_join_all((0..shape.connections).map(|_| Connection::open(server)));
    let (mut senders, workers) = (connect().await?, connect().await?);
    let create = format!(r#"{{"QueueName":"{name}"}}"#);
    let created: Value = serde_json::from_slice(senders[0].call("CreateQueue", &create).await?)?;
    let url = &format!(r#""QueueUrl":{}"#, created["QueueUrl"]);
    let send = async |connection: &mut Connection, indexes: Range<u64>| {
        let entries = indexes.map(|index| format!(r#""MessageBody":{}"#, payload(index)));
        call_for_all(connection, "SendMessage", url, entries.collect(), shape).await
    };
    let receive = format!(
        r#"{{{url},"MaxNumberOfMessages":{},"WaitTimeSeconds":1}}"#,
        shape.batch
    );
    let work = async |connection: &mut Connection, seen: &Seen| {
        let answer: Answer<'_> =
            serde_json::from_slice(connection.call("ReceiveMessage", &receive).await?)?;
        let mut entries = Vec::new();
        for message in answer.messages {
            seen.add(index_of(message.body)?)?;
            entries.push(format!(r#""ReceiptHandle":"{}""#, message.receipt_handle));
        }
        let count = entries.len();
        call_for_all(connection, "DeleteMessage", url, entries, shape).await?;
        Ok(count)
    };
    let sending = cycle::publish_all(&mut senders, count, shape.batch, send);
    let both = try_join(sending, cycle::work_all(workers, count, work)).map_ok(drop);
    let sample = rate(server, count, both).await?;

    let describe = format!(r#"{{{url},"AttributeNames":["All"]}}"#);
    let queue: Value =
        serde_json::from_slice(senders[0].call("GetQueueAttributes", &describe).await?)?;
    let is_zero = |kind| queue["Attributes"][format!("ApproximateNumberOfMessages{kind}")] == "0";
    ensure!(
        is_zero("") && is_zero("NotVisible"),
        "not everything is deleted: {queue}"
    );
    Ok(sample)
}

/// Calls an action, or its batch if the shape has batches. An entry is an object's fields.
async fn call_for_all(
    connection: &mut Connection,
    action: &str,
    url: &str,
    entries: Vec<String>,
    shape: Shape,
) -> Result<()> {
    match &entries[..] {
        [] => return Ok(()),
        [entry] if shape.batch == 1 => {
            return (connection.call(action, &format!("{{{url},{entry}}}")).await).map(drop);
        }
        _ => {}
    }
    let number = |(id, entry)| format!(r#"{{"Id":"{id}",{entry}}}"#);
    let numbered = Vec::from_iter(entries.iter().enumerate().map(number)).join(",");
    let (action, body) = (
        format!("{action}Batch"),
        format!(r#"{{{url},"Entries":[{numbered}]}}"#),
    );
    let answer = connection.call(&action, &body).await?;
    let done = serde_json::from_slice::<Answer<'_>>(answer)?
        .successful
        .len();
    ensure!(done == entries.len(), "{action}: {}", answer.escape_ascii());
    Ok(())
}
