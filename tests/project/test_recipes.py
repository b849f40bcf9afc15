"""The manual's recipes where its examples don't go: beside other sessions, on other servers, and with no rows."""

import re

import psycopg
import pytest

from support.helpers import Session, add_database, gene_table, held_up, link, settings
from support.manual import code_blocks
from support.servers import standby_of
from tools.system import wait_until

HORIZON = "docs/guide/horizon.md"


def recipe(page, word):
    (block,) = [block for block in code_blocks(page, "sql") if word in block]
    return block


def statements(block):
    return [part for part in re.sub(r"--.*", "", block).split(";") if part.strip()]


@pytest.mark.slow
@pytest.mark.parametrize("last_event", ["a switch of WAL", "an open writer", "a late flush"])
def test_reading_from_a_standby_of_a_quiet_primary(box, last_event):
    primary = box.server({"wal_writer_delay": "200ms", "autovacuum": "off"})
    reader, writer, standby = Session(primary), Session(primary), Session(standby_of(primary))
    reader.run(code_blocks(HORIZON, "sql")[0])
    standby.server.catch_up_with(primary)
    standby.run("SELECT pg_wal_replay_pause()")
    is_paused = "SELECT pg_get_wal_replay_pause_state() = 'paused'"
    wait_until(lambda: standby.value(is_paused), "replay has paused")
    insert = "INSERT INTO events (what) VALUES ('{}')".format
    for statement in {
        "a switch of WAL": [insert("sent"), "SELECT pg_switch_wal()"],
        "an open writer": [insert("sent"), "BEGIN", insert("open")],
        "a late flush": ["SET synchronous_commit = off", insert("sent")],
    }[last_event]:
        writer.run(statement)

    ((horizon, marker),) = reader.rows(recipe(HORIZON, "AS horizon").replace("\\gset", ""))
    block = recipe(HORIZON, ":horizon").replace(":horizon", str(horizon))
    has_arrived, poll = statements(block.replace(":'marker'", f"'{marker}'"))
    assert not standby.value(has_arrived)
    standby.run("SELECT pg_wal_replay_resume()")
    wait_until(lambda: standby.value(has_arrived), "the standby has the marker")
    assert standby.column(poll) == ["placed", "paid", "sent"]


@pytest.mark.parametrize("child", ["INSERT INTO reviews VALUES ('tea')", "FOR KEY SHARE"])
def test_a_new_version_does_not_wait_for_a_new_child(db, child):
    db.server.psql(recipe(HORIZON, "next_version"), database=db.database)
    db.run("CREATE TABLE reviews (sku text REFERENCES products)")
    first, second = db.another(), db.another()
    for session in (first, second):
        session.run("BEGIN")
        session.run(child if "INSERT" in child else f"SELECT FROM products {child}")
    update = "UPDATE products SET price = price + 1 WHERE sku = 'tea' RETURNING version"
    earlier = first.value(f"SET LOCAL lock_timeout = '1s'; {update}")
    assert held_up(second.value, update, by=first) > earlier


def test_following_versions_from_an_empty_table(db):
    script = re.sub(r"INSERT INTO products .*", "", recipe(HORIZON, "next_version"))
    assert "(0 rows)" in db.server.psql(script, database=db.database)


@pytest.mark.slow
@pytest.mark.once
def test_the_shop_changes_before_it_has_an_order(db):
    shop, *steps = code_blocks("docs/guide/moves.md", "sql")
    script = re.sub(r"INSERT INTO .*", "", "".join([shop, *steps[:3]])) + "".join(steps[3:])
    db.server.psql(script, database=db.database)
    assert db.column("SELECT tableoid::regclass::text FROM orders") == ["orders_new_14"]


def test_copying_twice_in_one_session(db):
    block = recipe("docs/guide/clients.md", "incoming")
    load = block[block.index("\n\n") : block.index("SELECT array_agg")]
    db.server.psql(block + load, database=db.database)
    assert db.column("SELECT user_id FROM purchases ORDER BY 1") == [42, 42, 43, 43]


def test_a_standby_that_is_older_than_the_set_up(box):
    primary = box.blank(settings(worker_id=None)).start()
    standby = standby_of(primary)
    primary.psql(code_blocks("README.md", "sql")[0])
    standby.catch_up_with(primary)
    problem = "SELECT problem_if_promoted FROM snowflake_status"
    assert "worker ID is not set" in standby.value(problem)

    standby.psql(recipe("docs/operate/high-availability.md", "ALTER SYSTEM"))
    wait_until(lambda: standby.value(problem) is None, "the standby is ready")
    standby.promote()
    insert = "INSERT INTO orders DEFAULT VALUES RETURNING (snowflake_parse(id)).worker_id"
    assert standby.value(insert) == 1


@pytest.mark.once
def test_what_dropping_the_extension_takes_along(db):
    gene_table(db, "orders", "order_id", 2)
    db.run("""
        CREATE TABLE notes (id bigint DEFAULT snowflake_next() CHECK (gene_matches(id, 1) IS NOT NULL));
        CREATE INDEX ON notes (snowflake_time(id, 'twitter'));
        INSERT INTO notes DEFAULT VALUES;
        SELECT counter_create('invoice')""")
    db.fails("2BP01", "table orders", "DROP EXTENSION snowflake_ext")
    db.run("DROP EXTENSION snowflake_ext CASCADE")
    left = "SELECT relname, relchecks FROM pg_class WHERE relname ~ '^(orders|notes|invoice)'"
    assert db.rows(left) == [("notes", 0)]
    assert db.rows("TABLE pg_attrdef") == []
    assert db.value("SELECT count(*) FROM notes") == 1


@pytest.mark.once
def test_a_commit_on_two_foreign_servers_can_stop_halfway(box):
    coordinator = Session(server := box.server())
    for name in ("east", "west"):
        add_database(server, name)
        link(coordinator, name, server, name)
        server.execute("CREATE TABLE t (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)", name)
        coordinator.run(
            f"CREATE FOREIGN TABLE {name} (n int) SERVER {name} OPTIONS (table_name 't')"
        )
    # Whichever commits first, in one of these the other then fails.
    for good, bad in [("east", "west"), ("west", "east")]:
        with pytest.raises(psycopg.errors.UniqueViolation):
            coordinator.run(f"INSERT INTO {good} VALUES (1); INSERT INTO {bad} VALUES (2), (2)")
    assert coordinator.column("TABLE east UNION ALL TABLE west") == [1]
