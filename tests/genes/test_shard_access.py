"""Naming a gene shard or a calendar partition is no way around what its parent allows."""

import pytest

from support.helpers import Session
from support.moves.tables import interrupted, schema, shards
from support.upgrading import UPDATE, from_release, restart_on_this_version

COLUMNS = (
    """id bigint DEFAULT gene_default(), tenant bigint NOT NULL, CHECK (gene_matches(id, tenant))"""
)
GENES = f"CREATE TABLE p ({COLUMNS}, PRIMARY KEY (id)) PARTITION BY HASH (id gene_id_ops)"
SHARDS = "SELECT gene_partition('p', 2)"
RANGE = f"CREATE TABLE p ({COLUMNS}, PRIMARY KEY (id)) PARTITION BY RANGE (id)"
MONTHS = "SELECT snowflake_partition('p', '1 month', 1, dry_run => false)"
OLD_AND_NEW = """CREATE TABLE p_old PARTITION OF p FOR VALUES FROM (MINVALUE) TO (1000);
    CREATE TABLE p_new PARTITION OF p FOR VALUES FROM (1000) TO (MAXVALUE) PARTITION BY HASH (id gene_id_ops);
    SELECT gene_partition('p_new', 2)"""
SHARDED_MONTHS = f"""DO $$ BEGIN EXECUTE format(
        'CREATE TABLE p_first PARTITION OF p FOR VALUES FROM (MINVALUE) TO (%s) PARTITION BY HASH (id gene_id_ops)',
        snowflake_floor(date_trunc('month', now(), 'UTC'))); END $$;
    SELECT gene_partition('p_first', 2); {MONTHS}"""
SECURE = "ALTER TABLE p ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON p USING (tenant = 0)"
FORCE = "ALTER TABLE p FORCE ROW LEVEL SECURITY"
DEFAULTS = "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO bob"
GRANT = "GRANT ALL ON ALL TABLES IN SCHEMA public TO bob"
FILL = "INSERT INTO p (tenant) SELECT generate_series(0, 7)"
SERVER = """CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER far FOREIGN DATA WRAPPER nothing;
            GRANT USAGE ON FOREIGN SERVER far TO alice"""
KINDS = {
    "shards": (GENES, SHARDS),
    "months": (RANGE, MONTHS),
    "by hand": (RANGE, "CREATE TABLE p_y2026m12 PARTITION OF p FOR VALUES FROM (0) TO (MAXVALUE)"),
    "old and new": (RANGE, OLD_AND_NEW),
    "sharded months": (RANGE, SHARDED_MONTHS),
}


def run(session, *statements):
    for statement in statements:
        session.run(statement)


def partitions(db, condition="true"):
    return db.column(f"""SELECT relname FROM pg_partition_tree('p') JOIN pg_class ON oid = relid
                         WHERE level > 0 AND {condition} ORDER BY 1""")


def assert_closed(db, role="bob"):
    session = db.another(role)
    assert session.column("SELECT tenant FROM p") == [0]
    assert partitions(db) == partitions(db, "relrowsecurity") != []
    for name in partitions(db):
        assert session.rows(f"TABLE {name}") == []
        session.run(f"DELETE FROM {name}")
    assert db.value("SELECT count(*) FROM p") == 8


def findings(db):
    return db.rows("SELECT object, problem FROM snowflake_check() WHERE problem ~ 'row security'")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_secured_first", [True, False])
def test_partitions_have_row_security_in_any_order(db, alice, kind, is_secured_first):
    table, parts = KINDS[kind]
    steps = [DEFAULTS, table, SECURE, parts] if is_secured_first else [table, parts, SECURE, GRANT]
    run(alice, *steps, FILL)
    assert_closed(db)
    assert findings(db) == []


def test_partitions_follow_force_and_disable(db, alice):
    run(alice, DEFAULTS, GENES, SHARDS, FILL, SECURE, FORCE)
    assert_closed(db, "alice")
    alice.run("ALTER TABLE p NO FORCE ROW LEVEL SECURITY")
    assert alice.value("SELECT count(*) FROM p_0") == 4
    assert_closed(db)
    alice.run(
        "CREATE POLICY own ON p_1 USING (tenant = 1); ALTER TABLE p DISABLE ROW LEVEL SECURITY"
    )
    assert db.another("bob").value("SELECT count(*) FROM p_0") == 4
    assert db.another("bob").column("SELECT tenant FROM p_1") == [1]


