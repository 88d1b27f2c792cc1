//! The tenant operations: methods of [`Caller`](crate::Caller), in a module for each surface.

mod admission;
pub(crate) mod headers;
mod kv;
pub(crate) mod lookup;
mod page;
mod pubsub;
mod queue;
pub(crate) mod streams;
mod tokens;
mod usage;

pub use self::headers::{ReceivedHeaders, SentHeaders, check_queue_header};
pub(crate) use self::kv::ValueLimits;
pub use self::kv::{BucketSettings, Condition, ListedBucket};
pub use self::page::{Listing, Paging};
pub use self::pubsub::{Receipt, Reply};
pub use self::queue::{BadEntry, OpenQueue, ReadFrom, TopicFollower};
pub use self::streams::{
    BusInfo, Consumer, ConsumerSettings, Selection, Stream, StreamMessage, StreamSettings,
};
pub use self::usage::Usage;
