-- The bounds of range partitions, as numbers and as times.
--
-- A bigint and a UUID are both handled as a numeric, so that a partition is a numrange,
-- and what a table lacks is a difference of ranges.

-- How a key counts time. Tick n starts at epoch_ms + n * tick_ms, and its smallest ID is
-- first_id + n * ids_per_tick.
CREATE TYPE snowflake_internal.id_scale AS (
    is_uuid boolean, epoch_ms numeric, tick_ms numeric, ticks numeric,
    first_id numeric, ids_per_tick numeric);

CREATE TYPE snowflake_internal.range_partition AS (
    rel regclass,
    schema regnamespace,  -- with the name, it tells whether a statement still means this table
    name name,
    ids numrange,         -- null for the DEFAULT partition
    is_leaving boolean    -- whether a DETACH CONCURRENTLY has yet to finish
);

CREATE FUNCTION snowflake_internal.layout_ticks(layout text,
    OUT epoch_ms bigint, OUT tick_ms bigint, OUT last_tick bigint, OUT last_in_tick bigint)
AS 'MODULE_PATHNAME', 'layout_ticks_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

-- The number in a bigint or a UUID that is given as text.
CREATE FUNCTION snowflake_internal.id_number(id text, is_uuid boolean) RETURNS numeric
LANGUAGE sql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN is_uuid THEN (
        SELECT trunc(sum(('x' || substr(replace(id, '-', ''), 25 - 8 * word, 8))::bit(32)::bigint
                         * 2::numeric ^ (32 * word)))
        FROM generate_series(0, 3) AS word) ELSE id::numeric END
$$;

-- The reverse, or null for a number that is too high for the type.
CREATE FUNCTION snowflake_internal.id_text(id numeric, is_uuid boolean) RETURNS text
LANGUAGE sql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE
        WHEN is_uuid AND id < 2::numeric ^ 128 THEN (
            SELECT string_agg(lpad(to_hex(bits::bigint), 8, '0'), '' ORDER BY word DESC)::uuid::text
            FROM generate_series(0, 3) AS word,
                 mod(div(id, 2::numeric ^ (32 * word)), 2::numeric ^ 32) AS bits)
        WHEN id < 2::numeric ^ 63 THEN id::bigint::text END
$$;

-- The scale of a layout or, without one, that of version 7 UUIDs.
CREATE FUNCTION snowflake_internal.scale_of(layout text) RETURNS snowflake_internal.id_scale
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT true, 0, 1, 2::numeric ^ 48,
           snowflake_internal.id_number('00000000-0000-7000-8000-000000000000', true), 2::numeric ^ 80
    WHERE layout IS NULL
    UNION ALL
    SELECT false, epoch_ms, tick_ms, last_tick + 1::numeric, 0, last_in_tick + 1::numeric
    FROM snowflake_internal.layout_ticks(layout) WHERE layout IS NOT NULL
$$;

-- What snowflake_floor() or comb_floor() gives. After the layout's end, where they
-- raise an error, it is one more than the last ID.
CREATE FUNCTION snowflake_internal.floor_on(scale snowflake_internal.id_scale, at timestamptz)
RETURNS numeric
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT scale.first_id + scale.ids_per_tick * least(
        div(greatest(1000 * extract(epoch FROM at) - scale.epoch_ms, 0), scale.tick_ms), scale.ticks)
$$;

-- The last millisecond of an ID's tick. A boundary may fall within a tick, whose IDs
-- then belong to the later period, as this moment does.
CREATE FUNCTION snowflake_internal.time_on(scale snowflake_internal.id_scale, id numeric)
RETURNS timestamptz
LANGUAGE sql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT to_timestamp((scale.epoch_ms + (div(id, scale.ids_per_tick) + 1) * scale.tick_ms - 1) / 1000)
$$;

-- Whether a bound is where a period starts. That of a UUID may also have zeros for its
-- version and variant, as other tools write it.
CREATE FUNCTION snowflake_internal.is_boundary(
    scale snowflake_internal.id_scale, every interval, id numeric)
RETURNS boolean
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT id <= snowflake_internal.floor_on(
        scale, lower(snowflake_internal.period_at(every, snowflake_internal.time_on(scale, id))))
$$;

-- The partitions of a table with a range key of one column, lowest first. Like the
-- checks, this takes no lock.
CREATE FUNCTION snowflake_internal.range_partitions(parent regclass, is_uuid boolean)
RETURNS snowflake_internal.range_partition[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH children AS (
        SELECT oid, relnamespace, relname,
               CASE WHEN NOT is_default THEN numrange(snowflake_internal.id_number(lower_end, is_uuid),
                                                      snowflake_internal.id_number(upper_end, is_uuid)) END AS ids,
               is_leaving
        FROM snowflake_internal.partition_bounds(parent) JOIN pg_class ON oid = child ORDER BY ids
    )
    SELECT ARRAY(SELECT ROW(children.*)::snowflake_internal.range_partition FROM children)
$$;

-- Whether a column holds any of these IDs in a row that meets a further condition. It is
-- null if privileges or row security keep us from knowing. SF001 rolls the query back,
-- and so gives up its locks.
CREATE FUNCTION snowflake_internal.holds_ids(
    rel regclass, col name, ids numrange, is_uuid boolean, condition text, path text)
RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    name CONSTANT text := snowflake_internal.qualified_name(rel);
    type CONSTANT text := CASE WHEN is_uuid THEN 'pg_catalog.uuid' ELSE 'pg_catalog.int8' END;
    first CONSTANT text := snowflake_internal.id_text(lower(ids), is_uuid);
    last CONSTANT text := snowflake_internal.id_text(least(upper(ids), 2::numeric ^ 128) - 1, is_uuid);
    answer boolean;
BEGIN
    SELECT result INTO answer FROM snowflake_internal.query_with_path(format(
        'SELECT EXISTS (SELECT 1 FROM %s
         WHERE %I OPERATOR(pg_catalog.>=) %L::%s AND %I OPERATOR(pg_catalog.<=) %L::%s AND %s)',
        name, col, first, type, col, last, type, condition), path) AS (result boolean)
    WHERE name IS NOT NULL;  -- it may just have been dropped
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' OR insufficient_privilege OR undefined_table THEN
    RETURN answer;
END $$;

-- The partition key of a table that the user may give calendar partitions, or an error.
CREATE FUNCTION snowflake_internal.range_key(parent regclass, OUT col name, OUT is_uuid boolean)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    type regtype;
BEGIN
    SELECT attname, atttypid INTO col, type FROM pg_attribute
    WHERE (attrelid, attname) = (parent, snowflake_internal.range_column(parent));
    is_uuid := type = ANY (snowflake_internal.with_domains('{uuid}'));

    IF NOT FOUND THEN
        RAISE wrong_object_type USING
            MESSAGE = format('%s is not partitioned by range of one column', parent),
            HINT = 'Create it with PARTITION BY RANGE (id_column).';
    ELSIF NOT is_uuid AND type <> ALL (snowflake_internal.with_domains('{int8}')) THEN
        RAISE datatype_mismatch USING
            MESSAGE = format('partition key "%s" of %s has type %s', col, parent, type),
            HINT = 'It must be a bigint that holds Snowflake IDs, or a uuid of version 7.';
    ELSIF NOT pg_has_role((SELECT relowner FROM pg_class WHERE oid = parent), 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', parent);
    END IF;
END $$;
