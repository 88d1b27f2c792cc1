//! The requests about consumers.

use buslane_wire::Timestamp;
use buslane_wire::jetstream::{
    ApiError, ConsumerInfo, ConsumerPage, CreateConsumerRequest, ErrorCode, PageRequest,
    PauseRequest, PauseResponse, Success,
};
use serde_json::json;

use super::{Reply, expect_empty, page, parse, parse_optional, reply};
use crate::engine::Engine;
use crate::engine::advisory::{Event, random_name};
use crate::engine::consumer::{Consumer, config};
use crate::engine::context::{Context, Failure, Slot};
use crate::engine::settings;
use crate::engine::stream::Stream;

pub(super) fn find<'a>(
    stream: &'a mut Stream,
    name: &str,
) -> Result<(Slot, &'a mut Consumer), ErrorCode> {
    let slot = stream.consumers.slot_of(name);
    let found = slot.and_then(|slot| Some((slot, stream.consumers.get_mut(slot)?)));
    found.ok_or(ErrorCode::CONSUMER_NOT_FOUND)
}

fn info(stream: &mut Stream, name: &str, context: &mut Context) -> Result<ConsumerInfo, Failure> {
    let (_, consumer) = find(stream, name)?;
    Ok(consumer.info(context)?)
}

impl Engine {
    /// `tokens` is the subject from the stream's name on.
    pub(super) fn create_consumer(
        &mut self,
        tokens: &[&str],
        must_be_durable: bool,
        body: &[u8],
    ) -> Reply {
        let mut request: CreateConsumerRequest = parse(body)?;
        settings::refuse_unknown(&request.config.other, config::UNSUPPORTED)?;
        request.apply_subject(tokens, must_be_durable)?;
        if request.config.num_replicas > 1 {
            return Err(ErrorCode::REPLICAS_UNSUPPORTED.into());
        } else if request.config.name.is_empty() {
            request.config.name = random_name(12);
        }
        let (stream, context) = (self.streams.require(tokens[0])?, &mut self.context);
        let name = request.config.name.clone();
        stream.put_consumer(request.config, request.action, request.pedantic, context)?;
        reply(&info(stream, &name, context)?)
    }

    pub(super) fn consumer_info(&mut self, stream: &str, name: &str, body: &[u8]) -> Reply {
        expect_empty(body)?;
        let stream = self.streams.require(stream)?;
        reply(&info(stream, name, &mut self.context)?)
    }

    pub(super) fn delete_consumer(&mut self, stream: &str, name: &str, body: &[u8]) -> Reply {
        expect_empty(body)?;
        let stream = self.streams.require(stream)?;
        let (slot, _) = find(stream, name)?;
        stream.delete_consumer(slot, &mut self.context)?;
        reply(&Success { success: true })
    }

    pub(super) fn pause_consumer(&mut self, stream: &str, name: &str, body: &[u8]) -> Reply {
        let request: PauseRequest = parse_optional(body)?;
        let (stream, context) = (self.streams.require(stream)?, &mut self.context);
        let (slot, consumer) = find(stream, name)?;
        let mut config = consumer.config.clone();
        config.pause_until = (request.pause_until).filter(|time| *time != Timestamp::NEVER);
        let pause_until = config.pause_until.unwrap_or_default();
        if config.pause_until != consumer.config.pause_until {
            stream.update_consumer(slot, config, context)?;
        }
        let (_, consumer) = find(stream, name)?;
        let pause_remaining = consumer.pause_remaining(context);
        let paused = !pause_remaining.is_zero();
        consumer.advise(
            Event::CONSUMER_PAUSE,
            context,
            || json!({"paused": paused, "pause_until": pause_until}),
        );
        reply(&PauseResponse {
            paused,
            pause_until,
            pause_remaining,
        })
    }

    pub(super) fn consumer_names(&mut self, stream: &str, body: &[u8]) -> Reply {
        reply(&self.consumer_page(stream, body, 1024)?)
    }

    pub(super) fn consumer_list(&mut self, stream: &str, body: &[u8]) -> Reply {
        let names = self.consumer_page(stream, body, 256)?;
        let stream = self.streams.require(stream)?;
        let infos = (names.consumers.iter()).map(|name| info(stream, name, &mut self.context));
        reply(&ConsumerPage {
            consumers: infos.collect::<Result<_, _>>()?,
            total: names.total,
            offset: names.offset,
            limit: names.limit,
        })
    }

    fn consumer_page(
        &mut self,
        stream: &str,
        body: &[u8],
        size: usize,
    ) -> Result<ConsumerPage<String>, ApiError> {
        let request: PageRequest = parse_optional(body)?;
        let consumers = &self.streams.require(stream)?.consumers;
        let page = page(request.offset, consumers.len(), size);
        let names = consumers.names().skip(page.start).take(page.len());
        Ok(ConsumerPage {
            total: consumers.len() as u64,
            offset: page.start as u64,
            limit: size as u64,
            consumers: names.map(str::to_owned).collect(),
        })
    }
}
