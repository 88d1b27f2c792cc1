//! The requests about streams and about the account.

use std::collections::BTreeMap;
use std::sync::Arc;

use buslane_store::Lane;
use buslane_wire::jetstream::{
    AccountInfo, AccountLimits, ApiError, ApiStatistics, ErrorCode, PageRequest, PurgeRequest,
    PurgeResponse, StreamConfig, StreamInfo, StreamInfoRequest, StreamPage, Success,
};
use serde::Serialize;

use super::{Reply, expect_empty, page, parse_optional, reply};
use crate::engine::Engine;
use crate::engine::attempt::Pause;
use crate::engine::filter::search_by;
use crate::engine::settings::{self, first_fault, invalid};
use crate::engine::stream::{Stream, config};
use crate::limits;

#[derive(Serialize)]
struct Created {
    #[serde(flatten)]
    info: StreamInfo,
    did_create: bool,
}

/// An info whose subjects are one page of a list.
#[derive(Serialize)]
struct Details {
    #[serde(flatten)]
    info: StreamInfo,
    total: usize,
    offset: i64,
    limit: usize,
}

/// Returns the config, and whether the request is pedantic.
fn parse_config(name: &str, body: &[u8]) -> Result<(StreamConfig, bool), ApiError> {
    let mut config: StreamConfig = parse_optional(body)?;
    let is_pedantic = config.other.remove("pedantic") == Some(true.into());
    settings::refuse_unknown(&config.other, config::UNSUPPORTED)?;
    first_fault([
        (config.name != name, ErrorCode::STREAM_MISMATCH),
        (name.contains(['/', '\\']), ErrorCode::STREAM_NAME_PATH),
    ])?;
    Ok((config, is_pedantic))
}

impl Engine {
    pub(super) fn account_info(&mut self) -> Reply {
        let mut info = AccountInfo {
            streams: self.streams.len() as u64,
            consumers: self.context.consumer_count as u64,
            limits: AccountLimits {
                max_memory: -1,
                max_storage: -1,
                max_streams: -1,
                max_consumers: -1,
                max_ack_pending: -1,
                memory_max_stream_bytes: -1,
                storage_max_stream_bytes: -1,
                max_bytes_required: false,
            },
            api: ApiStatistics {
                level: limits::API_LEVEL,
                ..self.requests
            },
            ..AccountInfo::default()
        };
        for stream in self.streams.iter() {
            let (used, reserved) = match stream.is_logged() {
                true => (&mut info.storage, &mut info.reserved_storage),
                false => (&mut info.memory, &mut info.reserved_memory),
            };
            *used += self.context.store.lane(stream.id).weight();
            *reserved = reserved.saturating_add(stream.config.max_bytes.max(0) as u64);
        }
        reply(&info)
    }

    pub(super) fn create_stream(&mut self, name: &str, body: &[u8]) -> Reply {
        let (mut config, is_pedantic) = parse_config(name, body)?;
        if config.sealed {
            return Err(invalid("stream configuration for create can not be sealed").into());
        }
        config::admit(&mut config, is_pedantic)?;
        if config.mirror_direct {
            return Err(invalid("stream has no mirror but does have mirror direct").into());
        }
        match self.streams.named(name) {
            Some(known) if known.config == config => {}
            Some(_) => return Err(ErrorCode::STREAM_NAME_IN_USE.into()),
            None => {
                self.check_overlap(&config)?;
                if self.streams.len() >= limits::STREAMS {
                    return Err(ErrorCode::STREAM_LIMIT.into());
                }
                self.context.claim_disk(body.len())?;
                (self.streams).insert(Stream::create(config, &mut self.context)?);
            }
        }
        reply(&Created {
            info: self.streams.require(name)?.info(&mut self.context)?,
            did_create: true,
        })
    }

    pub(super) fn update_stream(&mut self, name: &str, body: &[u8]) -> Reply {
        let (mut config, is_pedantic) = parse_config(name, body)?;
        config::admit(&mut config, is_pedantic)?;
        config::admit_update(&self.streams.require(name)?.config, &mut config)?;
        self.check_overlap(&config)?;
        let stream = self.streams.require(name)?;
        if stream.config != config {
            if stream.is_logged() {
                self.context.claim_config(Some(&stream.config), &config)?;
            }
            stream.update(config, &mut self.context)?;
        }
        reply(&stream.info(&mut self.context)?)
    }

    fn check_overlap(&self, config: &StreamConfig) -> Result<(), ErrorCode> {
        let mut captures =
            (config.subjects.iter()).flat_map(|one| self.context.router.overlapping(one));
        match captures.any(|capture| *capture.name != config.name) {
            true => Err(ErrorCode::SUBJECT_OVERLAP),
            false => Ok(()),
        }
    }

    pub(super) fn delete_stream(&mut self, name: &str, body: &[u8]) -> Reply {
        expect_empty(body)?;
        let id = self.streams.require(name)?.id;
        if let Some(stream) = self.streams.take(id) {
            stream.delete(&mut self.context);
        }
        reply(&Success { success: true })
    }

