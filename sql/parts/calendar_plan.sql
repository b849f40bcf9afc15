-- Deciding which calendar partitions to make and which to drop.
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

-- The partitions that ended by a given moment, and whose bounds are both boundaries,
-- oldest first.
--
-- Boundaries alone can mislead in two ways. Serial IDs read as the first moments of the
-- layout, whose epoch may be a boundary, so a partition must start after the first day.
-- And two layouts whose epochs are whole periods apart share their boundaries, so a
-- partition's name must not end with a date that is after its end.
CREATE FUNCTION snowflake_internal.past_partitions(
    calendar snowflake_internal.calendar, ended_by timestamptz)
RETURNS SETOF snowflake_internal.range_partition
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    scale CONSTANT snowflake_internal.id_scale := calendar.scale;
    past CONSTANT numrange := numrange(scale.ids_per_tick * ceil(86400000 / scale.tick_ms), NULL)
                              * numrange(NULL, snowflake_internal.floor_on(scale, ended_by));
    child snowflake_internal.range_partition;
BEGIN
    FOR child IN SELECT * FROM unnest(calendar.partitions) WHERE ids <@ past AND NOT is_leaving LOOP
        CONTINUE WHEN substring(child.name, '_([0-9]{4}(?:_[0-9]{2})*)$') COLLATE "C"
            > to_char(snowflake_internal.time_on(scale, upper(child.ids)), 'YYYY_MM_DD_HH24_MI');
        IF snowflake_internal.is_boundary(scale, calendar.every, lower(child.ids))
           AND snowflake_internal.is_boundary(scale, calendar.every, upper(child.ids)) THEN
            RETURN NEXT child;
        END IF;
    END LOOP;
END $$;

-- How many partitions like the latest fit in the server's lock table, which all sessions
-- share. A transaction keeps a lock on each table that it makes or drops, on its TOAST
-- table, and on each of their indexes, types, constraints, defaults and triggers.
CREATE FUNCTION snowflake_internal.partitions_per_transaction(parent regclass, latest regclass)
RETURNS bigint
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT current_setting('max_locks_per_transaction')::bigint
           * current_setting('max_connections')::bigint
           / (SELECT count(*) FROM snowflake_internal.partition_models(latest))
           / (5 + (SELECT count(*) FROM pg_index WHERE indrelid = parent)
                + (SELECT count(*) FROM pg_constraint
                   WHERE conrelid = parent AND (contype <> 'f' OR conparentid = 0))
                + (SELECT count(*) FROM pg_attrdef WHERE adrelid = parent)
                + (SELECT count(*) FROM pg_trigger WHERE tgrelid = parent))
$$;

-- The step that stands for all those that don't fit in the lock table.
CREATE FUNCTION snowflake_internal.left_over(step snowflake_internal.calendar_step)
RETURNS snowflake_internal.calendar_step
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT snowflake_internal.put_off(
        step, 'It and any further ones would take too many locks for one transaction.',
        'Repeat the call, or raise max_locks_per_transaction.')
$$;

-- The IDs of these periods that have no partition, as a range for each new one. What lies
-- below the smallest UUID of a millisecond needs none.
CREATE FUNCTION snowflake_internal.missing_ranges(
    calendar snowflake_internal.calendar, periods tstzrange[])
