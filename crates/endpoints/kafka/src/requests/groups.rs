//! Joining, leaving, describing and deleting consumer groups.

use buslane_queue::cursor_groups::{
    Generation, GroupAnswer, GroupError, GroupRequest, GroupState, Identity, Join, ListedGroup,
    MemberInfo, Opaque, Profile, SyncMember,
};
use bytes::Bytes;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::{Session, concurrently, distinct, text, throttle_ms};
use crate::codec::Head;
use crate::failure::{Close, Code, Failure, Outcome as _};

const GROUP_TYPE: &str = "classic";
/// Of one member, and the bytes in its instance id or in the name of a protocol or its type.
const MAX_PROTOCOLS: usize = 32;
const MAX_NAME_BYTES: usize = 255;

pub(super) fn identity(
    member: &StrBytes,
    instance: &Option<StrBytes>,
    generation: i32,
) -> Identity {
    Identity {
        member: member.to_string(),
        instance: instance.as_ref().map(StrBytes::to_string),
        generation,
    }
}

/// A copy, since a view would keep its whole frame in memory for as long as the group keeps this.
fn opaque(bytes: &Bytes) -> Opaque {
    Opaque(Bytes::copy_from_slice(bytes))
}

fn state_name(state: GroupState) -> &'static str {
    match state {
        GroupState::Empty => "Empty",
        GroupState::PreparingRebalance => "PreparingRebalance",
        GroupState::CompletingRebalance => "CompletingRebalance",
        GroupState::Stable => "Stable",
    }
}

/// As a Kafka that has only the classic protocol switched on answers.
pub(super) fn refuse_new_protocol(
    _: &ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    (ConsumerGroupHeartbeatResponse::default().with_error_code(Code::UnsupportedVersion.code()))
        .with_error_message(Some("set group.protocol=classic".into()))
}

