"""What hangs on a table comes along when it is moved. pg_dump is the judge."""

import pytest

from support.helpers import Session
from support.moves.tables import cancelled_before_validating, leftovers, owner_of, schema, shards

# {id} is the type of the IDs.
FURNISHED = '''
    CREATE TABLE users (id int PRIMARY KEY);
    CREATE TABLE "O'rders %s" (
        id {id} GENERATED ALWAYS AS IDENTITY (START 5 INCREMENT 2) PRIMARY KEY WITH (fillfactor = 80),
        gone int,
        user_id int NOT NULL REFERENCES users ON DELETE CASCADE DEFERRABLE,
        parent {id} REFERENCES "O'rders %s",
        "n$code$ %I" serial,
        code text COLLATE "C" DEFAULT 'it''s' CONSTRAINT short CHECK (length(code) < 9),
        extra json,
        twice bigint GENERATED ALWAYS AS (id * 2) STORED,
        period int4range,
        CONSTRAINT one_code UNIQUE NULLS NOT DISTINCT (code) DEFERRABLE,
        CONSTRAINT apart EXCLUDE USING gist (period WITH &&)
    ) WITH (fillfactor = 70, toast.autovacuum_enabled = off);
    ALTER TABLE "O'rders %s" DROP gone, ALTER code SET STATISTICS 50, ALTER extra SET STORAGE EXTERNAL,
        ALTER extra SET COMPRESSION pglz, ALTER user_id SET (n_distinct = 7), ENABLE ROW LEVEL SECURITY,
        CLUSTER ON "O'rders %s_pkey", REPLICA IDENTITY USING INDEX "O'rders %s_pkey";
    CREATE INDEX "by ""code""" ON "O'rders %s" (lower(code) DESC, gene_shard(id)) INCLUDE (parent) WHERE id > 0;
    ALTER INDEX "by ""code""" ALTER 1 SET STATISTICS 9;
    CREATE STATISTICS pairs (ndistinct) ON id, user_id FROM "O'rders %s";
    CREATE STATISTICS lengths ON (length(code)) FROM "O'rders %s";
    CREATE TABLE items (n int PRIMARY KEY, order_id {id} REFERENCES "O'rders %s" ON UPDATE CASCADE)
        PARTITION BY RANGE (n);
    CREATE TABLE few_items PARTITION OF items FOR VALUES FROM (0) TO (10);
    CREATE TABLE other_items PARTITION OF items DEFAULT;
    CREATE INDEX own ON few_items (order_id);
    CREATE TABLE notes (n int PRIMARY KEY, order_id {id});
    CREATE TABLE audit (id bigint);

    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO audit VALUES (NEW.id); RETURN NEW; END';
    CREATE TRIGGER audit AFTER INSERT OR UPDATE OF code ON "O'rders %s"
        FOR EACH ROW WHEN (NEW.id > 0) EXECUTE FUNCTION audit();
    CREATE CONSTRAINT TRIGGER idle AFTER UPDATE ON "O'rders %s" DEFERRABLE FOR EACH ROW EXECUTE FUNCTION audit();
    ALTER TABLE "O'rders %s" DISABLE TRIGGER idle, ENABLE ALWAYS TRIGGER audit;
    CREATE POLICY mine ON "O'rders %s" FOR UPDATE TO bob USING (id > 5) WITH CHECK (user_id = 1);
    CREATE POLICY few ON "O'rders %s" AS RESTRICTIVE USING (user_id IN (SELECT id FROM users));

    CREATE VIEW codes AS SELECT code FROM "O'rders %s" WHERE code > '' WITH CHECK OPTION;
    CREATE MATERIALIZED VIEW stored_codes AS TABLE codes;
    CREATE VIEW recent WITH (security_barrier) AS SELECT id, code FROM "O'rders %s" GROUP BY id;
    CREATE VIEW joined (a, b) AS SELECT recent.id, n FROM recent JOIN items ON order_id = id, codes;
    ALTER VIEW recent ALTER code SET DEFAULT 'x';
    CREATE TRIGGER instead INSTEAD OF INSERT ON recent FOR EACH ROW EXECUTE FUNCTION audit();

    GRANT SELECT, UPDATE (code) ON "O'rders %s", recent TO bob WITH GRANT OPTION;
    GRANT SELECT ON joined, few_items, "O'rders %s_id_seq" TO PUBLIC;
    REVOKE TRUNCATE ON "O'rders %s" FROM alice;
    COMMENT ON TABLE "O'rders %s" IS 'a';  COMMENT ON COLUMN "O'rders %s".code IS 'b''s';
    COMMENT ON INDEX own IS 'c';  COMMENT ON CONSTRAINT one_code ON "O'rders %s" IS 'd';
    COMMENT ON CONSTRAINT items_order_id_fkey ON items IS 'e';  COMMENT ON STATISTICS pairs IS 'f';
    COMMENT ON TRIGGER audit ON "O'rders %s" IS 'g';  COMMENT ON POLICY mine ON "O'rders %s" IS 'h';
    COMMENT ON VIEW joined IS 'i';  COMMENT ON COLUMN recent.id IS 'j';
    COMMENT ON SEQUENCE "O'rders %s_id_seq" IS 'k';

    INSERT INTO users VALUES (1), (2);
    INSERT INTO "O'rders %s" (user_id, parent, code, extra) VALUES (1, 5, 'a', '[1]'), (2, 5, 'b', NULL);
    INSERT INTO items VALUES (1, 5), (20, 7);
    INSERT INTO notes VALUES (1, 404);
    ALTER TABLE notes ADD FOREIGN KEY (order_id) REFERENCES "O'rders %s" NOT VALID;
    ALTER TABLE "O'rders %s" ADD CONSTRAINT later CHECK (code <> 'a') NOT VALID;
    ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO bob;
    ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO bob
'''
ORDERS = '''"O'rders %s"'''
NAMED = """'"O''rders %s"'"""


