//! Starting, listening, restarting and stopping.

use std::net::TcpListener;

use ottla_broker::{Broker, ErrorCode, ErrorKind};
use ottla_protocol::messages::{fetch::FetchRequest, metadata::MetadataRequest};

use crate::{SECOND, live_tasks, pass, raw::*, restart, start, start_plain};

async fn advertised(raw: &mut Raw) -> String {
    let broker = raw.call(&MetadataRequest::default()).await.brokers.remove(0);
    let coordinator = raw.call(&find_request("g")).await.coordinators.remove(0);
    assert_eq!((&broker.host, broker.port), (&coordinator.host, coordinator.port));
    format!("{}:{}", broker.host, broker.port)
}

#[tokio::test]
async fn the_pipe_and_the_port_reach_one_broker_and_each_advertises_itself() {
    let (broker, mut piped) = start(Broker::builder().listen("127.0.0.1:0")).await;
    let mut dialled = Raw::connect(broker.bootstrap_servers()).await;
    dialled.store("t", &["a"]).await;
    assert_eq!(piped.records("t").await, ["0:a"]);
    assert_eq!(advertised(&mut dialled).await, broker.bootstrap_servers());
    assert_eq!(advertised(&mut piped).await, "in-memory.invalid:9092");
}

#[tokio::test]
async fn each_listener_advertises_its_own_address_and_a_controllers_is_not_opened() {
    let builder = Broker::builder()
        .set("listeners", "INSIDE://127.0.0.1:0,CONTROLLER://127.0.0.1:1,OUTSIDE://127.0.0.1:0")
        .set("controller.listener.names", "CONTROLLER")
        .set("advertised.listeners", "OUTSIDE://kafka.example:29092")
        .set("listener.security.protocol.map", "INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT");
    let (broker, _) = start(builder).await;
    let [inside, outside] = broker.local_addresses()[..] else { panic!("{broker:?}") };
    assert_eq!(advertised(&mut Raw::connect(inside).await).await, inside.to_string());
    assert_eq!(advertised(&mut Raw::connect(outside).await).await, "kafka.example:29092");
}

#[tokio::test]
async fn a_port_that_is_taken_is_named() {
    let (taken, _) = start(Broker::builder().listen("127.0.0.1:0")).await;
    let error = Broker::builder().listen(taken.bootstrap_servers()).start().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Listen);
    assert!(error.to_string().starts_with(&format!("cannot listen on {}: ", taken.bootstrap_servers())), "{error}");
}

#[tokio::test]
async fn a_restart_cuts_connections_and_keeps_the_port_and_the_data() {
    let (broker, mut piped) = start(Broker::builder().listen("127.0.0.1:0").topic("deleted", 1)).await;
    let address = broker.bootstrap_servers();
    let mut dialled = Raw::connect(&address).await;
    dialled.store("t", &["a"]).await;
    dialled.commit("g", "t", 1).await;
    dialled.delete("deleted").await;
    let (id, cluster) = (dialled.new_producer_id().await, dialled.call(&MetadataRequest::default()).await.cluster_id);

    restart(&broker).await;
    assert_eq!((piped.next_frame().await, dialled.next_frame().await), (None, None));
    let mut raw = Raw::connect(&address).await;
    assert_eq!((raw.records("t").await, raw.committed("g", "t").await), (vec!["0:a".to_owned()], 1));
    assert_eq!(raw.topic("deleted").await.error_code, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    assert_eq!(raw.call(&MetadataRequest::default()).await.cluster_id, cluster);
    assert!(raw.new_producer_id().await > id);
}

#[tokio::test]
async fn dropping_a_broker_frees_its_port_before_it_returns() {
    let (broker, _) = start(Broker::builder().listen("127.0.0.1:0")).await;
    let address = broker.bootstrap_servers();
    Raw::connect(&address).await.topic("t").await;
    drop(broker);
    assert_eq!(TcpListener::bind(&address).unwrap().local_addr().unwrap().to_string(), address);
}

#[tokio::test(start_paused = true)]
async fn neither_a_drop_nor_a_shutdown_leaves_a_task() {
    for clean in [false, true] {
        let (broker, mut raw) = start_plain().await;
        let endpoint = broker.endpoint();
        raw.commit("g", "t", 0).await;
        raw.send(&FetchRequest { max_wait_ms: i32::MAX, ..fetch_request("t", 0) }).await;
        pass(SECOND).await;
        assert!(live_tasks() > 0);
        if clean {
            broker.shutdown().await.unwrap();
        } else {
            drop(broker);
            pass(SECOND).await;
        }
        assert_eq!((live_tasks(), raw.next_frame().await), (0, None));
        assert!(Raw::try_connect(endpoint).await.is_err());
    }
}

#[test]
fn a_broker_gives_back_all_its_memory() {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async {
            let (broker, mut raw) = start_plain().await;
            raw.store("t", &[&"x".repeat(100_000)]).await;
            Member::new(broker.endpoint(), "g", "m").await.settle_alone().await;
        });
    };
    // The first run also fills the thread's and the libraries' own caches.
    run();
    assert_eq!(allocation_counter::measure(run).bytes_current, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn many_connections_at_once_get_distinct_offsets_and_one_topic() {
    let broker = tokio::spawn(Broker::start()).await.unwrap().unwrap();
    let mut raw = Raw::connect(broker.endpoint()).await;
    let mut writers = tokio::task::JoinSet::new();
    for writer in 0..8 {
        let mut raw = Raw::connect(broker.endpoint()).await;
        writers.spawn(async move {
            raw.call(&metadata_request("shared", true)).await;
            for index in 0..50 {
                let offset = raw.store("shared", &[&format!("{writer}.{index}")]).await;
                assert_eq!(records_of(&raw.fetch("shared", offset).await)[0], format!("{offset}:{writer}.{index}"));
                assert_eq!(raw.commit("g", "shared", offset).await, ErrorCode::NONE);
            }
        });
    }
    writers.join_all().await;
    assert_eq!(raw.records("shared").await.len(), 400);
    tokio::spawn(async move { broker.restart().await.and(broker.shutdown().await) }).await.unwrap().unwrap();
}

#[test]
fn an_endpoint_that_outlives_its_broker_or_its_runtime_refuses() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for loses_runtime in [false, true] {
        let own = runtime();
        let broker = own.block_on(Broker::start()).unwrap();
        let endpoint = broker.endpoint();
        if loses_runtime {
            drop(own)
        } else {
            drop(broker)
        }
        let refusal = runtime().block_on(Raw::try_connect(endpoint)).err().unwrap();
        assert_eq!(refusal.kind(), std::io::ErrorKind::ConnectionRefused);
    }
}
