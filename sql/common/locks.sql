-- Taking locks so that the application never loses a deadlock.
--
-- A session looks for a deadlock once, when it has waited for deadlock_timeout, and aborts itself
-- if it finds one. It can find one through us only if we are waiting at that moment, and hold a
-- lock. So we take every lock before any slow work, in an attempt that is rolled back if a relation
-- stays busy. An attempt may wait long for its first lock, as it holds nothing yet. It waits for
-- the others only during its first half of deadlock_timeout, when no session that it holds up can
-- have looked yet. Nor does it wait while a session looks that was waiting already.
--
-- Each lock is taken in its final mode. While we upgraded one, a writer that asked for a stronger
-- lock would be aborted at once. How long to rest between attempts is up to the caller.

-- The first holds up other changes to the table, the next two its writers too, and the last its readers.
CREATE TYPE snowflake_internal.lock_mode AS ENUM (
    'SHARE UPDATE EXCLUSIVE', 'SHARE', 'SHARE ROW EXCLUSIVE', 'ACCESS EXCLUSIVE');

CREATE TYPE snowflake_internal.table_lock AS (
    rel oid,
    mode snowflake_internal.lock_mode,
    name text,       -- of the relation that is named to take it; null if the user has no way to
    statement text   -- where LOCK TABLE won't do, one that locks exclusively and changes nothing
);

-- How the user can lock a relation. LOCK TABLE takes no sequence or foreign table. The way around
-- it is exclusive, and so is no way to a lock that should hold up nobody.
CREATE FUNCTION snowflake_internal.lock_on(rel regclass, mode snowflake_internal.lock_mode)
RETURNS snowflake_internal.table_lock
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name CONSTANT text := snowflake_internal.qualified_name(rel);
    class CONSTANT pg_class := (SELECT pg_class FROM pg_class WHERE oid = rel);
    lock snowflake_internal.table_lock := ROW(rel, mode, NULL, NULL);
BEGIN
    IF name IS NULL OR has_schema_privilege(class.relnamespace, 'USAGE') IS NOT TRUE THEN
        RETURN lock;
    ELSIF class.relkind IN ('r', 'p') AND has_table_privilege(rel, 'UPDATE, DELETE, TRUNCATE') THEN
        lock.name := name;
    ELSIF pg_has_role(class.relowner, 'USAGE') AND mode > 'SHARE UPDATE EXCLUSIVE' THEN
        lock.name := name;
        lock.statement := format(
            'ALTER %s %s OWNER TO %s', CASE class.relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END,
                                 name, class.relowner::regrole);
    END IF;
    RETURN lock;
END $$;

-- How long the application's sessions wait before they look for a deadlock. They
-- don't have a value that was SET in this one.
CREATE FUNCTION snowflake_internal.deadlock_timeout() RETURNS interval
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT interval '1 ms' * least(setting::integer, reset_val::integer)
    FROM pg_settings WHERE name = 'deadlock_timeout'
$$;

-- When we must have stopped waiting for the sake of the sessions that wait for a lock already.
-- Each looks for a deadlock once, and would be aborted if it found one through us then.
CREATE FUNCTION snowflake_internal.next_deadlock_check() RETURNS timestamptz
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    detection CONSTANT interval := snowflake_internal.deadlock_timeout();
    margin CONSTANT interval := detection / 20;
BEGIN
    RETURN min(waitstart) + detection - margin
           FROM pg_locks WHERE waitstart + detection + margin > clock_timestamp();
END $$;

-- The locks that other sessions hold on relations. A prepared transaction has no process,
-- and autovacuum has no user.
CREATE FUNCTION snowflake_internal.others_locks(rels oid[])
RETURNS TABLE (rel oid, pid integer, transaction text, is_autovacuum boolean)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_stat_clear_snapshot();
    SELECT relation, lock.pid, virtualtransaction, activity.pid IS NOT NULL AND usesysid IS NULL
    FROM pg_locks AS lock LEFT JOIN pg_stat_activity AS activity ON activity.pid = lock.pid
    WHERE granted AND mode <> 'SIReadLock' AND lock.pid IS DISTINCT FROM pg_backend_pid()
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND relation IN (SELECT unnest(rels))
$$;

