-- The materialized views on a table that is replaced.
--
-- Each gets its query again in place, and keeps its rows. It is not refreshed, since it may be kept
-- for what it held. If its columns change their types, a shadow with the same rows in the new types
-- is built beside it, and takes its place at the switch. Only the switch can tell those types, so it
-- gives way when it first misses a large shadow. REFRESH freezes the rows, so every snapshot sees them.

-- See src/pg/commands/handover.rs.
CREATE FUNCTION snowflake_internal.redefine_materialized_view(view regclass, query text) RETURNS void
AS 'MODULE_PATHNAME', 'redefine_materialized_view_wrapper' LANGUAGE c VOLATILE STRICT;

CREATE FUNCTION snowflake_internal.column_types(rel regclass) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT format_type(atttypid, atttypmod) FROM snowflake_internal.columns_of(rel));
END $$;

-- The statement that gives a materialized view a query that depends on no relation.
CREATE FUNCTION snowflake_internal.placeholder(view regclass) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format('SELECT snowflake_internal.redefine_materialized_view(%L, %L)', view,
                  concat('SELECT ', string_agg('NULL::' || type, ', ')))
           FROM unnest(snowflake_internal.column_types(view)) AS type;
END $$;

-- The name of a shadow that is up to date. Any REFRESH, also a concurrent one, rewrites the view's
-- row in pg_class.
CREATE FUNCTION snowflake_internal.shadow_name(m snowflake_internal.move, view regclass) RETURNS name
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format('%s_%s', snowflake_internal.counterpart(m, view::text), left(md5(concat(
               xmin, ARRAY(SELECT (name, body, snowflake_internal.index_settings(id, id))
                           FROM snowflake_internal.structures(view)),
               ARRAY(SELECT action FROM snowflake_internal.table_settings(view)))), 8))
           FROM pg_class WHERE oid = view;
END $$;

-- Drops the move's shadows whose names start so. They lie beside their views.
CREATE FUNCTION snowflake_internal.drop_shadows(m snowflake_internal.move, prefix text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.execute_with_path(format('DROP MATERIALIZED VIEW %s', oid::regclass), m.path)
    FROM pg_class
    WHERE relname > (prefix || '_')::name AND relname < (prefix || '_~')::name AND relkind = 'm'
      AND pg_has_role(relowner, 'USAGE');
END $$;

CREATE FUNCTION snowflake_internal.build_shadow(
    m snowflake_internal.move, view regclass, types text[], is_filled boolean)
RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    class CONSTANT pg_class := (SELECT pg_class FROM pg_class WHERE oid = view);
    name CONSTANT text := format('%s.%I', class.relnamespace::regnamespace, snowflake_internal.shadow_name(m, view));
BEGIN
    m.owner := class.relowner;
    PERFORM snowflake_internal.drop_shadows(m, snowflake_internal.counterpart(m, view::text));
    PERFORM snowflake_internal.as_owner(m, format(
        'CREATE MATERIALIZED VIEW %s %s AS SELECT %s FROM %s WITH NO DATA', name, snowflake_internal.placement(view),
        string_agg(format('%1$I::%2$s AS %1$I', attname, types[attnum]), ', '), view))
    FROM snowflake_internal.columns_of(view);
    PERFORM snowflake_internal.reset_privileges('pg_class', name::regclass, m.path);
    PERFORM snowflake_internal.copy_indexes(m, view, name::regclass, true);
    PERFORM snowflake_internal.copy_settings(m, view, name::regclass);
    PERFORM snowflake_internal.as_owner(m, format('REFRESH MATERIALIZED VIEW %1$s; ANALYZE %1$s', name))
    WHERE is_filled AND class.relispopulated;
    RETURN name;
END $$;

-- Gives a materialized view the types of the probe, a plain view with its query. A shadow that is
-- missing is built now, but is left empty if it would take long.
CREATE FUNCTION snowflake_internal.retype(m snowflake_internal.move, view regclass, probe regclass, shadow_name name)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    types CONSTANT text[] := snowflake_internal.column_types(probe);
    class CONSTANT pg_class := (SELECT pg_class FROM pg_class WHERE oid = view);
    shadow regclass;
    renames text[];
BEGIN
    m.owner := class.relowner;
    PERFORM snowflake_internal.as_owner(m, format('DROP VIEW %s', probe));
    IF types = snowflake_internal.column_types(view) THEN
        RETURN;
    END IF;
    SELECT oid INTO shadow FROM pg_class
    WHERE (relname, relnamespace, relkind, relowner) = (shadow_name, class.relnamespace, 'm', class.relowner)
      AND snowflake_internal.column_types(oid) = types;
    shadow := coalesce(shadow, snowflake_internal.build_shadow(m, view, types, snowflake_internal.is_small(view)));

    renames := ARRAY(
        SELECT format('ALTER %s %s RENAME TO %I', CASE ours.kind WHEN 'STATISTICS' THEN ours.kind ELSE 'INDEX' END,
                      (pg_identify_object(ours.catalog, ours.id, 0)).identity, theirs.name)
        FROM snowflake_internal.structures(view) AS theirs JOIN snowflake_internal.structures(shadow) AS ours
          ON ours.name = snowflake_internal.counterpart(
              m, (pg_identify_object(theirs.catalog, theirs.id, 0)).identity));
    PERFORM snowflake_internal.as_owner(m, snowflake_internal.placeholder(shadow));
    PERFORM snowflake_internal.as_owner(
        m, format('DROP MATERIALIZED VIEW %s; ALTER MATERIALIZED VIEW %s RENAME TO %I', view, shadow, class.relname));
    PERFORM snowflake_internal.execute_with_path(rename, m.path) FROM unnest(renames) AS rename;
END $$;

-- The commands that come before a rebuilt materialized view gets its query again.
CREATE FUNCTION snowflake_internal.retyping(m snowflake_internal.move, view regclass)
RETURNS SETOF snowflake_internal.command
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    probe CONSTANT text := format('%s.%I', relnamespace::regnamespace, m.name || '_probe')
        FROM pg_class WHERE oid = view;
    c snowflake_internal.command := snowflake_internal.remaking(
        'pg_class', view, NULL, snowflake_internal.owner_of(view));
BEGIN
    c.type := NULL;
    c.statement := format('CREATE VIEW %s AS %s', probe, pg_get_viewdef(view));
    RETURN NEXT c;
    m.shape := NULL;
    m.given := NULL;
    RETURN NEXT snowflake_internal.command(format(
        'SELECT snowflake_internal.retype(%L, %L, %L, %L)', m, view, probe, snowflake_internal.shadow_name(m, view)));
END $$;
