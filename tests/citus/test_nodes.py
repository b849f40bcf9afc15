"""Worker IDs across the nodes, the findings of snowflake_check(), and the other features on a cluster."""

import pytest

from support.checking import assert_finds, assert_well
from support.gene_columns import ORDER
from support.helpers import Session, admit, settings

INSERT = "INSERT INTO orders (user_id) VALUES (7)"


def name(node):
    return f"{node.home}:5432"


def test_a_node_that_takes_anothers_worker_id_makes_no_ids(shop, nodes):
    sessions = [Session(node) for node in nodes]
    fleet = "SELECT worker_id, abs(extract(epoch FROM clock_offset)) < 60, problem FROM snowflake_fleet()"
    for session in sessions:
        session.run(INSERT)
        assert sorted(session.rows(fleet)) == [(worker, True, None) for worker in range(3)]

    nodes[2].reload(settings(worker_id=1))
    shop.run("CREATE ROLE alice LOGIN; CREATE ROLE silent NOLOGIN")
    # The other nodes don't let this role in, which must settle nothing.
    as_silent = "SET ROLE silent; SELECT snowflake_next()"
    Session(nodes[2]).run(as_silent)
    for session in sessions[2], Session(nodes[2], user="alice"):
        session.fails("55000", "same worker ID", "SELECT snowflake_next()")
    Session(nodes[2]).fails("55000", "same worker ID", as_silent)
    sessions[2].fails("55000", "same worker ID", INSERT)
    nodes[1].execute(INSERT)
    first, second = sorted(nodes[1:], key=name)
    assert_finds(
        shop,
        ("error", f"node {name(first)}", f"overlap with those of node {name(second)}"),
        ("error", f"node {name(second)}", f"overlap with those of node {name(first)}"),
    )

    nodes[1].reload(settings(worker_id=5))
    sessions[2].run(INSERT)
    assert_well(shop)


def test_the_nodes_are_asked_once_and_one_that_is_down_stops_no_ids(coordinator, nodes):
    nodes[1].reload({"log_statement": "all"})
    for _ in range(3):
        nodes[0].execute("SELECT snowflake_next(), gene_next(1)")
    assert nodes[1].log().count("FROM snowflake_internal.health") == 1
    nodes[2].stop()
    nodes[0].reload(settings(worker_id=4))
    assert nodes[0].value("SELECT worker_id FROM snowflake_parse(snowflake_next())") == 4
    assert_finds(coordinator, ("warning", f"node {name(nodes[2])}", "could not be asked"))


def test_preloading_that_is_missing_or_in_the_wrong_order(shop, nodes):
    shop.run("ALTER SYSTEM SET shared_preload_libraries = snowflake_ext, citus")
    nodes[1].stop()
    nodes[1].settings["shared_preload_libraries"] = "citus"
    Session(nodes[1].start()).fails("55000", "preloaded.*citus, snowflake_ext", INSERT)
    assert_finds(
        shop.another(),
        ("error", f"node {name(nodes[1])}", "does not preload"),
        ("error", "server", "will not start again"),
    )
    nodes[0].stop()
    with pytest.raises(RuntimeError, match="Citus has to be loaded first"):
        nodes[0].start()


def test_the_wrong_order_is_found_before_citus_is_installed(session):
    session.server.reload({"shared_preload_libraries": "snowflake_ext, pg_stat_statements, citus"})
    assert_finds(session, ("error", "server", "snowflake_ext comes before citus"))
    session.run("CREATE ROLE alice; SET ROLE alice")
    assert_well(session)


def test_a_table_that_cannot_be_routed(shop):
    assert_well(shop)
    shop.run("""CREATE TABLE t (id bigint, user_id bigint, CHECK (gene_matches(id, user_id)));
                SELECT create_distributed_table('t', 'user_id')""")
    shop.run("ALTER TABLE items ALTER order_id DROP NOT NULL")
    shop.run("CREATE POLICY p ON users AS RESTRICTIVE USING (id > 0)")
    assert_finds(
        shop,
        ("error", "public.users", "policy p is permissive on the shards"),
        ("warning", "public.items", "by id asks every shard.*may be null"),
        ("warning", "public.t", "by id asks every shard, because user_id is not a gene column"),
    )


