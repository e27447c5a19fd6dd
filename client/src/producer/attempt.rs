//! The span and the counts of one attempt to store a batch.

use ottla_protocol::TopicPartition;
use ottla_transport::Address;
use tracing::{Span, field::Empty};

use super::{batch::Batch, completion::Outcome};
use crate::{
    Result,
    telemetry::{Count, Meter, messaging_span, record_failure},
};

#[derive(Debug)]
pub(super) struct SendAttempt {
    span: Span,
    records: u64,
    bytes: u64,
    wire_bytes: u64,
}

impl SendAttempt {
    pub(super) fn begin(
        batch: &Batch,
        wire_bytes: usize,
        partition: &TopicPartition,
        to: &Address,
        meter: &Meter,
    ) -> Self {
        meter.add(Count::Retries, (batch.send_count() > 1).into());
        let span = messaging_span!(
            "send", "send", "producer", meter,
            otel.name = %format_args!("send {}", partition.topic()),
            messaging.destination.name = partition.topic(),
            messaging.destination.partition.id = %partition.partition(),
            messaging.batch.message_count = batch.record_count(),
            messaging.kafka.offset = Empty,
            server.address = &*to.host,
            server.port = to.port,
        );
        Self {
            span,
            records: batch.record_count() as u64,
            bytes: batch.uncompressed_bytes() as u64,
            wire_bytes: wire_bytes as u64,
        }
    }

    pub(super) fn end(&self, result: &Result<Outcome>, meter: &Meter) {
        match result {
            Ok(outcome) => {
                if let Outcome::Stored { base_offset: offset @ 0.., .. } = outcome {
                    self.span.record("messaging.kafka.offset", offset);
                }
                meter.add(Count::SentBatches, 1);
                meter.add(Count::SentRecords, self.records);
                meter.add(Count::SentBytes, self.bytes);
                meter.add(Count::SentWireBytes, self.wire_bytes);
            }
            Err(error) => record_failure(&self.span, error),
        }
    }
}
