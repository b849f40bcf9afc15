-- What depends on a table that is replaced: views, functions, rules, policies, triggers and publications.
--
-- Each refers to the table by its OID, so after the tables have swapped names it must be defined again
-- from its text. For a view or a function that is done in place, which keeps all that hangs on it. But
-- a view's columns can't change their types, nor can a function's arguments. So one that uses the row
-- type, or a column whose type changes, is rebuilt: dropped and created again, with all that uses it.

-- An object is deeper than each that it uses. The part is a column that has a row type.
CREATE TYPE snowflake_internal.dependent AS (catalog regclass, id oid, part integer, depth integer, is_rebuilt boolean);

-- What uses a relation, its row type or a function, but for the relation's own structure and the
-- objects of moves. A view stands for its rule.
CREATE FUNCTION snowflake_internal.direct_dependents(catalog regclass, id oid, tables oid[])
RETURNS TABLE (class regclass, object oid, part integer, col integer, uses_type boolean)
LANGUAGE plpgsql STABLE ROWS 2 SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    row_types CONSTANT oid[] := (
        SELECT ARRAY[oid, typarray] FROM pg_type
        WHERE oid = (SELECT reltype FROM pg_class WHERE (catalog, id) = (tableoid, oid)));
BEGIN
    RETURN QUERY
    SELECT CASE WHEN view IS NULL THEN classid::regclass ELSE 'pg_class' END, coalesce(view, objid),
           objsubid, refobjsubid, refclassid = 'pg_type'::regclass
    FROM (SELECT * FROM pg_depend WHERE (refclassid, refobjid) = (catalog, id)
          UNION ALL
          SELECT * FROM pg_depend WHERE refclassid = 'pg_type'::regclass AND refobjid = ANY (row_types)) AS link,
         LATERAL (SELECT min(ev_class) FROM pg_rewrite
                  WHERE (classid, objid, rulename) = (tableoid, oid, '_RETURN')) AS rule (view),
         LATERAL (SELECT refclassid = 'pg_class'::regclass) AS of (relation)
    WHERE deptype IN ('n', 'a') AND NOT CASE classid
        WHEN 'pg_class'::regclass THEN relation AND deptype = 'a'
        WHEN 'pg_statistic_ext'::regclass THEN relation
        WHEN 'pg_attrdef'::regclass THEN relation AND (SELECT adrelid = ANY (tables) FROM pg_attrdef WHERE oid = objid)
        WHEN 'pg_constraint'::regclass THEN
            relation AND (SELECT contype = 'f' OR conrelid = id FROM pg_constraint WHERE oid = objid)
        WHEN 'pg_trigger'::regclass THEN (
            SELECT tgisinternal OR tgparentid <> 0 OR EXISTS (
                SELECT FROM pg_proc WHERE oid = tgfoid AND proname ~ '^snowflake_move_[0-9]+$'
                    AND proowner = snowflake_internal.owner_of(tgrelid))
            FROM pg_trigger WHERE oid = objid)
        ELSE view IS NOT NULL
            AND (view = id OR (SELECT relname ~ '^snowflake_move_[0-9]+_' FROM pg_class WHERE oid = view))
        END;
END $$;

-- The columns that change their type are each given as OID.number. Views can be made to read each
-- other in a circle, hence the limit.
CREATE FUNCTION snowflake_internal.dependents(tables oid[], retyped text[]) RETURNS SETOF snowflake_internal.dependent
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE found (catalog, id, part, depth, is_rebuilt) AS (
        SELECT 'pg_class'::regclass, unnest(tables), 0, 0, true
        UNION
        SELECT class, object, next.part, depth + 1, depth > 0 OR uses_type OR id || '.' || col = ANY (retyped)
        FROM found, snowflake_internal.direct_dependents(catalog, id, tables) AS next
        WHERE is_rebuilt AND depth < 1000 AND (depth = 0 OR catalog = 'pg_proc'::regclass OR EXISTS (
            SELECT FROM pg_class WHERE (catalog, id) = (tableoid, oid) AND relkind IN ('v', 'm')))
    )
    SELECT catalog, id, max(part), max(depth), bool_or(
        is_rebuilt OR catalog NOT IN ('pg_class'::regclass, 'pg_proc'::regclass))
    FROM found WHERE depth > 0 GROUP BY catalog, id ORDER BY 4, 1, 2;
END $$;

CREATE FUNCTION snowflake_internal.move_dependents(m snowflake_internal.move) RETURNS SETOF snowflake_internal.dependent
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT *
        FROM snowflake_internal.dependents(snowflake_internal.twinned_tables(m), snowflake_internal.retyped_columns(m));
END $$;

-- The statement that gives a rule or a trigger the state that it had, to follow its definition.
CREATE FUNCTION snowflake_internal.enabling(rel regclass, state "char", kind text, name name) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN concat('; ALTER TABLE ' || rel
        || CASE state WHEN 'D' THEN ' DISABLE' WHEN 'R' THEN ' ENABLE REPLICA' WHEN 'A' THEN ' ENABLE ALWAYS' END
        || format(' %s %I', kind, name));
END $$;

