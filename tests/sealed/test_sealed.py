"""Sealed IDs: the format against other implementations, and the manual's recipe."""

import json
import random
import re
import subprocess
from hashlib import sha256

import pytest

from support.clients import needs_node, run_module
from support.helpers import Session, add_database, gene_table, skip_without_module
from support.loopback import needs
from support.manual import code_blocks

PAGE = "docs/guide/sealed.md"
DIGITS = "0123456789abcdefghjkmnpqrstvwxyz"
KEY = bytes(range(16))
SEALED = "ord_4ck4e085gmgmg6pxq6bgadnj7s"
FORGED = [
    SEALED[:-1],
    SEALED + "0",
    "usr" + SEALED[3:],
    SEALED.replace("_4", "_c"),
    SEALED[4:],
    "",
    "é" * 40,
]


def cases(db):
    """A key, a prefix, and IDs with the extension's text for each."""
    seeded = random.Random(26)
    for length, prefix in [(16, ""), (16, "ord"), (32, "line_item"), (32, "z" * 63)]:
        key = seeded.randbytes(length)
        ids = [0, -1, 2**63 - 1, -(2**63), *(seeded.getrandbits(63) for _ in range(200))]
        query = "SELECT snowflake_seal(id, %s, %s) FROM unnest(%s::bigint[]) AS id"
        yield key, prefix, ids, db.column(query, key, prefix, ids)


@needs("openssl")
def test_openssl_agrees(db):
    for key, prefix, ids, texts in cases(db):
        tag = sha256(prefix.encode()).digest()[:8]
        command = ["openssl", "enc", f"-aes-{len(key) * 8}-ecb", "-nopad", "-K", key.hex()]
        blocks = b"".join(id.to_bytes(8, signed=True) + tag for id in ids)
        theirs = subprocess.run(command, input=blocks, capture_output=True, check=True).stdout
        numbers = [
            sum(DIGITS.index(c) << 5 * n for n, c in enumerate(text[:-27:-1])) for text in texts
        ]
        assert b"".join(number.to_bytes(16) for number in numbers) == theirs
        assert {text[:-26] for text in texts} == {prefix and f"{prefix}_"}
        query = "SELECT snowflake_unseal(text, %s, %s) FROM unnest(%s::text[]) AS text"
        assert db.column(query, key, prefix, texts) == ids


def test_the_python_agrees(db):
    module = {}
    exec(code_blocks(PAGE, "python")[0], module)
    for key, prefix, ids, texts in cases(db):
        assert [module["seal"](id, key, prefix) for id in ids] == texts
        assert [module["unseal"](text, key, prefix) for text in texts] == ids
    assert {module["unseal"](text, KEY, "ord") for text in [*FORGED, "\ud800"]} == {None}


@needs_node
def test_the_javascript_agrees(db):
    given = [
        (key.hex(), prefix, list(map(str, ids)), texts) for key, prefix, ids, texts in cases(db)
    ]
    source = f"""{code_blocks(PAGE, "js")[0]}
        const all = {json.dumps([*given, (KEY.hex(), "ord", [], FORGED)])};
        console.log(JSON.stringify(all.map(([key, prefix, ids, texts]) => [
            texts.map((text) => unseal(text, Buffer.from(key, "hex"), prefix)?.toString() ?? null),
            ids.map((id) => seal(id, Buffer.from(key, "hex"), prefix))])));"""
    expected = [[ids, texts] for _, _, ids, texts in given] + [[[None] * len(FORGED), []]]
    assert json.loads(run_module(db, source)) == expected


def test_what_was_not_sealed_so_gives_null(db):
    unseal = "SELECT snowflake_unseal(%s, %s, %s)"
    for text in [*FORGED, SEALED + " " * 300, "x" * 2_000_000]:
        assert db.value(unseal, text, KEY, "ord") is None
    assert db.value(unseal, SEALED, KEY * 2, "ord") is None
    assert db.value(unseal, "usr" + SEALED[3:], KEY, "usr") is None
    assert db.value(unseal, SEALED[4:], KEY, "") is None
    assert db.value(unseal, f"\u00a0{SEALED.upper()}\n", KEY, "ord") == 1541815603606036480


@pytest.mark.parametrize(
    ("encoding", "junk"), [("SQL_ASCII", "81"), ("WIN1252", "81"), ("EUC_JP", "f5a1")]
)
def test_text_that_has_no_form_in_utf8_gives_null(box, encoding, junk):
    server = box.server()
    add_database(server, "other", f"ENCODING {encoding} LOCALE 'C' TEMPLATE template0")
    query = f"""SELECT snowflake_unseal('{SEALED}' || convert_from(tail, '{encoding}'), '\\x{KEY.hex()}', 'ord')
                FROM unnest(ARRAY['\\x{junk}', ' ']::bytea[]) AS tail"""
    assert server.execute(query, "other") == [(None,), (1541815603606036480,)]


