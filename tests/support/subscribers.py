"""Logical replication between the tests' servers."""

import pytest

from support.helpers import Session
from tools.system import wait_until

PUBLISHER = {
    "wal_level": "logical",
    "wal_writer_delay": "10ms",
    "wal_retrieve_retry_interval": "100ms",
}


def skip_if_decoding_asserts(publisher):
    """For a test that decodes a move's transactions.

    A server with assertions can stop when it decodes a transaction that has rolled DDL back to a
    savepoint and then run more, as a rehearsal does. It takes no extension, only a vacuum of the
    catalogs in between: ReorderBufferBuildTupleCidHash() expects no row's place to be reused.
    """
    if publisher.value("SHOW debug_assertions") == "on":
        pytest.skip("PostgreSQL's own assertion fails when it decodes DDL that was rolled back")


def subscribe(subscriber, publisher, options=""):
    """Subscribes to the publication p, and waits for the first copy."""
    subscriber.execute(
        f"CREATE SUBSCRIPTION s CONNECTION '{publisher.dsn()}' PUBLICATION p {options}"
    )
    ready = "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel"
    # The last step of a table's copy waits for something to be sent.
    nudge = "SELECT pg_logical_emit_message(true, 'test', '')"
    wait_until(
        lambda: publisher.execute(nudge) and subscriber.value(ready), "the tables are copied"
    )


def assert_in_step(publisher, subscriber, *tables):
    """The subscriber comes to have the same rows, and has met no error in applying them."""
    with Session(publisher) as there, Session(subscriber) as here:
        for table in tables:
            query = f"SELECT x::text FROM {table} AS x ORDER BY 1"
            wait_until(
                lambda query=query: there.rows(query) == here.rows(query), f"{table} has arrived"
            )
    assert "processing remote data" not in subscriber.log()
