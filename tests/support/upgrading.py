"""What the tests of upgrades share."""

import pytest

from tools import staging

UPDATE = "ALTER EXTENSION snowflake_ext UPDATE"
INSTALLED = "SELECT extversion FROM pg_extension WHERE extname = 'snowflake_ext'"


def from_release(*versions):
    """Marks a test whose `release` and `old_box` are to be these versions only."""
    return pytest.mark.parametrize("release", versions, indirect=True)


def restart_on_this_version(server):
    """Installs the working tree over a release. The server's databases are not yet updated."""
    server.stop()
    server.sandbox.install()
    return server.start()


def recreate_as(session, source, version):
    """Replaces the extension's objects by those of a release, which then run on this library."""
    sandbox = session.server.sandbox
    scripts = staging.staged_directory(sandbox.pg_config, "--sharedir", sandbox.stage) / "extension"
    script = staging.write_install_script(source, scripts)
    try:
        session.run(
            f"DROP EXTENSION snowflake_ext; CREATE EXTENSION snowflake_ext VERSION '{version}'"
        )
    finally:
        script.unlink()
