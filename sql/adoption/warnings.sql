-- What adoption leaves as it is, though the new IDs may break it. These are
-- warnings and not errors, because most of them rest on a guess.

CREATE FUNCTION snowflake_internal.regexp_quote(literal text) RETURNS text
LANGUAGE sql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT regexp_replace(literal, E'[][\\\\^$.|?*+(){}]', E'\\\\\\&', 'g')
$$;

CREATE FUNCTION snowflake_internal.warn_of_sequence(tbl regclass, col name) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
BEGIN
    IF EXISTS (
        SELECT FROM snowflake_internal.family_columns(tbl, col)
        WHERE attidentity <> '' OR EXISTS (
            SELECT FROM pg_attrdef, snowflake_internal.expression_parts(adbin)
            WHERE (adrelid, adnum) = (attrelid, attnum) AND function = 'nextval'::regproc)
    ) THEN
        RAISE WARNING USING
            MESSAGE = format('lastval() and currval() will not give the new IDs of %s', tbl),
            DETAIL = 'They may give the ID of another row instead, without an error.',
            HINT = format('Read the ID with INSERT ... RETURNING %I.', col);
    END IF;
END $$;

-- Whether a CHECK can be evaluated without side effects. It may call only functions
-- of PostgreSQL's or ours that change nothing, and no type or operator of a user's,
-- since those can run any code. An enum can't.
CREATE FUNCTION snowflake_internal.is_harmless(con pg_catalog.pg_constraint) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
    SELECT NOT EXISTS (
        SELECT FROM snowflake_internal.expression_parts(con.conbin) LEFT JOIN pg_proc ON oid = function
        WHERE NOT is_known OR provolatile = 'v' OR proparallel <> 's'
           OR pronamespace <> 'pg_catalog'::regnamespace
              AND probin IS DISTINCT FROM 'MODULE_PATHNAME'
    ) AND NOT EXISTS (
        SELECT FROM pg_depend
        WHERE (classid, objid, deptype) = ('pg_constraint'::regclass, con.oid, 'n')
          AND (refclassid = 'pg_operator'::regclass
               OR refclassid = 'pg_type'::regclass
                  AND (SELECT typtype FROM pg_type WHERE oid = refobjid) <> 'e')
    )
$$;

-- Whether a CHECK rejects a row that has this ID in column num and is otherwise
-- null. The result is null if the CHECK can't be tried.
CREATE FUNCTION snowflake_internal.rejects(con pg_catalog.pg_constraint, num smallint, id bigint)
RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- A field of a null row has the column's type, but runs no domain's constraints.
    fields CONSTANT text := string_agg(
        CASE attnum WHEN num THEN format('$1 AS %I', attname)
                    ELSE format('(NULL::%s).%I', snowflake_internal.qualified_name(attrelid), attname)
        END, ', ')
        FROM pg_attribute WHERE attrelid = con.conrelid AND attnum = ANY (con.conkey);
    rejected boolean;
BEGIN
    IF snowflake_internal.is_harmless(con) THEN
        EXECUTE format('SELECT (%s) IS FALSE FROM (SELECT %s) AS trial',
                       pg_get_expr(con.conbin, con.conrelid), coalesce(fields, '$1 AS value'))
        INTO rejected USING id;
    END IF;
    RETURN rejected;
EXCEPTION
    WHEN data_exception THEN RETURN true;
    WHEN syntax_error_or_access_rule_violation THEN RETURN NULL;
END $$;

-- Tries the next ID on the CHECKs of the linked columns, and of their domains.
CREATE FUNCTION snowflake_internal.warn_of_checks(tbl regclass, col name, upcoming bigint)
RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    tried record;
    rejected boolean;
