// Every method reaches its call, and values survive the trip.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { test } from "node:test";
import { promisify } from "node:util";

import { Kafka, logLevel, Partitioners } from "kafkajs";
import { Broker } from "ottla";

test("records and partitions come back as they were given", async (t) => {
  const kafka = await Broker.forTest(t);
  const bytes = Buffer.from([0, 255, 1]).subarray(1, 2);
  const records = [{ key: "k", value: bytes, headers: { traceId: "é" }, partition: 0, timestampMs: 7 }];
  await kafka.topic("orders", { partitions: 2, replicationFactor: 3, settings: { "retention.ms": -1 }, records });
  await kafka.seed("orders", [{ key: "k", value: null, partition: 0, timestampMs: 8 }]);

  const key = Buffer.from("k");
  const stored = [
    { partition: 0, offset: 0, timestampMs: 7, key, value: bytes, headers: [["traceId", Buffer.from("é")]] },
    { partition: 0, offset: 1, timestampMs: 8, key, value: null, headers: [] },
  ];
  assert.deepEqual(await kafka.waitForRecords("orders", 2), stored);
  assert.deepEqual(await kafka.records("orders"), stored);
  assert.deepEqual(await kafka.replicaRecords("orders", 0, 3), stored);
  const { leader, inSyncReplicas, highWatermark } = await kafka.partition("orders", 0);
  assert.deepEqual([leader, inSyncReplicas, highWatermark], [1, [1, 2, 3], 2]);
});

