import pytest

from tests.support.changing import Setup


@pytest.fixture
def server(tmp_path, gms):
    return Setup(tmp_path, gms)


@pytest.fixture(params=["server", pytest.param("catalog", marks=pytest.mark.slow)])
def either(request, tmp_path):
    return Setup(tmp_path, request.getfixturevalue("gms") if request.param == "server" else None)
