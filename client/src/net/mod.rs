//! Connections to brokers.
//!
//! Kafka answers a connection's requests one at a time, so a request that parks would hold up all behind it. Each
//! producer, fetcher and group member therefore has a [`Pool`] of its own.

mod answers;
mod connection;
mod connection_task;
mod handshake;
mod login;
mod pool;
mod session;

pub(crate) use answers::Answers;
pub(crate) use connection::{CallOptions, Connection};
pub(crate) use pool::Pool;

use std::collections::BTreeMap;

/// A value for each broker, by node id.
pub(crate) type ByNode<T> = BTreeMap<i32, T>;

/// Groups items by topic, as requests list them. Items of one topic must be next to each other.
pub(crate) fn by_topic<'a, I: 'a, P, T>(
    items: &'a [I],
    topic_of: impl Fn(&I) -> &str,
    partition: impl Fn(&'a I) -> P,
    topic: impl Fn(&'a I, Vec<P>) -> T,
) -> Vec<T> {
    let mut topics = Vec::new();
    for run in items.chunk_by(|a, b| topic_of(a) == topic_of(b)) {
        topics.push(topic(&run[0], run.iter().map(&partition).collect()));
    }
    topics
}