def test_a_shard_that_is_made_by_hand_is_closed_too(db, alice):
    db.run(f"GRANT CREATE ON DATABASE {db.database} TO alice")
    run(alice, GENES, SECURE)
    alice.run("""CREATE TABLE "it's" (LIKE p INCLUDING ALL);
        ALTER TABLE p ATTACH PARTITION "it's" FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE SCHEMA s CREATE TABLE odd PARTITION OF public.p FOR VALUES WITH (MODULUS 2, REMAINDER 1)""")
    assert partitions(db, "relrowsecurity") == ["it's", "odd"]


def test_other_partitioned_tables_are_left_alone(db, alice):
    by_tenant = f"CREATE TABLE p ({COLUMNS}) PARTITION BY RANGE (tenant)"
    run(alice, DEFAULTS, by_tenant, "CREATE TABLE rest PARTITION OF p DEFAULT", FILL, SECURE)
    alice.run("REVOKE ALL ON p FROM bob")
    assert db.another("bob").value("SELECT count(*) FROM rest") == 8


@pytest.mark.once
def test_partitions_by_other_numbers_of_time_are_left_alone(db, alice):
    alice.run(f"""CREATE TABLE p (tenant bigint) PARTITION BY RANGE (tenant);
                  CREATE TABLE p_2024 PARTITION OF p FOR VALUES FROM (2024) TO (2025);
                  CREATE TABLE p_2025_01 PARTITION OF p FOR VALUES FROM (20250101) TO (20250201);
                  CREATE TABLE p_2026 PARTITION OF p FOR VALUES FROM (1767225600000) TO (1798761600000);
                  CREATE TABLE p_0001 PARTITION OF p FOR VALUES FROM (1e15) TO (2e15); {SECURE}""")
    assert partitions(db, "NOT relrowsecurity") == ["p_0001", "p_2024", "p_2025_01", "p_2026"]


@pytest.mark.parametrize("type", ["bigint", "uuid"])
def test_calendar_partitions_of_ids_from_elsewhere_are_closed(db, alice, type):
    run(alice, f"CREATE TABLE p (id {type}, tenant int) PARTITION BY RANGE (id)", MONTHS, SECURE)
    assert partitions(db) == partitions(db, "relrowsecurity") != []


def test_partitions_change_owner_with_their_parent(db, alice):
    run(alice, RANGE, OLD_AND_NEW, FILL, SECURE)
    db.run("ALTER TABLE p OWNER TO bob")
    assert partitions(db) == partitions(db, "relowner = 'bob'::regrole")
    alice.fails("42501", "permission denied", "TABLE p_new_0")


def test_a_foreign_key_is_not_validated_against_hidden_rows(db, alice):
    run(alice, "CREATE TABLE tenants (id bigint PRIMARY KEY)", GENES, SHARDS, SECURE, FORCE)
    key = "ADD CONSTRAINT k FOREIGN KEY (tenant) REFERENCES tenants"
    run(alice, f"ALTER TABLE p {key}", "ALTER TABLE p DROP CONSTRAINT k")
    db.run(FILL)
    for statement in [
        f"ALTER TABLE p {key}",
        f"ALTER TABLE p_0 {key} NOT VALID; ALTER TABLE p_0 VALIDATE CONSTRAINT k",
        "ALTER TABLE p ADD other bigint DEFAULT 9 REFERENCES tenants",
    ]:
        alice.fails("42501", "hides its rows.*NO FORCE", statement)
    alice.run("""ALTER TABLE p ADD other bigint REFERENCES tenants, ADD CONSTRAINT c CHECK (id > 0) NOT VALID;
                 ALTER TABLE p VALIDATE CONSTRAINT c""")
    way_on = f"ALTER TABLE p NO FORCE ROW LEVEL SECURITY; ALTER TABLE p {key}; {FORCE}"
    alice.fails("23503", "violates foreign key", way_on)
    db.fails("23503", "violates foreign key", f"ALTER TABLE p {key}")
    run(alice, "INSERT INTO tenants SELECT generate_series(0, 7)", way_on)
    assert partitions(db) == partitions(db, "relforcerowsecurity")


