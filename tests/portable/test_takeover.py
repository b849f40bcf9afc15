"""CREATE EXTENSION takes the place of the portable edition."""

import re

import pytest

from support.helpers import held_up, seconds_ahead, settings
from support.portable import SCRIPT, hosted

CREATE = "CREATE EXTENSION snowflake_ext"
OBJECTS = """
    SELECT oid::regprocedure::text, proowner::regrole::text, pg_get_functiondef(oid), obj_description(oid),
           EXISTS (SELECT FROM pg_depend WHERE objid = oid AND deptype = 'e')
    FROM pg_proc WHERE pronamespace = 'public'::regnamespace
    UNION ALL
    SELECT relname, relowner::regrole::text, NULL, NULL, NULL FROM pg_class WHERE relnamespace = 'public'::regnamespace
    ORDER BY 1
"""


def test_what_it_leaves_is_a_fresh_extension_and_none_of_it_ran(db, host):
    host.run("SELECT snowflake_configure(1)")
    host.run("SELECT snowflake_next(), gene_next(1)")
    functions = """SELECT pg_get_functiondef(oid) FROM pg_proc
                   WHERE pronamespace = 'public'::regnamespace AND proname <> 'snowflake__settings'"""
    for definition in host.column(functions):
        head = re.split(r"\n LANGUAGE", definition)[0]
        host.run(f"{head} LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN RAISE 'trap'; END $$")
    host.run("""CREATE OR REPLACE FUNCTION snowflake__settings() RETURNS jsonb
                RETURN '{"layout": "twitter", "worker_id": 1, "gene_worker_bits": 4}'::jsonb
                       || to_jsonb(gene_shard(1))""")
    superuser = host.another()
    superuser.run(CREATE)
    assert superuser.rows(OBJECTS) == db.rows(OBJECTS)
    host.fails("42501", "must be owner", "ALTER FUNCTION snowflake_next() STABLE")


def test_a_function_of_the_user_stays_whatever_its_name(host):
    host.run("CREATE FUNCTION snowflake__mine() RETURNS int RETURN 7")
    assert host.another().value(f"{CREATE}; SELECT snowflake__mine()") == 7


def test_ids_go_on_above_those_of_a_transaction_in_progress(box, next_id):
    host = hosted(box.blank(clock=True).start())
    host.run("SELECT snowflake_configure(1)")
    host.server.set_clock(600)
    last = host.value(f"BEGIN; {next_id}")
    host.server.set_clock(0)
    held_up(host.another().run, CREATE, by=host)
    assert host.value(next_id) > last
    assert seconds_ahead(last) > 500


def test_who_may_call_a_function_stays_and_is_dumped(host):
    host.run(
        "REVOKE ALL ON FUNCTION gene_next FROM PUBLIC; GRANT ALL ON FUNCTION gene_next TO alice"
    )
    superuser = host.another()
    superuser.run(CREATE)
    allowed = """SELECT rolname FROM pg_roles WHERE rolname IN ('alice', 'bob', 'host')
                 AND has_function_privilege(oid, 'gene_next(bigint)', 'EXECUTE') ORDER BY 1"""
    assert superuser.column(allowed) == ["alice", "host"]
    dump = host.server.client("pg_dump", database=host.database)
    superuser.run("DROP EXTENSION snowflake_ext")
    host.server.psql(dump, database=host.database)
    assert superuser.column(allowed) == ["alice", "host"]


@pytest.mark.parametrize(
    ("arguments", "server", "setting"),
    [("1, 'js'", {}, "layout"), ("1, 'twitter', 2", {}, "gene_worker_bits"), ("1", {"worker_id": None}, "worker_id")],
)  # fmt: skip
def test_other_settings_are_refused_with_the_way_on(box, arguments, server, setting):
    host = hosted(box.blank(settings(**server)).start())
    host.run(f"SELECT snowflake_configure({arguments})")
    first = host.rows("SELECT snowflake_next(), gene_next(1)")[0]
    superuser = host.another()
    hint = superuser.fails("55000", f"does not match.* in its {setting}", CREATE).diag.message_hint
    assert host.rows("SELECT snowflake_next(), gene_next(1)")[0] > first
    for statement in hint.removeprefix("If none has, run ").split(";"):
        superuser.run(statement)
    host.server.reload({})
    host.another().run(CREATE)
    assert host.another().value("SELECT snowflake_next()") > first[0]


def test_ids_too_far_ahead_for_the_extension_are_refused(db, host):
    host.run(
        "SELECT snowflake_configure(1); SELECT setval('snowflake__plain_tickets', 1::bigint << 60)"
    )
    host.another().fails("55000", "could not go on", CREATE)
    assert abs(seconds_ahead(db.value("SELECT snowflake_next()"))) < 600


def test_one_in_another_schema_stays(host):
    superuser = host.another()
    superuser.run(f"CREATE SCHEMA s; {CREATE} SCHEMA s")
    assert superuser.notices == ["schema public keeps its portable edition"]
    assert (
        host.value(f"{SCRIPT} SELECT snowflake_configure(2); SELECT gene_shard(gene_next(3))") == 3
    )


def test_counters_are_taken_back_only_from_the_owner_of_the_database(host):
    superuser = host.another()
    superuser.run("""CREATE SCHEMA snowflake_counter AUTHORIZATION bob;
                     CREATE SEQUENCE snowflake_counter.c START 7; CREATE TABLE snowflake_counter.t ()""")
    superuser.fails("42P06", "change its owner", CREATE)
    superuser.run("ALTER SCHEMA snowflake_counter OWNER TO host")
    superuser.fails("42P06", "only counters", CREATE)
    superuser.run(
        f"DROP TABLE snowflake_counter.t; GRANT ALL ON SCHEMA snowflake_counter TO bob; {CREATE}"
    )
    assert superuser.value("SELECT counter_next('c')") == 7
    assert not superuser.value("SELECT has_schema_privilege('bob', 'snowflake_counter', 'CREATE')")
