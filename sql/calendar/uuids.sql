-- Keeping a calendar partition that holds a UUID without a time, such as a random one.
--
-- Only a search of all its rows can tell, and no row may arrive between that and the drop.
-- A CHECK gives both, whatever row security hides. Adding one searches the table under
-- the locks of the drop, which will do for a small partition. A large one is sealed instead,
-- with a CHECK that is NOT VALID. The next call can then search it while everybody goes on.

CREATE TYPE snowflake_internal.uuid_search AS (
    rel regclass,
    was_sealed boolean,
    has_others boolean,  -- null if we could not find out
    bytes numeric        -- null if the partition was busy
);

-- The condition that a column has the version and the variant of a UUID with a time.
CREATE FUNCTION snowflake_internal.is_version_7(col name) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(format(
        'pg_catalog.int4shr(pg_catalog.get_byte(pg_catalog.uuid_send(%I), %s), %s) OPERATOR(pg_catalog.=) %s',
        col, byte, shift, value), ' AND ')
    FROM (VALUES (6, 4, 7), (8, 6, 2)) AS fields (byte, shift, value)
$$;

-- Searches one partition, holds up no reader or writer, and keeps no lock. Where this role
-- can't read the rows, PostgreSQL can still validate the seal. Autovacuum yields to that after
-- deadlock_timeout. The SET clause gives the caller its own lock_timeout back.
CREATE FUNCTION snowflake_internal.search_partition(
    calendar snowflake_internal.calendar, child regclass, dry_run boolean)
RETURNS snowflake_internal.uuid_search
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
DECLARE
    search snowflake_internal.uuid_search;
BEGIN
    PERFORM snowflake_internal.limit_lock_waits(2 * current_setting('deadlock_timeout')::interval);
    search.rel := child;
    search.was_sealed := EXISTS (
        SELECT FROM pg_constraint WHERE conrelid = child AND conname = 'snowflake_version_7');
    search.has_others := snowflake_internal.holds_ids(
        child, calendar.col, numrange(0, NULL), true,
        format('NOT (%s)', snowflake_internal.is_version_7(calendar.col)), calendar.path);
    search.bytes := sum(pg_relation_size(rel)) FROM snowflake_internal.table_tree(child) AS rel;
    IF search.has_others IS NULL AND search.was_sealed AND NOT dry_run THEN
        PERFORM snowflake_internal.execute_with_path(format(
            'ALTER TABLE %s VALIDATE CONSTRAINT snowflake_version_7',
            snowflake_internal.qualified_name(child)), calendar.path);
        search.has_others := false;
    END IF;
    RAISE SQLSTATE 'SF001';
EXCEPTION
    WHEN check_violation THEN
        search.has_others := true;
        RETURN search;
    WHEN SQLSTATE 'SF001' OR lock_not_available OR insufficient_privilege OR undefined_table THEN
        RETURN search;
END $$;

-- The earlier searches, and one for each further partition that the plan would drop.
-- A foreign table needs none, since its rows outlast it.
CREATE FUNCTION snowflake_internal.search_uuids(
    calendar snowflake_internal.calendar, plan snowflake_internal.calendar_step[],
    earlier snowflake_internal.uuid_search[], dry_run boolean)
RETURNS snowflake_internal.uuid_search[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT earlier || ARRAY(
        SELECT snowflake_internal.search_partition(calendar, dropped, dry_run)
        FROM unnest(plan) JOIN pg_class ON oid = dropped
        WHERE (calendar.scale).is_uuid AND obstacle IS NULL AND relkind <> 'f'
          AND dropped NOT IN (SELECT rel FROM unnest(earlier)))
$$;

CREATE FUNCTION snowflake_internal.kept_for_uuids(step snowflake_internal.calendar_step)
RETURNS snowflake_internal.calendar_step
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT snowflake_internal.put_off(
        step, 'It holds a UUID that is not of version 7, and so may be of any age.',
        'Delete such rows or give them new keys, or else drop the partition yourself.')
$$;

-- The plan, with each drop made to depend on its search. The room is how much a call may
-- read under its locks, which takes a few tenths of a second.
CREATE FUNCTION snowflake_internal.guard_drops(
    calendar snowflake_internal.calendar, plan snowflake_internal.calendar_step[],
    searches snowflake_internal.uuid_search[])
RETURNS snowflake_internal.calendar_step[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    room numeric := pg_size_bytes('32 MB');
    guarded snowflake_internal.calendar_step[] := '{}';
    step snowflake_internal.calendar_step;
    search snowflake_internal.uuid_search;
    seal text;
BEGIN
    FOREACH step IN ARRAY plan LOOP
        SELECT * INTO search FROM unnest(searches) WHERE rel = step.dropped AND step.obstacle IS NULL;
        IF search.has_others THEN
            step := snowflake_internal.kept_for_uuids(step);
        ELSIF FOUND AND (search.bytes IS NULL OR search.was_sealed AND search.has_others IS NULL) THEN
            step := snowflake_internal.put_off(
                step, 'It could not be searched for UUIDs that are not of version 7.',
                'Each real run will try again.');
        ELSIF NOT search.was_sealed THEN
            seal := format('ALTER TABLE %s ADD CONSTRAINT snowflake_version_7 CHECK (%s)',
                           snowflake_internal.qualified_name(step.dropped),
                           snowflake_internal.is_version_7(calendar.col));
            IF search.bytes <= room THEN
                room := room - search.bytes;
                step.statements := (seal || ';') || step.statements;
            ELSE
                step.statements := ARRAY[seal || ' NOT VALID;'];
                guarded := guarded || step;
                step := snowflake_internal.put_off(
                    step, 'It is too large to search under a lock for UUIDs that are not of version 7.',
                    'One call closes it to those, and the next drops it.');
            END IF;
        END IF;
        guarded := guarded || step;
    END LOOP;
    RETURN guarded;
END $$;
