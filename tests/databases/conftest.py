import copy
import importlib.util

import pytest

_KINDS = ["sqlite", "postgres", "mariadb", "mysql", *(["mysqlclient"] if importlib.util.find_spec("MySQLdb") else [])]


@pytest.fixture
def mysqlclient(mariadb, monkeypatch):
    """The same server, through the hook's other driver."""
    server = copy.copy(mariadb)
    server.client, server.conn_id = "mysqlclient", "mysqlclient"
    monkeypatch.setenv(*server.env.popitem())
    return server


@pytest.fixture(params=_KINDS[:4])
def db(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=_KINDS[1:4])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=_KINDS)
def driver(request):
    """Like `db`, for the tests in which MySQL's two drivers can differ."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=_KINDS[2:])
def any_mysql(request):
    return request.getfixturevalue(request.param)
