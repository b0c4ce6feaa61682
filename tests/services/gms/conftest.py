import pytest


@pytest.fixture
def gms(gms):
    return gms.use_quickstart()
