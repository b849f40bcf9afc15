"""The snippets in docs/guide/orms.md, run with the real clients against the page's schema.

A few lines are added to each snippet. They call its three functions, with the users of the batch in
descending order of gene, and print the ID and text that the client holds for each row.
"""

import json
import os
import re
import secrets
import shutil
import sys

import pytest

from support.clients import django_project, needs_node, run_module
from support.gene_columns import add_gene_columns
from support.helpers import Session, rises
from support.loopback import HOST, reserved_port
from support.manual import code_blocks
from tools import citus
from tools.system import run

pytestmark = [pytest.mark.once, pytest.mark.slow]

PAGE = "docs/guide/orms.md"
SCHEMA, _, SENTINELS = code_blocks(PAGE, "sql")
SQLALCHEMY, DJANGO = code_blocks(PAGE, "python")
TYPEORM, DRIZZLE = code_blocks(PAGE, "js")
(JDBC,) = code_blocks(PAGE, "java")

USERS = 200
NAMES = json.dumps([f"user {n}" for n in range(USERS)])

# For each table, the number of rows in each INSERT statement.
BATCHED = {"users": [1, USERS], "orders": [1, USERS], "items": [1, 2 * USERS]}
ROW_BY_ROW = {table: [1] * sum(rows) for table, rows in BATCHED.items()}

RECORD_INSERTS = """
    CREATE TABLE inserts (n serial, target text, ids bigint[]);
    CREATE FUNCTION record_insert() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO inserts (target, ids) VALUES (TG_TABLE_NAME, ARRAY(SELECT id FROM added));
        RETURN NULL;
    END $$;
""" + "".join(
    f"""CREATE TRIGGER record AFTER INSERT ON {table} REFERENCING NEW TABLE AS added
        EXECUTE FUNCTION record_insert();"""
    for table in BATCHED
)
STORED = "SELECT name, id FROM users UNION ALL SELECT note, id FROM orders UNION ALL SELECT note, id FROM items"
ITEMS = "items JOIN orders ON orders.id = order_id JOIN users ON users.id = user_id"
MISPLACED = f"""
    SELECT count(*) FROM {ITEMS}
    WHERE rtrim(orders.note, '!') <> 'for ' || name OR rtrim(items.note, '!') NOT LIKE '% for ' || name
"""


@pytest.fixture
def shop(db):
    db.run(SCHEMA + RECORD_INSERTS)
    return db


def output_of(shop, *command, **options):
    return run(*command, env=shop.server.client_environment(shop.database), **options)


def held_ids(output):
    """The client's ID for each text, from lines that hold an ID, a space and the text."""
    return {text: int(id) for id, text in (line.split(" ", 1) for line in output.splitlines())}


def assert_created(shop, output, statements):
    held = held_ids(output)
    assert held == dict(shop.rows(STORED))
    assert min(held.values()) > 2**53
    assert shop.value(MISPLACED) == 0

    sent = "SELECT target, array_agg(cardinality(ids) ORDER BY n) FROM inserts GROUP BY target"
    assert dict(shop.rows(sent)) == statements
    if statements["orders"] == BATCHED["orders"]:
        # A client that sorted this batch's IDs would have mixed them up.
        batch = shop.column("SELECT ids FROM inserts WHERE target = 'orders' ORDER BY n")[-1]
        assert not rises(batch)

    places = shop.rows(
        f"SELECT DISTINCT orders.tableoid::regclass::text, items.tableoid::regclass::text FROM {ITEMS}"
    )
    assert sorted(places) == [(f"orders_{n}", f"items_{n}") for n in range(4)]


def assert_changed(shop):
    """Each ORM adds "!" to one order and one item, and deletes one order and three items."""
    counts = "SELECT count(*), count(*) FILTER (WHERE note LIKE '%!') FROM {}"
    assert shop.rows(counts.format("orders")) == [(USERS, 1)]
    assert shop.rows(counts.format("items")) == [(2 * USERS - 2, 1)]


# SQLAlchemy and Django

PYTHON_PRINT = """
for row in [*first, *users, *orders[:-1], *items[:-3]]:
    print(row.id, row.name if isinstance(row, User) else row.note)
"""

SQLALCHEMY_USE = f"""
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

with Session(create_engine("postgresql+psycopg://"), expire_on_commit=False) as session:
    first = create_one(session, "Ann")
    users = sorted(create_users(session, {NAMES}), key=lambda user: -(user.id & 4095))
    orders, items = create_orders(session, users)
    orders[0].note += "!"
    items[0].note += "!"
    session.delete(items[-3])
    session.delete(orders[-1])
    session.commit()
{PYTHON_PRINT}"""

WITHOUT_SENTINELS = re.sub(r" +sentinel: .*\n", "", SQLALCHEMY)


def test_sqlalchemy(shop):
    shop.run(SENTINELS)
    output = output_of(shop, sys.executable, "-c", SQLALCHEMY + SQLALCHEMY_USE)
    assert_created(shop, output, BATCHED)
    assert_changed(shop)


