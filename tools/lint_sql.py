"""Runs plpgsql_check on each PL/pgSQL function of both editions, and fails on any finding."""

import re
import sys

from tools.sandbox import Sandbox
from tools.system import PORTABLE

# A trigger function is checked against a table that it is used on.
FINDINGS = """
    SELECT format('%s, line %s: %s: %s', functionid, lineno, level, concat_ws('. ', message, detail))
    FROM pg_proc, plpgsql_check_function_tb(
        oid, coalesce((SELECT min(tgrelid) FROM pg_trigger WHERE tgfoid = pg_proc.oid), 0),
        fatal_errors => false)
    WHERE prolang = (SELECT oid FROM pg_language WHERE lanname = 'plpgsql')
      AND pronamespace::regnamespace::text IN ('public', 'snowflake_internal', 'portable')
    ORDER BY 1
"""

# What some functions use, and is there only with Citus or while they run.
STAND_INS = """
    CREATE TABLE pg_catalog.pg_dist_node (
        nodename text, nodeport integer, isactive boolean, noderole text, groupid integer);
    CREATE TABLE pg_catalog.pg_dist_local_group (groupid integer);
    CREATE FUNCTION pg_catalog.master_run_on_worker(
        text[], integer[], text[], boolean, OUT success boolean, OUT result text) RETURN (true, ''::text);
    CREATE TABLE pg_catalog.pg_dist_partition (
        logicalrelid regclass, partmethod "char", partkey text, colocationid integer, repmodel "char",
        autoconverted boolean);
    CREATE FUNCTION pg_catalog.column_to_column_name(regclass, text) RETURNS text RETURN ''::text;
    CREATE TEMPORARY TABLE snowflake_fleet ()
"""

FOR_PORTABLE = [
    "CREATE SCHEMA portable; SET search_path = portable",
    """CREATE TABLE t (id bigint); CREATE TRIGGER t BEFORE INSERT ON t EXECUTE FUNCTION gene_assign();
       SELECT snowflake_configure(1); RESET search_path""",
]

HARMLESS = [
    # It takes every quoted literal for text.
    r'cast "text" value to',
    # It spreads a record over its fields, where PL/pgSQL assigns it whole.
    r"composite OUT variable",
    r"take_move_step, .* too many attributes",
    r'new_run, .* value to "snowflake_internal.move_request"',
    # It can't see into these.
    r"cannot to determine result of dynamic SQL",
    # The event trigger passes the same last argument to each function that it calls.
    r'before_key_check, .* unused parameter "path"',
]


def main() -> None:
    with Sandbox() as sandbox:
        server = sandbox.server({"allow_system_table_mods": "on"})
        with server.connect() as connection:
            connection.execute(f"CREATE EXTENSION plpgsql_check SCHEMA pg_catalog; {STAND_INS}")
            connection.execute(f"{FOR_PORTABLE[0]}; {PORTABLE.read_text()} {FOR_PORTABLE[1]}")
            findings = [finding for (finding,) in connection.execute(FINDINGS)]
    sys.exit("\n".join(it for it in findings if not re.search("|".join(HARMLESS), it)) or None)


if __name__ == "__main__":
    main()
