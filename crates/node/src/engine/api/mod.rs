//! The subjects that the engine serves: `$JS.API`, acknowledgements and flow control.

mod consumers;
mod extension;
mod keys;
mod messages;
mod streams;
mod transfer;

use buslane_wire::MessageRef;
use buslane_wire::headers::name;
use buslane_wire::jetstream::{
    ACK_PREFIX, API_PREFIX, AckSubject, AckVerb, ErrorCode, encode_response, expect_empty, page,
    parse_optional_request as parse_optional, parse_request as parse,
};
use serde::Serialize;

use super::consumer::Consumer;
use super::context::{Context, Failure, StoreResult};
use super::output::Requester;
use super::{Engine, reserve};
use crate::intake::{self, DIRECT_GET_PREFIX, PULL_PREFIX};
use crate::limits;

const FLOW_PREFIX: &str = "$JS.FC.";
const LOAD_PREFIX: &str = "$JS.API.BUSLANE.LOAD.";
const LEVEL_TOO_HIGH: &str = "412 Required Api Level";

/// The kind of reply that is not JSON, unless it is a refusal.
const BINARY_KIND: &str = "buslane_read";

/// A reply's fields, as a JSON object.
type Reply = Result<Vec<u8>, Failure>;

fn reply(fields: &impl Serialize) -> Reply {
    Ok(super::journal::to_json(fields))
}

fn needs_higher_level(message: &MessageRef<'_>) -> bool {
    buslane_wire::jetstream::needs_higher_level(message.headers, limits::API_LEVEL)
}

pub(super) fn answers_in_json(subject: &str) -> bool {
    subject.starts_with(API_PREFIX)
        && !subject.starts_with(PULL_PREFIX)
        && !subject.starts_with(DIRECT_GET_PREFIX)
}

impl Engine {
    /// Returns whether there is anything to serve this subject.
    #[inline]
    pub(super) fn serve(
        &mut self,
        message: &MessageRef<'_>,
        requester: &mut Requester<'_>,
    ) -> StoreResult<bool> {
        let subject = message.subject;
        if subject.starts_with(ACK_PREFIX) {
            self.acknowledge(message, requester)
        } else if let Some(target) = subject.strip_prefix(DIRECT_GET_PREFIX) {
            self.direct_get(target, message, requester)
        } else if let Some(target) = subject.strip_prefix(PULL_PREFIX) {
            let names = target.split_once('.').unwrap_or_default();
            self.with_consumer(names, |consumer, context| match requester {
                _ if needs_higher_level(message) => {
                    context.output.status(requester, LEVEL_TOO_HIGH, &[]);
                    Ok(())
                }
                Requester::Inbox(inbox) => consumer.pull(inbox, message.payload, context),
                _ => Ok(()),
            })
        } else if let Some(target) = subject.strip_prefix(FLOW_PREFIX) {
            let mut tokens = target.split('.');
            let names = tokens.next().zip(tokens.next()).unwrap_or_default();
            self.with_consumer(names, |consumer, context| {
                consumer.confirm_flow(subject, context);
                Ok(())
            })
        } else if let Some(target) = subject.strip_prefix(LOAD_PREFIX) {
            // Its headers are the stored message's, so none of them is obeyed.
            let outcome = self.load_message(target, message);
            let outcome = outcome.map_err(|failure| self.context.refusal_for(failure));
            let body = encode_response("buslane_load", outcome);
            self.context.output.answer(requester, &[], &body);
            let (stream, _) = target.split_once('.').unwrap_or_default();
            self.settle(stream).map(|()| true)
        } else {
            self.call(message, requester).map(|()| true)
        }
    }

    /// Returns whether the consumer exists.
    #[inline]
    pub(super) fn with_consumer(
        &mut self,
        (stream, consumer): (&str, &str),
        work: impl FnOnce(&mut Consumer, &mut Context) -> StoreResult<()>,
    ) -> StoreResult<bool> {
        let Some(stream) = self.streams.named(stream) else {
            return Ok(false);
        };
        let Some(consumer) = stream.consumers.named(consumer) else {
            return Ok(false);
        };
        let outcome = work(consumer, &mut self.context);
        stream.settle(&mut self.context).and(outcome).map(|()| true)
    }

    #[inline]
    pub(super) fn acknowledge(
        &mut self,
        message: &MessageRef<'_>,
        requester: &mut Requester<'_>,
    ) -> StoreResult<bool> {
        let Some(ack) = AckSubject::parse(message.subject) else {
            return Ok(false);
        };
        let verb = AckVerb::parse(message.payload);
        let stream = self.streams.named(ack.stream);
        let removes = stream.is_some_and(|stream| stream.removes_acknowledged());
        self.with_consumer((ack.stream, ack.consumer), |consumer, context| {
            if let Some(verb) = verb {
                if let Err(failure) = consumer.prepare_ack(&ack, verb, removes, context) {
                    let refusal = context.refusal_for(failure);
                    context.refuse_ack(requester, refusal);
                    return Ok(());
                }
                consumer.acknowledge(&ack, verb, context);
            }
            match (verb, &requester) {
                (Some(AckVerb::Next(pull)), Requester::Inbox(inbox)) => {
                    consumer.pull(inbox, pull, context)?;
                }
                _ => context.output.answer(requester, &[], &[]),
            }
            Ok(())
        })
    }

