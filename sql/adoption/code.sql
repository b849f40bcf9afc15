-- Adoption refuses while the database has code that counts on the column's sequence, and that
-- would go wrong without an error. Code is read as text, so these look only for what leaves
-- little doubt, and the warnings name the rest.

CREATE FUNCTION snowflake_internal.regexp_quote(literal text) RETURNS text
LANGUAGE sql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT regexp_replace(literal, E'[][\\\\^$.|?*+(){}]', E'\\\\\\&', 'g')
$$;

-- In lower case, without comments and double quotes.
CREATE FUNCTION snowflake_internal.bare_code(source text) RETURNS text
LANGUAGE sql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp
SET standard_conforming_strings = on AS $$
    SELECT regexp_replace(lower(replace(source, '"', '')), '--[^\n]*|/\*([^*]|\*(?!/))*\*/', ' ', 'g')
$$;

-- A pattern for a relation's name in such code, with its schema or without.
CREATE FUNCTION snowflake_internal.name_pattern(rel regclass) RETURNS text
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp
SET standard_conforming_strings = on AS $$
    SELECT format('(%s\.)?%s(?![\w.])', snowflake_internal.regexp_quote(lower(object_names[1])),
                  snowflake_internal.regexp_quote(lower(object_names[2])))
    FROM pg_identify_object_as_address('pg_class'::regclass, rel, 0)
$$;

-- A pattern for the name of an integer type that is narrower than bigint. It captures nothing.
CREATE FUNCTION snowflake_internal.integer_pattern() RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT E'(?:smallint|integer|int[24]?)\\M'
$$;

-- The functions, defaults and rules that ask for the ID of a new row with currval() or lastval().
-- Where code calls nextval() itself, or another column shares the sequence, those calls may be right.
CREATE FUNCTION snowflake_internal.sequence_readers(tbl regclass, col name, sequence regclass)
RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    WITH dependent AS MATERIALIZED (
        SELECT DISTINCT classid, objid, refobjid = sequence AS is_on_sequence FROM pg_depend
        WHERE refclassid = 'pg_class'::regclass AND refobjid IN (tbl, sequence)
    ), source (classid, objid, text) AS (
        SELECT tableoid, oid, prosrc FROM pg_proc WHERE oid >= 16384 AND prosrc ~* 'currval|lastval'
        UNION ALL
        SELECT classid, objid, CASE
            WHEN classid = 'pg_proc'::regclass THEN pg_get_function_sqlbody(objid)
            WHEN classid = 'pg_rewrite'::regclass AND is_on_sequence THEN pg_get_ruledef(objid)
            WHEN classid = 'pg_attrdef'::regclass AND is_on_sequence THEN (
                SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
                WHERE oid = objid AND (adrelid, adnum) NOT IN (
                    SELECT attrelid, attnum FROM snowflake_internal.family_columns(tbl, col))) END
        FROM dependent
    ), code AS MATERIALIZED (
        SELECT classid, objid, snowflake_internal.bare_code(text) AS body FROM source WHERE text IS NOT NULL
    )
    SELECT DISTINCT pg_describe_object(classid, objid, 0) FROM code
    WHERE body !~ '\m(next|set)val\M' AND (
        body ~ format('\minsert\s+into\s+%s[^;]*;((?!\minsert\M).)*(\minsert\M[^;]*)?\mlastval\s*\(',
                      snowflake_internal.name_pattern(tbl))
        OR body ~ format('\mcurrval[\s(]+(pg_catalog\.)?pg_get_serial_sequence[\s(]+''%s''[^,]*,\s*''%s''',
                         snowflake_internal.name_pattern(tbl), snowflake_internal.regexp_quote(lower(col)))
        OR body ~ format('\mcurrval[\s(]+''%s''', snowflake_internal.name_pattern(sequence))
           AND NOT EXISTS (SELECT FROM code WHERE classid = 'pg_attrdef'::regclass AND body ~ '\mnextval\M'))
$$;

-- The triggers that put a sequence's value in the column of every new row.
CREATE FUNCTION snowflake_internal.overwriting_triggers(tbl regclass, col name) RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET standard_conforming_strings = on AS $$
    SELECT pg_describe_object('pg_trigger'::regclass, oid, 0)
    FROM snowflake_internal.family_columns(tbl, col), LATERAL (
        -- Those bits of tgtype mean BEFORE INSERT FOR EACH ROW.
        SELECT oid, tgfoid FROM pg_trigger
        WHERE tgrelid = attrelid AND tgtype & 7 = 7 AND tgparentid = 0 AND tgenabled IN ('O', 'A')
          AND tgqual IS NULL OFFSET 0) AS own
    WHERE (SELECT snowflake_internal.bare_code(prosrc) FROM pg_proc WHERE oid = tgfoid) ~ format(
        '^((?!\m(if|case|return)\M).)*(%1$s\s*:?=[\s(]*(select\s+)?%2$s|select\s+%2$s[^;]*\minto\s+%1$s)',
        format('\mnew\.%s(?!\w)', snowflake_internal.regexp_quote(lower(col))), '(pg_catalog\.)?nextval\M')
$$;

CREATE FUNCTION snowflake_internal.require_no_sequence_code(tbl regclass, col name) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    readers CONSTANT text := string_agg(reader, ', ' ORDER BY reader)
        FROM snowflake_internal.drawn_sequences(tbl, col) AS sequence,
             snowflake_internal.sequence_readers(tbl, col, sequence) AS reader;
    writers CONSTANT text := string_agg(writer, ', ' ORDER BY writer)
        FROM snowflake_internal.overwriting_triggers(tbl, col) AS writer;
BEGIN
    IF readers IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('the IDs of %s are read from its sequence by %s', tbl, readers),
            DETAIL = 'After adoption, currval() and lastval() would give the ID of another row, or none.',
            HINT = format('Read the ID with INSERT ... RETURNING %1$I, or as NEW.%1$I in a trigger.', col);
    ELSIF writers IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('the new IDs would be overwritten by %s', writers),
            DETAIL = format('It sets column "%s" from nextval(), whose values other servers repeat.', col),
            HINT = format('Drop the trigger, or have it set the column only if NEW.%I IS NULL.', col);
    END IF;
END $$;
