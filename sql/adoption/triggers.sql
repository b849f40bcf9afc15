-- The triggers that a wide column or a large ID may break, as far as the text of their functions tells.
-- In that text, <id> stands for the value that we follow.

-- The items of a list, up to the parenthesis or the FROM that ends it, without what they nest. An
-- array with <id> in it becomes <ids>.
CREATE FUNCTION snowflake_internal.list_items(list text) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
DECLARE
    flat text := regexp_replace(list, $re$'[^']*'$re$, '?', 'g');
BEGIN
    FOR level IN 1 .. 8 LOOP
        flat := regexp_replace(flat, '\([^()]*\)', '?', 'g');
        flat := regexp_replace(
            regexp_replace(flat, 'array\s*\[([^][]*,)?\s*<id>\s*(,[^][]*)?\]', '<ids>', 'g'), '\[[^][]*\]', '?', 'g');
    END LOOP;
    RETURN regexp_split_to_array(btrim(regexp_replace(flat, '(\)|\mfrom\M).*', ''), E' \t\r\n'), '\s*,\s*');
END $$;

-- The columns that bare code writes <id> to, by INSERT or UPDATE, or compares it with.
CREATE FUNCTION snowflake_internal.columns_meeting_id(body text)
RETURNS TABLE (col pg_catalog.pg_attribute, is_written boolean)
LANGUAGE sql STABLE ROWS 2 SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    SELECT col, is_written
    FROM string_to_table(body, ';') AS statement,
         regexp_matches(
             statement, '\m(into|update|from|join)\s+(?:\w+\.)?(\w+)\s*(?:\(([^)]*)\)|(?:as\s+)?(?!join\M)(\w+))?',
             'g') AS named,
         pg_attribute AS col, snowflake_internal.regexp_quote(lower(attname)) AS name, LATERAL (SELECT CASE named[1]
             WHEN 'into' THEN (snowflake_internal.list_items(substring(statement, '\m(?:values\s*\(|select\M)(.*)')))[
                 CASE WHEN named[3] IS NULL THEN attnum
                      ELSE array_position(snowflake_internal.list_items(named[3]), lower(attname)) END] = '<id>'
             WHEN 'update' THEN statement ~ format('(\mset|,)\s*%s\s*=\s*<id>', name) END IS TRUE) AS use (is_written)
    WHERE strpos(statement, '<id>') > 0 AND attnum > 0
      AND attrelid = ANY (ARRAY(SELECT oid FROM pg_class WHERE lower(relname) = named[2] COLLATE "C"))
      AND (is_written OR statement ~ format('%1$s\s*=\s*<id>|<id>\s*=\s*%1$s', format(
               '(?<![\w.])((%s|%s)\.)?%s\M', named[2], coalesce(named[4], named[2]), name)))
$$;

-- The integers that a trigger's code seems to copy <id> to: columns by name, and null for a cast or a
-- variable. The columns in `widened`, each given as OID.number, will be no integers for long.
CREATE FUNCTION snowflake_internal.integer_copies(body text, rel oid, widened text[]) RETURNS SETOF text
LANGUAGE sql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    SELECT NULL FROM snowflake_internal.integer_pattern() AS int
    WHERE body ~ format('<id>\s*(::|as\s)\s*%1$s|\m%1$s\s*(:?=|default)\s*<id>', int)
       OR EXISTS (SELECT FROM regexp_matches(body, '(\w+)\s+' || int, 'g') AS variable
                  WHERE body ~ format('\m%1$s\s*:=\s*<id>|<id>\s+into\s+%1$s\M', variable[1]))
    UNION
    SELECT format('%s.%I', attrelid::regclass, attname)
    FROM (SELECT (col).* FROM snowflake_internal.columns_meeting_id(body) WHERE is_written
          UNION ALL
          SELECT * FROM pg_attribute WHERE attrelid = rel AND body ~ format(
              '(;|\m(begin|then|else|loop))\s*new\.%s\s*:?=\s*<id>',
              snowflake_internal.regexp_quote(lower(attname)))) AS written
    WHERE atttypid = ANY (snowflake_internal.with_domains('{int2,int4}')) AND attrelid || '.' || attnum <> ALL (widened)
$$;

