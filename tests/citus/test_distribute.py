"""gene_distribute(). All but Citus's own part is tried on any server, from a dry run."""

import pytest

from support.checking import assert_well
from support.gene_columns import COUNT, ROWS, SHOP, TABLES, add_gene_columns
from support.helpers import Session, held_up
from support.manual import assert_script_holds
from support.plans import tasks
from tools import citus

RUN = f"SELECT gene_distribute({TABLES}, dry_run => false)"
KEYS = """
    SELECT conrelid::regclass || ' ' || pg_get_constraintdef(oid) FROM pg_constraint
    WHERE contype IN ('p', 'u', 'f') AND connamespace = 'public'::regnamespace ORDER BY 1
"""
EXTENDED = [
    "items FOREIGN KEY (order_id, gene) REFERENCES orders(id, gene) ON DELETE CASCADE",
    "items PRIMARY KEY (id, gene)",
    "orders FOREIGN KEY (user_id, gene) REFERENCES users(id, gene)",
    "orders PRIMARY KEY (id, gene)",
    "users PRIMARY KEY (id, gene)",
]
ODD = """
    CREATE SCHEMA "a (b"; SET search_path = "a (b", public;
    CREATE TABLE "Docs)" ("i'd" bigint DEFAULT gene_default(), "te)nant" varchar NOT NULL, slug text,
        CHECK (gene_matches("i'd", gene_hash("te)nant"))),
        CONSTRAINT "k)" PRIMARY KEY ("i'd") INCLUDE (slug) WITH (fillfactor = 70));
    CREATE UNIQUE INDEX by_slug ON "Docs)" ("te)nant", (slug || ')''(') DESC) NULLS NOT DISTINCT WHERE slug <> '';
    COMMENT ON INDEX by_slug IS 'it''s %s'; COMMENT ON CONSTRAINT "k)" ON "Docs)" IS 'the key';
    ALTER TABLE "Docs)" CLUSTER ON "k)", REPLICA IDENTITY USING INDEX "k)";
    CREATE TABLE tenants (name text PRIMARY KEY);
    CREATE TABLE notes (doc bigint NOT NULL CONSTRAINT of_doc REFERENCES "Docs)" DEFERRABLE,
        line int, UNIQUE (line, doc));
    COMMENT ON CONSTRAINT of_doc ON notes IS 'its document';
    INSERT INTO tenants VALUES ('é'); INSERT INTO "Docs)" ("te)nant", slug) VALUES ('é', 's');
    INSERT INTO notes SELECT "i'd", 1 FROM "Docs)";
    ALTER TABLE "Docs)" ADD FOREIGN KEY ("te)nant") REFERENCES tenants NOT VALID
"""
ODD_TABLES = """ARRAY['notes', '"Docs)"', 'tenants', 'notes']::regclass[]"""


@pytest.fixture
def alone(alice):
    """The shop of an owner who is no superuser, on a server without Citus."""
    alice.run(f"{SHOP}; {ROWS}")
    return alice


def test_the_tables_get_gene_columns_and_keep_their_rows_and_keys(alone):
    rows = alone.value(COUNT)
    alone.run(f"SELECT gene_distribute({TABLES})")
    assert alone.notices == [
        "reads and writes of these tables are blocked until the transaction ends, for about 4 s"
    ]
    assert "gene" not in "".join(alone.column(KEYS))
    add_gene_columns(alone)
    assert (alone.column(KEYS), alone.value(COUNT)) == (EXTENDED, rows)
    assert alone.rows("INSERT INTO items (order_id) SELECT max(id) FROM orders RETURNING gene") == [
        (39,)
    ]
    alone.fails("23505", "orders_pkey", "INSERT INTO orders SELECT id, user_id FROM orders")
    again = alone.column(f"SELECT gene_distribute({TABLES})")
    assert not any("ADD gene" in statement or "PRIMARY" in statement for statement in again)
    alone.fails("55000", "needs the extension citus", RUN)


def test_all_else_about_a_key_is_as_it_was(db):
    db.run(ODD)
    before = db.server.client("pg_dump", "--schema-only", db.database).splitlines()
    add_gene_columns(db, ODD_TABLES)
    after = db.server.client("pg_dump", "--schema-only", db.database).splitlines()

    def without_genes(lines):
        lines = (line.replace(", gene)", ")").rstrip(",") for line in lines)
        return [
            it
            for it in lines
            if "restrict" not in it and "gene integer" not in it and "(gene = " not in it
        ]

    assert without_genes(after) == without_genes(before)
    assert "".join(after).count(", gene)") == 8
    assert db.column("SELECT gene = gene_hash('é') FROM notes") == [True]


