-- The functions that the triggers of a move run.
--
-- They are SECURITY DEFINER, so a writer needs no rights on the log or the target, and the target's
-- expressions run as its owner. They reach the two tables only through the guards, which are views.
-- So they write to no other table, whatever is renamed.
--
-- The mirror reads the row from the source again, and not from NEW, because a trigger of the user's
-- may have changed it since, and had that change mirrored first. The writer has locked its keys in
-- the source, so no one else changes them meanwhile. It repeats an UPDATE as an UPDATE: a statement
-- that has waited across the switch may have to follow the row to its latest version.
--
-- Nothing in the target may fail the writer, so its constraints are checked at once, and any error
-- only leads to the log. A serialization failure is passed on all the same, since PostgreSQL may have
-- found a real anomaly through the target.

-- The statements that give the target the source's rows for some keys. Rows may swap their values
-- within one of them, and none meets a row that is about to go. The first fails if a key has two
-- rows, as it can after a switch to a table with another primary key.
CREATE FUNCTION snowflake_internal.resync_code(m snowflake_internal.move, keys text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format($code$
        PERFORM (SELECT 1 FROM %2$s AS s WHERE %5$s) FROM %3$s;
        DELETE FROM %1$s AS t USING %3$s WHERE %4$s AND NOT EXISTS (SELECT FROM %2$s AS s WHERE %5$s);
        UPDATE %1$s AS t SET (%6$s) = ROW(%7$s) FROM %3$s JOIN %2$s AS s ON %5$s WHERE %4$s;
        %8$s WHERE EXISTS (SELECT FROM %3$s WHERE %5$s) AND NOT EXISTS (SELECT FROM %1$s AS t WHERE %9$s);$code$,
        target, source, format('(%s) AS l (%s)', keys, snowflake_internal.listed(m.key, 'key_%2$s')),
        snowflake_internal.same_key(m, 't.%1$I', 'l.key_%2$s'), snowflake_internal.same_key(m, 's.%1$I', 'l.key_%2$s'),
        columns, sources, snowflake_internal.insertion(m, source, target),
        snowflake_internal.same_key(m, 't.%1$I', 's.%1$I'))
    FROM snowflake_internal.move_object(m, '_source_guard') AS source,
         snowflake_internal.move_object(m, '_target_guard') AS target,
         snowflake_internal.written(m, 's');
END $$;

-- The condition that those statements have left no other row with a key in the target. A snapshot
-- that is older than our copy of a row can't see that copy. Inserting the row again then fails if the
-- target's key is unique, but if the row is gone, its key has to stay in the log.
CREATE FUNCTION snowflake_internal.resync_is_sure(m snowflake_internal.move, key text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format(
        $code$(pg_catalog.current_setting('transaction_isolation') OPERATOR(pg_catalog.=) 'read committed'
               OR %L AND EXISTS (SELECT FROM %s AS s WHERE %s))$code$,
        NOT EXISTS (SELECT FROM snowflake_internal.structures(m.target) WHERE name = m.name || '_key'),
        snowflake_internal.move_object(m, '_source_guard'), snowflake_internal.same_key(m, 's.%1$I', key));
END $$;

CREATE FUNCTION snowflake_internal.immediate_constraints(m snowflake_internal.move) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN 'SET CONSTRAINTS ' || string_agg(format('%s.%I', connamespace::regnamespace, conname), ', ') || ' IMMEDIATE;'
           FROM snowflake_internal.members(m.target) AS member JOIN pg_constraint ON conrelid = member.oid
           WHERE condeferrable AND contype IN ('p', 'u', 'x') AND conparentid = 0;
END $$;

-- The trigger's code for mirroring a change. It returns unless the change must be logged. The
-- usual change takes one statement.
CREATE FUNCTION snowflake_internal.mirror_code(m snowflake_internal.move, is_same_key text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format($code$
        IF TG_OP OPERATOR(pg_catalog.=) 'INSERT' THEN
            %3$s WHERE %6$s AND NOT EXISTS (SELECT FROM %1$s AS t WHERE %7$s);
            IF FOUND THEN
                RETURN NULL;
            END IF;
        ELSIF TG_OP OPERATOR(pg_catalog.=) 'UPDATE' THEN
            UPDATE %1$s AS t SET (%4$s) = ROW(%5$s) FROM %2$s AS s WHERE %8$s AND %6$s;
            IF FOUND AND %10$s THEN
                RETURN NULL;
            END IF;
        ELSE
            DELETE FROM %1$s AS t WHERE %8$s AND NOT EXISTS (SELECT FROM %2$s AS s WHERE %9$s);
            IF FOUND THEN
                RETURN NULL;
            END IF;
        END IF;
        DECLARE
            is_sure CONSTANT boolean := FOUND OR old_1 IS NOT DISTINCT FROM NULL;
        BEGIN%11$s
            IF is_sure OR %12$s THEN
                RETURN NULL;
            END IF;
        END;$code$,
        target, source, snowflake_internal.insertion(m, source, target), columns, sources,
        snowflake_internal.same_key(m, 's.%1$I', 'new_%2$s'), snowflake_internal.same_key(m, 't.%1$I', 'new_%2$s'),
        snowflake_internal.same_key(m, 't.%1$I', 'old_%2$s'),
        snowflake_internal.same_key(m, 's.%1$I', 'old_%2$s'), is_same_key,
        snowflake_internal.resync_code(m, format('VALUES (%s), (%s)', snowflake_internal.listed(m.key, 'old_%2$s'),
                                                 snowflake_internal.listed(m.key, 'new_%2$s'))),
        snowflake_internal.resync_is_sure(m, 'old_%2$s'))
    FROM snowflake_internal.move_object(m, '_source_guard') AS source,
         snowflake_internal.move_object(m, '_target_guard') AS target,
         snowflake_internal.written(m, 's');
END $$;

CREATE FUNCTION snowflake_internal.function_statement(
    m snowflake_internal.move, suffix text, settings text, variables text, code text)
RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format(
        'CREATE OR REPLACE FUNCTION %s() RETURNS trigger
         LANGUAGE plpgsql SECURITY DEFINER SET search_path = %s %s AS %L',
        snowflake_internal.move_object(m, suffix), m.path, settings,
        format(E'#variable_conflict use_variable\nDECLARE %s\nBEGIN %s%s\n    RETURN NULL;\nEND', variables,
               CASE WHEN snowflake_internal.is_forced(m.source) OR snowflake_internal.is_forced(m.target)
                    THEN 'PERFORM snowflake_internal.see_own_rows(TG_RELID);' END, code));
END $$;

-- The statement that makes the trigger function log, or mirror.
--
-- If a column of the key is renamed, writers go on unrecorded; the move then refuses to go on, or
-- finds the difference. Logging names no type or operator of a user's, which might be renamed too.
--
-- Rather than wait long for a lock in the target, it logs the key, and so does the rest of that
-- transaction. After any other failure it adds an entry without a key, which calls for a retry at
-- commit. It remembers both in settings that are named after the move.
--
-- A subscription can't be refused a TRUNCATE, so that logs every key. A partition that we don't know
-- yet could be truncated or dropped without a trace, so its changes are logged as well as mirrored.
--
-- PL/pgSQL sets each expression up again in every transaction, so the common path has few.
CREATE FUNCTION snowflake_internal.trigger_function(m snowflake_internal.move, mirrors boolean) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    log CONSTANT text := snowflake_internal.move_object(m, '_log');
    old_key CONSTANT text := snowflake_internal.listed(m.key, 'old_%2$s');
    new_key CONSTANT text := snowflake_internal.listed(m.key, 'new_%2$s');
    is_same_key CONSTANT text := format('pg_catalog.record_image_eq(ROW(%s), ROW(%s))', old_key, new_key);
    variables text;
    assignments text;
    attempt text;
    logging text := format('INSERT INTO %s DEFAULT VALUES;', log);
BEGIN
    SELECT string_agg(format('old_%1$s %2$s; new_%1$s %2$s;', attnum, CASE
               WHEN atttypid < 16384 THEN format_type(atttypid, -1) ELSE format('%s.%I%%TYPE', log, attname) END), ' '),
           string_agg(format(
               'old_%1$s := OLD."%2$s"; new_%1$s := NEW."%2$s";', attnum, replace(m.key[attnum], '"', '""')), ' ')
    INTO variables, assignments FROM snowflake_internal.columns_of(log::regclass) WHERE attname <> 'writer';

    IF m.key <> '{}' THEN
        logging := format($code$
    IF old_1 IS DISTINCT FROM NULL THEN
        INSERT INTO %1$s VALUES (%2$s);
    END IF;
    IF new_1 IS DISTINCT FROM NULL AND NOT %4$s THEN
        INSERT INTO %1$s VALUES (%3$s);
    END IF;$code$, log, old_key, new_key, is_same_key);
    END IF;
    IF mirrors AND (SELECT relkind = 'p' FROM pg_class WHERE oid = m.source) THEN
        attempt := format($code$
        IF TG_RELID OPERATOR(pg_catalog.<>) ALL (%L::oid[]) THEN%s
        END IF;$code$, ARRAY(SELECT rel::oid FROM snowflake_internal.table_tree(m.source) AS rel
                             WHERE rel::text NOT IN (
                                 SELECT name FROM snowflake_internal.changed_partitions(m) WHERE is_new)), logging);
    END IF;
    IF mirrors THEN
        attempt := concat(attempt) || format($code$
        IF pg_catalog.current_setting(%1$L, true) OPERATOR(pg_catalog.=) 'on' IS NOT TRUE THEN
        %2$s%3$s
        END IF;$code$, m.name || '.is_locked', snowflake_internal.immediate_constraints(m),
            CASE WHEN m.key = '{}' THEN snowflake_internal.keyless_mirror(m)
                 ELSE snowflake_internal.mirror_code(m, is_same_key) END);
        logging := 'SET LOCAL lock_timeout = 0;' || logging;
    END IF;
    IF mirrors AND m.key <> '{}' THEN
        logging := logging || format($code$
    IF pg_catalog.current_setting(%1$L, true) OPERATOR(pg_catalog.=) 'on' IS NOT TRUE THEN
        BEGIN
            SET CONSTRAINTS %2$s.retry DEFERRED;
            INSERT INTO %3$s DEFAULT VALUES;
            PERFORM pg_catalog.set_config(%1$L, 'on', true);
        EXCEPTION WHEN insufficient_privilege THEN
            NULL;   -- a security-restricted operation can defer nothing
        END;
    END IF;$code$, m.name || '.will_retry', m.schema, log);
    END IF;

    RETURN snowflake_internal.function_statement(
        m, '', CASE WHEN mirrors THEN 'SET row_security = off SET lock_timeout = 50' END, variables, format($code$
    IF TG_LEVEL OPERATOR(pg_catalog.=) 'STATEMENT' THEN
        IF TG_OP OPERATOR(pg_catalog.<>) 'TRUNCATE' THEN
            RAISE serialization_failure USING
                MESSAGE = pg_catalog.format('table %%s has been replaced by a move', TG_RELID::regclass),
                HINT = 'Try the transaction again. To mend a row of the old table by hand, set row_security to off.';
        ELSIF pg_catalog.current_setting('session_replication_role') OPERATOR(pg_catalog.<>) 'replica' THEN
            RAISE object_in_use USING
                MESSAGE = pg_catalog.format('cannot truncate %%s during a move', TG_RELID::regclass),
                HINT = 'Use DELETE, or end the move with snowflake_move_undo() or snowflake_move_finish().';
        END IF;
        EXECUTE %1$L OPERATOR(pg_catalog.||) TG_RELID::regclass::text;
        RETURN NULL;
    END IF;
    BEGIN
        %2$s%3$s
    EXCEPTION
        WHEN serialization_failure THEN RAISE;
        WHEN lock_not_available THEN PERFORM pg_catalog.set_config(%4$L, 'on', true);
        WHEN OTHERS THEN NULL;
    END;
    %5$s$code$,
        format('INSERT INTO %s SELECT %s FROM ', log, snowflake_internal.listed(m.key, '%1$I')),
        assignments, attempt, m.name || '.is_locked', logging));
END $$;

-- The statement that makes the function for the retry. What can't be mirrored row by row mostly can
-- at commit, such as values that are swapped under a deferrable constraint. Then no other transaction
-- ever sees the entries, and steady writes of that kind don't put the switch off.
--
-- PostgreSQL lets a subtransaction start during COMMIT, but asserts that none is rolled back straight into
-- that state. So the attempt has a second one around it, and an error leaves only when both have ended.
CREATE FUNCTION snowflake_internal.retry_function(m snowflake_internal.move) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own CONSTANT text := format(
        'FROM %s AS l WHERE l.writer OPERATOR(pg_catalog.=) NEW.writer', snowflake_internal.move_object(m, '_log'));
BEGIN
    RETURN snowflake_internal.function_statement(
        m, '_retry', 'SET row_security = off SET lock_timeout = 50 SET enable_seqscan = off SET jit = off',
        'code text; reason text;', format($code$
    PERFORM pg_catalog.set_config(%1$L, 'off', true);
    DELETE %2$s AND l.key_1 IS NOT DISTINCT FROM NULL;
    BEGIN
        BEGIN
            %3$s%4$s
            DELETE %2$s AND %5$s;
        EXCEPTION
            WHEN serialization_failure OR query_canceled THEN code := SQLSTATE; reason := SQLERRM;
            WHEN OTHERS THEN NULL;
        END;
    EXCEPTION WHEN OTHERS THEN RAISE;
    END;
    IF code IS NOT NULL THEN
        RAISE USING ERRCODE = code, MESSAGE = reason;
    END IF;$code$,
        m.name || '.will_retry', own, snowflake_internal.immediate_constraints(m),
        snowflake_internal.resync_code(m, format('SELECT %s %s', snowflake_internal.listed(m.key, 'l.key_%2$s'), own)),
        snowflake_internal.resync_is_sure(m, 'l.key_%2$s')));
END $$;
