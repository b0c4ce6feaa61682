import pytest


@pytest.fixture
def strict(gms):
    gms.use_quickstart()
