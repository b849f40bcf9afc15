-- What a change of a table runs into, gathered so that the user hears of all at once.

-- One with an SQLSTATE stops the change, and any other is a warning.
CREATE TYPE snowflake_internal.concern AS (code text, object text, message text, detail text, hint text);

CREATE FUNCTION snowflake_internal.warning(object text, message text, detail text, hint text)
RETURNS snowflake_internal.concern
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT NULL, object, message, detail, hint
$$;

-- The error with which one of our own checks refuses, if it does.
CREATE FUNCTION snowflake_internal.refusal_of(object text, statement text, path text)
RETURNS SETOF snowflake_internal.concern
LANGUAGE plpgsql ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    c snowflake_internal.concern;
BEGIN
    PERFORM snowflake_internal.execute_with_path(statement, path);
EXCEPTION WHEN object_not_in_prerequisite_state OR object_in_use OR dependent_objects_still_exist
    OR insufficient_privilege THEN
    GET STACKED DIAGNOSTICS c.detail = PG_EXCEPTION_DETAIL, c.hint = PG_EXCEPTION_HINT;
    IF SQLSTATE = '55P03' THEN
        RAISE;
    END IF;
    RETURN NEXT (SQLSTATE, object, SQLERRM, nullif(c.detail, ''),
                 coalesce(nullif(c.hint, ''), 'Call as the table''s owner.'));
END $$;

-- Raises the first error, with the others in its detail. If there is none, it gives the warnings.
CREATE FUNCTION snowflake_internal.heed(concerns snowflake_internal.concern[]) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    c snowflake_internal.concern;
    lines text[];
BEGIN
    SELECT * INTO c FROM unnest(concerns) WHERE code IS NOT NULL;
    IF FOUND THEN
        lines := ARRAY(
            SELECT line
            FROM unnest(concerns) WITH ORDINALITY, concat_ws(': ', nullif(message, c.message), detail) AS line
            WHERE code IS NOT NULL AND line <> '' GROUP BY line ORDER BY min(ordinality));
        c.detail := concat_ws(E'\n', VARIADIC lines[:20]
                              || ('There are ' || nullif(greatest(cardinality(lines) - 20, 0), 0) || ' more.'));
        c.hint := string_agg(hint, E'\n' ORDER BY place) FROM (
            SELECT hint, min(ordinality) FROM unnest(concerns) WITH ORDINALITY
            WHERE code IS NOT NULL GROUP BY hint) AS hints (hint, place);
        IF c.detail = '' THEN
            RAISE USING ERRCODE = c.code, MESSAGE = c.message, HINT = c.hint;
        END IF;
        RAISE USING ERRCODE = c.code, MESSAGE = c.message, DETAIL = c.detail, HINT = c.hint;
    END IF;
    FOREACH c IN ARRAY concerns LOOP
        RAISE WARNING USING MESSAGE = c.message, DETAIL = c.detail, HINT = c.hint;
    END LOOP;
END $$;