@pytest.mark.parametrize(
    ("change", "sqlstate", "pattern"),
    [
        ("ALTER TABLE users ADD UNIQUE (name)", "0A000", "users_name_key would hold only within each gene"),
        ("CREATE UNIQUE INDEX i ON users ((id + 1))", "0A000", "i would hold only"),
        ("CREATE UNIQUE INDEX i ON users (name) INCLUDE (id)", "0A000", "i would hold only"),
        ("ALTER TABLE users ADD EXCLUDE (id WITH =)", "0A000", "would hold only.*gene WITH ="),
        ("ALTER TABLE orders DROP CONSTRAINT orders_check, ADD CHECK (id < 9 OR gene_matches(id, user_id))",
         "0A000", "orders_pkey would hold only"),
        ("ALTER TABLE orders ADD shop_id bigint NOT NULL DEFAULT 1 REFERENCES users", "0A000", "another gene"),
        ("ALTER TABLE items ADD FOREIGN KEY (order_id) REFERENCES users NOT VALID", "0A000", "another gene"),
        ("ALTER TABLE items ADD FOREIGN KEY (order_id) REFERENCES orders ON UPDATE CASCADE", "0A000", "NO ACTION"),
        ("CREATE TABLE t (id bigint REFERENCES orders)", "0A000", "of public.t, because that table is not in the list"),
        ("CREATE TABLE t (LIKE orders INCLUDING ALL); ALTER TABLE items ADD FOREIGN KEY (id) REFERENCES t NOT VALID",
         "0A000", "public.t is not in the list"),
        ("CREATE TABLE t (n int PRIMARY KEY); ALTER TABLE items ADD FOREIGN KEY (n) REFERENCES t NOT VALID",
         "42501", "must be owner of table public.t"),
        ("ALTER TABLE orders DROP CONSTRAINT orders_user_id_fkey", "55000", "users, because no column"),
        ("ALTER TABLE users ADD gene text", "42701", '"gene" is not a gene column'),
        ("CREATE VIEW v AS SELECT name FROM users GROUP BY id", "2BP01", "view public.v relies on"),
        ("CREATE TABLE child () INHERITS (items)", "0A000", "inheritance"),
        ("CREATE TRIGGER a BEFORE INSERT ON items FOR EACH ROW EXECUTE FUNCTION gene_assign()", "0A000", "trigger a"),
        ("CREATE PUBLICATION p FOR ALL TABLES", "55000", "publication p would go silent"),
        ("ALTER TABLE items ENABLE ROW LEVEL SECURITY", "0A000", "row security.*restrictive"),
        ("ALTER TABLE items ADD CHECK (n > 1) NOT VALID", "55000", "items_n_check is not validated"),
        ("ALTER TABLE items OWNER TO bob", "42501", "must be owner"),
    ],
)  # fmt: skip
def test_what_would_go_wrong_is_refused_by_a_dry_run(alone, change, sqlstate, pattern):
    alone.another().run(change)
    alone.fails(sqlstate, pattern, f"SELECT gene_distribute({TABLES})")


@pytest.mark.parametrize(
    ("change", "sqlstate", "pattern"),
    [
        ("CREATE TABLE outbox (u bigint REFERENCES users)", "0A000", "neither published nor polled"),
        ("ALTER TABLE users ADD last bigint REFERENCES orders", "0A000", "can't refer to public.orders"),
        ("CREATE TABLE t (n int PRIMARY KEY) PARTITION BY HASH (n); ALTER TABLE users ADD n int REFERENCES t",
         "0A000", "public.t, because a reference table can't have partitions"),
        ("CREATE PUBLICATION p FOR TABLE users", "55000", "users, because publication p"),
    ],
)  # fmt: skip
def test_so_is_what_would_go_wrong_with_a_reference_table(alone, change, sqlstate, pattern):
    superuser = alone.another()
    superuser.run(change)
    superuser.fails(sqlstate, pattern, "SELECT gene_distribute('{orders,items}')")


def test_a_key_that_ignores_case_is_not_taken_for_one_that_tells_the_gene(db):
    db.run(
        """CREATE EXTENSION citext;
           CREATE TABLE t (id bigint, k citext PRIMARY KEY, CHECK (gene_matches(id, gene_hash(k))))"""
    )
    db.fails("55000", "no column", "SELECT gene_distribute('{t}')")
    db.fails("22004", "null", "SELECT gene_distribute('{t,NULL}')")
    db.fails("42809", "not a table", "SELECT gene_distribute('{pg_locks}')")


