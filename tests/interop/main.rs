//! Ottla against things that we did not write. `tests/interop/run` starts the Apache Kafka that these need.

mod admission;
mod clients;
mod expired_ids;
mod fidelity;
mod foreign_failovers;
mod foreign_shares;
mod foreign_transactions;
mod java_client;
mod librdkafka_client;
mod logins;
mod members;
mod metrics_push;
mod migration;
mod mixed_groups;
mod no_share_groups_client;
mod old_formats_client;
mod own_kafka;
mod racks;
mod secured_broker;
mod secured_kafka;
mod settings_files;
mod storage;
mod three_nodes;
mod tools;
mod transactions_client;

use ottla_tests::outside;

mod scenarios {
    ottla_tests::every_scenario!(
        #[tokio::test]
        ottla_tests::Target::at(crate::outside::kafka_address())
    );
}

mod operations {
    ottla_tests::every_operation!(
        #[tokio::test]
        ottla_tests::Target::at(crate::outside::kafka_address())
    );
}

mod share_groups {
    ottla_tests::every_share_scenario!(
        #[tokio::test]
        ottla_tests::Target::at(crate::outside::kafka_address())
    );
}

mod consumer_protocol {
    ottla_tests::every_scenario!(
        consumer protocol,
        #[tokio::test]
        ottla_tests::Target::at(crate::outside::kafka_address())
    );
}
