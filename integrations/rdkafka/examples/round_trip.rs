//! A program that is written for rdkafka. `integrations/check rdkafka` builds it outside the checkout.

use std::time::Duration;

// A program that has switched has this name from its manifest.
use ottla_rdkafka as rdkafka;
use rdkafka::{
    ClientConfig, Message,
    consumer::{BaseConsumer, Consumer},
    error::KafkaResult,
    mocking::MockCluster,
    producer::{BaseProducer, BaseRecord, Producer},
};

fn main() -> KafkaResult<()> {
    let cluster = MockCluster::new(1)?;
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", cluster.bootstrap_servers());

    let producer: BaseProducer = config.create()?;
    producer.send(BaseRecord::to("orders").key("ada").payload("teapot")).map_err(|(error, _)| error)?;
    producer.flush(Duration::from_secs(60))?;

    let consumer: BaseConsumer = config.set("group.id", "billing").set("auto.offset.reset", "earliest").create()?;
    consumer.subscribe(&["orders"])?;
    let message = consumer.iter().next().expect("the iterator is endless")?;
    println!("{}", String::from_utf8_lossy(message.payload().unwrap_or_default()));
    Ok(())
}
