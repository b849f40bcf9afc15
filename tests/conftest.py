"""Fixtures. Every test runs on real servers, which are started here."""

import itertools
import re

import pytest

from support.helpers import Session, assert_no_crash, remove_servers
from support.moves.tables import owner_of, plain_tables
from tools import builds
from tools.releases import EARLIER, VERSION
from tools.sandbox import Sandbox, Server

_names = (f"test_{n}" for n in itertools.count())


def pytest_addoption(parser):
    parser.addoption("--preload", action="store_true", help="use shared_preload_libraries")
    parser.addoption("--installed", action="store_true", help="test what PG_CONFIG has installed")
    parser.addoption("--upgrade-from", metavar="PG_CONFIG", help="the old side of pg_upgrade")
    parser.addoption("--accept", action="store_true", help="rewrite the files in expected/")
    parser.addoption("--statements", type=int, default=800, help="for each differential test")
    parser.addoption("--schemas", type=int, default=36, help="for the differential test of moves")
    parser.addoption("--move-seeds", type=int, default=1, help="for each move under load")
    parser.addoption("--portable-ids", type=int, default=200_000, help="to make under faults")
    parser.addoption("--only-skip", metavar="REGEX", help="fail on a skip for any other reason")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that needs the library of a release is slow, since that has to be built first."""
    for item in items:
        box = item.callspec.params.get("any_box") if hasattr(item, "callspec") else None
        if "old_build" in item.fixturenames or box in EARLIER:
            item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    allowed = item.config.getoption("only_skip")
    if report.skipped and allowed and not re.search(allowed, reason := report.longrepr[2]):
        report.outcome, report.longrepr = "failed", f"This skip was not expected. {reason}"
    return report


@pytest.fixture(scope="session")
def sandbox(request):
    with Sandbox(install=not request.config.getoption("installed")) as sandbox:
        if request.config.getoption("preload"):
            sandbox.settings["shared_preload_libraries"] = "snowflake_ext"
        yield sandbox


@pytest.fixture(scope="session")
def shared(sandbox):
    """A server for tests that change neither its settings nor its life."""
    # Autovacuum would take locks and change plans at moments that no test chooses.
    server = sandbox.server({"autovacuum": "off"})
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
def alice(db):
    """A session there of alice, who is no superuser and may create tables."""
    return owner_of(db)


@pytest.fixture
def owner(alice):
    """The same, once she has the tables t and t2 that the tests of moves start from."""
    plain_tables(alice)
    return alice


@pytest.fixture
def box(sandbox, shared):
    """The sandbox, for a test that starts servers of its own. They are removed afterwards."""
    yield sandbox
    remove_servers(sandbox, keep=shared)


@pytest.fixture
def server(box):
    """A server of the test's own, with a clock that can be moved."""
    return box.server(clock=True)


@pytest.fixture
def session(server):
    """A superuser's session on that server."""
    return Session(server)


@pytest.fixture
def without_server_mark(monkeypatch):
    """Each start finds only the databases' marks, as a standby or a restored dump does.

    The server's mark would otherwise hide a fault in those.
    """

    def forgetting(method):
        def wrapper(server):
            (server.data / "snowflake_ext.mark").unlink(missing_ok=True)
            return method(server)

        return wrapper

    for name in ("start", "kill_backend"):
        monkeypatch.setattr(Server, name, forgetting(getattr(Server, name)))


def buildable(version):
    release = EARLIER[version]
    if not builds.is_in_history(release):
        pytest.skip(f"the commit of {version} is not in this tree's history")
    return release


@pytest.fixture(params=EARLIER)
def release(request):
    """Each earlier release in turn, or those that `upgrading.from_release` names."""
    return buildable(request.param)


@pytest.fixture
def old_build(sandbox, release):
    return builds.released(release, sandbox.pg_config, sandbox.major)


@pytest.fixture(scope="session")
def spare_sandbox():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def spare_box(spare_sandbox):
    """A second sandbox, never preloaded, in which a test may replace the extension's files."""
    spare_sandbox.install()
    yield spare_sandbox
    remove_servers(spare_sandbox)


@pytest.fixture
def old_box(spare_box, old_build):
    """The second sandbox, with `release` installed."""
    spare_box.install(old_build)
    return spare_box


@pytest.fixture(params=[*EARLIER, VERSION])
def any_box(box, request):
    """A sandbox with each version in turn, this one included."""
    if request.param == VERSION:
        return box
    build = builds.released(buildable(request.param), box.pg_config, box.major)
    spare_box = request.getfixturevalue("spare_box")
    spare_box.install(build)
    return spare_box


@pytest.fixture(params=["snowflake_next()", "gene_next(7)"])
def next_id(request):
    """A query for a new ID, of each kind in turn."""
    return f"SELECT {request.param}"
