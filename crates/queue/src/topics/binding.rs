//! A binding as a tenant gives it, as it is stored, and as it is shown.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::Result;
use crate::names::Id;

/// Which way messages pass between a topic and its backend.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = QueueBindingDirection)]
#[non_exhaustive]
pub enum Direction {
    /// A publish goes to the backend and the topic, and the topic gets what others send there.
    #[default]
    Both,
    /// The topic gets what others send to the backend. A publish stays in the topic.
    In,
    /// A publish goes to the backend only.
    Out,
}

impl Direction {
    pub(crate) fn sends(self) -> bool {
        self != Self::In
    }

    pub(crate) fn receives(self) -> bool {
        self != Self::Out
    }
}

/// Ties a topic to a queue or topic on an outside broker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = QueueBinding)]
#[non_exhaustive]
pub struct Binding {
    /// One of the backends that the operator has configured for the org.
    pub backend: String,
    /// By default, `both`.
    #[serde(default)]
    pub direction: Direction,
    /// The outside queue or topic, on a backend that is dedicated to the org. By default the name
    /// is derived from the org and the topic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

impl Binding {
    /// A binding in both directions, under the derived name.
    pub fn new(backend: impl Into<String>) -> Self {
        Self {
            backend: backend.into(),
            direction: Direction::default(),
            name: None,
        }
    }
}

/// A binding in a topic's record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Bound {
    /// Any change to the binding replaces it.
    pub(crate) id: Id,
    pub(crate) binding: Binding,
}

impl Bound {
    /// The binding with no word on how it is doing.
    pub(crate) fn unmeasured(&self) -> BindingInfo {
        Status::default().shown_with(&self.binding)
    }

    /// What `current` becomes when `wanted` is asked for. The same binding keeps its connections.
    pub(crate) fn after(current: Option<Self>, wanted: Option<&Binding>) -> Result<Option<Self>> {
        Ok(match (current, wanted) {
            (_, None) => None,
            (Some(current), Some(wanted)) if current.binding == *wanted => Some(current),
            (_, Some(wanted)) => Some(Self {
                id: Id::random()?,
                binding: wanted.clone(),
            }),
        })
    }
}

/// How a binding is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = QueueBindingState)]
#[non_exhaustive]
pub enum BindingState {
    /// It has not reached its backend yet, nor failed to.
    #[default]
    Connecting,
    /// It is connected.
    Active,
    /// It receives nothing until its groups have caught up, or the topic or org has room.
    Paused,
    /// Its last attempt failed or it makes no progress, and it keeps trying.
    Failing,
}

/// What a paused binding waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = QueuePauseCause)]
#[non_exhaustive]
pub enum PauseCause {
    /// The topic's groups are too far behind.
    Backlog,
    /// The topic is full.
    MaxBytes,
    /// The org is at a quota.
    Quota,
}

/// A binding and how it is doing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = QueueBindingInfo)]
#[non_exhaustive]
pub struct BindingInfo {
    /// The backend's name.
    pub backend: String,
    /// Which way messages pass.
    pub direction: Direction,
    /// The outside name, if the binding gave one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The name on the backend, given or derived. Absent if the backend is gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outside_name: Option<String>,
    /// How it is doing.
    pub state: BindingState,
    /// Why it is paused, while it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused_by: Option<PauseCause>,
    /// Why it is failing. In any other state: when and why, in the last seven days, messages on the
    /// backend did not reach the topic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    /// When the backend drops, without notice, messages that wait for the binding.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Status {
    pub(crate) state: BindingState,
    pub(crate) last_error: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) warning: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) paused_by: Option<PauseCause>,
}

impl Status {
    pub(crate) fn of(state: BindingState) -> Self {
        Self {
            state,
            ..Self::default()
        }
    }

    pub(crate) fn failing(reason: impl Into<String>) -> Self {
        Self {
            state: BindingState::Failing,
            last_error: Some(reason.into()),
            ..Self::default()
        }
    }

    pub(crate) fn paused(cause: PauseCause) -> Self {
        Self {
            paused_by: Some(cause),
            ..Self::of(BindingState::Paused)
        }
    }

    pub(crate) fn shown_with(self, binding: &Binding) -> BindingInfo {
        BindingInfo {
            backend: binding.backend.clone(),
            direction: binding.direction,
            name: binding.name.clone(),
            outside_name: None,
            state: self.state,
            paused_by: self
                .paused_by
                .filter(|_| self.state == BindingState::Paused),
            last_error: self.last_error,
            warning: self.warning,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binding_of_the_first_release_opens() {
        let stored = r#"{"id":7,"binding":{"backend":"old","direction":"in","name":"orders"}}"#;
        let bound: Bound = serde_json::from_str(stored).expect("readable");
        assert_eq!((bound.id, bound.binding.direction), (Id(7), Direction::In));
        assert_eq!(serde_json::to_string(&bound).expect("writable"), stored);
    }
}
