"""Counters, marks and claims under each way of dumping and restoring."""

import pytest

from support.helpers import HOUR, Session
from support.sample import dump_and_restore
from support.servers import crashed, restarted
from support.upgrading import INSTALLED, UPDATE, from_release, restart_on_this_version

LONG = "long " * 20
LISTING = "SELECT name, segment, counter_next(name) FROM snowflake_counters ORDER BY 1"


@pytest.fixture
def source(any_box):
    """A server of each version in turn, with two counters and a claim."""
    server = any_box.server()
    server.execute(f"""SELECT counter_create('c', 10, 5), counter_create('{LONG}', 20, 7),
                              counter_next('c'), snowflake_claim('s', 1)""")
    return server


def dump(server, *options):
    server.client("pg_dump", "--format=custom", "--file=dump", *options)
    return server.home / "dump"


def restore(server, file, *options):
    server.client("pg_restore", "--dbname=postgres", "--exit-on-error", *options, file)


def updated(source, request):
    """The source itself, brought to this version."""
    if source.sandbox is not request.getfixturevalue("sandbox"):
        restart_on_this_version(source).execute(UPDATE)
    return source


def test_a_counter_at_its_maxvalue_restores(box, server):
    server.execute("SELECT counter_create('c'); ALTER SEQUENCE snowflake_counter.c MAXVALUE 3")
    server.execute("SELECT counter_next('c')")
    dump_and_restore(crashed(server), target := box.blank().start(), "plain")
    Session(target).fails("2200H", "MAXVALUE", "SELECT counter_next('c')")


@from_release("0.1.0")
def test_the_update_warns_of_a_counter_that_is_past_its_maxvalue(old_box):
    server = old_box.server()
    server.execute("SELECT counter_create('c'); ALTER SEQUENCE snowflake_counter.c MAXVALUE 3")
    server.execute("SELECT counter_next('c', 5)")
    session = Session(restart_on_this_version(server))
    session.run(UPDATE)
    assert session.notices == ['counter "c" has reached 5, past its MAXVALUE']
    session.run("ALTER SEQUENCE snowflake_counter.c NO MAXVALUE")
    assert session.value("SELECT counter_next('c')") == 6


def test_the_owner_of_a_database_dumps_others_counters(source, request):
    source.execute("CREATE ROLE alice LOGIN; ALTER DATABASE postgres OWNER TO alice")
    updated(source, request).execute("SELECT counter_create('new'), counter_next('new')")
    text = source.client("pg_dump", "--username=alice")
    assert text.count("setval('snowflake_counter.") == 3
    # Or the next dump, after a restore, would fail.
    assert text.count("TO pg_database_owner") == 3


def test_the_owner_of_a_database_restores_it_whole(box, source):
    seen = source.value("SELECT snowflake_next()")
    target = box.server(clock=True)
    target.execute("CREATE ROLE alice LOGIN; ALTER DATABASE postgres OWNER TO alice")
    restarted(target, clock=-HOUR)
    # A dump of 0.1.0 has a comment on the extension.
    options = ["--no-comments"] * (source.value(INSTALLED) == "0.1.0")
    restore(target, dump(source), "--username=alice", "--no-owner", *options)
    alice = Session(target, user="alice")
    assert alice.rows(LISTING) == [("c", 5, 11), (LONG, 7, 20)]
    assert alice.rows(f"SELECT snowflake_next() > {seen}, snowflake_claim('s', 1)") == [
        (True, False)
    ]


def test_a_dump_of_the_schema_and_then_one_of_the_data(box, source):
    target = box.blank().start()
    restore(target, dump(source, "--schema-only"))
    assert target.execute(f"SELECT counter_current('c'), counter_current('{LONG}')") == [
        (None, None)
    ]
    assert target.value("SELECT count(*) FROM snowflake_counters") == 2
    restore(target, dump(source, "--data-only"))
    assert target.execute(LISTING) == [("c", 5, 11), (LONG, 7, 20)]


@pytest.mark.parametrize(
    "options",
    [
        ["--data-only"],
        ["--clean"],
        ["--clean", "--if-exists", "--single-transaction"],
        ["--clean", "--jobs=2"],
    ],
    ids=" ".join,
)
def test_an_old_dump_over_a_live_database_repeats_no_value(source, options, request):
    file = dump(source)
    source.execute(f"SELECT counter_next('c', 100), counter_next('{LONG}', 100)")
    restore(updated(source, request), file, *options)
    assert restarted(source).execute(LISTING) == [("c", 5, 111), (LONG, 7, 120)]
    assert source.value("SELECT snowflake_claim('s', 1)") is False


