//! Kafka's classic group protocol, as a state machine. It has no socket and no clock.
//!
//! A rebalance has two steps. Every member joins, and the join is held until all have. Then every
//! member syncs, and that is held until the leader has given the assignments.
//!
//! Invariant: each join and sync gets exactly one answer, under the ticket that it came with. If
//! [`Membership::take_settled`] gives a state, that must be stored before those answers are sent.
//! `simulation` checks this, and that no two members of a generation differ in what they are told.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::protocol::*;

pub(super) const MAX_MEMBERS: usize = 1000;
const SESSION_MS: RangeInclusive<u64> = 6000..=30 * 60 * 1000;
/// A rebalance timeout may be longer than a session, for members that take long over a batch.
const MAX_REBALANCE_MS: u64 = 24 * 60 * 60 * 1000;
/// How long a new group waits for more members, who often start together.
const INITIAL_DELAY_MS: u64 = 500;
/// What a member takes besides its texts and bytes.
const MEMBER_BYTES: usize = 256;

pub(super) type Ticket = u64;

/// A generation whose rebalance is over. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Settled {
    generation: i32,
    pub(super) protocol_type: String,
    protocol: String,
    leader: String,
    members: BTreeMap<String, Member>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Member {
    instance: Option<String>,
    profile: Profile,
    assignment: Opaque,
    /// When its session ends, unless it is parked.
    #[serde(skip)]
    deadline: u64,
    /// Its join or its sync, by the group's phase.
    #[serde(skip)]
    parked: Option<Ticket>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Settled,
    Joining { not_before: u64, deadline: u64 },
    Syncing { deadline: u64 },
}

pub(super) struct Membership {
    group: Settled,
    phase: Phase,
    /// New members that have yet to join with their id, and until when they may.
    pending: BTreeMap<String, u64>,
    answers: Vec<(Ticket, GroupOutcome)>,
    must_store: bool,
}

impl Settled {
    pub(super) fn has_members(&self) -> bool {
        !self.members.is_empty()
    }
}

impl Member {
    fn metadata(&self, protocol: &str) -> Option<&Opaque> {
        let mut protocols = self.profile.protocols.iter();
        protocols
            .find(|(name, _)| name == protocol)
            .map(|(_, metadata)| metadata)
    }

    fn renew(&mut self, now: u64) {
        self.deadline = now + self.profile.session_ms;
    }
}

/// An upper bound on the bytes of a member in JSON, without its assignment.
fn size(id: &str, instance: &Option<String>, profile: &Profile) -> usize {
    let texts = [
        id,
        instance.as_deref().unwrap_or(""),
        &profile.client_id,
        &profile.client_host,
    ];
    let protocol = |(name, metadata): &(String, Opaque)| 6 * name.len() + encoded(metadata) + 64;
    let protocols: usize = profile.protocols.iter().map(protocol).sum();
    MEMBER_BYTES + 6 * texts.iter().map(|text| text.len()).sum::<usize>() + protocols
}

fn encoded(bytes: &Opaque) -> usize {
    bytes.0.len().div_ceil(3) * 4
}

