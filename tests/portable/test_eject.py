"""snowflake_eject() leaves a database that needs none of our files, or says what is in the way."""

import pytest

from support.helpers import HOUR, Session, gene_table, rises, settings, steady_traffic
from support.portable import SCRIPT, beside
from tools import staging

EJECT = "SELECT count(*) FROM snowflake_eject(dry_run => false)"

SHOP = """
    CREATE TABLE users (id bigint PRIMARY KEY DEFAULT snowflake_next(), token uuid DEFAULT comb_uuid(), name text,
                        code text GENERATED ALWAYS AS (snowflake_encode(id)) STORED);
    CREATE INDEX ON users (snowflake_time(id, 'twitter'));
    CREATE INDEX ON users (gene_hash(name), comb_time(token));
    CREATE TABLE orders (id bigint PRIMARY KEY DEFAULT gene_default(), user_id bigint NOT NULL REFERENCES users,
                         CHECK (gene_matches(id, user_id)));
    CREATE INDEX ON orders (gene_shard(id, 16)) WHERE gene_matches(id, user_id);
    CREATE TABLE items (id bigint NOT NULL DEFAULT gene_default(), order_id bigint NOT NULL REFERENCES orders,
                        CHECK (gene_matches(id, gene_shard(order_id)))) PARTITION BY LIST (gene_shard(order_id, 2));
    CREATE TABLE items_0 PARTITION OF items FOR VALUES IN (0);
    CREATE TABLE items_1 PARTITION OF items FOR VALUES IN (1);
    CREATE TABLE events (id bigint PRIMARY KEY DEFAULT snowflake_next()) PARTITION BY RANGE (id);
    SELECT snowflake_partition('events', '1 year', dry_run => false);
    CREATE VIEW placed AS SELECT id, created_at, worker_id FROM orders, snowflake_parse(id, 'gene');
    SELECT counter_create('invoice no', start => 100)
"""
SELL = """
    WITH customer AS (INSERT INTO users (name) VALUES ('é' || random()) RETURNING id),
         purchase AS (INSERT INTO orders (user_id) SELECT id FROM customer RETURNING id),
         item AS (INSERT INTO items (order_id) SELECT id FROM purchase RETURNING id),
         event AS (INSERT INTO events DEFAULT VALUES RETURNING id)
    SELECT customer.id, purchase.id >> 22 FROM customer, purchase, item, event
"""
FILES = "SELECT array_agg(relfilenode ORDER BY oid) FROM pg_class WHERE relname ~ '^(users|orders|items|events)'"
AMCHECK = """CREATE EXTENSION IF NOT EXISTS amcheck;
             SELECT bt_index_parent_check(oid, heapallindexed => true) FROM pg_class
             WHERE relkind = 'i' AND relnamespace = 'public'::regnamespace"""


def test_a_shop_leaves_for_a_host_and_comes_back(box, spare_box):
    """Each server's clock is behind the last one's, so only the handing over keeps IDs rising."""
    staging.uninstall(spare_box.pg_config, spare_box.stage)
    sales, invoices = [], []

    def sell(session, next_invoice):
        sales.extend(session.rows(SELL)[0] for _ in range(20))
        invoices.append(session.value(f"SELECT {next_invoice}"))
        assert len(Session(session.server, "shop").rows(AMCHECK)) > 5
        Session(session.server, "shop").run("DROP EXTENSION amcheck")

    def opened(server):
        server.execute("CREATE ROLE keeper LOGIN")
        server.execute("CREATE DATABASE shop OWNER keeper")
        return Session(server, "shop"), Session(server, "shop", "keeper")

    def move(source, target):
        dump = source.client("pg_dump", "-U", "keeper", "--no-owner", database="shop")
        target.psql(dump, "-U", "keeper", database="shop")

    home, keeper = opened(box.blank(clock=True).start())
    home.server.set_clock(2 * HOUR)
    home.run("CREATE EXTENSION snowflake_ext")
    keeper.run(SHOP)
    sell(keeper, "counter_next('invoice no')")
    nextval = f"nextval('{keeper.value('SELECT sequence::text FROM snowflake_counters')}')"
    files = home.value(FILES)
    home.server.set_clock(HOUR)
    home.run(EJECT)
    assert home.value(FILES) == files
    sell(keeper, nextval)

    host, tenant = opened(spare_box.blank(settings(worker_id=None)).start())
    assert host.rows("SELECT 1 FROM pg_available_extensions WHERE name = 'snowflake_ext'") == []
    move(home.server, host.server)
    sell(tenant, nextval)

    back, keeper = opened(box.blank().start())
    move(host.server, back.server)
    files = back.value(FILES)
    back.run("CREATE EXTENSION snowflake_ext")
    assert back.value(FILES) == files
    sell(keeper, "counter_next('invoice no')")

    users, ticks = zip(*sales, strict=True)
    assert rises(users) and rises(ticks[19::20]) and invoices == [100, 101, 102, 103]
    assert all(ticks[n] > max(ticks[:n]) for n in (20, 60))
    assert keeper.rows("SELECT count(*), min(worker_id), max(worker_id) FROM placed") == [
        (80, 1, 1)
    ]
    assert back.rows("SELECT * FROM snowflake_check() WHERE severity = 'error'") == []


