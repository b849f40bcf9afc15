"""snowflake_check() on narrow columns, gene tables and range partitions."""

import pytest

from support.checking import assert_finds, assert_well
from support.helpers import Session, gene_table, settings

USERS = "CREATE TABLE users (id bigint PRIMARY KEY DEFAULT snowflake_next())"
MATCHES = "gene_matches(id, u)"
BY_ID, BY_KEY = "id gene_id_ops", "u gene_key_ops"
NOT_NULL = "id bigint NOT NULL, u bigint NOT NULL"


def test_a_narrow_column_with_a_foreign_key(db):
    db.run(f"""
        {USERS}; CREATE DOMAIN d1 AS smallint; CREATE DOMAIN d2 AS d1;
        CREATE TABLE a (user_id integer REFERENCES users, n int) PARTITION BY LIST (n);
        CREATE TABLE a_1 PARTITION OF a DEFAULT;
        CREATE TABLE wide (n integer, id bigint REFERENCES users, PRIMARY KEY (n, id));
        CREATE TABLE b (owner d2, n integer, FOREIGN KEY (owner, n) REFERENCES wide (id, n))""")
    refers = "refers to the IDs of public.users.id"
    assert_finds(db, ("error", "public.a.user_id", refers), ("error", "public.b.owner", refers))
    db.run("ALTER TABLE a ALTER user_id TYPE bigint; ALTER TABLE b ALTER owner TYPE bigint")
    assert_well(db)


def test_a_parents_gene_id_that_is_taken_for_a_key(db):
    db.run(f"""
        {USERS};
        CREATE TABLE orders (id bigint PRIMARY KEY, u bigint NOT NULL REFERENCES users, CHECK ({MATCHES}))
        PARTITION BY HASH ({BY_ID});
        CREATE TABLE items (id bigint NOT NULL, u bigint NOT NULL REFERENCES orders, CONSTRAINT c CHECK ({MATCHES}))
        PARTITION BY HASH ({BY_ID});
        CREATE TABLE notes (id bigint REFERENCES orders, u bigint, CHECK ({MATCHES}), CHECK (id > u));
        SELECT gene_partition('orders', 2), gene_partition('items', 2)""")
    assert_finds(db, ("warning", "public.items.u", "gene IDs of public.orders"))
    db.run("ALTER TABLE items DROP CONSTRAINT c, ADD CHECK (gene_matches(id, gene_shard(u)))")
    assert_well(db)


def test_a_narrow_column_that_defaults_to_ids(db):
    db.run("""
        CREATE DOMAIN small AS smallint DEFAULT gene_next(1);
        CREATE TABLE t (t_id integer DEFAULT snowflake_next(), b small,
                        part integer DEFAULT snowflake_next() % 1000,
                        code text DEFAULT snowflake_encode(snowflake_next()));
        CREATE TABLE child () INHERITS (t)""")
    assert_finds(db, ("error", "public.t.b", "given IDs"), ("error", "public.t.t_id", "given IDs"))
    db.run("ALTER TABLE t ALTER t_id TYPE bigint, ALTER b TYPE bigint")
    assert_well(db)


@pytest.mark.parametrize(
    "remedy",
    [
        'ALTER "Owner_UserId" TYPE bigint',
        'RENAME "Owner_UserId" TO owner_no',
        'ADD FOREIGN KEY ("Owner_UserId") REFERENCES staff',
    ],
)
def test_a_narrow_column_that_is_named_like_a_reference(db, remedy):
    db.run(f"""
        {USERS};
        CREATE TABLE staff (id serial PRIMARY KEY, token bigint DEFAULT snowflake_next());
        CREATE TABLE t ("Owner_UserId" integer, user_id bigint, users_id real, abuser_id integer,
                        user_id_count integer, staff_id integer);
        CREATE TABLE child () INHERITS (t);
        CREATE VIEW v AS SELECT 1 AS user_id""")
    assert_finds(
        db, ("warning", 'public.t."Owner_UserId"', "named like a reference to public.users")
    )
    db.run(f"ALTER TABLE t {remedy}")
    assert_well(db)