-- How a dependent is made: the relation that it is or that it hangs on, the role that it belongs to,
-- and the statement. All are null for an object that we can't make.
CREATE FUNCTION snowflake_internal.recipe(
    d snowflake_internal.dependent, OUT host regclass, OUT owner regrole, OUT statement text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    CASE d.catalog
    WHEN 'pg_class'::regclass THEN
        SELECT oid, CASE relkind
            WHEN 'v' THEN format('CREATE OR REPLACE VIEW %s %s AS %s', oid::regclass,
                                 'WITH ' || snowflake_internal.option_list(reloptions), query)
            ELSE format('SELECT snowflake_internal.redefine_materialized_view(%L, %L)', oid::regclass, query) END
        INTO host, statement FROM pg_class, snowflake_internal.as_written(pg_get_viewdef(oid)) AS query
        WHERE oid = d.id AND relpersistence = 'p' AND (relkind = 'v' OR relkind = 'm' AND d.part = 0);
    WHEN 'pg_proc'::regclass THEN
        SELECT proowner, CASE WHEN prosqlbody IS NULL THEN pg_get_functiondef(oid)
                              ELSE snowflake_internal.as_written(pg_get_functiondef(oid)) END
        INTO owner, statement FROM pg_proc
        WHERE oid = d.id AND prokind IN ('f', 'p') AND pronamespace <> pg_my_temp_schema()
          AND NOT pg_is_other_temp_schema(pronamespace);
    WHEN 'pg_rewrite'::regclass THEN
        SELECT ev_class, snowflake_internal.as_written(pg_get_ruledef(oid))
                         || snowflake_internal.enabling(ev_class, ev_enabled, 'RULE', rulename)
        INTO host, statement FROM pg_rewrite WHERE oid = d.id;
    WHEN 'pg_trigger'::regclass THEN
        SELECT tgrelid, snowflake_internal.as_written(pg_get_triggerdef(oid))
                        || snowflake_internal.enabling(tgrelid, tgenabled, 'TRIGGER', tgname)
        INTO host, statement FROM pg_trigger WHERE oid = d.id;
    WHEN 'pg_policy'::regclass THEN
        SELECT polrelid, snowflake_internal.as_written(format(
            'CREATE POLICY %I ON %s AS %s FOR %s TO %s %s %s', polname, polrelid::regclass,
            CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
            CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE'
                        WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
            (SELECT string_agg(snowflake_internal.role_name(role), ', ') FROM unnest(polroles) AS role),
            'USING (' || pg_get_expr(polqual, polrelid) || ')',
            'WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')'))
        INTO host, statement FROM pg_policy WHERE oid = d.id;
    WHEN 'pg_attrdef'::regclass THEN
        SELECT adrelid, format('ALTER TABLE ONLY %s ALTER %I SET DEFAULT %s', adrelid::regclass, attname,
                               snowflake_internal.as_written(pg_get_expr(adbin, adrelid)))
        INTO host, statement FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        WHERE oid = d.id AND attgenerated = '';
    WHEN 'pg_publication_rel'::regclass THEN
        SELECT prrelid, pubowner, format(
            'ALTER PUBLICATION %I ADD TABLE ONLY %s %s %s', pubname, prrelid::regclass,
            (SELECT '(' || string_agg(quote_ident(attname), ', ') || ')'
             FROM snowflake_internal.columns_of(prrelid) WHERE attnum = ANY (prattrs)),
            'WHERE (' || snowflake_internal.as_written(pg_get_expr(prqual, prrelid)) || ')')
        INTO host, owner, statement
        FROM pg_publication_rel AS member JOIN pg_publication ON pg_publication.oid = prpubid WHERE member.oid = d.id;
    ELSE
        NULL;
    END CASE;
    owner := coalesce(owner, snowflake_internal.owner_of(host));
END $$;

-- A publication's owner need not own its tables, and its filters run no user's code.
CREATE FUNCTION snowflake_internal.creation(d snowflake_internal.dependent) RETURNS snowflake_internal.command
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE d.catalog WHEN 'pg_publication_rel'::regclass THEN snowflake_internal.command(statement)
                          ELSE snowflake_internal.remaking(d.catalog, d.id, statement, owner) END
           FROM snowflake_internal.recipe(d);
END $$;

-- The statement that drops a dependent that is rebuilt.
CREATE FUNCTION snowflake_internal.removal(d snowflake_internal.dependent) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce(
        (SELECT format('ALTER PUBLICATION %I DROP TABLE ONLY %s', pubname, prrelid::regclass)
         FROM pg_publication_rel AS member JOIN pg_publication ON pg_publication.oid = prpubid
         WHERE (d.catalog, d.id) = (member.tableoid, member.oid)),
        (SELECT format('ALTER TABLE ONLY %s ALTER %I DROP DEFAULT', adrelid::regclass, attname)
         FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
         WHERE (d.catalog, d.id) = (pg_attrdef.tableoid, oid)),
        (SELECT format('DROP %s %s', type, identity) FROM pg_identify_object(d.catalog, d.id, 0)));
END $$;

-- The PL/pgSQL functions that seem to take a type from these relations, by %ROWTYPE, %TYPE or an
-- array. A session that has run one keeps those types until the function is altered.
CREATE FUNCTION snowflake_internal.functions_typed_by(rels oid[]) RETURNS SETOF pg_catalog.pg_proc
LANGUAGE plpgsql STABLE ROWS 2 SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
DECLARE
    pattern CONSTANT text := format(
        '(?<![\w$])(%s)\s*(%%\s*rowtype|\[\s*\]|\.\w+\s*%%\s*type)',
        string_agg(snowflake_internal.regexp_quote(lower(replace(relname, '"', ''))), '|'))
        FROM pg_class WHERE oid = ANY (rels) AND NOT relispartition HAVING count(*) > 0;
BEGIN
    RETURN QUERY
    SELECT * FROM pg_proc AS function
    WHERE oid >= 16384 AND prolang = (SELECT oid FROM pg_language WHERE lanname = 'plpgsql') AND CASE
        WHEN NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (function.tableoid, function.oid, 'e'))
        THEN lower(replace(prosrc, '"', '')) ~ pattern END;
END $$;
