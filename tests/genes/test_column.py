"""Gene columns, on local partitions with stock operator classes. tests/citus has the same on Citus."""

import psycopg
import pytest

from support.checking import assert_finds
from support.gene_columns import (
    COUNT,
    INSERTS,
    ONE_SHARD,
    ORDER,
    ROWS,
    SHOP,
    add_gene_columns,
    partitioned_shop,
    prepared,
    with_values,
)
from support.helpers import KEY_FORMS, Session
from support.plans import partitions_read
from support.random_shop import compare, plain_shop

LOADED = "-c session_preload_libraries=snowflake_ext"
MODES = ["force_generic_plan", "force_custom_plan"]


@pytest.fixture
def loaded(db):
    return db.another(options=LOADED)


@pytest.fixture
def shop(loaded):
    partitioned_shop(loaded)
    return loaded


def in_mode(session, mode):
    return session.another(options=f"{LOADED} -c plan_cache_mode={mode}")


def test_the_rows_of_one_user_are_found_in_one_partition_of_each_table(shop):
    for statement in ONE_SHARD:
        assert len(partitions_read(shop, with_values(statement))) == 1, statement
        for session in (in_mode(shop, mode) for mode in MODES):
            assert len(partitions_read(session, prepared(session, statement))) == 1, statement
    shop.run("SET snowflake_ext.gene_routing = off")
    assert len(partitions_read(shop, with_values(ONE_SHARD[0]))) == 8


def test_a_condition_goes_nowhere_that_other_rows_matter(shop):
    unrouted = shop.another(options="-c snowflake_ext.gene_routing=off")
    for query in [
        "orders o LEFT JOIN items ON order_id = o.id AND user_id = 7",
        "items RIGHT JOIN orders o ON order_id = o.id AND user_id = 7",
        f"orders o LEFT JOIN items ON order_id = o.id AND order_id = {ORDER}",
        "orders o FULL JOIN items ON order_id = o.id AND user_id = 7",
        "orders o WHERE NOT EXISTS (SELECT FROM items WHERE order_id = o.id AND user_id = 7)",
        "orders WHERE user_id NOT IN (SELECT id FROM users WHERE id = 7)",
        "orders WHERE user_id = 7 OR n = 1",
        "orders WHERE user_id = 7 AND user_id IN (SELECT id FROM users ORDER BY id LIMIT 3)",
        "(SELECT id FROM users ORDER BY id LIMIT 3) u WHERE id = 7",
        "(SELECT id FROM users ORDER BY id OFFSET 3) u WHERE id = 7",
        "(SELECT id, rank() OVER (ORDER BY id) FROM users) u WHERE id = 7 AND rank = 7",
        "(SELECT DISTINCT ON (n) n, user_id FROM orders ORDER BY n, user_id) o WHERE user_id = 7",
        "(SELECT id FROM users WHERE id = 7 UNION SELECT 8) u JOIN orders ON user_id = u.id",
        "(WITH u AS (TABLE users) SELECT FROM u a, u b WHERE a.id = 7) x",
        "users u LEFT JOIN LATERAL (SELECT u.id AS own) x ON own = 7",
    ]:
        count = f"SELECT count(*) FROM {query}"
        assert shop.value(count) == unrouted.value(count), query


def test_routing_never_changes_a_result(shop, request):
    count = request.config.getoption("statements")
    tally = compare([in_mode(shop, mode) for mode in MODES], plain_shop(shop), count, seed=1)
    assert tally["rows"] > count / 3


@pytest.mark.parametrize(
    "join",
    [
        "orders o JOIN items i ON i.order_id = o.id",
        "orders o FULL JOIN items i ON o.id = i.order_id",
        "orders o JOIN (SELECT * FROM items) i ON i.order_id = o.id",
        "orders o WHERE NOT EXISTS (SELECT FROM items i WHERE i.order_id = o.id)",
    ],
)
def test_a_join_of_linked_columns_is_made_partition_by_partition(shop, join):
    shop.run("SET enable_partitionwise_join = on; SET enable_nestloop = off; ANALYZE")
    assert shop.plan(f"SELECT FROM {join}").count(" Join") == 8
    # A user's ID and an order's hold their genes in different bits.
    assert "gene" not in shop.plan("SELECT FROM orders o JOIN items i ON i.order_id = o.user_id")


