"""The snippets in docs/guide/clients.md, run with the real clients."""

import json
import shutil
import subprocess
import sys

import psycopg
import pytest

from support.clients import django_project, needs_node
from support.helpers import concurrently, rises, settings
from support.manual import code_blocks
from support.portable import SCRIPT
from tools.system import AS_OWNER, hand_over, run, wait_until

PAGE = "docs/guide/clients.md"
SQLALCHEMY, DJANGO_MODEL, DJANGO_USE = code_blocks(PAGE, "python")
ORDERS = "CREATE TABLE orders (id bigint PRIMARY KEY DEFAULT snowflake_next(), note text)"


def assert_printed_the_stored_ids(db, output, table="orders"):
    stored = db.rows(f"SELECT id, note FROM {table} ORDER BY id")
    assert stored == list(zip(map(int, output.split()), ["one", "two", "three"], strict=True))
    assert stored[0][0] > 2**53


def test_sqlalchemy(db):
    output = run(sys.executable, "-c", SQLALCHEMY, env=db.server.client_environment(db.database))
    assert_printed_the_stored_ids(db, output)


FLUSH_MANY = """
import json
from sqlalchemy import event

sent = []
event.listen(engine, "before_cursor_execute", lambda _, __, statement, *rest: sent.append(statement))
with Session(engine) as session, session.begin():
    orders = [Order(note=f"many {n * 7 % 500}") for n in range(500)]
    session.add_all(orders)
    session.flush()
    print(json.dumps([len(sent), {order.note: order.id for order in orders}]))
"""


def test_sqlalchemy_flushes_many_objects_in_one_statement(db):
    environment = db.server.client_environment(db.database)
    output = run(sys.executable, "-c", SQLALCHEMY + FLUSH_MANY, env=environment)
    statements, ids = json.loads(output.splitlines()[-1])
    assert (statements, len(ids)) == (1, 500)
    assert ids == dict(db.rows("SELECT note, id FROM orders WHERE note LIKE 'many%'"))


def test_django(db, tmp_path):
    manage = django_project(db, tmp_path, DJANGO_MODEL)
    manage("makemigrations", "shop")
    manage("migrate")
    output = manage("shell", "-v0", "-c", f"from shop.models import Order\n{DJANGO_USE}")
    assert_printed_the_stored_ids(db, output, "shop_order")


DJANGO_BEFORE = """
from django.db import models

class Order(models.Model):
    id = models.{}(primary_key=True)
    note = models.TextField()
"""
DJANGO_CHILD = """
class Line(models.Model):
    id = models.BigAutoField(primary_key=True)
    order = models.ForeignKey(Order, models.CASCADE)
"""


@pytest.mark.once
@pytest.mark.slow
@pytest.mark.parametrize(
    ("field", "is_adopted"), [("AutoField", False), ("BigAutoField", False), ("AutoField", True)]
)
def test_the_django_field_replaces_an_auto_field(db, tmp_path, field, is_adopted):
    manage = django_project(db, tmp_path, DJANGO_BEFORE.format(field) + DJANGO_CHILD)
    manage("makemigrations", "shop")
    if is_adopted:
        manage("migrate")
        db.run("SELECT snowflake_adopt('shop_order', 'id', dry_run => false)")
    (tmp_path / "shop/models.py").write_text(DJANGO_MODEL + DJANGO_CHILD)
    manage("makemigrations", "shop")
    manage("migrate")
    use = f"from shop.models import *\n{DJANGO_USE}Line.objects.create(order=order)"
    assert_printed_the_stored_ids(db, manage("shell", "-v0", "-c", use), "shop_order")


@needs_node
def test_node_postgres(db):
    db.run(ORDERS)
    (snippet,) = code_blocks(PAGE, "js")
    output = run("node", "-e", snippet, env=db.server.client_environment(db.database))
    assert_printed_the_stored_ids(db, output)


@needs_node
@pytest.mark.parametrize(
    ("layout", "form", "exact"),
    [("js", "id", True), ("twitter", "id::text", True), ("twitter", "snowflake_encode(id)", True),
     ("twitter", "id", False)],
)  # fmt: skip
def test_ids_through_json_in_javascript(box, layout, form, exact):
    server = box.server(settings(layout=layout))
    sent = server.value(f"SELECT json_agg({form})::text FROM snowflake_next_many(1000) AS id")
    echo = "console.log(JSON.stringify(JSON.parse(fs.readFileSync(0))))"
    assert (json.loads(run("node", "-e", echo, input=sent)) == json.loads(sent)) == exact


def test_copy_through_a_trigger_into_partitions(db):
    db.run("""CREATE TABLE t (id bigint NOT NULL, u bigint) PARTITION BY HASH (u gene_key_ops);
              SELECT gene_partition('t', 4);
              CREATE TRIGGER a BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION gene_assign(id, u)""")
    db.copy("t (u)", "".join(f"{n % 50}\n" for n in range(20_000)))
    assert db.value("SELECT count(DISTINCT id) FROM t WHERE gene_matches(id, u)") == 20_000


@pytest.fixture
def pooler(db):
    """Connects through a PgBouncer that has two server connections."""
    home = db.server.home / f"pgbouncer_{db.database}"
    home.mkdir()
    (home / "users").write_text('"postgres" ""')
    (home / "ini").write_text(f"""{code_blocks(PAGE, "ini")[0]}
        unix_socket_dir = {home}
        auth_type = trust
        auth_file = {home}/users
        default_pool_size = 2
        [databases]
        pooled = host={db.server.home} dbname={db.database}
    """)
    hand_over(home)
    process = subprocess.Popen(
        [shutil.which("pgbouncer"), "-q", home / "ini"], cwd=home, **AS_OWNER
    )
    try:
        wait_until((home / ".s.PGSQL.6432").exists, "PgBouncer listens")
        yield lambda: psycopg.connect(
            f"host={home} port=6432 dbname=pooled user=postgres", prepare_threshold=None
        )
    finally:
        process.kill()
        process.wait()


def test_the_portable_edition_behind_pgbouncer(db, pooler):
    db.run("DROP EXTENSION snowflake_ext")
    with pooler() as connection:
        connection.execute(f"{SCRIPT} SELECT snowflake_configure(1); {ORDERS}")

    def client(_):
        insert = "INSERT INTO orders SELECT FROM generate_series(1, 20) RETURNING id"
        made = []
        with pooler() as connection:
            for turn in range(50):
                made += [id for (id,) in connection.execute(insert)]
                connection.commit() if turn % 2 else connection.rollback()
        assert rises(made)
        return made

    assert len({id for made in concurrently(8, client) for id in made}) == 8000
    assert db.rows("SELECT pid FROM pg_locks WHERE locktype = 'advisory'") == []


def test_pgbouncer_in_transaction_mode(db, pooler):
    db.run(f"{ORDERS}; SELECT counter_create('c')")

    def client(_):
        made = []
        with pooler() as connection:
            for _ in range(100):
                insert = "INSERT INTO orders DEFAULT VALUES RETURNING id, counter_next('c'), pg_backend_pid()"
                made.append(connection.execute(insert).fetchone())
                assert connection.execute("SELECT snowflake_last()").fetchone()[0] == made[-1][0]
                connection.commit()
        assert rises([row[0] for row in made])
        return made

    ids, values, backends = zip(
        *(row for made in concurrently(8, client) for row in made), strict=True
    )
    assert len(set(ids)) == 800
    assert sorted(values) == list(range(1, 801))
    assert len(set(backends)) <= 2
