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
    PERFORM snowflake_internal.reset_privileges(log, m.path);

    -- The log and the state hold keys, which a role that may read all tables would see.
    PERFORM snowflake_internal.as_owner(m, format(
        'ALTER TABLE %s ENABLE ROW LEVEL SECURITY; ALTER TABLE %s ENABLE ROW LEVEL SECURITY', log, m.state))
    WHERE EXISTS (SELECT FROM pg_class WHERE oid = ANY (snowflake_internal.lineage(m.source)) AND relrowsecurity);
END $$;

-- The guard is a view of no rows that depends on every table and column of the move, so
-- that PostgreSQL refuses to drop one or to change its type.
CREATE FUNCTION snowflake_internal.create_guard(m snowflake_internal.move) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT snowflake_internal.as_owner(m, format(
        'CREATE VIEW %s AS SELECT FROM (TABLE %s) AS a, (TABLE %s) AS b, (TABLE %s) AS c
         WHERE ARRAY[%s] IS NULL',
        snowflake_internal.move_object(m, '_guard'), m.source, m.target,
        snowflake_internal.move_object(m, '_log'), string_agg(format('%L::regclass', oid::regclass), ', ')))
    FROM unnest(ARRAY[m.source, m.target, m.state]) AS root, snowflake_internal.members(root)
$$;

-- The trigger's code for mirroring a change. It returns unless the change must be logged.
--
-- It reads the row from the source again, and not from NEW, because a trigger of the user's
-- may have changed it since, and had that change mirrored first. The writer has locked both
-- keys in the source, so no one else changes them meanwhile.
--
-- A snapshot that is older than our copy of a row can't see that copy, and so can't delete
-- it. Inserting the row again then fails, but if the row is gone, we can only log its key.
--
-- Nothing in the target may fail the writer, so its constraints are checked here and not at
-- commit. A serialization failure is passed on all the same, since PostgreSQL may have found
-- a real anomaly through the target.
--
-- A transaction that has found the target locked only logs from then on, or else it would
-- wait again for each row. It remembers that in a setting named after the move.
CREATE FUNCTION snowflake_internal.mirror_code(m snowflake_internal.move, has_old text, has_new text)
RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format($code$
    IF pg_catalog.current_setting(%8$L, true) OPERATOR(pg_catalog.=) 'on' IS NOT TRUE THEN
        DECLARE
            has_old CONSTANT boolean := %9$s;
            has_new CONSTANT boolean := %10$s;
            was_found boolean := true;
        BEGIN
            %7$s
            IF has_old THEN
                DELETE FROM %1$s AS t WHERE %3$s;
                was_found := FOUND;
            END IF;
            IF has_new THEN
                DELETE FROM %1$s AS t WHERE %4$s;
                %2$s WHERE %6$s;
            END IF;
            IF has_old THEN
                %2$s WHERE %5$s;
            END IF;
            IF was_found OR FOUND
               OR pg_catalog.current_setting('transaction_isolation') OPERATOR(pg_catalog.=) 'read committed' THEN
                RETURN NULL;
            END IF;
        EXCEPTION
            WHEN serialization_failure THEN RAISE;
            WHEN lock_not_available THEN PERFORM pg_catalog.set_config(%8$L, 'on', true);
            WHEN OTHERS THEN NULL;
        END;
    END IF;
    SET LOCAL lock_timeout = 0;$code$,
        m.target, snowflake_internal.insertion(m),
        snowflake_internal.compare_keys(m, 't.%1$I', '=', 'old_%2$s'),
        snowflake_internal.compare_keys(m, 't.%1$I', '=', 'new_%2$s'),
        snowflake_internal.compare_keys(m, 's.%1$I', '=', 'old_%2$s'),
        snowflake_internal.compare_keys(m, 's.%1$I', '=', 'new_%2$s'),
        (SELECT 'SET CONSTRAINTS ' || string_agg(format('%s.%I', connamespace::regnamespace, conname), ', ')
                || ' IMMEDIATE;'
         FROM snowflake_internal.members(m.target) AS member JOIN pg_constraint ON conrelid = member.oid
         WHERE condeferrable AND contype IN ('p', 'u', 'x') AND conparentid = 0),
        m.name || '.is_locked', has_old, has_new);
END $$;