@pytest.fixture
def wide(db):
    """A session in a second database, for the schema as it should turn out."""
    name = f"{db.database}_wide"
    db.run(f"CREATE DATABASE {name} STRATEGY file_copy")
    with Session(db.server, name) as session:
        yield owner_of(session)
    db.run(f"DROP DATABASE {name} (FORCE)")


def furnished_target(alice, like):
    alice.run(
        f"CREATE TABLE target (LIKE {ORDERS} {like}); ALTER TABLE target DROP CONSTRAINT IF EXISTS later"
    )


@pytest.mark.parametrize("like", ["INCLUDING GENERATED", "INCLUDING ALL"])
def test_a_move_changes_nothing_else(db, alice, like):
    alice.run(FURNISHED.format(id="int"))
    before, rows = schema(alice), alice.rows(f"TABLE {ORDERS}")
    old, view = alice.rows(f"SELECT {NAMED}::regclass::oid, 'recent'::regclass::oid")[0]
    furnished_target(alice, like)
    alice.run(f"CALL snowflake_move({NAMED}, 'target', batch => 1)")
    assert alice.rows(f"TABLE {ORDERS}") == alice.rows("TABLE target") == rows
    assert alice.rows("SELECT 'target'::regclass::oid, 'recent'::regclass::oid") == [(old, view)]
    db.another("bob").fails("42501", "permission denied", "TABLE target")

    insert = f"""INSERT INTO {ORDERS} (user_id, code) VALUES (1, 'c') RETURNING id, "n$code$ %I" """
    assert alice.rows(insert) == [(9, 3)]
    assert alice.column("TABLE audit") == [5, 7, 9]
    assert alice.column("SELECT id FROM recent ORDER BY 1") == [5, 7, 9]
    alice.run(f"CALL snowflake_move_finish({NAMED})")
    assert schema(alice) == before
    assert alice.value("SELECT count(*) FROM pg_stats_ext WHERE statistics_name = 'pairs'") == 1


