"""Switchovers and crashes under real Patroni, with the settings in examples/patroni."""

import collections
import time

import psycopg
import pytest
import yaml

from support.helpers import assert_no_crash, repeating
from support.loopback import needs
from support.patroni_cluster import PATIENCE, Cluster
from tools.system import REPOSITORY, wait_until

pytestmark = [pytest.mark.slow, needs("etcd", "patronictl")]

EXAMPLE = REPOSITORY / "examples/patroni/snowflake_ext.yml"
PARAMETERS = yaml.safe_load(EXAMPLE.read_text())["postgresql"]["parameters"]
FIRST, COUNT = PARAMETERS["snowflake_ext.worker_id"], PARAMETERS["snowflake_ext.worker_count"]

# The name of a WAL file starts with its timeline, so we needn't take that from the extension.
INSERT = """INSERT INTO orders SELECT snowflake_next(), gene_next(7) FROM generate_series(1, 20)
            RETURNING plain, gene, left(pg_walfile_name(pg_current_wal_lsn()), 8)"""
# What a client sees of a server that is shutting down or has died.
INTERRUPTIONS = {None, "57P01", "57P02", "57P03"}

Order = collections.namedtuple("Order", "plain gene timeline port")


class Clients:
    """They follow the leader, and keep every ID and warning that they receive."""

    def __init__(self, cluster):
        self.cluster, self.orders, self.warnings = cluster, [], []

    def work(self):
        try:
            with self.cluster.connect(target_session_attrs="primary") as connection:
                connection.add_notice_handler(self._note)
                port = connection.info.port
                for _ in range(100):
                    rows = connection.execute(INSERT).fetchall()
                    self.orders += [Order(*ids, int(line, 16), port) for *ids, line in rows]
                    time.sleep(0.01)
        except psycopg.OperationalError as error:
            if error.sqlstate not in INTERRUPTIONS:
                raise
            time.sleep(0.05)

    def _note(self, notice):
        if notice.sqlstate not in INTERRUPTIONS:
            self.warnings.append(notice.message_primary)


@pytest.fixture
def cluster(sandbox):
    with Cluster(sandbox) as cluster:
        cluster.start()
        yield cluster


def configure(cluster):
    """Applies the example as it says to. Without a margin, only worker IDs keep leaders apart."""
    leader = cluster.settle()
    cluster.patronictl("edit-config", "--apply", EXAMPLE)
    cluster.patronictl("edit-config", "--pg", "snowflake_ext.failover_margin=0")
    margin = "SELECT current_setting('snowflake_ext.failover_margin', true)"
    wait_until(
        lambda: all(member.execute(margin) == [("0",)] for member in cluster.members),
        "all members have the settings",
        PATIENCE,
    )
    if cluster.sandbox.major >= 17:
        for member in cluster.members:
            with pytest.raises(psycopg.Error, match="ALTER SYSTEM is not allowed"):
                member.execute("ALTER SYSTEM SET snowflake_ext.worker_id = 9")
    leader.execute(
        "CREATE EXTENSION snowflake_ext; CREATE TABLE orders (plain bigint, gene bigint)"
    )


def worker_on(timeline):
    return FIRST + (timeline - 1) % COUNT


def assert_healthy(cluster, leader, timeline):
    ((lsn,),) = leader.execute("SELECT pg_current_wal_flush_lsn()")
    replayed = f"SELECT NOT pg_is_in_recovery() OR pg_last_wal_replay_lsn() >= '{lsn}'"
    for member in (member for member in cluster.members if member.patroni):
        wait_until(lambda m=member: m.execute(replayed) == [(True,)], "it has caught up", PATIENCE)
        metrics = dict(member.execute("TABLE snowflake_metrics"))
        found = [metrics[name] for name in ("healthy", "copied", "in_recovery", "worker_id")]
        assert found == [1, 0, member is not leader, worker_on(timeline)], member.name