impl Membership {
    /// Every member's session starts again, so that a new owner makes nobody rebalance.
    pub(super) fn new(mut group: Settled, now: u64) -> Self {
        group
            .members
            .values_mut()
            .for_each(|member| member.renew(now));
        Self {
            group,
            phase: Phase::Settled,
            pending: BTreeMap::new(),
            answers: Vec::new(),
            must_store: false,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.group.members.is_empty()
    }

    /// About what it takes in memory, and at most when stored.
    pub(super) fn size(&self) -> usize {
        let members = self.group.members.iter();
        let members =
            members.map(|(id, it)| size(id, &it.instance, &it.profile) + encoded(&it.assignment));
        members.sum::<usize>()
            + self
                .pending
                .keys()
                .map(|id| MEMBER_BYTES + id.len())
                .sum::<usize>()
    }

    pub(super) fn take_answers(&mut self) -> Vec<(Ticket, GroupOutcome)> {
        std::mem::take(&mut self.answers)
    }

    /// The state to store, if it has changed.
    pub(super) fn take_settled(&mut self) -> Option<Settled> {
        std::mem::take(&mut self.must_store).then(|| self.group.clone())
    }

    /// `room` is the most that [`Self::size`] may become.
    pub(super) fn join(&mut self, ticket: Ticket, join: Join, room: usize, now: u64) {
        match self.try_join(ticket, join, room, now) {
            Ok(None) => self.complete_join(now),
            Ok(Some(answer)) => self.answers.push((ticket, Ok(answer))),
            Err(error) => self.answers.push((ticket, Err(error))),
        }
    }

    fn try_join(
        &mut self,
        ticket: Ticket,
        mut join: Join,
        room: usize,
        now: u64,
    ) -> Result<Option<GroupAnswer>, GroupError> {
        join.profile.rebalance_ms = join.profile.rebalance_ms.min(MAX_REBALANCE_MS);
        let is_new = join.by.member.is_empty();
        let earlier = match is_new {
            true => self.static_member(&join.by.instance).cloned(),
            false if self.pending.contains_key(&join.by.member) => None,
            false => self.find(&join.by).map(|_| Some(join.by.member.clone()))?,
        };
        let id = if is_new {
            join.new_id.clone()
        } else {
            join.by.member.clone()
        };
        self.check_join(&join, &id, earlier.as_deref(), room)?;
        if is_new && join.confirms_id && join.by.instance.is_none() {
            self.pending
                .insert(id.clone(), now + join.profile.session_ms);
            return Ok(Some(GroupAnswer::JoinAgain(id)));
        }
        self.pending.remove(&id);
        let was_empty = self.is_empty();
        let mut member = (earlier
            .as_ref()
            .and_then(|id| self.group.members.remove(id)))
        .unwrap_or_default();
        let superseded = if is_new {
            GroupError::Fenced
        } else {
            GroupError::Rebalancing
        };
        self.answers
            .extend(member.parked.take().map(|it| (it, Err(superseded))));
        let is_unchanged = member.profile.protocols == join.profile.protocols;
        let is_leader = earlier.as_ref() == Some(&self.group.leader);
        member.instance = member.instance.or(join.by.instance);
        member.profile = join.profile;
        member.renew(now);
        self.group.protocol_type = join.protocol_type;
        self.group.members.insert(id.clone(), member);

        let keeps_generation = earlier.is_some()
            && match self.phase {
                // A static member that has restarted takes up its assignment again.
                Phase::Settled if is_new => self.choose_protocol() == self.group.protocol,
                // The leader joins again when it wants to assign anew.
                Phase::Settled => is_unchanged && !is_leader,
                Phase::Syncing { .. } => is_unchanged && !is_new,
                Phase::Joining { .. } => false,
            };
        if keeps_generation {
            // A leader that has restarted is told its old id, so that it assigns nothing.
            let answer = self.joined(&id);
            if is_leader {
                self.group.leader = id;
            }
            self.must_store |= is_new;
            return Ok(Some(answer));
        }
        self.begin_rebalance(now, if was_empty { INITIAL_DELAY_MS } else { 0 });
        self.group
            .members
            .entry(id)
            .and_modify(|member| member.parked = Some(ticket));
        Ok(None)
    }

    /// `earlier` is the member that it replaces, or is.
    fn check_join(
        &self,
        join: &Join,
        id: &str,
        earlier: Option<&str>,
        room: usize,
    ) -> Result<(), GroupError> {
        if !SESSION_MS.contains(&join.profile.session_ms) {
            return Err(GroupError::InvalidSessionTimeout);
        }
        let others = || (self.group.members.iter()).filter(|(id, _)| Some(id.as_str()) != earlier);
        let is_shared =
            |(name, _): &(String, Opaque)| others().all(|(_, it)| it.metadata(name).is_some());
        if join.protocol_type.is_empty()
            || others().next().is_some() && join.protocol_type != self.group.protocol_type
            || !join.profile.protocols.iter().any(is_shared)
        {
            return Err(GroupError::InconsistentProtocol);
        }
        let replaced = earlier.and_then(|id| self.group.members.get_key_value(id));
        let replaced = replaced.map_or(0, |(id, it)| size(id, &it.instance, &it.profile));
        let added = size(id, &join.by.instance, &join.profile);
        let count =
            others().count() + self.pending.len() - usize::from(self.pending.contains_key(id));
        match count >= MAX_MEMBERS || added > replaced && self.size() + added - replaced > room {
            true => Err(GroupError::TooLarge),
            false => Ok(()),
        }
    }

    pub(super) fn sync(&mut self, ticket: Ticket, sync: SyncMember, room: usize, now: u64) {
        if let Err(error) = self.try_sync(ticket, sync, room, now) {
            self.answers.push((ticket, Err(error)));
        }
    }

    fn try_sync(
        &mut self,
        ticket: Ticket,
        mut sync: SyncMember,
        room: usize,
        now: u64,
    ) -> Result<(), GroupError> {
        self.renew(&sync.by, now)?;
        let group = &self.group;
        if sync
            .protocol_type
            .is_some_and(|given| given != group.protocol_type)
            || sync.protocol.is_some_and(|given| given != group.protocol)
        {
            return Err(GroupError::InconsistentProtocol);
        } else if matches!(self.phase, Phase::Joining { .. }) {
            return Err(GroupError::Rebalancing);
        }
        if self.phase != Phase::Settled && sync.by.member == group.leader {
            if self.size() + sync.assignments.values().map(encoded).sum::<usize>() > room {
                return Err(GroupError::TooLarge);
            }
            for (id, member) in &mut self.group.members {
                member.assignment = sync.assignments.remove(id).unwrap_or_default();
            }
            (self.phase, self.must_store) = (Phase::Settled, true);
        }
        let member = self.group.members.get_mut(&sync.by.member);
        let superseded = member.and_then(|member| member.parked.replace(ticket));
        self.answers
            .extend(superseded.map(|it| (it, Err(GroupError::Rebalancing))));
        if self.phase == Phase::Settled {
            let generation = self.generation(false);
            self.answer_parked(now, |_, it| {
                Ok(GroupAnswer::Synced(
                    it.assignment.clone(),
                    generation.clone(),
                ))
            });
        }
        Ok(())
    }

    pub(super) fn heartbeat(&mut self, by: &Identity, now: u64) -> Result<(), GroupError> {
        self.renew(by, now)?;
        match self.phase {
            Phase::Joining { .. } => Err(GroupError::Rebalancing),
            _ => Ok(()),
        }
    }

    /// A member may still commit while the others join, since it has yet to give up its partitions.
    pub(super) fn allow_commit(&mut self, by: &Identity, now: u64) -> Result<(), GroupError> {
        if by.generation < 0 && self.is_empty() {
            return Ok(());
        }
        self.renew(by, now)?;
        match self.phase {
            Phase::Syncing { .. } => Err(GroupError::Rebalancing),
            _ => Ok(()),
        }
    }

    /// A static member may be named by its instance id alone.
    pub(super) fn leave(&mut self, who: &Identity, now: u64) -> Result<(), GroupError> {
        if self.pending.remove(&who.member).is_none() {
            let id = match self
                .static_member(&who.instance)
                .filter(|_| who.member.is_empty())
            {
                Some(id) => id.clone(),
                None => self.find(who).map(|_| who.member.clone())?,
            };
            self.remove(|member, _| *member == id, now);
        }
        self.complete_join(now);
        Ok(())
    }

    pub(super) fn describe(&self) -> GroupAnswer {
        let state = match self.phase {
            Phase::Settled if self.is_empty() => GroupState::Empty,
            Phase::Settled => GroupState::Stable,
            Phase::Joining { .. } => GroupState::PreparingRebalance,
            Phase::Syncing { .. } => GroupState::CompletingRebalance,
        };
        GroupAnswer::Described(state, self.generation(true))
    }

    /// When [`Self::handle_timeout`] has something to do.
    pub(super) fn next_deadline(&self, now: u64) -> Option<u64> {
        let sessions = self
            .group
            .members
            .values()
            .filter(|member| member.parked.is_none());
        let phase = match self.phase {
            Phase::Settled => None,
            Phase::Joining { not_before, .. } if not_before > now => Some(not_before),
            Phase::Joining { deadline, .. } | Phase::Syncing { deadline } => Some(deadline),
        };
        (sessions
            .map(|member| member.deadline)
            .chain(self.pending.values().copied())
            .chain(phase))
        .min()
    }

    pub(super) fn handle_timeout(&mut self, now: u64) {
        self.pending.retain(|_, deadline| *deadline > now);
        let is_sync_over = matches!(self.phase, Phase::Syncing { deadline } if deadline <= now);
        self.remove(
            |_, it| it.parked.is_none() && (it.deadline <= now || is_sync_over),
            now,
        );
        self.complete_join(now);
    }

    fn static_member(&self, instance: &Option<String>) -> Option<&String> {
        let mut members = self.group.members.iter().filter(|_| instance.is_some());
        members
            .find(|(_, member)| member.instance == *instance)
            .map(|(id, _)| id)
    }

    fn find(&self, who: &Identity) -> Result<&Member, GroupError> {
        match self.static_member(&who.instance) {
            Some(id) if *id != who.member => Err(GroupError::Fenced),
            None if who.instance.is_some() => Err(GroupError::UnknownMember),
            _ => self
                .group
                .members
                .get(&who.member)
                .ok_or(GroupError::UnknownMember),
        }
    }

    /// Checks that a member is in the current generation, and starts its session again.
    fn renew(&mut self, by: &Identity, now: u64) -> Result<(), GroupError> {
        self.find(by)?;
        if by.generation != self.group.generation {
            return Err(GroupError::IllegalGeneration);
        }
        self.group
            .members
            .get_mut(&by.member)
            .into_iter()
            .for_each(|it| it.renew(now));
        Ok(())
    }

    fn remove(&mut self, is_gone: impl Fn(&String, &Member) -> bool, now: u64) {
        let (before, answers) = (self.group.members.len(), &mut self.answers);
        self.group.members.retain(|id, member| {
            let is_gone = is_gone(id, member);
            let parked = member.parked.filter(|_| is_gone);
            answers.extend(parked.map(|ticket| (ticket, Err(GroupError::UnknownMember))));
            !is_gone
        });
        if self.group.members.len() < before {
            self.begin_rebalance(now, 0);
        }
    }

    fn begin_rebalance(&mut self, now: u64, delay: u64) {
        if !matches!(self.phase, Phase::Joining { .. }) {
            self.answer_parked(now, |_, _| Err(GroupError::Rebalancing));
            let (not_before, deadline) = (now + delay, now + delay + self.rebalance_ms());
            self.phase = Phase::Joining {
                not_before,
                deadline,
            };
            // A state that was settled for a moment, and never answered with, is not worth storing.
            self.must_store = false;
        }
    }

    fn rebalance_ms(&self) -> u64 {
        let timeouts = self
            .group
            .members
            .values()
            .map(|member| member.profile.rebalance_ms);
        timeouts.max().unwrap_or(0).max(1)
    }

    /// Ends the join, if all have joined or its time is over.
    fn complete_join(&mut self, now: u64) {
        let Phase::Joining {
            not_before,
            deadline,
        } = self.phase
        else {
            return;
        };
        let members = &mut self.group.members;
        let is_complete = members.values().all(|member| member.parked.is_some());
        if now < deadline
            && !members.is_empty()
            && (now < not_before || !is_complete || !self.pending.is_empty())
        {
            return;
        }
        // A static member keeps its place until its session ends.
        members.retain(|_, member| member.parked.is_some() || member.instance.is_some());
        let mut joined = members
            .iter()
            .filter(|(_, it)| it.parked.is_some())
            .map(|(id, _)| id);
        let leader = joined
            .clone()
            .find(|id| **id == self.group.leader)
            .or(joined.next())
            .cloned();
        if leader.is_none() && !members.is_empty() {
            let deadline = now + self.rebalance_ms();
            self.phase = Phase::Joining {
                not_before,
                deadline,
            };
            return;
        }
        members
            .values_mut()
            .for_each(|member| member.assignment = Opaque::default());
        self.group.generation = self.group.generation.checked_add(1).unwrap_or(1);
        (self.group.leader, self.group.protocol) =
            (leader.unwrap_or_default(), self.choose_protocol());
        if self.is_empty() {
            (self.phase, self.must_store) = (Phase::Settled, true);
            return;
        }
        let (follower, leader) = (self.generation(false), self.generation(true));
        self.answer_parked(now, |id, _| {
            let generation = if *id == leader.leader {
                &leader
            } else {
                &follower
            };
            Ok(GroupAnswer::Joined(id.clone(), generation.clone()))
        });
        self.phase = Phase::Syncing {
            deadline: now + self.rebalance_ms(),
        };
    }

    /// Of those that every member has, the one that most of them prefer.
    fn choose_protocol(&self) -> String {
        let members = self.group.members.values();
        let Some(first) = members.clone().next() else {
            return String::new();
        };
        let names = |member: &'_ Member| {
            Vec::from_iter(member.profile.protocols.iter().map(|it| it.0.clone()))
        };
        let mut shared = names(first);
        shared.retain(|name| {
            members
                .clone()
                .all(|member| member.metadata(name).is_some())
        });
        let mut votes = vec![0; shared.len()];
        for member in members {
            let place = |(name, _): &(String, Opaque)| shared.iter().position(|it| it == name);
            member
                .profile
                .protocols
                .iter()
                .find_map(place)
                .into_iter()
                .for_each(|at| votes[at] += 1);
        }
        let winner = shared
            .into_iter()
            .zip(votes)
            .rev()
            .max_by_key(|(_, votes)| *votes);
        winner.map(|(name, _)| name).unwrap_or_default()
    }

    fn answer_parked(&mut self, now: u64, answer: impl Fn(&String, &Member) -> GroupOutcome) {
        for (id, member) in &mut self.group.members {
            if let Some(ticket) = member.parked.take() {
                member.renew(now);
                self.answers.push((ticket, answer(id, member)));
            }
        }
    }

    fn joined(&self, id: &str) -> GroupAnswer {
        GroupAnswer::Joined(id.to_owned(), self.generation(id == self.group.leader))
    }

    fn generation(&self, with_members: bool) -> Generation {
        let group = &self.group;
        let info = |(id, member): (&String, &Member)| MemberInfo {
            id: id.clone(),
            instance: member.instance.clone(),
            client_id: member.profile.client_id.clone(),
            client_host: member.profile.client_host.clone(),
            metadata: member
                .metadata(&group.protocol)
                .cloned()
                .unwrap_or_default(),
            assignment: member.assignment.clone(),
        };
        Generation {
            number: group.generation,
            protocol_type: group.protocol_type.clone(),
            protocol: group.protocol.clone(),
            leader: group.leader.clone(),
            members: match with_members {
                true => group.members.iter().map(info).collect(),
                false => Vec::new(),
            },
        }
    }
}