def test_a_poll_of_a_distributed_table_is_refused_but_not_one_of_an_outbox(shop, nodes):
    shop.run("""CREATE FUNCTION so_far() RETURNS bigint LANGUAGE plpgsql STABLE AS 'BEGIN RETURN gene_horizon(); END';
                CREATE TABLE shared (id bigint DEFAULT snowflake_next()); SELECT create_reference_table('shared')""")
    for session in shop, Session(nodes[1]):
        for poll in [
            "SELECT id FROM orders WHERE id > 0 AND id < gene_horizon() ORDER BY id",
            "SELECT id FROM orders WHERE user_id = 7 AND id < gene_horizon()",
            "SELECT id FROM orders WHERE gene = 7 AND id < so_far()",
            "UPDATE orders SET n = 0 WHERE user_id = 7 AND id < gene_horizon() RETURNING id",
            "SELECT sale FROM sales WHERE sale < (SELECT gene_horizon())",
            "WITH h AS MATERIALIZED (SELECT gene_horizon()) SELECT id FROM orders, h WHERE id < gene_horizon",
            "SELECT id FROM shared WHERE id < snowflake_horizon()",
        ]:
            session.fails("0A000", "cannot read Citus table.*outbox", poll)

    shop.run("CREATE TABLE outbox (id bigint DEFAULT snowflake_next(), order_id bigint)")
    shop.run(
        f"BEGIN; UPDATE orders SET n = 0 WHERE id = {ORDER}; INSERT INTO outbox (order_id) VALUES ({ORDER}); COMMIT"
    )
    poll = "SELECT n FROM outbox JOIN orders ON orders.id = order_id WHERE outbox.id < snowflake_horizon()"
    shop.fails("0A000", "horizon on a Citus shard.*MATERIALIZED", poll)
    assert shop.column("""WITH batch AS MATERIALIZED (SELECT * FROM outbox WHERE id < snowflake_horizon())
                          SELECT n FROM batch JOIN orders ON orders.id = order_id""") == [0]


def test_an_outbox_gets_its_ids_on_the_coordinator_wherever_its_rows_come_from(shop):
    shop.run("""CREATE TABLE outbox (id bigint DEFAULT snowflake_next(), user_id bigint);
                CREATE TABLE by_gene (id bigint DEFAULT gene_default(), user_id bigint, n serial,
                                      CHECK (gene_matches(id, user_id)))""")
    for source in ["users", "users WHERE id = 7", "users JOIN sales ON user_id = id"]:
        for start in ["", "WITH unused AS (SELECT 1)"]:
            shop.run(f"""{start} INSERT INTO outbox (user_id) SELECT id FROM {source};
                         {start} INSERT INTO outbox SELECT snowflake_next(), id FROM {source};
                         {start} INSERT INTO by_gene (user_id) SELECT id FROM {source}""")
    for table, layout in ("outbox", "twitter"), ("by_gene", "gene"):
        assert shop.column(
            f"SELECT DISTINCT worker_id FROM {table}, snowflake_parse(id, '{layout}')"
        ) == [0]


def test_counters_and_claims_are_the_coordinators(shop, nodes):
    shop.run("CREATE ROLE alice LOGIN")
    admit(shop, "alice")
    shop.run("SELECT counter_create('c')")
    shop.run("ALTER TABLE orders ALTER n SET DEFAULT counter_next('c')")
    assert shop.column(f"{INSERT}, (8) RETURNING n") in ([1, 2], [2, 1])
    assert shop.rows("SELECT snowflake_claim('s', 1), snowflake_claim('s', 1)") == [(True, False)]

    worker = Session(nodes[1])
    for statement in INSERT, "SELECT counter_create('c')", "SELECT snowflake_claim('s', 1)":
        worker.fails("0A000", "on a Citus worker.*coordinator", statement)
    for call in "counter_next('c')", "snowflake_claim('s', id)":
        shop.fails("0A000", "on a Citus worker", f"SELECT {call} FROM orders")


