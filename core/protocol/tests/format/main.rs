//! The batch format and its codecs, against bytes that Kafka and other libraries wrote.

mod batches;
mod codecs;
mod legacy;