def test_an_undo_changes_nothing_else(db, alice):
    alice.run(FURNISHED.format(id="int"))
    furnished_target(alice, "INCLUDING ALL")
    alice.run("ALTER TABLE target ALTER parent TYPE bigint")
    before = schema(alice)
    for switch in (False, True):
        alice.run(f"CALL snowflake_move({NAMED}, 'target', switch => {switch})")
        alice.run(f"INSERT INTO {ORDERS} (user_id, code) VALUES (1, '{switch}')")
        alice.run(f"CALL snowflake_move_undo({NAMED})")
        assert leftovers(db) == alice.rows("TABLE target") == []
    assert alice.column(f"SELECT id FROM {ORDERS} ORDER BY 1") == [5, 7, 9, 11]
    assert schema(alice) == before


@pytest.mark.slow
def test_adoption_online_gives_what_adoption_gives(alice, wide):
    alice.run(FURNISHED.format(id="int"))
    wide.run(FURNISHED.format(id="bigint"))
    wide.run(f"SELECT snowflake_adopt({NAMED}, 'id', false)")
    alice.run(f"CALL snowflake_adopt_online({NAMED}, 'id')")
    assert schema(alice) == schema(wide)
    assert alice.rows("TABLE joined") == wide.rows("TABLE joined") != []
    switches = [n.split(":")[0] for n in alice.notices if n.endswith("validating")]
    assert switches == ["move of public.items", "move of public.notes", f"move of public.{ORDERS}"]
    assert next(n for n in alice.notices if "move of" not in n) == wide.notices[0]
    assert alice.value(f"INSERT INTO {ORDERS} (user_id) VALUES (1) RETURNING id") > 2**32


SHARDED = """
    CREATE TABLE users (id bigint PRIMARY KEY);
    CREATE TABLE orders (
        id bigint PRIMARY KEY DEFAULT gene_default(), user_id bigint NOT NULL REFERENCES users,
        parent bigint REFERENCES orders, request text, CHECK (gene_matches(id, user_id))
    ) PARTITION BY HASH (id gene_id_ops);
    CREATE INDEX ON orders (user_id);
    CREATE TABLE items (order_id bigint PRIMARY KEY REFERENCES orders ON DELETE CASCADE)
        PARTITION BY HASH (order_id gene_id_ops);
    SELECT gene_partition('orders', {shards}), gene_partition('items', 2);
    CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
    CREATE TRIGGER pass BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION pass();
    CREATE VIEW all_orders AS TABLE orders;
    DO $$ DECLARE shard regclass; BEGIN
        FOR shard IN SELECT relid FROM pg_partition_tree('orders') WHERE isleaf LOOP
            EXECUTE format('CREATE UNIQUE INDEX ON %1$s (user_id, request); GRANT SELECT ON %1$s TO bob;
                            ALTER TABLE %1$s SET (fillfactor = 90)', shard);
        END LOOP; END $$;
    INSERT INTO users SELECT generate_series(1, 60);
    INSERT INTO orders (user_id) TABLE users;
    INSERT INTO items SELECT id FROM orders
"""


@pytest.mark.slow
@pytest.mark.parametrize("count", [3, 4, 1])
def test_resharding_gives_what_partitioning_afresh_gives(db, alice, wide, count):
    alice.run(SHARDED.format(shards=2))
    wide.run(SHARDED.format(shards=count))
    rows = alice.rows("TABLE orders ORDER BY id")
    alice.run(f"CALL gene_reshard('orders', {count}, batch => 7)")
    assert schema(alice) == schema(wide)
    assert alice.rows("TABLE all_orders ORDER BY id") == rows
    assert leftovers(db) == []
    alice.fails("23503", "items", "INSERT INTO items VALUES (1)")


