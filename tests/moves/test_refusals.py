"""What can't be moved is named before any work starts, and leaves nothing behind."""

import pytest

from support.moves.tables import MOVE, PREPARE, leftovers, plain_tables, schema

PASS = "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';"
PARTITIONED = """DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY HASH (id);
                 CREATE TABLE a PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
                 CREATE TABLE b PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1);"""

# What is done to the tables t and t2, and what the error then says.
OBSTACLES = {
    "ALTER TABLE t DROP CONSTRAINT t_pkey": "has no primary key",
    "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id) DEFERRABLE": "checked at once",
    "ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY": "forces row security",
    "ALTER TABLE t DROP CONSTRAINT t_pkey; CREATE UNIQUE INDEX i ON t (id DESC)": "public.i is not in its columns",
    "RESET ROLE; CREATE PUBLICATION p FOR TABLE t": "publication p must be altered, and belongs to postgres",
    "RESET ROLE; CREATE PUBLICATION p FOR TABLES IN SCHEMA public": "target public.t2 is in publication p",
    "RESET ROLE; CREATE PUBLICATION p FOR ALL TABLES": "p is FOR ALL TABLES",
    "ALTER TABLE t SET UNLOGGED": "temporary or unlogged",
    "CREATE TABLE heir () INHERITS (t)": "by inheritance",
    "CREATE MATERIALIZED VIEW m AS SELECT t FROM t": "take along column t of materialized view public.m",
    "CREATE DOMAIN d AS t": "take along type public.d",
    "CREATE FUNCTION g(t) RETURNS int IMMUTABLE RETURN 1; CREATE INDEX i ON t (g(t))": "take along index public.i",
    "ALTER TABLE t ADD CONSTRAINT c CHECK (n <> 't'::regclass::int)": "has c, which names the table itself",
    "CREATE TABLE u (id int REFERENCES t); ALTER TABLE t2 ADD PRIMARY KEY (n, id)": "u_id_fkey of public.u needs a key",
    "CREATE TABLE u (whole t)": "take along column whole of table public.u",
    "RESET ROLE; CREATE TABLE u (); CREATE POLICY p ON u USING (EXISTS (TABLE t))": "public.u must be altered",
    "RESET ROLE; CREATE VIEW v AS TABLE t": "v must be altered, and belongs to postgres",
    "RESET ROLE; CREATE TABLE u (id int REFERENCES t)": "u must be altered",
    "GRANT SELECT ON t TO bob WITH GRANT OPTION; SET ROLE bob; GRANT SELECT ON t TO PUBLIC": "granted by bob",
    "CREATE VIEW v AS TABLE t; RESET ROLE;"
        "INSERT INTO pg_seclabel VALUES ('v'::regclass, 'pg_class'::regclass, 0, 'a', 'b')": "v has a security label",
    "CREATE VIEW v AS SELECT repeat('x', id) FROM t": "switch would fail: function repeat",
    "ALTER TABLE t2 ADD extra int": "number 3 is missing in public.t, but extra in public.t2",
    "ALTER TABLE t2 ALTER n TYPE smallint": "Column n of public.t2 is neither",
    "ALTER TABLE t2 ALTER n TYPE real": "Column n of public.t2 is neither",
    "ALTER TABLE t2 ALTER id ADD GENERATED ALWAYS AS IDENTITY": "identity column only in",
    "ALTER TABLE t2 ADD FOREIGN KEY (n) REFERENCES t": "must not have constraint t2_n_fkey",
    PASS + "CREATE TRIGGER own BEFORE INSERT ON t2 EXECUTE FUNCTION f()": "must not have trigger own",
    "DROP TABLE t2; CREATE TABLE t2 (LIKE t) PARTITION BY LIST (n)": "target can't have its t_pkey",
    PARTITIONED + "CREATE UNIQUE INDEX ON a (n)": r"Partition public.a has UNIQUE INDEX btree \(n\)",
    PARTITIONED + "DROP TABLE t2; CREATE TABLE t2 (LIKE t) PARTITION BY LIST (id);"
        "CREATE TABLE c PARTITION OF t2 DEFAULT; GRANT SELECT (n) ON a TO bob": "a has the privileges .* on column n",
    PARTITIONED + "CREATE VIEW v AS TABLE a": "take along view public.v, which depends on public.a",
    PARTITIONED + "ALTER TABLE a ALTER n SET DEFAULT 1": "n of public.a has another default",
}  # fmt: skip


