//! Physical names for the operator's copies: any stream's, and one org's turned into another's.

use super::{ConsumerName, Filter, StreamName, holder};
use crate::Org;

impl StreamName {
    /// For a name that a server has given, or that a [`Renaming`] has.
    pub(crate) fn of_physical(name: &str) -> Self {
        Self(name.to_owned())
    }
}

impl Filter {
    pub(crate) fn everything() -> Self {
        Self(">".to_owned())
    }

    /// Where a server announces a consumer's naks.
    pub(crate) fn of_naks(stream: &StreamName, consumer: &ConsumerName) -> Self {
        Self(format!(
            "$JS.EVENT.ADVISORY.CONSUMER.MSG_NAKED.{stream}.{consumer}"
        ))
    }
}

/// The org or scratch namespace that holds a stream. `None` is the platform.
pub fn owner_of(stream: &StreamName) -> Option<Org> {
    holder(stream.as_str()).map(|(_, org, _)| org)
}

/// Gives the names of one org, and of its scratch namespaces, to another or to the same.
///
/// Each method returns `None` for a name that is not the first org's. So whatever it is given,
/// what it returns is the second org's.
#[derive(Clone, Debug)]
pub struct Renaming {
    from: Org,
    to: Org,
}

impl Renaming {
    /// Neither may be a scratch namespace.
    pub fn new(from: Org, to: Org) -> Self {
        Self { from, to }
    }

    fn namespace(&self, name: &str) -> Option<String> {
        let is_own = Org::from_stored(name).ok()?.without_scratch() == self.from;
        is_own.then(|| [self.to.as_str(), &name[self.from.as_str().len()..]].concat())
    }

    /// A stream's name, or the bucket in a subject.
    pub fn stream(&self, physical: &str) -> Option<String> {
        let (kind, owner, _) = holder(physical)?;
        let rest = physical.strip_prefix(&kind.prefix_for(&owner))?;
        let is_word = super::is_word(rest, usize::MAX, b"~");
        let owner = self.namespace(owner.as_str()).filter(|_| is_word)?;
        Some([kind.prefix(), &owner, "-", rest].concat())
    }

    /// A subject or a filter.
    pub fn subject(&self, physical: &str) -> Option<String> {
        let (root, rest) = physical.split_once('.')?;
        let (second, rest) = rest.split_once('.')?;
        let second = match root {
            "pub" | "queue" | "_push" => self.namespace(second),
            "$KV" | "$O" if second.starts_with("t-") => self.stream(second),
            _ => None,
        };
        let renamed = [root, &second?, rest].join(".");
        buslane_wire::subject::is_valid(&renamed).then_some(renamed)
    }

    /// A queue group, whose own name may have dashes.
    pub fn queue_group(&self, physical: &str) -> Option<String> {
        let name = physical.strip_prefix(&format!("t-{}-", self.from))?;
        Some(format!("t-{}-{name}", self.to))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::org;

    #[test]
    fn only_the_first_orgs_names_are_renamed() {
        let renaming = Renaming::new(org("a").unwrap(), org("b-c").unwrap());
        for (from, to) in [
            ("t-a-x~y", Some("t-b-c-x~y")),
            ("KV_t-a-x", Some("KV_t-b-c-x")),
            ("q-a+test-state", Some("q-b-c+test-state")),
            ("t-a-b-x", None),
            ("t-a-x.y", None),
            ("t-ab-x", None),
            ("buslane_revoked", None),
        ] {
            assert_eq!(renaming.stream(from).as_deref(), to, "{from}");
        }
        for (from, to) in [
            ("pub.a.x.>", Some("pub.b-c.x.>")),
            ("queue.a+test.state.k", Some("queue.b-c+test.state.k")),
            ("$KV.t-a-x.k", Some("$KV.t-b-c-x.k")),
            ("$KV.t-a-b-x.k", None),
            ("pub.*.x", None),
            ("pub.a.x y", None),
            ("pub.ab.x", None),
            ("$JS.API.INFO", None),
            (">", None),
        ] {
            assert_eq!(renaming.subject(from).as_deref(), to, "{from}");
        }
    }
}