def test_a_clean_restore_beside_a_counter_that_the_dump_lacks(source, request):
    file = dump(source)
    updated(source, request).execute("SELECT counter_create('newer'), counter_next('c', 100)")
    with pytest.raises(RuntimeError, match="cannot drop extension"):
        restore(source, file, "--clean", "--single-transaction")
    assert source.execute(LISTING) == [("c", 5, 111), (LONG, 7, 20), ("newer", 1000, 1)]
    # Left to itself, pg_restore goes on after that error.
    with pytest.raises(RuntimeError, match="errors ignored on restore: 1"):
        source.client("pg_restore", "--dbname=postgres", "--clean", file)
    assert source.execute(LISTING) == [("c", 5, 112), (LONG, 7, 21), ("newer", 1000, 2)]


def test_a_restore_with_triggers_disabled_keeps_names_and_segments(box, source):
    target, file = box.blank().start(), dump(source)
    restore(target, file, "--schema-only")
    restore(target, file, "--data-only", "--disable-triggers")
    assert target.execute(LISTING) == [("c", 5, 11), (LONG, 7, 20)]
    assert crashed(target).value("SELECT counter_next('c')") == 16
    target.execute("SELECT counter_create('c', 1, 6), counter_drop(repeat('long ', 20))")
    assert target.execute(LISTING) == [("c", 6, 17)]


def test_without_comments_a_counter_keeps_its_value(box, server):
    server.execute(f"SELECT counter_create('{LONG}', 20, 7), counter_next('{LONG}')")
    restore(target := box.blank().start(), dump(server, "--no-comments"))
    assert target.execute(f"SELECT segment, counter_next('{LONG}') FROM snowflake_counters") == [
        (1000, 21)
    ]
    target.execute(f"SELECT counter_create('{LONG}', 20, 7)")
    assert target.execute(LISTING) == [(LONG, 7, 22)]


@pytest.mark.parametrize("encodings", [("LATIN1", "UTF8"), ("UTF8", "LATIN1")], ids="-".join)
def test_names_survive_a_change_of_encoding(source, encodings, request):
    # In UTF-8, these take twice the bytes: the second just fits, and the third no longer does.
    server, names = source, ["é", "è" * 31, "ê" * 40, "ë" * 70, "à" * 100]
    for database, encoding in zip(("old", "new"), encodings, strict=True):
        server.execute(f"CREATE DATABASE {database} TEMPLATE template0 ENCODING '{encoding}'")
    with Session(server, "old", client_encoding="UTF8") as old:
        old.run("CREATE EXTENSION snowflake_ext")
        for name in names:
            old.run("SELECT counter_create(%s, %s)", name, len(name))
    server.client("pg_dump", "--format=custom", "--file=dump", database="old")
    updated(server, request).client("pg_restore", "--exit-on-error", "--dbname=new", "dump")
    new = Session(server, "new", client_encoding="UTF8")
    for name in names:
        new.run("SELECT counter_create(%s)", name)
    listing = "SELECT name, counter_next(name) FROM snowflake_counters ORDER BY 2"
    assert new.rows(listing) == [(name, len(name)) for name in names]


@pytest.mark.parametrize("schema", ["snowflake_internal", "snowflake_counter"])
def test_a_schema_that_was_made_first_is_taken_over_if_that_is_safe(db, schema):
    db.run(f"DROP EXTENSION snowflake_ext; CREATE SCHEMA {schema}")
    for danger in [f"ALTER SCHEMA {schema} OWNER TO alice", f"CREATE TABLE {schema}.t ()"]:
        db.fails(
            "42P06", "empty and a superuser owns it", f"{danger}; CREATE EXTENSION snowflake_ext"
        )
    db.run(f"GRANT ALL ON SCHEMA {schema} TO alice; CREATE EXTENSION snowflake_ext")
    assert db.value("SELECT counter_create('c'); SELECT counter_next('c')") == 1
    db.another("alice").fails("42501", schema, f"CREATE TABLE {schema}.t ()")