BEGIN
    FOR tried IN
        SELECT DISTINCT ON ((con).oid, attname) con, attnum,
               pg_describe_object('pg_constraint'::regclass, (con).oid, 0) AS description
        FROM snowflake_internal.linked_columns(tbl, col), LATERAL (
            SELECT snowflake_internal.column_constraints(attrelid, attnum)
            UNION ALL
            SELECT pg_constraint FROM pg_constraint WHERE contypid = atttypid
        ) AS candidates (con)
        WHERE (con).contype = 'c' AND (con).coninhcount = 0
    LOOP
        rejected := snowflake_internal.rejects(tried.con, tried.attnum, upcoming);
        -- If a small ID fails too, the nulls in the other columns may be the cause.
        -- Then only a CHECK that has an integer constant is suspect.
        IF rejected AND cardinality((tried.con).conkey) > 1
           AND snowflake_internal.rejects(tried.con, tried.attnum, 1) THEN
            CONTINUE WHEN NOT EXISTS (
                SELECT FROM snowflake_internal.expression_parts((tried.con).conbin) WHERE is_integer);
            rejected := NULL;
        END IF;
        CONTINUE WHEN NOT rejected;
        RAISE WARNING USING
            MESSAGE = format('%s %s reject the new IDs', tried.description,
                             CASE WHEN rejected THEN 'will' ELSE 'may' END),
            DETAIL = format('It is %s, and the next ID is about %s.',
                            pg_get_constraintdef((tried.con).oid), upcoming),
            HINT = 'Change or drop the constraint, unless it allows IDs of that size.';
    END LOOP;
END $$;

-- Whether a trigger function seems to copy column col of its row to an integer.
-- It looks for a cast, an assignment or an INSERT. The columns in `widened`, each
-- given as its table's OID and its number, will be no integers for long.
CREATE FUNCTION snowflake_internal.copies_to_integer(source text, rel oid, col name, widened text[])
RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    WITH code (body, int) AS (
        -- In lower case and without quotes, with <id> for NEW.col and OLD.col.
        SELECT regexp_replace(
                   lower(replace(source, '"', '')),
                   format('\m(new|old)\.%s(?!\w)', snowflake_internal.regexp_quote(lower(col))),
                   '<id>', 'g'),
               '(?:smallint|integer|int[24]?)\M'
    ), statements AS (
        SELECT statement, written[1] AS verb, written[2] AS target, written[3] AS list
        FROM code, string_to_table(body, ';') AS statement,
             regexp_match(statement, '\m(insert\s+into|update)\s+(?:\w+\.)?(\w+)\s*(\([^)]*\))?')
                 AS written
        WHERE strpos(statement, '<id>') > 0
    ), integers AS (
        SELECT statements.*, snowflake_internal.regexp_quote(lower(attname)) AS name
        FROM statements, pg_attribute
        WHERE attrelid = ANY (CASE WHEN target IS NULL THEN ARRAY[rel] ELSE ARRAY(
                  SELECT oid FROM pg_class WHERE lower(relname) = target COLLATE "C") END)
          AND attnum > 0 AND atttypid IN (SELECT unnest(snowflake_internal.with_domains('{int2,int4}')))
          AND attrelid || '.' || attnum <> ALL (widened)
    )
    SELECT body ~ format('<id>\s*(::|as\s)\s*%1$s|\m%1$s\s*(:?=|default)\s*<id>', int)
        OR EXISTS (SELECT FROM regexp_matches(body, '(\w+)\s+' || int, 'g') AS variable
                   WHERE body ~ format('\m%1$s\s*:=\s*<id>|<id>\s+into\s+%1$s\M', variable[1]))
        OR EXISTS (SELECT FROM integers WHERE CASE
                   WHEN verb IS NULL THEN statement ~ format('\mnew\.%s\s*:?=\s*<id>', name)
                   WHEN verb = 'update' THEN statement ~ format('(\mset|,)\s*%s\s*=\s*<id>', name)
                   ELSE list IS NULL OR list ~ format('[(,]\s*%s\s*[,)]', name) END)
    FROM code
$$;

CREATE FUNCTION snowflake_internal.warn_of_triggers(tbl regclass, col name) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    widened CONSTANT text[] := ARRAY(
        SELECT attrelid || '.' || attnum FROM snowflake_internal.narrow_columns(tbl, col));
    family CONSTANT oid[] := ARRAY(SELECT attrelid FROM snowflake_internal.family_columns(tbl, col));
    -- The bits of tgtype that mean BEFORE INSERT FOR EACH ROW.
    before_insert CONSTANT integer := 7;
    suspect record;