def test_sqlalchemy_without_sentinels_is_right_but_not_batched(shop):
    output = output_of(shop, sys.executable, "-c", WITHOUT_SENTINELS + SQLALCHEMY_USE)
    assert_created(shop, output, ROW_BY_ROW | {"users": BATCHED["users"]})


def test_sqlalchemy_mixes_up_gene_ids_that_are_declared_monotonic(shop):
    models = WITHOUT_SENTINELS.replace("gene_default()", "gene_default(monotonic=True)", 1)
    held = held_ids(output_of(shop, sys.executable, "-c", models + SQLALCHEMY_USE))
    stored = dict(shop.rows("SELECT note, id FROM orders"))
    assert any(held.get(note, id) != id for note, id in stored.items())
    assert shop.value(MISPLACED) > 0


DJANGO_USE = f"""
from shop.models import *

first = create_one("Ann")
users = sorted(create_users({NAMES}), key=lambda user: -(user.id & 4095))
orders, items = create_orders(users)
for row in orders[0], items[0]:
    row.note += "!"
    row.save()
items[-3].delete()
orders[-1].delete()
{PYTHON_PRINT}"""


def test_django(shop, tmp_path):
    manage = django_project(shop, tmp_path, DJANGO)
    manage("check", "--fail-level=WARNING")
    assert_created(shop, manage("shell", "-v0", "-c", DJANGO_USE), BATCHED)
    assert_changed(shop)


# TypeORM and Drizzle

JAVASCRIPT_USE = f"""
const gene = (user) => Number(BigInt(user.id) & 4095n);
const first = await createOne("Ann");
const buyers = (await createUsers({NAMES})).sort((a, b) => gene(b) - gene(a));
const [placed, lines] = await createOrders(buyers);
placed[0].note += "!";
lines[0].note += "!";
await change(placed[0], lines[0], placed.pop(), lines.splice(-3));
for (const row of [...first, ...buyers, ...placed, ...lines])
  console.log(`${{row.id}} ${{row.name ?? row.note}}`);
"""

TYPEORM_CHANGE = """
async function change(order, item, oldOrder, oldItems) {
  await db.save(Order, order);
  await db.save(Item, item);
  await db.remove(Item, oldItems);
  await db.remove(Order, oldOrder);
  await source.destroy();
}
"""

DRIZZLE_CHANGE = """
import { and, eq } from "drizzle-orm";

async function change(order, item, oldOrder, oldItems) {
  const isItem = (row) => and(eq(items.order_id, row.order_id), eq(items.id, row.id));
  await db.update(orders).set(order).where(eq(orders.id, order.id));
  await db.update(items).set(item).where(isItem(item));
  for (const row of oldItems) await db.delete(items).where(isItem(row));
  await db.delete(orders).where(eq(orders.id, oldOrder.id));
  await db.$client.end();
}
"""


@needs_node
@pytest.mark.parametrize(
    "snippet", [TYPEORM + TYPEORM_CHANGE, DRIZZLE + DRIZZLE_CHANGE], ids=["TypeORM", "Drizzle"]
)
def test_javascript(shop, snippet):
    assert_created(shop, run_module(shop, snippet + JAVASCRIPT_USE), BATCHED)
    assert_changed(shop)


DRIZZLE_READ = """
import { eq, relations } from "drizzle-orm";

const schema = {
  orders,
  items,
  down: relations(orders, ({ many }) => ({ items: many(items) })),
  up: relations(items, ({ one }) => ({
    order: one(orders, { fields: [items.order_id], references: [orders.id] }),
  })),
};
const [nested] = await drizzle(db.$client, { schema }).query.orders.findMany({ with: { items: true } });
const [joined] = await db.select().from(orders).innerJoin(items, eq(items.order_id, orders.id));
console.log(`${nested.items[0].id} nested\\n${joined.items.id} joined`);
await db.$client.end();
"""


@needs_node
def test_drizzle_rounds_a_nested_id_but_not_a_joined_one(shop):
    shop.run("""INSERT INTO users VALUES (42, 'Ann'); INSERT INTO orders (user_id, note) VALUES (42, '');
                INSERT INTO items SELECT id | 1, id, '' FROM orders""")
    odd = shop.value("SELECT id FROM items")
    read = held_ids(run_module(shop, DRIZZLE + DRIZZLE_READ))
    assert read["joined"] == odd
    assert read["nested"] == int(float(odd)) != odd


# JDBC

JAVA_USE = f"""
class Create {{
    public static void main(String[] arguments) throws SQLException {{
        try (var db = DriverManager.getConnection(System.getenv("URL"))) {{
            var rows = new ArrayList<>(Shop.createOne(db, "Ann"));
            var users = new ArrayList<>(Shop.createUsers(db, List.of({NAMES[1:-1]})));
            users.sort(Comparator.comparing(user -> -(user.id() & 4095)));
            rows.addAll(users);
            Shop.createOrders(db, users).forEach(rows::addAll);
            for (var row : rows) System.out.println(row.id() + " " + row.text());
        }}
    }}
}}

class Explain {{
    public static void main(String[] arguments) throws SQLException {{
        var id = new java.math.BigInteger(arguments[0]);
        try (var db = DriverManager.getConnection(System.getenv("URL"))) {{
            for (var column : List.of("id", "user_id"))
                for (Object value : List.of(id.longValueExact(), id, new java.math.BigDecimal(id))) {{
                    var query = db.prepareStatement("EXPLAIN SELECT * FROM orders WHERE " + column + " = ?");
                    query.setObject(1, value);
                    System.out.print(column + " " + value.getClass().getSimpleName());
                    for (var plan = query.executeQuery(); plan.next(); ) System.out.print(" " + plan.getString(1));
                    System.out.println();
                }}
        }}
    }}
}}
"""


