//! The real rdkafka and ottla-rdkafka side by side, on the broker that `run.py` has started.

use futures::executor::block_on;
use std::{
    collections::BTreeSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

const PARTITIONS: i32 = 7;
const PATIENCE: Duration = Duration::from_secs(60);

/// The number in each message that some member has been given.
type Seen = Arc<Mutex<Vec<usize>>>;

#[derive(Default)]
struct MemberState {
    should_stop: AtomicBool,
    messages: AtomicUsize,
}

struct Member(Arc<MemberState>, JoinHandle<()>);

/// The same program, on each crate.
macro_rules! program {
    ($module:ident, $rdkafka:ident, loses_at_drop: $loses_at_drop:literal) => {
        mod $module {
            use ::$rdkafka::{
                ClientConfig, Message,
                admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
                client::DefaultClientContext,
                consumer::{BaseConsumer, Consumer},
                producer::{FutureProducer, FutureRecord},
            };

            use super::*;

            fn config() -> ClientConfig {
                ClientConfig::from_iter([("bootstrap.servers".to_owned(), "127.0.0.1:9092".to_owned())])
            }

            pub fn create(topic: &str) {
                let admin: AdminClient<DefaultClientContext> = config().create().unwrap();
                let topic = NewTopic::new(topic, PARTITIONS, TopicReplication::Fixed(1));
                assert!(block_on(admin.create_topics([&topic], &AdminOptions::new())).unwrap()[0].is_ok());
            }

            /// Returns a function that sends these numbers under their own keys, and gives the partition of each.
            pub fn sender(
                topic: &str,
                partitioner: Option<&str>,
            ) -> impl Fn(std::ops::Range<usize>) -> Vec<i32> + use<> {
                let mut config = config();
                config.extend(partitioner.map(|name| ("partitioner".to_owned(), name.to_owned())));
                let producer: FutureProducer = config.set("enable.idempotence", "true").create().unwrap();
                let topic = topic.to_owned();
                move |numbers| {
                    let send = |number: usize| {
                        let key = format!("{number}-{}", "é".repeat(number % 9));
                        let payload = number.to_string();
                        producer
                            .send_result(FutureRecord::to(&topic).key(&key).payload(&payload))
                            .map_err(|(error, _)| error)
                            .unwrap()
                    };
                    let deliveries = Vec::from_iter(numbers.map(send));
                    deliveries.into_iter().map(|delivery| block_on(delivery).unwrap().unwrap().partition).collect()
                }
            }

            pub fn join(topic: &str, settings: &[(&str, &str)], seen: &Seen) -> Member {
                let mut config = config();
                config.extend(settings.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())));
                let consumer: BaseConsumer =
                    config.set("group.id", topic).set("auto.offset.reset", "earliest").create().unwrap();
                consumer.subscribe(&[topic]).unwrap();
                let state = Arc::<MemberState>::default();
                let shared = state.clone();
                let seen = seen.clone();
                let read = move || {
                    let mut is_leaving = false;
                    loop {
                        if shared.should_stop.load(SeqCst) {
                            // The real consumer's drop polls, and commits the messages that it then throws away. So that
                            // one hands its partitions back first. Ours is just dropped.
                            if !$loses_at_drop || (is_leaving && consumer.assignment().unwrap().count() == 0) {
                                break;
                            }
                            if !std::mem::replace(&mut is_leaving, true) {
                                consumer.unsubscribe();
                            }
                        }
                        if let Some(message) = consumer.poll(Duration::from_millis(50)) {
                            seen.lock()
                                .unwrap()
                                .push(message.unwrap().payload_view::<str>().unwrap().unwrap().parse().unwrap());
                            shared.messages.fetch_add(1, SeqCst);
                        }
                    }
                };
                Member(state, thread::spawn(read))
            }
        }
    };
}

program!(real, rdkafka, loses_at_drop: true);
program!(ours, ottla_rdkafka, loses_at_drop: false);

#[test]
fn ten_thousand_keys_land_on_the_same_partitions() {
    real::create("keys");
    for partitioner in [None, Some("consistent"), Some("murmur2_random"), Some("fnv1a")] {
        let expected = real::sender("keys", partitioner)(0..10_000);
        assert_eq!(BTreeSet::from_iter(&expected).len(), PARTITIONS as usize);
        assert!(ours::sender("keys", partitioner)(0..10_000) == expected, "{partitioner:?}");
    }
}

/// Replaces each of two members by one of ours, and then back, while messages keep coming.
fn roll(topic: &str, settings: &[(&str, &str)]) {
    ours::create(topic);
    let send = real::sender(topic, None);
    let seen = Seen::default();
    let mut members = Vec::new();
    let mut sent = 0;
    let deadline = Instant::now() + 5 * PATIENCE;
    let joins = [real::join, real::join, ours::join, ours::join, real::join, real::join];
    for join in joins {
        let member = join(topic, settings, &seen);
        while member.0.messages.load(SeqCst) < 50 {
            assert!(Instant::now() < deadline, "a new member gets nothing");
            send(sent..sent + 20);
            sent += 20;
        }
        println!("{topic}: a new member reads, with {:?} left", deadline - Instant::now());
        members.push(member);
        if members.len() > 2 {
            stop(members.remove(0));
        }
    }
    let deadline = Instant::now() + PATIENCE;
    let count_missing = || sent - BTreeSet::from_iter(seen.lock().unwrap().iter()).len();
    while let missing @ 1.. = count_missing() {
        assert!(Instant::now() < deadline, "{missing} of {sent} messages are lost");
        thread::sleep(Duration::from_millis(100));
    }
    members.into_iter().for_each(stop);
    // Every member that hands a partition over commits first.
    assert_eq!(seen.lock().unwrap().len(), sent, "some messages were repeated");
}

fn stop(Member(state, thread): Member) {
    state.should_stop.store(true, SeqCst);
    thread.join().unwrap();
}

#[test]
fn a_group_rolls_to_ours_and_back_at_the_defaults() {
    roll("eager", &[]);
}

#[test]
fn a_cooperative_group_rolls_to_ours_and_back() {
    roll("cooperative", &[("partition.assignment.strategy", "cooperative-sticky")]);
}

#[test]
fn a_group_under_the_consumer_protocol_rolls_to_ours_and_back() {
    roll("kip-848", &[("group.protocol", "consumer")]);
}
