#!/usr/bin/env python3
"""Runs other projects' tests on the real rdkafka and on ottla-rdkafka, against Apache Kafka and against Ottla's broker.

It fails if a test passes only on the real one. The tests are downloaded from crates.io, and run in a network namespace
of their own, since some of them name hosts and fixed ports.
"""

import argparse
import filecmp
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
WORK = ROOT / "target" / "rdkafka-suites"
KAFKA = ROOT / "tests" / "interop" / "kafka"
ADDRESS = "127.0.0.1:9092"
REGISTRY = "127.0.0.1:8081"
SECONDS_FOR_A_PROGRAM = 900

# The tests that are left out. Only a call into C is a reason.
EXCLUDED = {
    "test_fatal_errors": "it calls rd_kafka_test_fatal_error",
    "test_base_producer_error_reported_once": "it calls rd_kafka_test_fatal_error",
}

Results = dict[str, bool]
# The path of each program, by its kind and its name.
Programs = dict[str, str]


@dataclass(frozen=True)
class Suite:
    """A crate, and which of its tests use Kafka."""

    crate: str
    version: str
    features: list[str]
    test_files: list[str]
    unit_test_filters: list[str]


RUSTSTREAM_FILES = """
    avro_transcode both_modes codec_registry conformance_rdkafka integration_rdkafka live_delivery_cost
    live_held_delivery live_publish_cost live_shared_group live_subscription_start protobuf_lanes protobuf_transcode
    schema_registry
"""
RDKAFKA_FILES = """
    admin base_consumer base_producer consumer_groups future_producer metadata producer stream_consumers
    topic_partition_lists transactions
"""
# The tests of the first share a group, and those of the second count the threads of their process.
ONE_AT_A_TIME = ["test-conformance_rdkafka", "test-live_held_delivery"]
ARROYO_MODULES = ["backends::kafka::", "processing::strategies::produce::"]
SUITES = {
    "rdkafka": Suite("rdkafka", "0.40.0", [], RDKAFKA_FILES.split(), []),
    "arroyo": Suite("sentry_arroyo", "2.49.0", ["pull"], [], ARROYO_MODULES),
    "ruststream": Suite(
        "ruststream-rdkafka", "0.7.1", ["avro", "protobuf", "testing"], RUSTSTREAM_FILES.split(), ["broker::"]
    ),
    "sea-streamer": Suite("sea-streamer-kafka", "1.0.0-rc.2", ["test", "runtime-tokio"], ["consumer"], []),
}
BROKERS = ["kafka", "ottla"]
SIDES = ["real", "ours"]
ENVIRONMENT = {
    "DEFAULT_BROKERS": ADDRESS,
    "KAFKA_TEST_URL": ADDRESS,
    "SCHEMA_REGISTRY_TEST_URL": f"http://{REGISTRY}",
    "RUSTSTREAM_REQUIRE_LIVE": "1",
    "BROKERS_URL": f"kafka://{ADDRESS}",
    # sea-streamer would otherwise take a MAC address, and the namespace has none.
    "HOST_ID": "suites",
}
OUR_PATH = json.dumps(str(HERE.parent))


def rewrite(path: Path, pattern: str, replacement: str) -> None:
    text, count = re.subn(pattern, replacement, path.read_text(), flags=re.DOTALL)
    if count == 0:
        sys.exit(f"{path} has no {pattern}")
    path.write_text(text)


def append(path: Path, text: str) -> None:
    path.write_text(path.read_text() + text)


def download(suite: Suite) -> Path:
    subprocess.run(
        ["cargo", "info", "--quiet", f"{suite.crate}@{suite.version}"], cwd="/", check=True, capture_output=True
    )
    home = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
    return next(home.glob(f"registry/src/*/{suite.crate}-{suite.version}"))


