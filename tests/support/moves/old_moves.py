"""Moves that a release leaves unfinished, and what this version must be able to do with them."""

from support.helpers import Session
from support.moves.tables import id_type, interrupted, leftovers, phase, shards

OWNER = "CREATE ROLE shop LOGIN"

# Each table's call, without its last arguments.
CALLS = {
    "copying": "snowflake_move('copying', 'copying_wide'",
    "ready": "snowflake_move('ready', 'ready_wide'",
    "switched": "snowflake_move('switched', 'switched_wide'",
    "adopted": "snowflake_adopt_online('adopted', 'id'",
    "split": "gene_split('split_0'",
    "resharded": "gene_reshard('resharded', 3",
}
PLAIN = ["copying", "ready", "switched"]


def has_moves(release):
    return release.version != "0.1.0"


def begin_moves(server, release):
    """Leaves a move of each kind and in each phase, in the schema of an ordinary role."""
    if not has_moves(release):
        return
    server.execute(f"{OWNER}; CREATE SCHEMA AUTHORIZATION shop")
    with Session(server, user="shop") as shop:
        for table in PLAIN:
            shop.run(f"""CREATE TABLE {table} (id integer PRIMARY KEY, n integer);
                         CREATE TABLE {table}_wide (id bigint, n integer)""")
        shop.run("CREATE TABLE adopted (id serial PRIMARY KEY, n integer)")
        for table, count in [("split", 1), ("resharded", 2)]:
            shop.run(f"""CREATE TABLE {table} (id bigint PRIMARY KEY, n integer)
                         PARTITION BY HASH (id gene_key_ops);
                         SELECT gene_partition('{table}', {count})""")
        for table in CALLS:
            shop.run(f"INSERT INTO {table} SELECT g, g FROM generate_series(1, 12) AS g")
        shop.run("""CREATE TABLE lines (id integer PRIMARY KEY REFERENCES switched);
                    INSERT INTO lines VALUES (5);
                    CREATE VIEW total AS SELECT sum(n) FROM switched""")

        shop.run(f"CALL {CALLS['ready']}, switch => false)")
        shop.run(f"CALL {CALLS['switched']})")
        for table in "copying", "adopted", "split", "resharded":
            interrupted(shop, rows=4, call=CALLS[table])
        for table in CALLS:
            shop.run(f"DELETE FROM {table} WHERE id = 1")


def assert_moves_can_end(server, release):
    """Finishes them all, and undoes them all in a copy of the database. Then drops the tables."""
    if not has_moves(release):
        return
    with Session(server, user="shop") as shop:
        assert sorted(phase(shop)) == [*["copying"] * 4, "ready", "switched"]
        for table in CALLS:
            shop.run(f"UPDATE {table} SET n = -n WHERE id = 2; INSERT INTO {table} VALUES (13, 13)")
    server.execute("CREATE DATABASE undone TEMPLATE postgres STRATEGY file_copy", "template1")

    with Session(server, user="shop") as shop:
        for table, call in CALLS.items():
            if table != "switched":
                shop.run(f"CALL {call})")
            if table in PLAIN:
                shop.run(f"CALL snowflake_move_finish('{table}')")
        assert_ended(shop, "bigint", split=2, resharded=3)
        assert shop.value("INSERT INTO adopted DEFAULT VALUES RETURNING id") > 2**53
        shop.run("DROP SCHEMA shop CASCADE")

    with Session(server, "undone", "shop") as shop:
        for table in shop.column("SELECT tbl::text FROM snowflake_moves"):
            shop.run(f"CALL snowflake_move_undo('{table}')")
        assert_ended(shop, "integer", split=1, resharded=2)


def assert_ended(shop, type, **shard_counts):
    # pg_upgrade to 18 names each NOT NULL after its table, and an inherited one can't be renamed.
    stuck = shop.column("""SELECT conname FROM pg_constraint JOIN pg_class ON pg_class.oid = conrelid
                           WHERE contype = 'n' AND (relispartition OR relkind = 'p')""")
    assert (phase(shop), set(leftovers(shop)) - set(stuck)) == ([], set())
    for table in CALLS:
        rows = shop.rows(f"SELECT id, n FROM {table} ORDER BY id")
        assert rows == [(2, -2), *((n, n) for n in range(3, 14))], table
        if table in shard_counts:
            assert len(shards(shop, table)) == shard_counts[table]
        else:
            assert id_type(shop, table) == type, table
    shop.run("UPDATE switched SET n = 0")
    assert shop.value("TABLE total") == 0
    shop.fails("23503", "lines", "DELETE FROM switched")
