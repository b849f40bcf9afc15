-- Taking the locks of an adoption so that the application never loses a deadlock.
--
-- A session looks for a deadlock once, when it has waited for deadlock_timeout,
-- and aborts itself if it finds one. It can find one through us only if we are
-- waiting at that moment, and hold a lock. So we take every lock before any slow
-- work, in an attempt that is rolled back if a relation stays busy. An attempt
-- may wait long for its first lock, as it holds nothing yet. It waits for the
-- others only during its first half of deadlock_timeout, when no session that
-- it holds up can have looked yet.

-- The foreign keys that widening rebuilds, each with its narrow column.
CREATE FUNCTION snowflake_internal.rebuilt_keys(tbl regclass, col name)
RETURNS TABLE (narrow pg_catalog.pg_attribute, ends oid[])
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT narrow, ARRAY[conrelid, confrelid]
    FROM snowflake_internal.narrow_columns(tbl, col) AS narrow,
         snowflake_internal.column_constraints(attrelid, attnum)
    WHERE contype = 'f'
$$;

-- A statement that locks one relation exclusively and changes nothing, or null if
-- the user has no right to one. LOCK TABLE takes no sequence or foreign table.
CREATE FUNCTION snowflake_internal.lock_statement(rel regclass) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name CONSTANT text := snowflake_internal.qualified_name(rel);
BEGIN
    RETURN CASE
        WHEN relkind IN ('r', 'p') AND has_table_privilege(rel, 'UPDATE, DELETE, TRUNCATE')
            THEN format('LOCK TABLE ONLY %s', name)
        WHEN pg_has_role(relowner, 'USAGE')
            THEN format('ALTER %s %s OWNER TO %s',
                        CASE relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END,
                        name, relowner::regrole)
        END
    FROM pg_class
    WHERE oid = rel AND name IS NOT NULL AND has_schema_privilege(relnamespace, 'USAGE');
END $$;

