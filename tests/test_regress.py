"""Runs each script in sql/ and compares what psql prints with its file in expected/.

After a deliberate change, run with --accept and read the diff.
"""

import subprocess
from pathlib import Path

import pytest
from helpers import assert_matches_file

HERE = Path(__file__).parent


@pytest.mark.parametrize("script", sorted(HERE.glob("sql/*.sql")), ids=lambda path: path.stem)
def test_script(db, script, request):
    # Verbose errors show their SQLSTATE, and also a line of source, which we drop.
    psql = [db.server.sandbox.bindir / "psql", "-X", "-a", "-q", "-v", "VERBOSITY=verbose"]
    output = subprocess.run(
        psql,
        input=script.read_text(),
        env=db.server.client_environment(db.database) | {"PGCLIENTENCODING": "UTF8"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=True,
    ).stdout
    lines = [line.rstrip() for line in output.splitlines() if not line.startswith("LOCATION:")]
    assert_matches_file(lines, HERE / f"expected/{script.stem}.out", request)
