-- Moving a live table's rows into another table, which then takes its place.
--
-- The source is the table that the application uses, and the target is the other one.
-- A trigger on the source keeps one rule true in every snapshot: for each key that the
-- copy has passed, either the two tables have the same row, or the key is in a log.
--
-- 1. The trigger logs the key of each row that changes, while we copy the rows in batches
--    and then replay the log. To replay a key is to take it from the log and give the
--    target the source's row, in one statement and so in one snapshot.
-- 2. When the log is short, the trigger starts to mirror: it gives the target the row
--    itself, in the writer's transaction. If it can't, it logs the key and tries again at
--    commit. From then on we replay only under a lock that keeps writers out, so the two never race.
-- 3. We wait for the snapshots that are older than our last write to the target. Every
--    snapshot that is left sees the same rows in both tables, so it doesn't matter which
--    of them a statement reads that was queued behind the switch. A standby that doesn't
--    report its snapshots is told to end the older ones.
-- 4. We compare the tables, row for row.
-- 5. Under an exclusive lock we replay what is left. If there was anything, we go back
--    to the wait. Otherwise the tables swap names, and what hangs on the source moves over.
--    To reshard, the old shards make way for the target's, and their parent stays.
--
-- After the switch the trigger is on the other table and mirrors the other way, so an
-- undo is steps 3 to 5 again. Each step is one transaction that also records the move's
-- state, so a crash or a cancellation at any point leaves a move that can be resumed.
--
-- Whatever may evaluate an expression of the table's, such as a CHECK or an index's, runs
-- as the table's owner, whoever calls us and whoever writes. It runs under the caller's
-- search_path, so the statements that we build qualify each function and operator.

-- Refuses unless the procedure that calls it may write and commit.
CREATE FUNCTION snowflake_internal.require_may_move() RETURNS void
AS 'MODULE_PATHNAME', 'check_may_move_wrapper' LANGUAGE c VOLATILE;

-- The caller's schemas as a search_path that means the same to another role. It has
-- pg_catalog first and temporary objects last, so no type's name needs its schema.
CREATE FUNCTION snowflake_internal.portable_path(schemas name[]) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT concat_ws(', ', 'pg_catalog', string_agg(quote_ident(schema), ', '), 'pg_temp')
    FROM unnest(schemas) AS schema WHERE NOT starts_with(schema, 'pg_')
$$;

-- A piece of SQL for each name. In the template, %1$I is the name and %2$s its number.
CREATE FUNCTION snowflake_internal.listed(names name[], template text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN string_agg(format(template, name, number), ', ' ORDER BY number)
           FROM unnest(names) WITH ORDINALITY AS names (name, number);
END $$;
