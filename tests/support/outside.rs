//! The running Apache Kafka, its tools, and other programs.

use std::{path::Path, process::Stdio, time::Duration};

use tokio::{io::AsyncWriteExt, process::Command};

/// No program that a test runs takes this long unless it hangs.
const PROGRAM_DEADLINE: Duration = Duration::from_secs(240);

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run these tests with tests/interop/run"))
}

/// The addresses of the Apache Kafka that all tests share.
pub fn kafka_address() -> String {
    variable("OTTLA_KAFKA")
}

/// That Kafka's release, such as `3.9.2`.
pub fn kafka_version() -> String {
    variable("OTTLA_KAFKA_VERSION")
}

/// Where that Kafka keeps each node's settings, process id and data.
pub fn kafka_directory() -> std::path::PathBuf {
    variable("OTTLA_KAFKA_DIR").into()
}

/// A command of `tests/interop/kafka`, such as `["topics", "--list"]`.
pub fn kafka_tool<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Command {
    let mut command = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("interop/kafka"));
    command.args(arguments);
    command
}

/// Runs a program to its successful end, and gives what it printed.
pub async fn output_of(command: Command, input: &[u8]) -> String {
    output_within(PROGRAM_DEADLINE, command, input).await
}

/// As [`output_of`], with a deadline of its own.
pub async fn output_within(deadline: Duration, mut command: Command, input: &[u8]) -> String {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let mut stdin = child.stdin.take().unwrap();
    let feed = async move { stdin.write_all(input).await };
    let both = tokio::time::timeout(deadline, async { tokio::join!(feed, child.wait_with_output()) });
    let (fed, output) = both.await.unwrap_or_else(|_| panic!("{command:?} did not end"));
    let output = output.unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{command:?} failed:\n{stdout}\n{}", String::from_utf8_lossy(&output.stderr));
    fed.unwrap();
    stdout
}
