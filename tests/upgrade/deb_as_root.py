"""From each release's .deb to this one's, with dpkg, under servers that are running.

This changes the machine's own PostgreSQL, so pytest doesn't collect it. .ci/run names it, after
"make package".
"""

import shutil

import psycopg
import pytest

from support.helpers import Session, repeating, rises
from support.sample import assert_whole, fill
from support.servers import restarted
from support.upgrading import UPDATE
from tools import builds
from tools.releases import VERSION
from tools.system import run, wait_until

INSERT = "INSERT INTO notes DEFAULT VALUES RETURNING id"
VERSIONS = """SELECT installed_version, default_version
              FROM pg_available_extensions WHERE name = 'snowflake_ext'"""


@pytest.fixture
def package(sandbox, old_build, tmp_path):
    """The name of the package, which is installed as the release's own Makefile builds it."""
    source = shutil.copytree(old_build.source, tmp_path / "release")
    library = source / f"target/pg{sandbox.major}/snowflake_ext.so"
    library.parent.mkdir(parents=True)
    shutil.copy(old_build.library, library)
    run("make", "package", f"PG_CONFIG={sandbox.pg_config}", "CARGO_TARGET_DIR=target", cwd=source)
    run("dpkg", "--install", *source.glob("target/dist/*.deb"))
    name = f"postgresql-{sandbox.major}-snowflake-ext"
    yield name
    run("dpkg", "--purge", name)


def test_the_package_is_upgraded_under_running_servers(sandbox, release, package):
    preloaded = sandbox.server({"shared_preload_libraries": "snowflake_ext"})
    plain = sandbox.server()
    servers = [preloaded, plain]
    seen, old_session, made = [fill(server) for server in servers], Session(plain), ([], [])

    def insert_in_a_new_session():
        made[0].append(preloaded.value(INSERT))

    with repeating(insert_in_a_new_session, lambda: made[1].append(old_session.value(INSERT))):
        wait_until(lambda: all(made), "inserts are running")
        run("dpkg", "--install", *builds.TARGET.glob(f"dist/{package}_{VERSION}-*.deb"))
        first, second = map(len, made)
        wait_until(lambda: len(made[0]) > first + 20 and len(made[1]) > second + 20, "they go on")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="must be restarted"):
        plain.execute(INSERT)

    for server, last, ids in zip(servers, seen, made, strict=True):
        assert restarted(server).execute(VERSIONS) == [(release.version, VERSION)]
        server.execute(UPDATE)
        assert server.execute(VERSIONS) == [(VERSION, VERSION)]
        assert rises([*ids, server.value(INSERT)])
        assert_whole(server, last)
