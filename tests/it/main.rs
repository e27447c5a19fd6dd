//! The client on the embedded broker. These tests need only Rust.

mod access;
mod accumulator;
mod admin;
mod allocation;
mod call_order;
mod cancellation;
mod churn;
mod connecting;
mod delivery;
mod errors;
mod failovers;
mod fetch_sessions;
mod fetching;
mod idempotence;
mod key_stores;
mod lag;
mod live;
mod membership;
mod oauth_grants;
mod oidc;
mod partitioning;
mod polls;
mod providers;
mod reauthentication;
mod rebalancing;
mod recovery;
mod refusals;
mod request_sizes;
mod runner;
mod runner_progress;
mod sasl;
mod sasl_extensions;
mod settings;
mod shares;
mod sinks;
mod slow_link;
mod stale_brokers;
mod starts;
mod static_members;
mod storage;
mod stored_formats;
mod streams;
mod telemetry;
mod tls;
mod transactions;

mod in_memory {
    ottla_tests::every_scenario!(
        #[tokio::test(start_paused = true)]
        ottla_tests::Target::in_memory()
    );
}

mod over_tcp {
    ottla_tests::every_scenario!(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        ottla_tests::Target::over_tcp()
    );
}

mod consumer_protocol {
    ottla_tests::every_scenario!(
        consumer protocol,
        #[tokio::test(start_paused = true)]
        ottla_tests::Target::in_memory()
    );
}
