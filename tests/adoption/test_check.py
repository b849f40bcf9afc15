"""snowflake_adopt_check() has all at once what stops the procedures, and what they warn of."""

import re

import pytest

from support.helpers import Session, settings, skip_without_module
from support.manual import code_blocks
from support.moves.tables import id_type, schema

USERS = """CREATE TABLE users (id serial PRIMARY KEY);
           CREATE TABLE posts (n int PRIMARY KEY, author int REFERENCES users)"""
CHECK = "SELECT severity, object FROM snowflake_adopt_check('users', 'id') WHERE problem !~ 'lastval|other session'"
ADOPTIONS = [
    "SELECT snowflake_adopt('users', 'id', false)",
    "CALL snowflake_adopt_online('users', 'id')",
]
WIDEN = "CALL snowflake_widen('users', 'id')"


def function(argument, body):
    return f"CREATE FUNCTION f({argument}) RETURNS void LANGUAGE sql AS '{body}'"


def trigger(body, argument=""):
    return f"""CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NEW; END $$;
               CREATE TRIGGER g BEFORE INSERT ON posts FOR EACH ROW EXECUTE FUNCTION f({argument})"""


TALLY = "CREATE FUNCTION tally(text, integer) RETURNS int RETURN 1;"
SETTING = "current_setting('app.id')"
ON_POSTS = "policy p on table public.posts"
OVERFLOWS = {
    "ALTER TABLE users ADD twice int GENERATED ALWAYS AS (id * 2) STORED": "public.users.twice",
    f"CREATE POLICY p ON users USING (id = {SETTING}::int)": "policy p on table public.users",
    f"CREATE POLICY p ON posts USING (NULLIF({SETTING}, '')::int = author)": ON_POSTS,
    "CREATE FUNCTION me() RETURNS int RETURN 1; CREATE POLICY p ON posts USING (author = (SELECT me()))": ON_POSTS,
    f"ALTER TABLE posts ALTER author SET DEFAULT {SETTING}::int":
        "default value for column author of table public.posts",
}  # fmt: skip


@pytest.mark.slow
@pytest.mark.once
@pytest.mark.parametrize("setup", OVERFLOWS)
def test_what_a_large_id_would_overflow_stops_both_adoptions_but_no_widening(db, setup):
    db.run(f"{USERS}; {setup}")
    for _ in "narrow", "wide":
        assert db.rows(CHECK) == [("error", OVERFLOWS[setup])]
        db.fails("22003", "would overflow", ADOPTIONS[1])
        db.run(WIDEN)
    db.fails("22003", "would overflow", ADOPTIONS[0])


def test_a_constant_default_is_warned_of_unless_the_column_is_a_key(db):
    db.run("CREATE TABLE users (id int DEFAULT 1)")
    assert db.rows(CHECK) == [("warning", "public.users.id")]
    db.run("ALTER TABLE users ADD UNIQUE (id)")
    assert db.rows(CHECK) == []


def test_a_function_that_reads_a_new_id_as_an_integer(db):
    insert = "INSERT INTO public.users DEFAULT VALUES RETURNING"
    db.run(USERS)
    for head, body, is_warned in [
        ("() RETURNS int LANGUAGE sql", f"{insert} id", True),
        ("() RETURNS bigint LANGUAGE sql", f"{insert} id", False),
        ("() RETURNS int LANGUAGE sql", f"{insert} id % 10", False),
        ("(OUT r int) LANGUAGE plpgsql", f"BEGIN {insert} users.id INTO STRICT r; END", True),
        ("() RETURNS void LANGUAGE plpgsql", f"DECLARE r int; BEGIN {insert} id INTO r; END", True),
        ("() RETURNS int LANGUAGE plpgsql", f"DECLARE r int8; BEGIN {insert} id INTO r; RETURN r; END", True),
        ("() RETURNS int LANGUAGE plpgsql", f"DECLARE r int8; BEGIN {insert} id INTO r; RETURN 1; END", False),
    ]:  # fmt: skip
        db.run(f"DROP FUNCTION IF EXISTS f; CREATE FUNCTION f{head} AS $$ {body} $$")
        assert db.rows(CHECK) == [("warning", "public.f()")] * is_warned, body


