-- Adoption refuses a column whose values would read as a wrong time, since retention would then
-- delete young rows. Those are serial IDs beyond the layout's first hour, and IDs of another layout.
--
-- A number doesn't say what made it, so we go by what a table in use looks like: its highest ID
-- is recent. One that reads as old is doubted if it has a likelier reading. The lowest ID may well
-- be old, so it is doubted only on evidence.

-- Whether the row that has an ID has a date or time within a day or so of `at`.
CREATE FUNCTION snowflake_internal.row_has_time(tbl regclass, col name, id bigint, at timestamptz, path text)
RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
    SELECT EXISTS (
        SELECT FROM pg_attribute, snowflake_internal.query_with_path(format(
            'SELECT 1 FROM %s WHERE %I OPERATOR(pg_catalog.=) %s
                AND %4$I OPERATOR(pg_catalog.>) pg_catalog.to_timestamp(%5$s)
                AND %4$I OPERATOR(pg_catalog.<) pg_catalog.to_timestamp(%6$s) LIMIT 1',
            snowflake_internal.qualified_name(tbl), col, id, attname,
            extract(epoch FROM at - interval '2 days'), extract(epoch FROM at + interval '1 day')),
            path) AS (one integer)
        WHERE attrelid = tbl AND atttypid = ANY ('{timestamptz,timestamp,date}'::regtype[])
          AND has_column_privilege(tbl, attnum, 'SELECT'))
$$;

-- Whether the table bears out a reading of an ID, by the row or by having pgEdge's default.
CREATE FUNCTION snowflake_internal.bears_out(tbl regclass, col name, id bigint, at timestamptz, path text)
RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT snowflake_internal.row_has_time(tbl, col, id, at, path)
        OR at = snowflake_time(id, 'pgedge') AND EXISTS (
            SELECT FROM pg_attribute JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
            WHERE (attrelid, attname) = (tbl::oid, col)
              AND starts_with(pg_get_expr(adbin, adrelid), 'snowflake.nextval('));
END;

-- How the layout in force reads an ID, and whether we know that to be right: the ID has the
-- worker that the manual sets aside for backfilling, or the table bears it out.
CREATE FUNCTION snowflake_internal.own_reading(tbl regclass, col name, id bigint, path text,
    OUT read_as timestamptz, OUT is_confirmed boolean)
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT created_at, worker_id IS NOT DISTINCT FROM 1023
                       OR snowflake_internal.bears_out(tbl, col, id, created_at, path)
    FROM snowflake_parse(id);
END;

-- The presets under which an ID is younger.
CREATE FUNCTION snowflake_internal.younger_readings(tbl regclass, col name, id bigint, path text)
RETURNS TABLE (layout text, read_as timestamptz, is_confirmed boolean)
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT layout, created_at, snowflake_internal.bears_out(tbl, col, id, created_at, path)
    FROM snowflake_guess(id) WHERE created_at > snowflake_time(id);
END;

-- The lowest ID of a moment under the layout in force, leaving out the serial IDs.
CREATE FUNCTION snowflake_internal.first_id_from(at timestamptz) RETURNS bigint
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT snowflake_internal.lowest_id('>=', at, '', false)
$$;

CREATE FUNCTION snowflake_internal.refuse_wrong_times(tbl regclass, col name, detail text, advice text)
RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('values in column "%s" of %s would read as a wrong time', col, tbl),
        DETAIL = detail || ' Retention would delete rows by that time.',
        HINT = format(
            '%s backfill those rows with snowflake_make(their_time, 1023, n). If the time is right, or '
            'you will never judge these rows by it, run this and adopt again: ALTER TABLE %s %sALTER '
            'COLUMN %I SET DEFAULT %s.snowflake_next();',
            coalesce(advice || ' Otherwise', 'First'), snowflake_internal.qualified_name(tbl),
            (SELECT format('ALTER COLUMN %I DROP IDENTITY, ', col) FROM pg_attribute
             WHERE (attrelid, attname) = (tbl, col) AND attidentity <> ''),
            col, snowflake_internal.home());
END $$;

-- A sequence's values lie close below it. Those of a column that has real IDs are spread over
-- more than an hour, even if a tool has set the sequence to the highest of them.
CREATE FUNCTION snowflake_internal.require_small_serials(tbl regclass, col name, lowest bigint, path text)
RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    first_id CONSTANT bigint := snowflake_internal.first_id_from('-infinity');
BEGIN
    PERFORM snowflake_internal.refuse_wrong_times(
        tbl, col, format('%s came from %s, but reads as %s.', lowest, sequence, read_as), NULL)
    FROM snowflake_internal.drawn_sequences(tbl, col) AS sequence,
         snowflake_internal.own_reading(tbl, col, lowest, path)
    WHERE NOT is_confirmed AND CASE WHEN has_sequence_privilege(sequence, 'SELECT, USAGE')
          THEN pg_sequence_last_value(sequence)::numeric - lowest BETWEEN 0 AND first_id END;
END $$;

CREATE FUNCTION snowflake_internal.require_own_layout(
    tbl regclass, col name, id bigint, is_highest boolean, path text)
RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own CONSTANT record := snowflake_internal.own_reading(tbl, col, id, path);
    is_of_first_day CONSTANT boolean := id / 24 < snowflake_internal.first_id_from('-infinity');
    likeliest text;
    others text;
BEGIN
    IF own.is_confirmed OR own.read_as > now() - interval '6 months' THEN
        RETURN;
    END IF;
    SELECT (array_agg(layout))[1], string_agg(format('as %s under %s', read_as, layout), ', or ')
    INTO likeliest, others
    FROM (SELECT * FROM snowflake_internal.younger_readings(tbl, col, id, path)
          WHERE is_highest OR is_confirmed ORDER BY is_confirmed DESC, read_as DESC) AS ranked;
    IF likeliest IS NOT NULL OR is_highest AND is_of_first_day THEN
        PERFORM snowflake_internal.refuse_wrong_times(tbl, col,
            format('%s reads as %s under this server''s layout%s.', id, own.read_as, ', but ' || others),
            'Set snowflake_ext.layout to ' || quote_literal(likeliest)
            || ' if that made them, and this server has made no IDs yet.');
    END IF;
END $$;

-- Whoever has set the default by hand has decided. IDs from the future have a refusal of their own.
CREATE FUNCTION snowflake_internal.require_right_times(tbl regclass, col name, highest bigint, path text)
RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    first_id CONSTANT bigint := snowflake_internal.first_id_from('-infinity');
    lowest bigint;
BEGIN
    IF highest >= first_id AND NOT snowflake_internal.defaults_to_next(tbl, col)
       AND highest < snowflake_internal.first_id_from(clock_timestamp() + interval '1 day') THEN
        lowest := id FROM snowflake_internal.query_with_path(format(
            'SELECT pg_catalog.min(%1$I)::bigint FROM %2$s WHERE %1$I OPERATOR(pg_catalog.>=) %3$s',
            col, snowflake_internal.qualified_name(tbl), first_id), path) AS (id bigint);
        PERFORM snowflake_internal.require_small_serials(tbl, col, lowest, path);
        PERFORM snowflake_internal.require_own_layout(tbl, col, highest, true, path);
        PERFORM snowflake_internal.require_own_layout(tbl, col, lowest, false, path);
    END IF;
END $$;