-- The relations that the plan will lock, each with a statement that locks it.
CREATE FUNCTION snowflake_internal.adoption_locks(tbl regclass, col name)
RETURNS TABLE (rel oid, statement text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH family AS (SELECT * FROM snowflake_internal.family_columns(tbl, col)),
    narrow AS (SELECT * FROM snowflake_internal.narrow_columns(tbl, col)),
    keys AS (SELECT narrow AS key_column, unnest(ends) AS rel
             FROM snowflake_internal.rebuilt_keys(tbl, col)),
    direct AS MATERIALIZED (
        SELECT rel, snowflake_internal.lock_statement(rel) AS statement
        FROM (SELECT attrelid FROM family
              UNION SELECT attrelid FROM narrow
              UNION SELECT rel FROM keys
              UNION SELECT sequence FROM family, snowflake_internal.column_sequences(attrelid, attnum)
              UNION SELECT sequence FROM narrow, snowflake_internal.column_sequences(attrelid, attnum)
                    WHERE is_identity) AS wanted (rel)
    )
    SELECT * FROM direct WHERE statement IS NOT NULL
    UNION ALL
    -- A foreign key may lead to a table that the user has no right to lock. Giving
    -- the key's column the type that it has already locks it, without a rewrite.
    SELECT min(rel), format('ALTER TABLE %s ALTER COLUMN %I TYPE %s',
                            snowflake_internal.qualified_name(root.attrelid), root.attname,
                            root.atttypid::regtype)
    FROM keys JOIN (SELECT * FROM narrow WHERE attinhcount = 0) AS root
      ON root.attname = (key_column).attname
     AND (root.attrelid = (key_column).attrelid OR (key_column).attinhcount > 0)
    WHERE snowflake_internal.lock_statement(rel) IS NULL
    GROUP BY root.attrelid, root.attname, root.atttypid
$$;

-- How long the application's sessions wait before they look for a deadlock. They
-- don't have a value that was SET in this one.
CREATE FUNCTION snowflake_internal.deadlock_timeout() RETURNS interval
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT interval '1 ms' * least(setting::integer, reset_val::integer)
    FROM pg_settings WHERE name = 'deadlock_timeout'
$$;

-- The other sessions that hold a lock on any of these relations.
CREATE FUNCTION snowflake_internal.lock_holders(rels oid[]) RETURNS SETOF integer
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT DISTINCT pid FROM pg_locks
    WHERE granted AND mode <> 'SIReadLock' AND pid IS DISTINCT FROM pg_backend_pid()
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND relation IN (SELECT unnest(rels))
$$;

-- A rollback keeps the locks that the caller took earlier. If a session that we
-- need is waiting for one of those, no attempt can succeed, and we must give way.
CREATE FUNCTION snowflake_internal.check_no_deadlock(task text, rels oid[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF pg_backend_pid() IN (
        WITH RECURSIVE awaited (pid) AS (
            SELECT snowflake_internal.lock_holders(rels)
            UNION
            SELECT unnest(pg_blocking_pids(pid)) FROM awaited)
        TABLE awaited
    ) THEN
        RAISE deadlock_detected USING
            MESSAGE = format('%s would deadlock', task),
            DETAIL = 'A session that uses the tables is waiting for a lock that this '
                     'transaction took earlier.',
            HINT = 'Roll back and try again.';
    END IF;
END $$;

-- Sets lock_timeout for the rest of the transaction, or of a caller with a SET clause for it.
-- A clock that has stepped can ask for more than the setting holds.
CREATE FUNCTION snowflake_internal.limit_lock_waits(patience interval) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    ms CONSTANT numeric := ceil(1000 * extract(epoch FROM patience));
BEGIN
    PERFORM set_config('lock_timeout', least(greatest(ms, 1), 2147483647)::text, true);
END $$;

-- Runs a statement that may wait for a lock until the given time, or without limit
-- if that is null. The SET clause gives the caller its own lock_timeout back.
CREATE FUNCTION snowflake_internal.lock_until(statement text, expiry timestamptz, path text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
BEGIN
    IF expiry IS NOT NULL THEN
        PERFORM snowflake_internal.limit_lock_waits(expiry - clock_timestamp());
    END IF;
    PERFORM snowflake_internal.execute_with_path(statement, path);
END $$;

-- Autovacuum yields only to a session that has waited for deadlock_timeout. A wait
-- in this mode holds up no reader or writer. The lock is given back, because a
-- writer that asked for a stronger one while we upgraded it would be aborted.
CREATE FUNCTION snowflake_internal.wait_out_vacuum(statement text, deadline timestamptz, path text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.lock_until(
        statement || ' IN SHARE UPDATE EXCLUSIVE MODE', deadline, path);
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' THEN
    RETURN;
END $$;

-- One attempt, which takes the locks in the order given. It returns null if it
-- holds all that the plan needs. Otherwise it holds none, and returns the relation
-- that was in the way. SF001 is the error by which it rolls itself back.
CREATE FUNCTION snowflake_internal.try_adoption_locks(
    tbl regclass, col name, rels oid[], statements text[],
    first_wait interval, budget interval, deadline timestamptz, path text)
RETURNS oid
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted oid := rels[1];
    request text := statements[1];
    started timestamptz;
    expiry timestamptz;
BEGIN
    IF request LIKE 'LOCK %' THEN
        PERFORM snowflake_internal.wait_out_vacuum(request, deadline, path);
    END IF;
    started := clock_timestamp();
    FOR wanted, request IN SELECT * FROM unnest(rels, statements) LOOP
        expiry := least(deadline, started + CASE
            WHEN request = statements[1] AND request LIKE 'LOCK %' THEN first_wait ELSE budget END);
        IF clock_timestamp() < expiry THEN
            PERFORM snowflake_internal.lock_until(request, expiry, path);
        ELSIF request LIKE 'LOCK %' THEN
            EXECUTE request || ' NOWAIT';
        ELSIF EXISTS (SELECT FROM snowflake_internal.lock_holders(ARRAY[wanted])) THEN
            RAISE SQLSTATE 'SF001';
        ELSE
            PERFORM snowflake_internal.lock_until(request, expiry, path);
        END IF;
    END LOOP;

    -- A foreign key or a partition may have been added while we waited.
    SELECT rel INTO wanted
    FROM (SELECT * FROM snowflake_internal.adoption_locks(tbl, col)
          EXCEPT SELECT * FROM unnest(rels, statements)) AS missing;
    IF FOUND THEN
        RAISE SQLSTATE 'SF001';
    END IF;
    RETURN NULL;
EXCEPTION
    WHEN SQLSTATE 'SF001' THEN
        RETURN wanted;
    WHEN lock_not_available THEN
        -- ALTER runs event triggers, and an error that comes early is one of theirs.
        IF request NOT LIKE 'LOCK %' AND clock_timestamp() < expiry THEN
            RAISE;
        END IF;
        RETURN wanted;
    WHEN undefined_table THEN
        -- It is ours only if the relation was dropped or renamed while we waited.
        IF request IN (SELECT statement FROM snowflake_internal.adoption_locks(tbl, col)) THEN
            RAISE;
        END IF;
        RETURN wanted;
END $$;

-- Tries until it holds every lock, is cancelled, or has used up the caller's
-- lock_timeout. Each attempt starts with the relations that were busy last, and so
-- learns the order in which the application takes them. Each may wait a little
-- longer, so that long transactions can't shut us out for good.
CREATE FUNCTION snowflake_internal.lock_for_adoption(tbl regclass, col name, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    deadline CONSTANT timestamptz :=
        clock_timestamp() + nullif(current_setting('lock_timeout')::interval, '0');
    detection CONSTANT interval := snowflake_internal.deadlock_timeout();
    patience interval := '0';
    first oid[] := ARRAY[tbl];
    rels oid[];
    statements text[];
    busy oid;
BEGIN
    LOOP
        SELECT array_agg(rel), array_agg(statement) INTO rels, statements
        FROM (SELECT * FROM snowflake_internal.adoption_locks(tbl, col)
              ORDER BY array_position(first, rel), statement NOT LIKE 'LOCK %', rel) AS ordered;
        PERFORM snowflake_internal.check_no_deadlock(format('adopting %s', tbl), rels);

        patience := patience + detection / 10;
        busy := snowflake_internal.try_adoption_locks(
            tbl, col, rels, statements, patience, least(patience, detection / 2), deadline, path);
        EXIT WHEN busy IS NULL;
        first := busy || array_remove(first, busy);

        -- The sessions that we held up get as long to catch up.
        PERFORM pg_sleep_until(least(clock_timestamp() + patience, deadline));
        IF clock_timestamp() >= deadline THEN
            RAISE lock_not_available USING
                MESSAGE = format('could not lock the tables to adopt %s within lock_timeout', tbl),
                DETAIL = format('Another session was using %s.', busy::regclass),
                HINT = 'Try again when its transaction has ended, or raise lock_timeout.';
        END IF;
    END LOOP;
END $$;
