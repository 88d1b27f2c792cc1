//! The NATS text protocol. `parse` and `encode` are the server's side, and `client` is the other.

mod client;
mod encode;
mod handshake;
mod parse;

pub use client::{ServerOperation, encode_publish, encode_subscribe, encode_unsubscribe};
pub use encode::{OK, PING, PONG, Violation, encode_message};
pub use handshake::{Connect, Info};
pub use parse::{MAX_CONTROL_LINE, Operation, Parsed, parse};
