//! Tests of the whole product: each starts the real `buslane` binary on free ports.
//!
//! They link into one program, since each further one would link every dependency again.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod async_nats;
mod backends;
mod cli;
mod compatibility;
mod console;
mod endurance;
mod gateway;
mod harness;
mod http_api;
mod identity;
mod outside_bus;
mod queue;
mod serve;
mod store;
mod triggers;
