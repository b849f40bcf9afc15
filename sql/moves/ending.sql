-- Taking away what a move has made. The caller holds the locks.

-- The move's own relations that are dropped or altered in the end: the guards, the log and any shadows.
CREATE FUNCTION snowflake_internal.companions(m snowflake_internal.move) RETURNS oid[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT oid FROM pg_class
                 WHERE relname > (m.name || '_')::name AND relname < (m.name || '_~')::name
                   AND (relkind = 'm' OR relnamespace = m.schema AND (relkind = 'v' OR relname = m.name || '_log')))
$$;

-- Drops the old table, which after the switch is the move's target, and the log.
CREATE FUNCTION snowflake_internal.drop_old_table(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    gone CONSTANT name := (SELECT relname FROM pg_class WHERE oid = m.target);
BEGIN
    PERFORM snowflake_internal.drop_log(m);
    PERFORM snowflake_internal.drop_structure(m, m.source, s)
    FROM snowflake_internal.structures(m.source) AS s WHERE name = m.name || '_key';
    IF gone IS NOT NULL THEN
        PERFORM snowflake_internal.as_owner(m, format('DROP TABLE %s', m.target));
        PERFORM snowflake_internal.rename_after(m, snowflake_internal.lineage(m.source), gone, relname)
        FROM pg_class WHERE oid = m.source;
    END IF;
END $$;

-- Drops the log, and the target if we made it. If the source is gone, the target may hold the only
-- copy of its rows, and is left alone. A move that is lost knows its own target only by the name.
CREATE FUNCTION snowflake_internal.abandon_target(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.drop_log(m);
    m.target := coalesce(m.target, to_regclass(snowflake_internal.move_object(m, '_new')));
    IF (SELECT count(*) FROM pg_class WHERE oid IN (m.source, m.target) AND relowner = m.owner) < 2 THEN
        RETURN;
    ELSIF m.kind = 'move' THEN
        PERFORM snowflake_internal.give_back(m);
    ELSE
        PERFORM snowflake_internal.as_owner(m, format('DROP TABLE %s', m.target));
    END IF;
END $$;

-- The last of a move. Its schema stays if something is left in it.
CREATE FUNCTION snowflake_internal.drop_state(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.drop_shadows(m, m.name);
    PERFORM snowflake_internal.as_owner(m, format('DROP TABLE %s', m.state));
    BEGIN
        PERFORM snowflake_internal.as_owner(m, format('DROP SCHEMA %s', m.schema))
        FROM pg_namespace WHERE (oid, nspname) = (m.schema, m.name);
    EXCEPTION WHEN dependent_objects_still_exist THEN
        RAISE WARNING 'schema % is kept, because it is not empty', m.schema;
    END;
END $$;
