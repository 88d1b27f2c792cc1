//! Moving messages out of a dead-letter queue.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use buslane_gateway::{Action, OpenQueue, Refusal};
use buslane_queue::{MoveStatus, MoveTask, TopicName};

use super::Call;
use crate::address::{is_fifo_name, name_in_arn};
use crate::answer::Answer;
use crate::error::{Code, Error, Result};
use crate::input::{Input, required, within};

const MAX_RATE: u32 = 500;
const MAX_LISTED: u32 = 10;

fn not_found(refusal: Refusal) -> Error {
    Error::from(refusal).recoded(Code::QueueDoesNotExist, Code::ResourceNotFoundException)
}

fn name_in(parameter: &str, arn: &str) -> Result<TopicName> {
    name_in_arn(arn).ok_or_else(|| Error::invalid(parameter, "it is no queue's ARN"))
}

async fn open_source<'a>(call: &Call<'a>, class: Action, input: &Input) -> Result<OpenQueue<'a>> {
    let name = name_in("SourceArn", required("SourceArn", &input.source_arn)?)?;
    call.caller
        .open_queue(class, &name)
        .await
        .map_err(not_found)
}

fn handle(source: &TopicName, id: u64) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(format!("{id}:{source}"))
}

fn read_handle(handle: &str) -> Option<(TopicName, u64)> {
    let decoded = BASE64_URL_SAFE_NO_PAD.decode(handle).ok()?;
    let (id, source) = str::from_utf8(&decoded).ok()?.split_once(':')?;
    Some((TopicName::new(source).ok()?, id.parse().ok()?))
}

pub(super) async fn start(call: &mut Call<'_>, input: Input) -> Result<()> {
    let source = open_source(call, Action::Manage, &input).await?;
    let rate = input.max_number_of_messages_per_second;
    let rate = within("MaxNumberOfMessagesPerSecond", rate, 1..=MAX_RATE)?;
    let destination = input.destination_arn.as_ref().filter(|arn| !arn.is_empty());
    let destination = destination
        .map(|arn| name_in("DestinationArn", arn))
        .transpose()?;
    if destination
        .as_ref()
        .is_some_and(|it| is_fifo_name(it) != is_fifo_name(source.name()))
    {
        let rule = "the source and the destination are both FIFO, or neither is";
        return Err(Error::invalid("DestinationArn", rule));
    }
    let id = source
        .start_move(destination.as_ref(), rate)
        .await
        .map_err(not_found)?;
    call.answer.text("TaskHandle", &handle(source.name(), id));
    Ok(())
}

pub(super) async fn cancel(call: &mut Call<'_>, input: Input) -> Result<()> {
    let unknown = || Error::new(Code::ResourceNotFoundException, "there is no such task");
    let (name, id) =
        read_handle(required("TaskHandle", &input.task_handle)?).ok_or_else(unknown)?;
    let source = call
        .caller
        .open_queue(Action::Manage, &name)
        .await
        .map_err(not_found)?;
    let task = source.cancel_move(id).await?.ok_or_else(unknown)?;
    call.answer
        .number("ApproximateNumberOfMessagesMoved", task.moved);
    Ok(())
}

pub(super) async fn list(call: &mut Call<'_>, input: Input) -> Result<()> {
    call.caller.check_reader()?;
    let source = open_source(call, Action::Read, &input).await?;
    let limit = within("MaxResults", input.max_results, 1..=MAX_LISTED)?;
    let tasks = source
        .move_tasks()
        .await?
        .into_iter()
        .take(limit.unwrap_or(1) as usize);
    let write = |answer: &mut Answer, task: MoveTask| {
        let (status, failure) = match &task.status {
            MoveStatus::Running => ("RUNNING", None),
            MoveStatus::Cancelling => ("CANCELLING", None),
            MoveStatus::Cancelled => ("CANCELLED", None),
            MoveStatus::Failed(reason) => ("FAILED", Some(reason)),
            _ => ("COMPLETED", None),
        };
        let is_running = task.status == MoveStatus::Running;
        answer.optional(
            "TaskHandle",
            is_running.then(|| handle(source.name(), task.id)),
        );
        answer.text("Status", status);
        answer.text("SourceArn", &call.origin.arn(source.name()));
        answer.optional(
            "DestinationArn",
            task.destination.map(|it| call.origin.arn(&it)),
        );
        if let Some(rate) = task.rate {
            answer.number("MaxNumberOfMessagesPerSecond", rate.into());
        }
        answer.number("ApproximateNumberOfMessagesMoved", task.moved);
        answer.number("ApproximateNumberOfMessagesToMove", task.to_move);
        answer.optional("FailureReason", failure);
        answer.number("StartedTimestamp", task.started_at);
    };
    let names = ("Results", "ListMessageMoveTasksResultEntry");
    call.answer.required_objects(names, tasks, write);
    Ok(())
}
