//! Creating, inspecting, emptying and deleting streams.

use buslane_node::extension::{PurgeReply, PurgeStep};
use buslane_wire::Message;
use buslane_wire::jetstream::{
    PageRequest, PurgeRequest, PurgeResponse, StreamConfig, StreamInfo, StreamInfoRequest,
    StreamPage, Success,
};

use super::{JetStream, allowed_fields, api_request, bare_request};
use crate::{Error, Filter, StreamName};

/// Which of the matching messages a purge removes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purge {
    /// All but this many of the newest.
    Keep(u64),
    /// Those with a lower sequence than this.
    Before(u64),
}

impl JetStream {
    /// Creates a stream, or confirms one that has the same config. `num_replicas: 0` stands for
    /// [`Bus::replicas`](crate::Bus::replicas). A field in `config.other` is refused, unless it is
    /// one that names no stream or subject, such as `placement`.
    pub async fn create_stream(
        &self,
        stream: &StreamName,
        subjects: &[Filter],
        config: StreamConfig,
    ) -> Result<StreamInfo, Error> {
        let outcome = self
            .create(self.configuration("CREATE", stream, subjects, config)?)
            .await;
        self.bus.forget(stream);
        outcome
    }

    /// Replaces a stream's whole config.
    pub async fn update_stream(
        &self,
        stream: &StreamName,
        subjects: &[Filter],
        config: StreamConfig,
    ) -> Result<StreamInfo, Error> {
        let outcome = self
            .write(self.configuration("UPDATE", stream, subjects, config)?)
            .await;
        self.bus.forget(stream);
        outcome
    }

    fn configuration(
        &self,
        verb: &str,
        stream: &StreamName,
        subjects: &[Filter],
        mut config: StreamConfig,
    ) -> Result<Message, Error> {
        if subjects.is_empty() {
            // JetStream would capture the bare physical name, which lies outside every root.
            let code = buslane_wire::jetstream::ErrorCode::STREAM_CONFIG;
            return Err(code.because("a stream needs a subject").into());
        }
        config.other = allowed_fields(config.other)?;
        config.name = stream.to_string();
        config.subjects = subjects.iter().map(Filter::to_string).collect();
        if config.num_replicas == 0 {
            config.num_replicas = self.bus.replicas().into();
        }
        api_request(format_args!("STREAM.{verb}.{stream}"), &config)
    }

    /// A stream's config and state.
    pub async fn stream_info(&self, stream: &StreamName) -> Result<StreamInfo, Error> {
        let request = bare_request(format_args!("STREAM.INFO.{stream}"));
        self.read(request).await
    }

    /// The same, with `state.subjects` counting the messages on each matching subject (at most
    /// 100,000 subjects).
    pub async fn stream_info_with_subjects(
        &self,
        stream: &StreamName,
        filter: &Filter,
    ) -> Result<StreamInfo, Error> {
        let body = StreamInfoRequest {
            subjects_filter: filter.to_string(),
            ..Default::default()
        };
        let request = api_request(format_args!("STREAM.INFO.{stream}"), &body)?;
        self.read(request).await
    }

    /// Deletes a stream with its messages and consumers.
    pub async fn delete_stream(&self, stream: &StreamName) -> Result<(), Error> {
        let request = bare_request(format_args!("STREAM.DELETE.{stream}"));
        let outcome = self.write::<Success>(request).await;
        self.bus.forget(stream);
        outcome.map(drop)
    }

    /// The physical names of all streams with a subject that overlaps `filter`, whoever owns them.
    pub async fn stream_names(&self, filter: &Filter) -> Result<Vec<String>, Error> {
        Self::all_names(|offset| async move {
            let page = self.stream_name_page(filter, offset).await?;
            Ok((page.streams, page.total))
        })
        .await
    }

    pub(super) async fn stream_name_page(
        &self,
        filter: &Filter,
        offset: i64,
    ) -> Result<StreamPage<String>, Error> {
        let subject = filter.to_string();
        let body = PageRequest { offset, subject };
        self.read(api_request(format_args!("STREAM.NAMES"), &body)?)
            .await
    }

    /// Removes messages, and says how many. A buslane node removes them oldest first and in steps,
    /// so a call that fails or is dropped may have removed some.
    pub async fn purge(
        &self,
        stream: &StreamName,
        filter: Option<&Filter>,
        which: Purge,
    ) -> Result<u64, Error> {
        let (keep, seq) = match which {
            Purge::Keep(keep) => (keep, 0),
            // Nothing lies before these, but JetStream can take them for "everything".
            Purge::Before(0 | 1) => return self.stream_info(stream).await.map(|_| 0),
            Purge::Before(sequence) => (0, sequence),
        };
        let filter = filter.map(Filter::to_string).unwrap_or_default();
        let body = PurgeRequest { filter, seq, keep };
        if self.bus.nats_hints().is_some() {
            let request = api_request(format_args!("STREAM.PURGE.{stream}"), &body)?;
            return Ok(self.write::<PurgeResponse>(request).await?.purged);
        }
        let (mut next, mut purged) = (Some(PurgeStep::from(body)), 0);
        while let Some(step) = next {
            let request = api_request(format_args!("BUSLANE.PURGE.{stream}"), &step)?;
            let reply: PurgeReply = self.write(request).await?;
            (next, purged) = (reply.next, purged + reply.purged);
        }
        Ok(purged)
    }
}
