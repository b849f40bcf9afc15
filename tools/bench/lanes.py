"""What a burst of IDs costs, and how many a server can sustain, in one lane and with a range."""

import time
from functools import partial

from tools.bench.measure import NEXTVAL, OURS, SETTINGS, net_ns, seconds, take_turns
from tools.bench.render import table
from tools.sandbox import Connection, Sandbox

BURST = 500_000
# More than max_lead has room for, even with a range.
FLOOD = "SELECT count(*) FROM (SELECT snowflake_next_many(5000000)) AS s"


def burst(connection: Connection) -> float:
    """The cost of an ID in a burst to that of `nextval`."""
    # The last burst's lead melts meanwhile.
    time.sleep(0.25)
    return net_ns(connection, OURS, BURST) / net_ns(connection, NEXTVAL, BURST)


def sustained(connection: Connection) -> float:
    """IDs a millisecond, once a flood has used up all the lead that it may have."""
    connection.execute(f"{FLOOD}; {FLOOD}")
    return 5_000_000 / seconds(connection, FLOOD) / 1000


def report(sandbox: Sandbox) -> str:
    servers = [sandbox.server(SETTINGS | {"snowflake_ext.worker_count": n}) for n in (1, 2)]
    with servers[0].connect() as one, servers[1].connect() as two:
        connections = {"One worker ID": one, "A range of two": two}
        for connection in connections.values():
            connection.execute("CREATE SEQUENCE s")
        bursts = take_turns({name: partial(burst, it) for name, it in connections.items()}, 31)
        rates = take_turns({name: partial(sustained, it) for name, it in connections.items()}, 3)
    header = ["The cluster has", "A burst of 500,000, to `nextval`", "IDs a millisecond, sustained"]
    return table(header, [(name, f"{bursts[name]:.2f}", f"{rates[name]:,.0f}") for name in rates])
