//! Work queues: topics as a client sees them that knows only queues.
//!
//! Producers of such clients look a queue up, describe it and create it before they send. So the
//! `publish` scope allows those too, but shows no other queue and no count.

use std::ops::Deref;
use std::time::Duration;

use buslane_queue::{
    ConsumeOptions, Error, GroupName, MoveTask, NewMessage, Published, Queue, Received, TopicName,
    WorkQueue, WorkQueueCounts, WorkQueueSettings,
};

use super::batch::run_valid;
use crate::identity::{EXPIRED, Scope};
use crate::operations::headers;
use crate::quota::Charges;
use crate::{Action, Caller, Refusal};

/// A queue that exists, opened for one class of operations. Opening it has counted the request.
pub struct OpenQueue<'a> {
    caller: &'a Caller,
    action: Action,
    queue: WorkQueue,
}

impl Deref for OpenQueue<'_> {
    type Target = WorkQueue;

    fn deref(&self) -> &WorkQueue {
        &self.queue
    }
}

impl Caller {
    /// Finds a queue. What is not about messages sees every change that any instance has answered.
    pub async fn open_queue(
        &self,
        action: Action,
        name: &TopicName,
    ) -> Result<OpenQueue<'_>, Refusal> {
        let (org, engine) = (self.org(), &self.services.queue);
        self.authorize_on(self.for_producers(action), name)?;
        let queue = match action {
            Action::Publish | Action::Consume | Action::Settle => {
                engine.work_queue(org, name).await
            }
            _ => Box::pin(engine.load_work_queue(org, name)).await,
        };
        Ok(OpenQueue {
            caller: self,
            action,
            queue: queue?,
        })
    }

    /// The names of the queues within the caller's prefix, sorted.
    pub async fn list_queues(&self) -> Result<Vec<TopicName>, Refusal> {
        self.authorize(self.for_producers(Action::Read))?;
        match self.allows(Scope::Read) {
            true => Ok(self.reachable(self.services.queue.work_queue_names(self.org()).await?)),
            false => Ok(Vec::new()),
        }
    }

    /// Creates a queue unless it exists, which `publish` and `consume` may too. Only `admin` gets
    /// the one that exists, to compare it with what was asked for.
    pub async fn create_queue(
        &self,
        name: &TopicName,
        settings: WorkQueueSettings,
    ) -> Result<Option<WorkQueue>, Refusal> {
        let (org, engine) = (self.org(), &self.services.queue);
        let is_admin = self.allows(Scope::Admin);
        let action = match self.allows(Scope::Consume) {
            true => Action::Consume,
            false => Action::Publish,
        };
        self.authorize_on(action, name)?;
        if is_admin {
            self.check_redrive_prefix(&settings)?;
        }
        match engine.load_work_queue(org, name).await {
            Err(Error::TopicNotFound) => {}
            existing => return Ok(Some(existing?).filter(|_| is_admin)),
        }
        if matches!(settings.redrive, Some(Some(_))) {
            self.principal().access().check_scope(Scope::Admin)?;
        }
        let _charges = self.admit_topic(name, Some(&GroupName::default())).await?;
        let existing = engine.create_work_queue(org, name, settings).await?;
        Ok(existing.filter(|_| is_admin))
    }

    /// Refuses a producer, ahead of a read that it does not need.
    pub fn check_reader(&self) -> Result<(), Refusal> {
        self.principal().access().check_scope(Scope::Read)
    }

    fn allows(&self, scope: Scope) -> bool {
        self.principal().access().allows(scope)
    }

    fn for_producers(&self, action: Action) -> Action {
        match action {
            Action::Read if !self.allows(Scope::Read) && self.allows(Scope::Publish) => {
                Action::Publish
            }
            _ => action,
        }
    }

    fn reachable(&self, mut names: Vec<TopicName>) -> Vec<TopicName> {
        names.retain(|name| name.as_str().starts_with(self.prefix()));
        names
    }

    fn check_redrive_prefix(&self, settings: &WorkQueueSettings) -> Result<(), Refusal> {
        let redrive = settings.redrive.iter().flatten().next();
        redrive.map_or(Ok(()), |it| self.check_prefix(it.target.as_str()))
    }
}

