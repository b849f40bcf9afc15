-- Counters. Each is a sequence in the schema snowflake_counter, so PostgreSQL
-- keeps its owner, its grants and its value; the registry has the rest.

CREATE SCHEMA snowflake_counter;
SELECT snowflake_internal.make_private('SCHEMA', 'snowflake_counter');
GRANT USAGE ON SCHEMA snowflake_counter TO PUBLIC;
COMMENT ON SCHEMA snowflake_counter IS 'the sequences behind the counters of snowflake_ext';

CREATE TABLE snowflake_internal.counters (
    name text COLLATE "C" PRIMARY KEY,
    relname name NOT NULL,
    segment integer NOT NULL CHECK (segment > 0)
);
SELECT snowflake_internal.make_private('TABLE', 'snowflake_internal.counters');
SELECT pg_catalog.pg_extension_config_dump('snowflake_internal.counters', '');

-- DROP OWNED and DROP SEQUENCE leave a row behind, which this hides.
CREATE VIEW snowflake_internal.live_counters AS
SELECT counter.name, counter.segment, rel.oid AS sequence_oid, rel.relowner AS owner
FROM snowflake_internal.counters AS counter
JOIN pg_catalog.pg_class AS rel USING (relname)
JOIN pg_catalog.pg_namespace AS schema ON schema.oid = rel.relnamespace
WHERE schema.nspname = 'snowflake_counter';
GRANT SELECT ON snowflake_internal.counters, snowflake_internal.live_counters TO PUBLIC;

CREATE FUNCTION snowflake_internal.check_counter_owner(caller oid, counter text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM snowflake_internal.live_counters
               WHERE name = counter AND NOT pg_has_role(caller, owner, 'USAGE')) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('must be owner of counter "%s"', counter);
    END IF;
END $$;

-- counter_create() and counter_drop() run these two as a superuser, for caller.
-- Anyone who calls them directly has only their own privileges.
CREATE FUNCTION snowflake_internal.define_counter(caller oid, counter text, first bigint, size integer)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- A hashed name is longer than any that is used as it is, so they can't meet.
    rel name := CASE WHEN octet_length(counter) BETWEEN 1 AND 62 THEN counter
                     ELSE '#' || left(encode(sha256(convert_to(counter, getdatabaseencoding())), 'hex'), 62) END;
    old_size integer;
BEGIN
    -- An application that repeats this at each start takes no lock.
    IF EXISTS (SELECT FROM snowflake_internal.live_counters
               WHERE name = counter AND segment = size) THEN
        RETURN;
    END IF;

    -- Creators of one counter queue here. The segment is not the sequence's
    -- CACHE, since ALTER SEQUENCE would block every caller until we commit.
    INSERT INTO snowflake_internal.counters AS existing VALUES (counter, rel, size)
    ON CONFLICT (name) DO UPDATE SET segment = existing.segment
    RETURNING relname, segment INTO rel, old_size;

    IF EXISTS (SELECT FROM snowflake_internal.live_counters WHERE name = counter) THEN
        IF old_size <> size THEN
            PERFORM snowflake_internal.check_counter_owner(caller, counter);
        END IF;
    ELSE
        EXECUTE format('CREATE SEQUENCE snowflake_counter.%I MINVALUE -9223372036854775808 START %s',
                       rel, first);
        PERFORM snowflake_internal.make_private('TABLE', format('snowflake_counter.%I', rel));
        EXECUTE format('ALTER SEQUENCE snowflake_counter.%I OWNER TO %s', rel, caller::regrole);
    END IF;
    UPDATE snowflake_internal.counters SET segment = size WHERE name = counter AND segment <> size;
END $$;

CREATE FUNCTION snowflake_internal.remove_counter(caller oid, counter text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    rel name;
BEGIN
    SELECT relname INTO rel FROM snowflake_internal.counters WHERE name = counter FOR UPDATE;
    IF FOUND THEN
        PERFORM snowflake_internal.check_counter_owner(caller, counter);
        EXECUTE format('DROP SEQUENCE snowflake_counter.%I', rel);
        DELETE FROM snowflake_internal.counters WHERE name = counter;
    END IF;
END $$;

CREATE FUNCTION counter_create(name text, start bigint DEFAULT 1, segment integer DEFAULT 1000)
RETURNS void
AS 'MODULE_PATHNAME', 'counter_create_wrapper' LANGUAGE c VOLATILE;
COMMENT ON FUNCTION counter_create(text, bigint, integer)
IS 'creates a counter; repeating it never lowers one';

CREATE FUNCTION counter_next(name text, step bigint DEFAULT 1) RETURNS bigint
AS 'MODULE_PATHNAME', 'counter_next_wrapper' LANGUAGE c VOLATILE STRICT;
COMMENT ON FUNCTION counter_next(text, bigint) IS 'takes step values and returns the last';

CREATE FUNCTION counter_lease(name text, count bigint) RETURNS int8range
AS 'MODULE_PATHNAME', 'counter_lease_wrapper' LANGUAGE c VOLATILE STRICT;
COMMENT ON FUNCTION counter_lease(text, bigint) IS 'takes count consecutive values';

CREATE FUNCTION counter_current(name text) RETURNS bigint
AS 'MODULE_PATHNAME', 'counter_current_wrapper' LANGUAGE c VOLATILE STRICT;
COMMENT ON FUNCTION counter_current(text) IS 'the highest value taken, or null before the first';

CREATE FUNCTION counter_drop(name text) RETURNS void
AS 'MODULE_PATHNAME', 'counter_drop_wrapper' LANGUAGE c VOLATILE;
COMMENT ON FUNCTION counter_drop(text) IS 'removes a counter';

CREATE FUNCTION snowflake_internal.counter_value(sequence oid) RETURNS bigint
AS 'MODULE_PATHNAME', 'counter_value_wrapper' LANGUAGE c VOLATILE STRICT;

CREATE VIEW snowflake_counters AS
SELECT name, snowflake_internal.counter_value(sequence_oid) AS current, segment,
       pg_catalog.pg_get_userbyid(owner) AS owner, sequence_oid::regclass AS sequence
FROM snowflake_internal.live_counters;
GRANT SELECT ON snowflake_counters TO PUBLIC;
COMMENT ON VIEW snowflake_counters IS 'the counters of this database';
