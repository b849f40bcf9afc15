-- Deciding which calendar partitions to make and which to drop.

-- How many partitions like the latest fit in the server's lock table, which all sessions
-- share. A transaction keeps a lock on each table that it makes or drops, on its TOAST
-- table, and on each of their indexes, types, constraints, defaults and triggers.
CREATE FUNCTION snowflake_internal.partitions_per_transaction(parent regclass, latest regclass)
RETURNS bigint
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT current_setting('max_locks_per_transaction')::bigint
           * current_setting('max_connections')::bigint
           / (SELECT count(*) FROM snowflake_internal.partition_models(latest))
           / (5 + (SELECT max((SELECT count(*) FROM pg_index WHERE indrelid = coalesce(model, parent)))
                   FROM snowflake_internal.partition_models(latest))
                + (SELECT count(*) FROM pg_constraint
                   WHERE conrelid = parent AND (contype <> 'f' OR conparentid = 0))
                + (SELECT count(*) FROM pg_attrdef WHERE adrelid = parent)
                + (SELECT count(*) FROM pg_trigger WHERE tgrelid = parent))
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

-- The periods from that of since, of the cutoff or of the layout's epoch, whichever is latest,
-- up to the present one.
CREATE FUNCTION snowflake_internal.periods_since(calendar snowflake_internal.calendar, cutoff timestamptz)
RETURNS tstzrange[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    first CONSTANT timestamptz := greatest(calendar.since, cutoff, to_timestamp((calendar.scale).epoch_ms / 1000));
    estimate numeric;
BEGIN
    IF calendar.since IS NULL OR first > calendar.present THEN
        RETURN '{}';
    END IF;
    estimate := extract(epoch FROM calendar.present - first) / extract(epoch FROM calendar.every);
    IF estimate > 10000 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('since must be at most 10000 periods ago, not %s', round(estimate)),
            HINT = 'Give a later time, or make one partition for the oldest rows yourself.';
    END IF;
    -- No month is a tenth shorter than the 30 days that the estimate takes.
    RETURN ARRAY(
        SELECT period FROM snowflake_internal.periods_from(calendar.every, first, (1.1 * estimate + 2)::integer) AS period
        WHERE lower(period) <= calendar.present);
END $$;

-- A step for each of these ranges, up to a batch. Rows are never moved out of the DEFAULT
-- partition: a move would fire triggers and cascades, and hide the rows from older snapshots.
CREATE FUNCTION snowflake_internal.creation_steps(
    calendar snowflake_internal.calendar, latest regclass, ranges numrange[], batch bigint)
RETURNS SETOF snowflake_internal.calendar_step
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    scale CONSTANT snowflake_internal.id_scale := calendar.scale;
    rest CONSTANT regclass := snowflake_internal.default_partition(calendar.parent);
    suffixes CONSTANT text[] := ARRAY(
        SELECT suffix || ending FROM snowflake_internal.partition_models(latest), unnest('{"",_identity}'::text[]) AS ending
        WHERE ending = '' OR (snowflake_internal.replica_identity(calendar.parent, model)).index IS NOT NULL);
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

-- Refuses a latest partition that can't serve as the model of a new one.
CREATE FUNCTION snowflake_internal.require_usable_model(parent regclass, latest regclass) RETURNS void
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
        WHERE NOT is_leaving ORDER BY ids DESC NULLS LAST LIMIT 1);
    batch CONSTANT bigint :=
        greatest(snowflake_internal.partitions_per_transaction(calendar.parent, latest) / 2, 1);
    cutoff timestamptz;
    coming tstzrange[];
    past tstzrange[];
    ranges numrange[];
BEGIN
    PERFORM set_config('timezone', calendar.time_zone, true);
    IF calendar.keep IS NOT NULL THEN
        cutoff := snowflake_internal.cutoff_at(
            least(calendar.present, snowflake_internal.credible_now()), calendar.keep);
    END IF;
    coming := ARRAY(SELECT snowflake_internal.periods_from(calendar.every, at, calendar.ahead)
                    FROM (SELECT DISTINCT unnest(calendar.moments)) AS moments (at));
    past := snowflake_internal.periods_since(calendar, cutoff);
    past := past || ARRAY(
        SELECT unnest(multirange(period) - tstzmultirange(VARIADIC past))
        FROM unnest(snowflake_internal.past_periods(calendar, cutoff)) AS period);
    ranges := snowflake_internal.missing_ranges(calendar, coming)
              || snowflake_internal.missing_ranges(calendar, ARRAY(SELECT unnest(past) EXCEPT SELECT unnest(coming)));
    IF cardinality(ranges) > 0 THEN
        PERFORM snowflake_internal.require_usable_model(calendar.parent, latest);
    END IF;
    RETURN ARRAY(SELECT snowflake_internal.creation_steps(calendar, latest, ranges, batch))
           || ARRAY(SELECT snowflake_internal.drop_steps(calendar, cutoff, batch));
END $$;
