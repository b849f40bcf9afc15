"""The SQL interface is a promise, so any change to it must also be made in expected/."""

import re
from pathlib import Path

from support.helpers import assert_matches_file
from support.upgrading import INSTALLED
from tools.releases import VERSION
from tools.system import REPOSITORY

MEMBERS = """(SELECT objid FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
              WHERE extname = 'snowflake_ext' AND deptype = 'e')"""
PUBLIC = "'public'::regnamespace"
LISTING = f"""
    SELECT format('function %s(%s) returns %s, %s%s, parallel %s%s', proname,
                  pg_get_function_arguments(oid), pg_get_function_result(oid),
                  CASE provolatile WHEN 'i' THEN 'immutable' WHEN 's' THEN 'stable' ELSE 'volatile' END,
                  CASE WHEN proisstrict THEN ', strict' END,
                  CASE proparallel WHEN 's' THEN 'safe' WHEN 'r' THEN 'restricted' ELSE 'unsafe' END,
                  CASE WHEN prosecdef THEN ', security definer' END) COLLATE "C"
    FROM pg_proc WHERE oid IN {MEMBERS} AND pronamespace = {PUBLIC} AND prokind <> 'p'
    UNION ALL
    SELECT format('procedure %s(%s)', proname, pg_get_function_arguments(oid))
    FROM pg_proc WHERE oid IN {MEMBERS} AND pronamespace = {PUBLIC} AND prokind = 'p'
    UNION ALL
    SELECT format('%s %s (%s)', CASE relkind WHEN 'v' THEN 'view' ELSE 'stored' END, oid::regclass,
                  string_agg(attname || ' ' || atttypid::regtype, ', ' ORDER BY attnum))
    FROM pg_class JOIN pg_attribute ON attrelid = oid AND attnum > 0
    WHERE oid IN {MEMBERS} AND (relnamespace = {PUBLIC} OR relkind <> 'v') GROUP BY oid
    UNION ALL
    SELECT format('operator class %s for %s', opcname, opcintype::regtype)
    FROM pg_opclass WHERE oid IN {MEMBERS}
    UNION ALL
    SELECT concat_ws(', ', 'setting ' || name, vartype, context, 'default ' || boot_val,
                     'unit ' || unit, min_val || ' to ' || max_val, enumvals)
    FROM pg_settings WHERE name LIKE 'snowflake_ext.%'
    ORDER BY 1
"""


def test_the_interface_is_the_one_listed(db, request):
    db.run("LOAD 'snowflake_ext'")
    assert_matches_file(db.column(LISTING), REPOSITORY / "tests/expected/interface.txt", request)


def test_everything_public_has_a_comment(db):
    uncommented = f"""
        SELECT proname FROM pg_proc WHERE oid IN {MEMBERS} AND pronamespace = {PUBLIC}
           AND obj_description(oid, 'pg_proc') IS NULL
        UNION ALL
        SELECT relname FROM pg_class WHERE oid IN {MEMBERS} AND relnamespace = {PUBLIC}
           AND obj_description(oid, 'pg_class') IS NULL"""
    assert db.column(uncommented) == []


def test_the_script_declares_each_function_of_the_library(db):
    library = Path(db.value("SELECT setting FROM pg_config WHERE name = 'PKGLIBDIR'"))
    image = (library / "snowflake_ext.so").read_bytes()
    exported = {name.decode() for name in re.findall(rb"pg_finfo_(\w+_wrapper)\0", image)}
    declared = set(db.column("SELECT prosrc FROM pg_proc WHERE probin LIKE '%snowflake_ext'"))
    # The script drops these when it has run them.
    assert exported == declared | {"seed_marks_wrapper", "record_origin_wrapper"}


def test_the_operator_classes_are_valid(db):
    assert db.column(f"SELECT amvalidate(oid) FROM pg_opclass WHERE oid IN {MEMBERS}") == [True] * 3
    claims = f"SELECT bool_or(oprcanhash OR oprcanmerge) FROM pg_operator WHERE oid IN {MEMBERS}"
    assert db.value(claims) is False


def test_the_extension_has_the_version_in_cargo_toml(db):
    assert db.value(INSTALLED) == VERSION
