"""Pasted IDs, where the server's state or the client matters. See also sql/pasted.sql."""

from decimal import Decimal

from support.helpers import Session, add_database, settings

ID = 1541815603606036481
FIRST = "SELECT layout, worker_id, gene FROM snowflake_inspect(%s) LIMIT 1"


def test_a_driver_may_pass_a_string_an_integer_or_a_decimal_but_no_float(db):
    for value in (f" {ID:,} ", ID, Decimal(ID)):
        assert db.value("SELECT snowflake_id(%s)", value) == ID
        assert db.value("SELECT id FROM snowflake_inspect(%s) LIMIT 1", value) == ID
    assert db.value("SELECT snowflake_id(%s)", 2**64 - 1) == -1
    db.fails("42883", "double precision", "SELECT snowflake_id(%s)", float(ID))

    db.run("CREATE TABLE t (id bigint PRIMARY KEY); SET enable_seqscan = off")
    db.run("PREPARE find AS SELECT * FROM t WHERE id = snowflake_id($1)")
    types = "SELECT parameter_types::text FROM pg_prepared_statements WHERE name = 'find'"
    assert db.value(types) == "{text}"
    assert f"Index Cond: (id = '{ID}'::bigint)" in db.plan(f"EXECUTE find('{ID}L')")


def test_the_servers_own_ids_are_told_apart_there_and_on_its_standby(box):
    primary = box.server(settings(worker_id=1, worker_count=2))
    session = Session(primary)

    # Gene 7 spells worker 1 in a plain ID, so only the marks tell what this is.
    lookalike = session.value("SELECT gene_next(7)")
    assert session.rows(FIRST, lookalike) == [("gene", 1, 7)]
    plain, gene = session.rows("SELECT snowflake_next(), gene_next(1001)")[0]
    expected = {plain: [("twitter", 1, None)], gene: [("gene", 1, 1001)]}
    assert {id: session.rows(FIRST, id) for id in expected} == expected

    # Worker 2 is ours after the next promotion. Worker 3 never is.
    assert session.rows(FIRST, gene + 64) == [("gene", 2, 1001)]
    assert session.rows(FIRST, gene + 128) == [("twitter", 250, None)]

    session.run("CREATE ROLE support LOGIN")
    standby = primary.standby().start()
    support = Session(standby, user="support")
    assert {id: support.rows(FIRST, id) for id in expected} == expected
    standby.reload(settings(worker_id=-1))
    support = support.another("support")
    assert support.value("SELECT worker_id FROM snowflake_status") is None
    assert support.rows(FIRST, plain) == expected[plain]

    # Each row is what snowflake_parse gives for its layout, whatever the settings.
    primary.reload(settings(layout="twitter epoch=2005-01-01", gene_worker_bits=2))
    session = session.another()
    plain, gene = session.rows("SELECT snowflake_next(), gene_next(1001)")[0]
    assert session.rows(FIRST, plain) == [("twitter epoch=2005-01-01", 1, None)]
    assert session.rows(FIRST, gene) == [("gene worker=2 sequence=8", 1, 1001)]
    agree = """
        SELECT bool_and((i.created_at, i.worker_id, i.gene, i.sequence)
                        IS NOT DISTINCT FROM (p.created_at, p.worker_id, p.gene, p.sequence))
        FROM snowflake_inspect(%s) AS i, snowflake_parse(i.id, i.layout) AS p"""
    assert session.value(agree, plain) and session.value(agree, gene)


def test_a_database_in_another_encoding_reads_the_same(db):
    name = f"{db.database}_latin1"
    add_database(db.server, name, "ENCODING 'LATIN1' TEMPLATE template0 STRATEGY file_copy")
    with Session(db.server, name, client_encoding="UTF8") as latin1:
        assert latin1.value("SELECT snowflake_id(%s)", f"«{ID:,}»".replace(",", "\xa0")) == ID
        assert latin1.value("SELECT snowflake_serial_of(%s, 'é')", ID) == "é2022062816074010517A001"
        latin1.fails("22P02", "no number", "SELECT * FROM snowflake_inspect('déjà vu')")
    db.run(f"DROP DATABASE {name} (FORCE)")
