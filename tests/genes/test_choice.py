"""A new ID where the key depends on the row, and where a rule repeats the INSERT."""

import pytest

USER, SHOP = "gene_matches(id, user_id)", "gene_matches(id, gene_hash(shop))"
CHECKS = [
    f"CHECK (kind = 'user' AND {USER} OR kind = 'shop' AND {SHOP})",
    f"CHECK (kind <> 'user' OR {USER}), CHECK (kind <> 'shop' OR {SHOP})",
    f"CHECK (id < 1000 OR upper(kind) IN ('USER', 'GUEST') AND {USER} OR kind LIKE 's%' AND {SHOP})",
]
COLUMNS = "kind text, user_id integer, shop varchar(9)"
ASSIGN = "CREATE TRIGGER assign BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION gene_assign()"
RIGHT = f"RETURNING CASE kind WHEN 'user' THEN {USER} ELSE {SHOP} END"
ORDERS = """CREATE TABLE t (id bigint DEFAULT gene_default(), user_id bigint, CHECK (gene_matches(id, user_id)));
            CREATE TABLE log (value bigint)"""


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("maker", [ASSIGN, "ALTER TABLE t ALTER id SET DEFAULT gene_default()"])
def test_each_row_gets_the_key_that_its_check_asks_for(db, check, maker):
    db.run(f"CREATE TABLE t (id bigint, {COLUMNS}, {check}); {maker}")
    rows = ["('shop', 1, 'a')", "('user', 1, 'a')", "('shop', NULL, 'a')", "('user', 1, NULL)"]
    insert = "INSERT INTO t (kind, user_id, shop)"
    for source in [*(f"VALUES {row}" for row in rows), f"VALUES {', '.join(rows)}"]:
        assert set(db.column(f"{insert} {source} {RIGHT}")) == {True}, source
    assert db.column(f"{insert} SELECT kind, user_id, shop FROM t {RIGHT}") == [True] * 8
    db.fails("23502", "has no gene", f"{insert} VALUES ('shop', NULL, NULL)")


def test_a_choice_of_a_key_that_cannot_be_used_is_refused(db):
    check = CHECKS[0].replace("gene_hash(shop)", "length(shop)")
    db.run(f"CREATE TABLE t (id bigint DEFAULT gene_default(), {COLUMNS}, {check})")
    db.fails("55000", "unusable key", "INSERT INTO t VALUES (DEFAULT, 'shop', 1, 'a')")


def test_a_choice_that_cannot_be_known_in_time_is_named(db):
    db.run(f"""CREATE TABLE t (id bigint DEFAULT gene_default(), user_id integer, shop text,
               kind text GENERATED ALWAYS AS (CASE WHEN shop = '' THEN 'user' ELSE 'shop' END) STORED, {CHECKS[0]})""")
    db.fails(
        "42702",
        'ambiguous.*"user_id" or of "shop"',
        "INSERT INTO t (user_id, shop) VALUES (1, 'a')",
    )


@pytest.mark.parametrize(
    "action",
    [
        "INSERT INTO log VALUES ({})",
        "INSERT INTO log SELECT {} FROM generate_series(1, 1)",
        "UPDATE log SET value = {}",
    ],
)
def test_a_rule_may_read_all_but_the_new_id(db, action):
    rule = f"CREATE OR REPLACE RULE note AS ON INSERT TO t DO ALSO {action}".format
    db.run(f"{ORDERS}; INSERT INTO log VALUES (0); {rule('NEW.user_id')}")
    inserts = [
        f"INSERT INTO t VALUES (DEFAULT, 1){more}" for more in (", (DEFAULT, 2)", ", (2048, 2)", "")
    ]
    db.run(";".join(inserts))
    assert db.value("SELECT count(DISTINCT id) FROM t") == 5
    assert db.value("SELECT max(value) FROM log") > 0

    db.run(rule("NEW.id"))
    for insert in inserts:
        db.fails("0A000", "AFTER INSERT trigger", insert)