@pytest.mark.parametrize("options", ["", LOADED], ids=["first statement", "loaded"])
def test_every_form_of_insert_fills_it(shop, options):
    for statement in INSERTS[:-1] if not options else INSERTS:
        before = shop.value(COUNT)
        shop.another(options=options).run(statement)
        assert shop.value(COUNT) == before + 2, statement
    shop.another(options=options).run(
        "MERGE INTO users USING (VALUES (1), (2)) v ON false WHEN NOT MATCHED THEN INSERT (name) VALUES ('m')"
    )


@pytest.mark.parametrize("gene_type", ["smallint", "integer", "bigint"])
def test_each_form_of_key_and_type_of_gene(db, loaded, gene_type):
    for sql_type, key, value in KEY_FORMS:
        gene = key if "(" in key else f"gene_key_shard({key})"
        loaded.run(f"""DROP TABLE IF EXISTS t; DROP SEQUENCE IF EXISTS s; CREATE SEQUENCE s;
                       CREATE TABLE t (g {gene_type} NOT NULL DEFAULT gene_default() CHECK ({gene} = g),
                           id bigint NOT NULL DEFAULT gene_default(), CHECK (gene_matches(id, {key})),
                           k {sql_type} NOT NULL DEFAULT {value.replace("n", "nextval('s')::int")}, n int)""")
        for session in loaded, db.another():
            session.run("INSERT INTO t (n) VALUES (1), (2); INSERT INTO t DEFAULT VALUES")
        loaded.run("INSERT INTO t (n) SELECT generate_series(1, 2)")
        assert loaded.rows("SELECT count(DISTINCT k), currval('s') FROM t") == [(8, 8)]
        for gene, id, k in loaded.rows("SELECT g, id, k::text FROM t"):
            for lookup in f"id = {id}", f"k = '{k}'":
                assert f"g = {gene})" in loaded.plan(f"SELECT FROM t WHERE {lookup}").replace(
                    "'", ""
                ).replace(f"::{gene_type})", ")")


def test_the_gene_of_an_id_that_is_made_in_the_same_row(db, loaded):
    loaded.run("""CREATE TABLE t (gene int DEFAULT gene_default() CHECK (gene = gene_shard(id)), k serial,
                                  id bigint DEFAULT gene_default() CHECK (gene_matches(id, k)), n int)""")
    for session in loaded, db.another():
        session.run("INSERT INTO t (n) VALUES (1), (2); INSERT INTO t (n) SELECT 3")
    assert loaded.column("SELECT gene FROM t") == [1, 2, 3, 4, 5, 6]


def test_a_key_is_kept_while_the_same_statement_inserts_another_row(shop):
    shop.run("""CREATE FUNCTION chain(n int) RETURNS text LANGUAGE plpgsql AS $$ BEGIN
                    IF n > 0 THEN INSERT INTO users (name) VALUES (chain(n - 1) || pg_sleep(0.002)); END IF;
                    RETURN n;
                END $$;
                SET plan_cache_mode = force_generic_plan; SELECT chain(5)""")
    assert shop.value("SELECT count(*) FROM users WHERE id > 40") == 5


def test_a_key_is_kept_while_a_with_query_inserts_another_row(shop):
    shop.run("""WITH first AS (INSERT INTO users (name) VALUES (pg_sleep(0.002)) RETURNING id)
                INSERT INTO users (name) VALUES ((SELECT id FROM first))""")
    assert shop.value("SELECT count(*) FROM users WHERE id > 40") == 2


def test_a_default_argument_can_make_a_key_volatile(shop):
    shop.run("""CREATE SEQUENCE s;
                CREATE FUNCTION pick(n bigint DEFAULT nextval('s')) RETURNS bigint IMMUTABLE RETURN n""")
    assert shop.column("INSERT INTO orders (user_id) VALUES (pick()), (pick()) RETURNING gene") == [
        1,
        2,
    ]
    assert "gene" not in shop.plan("SELECT FROM orders WHERE user_id = pick()")


def test_a_type_that_ignores_case_has_equal_values_with_other_genes(loaded):
    loaded.run("""CREATE EXTENSION citext;
                  CREATE TABLE t (k citext NOT NULL, gene int DEFAULT gene_default() CHECK (gene = gene_hash(k)),
                                  PRIMARY KEY (k, gene));
                  INSERT INTO t VALUES ('a'), ('A')""")
    counts = "SELECT count FROM (SELECT k, count(*) FROM t GROUP BY k) AS s WHERE k = 'a'::text"
    assert "gene" not in loaded.plan(counts)
    loaded.fails("42P10", "no unique", "INSERT INTO t VALUES ('A') ON CONFLICT (k) DO NOTHING")