-- The functions that code passes <id> to, where every one of that name takes an integer.
CREATE FUNCTION snowflake_internal.integer_callees(body text) RETURNS SETOF text
LANGUAGE sql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    SELECT DISTINCT callee
    FROM generate_series(1, regexp_count(body, '\w+\s*\(')) AS n,
         substring(regexp_substr(body, '\w+\s*\(', 1, n), '\w+') AS name,
         snowflake_internal.list_items(substr(body, regexp_instr(body, '\w+\s*\(', 1, n, 1))) AS arguments,
         unnest(arguments) WITH ORDINALITY AS passed (argument, place), LATERAL (
            SELECT min(oid::regprocedure::text) FROM pg_proc
            WHERE proname = name::name
              AND (provariadic <> 0 OR cardinality(arguments) BETWEEN pronargs - pronargdefaults AND pronargs)
            HAVING every((proargtypes[place - 1] = ANY (
                CASE argument WHEN '<id>' THEN '{int2,int4}'
                              ELSE '{int2[],int4[]}' END::regtype[])) IS TRUE)) AS found (callee)
    WHERE strpos(body, '<id>') > 0 AND argument IN ('<id>', '<ids>')
$$;

CREATE FUNCTION snowflake_internal.trigger_concerns(tbl regclass, col name, adopts boolean)
RETURNS SETOF snowflake_internal.concern
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
    SET jit = off SET standard_conforming_strings = on AS $$
DECLARE
    widened CONSTANT text[] := ARRAY(SELECT attrelid || '.' || attnum FROM snowflake_internal.narrow_columns(tbl, col));
    family CONSTANT oid[] := ARRAY(SELECT attrelid FROM snowflake_internal.family_columns(tbl, col));
    -- The bits of tgtype that mean BEFORE INSERT FOR EACH ROW.
    before_insert CONSTANT integer := 7;
    -- A function for many tables may have calls that this table never comes to.
    branches_by_table CONSTANT text := '\m(if|elsif|case|when)\M((?!\mthen\M)[^;])*\mtg_(table_|rel|argv)';
BEGIN
    RETURN QUERY
    -- Many triggers may have one cause.
    SELECT DISTINCT ON (coalesce(cause, message)) code, description, message, detail, hint
    FROM snowflake_internal.linked_columns(tbl, col), LATERAL (
            SELECT oid, tgtype, tgfoid::regprocedure AS function, encode(tgargs, 'escape') AS arguments FROM pg_trigger
            WHERE tgrelid = attrelid AND NOT tgisinternal AND tgparentid = 0 AND tgenabled <> 'D' OFFSET 0) AS own,
         pg_describe_object('pg_trigger'::regclass, oid, 0) AS description,
         LATERAL (SELECT snowflake_internal.bare_code(prosrc) FROM pg_proc
                  WHERE pg_proc.oid = function) AS text (source),
         regexp_replace(source, format('\m(new|old)\.%s(?!\w)', snowflake_internal.regexp_quote(lower(attname))),
                        '<id>', 'g') AS body, LATERAL (
            SELECT CASE WHEN is_sure THEN '42883' END, callee,
                   format('%s %s fail once column "%s" is bigint', description,
                          CASE WHEN is_sure THEN 'would' ELSE 'may' END, attname),
                   format('%s passes it to %s, which takes an integer.', function, callee),
                   'Give that function a bigint argument.'
            FROM snowflake_internal.integer_callees(body) AS callee,
                 LATERAL (SELECT source !~ branches_by_table) AS call (is_sure)
            WHERE attlen < 8
            UNION ALL
            SELECT NULL, NULL, format('%s calls nextval()', description),
                   format('If %s sets column "%s", new rows will keep getting the old kind of ID.', function, col),
                   'Drop the trigger, or make it leave the column alone.'
            WHERE adopts AND tgtype & before_insert = before_insert AND source ~ 'nextval' AND attname = col
              AND attrelid = ANY (family) AND source || ' ' || replace(arguments, '\000', ' ')
                  ~* format('(?<![[:alnum:]_])%s(?![[:alnum:]_])', snowflake_internal.regexp_quote(col))
            UNION ALL
            SELECT NULL, copy, format('%s may copy the ID to an integer', description),
                   format('%s passes column "%s" to %s, which a large ID would overflow.',
                          function, attname, coalesce(copy, 'a smallint or integer')),
                   'Change each variable, cast and column that receives the ID to bigint.'
            FROM (SELECT snowflake_internal.integer_copies(body, attrelid, widened)
                  UNION
                  -- A trigger for many tables is told the column's name.
                  SELECT NULL WHERE attname = ANY (string_to_array(arguments, '\000'))
                                AND source ~ ('\w*id\s+' || snowflake_internal.integer_pattern())) AS copies (copy)
         ) AS found (code, cause, message, detail, hint)
    ORDER BY coalesce(cause, message), code, description;
END $$;
