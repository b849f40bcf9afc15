"""The dumps in tests/upgrade/dumps/, of which each release has made one.

They are checked in so that they stay what the release wrote, whatever PostgreSQL the tests run on.
To make them again, as after a change to sample.py or moves/old_moves.py:

    PG=15 PYTHONPATH=.:tests tools/with-postgres --test python tests/support/old_dumps.py
"""

import calendar
import json
import re
import time

from support.moves.old_moves import OWNER, begin_moves
from support.sample import fill
from tools import builds
from tools.releases import EARLIER
from tools.sandbox import Sandbox
from tools.system import REPOSITORY

MADE_AT = calendar.timegm((2026, 1, 1, 0, 0, 0))
"""The server's time when a dump is made. Its marks and claims count from then."""

SEEN = "-- The last values handed out: "

# Comments, and the commands that not every supported PostgreSQL has.
NEEDLESS = r"(?m)^(--.*|\\(un)?restrict .*|SET transaction_timeout .*|)\n"


def path(release):
    return REPOSITORY / f"tests/upgrade/dumps/{release.version}.sql"


def restore(release, server):
    """Loads the release's dump, and returns what `fill` returned when it was made."""
    text = path(release).read_text()
    server.psql(f"{OWNER};\n{text}")
    return json.loads(re.search(f"{SEEN}(.*)", text)[1])


def make(release, sandbox):
    sandbox.install(builds.released(release, sandbox.pg_config, sandbox.major))
    server = sandbox.blank(clock=True)
    server.set_clock(MADE_AT - time.time())
    server.start().execute("CREATE EXTENSION snowflake_ext")
    begin_moves(server, release)
    seen = fill(server)
    dump = re.sub(NEEDLESS, "", server.client("pg_dump"))
    path(release).write_text(
        f"-- Written by tests/support/old_dumps.py, with {release.version} on PostgreSQL {sandbox.major}.\n"
        f"{SEEN}{json.dumps(seen)}\n{dump}"
    )


if __name__ == "__main__":
    with Sandbox() as sandbox:
        for release in EARLIER.values():
            make(release, sandbox)
