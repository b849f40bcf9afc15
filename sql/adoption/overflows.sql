-- The expressions in the catalogs that a large ID would break: CHECKs, generated columns and casts.

-- Whether an expression can be evaluated without side effects. It may call only functions
-- of PostgreSQL's or ours that change nothing, and no type or operator of a user's,
-- since those can run any code. An enum can only through a cast, and so the test runs as an owner.
CREATE FUNCTION snowflake_internal.is_harmless(catalog regclass, id oid, tree pg_node_tree) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
    SELECT NOT EXISTS (
        SELECT FROM snowflake_internal.expression_parts(tree) LEFT JOIN pg_proc ON oid = function
        WHERE NOT is_known OR provolatile = 'v' OR proparallel <> 's'
           OR pronamespace <> 'pg_catalog'::regnamespace
              AND probin IS DISTINCT FROM 'MODULE_PATHNAME'
    ) AND NOT EXISTS (
        SELECT FROM pg_depend
        WHERE (classid, objid, deptype) = (catalog, id, 'n')
          AND (refclassid = 'pg_operator'::regclass
               OR refclassid = 'pg_type'::regclass
                  AND (SELECT typtype FROM pg_type WHERE oid = refobjid) <> 'e')
    )
$$;

-- Whether a test holds for a row that has this ID in column num and is otherwise null, or gives an
-- error of range. For a domain the table is 0. The result is null if the test can't be tried.
CREATE FUNCTION snowflake_internal.holds_for(test text, owner oid, rel oid, num smallint, id bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- A field of a null row has the column's type, but runs no domain's constraints.
    fields CONSTANT text := string_agg(
        CASE attnum WHEN num THEN format('%s::bigint AS %I', id, attname)
                    ELSE format('(NULL::%s).%I', snowflake_internal.qualified_name(attrelid), attname) END, ', ')
        FROM pg_attribute WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped;
BEGIN
    RETURN snowflake_internal.run_as(
        owner, 'SELECT ' || test || format(' FROM (SELECT %s) AS trial', coalesce(fields, id || '::bigint AS value'))
    )::boolean;
EXCEPTION
    WHEN data_exception THEN RETURN true;
    WHEN syntax_error_or_access_rule_violation THEN RETURN NULL;
END $$;

-- A pattern for a column in a printed expression.
CREATE FUNCTION snowflake_internal.column_pattern(col name) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    SELECT format('(?<![\w"])(?:(?:\w+|"[^"]+")\.)?%s(?![\w"])', snowflake_internal.regexp_quote(quote_ident(col)))
$$;

-- Tries the next ID on the CHECKs of the linked columns, and of their domains. If a small ID fails
-- too, the nulls in the other columns may be the cause. Then only a comparison with a number is suspect.
CREATE FUNCTION snowflake_internal.check_concerns(tbl regclass, col name, upcoming bigint)
RETURNS SETOF snowflake_internal.concern
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
    SET jit = off SET standard_conforming_strings = on AS $$
BEGIN
    RETURN QUERY
    WITH checks AS MATERIALIZED (
        SELECT DISTINCT ON ((con).oid, attname) con, attnum, pg_get_constraintdef((con).oid) AS definition,
               coalesce(snowflake_internal.owner_of((con).conrelid), (SELECT typowner FROM pg_type
                                                                      WHERE oid = (con).contypid)) AS owner,
               CASE (con).conrelid WHEN 0 THEN 'VALUE' ELSE snowflake_internal.column_pattern(attname) END AS own,
               CASE WHEN snowflake_internal.is_harmless('pg_constraint', (con).oid, (con).conbin)
                    THEN format('(%s) IS FALSE', pg_get_expr((con).conbin, (con).conrelid)) END AS test
        FROM snowflake_internal.linked_columns(tbl, col), LATERAL (
            SELECT snowflake_internal.column_constraints(attrelid, attnum)
            UNION ALL
            SELECT pg_constraint FROM pg_constraint WHERE contypid = atttypid
        ) AS candidates (con)
        WHERE (con).contype = 'c' AND (con).coninhcount = 0
    )
    SELECT NULL, object, format('%s %s reject the new IDs', object, verdict),
           format('It is %s, and the next ID is about %s.', definition, upcoming),
           'Change or drop the constraint, unless it allows IDs of that size.'
    FROM checks, pg_describe_object('pg_constraint'::regclass, (con).oid, 0) AS object,
         snowflake_internal.holds_for(test, owner, (con).conrelid, attnum, upcoming) AS rejects, LATERAL (SELECT CASE
            WHEN rejects IS NULL THEN 'may'
            WHEN NOT rejects THEN NULL
            WHEN cardinality((con).conkey) <= 1 OR (con).conrelid = 0
                OR NOT snowflake_internal.holds_for(test, owner, (con).conrelid, attnum, 1) THEN 'will'
            WHEN definition ~ format($re$%1$s <=? [('-]*\d|\d['):a-z]* >=? %1$s$re$, own)
                THEN 'may' END) AS found (verdict)
    -- Asking whether it is null is no use of its value.
    WHERE verdict IS NOT NULL
      AND regexp_replace(definition, format('%s IS (NOT )?NULL|num_(non)?nulls\([^()]*\)', own), '', 'g') ~ own;
END $$;

-- The smallint and integer columns that are generated from a linked one. The code is that of the
-- error which inserts would get, unless it is to be a warning.
CREATE FUNCTION snowflake_internal.generated_concerns(tbl regclass, col name, upcoming bigint, code text)
RETURNS SETOF snowflake_internal.concern
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT CASE WHEN overflows THEN code END, format('%s.%I', adrelid::regclass, made.attname),
           format('generated column "%s" of %s %s overflow with the new IDs', made.attname, adrelid::regclass,
                  CASE WHEN overflows THEN 'would' ELSE 'may' END),
           format('It has the type %s, and is %s.', made.atttypid::regtype, expression), 'Change its type to bigint.'
    FROM snowflake_internal.linked_columns(tbl, col) AS linked
    JOIN pg_depend ON (refclassid, refobjid, refobjsubid, classid)
                    = ('pg_class'::regclass, attrelid, attnum, 'pg_attrdef'::regclass)
    JOIN pg_attrdef ON oid = objid JOIN pg_attribute AS made ON (made.attrelid, made.attnum) = (adrelid, adnum),
         pg_get_expr(adbin, adrelid) AS expression,
         snowflake_internal.holds_for(CASE WHEN snowflake_internal.is_harmless('pg_attrdef', oid, adbin)
                                           THEN format('(%s)::%s IS NULL', expression, made.atttypid::regtype) END,
             snowflake_internal.owner_of(adrelid), adrelid, linked.attnum, upcoming) AS fails,
         LATERAL (SELECT fails AND NOT snowflake_internal.holds_for(
             format('(%s) IS NULL', CASE WHEN fails THEN expression END),
             snowflake_internal.owner_of(adrelid), adrelid, linked.attnum, 1)) AS found (overflows)
    WHERE adnum <> linked.attnum AND made.attinhcount = 0 AND made.atttypid IN ('int2'::regtype, 'int4'::regtype)
      AND fails IS NOT FALSE;
END $$;

-- The policies, defaults and views that get an ID from elsewhere, as from a setting, and make it an
-- integer, or that cast the column itself to one. A view fails no other query, and so is only warned of.
CREATE FUNCTION snowflake_internal.cast_concerns(tbl regclass, col name, code text)
RETURNS SETOF snowflake_internal.concern
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
    SET jit = off SET standard_conforming_strings = on AS $$
DECLARE
    narrowed CONSTANT text := '\)::(?:integer|smallint)';
BEGIN
    RETURN QUERY
    SELECT DISTINCT CASE WHEN classid <> 'pg_rewrite'::regclass THEN code END, object,
           format('%s would overflow with the new IDs', object),
           format('It makes an integer of the value for column "%s" of %s.', attname, attrelid::regclass),
           'Have it cast to bigint, or call a function that returns one. That works with the old IDs too.'
    FROM snowflake_internal.linked_columns(tbl, col), snowflake_internal.column_pattern(attname) AS own, LATERAL (
            SELECT classid, objid FROM pg_depend
            WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum) OFFSET 0) AS dependent,
            LATERAL (
            SELECT concat(pg_get_expr(polqual, polrelid), ' AND ', pg_get_expr(polwithcheck, polrelid)), NULL::oid
            FROM pg_policy WHERE (tableoid, oid) = (classid, objid)
            UNION ALL
            SELECT pg_get_viewdef(ev_class), ev_class FROM pg_rewrite
            WHERE (tableoid, oid, rulename) = (classid, objid, '_RETURN')
            UNION ALL
            SELECT format('%I = %s', attname, pg_get_expr(adbin, adrelid)), NULL FROM pg_attrdef
            WHERE (tableoid, oid, adnum) = (classid, objid, attnum) AND attinhcount = 0
              AND (attrelid, attname) <> (tbl::oid, col)
         ) AS found (text, view), LATERAL (
            SELECT coalesce(string_agg(snowflake_internal.regexp_quote(refobjid::regproc::text), '|'), '(?!.)')
            FROM pg_depend AS call
            WHERE (call.classid, call.objid, refclassid) = (dependent.classid, dependent.objid, 'pg_proc'::regclass)
              AND (SELECT prorettype IN ('int2'::regtype, 'int4'::regtype) FROM pg_proc WHERE oid = refobjid)
         ) AS integers (functions),
         coalesce(pg_describe_object('pg_class'::regclass, view, 0), pg_describe_object(classid, objid, 0)) AS object
    WHERE text ~ format(
        '%1$s = (ANY \()?(\( SELECT )?(\(((?! AND | OR | = ).)*%2$s(\[\])?(\)| AS |$)|(%3$s)\()'
        '|(%2$s|(%3$s)\(\))( AS \w+\))? = %1$s'
        '|\(%1$s%2$s',
        own, narrowed, functions);
END $$;
