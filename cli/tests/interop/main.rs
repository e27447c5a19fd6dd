//! The `ottla` command against Kafka's own tools. `tests/interop/run` starts the Apache Kafka that these need.

mod dump_log;
mod tutorial;

use ottla_tests::outside;

const OTTLA: &str = env!("CARGO_BIN_EXE_ottla");

/// Fails at the first line that differs, and shows the lines before it.
fn assert_same_lines(what: &str, expected: &str, found: &str) {
    let (expected, found): (Vec<_>, Vec<_>) = (expected.split('\n').collect(), found.split('\n').collect());
    let Some(at) = (0..expected.len().max(found.len())).find(|&at| expected.get(at) != found.get(at)) else { return };
    let before = expected[at.saturating_sub(5)..at].join("\n");
    panic!(
        "{what} differs at line {}, after\n{before}\nexpected {:?}\n   found {:?}",
        at + 1,
        expected.get(at),
        found.get(at)
    );
}