RETURNS numrange[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    scale CONSTANT snowflake_internal.id_scale := calendar.scale;
    taken CONSTANT nummultirange :=
        (SELECT coalesce(range_agg(ids), '{}') FROM unnest(calendar.partitions));
BEGIN
    RETURN ARRAY(
        SELECT DISTINCT missing
        FROM unnest(periods) AS period,
             numrange(snowflake_internal.floor_on(scale, lower(period)),
                      snowflake_internal.floor_on(scale, upper(period))) AS ids,
             unnest(multirange(ids) - taken) AS missing,
             snowflake_internal.time_on(scale, lower(missing)) AS starts
        WHERE upper(missing) > snowflake_internal.floor_on(scale, starts)
        ORDER BY missing);
END $$;

-- The periods from the oldest calendar partition, or from the cutoff if that is later, up
-- to the present one. All but the last few are joined into one, so that a pause of any
-- length can be made up for in one call.
CREATE FUNCTION snowflake_internal.past_periods(
    calendar snowflake_internal.calendar, cutoff timestamptz)
RETURNS tstzrange[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH span AS (
        SELECT tstzrange(lower(snowflake_internal.period_at(calendar.every, greatest(oldest, cutoff))),
                         lower(snowflake_internal.period_at(calendar.every, calendar.present))) AS span
        FROM (SELECT min(lower(ids)) AS id
              FROM snowflake_internal.past_partitions(calendar, calendar.present)) AS first,
             snowflake_internal.time_on(calendar.scale, id) AS oldest
        WHERE oldest IS NOT NULL
    ), recent AS (
        SELECT period
        FROM span, snowflake_internal.periods_from(calendar.every, calendar.present, -31) AS period
        WHERE period <@ span
    )
    SELECT ARRAY(TABLE recent
                 UNION ALL
                 SELECT unnest(multirange(span) - (SELECT range_agg(period) FROM recent)) FROM span)
$$;

-- A step for each of these ranges, up to a batch. Rows are never moved out of the DEFAULT
-- partition: a move would fire triggers and cascades, and hide the rows from older snapshots.
CREATE FUNCTION snowflake_internal.creation_steps(
    calendar snowflake_internal.calendar, latest regclass, ranges numrange[], batch bigint)
RETURNS SETOF snowflake_internal.calendar_step
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    scale CONSTANT snowflake_internal.id_scale := calendar.scale;
    rest CONSTANT regclass := snowflake_internal.default_partition(calendar.parent);
    suffixes CONSTANT text[] := ARRAY(SELECT suffix FROM snowflake_internal.partition_models(latest));
    soon CONSTANT timestamptz := (SELECT max(at) + '1 hour' FROM unnest(calendar.moments) AS at);
    given text[] := '{}';
    ids numrange;
    starts timestamptz;
    step snowflake_internal.calendar_step;
BEGIN
    FOREACH ids IN ARRAY ranges LOOP
        starts := snowflake_internal.time_on(scale, lower(ids));
        step := NULL;
        step.is_due := starts < soon;
        step.name := snowflake_internal.free_name(
            calendar.parent, snowflake_internal.period_suffix(calendar.every, starts), suffixes, given);
        IF batch = 0 THEN
            RETURN NEXT snowflake_internal.left_over(step);
            RETURN;
        END IF;
        given := given || step.name;
        step.statements := ARRAY(SELECT snowflake_internal.creation_statements(
            calendar.parent, latest, step.name, ids, scale.is_uuid, calendar.path));
        IF snowflake_internal.holds_ids(
                rest, calendar.col, ids, scale.is_uuid, 'true', calendar.path) THEN
            step.obstacle := format('The DEFAULT partition %s holds rows of that period.', rest);
            step.remedy := 'They can stay there. Or else, in one transaction, take them out, repeat '
                           'this call, and insert them again.';
        ELSE
            batch := batch - 1;
        END IF;
        RETURN NEXT step;
    END LOOP;
END $$;

-- Why the foreign keys to the parent forbid dropping a partition, or null. DETACH looks
-- too, but under its locks, and it overlooks rows that a policy hides.
CREATE FUNCTION snowflake_internal.reference_obstacle(calendar snowflake_internal.calendar, ids numrange)
RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH keys AS (
        SELECT conrelid::regclass AS rel,
               min(own.attname) FILTER (WHERE target.attname = calendar.col) AS col,
               string_agg(format('%I IS NOT NULL', own.attname), ' AND ') AS is_complete
        FROM snowflake_internal.incoming_keys(calendar.parent) AS key
        CROSS JOIN unnest(conkey, confkey) AS pair (own_num, target_num)
        JOIN pg_attribute AS own ON (own.attrelid, own.attnum) = (conrelid, own_num)
        JOIN pg_attribute AS target ON (target.attrelid, target.attnum) = (confrelid, target_num)
        GROUP BY key.oid, conrelid
    )
    SELECT format(CASE WHEN is_used THEN 'Rows of %s refer to it.'
                       ELSE 'Rows of %s may refer to it, and this role can''t read them all.' END, rel)
    FROM keys, snowflake_internal.holds_ids(
        rel, col, ids, (calendar.scale).is_uuid, is_complete, calendar.path) AS is_used
    WHERE is_used IS NOT FALSE LIMIT 1
$$;

-- A step for each partition that ended by the cutoff, up to a batch.
CREATE FUNCTION snowflake_internal.drop_steps(
    calendar snowflake_internal.calendar, cutoff timestamptz, batch bigint)
RETURNS SETOF snowflake_internal.calendar_step
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    child snowflake_internal.range_partition;
    step snowflake_internal.calendar_step;
BEGIN
    FOR child IN SELECT * FROM snowflake_internal.past_partitions(calendar, cutoff) LOOP
        step.name := child.name;
        step.dropped := child.rel;
        IF batch = 0 THEN
            RETURN NEXT snowflake_internal.left_over(step);
            RETURN;
        END IF;
        step.statements := ARRAY(SELECT snowflake_internal.drop_statements(calendar.parent, child.rel));
        step.obstacle := snowflake_internal.reference_obstacle(calendar, child.ids);
        step.remedy := 'It will be dropped once this role can see that no row refers to it.';
        batch := batch - (step.obstacle IS NULL)::integer;
        RETURN NEXT step;
    END LOOP;
END $$;

-- Refuses a latest partition that can't serve as the model of a new one.
CREATE FUNCTION snowflake_internal.check_model(parent regclass, latest regclass) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM snowflake_internal.partition_models(latest)
               JOIN pg_foreign_table ON ftrelid = model WHERE model <> latest) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('cannot make a partition like %s, which has foreign tables', latest),
            HINT = 'Make the tables on the other servers, and the partitions here, yourself.';
    ELSIF snowflake_internal.partitions_per_transaction(parent, latest) = 0 THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('a new partition of %s would take too many locks', parent),
            HINT = 'Raise max_locks_per_transaction.';
    END IF;
END $$;

-- All steps, the most urgent first. The SET clause gives the caller its own time zone back.
CREATE FUNCTION snowflake_internal.calendar_plan(calendar snowflake_internal.calendar)
RETURNS snowflake_internal.calendar_step[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' SET jit = off AS $$
DECLARE
    latest CONSTANT regclass := (
        SELECT rel FROM unnest(calendar.partitions)
        WHERE ids IS NOT NULL AND NOT is_leaving ORDER BY ids DESC LIMIT 1);
    batch CONSTANT bigint :=
        greatest(snowflake_internal.partitions_per_transaction(calendar.parent, latest) / 2, 1);
    cutoff timestamptz;
    coming tstzrange[];
    past tstzrange[];
    ranges numrange[];
BEGIN
    PERFORM set_config('timezone', calendar.time_zone, true);
    IF calendar.keep IS NOT NULL THEN
        cutoff := least(calendar.present - calendar.keep, calendar.present);
    END IF;
    coming := ARRAY(SELECT snowflake_internal.periods_from(calendar.every, at, calendar.ahead)
                    FROM (SELECT DISTINCT unnest(calendar.moments)) AS moments (at));
    past := snowflake_internal.past_periods(calendar, cutoff);
    ranges := snowflake_internal.missing_ranges(calendar, coming)
              || snowflake_internal.missing_ranges(calendar, past);
    IF cardinality(ranges) > 0 THEN
        PERFORM snowflake_internal.check_model(calendar.parent, latest);
    END IF;
    RETURN ARRAY(SELECT snowflake_internal.creation_steps(calendar, latest, ranges, batch))
           || ARRAY(SELECT snowflake_internal.drop_steps(calendar, cutoff, batch));
END $$;
