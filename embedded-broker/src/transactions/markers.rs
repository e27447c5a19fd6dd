//! Sending a transaction's markers to the leaders of its partitions.

use futures::future::join_all;
use ottla_protocol::{ErrorCode, TopicPartition};

use crate::{interconnect::Interconnect, metadata::MetadataImage, producers::TransactionMarker};

/// The markers of one decided transaction that are yet to be written.
#[derive(Debug)]
pub(super) struct MarkerRequests {
    marker: TransactionMarker,
    /// Each partition with its leader, or with the reason that it has none.
    partitions: Vec<(TopicPartition, Result<i32, ErrorCode>)>,
    deadline_ms: i64,
}

impl MarkerRequests {
    pub(super) fn new<'a>(
        marker: TransactionMarker,
        partitions: impl IntoIterator<Item = &'a TopicPartition>,
        image: &MetadataImage,
        deadline_ms: i64,
    ) -> Self {
        let with_leader = |it: &TopicPartition| (it.clone(), image.leader_of(it.topic(), it.partition()));
        Self { marker, partitions: partitions.into_iter().map(with_leader).collect(), deadline_ms }
    }

    /// Writes all the markers side by side, and returns each partition's outcome. Writing one twice does no harm.
    pub(super) async fn send(self, interconnect: Interconnect) -> Vec<(TopicPartition, Result<(), ErrorCode>)> {
        let Self { marker, partitions, deadline_ms } = self;
        let interconnect = &interconnect;
        let write = |(partition, leader): (TopicPartition, Result<i32, ErrorCode>)| async move {
            let written = match leader {
                Ok(leader) => {
                    let call = interconnect
                        .call_node(leader, |node| node.write_marker(partition.clone(), marker, deadline_ms));
                    call.await.map_err(ErrorCode::from)
                }
                Err(error) => Err(error),
            };
            match written {
                // The topic was deleted. Or a later epoch has written there, which it cannot while a transaction is
                // open.
                Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::INVALID_PRODUCER_EPOCH) => (partition, Ok(())),
                written => (partition, written),
            }
        };
        join_all(partitions.into_iter().map(write)).await
    }
}
