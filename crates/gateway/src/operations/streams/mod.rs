//! An org's streams, their messages and their pull consumers.

mod changes;
pub(crate) mod consumer_settings;
mod consumers;
pub(crate) mod fields;
mod manage;
mod messages;
pub(crate) mod stream_settings;

pub use self::consumer_settings::ConsumerSettings;
pub use self::consumers::Consumer;
pub use self::manage::{BusInfo, Stream};
pub use self::messages::{Selection, StreamMessage};
pub use self::stream_settings::StreamSettings;