def test_no_insert_fails_on_the_way_out_or_back(db):
    db.run(SHOP)
    with steady_traffic(db, SELL, "INSERT INTO events SELECT FROM generate_series(1, 50)"):
        for _ in range(2):
            db.run(EJECT)
            db.run("SELECT pg_sleep(0.1); CREATE EXTENSION snowflake_ext")
    assert db.value("SELECT count(*) FROM items") == db.value("SELECT count(*) FROM users") > 0


def test_a_dry_run_changes_nothing_and_its_statements_do_the_job(db):
    db.run(SHOP)
    db.run(
        "SELECT counter_next('invoice no', 5), setval(sequence, 1, false) FROM snowflake_counters"
    )
    invoices = db.value("SELECT sequence::text FROM snowflake_counters")
    first, dump = db.rows(SELL)[0], db.server.client("pg_dump", "-s", database=db.database)
    plan = db.column("SELECT snowflake_eject()")
    assert db.server.client("pg_dump", "-s", database=db.database).count("\n") == dump.count("\n")
    for statement in plan:
        db.run(statement)
    assert db.rows("SELECT 1 FROM pg_extension WHERE extname = 'snowflake_ext'") == []
    assert db.rows(SELL)[0] > first
    assert db.value("SELECT nextval(%s)", invoices) == 105


def test_it_is_all_or_nothing_and_for_a_superuser(db, alice):
    alice.fails("42501", "superuser", "SELECT snowflake_eject()")
    db.fails("22004", "null", "SELECT snowflake_eject(NULL)")
    db.run(SHOP)
    db.run(f"BEGIN; {EJECT}; {SELL}; ROLLBACK")
    alice.run("CREATE FUNCTION snowflake__settings() RETURNS jsonb RETURN '{}'::jsonb")
    alice.run("CREATE SEQUENCE snowflake__plain_tickets")
    db.run("ALTER SCHEMA public OWNER TO alice")
    db.fails("42710", "exists already, and belongs to alice", EJECT)
    assert db.value(f"{SELL}; SELECT counter_next('invoice no')") == 100


def test_every_obstacle_is_named_at_once(db, owner):
    gene_table(db, "sharded", "order_id", 2)
    db.run("""
        SELECT counter_create('c'), snowflake_claim('s', 1);
        CREATE TABLE numbered (n bigint DEFAULT counter_next('c'));
        CREATE VIEW status AS TABLE snowflake_status;
        CREATE FUNCTION poll() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN "snowflake_horizon" (); END';
        CREATE FUNCTION legacy(u uuid) RETURNS timestamptz LANGUAGE sql
            AS $$ SELECT comb_time(coalesce(u), 'legacy') $$;
        CREATE FUNCTION fine(u uuid) RETURNS timestamptz LANGUAGE sql
            AS $$ SELECT comb_time(u) AS counter_next -- not snowflake_last()
            $$;
        CREATE TABLE logs (id bigint, CHECK (snowflake_time(id, 'twitter epoch=2020-01-01') > '2000-01-01'));
        CREATE INDEX spelled ON logs (snowflake_time(layout => 'Leaf', id => id));
        CREATE FUNCTION age(id bigint, l text DEFAULT 'js tick=1s') RETURNS timestamptz LANGUAGE sql
            AS 'SELECT snowflake_time(id, l)';
        CREATE TABLE turned (id bigint, k bigint, CHECK (gene_matches(key => k, id => id)));
        CREATE TRIGGER fill BEFORE INSERT ON turned FOR EACH ROW EXECUTE FUNCTION gene_assign();
        CREATE TABLE above (id bigint DEFAULT gene_default(), k bigint, CONSTRAINT c CHECK (gene_matches(id, k)))
            PARTITION BY LIST (k);
        CREATE TABLE below (LIKE above INCLUDING CONSTRAINTS) PARTITION BY HASH (id);
        ALTER TABLE above ATTACH PARTITION below DEFAULT;
        CREATE TABLE keyed (id bigint DEFAULT gene_default(), k bigint, CHECK (gene_matches(id, k)))
            PARTITION BY RANGE (id);
        CREATE TABLE columned (k bigint, gene smallint DEFAULT gene_default(), CHECK (gene = gene_key_shard(k)))""")
    owner.run("CALL snowflake_move('t', 't2', switch => false)")
    detail = db.fails("2BP01", "nextval", EJECT).diag.message_detail
    for part in [
        "table public.sharded needs operator class public.gene_id_ops",
        "column n of table public.numbered needs function public.counter_next",
        "view public.status needs view public.snowflake_status",
        "poll() uses snowflake_horizon",
        "legacy(uuid) uses comb_time",
        "spelled has the layout 'Leaf', which is 'twitter'",
        "column id of public.keyed",
        "column gene of table public.columned needs function public.gene_default()",
        "age(bigint,text) has the layout 'js tick=1s'",
        "the CHECK of public.turned",
        "column id of public.above",
        "claims that last",
        "move of public.t is not finished",
    ]:
        assert part in detail
    assert "fine" not in detail and "logs_id_check" not in detail
    db.fails("2BP01", "sharded", "SELECT snowflake_eject()")


