"""Runs each script in tests/sql/ and compares what psql prints with its file in tests/expected/.

After a deliberate change, run with --accept and read the diff.
"""

import pytest

from support.helpers import assert_matches_file, psql_output
from tools.system import REPOSITORY

TESTS = REPOSITORY / "tests"


@pytest.mark.parametrize("script", sorted(TESTS.glob("sql/*.sql")), ids=lambda path: path.stem)
def test_script(db, script, request):
    assert_matches_file(psql_output(db, script), TESTS / f"expected/{script.stem}.out", request)
