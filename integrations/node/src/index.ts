export { Broker, type BrokerOptions, type TestContext } from "./broker";
export { BrokerError } from "./process";
export type {
  Data,
  Fault,
  FaultOptions,
  GroupOffset,
  PartitionState,
  Seed,
  SeenRequest,
  Settings,
  ShareRecord,
  StoredRecord,
  TopicOptions,
  TopicPartition,
  WaitOptions,
} from "./values";
