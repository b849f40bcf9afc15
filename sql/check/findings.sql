-- What the checks of snowflake_check() share. Each returns findings, and most are given the columns
-- of IDs, which sql/ids/columns.sql finds.
--
-- They may meet thousands of tables, of which the catalogs' statistics may know
-- nothing. So a query over all of them turns nested loops off, and stays linear.
-- JIT is off because the cost of a disabled join would set it off.
--
-- A check must neither wait for a lock on a user's table nor keep one. That rules
-- out pg_partition_tree(), and pg_get_expr() with a relation.

CREATE TYPE snowflake_internal.finding AS (severity text, object text, problem text, hint text);

-- No rows means that all is well, so a check that passes over a table must say so.
CREATE FUNCTION snowflake_internal.skipped_as_locked(rel regclass) RETURNS snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'warning', rel::text,
           'the table was not checked in full, because another transaction has locked it',
           'Check again when that transaction has ended. The view pg_locks shows which it is.'
$$;