test("faults act on a client, and its requests and offsets show", async (t) => {
  const kafka = await Broker.forTest(t, { nodes: 1 });
  await kafka.topic("orders");
  await kafka.capVersion("Produce", 5);
  const held = await kafka.inject({ api: "Produce", clientId: "till", hold: true });
  const client = new Kafka({ brokers: kafka.brokers, clientId: "till", logLevel: logLevel.NOTHING });
  const producer = client.producer({ transactionalId: "till", createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  t.after(() => producer.disconnect());
  const transaction = await producer.transaction();
  const sent = transaction.send({ topic: "orders", messages: [{ value: "teapot" }] });
  await kafka.waitForHits(held, 1);
  await kafka.release(held);
  await sent;

  assert.equal(await kafka.hits(held), 1);
  assert.deepEqual([(await kafka.records("orders")).length, (await kafka.allRecords("orders")).length], [0, 1]);
  const produced = (await kafka.requests()).filter(({ api }) => api === "Produce");
  assert.deepEqual(produced, [{ api: "Produce", version: 5, node: 1, clientId: "till", topics: ["orders"] }]);
  await kafka.clearRequests();
  assert.match(await kafka.report(), /has seen no request/);

  const offsets = [{ partition: 0, offset: "1" }];
  await transaction.sendOffsets({ consumerGroupId: "billing", topics: [{ topic: "orders", partitions: offsets }] });
  await transaction.commit();
  await kafka.waitForCommit("billing", "orders", 0, 0);
  await kafka.waitForStableGroup("billing", 0);
  assert.deepEqual(await kafka.groupOffsets("billing"), [{ topic: "orders", partition: 0, offset: 1 }]);
  assert.equal((await kafka.groupPartition("billing")).topic, "__consumer_offsets");
  assert.equal((await kafka.transactionPartition("till")).topic, "__transaction_state");
});

test("a share group's records show their states", async (t) => {
  const kafka = await Broker.forTest(t);
  await kafka.topic("jobs", { records: ["old", "new"] });
  const where = ["--bootstrap-server", kafka.bootstrapServers, "--group", "workers", "--topic", "jobs"];
  const ottla = (...flags) => promisify(execFile)("node_modules/.bin/ottla", [...flags, ...where]);
  await ottla("share-groups", "--reset-offsets", "--to-offset", "1", "--execute");
  await ottla("console-share-consumer", "--max-messages", "1");
  await kafka.waitForDrained("workers", "jobs");
  const shown = (await kafka.shareRecords("workers", "jobs")).map((it) => [`${it.record.value}`, it.state, it.deliveryCount]);
  assert.deepEqual(shown, [["old", "passed", 0], ["new", "acknowledged", 1]]);
});

test("nodes stop, start and move", async (t) => {
  const kafka = await Broker.forTest(t);
  await kafka.topic("orders");
  await kafka.moveLeader("orders", 0, 2);
  assert.equal((await kafka.partition("orders", 0)).leader, 2);
  await kafka.electPreferredLeaders();
  assert.equal((await kafka.partition("orders", 0)).leader, 1);
  await kafka.crashNode(1);
  await kafka.stopNode(2);
  await kafka.waitForInSync("orders", 0, [3]);
  const before = kafka.bootstrapServers;
  await kafka.startNode(1);
  await kafka.startNodeOnNewPort(2);
  assert.notEqual(kafka.bootstrapServers, before);
  assert.equal((await kafka.clientSettings())["bootstrap.servers"], kafka.bootstrapServers);
  await kafka.waitForReplication();
  await kafka.restartNode(3);
  await kafka.restart();
  await kafka.holdFollower(3);
  await kafka.releaseFollower(3);
  await kafka.reassign("orders", 0, [2, 3]);
  await kafka.waitForInSync("orders", 0, [2, 3]);
});

test("a leader that is cut off is replaced, and comes back when it is healed", async (t) => {
  const kafka = await Broker.forTest(t);
  await kafka.topic("orders");
  for (const split of ["cut", "isolate", "freeze"]) {
    const { leader } = await kafka.partition("orders", 0);
    await kafka[split](leader, "controller");
    await kafka.advanceClock(10_000);
    assert.notEqual((await kafka.partition("orders", 0)).leader, leader);
    await (split === "cut" ? kafka.healAll() : kafka.heal(leader));
    await kafka.waitForInSync("orders", 0, [1, 2, 3]);
  }
});

test("the clock moves, and the registry can go down", async (t) => {
  const kafka = await Broker.forTest(t, { nodes: 1, settings: { "log.retention.hours": 1 } });
  const records = [{ key: "tea", value: "1" }, { key: "tea", value: "2" }];
  await kafka.topic("prices", { settings: { "cleanup.policy": "compact" }, records });
  await kafka.topic("clicks", { records: ["old"] });
  await kafka.advanceClock(2 * 3_600_000);
  await kafka.runRetention();
  await kafka.runCompaction();
  assert.deepEqual([(await kafka.records("prices")).length, (await kafka.records("clicks")).length], [1, 0]);

  await kafka.setRegistryAvailable(false);
  assert.equal((await fetch(`${kafka.registryUrl}/subjects`)).status, 503);
});

test("a mistake is an error that names its cause", async (t) => {
  const kafka = await Broker.forTest(t);
  await assert.rejects(kafka.crashNode(7), { name: "BrokerError", kind: "invalid", field: "node" });
  await assert.rejects(kafka.inject({ api: "Produce", looseReply: true }), { field: "loose_reply" });
  await assert.rejects(kafka.inject({ delayMs: Infinity }), { field: "delay_ms" });
  await assert.rejects(kafka.topic("orders", 3), /\{ partitions: 3 \}/);
  await assert.rejects(kafka.topic("orders", { records: [{ value: { item: "teapot" } }] }), /serialize it first/);
  await assert.rejects(kafka.topic("orders", { records: Array(50).fill("x".repeat(1e6)) }), { kind: "too_large" });
  await assert.rejects(kafka.waitForZeroLag("billing", "orders", { timeoutMs: 1 }), { kind: "timeout" });
  await assert.rejects(Broker.start({ node: 1 }), /node is no option/);
  await assert.rejects(Broker.start({ settings: { "num.partitons": 3 } }), /did you mean "num.partitions"/);
  await kafka.stop();
  await assert.rejects(kafka.records("orders"), { kind: "stopped" });
});
