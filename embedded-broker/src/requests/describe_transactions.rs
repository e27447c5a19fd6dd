//! DescribeTransactions: the state of each transactional id that is named.

use ottla_protocol::{
    ErrorCode,
    messages::describe_transactions::{
        DescribeTransactionsRequest, DescribeTransactionsResponse, TopicData, TransactionState,
    },
};

use super::{Call, Serve, keep_distinct};
use crate::transactions::Transaction;

impl Serve for DescribeTransactionsRequest {
    async fn serve(mut self, call: &mut Call<'_>) -> DescribeTransactionsResponse {
        keep_distinct(&mut self.transactional_ids, String::clone);
        let mut transaction_states = Vec::new();
        for id in self.transactional_ids {
            let found = describe(call, id.clone()).await;
            transaction_states.push(entry(id, found));
        }
        DescribeTransactionsResponse { transaction_states, ..Default::default() }
    }

    fn refuse(self, _: &Call<'_>, error: ErrorCode) -> DescribeTransactionsResponse {
        let transaction_states = self.transactional_ids.into_iter().map(|id| entry(id, Err(error))).collect();
        DescribeTransactionsResponse { transaction_states, ..Default::default() }
    }
}

async fn describe(call: &Call<'_>, id: String) -> Result<Transaction, ErrorCode> {
    let shard = call.node.transaction_shard(&id)?;
    shard.ask(move |shard, _| shard.get(&id).cloned()).await?.ok_or(ErrorCode::TRANSACTIONAL_ID_NOT_FOUND)
}

fn entry(transactional_id: String, found: Result<Transaction, ErrorCode>) -> TransactionState {
    match found {
        Ok(state) => TransactionState {
            error_code: ErrorCode::NONE,
            transactional_id,
            transaction_state: state.status.name().to_owned(),
            transaction_timeout_ms: state.timeout_ms,
            transaction_start_time_ms: state.started_ms,
            producer_id: state.producer.id,
            producer_epoch: state.producer.epoch,
            topics: state.topics().into_iter().map(|(topic, partitions)| TopicData { topic, partitions }).collect(),
        },
        Err(error_code) => TransactionState { error_code, transactional_id, ..Default::default() },
    }
}
