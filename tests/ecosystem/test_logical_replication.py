"""A publication FOR ALL TABLES includes the extension's own."""

import os

import pytest

from support.helpers import Session
from support.manual import code_blocks
from support.subscribers import PUBLISHER
from support.upgrading import UPDATE, from_release, restart_on_this_version
from tools.system import run, wait_until

SETUP = "CREATE TABLE orders (id bigint PRIMARY KEY DEFAULT snowflake_next())"
USE = "SELECT counter_create('{0}'), snowflake_claim('{0}', 1)"


def subscribe(publisher, subscriber):
    publisher.execute(f"{SETUP}; CREATE PUBLICATION everything FOR ALL TABLES")
    subscriber.execute(SETUP)
    subscriber.execute(
        f"CREATE SUBSCRIPTION s CONNECTION '{publisher.dsn()}' PUBLICATION everything"
    )
    ready = "SELECT bool_and(srsubstate IN ('r', 's')) FROM pg_subscription_rel"
    wait_until(lambda: subscriber.value(ready), "the tables are copied")


def assert_rows_arrive(publisher, subscriber):
    id = publisher.value("INSERT INTO orders DEFAULT VALUES RETURNING id")
    wait_until(lambda: subscriber.execute(f"SELECT 1 FROM orders WHERE id = {id}"), "a row arrives")


def check_both_sides_using_one_name(publisher, subscriber):
    for server in (subscriber, publisher):
        server.execute(USE.format("early"))
    subscribe(publisher, subscriber)
    for server in (subscriber, publisher):
        server.execute(USE.format("d"))
    publisher.execute(USE.format("theirs"))
    publisher.execute("SELECT counter_create('d', 1, 5), counter_drop('early')")
    assert_rows_arrive(publisher, subscriber)
    listing = "SELECT name, segment, counter_next(name) FROM snowflake_counters ORDER BY 1"
    assert subscriber.execute(listing) == [("d", 1000, 1), ("early", 1000, 1)]
    assert subscriber.value("SELECT snowflake_claim('theirs', 1)") is False


def test_counters_and_claims_on_both_sides_halt_nothing(box):
    check_both_sides_using_one_name(box.server(PUBLISHER), box.server())


@from_release("0.1.0")
def test_nor_do_those_of_a_publisher_that_sends_its_registry(box, old_box):
    check_both_sides_using_one_name(old_box.server(PUBLISHER), box.server())


def test_the_publisher_clears_away_only_claims_that_have_expired_here(box):
    subscribe(publisher := box.server(PUBLISHER), subscriber := box.server())
    subscriber.execute("SELECT snowflake_claim('s', 1, '1 day')")
    publisher.execute("SELECT snowflake_claim('s', n, '1 us') FROM generate_series(1, 2) n")
    assert publisher.execute("TABLE snowflake_internal.claims") == []
    assert_rows_arrive(publisher, subscriber)
    assert subscriber.execute("SELECT id FROM snowflake_internal.claims") == [(1,)]


@from_release("0.1.0")
def test_updating_the_publisher_leaves_an_old_subscriber_its_counters(old_box):
    publisher, subscriber = old_box.server(PUBLISHER), old_box.server()
    subscribe(publisher, subscriber)
    publisher.execute("SELECT counter_create('c')")
    assert_rows_arrive(publisher, subscriber)
    subscriber.execute("SELECT counter_create('c')")
    restart_on_this_version(publisher).execute(UPDATE)
    assert_rows_arrive(publisher, subscriber)
    assert subscriber.execute("SELECT name FROM snowflake_counters") == [("c",)]


def cut_over(old, new, home):
    (commands,) = code_blocks("docs/guide/counters.md", "sh")
    path = f"{old.sandbox.bindir}:{os.environ['PATH']}"
    environment = os.environ | {"OLD": old.dsn(), "NEW": new.dsn(), "PATH": path}
    run("sh", "-c", commands, env=environment, cwd=home)


def test_the_manuals_cutover_carries_counters_over(box, tmp_path):
    old, new = box.server(), box.server()
    names = ["it's", "long " * 20, "unused"]
    with Session(old) as session:
        for name in names:
            session.run("SELECT counter_create(%s, 50, 7)", name)
        session.run("SELECT counter_next(name, 10) FROM snowflake_counters WHERE name <> 'unused'")
    cut_over(old, new, tmp_path)
    listing = "SELECT name, segment, counter_next(name) FROM snowflake_counters ORDER BY 1"
    assert new.execute(listing) == list(zip(names, [7] * 3, [60, 60, 50], strict=True))


def test_the_manuals_cutover_fails_if_the_dump_does(box, shared, tmp_path):
    with pytest.raises(RuntimeError, match="pg_dump: error"):
        cut_over(box.blank(), shared, tmp_path)
