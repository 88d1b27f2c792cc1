//! The instance that runs a group: it holds the lease, keeps the members in memory and takes the commits.
//!
//! Invariant: nothing is answered before what it rests on is stored, or after the lease may have
//! ended. Any failure ends the ownership, and the next request starts from the bus again.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use buslane_bus::Org;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, mpsc, oneshot, watch};
use tokio::time::{Instant, timeout_at};

use super::membership::{Membership, Ticket};
use super::protocol::*;
use super::storage::{Keys, LEASE, Stored};
use crate::error::{Error, Result};
use crate::names::Id;
use crate::{Queue, clock};

/// Of one org on one instance. Each renews its lease every two seconds.
const MAX_GROUPS: usize = 2000;
const MAX_ORG_BYTES: usize = 64 << 20;
/// What a relayed answer or a record adds to its members.
const OVERHEAD_BYTES: usize = 16 << 10;
const QUEUED_REQUESTS: usize = 64;
/// An empty group is given up after this long without a request.
const IDLE_MS: u64 = 15_000;

type Asked = (GroupRequest, oneshot::Sender<GroupOutcome>);

/// The groups that this instance runs.
#[derive(Default)]
pub(crate) struct Owned {
    /// This instance's name in leases. It is set once it listens for relayed requests.
    pub(super) instance: OnceCell<Id>,
    orgs: Mutex<HashMap<Org, OrgGroups>>,
}

#[derive(Default)]
struct OrgGroups {
    groups: HashMap<GroupId, mpsc::Sender<Asked>>,
    bytes: Arc<AtomicUsize>,
}

/// One group while it is being run.
struct Owner {
    id: GroupId,
    keys: Keys,
    stored: Stored,
    membership: Membership,
    waiting: HashMap<Ticket, oneshot::Sender<GroupOutcome>>,
    last_ticket: Ticket,
    org_bytes: Arc<AtomicUsize>,
    /// This group's part of them.
    own_bytes: usize,
    max_bytes: usize,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.org_bytes.fetch_sub(self.own_bytes, Relaxed);
    }
}

impl Owned {
    pub(super) fn runs(&self, org: &Org, id: &GroupId) -> bool {
        self.sender(org, id).is_some()
    }

    fn sender(&self, org: &Org, id: &GroupId) -> Option<mpsc::Sender<Asked>> {
        let sender = self.orgs.lock().get(org)?.groups.get(id).cloned();
        sender.filter(|sender| !sender.is_closed())
    }

    /// Asks a group that this instance runs.
    pub(super) async fn ask(&self, org: &Org, id: &GroupId, request: GroupRequest) -> GroupOutcome {
        let (sender, (answer, answered)) = (self.sender(org, id), oneshot::channel());
        let sent = sender
            .ok_or(GroupError::Moved)?
            .send((request, answer))
            .await;
        sent.map_err(|_| GroupError::Moved)?;
        answered.await.unwrap_or(Err(GroupError::Moved))
    }

    fn forget(&self, org: &Org, id: &GroupId) {
        let mut orgs = self.orgs.lock();
        let Some(OrgGroups { groups, .. }) = orgs.get_mut(org) else {
            return;
        };
        // The next owner may be here already.
        if groups.get(id).is_some_and(mpsc::Sender::is_closed) {
            groups.remove(id);
        }
        if groups.is_empty() {
            orgs.remove(org);
        }
    }
}

impl Queue {
    /// Begins to run a group, if its lease can be had: it is free, or held by `instance` or `dead`.
    pub(super) fn take_over(
        &self,
        (org, id): (&Org, &GroupId),
        instance: Id,
        dead: Option<Id>,
    ) -> std::result::Result<(), GroupError> {
        let mut orgs = self.0.owned.orgs.lock();
        let OrgGroups { groups, bytes } = orgs.entry(org.clone()).or_default();
        if groups.get(id).is_some_and(|sender| !sender.is_closed()) {
            return Ok(());
        } else if groups.len() >= MAX_GROUPS {
            return Err(GroupError::Unavailable);
        }
        let (sender, requests) = mpsc::channel(QUEUED_REQUESTS);
        groups.insert(id.clone(), sender);
        let (queue, org, id, bytes) = (self.clone(), org.clone(), id.clone(), bytes.clone());
        self.0.tasks.spawn(async move {
            if let Err(error) = queue
                .own((&org, &id), (instance, dead), bytes, requests)
                .await
            {
                tracing::debug!(%org, ?error, "a consumer group is given up");
            }
            queue.0.owned.forget(&org, &id);
        });
        Ok(())
    }