BEGIN
    FOR suspect IN
        SELECT attrelid, attname, tgtype, tgfoid::regprocedure AS function,
               pg_describe_object('pg_trigger'::regclass, oid, 0) AS description,
               (SELECT prosrc FROM pg_proc WHERE oid = tgfoid) AS source,
               encode(tgargs, 'escape') AS arguments
        FROM snowflake_internal.linked_columns(tbl, col), LATERAL (
            SELECT * FROM pg_trigger
            WHERE tgrelid = attrelid AND NOT tgisinternal AND tgparentid = 0 AND tgenabled <> 'D'
            OFFSET 0) AS own
    LOOP
        IF suspect.tgtype & before_insert = before_insert AND suspect.source ~* 'nextval'
           AND suspect.attname = col AND suspect.attrelid = ANY (family)
           AND suspect.source || ' ' || replace(suspect.arguments, E'\\000', ' ') ~* format(
               '(?<![[:alnum:]_])%s(?![[:alnum:]_])', snowflake_internal.regexp_quote(col)) THEN
            RAISE WARNING USING
                MESSAGE = format('%s calls nextval()', suspect.description),
                DETAIL = format('If %s sets column "%s", new rows will keep getting the old '
                                'kind of ID.', suspect.function, col),
                HINT = 'Drop the trigger, or make it leave the column alone.';
        END IF;
        IF snowflake_internal.copies_to_integer(
               suspect.source, suspect.attrelid, suspect.attname, widened) THEN
            RAISE WARNING USING
                MESSAGE = format('%s may copy the ID to an integer', suspect.description),
                DETAIL = format('%s uses column "%s" with a smallint or integer, which the new '
                                'IDs would overflow.', suspect.function, suspect.attname),
                HINT = 'Change each variable, cast and column that receives the ID to bigint.';
        END IF;
    END LOOP;
END $$;

-- For users.id, the names of a reference are user_id, users_id and userid, alone or
-- after a prefix as in owner_user_id. A name such as users.user_no is one itself.
-- They are returned in lower case, and may repeat.
CREATE FUNCTION snowflake_internal.reference_names(tbl name, col name) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    plural CONSTANT text := lower(tbl);
    own CONSTANT text := lower(col);
    stem text;
    names text[];
BEGIN
    FOREACH stem IN ARRAY ARRAY[
        plural,
        CASE WHEN plural LIKE '_%s' THEN left(plural, -1) END,
        CASE WHEN plural LIKE '_%es' THEN left(plural, -2) END,
        CASE WHEN plural LIKE '%ies' THEN left(plural, -3) || 'y' END]
    LOOP
        CONTINUE WHEN stem IS NULL;
        names := names || ARRAY[stem || 'id', stem || '_id'] || CASE
            WHEN own = 'id' THEN NULL
            WHEN starts_with(own, stem) AND own <> stem THEN ARRAY[own]
            ELSE ARRAY[stem || own, stem || '_' || own] END;
    END LOOP;
    RETURN names;
END $$;

-- The smallint and integer columns of users' tables that have no foreign key, each with
-- every ending of its name: owner_user_id, user_id and id.
CREATE FUNCTION snowflake_internal.unlinked_narrow_columns()
RETURNS TABLE (rel regclass, schema oid, name name, ending text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    SELECT oid, relnamespace, attname,
           array_to_string(words[generate_series(1, cardinality(words)):], '_')
    FROM (SELECT *, string_to_array(lower(attname), '_') AS words FROM pg_attribute) AS columns
    JOIN pg_class ON oid = attrelid
    WHERE attnum > 0 AND attinhcount = 0
      AND atttypid IN (SELECT unnest(snowflake_internal.with_domains('{int2,int4}')))
      AND relkind IN ('r', 'p', 'f') AND NOT pg_is_other_temp_schema(relnamespace)
      AND relnamespace NOT IN (SELECT oid FROM pg_namespace WHERE nspname IN (
          'pg_catalog', 'information_schema', 'snowflake_internal'))
      AND NOT EXISTS (SELECT FROM snowflake_internal.foreign_key_columns() AS link
                      WHERE (link.rel, link.num) = (attrelid, attnum))
$$;

CREATE FUNCTION snowflake_internal.warn_of_references(tbl regclass, col name) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    names CONSTANT text[] := snowflake_internal.reference_names(relname, col) FROM pg_class WHERE oid = tbl;
    suspect record;
BEGIN
    FOR suspect IN
        SELECT rel, name FROM snowflake_internal.unlinked_narrow_columns() WHERE ending = ANY (names)
        EXCEPT SELECT attrelid, attname FROM snowflake_internal.linked_columns(tbl, col) ORDER BY 1, 2
    LOOP
        RAISE WARNING USING
            MESSAGE = format('column "%s" of %s is named like a reference to %s', suspect.name, suspect.rel, tbl),
            DETAIL = 'It has no foreign key, so it keeps a type that is too small for the new IDs.',
            HINT = 'If it holds these IDs, change its type to bigint.';
    END LOOP;
END $$;