@pytest.mark.parametrize(
    ("kind", "partition", "rows"),
    [("shards", "p_0", 4), ("shards", "p_0 CONCURRENTLY", 4), ("old and new", "p_new", 8)],
)
def test_a_forced_partition_is_detached_with_its_rows_in_sight(db, alice, kind, partition, rows):
    run(alice, DEFAULTS, *KINDS[kind], FILL)
    alice.run("CREATE TABLE child (id bigint REFERENCES p); INSERT INTO child SELECT id FROM p")
    run(alice, SECURE, FORCE)
    detach = f"ALTER TABLE p DETACH PARTITION {partition}"
    db.another("bob").fails("42501", "must be owner", detach)
    alice.fails("23503", "violates foreign key", detach)
    assert_closed(db, "alice")
    run(alice, "DELETE FROM child", detach)
    count = f"SELECT count(*) FROM {partition.split()[0]}"
    assert (alice.value(count), db.another("bob").value(count)) == (rows, 0)


def test_a_role_that_is_kept_out_of_our_schema_is_stopped_only_at_shards(db, alice):
    run(alice, GENES, SHARDS)
    db.run("REVOKE USAGE ON SCHEMA snowflake_internal FROM PUBLIC")
    alice.run(f"""CREATE TABLE other (n bigint) PARTITION BY RANGE (n);
                  CREATE TABLE other_1 PARTITION OF other FOR VALUES FROM (1) TO (2);
                  CREATE TABLE other_2 (LIKE other); ALTER TABLE other ATTACH PARTITION other_2 DEFAULT;
                  ALTER TABLE other ENABLE ROW LEVEL SECURITY; {GRANT}; REVOKE DELETE ON other FROM bob""")
    assert db.another("bob").rows("TABLE other_2") == []
    for statement in (SECURE, "REVOKE ALL ON p FROM bob"):
        alice.fails("42501", "schema snowflake_internal", statement)

    db.run("DROP TABLE p_1")
    shard = "TABLE p_1 PARTITION OF p FOR VALUES WITH (MODULUS 2, REMAINDER 1)"
    alice.fails("42501", "schema snowflake_internal", f"CREATE {shard}")
    db.run(f"""{SERVER}; ALTER TABLE p DROP CONSTRAINT p_pkey; CREATE FOREIGN {shard} SERVER far;
               ALTER TABLE p_1 OWNER TO alice""")
    alice.fails("42501", "schema snowflake_internal", GRANT)


def test_a_shard_that_the_caller_cannot_close_is_named(db, alice):
    alice.run(GENES)
    db.run(SHARDS)
    alice.fails("42501", "p_0.*OWNER TO", SECURE)


@pytest.mark.parametrize("kind", ["shards", "sharded months"])
@pytest.mark.parametrize("is_revoked_first", [True, False])
def test_partitions_lose_the_privileges_that_the_parent_does(db, alice, kind, is_revoked_first):
    table, parts = KINDS[kind]
    revoke = "REVOKE TRUNCATE, DELETE ON p FROM bob"
    run(alice, DEFAULTS, table, *([revoke, parts] if is_revoked_first else [parts, revoke]))
    assert partitions(db, "has_table_privilege('bob', oid, 'TRUNCATE, DELETE')") == []
    assert partitions(db, "has_table_privilege('bob', oid, 'SELECT')") == partitions(db)


def test_default_privileges_beyond_the_parents_go_with_row_security(db, alice):
    run(alice, GENES, SECURE, DEFAULTS, SHARDS, FILL)
    bob = db.another("bob")
    assert bob.rows("TABLE p_0") == []
    bob.fails("42501", "permission denied", "TRUNCATE p_0")
    alice.run("ALTER TABLE p DISABLE ROW LEVEL SECURITY")
    bob.fails("42501", "permission denied", "TABLE p_0")


def test_a_grant_on_one_shard_stays(db, alice):
    run(alice, GENES, SHARDS, FILL, "GRANT SELECT ON p_0 TO bob; GRANT INSERT ON p TO bob")
    alice.run("REVOKE INSERT ON p FROM bob")
    assert db.another("bob").value("SELECT count(*) FROM p_0") == 4


