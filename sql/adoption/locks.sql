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
