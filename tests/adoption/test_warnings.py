"""What snowflake_adopt() warns of, and what it keeps quiet about."""

import re

import pytest

USERS = "CREATE TABLE users (id int PRIMARY KEY, name text, copy int, wide bigint)"


def warnings(db, table="users", column="id"):
    """The warnings of a dry run, after checking that the real run gives the same."""
    seen = []

    def keep(notice):
        if notice.severity == "WARNING":
            seen.append((notice.message_primary, notice.message_detail, notice.message_hint))

    db.connection.add_notice_handler(keep)
    db.run("SELECT snowflake_adopt(%s, %s)", table, column)
    dry = seen.copy()
    seen.clear()
    db.run("SELECT snowflake_adopt(%s, %s, false)", table, column)
    assert [warning[0] for warning in seen] == [warning[0] for warning in dry]
    assert all(map(all, dry))
    return [" ".join(warning) for warning in dry]


def assert_warns(db, pattern, *arguments):
    found = warnings(db, *arguments)
    assert len(found) == bool(pattern), found
    assert all(re.search(pattern, warning) for warning in found), found


@pytest.mark.parametrize(
    ("column", "pattern"),
    [
        ("serial", "lastval.*currval.*RETURNING id"),
        ("bigint GENERATED ALWAYS AS IDENTITY", "lastval.*currval.*RETURNING id"),
        ("int DEFAULT nextval('s'::text)", "lastval.*currval.*RETURNING id"),
        ("int, other serial", None),
    ],
)
def test_lastval(db, column, pattern):
    db.run(f"CREATE SEQUENCE s; CREATE TABLE users (id {column})")
    assert_warns(db, pattern)


@pytest.mark.parametrize(
    ("check", "verdict"),
    [
        ("id < 2147483647", "will"),
        ("id BETWEEN 1000 AND 2000", "will"),
        ("length(id::text) < 10", "will"),
        ("id::numeric::int > 0", "will"),
        ("id < 1000 AND name <> ''", "will"),
        ("id < 1000 AND name IS NOT NULL", "may"),
        ("id > 0", None),
        ("id <> copy", None),
        ("id IS NULL OR name IS NOT NULL", None),
        ("snowflake_time(id) < now() + interval '1 day'", None),
        ("copy < 10", None),
    ],
)
def test_checks(db, check, verdict):
    db.run(f"{USERS}; ALTER TABLE users ADD CONSTRAINT c CHECK ({check})")
    assert_warns(db, verdict and f"constraint c on table public.users {verdict} reject")


def test_checks_of_references_domains_and_partitions(db):
    db.run(f"""{USERS};
        CREATE DOMAIN small AS bigint CONSTRAINT of_domain CHECK (VALUE < 2 ^ 53) CHECK (VALUE > 0);
        CREATE TABLE a (u small REFERENCES users);
        CREATE TABLE b ("it's %s" int REFERENCES users CONSTRAINT of_parent CHECK ("it's %s" < 9), k int)
            PARTITION BY LIST (k);
        CREATE TABLE b_rest PARTITION OF b (CONSTRAINT of_partition CHECK ("it's %s" < 5)) DEFAULT""")
    named = re.findall(r"constraint (\w+) [^']*?will reject", " ' ".join(warnings(db)))
    assert named == ["of_domain", "of_parent", "of_partition"]


@pytest.mark.parametrize(
    "check", ["id < nextval('s')", "claims_purity(id)", "id::watched > 0", "id ### 1"]
)
def test_a_check_that_may_have_side_effects_is_named_but_not_run(db, check):
    db.run(f"""CREATE SEQUENCE s;
        CREATE FUNCTION claims_purity(bigint, int = 0) RETURNS bool IMMUTABLE PARALLEL SAFE
            LANGUAGE plpgsql AS $$ BEGIN RETURN nextval('public.s') > 0; END $$;
        CREATE OPERATOR ### (LEFTARG = bigint, RIGHTARG = int, FUNCTION = claims_purity);
        CREATE DOMAIN watched AS bigint CHECK (claims_purity(VALUE));
        CREATE TABLE users (id bigint CONSTRAINT c CHECK ({check}))""")
    assert_warns(db, "constraint c on table public.users may reject")
    assert db.value("SELECT is_called FROM s") is False


@pytest.mark.parametrize(
    ("declarations", "body", "pattern"),
    [
        ("", "IF NEW.wide > 0 THEN NEW.id := nextval('s'); END IF", "calls nextval"),
        ("n bigint;", """n := NEXTVAL('s'); new."id" := n""", "calls nextval"),
        ("", "NEW.wide := nextval('s')", None),
        ("", "NEW.copy := NEW.id", "copy the ID"),
        ("", "NEW.wide := NEW.id", None),
        ("", "PERFORM pg_advisory_xact_lock(1, NEW.id::int)", "copy the ID"),
        ("", "PERFORM CAST(NEW.id AS integer)", "copy the ID"),
        ("n integer := NEW.id;", "NULL", "copy the ID"),
        ("n int4;", "n := NEW.id", "copy the ID"),
        ("n int; big bigint;", "big := NEW.id; n := 1", None),
        ("", "INSERT INTO audit (narrow) VALUES (NEW.id)", "copy the ID"),
        ("", "INSERT INTO public.audit VALUES (DEFAULT, NEW.id)", "copy the ID"),
        ("", "INSERT INTO audit (wide) VALUES (NEW.id)", None),
        ("", "INSERT INTO audit (linked) VALUES (NEW.id)", None),
        ("", "UPDATE audit SET narrow = NEW.id", "copy the ID"),
        ("", "UPDATE audit SET narrow = narrow + 1 WHERE wide = NEW.id", None),
    ],
)
def test_triggers(db, declarations, body, pattern):
    db.run(f"""{USERS};
        CREATE TABLE audit (id serial, narrow int, wide bigint, linked int REFERENCES users);
        CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql
            AS $$ DECLARE {declarations} BEGIN {body}; RETURN NEW; END $$;
        CREATE TRIGGER g BEFORE INSERT ON users FOR EACH ROW EXECUTE FUNCTION f()""")
    assert_warns(db, pattern and f"trigger g on table public.users .*{pattern}")


@pytest.mark.parametrize(
    ("table", "key", "column", "warns"),
    [
        ("users", "id", "user_id int", True),
        ("users", "id", '"userId" smallint', True),
        ("users", "id", "owner_user_id int", True),
        ("users", "user_no", "user_no int", True),
        ("categories", "id", "category_id int", True),
        ("addresses", "id", "address_id int", True),
        ('"a(\\+"', "i[d", '"a(\\+_i[d" int', True),
        ("users", "id", "user_id bigint", False),
        ("users", "id", "user_id date", False),
        ("users", "id", "abuser_id int, id int", False),
        ("users", "id", "user_id int REFERENCES users", False),
        ("users", "id", "user_id int REFERENCES accounts", False),
    ],
)
def test_columns_named_like_a_reference(db, table, key, column, warns):
    db.run(f"""CREATE TABLE {table} ("{key}" int PRIMARY KEY);
               CREATE TABLE accounts (id int PRIMARY KEY);
               CREATE TABLE notes ({column}, k int) PARTITION BY LIST (k);
               CREATE TABLE notes_rest PARTITION OF notes DEFAULT;
               CREATE INDEX ON notes ({column.split()[0]})""")
    assert_warns(db, warns and "of public.notes is named like a reference.*bigint", table, key)


def test_a_gene_id_key_without_a_check(db):
    db.run("CREATE TABLE users (id bigint) PARTITION BY HASH (id gene_id_ops)")
    assert_warns(db, "unevenly.*gene_next")