@pytest.mark.once
def test_switchovers_and_crashes_under_load(cluster):
    configure(cluster)
    clients = Clients(cluster)

    def wait_for_ids():
        enough = len(clients.orders) + 2000
        wait_until(lambda: len(clients.orders) > enough or not alive(), "IDs come", PATIENCE)

    def serve(event):
        """Returns the leader and its timeline, once it has given the clients some more IDs."""
        leader = cluster.settle()
        wait_for_ids()
        timeline = leader.status()["timeline"]
        print(f"After {event}, {leader.name} leads on timeline {timeline}.")
        made = [order for order in clients.orders if order.timeline == timeline]
        assert {order.plain >> 12 & 1023 for order in made} == {worker_on(timeline)}
        assert_healthy(cluster, leader, timeline)
        return leader, timeline

    def a_standby():
        return next(member for member in cluster.members if member is not leader)

    def switch_to(successor):
        cluster.patronictl("switchover", "--leader", leader.name, "--candidate", successor.name)
        new_leader, new_timeline = serve("a switchover")
        assert new_leader is successor
        assert worker_on(new_timeline) != worker_on(timeline)
        return new_leader, new_timeline

    with repeating(*[clients.work] * 3) as alive:
        leader, timeline = serve("the start")
        leader, timeline = switch_to(a_standby())

        cluster.patronictl("restart", "test", leader.name)
        leader, timeline = serve("a restart")

        leader.kill(patroni=False)
        leader, timeline = serve("the death of PostgreSQL alone")

        leader.kill()
        leader.start()
        leader, timeline = serve("the death and quick return of the leader")

        # This time the leader dies with WAL that the standbys never get, and has to be rewound.
        dead, before = leader, timeline
        dead.cut_off_standbys()
        wait_for_ids()
        dead.kill()
        leader, timeline = serve("the death of the leader")
        assert timeline > before
        dead.start()
        leader, timeline = serve("its return")
        assert "pg_rewind exit code=0" in dead.log()
        leader, timeline = switch_to(dead)

        # A member that is rebuilt has a new data directory, which must not be taken for a copy.
        rebuilt = a_standby()
        cluster.patronictl("reinit", "test", rebuilt.name, "--wait")
        serve("the rebuilding of a standby")
        leader, timeline = switch_to(rebuilt)

    lost = {order.plain for order in clients.orders}
    lost -= {plain for (plain,) in leader.execute("SELECT plain FROM orders")}
    assert lost
    orders = clients.orders
    assert len({order.plain for order in orders}) == len(orders)
    assert len({order.gene for order in orders}) == len(orders)
    timelines = {order.timeline for order in orders}
    assert {(o.timeline, o.plain >> 12 & 1023, o.gene >> 6 & 15) for o in orders} == {
        (timeline, worker_on(timeline), worker_on(timeline)) for timeline in timelines
    }
    assert len({(order.timeline, order.port) for order in orders}) == len(timelines) > COUNT
    assert clients.warnings == []
    for member in cluster.members:
        assert_no_crash(member)
    print(f"The clients received {len(orders)} IDs of each kind, and {len(lost)} rows were lost.")


@pytest.mark.once
def test_a_manual_failover_to_a_standby_that_missed_a_timeline(cluster):
    """Patroni allows it while there is no leader, so the manual gives the cluster new worker IDs."""
    configure(cluster)
    first = cluster.settle()
    second, behind = (member for member in cluster.members if member is not first)
    status = "SELECT worker_id FROM snowflake_status"
    installed = "SELECT 1 FROM pg_class WHERE relname = 'orders'"
    wait_until(lambda: behind.execute(installed), "the standby has the extension", PATIENCE)
    behind.stop()
    cluster.patronictl("switchover", "--leader", first.name, "--candidate", second.name)
    wait_until(lambda: second.status("/primary"), "the switchover", PATIENCE)
    wait_until(lambda: second.status("/history"), "etcd has the timeline", PATIENCE)
    assert second.execute(status) == [(worker_on(2),)]
    first.stop()
    second.stop()

    behind.start()
    wait_until(
        lambda: "is behind last known cluster timeline" in behind.log(), "it declines", PATIENCE
    )
    cluster.patronictl("edit-config", "--pg", f"snowflake_ext.worker_id={FIRST + COUNT}")
    wait_until(lambda: behind.execute(status) == [(FIRST + COUNT,)], "the reload", PATIENCE)
    cluster.patronictl("failover", "--candidate", behind.name)
    wait_until(lambda: behind.status("/primary"), "the failover", PATIENCE)
    plain, _, timeline = behind.execute(INSERT)[0]
    assert int(timeline, 16) == 2
    assert plain >> 12 & 1023 == worker_on(2) + COUNT
