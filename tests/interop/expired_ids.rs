//! Our transactional producer on an Apache Kafka that soon forgets idle ids. It is a second one, beside the shared one.

use ottla::ErrorKind;
use ottla_protocol::{ErrorCode, messages::describe_transactions::DescribeTransactionsRequest};
use ottla_tests::{Inspector, Target, scenarios::eventually};

use crate::own_kafka::OwnKafka;

async fn wait_until_forgotten(target: &Target) {
    let request = DescribeTransactionsRequest { transactional_ids: vec![target.group.clone()] };
    let mut inspector = Inspector::connect(&target.endpoint).await;
    let forgotten = ErrorCode::TRANSACTIONAL_ID_NOT_FOUND;
    eventually(async || inspector.call(&request, 0).await.transaction_states[0].error_code == forgotten).await;
}

#[tokio::test]
async fn a_replaced_producer_stays_fenced_once_its_id_has_expired() {
    let kafka = OwnKafka::new();
    let settings = [
        "transaction.state.log.num.partitions=1",
        "transactional.id.expiration.ms=10000",
        "transaction.remove.expired.transaction.cleanup.interval.ms=500",
    ];
    kafka.start(&[], settings).await;

    let target = Target::at(kafka.address(0)).await;
    target.create(1, &[]).await;
    let mut replaced = target.transactional().build_transactional().await.unwrap();
    target.transactional().build_transactional().await.unwrap().close().await.unwrap();
    Target::run(wait_until_forgotten(&target)).await;

    let transaction = replaced.begin().await.unwrap();
    transaction.enqueue(target.record()).await.unwrap();
    let error = transaction.commit().await.unwrap_err();
    assert!(error.kind() == ErrorKind::TransactionAborted && error.is_fenced(), "{error}");
    assert_eq!(replaced.begin().await.unwrap_err().kind(), ErrorKind::Fenced);
}
