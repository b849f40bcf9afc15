-- Finding IDs that collided, and catching those from outside generators that would.

CREATE FUNCTION snowflake_duplicates(tables regclass[], col name)
RETURNS TABLE (id bigint, occurrences bigint, found_in regclass[])
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    scans text;
    read_twice regclass;
BEGIN
    IF cardinality(tables) = 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'tables must name at least one table';
    ELSIF EXISTS (SELECT FROM unnest(tables) AS rel WHERE rel IS NULL) THEN
        RAISE null_value_not_allowed USING MESSAGE = 'tables must not contain nulls';
    END IF;
    PERFORM snowflake_internal.integer_column(rel, col) FROM unnest(tables) AS rel;

    -- A table that is listed twice, or beside its parent, is read once.
    WITH RECURSIVE covered (root, rel) AS (
        SELECT inhparent, inhrelid FROM pg_inherits WHERE inhparent = ANY (tables)
        UNION
        SELECT root, inhrelid FROM pg_inherits JOIN covered ON inhparent = rel
    ), roots AS (
        SELECT oid, relkind FROM pg_class
        WHERE oid = ANY (tables) AND oid NOT IN (SELECT rel FROM covered)
    )
    SELECT string_agg(format('SELECT %I::bigint, %s FROM %s', col,
                             CASE relkind WHEN 'v' THEN oid || '::oid' ELSE 'tableoid' END,
                             oid::regclass), ' UNION ALL '),
           (SELECT rel FROM covered JOIN roots ON root = oid GROUP BY rel HAVING count(*) > 1 LIMIT 1)
    INTO scans, read_twice FROM roots;
    IF read_twice IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s inherits from more than one of the tables', read_twice),
            HINT = 'Check its parents in separate calls.';
    END IF;

    -- DISTINCT rules out hashing the groups: one sort does it, within work_mem.
    RETURN QUERY EXECUTE format(
        'SELECT id, count(*), array_agg(DISTINCT rel)::regclass[] FROM (%s) AS ids (id, rel)
         WHERE id IS NOT NULL GROUP BY id HAVING count(*) > 1 ORDER BY id', scans);
END $$;
COMMENT ON FUNCTION snowflake_duplicates(regclass[], name)
IS 'the IDs that occur more than once in a column of these tables, and where';

CREATE TABLE snowflake_internal.claims (
    scope text COLLATE "C",
    id bigint,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (scope, id)
);
CREATE INDEX ON snowflake_internal.claims (expires_at);
SELECT snowflake_internal.make_private('TABLE', 'snowflake_internal.claims');
GRANT SELECT ON snowflake_internal.claims TO PUBLIC;
SELECT pg_catalog.pg_extension_config_dump('snowflake_internal.claims', '');

CREATE FUNCTION snowflake_claim(scope text, id bigint, ttl interval DEFAULT '24 hours')
RETURNS boolean
LANGUAGE plpgsql STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    moment CONSTANT timestamptz := clock_timestamp();
    first_write CONSTANT boolean := pg_current_xact_id_if_assigned() IS NULL;
    won boolean;
BEGIN
    IF octet_length(scope) > 200 THEN
        RAISE name_too_long USING MESSAGE = 'scope is longer than 200 bytes';
    ELSIF ttl <= '0' OR ttl > '100 years' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('ttl must be above 0 and at most 100 years, not %s', ttl);
    END IF;

    -- The primary key decides a race: the loser waits for the winner to commit.
    DELETE FROM snowflake_internal.claims AS claim
    WHERE claim.scope = scope AND claim.id = id AND claim.expires_at <= moment;
    INSERT INTO snowflake_internal.claims VALUES (scope, id, moment + ttl) ON CONFLICT DO NOTHING;
    won := FOUND;

    -- Calls clear expired rows faster than they add rows. A long transaction does
    -- so only now and then, as it must step over all that it cleared before.
    IF (first_write OR random() < 0.005)
       AND (SELECT min(expires_at) FROM snowflake_internal.claims) <= moment THEN
        BEGIN
            DELETE FROM snowflake_internal.claims WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM snowflake_internal.claims WHERE expires_at <= moment
                ORDER BY expires_at LIMIT 1000 FOR UPDATE SKIP LOCKED));
        EXCEPTION WHEN serialization_failure THEN
            NULL;  -- Another session has cleared them since our snapshot.
        END;
    END IF;
    RETURN won;
END $$;
COMMENT ON FUNCTION snowflake_claim(text, bigint, interval)
IS 'true for the first claim of an ID within ttl, false for a collision';