def test_a_name_is_taken_to_mean_the_table_in_its_own_schema(db):
    for schema in "ab":
        db.run(f"CREATE SCHEMA {schema}; {USERS.replace('users', f'{schema}.users')}")
        db.run(f"CREATE TABLE {schema}.t (user_id integer)")
    assert_finds(db, *[("warning", f"{s}.t.user_id", f"to {s}.users") for s in "ab"])


def test_plain_ids_in_a_gene_partition_key(db):
    gene_table(db, "orders", "order_id", 2)
    gene_table(db, "users", "user_id", 2)
    db.run("""
        ALTER TABLE orders ALTER order_id SET DEFAULT snowflake_next();
        ALTER TABLE users ALTER user_id SET DEFAULT snowflake_next();
        CREATE TABLE t (id bigint DEFAULT snowflake_next(), region text) PARTITION BY LIST (region);
        CREATE TABLE t_1 PARTITION OF t DEFAULT PARTITION BY HASH (id gene_id_ops);
        SELECT gene_partition('t_1', 1)""")
    no_gene = "carry no gene"
    assert_finds(
        db, ("error", "public.orders.order_id", no_gene), ("warning", "public.t.id", no_gene)
    )
    db.run("ALTER TABLE orders ALTER order_id DROP DEFAULT")
    db.run("ALTER TABLE t ALTER id SET DEFAULT gene_next(snowflake_next())")
    assert_well(db)


@pytest.mark.once
def test_a_column_that_is_declared_to_take_both_kinds(db):
    db.run(f"""
        CREATE TABLE a (id bigint DEFAULT snowflake_next(), u bigint, CHECK ({MATCHES}));
        CREATE TABLE b (id bigint DEFAULT snowflake_next(), u bigint) PARTITION BY LIST (u);
        CREATE TABLE b_1 PARTITION OF b (id DEFAULT gene_next(1)) FOR VALUES IN (1);
        CREATE TABLE c (id bigint DEFAULT gene_next(1)) PARTITION BY RANGE (id);
        CREATE TABLE c_old PARTITION OF c (id DEFAULT snowflake_next()) DEFAULT""")
    assert_finds(db, *[("warning", f"public.{t}.id", "also declared to take gene") for t in "ab"])
    db.run("ALTER TABLE a ALTER id SET DEFAULT gene_default()")
    db.run("ALTER TABLE b ALTER id SET DEFAULT snowflake_next()")
    assert_well(db)


def make_gene_table(db, columns, key):
    db.run(f"CREATE TABLE t ({columns}) PARTITION BY HASH ({key})")
    for n in range(2):
        db.run(f"CREATE TABLE t_{n} PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER {n})")


def assert_verdict(db, cause):
    """Asserts the check's verdict, and that the planner agrees."""
    assert_finds(db, *([("warning", "public.t", cause)] if cause else []))
    plans = [db.plan(f"SELECT * FROM t WHERE {column} = 1") for column in ("id", "u")]
    assert all("Append" not in plan for plan in plans) == (cause is None)


@pytest.mark.parametrize("key", [BY_ID, BY_KEY])
def test_each_remedy_leads_on_until_the_table_prunes(db, key):
    make_gene_table(db, "id bigint, u bigint", key)
    for cause, remedy in [
        ("no CHECK", "ADD CONSTRAINT c CHECK (gene_matches(u, id))"),
        ("wrong way round", f"DROP CONSTRAINT c, ADD CONSTRAINT d CHECK (id > 9 OR {MATCHES})"),
        ("only expression around it", f"ADD CONSTRAINT c CHECK (u > 0 AND {MATCHES}) NOT VALID"),
        ("not validated", "VALIDATE CONSTRAINT c"),
        ("id and u may be null", "ALTER id SET NOT NULL"),
        ("Make u NOT NULL", "ALTER u SET NOT NULL"),
    ]:
        assert_verdict(db, cause)
        db.run(f"ALTER TABLE t {remedy}")
    assert_verdict(db, None)
    db.run("SET snowflake_ext.gene_routing = off")
    assert_verdict(db, "gene_routing is off")


