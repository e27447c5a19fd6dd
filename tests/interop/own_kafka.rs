//! An Apache Kafka beside the shared one, for a test that needs other settings.

use std::{
    ffi::OsStr,
    path::Path,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use tempfile::TempDir;

use crate::outside::{kafka_address, kafka_tool, output_of};

/// The most listeners that one may have.
const PORTS_EACH: usize = 20;
/// `tests/interop/kafka` puts a controller this far above its node's first port.
const CONTROLLER_OFFSET: usize = 100;

/// One node. Dropping it stops it, and removes its files.
pub(crate) struct OwnKafka {
    directory: TempDir,
    first_port: usize,
}

impl OwnKafka {
    /// Takes ports and a directory, which its settings may name.
    pub(crate) fn new() -> Self {
        static TAKEN: AtomicUsize = AtomicUsize::new(1);
        let offset = TAKEN.fetch_add(1, Relaxed) * PORTS_EACH;
        // Every second hundred is the controllers'.
        let offset = offset + offset / CONTROLLER_OFFSET * CONTROLLER_OFFSET;
        let shared_port: usize = kafka_address().rsplit(':').next().unwrap().parse().unwrap();
        Self { directory: tempfile::tempdir().unwrap(), first_port: shared_port + offset }
    }

    pub(crate) fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Of its listener with this index.
    pub(crate) fn address(&self, listener: usize) -> String {
        assert!(listener < PORTS_EACH);
        format!("127.0.0.1:{}", self.first_port + listener)
    }

    /// The settings that give it these listeners, each a name and a protocol, in place of its one.
    pub(crate) fn listeners(&self, listeners: &[(&str, &str)]) -> [String; 2] {
        let addresses =
            listeners.iter().zip(0..).map(|((name, _), index)| format!("{name}://{},", self.address(index)));
        let protocols = listeners.iter().map(|(name, protocol)| format!("{name}:{protocol},"));
        let controller_port = self.first_port + CONTROLLER_OFFSET;
        [
            format!("listeners={}CONTROLLER://127.0.0.1:{controller_port}", String::from_iter(addresses)),
            format!("listener.security.protocol.map={}CONTROLLER:PLAINTEXT", String::from_iter(protocols)),
        ]
    }

    /// Each setting is `NAME=VALUE`. The variables are those of `tests/interop/kafka`, or of Java.
    pub(crate) async fn start(&self, variables: &[(&str, &str)], settings: impl IntoIterator<Item: AsRef<OsStr>>) {
        let mut start = kafka_tool(["start"]);
        start.envs(variables.iter().copied()).arg(self.directory());
        start.args(["--port", &self.first_port.to_string()]).args(settings);
        output_of(start, b"").await;
    }
}

impl Drop for OwnKafka {
    fn drop(&mut self) {
        let _ = kafka_tool(["stop"]).arg(self.directory()).as_std_mut().status();
    }
}
