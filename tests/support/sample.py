"""A database with some of everything in it, and the ways of moving it to another server."""

from support.helpers import Session, gene_table

NEXT_OF_EACH = "SELECT snowflake_next(), gene_next(7), counter_next('o''dd \"名\"')"

# Things that depend on ours, or that a user has changed about them.
USERS_OBJECTS = f"""
    CREATE VIEW health AS SELECT problem, gene_problem, l.* FROM snowflake_status, snowflake_layouts l;
    CREATE VIEW counters AS TABLE snowflake_counters;
    CREATE INDEX ON notes (snowflake_time(id, 'twitter'));
    CREATE TRIGGER assign BEFORE INSERT ON by_user_id
    FOR EACH ROW EXECUTE FUNCTION gene_assign(order_id, user_id);
    CREATE TABLE old (id serial PRIMARY KEY, uuid uuid DEFAULT comb_uuid());
    SELECT snowflake_adopt('old', 'id', false);
    ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO pg_monitor;
    REVOKE EXECUTE ON FUNCTION snowflake_claim FROM PUBLIC;
    SELECT counter_create('{"long " * 20}', segment => 3), counter_next('{"long " * 20}', 40);
    COMMENT ON SEQUENCE snowflake_counter.U&"o'dd \\0022名\\0022" IS 'for invoices';
"""

# What a user may have stored or indexed, of a bigint named id. No release may change a result.
DECODERS = [
    "snowflake_time(id, 'twitter')",
    "snowflake_time(id, 'sonyflake')",
    "(snowflake_parse(id, 'twitter')).created_at",
    "(snowflake_parse(id, 'twitter')).worker_id",
    "snowflake_floor(snowflake_time(id, 'twitter'), 'twitter')",
    "snowflake_encode(id)",
    "gene_shard(id)",
    "gene_key_shard(id, 6)",
    "(gene_route(id, 8, 16)).table_index",
    "gene_matches(id, 7)",
    "gene_hash(id)",
    "gene_hash(id::text)",
    "gene_spread(7, id, 4)",
    "jump_shard(id, 10)",
    "ketama_node(id::text, '{a,b,c}')",
]
DECODED = f"ROW({', '.join(DECODERS)})::text"


def fill_decoded(session):
    """Serial values, IDs of both kinds and the largest number, each with what it decodes to."""
    session.run(f"""
        CREATE TABLE decoded (id bigint, results text);
        INSERT INTO decoded SELECT id, {DECODED}
        FROM unnest(ARRAY[0, 1, 2, 4096, 2147483647, 1::bigint << 43, snowflake_next(), gene_next(7),
                          9223372036854775807]) AS id""")
    for decoder in DECODERS:
        session.run(f"CREATE INDEX ON decoded (({decoder}))")


def assert_decodes_as_before(session):
    assert session.column(f"SELECT results = {DECODED} FROM decoded") == [True] * 9
    checked = session.rows("""
        BEGIN; CREATE EXTENSION amcheck;
        SELECT bt_index_check(indexrelid, heapallindexed => true) FROM pg_index
        WHERE indrelid IN ('decoded'::regclass, 'notes'::regclass) AND indexprs IS NOT NULL""")
    session.run("ROLLBACK")
    assert len(checked) == len(DECODERS) + 1


def fill(server):
    """Puts some of everything into a database, and returns the last values handed out."""
    with Session(server) as session:
        session.run("""CREATE TABLE notes (id bigint PRIMARY KEY DEFAULT snowflake_next());
                       INSERT INTO notes DEFAULT VALUES;
                       SELECT counter_create('o''dd "名"', 500, 77), snowflake_claim('s', 1)""")
        for by, shards in [("order_id", 6), ("user_id", 8)]:
            gene_table(session, f"by_{by}", by, shards, f"UNIQUE ({by})")
            session.run(
                f"INSERT INTO by_{by} SELECT gene_next(u), u FROM generate_series(-99, 99) u"
            )
        session.run("""CREATE TABLE by_int (user_id int) PARTITION BY HASH (user_id gene_key_int4_ops);
                       SELECT gene_partition('by_int', 3);
                       INSERT INTO by_int SELECT generate_series(-99, 99)""")
        session.run(USERS_OBJECTS)
        fill_decoded(session)
        return session.rows(f"BEGIN; {NEXT_OF_EACH}")[0]


def assert_whole(server, seen):
    with Session(server) as session:
        (made,) = session.rows(NEXT_OF_EACH)
        assert all(new > old for new, old in zip(made, seen, strict=True))
        assert session.value("INSERT INTO notes DEFAULT VALUES RETURNING id") > made[0]
        counters = "SELECT name, segment FROM counters ORDER BY 1"
        assert session.rows(counters) == [("long " * 20, 3), ('o\'dd "名"', 77)]
        assert session.value("SELECT counter_next(%s)", "long " * 20) > 40
        comment = "SELECT obj_description(sequence) FROM counters WHERE segment = 77"
        assert session.value(comment).startswith("for invoices")
        assert session.rows("SELECT DISTINCT problem FROM health") == [(None,)]
        assert not session.value(
            "SELECT has_function_privilege('public', 'snowflake_claim'::regproc, 'EXECUTE')"
        )
        assert session.value("INSERT INTO old DEFAULT VALUES RETURNING id") > made[0]
        assert (
            session.value("INSERT INTO by_user_id (user_id) VALUES (4103) RETURNING order_id")
            > made[1]
        )
        session.run("DELETE FROM by_user_id WHERE user_id = 4103")
        assert not session.value("SELECT snowflake_claim('s', 1)")
        for table, shards in [("by_order_id", 6), ("by_user_id", 8), ("by_int", 3)]:
            placed = f"tableoid::regclass::text = '{table}_' || gene_key_shard(user_id, {shards})"
            assert session.value(f"SELECT count(*) FROM {table} WHERE {placed}") == 199
        assert "Append" not in session.plan("SELECT * FROM by_order_id WHERE user_id = 5")
        assert_decodes_as_before(session)


def dump_and_restore(source, target, format, *options):
    dump = source.home / "dump"
    source.client("pg_dump", f"--format={format}", "--file", dump)
    if format == "plain":
        target.psql(dump.read_text(), *options)
    else:
        target.client("pg_restore", "--exit-on-error", "--dbname=postgres", *options, dump)


def pg_upgrade(old, box, *mode):
    """Stops `old`, and returns its successor in `box`, not yet started."""
    new = box.blank(clock=True)
    old.stop()
    if old.sandbox.major < 18 <= box.major:
        box.run_as_owner("pg_checksums", "--disable", "--no-sync", new.data)
    places = ["-b", old.sandbox.bindir, "-B", box.bindir, "-d", old.data, "-D", new.data]
    options = ["--no-sync", "-U", "postgres", *places, "-s", new.home, "-o", f"-k {new.home}"]
    try:
        box.run_as_owner("pg_upgrade", *mode, *options, cwd=new.home)
    except RuntimeError as error:
        for log in new.data.glob("pg_upgrade_output.d/*/log/*dump*.log"):
            error.add_note(log.read_text()[-1500:])
        raise
    return new