@pytest.fixture(scope="module")
def class_path(tmp_path_factory):
    driver = os.environ.get("JDBC_DRIVER", "")
    if not (shutil.which("javac") and os.path.isfile(driver)):
        pytest.skip("a JDK and PostgreSQL's JDBC driver are not installed")
    home = tmp_path_factory.mktemp("java")
    (home / "Shop.java").write_text(JDBC + JAVA_USE)
    run("javac", home / "Shop.java")
    return f"{home}:{driver}"


@pytest.fixture
def port():
    with reserved_port() as port:
        yield port


def java_for(server, port, class_path):
    """Has a new server listen there, and returns the SQL for its password and a way to run Java.

    The driver has no Unix sockets. Every local user can reach a TCP port, so it takes a password.
    """
    password = secrets.token_hex()
    server.settings |= {"listen_addresses": HOST, "port": port}
    rules = f"local all all trust\nhost all all {HOST}/32 scram-sha-256\n"
    (server.data / "pg_hba.conf").write_text(rules)
    url = f"jdbc:postgresql://{HOST}:{port}/postgres?user=postgres&password={password}"

    def java(*arguments, option=""):
        environment = os.environ | {"URL": f"{url}&{option}"}
        return run("java", "-cp", class_path, *arguments, env=environment)

    return f"ALTER ROLE postgres PASSWORD '{password}'", java


@pytest.fixture
def jdbc(class_path, box, port):
    """A session with the schema, and a function that runs a Java class against its server."""
    set_password, java = java_for(server := box.blank(), port, class_path)
    with Session(server.start()) as shop:
        shop.run(f"CREATE EXTENSION snowflake_ext; {set_password}; {SCHEMA}{RECORD_INSERTS}")
        yield shop, java


@pytest.mark.parametrize("rewrite", ["false", "true"])
def test_jdbc(jdbc, rewrite):
    shop, java = jdbc
    assert_created(shop, java("Create", option=f"reWriteBatchedInserts={rewrite}"), ROW_BY_ROW)


def test_jdbc_uses_the_index_and_prunes_only_for_a_long(jdbc):
    shop, java = jdbc
    shop.run("""INSERT INTO users (name) SELECT n FROM generate_series(1, 4000) AS n;
                INSERT INTO orders (user_id, note) SELECT id, name FROM users; ANALYZE""")
    scans = {}
    for line in java("Explain", shop.value("SELECT max(id) FROM orders")).splitlines():
        column, java_type, plan = line.split(" ", 2)
        scans[column, java_type] = re.findall(r"(\w+) Scan (?:using \w+ )?on orders_\d", plan)
    expected = {"Long": ["Index"], "BigInteger": ["Seq"] * 4, "BigDecimal": ["Seq"] * 4}
    assert scans == {(c, t): expected[t] for c in ("id", "user_id") for t in expected}


# Gene columns


@needs_node
@pytest.mark.parametrize("where", ["one server", "Citus"])
def test_no_client_needs_to_know_of_a_gene_column(box, class_path, port, tmp_path, where):
    if where == "Citus" and not citus.is_installed(box):
        pytest.skip("Citus is not installed")
    if where == "Citus":
        nodes = [citus.blank(box, n) for n in range(3)]
        set_password, java = java_for(nodes[0], port, class_path)
        shop = Session(citus.join(nodes)[0])
        shop.run(f"{SCHEMA}{SENTINELS}; SELECT gene_distribute('{{users,orders,items}}', false)")
    else:
        server = box.blank({"shared_preload_libraries": "snowflake_ext"})
        set_password, java = java_for(server, port, class_path)
        shop = Session(server.start())
        shop.run(f"CREATE EXTENSION snowflake_ext; {SCHEMA}{SENTINELS}")
        add_gene_columns(shop)
    shop.run(set_password)

    manage = django_project(shop, tmp_path, DJANGO)
    for client in [
        lambda: output_of(shop, sys.executable, "-c", SQLALCHEMY + SQLALCHEMY_USE),
        lambda: manage("shell", "-v0", "-c", DJANGO_USE),
        lambda: run_module(shop, TYPEORM + TYPEORM_CHANGE + JAVASCRIPT_USE),
        lambda: run_module(shop, DRIZZLE + DRIZZLE_CHANGE + JAVASCRIPT_USE),
        lambda: java("Create", option="reWriteBatchedInserts=true"),
    ]:
        held = held_ids(client())
        assert held == dict(shop.rows(STORED)) and len(held) > 4 * USERS - 2
        assert shop.value(MISPLACED) == 0
        shop.run("TRUNCATE users, orders, items")
