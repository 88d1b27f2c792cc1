//! From a physical stream's name back to the org that holds it.

use super::subjects::QUEUE_ROOT;
use super::{Filter, StreamName};
use crate::Org;

/// The surface that a stream belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HoldingKind {
    /// A [`StreamName`] that an org was given.
    Stream,
    /// The stream of a [`BucketName`](super::BucketName).
    Bucket,
    /// The stream of a [`QueueSpace`](super::QueueSpace).
    QueueSpace,
    /// The stream of an object store, which only NATS clients use.
    ObjectStore,
}

impl HoldingKind {
    /// What the physical names of this kind begin with.
    pub(crate) fn prefix(self) -> &'static str {
        match self {
            Self::Stream => "t-",
            Self::Bucket => "KV_t-",
            Self::QueueSpace => "q-",
            Self::ObjectStore => "OBJ_t-",
        }
    }

    /// What an org's names of this kind begin with. The rest has no dash; a name whose rest has one
    /// belongs to another org.
    pub(crate) fn prefix_for(self, org: &Org) -> String {
        format!("{}{org}-", self.prefix())
    }
}

pub(crate) fn holder(physical: &str) -> Option<(HoldingKind, Org, StreamName)> {
    let (kind, rest) = physical.split_once('-')?;
    let kind = match kind {
        "t" => HoldingKind::Stream,
        "KV_t" => HoldingKind::Bucket,
        "q" => HoldingKind::QueueSpace,
        "OBJ_t" => HoldingKind::ObjectStore,
        _ => return None,
    };
    let owner = Org::from_stored(rest.rsplit_once('-')?.0).ok()?;
    Some((kind, owner, StreamName(physical.to_owned())))
}

pub(crate) fn all_buckets() -> Filter {
    Filter("$KV.>".to_owned())
}

pub(crate) fn all_object_stores() -> Filter {
    Filter("$O.>".to_owned())
}

/// One org's, or everybody's.
pub(crate) fn all_queue_spaces(org: Option<&Org>) -> Filter {
    Filter([QUEUE_ROOT, org.map_or("*", Org::as_str), ">"].join("."))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::ClientStream;
    use crate::{BucketName, QueueSpace, org, qualify};

    #[test]
    fn every_kind_of_name_leads_back_to_its_org_alone() {
        for name in ["a", "a-b", "a-", "-", "t", "q-a"] {
            let owner = org(name).unwrap();
            let streams = [
                (HoldingKind::Stream, qualify(&owner, "b-c").unwrap()),
                (
                    HoldingKind::Bucket,
                    qualify::<BucketName>(&owner, "b-c").unwrap().stream(),
                ),
                (
                    HoldingKind::ObjectStore,
                    qualify::<ClientStream>(&owner, "OBJ_b-c")
                        .unwrap()
                        .stream()
                        .clone(),
                ),
                (
                    HoldingKind::QueueSpace,
                    qualify::<QueueSpace>(&owner, "c").unwrap().stream(),
                ),
            ];
            for (kind, stream) in streams {
                assert!(stream.as_str().starts_with(&kind.prefix_for(&owner)));
                assert_eq!(holder(stream.as_str()), Some((kind, owner.clone(), stream)));
            }
        }
        assert_eq!(holder("KV_platform"), None);
    }
}
