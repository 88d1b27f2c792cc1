//! A client's message to a subject, a key, an object or whoever sent it a request.

use buslane_bus::link::{ClientStream, ReplyTo, Source};
use buslane_bus::wire::headers::name::SUBJECT;
use buslane_bus::wire::jetstream::{ErrorCode, needs_higher_level};
use buslane_bus::wire::{HeaderBlock, Headers, MessageRef};
use buslane_bus::{Error, StreamName, Subject, qualify};

use super::errors::api_error;
use super::headers::{self, Asked};
use super::incoming::{REPLY, refusal_receipt};
use super::names::{Destination, Space};
use super::{API_LEVEL, Sender};
use crate::Refusal;
use crate::identity::Scope;
use crate::quota::Unfinished;
use crate::quota::estimate::WriteSize;

const NO_OWN_STREAM: Refusal =
    Refusal::ExpectationFailed("headers: Nats-* needs a stream of this org on the subject");

impl Sender {
    #[inline]
    pub(super) async fn send(&mut self, message: &MessageRef<'_>) -> Result<(), Refusal> {
        self.count_request().await;
        let reply = self.reply_to(message.reply, Source::Bus)?;
        let known = match self.last_destination.take() {
            Some(last) if last.0 == message.subject => Ok(last),
            _ => (self.shared.tenant.destination(message.subject))
                .map(|it| (message.subject.to_owned(), it)),
        };
        let outcome = match known {
            Ok(known) => {
                let outcome = self.send_to(&known.1, reply, message).await;
                self.last_destination = Some(known);
                outcome
            }
            Err(refusal) => Err(refusal),
        };
        match (outcome, message.reply) {
            (Err(refusal), Some(reply)) => {
                Box::pin(self.refuse(message.subject, reply, refusal)).await
            }
            (outcome, _) => outcome,
        }
    }

    #[inline]
    async fn send_to(
        &mut self,
        to: &Destination,
        reply: Option<ReplyTo<'_>>,
        message: &MessageRef<'_>,
    ) -> Result<(), Refusal> {
        let asked = self.map_headers(to.bucket.as_ref(), message.headers)?;
        let mut captured = match to.space {
            Space::Plain => self.link.capturing_stream(&to.subject).await.cloned(),
            _ => None,
        };
        if captured.is_none() && to.space == Space::Plain && asked.steers {
            // The link's table may lack a stream that another instance has just made.
            let bus = &self.shared.caller.services.bus;
            captured = Box::pin(bus.capturing_stream(&to.subject))
                .await?
                .map(Into::into);
        }
        let bucket = to.bucket.as_ref().map(ClientStream::stream);
        let stream = bucket.map(StreamName::as_str).or(captured.as_deref());
        match stream {
            Some(stream) => {
                if bucket.is_none() && (asked.has_id || asked.steers) {
                    // Ids and conditions act on a whole stream, so the stream must be the org's own.
                    StreamName::local(&self.shared.tenant.org, stream).ok_or(NO_OWN_STREAM)?;
                }
                if asked.expects_last_id {
                    Box::pin(self.defuse(bucket, stream)).await?;
                }
                let size = self.headers.len() + message.payload.len();
                let size = WriteSize::of_message(&to.subject, size, asked.has_id);
                if !self.try_admit(size, stream) {
                    let is_marker = asked.deletes_key && message.payload.is_empty();
                    Box::pin(self.admit(size, stream, is_marker)).await?;
                }
            }
            None if asked.steers => return Err(NO_OWN_STREAM),
            None => {}
        }
        let headers = HeaderBlock::from_raw(&self.headers);
        self.work += match stream {
            Some(_) => (self.link).store(&to.subject, reply, headers, message.payload)?,
            None => (self.link).publish(&to.subject, reply, headers, message.payload)?,
        };
        Ok(())
    }

    /// Leaves the block for the bus in `self.headers`.
    #[inline]
    pub(super) fn map_headers(
        &mut self,
        bucket: Option<&ClientStream>,
        block: HeaderBlock<'_>,
    ) -> Result<Asked, Refusal> {
        if !block.is_empty() && needs_higher_level(block, API_LEVEL) {
            return Err(Error::from(ErrorCode::REQUIRED_API_LEVEL).into());
        }
        headers::inbound(&self.shared.tenant, bucket, block, &mut self.headers)
    }

