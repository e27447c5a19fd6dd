//! The codecs' tests that need only Rust.

mod avro;
mod bad_input;
mod caching;
mod formats;
mod http;
mod served;
mod settings;
mod typed;
mod typed_streams;
mod typed_transactions;
mod usage;
mod world;