@pytest.mark.parametrize("order", ["secure, shard", "shard, secure", "shard, secure, grant"])
def test_a_foreign_shard_has_no_privileges_instead(db, alice, order):
    db.run(SERVER)
    steps = {"secure": SECURE, "shard": "SELECT gene_partition('p', 2, '{far}')", "grant": GRANT}
    run(
        alice, DEFAULTS, GENES.replace(", PRIMARY KEY (id)", ""), *map(steps.get, order.split(", "))
    )
    assert db.value("SELECT has_table_privilege('bob', 'p', 'SELECT')")
    assert partitions(db, "has_table_privilege('bob', oid, 'SELECT, DELETE, TRUNCATE')") == []
    alice.run("GRANT SELECT (id) ON p_0 TO PUBLIC")
    assert partitions(db, "has_any_column_privilege('bob', oid, 'SELECT')") == []
    assert findings(db) == []
    alice.run(FORCE)
    assert partitions(db, "has_table_privilege('alice', oid, 'SELECT')") == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "call", ["gene_split('p_0')", "gene_reshard('p', 4)", "gene_reshard('p', 3)"]
)
@pytest.mark.parametrize("was_open", [False, True])
def test_new_shards_are_closed_after_a_move(db, alice, call, was_open):
    run(alice, DEFAULTS, GENES, SHARDS, FILL, SECURE)
    if was_open:
        alice.run("ALTER TABLE p_0 DISABLE ROW LEVEL SECURITY")
    alice.run(f"CALL {call}")
    assert len(shards(db, "p")) > 2
    assert_closed(db)


def test_the_shards_of_a_month_are_split_under_force(db, alice):
    run(alice, DEFAULTS, RANGE, OLD_AND_NEW, FILL, SECURE, FORCE)
    before = schema(db)
    interrupted(alice, 1, "gene_split('p_new_0'")
    alice.run(GRANT)
    tables = db.column("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    assert [table for table in tables if db.another("bob").rows(f"TABLE {table}")] == ["p"]
    alice.run("CALL snowflake_move_undo('p_new_0')")
    assert {line for line in schema(db) ^ before if "ROW LEVEL" in line} == set()
    alice.run("CALL gene_reshard('p_new', 4)")
    assert len(shards(db, "p_new")) == 4
    assert_closed(db)
    assert_closed(db, "alice")


def test_a_forced_shard_is_split_with_its_foreign_key(db, alice):
    run(alice, DEFAULTS, GENES, SHARDS, FILL)
    alice.run("""CREATE TABLE tenants AS SELECT tenant FROM p; ALTER TABLE tenants ADD PRIMARY KEY (tenant);
                 ALTER TABLE p ADD FOREIGN KEY (tenant) REFERENCES tenants""")
    run(alice, SECURE, FORCE, "CALL gene_split('p_0')")
    assert db.rows("SELECT conname FROM pg_constraint WHERE NOT convalidated") == []
    assert_closed(db, "alice")


def test_the_check_reports_open_shards(db, alice):
    run(alice, DEFAULTS, GENES, SHARDS, FILL, SECURE, "ALTER TABLE p_1 DISABLE ROW LEVEL SECURITY")
    assert findings(db) == [
        ("public.p", "its row security does not cover 1 of its partitions, such as public.p_1")
    ]
    hint = db.value("SELECT hint FROM snowflake_check() WHERE problem ~ 'row security'")
    alice.run(hint.removeprefix("Run "))
    assert_closed(db)


def test_the_check_reports_a_replication_role_that_would_copy_nothing(db, alice):
    run(alice, DEFAULTS, GENES, SHARDS, SECURE)
    db.run("BEGIN; CREATE PUBLICATION everything FOR TABLE p; ALTER ROLE bob REPLICATION")
    assert [row[0] for row in findings(db)] == ["public.p"]
    db.run("ALTER ROLE bob BYPASSRLS")
    assert findings(db) == []
    db.run("ROLLBACK")


@pytest.mark.parametrize("tool", ["psql", "pg_restore"])
def test_a_dump_is_restored_as_it_was(db, alice, box, tmp_path, tool):
    run(
        alice, DEFAULTS, RANGE, SHARDED_MONTHS, FILL, SECURE, FORCE, "REVOKE TRUNCATE ON p FROM bob"
    )
    server = box.blank().start()
    server.execute("CREATE ROLE alice LOGIN; CREATE ROLE bob LOGIN")
    if tool == "psql":
        server.psql(db.server.client("pg_dump", database=db.database))
    else:
        db.server.client("pg_dump", "-Fc", f"--file={tmp_path / 'dump'}", database=db.database)
        server.client("pg_restore", "--jobs=4", "--dbname=postgres", tmp_path / "dump")
    restored = Session(server)
    assert schema(restored) == schema(db)
    assert_closed(restored)


@pytest.mark.once
@from_release("0.2.0")
def test_the_update_names_open_shards(old_box):
    session = Session(old_box.server())
    run(session, GENES, SHARDS, SECURE)
    session = Session(restart_on_this_version(session.server))
    session.run(UPDATE)
    assert any("public.p_0" in notice for notice in session.notices)