def adapt_rdkafka(directory: Path, side: str) -> None:
    """Makes its tests and examples a package that depends on rdkafka, and points them at our address."""
    original = (directory / "Cargo.toml.orig").read_text()
    dev_dependencies = original[original.index("[dev-dependencies]") : original.index("# These features")]
    manifest = directory / "Cargo.toml"
    manifest.write_text((HERE / "rdkafka.toml").read_text() + re.sub("testcontainers.*", "", dev_dependencies))
    for example in sorted((directory / "examples").glob("*.rs")):
        if example.stem != "example_utils":
            append(manifest, f'[[example]]\nname = "{side}-{example.stem}"\npath = "examples/{example.name}"\n')
    shutil.rmtree(directory / "src")
    shutil.copy(HERE / "containers.rs", directory / "tests" / "utils")
    for name in EXCLUDED:
        rewrite(directory / "tests" / "base_producer.rs", rf"#\[tokio::test[^\n]*\nasync fn {name}\(.*?\n}}\n", "")
    for name in ["admin", "consumer_groups", "metadata", "stream_consumers"]:
        rewrite(directory / "tests" / f"{name}.rs", r"rdkafka_sys::(types::)?", "rdkafka::types::")


def keep_only_tests(manifest: Path, suite: Suite) -> None:
    """Leaves out the programs that are not run, and a dependency that only one of those has."""
    unused = r"\[\[(example|bin|test)\]\]|\[dev-dependencies.schema_registry_converter\]"
    rewrite(manifest, rf"({unused}).*?(\n\n|\Z)", "")
    rewrite(manifest, r"\[lib\]\n", f"[lib]\ntest = {json.dumps(bool(suite.unit_test_filters))}\n")
    append(manifest, "".join(f'\n[[test]]\nname = "{name}"\n' for name in suite.test_files))


def adapt_arroyo(directory: Path) -> None:
    """Removes a log line, for which it calls rd_kafka_memberid."""
    module = directory / "rust-arroyo" / "src" / "backends" / "kafka" / "mod.rs"
    rewrite(module, r"use rdkafka::bindings::rd_kafka_memberid;", "")
    rewrite(module, r"unsafe \{\s*let member_id = rd_kafka_memberid.*?\};", "")


def draft_package(name: str, side: str, directory: Path) -> None:
    shutil.copytree(download(SUITES[name]), directory)
    manifest = directory / "Cargo.toml"
    if name == "rdkafka":
        adapt_rdkafka(directory, side)
    else:
        keep_only_tests(manifest, SUITES[name])
    if name == "arroyo":
        adapt_arroyo(directory)
    rewrite(manifest, r'(\[package\].*?\nname = )"[^"]*"', rf'\1"{directory.name}"')
    if side == "ours":
        # This is the one line by which a program switches.
        switched = f'package = "ottla-rdkafka"\npath = {OUR_PATH}'
        rewrite(manifest, r'(\[dependencies.rdkafka\]\n)version = "[^"]*"', rf"\1{switched}")


def copy_if_changed(source: str, destination: str) -> None:
    """Cargo builds again whatever has been written again."""
    if not (Path(destination).exists() and filecmp.cmp(source, destination, shallow=False)):
        shutil.copyfile(source, destination)


def prepare() -> None:
    """Writes one workspace with every suite on both sides, so that they share all that they depend on."""
    with tempfile.TemporaryDirectory() as directory:
        draft = Path(directory)
        for name, side in product(SUITES, SIDES):
            draft_package(name, side, draft / f"{side}-{name}")
        mixed = draft / "ours-mixed"
        mixed.mkdir()
        shutil.copy(HERE / "mixed.rs", mixed)
        (mixed / "Cargo.toml").write_text((HERE / "mixed.toml").read_text() + f"ottla-rdkafka.path = {OUR_PATH}\n")
        workspace = '[workspace]\nresolver = "2"\nmembers = ["real-*", "ours-*"]\n[profile.dev]\ndebug = false\n'
        (draft / "Cargo.toml").write_text(workspace)
        if not (WORK / "Cargo.lock").exists():
            shutil.copy(ROOT / "Cargo.lock", draft)
        shutil.copytree(draft, WORK, dirs_exist_ok=True, copy_function=copy_if_changed)


def build() -> dict[str, Programs]:
    """Returns the programs of each package."""
    features = [
        f"{side}-{name}/{feature}" for name, side in product(SUITES, SIDES) for feature in SUITES[name].features
    ]
    command = ["cargo", "test", "--no-run", "--workspace", f"--features={','.join(features)}"]
    command += [f"--target-dir={WORK / 'target'}", "--message-format=json-render-diagnostics"]
    output = subprocess.run(command, cwd=WORK, check=True, stdout=subprocess.PIPE).stdout
    packages: dict[str, Programs] = {}
    for message in map(json.loads, output.splitlines()):
        if message.get("executable"):
            kind = message["target"]["kind"][0]
            name = re.sub("^(real|ours)-", "", message["target"]["name"])
            packages.setdefault(Path(message["manifest_path"]).parent.name, {})[f"{kind}/{name}"] = message[
                "executable"
            ]
    return packages


