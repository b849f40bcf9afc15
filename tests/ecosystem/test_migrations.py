"""The set-ups in docs/guide/migrations.md, run with the real tools on the shop of docs/guide/orms.md.

Each tool must make the one change that its models ask for, and leave all else as it was.
"""

import os
import re
import sys
from pathlib import Path

import pytest

from support.clients import needs_node, run_module
from support.helpers import Session
from support.manual import code_blocks
from tools.system import REPOSITORY, run

pytestmark = [pytest.mark.once, pytest.mark.slow]

PAGE, ORMS = "docs/guide/migrations.md", "docs/guide/orms.md"
(SET_UP,), (ALEMBIC_FILTER,) = code_blocks(PAGE, "sql"), code_blocks(PAGE, "python")
(DRIZZLE_CONFIG,) = code_blocks(PAGE, "js")
(DRIZZLE_SEQUENCE,) = re.findall(r"`(pgSequence.*)`", (REPOSITORY / PAGE).read_text())
SCHEMA, ROWS, SENTINELS = code_blocks(ORMS, "sql")
SQLALCHEMY, _ = code_blocks(ORMS, "python")
TYPEORM, DRIZZLE = code_blocks(ORMS, "js")

# What no model declares.
OTHERS = """
    CREATE UNIQUE INDEX ON orders_2 (user_id, note);
    CREATE TABLE events (id bigint PRIMARY KEY DEFAULT snowflake_next()) PARTITION BY RANGE (id);
    SELECT snowflake_partition('events', '1 month', dry_run => false);
    INSERT INTO events DEFAULT VALUES;
    SELECT counter_create('invoice'), counter_next('invoice'), snowflake_claim('orders', 5);
    CREATE TABLE notes (id bigint PRIMARY KEY);
    INSERT INTO notes VALUES (1);
    CREATE TABLE wider (LIKE notes);
    CALL snowflake_move('notes', 'wider', switch => false);
"""


def stock(shop):
    shop.server.psql(SCHEMA + ROWS + OTHERS, database=shop.database)
    return shop


@pytest.fixture
def apart(box):
    """A database that is set up as the page says."""
    server = box.blank().start()
    server.psql(SET_UP)
    with Session(server, "shop") as session:
        yield session


@pytest.fixture(params=["apart", "db"], ids=["in its own schema", "in public"])
def shop(request):
    return stock(request.getfixturevalue(request.param))


def contents(shop):
    """Every definition, row and counter. Only this kind of dump has the extension's objects too."""
    options = ["--binary-upgrade", "--schema-only"]
    lines = [
        line
        for each in (options, ["--data-only"])
        for line in shop.server.client(
            "pg_dump", "--exclude-table=alembic_version", *each, database=shop.database
        ).splitlines()
    ]
    varies = r"restrict |relfrozenxid|binary_upgrade_set_next"
    return [line.removesuffix(",") for line in lines if not re.search(varies, line)]


def assert_adds_only_a_column(shop, migrate):
    """`migrate(column)` brings the database up to models whose users have that column too, if any."""
    before = contents(shop)
    migrate(None)
    assert contents(shop) == before
    for _ in range(2):
        migrate("email")
        assert shop.rows("SELECT name, email FROM users") == [("Ann", None)]
    lost = set(before) - set(contents(shop))
    assert lost == {"COPY public.users (id, name) FROM stdin;", "42\tAnn"}
    assert shop.value("INSERT INTO orders (user_id, note) VALUES (42, '') RETURNING id") > 2**53


# Alembic

ALEMBIC_RUN = """
from alembic import context
from sqlalchemy import create_engine

with create_engine("postgresql+psycopg://").begin() as connection:
    context.configure(connection, target_metadata=Base.metadata, {options})
    context.run_migrations()
"""


def alembic_project(shop, home, options):
    """Returns a function that autogenerates a migration, applies it, and returns its operations."""
    shop.run(SENTINELS)
    environment = shop.server.client_environment(shop.database) | {"PYTHONDONTWRITEBYTECODE": "1"}

    def alembic(*arguments):
        run(sys.executable, "-m", "alembic", *arguments, env=environment, cwd=home)

    def migrate(column, *, apply=True):
        name = "    name: Mapped[str]\n"
        added = f"    {column}: Mapped[str | None]\n" if column else ""
        source = SQLALCHEMY.replace(name, name + added) + ALEMBIC_FILTER + ALEMBIC_RUN
        (home / "migrations/env.py").write_text(source.replace("{options}", options))
        earlier = set(home.glob("migrations/versions/*.py"))
        alembic("revision", "--autogenerate")
        if apply:
            alembic("upgrade", "head")
        (script,) = set(home.glob("migrations/versions/*.py")) - earlier
        operations.append(re.findall(r"op\.(\w+)\(", script.read_text().split("def downgrade")[0]))

    operations = []
    alembic("init", "migrations")
    return migrate, operations