def test_an_owner_distributes_her_tables_all_or_none_and_can_add_one_later(coordinator, nodes):
    coordinator.run("CREATE ROLE alice LOGIN; GRANT CREATE ON SCHEMA public TO alice")
    alice = coordinator.another("alice")
    alice.run(f"{SHOP}; {ROWS}")
    rows, keys = alice.value(COUNT), alice.column(KEYS)
    alice.run(f"BEGIN; {RUN}; ROLLBACK")
    assert (alice.column(KEYS), alice.rows("TABLE citus_tables")) == (keys, [])

    writer = alice.another("alice")
    writer.run("BEGIN; INSERT INTO orders (user_id) VALUES (3)")
    assert held_up(alice.column, RUN, by=writer)
    assert (alice.column(KEYS), Session(nodes[2], user="alice").value(COUNT)) == (
        EXTENDED,
        rows + 1,
    )
    assert alice.value("SELECT pg_relation_size('orders')") == 0
    assert alice.column(RUN) == []
    writer.run("INSERT INTO orders (user_id) VALUES (3)")

    alice.run("""CREATE TABLE payments (id bigint PRIMARY KEY DEFAULT gene_default(), order_id bigint NOT NULL,
                                        CHECK (gene_matches(id, gene_shard(order_id))));
                 INSERT INTO payments (order_id) SELECT id FROM orders""")
    alice.run("SET citus.shard_count = 3; SELECT gene_distribute('{payments,orders}', false)")
    assert tasks(
        alice, "SELECT FROM payments JOIN orders o ON o.id = order_id WHERE user_id = 3"
    ) == [1]
    assert_well(coordinator)


def test_odd_names(coordinator):
    coordinator.run(ODD)
    coordinator.run(f"SELECT gene_distribute({ODD_TABLES}, false)")
    query = """SELECT line FROM notes JOIN "Docs)" ON doc = "i'd" WHERE "te)nant" = 'é'"""
    assert (tasks(coordinator, query), coordinator.value(query)) == ([1], 1)


def test_gene_partitions_with_an_index_of_their_own_and_a_reference_table(coordinator):
    coordinator.run("""
        CREATE TABLE countries (code text PRIMARY KEY);
        CREATE TABLE users (id bigint PRIMARY KEY, email text UNIQUE, country text REFERENCES countries);
        CREATE TABLE orders (id bigint PRIMARY KEY DEFAULT gene_default(), user_id bigint NOT NULL REFERENCES users,
                             request text, CHECK (gene_matches(id, user_id))) PARTITION BY HASH (id gene_id_ops);
        CREATE TABLE items (order_id bigint NOT NULL REFERENCES orders, buyer bigint REFERENCES users)
        PARTITION BY HASH (order_id gene_id_ops);
        SELECT gene_partition('orders', 2), gene_partition('items', 2);
        CREATE UNIQUE INDEX ON orders_1 (user_id, request);
        INSERT INTO users VALUES (7, 'a'); INSERT INTO orders (user_id, request) VALUES (7, 'r');
        INSERT INTO items SELECT id, 7 FROM orders""")
    coordinator.run("SELECT gene_distribute('{orders,items}', false)")
    assert coordinator.column(
        "SELECT table_name::text FROM citus_tables WHERE citus_table_type = 'reference' ORDER BY 1"
    ) == ["countries", "users"]
    query = """SELECT request FROM users u JOIN orders o ON user_id = u.id JOIN items ON order_id = o.id
               WHERE email = 'a' AND u.id = 7"""
    assert (tasks(coordinator, query), coordinator.value(query)) == ([1], "r")
    assert coordinator.value("SELECT pg_relation_size('users')") == 0
    coordinator.fails("0A000", "Citus manages it", "SELECT gene_skew('orders')")
    assert coordinator.column("SELECT rows FROM gene_hotspots('orders')") == [1]
    coordinator.fails(
        "23505", "user_id, request", "INSERT INTO orders (user_id, request) VALUES (7, 'r')"
    )
    coordinator.fails("23503", "user_id", "INSERT INTO orders (user_id) VALUES (8)")


def test_tables_that_refer_to_a_reference_table_already(coordinator):
    coordinator.run(f"{SHOP}; {ROWS}")
    rows = coordinator.value(COUNT)
    coordinator.run("SELECT create_reference_table('users')")
    coordinator.run("SELECT gene_distribute('{orders,items}', false)")
    assert (
        tasks(coordinator, "SELECT FROM sales WHERE user_id = 7"),
        coordinator.value(COUNT),
    ) == ([1], rows)
    coordinator.fails("23503", "user_id", "INSERT INTO orders (user_id) VALUES (99)")


def test_the_manuals_way_from_one_server_to_a_cluster(citus_box, tmp_path):
    assert_script_holds(*citus.example(citus_box), tmp_path)