@pytest.mark.parametrize(
    "source",
    [
        "t WHERE 2 / (SELECT count(*) FROM items WHERE order_id = t.id) = 1",
        "t LEFT JOIN items ON order_id = t.id WHERE 2 / coalesce(items.n, 0) = 1",
    ],
)
def test_a_row_that_does_not_matter_still_finds_its_own(shop, source):
    shop.run(
        "CREATE TABLE t AS SELECT DISTINCT order_id AS id FROM items; SET join_collapse_limit = 1"
    )
    query = f"SELECT count(*) FROM orders, LATERAL (SELECT t.id AS own FROM {source}) x WHERE own = id AND user_id = 7"
    assert "items_0" in shop.plan(query) and "items_1" in shop.plan(query)
    assert shop.value(query) == 2


def test_a_kept_key_is_found_by_no_other_statement_or_type(db):
    keep, kept = (
        "snowflake_internal.keep(1, 'a'::text)",
        "snowflake_internal.kept(1, NULL::{})".format,
    )
    assert db.rows(f"SELECT {keep}, {kept('text')}, {kept('bigint')}") == [("a", "a", None)]
    assert db.value(f"SELECT {kept('text')}") is None


@pytest.mark.parametrize(
    ("change", "row", "lookup"),
    [
        ("DROP CONSTRAINT a, ADD CHECK (gene = gene_key_shard(k)) NOT VALID", "", "k = 1"),
        ("ALTER gene DROP NOT NULL", "(1024, 1, NULL)", "k = 1"),
        ("ALTER k DROP NOT NULL", "(1024, NULL, 9)", "id = 1024"),
        ("DROP CONSTRAINT b, ADD CHECK (id < 2000 OR gene_matches(id, k))", "(1024, 9, 9)", "id = 1024"),
        ("DROP CONSTRAINT a, ADD CHECK (k = 1 OR gene = gene_key_shard(k))", "(1024, 1, 9)", "k = 1"),
        ("DROP CONSTRAINT a, ADD CHECK (gene = gene_key_shard(k, 4))", "(5120, 5, 1)", "k = 5"),
    ],
)  # fmt: skip
def test_nothing_is_added_that_the_constraints_do_not_imply(loaded, change, row, lookup):
    loaded.run(f"""CREATE TABLE t (id bigint NOT NULL, k bigint NOT NULL, gene int NOT NULL,
                       CONSTRAINT a CHECK (gene = gene_key_shard(k)), CONSTRAINT b CHECK (gene_matches(id, k)));
                   PREPARE p AS SELECT count(*) FROM t WHERE {lookup}""")
    assert "gene" in loaded.plan("EXECUTE p")
    loaded.another().run(
        f"ALTER TABLE t {change}; INSERT INTO t VALUES {row}"
        if row
        else f"ALTER TABLE t {change.replace(', ', '; INSERT INTO t VALUES (1024, 1, 9); ALTER TABLE t ')}"
    )
    assert loaded.value("EXECUTE p") == 1


def test_a_child_by_inheritance_and_an_old_snapshot_may_have_other_rows(loaded):
    loaded.run("""CREATE TABLE t (k bigint, gene int NOT NULL, CHECK (gene = gene_key_shard(k)) NO INHERIT);
                  CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES (1, 9);
                  CREATE TABLE u (LIKE t); INSERT INTO u VALUES (1, 9)""")
    assert loaded.value("SELECT count(*) FROM t WHERE k = 1") == 1
    loaded.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    loaded.another().run("DELETE FROM u; ALTER TABLE u ADD CHECK (gene = gene_key_shard(k))")
    loaded.run("PREPARE p AS SELECT count(*) FROM u WHERE k = 1")
    assert loaded.value("EXECUTE p") == 1
    loaded.run("COMMIT")
    assert "gene = 1" in loaded.plan("EXECUTE p")


def test_a_session_notices_that_a_table_has_got_a_gene_column(loaded):
    loaded.run("CREATE TABLE t (k bigint, gene int NOT NULL)")
    for _ in range(2):
        assert "gene" not in loaded.plan("SELECT FROM t WHERE k = 1")
    loaded.another().run("ALTER TABLE t ADD CHECK (gene = gene_key_shard(k))")
    assert "gene = 1" in loaded.plan("SELECT FROM t WHERE k = 1")


def test_a_value_that_fails_stays_behind_its_guard(shop):
    join = "SELECT count(*) FROM orders JOIN users ON user_id = users.id"
    for mode in MODES:
        session = in_mode(shop, mode)
        session.run(f"PREPARE p (int) AS {join} WHERE $1 <> 0 AND user_id = 7 / $1")
        assert session.value("EXECUTE p(1)") == 2
    assert session.value("EXECUTE p(0)") == 0
    assert (
        len(partitions_read(shop, f"{join} WHERE user_id = current_setting('port')::int % 40")) == 1
    )


