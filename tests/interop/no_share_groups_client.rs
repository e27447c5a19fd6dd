//! A Kafka from before share groups.

use ottla::ErrorKind;
use ottla_tests::Target;

use crate::outside::kafka_address;

#[tokio::test]
async fn a_share_consumer_says_what_it_needs() {
    let target = Target::at(kafka_address()).await;
    target.create(1, &[]).await;
    let error = target.share_member().build().await.unwrap().recv().await.unwrap_err();
    assert!(error.kind() == ErrorKind::Protocol && error.to_string().contains("need Kafka 4.2"), "{error}");
    let error = target.client.admin().share_group_offsets(&target.group).await.unwrap_err();
    assert!(error.to_string().contains("DescribeShareGroupOffsets"), "{error}");
}
