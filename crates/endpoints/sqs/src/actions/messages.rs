//! Sending, receiving, deleting and hiding messages.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use buslane_gateway::{Action, OpenQueue};
use buslane_queue::{ConsumeOptions, Published};

use super::Call;
use super::batch::{Ids, merge, only};
use crate::address::is_fifo;
use crate::answer::Answer;
use crate::attributes::{MAX_MESSAGE_BYTES, VISIBILITY_SECONDS, WAIT_SECONDS, seconds};
use crate::error::{Code, Error, Result};
use crate::input::{Entry, Input, MAX_ENTRIES, required, within};
use crate::message::{self, Checksums, Rules, Selection};

pub(super) async fn send(call: &mut Call<'_>, input: Input) -> Result<()> {
    let queue = call.open(Action::Publish, &input).await?;
    let sent = only(send_all(&queue, vec![input.into_entry()]).await?)?;
    write_sent(&mut call.answer, &sent, is_fifo(&queue));
    Ok(())
}

pub(super) async fn send_batch(call: &mut Call<'_>, mut input: Input) -> Result<()> {
    let queue = call.open(Action::Publish, &input).await?;
    let ids = Ids::take(&mut input.entries.0)?;
    let size: usize = input.entries.0.iter().map(message::size).sum();
    if size > MAX_MESSAGE_BYTES as usize {
        let text = format!("the batch has {size} bytes, and must not be above {MAX_MESSAGE_BYTES}");
        return Err(Error::new(Code::BatchRequestTooLong, text));
    }
    let (outcomes, is_fifo) = (send_all(&queue, input.entries.0).await?, is_fifo(&queue));
    let write = |answer: &mut Answer, sent: &_| write_sent(answer, sent, is_fifo);
    ids.answer(
        &mut call.answer,
        ("SendMessageBatchResultEntry", false),
        outcomes,
        write,
    );
    Ok(())
}

async fn send_all(
    queue: &OpenQueue<'_>,
    entries: Vec<Entry>,
) -> Result<Vec<Result<(Checksums, Published)>>> {
    let (rules, mut messages) = (Rules::of(queue), Vec::with_capacity(entries.len()));
    let accept = |entry| {
        let (message, checksums) = message::accept(entry, rules)?;
        messages.push(message);
        Ok(checksums)
    };
    let checked = entries.into_iter().map(accept).collect();
    Ok(merge(checked, queue.send(messages).await?))
}

fn write_sent(answer: &mut Answer, (md5, published): &(Checksums, Published), is_fifo: bool) {
    answer.text("MessageId", &message::message_id(&published.message_id));
    answer.text("MD5OfMessageBody", &md5.body);
    answer.optional("MD5OfMessageAttributes", md5.attributes.as_ref());
    answer.optional(
        "MD5OfMessageSystemAttributes",
        md5.system_attributes.as_ref(),
    );
    let offset = published.offset.filter(|_| is_fifo);
    answer.optional("SequenceNumber", offset.map(|offset| offset.to_string()));
}

/// Workers take a 503 for an outage and poll again, but some take a 403 for a lack of rights.
pub(super) async fn receive(call: &mut Call<'_>, input: Input) -> Result<()> {
    let outcome = try_receive(call, &input).await;
    outcome.map_err(|error| error.recoded(Code::RequestThrottled, Code::ServiceUnavailable))
}

async fn try_receive(call: &mut Call<'_>, input: &Input) -> Result<()> {
    let mut queue = call.open(Action::Consume, input).await?;
    let count = within(
        "MaxNumberOfMessages",
        input.max_number_of_messages,
        1..=MAX_ENTRIES as u32,
    )?;
    let wait = within("WaitTimeSeconds", input.wait_time_seconds, WAIT_SECONDS)?;
    let wait = wait.or(queue.options().wait_seconds).unwrap_or(0);
    let mut options = ConsumeOptions::new(count.unwrap_or(1) as usize, seconds(wait));
    options.lease = within(
        "VisibilityTimeout",
        input.visibility_timeout,
        VISIBILITY_SECONDS,
    )?
    .map(seconds);
    let mut selection = Selection::new(input)?;
    let received = queue.receive(options).await?;
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    selection.now = now.unwrap_or_default().as_millis() as u64;
    (selection.is_fifo, selection.lease) = (is_fifo(&queue), queue.lease());
    let write = |answer: &mut Answer, one| message::write(answer, one, &selection, &call.origin);
    call.answer
        .objects(("Messages", "Message"), received, write);
    Ok(())
}

pub(super) async fn delete(call: &mut Call<'_>, input: Input) -> Result<()> {
    let queue = call.open(Action::Settle, &input).await?;
    only(delete_all(&queue, &[input.into_entry()]).await?).map(drop)
}

pub(super) async fn delete_batch(call: &mut Call<'_>, mut input: Input) -> Result<()> {
    let queue = call.open(Action::Settle, &input).await?;
    let ids = Ids::take(&mut input.entries.0)?;
    let outcomes = delete_all(&queue, &input.entries.0).await?;
    ids.answer(
        &mut call.answer,
        ("DeleteMessageBatchResultEntry", true),
        outcomes,
        |_, _| {},
    );
    Ok(())
}

async fn delete_all<'a>(
    queue: &OpenQueue<'_>,
    entries: &'a [Entry],
) -> Result<Vec<Result<(&'a str, ())>>> {
    let handle = |entry: &'a Entry| required("ReceiptHandle", &entry.receipt_handle);
    let checked = Vec::from_iter(entries.iter().map(handle));
    let handles = Vec::from_iter(checked.iter().flatten().copied());
    let late = |error| match Error::from(error) {
        error if error.code != Code::MessageNotInflight => error,
        _ => Error::invalid("ReceiptHandle", "The receipt handle has expired."),
    };
    let outcomes = queue.delete(&handles).await?.into_iter();
    Ok(merge(
        checked,
        outcomes.map(|it| it.map_err(late)).collect(),
    ))
}

pub(super) async fn change_visibility(call: &mut Call<'_>, input: Input) -> Result<()> {
    let queue = call.open(Action::Settle, &input).await?;
    only(change_all(&queue, &[input.into_entry()]).await?).map(drop)
}

pub(super) async fn change_visibility_batch(call: &mut Call<'_>, mut input: Input) -> Result<()> {
    let queue = call.open(Action::Settle, &input).await?;
    let ids = Ids::take(&mut input.entries.0)?;
    let outcomes = change_all(&queue, &input.entries.0).await?;
    let form = ("ChangeMessageVisibilityBatchResultEntry", true);
    ids.answer(&mut call.answer, form, outcomes, |_, _| {});
    Ok(())
}

type Change<'a> = (&'a str, Duration);

async fn change_all<'a>(
    queue: &OpenQueue<'_>,
    entries: &'a [Entry],
) -> Result<Vec<Result<(Change<'a>, ())>>> {
    let change = |entry: &'a Entry| {
        let handle = required("ReceiptHandle", &entry.receipt_handle)?;
        let time = within(
            "VisibilityTimeout",
            entry.visibility_timeout,
            VISIBILITY_SECONDS,
        )?;
        Ok((
            handle,
            seconds(time.ok_or_else(|| Error::missing("VisibilityTimeout"))?),
        ))
    };
    let checked: Vec<Result<Change<'_>>> = entries.iter().map(change).collect();
    let changes = Vec::from_iter(checked.iter().flatten().copied());
    let outcomes = match changes.is_empty() {
        true => Vec::new(),
        false => queue.change_visibility(&changes).await?,
    };
    Ok(merge(checked, outcomes))
}
