// The broker's calls. Each is one request to the control API, where its behaviour lives.

import { Process } from "./process";
import {
  type Data,
  decodeRecords,
  decodeShareRecords,
  encodeSeeds,
  type Fault,
  type FaultOptions,
  type GroupOffset,
  type PartitionState,
  type Seed,
  type SeenRequest,
  type Settings,
  type ShareRecord,
  type StoredRecord,
  toCamelCase,
  type TopicOptions,
  type TopicPartition,
  toSnakeCase,
  type WaitOptions,
} from "./values";

export interface BrokerOptions {
  /** 3 by default. */
  nodes?: number;
  /** Broker settings by Kafka's names. */
  settings?: Settings;
  /** A JSON file of topics to start with. */
  topicsFile?: string;
  /** Where to keep the data, instead of in memory. */
  dataDir?: string;
  /** More flags for `ottla broker`. */
  args?: string[];
}

interface NodeTestContext {
  readonly passed?: boolean;
  readonly signal: AbortSignal;
  after(hook: () => Promise<void>): void;
  diagnostic(message: string): void;
}

interface VitestContext {
  readonly task: { readonly result?: { readonly state: string } };
  onTestFinished(hook: () => Promise<void>): void;
}

/** What `node:test` or Vitest passes to a test. */
export type TestContext = NodeTestContext | VitestContext;

/** A running Kafka cluster on loopback, with a Schema Registry. It ends with `stop`, or with this process. */
export class Broker {
  readonly #process: Process;
  #bootstrapServers: string;
  readonly registryUrl: string;

  private constructor(process: Process, bootstrapServers: string, registryUrl: string) {
    this.#process = process;
    this.#bootstrapServers = bootstrapServers;
    this.registryUrl = registryUrl;
  }

  /** Starts a broker, which the caller stops. */
  static async start(options: BrokerOptions = {}): Promise<Broker> {
    const { nodes = 3, settings = {}, topicsFile, dataDir, args = [], ...unknown } = options;
    for (const name of Object.keys(unknown)) {
      throw new TypeError(`${name} is no option: they are nodes, settings, topicsFile, dataDir and args`);
    }
    const flags = ["--listen=127.0.0.1:0", "--registry=127.0.0.1:0", `--nodes=${nodes}`];
    flags.push(...Object.entries(settings).map(([name, value]) => `--override=${name}=${value}`));
    if (topicsFile !== undefined) flags.push(`--topics-file=${topicsFile}`);
    if (dataDir !== undefined) flags.push(`--data-dir=${dataDir}`);
    const process = new Process([...flags, ...args]);
    const announced = await process.announced;
    return new Broker(process, announced.bootstrap_servers, announced.registry_url);
  }

  /** Starts a broker that stops when this test ends. If the test fails, its output has the broker's `report`. */
  static async forTest(context: TestContext, options: BrokerOptions = {}): Promise<Broker> {
    if (!(context && ("onTestFinished" in context || "after" in context))) {
      throw new TypeError("forTest needs the context that node:test or Vitest passes to a test. Elsewhere use Broker.start");
    }
    const broker = await Broker.start(options);
    if ("onTestFinished" in context) {
      // Vitest runs these hooks last to first, so those that close clients come before this one.
      context.onTestFinished(async () => {
        if (context.task.result?.state === "fail") console.error(await broker.report());
        await broker.stop();
      });
    } else {
      context.after(async () => {
        if (context.passed === false) context.diagnostic(await broker.report());
        // node:test runs them first to last. A hook that is added now comes after those that close clients.
        context.after(() => broker.stop());
        // One of those that fails keeps the rest from running, but the signal still comes.
        context.signal.addEventListener("abort", () => void broker.stop());
      });
    }
    return broker;
  }

  /** The `HOST:PORT` of each node, separated by commas. */
  get bootstrapServers(): string {
    return this.#bootstrapServers;
  }

  /** The same addresses as a list, for KafkaJS. */
  get brokers(): string[] {
    return this.#bootstrapServers.split(",");
  }

  /** Stops the broker cleanly, and waits for its process to end. Calling it again does nothing. */
  stop(): Promise<void> {
    return this.#process.stop();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.stop();
  }

