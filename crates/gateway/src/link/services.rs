//! What a client sends to `$JS` that the broker answers with messages and not with JSON: acks, pulls,
//! direct gets and flow control. Subject and body are both written afresh, and go on the link.

use std::borrow::Cow;

use buslane_bus::link::{ClientStream, ReplyTo, Source};
use buslane_bus::wire::jetstream::{
    ACK_PREFIX, AckSubject, AckVerb, ApiError, GetRequest, PullRequest, parse_json,
};
use buslane_bus::wire::{HeaderBlock, MessageRef};
use buslane_bus::{InvalidName, Subject};

use super::Sender;
use super::errors::api_error;
use super::incoming::FLOW;
use crate::Refusal;
use crate::identity::Scope;

pub(super) const PULL_PREFIX: &str = "$JS.API.CONSUMER.MSG.NEXT.";
pub(super) const DIRECT_GET_PREFIX: &str = "$JS.API.DIRECT.GET.";
pub(super) const FLOW_PREFIX: &str = "$JS.FC.";

const MAX_REQUEST_BYTES: usize = 256 * 1024;
/// The reason of a `+TERM` ends up in an advisory.
const MAX_REASON_BYTES: usize = 1024;
const MAX_LAST_FILTERS: usize = 1024;
const MAX_BATCH: i64 = 4096;
const MAX_BATCH_BYTES: i64 = 4 << 20;
const UNKNOWN: Refusal = Refusal::Forbidden(Cow::Borrowed("the subject is reserved"));

/// A refusal of a pull or a direct get. Their clients take any answer with a body for a message.
struct Status(u16, Cow<'static, str>);

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        match api_error(refusal) {
            ApiError { code: 412, .. } => Self(412, "Required Api Level".into()),
            ApiError {
                code: 400,
                description,
                ..
            } => Self::bad_request(&description),
            ApiError {
                code, description, ..
            } => Self(code, description),
        }
    }
}

impl From<InvalidName> for Status {
    fn from(rule: InvalidName) -> Self {
        Refusal::from(rule).into()
    }
}

impl Status {
    fn bad_request(why: &str) -> Self {
        Self(400, format!("Bad Request - {why:.512}").into())
    }
}

/// The stream and the consumer in a flow control subject, which may have a domain and an account
/// before them.
pub(super) fn flow_names(physical: &str) -> Option<(&str, &str)> {
    match *Vec::from_iter(physical.strip_prefix(FLOW_PREFIX)?.split('.')) {
        [stream, consumer, _] | [_, _, stream, consumer, _] => Some((stream, consumer)),
        _ => None,
    }
}

/// Maps the filters of a request for stored messages.
pub(super) fn get_request(
    stream: &ClientStream,
    mut request: GetRequest,
) -> Result<GetRequest, Refusal> {
    if request.multi_last.len() > MAX_LAST_FILTERS {
        return Err(Refusal::field("multi_last", "at most 1024 subjects"));
    }
    let single = [&mut request.last_by_subj, &mut request.next_by_subj];
    for filter in (single.into_iter().filter(|it| !it.is_empty())).chain(&mut request.multi_last) {
        *filter = stream.filter(filter)?.into();
    }
    Ok(request)
}

/// The broker answers a batch in one step, during which it serves nobody else. Its last status says
/// how many messages are left.
fn bound_batch(mut request: GetRequest) -> GetRequest {
    if request.batch > 0 || !request.multi_last.is_empty() {
        request.batch = request.batch.min(MAX_BATCH);
        if !(1..MAX_BATCH_BYTES).contains(&request.max_bytes) {
            request.max_bytes = MAX_BATCH_BYTES;
        }
    }
    request
}

impl Sender {
    /// Whether [`Self::publish`] takes a message on this subject, which otherwise is a call.
    pub fn is_message(subject: &str) -> bool {
        !subject.starts_with(buslane_bus::wire::jetstream::API_PREFIX)
            || subject.starts_with(PULL_PREFIX)
            || subject.starts_with(DIRECT_GET_PREFIX)
    }

    #[inline]
    pub(super) async fn call_service(&mut self, message: &MessageRef<'_>) -> Result<(), Refusal> {
        let subject = message.subject;
        let reply = self.reply_to(message.reply, Source::Api)?;
        let outcome = if subject.starts_with(ACK_PREFIX) {
            match self.acknowledge(message, reply)? {
                Some(subject) => Box::pin(self.pull(Ok(subject), true, message, reply)).await,
                None => Ok(()),
            }
        } else if let Some(names) = subject.strip_prefix(PULL_PREFIX) {
            let (stream, consumer) = names.split_once('.').unwrap_or((names, ""));
            let stream = self.stream(Scope::Consume, stream);
            let subject = stream.and_then(|stream| Ok(stream.pull_subject(consumer)?));
            Box::pin(self.pull(subject, false, message, reply)).await
        } else if let Some(target) = subject.strip_prefix(DIRECT_GET_PREFIX) {
            self.count_request().await;
            self.direct_get(target, message, reply)
        } else if subject.starts_with(FLOW_PREFIX) {
            return self.confirm_flow(subject);
        } else {
            return Err(UNKNOWN);
        };
        match (outcome, message.reply) {
            (Err(Status(code, text)), Some(reply)) => {
                self.shared.answer_with_status(reply, code, &text)
            }
            (Err(Status(_, text)), None) => return Err(Refusal::Forbidden(text)),
            (Ok(()), _) => {}
        }
        Ok(())
    }

