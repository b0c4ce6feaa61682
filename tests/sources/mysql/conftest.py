import pytest

from tests.sources.mysql import schema
from tests.sources.mysql.scanning import Host


@pytest.fixture(scope="session", params=["mysql", "mariadb"])
def host(request):
    return Host(request.param, request.getfixturevalue(request.param))


@pytest.fixture(scope="session")
def shop(host):
    """The databases `full_shop` and `full_Billing`. Tests only read them."""
    shop, billing = schema.create(host.server, "full")
    yield shop
    billing.drop()
    shop.drop()
