"""What a burst of IDs costs, and how many a server can sustain, in one lane and with a range."""

import time
from functools import partial

from tools.bench.measure import NEXTVAL, OURS, Figures, net_ns, seconds, take_turns
from tools.sandbox import Connection

BURST = 500_000
# More than max_lead has room for, even with a range.
FLOOD = "SELECT count(*) FROM (SELECT snowflake_next_many(5000000)) AS s"


def bursts(connections: dict[str, Connection]) -> Figures:
    """The cost of an ID in a burst to that of `nextval`, on each server."""

    def ratio(connection: Connection) -> float:
        # The last burst's lead melts meanwhile.
        time.sleep(0.25)
        return net_ns(connection, OURS, BURST) / net_ns(connection, NEXTVAL, BURST)

    for connection in connections.values():
        connection.execute("CREATE SEQUENCE s")
    return take_turns({name: partial(ratio, each) for name, each in connections.items()}, 31)


def sustained(connections: dict[str, Connection]) -> Figures:
    """IDs a millisecond on each server, once a flood has used up all the lead that it may have."""

    def rate(connection: Connection) -> float:
        connection.execute(f"{FLOOD}; {FLOOD}")
        return 5_000_000 / seconds(connection, FLOOD) / 1000

    return take_turns({name: partial(rate, each) for name, each in connections.items()}, 3)
