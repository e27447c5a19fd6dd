//! How errors print: in full on their own, and with no cause twice in a report of the whole chain.

use std::{error::Error, fmt, io};

use ottla::{Client, HandlerError};
use ottla_broker::{Broker, Topic};
use ottla_codecs::{Codecs, Long, Utf8};
use ottla_tests::Target;

/// What anyhow prints for `{:#}`.
fn report(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[track_caller]
fn assert_says_once(error: &(dyn Error + 'static), cause: &str) {
    assert!(error.to_string().contains(cause), "{error}");
    assert_eq!(report(error).matches(cause).count(), 1, "{}", report(error));
}

/// An application's error that leaves its cause to the chain.
#[derive(Debug)]
struct SaveFailed(io::Error);

impl fmt::Display for SaveFailed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("cannot save")
    }
}

impl Error for SaveFailed {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.0)
    }
}

fn save_failed() -> SaveFailed {
    SaveFailed(io::Error::other("the disk is full"))
}

#[tokio::test(start_paused = true)]
async fn a_clients_error_says_its_cause_once() {
    let broker = Broker::start().await.unwrap();
    let client = Client::connect(broker.endpoint()).await.unwrap();
    broker.shutdown().await.unwrap();
    let error = client.admin().describe_cluster().await.unwrap_err();
    assert_says_once(&error, "not running");
    assert_says_once(&ottla_codecs::Error::from(error), "not running");
}

#[tokio::test(start_paused = true)]
async fn an_applications_error_is_said_once_and_keeps_its_type_and_its_own_causes() {
    let target = Target::in_memory().await;
    let mut producer = target.transactional().build_transactional().await.unwrap();
    let transaction = producer.begin().await.unwrap();
    transaction.fail(HandlerError::transient(save_failed()));
    let aborted = transaction.commit().await.unwrap_err();
    let errors: [&(dyn Error + 'static); 3] =
        [&aborted, &HandlerError::fatal(save_failed()), &ottla_codecs::Error::decode(save_failed())];
    for error in errors {
        assert_says_once(error, "cannot save");
        assert!(report(error).ends_with("cannot save: the disk is full"), "{}", report(error));
    }
    let failed: &ottla::Error = aborted.get_ref().unwrap().downcast_ref().unwrap();
    assert!(failed.get_ref().unwrap().is::<SaveFailed>());
}

#[tokio::test(start_paused = true)]
async fn a_bad_record_says_its_cause_once() {
    let broker = Broker::builder().declare(Topic::new("t").seed(["not a long"])).start().await.unwrap();
    let client = Client::connect(broker.endpoint()).await.unwrap();
    let consumer = client.consumer().assign([("t", 0)]).set("auto.offset.reset", "earliest").build().await.unwrap();
    let mut consumer = Codecs::new(Utf8, Long).consumer(consumer);
    let bad = consumer.poll().await.unwrap().into_iter().next().unwrap().unwrap_err();
    assert_eq!(report(&bad), bad.cause().to_string());
}

#[tokio::test]
async fn a_brokers_error_says_its_cause_once() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let error = Broker::builder().listen(taken.local_addr().unwrap()).start().await.unwrap_err();
    assert_says_once(&error, &error.get_ref().unwrap().to_string());
}
