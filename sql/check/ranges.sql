-- The checks of range partitions, chiefly for those that are about to run out. They read
-- each bound as the time at which new IDs reach it, which serves for every kind of ID.

-- The time of one end of a range, or the given one for MINVALUE and MAXVALUE.
CREATE FUNCTION snowflake_internal.time_of_bound(id text, kind text, unbounded timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE
        WHEN id IS NULL THEN unbounded
        -- A version 7 UUID starts with 48 bits of Unix milliseconds.
        WHEN kind = 'uuid' THEN to_timestamp(('x' || replace(id, '-', ''))::bit(48)::bigint / 1000.0)
        ELSE snowflake_internal.time_of_id(id::bigint, kind = 'gene') END;
END $$;

-- The partition of a table that takes the IDs of a moment, if any, and until when.
CREATE FUNCTION snowflake_internal.range_partition_at(parent oid, kind text, at timestamptz,
    OUT child oid, OUT until timestamptz)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
BEGIN
    WITH bounds AS MATERIALIZED (
        SELECT * FROM snowflake_internal.partition_bounds(parent) WHERE NOT is_leaving
    ), coming AS MATERIALIZED (
        SELECT bounds.child, lower_end, ends
        FROM bounds, snowflake_internal.time_of_bound(upper_end, kind, 'infinity') AS ends
        WHERE NOT is_default AND ends > at ORDER BY ends LIMIT 1
    )
    -- The DEFAULT partition serves until the next range starts.
    SELECT CASE WHEN starts <= at THEN coming.child ELSE (SELECT bounds.child FROM bounds WHERE is_default) END,
           CASE WHEN starts <= at THEN ends ELSE starts END
    INTO child, until
    FROM (SELECT) AS always LEFT JOIN (
        coming CROSS JOIN snowflake_internal.time_of_bound(lower_end, kind, '-infinity') AS starts
    ) ON true;
END $$;

-- Follows the IDs of a moment down a partitioned table. Gives a table that has no
-- partition for them, if there is one, and else the time at which they move on.
--
-- Any partition of a list or a hash may get them. Which one of a range of another
-- column does is not known, so below such a range only a missing shard counts.
CREATE FUNCTION snowflake_internal.route_ids(rel oid, col name, kind text, at timestamptz,
    OUT lacking regclass, OUT until timestamptz)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    strategy CONSTANT "char" := (SELECT partstrat FROM pg_partitioned_table WHERE partrelid = rel);
    taker record;
BEGIN
    IF strategy IS NULL THEN
        RETURN;  -- an ordinary table takes any ID
    ELSIF snowflake_internal.lacks_remainders(rel) THEN
        lacking := rel;
    ELSIF strategy <> 'r' THEN
        SELECT min(below.lacking::oid), min(below.until) INTO lacking, until
        FROM pg_inherits, snowflake_internal.route_ids(inhrelid, col, kind, at) AS below
        WHERE inhparent = rel AND (SELECT true FROM pg_partitioned_table WHERE partrelid = inhrelid);
    ELSIF snowflake_internal.range_column(rel) = col THEN
        taker := snowflake_internal.range_partition_at(rel, kind, at);
        IF taker.child IS NULL THEN
            lacking := rel;
        ELSE
            SELECT below.lacking, least(taker.until, below.until) INTO lacking, until
            FROM snowflake_internal.route_ids(taker.child, col, kind, at) AS below;
        END IF;
    ELSE
        SELECT min(partrelid) INTO lacking
        FROM snowflake_internal.table_tree(rel) AS below JOIN pg_partitioned_table ON partrelid = below
        WHERE partstrat = 'h' AND snowflake_internal.lacks_remainders(partrelid);
    END IF;
END $$;

-- What to do about a table that has no partition for some IDs.
CREATE FUNCTION snowflake_internal.hint_for_lacking(rel regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN snowflake_internal.lacks_remainders(rel)
                THEN 'Give it a partition for each remainder. Attach those that were detached, or create new ones, '
                     'which gene_partition() does for a gene table.'
                ELSE 'Create the next partitions with snowflake_partition(), and schedule that call.' END
$$;

-- Warns if no partition follows the one in use, and that ends within a week. Short
-- partitions therefore pass as long as each is made before the previous one starts.
CREATE FUNCTION snowflake_internal.find_lack_of_room(rel regclass, col name, kind text, at timestamptz)
RETURNS SETOF snowflake_internal.finding
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    present CONSTANT record := snowflake_internal.route_ids(rel, col, kind, at);
BEGIN
    IF present.lacking IS NOT NULL THEN
        RETURN QUERY
        SELECT 'error', present.lacking::text,
               CASE WHEN snowflake_internal.lacks_remainders(present.lacking)
                    THEN 'it has no partition for some of its new rows'
                    ELSE format('it has no partition for the new IDs in column %I', col) END,
               snowflake_internal.hint_for_lacking(present.lacking);
    ELSIF present.until < at + '7 days' THEN
        RETURN QUERY
        SELECT 'warning', lacking::text,
               format('from %s it has no partition for the IDs in column %I', present.until, col),
               snowflake_internal.hint_for_lacking(lacking)
        FROM snowflake_internal.route_ids(rel, col, kind, present.until) WHERE lacking IS NOT NULL;
    END IF;
END $$;

-- A DEFAULT partition keeps inserts from failing, and so hides that nobody makes partitions
-- any more. That is a concern only if the table has had a partition for a span of time,
-- which one that reaches back to the first day of the layout, as serial IDs do, is not.
CREATE FUNCTION snowflake_internal.find_busy_default_partition(
    rel regclass, col name, kind text, at timestamptz)
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
    WITH rest AS MATERIALIZED (
        SELECT oid, reltuples FROM pg_partitioned_table JOIN pg_class ON oid = partdefid
        WHERE partrelid = rel AND snowflake_internal.range_column(rel) = col AND EXISTS (
            SELECT FROM snowflake_internal.partition_bounds(rel)
            WHERE snowflake_internal.time_of_bound(lower_end, kind, '-infinity')
                  > snowflake_internal.time_of_id(0, kind = 'gene') + '1 day')
    )
    SELECT 'warning', rel::text,
           format('the new IDs in column %I go to its DEFAULT partition, which is never dropped', col),
           snowflake_internal.hint_for_lacking(rel)
    FROM rest WHERE oid = (snowflake_internal.range_partition_at(rel, kind, at)).child
    UNION ALL
    SELECT 'warning', oid::regclass::text,
           'this DEFAULT partition has over a million rows, and is locked and read in full '
           'for each new partition',
           'Move its rows to partitions of their own or delete them, and then run ANALYZE on it.'
    FROM rest WHERE reltuples > 1e6
$$;
