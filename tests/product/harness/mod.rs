//! The product tests' harness. Start with `Server::start().await` and `server.tenant()`.
//!
//! | Variable | Effect |
//! |---|---|
//! | `BUSLANE_TEST_BUS_URL` | `Server::start` runs on this three-node cluster, which all tests share |
//! | `NATS_SERVER` | The program that `NatsServer` and `NatsCluster` run, in the ignored tests |

#![allow(
    dead_code,
    unused_imports,
    reason = "not every helper is used in every configuration"
)]

mod certificates;
mod client;
mod ledger;
mod nats;
mod process;
mod raw_nats;
mod server;
mod wait;

use std::hash::{BuildHasher as _, RandomState};

pub(crate) use reqwest::Method;
pub(crate) use serde_json::{Value, json};

pub(crate) use self::certificates::Certificates;
pub(crate) use self::client::{Client, Reply};
pub(crate) use self::ledger::Ledger;
pub(crate) use self::nats::{NatsCluster, NatsServer, round_trip};
pub(crate) use self::process::{Process, Signal, buslane};
pub(crate) use self::raw_nats::{Frame, Heard, RawNats};
pub(crate) use self::server::{Builder, Server, on_cluster};
pub(crate) use self::wait::{TIMEOUT, eventually, until, within};

/// A name that no other test uses, in this run or another. It adds only letters and digits.
pub(crate) fn unique(prefix: &str) -> String {
    format!("{prefix}{:012x}", RandomState::new().hash_one(0) >> 16)
}
