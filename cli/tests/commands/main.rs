//! The client commands as processes, on our broker. `cli/tests/interop` holds their output against Kafka's tools.
#![cfg(unix)]

mod admin;
mod console;
mod contexts;
mod doctor;
mod dump_log;
mod everyday;
mod operations;
mod records;
mod registry;
mod shares;
mod terminal;

use std::{process::Stdio, time::Duration};

use ottla::{Client, Record};
use ottla_broker::Broker;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
};

/// A step that takes this long hangs.
const DEADLINE: Duration = Duration::from_secs(120);

async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, work).await.expect("it hangs")
}

/// `line` is a command and its flags, separated by spaces.
fn ottla(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ottla"));
    command.args(line.split(' ')).kill_on_drop(true).env_remove("OTTLA_CONTEXT");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

#[derive(Debug)]
struct Ended {
    code: Option<i32>,
    stdout: Vec<u8>,
    stderr: String,
}

impl Ended {
    async fn of(child: Child) -> Self {
        let output = in_time(child.wait_with_output()).await.unwrap();
        Self { code: output.status.code(), stdout: output.stdout, stderr: String::from_utf8(output.stderr).unwrap() }
    }

    async fn after(mut command: Command, input: &[u8]) -> Self {
        let mut child = command.spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        // A command that fails need not read all of its input.
        tokio::join!(Self::of(child), async move { stdin.write_all(input).await }).0
    }

    #[track_caller]
    fn text(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        String::from_utf8(self.stdout).unwrap()
    }

    #[track_caller]
    fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    /// It ended with `code`, and with a line or two that name the cause.
    #[track_caller]
    fn assert_failed(&self, code: i32, cause: &str) {
        let error = &self.stderr[self.stderr.find("error: ").unwrap_or_else(|| panic!("{self:?}"))..];
        assert!(
            self.code == Some(code) && error.contains(cause) && self.stderr.lines().count() <= 2,
            "{cause}: {self:?}"
        );
    }
}

fn interrupt(child: &Child) {
    kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), Signal::INT).unwrap();
}

/// A broker with the one-partition topic `t`.
struct Cluster {
    broker: Broker,
    client: Client,
}

impl Cluster {
    async fn start() -> Self {
        Self::of(Broker::builder()).await
    }

    async fn of(builder: ottla_broker::BrokerBuilder) -> Self {
        let broker = builder.listen("127.0.0.1:0").topic("t", 1).start().await.unwrap();
        Self { client: Client::connect(broker.endpoint()).await.unwrap(), broker }
    }

    fn command(&self, line: &str) -> Command {
        ottla(&format!("{line} --bootstrap-server {}", self.broker.bootstrap_servers()))
    }

    async fn run(&self, line: &str) -> Ended {
        self.feed(line, b"").await
    }

    async fn feed(&self, line: &str, input: &[u8]) -> Ended {
        Ended::after(self.command(line), input).await
    }

    /// Stores the numbers, as text, in `t`.
    async fn fill(&self, numbers: std::ops::Range<i32>) {
        let producer = self.client.producer().build().await.unwrap();
        for number in numbers {
            producer.enqueue(Record::to("t").value(number.to_string())).await.unwrap();
        }
        producer.close().await.unwrap();
    }

    async fn end_offset(&self) -> i64 {
        let found = self.client.admin().list_offsets([(("t", 0), ottla::admin::OffsetQuery::Latest)]).await;
        found.all().unwrap().into_values().next().unwrap().offset().unwrap()
    }

    async fn committed(&self, group: &str) -> Option<i64> {
        self.client.admin().group_offsets(group).await.unwrap().into_values().next().map(|at| at.offset())
    }
}