def succeeds(command: list[str], directory: Path, log: Path) -> bool:
    """Runs a program with its output in `log` and its errors beside that, and returns whether it succeeded."""
    with log.open("w") as output, log.with_suffix(".errors").open("w") as errors:
        environment = os.environ | ENVIRONMENT
        try:
            ended = subprocess.run(
                command, cwd=directory, env=environment, stdout=output, stderr=errors, timeout=SECONDS_FOR_A_PROGRAM
            )
        except subprocess.TimeoutExpired:
            return False
    return ended.returncode == 0


def passed_tests(command: list[str], log: Path) -> set[str]:
    succeeds(command, log.parent, log)
    return set(re.findall(r"^test (\S+)(?: - should panic)? \.\.\. ok$", log.read_text(errors="replace"), re.MULTILINE))


def run_tests(program: str, filters: list[str], log: Path) -> Results:
    listed = subprocess.run([program, "--list", *filters], check=True, capture_output=True, text=True).stdout
    names = re.findall(r"^(\S+): test$", listed, re.MULTILINE)
    passed = passed_tests([program, f"--test-threads={1 if log.name in ONE_AT_A_TIME else 4}", *filters], log)
    # Some outside tests race their broker, and so fail now and then on either side. Our own get no further attempt.
    for attempt in [] if log.name == "test-mixed" else [2, 3]:
        if failed := [name for name in names if name not in passed]:
            command = [program, "--test-threads=1", "--exact", *failed]
            for name in passed_tests(command, log.with_name(f"{log.name}-{attempt}")):
                print(f"  {log.parent.name}: {name} passes only at attempt {attempt}, alone", flush=True)
                passed.add(name)
    return {name: name in passed for name in names}


@contextmanager
def running(command: list[str], log: Path) -> Iterator[None]:
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            yield
        finally:
            process.terminate()


def run_examples(programs: Programs, logs: Path) -> Results:
    def command(name: str, *options: str) -> list[str]:
        return [programs[f"example/{name}"], *(["--brokers", ADDRESS] if name != "mocking" else []), *options]

    def ends_well(name: str, *options: str) -> bool:
        return succeeds(command(name, *options), logs, logs / name)

    results = {name: ends_well(name, "--topic", name) for name in ["roundtrip", "runtime_smol", "runtime_async_std"]}
    results |= {name: ends_well(name) for name in ["metadata", "mocking"]}
    results["simple_producer"] = all(ends_well("simple_producer", "--topic", topic) for topic in ["sent", "copied"])
    # These never end. Two pass on what they read, and the third prints it.
    services = {
        "at_least_once": ["--input-topic", "sent", "--output-topics", "copied"],
        "asynchronous_processing": ["--input-topic", "sent", "--output-topic", "processed"],
        "simple_consumer": ["--topics", "copied"],
    }
    signs = {"simple_consumer": "topic: copied", "asynchronous_processing": "Sent:"}
    with ExitStack() as stack:
        for name, options in services.items():
            stack.enter_context(running(command(name, "--group-id", name, *options), logs / name))
        for _ in range(60):
            ends_well("simple_producer", "--topic", "sent")
            results |= {name: sign in (logs / name).read_text() for name, sign in signs.items()}
            if all(results[name] for name in signs):
                break
            time.sleep(1)
    return results | {"at_least_once": results["simple_consumer"]}


def wait_for(address: str) -> None:
    host, port = address.split(":")
    for _ in range(600):
        with suppress(ConnectionRefusedError), socket.create_connection((host, int(port))):
            return
        time.sleep(0.1)
    sys.exit(f"nothing listens on {address}")