-- The statement that makes the trigger function log, or mirror.
--
-- It is SECURITY DEFINER, so a writer needs no rights on the log or the target, and the
-- target's expressions run as its owner. Rather than wait long for a lock in the target, it
-- logs the key. If the schema or a column of the key is renamed, writers go on unrecorded;
-- the move then refuses to go on, or finds the difference. A move that is starting replaces no
-- function, since one that another role has made under that name would stay that role's.
--
-- PL/pgSQL sets each expression up again in every transaction, so the common path has few, and
-- none that needs a snapshot.
CREATE FUNCTION snowflake_internal.trigger_function(m snowflake_internal.move, mirrors boolean)
RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    log CONSTANT text := snowflake_internal.move_object(m, '_log');
    has_old CONSTANT text := 'old_1 IS DISTINCT FROM NULL';
    has_new CONSTANT text := format('new_1 IS DISTINCT FROM NULL AND (%s) IS NOT TRUE',
                                    snowflake_internal.compare_keys(m, 'old_%2$s', '=', 'new_%2$s'));
    code CONSTANT text := format($code$
#variable_conflict use_variable
DECLARE
    %s
BEGIN
    IF TG_LEVEL OPERATOR(pg_catalog.=) 'STATEMENT' OR TG_TABLE_SCHEMA OPERATOR(pg_catalog.<>) %L THEN
        IF TG_LEVEL OPERATOR(pg_catalog.=) 'STATEMENT' THEN
            RAISE object_in_use USING
                MESSAGE = pg_catalog.format('cannot truncate %%s during a move', TG_RELID::regclass),
                HINT = 'Use DELETE, or end the move with snowflake_move_undo() or snowflake_move_finish().';
        ELSIF pg_catalog.to_regclass(%L) IS NULL THEN
            RETURN NULL;
        END IF;
    END IF;
    BEGIN
        %s
    EXCEPTION WHEN undefined_column THEN
        RETURN NULL;
    END;%s
    IF %6$s THEN
        INSERT INTO %3$s VALUES (%7$s);
    END IF;
    IF %8$s THEN
        INSERT INTO %3$s VALUES (%9$s);
    END IF;
    RETURN NULL;
END$code$,
        (SELECT string_agg(format('old_%1$s %2$s; new_%1$s %2$s;', attnum, format_type(atttypid, -1)), ' ')
         FROM snowflake_internal.columns_of(log::regclass) WHERE attname <> 'writer'),
        (SELECT nspname FROM pg_namespace WHERE oid = m.schema), log,
        -- PL/pgSQL reserves words that quote_ident() leaves bare, such as "begin".
        (SELECT string_agg(format('old_%1$s := OLD."%2$s"; new_%1$s := NEW."%2$s";',
                                  number, replace(name, '"', '""')), ' ')
         FROM unnest(m.key) WITH ORDINALITY AS names (name, number)),
        CASE WHEN mirrors THEN snowflake_internal.mirror_code(m, has_old, has_new) END,
        has_old, snowflake_internal.listed(m.key, 'old_%2$s'),
        has_new, snowflake_internal.listed(m.key, 'new_%2$s'));
BEGIN
    RETURN format(
        'CREATE %s FUNCTION %s() RETURNS trigger
         LANGUAGE plpgsql SECURITY DEFINER SET search_path = %s %s AS %L',
        CASE WHEN m.phase IS NOT NULL THEN 'OR REPLACE' END, snowflake_internal.move_object(m, ''), m.path,
        CASE WHEN mirrors THEN 'SET row_security = off SET lock_timeout = 50' END, code);
END $$;

-- Puts the triggers on the source. A partition gets the row trigger from its parent, but
-- needs its own against TRUNCATE. They fire always, for the sake of logical replication.
CREATE FUNCTION snowflake_internal.create_triggers(m snowflake_internal.move, mirrors boolean)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    function CONSTANT text := snowflake_internal.move_object(m, '') || '()';
BEGIN
    PERFORM snowflake_internal.as_owner(m, snowflake_internal.trigger_function(m, mirrors));
    PERFORM snowflake_internal.as_owner(m, format(
        'REVOKE ALL ON FUNCTION %s FROM %s', function, snowflake_internal.role_name(grantee)))
    FROM pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner)))
    WHERE oid = function::regprocedure AND grantee <> proowner;

    PERFORM snowflake_internal.as_owner(m, format(
        'CREATE TRIGGER snowflake_move AFTER INSERT OR UPDATE OR DELETE ON %1$s
         FOR EACH ROW EXECUTE FUNCTION %2$s;
         ALTER TABLE %1$s ENABLE ALWAYS TRIGGER snowflake_move', m.source, function));
    PERFORM snowflake_internal.as_owner(m, string_agg(format(
        'CREATE TRIGGER snowflake_move_truncate BEFORE TRUNCATE ON %1$s EXECUTE FUNCTION %2$s;
         ALTER TABLE ONLY %1$s ENABLE ALWAYS TRIGGER snowflake_move_truncate', oid::regclass, function), '; '))
    FROM snowflake_internal.members(m.source) WHERE relkind = 'r';
END $$;

CREATE FUNCTION snowflake_internal.move_triggers(m snowflake_internal.move)
RETURNS SETOF pg_catalog.pg_trigger
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM pg_trigger WHERE oid = ANY (ARRAY(
        SELECT objid FROM pg_depend
        WHERE (refclassid, refobjid, classid) = ('pg_proc'::regclass,
            to_regprocedure(snowflake_internal.move_object(m, '') || '()'), 'pg_trigger'::regclass)));
END $$;

CREATE FUNCTION snowflake_internal.drop_triggers(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.as_owner(
        m, string_agg(format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass), '; '))
    FROM snowflake_internal.move_triggers(m) WHERE tgparentid = 0;
END $$;

-- Drops the triggers, their function, the guard and the log, or what is left of them.
CREATE FUNCTION snowflake_internal.drop_log(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.drop_triggers(m);
    PERFORM snowflake_internal.as_owner(m, format(
        'DROP FUNCTION IF EXISTS %s(); DROP VIEW IF EXISTS %s; DROP TABLE IF EXISTS %s',
        snowflake_internal.move_object(m, ''), snowflake_internal.move_object(m, '_guard'),
        snowflake_internal.move_object(m, '_log')));
END $$;

-- Changes whenever a write may have bypassed the triggers, even if all looks as before:
-- when one is disabled or dropped, a key column or the schema is renamed, or a table is truncated.
CREATE FUNCTION snowflake_internal.trigger_history(m snowflake_internal.move) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN string_agg(version, ' ' ORDER BY version)
    FROM unnest(ARRAY[m.source, m.target]) AS root, snowflake_internal.members(root) AS member, LATERAL (
        SELECT relfilenode::text
        UNION ALL
        SELECT xmin::text FROM pg_namespace WHERE oid = m.schema
        UNION ALL
        SELECT xmin::text FROM pg_trigger WHERE (tgrelid, tgname) = (member.oid, 'snowflake_move')
        UNION ALL
        SELECT xmin::text FROM pg_attribute WHERE attrelid = member.oid AND attname = ANY (m.key)
    ) AS versions (version);
END $$;