    pub(super) fn check_purge(
        &mut self,
        name: &str,
        request: &PurgeRequest,
    ) -> Result<(), ApiError> {
        if (request.seq > 0 && request.keep > 0) || request.seq > limits::LARGEST_SEQUENCE {
            return Err(ErrorCode::BAD_REQUEST.into());
        }
        let config = &self.streams.require(name)?.config;
        if config.sealed {
            Err(ErrorCode::STREAM_SEALED.into())
        } else if config.deny_purge {
            Err(ErrorCode::PURGE_FAILED.because("stream purge not permitted"))
        } else {
            Ok(())
        }
    }

    pub(super) fn purge_stream(&mut self, name: &str, body: &[u8]) -> Reply {
        let request: PurgeRequest = parse_optional(body)?;
        self.check_purge(name, &request)?;
        let (stream, context) = (self.streams.require(name)?, &mut self.context);
        let (progress, earlier) = context.attempt.purge.take().unzip();
        let (purged, progress) = match context.attempt.may_pause {
            true => stream.purge_step(&request, progress, context)?,
            false => (stream.purge(&request, context)?, None),
        };
        let purged = purged + earlier.unwrap_or(0);
        if let Some(progress) = progress {
            context.attempt.purge = Some((progress, purged));
            context.attempt.pause = Some(Pause::Slice);
        }
        reply(&PurgeResponse {
            success: true,
            purged,
        })
    }

    pub(super) fn stream_info(&mut self, name: &str, body: &[u8]) -> Reply {
        let request: StreamInfoRequest = parse_optional(body)?;
        let stream = self.streams.require(name)?;
        let mut details = Details {
            info: stream.info(&mut self.context)?,
            total: 0,
            offset: 0,
            limit: 0,
        };
        let (id, store) = (stream.id, &mut self.context.store);
        if request.deleted_details {
            let gaps = gaps(store.lane(id));
            details.info.state.deleted = gaps.take(limits::STREAM_DETAILS).collect();
        }
        let mut subjects = match request.subjects_filter.as_str() {
            "" => Vec::new(),
            pattern => search_by(pattern, |keys| store.key_counts(id, keys)),
        };
        if !subjects.is_empty() {
            (details.total, details.limit) = (subjects.len(), limits::STREAM_DETAILS);
            details.offset = request.offset.max(0);
            // Only the page is put in order, by the map that takes it.
            let page = page(request.offset, details.total, details.limit);
            for bound in [page.end, page.start] {
                if (1..subjects.len()).contains(&bound) {
                    subjects.select_nth_unstable(bound);
                }
                subjects.truncate(page.end);
            }
            let page = subjects.drain(page);
            let page = page.map(|(subject, count)| (subject.to_owned(), count));
            details.info.state.subjects = BTreeMap::from_iter(page);
        }
        reply(&details)
    }

    pub(super) fn stream_names(&mut self, body: &[u8]) -> Reply {
        reply(&self.stream_page(body, 1024)?)
    }

    pub(super) fn stream_list(&mut self, body: &[u8]) -> Reply {
        let names = self.stream_page(body, 256)?;
        let mut streams = Vec::new();
        for name in &names.streams {
            streams.push(self.streams.require(name)?.info(&mut self.context)?);
        }
        reply(&StreamPage {
            streams,
            total: names.total,
            offset: names.offset,
            limit: names.limit,
        })
    }

    /// With a subject, the cost follows the streams that it finds and not all that exist.
    fn stream_page(&self, body: &[u8], size: usize) -> Result<StreamPage<String>, ApiError> {
        let request: PageRequest = parse_optional(body)?;
        let take = |names: &mut dyn Iterator<Item = &Arc<str>>, total| {
            let page = page(request.offset, total, size);
            let names = names.skip(page.start).take(page.len());
            StreamPage {
                total: total as u64,
                offset: page.start as u64,
                limit: size as u64,
                streams: names.map(|name| name.to_string()).collect(),
            }
        };
        if request.subject.is_empty() {
            return Ok(take(&mut self.streams.names(), self.streams.len()));
        }
        let mut names = Vec::new();
        if limits::is_acceptable_pattern(&request.subject) {
            let captures = self.context.router.overlapping(&request.subject);
            names.extend(captures.into_iter().map(|capture| capture.name));
        }
        names.sort_unstable();
        names.dedup();
        Ok(take(&mut names.iter(), names.len()))
    }
}

/// The removed sequences after the first live one.
fn gaps(lane: &Lane) -> impl Iterator<Item = u64> {
    let starts = lane.runs().map(|(_, last)| last + 1);
    let ends = lane.runs().skip(1).map(|(first, _)| first);
    let ends = ends.chain([lane.last_sequence() + 1]);
    starts.zip(ends).flat_map(|(start, end)| start..end)
}