@pytest.mark.slow
def test_splitting_again_and_again_isolates_a_gene(db, alice):
    alice.run(SHARDED.format(shards=4))
    alice.run("INSERT INTO orders (user_id) SELECT 42 FROM generate_series(1, 99)")
    for ways in (2, 4, 2):
        hot = alice.value("SELECT partition::text FROM gene_hotspots('orders', 1)")
        alice.run(f"CALL gene_split('{hot}', {ways})")
    assert alice.rows("SELECT DISTINCT user_id FROM orders_42") == [(42,)]
    assert shards(alice, "orders").items() > {"orders_42": (64, 42), "orders_3": (4, 3)}.items()
    assert alice.value("SELECT count(*) FROM orders") == 159

    alice.fails("42P17", "switch would fail.*factor", "CALL gene_split('orders_3', 3)")
    alice.fails("22023", "modulus 8192", "CALL gene_split('orders_42', 128)")
    alice.run("CALL gene_reshard('orders', 2)")
    assert shards(alice, "orders") == {"orders_0": (2, 0), "orders_1": (2, 1)}
    assert leftovers(db) == []


def test_a_split_below_a_range_attaches_its_shards_without_reading_them(alice):
    alice.run("""
        CREATE TABLE events (day int, k int, PRIMARY KEY (day, k)) PARTITION BY RANGE (day);
        CREATE TABLE today PARTITION OF events FOR VALUES FROM (1) TO (2)
            PARTITION BY HASH (k gene_key_int4_ops);
        CREATE TABLE remarks (day int, k int, FOREIGN KEY (day, k) REFERENCES events);
        SELECT gene_partition('today', 1);
        INSERT INTO events SELECT 1, generate_series(1, 50);
        INSERT INTO remarks VALUES (1, 7);
        SET client_min_messages = debug1""")
    alice.run("CALL gene_reshard('today', 2)")
    implied = [n for n in alice.notices if "is implied by existing constraints" in n]
    assert len(implied) == 4  # each shard, in the rehearsal and in the switch
    assert alice.value("SELECT count(*) FROM today_1") == 25
    alice.fails("23503", "remarks", "DELETE FROM events")


def test_the_targets_own_design_prevails_until_an_undo(db, alice):
    alice.run("""
        CREATE TABLE t (id int GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY, k int NOT NULL DEFAULT 6,
                        CONSTRAINT small CHECK (id < 100)) WITH (fillfactor = 60);
        INSERT INTO t DEFAULT VALUES""")
    before = schema(alice)
    db.run("""
        CREATE TABLE t2 (id bigint DEFAULT gene_default(), k int, CONSTRAINT small CHECK (id > 0),
                         CHECK (id < 100 OR gene_matches(id, k))) PARTITION BY HASH (id gene_id_ops);
        CREATE INDEX ON t2 (k);
        SELECT gene_partition('t2', 4)""")
    db.run("CALL snowflake_move('t', 't2')")
    assert alice.value("INSERT INTO t DEFAULT VALUES RETURNING tableoid::regclass::text") == "t2_2"
    assert alice.value("SELECT reloptions FROM pg_class WHERE relname = 't2_2'") == [
        "fillfactor=60"
    ]
    alice.run("DELETE FROM t WHERE id > 1")
    alice.run("CALL snowflake_move_undo('t')")
    assert alice.rows("INSERT INTO t DEFAULT VALUES RETURNING *") == [(2, 6)]
    assert before < schema(alice)

    alice.run("CALL snowflake_move('t', 't2')")
    alice.run("CALL snowflake_move_finish('t')")
    assert list(shards(alice, "t")) == ["t_0", "t_1", "t_2", "t_3"]
    assert alice.value("SELECT to_regclass('t_k_idx') IS NOT NULL")


def test_keys_are_validated_when_a_resharding_is_resumed_with_another_number(db, alice):
    alice.run(SHARDED.format(shards=2))
    cancelled_before_validating(db, alice, "CALL gene_reshard('orders', 4)")
    alice.run("CALL gene_reshard('orders', 1)")
    assert db.column("SELECT conname FROM pg_constraint WHERE NOT convalidated") == []
    assert leftovers(db) == []
