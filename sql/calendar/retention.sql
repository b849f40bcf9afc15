-- Deciding which calendar partitions are old enough to drop.
--
-- A drop can't be undone, so everything that tells of a partition's age must agree: its
-- bounds, its name, the generator that fills it, and both of the machine's clocks. For a
-- key of UUIDs, uuids.sql then looks at the rows.

-- PostgreSQL reads '90' as seconds, and the M of '6M' or '1Y6M' as minutes. We see only the
-- result, so we refuse what such a slip gives: a few minutes after whole days or years, or a keep
-- of under three hours that has odd seconds or is too short to matter beside the period.
CREATE FUNCTION snowflake_internal.require_sound_keep(keep interval, every interval) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET intervalstyle = 'postgres' AS $$
DECLARE
    shortest CONSTANT interval := CASE WHEN every > '1 day' THEN '3 hours' ELSE least(every, '1 hour') END;
    days interval;
    seconds numeric;
BEGIN
    IF keep NOT BETWEEN '0' AND '1000 years' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('keep must be from 0 to 1000 years, not %s', keep),
            HINT = 'Leave keep out to drop nothing.';
    END IF;
    days := date_trunc('day', keep);
    seconds := trim_scale(extract(epoch FROM keep - days));
    IF seconds > 0 AND (CASE
        WHEN days > '0' THEN seconds % 60 = 0 AND seconds < 12 * 60
        ELSE keep < shortest OR keep < '3 hours' AND seconds % 60 <> 0 END)
    THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('a keep of %s looks like a slip in its unit', keep),
            DETAIL = 'PostgreSQL reads a bare number as seconds, and M as minutes.',
            HINT = format('Spell the unit out, as in %s. If you do mean a short time, give 0, or whole '
                          'minutes from %s on.',
                          concat_ws(' or ',
                              CASE WHEN days = '0' THEN quote_literal(seconds || ' days') END,
                              CASE WHEN seconds % 60 = 0 THEN quote_literal(
                                  concat(nullif(days, '0') || ' ', div(seconds, 60), ' months')) END),
                          shortest);
    END IF;
END $$;

-- The clock, but no later than the server's start and the time that has passed since.
CREATE FUNCTION snowflake_internal.credible_now() RETURNS timestamptz
AS 'MODULE_PATHNAME', 'credible_now_wrapper' LANGUAGE c VOLATILE PARALLEL RESTRICTED;

-- The moment by which a period must have ended to be dropped at a given time; null without keep.
CREATE FUNCTION snowflake_internal.cutoff_at(at timestamptz, keep interval) RETURNS timestamptz
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT least(at - keep, at)
$$;

-- Whether the date that a partition's name ends with, if any, lets it have ended by a moment.
--
-- Two layouts whose epochs are whole periods apart share their boundaries, so only a name shows
-- that a partition was made under the other. A date after the partition's end is proof of that.
-- The date of its end may be meant so, or be the start of the next period, which we wait out.
CREATE FUNCTION snowflake_internal.name_allows_end(
    name name, starts timestamptz, ends timestamptz, ended_by timestamptz)
RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT date IS NULL OR date < last OR date = first
           OR date = last AND date_trunc('minute', ends + (ends - starts)) <= ended_by
    FROM substring(name COLLATE "C", '_([0-9]{4}(?:_[0-9]{2})*)$') AS date,
         left(to_char(starts, 'YYYY_MM_DD_HH24_MI_SS'), length(date)) AS first,
         left(to_char(ends, 'YYYY_MM_DD_HH24_MI_SS'), length(date)) AS last
$$;

-- The partitions that ended by a given moment, and whose bounds are both boundaries,
-- oldest first. Serial IDs read as the first moments of the layout, whose epoch may be
-- a boundary, so a partition must also start after the first day.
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
        IF snowflake_internal.is_boundary(scale, calendar.every, lower(child.ids))
           AND snowflake_internal.is_boundary(scale, calendar.every, upper(child.ids))
           AND snowflake_internal.name_allows_end(
               child.name, snowflake_internal.time_on(scale, lower(child.ids)),
               snowflake_internal.time_on(scale, upper(child.ids)), ended_by) THEN
            RETURN NEXT child;
        END IF;
    END LOOP;
END $$;

