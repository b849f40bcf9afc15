-- Names what decodes IDs without a layout, what makes serial numbers with a slip in the offset, and
-- the functions whose text mentions something that has changed.
DO $$
DECLARE
    path CONSTANT text := pg_catalog.current_setting('search_path');
    style CONSTANT text := pg_catalog.current_setting('IntervalStyle');
    decoders text;
    slips text;
    routines text;
BEGIN
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    PERFORM set_config('IntervalStyle', 'postgres', true);
    SELECT string_agg(DISTINCT object, ', ') FILTER (WHERE pronargs = 1),
           string_agg(DISTINCT object, ', ') FILTER (
               WHERE pronargs > 1 AND pg_get_expr(adbin, adrelid) ~ '''-?00:(0[1-9]|[12][0-9]):00''::interval')
    INTO decoders, slips
    FROM pg_proc
    JOIN pg_depend ON (refclassid, refobjid, deptype) = ('pg_proc'::regclass, pg_proc.oid, 'n')
    LEFT JOIN pg_attrdef ON (classid, objid) = ('pg_attrdef'::regclass, pg_attrdef.oid),
    pg_describe_object(classid, objid, 0) AS object
    WHERE pronamespace = snowflake_internal.home()
      AND (proname, pronargs) IN (('snowflake_time', 1), ('snowflake_parse', 1),
                                  ('snowflake_serial', 2), ('snowflake_serial_of', 3))
      AND (pg_identify_object(classid, objid, 0)).schema IS DISTINCT FROM 'snowflake_internal';
    PERFORM set_config('IntervalStyle', style, true);

    -- The catalogs know nothing of what a body that is a string calls.
    SELECT string_agg(oid::regprocedure::text, ', ' ORDER BY oid::regprocedure::text) INTO routines
    FROM pg_proc
    WHERE (prosrc ~* 'snowflake_(time|parse|partition)\M|(snowflake|gene)_horizon\M'
           OR concat(prosrc, pg_get_function_sqlbody(oid)) ~* '\mDELETE\M[^;]*snowflake_floor')
      AND oid NOT IN (SELECT objid FROM pg_depend WHERE (classid, deptype) = ('pg_proc'::regclass, 'e'));

    IF decoders IS NOT NULL THEN
        RAISE WARNING USING
            MESSAGE = 'the time of a serial ID is now null',
            DETAIL = format('These read the time of an ID without a layout: %s.', decoders),
            HINT = 'If their tables have rows from before an adoption, let them expect a null time, '
                   'and sort with DESC NULLS LAST.';
    END IF;
    IF routines IS NOT NULL THEN
        RAISE WARNING USING
            MESSAGE = 'some functions use the time of an ID, retention or a horizon, whose rules have changed',
            DETAIL = format('They are %s.', routines),
            HINT = 'Compare them with the breaks in the changelog.';
    END IF;
    IF slips IS NOT NULL THEN
        RAISE WARNING USING
            MESSAGE = 'serial numbers are no longer made at an offset of a few minutes',
            DETAIL = format('These will fail: %s.', slips),
            HINT = 'Write an offset such as ''+0900'' as ''+09:00''.';
    END IF;
    PERFORM set_config('search_path', path, true);
END $$;