def test_calendar_partitions_are_made_and_dropped_on_every_shard(coordinator):
    coordinator.run("""
        CREATE TABLE events (id bigint DEFAULT gene_default(), user_id bigint NOT NULL,
                             CHECK (gene_matches(id, user_id)), PRIMARY KEY (id)) PARTITION BY RANGE (id);
        SELECT snowflake_partition('events', '1 day', 1, since => now() - interval '9 days', dry_run => false);
        INSERT INTO events SELECT gene_make(now() - interval '8 days', n, 0, 0), n FROM generate_series(1, 20) AS n""")
    coordinator.run("SELECT gene_distribute('{events}', false)")
    coordinator.run(
        "SELECT snowflake_partition('events', '1 day', 3, keep => '2 days', dry_run => false)"
    )
    coordinator.run(
        """INSERT INTO events VALUES (gene_make(now() + interval '3 days', 1, 0, 0), 1), (DEFAULT, 2)"""
    )
    assert coordinator.column("SELECT user_id FROM events ORDER BY 1") == [1, 2]
    assert_well(coordinator)


@pytest.mark.parametrize(
    ("key", "more"),
    [
        ("uuid DEFAULT comb_uuid()", ""),
        ("bigint", "ALTER TABLE t ADD FOREIGN KEY (id) REFERENCES t"),
    ],
)
def test_retention_that_would_not_reach_the_shards_is_refused(coordinator, key, more):
    coordinator.run(f"""CREATE TABLE t (id {key} PRIMARY KEY) PARTITION BY RANGE (id);
                        SELECT create_distributed_table('t', 'id'); {more}""")
    call = "SELECT snowflake_partition('t', '1 day', dry_run => false{})".format
    coordinator.fails("0A000", "Citus manages it.*Leave keep out", call(", keep => '2 days'"))
    coordinator.run("CREATE TABLE rest PARTITION OF t DEFAULT")
    coordinator.run(call(""))
    assert coordinator.value("SELECT count(*) FROM pg_partition_tree('t') WHERE isleaf") == 5


def test_duplicates_are_named_by_their_tables(shop):
    shop.run(f"INSERT INTO users VALUES ({ORDER})")
    ((id, *rest),) = shop.rows("SELECT * FROM snowflake_duplicates('{users,orders}', 'id')")
    assert id == ORDER and "orders" in str(rest) and "users" in str(rest)


def test_moves_and_adoption_refuse_by_name(shop):
    shop.run("""CREATE TABLE t (id int PRIMARY KEY); SELECT create_distributed_table('t', 'id');
                CREATE TABLE spare (id bigint PRIMARY KEY); CREATE TABLE small (id int PRIMARY KEY);
                CREATE TABLE g (id bigint PRIMARY KEY) PARTITION BY HASH (id gene_id_ops);
                SELECT gene_partition('g', 2)""")
    shop.run("SELECT gene_distribute('{g}', false)")
    for statement in [
        "CALL snowflake_move('t', 'spare')",
        "CALL snowflake_move('spare', 't')",
        "CALL snowflake_widen('t', 'id')",
        "CALL snowflake_adopt_online('t', 'id')",
        "SELECT snowflake_adopt('t', 'id')",
        "SELECT snowflake_adopt_check('t', 'id')",
        "CALL gene_reshard('g', 3)",
        "CALL gene_split('g_0')",
    ]:
        shop.fails("0A000", "Citus manages it|managed by Citus", statement)
    shop.run("INSERT INTO small VALUES (1)")
    shop.run("CALL snowflake_widen('small', 'id')")
    assert shop.rows("SELECT pg_typeof(id)::text FROM small") == [("bigint",)]
