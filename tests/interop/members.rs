//! Group members on Ottla, Java and librdkafka, behind one interface.
//!
//! Each foreign client runs in one process. It takes the lines `join NAME TOPIC SETTING=VALUE...` and `leave NAME`, and
//! prints `NAME holds PARTITION...`, `NAME read VALUE`, `NAME failed CAUSE` and `NAME left`. A topic that begins with
//! `^` is a pattern.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    process::Stdio,
    time::Duration,
};

use ottla::{Client, Event};
use ottla_tests::text;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
    sync::{mpsc, oneshot},
    task::JoinSet,
};

use crate::outside::{kafka_tool, output_of};

const DEADLINE: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Ottla,
    Java,
    Librdkafka,
}

/// What the members have reported.
#[derive(Debug, Default)]
pub(crate) struct Seen {
    /// Each member that has not left, with its partitions.
    pub(crate) holdings: BTreeMap<String, BTreeSet<i32>>,
    pub(crate) read: Vec<i64>,
    /// Every report in order, to explain a failure.
    pub(crate) lines: Vec<String>,
}

pub(crate) struct Members {
    address: String,
    programs: BTreeMap<Kind, Child>,
    ours: BTreeMap<String, oneshot::Sender<()>>,
    kinds: BTreeMap<String, Kind>,
    tasks: JoinSet<()>,
    reports: (mpsc::UnboundedSender<String>, mpsc::UnboundedReceiver<String>),
    pub(crate) seen: Seen,
}

impl Members {
    pub(crate) fn of(address: &str) -> Self {
        let (programs, ours, kinds, tasks, seen) = Default::default();
        Self { address: address.to_owned(), programs, ours, kinds, tasks, reports: mpsc::unbounded_channel(), seen }
    }

    async fn tell(&mut self, kind: Kind, line: String) {
        if !self.programs.contains_key(&kind) {
            let here = Path::new(env!("CARGO_MANIFEST_DIR")).join("interop");
            let mut command = Command::new(if kind == Kind::Java { "java".into() } else { here.join("python") });
            if kind == Kind::Java {
                command.args(["-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp"]);
                command.arg(output_of(kafka_tool(["classpath"]), b"").await.trim());
            }
            command.arg(here.join(if kind == Kind::Java { "Members.java" } else { "members.py" }));
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
            let (mut lines, reports) = (BufReader::new(child.stdout.take().unwrap()).lines(), self.reports.0.clone());
            self.tasks.spawn(async move {
                while let Some(line) = lines.next_line().await.unwrap() {
                    let _ = reports.send(line);
                }
                let _ = reports.send(format!("{kind:?} failed by ending"));
            });
            self.programs.insert(kind, child);
        }
        let input = self.programs.get_mut(&kind).unwrap().stdin.as_mut().unwrap();
        input.write_all(format!("{line}\n").as_bytes()).await.unwrap();
    }

    /// Starts a member, and gives its name, which is its client id too. `settings` are separated by spaces.
    pub(crate) async fn join(&mut self, kind: Kind, topic: &str, settings: &str) -> String {
        let name = format!("{kind:?}-{}", self.kinds.len());
        let settings =
            format!("bootstrap.servers={} client.id={name} auto.offset.reset=earliest {settings}", self.address);
        self.kinds.insert(name.clone(), kind);
        self.seen.holdings.insert(name.clone(), BTreeSet::new());
        if kind == Kind::Ottla {
            let (leave, told) = oneshot::channel();
            self.ours.insert(name.clone(), leave);
            self.tasks.spawn(run_ours(name.clone(), topic.to_owned(), settings, self.reports.0.clone(), told));
        } else {
            self.tell(kind, format!("join {name} {topic} {settings}")).await;
        }
        name
    }

    /// Closes a member, and waits until it has left.
    pub(crate) async fn leave(&mut self, name: &str) {
        if self.ours.remove(name).is_none() {
            self.tell(self.kinds[name], format!("leave {name}")).await;
        }
        self.until(|seen| !seen.holdings.contains_key(name)).await;
    }

    pub(crate) async fn leave_all(&mut self) {
        for name in Vec::from_iter(self.seen.holdings.keys().cloned()) {
            self.leave(&name).await;
        }
    }

    pub(crate) async fn until(&mut self, is_reached: impl Fn(&Seen) -> bool) {
        let deadline = tokio::time::Instant::now() + DEADLINE;
        while !is_reached(&self.seen) {
            let Ok(Some(line)) = tokio::time::timeout_at(deadline, self.reports.1.recv()).await else {
                panic!("stuck at {:?}, with {} records read", self.seen.holdings, self.seen.read.len());
            };
            match line.split(' ').collect::<Vec<_>>()[..] {
                [name, "holds", ref held @ ..] => {
                    self.seen.holdings.insert(name.to_owned(), held.iter().map(|one| one.parse().unwrap()).collect());
                }
                [_, "read", value] => self.seen.read.push(value.parse().unwrap()),
                [name, "left"] => drop(self.seen.holdings.remove(name)),
                _ => panic!("{line}"),
            }
            self.seen.lines.push(line);
        }
    }

    /// Waits until the members share `partitions` evenly, each with one owner.
    pub(crate) async fn until_balanced(&mut self, partitions: usize) {
        self.until(|Seen { holdings, .. }| {
            let all: BTreeSet<_> = holdings.values().flatten().collect();
            all.len() == partitions && holdings.values().all(|held| held.len() == partitions / holdings.len())
        })
        .await;
    }
}

async fn run_ours(
    name: String,
    topic: String,
    settings: String,
    reports: mpsc::UnboundedSender<String>,
    mut told_to_leave: oneshot::Receiver<()>,
) {
    let say = |what: String| drop(reports.send(format!("{name} {what}")));
    let run = async {
        let settings = settings.split_whitespace().filter_map(|setting| setting.split_once('='));
        let client = settings.fold(Client::builder(), |builder, (name, value)| builder.set(name, value));
        let mut consumer = client.build().await?.consumer().subscribe([topic]).build().await?;
        loop {
            match tokio::select! { event = consumer.next_event() => event?, _ = &mut told_to_leave => break } {
                Event::Records(records) => {
                    records.iter().for_each(|record| say(format!("read {}", text(record.value()))))
                }
                _ => say(consumer
                    .assignment()
                    .iter()
                    .fold("holds".into(), |line, one| format!("{line} {}", one.partition()))),
            }
        }
        consumer.close().await
    };
    say(run.await.map_or_else(|error| format!("failed {error}"), |()| "left".into()));
}
