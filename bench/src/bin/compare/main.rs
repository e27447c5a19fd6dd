//! Ottla beside other Kafka clients, on Apache Kafka. `bench/compare` runs it.
//!
//! Each contender is a process that lives for a whole case. The contenders take turns, their first turns are not
//! counted, and the medians of the rest are printed. A peer that fails is named, and left out of that case.

mod brokers;
mod cases;
mod process;
mod report;

use std::{
    collections::{BTreeMap, btree_map::Entry},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use clap::Parser;
use ottla::NewTopic;
use ottla_bench_job::{Failure, Job, KEY_BYTES, Work};
use tokio::process::Command;

use crate::{
    brokers::Kafka,
    cases::{Broker, Case, Client, Contender, Route},
    process::{Process, cpu_time},
    report::{Figures, Outcome},
};

/// How much a topic for consumers holds before compression, and the most that a producer writes in one run.
const TOPIC_BYTES: usize = 1_500_000_000;

#[derive(Parser)]
#[command(name = "bench/compare")]
struct Options {
    /// Runs only the cases whose whole name matches this regular expression.
    #[arg(long, default_value = ".*")]
    cases: String,
    /// Runs, beside Ottla, only the contenders whose name contains a match of this regular expression.
    #[arg(long, default_value = "")]
    peers: String,
    /// How many runs of each contender count.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// How long a run lasts, unless it reaches 1.5 GB first.
    #[arg(long, default_value_t = 2000)]
    millis: u64,
    /// Kafka's port. It takes the twelve after it too, and those 100 higher.
    #[arg(long, default_value_t = 29092)]
    port: u16,
    /// Draws the cases Produce and Consume into this SVG file.
    #[arg(long)]
    chart: Option<PathBuf>,
}

pub fn output_of(command: &mut std::process::Command) -> Result<String, Failure> {
    let output = command.stderr(std::process::Stdio::inherit()).output()?;
    if !output.status.success() {
        return Err(format!("{command:?} failed").into());
    }
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

/// A broker that is running.
struct Site {
    address: String,
    process_ids: Vec<u32>,
    admin: ottla::Admin,
    _process: Option<Process>,
    cluster: Option<Kafka>,
}

impl Site {
    fn cpu_time(&self) -> Result<Duration, Failure> {
        self.process_ids.iter().map(|id| cpu_time(*id)).sum()
    }
}

struct Bench {
    options: Options,
    programs: PathBuf,
    classpath: String,
    // Before the directory, so that it is stopped before its files are removed.
    kafka: Kafka,
    scratch: tempfile::TempDir,
}

impl Bench {
    async fn site(&self, broker: Broker) -> Result<Site, Failure> {
        let mut command = Command::new(self.programs.join(if broker == Broker::Kfake { "franz-go" } else { "broker" }));
        match broker {
            Broker::OnDisk => drop(command.arg(self.scratch.path().join(format!("disk-{:x}", fastrand::u64(..))))),
            Broker::Kfake => drop(command.arg("kfake")),
            Broker::Kafka | Broker::KafkaCluster | Broker::InMemory => {}
        }
        let is_kafka = matches!(broker, Broker::Kafka | Broker::KafkaCluster);
        let mut process = (!is_kafka).then(|| Process::start(command)).transpose()?;
        let cluster = (broker == Broker::KafkaCluster).then(|| self.kafka.start_cluster()).transpose()?;
        let kafka = cluster.as_ref().unwrap_or(&self.kafka);
        let (address, process_ids) = match &mut process {
            Some(process) => (process.expect("").await?, vec![process.id]),
            None => (kafka.address(Route::Plain), kafka.process_ids.clone()),
        };
        let admin = ottla::Client::connect(&*address).await?.admin();
        Ok(Site { address, process_ids, admin, _process: process, cluster })
    }

    fn worker(&self, client: Client, job: &Job, site: &Site, route: Route) -> Result<Process, Failure> {
        let mut command = Command::new(match client {
            Client::Ottla => self.programs.join("worker"),
            Client::Rdkafka => self.programs.join("rdkafka"),
            Client::OttlaRdkafka => self.programs.join("rdkafka-on-ottla"),
            Client::Krafka => self.programs.join("krafka"),
            Client::Confluent => self.programs.join("confluent"),
            Client::Partitionline => self.programs.join("partitionline"),
            Client::Kacrab => self.programs.join("kacrab"),
            Client::Bare => self.programs.join("bare"),
            Client::FranzGo => self.programs.join("franz-go"),
            Client::Java => "java".into(),
        });
        if client == Client::Java {
            command.args([
                "-XX:+UseParallelGC",
                "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
                "-cp",
                &self.classpath,
                "Worker",
            ]);
        }
        let data = self.scratch.path().join(format!("records-{}", job.value_bytes));
        if !data.exists() {
            std::fs::write(&data, ottla_bench::records(job.value_bytes))?;
        }
        let job = Job {
            brokers: if route == Route::Plain { site.address.clone() } else { self.kafka.address(route) },
            ca: if route == Route::Tls { self.kafka.ca.clone() } else { String::new() },
            data: data.display().to_string(),
            replicated: site.cluster.is_some(),
            millis: if job.millis == 0 { self.options.millis } else { job.millis },
            max_records: job.max_records.min(TOPIC_BYTES / (KEY_BYTES + job.value_bytes)),
            ..job.clone()
        };
        for (name, value) in serde_json::to_value(job)?.as_object().into_iter().flatten() {
            command
                .env(format!("BENCH_{}", name.to_uppercase()), value.as_str().map_or(value.to_string(), String::from));
        }
        Process::start(command)
    }

    /// A new topic. If the job reads it, it is filled first.
    async fn topic(&self, job: &Job, site: &Site) -> Result<String, Failure> {
        let topic = format!("bench-{:x}", fastrand::u64(..));
        site.admin.create_topic(NewTopic::new(&topic).partitions(job.partitions)).await?;
        for other in job.other_topics(&topic) {
            site.admin.create_topic(NewTopic::new(other).partitions(1)).await?;
        }
        if job.work.reads_a_full_topic() {
            let filling = Job { work: Work::Produce, millis: 100_000, single_thread: false, ..job.clone() };
            run_once(&mut self.worker(Client::Ottla, &filling, site, Route::Plain)?, &topic, site).await?;
        }
        Ok(topic)
    }

    async fn run(&self, case: &Case) -> Result<Outcome, Failure> {
        let (mut sites, mut entrants) = (BTreeMap::new(), Vec::new());
        for Contender { broker, client, job, .. } in &case.contenders {
            if !sites.contains_key(broker) {
                sites.insert(*broker, self.site(*broker).await?);
            }
            entrants.push(Some((self.worker(*client, job, &sites[broker], case.route)?, Vec::new())));
        }
        let mut topics = BTreeMap::new();
        for round in 0..=self.options.runs {
            let mut turns: Vec<_> = case.contenders.iter().zip(&mut entrants).collect();
            // Kafka's JIT goes on warming, which would always favour the last.
            if round % 2 == 1 {
                turns.reverse();
            }
            for (Contender { name, client, broker, job }, entrant) in turns {
                let Some((worker, runs)) = entrant else { continue };
                let (site, place) = (&sites[broker], (*broker, job.partitions, job.topics));
                if let Entry::Vacant(entry) = topics.entry(place) {
                    entry.insert(self.topic(job, site).await?);
                }
                // The JIT needs longer to settle.
                for _ in 0..if round == 0 && *client == Client::Java && job.work != Work::Latency { 3 } else { 1 } {
                    if job.work == Work::Share {
                        let (topic, partitions) = (&*topics[&place], 0..job.partitions);
                        site.admin.set_share_group_offsets(topic, partitions.map(|it| ((topic, it), 0))).await.all()?;
                    }
                    match run_once(worker, &topics[&place], site).await {
                        Ok(figures) => runs.extend((round > 0).then_some(figures)),
                        Err(cause) if *client == case.contenders[0].client => {
                            return Err(format!("{name}: {cause}").into());
                        }
                        // A peer's failure is one of the results.
                        Err(cause) => {
                            println!("\n{name} failed in {:?}, and is left out: {cause}", case.name);
                            *entrant = None;
                            break;
                        }
                    }
                }
                // Dropping what was written keeps the disk out of it. Making many partitions again is too slow.
                if !job.work.reads_a_full_topic() && job.partitions < 100 && job.topics == 0 {
                    site.admin.delete_topic(&topics.remove(&place).unwrap_or_default()).await?;
                }
            }
        }
        for ((broker, ..), topic) in topics {
            sites[&broker].admin.delete_topic(&topic).await?;
        }
        let entrants = case.contenders.iter().zip(entrants);
        let medians = entrants.filter_map(|(it, entrant)| Some((it.name.clone(), Figures::median(&entrant?.1))));
        Ok(Outcome { case: case.name.clone(), contenders: medians.collect() })
    }
}

async fn run_once(worker: &mut Process, topic: &str, site: &Site) -> Result<Figures, Failure> {
    worker.tell(topic).await?;
    worker.expect("start").await?;
    let (start, cpu, broker_cpu) = (Instant::now(), cpu_time(worker.id)?, site.cpu_time()?);
    let done = worker.expect("done ").await?;
    let (elapsed, cpu, broker_cpu) = (start.elapsed(), cpu_time(worker.id)? - cpu, site.cpu_time()? - broker_cpu);
    worker.expect("closed").await?;
    let (records, p99_micros) = done.split_once(' ').ok_or("a worker's figures are missing")?;
    let records: f64 = records.parse()?;
    Ok(Figures {
        rate: records / elapsed.as_secs_f64(),
        cpu_ns: cpu.as_nanos() as f64 / records,
        broker_cpu_ns: broker_cpu.as_nanos() as f64 / records,
        peak_megabytes: worker.peak_megabytes()?,
        p99_ms: p99_micros.parse::<f64>()? / 1000.0,
    })
}

async fn compare(bench: &Bench, cases: &[Case]) -> Result<(), Failure> {
    eprintln!("Warming Kafka");
    for mut case in cases::all().into_iter().take(2) {
        case.contenders.truncate(1);
        bench.run(&case).await?;
    }
    let mut outcomes = Vec::new();
    for case in cases {
        outcomes.push(bench.run(case).await.map_err(|cause| format!("{}: {cause}", case.name))?);
        print!("{}", outcomes[outcomes.len() - 1].table());
    }
    print!("{}", report::summary(&outcomes));
    if let Some(path) = &bench.options.chart {
        let headline: Vec<_> =
            outcomes.iter().filter(|outcome| ["Produce", "Consume"].contains(&&*outcome.case)).collect();
        std::fs::write(path, report::chart(&headline))?;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let options = Options::parse();
    let (wanted, peers) = (regex::Regex::new(&format!("^(?:{})$", options.cases))?, regex::Regex::new(&options.peers)?);
    let mut cases = cases::all();
    cases.retain(|case| wanted.is_match(&case.name));
    if cases.is_empty() {
        let names: Vec<_> = cases::all().into_iter().map(|case| case.name).collect();
        return Err(format!("no case matches. There are: {}", names.join("; ")).into());
    }
    for case in &mut cases {
        let ours = case.contenders[0].client;
        case.contenders.retain(|it| it.client == ours || peers.is_match(&it.name));
    }

    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/interop/kafka");
    let programs = std::env::current_exe()?.with_file_name("");
    let classpath =
        format!("{}:{}", programs.display(), output_of(std::process::Command::new(&script).arg("classpath"))?);
    let scratch = tempfile::tempdir()?;
    let kafka = Kafka::start(&script, scratch.path(), options.port).await?;
    let bench = Bench { options, programs, classpath, kafka, scratch };
    tokio::select! {
        outcome = compare(&bench, &cases) => outcome,
        _ = tokio::signal::ctrl_c() => Err("interrupted".into()),
    }
}
