//! What travels on a NATS connection: messages, headers, subjects, the text protocol and the
//! JSON of the JetStream API. Nothing here touches a socket, a file or a clock.
//!
//! The node and the riders' client share these types, so the two cannot drift apart.

pub mod duration;
pub mod headers;
pub mod jetstream;
mod message;
pub mod protocol;
pub mod subject;
mod timestamp;

pub use duration::{Nanoseconds, parse_duration};
pub use headers::{HeaderBlock, HeaderError, Headers};
pub use message::{Message, MessageRef};
pub use timestamp::Timestamp;
