-- The bounds of partitions. Nothing here takes a lock.

-- The ends of a range are given for a key of one bigint or UUID, and are null for MINVALUE and
-- MAXVALUE. The definition is the clause that would make the partition again.
CREATE TYPE snowflake_internal.partition_bound AS (
    child regclass, is_leaving boolean, is_default boolean, modulus integer, remainder integer,
    lower_end text, upper_end text, definition text);

CREATE FUNCTION snowflake_internal.read_bounds(partitions oid[])
RETURNS SETOF snowflake_internal.partition_bound
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
BEGIN
    RETURN QUERY
    SELECT oid::regclass, inhdetachpending, clause = 'DEFAULT', hash[1]::integer, hash[2]::integer,
           CASE WHEN is_range THEN nullif(split_part(split_part(clause, ' TO ', 1), '''', 2), '') END,
           CASE WHEN is_range THEN nullif(split_part(split_part(clause, ' TO ', 2), '''', 2), '') END,
           clause
    FROM pg_class JOIN pg_inherits ON inhrelid = oid, pg_get_expr(relpartbound, 0) AS clause,
         starts_with(clause, 'FOR VALUES FROM') AS is_range,
         regexp_match(clause, '^FOR VALUES WITH [(]modulus ([0-9]+), remainder ([0-9]+)') AS hash
    WHERE oid = ANY (partitions) AND relispartition;
END $$;

-- Those of the partitions directly below a table.
CREATE FUNCTION snowflake_internal.partition_bounds(parent regclass)
RETURNS SETOF snowflake_internal.partition_bound
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
BEGIN
    RETURN QUERY SELECT * FROM snowflake_internal.read_bounds(
        ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = parent));
END $$;

-- The parent and the bound of a partition by hash. The bound is null for any other table.
CREATE FUNCTION snowflake_internal.shard_of(
    rel regclass, OUT parent regclass, OUT modulus integer, OUT remainder integer)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT min(inhparent), min(modulus), min(remainder)
    FROM pg_inherits LEFT JOIN snowflake_internal.read_bounds(ARRAY[rel::oid]) ON true WHERE inhrelid = rel
$$;

-- The column by whose ranges alone, in their usual order, a table is partitioned; or null.
CREATE FUNCTION snowflake_internal.range_column(rel oid) RETURNS name
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
    SELECT (SELECT attname FROM pg_attribute WHERE (attrelid, attnum) = (rel, partattrs[0]))
    FROM pg_partitioned_table
    WHERE partrelid = rel AND partstrat = 'r' AND partnatts = 1
      AND (SELECT opcdefault FROM pg_opclass WHERE oid = partclass[0])
$$;

-- Whether a table is partitioned by hash, and lacks the partition for some remainder. Each
-- modulus divides the largest, so the partitions' shares can be added up exactly.
CREATE FUNCTION snowflake_internal.lacks_remainders(rel oid) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
    WITH moduli AS (SELECT modulus FROM snowflake_internal.partition_bounds(rel))
    SELECT EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid = rel AND partstrat = 'h')
       AND (SELECT sum((SELECT max(modulus) FROM moduli) / modulus) = max(modulus)
            FROM moduli) IS NOT TRUE
$$;
