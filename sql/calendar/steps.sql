-- What a plan for calendar partitions is made from, and what it consists of.
--
-- What stands in the way of one partition must not stop the others, or a scheduled call
-- would fail until the table had no partition left for new rows. So such an obstacle is
-- recorded in its step, and ends as a warning.

-- A call of snowflake_partition(), and what it found.
CREATE TYPE snowflake_internal.calendar AS (
    parent regclass,
    col name,
    scale snowflake_internal.id_scale,
    every interval,
    ahead integer,
    keep interval,
    since timestamptz,
    time_zone text,
    present timestamptz,     -- the clock, without a jump forward that IDs do not follow
    moments timestamptz[],   -- that, the clock as it reads, and the time of the next ID
    partitions snowflake_internal.range_partition[],
    path text                -- the caller's search_path
);

-- The making or the dropping of one partition.
CREATE TYPE snowflake_internal.calendar_step AS (
    name text,
    dropped regclass,    -- null for a new partition
    is_due boolean,      -- whether rows for a new partition may arrive at any moment
    statements text[],
    obstacle text,       -- why the step can't be taken, or null
    remedy text
);

CREATE FUNCTION snowflake_internal.put_off(step snowflake_internal.calendar_step, obstacle text,
    remedy text DEFAULT 'Each later call will try again.')
RETURNS snowflake_internal.calendar_step
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT step.name, step.dropped, step.is_due, step.statements, obstacle, remedy
$$;

CREATE FUNCTION snowflake_internal.default_partition(parent regclass) RETURNS regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT nullif(partdefid, 0)::regclass FROM pg_partitioned_table WHERE partrelid = parent
$$;

-- The step that stands for all those that don't fit in the lock table.
CREATE FUNCTION snowflake_internal.left_over(step snowflake_internal.calendar_step)
RETURNS snowflake_internal.calendar_step
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT snowflake_internal.put_off(
        step, 'It and any further ones would take too many locks for one transaction.',
        'Repeat the call, or raise max_locks_per_transaction.')
$$;
