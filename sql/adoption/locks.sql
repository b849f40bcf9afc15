-- The locks of an adoption. common/locks.sql has the argument.

-- The relations that the plan will lock, those that LOCK TABLE can take first.
CREATE FUNCTION snowflake_internal.adoption_locks(tbl regclass, col name)
RETURNS snowflake_internal.table_lock[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH family AS (SELECT * FROM snowflake_internal.family_columns(tbl, col)),
    narrow AS (SELECT * FROM snowflake_internal.narrow_columns(tbl, col)),
    -- Both ends of each foreign key that widening rebuilds, with the key's narrow column.
    keys AS (SELECT attrelid, attname, attinhcount, unnest(ARRAY[conrelid, confrelid]) AS rel
             FROM narrow, snowflake_internal.column_constraints(attrelid, attnum) WHERE contype = 'f'),
    direct AS MATERIALIZED (
        SELECT lock.*
        FROM (SELECT attrelid FROM family
              UNION SELECT attrelid FROM narrow
              UNION SELECT rel FROM keys
              UNION SELECT sequence FROM family, snowflake_internal.column_sequences(attrelid, attnum)
              UNION SELECT sequence FROM narrow, snowflake_internal.column_sequences(attrelid, attnum)
                    WHERE is_identity) AS wanted (rel),
             snowflake_internal.lock_on(wanted.rel, 'ACCESS EXCLUSIVE') AS lock
    ), all_locks AS (
        SELECT * FROM direct WHERE name IS NOT NULL
        UNION ALL
        -- A foreign key may lead to a table that the user has no right to lock. Giving
        -- the key's column the type that it has already locks it, without a rewrite.
        SELECT min(rel), 'ACCESS EXCLUSIVE', holder,
               format('ALTER TABLE %s ALTER COLUMN %I TYPE %s', holder, root.attname, root.atttypid::regtype)
        FROM keys JOIN direct USING (rel) JOIN (SELECT * FROM narrow WHERE attinhcount = 0) AS root
          ON root.attname = keys.attname AND (root.attrelid = keys.attrelid OR keys.attinhcount > 0),
             snowflake_internal.qualified_name(root.attrelid) AS holder
        WHERE name IS NULL
        GROUP BY holder, root.attname, root.atttypid
    )
    SELECT ARRAY(SELECT ROW(all_locks.*)::snowflake_internal.table_lock FROM all_locks
                 ORDER BY statement IS NOT NULL, rel, statement)
$$;

-- Tries until it holds every lock, is cancelled, or has used up the caller's lock_timeout. Each
-- attempt may wait a little longer, so that long transactions can't shut us out for good.
CREATE FUNCTION snowflake_internal.lock_for_adoption(tbl regclass, col name, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    deadline CONSTANT timestamptz := clock_timestamp() + nullif(current_setting('lock_timeout')::interval, '0');
    patience interval := '0';
    first oid[] := ARRAY[tbl];
    locks snowflake_internal.table_lock[];
    busy oid;
BEGIN
    LOOP
        locks := snowflake_internal.adoption_locks(tbl, col);
        PERFORM snowflake_internal.require_no_deadlock(format('adopting %s', tbl), ARRAY(SELECT rel FROM unnest(locks)));
        patience := patience + snowflake_internal.deadlock_timeout() / 10;
        BEGIN
            PERFORM snowflake_internal.take_locks(locks, first, patience, deadline, path);
            -- A foreign key or a partition may have been added while we waited.
            SELECT rel INTO busy
            FROM (SELECT * FROM unnest(snowflake_internal.adoption_locks(tbl, col))
                  EXCEPT SELECT * FROM unnest(locks)) AS missing;
            EXIT WHEN NOT FOUND;
            RAISE SQLSTATE 'SF002' USING DETAIL = busy;
        EXCEPTION WHEN SQLSTATE 'SF002' THEN
            GET STACKED DIAGNOSTICS busy = PG_EXCEPTION_DETAIL;
        END;
        first := busy || array_remove(first, busy);

        -- The sessions that we held up get as long to catch up.
        PERFORM pg_sleep_until(least(clock_timestamp() + patience, deadline));
        PERFORM snowflake_internal.require_time_left(format('adopt %s', tbl), busy, deadline);
    END LOOP;
END $$;