impl OpenQueue<'_> {
    /// The engine, for an operation of this class.
    fn engine(&self, action: Action) -> Result<&Queue, Refusal> {
        if action != self.action {
            self.caller.authorize(action)?;
        }
        Ok(&self.caller.services.queue)
    }

    async fn admit_group(&self) -> Result<Charges<'_>, Refusal> {
        (self
            .caller
            .admit_topic(self.name(), Some(&GroupName::default())))
        .await
    }

    /// Counts its messages. For a producer all counts are zero.
    pub async fn counts(&self) -> Result<WorkQueueCounts, Refusal> {
        let engine = self.engine(Action::Read)?;
        match self.caller.allows(Scope::Read) {
            true => Ok(engine.count_work_queue(self).await?),
            false => Ok(WorkQueueCounts::default()),
        }
    }

    /// Changes the settings that are given, all or none.
    pub async fn change(&self, settings: WorkQueueSettings) -> Result<(), Refusal> {
        let engine = self.engine(Action::Manage)?;
        self.caller.check_redrive_prefix(&settings)?;
        let _charges = match settings.changes_group() {
            true => self.admit_group().await?,
            false => Charges::default(),
        };
        Ok(engine.change_work_queue(self, settings).await?)
    }

    /// Drops its messages.
    pub async fn purge(&self) -> Result<(), Refusal> {
        let engine = self.engine(Action::Remove)?;
        let _charges = self.admit_group().await?;
        engine.purge_work_queue(self).await?;
        self.caller.account.ledger.note_change();
        Ok(())
    }

    /// Stores messages in order. Each succeeds or fails alone, and a quota refuses them all.
    pub async fn send(
        &self,
        messages: Vec<NewMessage>,
    ) -> Result<Vec<Result<Published, Refusal>>, Refusal> {
        let engine = self.engine(Action::Publish)?;
        let check =
            |message: NewMessage| headers::check_for_queue(&message.headers).map(|()| message);
        let publish = |messages: Vec<NewMessage>| async move {
            let _charges = self.caller.admit_messages(self.name(), &messages).await?;
            Ok(engine.send(self, messages).await?)
        };
        run_valid(messages.into_iter().map(check), publish).await
    }

    /// Leases messages. A wait ends when the credential expires or is revoked.
    pub async fn receive(&mut self, options: ConsumeOptions) -> Result<Vec<Received>, Refusal> {
        let caller = self.caller;
        self.engine(Action::Consume)?;
        let engine = &caller.services.queue;
        caller.admit_leases().await?;
        if !self.has_group() {
            let charges = self.admit_group().await?;
            let queue = Box::pin(engine.ensure_default_group(self)).await?;
            drop(charges);
            self.queue = queue;
        }
        let time_left = caller.principal().time_left()?;
        let mut shortened = options;
        shortened.wait = options.wait.min(time_left);
        let received = (caller.park(options.wait, engine.receive(self, shortened))).await?;
        if !received.is_empty() {
            caller.account.note_leases();
        } else if shortened != options {
            return Err(EXPIRED.into());
        }
        Ok(received)
    }

    /// Ends messages for good. Each succeeds or fails alone.
    pub async fn delete(&self, handles: &[&str]) -> Result<Vec<Result<(), Error>>, Refusal> {
        let engine = self.engine(Action::Settle)?;
        Ok(engine.delete_received(self, handles).await)
    }

    /// Hides each message for so long from now. Each succeeds or fails alone.
    pub async fn change_visibility(
        &self,
        changes: &[(&str, Duration)],
    ) -> Result<Vec<Result<(), Error>>, Refusal> {
        let engine = self.engine(Action::Settle)?;
        Ok(engine.change_visibility(self, changes).await?)
    }

    /// The queues within the caller's prefix that move their dead letters here, sorted.
    pub async fn dead_letter_sources(&self) -> Result<Vec<TopicName>, Refusal> {
        let engine = self.engine(Action::Read)?;
        self.caller.check_reader()?;
        Ok(self
            .caller
            .reachable(engine.dead_letter_sources(self).await?))
    }

    /// Begins to move its messages, back to where they came from or to `destination`.
    pub async fn start_move(
        &self,
        destination: Option<&TopicName>,
        rate: Option<u32>,
    ) -> Result<u64, Refusal> {
        let (engine, mut target) = (self.engine(Action::Manage)?, None);
        if let Some(name) = destination {
            self.caller.check_prefix(name.as_str())?;
            target = Some(engine.load_work_queue(self.caller.org(), name).await?);
        }
        Ok(engine.start_move(self, target.as_ref(), rate).await?)
    }

    /// Its last move tasks, newest first.
    pub async fn move_tasks(&self) -> Result<Vec<MoveTask>, Refusal> {
        let engine = self.engine(Action::Read)?;
        self.caller.check_reader()?;
        Ok(engine.move_tasks(self).await?)
    }

    /// Stops a move task before its next slice. `None` means that there is no such task.
    pub async fn cancel_move(&self, id: u64) -> Result<Option<MoveTask>, Refusal> {
        Ok(self.engine(Action::Manage)?.cancel_move(self, id).await?)
    }
}
