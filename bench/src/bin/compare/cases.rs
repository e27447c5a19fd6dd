//! What is compared, and who takes part.

use ottla_bench_job::{Job, Work};

/// How a client reaches its broker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Plain,
    Tls,
    /// Through a proxy that adds 10 ms each way.
    Far,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Broker {
    Kafka,
    /// Three nodes of Kafka, each with a replica of every partition.
    KafkaCluster,
    OnDisk,
    InMemory,
    Kfake,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Client {
    Ottla,
    Rdkafka,
    /// rdkafka's worker, built on `ottla-rdkafka`.
    OttlaRdkafka,
    Krafka,
    Confluent,
    Partitionline,
    Kacrab,
    FranzGo,
    Java,
    /// The cheapest client, for measuring brokers.
    Bare,
}

#[derive(Debug, Clone)]
pub struct Contender {
    pub name: String,
    pub client: Client,
    pub broker: Broker,
    pub job: Job,
}

/// The first contender is ours, and the ratios are of it to the best of the others.
#[derive(Debug, Clone)]
pub struct Case {
    pub name: String,
    pub route: Route,
    pub contenders: Vec<Contender>,
}

type Change = fn(&mut Job);

fn base(work: Work) -> Job {
    let (codec, max_records) = ("none".to_owned(), i32::MAX as usize);
    Job {
        work,
        value_bytes: 100,
        partitions: 6,
        codec,
        tasks: 1,
        producers: 1,
        linger_ms: -1,
        max_records,
        ..Job::default()
    }
}

fn ours(name: &str, broker: Broker, job: Job) -> Contender {
    Contender { name: name.to_owned(), client: Client::Ottla, broker, job }
}

/// Whether a peer can do the job.
fn takes_part(client: Client, route: Route, job: &Job) -> bool {
    let is_rust = !matches!(client, Client::FranzGo | Client::Java);
    if client == Client::Partitionline && job.codec == "zstd" {
        return false;
    }
    if job.single_thread {
        return is_rust && !job.blocking;
    }
    if matches!(client, Client::Confluent | Client::Partitionline | Client::Kacrab) {
        return route != Route::Tls && matches!(job.work, Work::Produce | Work::Consume | Work::Send | Work::Latency);
    }
    match job.work {
        Work::Produce | Work::Consume => true,
        Work::Send | Work::Latency => !job.blocking,
        Work::Transact => job.blocking || client != Client::Rdkafka,
        Work::Stream => client == Client::Rdkafka && !job.blocking,
        Work::Share => !is_rust,
        Work::Idle | Work::Spread | Work::Echo => false,
    }
}

/// Ottla at its defaults, and each peer that can do the job: tuned, and some at their defaults too.
fn against_peers(name: &str, route: Route, job: Job) -> Case {
    let both = &[false, true][..];
    let peers = [
        ("rdkafka async", Client::Rdkafka, false, both),
        ("rdkafka blocking", Client::Rdkafka, true, both),
        ("krafka", Client::Krafka, false, both),
        ("confluent-kafka", Client::Confluent, false, &[true]),
        ("partitionline", Client::Partitionline, false, &[true]),
        ("kacrab", Client::Kacrab, false, &[true]),
        ("franz-go", Client::FranzGo, false, both),
        ("Java", Client::Java, false, both),
    ];
    let mut contenders = vec![ours("Ottla", Broker::Kafka, job.clone())];
    for (peer, client, blocking, tunings) in peers {
        for &tuned in tunings {
            let linger_ms = if tuned && job.work == Work::Send { 0 } else { job.linger_ms };
            let job = Job { tuned, blocking, linger_ms, ..job.clone() };
            if takes_part(client, route, &job) {
                let name = format!("{peer}{}", if tuned { ", tuned" } else { "" });
                contenders.push(Contender { name, client, broker: Broker::Kafka, job });
            }
        }
    }
    Case { name: name.to_owned(), route, contenders }
}

/// One program, on `ottla-rdkafka` and on the real rdkafka.
fn switched(name: &str, job: Job) -> Case {
    let contender = |name: &str, client, tuned| Contender {
        name: name.to_owned(),
        client,
        broker: Broker::Kafka,
        job: Job { tuned, ..job.clone() },
    };
    let contenders = vec![
        contender("ottla-rdkafka", Client::OttlaRdkafka, false),
        contender("rdkafka", Client::Rdkafka, false),
        contender("rdkafka, tuned", Client::Rdkafka, true),
    ];
    Case { name: format!("rdkafka's API: {name}"), route: Route::Plain, contenders }
}

pub fn all() -> Vec<Case> {
    let shapes: [(&str, Route, Change); 11] = [
        ("", Route::Plain, |_| {}),
        (", lz4", Route::Plain, |job| job.codec = "lz4".into()),
        (", zstd", Route::Plain, |job| job.codec = "zstd".into()),
        (", 1 KiB values", Route::Plain, |job| job.value_bytes = 1 << 10),
        (", 100 KiB values", Route::Plain, |job| job.value_bytes = 100 << 10),
        (", three headers", Route::Plain, |job| job.headers = true),
        (", keyless", Route::Plain, |job| job.keyless = true),
        (", 1,000 partitions", Route::Plain, |job| job.partitions = 1000),
        (", 20 ms round trip", Route::Far, |_| {}),
        (", TLS", Route::Tls, |_| {}),
        (", one thread", Route::Plain, |job| job.single_thread = true),
    ];
    let mut cases = Vec::new();
    for (shape, route, change) in shapes {
        for (name, work) in [("Produce", Work::Produce), ("Consume", Work::Consume)] {
            let mut job = base(work);
            change(&mut job);
            cases.push(against_peers(&format!("{name}{shape}"), route, job));
        }
    }
    for (name, work) in [("Produce, three brokers", Work::Produce), ("Consume, three brokers", Work::Consume)] {
        let mut case = against_peers(name, Route::Plain, base(work));
        for contender in &mut case.contenders {
            contender.broker = Broker::KafkaCluster;
        }
        cases.push(case);
    }
    let others = [
        ("One awaited send at a time", base(Work::Send)),
        ("256 tasks that await their sends", Job { tasks: 256, ..base(Work::Send) }),
        ("Transactions of 1,000 records", base(Work::Transact)),
        ("Acknowledged stream", base(Work::Stream)),
        ("Share group", base(Work::Share)),
        ("Latency, linger.ms=0", Job { linger_ms: 0, ..base(Work::Latency) }),
        ("Latency, linger.ms=5", Job { linger_ms: 5, ..base(Work::Latency) }),
        ("Idle, 1,000 partitions", Job { partitions: 1000, millis: 10_000, ..base(Work::Idle) }),
    ];
    cases.extend(others.map(|(name, job)| against_peers(name, Route::Plain, job)));
    for (name, work) in [("produce", Work::Produce), ("consume", Work::Consume)] {
        cases.push(switched(&format!("{name}, async"), base(work)));
        cases.push(switched(&format!("{name}, blocking"), Job { blocking: true, ..base(work) }));
    }
    cases.extend(own_cases());
    cases
}

/// The cheapest client on different brokers, and Ottla's on more and less of the same work.
fn own_cases() -> Vec<Case> {
    let case = |name: &str, contenders: [Contender; 2]| Case {
        name: name.into(),
        route: Route::Plain,
        contenders: contenders.into(),
    };
    let on = |work, ours_is: Broker, theirs: (&str, Broker)| {
        [("Ottla's broker", ours_is), theirs]
            .map(|(name, broker)| Contender { client: Client::Bare, ..ours(name, broker, base(work)) })
    };
    let spawned = |tasks| {
        let job = base(Work::Produce);
        [ours("spawned", Broker::Kafka, Job { spawned: true, tasks, ..job.clone() }), ours("main", Broker::Kafka, job)]
    };
    let by_topics = |work| {
        [2000, 200].map(|topics| ours(&format!("{topics} topics"), Broker::InMemory, Job { topics, ..base(work) }))
    };
    let by_assignment = [10_000, 1000].map(|partitions| {
        ours(&format!("{partitions} partitions"), Broker::InMemory, Job { partitions, ..base(Work::Echo) })
    });
    let by_partitions = |work| {
        [1000, 100].map(|partitions| {
            ours(&format!("{partitions} partitions"), Broker::Kafka, Job { partitions, ..base(work) })
        })
    };
    let by_connections = [100, 10].map(|producers| {
        ours(&format!("{producers} connections"), Broker::OnDisk, Job { producers, ..base(Work::Produce) })
    });
    vec![
        case("Broker on disk, writes", on(Work::Produce, Broker::OnDisk, ("Apache Kafka", Broker::Kafka))),
        case("Broker on disk, reads", on(Work::Consume, Broker::OnDisk, ("Apache Kafka", Broker::Kafka))),
        case("Broker in memory, writes", on(Work::Produce, Broker::InMemory, ("kfake", Broker::Kfake))),
        case("Growth in partitions, produce", by_partitions(Work::Produce)),
        case("Growth in partitions, consume", by_partitions(Work::Consume)),
        case("Growth in connections", by_connections),
        case("Growth in new topics", by_topics(Work::Spread)),
        case("Growth in known topics", by_topics(Work::Send)),
        case("Growth in assigned partitions", by_assignment),
        case("Spawned, one task", spawned(1)),
        case("Spawned, eight tasks", spawned(8)),
    ]
}
