//! Consumers joining, changing and leaving a stream.

use std::sync::Arc;

use buslane_wire::jetstream::{
    AckPolicy, ApiError, ConsumerAction, ConsumerConfig, DeliverPolicy, ErrorCode, RetentionPolicy,
};

use super::Stream;
use crate::engine::consumer::{Consumer, Placement, config};
use crate::engine::context::{Address, Context, Failure, Slot, StoreResult, Time};
use crate::engine::output::Readiness;
use crate::engine::settings::{exceeds, first_fault};
use crate::limits;

impl Stream {
    fn placement(&self, slot: Slot) -> Placement {
        Placement {
            address: Address {
                stream: self.id,
                slot,
            },
            stream: Arc::clone(&self.name),
            is_logged: self.is_logged(),
        }
    }

    pub(super) fn restore_consumer(
        &mut self,
        slot: Slot,
        created: Time,
        selection_end: u64,
        config: ConsumerConfig,
    ) {
        let consumer = match self.consumers.take(slot) {
            Some(mut known) => {
                known.reconfigure(config, selection_end);
                known
            }
            None => Consumer::restore(self.placement(slot), created, selection_end, config).into(),
        };
        self.consumers.insert(slot, consumer);
    }

    /// Creates or updates the consumer that the config names.
    pub(in crate::engine) fn put_consumer(
        &mut self,
        mut config: ConsumerConfig,
        action: ConsumerAction,
        is_pedantic: bool,
        context: &mut Context,
    ) -> Result<Slot, Failure> {
        config::admit(&mut config, &self.config, is_pedantic)?;
        config::make_ephemeral_expire(&mut config);
        let slot = self.consumers.slot_of(&config.name);
        let Some((slot, known)) = slot.and_then(|slot| Some((slot, self.consumers.get(slot)?)))
        else {
            return match action {
                ConsumerAction::Update => Err(ErrorCode::CONSUMER_DOES_NOT_EXIST.into()),
                _ => self.add_consumer(config, context),
            };
        };
        // Only the pause call changes a pause.
        let old = &known.config;
        config.pause_until = old.pause_until;
        if config == *old {
            return Ok(slot);
        } else if action == ConsumerAction::Create {
            return Err(ErrorCode::CONSUMER_EXISTS.into());
        }
        self.check_work_queue_filter(&config)?;
        config::check_update(old, &config)?;
        if old.deliver_subject != config.deliver_subject
            && context.output.readiness(&old.deliver_subject, |_| true) != Readiness::Absent
        {
            return Err(ErrorCode::CONSUMER_NAME_IN_USE.into());
        }
        self.update_consumer(slot, config, context)?;
        Ok(slot)
    }

    fn add_consumer(
        &mut self,
        config: ConsumerConfig,
        context: &mut Context,
    ) -> Result<Slot, Failure> {
        if exceeds(self.consumers.len() as u64 + 1, self.config.max_consumers)
            || context.consumer_count >= limits::CONSUMERS
        {
            return Err(ErrorCode::CONSUMER_LIMIT.into());
        }
        if self.config.retention == RetentionPolicy::WorkQueue {
            first_fault([
                (
                    config.ack_policy != AckPolicy::Explicit,
                    ErrorCode::WORK_QUEUE_NEEDS_EXPLICIT_ACK,
                ),
                (
                    config.deliver_policy != DeliverPolicy::All,
                    ErrorCode::WORK_QUEUE_NEEDS_DELIVER_ALL,
                ),
                (
                    config::patterns(&config).is_empty() && !self.consumers.is_empty(),
                    ErrorCode::WORK_QUEUE_UNFILTERED,
                ),
            ])?;
        }
        self.check_work_queue_filter(&config)?;
        if self.is_logged() && !config.mem_storage {
            context.claim_config(None, &config)?;
        }
        let slot = self.consumers.vacant_slot();
        let keeps_one = self.config.max_msgs_per_subject == 1;
        let consumer = Consumer::create(self.placement(slot), config, keeps_one, context)?;
        self.consumers.insert(slot, consumer.into());
        context.ready_consumers.push(slot);
        Ok(slot)
    }

    /// No message of a work queue may belong to two consumers.
    fn check_work_queue_filter(&self, config: &ConsumerConfig) -> Result<(), ApiError> {
        let own = config::patterns(config);
        let mut own = (own.iter().map(String::as_str)).chain(own.is_empty().then_some(">"));
        let slot = self.consumers.slot_of(&config.name);
        let is_work_queue = self.config.retention == RetentionPolicy::WorkQueue;
        match is_work_queue && own.any(|pattern| self.consumers.overlap(pattern, slot)) {
            true => Err(ErrorCode::WORK_QUEUE_OVERLAP.into()),
            false => Ok(()),
        }
    }

    pub(in crate::engine) fn update_consumer(
        &mut self,
        slot: Slot,
        config: ConsumerConfig,
        context: &mut Context,
    ) -> Result<(), ApiError> {
        if self.is_logged() && !config.mem_storage {
            context.claim_config(self.consumers.get(slot).map(|old| &old.config), &config)?;
        }
        let Some(mut consumer) = self.consumers.take(slot) else {
            return Ok(());
        };
        let is_refiltered = config::patterns(&consumer.config) != config::patterns(&config);
        consumer.update(config, context);
        self.consumers.insert(slot, consumer);
        if is_refiltered {
            self.remove_unwanted_or_retry(context);
        }
        Ok(())
    }

    pub(in crate::engine) fn delete_consumer(
        &mut self,
        slot: Slot,
        context: &mut Context,
    ) -> StoreResult<()> {
        if let Some(consumer) = self.consumers.take(slot) {
            consumer.delete(context);
        }
        self.remove_unwanted_or_retry(context);
        Ok(())
    }

    pub(in crate::engine) fn wake_consumer(
        &mut self,
        slot: Slot,
        context: &mut Context,
    ) -> StoreResult<()> {
        match self.consumers.get_mut(slot).map(|one| one.wake(context)) {
            Some(false) => self.delete_consumer(slot, context),
            _ => Ok(()),
        }
    }
}
