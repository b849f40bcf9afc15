-- The check for rows whose IDs the generator has yet to reach, and so may make again.

-- The highest value in an index if it is above the bound, or why the index was
-- skipped. See src/pg/catalog/inspect.rs.
CREATE FUNCTION snowflake_internal.highest_above(index oid, bound bigint,
    OUT highest bigint, OUT skipped text)
AS 'MODULE_PATHNAME', 'highest_above_wrapper' LANGUAGE c VOLATILE STRICT;

-- The highest ID of each kind that a row may have by now. The mark covers this
-- server's IDs. Those of its peers follow their clocks, which differ a little.
CREATE FUNCTION snowflake_internal.id_bounds() RETURNS TABLE (kind text, bound bigint)
LANGUAGE sql ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
    SELECT kind, greatest(marked, by_clock)
    FROM snowflake_internal.health,
         LATERAL (VALUES ('plain', mark), ('gene', gene_mark)) AS marks (kind, marked),
         snowflake_internal.last_id_at(clock + '5 s', kind = 'gene') AS by_clock
    WHERE by_clock IS NOT NULL
$$;

CREATE TYPE snowflake_internal.index_end AS (
    root regclass, name name, kind text, highest bigint, skipped text);

-- Looks at the end of one index for each ID column, and gives the columns that
-- are above their bound or were skipped. Partitions count for their root.
CREATE FUNCTION snowflake_internal.index_ends(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.index_end
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off AS $$
    WITH indexed AS (
        SELECT root, name, kind, bound, min(indexrelid) AS index
        FROM unnest(ids)
        JOIN snowflake_internal.id_bounds() USING (kind)
        JOIN pg_index ON (indrelid, indkey[0]) = (rel::oid, num)
        WHERE indisvalid AND indpred IS NULL AND indclass[0] = (
            SELECT oid FROM pg_opclass
            WHERE opcmethod = (SELECT oid FROM pg_am WHERE amname = 'btree')
              AND opcintype = 'int8'::regtype AND opcdefault)
        GROUP BY rel, root, name, kind, bound
    )
    SELECT root, name, kind, max(highest), skipped
    FROM indexed, snowflake_internal.highest_above(index, bound)
    WHERE highest IS NOT NULL OR skipped IS NOT NULL
    GROUP BY root, name, kind, skipped
$$;

CREATE FUNCTION snowflake_internal.find_rows_ahead(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    seen CONSTANT snowflake_internal.index_end[] := ARRAY(SELECT snowflake_internal.index_ends(ids));
BEGIN
    -- Rows may have been added meanwhile. The mark is raised before an ID is returned,
    -- so the bounds cover those rows now that we read them again.
    RETURN QUERY
    WITH ends AS (
        SELECT *, format('%s.%I', root, name) AS object FROM unnest(seen)
    ), ahead AS (
        -- A mark further ahead than max_clock_drift would stop IDs.
        SELECT object, kind, highest, made_at, made_at <= clock_timestamp()
                   + current_setting('snowflake_ext.max_clock_drift')::interval AS is_in_reach
        FROM ends JOIN snowflake_internal.id_bounds() USING (kind),
             snowflake_internal.time_of_id(highest, kind = 'gene') AS made_at
        WHERE highest > bound
    )
    -- All hints give the same mark, so that following one can't undo another.
    SELECT 'error', object,
           format('it holds IDs that may be made again: the highest is %s, which reads as %s',
                  highest, made_at),
           CASE WHEN is_in_reach THEN format(
               'Move new IDs above them with SELECT setval(%L, %s).',
               CASE kind WHEN 'gene' THEN 'snowflake_internal.dumped_gene_mark'
                         ELSE 'snowflake_internal.dumped_mark' END,
               max(highest) OVER (PARTITION BY kind, is_in_reach))
           ELSE 'That is further ahead than snowflake_ext.max_clock_drift. Correct the clock '
                'or snowflake_ext.layout. If both are right, give these rows new IDs.' END
    FROM ahead
    UNION ALL
    SELECT 'warning', object,
           'it was not checked, because its index ends in many dead or uncommitted rows',
           format('Run VACUUM %s, and check again.', root)
    FROM ends WHERE skipped = 'dead rows'
    UNION ALL
    SELECT finding.* FROM ends, snowflake_internal.skipped_as_locked(root) AS finding
    WHERE skipped = 'locked';
END $$;