    async fn defuse(&mut self, bucket: Option<&StreamName>, physical: &str) -> Result<(), Refusal> {
        // The id is compared with what is stored, so all earlier messages must have arrived.
        self.settle().await;
        let (org, jetstream) = (
            &self.shared.tenant.org,
            &self.shared.caller.services.jetstream,
        );
        let stream = match bucket {
            Some(stream) => stream.clone(),
            None => qualify(org, &StreamName::local(org, physical).ok_or(NO_OWN_STREAM)?)?,
        };
        let given = HeaderBlock::from_raw(&self.headers).to_headers();
        let safe = jetstream.defuse_expectations(&stream, given).await?;
        self.headers = safe.block().as_bytes().to_vec();
        Ok(())
    }

    #[inline]
    fn try_admit(&mut self, size: WriteSize, stream: &str) -> bool {
        let account = &self.shared.caller.account;
        let admitted = account.try_admit_write(size, || Some(account.ledger.placement(stream)));
        let new = || Unfinished::new(account.clone());
        admitted
            .map(|write| self.unfinished.get_or_insert_with(new).add(write))
            .is_some()
    }

    /// Near a limit. A key's delete marker may use the overdraft.
    async fn admit(
        &mut self,
        size: WriteSize,
        stream: &str,
        is_marker: bool,
    ) -> Result<(), Refusal> {
        // A measurement that is to replace the estimates must see the writes that they stand for.
        self.settle().await;
        let (caller, account) = (&self.shared.caller, &self.shared.caller.account);
        let placement = || account.ledger.placement(stream);
        let admitted = match caller
            .admit_write(size, || async { Ok(Some(placement())) })
            .await
        {
            Err(refusal) if is_marker => account
                .admit_marker(size, placement())
                .await
                .ok_or(refusal)?,
            admitted => admitted?,
        };
        self.unfinished
            .insert(Unfinished::new(account.clone()))
            .add(admitted);
        Ok(())
    }

    /// A message that a stream would have stored is refused in a receipt, and any other by the error
    /// that this returns. Outside its prefix a client may not learn which it is, and gets both.
    async fn refuse(&mut self, name: &str, reply: &str, refusal: Refusal) -> Result<(), Refusal> {
        let shared = self.shared.clone();
        let (tenant, bus) = (&shared.tenant, &shared.caller.services.bus);
        let is_stored = match (tenant.space(name), qualify::<Subject>(&tenant.org, name)) {
            (Space::Bucket, _) => Some(true),
            (Space::Plain, _) if !tenant.access.reaches(name) => None,
            (Space::Plain, Ok(subject)) => Some(bus.capturing_stream(&subject).await != Ok(None)),
            _ => Some(false),
        };
        // The receipts of earlier messages come first.
        self.settle().await;
        if is_stored != Some(false) {
            let receipt = refusal_receipt("", &api_error(refusal.clone()));
            shared.answer(reply, HeaderBlock::default(), &receipt);
        } else if refusal == NO_OWN_STREAM && self.options.no_responders {
            // As for any publish that awaits a receipt from a stream that does not exist.
            let status =
                Headers::from_status(503, "").and_then(|it| it.extended([(SUBJECT, name)]));
            shared.answer(reply, status.unwrap_or_default().block(), &[]);
            return Ok(());
        }
        is_stored
            .filter(|is_stored| *is_stored)
            .map(drop)
            .ok_or(refusal)
    }

    /// Answers a request whose reply subject was shown sealed. It needs no prefix.
    pub(super) async fn answer_request(
        &mut self,
        sealed: &str,
        message: &MessageRef<'_>,
    ) -> Result<(), Refusal> {
        self.count_request().await;
        let (tenant, services) = (&self.shared.tenant, &self.shared.caller.services);
        tenant.access.check_scope(Scope::Publish)?;
        let subject = services
            .seal
            .open((&tenant.org, REPLY), sealed, services.bus.now());
        let subject = subject.ok_or_else(|| {
            Refusal::Forbidden("the reply subject is unknown, or over an hour old".into())
        })?;
        // A responder that sends the request itself back leaves its reply subject in place.
        let reply = message.reply.filter(|reply| *reply != message.subject);
        let reply = self.reply_to(reply, Source::Bus)?;
        if self.map_headers(None, message.headers)?.steers {
            return Err(NO_OWN_STREAM);
        }
        let headers = HeaderBlock::from_raw(&self.headers);
        self.work += self
            .link
            .answer(&subject, reply, headers, message.payload)
            .await?;
        Ok(())
    }
}
