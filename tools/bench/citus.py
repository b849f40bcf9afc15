"""What gene columns cost on a Citus cluster, beside statements that name the gene themselves."""

from functools import partial

from tools import citus
from tools.bench.measure import SETTINGS, Ratios, paired, per_second, seconds
from tools.bench.render import ratio_table
from tools.sandbox import Sandbox, Server

CLUSTER = SETTINGS | {"citus.shard_count": 32, "synchronous_commit": "off"}
SHOP = """
    CREATE TABLE users (id bigint PRIMARY KEY DEFAULT snowflake_next(), name text);
    CREATE TABLE orders (id bigint PRIMARY KEY DEFAULT gene_default(),
        user_id bigint NOT NULL REFERENCES users, note text, CHECK (gene_matches(id, user_id)));
    CREATE INDEX ON orders (user_id);
    INSERT INTO users SELECT n, md5(n::text) FROM generate_series(1, 1000000) AS n;
    INSERT INTO orders SELECT id << 10, id, name FROM users
"""
# An order of that shop, its gene, and IDs that no row has yet.
VALUES = r"""
    \set user random(1, 1000000)
    \set id :user * 1024
    \set gene :user % 4096
    \set new random(1, 1000000000000) * 4194304 + :gene * 1024
    \set new_user random(1, 1000000000000) * 4096 + :gene
"""
# For each subject, the application's statement and one that leaves us nothing to do.
CASES = {
    "lookup by ID to one that names the gene": (
        "SELECT * FROM orders WHERE id = :id",
        "SELECT * FROM orders WHERE id = :id AND gene = :gene",
    ),
    "insert of an order to one that supplies its values": (
        "INSERT INTO orders (user_id) VALUES (:user)",
        "INSERT INTO orders (id, user_id, gene) VALUES (:new, :user, :gene)",
    ),
    "insert of a user, whose key is a default, likewise": (
        "INSERT INTO users (name) VALUES ('a')",
        "INSERT INTO users (id, name, gene) VALUES (:new_user, 'a', :gene)",
    ),
}


def statements(server: Server) -> Ratios:
    def time(mode: str, statement: str) -> float:
        return 1 / per_second(server, VALUES + statement, 1, mode, "", times=2000)

    return [
        (f"{subject}, {way}", paired(*(partial(time, mode, it) for it in pair), rounds=21))
        for subject, pair in CASES.items()
        for way, mode in [("planned each time", "extended"), ("prepared", "prepared")]
    ]


def other_tables(sandbox: Sandbox) -> Ratios:
    """Both sessions are of one server, so it doesn't preload the library."""
    server = citus.cluster(sandbox, CLUSTER | {"shared_preload_libraries": "citus"})[0]
    server.execute("CREATE TABLE spread (id bigint PRIMARY KEY); CREATE TABLE own (LIKE spread)")
    server.execute("SELECT create_distributed_table('spread', 'id')")

    def time(table: str, options: str) -> float:
        script = f"{VALUES}SELECT FROM {table} WHERE id = :id"
        return 1 / per_second(server, script, 1, "extended", options, times=5000)

    loaded = "-c session_preload_libraries=snowflake_ext"
    return [
        (
            f"lookup in {kind} table without genes, with the library to without",
            paired(partial(time, table, loaded), partial(time, table, "")),
        )
        for kind, table in [("a distributed", "spread"), ("a local", "own")]
    ]


def report(sandbox: Sandbox) -> str:
    coordinator = citus.cluster(sandbox, CLUSTER)[0]
    with coordinator.connect() as connection:
        connection.execute(SHOP)
        size = coordinator.value(
            "SELECT pg_total_relation_size('users') + pg_total_relation_size('orders')"
        )
        pause = seconds(connection, "SELECT gene_distribute('{users,orders}', dry_run => false)")
        connection.execute("VACUUM ANALYZE")
    version = coordinator.value("SHOW citus.version")
    rows = statements(coordinator)
    sandbox.remove_servers()
    return (
        f"{ratio_table([*rows, *other_tables(sandbox)])}\n"
        f"With Citus {version}, `gene_distribute` took {pause:.0f} s for {size / 2**20:.0f} MB.\n"
    )
