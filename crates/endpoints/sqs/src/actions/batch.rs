//! What the three batches share: the rules for their entries' ids, and the form of their answers.

use crate::answer::Answer;
use crate::error::{Code, Error, Result};
use crate::input::{Entry, MAX_ENTRIES};

const MAX_ID_BYTES: usize = 80;
const FAILED: (&str, &str) = ("Failed", "BatchResultErrorEntry");

/// The ids of a batch's entries, in order.
pub(super) struct Ids(Vec<String>);

impl Ids {
    pub(super) fn take(entries: &mut [Entry]) -> Result<Self> {
        if entries.is_empty() {
            return Err(Error::new(
                Code::EmptyBatchRequest,
                "a batch needs an entry",
            ));
        } else if entries.len() > MAX_ENTRIES {
            let text = "a batch has at most 10 entries";
            return Err(Error::new(Code::TooManyEntriesInBatchRequest, text));
        }
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        let mut ids = Vec::with_capacity(entries.len());
        for entry in entries {
            let id = entry
                .id
                .take()
                .ok_or_else(|| Error::missing("an entry's Id"))?;
            if !(1..=MAX_ID_BYTES).contains(&id.len()) || !id.bytes().all(is_plain) {
                let text = "an entry's Id is 1 to 80 of A-Z a-z 0-9 _ -";
                return Err(Error::new(Code::InvalidBatchEntryId, text));
            } else if ids.contains(&id) {
                let text = format!("two entries have the Id {id}");
                return Err(Error::new(Code::BatchEntryIdsNotDistinct, text));
            }
            ids.push(id);
        }
        Ok(Self(ids))
    }

    /// `element` is the name of a successful entry in XML.
    pub(super) fn answer<T>(
        &self,
        answer: &mut Answer,
        (element, always_lists_failures): (&'static str, bool),
        outcomes: Vec<Result<T>>,
        fields: impl Fn(&mut Answer, &T),
    ) {
        let entries = || self.0.iter().zip(&outcomes);
        let successes = entries().filter_map(|(id, outcome)| Some((id, outcome.as_ref().ok()?)));
        answer.required_objects(
            ("Successful", element),
            successes,
            |answer, (id, success)| {
                answer.text("Id", id);
                fields(answer, success);
            },
        );
        if always_lists_failures || outcomes.iter().any(Result::is_err) {
            let failures = entries().filter_map(|(id, it)| Some((id, it.as_ref().err()?)));
            answer.required_objects(FAILED, failures, |answer, (id, error)| {
                answer.text("Id", id);
                answer.boolean("SenderFault", error.code.is_senders_fault());
                answer.text("Code", error.code.old_name());
                answer.text("Message", &error.message);
            });
        }
    }
}

/// Puts the outcomes of the entries that were valid in their places among those that were not.
pub(super) fn merge<Valid, T>(
    checked: Vec<Result<Valid>>,
    outcomes: Vec<std::result::Result<T, impl Into<Error>>>,
) -> Vec<Result<(Valid, T)>> {
    let mut outcomes = outcomes.into_iter();
    let merge = |checked: Result<Valid>| match checked {
        Ok(valid) => Some(outcomes.next()?.map(|it| (valid, it)).map_err(Into::into)),
        Err(error) => Some(Err(error)),
    };
    checked.into_iter().filter_map(merge).collect()
}

/// The outcome of an action on one message.
pub(super) fn only<T>(mut outcomes: Vec<Result<T>>) -> Result<T> {
    let lost = || {
        Err(Error::new(
            Code::ServiceUnavailable,
            "the queue gave no answer",
        ))
    };
    outcomes.pop().unwrap_or_else(lost)
}
