"""How long snowflake_check() takes in a database with many tables."""

from functools import partial

from tools.bench.measure import seconds, take_turns
from tools.bench.render import table
from tools.sandbox import Sandbox, Server

RELATIONS = 5000

PLAIN = """
    CREATE TABLE t{n} (id bigint PRIMARY KEY DEFAULT snowflake_next(), item_count integer);
    INSERT INTO t{n} DEFAULT VALUES"""
BY_GENE = """
    CREATE TABLE t{n} (id bigint PRIMARY KEY, user_id bigint NOT NULL, CHECK (gene_matches(id, user_id)))
        PARTITION BY HASH (id gene_id_ops);
    SELECT gene_partition('t{n}', 250);
    INSERT INTO t{n} SELECT gene_next(u), u FROM generate_series(1, 250) AS u"""
BY_DAY = """
    CREATE TABLE t{n} (id bigint PRIMARY KEY DEFAULT snowflake_next()) PARTITION BY RANGE (id);
    DO $$ BEGIN FOR day IN -245..4 LOOP
        EXECUTE format('CREATE TABLE %I PARTITION OF t{n} FOR VALUES FROM (%s) TO (%s)', 't{n}_' || day,
                       snowflake_floor(current_date + day), snowflake_floor(current_date + day + 1));
        INSERT INTO t{n} SELECT snowflake_floor(current_date + day) WHERE day <= 0;
    END LOOP; END $$"""

# The statements that make a table, and how many tables it takes.
SCHEMAS = {
    "5,000 tables with an ID default": (PLAIN, RELATIONS),
    "20 tables of 250 gene partitions": (BY_GENE, RELATIONS // 250),
    "20 tables of 250 daily partitions": (BY_DAY, RELATIONS // 250),
}


def first_check(server: Server, database: str) -> float:
    """The seconds that it takes in a new session, whose caches are empty."""
    with server.connect(database) as connection:
        return seconds(connection, "SELECT * FROM snowflake_check()")


def report(sandbox: Sandbox) -> str:
    """Seconds for each schema, before its catalogs are analyzed and after."""
    server = sandbox.server({"autovacuum": "off"})
    databases = {schema: f"checked_{n}" for n, schema in enumerate(SCHEMAS)}
    for schema, (statements, tables) in SCHEMAS.items():
        server.execute(f"CREATE DATABASE {databases[schema]}")
        with server.connect(databases[schema], options="-c synchronous_commit=off") as connection:
            connection.execute("CREATE EXTENSION snowflake_ext")
            for n in range(tables):
                connection.execute(statements.format(n=n))

    cases = {schema: partial(first_check, server, databases[schema]) for schema in SCHEMAS}
    unanalyzed = take_turns(cases, 5)
    for database in databases.values():
        server.client("vacuumdb", "--analyze-only", database=database)
    analyzed = take_turns(cases, 5)
    rows = [(schema, f"{unanalyzed[schema]:.2f}", f"{analyzed[schema]:.2f}") for schema in SCHEMAS]
    return table(["Seconds in a new session", "Catalogs not analyzed", "Analyzed"], rows)
