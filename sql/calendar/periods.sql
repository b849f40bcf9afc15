-- The periods of a calendar: years, months, weeks, days or parts of a day.
--
-- A boundary is a time on the wall clock at which a period starts. The functions here
-- read the wall clock in the current TimeZone, which calendar_plan() sets.

-- The length of a period, in months alone, days alone or a part of a day; or an error.
CREATE FUNCTION snowflake_internal.period_length(every interval) RETURNS interval
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    length interval;
    months interval;
    days interval;
BEGIN
    IF every NOT BETWEEN '1 minute' AND '100 years' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('every must be from 1 minute to 100 years, not %s', every),
            HINT = 'Give a unit, as in ''30 days''. PostgreSQL reads a bare number as seconds.';
    END IF;
    length := justify_hours(every);
    months := date_trunc('month', length);
    days := date_trunc('day', length) - months;
    IF (months <> '0')::integer + (days <> '0')::integer + (length <> months + days)::integer > 1
       OR length < '1 day' AND (86400 % extract(epoch FROM length) <> 0
                                OR extract(second FROM length) <> 0) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s is not a period of the calendar', every),
            HINT = 'Give whole months, whole days, or whole minutes that divide a day evenly.';
    END IF;
    RETURN length;
END $$;

-- PostgreSQL also takes an offset for a time zone, but reads '+09:00' and 'UTC+9' as
-- west of Greenwich. So a name with a digit has to be in the list, which is slow to read.
CREATE FUNCTION snowflake_internal.require_time_zone(time_zone text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' AS $$
BEGIN
    PERFORM set_config('timezone', time_zone, true);
    IF time_zone ~ '[0-9]' THEN
        PERFORM FROM pg_timezone_names WHERE name COLLATE "C" = current_setting('timezone');
        IF NOT FOUND THEN
            RAISE invalid_parameter_value;
        END IF;
    END IF;
EXCEPTION WHEN invalid_parameter_value THEN
    RAISE invalid_parameter_value USING
        MESSAGE = format('time zone "%s" is not known', left(time_zone, 64)),
        HINT = 'Give a name from pg_timezone_names, such as Europe/Berlin, and not an offset '
               'or an abbreviation.';
END $$;

-- The period that holds a moment.
--
-- Months are counted from 2000 and the rest from Monday, 1 January 2001, so that decades,
-- quarters and weeks start where people expect. When the clocks change, a boundary may
-- be skipped or come twice. PostgreSQL gives it one instant all the same, but not in
-- order with its neighbors. So we take the nearest instants of all boundaries around.
CREATE FUNCTION snowflake_internal.period_at(every interval, at timestamptz) RETURNS tstzrange
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    months CONSTANT integer := 12 * extract(year FROM every) + extract(month FROM every);
    near timestamp;
    reach integer := 2;
BEGIN
    IF months > 0 THEN
        near := timestamp '2000-01-01' + every * floor(
            (12 * (extract(year FROM at) - 2000) + extract(month FROM at) - 1) / months);
    ELSE
        near := date_bin(every, at::timestamp, '2001-01-01');
    END IF;
    IF extract(timezone FROM at - interval '24 hours')
       <> extract(timezone FROM at + interval '24 hours') THEN
        reach := reach + ceil(3 * 3600 / extract(epoch FROM every));
    END IF;
    RETURN tstzrange(max(boundary) FILTER (WHERE boundary <= at),
                     min(boundary) FILTER (WHERE boundary > at))
    FROM generate_series(-reach, reach) AS n, CAST(near + n * every AS timestamptz) AS boundary;
END $$;

-- The period that holds a moment, and that many after it or, if negative, before it.
CREATE FUNCTION snowflake_internal.periods_from(every interval, at timestamptz, more integer)
RETURNS SETOF tstzrange
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE walk (n, period) AS (
        SELECT 0, snowflake_internal.period_at(every, at)
        UNION ALL
        SELECT n + 1, snowflake_internal.period_at(
            every, CASE WHEN more > 0 THEN upper(period) ELSE lower(period) - interval '1 ms' END)
        FROM walk WHERE n < abs(more)
    )
    SELECT period FROM walk
$$;

-- What the name of a period's partition ends with, such as _2026_03.
CREATE FUNCTION snowflake_internal.period_suffix(every interval, at timestamptz) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT to_char(lower(snowflake_internal.period_at(every, at)), CASE
        WHEN every = date_trunc('year', every) THEN '_YYYY'
        WHEN every = date_trunc('month', every) THEN '_YYYY_MM'
        WHEN every >= '1 day' THEN '_YYYY_MM_DD'
        ELSE '_YYYY_MM_DD_HH24_MI' END)
$$;