impl Session<'_> {
    pub(super) async fn ask(
        &self,
        group: &str,
        request: GroupRequest,
    ) -> Result<GroupAnswer, Failure> {
        let outcome = self.client.ask_group(group, request).await;
        Ok(outcome.map_err(Failure::of_group)??)
    }

    /// To a member, a group that does not exist is one that it is not in.
    pub(super) async fn ask_as_member(
        &self,
        group: &str,
        request: GroupRequest,
    ) -> Result<GroupAnswer, Failure> {
        match self.ask(group, request).await {
            Err(failure) if failure.code == Code::GroupIdNotFound => {
                Err(GroupError::UnknownMember.into())
            }
            outcome => outcome,
        }
    }

    pub(super) async fn join_group(
        &self,
        request: JoinGroupRequest,
        head: &Head,
    ) -> JoinGroupResponse {
        let names = request.protocols.iter().map(|it| &it.name);
        let mut names = names
            .chain([&request.protocol_type])
            .chain(&request.group_instance_id);
        let outcome = match request.protocols.len() > MAX_PROTOCOLS
            || names.any(|it| it.len() > MAX_NAME_BYTES)
        {
            true => Err(Failure::new(
                Code::InvalidRequest,
                "too many protocols, or too long a name",
            )),
            false => {
                self.ask_as_member(
                    &request.group_id,
                    GroupRequest::Join(self.join(&request, head)),
                )
                .await
            }
        };
        let answer = (JoinGroupResponse::default().with_error_code(outcome.code()))
            .with_generation_id(-1)
            .with_protocol_name(Some(StrBytes::new()))
            .with_member_id(request.member_id);
        let member = |it: MemberInfo| {
            (JoinGroupResponseMember::default().with_member_id(it.id.into()))
                .with_group_instance_id(it.instance.map(Into::into))
                .with_metadata(it.metadata.0)
        };
        match outcome {
            Ok(GroupAnswer::JoinAgain(id)) => answer
                .with_error_code(Code::MemberIdRequired.code())
                .with_member_id(id.into()),
            Ok(GroupAnswer::Joined(id, generation)) => (answer.with_member_id(id.into()))
                .with_generation_id(generation.number)
                .with_protocol_type(Some(generation.protocol_type.into()))
                .with_protocol_name(Some(generation.protocol.into()))
                .with_leader(generation.leader.into())
                .with_members(generation.members.into_iter().map(member).collect()),
            _ => answer,
        }
    }

    fn join(&self, request: &JoinGroupRequest, head: &Head) -> Join {
        let by = identity(&request.member_id, &request.group_instance_id, -1);
        // Assignors that sort members by id rely on a static one's starting with its instance id.
        let name = by.instance.as_ref().unwrap_or(&head.client_id);
        let rebalance_ms = if head.version == 0 {
            request.session_timeout_ms
        } else {
            request.rebalance_timeout_ms
        };
        Join {
            new_id: format!("{name}-{}", Uuid::from_u128(fastrand::u128(..))),
            by,
            confirms_id: head.version >= 4,
            protocol_type: request.protocol_type.to_string(),
            profile: Profile {
                client_id: head.client_id.clone(),
                client_host: self.peer.host.clone(),
                session_ms: request.session_timeout_ms.max(0) as u64,
                rebalance_ms: rebalance_ms.max(0) as u64,
                protocols: request
                    .protocols
                    .iter()
                    .map(|it| (it.name.to_string(), opaque(&it.metadata)))
                    .collect(),
            },
        }
    }

    pub(super) async fn sync_group(&self, request: SyncGroupRequest) -> SyncGroupResponse {
        let assignments = request.assignments.iter();
        let sync = SyncMember {
            by: identity(
                &request.member_id,
                &request.group_instance_id,
                request.generation_id,
            ),
            protocol_type: request.protocol_type.as_ref().map(StrBytes::to_string),
            protocol: request.protocol_name.as_ref().map(StrBytes::to_string),
            assignments: assignments
                .map(|it| (it.member_id.to_string(), opaque(&it.assignment)))
                .collect(),
        };
        let outcome = self
            .ask_as_member(&request.group_id, GroupRequest::Sync(sync))
            .await;
        let answer = SyncGroupResponse::default().with_error_code(outcome.code());
        let Ok(GroupAnswer::Synced(assignment, generation)) = outcome else {
            return answer;
        };
        (answer.with_assignment(assignment.0))
            .with_protocol_type(Some(generation.protocol_type.into()))
            .with_protocol_name(Some(generation.protocol.into()))
    }

    pub(super) async fn heartbeat(&self, request: HeartbeatRequest) -> HeartbeatResponse {
        let by = identity(
            &request.member_id,
            &request.group_instance_id,
            request.generation_id,
        );
        let outcome = self
            .ask_as_member(&request.group_id, GroupRequest::Heartbeat(by))
            .await;
        HeartbeatResponse::default().with_error_code(outcome.code())
    }

    pub(super) async fn leave_group(
        &self,
        request: LeaveGroupRequest,
        version: i16,
    ) -> LeaveGroupResponse {
        /// As many as a group can have.
        const MAX_LEAVING: usize = 1000;
        let named = request.members.iter().take(MAX_LEAVING);
        let members = match version {
            ..3 => vec![identity(&request.member_id, &None, -1)],
            _ => named
                .map(|it| identity(&it.member_id, &it.group_instance_id, -1))
                .collect(),
        };
        let outcome = self
            .ask(&request.group_id, GroupRequest::Leave(members))
            .await;
        let left = match &outcome {
            Ok(GroupAnswer::Left(each)) => &each[..],
            Err(failure) if failure.code == Code::GroupIdNotFound => &[],
            _ => return LeaveGroupResponse::default().with_error_code(outcome.code()),
        };
        let code = |at: usize| {
            (left
                .get(at)
                .copied()
                .unwrap_or(Err(GroupError::UnknownMember)))
            .map_err(Failure::from)
            .code()
        };
        let member = |(at, it): (usize, leave_group_request::MemberIdentity)| {
            (MemberResponse::default().with_member_id(it.member_id))
                .with_group_instance_id(it.group_instance_id)
                .with_error_code(code(at))
        };
        match version {
            ..3 => LeaveGroupResponse::default().with_error_code(code(0)),
            _ => LeaveGroupResponse::default().with_members(
                request
                    .members
                    .into_iter()
                    .enumerate()
                    .map(member)
                    .collect(),
            ),
        }
    }

    pub(super) async fn describe_groups(
        &self,
        request: DescribeGroupsRequest,
    ) -> DescribeGroupsResponse {
        let groups = distinct(request.groups, Clone::clone)
            .into_iter()
            .map(|id| self.describe_group(id));
        DescribeGroupsResponse::default().with_groups(concurrently(groups.collect()).await)
    }

    async fn describe_group(&self, id: GroupId) -> DescribedGroup {
        let outcome = self.ask(&id, GroupRequest::Describe).await;
        let described = DescribedGroup::default().with_group_id(id);
        let (
            state,
            Generation {
                protocol_type,
                protocol,
                members,
                ..
            },
        ) = match outcome {
            Ok(GroupAnswer::Described(state, generation)) => (state, generation),
            Err(failure) if failure.code == Code::GroupIdNotFound => {
                return described.with_group_state("Dead".into());
            }
            outcome => return described.with_error_code(outcome.code()),
        };
        let member = |it: MemberInfo| {
            (DescribedGroupMember::default().with_member_id(it.id.into()))
                .with_group_instance_id(it.instance.map(Into::into))
                .with_client_id(it.client_id.into())
                .with_client_host(it.client_host.into())
                .with_member_metadata(it.metadata.0)
                .with_member_assignment(it.assignment.0)
        };
        (described.with_group_state(state_name(state).into()))
            .with_protocol_type(protocol_type.into())
            .with_protocol_data(protocol.into())
            .with_members(members.into_iter().map(member).collect())
    }

    pub(super) async fn list_groups(
        &self,
        request: &ListGroupsRequest,
    ) -> Result<ListGroupsResponse, Close> {
        let call = self.client.call().await;
        let mut groups = call
            .list_groups()
            .await
            .map_err(|_| Close("the groups cannot be listed"))?;
        let passes = |filter: &[StrBytes], name: &str| {
            filter.is_empty() || filter.iter().any(|it| it.eq_ignore_ascii_case(name))
        };
        let states = [GroupState::Empty, GroupState::Stable].map(|state| {
            (passes(&request.states_filter, state_name(state))
                && passes(&request.types_filter, GROUP_TYPE))
            .then_some(state)
        });
        groups.retain(|group| states.contains(&Some(group.state)));
        let listed = |it: ListedGroup| {
            (list_groups_response::ListedGroup::default()
                .with_group_id(GroupId(text(it.id.as_str()))))
            .with_protocol_type(it.protocol_type.into())
            .with_group_state(state_name(it.state).into())
            .with_group_type(GROUP_TYPE.into())
        };
        Ok(
            (ListGroupsResponse::default().with_throttle_time_ms(throttle_ms(&call)))
                .with_groups(groups.into_iter().map(listed).collect()),
        )
    }

    pub(super) async fn delete_groups(&self, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
        let delete = |id: GroupId| async move {
            let outcome = self.ask(&id, GroupRequest::Delete).await;
            DeletableGroupResult::default()
                .with_group_id(id)
                .with_error_code(outcome.code())
        };
        let deletions = distinct(request.groups_names, Clone::clone)
            .into_iter()
            .map(delete);
        DeleteGroupsResponse::default().with_results(concurrently(deletions.collect()).await)
    }
}
