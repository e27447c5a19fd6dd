// What the calls take and return, and its form in JSON.

/** Settings by Kafka's names. */
export type Settings = Record<string, string | number | boolean>;

/** Text is stored as UTF-8. */
export type Data = string | Uint8Array;

/** The id of an injected fault. */
export type Fault = number;

/** A record to store. */
export interface Seed {
  /** It picks the partition as Java's producer does. */
  key?: Data | null;
  /** Null makes a tombstone. */
  value: Data | null;
  headers?: Record<string, Data> | [string, Data][];
  partition?: number;
  timestampMs?: number;
}

/** A record as a consumer would read it. */
export interface StoredRecord {
  partition: number;
  offset: number;
  timestampMs: number;
  key: Buffer | null;
  value: Buffer | null;
  headers: [string, Buffer | null][];
}

/** A record, and what has become of it in one share group. */
export interface ShareRecord {
  record: StoredRecord;
  state: "available" | "acquired" | "acknowledged" | "archiving" | "archived" | "passed";
  deliveryCount: number;
}

export interface TopicOptions {
  /** 1 by default. */
  partitions?: number;
  /** By default a replica on every node, up to three. */
  replicationFactor?: number;
  settings?: Settings;
  records?: (Seed | Data)[];
}

export interface WaitOptions {
  /** 60,000 by default. */
  timeoutMs?: number;
}

/** Which requests to take, and what to do to them. A fault with no action only counts. */
export interface FaultOptions {
  /** Kafka's name, such as `Produce`. Every API by default. */
  api?: string;
  topic?: string;
  clientId?: string;
  node?: number;
  /** How many matching requests to let through first. */
  after?: number;
  /** How many requests to take. 1 by default. */
  times?: number;
  untilReleased?: boolean;
  /** Answers with this error, such as `NOT_LEADER_OR_FOLLOWER`. The request is not applied. */
  error?: string;
  /** Closes the connection. The request is not applied. */
  disconnect?: boolean;
  /** Applies the request, and closes the connection instead of answering. */
  loseReply?: boolean;
  delayMs?: number;
  /** Delays the request until `release`. */
  hold?: boolean;
  throttleMs?: number;
}

export interface TopicPartition {
  topic: string;
  partition: number;
}

export interface GroupOffset extends TopicPartition {
  offset: number;
}

export interface PartitionState {
  leader: number | null;
  leaderEpoch: number;
  /** The preferred leader is the first. */
  replicas: number[];
  inSyncReplicas: number[];
  highWatermark: number | null;
  /** The log of each replica that runs. */
  logs: { node: number; start: number; end: number }[];
}

export interface SeenRequest {
  /** Kafka's name, such as `Produce`. */
  api: string;
  version: number;
  node: number;
  clientId: string | null;
  topics: string[];
}

type JsonData = string | { base64: string } | null;

interface JsonRecord {
  partition: number;
  offset: number;
  timestamp_ms: number;
  key: JsonData;
  value: JsonData;
  headers: { key: string; value: JsonData }[];
}

export interface JsonRecords {
  records: JsonRecord[];
}

export interface JsonShareRecords {
  records: { record: JsonRecord; state: ShareRecord["state"]; delivery_count: number }[];
}

/** Unknown options go to the broker too, so that a misspelt one is an error. */
export function toSnakeCase(options: object): object {
  return renameKeys(options, (key) => key.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`));
}

export function toCamelCase<T>(reply: object): T {
  return renameKeys(reply, (key) => key.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase())) as T;
}

function renameKeys(object: object, rename: (key: string) => string): object {
  return Object.fromEntries(Object.entries(object).map(([key, value]) => [rename(key), value]));
}

export function encodeSeeds(records: (Seed | Data)[]): object[] {
  if (!Array.isArray(records)) throw new TypeError("records must be an array");
  return records.map((record) => {
    const seed = typeof record === "string" || ArrayBuffer.isView(record) ? { value: record } : record;
    const { key, value, headers = [], ...rest }: Seed = seed;
    const pairs = Symbol.iterator in headers ? [...headers] : Object.entries(headers);
    return {
      ...toSnakeCase(rest),
      key: encodeData(key),
      value: encodeData(value),
      headers: pairs.map(([name, data]) => ({ key: name, value: encodeData(data) })),
    };
  });
}

function encodeData(data: Data | null | undefined): JsonData | undefined {
  if (data === undefined || data === null || typeof data === "string") return data;
  if (!ArrayBuffer.isView(data)) throw new TypeError("a key or value must be a string, bytes or null: serialize it first");
  return { base64: Buffer.from(data.buffer, data.byteOffset, data.byteLength).toString("base64") };
}

function decodeData(data: JsonData): Buffer | null {
  if (data === null) return null;
  return typeof data === "string" ? Buffer.from(data) : Buffer.from(data.base64, "base64");
}

export function decodeRecords({ records }: JsonRecords): StoredRecord[] {
  return records.map(decodeRecord);
}

export function decodeShareRecords({ records }: JsonShareRecords): ShareRecord[] {
  return records.map((it) => ({ record: decodeRecord(it.record), state: it.state, deliveryCount: it.delivery_count }));
}

function decodeRecord(record: JsonRecord): StoredRecord {
  return {
    partition: record.partition,
    offset: record.offset,
    timestampMs: record.timestamp_ms,
    key: decodeData(record.key),
    value: decodeData(record.value),
    headers: record.headers.map(({ key, value }) => [key, decodeData(value)]),
  };
}
