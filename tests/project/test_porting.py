"""What src/pg/ assumes of PostgreSQL that the compiler can't check. See docs/internals/porting.md."""

import re

import pytest

from tools import staging
from tools.system import REPOSITORY

PG = REPOSITORY / "src/pg"

# A constant, and the query that gives its value.
COLUMN = "SELECT attnum FROM pg_attribute WHERE (attrelid, attname) = ('{}'::regclass, '{}')".format
OPERATOR = "SELECT '=({0}, {0})'::regoperator::oid".format
CONSTANTS = [
    ("catalog/dependents.rs", "CLASS", COLUMN("pg_depend", "classid")),
    ("catalog/dependents.rs", "OBJECT", COLUMN("pg_depend", "objid")),
    ("catalog/dependents.rs", "REFERENCED_CLASS", COLUMN("pg_depend", "refclassid")),
    ("catalog/dependents.rs", "REFERENCED", COLUMN("pg_depend", "refobjid")),
    ("catalog/dependents.rs", "CONSTRAINTS", "SELECT 'pg_constraint'::regclass::oid"),
    ("catalog/dependents.rs", "CONSTRAINED_TABLE", COLUMN("pg_constraint", "conrelid")),
    (
        "catalog/mod.rs",
        "INTERNAL_LANGUAGE",
        "SELECT oid FROM pg_language WHERE lanname = 'internal'",
    ),
    ("catalog/expr.rs", "UUID_EQUAL", OPERATOR("uuid")),
    ("catalog/partition.rs", "PARTATTRS", COLUMN("pg_partitioned_table", "partattrs")),
    ("catalog/partition.rs", "PARTCLASS", COLUMN("pg_partitioned_table", "partclass")),
    ("catalog/partition.rs", "PARTEXPRS", COLUMN("pg_partitioned_table", "partexprs")),
    ("commands/foreign_key.rs", "PARENT", COLUMN("pg_constraint", "conparentid")),
    ("commands/foreign_key.rs", "REFERENCED_TABLE", COLUMN("pg_constraint", "confrelid")),
    ("commands/foreign_key.rs", "TRIGGER", COLUMN("pg_trigger", "oid")),
    ("commands/foreign_key.rs", "TRIGGER_TABLE", COLUMN("pg_trigger", "tgrelid")),
    ("commands/foreign_key.rs", "TRIGGER_NAME", COLUMN("pg_trigger", "tgname")),
    ("commands/foreign_key.rs", "TRIGGER_CONSTRAINT", COLUMN("pg_trigger", "tgconstraint")),
    ("planner/order.rs", "BIGINT_EQUAL", OPERATOR("bigint")),
    ("planner/validation.rs", "KIND", COLUMN("pg_constraint", "contype")),
    ("planner/validation.rs", "COLUMNS_TABLE", COLUMN("pg_attribute", "attrelid")),
]


def constant(file, name, major):
    (value,) = re.findall(rf"const {name}: \w+ = (.*);", (PG / file).read_text())
    if choice := re.fullmatch(r'if cfg!\(feature = "before_(\d+)"\) (.*) else (.*)', value):
        value = choice[2] if major < int(choice[1]) else choice[3]
    return int(re.findall(r"\d+", value)[-1])


@pytest.fixture(scope="module")
def headers(sandbox):
    root = staging.directory(sandbox.pg_config, "--includedir-server")
    return "".join(path.read_text() for path in root.rglob("*.h"))


def test_the_numbers_of_columns_and_operators(db, sandbox):
    for file, name, query in CONSTANTS:
        assert constant(file, name, sandbox.major) == db.value(query), name


def test_the_number_of_the_lock_for_shared_memory(headers, sandbox):
    (number,) = re.findall(r"#define AddinShmemInitLock +\(&MainLWLockArray\[(\d+)\]", headers)
    assert constant("backend/shmem.rs", "ADDIN_SHMEM_INIT_LOCK", sandbox.major) == int(number)


def test_the_functions_that_we_declare_by_hand(headers):
    """Each is still in the headers, with as many parameters."""

    def count(parameters):
        return len([each for each in parameters.split(",") if each.strip() not in ("", "void")])

    code = "".join(path.read_text() for path in PG.rglob("*.rs"))
    blocks = "".join(re.findall(r'unsafe extern "C[-\w]*" \{(.*?)\}', code, re.DOTALL))
    declared = re.findall(r"fn (\w+)\(([^)]*)\)", blocks)
    assert len(declared) > 10
    for name, ours in declared:
        theirs = re.findall(rf"extern [^;(]*\b{name}\(([^)]*)\)", headers)
        overloads = [count(each) for other, each in declared if other == name]
        assert set(overloads) & set(map(count, theirs)), (name, ours)


@pytest.mark.once
def test_the_page_names_files_and_tests_that_exist():
    rows = re.findall(
        r"(?m)^\| .* \| `([\w/]+\.rs)` \| `([\w/]+\.py)::(\w+)` \|$",
        page := (REPOSITORY / "docs/internals/porting.md").read_text(),
    )
    assert len(rows) == page.count(".py::") > 20
    for file, tests, test in rows:
        assert (PG / file).exists(), file
        assert f"def {test}(" in (REPOSITORY / "tests" / tests).read_text(), test
