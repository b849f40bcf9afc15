-- The checks of range partitions, chiefly for those that are about to run out. They read
-- each bound as the time at which new IDs reach it, which serves for every kind of ID.

-- The clock as it reads; the present, which leaves out a jump forward that IDs do not
-- follow; and the time of the next ID of a kind, which is null if its layout is not known.
-- The intervals are added in UTC, where each of their days has 24 hours.
CREATE FUNCTION snowflake_internal.id_clocks(kind text,
    OUT wall timestamptz, OUT present timestamptz, OUT next_id timestamptz)
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' AS $$
    SELECT clock, present,
           present + CASE kind WHEN 'plain' THEN clock_lead WHEN 'gene' THEN gene_clock_lead ELSE '0' END
    FROM snowflake_internal.health,
         LATERAL (SELECT clock - coalesce(ignored_clock_jump, '0')) AS trusted (present)
$$;

-- The column by whose ranges alone, in their usual order, a table is partitioned; or null.
CREATE FUNCTION snowflake_internal.range_column(rel oid) RETURNS name
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
    SELECT (SELECT attname FROM pg_attribute WHERE (attrelid, attnum) = (rel, partattrs[0]))
    FROM pg_partitioned_table
    WHERE partrelid = rel AND partstrat = 'r' AND partnatts = 1
      AND (SELECT opcdefault FROM pg_opclass WHERE oid = partclass[0])
$$;