def test_a_value_that_fails_stays_in_a_subquery_that_does_not_run(shop):
    session = in_mode(shop, "force_generic_plan")
    session.run("""PREPARE p (text) AS SELECT CASE WHEN $1 ~ '^[0-9]+$'
                   THEN (SELECT count(*) FROM orders WHERE user_id = $1::bigint) END""")
    assert [session.value(f"EXECUTE p('{text}')") for text in ("7", "seven")] == [2, None]


def test_a_subquery_after_a_change_sees_the_new_row(shop):
    assert (
        shop.column("""UPDATE orders o SET id = gene_next(8), user_id = 8, gene = 8 WHERE user_id = 5
                          RETURNING (SELECT name FROM users WHERE id = o.user_id)""")
        == ["user 8"] * 2
    )


def test_a_security_barrier_shows_a_function_no_hidden_row(shop):
    shop.run("""CREATE TABLE notes AS SELECT id AS author, name AS text FROM users;
                CREATE VIEW idle WITH (security_barrier) AS
                    SELECT * FROM notes WHERE NOT EXISTS (SELECT FROM orders WHERE user_id = author);
                CREATE FUNCTION peek(text) RETURNS bool LANGUAGE plpgsql COST 0.001
                    AS $$ BEGIN RAISE NOTICE '%', $1; RETURN true; END $$;
                SELECT FROM idle WHERE peek(text) AND author IN (SELECT id FROM users WHERE id = 40)""")
    assert shop.notices == ["user 40"]
    assert "gene" not in shop.plan("SELECT FROM idle WHERE author = 40")


def test_a_role_needs_no_right_to_the_gene_or_its_functions(shop):
    shop.run("""CREATE TABLE t (k text, gene int NOT NULL CHECK (gene = gene_hash(k)));
                INSERT INTO t SELECT 'a', gene_hash('a'); GRANT SELECT (k) ON t TO alice;
                REVOKE ALL ON FUNCTION gene_hash(text) FROM PUBLIC;
                SET plan_cache_mode = force_generic_plan; PREPARE p AS SELECT k FROM t WHERE k = $1""")
    assert "gene_hash" in shop.plan("EXECUTE p('a')")
    assert shop.value("SET ROLE alice; EXECUTE p('a')") == "a"


def test_a_view_from_before_the_column_keeps_its_rows(loaded):
    join = "(orders o JOIN items i (item) USING (n))"
    loaded.run(f"""{SHOP}; {ROWS}; CREATE VIEW plain AS SELECT * FROM {join};
                   CREATE VIEW aliased AS SELECT j.*, j::text AS whole FROM {join} AS j""")
    lookups = [
        f"SELECT * FROM {view} WHERE id = {ORDER} ORDER BY item" for view in ("plain", "aliased")
    ]
    before = [loaded.rows(lookup) for lookup in lookups]
    add_gene_columns(loaded)
    assert [loaded.rows(lookup) for lookup in lookups] == before
    assert ["gene = 7" in loaded.plan(lookup) for lookup in lookups] == [True, False]


def test_on_conflict_is_left_alone_where_a_key_lacks_the_gene(loaded):
    loaded.run(
        "CREATE TABLE t (k int PRIMARY KEY, gene int NOT NULL DEFAULT gene_default() CHECK (gene = gene_key_shard(k)))"
    )
    assert loaded.column(
        "INSERT INTO t VALUES (1), (1) ON CONFLICT (k) DO NOTHING RETURNING gene"
    ) == [1]


def test_copy_is_told_the_way_on(shop):
    with pytest.raises(psycopg.errors.FeatureNotSupported, match=r"(?s)for COPY.*temporary table"):
        shop.copy("orders (id, user_id)", f"{ORDER + 9}\t7\n")
    shop.copy("orders (id, user_id, gene)", f"{ORDER + 9}\t7\t7\n")


def test_the_check_says_when_the_column_is_not_used(box):
    session = Session(box.server({"shared_preload_libraries": ""}))
    session.run(
        "CREATE TABLE t (k int, gene int NOT NULL DEFAULT gene_default() CHECK (gene = gene_key_shard(k)))"
    )
    assert_finds(session, ("warning", "public.t", "not preloaded"))
    assert_finds(session := session.another(options=LOADED))
    session.run("SET snowflake_ext.gene_routing = off")
    assert_finds(session, ("warning", "public.t", "gene_routing is off"))