@contextmanager
def broker(kind: str, ottla: str) -> Iterator[None]:
    """Starts a broker, and Ottla's Schema Registry. Beside Apache Kafka, the registry's own broker is not used."""
    listener = ADDRESS if kind == "ottla" else "127.0.0.1:0"
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        command = [ottla, "broker", "--listen", listener, "--registry", REGISTRY]
        stack.enter_context(running(command, WORK / "logs" / f"broker-{kind}"))
        if kind == "kafka":
            stack.callback(lambda: subprocess.run([KAFKA, "stop", directory], check=True))
            subprocess.run([KAFKA, "start", directory, "--port", "9092"], check=True, stdout=subprocess.DEVNULL)
        wait_for(REGISTRY)
        wait_for(ADDRESS)
        # The examples expect their topics.
        for topic in ["roundtrip", "sent", "copied", "processed"]:
            create = [ottla, "topics", "--bootstrap-server", ADDRESS, "--create", "--topic", topic]
            subprocess.run(create, check=True, stdout=subprocess.DEVNULL)
        yield


def run_suite(name: str, programs: Programs, logs: Path) -> Results:
    logs.mkdir(exist_ok=True)
    results: Results = {}
    for label, program in sorted(programs.items()):
        if not label.startswith("example/"):
            filters = SUITES[name].unit_test_filters if label.startswith("lib/") else []
            outcomes = run_tests(program, filters, logs / label.replace("/", "-"))
            results |= {f"{label}::{test}": passed for test, passed in outcomes.items()}
    if name == "rdkafka":
        results |= {f"example/{example}": passed for example, passed in run_examples(programs, logs).items()}
    return results


def judge(packages: dict[str, Programs], kind: str, ottla: str) -> bool:
    """Runs the real side and then ours, each on a new broker. Where there is no real side, every test must pass."""
    on_real: dict[str, Results] = {}
    is_good = True
    for side in SIDES:
        names = [name for name in [*SUITES, "mixed"] if f"{side}-{name}" in packages]
        if not names:
            continue
        with broker(kind, ottla):
            for name in names:
                results = run_suite(name, packages[f"{side}-{name}"], WORK / "logs" / f"{name}-{side}-{kind}")
                lines = [f"{name} on {kind}, {side}: {sum(results.values())} of {len(results)} pass"]
                if side == "real":
                    on_real[name] = results
                    lines += [f"  fails on the real one: {test}" for test, passed in results.items() if not passed]
                else:
                    expected = [
                        test for test, passed in on_real.get(name, dict.fromkeys(results, True)).items() if passed
                    ]
                    lines += [f"  FAILS: {test}" for test in expected if not results.get(test)]
                    is_good &= bool(expected) and all(map(results.get, expected))
                print("\n".join(lines), flush=True)
    return is_good


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", action="append", choices=[*SUITES, "mixed"])
    parser.add_argument("--broker", action="append", choices=BROKERS)
    parser.add_argument(
        "--only-ours", action="store_true", help="skip the real side, and demand that every test passes"
    )
    parser.add_argument("--ottla", help="the ottla command to use as the broker, in place of building it")
    parser.add_argument("--packages", help=argparse.SUPPRESS)
    options = parser.parse_args()
    ottla = options.ottla or str(ROOT / "target" / "debug" / "ottla")
    if options.packages:
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        return judge(json.loads(options.packages), options.broker[0], ottla)

    if not options.ottla:
        subprocess.run(["cargo", "build", "--package=ottla-cli", "--locked", "--quiet"], cwd=ROOT, check=True)
    subprocess.run([KAFKA, "classpath"], check=True, stdout=subprocess.DEVNULL)
    prepare()
    sides = ["ours"] if options.only_ours else SIDES
    wanted = [f"{side}-{name}" for side, name in product(sides, options.suite or [*SUITES, "mixed"])]
    packages = {name: programs for name, programs in build().items() if name in wanted}
    (WORK / "logs").mkdir(exist_ok=True)
    for test, reason in EXCLUDED.items():
        print(f"left out: {test}, since {reason}", flush=True)
    # The tests mostly wait, so the two brokers are used at once.
    isolated = ["unshare", "--net", "--map-root-user", sys.executable, __file__, "--ottla", ottla]
    isolated += ["--packages", json.dumps(packages)]
    runs = [subprocess.Popen([*isolated, "--broker", kind]) for kind in options.broker or BROKERS]
    return {run.wait() for run in runs} == {0}


if __name__ == "__main__":
    sys.exit(0 if main() else f"some tests fail: their output is in {WORK / 'logs'}")
