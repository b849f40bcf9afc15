-- The shards that a coordinator reads through postgres_fdw.
--
-- A foreign table names its remote table, and nothing more. So if a move gave the name of a
-- shard to a table with other genes, the coordinator would miss rows without an error. A shard
-- server is never told of its coordinators, and has to go by their traces.

-- It counts as called once a statement from postgres_fdw has named a shard in this database.
-- That takes the library, which a write to a shard loads. See src/genes/coordinator.rs.
CREATE SEQUENCE snowflake_internal.coordinated;
SELECT snowflake_internal.make_private('TABLE', 'snowflake_internal.coordinated');
GRANT SELECT ON snowflake_internal.coordinated TO PUBLIC;

-- Why a coordinator seems to read these shards of a table, or null.
--
-- A shard server has all the shards, and is sent the rows of only some. Chance would hardly leave
-- a third of them empty while it puts ten genes in one. That sign counts only before a call's
-- first move, since a split may leave shards empty.
CREATE FUNCTION snowflake_internal.trace_of_coordinator(
    parent regclass, shards regclass[], is_first boolean, path text)
RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    trace text;
    largest regclass;
    genes integer;
BEGIN
    SELECT format('Process %s is connected through postgres_fdw, and may read %s.', pid, shard) INTO trace
    FROM pg_stat_activity, unnest(shards) AS shard
    WHERE datname = current_database() AND application_name = 'postgres_fdw'
      AND has_any_column_privilege(usesysid, shard, 'SELECT') LIMIT 1;
    IF FOUND THEN
        RETURN trace;
    ELSIF (SELECT is_called FROM snowflake_internal.coordinated) THEN
        RETURN format('Shards in this database have been used through postgres_fdw, and %s may be one.', shards[1]);
    ELSIF NOT is_first OR (SELECT 3 * count(*) FILTER (WHERE pg_relation_size(inhrelid) = 0) < count(*)
                           FROM pg_inherits WHERE inhparent = parent) THEN
        RETURN NULL;
    END IF;

    largest := shard FROM unnest(shards) AS shard ORDER BY pg_relation_size(shard) DESC, shard LIMIT 1;
    genes := snowflake_internal.run_on_rows(largest, format(
        'SELECT pg_catalog.count(DISTINCT gene) FROM (SELECT %s FROM %s LIMIT 10000) AS sample (gene)',
        (snowflake_internal.gene_expressions(parent)).gene, largest), path);
    RETURN format('%s is in use while other shards have never had a row, as on a shard server.', largest)
           WHERE genes >= 10;
END $$;

-- Refuses a move that would hand on the name of an orphan that a coordinator seems to read. New
-- shards are named after their parent, so a shard of any other name just goes, and the
-- coordinator gets an error.
CREATE FUNCTION snowflake_internal.require_no_coordinator(source regclass, orphans oid[], is_first boolean, path text)
RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    trace text;
    example regclass;
BEGIN
    SELECT snowflake_internal.trace_of_coordinator(inhparent, shards, is_first, path) AS found, shards[1]
    INTO trace, example FROM (
        SELECT inhparent, array_agg(shard.oid::regclass) AS shards
        FROM pg_class AS shard JOIN pg_inherits ON inhrelid = shard.oid
        JOIN pg_class AS parent ON parent.oid = inhparent
        WHERE shard.oid = ANY (orphans) AND shard.relkind = 'r'
          AND starts_with(parent.relname, substring(shard.relname, '^(.+)_[0-9]+$'))
          AND inhparent IN (SELECT rel FROM snowflake_internal.gene_partition_keys())
        GROUP BY inhparent
    ) AS replaced
    ORDER BY found LIMIT 1;
    IF trace IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot move %s, because a coordinator could miss rows afterwards', source),
            DETAIL = trace || ' Its name would go to a shard with other genes.',
            HINT = format('Undo the move if it has begun, and rename each shard that it replaces, as in ALTER '
                          'TABLE %s RENAME TO %I. If there is a coordinator, set table_name on its foreign '
                          'tables to match, and replace them after the move.',
                          example, (SELECT relname || '_old' FROM pg_class WHERE oid = example));
    END IF;
END $$;
