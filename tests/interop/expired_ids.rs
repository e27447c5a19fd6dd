//! Our transactional producer on an Apache Kafka that soon forgets idle ids. It is a second one, beside the shared one.

use std::time::Duration;

use ottla::ErrorKind;
use ottla_protocol::{ErrorCode, messages::describe_transactions::DescribeTransactionsRequest};
use ottla_tests::{Raw, Target};
use tempfile::TempDir;

use crate::outside::{kafka_address, kafka_tool, output_of};

struct ForgetfulKafka(TempDir);

impl Drop for ForgetfulKafka {
    fn drop(&mut self) {
        let _ = kafka_tool(["stop"]).arg(self.0.path()).as_std_mut().status();
    }
}

async fn wait_until_forgotten(target: &Target) {
    let request = DescribeTransactionsRequest { transactional_ids: vec![target.group.clone()] };
    let mut raw = Raw::connect(&target.endpoint).await;
    while raw.call(&request, 0).await.transaction_states[0].error_code != ErrorCode::TRANSACTIONAL_ID_NOT_FOUND {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

#[tokio::test]
async fn a_replaced_producer_stays_fenced_once_its_id_has_expired() {
    let port = kafka_address().rsplit(':').next().unwrap().parse::<u16>().unwrap() + 40;
    let kafka = ForgetfulKafka(tempfile::tempdir().unwrap());
    let mut start = kafka_tool(["start"]);
    start.arg(kafka.0.path()).args(["--port", &port.to_string()]).args([
        "transaction.state.log.num.partitions=1",
        "transactional.id.expiration.ms=10000",
        "transaction.remove.expired.transaction.cleanup.interval.ms=500",
    ]);
    output_of(start, b"").await;

    let target = Target::at(format!("127.0.0.1:{port}")).await;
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
