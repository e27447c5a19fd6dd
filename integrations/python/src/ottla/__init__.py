"""A Kafka broker for each test. Use the pytest fixture `kafka`, or `with Broker() as kafka`."""

from ottla._broker import AsyncBroker, Broker
from ottla._process import BrokerError, WaitTimeout
from ottla._values import Fault, Log, PartitionState, Record, Request, Seed, ShareRecord, TopicPartition

__all__ = [
    "AsyncBroker",
    "Broker",
    "BrokerError",
    "Fault",
    "Log",
    "PartitionState",
    "Record",
    "Request",
    "Seed",
    "ShareRecord",
    "TopicPartition",
    "WaitTimeout",
]