@pytest.mark.parametrize(
    ("columns", "check", "key", "cause"),
    [
        ("id bigint NOT NULL, u int NOT NULL", MATCHES, "u gene_key_int4_ops", None),
        ("id d NOT NULL, u d NOT NULL", MATCHES, BY_ID, None),
        (NOT_NULL, MATCHES, "(u + 0) gene_key_ops", "an unknown expression"),
        (NOT_NULL, MATCHES, f"{BY_ID}, {BY_KEY}", "several columns"),
        (NOT_NULL, MATCHES, f"id, {BY_KEY}", "several columns"),
        (NOT_NULL, MATCHES, "id gene_key_ops", "operator class is wrong"),
        (NOT_NULL, f"{MATCHES} IS TRUE", BY_ID, "only expression around it"),
        (NOT_NULL, "gene_matches(id, u + 1)", BY_ID, "the key is a column"),
        (NOT_NULL, "gene_matches(id => id, key => u)", BY_ID, None),
        (NOT_NULL, "gene_matches(id, gene_hash(u))", BY_ID, None),
        (NOT_NULL, f"id < 1 OR {MATCHES}", BY_KEY, None),
        (NOT_NULL, f"id < 1 OR {MATCHES}", BY_ID, "exempts old rows.*by range"),
        (NOT_NULL, "gene_shard(id) = gene_key_shard(u)", BY_KEY, "no CHECK"),
    ],
)
def test_the_verdict_on_other_forms_is_the_planners(db, columns, check, key, cause):
    db.run("CREATE DOMAIN d AS bigint")
    make_gene_table(db, f"{columns}, CHECK ({check})", key)
    assert_verdict(db, cause)


def test_a_key_that_is_only_widened_still_prunes(db):
    columns = f"id bigint NOT NULL, u int NOT NULL, CHECK ({MATCHES})"
    make_gene_table(db, columns, "(u::bigint) gene_key_ops")
    assert_well(db)
    assert "Append" not in db.plan("SELECT * FROM t WHERE id = 1")


def test_constraints_that_postgresql_18_does_not_vouch_for(db, sandbox):
    make_gene_table(db, "id bigint NOT NULL, u bigint", BY_ID)
    is_18 = sandbox.major >= 18
    db.run(f"ALTER TABLE t ADD CHECK ({MATCHES}) NOT {'ENFORCED' if is_18 else 'VALID'}")
    assert_verdict(db, "not validated")
    db.run(f"ALTER TABLE t ADD CHECK ({MATCHES}){', ADD NOT NULL u NOT VALID' * is_18}")
    assert_verdict(db, "u may be null")
    db.run("ALTER TABLE t ALTER u SET NOT NULL")
    assert_verdict(db, None)


@pytest.mark.parametrize(
    ("columns", "key"),
    [
        ("u bigint, age integer, name text", BY_KEY),
        ("u bigint, a bigserial, b bigint GENERATED ALWAYS AS IDENTITY", BY_KEY),
        ("u bigint, id bigint DEFAULT snowflake_next()", BY_KEY),
        ("u bigint, friend bigint REFERENCES users", BY_KEY),
        ("id bigint, note text", BY_ID),
        ("id bigint REFERENCES orders, quantity integer", BY_ID),
        ("id bigint, u bigint", "id"),
    ],
)
def test_a_table_with_nothing_to_prune_by(db, columns, key):
    gene_table(db, "orders", "order_id", 2, "PRIMARY KEY (order_id)")
    db.run(USERS)
    make_gene_table(db, columns, key)
    assert_well(db)


@pytest.mark.parametrize(
    ("columns", "key"),
    [
        ("u bigint, id bigint REFERENCES orders", BY_KEY),
        ("u bigint, id bigint DEFAULT gene_next(1)", BY_KEY),
        ("id bigint, u bigint REFERENCES users", BY_ID),
        ("id bigint, u smallint", BY_ID),
    ],
)
def test_a_table_with_something_to_prune_by(db, columns, key):
    gene_table(db, "orders", "order_id", 2, "PRIMARY KEY (order_id)")
    db.run(USERS)
    make_gene_table(db, columns, key)
    assert_verdict(db, "no CHECK")


KINDS = {
    "bigint DEFAULT snowflake_next()": "snowflake_floor({})",
    "bigint DEFAULT gene_next(1)": "snowflake_floor({}, 'twitter')",
    "uuid DEFAULT comb_uuid()": "comb_uuid({})",
}
PLAIN = next(iter(KINDS))
ENDED = ("error", "public.t", "no partition for the new IDs in column id")
ENDING = ("warning", "public.t", "from .* it has no partition")


