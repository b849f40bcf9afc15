"""What the tests of upgrades share."""

import pytest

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