    /// Serves a request of the JSON API.
    fn call(&mut self, message: &MessageRef<'_>, requester: &mut Requester<'_>) -> StoreResult<()> {
        let operation = message.subject.strip_prefix(API_PREFIX).unwrap_or_default();
        let tokens: Vec<&str> = operation.split('.').collect();
        let (kind, stream, handler) = route(&tokens);
        let is_read = intake::is_read(message.subject);
        let tier = message.headers.get(name::RESERVE).unwrap_or_default();
        let outcome = match reserve::parse_tier(tier.as_bytes()) {
            _ if needs_higher_level(message) => Err(ErrorCode::REQUIRED_API_LEVEL.into()),
            Err(refusal) => Err(refusal),
            Ok(tier) => {
                let outer = std::mem::replace(&mut self.context.tier, tier);
                if is_read {
                    self.context.begin_read();
                }
                let outcome = handler(self, &tokens, message.payload);
                self.context.tier = outer;
                if self.context.end_read(outcome.as_ref().err()) {
                    return Ok(());
                }
                outcome.map_err(|failure| self.context.refusal_for(failure))
            }
        };
        if self.context.attempt.pause.is_some() {
            return self.settle(stream);
        }
        self.requests.total += 1;
        self.requests.errors += u64::from(outcome.is_err());
        let body = match outcome {
            Ok(bytes) if kind == BINARY_KIND => bytes,
            outcome => encode_response(kind, outcome),
        };
        let mut answer = |context: &mut Context| context.output.answer(requester, &[], &body);
        match self.streams.named(stream).filter(|_| is_read) {
            Some(stream) => self.context.showing(stream.id, answer),
            None => answer(&mut self.context),
        }
        // Only now, so that a new consumer's counts are reported before its first delivery.
        self.settle(stream)
    }

    fn settle(&mut self, stream: &str) -> StoreResult<()> {
        match self.streams.named(stream) {
            Some(stream) => stream.settle(&mut self.context),
            None => Ok(()),
        }
    }
}

type Handler = fn(&mut Engine, &[&str], &[u8]) -> Reply;

/// The reply's type, the stream that the request is about, and its handler.
fn route<'a>(tokens: &[&'a str]) -> (&'static str, &'a str, Handler) {
    match *tokens {
        ["INFO"] => ("account_info", "", |engine, _, _| engine.account_info()),
        ["STREAM", "NAMES"] => ("stream_names", "", |engine, _, body| {
            engine.stream_names(body)
        }),
        ["STREAM", "LIST"] => ("stream_list", "", |engine, _, body| {
            engine.stream_list(body)
        }),
        ["STREAM", "CREATE", stream] => ("stream_create", stream, |engine, at, body| {
            engine.create_stream(at[2], body)
        }),
        ["STREAM", "UPDATE", stream] => ("stream_update", stream, |engine, at, body| {
            engine.update_stream(at[2], body)
        }),
        ["STREAM", "INFO", stream] => ("stream_info", stream, |engine, at, body| {
            engine.stream_info(at[2], body)
        }),
        ["STREAM", "DELETE", stream] => ("stream_delete", stream, |engine, at, body| {
            engine.delete_stream(at[2], body)
        }),
        ["STREAM", "PURGE", stream] => ("stream_purge", stream, |engine, at, body| {
            engine.purge_stream(at[2], body)
        }),
        ["STREAM", "MSG", "GET", stream] => ("stream_msg_get", stream, |engine, at, body| {
            engine.get_message(at[3], body)
        }),
        ["STREAM", "MSG", "DELETE", stream] => ("stream_msg_delete", stream, |engine, at, body| {
            engine.delete_message(at[3], body)
        }),
        ["CONSUMER", "CREATE", stream, ..] => ("consumer_create", stream, |engine, at, body| {
            engine.create_consumer(&at[2..], false, body)
        }),
        ["CONSUMER", "DURABLE", "CREATE", stream, _] => {
            ("consumer_create", stream, |engine, at, body| {
                engine.create_consumer(&at[3..], true, body)
            })
        }
        ["CONSUMER", "NAMES", stream] => ("consumer_names", stream, |engine, at, body| {
            engine.consumer_names(at[2], body)
        }),
        ["CONSUMER", "LIST", stream] => ("consumer_list", stream, |engine, at, body| {
            engine.consumer_list(at[2], body)
        }),
        ["CONSUMER", "INFO", stream, _] => ("consumer_info", stream, |engine, at, body| {
            engine.consumer_info(at[2], at[3], body)
        }),
        ["CONSUMER", "DELETE", stream, _] => ("consumer_delete", stream, |engine, at, body| {
            engine.delete_consumer(at[2], at[3], body)
        }),
        ["CONSUMER", "PAUSE", stream, _] => ("consumer_pause", stream, |engine, at, body| {
            engine.pause_consumer(at[2], at[3], body)
        }),
        ["BUSLANE", "READ", stream] => (BINARY_KIND, stream, |engine, at, body| {
            engine.read_messages(at[2], body)
        }),
        ["BUSLANE", "PURGE", stream] => ("buslane_purge", stream, |engine, at, body| {
            engine.purge_step(at[2], body)
        }),
        ["BUSLANE", "KEYS", stream] => ("buslane_keys", stream, |engine, at, body| {
            engine.list_keys(at[2], body)
        }),
        ["BUSLANE", "LIST", _] => ("buslane_list", "", |engine, at, body| {
            engine.list_by_prefix(at[2], body)
        }),
        ["BUSLANE", "PROGRESS", stream, _] => ("buslane_progress", stream, |engine, at, body| {
            engine.read_progress(at[2], at[3], body)
        }),
        ["BUSLANE", "PLACE", stream, _] => ("buslane_place", stream, |engine, at, body| {
            engine.place_consumer(at[2], at[3], body)
        }),
        ["BUSLANE", "ERASE"] => ("buslane_erase", "", |engine, _, body| engine.erase(body)),
        _ => ("system", "", |_, at, _| {
            let text = format!("{API_PREFIX}{} is not supported", at.join("."));
            Err(ErrorCode::BAD_REQUEST.because(text).into())
        }),
    }
}
