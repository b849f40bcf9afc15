-- The views on a table that is moved.
--
-- A view refers to a table by its OID, so after the tables have swapped names it must be
-- defined again from its text. That is done in place, which keeps all that hangs on the
-- view. But a view's columns can't change their types. So one that reads a column whose
-- type changes is rebuilt: dropped and created again, and so are the views on it.

-- A view is deeper than each view that it reads.
CREATE FUNCTION snowflake_internal.move_views(m snowflake_internal.move)
RETURNS TABLE (view regclass, depth integer, is_rebuilt boolean)
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    guard CONSTANT oid := to_regclass(snowflake_internal.move_object(m, '_guard'));
    retyped CONSTANT name[] := ARRAY(
        SELECT attname FROM snowflake_internal.columns_of(m.source) AS a
        JOIN snowflake_internal.columns_of(m.target) AS b USING (attname)
        WHERE (a.atttypid, a.atttypmod) <> (b.atttypid, b.atttypmod));
BEGIN
    -- Views can be made to read each other in a circle, hence the limit.
    RETURN QUERY
    WITH RECURSIVE readers (rel, level, rebuilt) AS (
        SELECT oid, 0, true FROM snowflake_internal.members(m.source)
        UNION
        SELECT reader.* FROM readers, LATERAL (
            SELECT ev_class, level + 1, level > 0 OR EXISTS (
                SELECT FROM pg_attribute
                WHERE (attrelid, attnum) = (rel, refobjsubid) AND attname = ANY (retyped))
            FROM pg_depend JOIN pg_rewrite ON pg_rewrite.oid = objid
            WHERE (refclassid, refobjid, classid) = ('pg_class'::regclass, rel, 'pg_rewrite'::regclass)
              AND rulename = '_RETURN' AND ev_class <> rel AND ev_class IS DISTINCT FROM guard
              AND (SELECT (relkind, relpersistence) = ('v', 'p') FROM pg_class WHERE oid = ev_class)
            OFFSET 0) AS reader
        WHERE rebuilt AND level < 1000
    )
    SELECT rel::regclass, max(level), bool_or(rebuilt) FROM readers WHERE level > 0
    GROUP BY rel ORDER BY 2, 1;
END $$;

CREATE FUNCTION snowflake_internal.view_statements(view regclass, is_rebuilt boolean, path text)
RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name CONSTANT text := snowflake_internal.qualified_name(view);
BEGIN
    RETURN QUERY
    SELECT snowflake_internal.by_owner(view, format(
        'CREATE OR REPLACE VIEW %s %s AS %s', name, 'WITH ' || snowflake_internal.option_list(reloptions),
        snowflake_internal.definition('pg_get_viewdef', view, path)))
    FROM pg_class WHERE oid = view;
    IF is_rebuilt THEN
        RETURN QUERY
        SELECT snowflake_internal.by_owner(view, format(
            'ALTER VIEW %s ALTER %I SET DEFAULT %s', name, attname, snowflake_internal.column_default(col, path)))
        FROM snowflake_internal.columns_of(view) AS col WHERE atthasdef;
        RETURN QUERY SELECT creation FROM snowflake_internal.attachments(view, path);
    END IF;
END $$;
