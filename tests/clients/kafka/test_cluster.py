"""Faults that a lone real broker cannot be made to show, on librdkafka's mock cluster."""

import ctypes
from ctypes import c_char_p, c_int, c_int16, c_size_t, c_void_p

import pytest
from confluent_kafka import Consumer, KafkaError, TopicPartition, cimpl

from metadata_assets.clients.kafka.cluster import Cluster
from metadata_assets.clients.kafka.config import ProducerConnection
from metadata_assets.core.errors import TransientError

OFFSET_FETCH = 9


def call(name, result, *arguments):
    """Python's client has no way to make the mock fail."""
    function = getattr(ctypes.CDLL(cimpl.__file__), f"rd_kafka_{name}")
    function.restype = result
    return function(*arguments)


@pytest.fixture
def mock():
    settings = c_void_p(call("conf_new", c_void_p))
    call("conf_set", c_int, settings, b"log_level", b"0", None, c_size_t(0))
    owner = c_void_p(call("new", c_void_p, 0, settings, None, c_size_t(0)))
    cluster = c_void_p(call("mock_cluster_new", c_void_p, owner, 1))
    call("mock_topic_create", c_int, cluster, b"topic", 1, 1)
    yield cluster
    call("mock_cluster_destroy", None, cluster)
    call("destroy", None, owner)


def test_a_coordinator_that_has_moved_is_an_error_and_not_a_crash(mock):
    bootstrap = call("mock_cluster_bootstraps", c_char_p, mock).decode()
    target = Consumer({"bootstrap.servers": bootstrap, "group.id": "target", "log_level": 0})
    target.commit(offsets=[TopicPartition("topic", 0, 7)], asynchronous=False)
    target.close()
    moved = (c_int * 1)(KafkaError.NOT_COORDINATOR)
    call("mock_push_request_errors_array", None, mock, c_int16(OFFSET_FETCH), c_size_t(1), moved)
    with Cluster(ProducerConnection(bootstrap=bootstrap)) as cluster:
        with pytest.raises(TransientError, match="Not coordinator"):
            cluster.committed("target", "topic", [0])
        assert cluster.committed("target", "topic", [0]) == {0: 7}