def test_an_array_of_the_column_counts_too(db):
    db.run(f"""{USERS}; CREATE FUNCTION tally(int[]) RETURNS int RETURN 1;
               {trigger("PERFORM tally(ARRAY[OLD.author, NEW.author])")}""")
    assert db.rows(CHECK) == [("error", "trigger g on table public.posts")]


def test_a_call_that_a_wide_column_would_break_stops_them_all(db):
    body = "IF NEW.n > 0 THEN PERFORM tally(lower(TG_TABLE_NAME), NEW.author); END IF"
    db.run(f"{USERS}; {TALLY} {trigger(body)}")
    assert db.rows(CHECK) == [("error", "trigger g on table public.posts")]
    for call in *ADOPTIONS, WIDEN:
        db.fails("42883", r"public.tally\(text,integer\)", call)
    db.run("CREATE FUNCTION tally(text, bigint) RETURNS int RETURN 1")
    db.run(WIDEN)
    db.run("INSERT INTO posts VALUES (1)")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setup", "object"),
    [
        ("CREATE TABLE outbox (aggregate_id int)", "public.outbox.aggregate_id"),
        ("CREATE TABLE reports (reportable_id int, reportable_type text)", "public.reports.reportable_id"),
        ("CREATE TABLE prefs (muted_user_ids int[])", "public.prefs.muted_user_ids"),
        (function("who users.id%TYPE", "DELETE FROM users WHERE id = who"), "public.f(integer)"),
        (function("users.id%TYPE", "INSERT INTO posts VALUES (1, $1)"), "public.f(integer)"),
        ("CREATE FUNCTION f(p_user_id users.id%TYPE) RETURNS int RETURN 1", "public.f(integer)"),
        ("CREATE VIEW mine AS SELECT n FROM posts WHERE author = current_setting('app.id')::int", "view public.mine"),
        ("ALTER TABLE posts ADD total int GENERATED ALWAYS AS (author + n) STORED", "public.posts.total"),
        ("CREATE TABLE pending (users int)", "public.pending.users"),
        ("CREATE FUNCTION f(user_ids int[]) RETURNS int RETURN 1", "public.f(integer[])"),
        (function("text", "SELECT user_id::int FROM btrim($1) AS user_id"), "public.f(text)"),
        ("CREATE FUNCTION f() RETURNS SETOF int LANGUAGE plpgsql AS 'BEGIN RETURN QUERY SELECT id FROM users; END'",
         "public.f()"),
        (trigger("DECLARE entity_id int; BEGIN NULL; END", "'author'"), "trigger g on table public.posts"),
        (TALLY + trigger("IF TG_TABLE_NAME = 'other' THEN PERFORM tally('', NEW.author); END IF"),
         "trigger g on table public.posts"),
        # These are all well.
        (function("k int", "SELECT FROM users u JOIN (SELECT 1 AS id) o ON o.id = k"), None),
        ("ALTER TABLE users ADD shard int GENERATED ALWAYS AS (id % 16) STORED", None),
        (f"CREATE POLICY p ON posts USING (author = {SETTING}::bigint AND n = {SETTING}::int)", None),
        (function("k int", "DELETE FROM posts WHERE n = k"), None),
        ("ALTER TABLE posts ADD a int, ADD b int, ADD CHECK (num_nonnulls(author, a) = 1 AND b IS NOT NULL)", None),
        ("CREATE TABLE scores (score int, poster int REFERENCES users PRIMARY KEY);"
         + trigger("INSERT INTO scores (score, poster) VALUES (coalesce(1, 2), NEW.author)"), None),
        (TALLY + trigger("PERFORM tally(NEW.author::text, NEW.n)"), None),
    ],
)  # fmt: skip
def test_what_may_break_is_a_warning(db, setup, object):
    db.run(f"{USERS}; {setup}")
    assert db.rows(CHECK) == [("warning", object)] * bool(object)