def test_each_obstacle_is_named(db, alice):
    for change, named in OBSTACLES.items():
        plain_tables(alice, 1)
        db.run(f"SET ROLE alice; {change}; RESET ROLE")
        alice.fails(
            "42883" if "repeat" in change else "0A000", f"cannot move public.t.*{named}", MOVE
        )
        assert leftovers(db) == db.rows("TABLE t2") == [], change
        db.run("""DROP PUBLICATION IF EXISTS p; DROP TABLE IF EXISTS t, t2, u CASCADE;
                  DROP FUNCTION IF EXISTS f""")


def test_an_obstacle_that_comes_late_stops_the_switch(owner):
    owner.run(PREPARE)
    owner.run("CREATE TABLE u (whole t)")
    owner.fails("0A000", "column whole", MOVE)


def test_an_adoption_names_the_obstacle_of_its_last_table_before_it_moves_the_first(owner):
    owner.run("""CREATE TABLE child (id int PRIMARY KEY REFERENCES t);
                 CREATE VIEW v AS SELECT repeat('x', id) FROM t""")
    before = schema(owner)
    owner.fails(
        "0A000", "view public.v can't be made again", "CALL snowflake_adopt_online('t', 'id')"
    )
    assert schema(owner) == before


def test_a_wrong_call_says_what_is_wrong(db, owner):
    owner.run("""CREATE TABLE filled AS TABLE t; CREATE VIEW v AS TABLE t; CREATE TABLE t3 (LIKE t);
                 CREATE TABLE g (id bigint PRIMARY KEY) PARTITION BY HASH (id gene_id_ops)""")
    for sqlstate, message, call in [
        ("22004", "must not be null", "snowflake_move('t', NULL)"),
        ("22023", "batch must be", "snowflake_move('t', 't2', 0)"),
        ("22023", "pause must be", "snowflake_move('t', 't2', pause => '-1 s')"),
        ("22023", "another table", "snowflake_move('t', 't')"),
        ("55000", "is not empty", "snowflake_move('t', 'filled')"),
        ("55000", "is not empty.*rows first", "snowflake_move('t3', 't')"),
        ("42809", "not a table", "snowflake_move('v', 't2')"),
        ("55000", "not being moved", "snowflake_move_undo('t')"),
        ("55000", "not being moved", "snowflake_move_finish('t')"),
        ("42703", "does not exist", "snowflake_adopt_online('t', 'nope')"),
        ("42809", "not partitioned by gene", "gene_reshard('t', 2)"),
        ("55000", "has no partitions", "gene_reshard('g', 2)"),
        ("22023", "shards must be", "gene_reshard('g', 4097)"),
        ("42809", "not a partition", "gene_split('g')"),
        ("22023", "ways must be", "gene_split('g', 1)"),
    ]:
        owner.fails(sqlstate, message, f"CALL {call}")
    owner.fails("25001", "inside a transaction block.*autocommit", f"BEGIN; {MOVE}")
    owner.run("ROLLBACK")
    assert leftovers(db) == []

    owner.run(PREPARE)
    owner.run("ALTER TABLE t3 ADD PRIMARY KEY (id)")
    for call in [
        "move('t', 't3')",
        "move('t3', 't2')",
        "move('t2', 't3')",
        "adopt_online('t', 'id')",
    ]:
        owner.fails("55006", "part of another move", f"CALL snowflake_{call}")


@pytest.mark.slow
def test_an_action_on_a_partition_key_comes_along_only_where_it_can(owner, sandbox):
    owner.run("""CREATE TABLE child (id int REFERENCES t ON UPDATE CASCADE) PARTITION BY LIST (id);
                 CREATE TABLE one PARTITION OF child FOR VALUES IN (1);
                 CREATE TABLE rest PARTITION OF child DEFAULT; INSERT INTO child VALUES (1)""")
    if sandbox.major < 18:
        owner.fails("0A000", "changes a partition key", MOVE)
    else:
        owner.run(MOVE)
    owner.run("UPDATE t SET id = 0 WHERE id = 1")
    assert owner.column("TABLE rest") == [0]