-- A rollback keeps the locks that the caller took earlier. If a session that we
-- need is waiting for one of those, no attempt can succeed, and we must give way.
CREATE FUNCTION snowflake_internal.require_no_deadlock(task text, rels oid[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF pg_backend_pid() IN (
        WITH RECURSIVE awaited (pid) AS (
            SELECT pid FROM snowflake_internal.others_locks(rels)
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

CREATE FUNCTION snowflake_internal.require_fresh_snapshots(caller text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        RAISE invalid_transaction_state USING
            MESSAGE = format('%s() must run at isolation level READ COMMITTED', caller),
            DETAIL = 'An older snapshot could miss a row, a partition or a foreign key.';
    END IF;
END $$;

CREATE FUNCTION snowflake_internal.require_time_left(task text, busy regclass, deadline timestamptz) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF clock_timestamp() >= deadline THEN
        RAISE lock_not_available USING
            MESSAGE = format('could not lock the tables to %s within lock_timeout', task),
            DETAIL = format('Another session was using %s.', busy),
            HINT = 'Try again when its transaction has ended, or raise lock_timeout.';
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

-- Autovacuum yields only to a session that has waited for deadlock_timeout. A wait in this mode
-- holds up no reader or writer. SF001 gives the lock back, so that we upgrade none.
CREATE FUNCTION snowflake_internal.wait_out_vacuum(name text, deadline timestamptz, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.lock_until(
        format('LOCK TABLE ONLY %s IN SHARE UPDATE EXCLUSIVE MODE', name),
        least(clock_timestamp() + 2 * current_setting('deadlock_timeout')::interval, deadline), path);
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' THEN
    RETURN;
END $$;

-- One attempt. It starts with the relations in `first`, which were busy before, and so learns the
-- order in which the application takes them. What the user has no way to lock is left to the
-- statements that need it, which may wait until the time that is returned.
--
-- If a relation stays busy, or has been dropped or renamed, it holds no lock, and raises SF002
-- with that relation's OID as the detail.
CREATE FUNCTION snowflake_internal.take_locks(
    locks snowflake_internal.table_lock[], first oid[], patience interval, deadline timestamptz, path text)
RETURNS timestamptz
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lock snowflake_internal.table_lock;
    expiry timestamptz;
    shared_expiry timestamptz;
BEGIN
    FOR lock IN
        SELECT * FROM unnest(locks) WHERE name IS NOT NULL AND statement IS NULL AND rel IN (
            SELECT rel FROM snowflake_internal.others_locks(ARRAY(SELECT rel FROM unnest(locks))) WHERE is_autovacuum)
    LOOP
        PERFORM snowflake_internal.wait_out_vacuum(lock.name, deadline, path);
    END LOOP;

    expiry := least(clock_timestamp() + patience, snowflake_internal.next_deadlock_check(), deadline);
    shared_expiry := least(expiry, clock_timestamp() + snowflake_internal.deadlock_timeout() / 2);
    FOR lock IN
        SELECT rel, mode, name, statement FROM unnest(locks) WITH ORDINALITY WHERE name IS NOT NULL
        ORDER BY array_position(first, rel), ordinality
    LOOP
        IF lock.statement IS NULL THEN
            PERFORM snowflake_internal.lock_until(format('LOCK TABLE ONLY %s IN %s MODE %s', lock.name, lock.mode,
                CASE WHEN clock_timestamp() >= expiry THEN 'NOWAIT' END), expiry, path);
        ELSE
            -- It may lock more than one relation, and has no NOWAIT.
            expiry := shared_expiry;
            IF clock_timestamp() >= expiry AND EXISTS (
                SELECT FROM snowflake_internal.others_locks(ARRAY[lock.rel])) THEN
                RAISE lock_not_available;
            END IF;
            PERFORM snowflake_internal.lock_until(lock.statement, expiry, path);
        END IF;
        expiry := shared_expiry;
    END LOOP;
    RETURN shared_expiry;
EXCEPTION WHEN lock_not_available OR deadlock_detected OR undefined_table THEN
    -- ALTER runs event triggers, whose errors must not pass for ours.
    IF lock.statement IS NOT NULL AND (CASE SQLSTATE WHEN '55P03' THEN clock_timestamp() < expiry
                                                     WHEN '42P01' THEN to_regclass(lock.name) IS NOT NULL
                                                     ELSE true END) THEN
        RAISE;
    END IF;
    RAISE SQLSTATE 'SF002' USING DETAIL = coalesce(lock.rel, 0);
END $$;

-- Tries until it holds every lock that a query gives, is cancelled, or has used up the caller's
-- lock_timeout. Each attempt may wait a little longer, so that long transactions can't shut us out for
-- good.
CREATE FUNCTION snowflake_internal.lock_patiently(task text, query text, first oid[], path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    deadline CONSTANT timestamptz := clock_timestamp() + nullif(current_setting('lock_timeout')::interval, '0');
    patience interval := '0';
    locks snowflake_internal.table_lock[];
    needed snowflake_internal.table_lock[];
    busy oid;
BEGIN
    LOOP
        EXECUTE query INTO locks;
        PERFORM snowflake_internal.require_no_deadlock(
            format('waiting to %s', task), ARRAY(SELECT rel FROM unnest(locks)));
        patience := patience + snowflake_internal.deadlock_timeout() / 10;
        BEGIN
            PERFORM snowflake_internal.take_locks(locks, first, patience, deadline, path);
            -- A foreign key or a partition may have been added while we waited.
            EXECUTE query INTO needed;
            SELECT rel INTO busy FROM (SELECT * FROM unnest(needed) EXCEPT SELECT * FROM unnest(locks)) AS missing;
            EXIT WHEN NOT FOUND;
            RAISE SQLSTATE 'SF002' USING DETAIL = busy;
        EXCEPTION WHEN SQLSTATE 'SF002' THEN
            GET STACKED DIAGNOSTICS busy = PG_EXCEPTION_DETAIL;
        END;
        first := busy || array_remove(first, busy);

        -- The sessions that we held up get as long to catch up.
        PERFORM pg_sleep_until(least(clock_timestamp() + patience, deadline));
        PERFORM snowflake_internal.require_time_left(task, busy, deadline);
    END LOOP;
END $$;