-- The time of one side of a range, which is given as FROM ('123') or TO (MAXVALUE).
-- A DEFAULT partition has no sides, and gets null.
CREATE FUNCTION snowflake_internal.time_of_bound(side text, kind text) RETURNS timestamptz
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    value CONSTANT text := nullif(split_part(side, '''', 2), '');
BEGIN
    RETURN CASE
        WHEN side LIKE '%(MINVALUE)' THEN '-infinity'
        WHEN side LIKE '%(MAXVALUE)' THEN 'infinity'
        -- A version 7 UUID starts with 48 bits of Unix milliseconds.
        WHEN kind = 'uuid' THEN to_timestamp(('x' || replace(value, '-', ''))::bit(48)::bigint / 1000.0)
        ELSE snowflake_internal.time_of_id(value::bigint, kind = 'gene') END;
END $$;

-- The partition of a table that takes the IDs of a moment, if any, and until when.
CREATE FUNCTION snowflake_internal.range_partition_at(parent oid, kind text, at timestamptz,
    OUT child oid, OUT until timestamptz)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
BEGIN
    WITH bounds AS MATERIALIZED (
        SELECT inhrelid,
               (SELECT pg_get_expr(relpartbound, 0) FROM pg_class WHERE oid = inhrelid) AS bound
        FROM pg_inherits WHERE inhparent = parent AND NOT inhdetachpending
    ), coming AS MATERIALIZED (
        SELECT inhrelid, bound, ends
        FROM bounds, snowflake_internal.time_of_bound(split_part(bound, ' TO ', 2), kind) AS ends
        WHERE ends > at ORDER BY ends LIMIT 1
    )
    -- The DEFAULT partition serves until the next range starts.
    SELECT CASE WHEN starts <= at THEN coming.inhrelid
                ELSE (SELECT inhrelid FROM bounds WHERE bound = 'DEFAULT') END,
           CASE WHEN starts <= at THEN ends ELSE starts END
    INTO child, until
    FROM (SELECT) AS always LEFT JOIN (
        coming CROSS JOIN snowflake_internal.time_of_bound(split_part(bound, ' TO ', 1), kind) AS starts
    ) ON true;
END $$;

-- Whether a table is partitioned by hash, and lacks the partition for some remainder. Each
-- modulus divides the largest, so the partitions' shares can be added up exactly.
CREATE FUNCTION snowflake_internal.lacks_remainders(rel oid) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
    WITH moduli AS (
        SELECT substring(pg_get_expr(relpartbound, 0), 'modulus ([0-9]+)')::integer AS modulus
        FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhparent = rel
    )
    SELECT EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid = rel AND partstrat = 'h')
       AND (SELECT sum((SELECT max(modulus) FROM moduli) / modulus) = max(modulus)
            FROM moduli) IS NOT TRUE
$$;

-- Follows the IDs of a moment down a partitioned table. Gives a table that has no
-- partition for them, if there is one, and else the time at which they move on.
--
-- Any partition of a list or a hash may get them. Which one of a range of another
-- column does is not known, so nothing below such a range is looked at.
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
    ELSIF strategy <> 'r' THEN
        SELECT min(below.lacking::oid), min(below.until) INTO lacking, until
        FROM pg_inherits, snowflake_internal.route_ids(inhrelid, col, kind, at) AS below
        WHERE inhparent = rel AND (SELECT true FROM pg_partitioned_table WHERE partrelid = inhrelid);
    ELSIF snowflake_internal.range_column(rel) = col THEN
        taker := snowflake_internal.range_partition_at(rel, kind, at);
        IF taker.child IS NULL THEN
            lacking := rel;
        ELSIF snowflake_internal.lacks_remainders(taker.child) THEN
            lacking := taker.child;
        ELSE
            SELECT below.lacking, least(taker.until, below.until) INTO lacking, until
            FROM snowflake_internal.route_ids(taker.child, col, kind, at) AS below;
        END IF;
    END IF;
END $$;

-- What to do about a table that has no partition for some IDs.
CREATE FUNCTION snowflake_internal.hint_for_lacking(rel regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN snowflake_internal.lacks_remainders(rel)
                THEN 'Give it a partition for each remainder. gene_partition() makes a full set.'
                ELSE 'Create the next partitions with snowflake_partition(), and schedule that call.' END
$$;

-- Warns if no partition follows the one in use, and that ends within a week. Short
-- partitions therefore pass as long as each is made before the previous one starts.
CREATE FUNCTION snowflake_internal.check_room(rel regclass, col name, kind text, at timestamptz)
RETURNS SETOF snowflake_internal.finding
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    present CONSTANT record := snowflake_internal.route_ids(rel, col, kind, at);
BEGIN
    IF present.lacking IS NOT NULL THEN
        RETURN QUERY
        SELECT 'error', present.lacking::text,
               format('it has no partition for the new IDs in column %I', col),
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
CREATE FUNCTION snowflake_internal.check_default_partition(
    rel regclass, col name, kind text, at timestamptz)
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
    WITH bounds AS MATERIALIZED (
        SELECT (SELECT pg_get_expr(relpartbound, 0) FROM pg_class WHERE oid = inhrelid) AS bound
        FROM pg_inherits WHERE inhparent = rel AND snowflake_internal.range_column(rel) = col
    ), rest AS MATERIALIZED (
        SELECT oid, reltuples FROM pg_partitioned_table JOIN pg_class ON oid = partdefid
        WHERE partrelid = rel AND EXISTS (
            SELECT FROM bounds
            WHERE snowflake_internal.time_of_bound(split_part(bound, ' TO ', 1), kind)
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

CREATE FUNCTION snowflake_internal.check_ranges(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH clocks AS MATERIALIZED (
        SELECT kind, next_id
        FROM unnest('{plain,gene,uuid}'::text[]) AS kind, snowflake_internal.id_clocks(kind)
    ), keys AS MATERIALIZED (
        SELECT rel, name, kind, next_id FROM unnest(ids) JOIN clocks USING (kind)
        WHERE rel = root AND NOT is_narrow AND next_id IS NOT NULL
          AND (SELECT true FROM pg_partitioned_table WHERE partrelid = rel)
    )
    SELECT found.*
    FROM keys, snowflake_internal.check_room(rel, name, kind, next_id) AS found
    UNION ALL
    SELECT found.*
    FROM keys, snowflake_internal.check_default_partition(rel, name, kind, next_id) AS found
$$;
