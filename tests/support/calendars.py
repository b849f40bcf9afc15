"""What the tests of calendar partitions share."""

import re
import time
from datetime import datetime

from support.helpers import Session

EVENTS = "CREATE TABLE t (id bigint PRIMARY KEY DEFAULT snowflake_next()) PARTITION BY RANGE (id)"


def call(every="1 month", more="", table="t"):
    """A real run."""
    arguments = ", ".join(filter(None, [f"'{table}'", f"'{every}'", more, "dry_run => false"]))
    return f"SELECT snowflake_partition({arguments})"


def month(n, layout="twitter"):
    """The first ID of the month that is `n` months from this one."""
    return f"snowflake_floor(date_trunc('month', now()) + interval '{n} months', '{layout}')"


def add_partition(session, name, start, end, more="", table="t"):
    session.run(
        f"CREATE TABLE {name} PARTITION OF {table} FOR VALUES FROM ({start}) TO ({end}) {more}"
    )


def bounds(session, table="t"):
    """The name of each range partition, with its two bounds as text, in the order of the names."""
    rows = session.rows(
        """SELECT relname, pg_get_expr(relpartbound, 0) FROM pg_inherits JOIN pg_class ON oid = inhrelid
           WHERE inhparent = %s::regclass ORDER BY 1""",
        table,
    )
    return {name: tuple(re.findall(r"\('?(.*?)'?\)", bound)) for name, bound in rows}


def set_time(server, moment):
    """Lets the server's clock run on from a moment, which is given in ISO 8601."""
    server.set_clock(datetime.fromisoformat(moment).timestamp() - time.time())


def session_at(box, moment, settings=None):
    """A session on a new server that starts at that moment."""
    server = box.blank(settings, clock=True)
    set_time(server, moment)
    server.start().execute("CREATE EXTENSION snowflake_ext")
    return Session(server)