def test_all_obstacles_come_at_once_and_the_check_changes_and_blocks_nothing(db, alice):
    alice.run(f"""{USERS}; CREATE VIEW a AS SELECT repeat('x', id) FROM users; CREATE TABLE b (whole posts);
                  ALTER TABLE posts ADD CONSTRAINT c CHECK (left('x', author) <> '')""")
    db.run("CREATE VIEW d AS TABLE posts")
    before = schema(db)
    db.run("BEGIN; INSERT INTO users DEFAULT VALUES; INSERT INTO posts VALUES (1)")
    alice.run("BEGIN; SET LOCAL lock_timeout = '1s'")
    errors = [object for severity, object in alice.rows(CHECK) if severity == "error"]
    assert errors == [
        "column whole of table public.b",
        "constraint c on table public.posts",
        "view public.a",
        "view public.d",
    ]
    held = (
        f"""SELECT DISTINCT mode FROM pg_locks WHERE pid = {alice.pid} AND locktype = 'relation'"""
    )
    assert db.column(held) == ["AccessShareLock"]
    alice.run("COMMIT")
    db.run("ROLLBACK")
    detail = alice.fails("0A000", "cannot move", WIDEN).diag.message_detail
    assert [object for object in errors if object not in detail] == []
    assert schema(db) == before


def test_a_state_between_two_tables_moves_is_tried_too(db):
    db.run(f"""{USERS}; CREATE VIEW v AS WITH RECURSIVE r (k) AS (
                   SELECT id FROM users UNION SELECT author FROM posts, r WHERE n = k) TABLE r""")
    assert db.rows(CHECK) == [("error", "view public.v")]


def test_the_open_sessions_are_counted_while_a_column_is_narrow(db):
    db.run(USERS)
    sessions = (
        "SELECT problem FROM snowflake_adopt_check('users', 'id') WHERE problem ~ 'other session'"
    )
    with db.another(), db.another("bob"):
        assert db.value(sessions).startswith("2 other sessions are open")
        db.run(WIDEN)
        assert db.rows(sessions) == []


def test_what_it_cannot_try_it_says(db):
    db.run(USERS)
    db.run("BEGIN READ ONLY")
    assert db.rows(CHECK) == [("warning", "public.users")]
    db.run("ROLLBACK")
    assert ("error", "public.users") in db.another("bob").rows(CHECK)
    db.fails("22004", "must not be null", "SELECT snowflake_adopt_check('users', NULL)")
    db.fails("42703", "does not exist", "SELECT snowflake_adopt_check('users', 'nope')")


@pytest.mark.once
def test_the_manuals_rehearsal_finds_a_call_that_no_guess_does(box):
    skip_without_module(box, "plpgsql_check")
    db = Session(box.server())
    db.run(f"""{USERS.replace("users", "customers")}; {TALLY} {trigger("PERFORM tally('', NEW.author + 0)")};
               CREATE FUNCTION other() RETURNS int LANGUAGE plpgsql
                   AS $$ BEGIN RETURN (SELECT tally('', id) FROM customers); END $$""")
    (rehearsal,) = code_blocks("docs/guide/adoption.md", "postgresql")
    found = db.server.psql(rehearsal, "--no-align", "--tuples-only")
    assert sorted(re.findall(r"(?m)^(\w+)\(\)\|.*tally", found)) == ["f", "other"]


@pytest.mark.once
def test_a_server_that_cannot_make_ids_widens_but_adopts_nothing(box):
    db = Session(box.server(settings(worker_id=None)))
    db.run(USERS)
    assert db.rows(CHECK) == [("error", "server")]
    db.fails("55000", "cannot make IDs.*worker_id", ADOPTIONS[1])
    assert id_type(db, "users") == "integer"
    db.run(WIDEN)
    assert id_type(db, "users") == "bigint"