def test_alembic(shop, tmp_path):
    options = "include_object=include_object, include_schemas=True"
    migrate, operations = alembic_project(shop, tmp_path, options)
    assert_adds_only_a_column(shop, migrate)
    migrate(None)
    assert operations == [[], ["add_column"], [], ["drop_column"]]


def test_alembic_needs_the_filter(db, tmp_path):
    migrate, operations = alembic_project(stock(db), tmp_path, "")
    migrate(None, apply=False)
    assert {"drop_table", "drop_index", "drop_constraint"} <= set(operations[0])


# drizzle-kit


def drizzle_project(shop, home, config, more=""):
    """Returns a function that pushes the manual's users, and returns what drizzle-kit says."""
    modules = Path(os.environ["NODE_PATH"])
    (home / "node_modules").symlink_to(modules)
    (home / "drizzle.config.js").write_text(config)
    environment = shop.server.client_environment(shop.database)
    environment |= {"DATABASE_URL": f"postgresql:///{shop.database}", "TMPDIR": str(home)}
    users = DRIZZLE.split("const orders")[0].replace("const users", "export const users") + more

    def push(column):
        added = f"{column}: text(), " if column else ""
        (home / "schema.js").write_text(users.replace("name: text()", f"{added}name: text()"))
        # With --force it asks no question. It ends with 0 even if a statement fails.
        command = f"{modules}/.bin/drizzle-kit push --force --verbose 2>&1"
        return run("sh", "-c", command, env=environment, cwd=home, input="")

    return push


@needs_node
def test_drizzle_kit(shop, tmp_path):
    push, said = drizzle_project(shop, tmp_path, DRIZZLE_CONFIG), []
    assert_adds_only_a_column(shop, lambda column: said.append(push(column)))
    outcomes = [re.findall("No changes detected|Changes applied|error", text) for text in said]
    assert outcomes == [["No changes detected"], ["Changes applied"], ["No changes detected"]], said


@needs_node
def test_drizzle_kit_keeps_the_sequences_that_are_declared(apart, tmp_path):
    stock(apart).run("""
        CREATE TABLE customers (id serial PRIMARY KEY);
        INSERT INTO customers DEFAULT VALUES;
        SELECT snowflake_adopt('customers', 'id', dry_run => false);
        ALTER TABLE orders ADD number bigserial""")
    declared = f"""import {{ pgSequence }} from "drizzle-orm/pg-core";
        export const old = {DRIZZLE_SEQUENCE};
        export const numbers = pgSequence("orders_number_seq");"""
    before = contents(apart)
    said = drizzle_project(apart, tmp_path, DRIZZLE_CONFIG, declared)(None)
    assert "No changes detected" in said, said
    assert contents(apart) == before


@needs_node
def test_drizzle_kit_needs_the_filter(apart, tmp_path):
    config = DRIZZLE_CONFIG.replace("tablesFilter: tables,", "")
    assert 'DROP TABLE "orders_2"' in drizzle_project(stock(apart), tmp_path, config)(None)


# TypeORM


def start_typeorm(shop, options, column=None, models=TYPEORM):
    added = f'{column}: {{ type: "text", nullable: true }}, ' if column else ""
    source = models.replace('"postgres",', f'"postgres", {options},')
    run_module(shop, source.replace("name: text", f"{added}name: text") + "await source.destroy();")


@needs_node
def test_typeorm_synchronizes(shop):
    assert_adds_only_a_column(shop, lambda column: start_typeorm(shop, "synchronize: true", column))


@needs_node
def test_typeorm_needs_its_gene_tables_left_out(db):
    models = TYPEORM.replace("synchronize: false,", "")
    start_typeorm(stock(db), "synchronize: true", models=models)
    assert db.value("SELECT relchecks FROM pg_class WHERE relname = 'orders'") == 0


def assert_drops_only_the_shop(shop, schema, options):
    members = "SELECT count(*) FROM pg_depend WHERE deptype = 'e'"
    before, last = stock(shop).value(members), shop.value("SELECT snowflake_next()")
    for _ in range(2):
        start_typeorm(shop, options)
        assert shop.column("SELECT tablename FROM pg_tables WHERE schemaname = %s", schema) == []
        shop.run(SCHEMA + ROWS)
    assert shop.value(members) == before
    assert shop.value("SELECT counter_next('invoice')") == 2
    assert not shop.value("SELECT snowflake_claim('orders', 5)")
    assert shop.value("SELECT snowflake_next() FROM snowflake_status") > last


@needs_node
def test_typeorm_drops_public_while_the_extension_is_elsewhere(apart):
    assert_drops_only_the_shop(apart, "public", "dropSchema: true")


@needs_node
def test_typeorm_drops_another_schema_while_the_extension_is_in_public(db):
    with pytest.raises(RuntimeError, match="2BP01"):
        start_typeorm(db, "dropSchema: true")
    db.run(f"""CREATE SCHEMA app; SET search_path = app, public;
               ALTER DATABASE {db.database} SET search_path = app, public""")
    assert_drops_only_the_shop(db, "app", 'dropSchema: true, schema: "app"')
