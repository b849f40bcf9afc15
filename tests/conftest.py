"""Fixtures. Every test runs on real servers, which are started here."""

import itertools
import re

import pytest
from helpers import Session

from tools.sandbox import Sandbox

_names = (f"test_{n}" for n in itertools.count())


def pytest_addoption(parser):
    parser.addoption("--preload", action="store_true", help="use shared_preload_libraries")
    parser.addoption("--installed", action="store_true", help="test what PG_CONFIG has installed")
    parser.addoption("--upgrade-from", metavar="PG_CONFIG", help="the old side of pg_upgrade")
    parser.addoption("--accept", action="store_true", help="rewrite the files in expected/")


def assert_no_crash(server):
    log = server.log() if (server.home / "log").exists() else ""
    assert not re.search(r"panicked|PANIC:|terminated by signal (6|7|11)|leak:|not closed", log)


@pytest.fixture(scope="session")
def sandbox(request):
    with Sandbox(install=not request.config.getoption("installed")) as sandbox:
        if request.config.getoption("preload"):
            sandbox.settings["shared_preload_libraries"] = "snowflake_ext"
        yield sandbox


@pytest.fixture(scope="session")
def shared(sandbox):
    """A server for tests that change neither its settings nor its life."""
    server = sandbox.server()
    server.execute("CREATE EXTENSION snowflake_ext", "template1")
    server.execute("CREATE ROLE alice LOGIN; CREATE ROLE bob LOGIN")
    yield server
    assert_no_crash(server)


@pytest.fixture
def db(shared):
    """A superuser's session in a new database on the shared server."""
    name = next(_names)
    shared.execute(f"CREATE DATABASE {name} STRATEGY file_copy")
    with Session(shared, name) as session:
        yield session
    shared.execute(f"DROP DATABASE {name} (FORCE)")


@pytest.fixture
def box(sandbox, shared):
    """The sandbox, for a test that starts servers of its own. They are removed afterwards."""
    yield sandbox
    servers = [server for server in sandbox.servers if server is not shared]
    try:
        for server in servers:
            assert_no_crash(server)
    finally:
        for server in servers:
            server.remove()


@pytest.fixture
def server(box):
    """A server of the test's own, with a clock that can be moved."""
    return box.server(clock=True)


@pytest.fixture(params=["snowflake_next()", "gene_next(7)"])
def next_id(request):
    """A query for a new ID, of each kind in turn."""
    return f"SELECT {request.param}"