  /** Makes any call of the control API, and returns its JSON. */
  async call<Reply = unknown>(name: string, body: object = {}): Promise<Reply> {
    return (await this.#process.call(name, toSnakeCase(body))) as Reply;
  }

  /** The broker's last requests and warnings, as a failed test shows them. */
  async report(): Promise<string> {
    const { text } = await this.call<{ text: string }>("report").catch(() => ({ text: "The broker is not running.\n" }));
    const log = this.#process.log;
    return text + (log ? `Its last warnings:\n${log}` : "It logged no warning.\n");
  }

  // Topics

  /** Creates a topic. It must not exist. */
  async topic(name: string, options: TopicOptions = {}): Promise<void> {
    if (typeof options !== "object") throw new TypeError("give a topic's options as an object: { partitions: 3 }");
    await this.call("create_topic", { ...options, name, records: encodeSeeds(options.records ?? []) });
  }

  /** Stores records in a topic. Text and bytes become values without a key. */
  async seed(topic: string, records: (Seed | Data)[]): Promise<void> {
    await this.call("seed", { topic, records: encodeSeeds(records) });
  }

  // Waiting. After its timeout, each fails with the kind `timeout` and says what the state was.

  /** Waits until a topic has at least `count` committed records, and returns them. */
  async waitForRecords(topic: string, count: number, options?: WaitOptions): Promise<StoredRecord[]> {
    return decodeRecords(await this.call("wait_for_records", { ...options, topic, count }));
  }

  /** Waits until a group has committed past the record at `offset`. */
  async waitForCommit(group: string, topic: string, partition: number, offset: number, options?: WaitOptions): Promise<void> {
    await this.call("wait_for_commit", { ...options, group, topic, partition, offset });
  }

  /** Waits until a group has committed past every readable record of a topic. */
  async waitForZeroLag(group: string, topic: string, options?: WaitOptions): Promise<void> {
    await this.call("wait_for_zero_lag", { ...options, group, topic });
  }

  /** Waits until a share group has finished with every record of a topic. */
  async waitForDrained(group: string, topic: string, options?: WaitOptions): Promise<void> {
    await this.call("wait_for_drained", { ...options, group, topic });
  }

  /** Waits until a group has exactly this many members, each with its partitions. */
  async waitForStableGroup(group: string, members: number, options?: WaitOptions): Promise<void> {
    await this.call("wait_for_stable_group", { ...options, group, members });
  }

  /** Waits until exactly these nodes are a partition's in-sync replicas. */
  async waitForInSync(topic: string, partition: number, nodes: number[], options?: WaitOptions): Promise<void> {
    await this.call("wait_for_in_sync", { ...options, topic, partition, nodes });
  }

  /** Waits until every running replica has caught up. */
  async waitForReplication(options?: WaitOptions): Promise<void> {
    await this.call("wait_for_replication", options);
  }

  /** Waits until a fault has taken at least `count` requests. */
  async waitForHits(fault: Fault, count: number, options?: WaitOptions): Promise<void> {
    await this.call("wait_for_hits", { ...options, fault, count });
  }

  // Inspecting

  /** What a `read_committed` consumer would read, by partition and then by offset. */
  async records(topic: string): Promise<StoredRecord[]> {
    return decodeRecords(await this.call("records", { topic }));
  }

  /** What a `read_uncommitted` consumer would read. */
  async allRecords(topic: string): Promise<StoredRecord[]> {
    return decodeRecords(await this.call("all_records", { topic }));
  }

  /** One node's log of a partition, replicated or not. */
  async replicaRecords(topic: string, partition: number, node: number): Promise<StoredRecord[]> {
    return decodeRecords(await this.call("replica_records", { topic, partition, node }));
  }

  /** Each record of a topic, with its state in a share group. */
  async shareRecords(group: string, topic: string): Promise<ShareRecord[]> {
    return decodeShareRecords(await this.call("share_records", { group, topic }));
  }

  /** A group's committed offsets. */
  async groupOffsets(group: string): Promise<GroupOffset[]> {
    return (await this.call<{ offsets: GroupOffset[] }>("group_offsets", { group })).offsets;
  }

  /** A partition's leader, replicas and offsets. */
  async partition(topic: string, partition: number): Promise<PartitionState> {
    return toCamelCase(await this.call("partition", { topic, partition }));
  }

  /** The partition whose leader coordinates a group. */
  groupPartition(group: string): Promise<TopicPartition> {
    return this.call("group_partition", { group });
  }

  /** The partition whose leader coordinates a transactional id. */
  transactionPartition(transactionalId: string): Promise<TopicPartition> {
    return this.call("transaction_partition", { transactionalId });
  }

  /** About the last 10,000 requests of all clients, oldest first. */
  async requests(): Promise<SeenRequest[]> {
    return (await this.call<{ requests: object[] }>("requests")).requests.map(toCamelCase<SeenRequest>);
  }

  /** Forgets the requests so far. */
  async clearRequests(): Promise<void> {
    await this.call("clear_requests");
  }

  /** The address, and any certificate and password, by librdkafka's names or else by Java's. */
  async clientSettings(options?: { user?: string; librdkafka?: boolean }): Promise<Record<string, string>> {
    const body = { librdkafka: true, ...options };
    return (await this.call<{ settings: Record<string, string> }>("client_settings", body)).settings;
  }

  // Nodes

  /** Stops a node cleanly, after moving its leaders. */
  async stopNode(node: number): Promise<void> {
    await this.call("stop_node", { node });
  }

  /** Cuts a node's power: its logs lose what was not synced. */
  async crashNode(node: number): Promise<void> {
    await this.call("crash_node", { node });
  }

  /** Starts a node that is down, at the same address. */
  async startNode(node: number): Promise<void> {
    await this.call("start_node", { node });
  }

  /** Starts a node that is down at another port, and updates `bootstrapServers`. */
  async startNodeOnNewPort(node: number): Promise<void> {
    const cluster = await this.call<{ bootstrap_servers: string }>("start_node_on_new_port", { node });
    this.#bootstrapServers = cluster.bootstrap_servers;
  }

  /** Stops a node cleanly and starts it again. */
  async restartNode(node: number): Promise<void> {
    await this.call("restart_node", { node });
  }

  /** Stops and starts the whole cluster. */
  async restart(): Promise<void> {
    await this.call("restart");
  }

  /** Keeps a node from copying what its leaders get. */
  async holdFollower(node: number): Promise<void> {
    await this.call("hold_follower", { node });
  }

  /** Lets a node that was held catch up. */
  async releaseFollower(node: number): Promise<void> {
    await this.call("release_follower", { node });
  }

  /** Makes an in-sync replica the leader of a partition. */
  async moveLeader(topic: string, partition: number, node: number): Promise<void> {
    await this.call("move_leader", { topic, partition, node });
  }

  /** Gives every partition back to its first replica, wherever that is in sync. */
  async electPreferredLeaders(): Promise<void> {
    await this.call("elect_preferred_leaders");
  }

  /** Begins to move a partition to these nodes. */
  async reassign(topic: string, partition: number, nodes: number[]): Promise<void> {
    await this.call("reassign", { topic, partition, nodes });
  }

  // The network

  /** Holds the traffic between a node and those, or another node, until it is healed. */
  async cut(node: number, link: "controller" | "nodes" | "clients" | number): Promise<void> {
    await this.call("cut", { node, link });
  }

  /** Cuts a node off from all but its clients. It goes on believing that it leads. */
  async isolate(node: number): Promise<void> {
    await this.call("isolate", { node });
  }

  /** Cuts every link of a node, as if its process were paused. */
  async freeze(node: number): Promise<void> {
    await this.call("freeze", { node });
  }

  /** Mends every link of a node. */
  async heal(node: number): Promise<void> {
    await this.call("heal", { node });
  }

  /** Mends every link. */
  async healAll(): Promise<void> {
    await this.call("heal_all");
  }

  // Faults on requests

  /** Makes requests fail, stall or lose their reply. It acts once unless told. */
  async inject(fault: FaultOptions): Promise<Fault> {
    return (await this.call<{ fault: Fault }>("inject", fault)).fault;
  }

  /** How many requests a fault has taken. */
  async hits(fault: Fault): Promise<number> {
    return (await this.call<{ hits: number }>("hits", { fault })).hits;
  }

  /** Ends a fault, and lets go of the requests that it holds. */
  async release(fault: Fault): Promise<void> {
    await this.call("release", { fault });
  }

  /** Advertises and serves an API only up to this version, as an older broker would. */
  async capVersion(api: string, maxVersion: number): Promise<void> {
    await this.call("cap_version", { api, maxVersion });
  }

  /** Begins or ends an outage of the Schema Registry, in which it answers 503. */
  async setRegistryAvailable(available: boolean): Promise<void> {
    await this.call("set_registry_available", { available });
  }

  // Time

  /** Moves the broker's clock forward at once. Clients' timers stay as they are. */
  async advanceClock(byMs: number): Promise<void> {
    await this.call("advance_clock", { byMs });
  }

  /** Deletes the segments that are past retention. */
  async runRetention(): Promise<void> {
    await this.call("run_retention");
  }

  /** Compacts every compacted topic. */
  async runCompaction(): Promise<void> {
    await this.call("run_compaction");
  }
}