    #[inline]
    fn stream(&mut self, scope: Scope, name: &str) -> Result<&ClientStream, Refusal> {
        let tenant = &self.shared.tenant;
        tenant.access.check_scope(scope)?;
        match &mut self.last_stream {
            Some(last) if last.name() == name => {}
            last => *last = Some(tenant.stream(name)??),
        }
        self.last_stream.as_ref().ok_or(UNKNOWN)
    }

    /// An ack needs no seal: an edited one reaches only consumers that the token could pull from.
    /// For `+NXT`, which is also a pull, this sends nothing and returns the subject.
    #[inline]
    fn acknowledge(
        &mut self,
        message: &MessageRef<'_>,
        reply: Option<ReplyTo<'_>>,
    ) -> Result<Option<Subject>, Refusal> {
        let ack = AckSubject::parse(message.subject).ok_or(UNKNOWN)?;
        let subject = self.stream(Scope::Consume, ack.stream)?.ack_subject(ack)?;
        self.map_headers(None, message.headers)?;
        let body: Cow<'_, [u8]> = match AckVerb::parse(message.payload) {
            Some(AckVerb::Next(_)) if reply.is_some() => return Ok(Some(subject)),
            Some(AckVerb::Ack | AckVerb::Next(_)) => Cow::Borrowed(b"+ACK"),
            Some(AckVerb::Terminate(reason)) => {
                AckVerb::Terminate(&reason[..reason.len().min(MAX_REASON_BYTES)])
                    .encode()
                    .into()
            }
            Some(verb) => verb.encode().into(),
            None => return Err(Refusal::field("ack", "not +ACK, -NAK, +WPI, +TERM or +NXT")),
        };
        // In a work queue, an ack removes its message.
        self.shared.caller.account.ledger.note_change();
        self.link
            .publish(&subject, reply, HeaderBlock::default(), &body)?;
        Ok(None)
    }

    async fn pull(
        &mut self,
        subject: Result<Subject, Refusal>,
        is_ack: bool,
        message: &MessageRef<'_>,
        reply: Option<ReplyTo<'_>>,
    ) -> Result<(), Status> {
        self.count_request().await;
        let subject = subject?;
        self.map_headers(None, message.headers)?;
        let body = match AckVerb::parse(message.payload) {
            Some(AckVerb::Next(body)) if is_ack => body,
            _ => message.payload,
        };
        check_size(body)?;
        let request = PullRequest::parse(body).map_err(|why| Status::bad_request(&why))?;
        let caller = &self.shared.caller;
        caller.admit_leases().await?;
        caller.account.note_leases();
        if let (Some(reply), 1..) = (reply, request.max_bytes)
            && let Some(hearer) = self
                .shared
                .subscriptions
                .lock()
                .by_number
                .get_mut(&reply.subscription)
        {
            let limit = hearer.byte_limit.get_or_insert_default();
            limit.note_pull(reply.subject, request.max_bytes.unsigned_abs());
        }
        let body = serde_json::to_vec(&request).unwrap_or_default();
        let body = if is_ack {
            AckVerb::Next(&body).encode()
        } else {
            body
        };
        self.request(&subject, reply, &body)
    }

    fn direct_get(
        &mut self,
        target: &str,
        message: &MessageRef<'_>,
        reply: Option<ReplyTo<'_>>,
    ) -> Result<(), Status> {
        self.map_headers(None, message.headers)?;
        let (stream, last_of) = target
            .split_once('.')
            .map_or((target, None), |(it, rest)| (it, Some(rest)));
        let stream = self.stream(Scope::Read, stream)?;
        let subject = stream.direct_get_subject(last_of)?;
        let mut body = Vec::new();
        if !message.payload.is_empty() {
            check_size(message.payload)?;
            let request =
                parse_json(message.payload).map_err(|_| Status(408, "Malformed Request".into()))?;
            let request = bound_batch(get_request(stream, request)?);
            body = serde_json::to_vec(&request).unwrap_or_default();
        }
        self.request(&subject, reply, &body)
    }

    fn request(
        &mut self,
        subject: &Subject,
        reply: Option<ReplyTo<'_>>,
        body: &[u8],
    ) -> Result<(), Status> {
        let sent = self
            .link
            .publish(subject, reply, HeaderBlock::default(), body);
        Ok(sent.map(drop).map_err(Refusal::from)?)
    }

    fn confirm_flow(&mut self, shown: &str) -> Result<(), Refusal> {
        let (tenant, services) = (&self.shared.tenant, &self.shared.caller.services);
        let sealed = shown.rsplit('.').next().unwrap_or_default();
        let subject = (services
            .seal
            .open((&tenant.org, FLOW), sealed, services.bus.now()))
        .ok_or(UNKNOWN)?;
        // The seal is the org's, and may have been shown to a wider token.
        let (stream, _) = flow_names(subject.as_str()).ok_or(UNKNOWN)?;
        tenant.consumed_stream(stream).ok_or(UNKNOWN)?;
        self.link
            .publish(&subject, None, HeaderBlock::default(), &[])?;
        Ok(())
    }
}

pub(super) fn check_size(request: &[u8]) -> Result<(), Refusal> {
    match request.len() <= MAX_REQUEST_BYTES {
        true => Ok(()),
        false => Err(Refusal::Invalid("a request is at most 256 KiB".into())),
    }
}