    async fn own(
        &self,
        (org, id): (&Org, &GroupId),
        (instance, dead): (Id, Option<Id>),
        org_bytes: Arc<AtomicUsize>,
        requests: mpsc::Receiver<Asked>,
    ) -> Result<()> {
        let (keys, renewed_at) = (self.group_keys(org, id)?, Mutex::new(Instant::now()));
        let mut lease = keys.lease();
        if !(lease.acquire(&instance, |owner| {
            *owner == instance || Some(*owner) == dead
        }))
        .await?
        {
            return Ok(());
        }
        let end = self.0.shutdown.child_token();
        let renew = |(): &()| {
            *renewed_at.lock() = Instant::now();
            instance
        };
        // A renewal begins a third of the lease after the last, which must have succeeded.
        let is_held = || renewed_at.lock().elapsed() < LEASE * 2 / 3;
        let run = async {
            let stored = keys.open(id, self.now()).await?;
            let owner = Owner {
                id: id.clone(),
                membership: Membership::new(stored.record.settled.clone(), 0),
                keys,
                stored,
                waiting: HashMap::new(),
                last_ticket: 0,
                org_bytes,
                own_bytes: 0,
                max_bytes: self.0.bus.max_payload().saturating_sub(OVERHEAD_BYTES),
            };
            self.serve_group(owner, requests, is_held).await
        };
        let run = async {
            let _end = end.drop_guard_ref();
            end.run_until_cancelled(run).await.unwrap_or(Ok(()))
        };
        tokio::join!(run, lease.hold(&end, watch::channel(()).1, renew)).0
    }

    async fn serve_group(
        &self,
        mut owner: Owner,
        mut requests: mpsc::Receiver<Asked>,
        is_held: impl Fn() -> bool,
    ) -> Result<()> {
        let began = Instant::now();
        let now = || clock::milliseconds(began.elapsed());
        let mut handled_at = 0;
        loop {
            let deadline = owner.membership.next_deadline(handled_at);
            let wake = began + Duration::from_millis(deadline.unwrap_or(now() + IDLE_MS));
            let asked = timeout_at(wake, requests.recv()).await.ok().flatten();
            if !is_held() {
                return Err(Error::Contended);
            }
            handled_at = now();
            let is_over = match asked {
                None if deadline.is_none() => return Ok(()),
                None => false,
                Some((request, answer)) => {
                    if matches!(request, GroupRequest::Commit(..)) || !owner.membership.is_empty() {
                        (owner.keys.refresh_if_due(&mut owner.stored, self.now())).await?;
                    }
                    owner.handle(request, answer, handled_at).await?
                }
            };
            if is_over {
                return Ok(());
            }
            owner.flush().await?;
            // Heartbeats that have waited behind a write must count before any session ends.
            if requests.is_empty() {
                owner.membership.handle_timeout(handled_at);
                owner.flush().await?;
            }
        }
    }
}

impl Owner {
    /// Returns whether the group is deleted.
    async fn handle(
        &mut self,
        request: GroupRequest,
        answer: oneshot::Sender<GroupOutcome>,
        now: u64,
    ) -> Result<bool> {
        let (group, done) = (&mut self.membership, |()| GroupAnswer::Done);
        let is_deleted = matches!(request, GroupRequest::Delete) && group.is_empty();
        let outcome = match request {
            GroupRequest::Join(join) => {
                let (ticket, room) = self.park(answer);
                self.membership.join(ticket, join, room, now);
                return Ok(false);
            }
            GroupRequest::Sync(sync) => {
                let (ticket, room) = self.park(answer);
                self.membership.sync(ticket, sync, room, now);
                return Ok(false);
            }
            GroupRequest::Heartbeat(by) => group.heartbeat(&by, now).map(done),
            GroupRequest::Leave(members) => {
                let left = members.iter().map(|who| group.leave(who, now)).collect();
                self.flush().await?;
                Ok(GroupAnswer::Left(left))
            }
            GroupRequest::Commit(by, topics) => match group.allow_commit(&by, now) {
                Ok(()) => self.commit(topics).await?,
                Err(error) => Err(error),
            },
            GroupRequest::DeleteOffsets(topics) => self.commit(topics).await?,
            GroupRequest::Describe => Ok(group.describe()),
            GroupRequest::Delete if is_deleted => Ok(done(self.keys.remove().await?)),
            GroupRequest::Delete => Err(GroupError::NotEmpty),
        };
        drop(answer.send(outcome));
        Ok(is_deleted)
    }

    async fn commit(&self, topics: Vec<TopicOffsets>) -> Result<GroupOutcome> {
        match self.keys.commit(&self.id, topics).await {
            Err(Error::Bus(buslane_bus::Error::TooLarge { .. })) => Ok(Err(GroupError::TooLarge)),
            committed => committed.map(|()| Ok(GroupAnswer::Done)),
        }
    }

    /// Also gives the most bytes that the group may have.
    fn park(&mut self, answer: oneshot::Sender<GroupOutcome>) -> (Ticket, usize) {
        self.last_ticket += 1;
        self.waiting.insert(self.last_ticket, answer);
        let others = self.org_bytes.load(Relaxed).saturating_sub(self.own_bytes);
        (
            self.last_ticket,
            self.max_bytes.min(MAX_ORG_BYTES.saturating_sub(others)),
        )
    }

    async fn flush(&mut self) -> Result<()> {
        if let Some(settled) = self.membership.take_settled() {
            self.stored.record.settled = settled;
            self.keys.write(&mut self.stored).await?;
        }
        for (ticket, outcome) in self.membership.take_answers() {
            if let Some(answer) = self.waiting.remove(&ticket) {
                drop(answer.send(outcome));
            }
        }
        let bytes = self.membership.size();
        self.org_bytes.fetch_add(bytes, Relaxed);
        (self.org_bytes).fetch_sub(std::mem::replace(&mut self.own_bytes, bytes), Relaxed);
        Ok(())
    }
}