def test_the_way_out_for_a_gene_table(db):
    db.run("""CREATE TABLE orders (id bigint PRIMARY KEY DEFAULT gene_default(), user_id bigint NOT NULL,
                                   CHECK (gene_matches(id, user_id))) PARTITION BY HASH (id gene_id_ops);
              SELECT gene_partition('orders', 2); INSERT INTO orders (user_id) VALUES (1), (2)""")
    db.fails("2BP01", "snowflake_move", EJECT)
    db.run("CREATE TABLE plain (LIKE orders INCLUDING ALL)")
    db.run("CALL snowflake_move('orders', 'plain')")
    db.run("CALL snowflake_move_finish('orders')")
    db.run(f"{EJECT}; INSERT INTO orders (user_id) VALUES (3)")
    assert db.column("SELECT gene_shard(id) FROM orders ORDER BY 1") == [1, 2, 3]


def test_no_role_loses_the_use_of_a_table(db):
    db.run("""DROP EXTENSION snowflake_ext; CREATE SCHEMA ids; CREATE EXTENSION snowflake_ext SCHEMA ids;
              CREATE TABLE o (id bigint DEFAULT ids.gene_default(), k bigint, CHECK (ids.gene_matches(id, k)));
              CREATE TABLE u (id bigint DEFAULT ids.snowflake_next());
              GRANT ALL ON o TO alice; GRANT ALL ON u TO bob; SET search_path = ids""")
    hint = db.fails("2BP01", "alice would need USAGE", EJECT).diag.message_hint
    db.run(f"{hint.removeprefix('Run ').removesuffix('.')}; {EJECT}")
    assert db.another("alice").value("INSERT INTO o (k) VALUES (5) RETURNING id >> 10 & 4095") == 5
    assert db.another("bob").value("INSERT INTO u DEFAULT VALUES RETURNING id") > 0


def test_other_triggers_still_see_the_id(db):
    db.run(f"""{SHOP}; CREATE TABLE seen (id bigint NOT NULL);
               CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
                   AS 'BEGIN INSERT INTO seen VALUES (NEW.id); RETURN NEW; END';
               CREATE TRIGGER audit BEFORE INSERT ON orders FOR EACH ROW EXECUTE FUNCTION note()""")
    db.run(f"{EJECT}; {SELL}; SET session_replication_role = replica; {SELL}")
    assert db.value("SELECT count(*) FROM seen JOIN orders USING (id)") == 1


def test_the_settings_go_along(box):
    layout = "Sonyflake epoch=2020/1/2 08:00 +08"
    db = Session(box.server(settings(worker_id=3, layout=layout, gene_worker_bits=2)))
    before = db.rows("SELECT snowflake_next(), gene_next(5), snowflake_parse(1 << 30)")[0]
    db.run("CREATE DATABASE other")
    db.run(EJECT)
    assert db.notices == ["this database keeps worker ID 3, which is also that of the server"]
    after = db.rows("SELECT snowflake_next(), gene_next(5), snowflake_parse(1 << 30)")[0]
    assert before[0] < after[0] and before[1] < after[1] and before[2] == after[2]
    assert (after[0] & 0xFFFF, after[1] >> 8 & 3) == (3, 3)


def test_a_copy_makes_no_ids_afterwards_either(box):
    original = box.server()
    original.value("SELECT snowflake_next()")
    copy = Session(original.backup().start())
    copy.run(EJECT)
    assert "will make no IDs" in copy.notices[-1]
    copy.fails("55000", "worker ID is not set", "SELECT snowflake_next()")


def test_a_layout_that_tickets_cannot_count_is_refused(box):
    db = Session(box.server(settings(layout="time=50 worker=3 sequence=10 epoch=1500-01-01")))
    db.fails("2BP01", "makes no IDs under the layout", EJECT)


@pytest.mark.parametrize("schema", ["public", "p"])
def test_the_file_upgrades_what_is_left(db, schema):
    beside(db)
    db.run(f"{EJECT}; SET search_path = {schema}; {SCRIPT} SELECT snowflake_configure(2)")
    assert db.value("SELECT worker_id FROM snowflake_parse(snowflake_next())") == 2
