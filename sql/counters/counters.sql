-- Counters. Each is a sequence in the schema snowflake_counter, so PostgreSQL
-- keeps its owner, its grants and its value. A line of its comment, the label,
-- has its segment and, where the sequence can't be named so, its name.
--
-- Like public, the schema belongs to the owner of the database. CREATE on it lets
-- a role create counters, and also make claims.

CREATE SCHEMA IF NOT EXISTS snowflake_counter;
ALTER SCHEMA snowflake_counter OWNER TO pg_database_owner;
SELECT snowflake_internal.make_private('SCHEMA', 'snowflake_counter');
GRANT USAGE ON SCHEMA snowflake_counter TO PUBLIC;
COMMENT ON SCHEMA snowflake_counter IS 'the sequences behind the counters of snowflake_ext';

-- The registry, in which 0.1.0 kept names and segments. Its dumps and its
-- publications still send rows here, and the trigger makes labels of them.
CREATE TABLE snowflake_internal.counters (
    name text COLLATE "C" PRIMARY KEY,
    relname name NOT NULL,
    segment integer NOT NULL
);
SELECT snowflake_internal.make_private('TABLE', 'snowflake_internal.counters'),
       pg_catalog.pg_extension_config_dump('snowflake_internal.counters', '');
GRANT INSERT ON snowflake_internal.counters TO pg_database_owner;

CREATE FUNCTION snowflake_internal.label_counter(name text, relname text, segment integer)
RETURNS void
AS 'MODULE_PATHNAME', 'label_counter_wrapper' LANGUAGE c VOLATILE STRICT;

CREATE FUNCTION snowflake_internal.convert_counter() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    -- No search_path is set, since the GRANT in there runs users' event triggers.
    PERFORM snowflake_internal.label_counter(NEW.name, NEW.relname::pg_catalog.text, NEW.segment);
    RETURN NULL;
END $$;
CREATE TRIGGER convert BEFORE INSERT ON snowflake_internal.counters
FOR EACH ROW EXECUTE FUNCTION snowflake_internal.convert_counter();
ALTER TABLE snowflake_internal.counters ENABLE ALWAYS TRIGGER convert;

CREATE FUNCTION snowflake_internal.read_counter_label(
    relname text, comment text, OUT name text, OUT segment integer)
AS 'MODULE_PATHNAME', 'read_counter_label_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

CREATE FUNCTION snowflake_internal.counter_segment(recorded integer, cache bigint) RETURNS integer
AS 'MODULE_PATHNAME', 'counter_segment_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE;

CREATE VIEW snowflake_internal.live_counters AS
SELECT coalesce(label.name, registered.name, rel.relname::text) COLLATE "C" AS name,
       snowflake_internal.counter_segment(coalesce(label.segment, registered.segment), seqcache) AS segment,
       rel.oid AS sequence_oid, rel.relowner AS owner
FROM pg_catalog.pg_class AS rel
JOIN pg_catalog.pg_sequence ON seqrelid = rel.oid
JOIN pg_catalog.pg_namespace AS schema ON schema.oid = rel.relnamespace
LEFT JOIN snowflake_internal.counters AS registered USING (relname)
CROSS JOIN snowflake_internal.read_counter_label(
    rel.relname::text, pg_catalog.obj_description(rel.oid, 'pg_class')) AS label
WHERE schema.nspname = 'snowflake_counter';
GRANT SELECT ON TABLE snowflake_internal.counters, snowflake_internal.live_counters TO PUBLIC;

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

-- With these, a counter keeps its label when its comment is replaced, and repeats
-- no value after the restore of an old dump.
CREATE FUNCTION snowflake_internal.observe_counters() RETURNS event_trigger
AS 'MODULE_PATHNAME', 'observe_counters_wrapper' LANGUAGE c;
CREATE EVENT TRIGGER snowflake_ext_counters_before ON ddl_command_start
WHEN TAG IN ('COMMENT', 'DROP SEQUENCE') EXECUTE FUNCTION snowflake_internal.observe_counters();
CREATE EVENT TRIGGER snowflake_ext_counters_after ON ddl_command_end
WHEN TAG IN ('COMMENT', 'CREATE SEQUENCE', 'ALTER SEQUENCE')
EXECUTE FUNCTION snowflake_internal.observe_counters();
ALTER EVENT TRIGGER snowflake_ext_counters_before ENABLE ALWAYS;
ALTER EVENT TRIGGER snowflake_ext_counters_after ENABLE ALWAYS;
