//! The calls about one consumer.
//!
//! Watches and ordered reads are consumers, so `consume` may create and delete those that only read.
//! It never alters another kind.

use buslane_bus::ConsumerName;
use buslane_bus::link::ClientStream;
use buslane_bus::wire::jetstream::{
    ConsumerAction, ConsumerConfig, ConsumerInfo, CreateConsumerRequest, ErrorCode, PauseRequest,
    PauseResponse,
};

use super::configs::{self, is_reader};
use super::{Call, CallError};
use crate::Quota;
use crate::identity::Scope;
use crate::operations::lookup::if_present;
use crate::quota::estimate::consumer_index;

impl Call<'_> {
    /// A consumer with a malformed name is one that does not exist.
    fn consumer(
        &self,
        stream: &str,
        name: &str,
    ) -> Result<(ClientStream, ConsumerName), CallError> {
        let stream = self.stream(stream)?;
        Ok((
            stream,
            ConsumerName::new(name).map_err(|_| ErrorCode::CONSUMER_NOT_FOUND)?,
        ))
    }

    fn check_may_alter(&self, config: &ConsumerConfig) -> Result<(), CallError> {
        match is_reader(config) {
            true => Ok(()),
            false => Ok(self.0.tenant.access.check_scope(Scope::Admin)?),
        }
    }

    /// Creates or updates a consumer of `request.stream_name`.
    pub async fn configure_consumer(
        self,
        mut request: CreateConsumerRequest,
    ) -> Result<ConsumerInfo, CallError> {
        self.check_may_alter(&request.config)?;
        let _turn = self.authorize(Scope::Consume).await?;
        let (caller, tenant) = (&self.0.caller, &self.0.tenant);
        let stream = self.stream(&request.stream_name)?;
        let max_replicas = caller.services.bus.replicas();
        let push;
        (request.config, push) =
            configs::consumer_config(tenant, &stream, request.config, max_replicas)?;
        let old = match request.config.name.as_str() {
            "" => None,
            name => if_present(
                self.jetstream()
                    .consumer_info(stream.stream(), &ConsumerName::new(name)?)
                    .await,
            )?,
        };
        match &old {
            Some(old) => self.check_may_alter(&old.config)?,
            // Or one that an admin makes meanwhile would be altered.
            None if !self.allows(Scope::Admin) && request.action != ConsumerAction::Update => {
                request.action = ConsumerAction::Create;
            }
            None if !self.allows(Scope::Admin) => {
                return Err(ErrorCode::CONSUMER_DOES_NOT_EXIST.into());
            }
            None => {}
        }
        let index = |config: &ConsumerConfig| {
            let filters = config
                .filter_subjects
                .iter()
                .chain([&config.filter_subject]);
            consumer_index(&Vec::from_iter(filters), config)
        };
        let needs = [
            (Quota::Consumers, old.is_none().into()),
            (
                Quota::IndexBytes,
                index(&request.config).saturating_sub(old.map_or(0, |old| index(&old.config))),
            ),
        ];
        let _admitted = caller
            .admit_creation(&needs, || async { Ok(false) })
            .await?;
        let info = self
            .jetstream()
            .configure_consumer(stream.stream(), request, push)
            .await?;
        Ok(configs::consumer_info(&tenant.org, &stream, info))
    }

    /// Describes a consumer.
    pub async fn consumer_info(self, stream: &str, name: &str) -> Result<ConsumerInfo, CallError> {
        let _turn = self.authorize(Scope::Read).await?;
        let (stream, name) = self.consumer(stream, name)?;
        let info = self
            .jetstream()
            .consumer_info(stream.stream(), &name)
            .await?;
        Ok(configs::consumer_info(&self.0.tenant.org, &stream, info))
    }

    /// Deletes a consumer.
    pub async fn delete_consumer(self, stream: &str, name: &str) -> Result<(), CallError> {
        let _turn = self.authorize(Scope::Consume).await?;
        let (stream, name) = self.consumer(stream, name)?;
        if !self.allows(Scope::Admin) {
            self.check_may_alter(
                &self
                    .jetstream()
                    .consumer_info(stream.stream(), &name)
                    .await?
                    .config,
            )?;
        }
        let deletion = self.jetstream().delete_consumer(stream.stream(), &name);
        Ok((self
            .0
            .caller
            .account
            .ledger
            .delete(Quota::Consumers, deletion))
        .await?)
    }

    /// Pauses a consumer until a time, or resumes it.
    pub async fn pause_consumer(
        self,
        stream: &str,
        name: &str,
        request: PauseRequest,
    ) -> Result<PauseResponse, CallError> {
        let _turn = self.authorize(Scope::Admin).await?;
        let (stream, name) = self.consumer(stream, name)?;
        Ok(self
            .jetstream()
            .pause_consumer(stream.stream(), &name, request.pause_until)
            .await?)
    }
}
