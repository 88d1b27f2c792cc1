//! Schedules. A schedule is within the caller's prefix if both its name and its topic are.
//!
//! The queue has each message of a schedule admitted when it is due, through `QueueAdmission`.

use buslane_queue::{Error, Published, ScheduleInfo, ScheduleList, ScheduleName, ScheduleSettings};

use crate::operations::headers;
use crate::quota::Admitted;
use crate::{Action, Caller, Paging, Quota, Refusal};

impl Caller {
    /// Lists the schedules within the caller's prefix.
    pub async fn list_schedules(&self, paging: Paging) -> Result<ScheduleList, Refusal> {
        self.authorize(Action::Read)?;
        let (org, queue) = (self.org(), &self.services.queue);
        let listing = queue.schedules_with_prefix(org, self.prefix(), paging.offset, paging.limit);
        self.finish_read(listing.await?)
    }

    /// Describes a schedule.
    pub async fn get_schedule(&self, name: &ScheduleName) -> Result<ScheduleInfo, Refusal> {
        self.authorize(Action::Read)?;
        let found = self.find_schedule(name).await?;
        Ok(found.ok_or(Error::ScheduleNotFound)?)
    }

    /// Creates a schedule, or changes the settings that are given.
    pub async fn put_schedule(
        &self,
        name: &ScheduleName,
        settings: ScheduleSettings,
    ) -> Result<ScheduleInfo, Refusal> {
        self.authorize(Action::Manage)?;
        let old = self.find_schedule(name).await?;
        if let Some(topic) = &settings.topic {
            self.check_prefix(topic.as_str())?;
        }
        (settings.headers.iter()).try_for_each(headers::check_for_queue)?;
        let exists = || async { Ok(self.find_schedule(name).await?.is_some()) };
        let needs = [(Quota::Schedules, 1)];
        let _admitted = match old {
            None => self.admit_creation(&needs, exists).await?,
            Some(_) => Admitted::default(),
        };
        let queue = &self.services.queue;
        Ok(queue.put_schedule(self.org(), name, settings).await?)
    }

    /// Publishes a schedule's message now.
    pub async fn run_schedule(&self, name: &ScheduleName) -> Result<Published, Refusal> {
        self.authorize(Action::Manage)?;
        self.check_schedule_prefix(name).await?;
        Ok(self.services.queue.run_schedule(self.org(), name).await?)
    }

    /// Deletes a schedule. Its topic stays.
    pub async fn delete_schedule(&self, name: &ScheduleName) -> Result<(), Refusal> {
        self.authorize(Action::Remove)?;
        self.check_schedule_prefix(name).await?;
        let deletion = self.services.queue.delete_schedule(self.org(), name);
        Ok((self.account.ledger.delete(Quota::Schedules, deletion)).await?)
    }

    async fn check_schedule_prefix(&self, name: &ScheduleName) -> Result<(), Refusal> {
        if !self.prefix().is_empty() {
            (self.find_schedule(name).await?).ok_or(Error::ScheduleNotFound)?;
        }
        Ok(())
    }

    async fn find_schedule(&self, name: &ScheduleName) -> Result<Option<ScheduleInfo>, Refusal> {
        self.check_prefix(name.as_str())?;
        let schedule = match self.services.queue.schedule(self.org(), name).await {
            Err(Error::ScheduleNotFound) => return Ok(None),
            found => found?,
        };
        self.check_prefix(schedule.topic.as_str())?;
        Ok(Some(schedule))
    }
}