-- The IDs that this server has been giving the key since the cutoff, or null if the key is
-- not declared to get any. Only a wrong layout puts them in a partition that has ended.
CREATE FUNCTION snowflake_internal.young_ids(calendar snowflake_internal.calendar, cutoff timestamptz)
RETURNS numrange
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT numrange(snowflake_internal.floor_on(scale, cutoff),
                    snowflake_internal.floor_on(scale, calendar.present), '[]')
    FROM snowflake_internal.id_columns(), snowflake_internal.health,
         snowflake_internal.scale_of(CASE kind WHEN 'gene' THEN 'gene' ELSE layout END) AS scale
    WHERE (rel, name) = (calendar.parent, calendar.col) AND NOT scale.is_uuid AND kind <> 'uuid'
$$;

-- The oldest transaction that holds back a horizon by which the table may be polled, and the
-- lowest key whose row no poll can have passed. A bigint key that is not declared may hold IDs
-- of either kind. The horizon itself won't do, since it also stands still while no ID is made.
CREATE FUNCTION snowflake_internal.horizon_holder(
    calendar snowflake_internal.calendar, OUT holder text, OUT first_unread numeric)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH declared AS MATERIALIZED (
        SELECT name, kind FROM snowflake_internal.id_columns()
        WHERE rel IN (SELECT snowflake_internal.table_tree(calendar.parent))
    )
    SELECT coalesce('The transaction of process ' || pid, format('The prepared transaction %L', gid)),
           snowflake_internal.floor_on(
               calendar.scale, least(since, snowflake_internal.time_of_id(first_id, kind = 'gene')))
    FROM snowflake_internal.in_flight
    WHERE kind IN (SELECT kind FROM declared)
       OR NOT (calendar.scale).is_uuid AND calendar.col NOT IN (SELECT name FROM declared)
    ORDER BY 2 LIMIT 1
$$;

-- A step for each partition that ended by the cutoff, up to a batch. The first that has
-- ended only by a clock that jumped gets one too, which says so.
CREATE FUNCTION snowflake_internal.drop_steps(
    calendar snowflake_internal.calendar, cutoff timestamptz, batch bigint)
RETURNS SETOF snowflake_internal.calendar_step
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wall CONSTANT timestamptz := calendar.moments[2];
    expired CONSTANT regclass[] := ARRAY(SELECT rel FROM snowflake_internal.past_partitions(calendar, cutoff));
    young numrange;
    holder text;
    first_unread numeric;
    child snowflake_internal.range_partition;
    step snowflake_internal.calendar_step;
BEGIN
    IF cardinality(expired) > 0 THEN
        young := snowflake_internal.young_ids(calendar, cutoff);
        SELECT * INTO holder, first_unread FROM snowflake_internal.horizon_holder(calendar);
    END IF;
    FOR child IN SELECT * FROM snowflake_internal.past_partitions(
        calendar, snowflake_internal.cutoff_at(wall, calendar.keep))
    LOOP
        step.name := child.name;
        step.dropped := child.rel;
        IF child.rel <> ALL (expired) THEN
            RETURN NEXT snowflake_internal.put_off(step,
                format('It and any later ones are too young, unless the clock was right to jump ahead by %s.',
                       wall - least(calendar.present, snowflake_internal.credible_now())),
                'Correct the clock. If it is right, have a superuser call snowflake_reset_clock().');
            RETURN;
        ELSIF batch = 0 THEN
            RETURN NEXT snowflake_internal.left_over(step);
            RETURN;
        ELSIF child.ids && young THEN
            RETURN NEXT snowflake_internal.put_off(step,
                format('Column "%s" gets its IDs from this server, by whose layout the partition is too young.',
                       calendar.col),
                'Leave the layout out. If all IDs come from elsewhere, drop the column''s default.');
        ELSIF first_unread < upper(child.ids) THEN
            RETURN NEXT snowflake_internal.put_off(step,
                format('%s holds the horizon back, so polls may have yet to read its rows.', holder),
                'It will be dropped once that transaction has ended. See snowflake_in_flight.');
        ELSE
            step.statements := ARRAY(SELECT snowflake_internal.drop_statements(calendar.parent, child.rel));
            step.obstacle := snowflake_internal.reference_obstacle(calendar.parent, child, calendar.path);
            step.remedy := 'It will be dropped once this role can see that no row refers to it.';
            batch := batch - (step.obstacle IS NULL)::integer;
            RETURN NEXT step;
        END IF;
    END LOOP;
END $$;