@pytest.mark.parametrize("call", ["snowflake_seal(1, %s, %s)", "snowflake_unseal('', %s, %s)"])
def test_an_error_shows_neither_the_key_nor_what_stands_in_the_place_of_the_prefix(db, call):
    secret = b"Secret"
    for key, prefix, pattern in [
        (secret * 4, "ord", "16 or 32 bytes long, not 24"),
        (b"", "ord", "not 0"),
        (KEY, "Secret", "a to z"),
        (KEY, "secret" * 11, "at most 63"),
        (b"ord", "Secret", "not 3"),
    ]:
        error = str(db.fails("22023", pattern, f"SELECT {call}", key, prefix))
        assert "secret" not in error.lower() and secret.hex() not in error


def follow_the_recipe(db):
    db.run(
        code_blocks(PAGE, "sql")[0].replace("CREATE ROLE app;", "").replace("TO app", "TO alice")
    )


@pytest.mark.parametrize("by", ["order_id", "user_id"])
@pytest.mark.parametrize("plan", ["force_generic_plan", "force_custom_plan"])
def test_a_lookup_reads_one_partition_by_its_index(db, by, plan):
    follow_the_recipe(db)
    gene_table(db, "orders", by, 8)
    db.run(f"""INSERT INTO orders SELECT gene_next(n), n FROM generate_series(1, 8000) AS n;
               CREATE INDEX ON orders (order_id); ANALYZE orders; GRANT SELECT ON orders TO alice;
               SET ROLE alice; SET plan_cache_mode = {plan}""")
    for seal, unseal in [
        ("seal_order(order_id)", "unseal_order(trim($1))"),
        ("snowflake_seal(order_id, sha256(''))", "snowflake_unseal($1, sha256(''))"),
    ]:
        text = db.value(f"SELECT {seal} FROM orders WHERE user_id = 42")
        lookup = f"SELECT user_id FROM orders WHERE order_id = {unseal}"
        db.run(f"DEALLOCATE ALL; PREPARE lookup (text) AS {lookup}")
        for query in (f"EXECUTE lookup ('{text}')", lookup.replace("$1", f"'{text}'")):
            assert db.column(query) == [42]
            lines = db.column(f"EXPLAIN (ANALYZE, COSTS OFF) {query}")
            (scan,) = [line for line in lines if " on orders_" in line and "never" not in line]
            assert "Index Scan" in scan
        assert db.rows("EXECUTE lookup ('ord_forged')") == []


@pytest.mark.once
def test_the_recipe_keeps_the_key_from_the_application_and_the_logs(box):
    skip_without_module(box, "pg_stat_statements")
    server = box.server({
        "shared_preload_libraries": "pg_stat_statements, auto_explain",
        "pg_stat_statements.track": "all",
        "auto_explain.log_min_duration": 0,
        "auto_explain.log_nested_statements": "on",
        "auto_explain.log_verbose": "on",
        "log_statement": "all",
    })  # fmt: skip
    db = Session(server)
    db.run("""CREATE EXTENSION pg_stat_statements; CREATE ROLE bob LOGIN;
              CREATE ROLE alice LOGIN IN ROLE pg_read_all_data, pg_monitor;
              ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO alice;
              ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO bob""")
    follow_the_recipe(db)
    alice = db.another("alice")
    db.run("ANALYZE")
    alice.run(
        "SET debug_print_plan = on; SET debug_pretty_print = off; SET client_min_messages = log"
    )
    assert alice.value("SELECT unseal_order(seal_order(7))") == 7
    assert alice.rows("TABLE seal.keys") == []
    assert alice.rows("SELECT * FROM pg_stats WHERE schemaname = 'seal'") == []
    db.another("bob").fails("42501", "schema seal", "TRUNCATE seal.keys")
    db.another("bob").fails("42501", "seal_order", "SELECT seal_order(7)")

    key = db.value("SELECT key FROM seal.keys")
    statements = "".join(db.column("SELECT query FROM pg_stat_statements"))
    seen = server.log() + statements + server.client("pg_dump", "--schema-only")
    in_a_plan = " ".join(str(int.from_bytes([byte], signed=True)) for byte in key[:8])
    assert "snowflake_seal" in statements and ":constvalue" in server.log()
    assert key.hex() not in seen and in_a_plan not in re.sub(r"\s+", " ", seen)


def test_snowflake_inspect_reads_no_far_off_time_into_one(db):
    query = """SELECT count(*), count(*) FILTER (WHERE created_at NOT BETWEEN '2016-01-01' AND now() + '1 day')
               FROM generate_series(1, 1000) AS n, snowflake_inspect(snowflake_seal(n, %s, 'ord'))"""
    assert db.rows(query, KEY) == [(1000, 0)]
