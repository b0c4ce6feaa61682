import pytest

from tests.kafka.support import Topic


@pytest.fixture
def log(kafka, gms):
    """The source's timeseries topic."""
    return Topic(kafka, gms.registry, "mcl", partitions=3)


@pytest.fixture
def inbox(kafka, gms):
    """The target's proposal topic."""
    return Topic(kafka, gms.registry, "mcp", partitions=3)