def add_ranges(session, *days, table="t", column=PLAIN, options=""):
    """Adds a partition between each of these bounds and the next, in days from now."""
    bound = KINDS[column].format("now() + %s * interval '1 day'")
    bounds = [d if isinstance(d, str) else f"'{session.value(f'SELECT {bound}', d)}'" for d in days]
    for n, day in enumerate(days[:-1]):
        session.run(f"""CREATE TABLE "{table} {day}" PARTITION OF "{table}"
                        FOR VALUES FROM ({bounds[n]}) TO ({bounds[n + 1]}) {options}""")


@pytest.mark.parametrize("column", KINDS)
def test_ranges_that_run_out(box, column):
    session = Session(box.server(settings(layout="js")))
    session.run(f"CREATE TABLE t (id {column}) PARTITION BY RANGE (id)")
    assert_finds(session, ENDED)
    add_ranges(session, "MINVALUE", -30, -1, column=column)
    assert_finds(session, ENDED)
    session.fails("23514", "no partition", "INSERT INTO t DEFAULT VALUES")
    add_ranges(session, -0.5, 3, column=column)
    assert_finds(session, ENDING)
    session.run("INSERT INTO t DEFAULT VALUES")
    session.run("CREATE TABLE rest PARTITION OF t DEFAULT")
    assert_well(session)


@pytest.mark.parametrize(
    ("ranges", "found"),
    [
        ([(-1.5, -0.5, 0.5, 1.5)], None),
        ([(-0.5, 0.5)], ENDING),
        ([(-22, 8)], None),
        ([(-24, 6)], ENDING),
        ([(-24, 6, 36)], None),
        ([(-24, 6), (7, "MAXVALUE")], ENDING),
        ([(-24, -1), (1, "MAXVALUE")], ENDED),
        ([("MINVALUE", "-5", "1000", -9), (-1, "MAXVALUE")], None),
        ([(-1, "9223372036854775807")], None),
    ],
)
def test_when_the_end_of_the_ranges_is_near(db, ranges, found):
    db.run("CREATE DOMAIN id AS bigint DEFAULT snowflake_next()")
    db.run("CREATE TABLE t (id id) PARTITION BY RANGE (id); BEGIN")
    for days in ranges:
        add_ranges(db, *days)
    assert_finds(db, *filter(None, [found]))


def test_ranges_below_other_partitions(db):
    db.run(f"""BEGIN;
        CREATE TABLE t (id {PLAIN}, region text) PARTITION BY LIST (region);
        CREATE TABLE east PARTITION OF t FOR VALUES IN ('east') PARTITION BY RANGE (id);
        CREATE TABLE west PARTITION OF t FOR VALUES IN ('west')""")
    add_ranges(db, -700, -360, 2, 360, table="east", options="PARTITION BY RANGE (id)")
    assert_finds(db, ("error", 'public."east -360"', "new IDs"))
    add_ranges(db, -1, 2, table="east -360")
    assert_finds(db, ("warning", 'public."east 2"', "from "))
    add_ranges(db, 2, 3, table="east 2")
    assert_well(db)


def test_ranges_of_other_columns_are_not_judged(db):
    db.run(f"""
        CREATE TABLE t (id {PLAIN}, n bigint) PARTITION BY RANGE (n);
        CREATE TABLE old PARTITION OF t FOR VALUES FROM (0) TO (9) PARTITION BY RANGE (id);
        CREATE TABLE two (id {PLAIN}, n text) PARTITION BY RANGE (n, id);
        CREATE TABLE random (id uuid DEFAULT gen_random_uuid()) PARTITION BY RANGE (id)""")
    assert_well(db)


def test_ranges_are_judged_by_the_next_id_and_not_by_the_clock(session):
    session.run(f"CREATE TABLE t (id {PLAIN}) PARTITION BY RANGE (id)")
    add_ranges(session, -1, 10)
    assert_well(session)
    session.run(
        "SELECT setval('snowflake_internal.dumped_mark', snowflake_floor(now() + '11 days'))"
    )
    assert_finds(session, ENDED)
