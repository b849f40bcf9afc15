-- The log of a move, and the triggers that fill it.

-- The log has a row for each change to a key, with the transaction that made it. The index
-- on that lets us skip what has been replayed. A serial number would disturb lastval().
-- COALESCE strips a column of its domain, whose constraints a writer must not meet twice.
CREATE FUNCTION snowflake_internal.create_log(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    log CONSTANT text := snowflake_internal.move_object(m, '_log');
BEGIN
    PERFORM snowflake_internal.as_owner(m, format(
        'CREATE TABLE %1$s AS SELECT %2$s FROM %3$s WITH NO DATA;
         ALTER TABLE %1$s ADD writer xid8 DEFAULT pg_catalog.pg_current_xact_id(), REPLICA IDENTITY FULL;
         CREATE INDEX ON %1$s (writer)',
        log, snowflake_internal.listed(m.key, 'COALESCE(%1$I, NULL) AS key_%2$s'), m.target));
END $$;

-- A move of version 1 has one guard.
CREATE FUNCTION snowflake_internal.guards(m snowflake_internal.move) RETURNS oid[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT guard::oid FROM unnest('{_source_guard,_target_guard,_guard}'::text[]) AS suffix,
                                        to_regclass(snowflake_internal.move_object(m, suffix)) AS guard
                                            WHERE guard IS NOT NULL);
END $$;

-- The guards are views of the source and the target, through which the mirror works. They lend no
-- rights. They depend on every column, so PostgreSQL refuses to drop one or to change its type. The
-- first also depends on the log, the state and each orphan. The target could not follow the dropping of
-- one of those.
CREATE FUNCTION snowflake_internal.create_guards(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.as_owner(m, format(
        'CREATE VIEW %s WITH (security_invoker) AS SELECT * FROM %s WHERE ARRAY[%s] IS NOT NULL;
         CREATE VIEW %s WITH (security_invoker) AS SELECT *%s FROM %s',
        snowflake_internal.move_object(m, '_source_guard'), m.source,
        string_agg(format('%L::regclass', rel::regclass), ', '),
        snowflake_internal.move_object(m, '_target_guard'),
        CASE WHEN m.key = '{}' THEN ', tableoid AS snowflake_move_table, ctid AS snowflake_move_row' END, m.target))
    FROM unnest(ARRAY[m.state, snowflake_internal.move_object(m, '_log')::regclass]::oid[]
                || snowflake_internal.orphans(m.source, m.kind, snowflake_internal.twinned_tables(m))) AS rel;
    PERFORM snowflake_internal.reset_privileges('pg_class', guard, m.path)
    FROM unnest(snowflake_internal.guards(m)) AS guard;
END $$;

CREATE FUNCTION snowflake_internal.drop_guards(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.as_owner(m, format('DROP VIEW %s', guard::regclass))
    FROM unnest(snowflake_internal.guards(m)) AS guard;
END $$;

-- A partition gets the row trigger from its parent, but needs its own against TRUNCATE.
CREATE FUNCTION snowflake_internal.guard_against_truncation(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.as_owner(m, string_agg(format(
        'CREATE TRIGGER snowflake_move_truncate BEFORE TRUNCATE ON %1$s EXECUTE FUNCTION %2$s();
         ALTER TABLE ONLY %1$s ENABLE ALWAYS TRIGGER snowflake_move_truncate',
        oid::regclass, snowflake_internal.move_object(m, '')), '; '))
    FROM snowflake_internal.members(m.source) AS member
    WHERE relkind = 'r' AND NOT EXISTS (
        SELECT FROM pg_trigger WHERE (tgrelid, tgname) = (member.oid, 'snowflake_move_truncate'));
END $$;

-- A function with an SQL-standard body knows a table by its OID. A call of one that has waited behind
-- the switch would write to the old table, so that table refuses all writers but the move. Only the
-- move turns row_security off.
CREATE FUNCTION snowflake_internal.refuse_late_writers(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.as_owner(m, format(
        $query$CREATE TRIGGER snowflake_move_late BEFORE INSERT OR UPDATE OR DELETE ON %1$s
               FOR EACH STATEMENT WHEN (pg_catalog.current_setting('row_security')::boolean) EXECUTE FUNCTION %2$s();
               ALTER TABLE ONLY %1$s ENABLE ALWAYS TRIGGER snowflake_move_late$query$,
               rel, snowflake_internal.move_object(m, '')))
    FROM snowflake_internal.move_pairs(m)
    WHERE kinship = 'twin' AND EXISTS (
        SELECT FROM pg_depend
        WHERE (refclassid, refobjid, classid) = ('pg_class'::regclass, model, 'pg_proc'::regclass));
END $$;

-- Makes the guards, the functions and the triggers, and seals the move's tables. The triggers on the
-- source fire always, for the sake of logical replication.
CREATE FUNCTION snowflake_internal.start_following(m snowflake_internal.move, mirrors boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.seal(m);
    PERFORM snowflake_internal.create_guards(m);
    PERFORM snowflake_internal.as_owner(m, snowflake_internal.trigger_function(m, mirrors));
    IF m.key <> '{}' THEN
        PERFORM snowflake_internal.as_owner(m, snowflake_internal.retry_function(m));
        PERFORM snowflake_internal.as_owner(m, format(
            'CREATE CONSTRAINT TRIGGER retry AFTER INSERT ON %s INITIALLY DEFERRED
             FOR EACH ROW WHEN (NEW.key_1 IS NOT DISTINCT FROM NULL) EXECUTE FUNCTION %s()',
            snowflake_internal.move_object(m, '_log'), snowflake_internal.move_object(m, '_retry')));
    END IF;
    PERFORM snowflake_internal.reset_privileges('pg_proc', oid, m.path) FROM pg_proc
    WHERE proname IN (m.name, m.name || '_retry') AND pronamespace = m.schema;
    PERFORM snowflake_internal.as_owner(m, format(
        'CREATE TRIGGER snowflake_move AFTER INSERT OR UPDATE OR DELETE ON %1$s
         FOR EACH ROW EXECUTE FUNCTION %2$s();
         ALTER TABLE %1$s ENABLE ALWAYS TRIGGER snowflake_move', m.source, snowflake_internal.move_object(m, '')));
    PERFORM snowflake_internal.guard_against_truncation(m);
END $$;

CREATE FUNCTION snowflake_internal.move_triggers(m snowflake_internal.move)
RETURNS SETOF pg_catalog.pg_trigger
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM pg_trigger WHERE oid = ANY (ARRAY(
        SELECT objid FROM pg_proc JOIN pg_depend ON (refclassid, refobjid) = (pg_proc.tableoid, oid)
        WHERE proname IN (m.name, m.name || '_retry') AND pronamespace = m.schema
          AND classid = 'pg_trigger'::regclass));
END $$;

CREATE FUNCTION snowflake_internal.stop_following(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.as_owner(
        m, string_agg(format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass), '; '))
    FROM snowflake_internal.move_triggers(m) WHERE tgparentid = 0;
    PERFORM snowflake_internal.drop_guards(m);
END $$;

-- Drops the triggers, their functions, the guards and the log, or what is left of them.
CREATE FUNCTION snowflake_internal.drop_log(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.stop_following(m);
    PERFORM snowflake_internal.as_owner(m, format(
        'SET LOCAL client_min_messages = warning; DROP FUNCTION IF EXISTS %s(), %s(); DROP TABLE IF EXISTS %s',
        snowflake_internal.move_object(m, ''), snowflake_internal.move_object(m, '_retry'),
        snowflake_internal.move_object(m, '_log')));
END $$;

-- For each table, something that changes whenever a write may have bypassed the triggers, even if
-- all looks as before: when one is disabled or dropped, a key column is renamed, or the table is truncated.
CREATE FUNCTION snowflake_internal.trigger_history(m snowflake_internal.move) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN jsonb_object_agg(oid, ARRAY(
        SELECT relfilenode::text
        UNION ALL
        SELECT xmin::text FROM pg_trigger WHERE (tgrelid, tgname) = (member.oid, 'snowflake_move')
        UNION ALL
        SELECT xmin::text FROM pg_attribute WHERE attrelid = member.oid AND attname = ANY (m.key)
        ORDER BY 1))
    FROM unnest(ARRAY[m.source, m.target]) AS root, snowflake_internal.members(root) AS member;
END $$;
