-- Written by "make script" from the other files in sql/. Edit those.

\echo Use "CREATE EXTENSION snowflake_ext" to load this file. \quit

-- A session keeps the library that it first loaded, and a server the one that it
-- preloaded. Say so now, or an older one would fail halfway through this script.
DO $$
DECLARE
    loaded pg_catalog.text := '0.1.0';  -- the one release that can't be asked
BEGIN
    BEGIN
        CREATE FUNCTION snowflake_library_version() RETURNS pg_catalog.text
        AS 'MODULE_PATHNAME', 'library_version_wrapper' LANGUAGE c;
        loaded := snowflake_library_version();
        DROP FUNCTION snowflake_library_version();
    EXCEPTION WHEN undefined_function THEN
        NULL;
    END;
    IF pg_catalog.string_to_array(loaded, '.')::integer[]
       OPERATOR(pg_catalog.<) pg_catalog.string_to_array('0.3.0', '.')::integer[] THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = pg_catalog.format(
                'this session runs the library of snowflake_ext %s, and needs that of 0.3.0', loaded),
            HINT = 'Connect again. If the library is in shared_preload_libraries, restart the server.';
    END IF;
END $$;

-- A dump of the schema in another form, such as the schema.rb of Rails, may create
-- our schemas before the extension. An empty one that a superuser owns makes way.
-- Anyone else's could have been prepared as a trap.
DO $$
DECLARE
    existing record;
BEGIN
    FOR existing IN
        SELECT nspname, rolsuper
        FROM pg_catalog.pg_namespace JOIN pg_catalog.pg_roles AS owner
          ON owner.oid OPERATOR(pg_catalog.=) nspowner
        WHERE nspname OPERATOR(pg_catalog.=) ANY ('{snowflake_internal,snowflake_counter}')
    LOOP
        BEGIN
            IF existing.rolsuper THEN
                EXECUTE pg_catalog.format('DROP SCHEMA %I', existing.nspname);
                CONTINUE;
            END IF;
        EXCEPTION WHEN dependent_objects_still_exist THEN
            NULL;
        END;
        RAISE duplicate_schema USING
            MESSAGE = pg_catalog.format('schema "%s" already exists', existing.nspname),
            DETAIL = 'snowflake_ext takes it over only if it is empty and a superuser owns it.',
            HINT = 'Drop or rename the schema.';
    END LOOP;
END $$;

-- State and helpers have a schema of their own, out of reach of a broad
-- GRANT ... ON ALL SEQUENCES IN SCHEMA public. It is not part of the interface.
CREATE SCHEMA snowflake_internal;
COMMENT ON SCHEMA snowflake_internal IS 'private state and helpers of snowflake_ext';

-- Takes back whatever ALTER DEFAULT PRIVILEGES gave away on a new object. The
-- kind is SCHEMA, or TABLE for any relation.
CREATE FUNCTION snowflake_internal.make_private(kind text, object text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    acl CONSTANT aclitem[] := CASE kind
        WHEN 'SCHEMA' THEN (SELECT nspacl FROM pg_namespace WHERE oid = to_regnamespace(object))
        WHEN 'TABLE' THEN (SELECT relacl FROM pg_class WHERE oid = to_regclass(object)) END;
    holder text;
BEGIN
    FOR holder IN
        SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        FROM aclexplode(acl) WHERE grantee <> grantor
    LOOP
        EXECUTE format('REVOKE ALL ON %s %s FROM %s', kind, object, holder);
    END LOOP;
END $$;

SELECT snowflake_internal.make_private('SCHEMA', 'snowflake_internal');
GRANT USAGE ON SCHEMA snowflake_internal TO PUBLIC;

-- The extension's schema. It is looked up, because PostgreSQL refuses to
-- substitute a name that has a quote in it into a script.
CREATE FUNCTION snowflake_internal.home() RETURNS regnamespace
LANGUAGE sql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
    SELECT extnamespace::regnamespace FROM pg_extension WHERE extname = 'snowflake_ext'
$$;

-- A column that can hold IDs, or an error.
CREATE FUNCTION snowflake_internal.integer_column(rel regclass, col name)
RETURNS pg_catalog.pg_attribute
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    found_column pg_attribute;
BEGIN
    SELECT * INTO found_column FROM pg_attribute
    WHERE attrelid = rel AND attname = col AND attnum > 0 AND NOT attisdropped;
    IF NOT FOUND THEN
        RAISE undefined_column USING
            MESSAGE = format('column "%s" of relation %s does not exist', col, rel),
            HINT = 'Give the name as it is stored, without double quotes.';
    END IF;
    IF NOT EXISTS (
        SELECT FROM pg_type
        WHERE oid = found_column.atttypid
          AND ARRAY[oid, typbasetype] && '{int2,int4,int8}'::regtype[]::oid[]
    ) THEN
        RAISE datatype_mismatch USING
            MESSAGE = format('column "%s" of relation %s has type %s',
                             col, rel, found_column.atttypid::regtype),
            HINT = 'Name a smallint, integer or bigint column.';
    END IF;
    RETURN found_column;
END $$;

-- A table and its partitions at any depth. Unlike pg_partition_tree() it takes no lock.
CREATE FUNCTION snowflake_internal.table_tree(root regclass) RETURNS SETOF regclass
LANGUAGE plpgsql STABLE STRICT ROWS 10 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE tree (rel) AS (
        SELECT root::oid
        UNION ALL
        SELECT inhrelid
        FROM tree JOIN pg_partitioned_table ON partrelid = rel JOIN pg_inherits ON inhparent = rel
    )
    SELECT rel::regclass FROM tree;
END $$;

-- New IDs. They are PARALLEL RESTRICTED because snowflake_last() is session state.

CREATE FUNCTION snowflake_next() RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_next_wrapper' LANGUAGE c VOLATILE PARALLEL RESTRICTED;
COMMENT ON FUNCTION snowflake_next() IS 'a new ID, above every earlier one';

CREATE FUNCTION snowflake_next_many(n integer) RETURNS SETOF bigint
AS 'MODULE_PATHNAME', 'snowflake_next_many_wrapper' LANGUAGE c VOLATILE STRICT PARALLEL RESTRICTED;
COMMENT ON FUNCTION snowflake_next_many(integer) IS 'n new IDs, in increasing order';

CREATE FUNCTION snowflake_last() RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_last_wrapper' LANGUAGE c VOLATILE PARALLEL RESTRICTED;
COMMENT ON FUNCTION snowflake_last() IS 'the last ID that this session generated';

CREATE FUNCTION gene_next(key bigint) RETURNS bigint
AS 'MODULE_PATHNAME', 'gene_next_wrapper' LANGUAGE c VOLATILE STRICT PARALLEL RESTRICTED;
COMMENT ON FUNCTION gene_next(bigint) IS 'a new ID that carries the gene of key';

-- The marks; src/ids/marks.rs says why each is stored twice. Everyone may
-- read them, so that a database's owner can dump it.
CREATE SEQUENCE snowflake_internal.mark MINVALUE 0;
CREATE SEQUENCE snowflake_internal.gene_mark MINVALUE 0;
CREATE SEQUENCE snowflake_internal.dumped_mark MINVALUE 0;
CREATE SEQUENCE snowflake_internal.dumped_gene_mark MINVALUE 0;
SELECT snowflake_internal.make_private('TABLE', 'snowflake_internal.mark'),
       snowflake_internal.make_private('TABLE', 'snowflake_internal.gene_mark'),
       snowflake_internal.make_private('TABLE', 'snowflake_internal.dumped_mark'),
       snowflake_internal.make_private('TABLE', 'snowflake_internal.dumped_gene_mark');
GRANT SELECT ON ALL SEQUENCES IN SCHEMA snowflake_internal TO PUBLIC;
SELECT pg_catalog.pg_extension_config_dump('snowflake_internal.dumped_mark', '');
SELECT pg_catalog.pg_extension_config_dump('snowflake_internal.dumped_gene_mark', '');

CREATE FUNCTION snowflake_internal.seed_marks() RETURNS void
AS 'MODULE_PATHNAME', 'seed_marks_wrapper' LANGUAGE c;
SELECT snowflake_internal.seed_marks();
DROP FUNCTION snowflake_internal.seed_marks();

-- A column may have changed from plain to gene IDs, or back; see src/ids/kinds.rs.
CREATE FUNCTION snowflake_internal.level_kinds() RETURNS event_trigger
AS 'MODULE_PATHNAME', 'level_kinds_wrapper' LANGUAGE c;
CREATE EVENT TRIGGER snowflake_ext_kinds ON ddl_command_end
WHEN TAG IN ('ALTER TABLE', 'ALTER FOREIGN TABLE', 'ALTER DOMAIN')
EXECUTE FUNCTION snowflake_internal.level_kinds();
ALTER EVENT TRIGGER snowflake_ext_kinds ENABLE ALWAYS;

-- Giving a new row the gene ID for its key. See src/planner/default.rs.

CREATE FUNCTION snowflake_internal.default_support(internal) RETURNS internal
AS 'MODULE_PATHNAME', 'default_support_wrapper' LANGUAGE c STRICT;

CREATE FUNCTION gene_default() RETURNS bigint
AS 'MODULE_PATHNAME', 'gene_default_wrapper' LANGUAGE c VOLATILE PARALLEL RESTRICTED
SUPPORT snowflake_internal.default_support;
COMMENT ON FUNCTION gene_default()
IS 'as a DEFAULT, a new ID that carries the gene of the key in the column''s CHECK';

-- Only raises an error. Plans call it, so it must not depend on default privileges.
CREATE FUNCTION snowflake_internal.null_key(rel oid, num integer) RETURNS bigint
AS 'MODULE_PATHNAME', 'null_key_wrapper' LANGUAGE c VOLATILE STRICT PARALLEL SAFE;
GRANT EXECUTE ON FUNCTION snowflake_internal.null_key(oid, integer) TO PUBLIC;

CREATE FUNCTION gene_assign() RETURNS trigger
AS 'MODULE_PATHNAME', 'gene_assign_wrapper' LANGUAGE c;
COMMENT ON FUNCTION gene_assign()
IS 'trigger that fills a null ID from gene_next(), by the CHECK or by arguments (id_column, key_column)';

-- Planning the time of an ID as the ID itself. See src/planner/time.rs.

CREATE FUNCTION snowflake_internal.time_support(internal) RETURNS internal
AS 'MODULE_PATHNAME', 'time_support_wrapper' LANGUAGE c STRICT;

-- The ends of the range of IDs, of one sign, whose time passes a test such as '>=' against a
-- value. They are NULL if no ID does. An empty layout stands for the setting. Plans call them,
-- so they must not depend on default privileges.
CREATE FUNCTION snowflake_internal.lowest_id(test text, value anyelement, layout text, negative boolean)
RETURNS bigint AS 'MODULE_PATHNAME', 'lowest_id_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE;
GRANT EXECUTE ON FUNCTION snowflake_internal.lowest_id TO PUBLIC;

CREATE FUNCTION snowflake_internal.highest_id(test text, value anyelement, layout text, negative boolean)
RETURNS bigint AS 'MODULE_PATHNAME', 'highest_id_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE;
GRANT EXECUTE ON FUNCTION snowflake_internal.highest_id TO PUBLIC;

-- Taking IDs apart and putting them together. Without a layout these read the
-- setting, and are STABLE; with one they are IMMUTABLE.

CREATE FUNCTION snowflake_parse(id bigint,
    OUT created_at timestamptz, OUT worker_id integer, OUT datacenter_id integer,
    OUT machine_id integer, OUT gene integer, OUT sequence integer)
AS 'MODULE_PATHNAME', 'snowflake_parse_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE
SUPPORT snowflake_internal.time_support;
COMMENT ON FUNCTION snowflake_parse(bigint) IS 'the fields of an ID';

CREATE FUNCTION snowflake_parse(id bigint, layout text,
    OUT created_at timestamptz, OUT worker_id integer, OUT datacenter_id integer,
    OUT machine_id integer, OUT gene integer, OUT sequence integer)
AS 'MODULE_PATHNAME', 'snowflake_parse_as_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
SUPPORT snowflake_internal.time_support;
COMMENT ON FUNCTION snowflake_parse(bigint, text) IS 'the fields of an ID under a given layout';

CREATE FUNCTION snowflake_time(id bigint) RETURNS timestamptz
AS 'MODULE_PATHNAME', 'snowflake_time_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE
SUPPORT snowflake_internal.time_support;
COMMENT ON FUNCTION snowflake_time(bigint) IS 'the time in an ID';

CREATE FUNCTION snowflake_time(id bigint, layout text) RETURNS timestamptz
AS 'MODULE_PATHNAME', 'snowflake_time_as_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
SUPPORT snowflake_internal.time_support;
COMMENT ON FUNCTION snowflake_time(bigint, text) IS 'the time in an ID under a given layout';

CREATE FUNCTION snowflake_floor(at timestamptz) RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_floor_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE
SUPPORT snowflake_internal.time_support;
COMMENT ON FUNCTION snowflake_floor(timestamptz) IS 'the smallest ID of a moment';

CREATE FUNCTION snowflake_floor(at timestamptz, layout text) RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_floor_as_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
SUPPORT snowflake_internal.time_support;
COMMENT ON FUNCTION snowflake_floor(timestamptz, text)
IS 'the smallest ID of a moment under a given layout';

CREATE FUNCTION snowflake_make(at timestamptz, worker_id bigint, sequence bigint) RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_make_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_make(timestamptz, bigint, bigint) IS 'the ID that has these fields';

CREATE FUNCTION snowflake_make(at timestamptz, worker_id bigint, sequence bigint, layout text)
RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_make_as_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_make(timestamptz, bigint, bigint, text)
IS 'the ID that has these fields under a given layout';

CREATE FUNCTION snowflake_internal.layout_presets()
RETURNS TABLE (name text, definition text, epoch timestamptz, tick interval,
               workers bigint, ids_per_second bigint, expires_at timestamptz)
AS 'MODULE_PATHNAME', 'layout_presets_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE ROWS 12;

CREATE VIEW snowflake_layouts AS SELECT * FROM snowflake_internal.layout_presets();
GRANT SELECT ON snowflake_layouts TO PUBLIC;
COMMENT ON VIEW snowflake_layouts IS 'the preset layouts, with their capacity and expiry';

CREATE FUNCTION snowflake_internal.guess_presets(id bigint) RETURNS SETOF text
AS 'MODULE_PATHNAME', 'guess_presets_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE ROWS 5;

CREATE FUNCTION snowflake_guess(id bigint)
RETURNS TABLE (layout text, created_at timestamptz, worker_id integer, datacenter_id integer,
               machine_id integer, gene integer, sequence integer)
LANGUAGE sql STABLE STRICT PARALLEL SAFE ROWS 5
BEGIN ATOMIC
    SELECT * FROM snowflake_internal.guess_presets(id) AS preset, snowflake_parse(id, preset);
END;
COMMENT ON FUNCTION snowflake_guess(bigint)
IS 'the presets under which an ID has a plausible time, with its fields';

-- IDs as text.

CREATE FUNCTION snowflake_encode(id bigint, format text DEFAULT 'base32') RETURNS text
AS 'MODULE_PATHNAME', 'snowflake_encode_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_encode(bigint, text) IS 'an ID as fixed-width base32 or base62';

CREATE FUNCTION snowflake_decode(encoded text, format text DEFAULT 'base32') RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_decode_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_decode(text, text) IS 'the ID that snowflake_encode() wrote';

CREATE FUNCTION snowflake_serial(prefix text DEFAULT '', utc_offset interval DEFAULT '0')
RETURNS text
AS 'MODULE_PATHNAME', 'snowflake_serial_wrapper' LANGUAGE c VOLATILE STRICT PARALLEL RESTRICTED;
COMMENT ON FUNCTION snowflake_serial(text, interval) IS 'a new ID as a readable serial number';

CREATE FUNCTION snowflake_serial_of(id bigint, prefix text DEFAULT '', utc_offset interval DEFAULT '0')
RETURNS text
AS 'MODULE_PATHNAME', 'snowflake_serial_of_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_serial_of(bigint, text, interval)
IS 'the serial number of an existing ID';

CREATE FUNCTION snowflake_serial_id(serial text, utc_offset interval DEFAULT '0') RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_serial_id_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_serial_id(text, interval) IS 'the ID behind a serial number';

-- IDs as people paste them, and as other systems store them.
--
-- A literal in quotes, and a parameter whose type a driver leaves open, resolve to
-- text. The integer types resolve to numeric. A double precision resolves to
-- neither, which is right: it has lost an ID's last digits.

CREATE FUNCTION snowflake_id(pasted text) RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_id_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_id(text) IS 'the ID in pasted digits';

CREATE FUNCTION snowflake_id(pasted numeric) RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_id_numeric_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_id(numeric) IS 'the ID in a number, which may be unsigned';

-- These read the server's status, as snowflake_status does, and so stay in the leader.
CREATE FUNCTION snowflake_inspect(pasted text)
RETURNS TABLE (form text, layout text, id bigint, created_at timestamptz,
               worker_id integer, gene integer, sequence integer)
AS 'MODULE_PATHNAME', 'snowflake_inspect_wrapper'
LANGUAGE c STABLE STRICT PARALLEL RESTRICTED ROWS 5 COST 100;
COMMENT ON FUNCTION snowflake_inspect(text)
IS 'what a pasted ID, code, serial number or UUID may be, likeliest first';

CREATE FUNCTION snowflake_inspect(pasted numeric)
RETURNS TABLE (form text, layout text, id bigint, created_at timestamptz,
               worker_id integer, gene integer, sequence integer)
AS 'MODULE_PATHNAME', 'snowflake_inspect_numeric_wrapper'
LANGUAGE c STABLE STRICT PARALLEL RESTRICTED ROWS 5 COST 100;
COMMENT ON FUNCTION snowflake_inspect(numeric) IS 'what a number may be as an ID, likeliest first';

-- Time-ordered UUIDs.

CREATE FUNCTION comb_uuid() RETURNS uuid
AS 'MODULE_PATHNAME', 'comb_uuid_wrapper' LANGUAGE c VOLATILE PARALLEL SAFE;
COMMENT ON FUNCTION comb_uuid() IS 'a new version 7 UUID, above every earlier one';

CREATE FUNCTION comb_uuid(at timestamptz) RETURNS uuid
AS 'MODULE_PATHNAME', 'comb_uuid_at_wrapper' LANGUAGE c VOLATILE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION comb_uuid(timestamptz) IS 'a new version 7 UUID for a given time';

CREATE FUNCTION comb_floor(at timestamptz) RETURNS uuid
AS 'MODULE_PATHNAME', 'comb_floor_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION comb_floor(timestamptz) IS 'the smallest version 7 UUID of a millisecond';

CREATE FUNCTION comb_time(uuid uuid) RETURNS timestamptz
AS 'MODULE_PATHNAME', 'comb_time_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION comb_time(uuid) IS 'the time in a version 1, 6 or 7 UUID';

CREATE FUNCTION comb_time(uuid uuid, style text) RETURNS timestamptz
AS 'MODULE_PATHNAME', 'comb_time_as_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION comb_time(uuid, text)
IS 'the time in a .NET COMB of style postgresql, sqlserver or legacy';

-- How far a reader by cursor can go, and who holds it back.

-- Has the library loaded while a poll is planned. See src/planner/poll.rs.
CREATE FUNCTION snowflake_internal.horizon_support(internal) RETURNS internal
AS 'MODULE_PATHNAME', 'horizon_support_wrapper' LANGUAGE c STRICT;

-- STABLE, so that they can bound an index scan. PARALLEL RESTRICTED, because only the
-- leader remembers the one value that a snapshot has.
CREATE FUNCTION snowflake_horizon() RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_horizon_wrapper' LANGUAGE c STABLE PARALLEL RESTRICTED
SUPPORT snowflake_internal.horizon_support;
COMMENT ON FUNCTION snowflake_horizon()
IS 'the ID below which this statement sees every row that there will ever be';

CREATE FUNCTION gene_horizon() RETURNS bigint
AS 'MODULE_PATHNAME', 'gene_horizon_wrapper' LANGUAGE c STABLE PARALLEL RESTRICTED
SUPPORT snowflake_internal.horizon_support;
COMMENT ON FUNCTION gene_horizon()
IS 'the gene ID below which this statement sees every row that there will ever be';

-- A holder has a pid or, once it is prepared, an xid. One that was prepared before the
-- server started has no time.
CREATE FUNCTION snowflake_internal.holders()
RETURNS TABLE (pid integer, xid xid, kind text, first_id bigint, since timestamptz)
AS 'MODULE_PATHNAME', 'holders_wrapper' LANGUAGE c VOLATILE PARALLEL RESTRICTED ROWS 10;

-- For our own functions, which don't know the schema that the extension is in.
CREATE VIEW snowflake_internal.in_flight AS
SELECT pid, gid, kind, first_id, coalesce(since, prepared) AS since
FROM snowflake_internal.holders() LEFT JOIN pg_catalog.pg_prepared_xacts ON transaction = xid
WHERE pid IS NOT NULL OR gid IS NOT NULL;

CREATE VIEW snowflake_in_flight AS
SELECT pid, gid, kind, first_id, since FROM snowflake_internal.in_flight;
GRANT SELECT ON snowflake_internal.in_flight, snowflake_in_flight TO PUBLIC;
COMMENT ON VIEW snowflake_in_flight
IS 'the unfinished transactions of this database that have made IDs, and so hold a horizon back';

-- Health, and the ways out of a wrong clock and of being a copy.

-- An obstacle is what stops IDs or, on a standby, would stop them once it was
-- promoted. A remedy is its hint. copied_by_promotion is never true, and keeps its place
-- because the columns after it are found by theirs.
CREATE FUNCTION snowflake_internal.generator_status(
    OUT worker_id integer, OUT layout text, OUT expires_at timestamptz,
    OUT last_id bigint, OUT clock_lead interval, OUT ids_issued bigint, OUT waits bigint,
    OUT clock_steps_back bigint, OUT ignored_clock_jump interval, OUT mark bigint,
    OUT problem text, OUT gene_worker_bits integer, OUT gene_clock_lead interval,
    OUT gene_mark bigint, OUT gene_problem text,
    OUT in_recovery boolean, OUT copied_from text, OUT copied_by_promotion boolean,
    OUT obstacle text, OUT remedy text, OUT gene_obstacle text, OUT gene_remedy text,
    OUT first_worker_id integer, OUT worker_count integer, OUT layout_fingerprint text,
    OUT incarnation bigint, OUT system_identifier bigint)
AS 'MODULE_PATHNAME', 'generator_status_wrapper' LANGUAGE c VOLATILE PARALLEL RESTRICTED;

-- The status with one verdict, trouble, which is null if all is well. Gene IDs
-- count only in a database that has made some. snowflake_fleet() reads this view
-- on other servers, which may have other versions, so it only ever gains columns.
CREATE VIEW snowflake_internal.health AS
SELECT coalesce(obstacle, CASE WHEN gene_mark IS NOT NULL THEN gene_obstacle END) AS trouble,
       pg_catalog.clock_timestamp() AS clock, status.*
FROM snowflake_internal.generator_status() AS status;

CREATE VIEW snowflake_status AS
SELECT worker_id, layout, expires_at, last_id, clock_lead, ids_issued, waits, clock_steps_back,
       ignored_clock_jump, mark, problem, gene_worker_bits, gene_clock_lead, gene_mark,
       gene_problem, in_recovery, CASE WHEN in_recovery THEN trouble END AS problem_if_promoted,
       copied_from
FROM snowflake_internal.health;
GRANT SELECT ON snowflake_status TO PUBLIC;
COMMENT ON VIEW snowflake_status IS 'the health of the generator';

CREATE VIEW snowflake_metrics AS
SELECT name, value
FROM snowflake_internal.health, LATERAL (VALUES
    ('healthy', (trouble IS NULL)::integer::double precision),
    ('in_recovery', in_recovery::integer),
    ('copied', (copied_from IS NOT NULL)::integer),
    ('worker_id', coalesce(worker_id, -1)),
    ('worker_count', worker_count),
    ('expires_in_seconds', extract(epoch FROM expires_at) - extract(epoch FROM clock)),
    ('clock_lead_seconds', extract(epoch FROM clock_lead)),
    ('gene_clock_lead_seconds', extract(epoch FROM gene_clock_lead)),
    ('ignored_clock_jump_seconds', coalesce(extract(epoch FROM ignored_clock_jump), 0)),
    ('clock_steps_back', clock_steps_back),
    ('ids_issued', ids_issued),
    ('waits', waits),
    ('oldest_in_flight_seconds',
     (SELECT greatest(extract(epoch FROM clock - min(since)), 0) FROM snowflake_in_flight))
) AS metric (name, value);
GRANT SELECT ON snowflake_internal.health, snowflake_metrics TO PUBLIC;
COMMENT ON VIEW snowflake_metrics IS 'the health of the generator as numbers, for monitoring';

-- Its page says which server last made IDs here; see src/ids/copies.rs.
CREATE SEQUENCE snowflake_internal.origin;
SELECT snowflake_internal.make_private('TABLE', 'snowflake_internal.origin');

CREATE FUNCTION snowflake_internal.record_origin() RETURNS void
AS 'MODULE_PATHNAME', 'record_origin_wrapper' LANGUAGE c;
SELECT snowflake_internal.record_origin();
DROP FUNCTION snowflake_internal.record_origin();

CREATE FUNCTION snowflake_accept_copy() RETURNS void
AS 'MODULE_PATHNAME', 'snowflake_accept_copy_wrapper' LANGUAGE c VOLATILE;
COMMENT ON FUNCTION snowflake_accept_copy()
IS 'vouches that the server this one was copied from makes no more IDs; superuser only';

CREATE FUNCTION snowflake_reset_clock() RETURNS void
AS 'MODULE_PATHNAME', 'snowflake_reset_clock_wrapper' LANGUAGE c VOLATILE;
COMMENT ON FUNCTION snowflake_reset_clock()
IS 'resumes from the present clock, at the risk of repeating IDs; superuser only';

-- From an ID or a key to a shard.

CREATE FUNCTION gene_shard(id bigint, shards integer DEFAULT 4096) RETURNS integer
AS 'MODULE_PATHNAME', 'gene_shard_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION gene_shard(bigint, integer) IS 'the shard of a gene ID';

CREATE FUNCTION gene_key_shard(key bigint, shards integer DEFAULT 4096) RETURNS integer
AS 'MODULE_PATHNAME', 'gene_key_shard_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION gene_key_shard(bigint, integer) IS 'the shard of a key, and of its gene IDs';

CREATE FUNCTION gene_route(id bigint, databases integer, tables integer,
    OUT db_index integer, OUT table_index integer)
AS 'MODULE_PATHNAME', 'gene_route_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION gene_route(bigint, integer, integer) IS 'the database and table of a gene ID';

CREATE FUNCTION gene_key_route(key bigint, databases integer, tables integer,
    OUT db_index integer, OUT table_index integer)
AS 'MODULE_PATHNAME', 'gene_key_route_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION gene_key_route(bigint, integer, integer) IS 'the database and table of a key';

CREATE FUNCTION gene_matches(id bigint, key bigint) RETURNS boolean
AS 'MODULE_PATHNAME', 'gene_matches_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION gene_matches(bigint, bigint) IS 'whether an ID carries the gene of a key';

CREATE FUNCTION gene_hash(value text) RETURNS integer
AS 'MODULE_PATHNAME', 'gene_hash_text_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION gene_hash(text) IS 'a gene for a text key';

CREATE FUNCTION gene_hash(value uuid) RETURNS integer
AS 'MODULE_PATHNAME', 'gene_hash_uuid_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION gene_hash(uuid) IS 'a gene for a UUID key';

CREATE FUNCTION gene_hash(value bigint) RETURNS integer
AS 'MODULE_PATHNAME', 'gene_hash_bigint_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION gene_hash(bigint) IS 'a gene for an integer key whose low bits are skewed';

CREATE FUNCTION gene_spread(key bigint, subkey bigint, ways integer) RETURNS integer
AS 'MODULE_PATHNAME', 'gene_spread_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION gene_spread(bigint, bigint, integer)
IS 'the one of a hot key''s genes that subkey picks';

CREATE FUNCTION gene_spread_all(key bigint, ways integer) RETURNS integer[]
AS 'MODULE_PATHNAME', 'gene_spread_all_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION gene_spread_all(bigint, integer) IS 'all the genes of a hot key';

CREATE FUNCTION gene_reshard_plan(from_shards integer, to_shards integer)
RETURNS TABLE (gene integer, from_shard integer, to_shard integer)
AS 'MODULE_PATHNAME', 'gene_reshard_plan_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION gene_reshard_plan(integer, integer)
IS 'the genes that move when the number of shards changes';

CREATE FUNCTION jump_shard(key bigint, shards integer) RETURNS integer
AS 'MODULE_PATHNAME', 'jump_shard_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION jump_shard(bigint, integer) IS 'the jump consistent hash of a key';

-- Picking a node from a ring.

CREATE FUNCTION ketama_node(key text, nodes text[]) RETURNS text
AS 'MODULE_PATHNAME', 'ketama_node_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION ketama_node(text, text[]) IS 'the node of a key on a ketama ring';

CREATE FUNCTION ketama_node(key text, nodes text[], weights integer[]) RETURNS text
AS 'MODULE_PATHNAME', 'ketama_node_weighted_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION ketama_node(text, text[], integer[])
IS 'the node of a key on a ketama ring of weighted nodes';

-- Not STRICT, since null weights stand for equal ones.
CREATE FUNCTION ketama_node(key text, nodes text[], weights integer[], style text) RETURNS text
AS 'MODULE_PATHNAME', 'ketama_node_styled_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION ketama_node(text, text[], integer[], text)
IS 'the node of a key on a ring of style libketama or stable';

-- Hash operator classes that put a row in remainder gene % modulus.
--
-- Partitioning uses support function 2, which yields the gene. Function 1 stays
-- the ordinary hash, as a hash join may pick it up. Besides the integers, each
-- family has the type oid, standing for a bare gene: the planner hook prunes
-- with its "has this gene" operators. Those are no equalities, so they are
-- neither HASHES nor MERGES, and oid has no function 1 to index or join by.
--
-- A hash family needs an operator for every pair of its types, hence the loops.
CREATE PROCEDURE snowflake_internal.create_opclass(kind text, shift integer, symbol text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    types CONSTANT text[] := '{int8,int4,int2,oid}';
    family CONSTANT text := format('%s.gene_%s_ops', snowflake_internal.home(), kind);
    hash CONSTANT text := format('snowflake_internal.%s_partition_hash', kind);
    test CONSTANT text := format('snowflake_internal.%s_has_gene', kind);
    add CONSTANT text := format('ALTER OPERATOR FAMILY %s USING hash ADD ', family);
    l text;
    r text;
BEGIN
    FOREACH l IN ARRAY types LOOP
        EXECUTE format('CREATE FUNCTION %s(%s, int8) RETURNS int8 AS %L, %L
                        LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE',
                       hash, l, 'MODULE_PATHNAME',
                       CASE l WHEN 'oid' THEN 'key' ELSE kind END || '_partition_hash_wrapper');
    END LOOP;
    EXECUTE format('CREATE OPERATOR CLASS %s FOR TYPE int8 USING hash AS
                    OPERATOR 1 =, FUNCTION 1 hashint8(int8), FUNCTION 2 %s(int8, int8)',
                   family, hash);
    EXECUTE add || format('FUNCTION 1 hashint4(int4), FUNCTION 2 %1$s(int4, int8),
                           FUNCTION 1 hashint2(int2), FUNCTION 2 %1$s(int2, int8),
                           FUNCTION 2 %1$s(oid, int8)', hash);

    FOR l, r IN SELECT * FROM unnest(types) a, unnest(types) b WHERE (a, b) <> ('int8', 'int8') LOOP
        IF 'oid' NOT IN (l, r) THEN
            EXECUTE add || format('OPERATOR 1 = (%s, %s)', l, r);
            CONTINUE;
        END IF;
        EXECUTE format('CREATE FUNCTION %s(%s, %s) RETURNS bool IMMUTABLE STRICT PARALLEL SAFE
                        RETURN ($1::int8 >> %s) & 4095 = ($2::int8 >> %s) & 4095',
                       test, l, r, (l <> 'oid')::int * shift, (r <> 'oid')::int * shift);
        EXECUTE format('CREATE OPERATOR snowflake_internal.%s
                        (LEFTARG = %s, RIGHTARG = %s, FUNCTION = %s)', symbol, l, r, test);
        EXECUTE add || format('OPERATOR 1 snowflake_internal.%s (%s, %s)', symbol, l, r);
    END LOOP;
END $$;

CALL snowflake_internal.create_opclass('id', 10, '##=');
CALL snowflake_internal.create_opclass('key', 0, '#=');
DROP PROCEDURE snowflake_internal.create_opclass;

-- A class serves one type. This one finds all its members in the family.
CREATE OPERATOR CLASS gene_key_int4_ops FOR TYPE int4 USING hash FAMILY gene_key_ops AS STORAGE int4;

COMMENT ON OPERATOR CLASS gene_id_ops USING hash IS 'partitions by the gene that an ID carries';
COMMENT ON OPERATOR CLASS gene_key_ops USING hash IS 'partitions by the gene of a bigint key';
COMMENT ON OPERATOR CLASS gene_key_int4_ops USING hash IS 'partitions by the gene of an integer key';

-- Running a statement under the caller's search_path.
--
-- Our own code runs under a fixed search_path, so that no user's object can
-- stand in for one of PostgreSQL's. But a statement on a user's table may run
-- that user's event triggers, constraints, index expressions and policies, which
-- expect the path of the session. A public function therefore has no SET clause
-- and only passes the path on, and such statements go through the functions
-- below. Every name in those statements must carry its schema.

-- The SET clause undoes set_config() when the function returns.
CREATE FUNCTION snowflake_internal.execute_with_path(statement text, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('search_path', path, true);
    EXECUTE statement;
END $$;

CREATE FUNCTION snowflake_internal.query_with_path(query text, path text) RETURNS SETOF record
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('search_path', path, true);
    RETURN QUERY EXECUTE query;
END $$;

-- A relation's name under any path. The text of a regclass won't do, because it
-- leaves out the schema of a temporary table.
CREATE FUNCTION snowflake_internal.qualified_name(rel regclass) RETURNS text
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('%I.%I', VARIADIC object_names)
    FROM pg_identify_object_as_address('pg_class'::regclass, rel, 0)
    WHERE object_names IS NOT NULL
$$;

-- What pg_get_constraintdef() or its like gives under the caller's search_path, which is
-- the one under which the text will be read again.
CREATE FUNCTION snowflake_internal.definition(getter name, object oid, path text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT text FROM snowflake_internal.query_with_path(
        format('SELECT pg_catalog.%I(%L::pg_catalog.oid)', getter, object), path) AS (text text)
$$;

-- Making the partitions of a table that is partitioned by gene.

CREATE FUNCTION snowflake_internal.check_gene_partitioned(parent regclass) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (
        SELECT FROM pg_partitioned_table JOIN pg_opclass ON pg_opclass.oid = partclass[0]
        WHERE partrelid = parent AND partnatts = 1
          AND opcname IN ('gene_id_ops', 'gene_key_ops', 'gene_key_int4_ops')
          AND opcnamespace = snowflake_internal.home()
    ) THEN
        RAISE wrong_object_type USING
            MESSAGE = format('%s is not partitioned by gene', parent),
            HINT = 'Create it with PARTITION BY HASH (id_column gene_id_ops) '
                   'or PARTITION BY HASH (key_column gene_key_ops); '
                   'an integer key takes gene_key_int4_ops. If the table is partitioned by range '
                   'first, name one of its partitions.';
    END IF;
END $$;

-- Warns if the column is a gene_id_ops partition key, and so is no place for the
-- IDs of snowflake_next().
CREATE FUNCTION snowflake_internal.warn_if_gene_id_key(rel regclass, col name) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (
        SELECT FROM pg_partitioned_table
        JOIN pg_opclass ON pg_opclass.oid = partclass[0]
        JOIN pg_attribute ON (attrelid, attnum) = (partrelid, partattrs[0])
        WHERE partrelid = rel AND attname = col
          AND opcname = 'gene_id_ops' AND opcnamespace = snowflake_internal.home()
    ) THEN
        RAISE WARNING USING
            MESSAGE = format('snowflake_next() would fill the partitions of %s unevenly', rel),
            DETAIL = format('The gene in column "%s" picks the partition. These IDs carry no '
                            'gene, and the bits in its place seldom change.', col),
            HINT = 'Make the IDs with gene_default() or gene_next(key), or partition by a plain '
                   'hash of the column.';
    END IF;
END $$;

-- Whether the default of a column, or else of its domain, is snowflake_next().
CREATE FUNCTION snowflake_internal.defaults_to_next(rel regclass, col name) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_get_expr(
               coalesce((SELECT adbin FROM pg_attrdef WHERE (adrelid, adnum) = (attrelid, attnum)),
                        (SELECT typdefaultbin FROM pg_type WHERE oid = atttypid)), rel)
           IS NOT DISTINCT FROM
           format('%s.snowflake_next()', snowflake_internal.home())::regprocedure::text
    FROM pg_attribute WHERE (attrelid, attname) = (rel, col)
$$;

CREATE FUNCTION snowflake_internal.create_partitions(
    parent regclass, shards integer, servers name[], path text)
RETURNS SETOF regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- Counted from 1, whatever bounds the caller's array has.
    hosts CONSTANT name[] := ARRAY(SELECT unnest(servers));
    schema regnamespace;
    stem text;
    child text;
BEGIN
    IF parent IS NULL OR shards IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'parent and shards must not be null';
    ELSIF shards NOT BETWEEN 1 AND 4096 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('shards must be from 1 to 4096, not %s', shards);
    ELSIF array_position(hosts, NULL) IS NOT NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'servers must not contain nulls';
    ELSIF cardinality(servers) NOT BETWEEN 1 AND shards
       OR cardinality(servers) > (SELECT count(DISTINCT host) FROM unnest(hosts) host) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('servers must name from 1 to %s servers, each once', shards),
            HINT = 'Leave servers out to make local partitions.';
    END IF;
    PERFORM snowflake_internal.check_gene_partitioned(parent);
    IF EXISTS (SELECT FROM pg_inherits WHERE inhparent = parent) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%s has partitions already', parent),
            HINT = 'To change the number of shards, use gene_reshard().';
    END IF;

    PERFORM snowflake_internal.warn_if_gene_id_key(parent, attname)
    FROM pg_partitioned_table JOIN pg_attribute ON (attrelid, attnum) = (partrelid, partattrs[0])
    WHERE partrelid = parent AND snowflake_internal.defaults_to_next(parent, attname);

    -- Shorten the name rather than let the server cut the number off.
    SELECT relnamespace, relname INTO schema, stem FROM pg_class WHERE oid = parent;
    WHILE octet_length(stem || '_' || shards - 1) > 63 LOOP
        stem := left(stem, -1);
    END LOOP;

    FOR shard IN 0 .. shards - 1 LOOP
        child := format('%s.%I', schema, stem || '_' || shard);
        PERFORM snowflake_internal.execute_with_path(format(
            CASE WHEN servers IS NULL
                THEN 'CREATE TABLE %s PARTITION OF %s FOR VALUES WITH (MODULUS %s, REMAINDER %s)'
                ELSE 'CREATE FOREIGN TABLE %s PARTITION OF %s
                      FOR VALUES WITH (MODULUS %s, REMAINDER %s) SERVER %I'
            END,
            child, snowflake_internal.qualified_name(parent), shards, shard,
            hosts[1 + shard % cardinality(servers)]), path);
        RETURN NEXT child::regclass;
    END LOOP;
END $$;

CREATE FUNCTION gene_partition(parent regclass, shards integer, servers name[] DEFAULT NULL)
RETURNS SETOF regclass
LANGUAGE sql
BEGIN ATOMIC
    SELECT snowflake_internal.create_partitions(
        parent, shards, servers, pg_catalog.current_setting('search_path'));
END;
COMMENT ON FUNCTION gene_partition(regclass, integer, name[])
IS 'creates the partitions of a table that is partitioned by gene, here or on foreign servers';

-- How evenly the rows of a gene table are spread.

-- The partitions of a table that is partitioned by hash.
CREATE FUNCTION snowflake_internal.hash_partitions(parent regclass)
RETURNS TABLE (child regclass, modulus bigint, remainder integer)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT oid, bound[1]::bigint, bound[2]::integer
    FROM pg_inherits JOIN pg_class ON oid = inhrelid,
         regexp_match(pg_get_expr(relpartbound, 0), '([0-9]+), remainder ([0-9]+)') AS bound
    WHERE inhparent = parent
$$;

-- A partition's fair share of the rows is its share of the genes, so partitions
-- are compared by their rows for each gene.
CREATE FUNCTION snowflake_internal.measure_skew(
    parent regclass, threshold double precision, path text)
RETURNS TABLE (partition regclass, shard integer, rows bigint, ratio numeric, hot boolean, bar text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- Counting through the parent needs no privilege on the partitions.
    counting CONSTANT text := format('SELECT tableoid, pg_catalog.count(*) FROM %s GROUP BY 1',
                                     snowflake_internal.qualified_name(parent));
BEGIN
    IF NOT (threshold > 0 AND threshold < 'infinity') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('threshold must be a finite number above 0, not %s', threshold);
    END IF;
    PERFORM snowflake_internal.check_gene_partitioned(parent);

    RETURN QUERY
    WITH counted AS (
        SELECT child, sum(n) AS n
        FROM (SELECT inhrelid AS child, relid::oid AS leaf
              FROM pg_inherits, pg_partition_tree(inhrelid) WHERE inhparent = parent) AS tree
        LEFT JOIN snowflake_internal.query_with_path(counting, path) AS (leaf oid, n bigint)
            USING (leaf)
        GROUP BY child
    ), shards AS (
        -- The genes from 0 to 4095 that leave this remainder; above 4095 there are none.
        SELECT child, remainder, coalesce(n, 0) AS n,
               (4095 - remainder + modulus) / modulus AS genes
        FROM counted JOIN snowflake_internal.hash_partitions(parent) USING (child)
    ), weighed AS (
        -- Both sides of n / total = genes / all genes are multiplied out, to stay exact.
        SELECT *, n * sum(genes) OVER () AS actual, genes * sum(n) OVER () AS fair,
               n * 4096 / greatest(genes, 1) AS density
        FROM shards
    )
    SELECT child::regclass, remainder, n::bigint,
           coalesce(round(actual / nullif(fair, 0), 2), 0),
           actual > threshold::numeric * fair,
           repeat('#', ceil(40 * density / greatest(max(density) OVER (), 1))::integer)
    FROM weighed ORDER BY remainder;
END $$;

CREATE FUNCTION gene_skew(parent regclass, threshold double precision DEFAULT 1.5)
RETURNS TABLE (partition regclass, shard integer, rows bigint, ratio numeric, hot boolean, bar text)
LANGUAGE sql STABLE STRICT
BEGIN ATOMIC
    SELECT * FROM snowflake_internal.measure_skew(
        parent, threshold, pg_catalog.current_setting('search_path'));
END;
COMMENT ON FUNCTION gene_skew(regclass, double precision)
IS 'the rows in each partition, against its share of the genes';

-- The number of the column that the genes come from, or null if no CHECK leads to one.
CREATE FUNCTION snowflake_internal.gene_key_column(rel oid) RETURNS smallint
AS 'MODULE_PATHNAME', 'gene_key_column_wrapper' LANGUAGE c STABLE STRICT;

-- SQL for the gene of a row, and for its key, under any search_path.
CREATE FUNCTION snowflake_internal.gene_expressions(parent regclass, OUT gene text, OUT key text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('((%s)::pg_catalog.int8 OPERATOR(pg_catalog.>>) %s) OPERATOR(pg_catalog.&) 4095',
                  value, CASE opcname WHEN 'gene_id_ops' THEN 10 ELSE 0 END),
           coalesce((SELECT quote_ident(attname) FROM pg_attribute
                     WHERE (attrelid, attnum) = (parent, snowflake_internal.gene_key_column(parent))),
                    CASE opcname WHEN 'gene_id_ops' THEN 'NULL::pg_catalog.text' ELSE value END)
    FROM pg_partitioned_table
    JOIN pg_opclass ON pg_opclass.oid = partclass[0]
    LEFT JOIN pg_attribute ON (attrelid, attnum) = (partrelid, partattrs[0]),
         coalesce(quote_ident(attname), pg_get_expr(partexprs, parent)) AS value
    WHERE partrelid = parent
$$;

-- The table is read twice, so that only the keys of the heaviest genes are counted.
CREATE FUNCTION snowflake_internal.find_hotspots(parent regclass, top integer, path text)
RETURNS TABLE (gene integer, partition regclass, rows bigint, share numeric, top_key text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
DECLARE
    counting text;
BEGIN
    IF top < 1 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('top must be at least 1, not %s', top);
    END IF;
    PERFORM snowflake_internal.check_gene_partitioned(parent);

    SELECT format($query$
        WITH genes AS (
            SELECT gene, pg_catalog.count(*) AS n, pg_catalog.sum(pg_catalog.count(*)) OVER () AS total
            FROM (SELECT %1$s FROM %3$s) AS t (gene) GROUP BY gene
        ), heaviest AS (
            SELECT * FROM genes WHERE gene IS NOT NULL ORDER BY n DESC, gene LIMIT %4$s
        ), keys AS (
            SELECT DISTINCT ON (gene) gene, key::pg_catalog.text
            FROM (SELECT %1$s, %2$s FROM %3$s) AS t (gene, key)
            WHERE key IS NOT NULL AND gene OPERATOR(pg_catalog.=) ANY (SELECT gene FROM heaviest)
            GROUP BY gene, t.key ORDER BY gene, pg_catalog.count(*) DESC, t.key
        )
        SELECT heaviest.*, key
        FROM heaviest LEFT JOIN keys ON heaviest.gene OPERATOR(pg_catalog.=) keys.gene
    $query$, gene, key, snowflake_internal.qualified_name(parent), top)
    INTO counting FROM snowflake_internal.gene_expressions(parent);

    RETURN QUERY
    SELECT gene::integer, child, n, round(n / total, 4), key
    FROM snowflake_internal.query_with_path(counting, path)
        AS (gene bigint, n bigint, total numeric, key text)
    LEFT JOIN snowflake_internal.hash_partitions(parent) ON gene % modulus = remainder
    ORDER BY n DESC, gene;
END $$;

CREATE FUNCTION gene_hotspots(parent regclass, top integer DEFAULT 10)
RETURNS TABLE (gene integer, partition regclass, rows bigint, share numeric, top_key text)
LANGUAGE sql STABLE STRICT ROWS 10
BEGIN ATOMIC
    SELECT * FROM snowflake_internal.find_hotspots(
        parent, top, pg_catalog.current_setting('search_path'));
END;
COMMENT ON FUNCTION gene_hotspots(regclass, integer)
IS 'the genes with the most rows, and the most frequent key of each';

-- Comparing the servers that make IDs for one set of tables.
--
-- Each is asked for its row of snowflake_internal.health, as JSON, so that servers
-- with other versions can answer too. An answer may have a "failure" instead.

-- Reads a relation on a postgres_fdw server, through a foreign table that is
-- rolled back. The first query connects, so the second one times the round trip.
CREATE FUNCTION snowflake_internal.read_remote(
    server name, schema name, relation name, columns text, path text)
RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    asked timestamptz;
    answer jsonb;
BEGIN
    PERFORM snowflake_internal.execute_with_path(format(
        'CREATE FOREIGN TABLE pg_temp.snowflake_fleet (%s) SERVER %I
         OPTIONS (schema_name %L, table_name %L)', columns, server, schema, relation), path);
    FOR attempt IN 1 .. 2 LOOP
        asked := clock_timestamp();
        EXECUTE 'SELECT to_jsonb(remote.*) FROM pg_temp.snowflake_fleet AS remote' INTO answer;
    END LOOP;
    answer := answer || jsonb_build_object('our_clock', asked + (clock_timestamp() - asked) / 2);
    RAISE SQLSTATE 'SF000';
EXCEPTION WHEN SQLSTATE 'SF000' THEN
    RETURN answer;
END $$;

CREATE FUNCTION snowflake_internal.ask_foreign_server(server name, path text) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    detail text;
BEGIN
    BEGIN
        RETURN snowflake_internal.read_remote(server, 'snowflake_internal', 'health',
            'first_worker_id integer, worker_count integer, layout pg_catalog.text,
             layout_fingerprint pg_catalog.text, gene_worker_bits integer,
             clock pg_catalog.timestamptz, trouble pg_catalog.text, in_recovery boolean,
             copied_from pg_catalog.text, incarnation bigint, system_identifier bigint', path);
    EXCEPTION WHEN undefined_table THEN
        -- 0.1.0 has only this view, which we expect in the same schema as ours.
        RETURN snowflake_internal.read_remote(
            server, (SELECT nspname FROM pg_namespace WHERE oid = snowflake_internal.home()),
            'snowflake_status',
            $sql$first_worker_id integer OPTIONS (column_name 'worker_id'), layout pg_catalog.text,
                 gene_worker_bits integer, trouble pg_catalog.text OPTIONS (column_name 'problem')$sql$,
            path);
    END;
EXCEPTION
    WHEN undefined_table THEN
        RETURN jsonb_build_object('failure', 'snowflake_ext is not installed in its database');
    WHEN OTHERS THEN
        GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
        RETURN jsonb_build_object(
            'failure', concat_ws(': ', SQLERRM, nullif(split_part(detail, E'\n', 1), '')));
END $$;

-- The postgres_fdw servers with these names or, for null, those that hold gene partitions.
CREATE FUNCTION snowflake_internal.foreign_servers(names name[]) RETURNS SETOF name
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    usable CONSTANT name[] := ARRAY(
        SELECT srvname FROM pg_foreign_server
        JOIN pg_foreign_data_wrapper AS wrapper ON wrapper.oid = srvfdw
        JOIN pg_proc AS handler ON handler.oid = fdwhandler
        WHERE proname = 'postgres_fdw_handler');
    wanted name;
BEGIN
    FOREACH wanted IN ARRAY coalesce(names, '{}') LOOP
        IF wanted IS NULL THEN
            RAISE null_value_not_allowed USING MESSAGE = 'servers must not contain nulls';
        ELSIF wanted <> ALL (usable) THEN
            RAISE undefined_object USING
                MESSAGE = format('there is no postgres_fdw server "%s"', wanted),
                HINT = 'Name servers from pg_foreign_server, or leave the argument out.';
        END IF;
    END LOOP;

    RETURN QUERY
    WITH RECURSIVE below (rel) AS (
        SELECT partrelid FROM pg_partitioned_table JOIN pg_opclass ON pg_opclass.oid = partclass[0]
        WHERE opcnamespace = snowflake_internal.home() AND starts_with(opcname, 'gene_')
        UNION
        SELECT inhrelid FROM pg_inherits JOIN below ON inhparent = rel
    )
    SELECT srvname FROM pg_foreign_server
    WHERE srvname = ANY (usable)
      AND coalesce(srvname = ANY (names), oid IN (SELECT ftserver FROM pg_foreign_table
                                                  JOIN below ON rel = ftrelid))
    ORDER BY srvname;
END $$;

-- The other primary nodes of a Citus cluster, if this is one. Each call connects
-- anew, so our clock is read when the answer arrives rather than halfway.
CREATE FUNCTION snowflake_internal.ask_citus_nodes() RETURNS TABLE (server text, answer jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    question CONSTANT text :=
        'SELECT pg_catalog.to_jsonb(health.*) FROM snowflake_internal.health';
    node record;
    reply record;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'citus') THEN
        RETURN;
    END IF;
    FOR node IN
        SELECT nodename, nodeport FROM pg_dist_node
        WHERE isactive AND noderole = 'primary' AND groupid <> (TABLE pg_dist_local_group)
        ORDER BY 1, 2
    LOOP
        SELECT success, result INTO reply FROM master_run_on_worker(
            ARRAY[node.nodename], ARRAY[node.nodeport], ARRAY[question], false);
        server := format('%s:%s', node.nodename, node.nodeport);
        IF reply.success THEN
            answer := reply.result::jsonb || jsonb_build_object('our_clock', clock_timestamp());
        ELSE
            answer := jsonb_build_object('failure', reply.result);
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;

-- Whether two servers can make the same ID. Two databases of one server share its
-- generator, and a standby makes no IDs beside its own primary.
CREATE FUNCTION snowflake_internal.can_collide(a snowflake_internal.health, b snowflake_internal.health)
RETURNS boolean
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT a.first_worker_id::bigint < b.first_worker_id::bigint + coalesce(b.worker_count, 1)
       AND b.first_worker_id::bigint < a.first_worker_id::bigint + coalesce(a.worker_count, 1)
       AND (a.incarnation = b.incarnation) IS NOT TRUE
       AND (a.system_identifier = b.system_identifier AND (a.in_recovery OR b.in_recovery))
           IS NOT TRUE
$$;

CREATE FUNCTION snowflake_internal.survey_fleet(servers name[], path text)
RETURNS TABLE (server text, worker_id integer, worker_count integer, layout text,
               clock_offset interval, problem text)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH answers (name, answer, place) AS MATERIALIZED (
        SELECT '(this server)', to_jsonb(health.*) || jsonb_build_object('our_clock', clock), 0
        FROM snowflake_internal.health
        UNION ALL
        SELECT name, snowflake_internal.ask_foreign_server(name, path), 1
        FROM snowflake_internal.foreign_servers(servers) AS name
        UNION ALL
        SELECT *, 2 FROM snowflake_internal.ask_citus_nodes() WHERE servers IS NULL
    ), members AS MATERIALIZED (
        SELECT row_number() OVER (ORDER BY place, name COLLATE "C") AS number, name,
               jsonb_populate_record(NULL::snowflake_internal.health, answer) AS health,
               (answer ->> 'our_clock')::timestamptz AS our_clock, answer ->> 'failure' AS failure
        FROM answers
    )
    SELECT it.name, (it.health).first_worker_id,
           CASE WHEN it.failure IS NULL THEN coalesce((it.health).worker_count, 1) END,
           (it.health).layout, (it.health).clock - it.our_clock,
           nullif(concat_ws('; ',
               'could not be asked: ' || it.failure,
               (it.health).trouble,
               'it is a copy of ' || CASE WHEN (it.health).trouble IS NULL THEN (it.health).copied_from END,
               (SELECT 'its worker IDs overlap with those of '
                       || string_agg(other.name, ', ' ORDER BY other.number)
                FROM members AS other
                WHERE other.number <> it.number
                  AND snowflake_internal.can_collide(it.health, other.health)),
               CASE WHEN coalesce((it.health).layout_fingerprint <> (here.health).layout_fingerprint,
                                  lower((it.health).layout) <> lower((here.health).layout))
                    THEN 'its layout differs from that of this server' END,
               CASE WHEN (it.health).gene_worker_bits <> (here.health).gene_worker_bits
                    THEN 'its gene_worker_bits differs from that of this server' END,
               CASE WHEN it.failure IS NULL THEN snowflake_internal.shard_differences(it.name::name, path) END), '')
    FROM members AS it JOIN members AS here ON here.number = 1
    ORDER BY it.number
$$;

CREATE FUNCTION snowflake_fleet(servers name[] DEFAULT NULL)
RETURNS TABLE (server text, worker_id integer, worker_count integer, layout text,
               clock_offset interval, problem text)
LANGUAGE sql
BEGIN ATOMIC
    SELECT * FROM snowflake_internal.survey_fleet(servers, pg_catalog.current_setting('search_path'));
END;
COMMENT ON FUNCTION snowflake_fleet(name[])
IS 'the worker IDs, layouts and clocks of this server and its shard servers, and what is wrong';

-- Counters. Each is a sequence in the schema snowflake_counter, so PostgreSQL
-- keeps its owner, its grants and its value. A line of its comment, the label,
-- has its segment and, where the sequence can't be named so, its name.
--
-- Like public, the schema belongs to the owner of the database. CREATE on it lets
-- a role create counters, and also make claims.

CREATE SCHEMA snowflake_counter;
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

CREATE VIEW snowflake_internal.live_counters AS
SELECT coalesce(label.name, registered.name, rel.relname::text) COLLATE "C" AS name,
       least(greatest(coalesce(label.segment, registered.segment, 1000), seqcache),
             2147483647)::integer AS segment,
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

-- The statements that move an existing column over to snowflake_next().
--
-- A table may have thousands of partitions, and the catalogs' statistics may
-- know nothing of them yet. To stay linear, the adoption functions follow the
-- catalogs' indexes from one column at a time: OFFSET 0 keeps the planner from
-- reordering a lookup, and enable_seqscan from scanning a catalog for each. JIT
-- is off because the cost of a disabled scan would set it off.

-- The constraints that involve a column, with the foreign keys that point at it.
CREATE FUNCTION snowflake_internal.column_constraints(rel oid, num smallint)
RETURNS SETOF pg_catalog.pg_constraint
LANGUAGE plpgsql STABLE ROWS 2 SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM pg_constraint WHERE oid = ANY (ARRAY(
        SELECT objid FROM pg_depend
        WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, rel, num)
          AND classid = 'pg_constraint'::regclass));
END $$;

-- The sequences that a column owns: a serial's, or an identity's.
CREATE FUNCTION snowflake_internal.column_sequences(rel oid, num smallint)
RETURNS TABLE (sequence regclass, is_identity boolean)
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    RETURN QUERY
    SELECT objid::regclass, deptype = 'i' FROM pg_depend
    WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, rel, num)
      AND classid = 'pg_class'::regclass AND deptype IN ('a', 'i')
      AND (SELECT relkind FROM pg_class WHERE oid = objid) = 'S';
END $$;

-- The columns that must hold whatever this one holds: itself, those with a
-- foreign key to any of them, and their namesakes in parents and children.
CREATE FUNCTION snowflake_internal.linked_columns(tbl regclass, col name)
RETURNS SETOF pg_catalog.pg_attribute
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
    WITH RECURSIVE linked (rel, num, name) AS (
        SELECT attrelid, attnum, attname FROM pg_attribute WHERE (attrelid, attname) = (tbl, col)
        UNION
        SELECT next.*
        FROM linked, LATERAL (
            SELECT source.*
            FROM snowflake_internal.column_constraints(rel, num),
                 unnest(confkey, conkey) AS pair (target, source),
                 LATERAL (SELECT attrelid, attnum, attname FROM pg_attribute
                          WHERE (attrelid, attnum) = (conrelid, pair.source) OFFSET 0) AS source
            WHERE contype = 'f' AND (confrelid, pair.target) = (rel, num)
            UNION ALL
            SELECT namesake.*
            FROM (SELECT inhrelid FROM pg_inherits WHERE inhparent = rel
                  UNION ALL
                  SELECT inhparent FROM pg_inherits WHERE inhrelid = rel) AS kin (relative),
                 LATERAL (SELECT attrelid, attnum, attname FROM pg_attribute
                          WHERE (attrelid, attname) = (relative, name) OFFSET 0) AS namesake
        ) AS next
    )
    SELECT (SELECT pg_attribute FROM pg_attribute WHERE (attrelid, attnum) = (rel, num)) FROM linked
$$;

-- The linked columns that are too narrow for the new IDs.
CREATE FUNCTION snowflake_internal.narrow_columns(tbl regclass, col name)
RETURNS SETOF pg_catalog.pg_attribute
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM snowflake_internal.linked_columns(tbl, col) WHERE attlen IN (2, 4)
$$;

-- The column in the table, and in the tables that inherit it.
CREATE FUNCTION snowflake_internal.family_columns(tbl regclass, col name)
RETURNS SETOF pg_catalog.pg_attribute
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
    WITH RECURSIVE tree (rel) AS (
        SELECT tbl::oid
        UNION
        SELECT inhrelid
        FROM tree, LATERAL (SELECT inhrelid FROM pg_inherits WHERE inhparent = rel OFFSET 0) AS child
    )
    SELECT member.*
    FROM tree, LATERAL (SELECT * FROM pg_attribute
                        WHERE (attrelid, attname) = (rel, col) OFFSET 0) AS member
$$;

-- Refuses, by name, whatever keeps these columns from becoming bigint.
CREATE FUNCTION snowflake_internal.check_widenable(narrow pg_catalog.pg_attribute[]) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    obstacles text;
BEGIN
    SELECT string_agg(DISTINCT format('Column %I of %s %s.', attname, attrelid::regclass, why), E'\n')
    INTO obstacles
    FROM unnest(narrow) AS col, LATERAL (
        SELECT 'has the type ' || atttypid::regtype
        WHERE atttypid NOT IN ('int2'::regtype, 'int4'::regtype)
        UNION ALL
        SELECT 'is stored on a foreign server' FROM pg_foreign_table WHERE ftrelid = attrelid
        UNION ALL
        SELECT 'is part of the partition key' FROM pg_depend
        WHERE (classid, objid, objsubid, refobjid, deptype)
            = ('pg_class'::regclass, attrelid, attnum, attrelid, 'i')
    ) AS found (why);
    IF obstacles IS NOT NULL THEN
        RAISE feature_not_supported USING
            MESSAGE = 'cannot widen every column to bigint', DETAIL = obstacles,
            HINT = 'Change those columns to bigint yourself, then adopt the table.';
    END IF;

    -- ALTER TABLE rebuilds indexes, constraints and statistics, but none of these.
    SELECT string_agg(DISTINCT coalesce(
               pg_describe_object('pg_class'::regclass, ev_class, 0),
               pg_describe_object(classid, objid, 0)), ', ')
    INTO obstacles
    FROM unnest(narrow) AS col
    CROSS JOIN LATERAL (
        SELECT classid, objid FROM pg_depend
        WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum)
        OFFSET 0) AS dependent
    LEFT JOIN pg_rewrite ON (classid, objid, rulename) = ('pg_rewrite'::regclass, pg_rewrite.oid, '_RETURN')
    WHERE classid = ANY ('{pg_rewrite,pg_policy,pg_trigger,pg_proc,pg_publication_rel}'::regclass[])
       OR classid = 'pg_attrdef'::regclass
          AND attnum <> (SELECT adnum FROM pg_attrdef WHERE oid = objid);
    IF obstacles IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('cannot widen a column used by %s', obstacles),
            HINT = 'In one transaction, drop them, adopt the table, and create them again. Or call '
                   'snowflake_adopt_online(), which carries views, policies and triggers along.';
    END IF;
END $$;

-- Refuses a column whose IDs must carry a gene, as plain IDs would fail its CHECK.
CREATE FUNCTION snowflake_internal.check_not_gene_id(tbl regclass, col name) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    matches CONSTANT regprocedure :=
        format('%s.gene_matches(bigint, bigint)', snowflake_internal.home());
    culprit record;
BEGIN
    -- The call's first argument is the column, which may be cast to bigint.
    SELECT conname, conrelid::regclass INTO culprit
    FROM snowflake_internal.linked_columns(tbl, col),
         snowflake_internal.column_constraints(attrelid, attnum)
    WHERE contype = 'c' AND strpos(conbin::text, format(':funcid %s ', matches::oid)) > 0
      AND EXISTS (
          SELECT FROM unnest(ARRAY['gene_matches(%I,', 'gene_matches((%I)::bigint,',
                                   'gene_matches(id => %I,', 'gene_matches(id => (%I)::bigint,']) AS call
          WHERE strpos(pg_get_expr(conbin, conrelid), format(call, attname)) > 0)
    ORDER BY coninhcount, conrelid <> tbl, conname LIMIT 1;
    IF FOUND THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('column "%s" of %s holds gene IDs', col, tbl),
            DETAIL = format('IDs from snowflake_next() carry no gene, and would violate '
                            'constraint "%s" of %s.', culprit.conname, culprit.conrelid),
            HINT = 'Give the column DEFAULT gene_default() instead.';
    END IF;
END $$;

-- Refuses a column that can't have snowflake_next() as its default, however wide it is.
CREATE FUNCTION snowflake_internal.check_takes_new_ids(tbl regclass, col name) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target CONSTANT pg_attribute := snowflake_internal.integer_column(tbl, col);
BEGIN
    IF target.attinhcount > 0 THEN
        RAISE wrong_object_type USING
            MESSAGE = format('column "%s" of %s is inherited', col, tbl),
            HINT = 'Adopt the parent table.';
    ELSIF target.attgenerated <> '' THEN
        RAISE wrong_object_type USING
            MESSAGE = format('column "%s" of %s is a generated column', col, tbl);
    END IF;
    PERFORM snowflake_internal.check_not_gene_id(tbl, col);
END $$;

CREATE FUNCTION snowflake_internal.check_adoptable(tbl regclass, col name) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.check_takes_new_ids(tbl, col);
    PERFORM snowflake_internal.check_widenable(
        ARRAY(SELECT snowflake_internal.narrow_columns(tbl, col)));
END $$;

CREATE FUNCTION snowflake_internal.adoption_plan(tbl regclass, col name) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    family CONSTANT pg_attribute[] := ARRAY(SELECT snowflake_internal.family_columns(tbl, col));
BEGIN
    -- From 17 on, partitions share their parent's identity and lose it with it.
    RETURN QUERY
    SELECT format('ALTER TABLE %s ALTER COLUMN %I DROP IDENTITY;',
                  snowflake_internal.qualified_name(attrelid), col)
    FROM unnest(family)
    WHERE attidentity <> ''
      AND NOT (current_setting('server_version_num')::integer >= 170000
               AND (SELECT relispartition FROM pg_class WHERE oid = attrelid));

    -- One statement for each table, so that it is rewritten once.
    RETURN QUERY
    SELECT format('ALTER TABLE %s %s /* rewrites the table */;',
                  snowflake_internal.qualified_name(attrelid),
                  string_agg(format('ALTER COLUMN %I TYPE bigint', attname), ', ' ORDER BY attnum))
    FROM snowflake_internal.narrow_columns(tbl, col) WHERE attinhcount = 0
    GROUP BY attrelid ORDER BY attrelid <> tbl, attrelid::regclass::text COLLATE "C";

    RETURN QUERY
    SELECT format('ALTER TABLE %s ALTER COLUMN %I SET DEFAULT %s.snowflake_next();',
                  snowflake_internal.qualified_name(tbl), col, snowflake_internal.home())
    FROM unnest(family)
    WHERE NOT (atthasdef AND snowflake_internal.defaults_to_next(attrelid, col))
    LIMIT 1;

    -- The old sequence is kept: other tables or the application may draw on it.
    -- Left tied to the column, it would be dropped with the table, and tools
    -- would try to setval it to the highest ID.
    RETURN QUERY
    SELECT format('ALTER SEQUENCE %s OWNED BY NONE;', snowflake_internal.qualified_name(sequence))
    FROM unnest(family), snowflake_internal.column_sequences(attrelid, attnum)
    WHERE NOT is_identity
    ORDER BY 1;
END $$;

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

-- What adoption leaves as it is, though the new IDs may break it. These are
-- warnings and not errors, because most of them rest on a guess.

CREATE FUNCTION snowflake_internal.regexp_quote(literal text) RETURNS text
LANGUAGE sql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT regexp_replace(literal, E'[][\\\\^$.|?*+(){}]', E'\\\\\\&', 'g')
$$;

-- Whether a type is smallint or integer, or a domain over one.
CREATE FUNCTION snowflake_internal.is_narrow(type oid) RETURNS boolean
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY[oid, typbasetype] && '{int2,int4}'::regtype[]::oid[] FROM pg_type WHERE oid = type
$$;

CREATE FUNCTION snowflake_internal.warn_of_sequence(tbl regclass, col name) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
BEGIN
    IF EXISTS (
        SELECT FROM snowflake_internal.family_columns(tbl, col)
        WHERE attidentity <> '' OR (SELECT pg_get_expr(adbin, adrelid) LIKE '%nextval(%'
                                    FROM pg_attrdef WHERE (adrelid, adnum) = (attrelid, attnum))
    ) THEN
        RAISE WARNING USING
            MESSAGE = format('lastval() and currval() will not give the new IDs of %s', tbl),
            DETAIL = 'They may give the ID of another row instead, without an error.',
            HINT = format('Read the ID with INSERT ... RETURNING %I.', col);
    END IF;
END $$;

-- Whether a CHECK can be evaluated without side effects. It may call only functions
-- of PostgreSQL's or ours that change nothing, and no type or operator of a user's,
-- since those can run any code. An enum can't.
CREATE FUNCTION snowflake_internal.is_harmless(con pg_catalog.pg_constraint) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
    SELECT NOT EXISTS (
        SELECT FROM regexp_matches(con.conbin::text, ':(?:op)?funcid ([0-9]+)', 'g') AS called
        JOIN pg_proc ON oid = called[1]::oid
        WHERE provolatile = 'v' OR proparallel <> 's'
           OR pronamespace <> 'pg_catalog'::regnamespace
              AND probin IS DISTINCT FROM 'MODULE_PATHNAME'
    ) AND NOT EXISTS (
        SELECT FROM pg_depend
        WHERE (classid, objid, deptype) = ('pg_constraint'::regclass, con.oid, 'n')
          AND (refclassid = 'pg_operator'::regclass
               OR refclassid = 'pg_type'::regclass
                  AND (SELECT typtype FROM pg_type WHERE oid = refobjid) <> 'e')
    )
$$;

-- Whether a CHECK rejects a row that has this ID in column num and is otherwise
-- null. The result is null if the CHECK can't be tried.
CREATE FUNCTION snowflake_internal.rejects(con pg_catalog.pg_constraint, num smallint, id bigint)
RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- A field of a null row has the column's type, but runs no domain's constraints.
    fields CONSTANT text := string_agg(
        CASE attnum WHEN num THEN format('$1 AS %I', attname)
                    ELSE format('(NULL::%s).%I', snowflake_internal.qualified_name(attrelid), attname)
        END, ', ')
        FROM pg_attribute WHERE attrelid = con.conrelid AND attnum = ANY (con.conkey);
    rejected boolean;
BEGIN
    IF snowflake_internal.is_harmless(con) THEN
        EXECUTE format('SELECT (%s) IS FALSE FROM (SELECT %s) AS trial',
                       pg_get_expr(con.conbin, con.conrelid), coalesce(fields, '$1 AS value'))
        INTO rejected USING id;
    END IF;
    RETURN rejected;
EXCEPTION
    WHEN data_exception THEN RETURN true;
    WHEN syntax_error_or_access_rule_violation THEN RETURN NULL;
END $$;

-- Tries the next ID on the CHECKs of the linked columns, and of their domains.
CREATE FUNCTION snowflake_internal.warn_of_checks(tbl regclass, col name, upcoming bigint)
RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    tried record;
    rejected boolean;
BEGIN
    FOR tried IN
        SELECT DISTINCT ON ((con).oid, attname) con, attnum,
               pg_describe_object('pg_constraint'::regclass, (con).oid, 0) AS description
        FROM snowflake_internal.linked_columns(tbl, col), LATERAL (
            SELECT snowflake_internal.column_constraints(attrelid, attnum)
            UNION ALL
            SELECT pg_constraint FROM pg_constraint WHERE contypid = atttypid
        ) AS candidates (con)
        WHERE (con).contype = 'c' AND (con).coninhcount = 0
    LOOP
        rejected := snowflake_internal.rejects(tried.con, tried.attnum, upcoming);
        -- If a small ID fails too, the nulls in the other columns may be the cause.
        -- Then only a CHECK that has an integer constant is suspect.
        IF rejected AND cardinality((tried.con).conkey) > 1
           AND snowflake_internal.rejects(tried.con, tried.attnum, 1) THEN
            CONTINUE WHEN (tried.con).conbin::text !~ ':consttype 2[013] ';
            rejected := NULL;
        END IF;
        CONTINUE WHEN NOT rejected;
        RAISE WARNING USING
            MESSAGE = format('%s %s reject the new IDs', tried.description,
                             CASE WHEN rejected THEN 'will' ELSE 'may' END),
            DETAIL = format('It is %s, and the next ID is about %s.',
                            pg_get_constraintdef((tried.con).oid), upcoming),
            HINT = 'Change or drop the constraint, unless it allows IDs of that size.';
    END LOOP;
END $$;

-- Whether a trigger function seems to copy column col of its row to an integer.
-- It looks for a cast, an assignment or an INSERT. The columns in `widened`, each
-- given as its table's OID and its number, will be no integers for long.
CREATE FUNCTION snowflake_internal.copies_to_integer(source text, rel oid, col name, widened text[])
RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    WITH code (body, int) AS (
        -- In lower case and without quotes, with <id> for NEW.col and OLD.col.
        SELECT regexp_replace(
                   lower(replace(source, '"', '')),
                   format('\m(new|old)\.%s(?!\w)', snowflake_internal.regexp_quote(lower(col))),
                   '<id>', 'g'),
               '(?:smallint|integer|int[24]?)\M'
    ), statements AS (
        SELECT statement, written[1] AS verb, written[2] AS target, written[3] AS list
        FROM code, string_to_table(body, ';') AS statement,
             regexp_match(statement, '\m(insert\s+into|update)\s+(?:\w+\.)?(\w+)\s*(\([^)]*\))?')
                 AS written
        WHERE strpos(statement, '<id>') > 0
    ), integers AS (
        SELECT statements.*, snowflake_internal.regexp_quote(lower(attname)) AS name
        FROM statements, pg_attribute
        WHERE attrelid = ANY (CASE WHEN target IS NULL THEN ARRAY[rel] ELSE ARRAY(
                  SELECT oid FROM pg_class WHERE lower(relname) = target COLLATE "C") END)
          AND attnum > 0 AND snowflake_internal.is_narrow(atttypid)
          AND attrelid || '.' || attnum <> ALL (widened)
    )
    SELECT body ~ format('<id>\s*(::|as\s)\s*%1$s|\m%1$s\s*(:?=|default)\s*<id>', int)
        OR EXISTS (SELECT FROM regexp_matches(body, '(\w+)\s+' || int, 'g') AS variable
                   WHERE body ~ format('\m%1$s\s*:=\s*<id>|<id>\s+into\s+%1$s\M', variable[1]))
        OR EXISTS (SELECT FROM integers WHERE CASE
                   WHEN verb IS NULL THEN statement ~ format('\mnew\.%s\s*:?=\s*<id>', name)
                   WHEN verb = 'update' THEN statement ~ format('(\mset|,)\s*%s\s*=\s*<id>', name)
                   ELSE list IS NULL OR list ~ format('[(,]\s*%s\s*[,)]', name) END)
    FROM code
$$;

CREATE FUNCTION snowflake_internal.warn_of_triggers(tbl regclass, col name) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    widened CONSTANT text[] := ARRAY(
        SELECT attrelid || '.' || attnum FROM snowflake_internal.narrow_columns(tbl, col));
    family CONSTANT oid[] := ARRAY(SELECT attrelid FROM snowflake_internal.family_columns(tbl, col));
    -- The bits of tgtype that mean BEFORE INSERT FOR EACH ROW.
    before_insert CONSTANT integer := 7;
    suspect record;
BEGIN
    FOR suspect IN
        SELECT attrelid, attname, tgtype, tgfoid::regprocedure AS function,
               pg_describe_object('pg_trigger'::regclass, oid, 0) AS description,
               (SELECT prosrc FROM pg_proc WHERE oid = tgfoid) AS source,
               encode(tgargs, 'escape') AS arguments
        FROM snowflake_internal.linked_columns(tbl, col), LATERAL (
            SELECT * FROM pg_trigger
            WHERE tgrelid = attrelid AND NOT tgisinternal AND tgparentid = 0 AND tgenabled <> 'D'
            OFFSET 0) AS own
    LOOP
        IF suspect.tgtype & before_insert = before_insert AND suspect.source ~* 'nextval'
           AND suspect.attname = col AND suspect.attrelid = ANY (family)
           AND suspect.source || ' ' || replace(suspect.arguments, E'\\000', ' ') ~* format(
               '(?<![[:alnum:]_])%s(?![[:alnum:]_])', snowflake_internal.regexp_quote(col)) THEN
            RAISE WARNING USING
                MESSAGE = format('%s calls nextval()', suspect.description),
                DETAIL = format('If %s sets column "%s", new rows will keep getting the old '
                                'kind of ID.', suspect.function, col),
                HINT = 'Drop the trigger, or make it leave the column alone.';
        END IF;
        IF snowflake_internal.copies_to_integer(
               suspect.source, suspect.attrelid, suspect.attname, widened) THEN
            RAISE WARNING USING
                MESSAGE = format('%s may copy the ID to an integer', suspect.description),
                DETAIL = format('%s uses column "%s" with a smallint or integer, which the new '
                                'IDs would overflow.', suspect.function, suspect.attname),
                HINT = 'Change each variable, cast and column that receives the ID to bigint.';
        END IF;
    END LOOP;
END $$;

-- For users.id, the names of a reference are user_id, users_id and userid, alone or
-- after a prefix as in owner_user_id. A name such as users.user_no is one itself.
-- They are returned in lower case, and may repeat.
CREATE FUNCTION snowflake_internal.reference_names(tbl name, col name) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    plural CONSTANT text := lower(tbl);
    own CONSTANT text := lower(col);
    stem text;
    names text[];
BEGIN
    FOREACH stem IN ARRAY ARRAY[
        plural,
        CASE WHEN plural LIKE '_%s' THEN left(plural, -1) END,
        CASE WHEN plural LIKE '_%es' THEN left(plural, -2) END,
        CASE WHEN plural LIKE '%ies' THEN left(plural, -3) || 'y' END]
    LOOP
        CONTINUE WHEN stem IS NULL;
        names := names || ARRAY[stem || 'id', stem || '_id'] || CASE
            WHEN own = 'id' THEN NULL
            WHEN starts_with(own, stem) AND own <> stem THEN ARRAY[own]
            ELSE ARRAY[stem || own, stem || '_' || own] END;
    END LOOP;
    RETURN names;
END $$;

CREATE FUNCTION snowflake_internal.reference_pattern(tbl regclass, col name) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('(^|_)(%s)$', string_agg(snowflake_internal.regexp_quote(name), '|'))
    FROM pg_class, unnest(snowflake_internal.reference_names(relname, col)) AS name
    WHERE oid = tbl
$$;

CREATE FUNCTION snowflake_internal.warn_of_references(tbl regclass, col name) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    pattern CONSTANT text := snowflake_internal.reference_pattern(tbl, col);
    suspect record;
BEGIN
    FOR suspect IN
        SELECT attrelid::regclass AS rel, attname, atttypid::regtype AS type
        FROM (SELECT attrelid, attnum, attname, atttypid FROM pg_attribute
              WHERE attnum > 0 AND attinhcount = 0 AND attlen IN (2, 4) AND attname ~* pattern
              EXCEPT
              SELECT attrelid, attnum, attname, atttypid
              FROM snowflake_internal.linked_columns(tbl, col)) AS named
        WHERE snowflake_internal.is_narrow(atttypid)
          AND (SELECT relkind IN ('r', 'p', 'f') AND NOT pg_is_other_temp_schema(relnamespace)
                      AND relnamespace::regnamespace::text NOT IN ('pg_catalog', 'information_schema')
               FROM pg_class WHERE oid = attrelid)
          AND NOT EXISTS (SELECT FROM snowflake_internal.column_constraints(attrelid, attnum)
                          WHERE contype = 'f' AND conrelid = attrelid AND attnum = ANY (conkey))
        ORDER BY attrelid, attnum
    LOOP
        RAISE WARNING USING
            MESSAGE = format('column "%s" of %s is named like a reference to %s',
                             suspect.attname, suspect.rel, tbl),
            DETAIL = format('It has no foreign key, so it keeps the type %s, which is too small '
                            'for the new IDs.', suspect.type),
            HINT = 'If it holds these IDs, change its type to bigint.';
    END LOOP;
END $$;

-- Adoption refuses while the database has code that counts on the column's sequence, and that
-- would go wrong without an error. Code is read as text, so these look only for what leaves
-- little doubt, and the warnings name the rest.

-- The sequences from which a column takes its values.
CREATE FUNCTION snowflake_internal.drawn_sequences(tbl regclass, col name) RETURNS SETOF regclass
LANGUAGE sql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET standard_conforming_strings = on AS $$
    SELECT sequence
    FROM pg_attribute, snowflake_internal.column_sequences(attrelid, attnum)
    WHERE (attrelid, attname) = (tbl, col) AND is_identity
    UNION
    SELECT seqrelid
    FROM pg_attribute
    JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    JOIN pg_depend ON (classid, objid, refclassid) = ('pg_attrdef'::regclass, oid, 'pg_class'::regclass)
    JOIN pg_sequence ON seqrelid = refobjid
    WHERE (attrelid, attname) = (tbl, col) AND pg_get_expr(adbin, adrelid) ~ '(?<![.\w])nextval\('
$$;

-- In lower case, without comments and double quotes.
CREATE FUNCTION snowflake_internal.bare_code(source text) RETURNS text
LANGUAGE sql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp
SET standard_conforming_strings = on AS $$
    SELECT regexp_replace(lower(replace(source, '"', '')), '--[^\n]*|/\*([^*]|\*(?!/))*\*/', ' ', 'g')
$$;

-- A pattern for a relation's name in such code, with its schema or without.
CREATE FUNCTION snowflake_internal.name_pattern(rel regclass) RETURNS text
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp
SET standard_conforming_strings = on AS $$
    SELECT format('(%s\.)?%s(?![\w.])', snowflake_internal.regexp_quote(lower(object_names[1])),
                  snowflake_internal.regexp_quote(lower(object_names[2])))
    FROM pg_identify_object_as_address('pg_class'::regclass, rel, 0)
$$;

-- The functions, defaults and rules that ask for the ID of a new row with currval() or lastval().
-- Where code calls nextval() itself, or another column shares the sequence, those calls may be right.
CREATE FUNCTION snowflake_internal.sequence_readers(tbl regclass, col name, sequence regclass)
RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    WITH dependent AS MATERIALIZED (
        SELECT DISTINCT classid, objid, refobjid = sequence AS is_on_sequence FROM pg_depend
        WHERE refclassid = 'pg_class'::regclass AND refobjid IN (tbl, sequence)
    ), source (classid, objid, text) AS (
        SELECT tableoid, oid, prosrc FROM pg_proc WHERE oid >= 16384 AND prosrc ~* 'currval|lastval'
        UNION ALL
        SELECT classid, objid, CASE
            WHEN classid = 'pg_proc'::regclass THEN pg_get_function_sqlbody(objid)
            WHEN classid = 'pg_rewrite'::regclass AND is_on_sequence THEN pg_get_ruledef(objid)
            WHEN classid = 'pg_attrdef'::regclass AND is_on_sequence THEN (
                SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
                WHERE oid = objid AND (adrelid, adnum) NOT IN (
                    SELECT attrelid, attnum FROM snowflake_internal.family_columns(tbl, col))) END
        FROM dependent
    ), code AS MATERIALIZED (
        SELECT classid, objid, snowflake_internal.bare_code(text) AS body FROM source WHERE text IS NOT NULL
    )
    SELECT DISTINCT pg_describe_object(classid, objid, 0) FROM code
    WHERE body !~ '\m(next|set)val\M' AND (
        body ~ format('\minsert\s+into\s+%s[^;]*;((?!\minsert\M).)*(\minsert\M[^;]*)?\mlastval\s*\(',
                      snowflake_internal.name_pattern(tbl))
        OR body ~ format('\mcurrval[\s(]+(pg_catalog\.)?pg_get_serial_sequence[\s(]+''%s''[^,]*,\s*''%s''',
                         snowflake_internal.name_pattern(tbl), snowflake_internal.regexp_quote(lower(col)))
        OR body ~ format('\mcurrval[\s(]+''%s''', snowflake_internal.name_pattern(sequence))
           AND NOT EXISTS (SELECT FROM code WHERE classid = 'pg_attrdef'::regclass AND body ~ '\mnextval\M'))
$$;

-- The triggers that put a sequence's value in the column of every new row.
CREATE FUNCTION snowflake_internal.overwriting_triggers(tbl regclass, col name) RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET standard_conforming_strings = on AS $$
    SELECT pg_describe_object('pg_trigger'::regclass, oid, 0)
    FROM snowflake_internal.family_columns(tbl, col), LATERAL (
        -- Those bits of tgtype mean BEFORE INSERT FOR EACH ROW.
        SELECT oid, tgfoid FROM pg_trigger
        WHERE tgrelid = attrelid AND tgtype & 7 = 7 AND tgparentid = 0 AND tgenabled IN ('O', 'A')
          AND tgqual IS NULL OFFSET 0) AS own
    WHERE (SELECT snowflake_internal.bare_code(prosrc) FROM pg_proc WHERE oid = tgfoid) ~ format(
        '^((?!\m(if|case|return)\M).)*(%1$s\s*:?=[\s(]*(select\s+)?%2$s|select\s+%2$s[^;]*\minto\s+%1$s)',
        format('\mnew\.%s(?!\w)', snowflake_internal.regexp_quote(lower(col))), '(pg_catalog\.)?nextval\M')
$$;

CREATE FUNCTION snowflake_internal.require_no_sequence_code(tbl regclass, col name) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    readers CONSTANT text := string_agg(reader, ', ' ORDER BY reader)
        FROM snowflake_internal.drawn_sequences(tbl, col) AS sequence,
             snowflake_internal.sequence_readers(tbl, col, sequence) AS reader;
    writers CONSTANT text := string_agg(writer, ', ' ORDER BY writer)
        FROM snowflake_internal.overwriting_triggers(tbl, col) AS writer;
BEGIN
    IF readers IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('the IDs of %s are read from its sequence by %s', tbl, readers),
            DETAIL = 'After adoption, currval() and lastval() would give the ID of another row, or none.',
            HINT = format('Read the ID with INSERT ... RETURNING %1$I, or as NEW.%1$I in a trigger.', col);
    ELSIF writers IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('the new IDs would be overwritten by %s', writers),
            DETAIL = format('It sets column "%s" from nextval(), whose values other servers repeat.', col),
            HINT = format('Drop the trigger, or have it set the column only if NEW.%I IS NULL.', col);
    END IF;
END $$;

-- Adoption refuses a column whose values would read as a wrong time, since retention would then
-- delete young rows. Those are serial IDs beyond the layout's first hour, and IDs of another layout.
--
-- A number doesn't say what made it, so we go by what a table in use looks like: its highest ID
-- is recent. One that reads as old is doubted if it has a likelier reading. The lowest ID may well
-- be old, so it is doubted only on evidence.

-- Whether the row that has an ID has a date or time within a day or so of `at`.
CREATE FUNCTION snowflake_internal.row_has_time(tbl regclass, col name, id bigint, at timestamptz, path text)
RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
    SELECT EXISTS (
        SELECT FROM pg_attribute, snowflake_internal.query_with_path(format(
            'SELECT 1 FROM %s WHERE %I OPERATOR(pg_catalog.=) %s
                AND %4$I OPERATOR(pg_catalog.>) pg_catalog.to_timestamp(%5$s)
                AND %4$I OPERATOR(pg_catalog.<) pg_catalog.to_timestamp(%6$s) LIMIT 1',
            snowflake_internal.qualified_name(tbl), col, id, attname,
            extract(epoch FROM at - interval '2 days'), extract(epoch FROM at + interval '1 day')),
            path) AS (one integer)
        WHERE attrelid = tbl AND atttypid = ANY ('{timestamptz,timestamp,date}'::regtype[])
          AND has_column_privilege(tbl, attnum, 'SELECT'))
$$;

-- Whether the table bears out a reading of an ID, by the row or by having pgEdge's default.
CREATE FUNCTION snowflake_internal.bears_out(tbl regclass, col name, id bigint, at timestamptz, path text)
RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT snowflake_internal.row_has_time(tbl, col, id, at, path)
        OR at = snowflake_time(id, 'pgedge') AND EXISTS (
            SELECT FROM pg_attribute JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
            WHERE (attrelid, attname) = (tbl::oid, col)
              AND starts_with(pg_get_expr(adbin, adrelid), 'snowflake.nextval('));
END;

-- How the layout in force reads an ID, and whether we know that to be right: the ID has the
-- worker that the manual sets aside for backfilling, or the table bears it out.
CREATE FUNCTION snowflake_internal.own_reading(tbl regclass, col name, id bigint, path text,
    OUT read_as timestamptz, OUT is_confirmed boolean)
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT created_at, worker_id IS NOT DISTINCT FROM 1023
                       OR snowflake_internal.bears_out(tbl, col, id, created_at, path)
    FROM snowflake_parse(id);
END;

-- The presets under which an ID is younger.
CREATE FUNCTION snowflake_internal.younger_readings(tbl regclass, col name, id bigint, path text)
RETURNS TABLE (layout text, read_as timestamptz, is_confirmed boolean)
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT layout, created_at, snowflake_internal.bears_out(tbl, col, id, created_at, path)
    FROM snowflake_guess(id) WHERE created_at > snowflake_time(id);
END;

-- The lowest ID of a moment under the layout in force, leaving out the serial IDs.
CREATE FUNCTION snowflake_internal.first_id_from(at timestamptz) RETURNS bigint
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT snowflake_internal.lowest_id('>=', at, '', false)
$$;

CREATE FUNCTION snowflake_internal.refuse_wrong_times(tbl regclass, col name, detail text, advice text)
RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('values in column "%s" of %s would read as a wrong time', col, tbl),
        DETAIL = detail || ' Retention would delete rows by that time.',
        HINT = format(
            '%s backfill those rows with snowflake_make(their_time, 1023, n). If the time is right, or '
            'you will never judge these rows by it, run this and adopt again: ALTER TABLE %s %sALTER '
            'COLUMN %I SET DEFAULT %s.snowflake_next();',
            coalesce(advice || ' Otherwise', 'First'), snowflake_internal.qualified_name(tbl),
            (SELECT format('ALTER COLUMN %I DROP IDENTITY, ', col) FROM pg_attribute
             WHERE (attrelid, attname) = (tbl, col) AND attidentity <> ''),
            col, snowflake_internal.home());
END $$;

-- A sequence's values lie close below it. Those of a column that has real IDs are spread over
-- more than an hour, even if a tool has set the sequence to the highest of them.
CREATE FUNCTION snowflake_internal.require_small_serials(tbl regclass, col name, lowest bigint, path text)
RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    first_id CONSTANT bigint := snowflake_internal.first_id_from('-infinity');
BEGIN
    PERFORM snowflake_internal.refuse_wrong_times(
        tbl, col, format('%s came from %s, but reads as %s.', lowest, sequence, read_as), NULL)
    FROM snowflake_internal.drawn_sequences(tbl, col) AS sequence,
         snowflake_internal.own_reading(tbl, col, lowest, path)
    WHERE NOT is_confirmed AND CASE WHEN has_sequence_privilege(sequence, 'SELECT, USAGE')
          THEN pg_sequence_last_value(sequence)::numeric - lowest BETWEEN 0 AND first_id END;
END $$;

CREATE FUNCTION snowflake_internal.require_own_layout(
    tbl regclass, col name, id bigint, is_highest boolean, path text)
RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own CONSTANT record := snowflake_internal.own_reading(tbl, col, id, path);
    is_of_first_day CONSTANT boolean := id / 24 < snowflake_internal.first_id_from('-infinity');
    likeliest text;
    others text;
BEGIN
    IF own.is_confirmed OR own.read_as > now() - interval '6 months' THEN
        RETURN;
    END IF;
    SELECT (array_agg(layout))[1], string_agg(format('as %s under %s', read_as, layout), ', or ')
    INTO likeliest, others
    FROM (SELECT * FROM snowflake_internal.younger_readings(tbl, col, id, path)
          WHERE is_highest OR is_confirmed ORDER BY is_confirmed DESC, read_as DESC) AS ranked;
    IF likeliest IS NOT NULL OR is_highest AND is_of_first_day THEN
        PERFORM snowflake_internal.refuse_wrong_times(tbl, col,
            format('%s reads as %s under this server''s layout%s.', id, own.read_as, ', but ' || others),
            'Set snowflake_ext.layout to ' || quote_literal(likeliest)
            || ' if that made them, and this server has made no IDs yet.');
    END IF;
END $$;

-- Whoever has set the default by hand has decided. IDs from the future have a refusal of their own.
CREATE FUNCTION snowflake_internal.require_right_times(tbl regclass, col name, highest bigint, path text)
RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    first_id CONSTANT bigint := snowflake_internal.first_id_from('-infinity');
    lowest bigint;
BEGIN
    IF highest >= first_id AND NOT snowflake_internal.defaults_to_next(tbl, col)
       AND highest < snowflake_internal.first_id_from(clock_timestamp() + interval '1 day') THEN
        lowest := id FROM snowflake_internal.query_with_path(format(
            'SELECT pg_catalog.min(%1$I)::bigint FROM %2$s WHERE %1$I OPERATOR(pg_catalog.>=) %3$s',
            col, snowflake_internal.qualified_name(tbl), first_id), path) AS (id bigint);
        PERFORM snowflake_internal.require_small_serials(tbl, col, lowest, path);
        PERFORM snowflake_internal.require_own_layout(tbl, col, highest, true, path);
        PERFORM snowflake_internal.require_own_layout(tbl, col, lowest, false, path);
    END IF;
END $$;

-- Moving an existing column over to snowflake_next().

-- With row_security off, a policy that would hide the highest ID is an error.
CREATE FUNCTION snowflake_internal.highest_id(tbl regclass, col name, path text) RETURNS bigint
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
    SELECT id FROM snowflake_internal.query_with_path(
        format('SELECT pg_catalog.max(%I)::bigint FROM %s',
               col, snowflake_internal.qualified_name(tbl)), path) AS (id bigint)
$$;

-- Returns an ID that no later one will be below, and refuses it unless it is above
-- those in the column, and fits in with them and with the database's code. A dry run
-- makes no ID, and works from the status.
CREATE FUNCTION snowflake_internal.first_new_id(tbl regclass, col name, dry_run boolean, path text)
RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    highest CONSTANT bigint := snowflake_internal.highest_id(tbl, col, path);
    upcoming bigint;
BEGIN
    -- These come first: once an ID has been made, the layout can't change to one with lower IDs.
    PERFORM snowflake_internal.require_right_times(tbl, col, highest, path);
    PERFORM snowflake_internal.require_no_sequence_code(tbl, col);

    EXECUTE format(
        CASE WHEN dry_run
            THEN 'SELECT greatest(last_id + 1, %1$s.snowflake_floor(clock_timestamp() + clock_lead))
                  FROM %1$s.snowflake_status'
            ELSE 'SELECT %s.snowflake_next()'
        END, snowflake_internal.home()) INTO upcoming;

    -- IDs only rise, so if the next is above the highest then all are. Moving
    -- the generator up instead would let any table's owner skew everyone's IDs.
    IF upcoming <= highest THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('new IDs would not be above those in column "%s" of %s', col, tbl),
            DETAIL = format('The highest is %s, and the next would be %s.', highest, upcoming),
            HINT = 'Set snowflake_ext.layout to the layout that made them (snowflake_guess() '
                   'suggests presets) or, if their clock was ahead, wait for ours to pass it.';
    END IF;
    RETURN upcoming;
END $$;

CREATE FUNCTION snowflake_internal.warn_of_adoption(tbl regclass, col name, upcoming bigint)
RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.warn_of_sequence(tbl, col);
    PERFORM snowflake_internal.warn_of_checks(tbl, col, upcoming);
    PERFORM snowflake_internal.warn_of_triggers(tbl, col);
    PERFORM snowflake_internal.warn_of_references(tbl, col);
    PERFORM snowflake_internal.warn_if_gene_id_key(tbl, col);
END $$;

CREATE FUNCTION snowflake_internal.carry_out_adoption(
    tbl regclass, col name, plan text[], upcoming bigint, path text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    statement text;
BEGIN
    IF cardinality(plan) > 0 THEN
        FOREACH statement IN ARRAY plan LOOP
            PERFORM snowflake_internal.execute_with_path(statement, path);
        END LOOP;
        RAISE NOTICE USING
            MESSAGE = format('new IDs in column "%s" of %s start at %s', col, tbl, upcoming),
            DETAIL = 'A lower ID that came from a sequence does not tell the age of its row.',
            HINT = format('Delete rows by snowflake_time(%I), which is null for those IDs.', col);
    END IF;
END $$;

CREATE FUNCTION snowflake_internal.adopt(tbl regclass, col name, dry_run boolean, path text)
RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    plan text[];
    upcoming bigint;
BEGIN
    IF num_nulls(tbl, col, dry_run) > 0 THEN
        RAISE null_value_not_allowed USING MESSAGE = 'arguments of snowflake_adopt() must not be null';
    ELSIF NOT EXISTS (SELECT FROM pg_class WHERE oid = tbl AND relkind IN ('r', 'p')) THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a table', tbl);
    ELSIF NOT dry_run
      AND current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        RAISE invalid_transaction_state USING
            MESSAGE = 'snowflake_adopt() must run at isolation level READ COMMITTED',
            DETAIL = 'An older snapshot could miss the highest ID, or a foreign key.';
    END IF;

    -- A refusal should hold nobody up, but only what we see under the locks is final.
    PERFORM snowflake_internal.check_adoptable(tbl, col);
    IF NOT dry_run THEN
        PERFORM snowflake_internal.lock_for_adoption(tbl, col, path);
        PERFORM snowflake_internal.check_adoptable(tbl, col);
    END IF;
    plan := ARRAY(SELECT snowflake_internal.adoption_plan(tbl, col));
    upcoming := snowflake_internal.first_new_id(tbl, col, dry_run, path);

    PERFORM snowflake_internal.warn_of_adoption(tbl, col, upcoming);
    IF NOT dry_run THEN
        PERFORM snowflake_internal.carry_out_adoption(tbl, col, plan, upcoming, path);
    END IF;
    RETURN QUERY SELECT unnest(plan);
END $$;

CREATE FUNCTION snowflake_adopt(tbl regclass, col name, dry_run boolean DEFAULT true)
RETURNS SETOF text
LANGUAGE sql
BEGIN ATOMIC
    SELECT snowflake_internal.adopt(tbl, col, dry_run, pg_catalog.current_setting('search_path'));
END;
COMMENT ON FUNCTION snowflake_adopt(regclass, name, boolean)
IS 'the statements that move a column over to snowflake_next(); runs them unless dry_run';

-- Moving a live table's rows into another table, which then takes its place.
--
-- The source is the table that the application uses, and the target is the other one.
-- A trigger on the source keeps one rule true in every snapshot: for each key that the
-- copy has passed, either the two tables have the same row, or the key is in a log.
--
-- 1. The trigger logs the key of each row that changes, while we copy the rows in batches
--    and then replay the log. To replay a key is to take it from the log and give the
--    target the source's row, in one statement and so in one snapshot.
-- 2. When the log is short, the trigger starts to mirror: it gives the target the row
--    itself, in the writer's transaction, and logs the key only if it can't. From then on
--    we replay only under a lock that keeps writers out, so the two never race.
-- 3. We wait for the snapshots that are older than our last write to the target. Every
--    snapshot that is left sees the same rows in both tables, so it doesn't matter which
--    of them a statement reads that was queued behind the switch.
-- 4. We compare the tables, row for row.
-- 5. Under an exclusive lock we replay what is left. If there was anything, we go back
--    to the wait. Otherwise the tables swap names, and what hangs on the source moves over.
--
-- After the switch the trigger is on the other table and mirrors the other way, so an
-- undo is steps 3 to 5 again. Each step is one transaction that also records the move's
-- state, so a crash or a cancellation at any point leaves a move that can be resumed.
--
-- Whatever may evaluate an expression of the table's, such as a CHECK or an index's, runs
-- as the table's owner, whoever calls us and whoever writes. It runs under the caller's
-- search_path, so the statements that we build qualify each function and operator.

-- Refuses unless the procedure that calls it may write and commit.
CREATE FUNCTION snowflake_internal.check_may_move() RETURNS void
AS 'MODULE_PATHNAME', 'check_may_move_wrapper' LANGUAGE c VOLATILE;

-- Runs a statement as a role that the caller may become, and gives its first value. The
-- statement can't get back to the caller's role. See src/pg/role.rs.
CREATE FUNCTION snowflake_internal.run_as(role oid, statement text) RETURNS text
AS 'MODULE_PATHNAME', 'run_as_wrapper' LANGUAGE c VOLATILE STRICT;

CREATE FUNCTION snowflake_internal.run_as(role oid, statement text, path text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('search_path', path, true);
    RETURN snowflake_internal.run_as(role, statement);
END $$;

-- A statement that runs another as a relation's owner. Merely parsing an expression can run
-- code, such as the CHECK of a domain for a constant that is an array of it.
CREATE FUNCTION snowflake_internal.by_owner(rel regclass, statement text) RETURNS text
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format('SELECT snowflake_internal.run_as(%L, %L)', relowner, statement)
           FROM pg_class WHERE oid = rel;
END $$;

-- The caller's schemas as a search_path that means the same to another role. It has
-- pg_catalog first and temporary objects last, so no type's name needs its schema.
CREATE FUNCTION snowflake_internal.portable_path(schemas name[]) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT concat_ws(', ', 'pg_catalog', string_agg(quote_ident(schema), ', '), 'pg_temp')
    FROM unnest(schemas) AS schema WHERE NOT starts_with(schema, 'pg_')
$$;

-- A piece of SQL for each name. In the template, %1$I is the name and %2$s its number.
CREATE FUNCTION snowflake_internal.listed(names name[], template text, separator text DEFAULT ', ')
RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN string_agg(format(template, name, number), separator ORDER BY number)
           FROM unnest(names) WITH ORDINALITY AS names (name, number);
END $$;

-- The state of a move.
--
-- It is the one row of a table named snowflake_move_N, which lies beside the source and
-- belongs to its owner, as do the move's log, guard and trigger function. So the owner
-- needs no rights on anything of ours, and a dump takes the move along with the tables.
-- The owner can also write anything there, so the row is only ever read as that role. It
-- holds no SQL, because a GRANT on all the tables of the schema lets others write it too.
-- Its columns are read by name. A later release may add some, and must raise the version
-- if it changes the meaning of one.

CREATE TYPE snowflake_internal.move AS (
    state regclass,
    schema regnamespace,
    name name,             -- of the state table, and the start of its companions' names
    owner regrole,
    path text,             -- of the current call
    key_operators name,    -- the schema of the operators that compare the key

    -- The rest is stored.
    version integer,
    kind text,             -- move, adopt, reshard or split
    source regclass,
    target regclass,       -- null once only foreign keys are left to validate
    key name[],
    shape text[],          -- see move_shape()
    phase text,
    is_switched boolean,
    copied_to text[],      -- a key, as the text of each of its columns
    last_key text[],       -- the highest when the copy or the comparison began
    rows_copied bigint,
    rows_total bigint,
    started_at timestamptz,
    eta timestamptz,
    unvalidated text[],    -- foreign keys, each as schema.table.constraint
    runner uuid            -- the call that has taken the move over last
);

-- The qualified name of one of the move's own objects.
CREATE FUNCTION snowflake_internal.move_object(m snowflake_internal.move, suffix text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format('%s.%I', m.schema, m.name || suffix);
END $$;

CREATE FUNCTION snowflake_internal.as_owner(m snowflake_internal.move, statement text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN snowflake_internal.run_as(m.owner, statement, m.path);
END $$;

-- Takes every privilege on a relation from all but its owner, and gives the owner all. A
-- member of the owner that has a grant option of its own would revoke only its own grants.
CREATE FUNCTION snowflake_internal.reset_privileges(rel regclass, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    holders CONSTANT text := string_agg(DISTINCT snowflake_internal.role_name(grantee), ', ')
        FROM (SELECT relacl FROM pg_class WHERE oid = rel
              UNION ALL
              SELECT attacl FROM pg_attribute WHERE attrelid = rel) AS lists (acl), aclexplode(acl);
BEGIN
    PERFORM snowflake_internal.run_as(relowner, format(
        'REVOKE ALL ON %1$s FROM %2$s CASCADE; GRANT ALL ON %1$s TO %3$s',
        snowflake_internal.qualified_name(rel), holders, relowner::regrole), path)
    FROM pg_class WHERE oid = rel AND holders IS NOT NULL;
END $$;

CREATE FUNCTION snowflake_internal.role_name(role oid) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE role WHEN 0 THEN 'PUBLIC' ELSE role::regrole::text END
$$;

-- Creates the state table of a new move, still without its row.
CREATE FUNCTION snowflake_internal.new_move(kind text, source regclass, runner uuid, path text)
RETURNS snowflake_internal.move
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m snowflake_internal.move;
    number bigint := source::oid;
BEGIN
    SELECT relnamespace, relowner, path, 1, kind, source, false, 0, now(), '{}', runner
    INTO m.schema, m.owner, m.path, m.version, m.kind, m.source, m.is_switched, m.rows_copied,
         m.started_at, m.unvalidated, m.runner
    FROM pg_class WHERE oid = source;
    LOOP
        m.name := 'snowflake_move_' || number;
        EXIT WHEN NOT EXISTS (
            SELECT FROM pg_class WHERE relname >= m.name AND relname < (m.name || '~')::name
            UNION ALL
            SELECT FROM pg_proc WHERE proname = m.name);
        number := number + 1;
    END LOOP;

    PERFORM snowflake_internal.as_owner(m, format(
        'CREATE TABLE %s (
             version integer, kind text, source regclass, target regclass, key name[],
             shape text[], phase text, is_switched boolean, copied_to text[], last_key text[],
             rows_copied bigint, rows_total bigint, started_at timestamptz, eta timestamptz,
             unvalidated text[], runner uuid);
         ALTER TABLE %1$s REPLICA IDENTITY FULL', snowflake_internal.move_object(m, '')));
    m.state := snowflake_internal.move_object(m, '');
    PERFORM snowflake_internal.reset_privileges(m.state, path);
    RETURN m;
END $$;

CREATE FUNCTION snowflake_internal.save_move(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.run_as(m.owner, format(
        'DELETE FROM %1$s; INSERT INTO %1$s SELECT * FROM jsonb_populate_record(NULL::%1$s, %2$L)',
        m.state, to_jsonb(m)));
END $$;

-- The result is null if the state table has been dropped. It is also null for a table that only
-- has the name of one, so that no role can keep others from moving by making such a table.
CREATE FUNCTION snowflake_internal.load_move(state regclass, path text)
RETURNS snowflake_internal.move
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    home CONSTANT pg_class := (SELECT pg_class FROM pg_class WHERE oid = state);
    m snowflake_internal.move;
BEGIN
    m := jsonb_populate_record(m, snowflake_internal.run_as(home.relowner, format(
        $query$SELECT to_jsonb(stored) || jsonb_build_object('source', source::oid, 'target', target::oid)
               FROM %s AS stored$query$, state))::jsonb);
    SELECT home.oid, home.relnamespace, home.relname, home.relowner, path, coalesce(operators, 'pg_catalog')
    INTO m.state, m.schema, m.name, m.owner, m.path, m.key_operators
    FROM snowflake_internal.move_key(CASE WHEN m.is_switched THEN m.target ELSE m.source END);

    -- A dump of the schema alone restores the triggers, and the table without its row.
    IF m.version IS NULL THEN
        m.phase := 'lost';
        m.unvalidated := '{}';
        m.source := (SELECT tgrelid FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid
                     WHERE (tgname, tgparentid, pronamespace, proname)
                         = ('snowflake_move', 0, m.schema, m.name));
    END IF;
    RETURN m;
EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception THEN
    RETURN NULL;
END $$;

-- The moves of the tables whose owners the caller may act for.
CREATE FUNCTION snowflake_internal.known_moves(path text) RETURNS SETOF snowflake_internal.move
LANGUAGE sql ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
    SELECT m.*
    FROM (SELECT oid FROM pg_class
          WHERE relname ~ '^snowflake_move_[0-9]+$' AND relkind = 'r' AND relpersistence = 'p'
            AND pg_has_role(relowner, 'USAGE') AND pg_has_role(relowner, CASE
                WHEN current_setting('server_version_num')::integer < 160000 THEN 'MEMBER' ELSE 'SET' END)
            AND EXISTS (SELECT FROM pg_attribute WHERE (attrelid, attname) = (oid, 'copied_to'))
          ORDER BY relname) AS states,
         snowflake_internal.load_move(oid, path) AS m
    WHERE m.source IS NOT NULL
$$;

CREATE FUNCTION snowflake_internal.backlog(m snowflake_internal.move) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN snowflake_internal.as_owner(
        m, format('SELECT pg_catalog.count(*) FROM %s', snowflake_internal.move_object(m, '_log')));
EXCEPTION WHEN undefined_table THEN
    RETURN 0;
END $$;

CREATE VIEW snowflake_moves AS
SELECT source AS tbl, target, phase, rows_copied, rows_total,
       snowflake_internal.backlog(m) AS backlog, started_at, eta
FROM snowflake_internal.known_moves('pg_catalog, pg_temp') AS m;
GRANT SELECT ON snowflake_moves TO PUBLIC;
COMMENT ON VIEW snowflake_moves IS 'the moves that have been started and not finished';

-- What the catalogs say about the two tables of a move.
--
-- Several of these run under the lock of the switch. They are in PL/pgSQL, which keeps its
-- plans, and take no lock that lasts.

-- An expression as text, under the search_path with which it will be read again.
CREATE FUNCTION snowflake_internal.expression(tree pg_node_tree, rel oid, path text) RETURNS text
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('search_path', path, true);
    RETURN pg_catalog.pg_get_expr(tree, rel);
END $$;

-- Storage options as they are written in DDL, or null if there are none.
CREATE FUNCTION snowflake_internal.option_list(options text[], prefix text DEFAULT '') RETURNS text
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN '(' || string_agg(format('%s%I = %L', prefix, option_name, option_value), ', ') || ')'
           FROM pg_options_to_table(options);
END $$;

CREATE FUNCTION snowflake_internal.columns_of(rel regclass) RETURNS SETOF pg_catalog.pg_attribute
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM pg_attribute WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped ORDER BY attnum;
END $$;

-- A column's default, or the expression that generates it.
CREATE FUNCTION snowflake_internal.column_default(col pg_catalog.pg_attribute, path text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN snowflake_internal.expression(adbin, adrelid, path)
           FROM pg_attrdef WHERE (adrelid, adnum) = (col.attrelid, col.attnum);
END $$;

-- A table and its partitions at any depth, parents first.
CREATE FUNCTION snowflake_internal.members(root regclass) RETURNS SETOF pg_catalog.pg_class
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT member.* FROM snowflake_internal.table_tree(root) AS rel,
                         LATERAL (SELECT * FROM pg_class WHERE oid = rel OFFSET 0) AS member;
END $$;

-- The source, its partitions, and the tables that it is a partition of, parents first.
CREATE FUNCTION snowflake_internal.lineage(rel regclass) RETURNS oid[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT relid::oid FROM pg_partition_ancestors(rel) WITH ORDINALITY
                 WHERE relid <> rel ORDER BY ordinality DESC)
        || ARRAY(SELECT oid FROM snowflake_internal.members(rel));
END $$;

-- The unique key by which rows are logged and copied in order. One comparison of rows must
-- follow its index, so its columns' operators must be the default ones, and in one schema.
CREATE FUNCTION snowflake_internal.move_key(rel regclass, OUT key name[], OUT operators name)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT array_agg(attname ORDER BY place), min(nspname)
    FROM pg_index
    CROSS JOIN unnest(indkey::int2[], indclass::oid[], indcollation::oid[], indoption::int2[])
        WITH ORDINALITY AS part (num, class, collation_id, options, place)
    JOIN pg_opclass ON pg_opclass.oid = class
    JOIN pg_namespace ON pg_namespace.oid = opcnamespace
    LEFT JOIN pg_attribute ON (attrelid, attnum) = (rel, num)
    WHERE indrelid = rel AND indisunique AND indimmediate AND indisvalid AND indpred IS NULL
    GROUP BY indexrelid, indisprimary
    HAVING every(attnotnull IS TRUE AND attgenerated = '' AND opcdefault AND options = 0
                 AND collation_id = attcollation
                 AND opcmethod = (SELECT oid FROM pg_am WHERE amname = 'btree'))
       AND count(DISTINCT nspname) = 1
    ORDER BY NOT indisprimary, count(*), indexrelid LIMIT 1
$$;

-- For each table of the target, the table of the source that it takes after, parents first.
--
-- A twin takes the name of its model, and all that hangs on it. The target is the source's
-- twin, and so are partitions with the same bounds below twins. Any other leaf is an heir
-- of the source's leaves that have no twin, which must all be alike. If there are none, it
-- is a part of a table that was not partitioned, and only takes that one's settings.
CREATE FUNCTION snowflake_internal.move_pairs(m snowflake_internal.move)
RETURNS TABLE (model regclass, rel regclass, kinship text)
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE placed AS MATERIALIZED (
        -- The quotes around a bound depend on the width of its integer.
        SELECT oid, relkind, root, inhparent AS parent,
               concat(relnamespace, pg_get_partkeydef(inhparent),
                      replace(pg_get_expr(relpartbound, 0), '''', '')) AS place
        FROM unnest(ARRAY[m.source, m.target]) AS root, snowflake_internal.members(root),
             LATERAL (SELECT min(inhparent) FROM pg_inherits WHERE inhrelid = oid) AS up (inhparent)
    ), twins (theirs, ours) AS (
        SELECT m.source::oid, m.target::oid WHERE m.kind <> 'split'
        UNION ALL
        SELECT a.oid, b.oid
        FROM twins JOIN placed AS a ON a.parent = theirs
                   JOIN placed AS b ON (b.parent, b.place) = (ours, a.place)
    ), orphan (id) AS (
        SELECT min(oid) FROM placed
        WHERE root = m.source AND relkind = 'r' AND oid NOT IN (SELECT theirs FROM twins)
    )
    SELECT theirs::regclass, ours::regclass, 'twin' FROM twins
    UNION ALL
    SELECT coalesce(id, m.source)::regclass, oid::regclass,
           CASE WHEN id IS NULL THEN 'part' ELSE 'heir' END
    FROM placed, orphan
    WHERE root = m.target AND relkind = 'r' AND oid NOT IN (SELECT ours FROM twins);
END $$;

-- The constraints, indexes and statistics objects of a table. The body is the definition
-- without the names of the object and the table. What a partition has from its parent is
-- left out, unless it is asked for.
CREATE FUNCTION snowflake_internal.structures(rel regclass, with_inherited boolean, path text)
RETURNS TABLE (kind text, name name, body text, id oid)
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- These constraints have names from 18 on.
    RETURN QUERY
    SELECT 'NOT NULL', conname, quote_ident(attname), con.oid
    FROM pg_attribute AS own
    LEFT JOIN pg_constraint AS con ON (conrelid, contype, conkey) = (rel, 'n', ARRAY[attnum])
    WHERE attrelid = rel AND attnum > 0 AND attnotnull AND (with_inherited OR NOT EXISTS (
        SELECT FROM pg_inherits JOIN pg_attribute ON attrelid = inhparent
        WHERE inhrelid = rel AND attname = own.attname AND attnotnull))
    ORDER BY attnum;

    RETURN QUERY
    SELECT CASE WHEN contype = 'f' THEN 'FOREIGN KEY' WHEN contype <> 'c' THEN 'CONSTRAINT'
                WHEN convalidated THEN 'CHECK' ELSE 'UNCHECKED' END,
           conname, snowflake_internal.definition('pg_get_constraintdef', oid, path),
           CASE WHEN contype IN ('c', 'f') THEN oid ELSE conindid END
    FROM pg_constraint
    WHERE conrelid = rel AND contype IN ('c', 'f', 'p', 'u', 'x')
      AND (coninhcount = 0 AND conparentid = 0 OR with_inherited AND contype <> 'f')
    ORDER BY oid;

    RETURN QUERY
    SELECT CASE WHEN indisunique THEN 'UNIQUE INDEX' ELSE 'INDEX' END, relname,
           substr(text, strpos(text, marker) + length(marker)), indexrelid
    FROM pg_index JOIN pg_class ON oid = indexrelid,
         snowflake_internal.definition('pg_get_indexdef', indexrelid, path) AS text,
         format('INDEX %I ON %s%s USING ', relname, CASE relkind WHEN 'I' THEN 'ONLY ' END,
                snowflake_internal.qualified_name(rel)) AS marker
    WHERE indrelid = rel AND (with_inherited OR NOT relispartition) AND NOT EXISTS (
        SELECT FROM pg_constraint WHERE conrelid = rel AND conindid = indexrelid AND contype <> 'f')
    ORDER BY indexrelid;

    -- A single expression takes no list of kinds, and has only the kind "e".
    RETURN QUERY
    SELECT 'STATISTICS', stxname,
           concat((SELECT '(' || string_agg(word, ', ') || ') '
                   FROM (VALUES ('d', 'ndistinct'), ('f', 'dependencies'), ('m', 'mcv')) AS kinds (code, word)
                   WHERE code::"char" = ANY (stxkind)),
                  'ON ', snowflake_internal.definition('pg_get_statisticsobjdef_columns', oid, path)),
           oid
    FROM pg_statistic_ext WHERE stxrelid = rel ORDER BY oid;
END $$;

-- The ALTER TABLE actions that give a table the settings of this one. A partitioned table
-- can't take those that are about storage. Some builds of PostgreSQL keep a version among a
-- column's options, so we take only those that a user can set.
CREATE FUNCTION snowflake_internal.table_settings(rel regclass)
RETURNS TABLE (action text, needs_storage boolean)
LANGUAGE plpgsql STABLE ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT format('ALTER %I SET %s', attname, setting), false
    FROM pg_attribute, unnest(ARRAY[
        'STATISTICS ' || nullif(attstattarget, -1),
        'STORAGE ' || CASE nullif(attstorage, (SELECT typstorage FROM pg_type WHERE oid = atttypid))
            WHEN 'p' THEN 'PLAIN' WHEN 'm' THEN 'MAIN' WHEN 'e' THEN 'EXTERNAL' WHEN 'x' THEN 'EXTENDED' END,
        'COMPRESSION ' || CASE attcompression WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END,
        snowflake_internal.option_list(ARRAY(
            SELECT option FROM unnest(attoptions) AS option WHERE starts_with(option, 'n_distinct')))
    ]) AS setting
    WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped AND setting IS NOT NULL
    UNION ALL
    SELECT setting, setting LIKE 'SET %'
    FROM pg_class AS own, unnest(ARRAY[
        'SET ' || snowflake_internal.option_list(reloptions),
        'SET ' || (SELECT snowflake_internal.option_list(reloptions, 'toast.')
                   FROM pg_class WHERE oid = own.reltoastrelid),
        'REPLICA IDENTITY ' || CASE relreplident WHEN 'f' THEN 'FULL' WHEN 'n' THEN 'NOTHING' END
    ]) AS setting
    WHERE oid = rel AND setting IS NOT NULL;
END $$;

-- A description of what the target was built to match, and of what keeps it matching. A
-- move goes on only while this stays the same. It has no OID, so that it survives a dump.
CREATE FUNCTION snowflake_internal.move_shape(m snowflake_internal.move) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' AS $$
BEGIN
    RETURN ARRAY(
        SELECT format('%s: %s', oid::regclass, fact)
        FROM unnest(ARRAY[m.source, m.target]) AS root, snowflake_internal.members(root), LATERAL (
            SELECT concat_ws(', ', 'owner ' || relowner::regrole, pg_get_expr(relpartbound, 0))
            UNION ALL
            SELECT concat_ws(' ', 'column', quote_ident(attname), format_type(atttypid, atttypmod),
                             'AS ' || CASE WHEN attgenerated <> ''
                                      THEN snowflake_internal.column_default(col, 'pg_catalog') END)
            FROM snowflake_internal.columns_of(oid) AS col WHERE oid = root
            UNION ALL
            SELECT concat_ws(' ', CASE WHEN kind ~ 'INDEX|NULL|STAT' THEN kind END, quote_ident(name), body)
            FROM snowflake_internal.structures(oid, m.kind = 'split' AND oid = m.source, 'pg_catalog')
            WHERE kind NOT IN ('FOREIGN KEY', 'UNCHECKED')
            UNION ALL
            SELECT action FROM snowflake_internal.table_settings(oid)
            UNION ALL
            SELECT format('ENABLE ALWAYS TRIGGER %I', tgname) FROM pg_trigger
            WHERE tgrelid = members.oid AND tgenabled = 'A' AND starts_with(tgname, 'snowflake_move')
        ) AS facts (fact));
END $$;

-- A shape as PostgreSQL has it before 18, where NOT NULL constraints have no names.
CREATE FUNCTION snowflake_internal.without_not_null_names(shape text[]) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT regexp_replace(fact, format('^(%1$s: NOT NULL )%1$s (%1$s)$', identifier), E'\\1\\2')
                 FROM unnest(shape) AS fact)
    FROM (VALUES ('(?:"[^"]*"|[^" ])+')) AS patterns (identifier)
$$;

CREATE FUNCTION snowflake_internal.check_shape(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shape text[] := snowflake_internal.move_shape(m);
    changes text[];
BEGIN
    IF shape = m.shape THEN
        RETURN;
    END IF;
    -- A dump or pg_upgrade may have brought the move from a server that differs in this.
    IF shape = snowflake_internal.without_not_null_names(shape)
       OR m.shape = snowflake_internal.without_not_null_names(m.shape) THEN
        shape := snowflake_internal.without_not_null_names(shape);
        m.shape := snowflake_internal.without_not_null_names(m.shape);
    END IF;
    changes := ARRAY(
        (SELECT 'Gone from ' || unnest(m.shape) EXCEPT SELECT 'Gone from ' || unnest(shape))
        UNION ALL
        (SELECT 'New in ' || unnest(shape) EXCEPT SELECT 'New in ' || unnest(m.shape))
        ORDER BY 1 LIMIT 20);
    IF cardinality(changes) > 0 THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the tables have been altered since the move of %s %s', m.source,
                             CASE WHEN m.is_switched THEN 'switched' ELSE 'began' END),
            DETAIL = array_to_string(changes, E'\n'),
            HINT = format('Take the changes back and call again, or end the move with %s().',
                          CASE WHEN m.is_switched THEN 'snowflake_move_finish' ELSE 'snowflake_move_undo' END);
    END IF;
END $$;

-- The views on a table that is moved.
--
-- A view refers to a table by its OID, so after the tables have swapped names it must be
-- defined again from its text. That is done in place, which keeps all that hangs on the
-- view. But a view's columns can't change their types. So one that reads a column whose
-- type changes is rebuilt: dropped and created again, and so are the views on it.

-- A view is deeper than each view that it reads.
CREATE FUNCTION snowflake_internal.move_views(m snowflake_internal.move)
RETURNS TABLE (view regclass, depth integer, is_rebuilt boolean)
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    guard CONSTANT oid := to_regclass(snowflake_internal.move_object(m, '_guard'));
    retyped CONSTANT name[] := ARRAY(
        SELECT attname FROM snowflake_internal.columns_of(m.source) AS a
        JOIN snowflake_internal.columns_of(m.target) AS b USING (attname)
        WHERE (a.atttypid, a.atttypmod) <> (b.atttypid, b.atttypmod));
BEGIN
    -- Views can be made to read each other in a circle, hence the limit.
    RETURN QUERY
    WITH RECURSIVE readers (rel, level, rebuilt) AS (
        SELECT oid, 0, true FROM snowflake_internal.members(m.source)
        UNION
        SELECT reader.* FROM readers, LATERAL (
            SELECT ev_class, level + 1, level > 0 OR EXISTS (
                SELECT FROM pg_attribute
                WHERE (attrelid, attnum) = (rel, refobjsubid) AND attname = ANY (retyped))
            FROM pg_depend JOIN pg_rewrite ON pg_rewrite.oid = objid
            WHERE (refclassid, refobjid, classid) = ('pg_class'::regclass, rel, 'pg_rewrite'::regclass)
              AND rulename = '_RETURN' AND ev_class <> rel AND ev_class IS DISTINCT FROM guard
              AND (SELECT (relkind, relpersistence) = ('v', 'p') FROM pg_class WHERE oid = ev_class)
            OFFSET 0) AS reader
        WHERE rebuilt AND level < 1000
    )
    SELECT rel::regclass, max(level), bool_or(rebuilt) FROM readers WHERE level > 0
    GROUP BY rel ORDER BY 2, 1;
END $$;

CREATE FUNCTION snowflake_internal.view_statements(view regclass, is_rebuilt boolean, path text)
RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name CONSTANT text := snowflake_internal.qualified_name(view);
BEGIN
    RETURN QUERY
    SELECT snowflake_internal.by_owner(view, format(
        'CREATE OR REPLACE VIEW %s %s AS %s', name, 'WITH ' || snowflake_internal.option_list(reloptions),
        snowflake_internal.definition('pg_get_viewdef', view, path)))
    FROM pg_class WHERE oid = view;
    IF is_rebuilt THEN
        RETURN QUERY
        SELECT snowflake_internal.by_owner(view, format(
            'ALTER VIEW %s ALTER %I SET DEFAULT %s', name, attname, snowflake_internal.column_default(col, path)))
        FROM snowflake_internal.columns_of(view) AS col WHERE atthasdef;
        RETURN QUERY SELECT creation FROM snowflake_internal.attachments(view, path);
    END IF;
END $$;

-- What keeps a table from being moved. Each obstacle is a sentence that names it.
--
-- These are looked for before any work starts, and again under the lock of the switch.
-- What PostgreSQL itself would refuse is found by rehearsing the switch.

-- Whether a shard forces row security just as its parent does, and a split has yet to start.
-- The split then lifts that from the shard, so that its owner can copy the rows.
CREATE FUNCTION snowflake_internal.is_forced_by_parent(shard regclass) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT relforcerowsecurity AND is_forced
           AND NOT EXISTS (SELECT FROM pg_trigger WHERE (tgrelid, tgname) = (shard, 'snowflake_move'))
    FROM pg_class, snowflake_internal.row_security_at((snowflake_internal.shard_of(shard)).parent)
    WHERE oid = shard
$$;

-- The obstacles in a table and its partitions, be it the source or the target.
CREATE FUNCTION snowflake_internal.table_obstacles(root regclass, owner regrole) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lineage CONSTANT oid[] := snowflake_internal.lineage(root);
BEGIN
    RETURN QUERY
    SELECT format('Table %s %s.', member.oid::regclass, why)
    FROM snowflake_internal.members(root) AS member, LATERAL (
        SELECT 'is stored on a foreign server' WHERE relkind = 'f'
        UNION ALL
        SELECT 'is temporary or unlogged' WHERE relpersistence <> 'p'
        UNION ALL
        SELECT 'is a typed table' WHERE reloftype <> 0
        UNION ALL
        SELECT format('does not belong to %s', owner) WHERE relowner <> owner
        UNION ALL
        SELECT 'is part of PostgreSQL or of an extension'
        WHERE member.oid < 16384 OR EXISTS (
            SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_class'::regclass, member.oid, 'e'))
        UNION ALL
        SELECT 'has a parent or a child by inheritance'
        WHERE NOT relispartition AND EXISTS (SELECT FROM pg_inherits WHERE inhrelid = member.oid)
           OR relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = member.oid)
        UNION ALL
        SELECT 'is being detached' FROM pg_inherits WHERE inhrelid = member.oid AND inhdetachpending
        UNION ALL
        SELECT 'forces row security on its owner, who might not see every row'
        WHERE relrowsecurity AND relforcerowsecurity
          AND NOT (SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE oid = owner)
          AND NOT (member.oid = root AND snowflake_internal.is_forced_by_parent(root))
        UNION ALL
        -- The apply worker would skip the changes for a table that it doesn't know by its OID.
        SELECT 'is filled by a subscription' FROM pg_subscription_rel WHERE srrelid = member.oid
        UNION ALL
        SELECT 'has a security label' FROM pg_seclabel
        WHERE (objoid, classoid) = (member.oid, 'pg_class'::regclass)
        UNION ALL
        SELECT format('has the invalid index %s', indexrelid::regclass) FROM pg_index
        WHERE indrelid = member.oid AND NOT indisvalid
        UNION ALL
        SELECT format('has the unvalidated NOT NULL constraint %I', conname) FROM pg_constraint
        WHERE conrelid = member.oid AND contype = 'n' AND NOT convalidated
        UNION ALL
        SELECT format('has trigger %I enabled otherwise than its parent has', own.tgname)
        FROM pg_trigger AS own
        WHERE tgrelid = member.oid AND NOT tgisinternal AND tgparentid <> 0
          AND tgenabled <> (SELECT tgenabled FROM pg_trigger WHERE oid = own.tgparentid)
    ) AS found (why);

    RETURN QUERY
    SELECT format('Table %s is in publication %I.', root, pubname) FROM pg_publication AS pub
    WHERE puballtables
       OR EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = pub.oid AND prrelid = ANY (lineage))
       OR EXISTS (SELECT FROM pg_publication_namespace JOIN pg_class ON relnamespace = pnnspid
                  WHERE pnpubid = pub.oid AND pg_class.oid = ANY (lineage));
END $$;

-- Whether every value of one column is kept exactly by the other.
CREATE FUNCTION snowflake_internal.widens(narrow pg_catalog.pg_attribute, wide pg_catalog.pg_attribute)
RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    types CONSTANT regtype[] := ARRAY[narrow.atttypid, wide.atttypid];
BEGIN
    RETURN narrow.attcollation = wide.attcollation AND CASE
        WHEN types[1] = types[2] AND narrow.atttypmod = wide.atttypmod THEN true
        WHEN types <@ '{int2,int4,int8}' THEN narrow.attlen < wide.attlen
        WHEN types <@ '{varchar,text}' THEN wide.atttypmod = -1 OR narrow.atttypmod BETWEEN 0 AND wide.atttypmod
        -- The low half of the modifier is the scale, and the high half the precision.
        WHEN types <@ '{numeric}' THEN narrow.atttypmod BETWEEN 0 AND wide.atttypmod
                                   AND narrow.atttypmod & 65535 = wide.atttypmod & 65535
        ELSE false END;
END $$;

CREATE FUNCTION snowflake_internal.column_obstacles(m snowflake_internal.move) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    theirs CONSTANT pg_attribute[] := ARRAY(SELECT snowflake_internal.columns_of(m.source));
    ours CONSTANT pg_attribute[] := ARRAY(SELECT snowflake_internal.columns_of(m.target));
    a pg_attribute;
    b pg_attribute;
BEGIN
    FOR place IN 1 .. greatest(cardinality(theirs), cardinality(ours)) LOOP
        a := theirs[place];
        b := ours[place];
        IF a.attname IS DISTINCT FROM b.attname THEN
            RETURN NEXT format('Column number %s is %s in %s, but %s in %s.', place,
                               coalesce(quote_ident(a.attname), 'missing'), m.source,
                               coalesce(quote_ident(b.attname), 'missing'), m.target);
            RETURN;
        ELSIF NOT snowflake_internal.widens(a, b) THEN
            RETURN NEXT format('Column %I of %s is neither of the same type and collation as in %s, '
                               'nor wider.', b.attname, m.target, m.source);
        ELSIF a.attgenerated <> b.attgenerated THEN
            RETURN NEXT format('Column %I is generated in only one of the tables.', a.attname);
        ELSIF a.attidentity = '' AND b.attidentity <> '' THEN
            RETURN NEXT format('Column %I is an identity column only in %s.', a.attname, m.target);
        END IF;
    END LOOP;
END $$;

-- The objects that depend on a relation or on its row type, and that the switch would leave
-- behind or break. The role is what the relation is to the move: a "twin", an "orphan" (any
-- other table of the source), a "view" that is rebuilt, or a table of the "target".
CREATE FUNCTION snowflake_internal.stranded_objects(rel regclass, role text, followers oid[])
RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_carried CONSTANT boolean := role IN ('twin', 'view');
    row_types CONSTANT oid[] :=
        (SELECT ARRAY[oid, typarray] FROM pg_type WHERE oid = (SELECT reltype FROM pg_class WHERE oid = rel));
BEGIN
    RETURN QUERY
    SELECT DISTINCT coalesce(
        (SELECT pg_describe_object('pg_class'::regclass, ev_class, 0) FROM pg_rewrite
         WHERE (classid, objid, rulename) = (tableoid, oid, '_RETURN')),
        pg_describe_object(classid, objid, objsubid))
    FROM (SELECT * FROM pg_depend WHERE (refclassid, refobjid) = ('pg_class'::regclass, rel)
          UNION ALL
          SELECT * FROM pg_depend WHERE refclassid = 'pg_type'::regclass AND refobjid = ANY (row_types)
         ) AS dependent
    WHERE deptype <> 'i' AND NOT CASE classid
        WHEN 'pg_class'::regclass THEN refclassid = classid AND deptype IN ('a', 'S')
            AND (role <> 'orphan' OR (SELECT relkind <> 'S' FROM pg_class WHERE oid = objid))
        WHEN 'pg_attrdef'::regclass THEN (SELECT adrelid = rel FROM pg_attrdef WHERE oid = objid)
        WHEN 'pg_statistic_ext'::regclass THEN role <> 'orphan'
        WHEN 'pg_policy'::regclass THEN
            is_carried AND (SELECT polrelid = rel FROM pg_policy WHERE oid = objid)
        WHEN 'pg_trigger'::regclass THEN (
            SELECT tgisinternal OR tgparentid <> 0 OR tgrelid = rel AND (
                is_carried OR role = 'orphan' AND starts_with(tgname, 'snowflake_move'))
            FROM pg_trigger WHERE oid = objid)
        WHEN 'pg_constraint'::regclass THEN (
            SELECT CASE WHEN contype <> 'f' THEN conrelid = rel OR conrelid = ANY (followers)
                        ELSE conparentid <> 0 OR role = 'twin' OR role = 'orphan' AND confrelid <> rel END
            FROM pg_constraint WHERE oid = objid)
        WHEN 'pg_rewrite'::regclass THEN (
            SELECT rulename = '_RETURN' AND ev_class = ANY (followers) FROM pg_rewrite WHERE oid = objid)
        -- table_obstacles() names the publication.
        ELSE classid = 'pg_publication_rel'::regclass END;
END $$;

CREATE FUNCTION snowflake_internal.dependent_obstacles(m snowflake_internal.move) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    twins CONSTANT oid[] :=
        ARRAY(SELECT model FROM snowflake_internal.move_pairs(m) WHERE kinship = 'twin');
    views CONSTANT oid[] := ARRAY(SELECT view FROM snowflake_internal.move_views(m));
    -- The guard depends on every table of the move, and a split's CHECK on the parent.
    own CONSTANT oid[] := array_remove(ARRAY[to_regclass(snowflake_internal.move_object(m, '_guard'))], NULL);
BEGIN
    RETURN QUERY
    WITH involved (rel, role) AS (
        SELECT oid, CASE WHEN oid = ANY (twins) THEN 'twin' ELSE 'orphan' END
        FROM snowflake_internal.members(m.source)
        UNION ALL
        SELECT view, 'view' FROM snowflake_internal.move_views(m) WHERE is_rebuilt
        UNION ALL
        SELECT oid, 'target' FROM snowflake_internal.members(m.target)
    ), replaced (rel) AS (
        SELECT rel FROM involved WHERE role <> 'target'
        UNION ALL
        SELECT sequence FROM unnest(twins) AS twin, snowflake_internal.columns_of(twin),
                             snowflake_internal.column_sequences(twin, attnum) WHERE is_identity
    )
    SELECT format(CASE role WHEN 'target' THEN 'The target %2$s must not have %1$s before the switch.'
                            ELSE 'The move can''t take along %s, which depends on %s.' END,
                  object, rel::regclass)
    FROM involved, snowflake_internal.stranded_objects(
        rel, role, own || CASE WHEN role IN ('twin', 'view') THEN views END) AS object
    UNION ALL
    -- A GRANT can't be made in another role's name.
    SELECT DISTINCT format('A privilege on %s was granted by %s, who is not its owner.',
                           rel::regclass, grantor::regrole)
    FROM replaced JOIN pg_class ON oid = rel,
         LATERAL (SELECT relacl UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = rel) AS lists (acl),
         aclexplode(acl)
    WHERE grantor <> relowner
    UNION ALL
    SELECT DISTINCT format('%s has a security label.', rel::regclass)
    FROM replaced JOIN pg_class ON oid = rel JOIN pg_seclabel ON (objoid, classoid) = (rel, 'pg_class'::regclass)
    WHERE relkind IN ('v', 'S')
    UNION ALL
    SELECT format('%s must be altered, and belongs to %s.', oid::regclass, relowner::regrole)
    FROM pg_class
    WHERE oid = ANY (views || ARRAY(SELECT conrelid FROM snowflake_internal.move_keys(m.source)))
      AND NOT pg_has_role(relowner, 'USAGE');
END $$;

-- What the partitions of the source have of their own, and the target's can't inherit.
CREATE FUNCTION snowflake_internal.partition_obstacles(m snowflake_internal.move) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    WITH pairs AS (SELECT * FROM snowflake_internal.move_pairs(m)),
    orphans AS (
        SELECT * FROM snowflake_internal.members(m.source)
        WHERE oid NOT IN (SELECT model FROM pairs WHERE kinship = 'twin')
    ), traits AS (
        SELECT oid::regclass AS orphan, relkind, found.* FROM orphans, LATERAL (
            SELECT concat_ws(' ', CASE WHEN kind ~ 'INDEX|NULL' THEN kind END, body), true,
                   EXISTS (SELECT FROM pg_description WHERE objoid = id)
            FROM snowflake_internal.structures(oid, false, 'pg_catalog')
            UNION ALL
            SELECT action, false, false FROM snowflake_internal.table_settings(oid)
            UNION ALL
            SELECT 'the privileges ' || acl, false, false FROM unnest(relacl) AS acl
            WHERE NOT acl = ANY (acldefault('r', relowner))
            UNION ALL
            SELECT format('the privileges %s on column %I', acl, attname), false, false
            FROM pg_attribute, unnest(attacl) AS acl WHERE attrelid = oid AND NOT attisdropped
            UNION ALL
            SELECT 'the comment ' || quote_literal(description), false, objsubid > 0
            FROM pg_description WHERE (objoid, classoid) = (oid, 'pg_class'::regclass)
            UNION ALL
            SELECT 'row security', true, false
            WHERE relrowsecurity AND NOT (SELECT relrowsecurity FROM pg_class WHERE oid = m.source)
        ) AS found (trait, is_needed, is_stuck)
    )
    SELECT format('Partition %s has %s, which the new partitions can''t take over%s.', min(orphan::text),
                  trait, CASE WHEN bool_or(is_stuck) THEN ' as it is' ELSE ' unless all the old have it' END)
    FROM traits GROUP BY trait, relkind
    HAVING bool_or(is_stuck) OR CASE
        WHEN relkind = 'r' AND EXISTS (SELECT FROM pairs WHERE kinship = 'heir')
        THEN count(DISTINCT orphan) < (SELECT count(*) FROM orphans WHERE relkind = 'r')
        ELSE bool_or(is_needed) AND NOT m.is_switched END
    UNION ALL
    SELECT format('Column %I of %s has another default than that of %s.', attname, oid::regclass, m.source)
    FROM snowflake_internal.members(m.source) AS member, snowflake_internal.columns_of(oid) AS own
    WHERE oid <> m.source AND atthasdef
      AND snowflake_internal.column_default(own, 'pg_catalog') IS DISTINCT FROM (
          SELECT snowflake_internal.column_default(pg_attribute, 'pg_catalog') FROM pg_attribute
          WHERE (attrelid, attname) = (m.source, own.attname));
END $$;

CREATE FUNCTION snowflake_internal.refuse_move(source regclass, obstacles text[]) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF cardinality(obstacles) > 0 THEN
        RAISE feature_not_supported USING
            MESSAGE = format('cannot move %s', source),
            DETAIL = concat_ws(E'\n', array_to_string(obstacles[:20], E'\n'),
                               'There are ' || nullif(greatest(cardinality(obstacles) - 20, 0), 0) || ' more.'),
            HINT = 'Remove what is in the way, and put it back after the switch.';
    END IF;
END $$;

CREATE FUNCTION snowflake_internal.check_movable(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.refuse_move(m.source, ARRAY(
        SELECT snowflake_internal.table_obstacles(m.source, m.owner)
        UNION ALL SELECT snowflake_internal.table_obstacles(m.target, m.owner)
        UNION ALL SELECT format('Table %s is not in schema %s.', oid::regclass, m.schema)
                  FROM pg_class WHERE oid IN (m.source, m.target) AND relnamespace <> m.schema
        UNION ALL SELECT snowflake_internal.dependent_obstacles(m)
        UNION ALL SELECT snowflake_internal.partition_obstacles(m)
        UNION ALL SELECT snowflake_internal.key_obstacles(m)));
    PERFORM snowflake_internal.check_no_coordinator(m, is_first => false);
END $$;

-- Building the target of a move, and making it ready for the rows.

-- How a table is to be created in the same place as this one.
CREATE FUNCTION snowflake_internal.placement(model regclass, is_leaf boolean) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT concat((SELECT ' USING ' || quote_ident(amname) FROM pg_am WHERE oid = relam AND is_leaf),
                  (SELECT ' TABLESPACE ' || quote_ident(spcname) FROM pg_tablespace WHERE oid = reltablespace))
    FROM pg_class WHERE oid = model
$$;

-- Creates a table with only the columns of the source, of which some become bigint. It is
-- partitioned as another table is, or not at all.
CREATE FUNCTION snowflake_internal.create_target(
    m snowflake_internal.move, widened name[], partitioned_like regclass)
RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name CONSTANT text := snowflake_internal.move_object(m, '_new');
    key CONSTANT text := snowflake_internal.definition('pg_get_partkeydef', partitioned_like, m.path);
    columns CONSTANT text := string_agg(concat_ws(' ',
            quote_ident(attname),
            CASE WHEN attname = ANY (widened) THEN 'bigint' ELSE format_type(atttypid, atttypmod) END,
            'COLLATE ' || nullif(attcollation, 0)::regcollation,
            CASE WHEN attgenerated <> '' THEN format(
                'GENERATED ALWAYS AS (%s) %s', snowflake_internal.column_default(col, m.path),
                CASE attgenerated WHEN 's' THEN 'STORED' ELSE 'VIRTUAL' END) END
        ), ', ' ORDER BY attnum) FROM snowflake_internal.columns_of(m.source) AS col;
BEGIN
    PERFORM snowflake_internal.as_owner(m, format(
        'CREATE TABLE %s (%s) %s %s',
        name, columns, 'PARTITION BY ' || key, snowflake_internal.placement(m.source, key IS NULL)));
    RETURN name;
END $$;

-- Gives a table of the target the partitions that its model has, at every depth.
CREATE FUNCTION snowflake_internal.copy_partitions(m snowflake_internal.move, model regclass, parent text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    child pg_class;
    name text;
BEGIN
    FOR child IN SELECT pg_class.* FROM pg_inherits JOIN pg_class ON oid = inhrelid
                 WHERE inhparent = model ORDER BY oid LOOP
        name := format('%s.%I', child.relnamespace::regnamespace, m.name || '_new_' || child.oid);
        PERFORM snowflake_internal.as_owner(m, format(
            'CREATE TABLE %s PARTITION OF %s %s %s %s', name, parent, pg_get_expr(child.relpartbound, 0),
            'PARTITION BY ' || snowflake_internal.definition('pg_get_partkeydef', child.oid, m.path),
            snowflake_internal.placement(child.oid, child.relkind = 'r')));
        PERFORM snowflake_internal.copy_partitions(m, child.oid, name);
    END LOOP;
END $$;

-- The parent and the bound of a partition by hash. They are null for any other table.
CREATE FUNCTION snowflake_internal.shard_of(
    rel regclass, OUT parent regclass, OUT modulus integer, OUT remainder integer)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT min(inhparent), min(numbers[1]::integer), min(numbers[2]::integer)
    FROM pg_class JOIN pg_inherits ON inhrelid = oid,
         regexp_match(pg_get_expr(relpartbound, 0),
                      '^FOR VALUES WITH [(]modulus ([0-9]+), remainder ([0-9]+)') AS numbers
    WHERE oid = rel
$$;

-- Gives the target those shards of a modulus that hold the source's rows.
--
-- A split's shards will be attached to the source's parent. Each gets the constraint that
-- it will have there as a CHECK, so that ATTACH PARTITION need not read it. The CHECK
-- names the parents, because their OIDs would not survive a dump.
CREATE FUNCTION snowflake_internal.create_shards(m snowflake_internal.move, modulus integer)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    test CONSTANT text := 'satisfies_hash_partition(%L::oid, %s, %s,';
    is_split CONSTANT boolean := m.kind = 'split';
    whole record := snowflake_internal.shard_of(m.source);
    bound text;
    ancestor oid;
    name text;
BEGIN
    FOR shard IN CASE WHEN is_split THEN whole.remainder ELSE 0 END .. modulus - 1
                 BY CASE WHEN is_split THEN whole.modulus ELSE 1 END LOOP
        name := snowflake_internal.move_object(m, '_new_' || shard);
        PERFORM snowflake_internal.as_owner(m, format(
            'CREATE TABLE %s PARTITION OF %s FOR VALUES WITH (MODULUS %s, REMAINDER %s) %s',
            name, m.target, modulus, shard, snowflake_internal.placement(m.source, true)));
        CONTINUE WHEN NOT is_split;

        bound := replace(
            snowflake_internal.as_owner(
                m, format('SELECT pg_catalog.pg_get_partition_constraintdef(%s)', m.source::oid)),
            format(test, whole.parent::oid, whole.modulus, whole.remainder),
            format(test, whole.parent::oid, modulus, shard));
        FOREACH ancestor IN ARRAY snowflake_internal.lineage(m.source) LOOP
            bound := replace(bound, format('(%L::oid,', ancestor),
                             format('(%L::regclass::oid,', ancestor::regclass));
        END LOOP;
        PERFORM snowflake_internal.as_owner(
            m, format('ALTER TABLE %s ADD CONSTRAINT snowflake_move CHECK (%s)', name, bound));
    END LOOP;
END $$;

-- Two indexes in a schema can't share a name, and nor can two statistics objects. Until the
-- switch, the counterpart of each has this one.
CREATE FUNCTION snowflake_internal.counterpart(m snowflake_internal.move, name name) RETURNS name
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN m.name || '_' || left(encode(sha256(convert_to(name, getdatabaseencoding())), 'hex'), 12);
END $$;

-- Drops an index, with its constraint, or a statistics object.
CREATE FUNCTION snowflake_internal.drop_structure(
    m snowflake_internal.move, rel regclass, kind text, name name, id oid)
RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT snowflake_internal.execute_with_path(CASE kind
        WHEN 'CONSTRAINT' THEN format('ALTER TABLE %s DROP CONSTRAINT %I', rel, name)
        WHEN 'STATISTICS' THEN format('DROP STATISTICS %s',
                                      (pg_identify_object('pg_statistic_ext'::regclass, id, 0)).identity)
        ELSE format('DROP INDEX %s', id::regclass) END, m.path)
$$;

-- Gives the counterpart of an index the settings that its definition doesn't tell.
CREATE FUNCTION snowflake_internal.copy_index_settings(m snowflake_internal.move, model oid, index oid)
RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT snowflake_internal.as_owner(m, string_agg(statement, '; '))
    FROM pg_index AS theirs JOIN pg_class AS stored ON stored.oid = model,
         pg_index AS ours JOIN pg_class AS made ON made.oid = index,
         concat('ALTER TABLE ', ours.indrelid::regclass) AS alter_table,
         LATERAL (
            SELECT format('ALTER INDEX %s SET %s', relid, snowflake_internal.option_list(stored.reloptions))
            FROM (SELECT index::regclass WHERE made.relkind = 'i'
                  UNION SELECT relid FROM pg_partition_tree(index) WHERE isleaf) AS leaves (relid)
            WHERE stored.reloptions IS NOT NULL
            UNION ALL
            SELECT format('ALTER INDEX %s SET TABLESPACE %I', relid, spcname)
            FROM (SELECT index::regclass UNION SELECT relid FROM pg_partition_tree(index)) AS tree (relid),
                 pg_tablespace WHERE pg_tablespace.oid = stored.reltablespace
            UNION ALL
            SELECT format('ALTER INDEX %s ALTER %s SET STATISTICS %s', index::regclass, attnum, attstattarget)
            FROM pg_attribute WHERE attrelid = model AND attstattarget >= 0
                                AND theirs.indkey[attnum - 1] = 0
            UNION ALL
            SELECT format('%s CLUSTER ON %I', alter_table, made.relname)
            WHERE theirs.indisclustered AND made.relkind = 'i'
            UNION ALL
            SELECT format('%s REPLICA IDENTITY USING INDEX %I', alter_table, made.relname)
            WHERE theirs.indisreplident
         ) AS statements (statement)
    WHERE theirs.indexrelid = model AND ours.indexrelid = index
$$;

-- Gives a table the counterpart of an index or a statistics object. One that it has already
-- is replaced. Where a column is wider, the two read alike only once both are on that table.
CREATE FUNCTION snowflake_internal.copy_structure(
    m snowflake_internal.move, rel regclass, is_twin boolean, spare oid[],
    model_kind text, model_name name, model_body text, model oid)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    new_name text := CASE WHEN is_twin THEN snowflake_internal.counterpart(m, model_name) END;
    stats pg_statistic_ext;
    before oid[];
    made record;
BEGIN
    PERFORM snowflake_internal.drop_structure(m, rel, kind, name, id)
    FROM snowflake_internal.structures(rel, false, m.path)
    WHERE (kind, body) = (model_kind, model_body) AND id = ANY (spare);

    before := ARRAY(SELECT id FROM snowflake_internal.structures(rel, false, m.path) WHERE id > 0);
    IF model_kind = 'STATISTICS' THEN
        SELECT * INTO stats FROM pg_statistic_ext WHERE oid = model;
        new_name := format('%s.%I', stats.stxnamespace::regnamespace, new_name);
        PERFORM snowflake_internal.as_owner(m, format(
            'CREATE STATISTICS %1$s %2$s FROM %3$s; ALTER STATISTICS %1$s SET STATISTICS %4$s',
            new_name, model_body, rel, coalesce(stats.stxstattarget, -1)));
        PERFORM snowflake_internal.execute_with_path(
            format('ALTER STATISTICS %s OWNER TO %s', new_name, stats.stxowner::regrole), m.path);
    ELSE
        PERFORM snowflake_internal.as_owner(m, CASE model_kind
            WHEN 'CONSTRAINT' THEN format('ALTER TABLE %s ADD %s %s', rel, 'CONSTRAINT ' || new_name, model_body)
            ELSE format('CREATE %s %s ON %s USING %s', model_kind, new_name, rel, model_body) END);
    END IF;
    SELECT * INTO STRICT made FROM snowflake_internal.structures(rel, false, m.path)
    WHERE kind = model_kind AND id <> ALL (before);

    PERFORM snowflake_internal.drop_structure(m, rel, kind, name, id)
    FROM snowflake_internal.structures(rel, false, m.path)
    WHERE (kind, body) = (made.kind, made.body) AND id = ANY (spare);
    IF model_kind <> 'STATISTICS' THEN
        PERFORM snowflake_internal.copy_index_settings(m, model, made.id);
    END IF;
END $$;

-- Gives a table of the target the constraints and indexes of its model. A CHECK that the
-- table has under the same name stays as it is.
CREATE FUNCTION snowflake_internal.copy_structures(
    m snowflake_internal.move, model regclass, rel regclass, is_twin boolean)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    spare CONSTANT oid[] := ARRAY(SELECT id FROM snowflake_internal.structures(rel, false, m.path));
    wanted record;
    present record;
    detail text;
BEGIN
    FOR wanted IN SELECT * FROM snowflake_internal.structures(model, model = m.source, m.path) LOOP
        IF wanted.kind = 'NOT NULL' THEN
            SELECT * INTO present FROM snowflake_internal.structures(rel, true, m.path)
            WHERE (kind, body) = (wanted.kind, wanted.body);
            PERFORM snowflake_internal.as_owner(m, format('ALTER TABLE %s ', rel) || CASE
                WHEN NOT FOUND AND wanted.name IS NULL THEN format('ALTER %s SET NOT NULL', wanted.body)
                WHEN NOT FOUND THEN format('ADD CONSTRAINT %I NOT NULL %s', wanted.name, wanted.body)
                WHEN present.name <> wanted.name AND rel = m.target
                    THEN format('RENAME CONSTRAINT %I TO %I', present.name, wanted.name) END);
        ELSIF wanted.kind = 'CHECK' THEN
            PERFORM snowflake_internal.as_owner(
                m, format('ALTER TABLE %s ADD CONSTRAINT %I %s', rel, wanted.name, wanted.body))
            WHERE NOT EXISTS (SELECT FROM pg_constraint WHERE (conrelid, conname) = (rel, wanted.name));
        ELSIF wanted.kind NOT IN ('FOREIGN KEY', 'UNCHECKED') THEN
            PERFORM snowflake_internal.copy_structure(
                m, rel, is_twin, spare, wanted.kind, wanted.name, wanted.body, wanted.id);
        END IF;
    END LOOP;
EXCEPTION WHEN feature_not_supported OR syntax_error_or_access_rule_violation THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
    RAISE USING ERRCODE = SQLSTATE,
        MESSAGE = format('cannot move %s, because the target can''t have its %s',
                         m.source, coalesce(quote_ident(wanted.name), wanted.kind)),
        DETAIL = rtrim(format('PostgreSQL reported: %s. %s', SQLERRM, detail));
END $$;

-- Makes the target ready. It lacks the source's policies until the switch, so it loses its
-- privileges, and row security hides its rows from whoever is granted some meanwhile. Its
-- identities go, and so do the defaults that only repeat the source's: the switch brings
-- those as they are by then. Its own defaults and settings prevail.
CREATE FUNCTION snowflake_internal.prepare_target(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    pair record;
BEGIN
    PERFORM snowflake_internal.reset_privileges(oid, m.path) FROM snowflake_internal.members(m.target);
    PERFORM snowflake_internal.as_owner(m, format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', rel))
    FROM (SELECT rel FROM snowflake_internal.move_pairs(m) JOIN pg_class ON oid = model
          WHERE kinship <> 'part' AND relrowsecurity
          UNION SELECT m.target FROM snowflake_internal.row_security_at(m.source) WHERE is_secured) AS hidden;
    PERFORM snowflake_internal.as_owner(m, format(
        'ALTER TABLE %s ALTER %I DROP %s', m.target, ours.attname,
        CASE WHEN ours.attidentity <> '' THEN 'IDENTITY' ELSE 'DEFAULT' END))
    FROM snowflake_internal.columns_of(m.target) AS ours
    JOIN snowflake_internal.columns_of(m.source) AS theirs ON theirs.attname = ours.attname
    WHERE ours.attidentity <> '' OR ours.attgenerated = ''
      AND snowflake_internal.column_default(ours, m.path) = snowflake_internal.column_default(theirs, m.path);

    FOR pair IN SELECT * FROM snowflake_internal.move_pairs(m) LOOP
        IF pair.kinship <> 'part' THEN
            PERFORM snowflake_internal.copy_structures(m, pair.model, pair.rel, pair.kinship = 'twin');
        END IF;
        PERFORM snowflake_internal.as_owner(
            m, string_agg(format('ALTER TABLE ONLY %s %s', pair.rel, action), '; ' ORDER BY turn))
        FROM unnest(ARRAY[pair.model, pair.rel]) WITH ORDINALITY AS givers (giver, turn),
             snowflake_internal.table_settings(giver)
        WHERE NOT needs_storage OR (SELECT relkind = 'r' FROM pg_class WHERE oid = pair.rel);
    END LOOP;
END $$;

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

-- Copying, replaying and comparing the rows of a move.
--
-- In these statements s is the source, t the target, and l has keys from the log.

-- A comparison of two keys, each given as a template for listed().
CREATE FUNCTION snowflake_internal.compare_keys(m snowflake_internal.move, a text, operator text, b text)
RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format('ROW(%s) OPERATOR(%I.%s) ROW(%s)', snowflake_internal.listed(m.key, a),
                  m.key_operators, operator, snowflake_internal.listed(m.key, b));
END $$;

-- The values of a key as constants. They have the log's types, which suit both tables.
CREATE FUNCTION snowflake_internal.key_constants(m snowflake_internal.move, key text[]) RETURNS text[]
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT format('%L::%s', key[attnum], format_type(atttypid, -1))
                 FROM snowflake_internal.columns_of(snowflake_internal.move_object(m, '_log')::regclass)
                 WHERE attnum <= cardinality(key));
END $$;

-- The condition that a table's key is above one bound and not above another. A null bound is
-- none. An index scan may stop only at the first column of a comparison of rows, and so would
-- read all the rows of a large tenant for each batch. Hence the equalities for the columns
-- that the bounds start with alike.
CREATE FUNCTION snowflake_internal.key_between(m snowflake_internal.move, low text[], high text[])
RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lows CONSTANT text[] := snowflake_internal.key_constants(m, low);
    highs CONSTANT text[] := snowflake_internal.key_constants(m, high);
    alike integer := 0;
BEGIN
    WHILE alike + 1 < cardinality(m.key) AND low[alike + 1] = high[alike + 1] LOOP
        alike := alike + 1;
    END LOOP;
    RETURN coalesce(string_agg(format(
               'ROW(%s) OPERATOR(%I.%s) ROW(%s)', snowflake_internal.listed(columns, '%1$I'),
               m.key_operators, operator, array_to_string(constants, ', ')), ' AND '), 'true')
           FROM (VALUES (m.key[:alike], '=', lows[:alike]),
                        (m.key[alike + 1:], '>', lows[alike + 1:]),
                        (m.key[alike + 1:], '<=', highs[alike + 1:])) AS tests (columns, operator, constants)
           WHERE cardinality(constants) > 0;
END $$;

-- A key of the source between two bounds: the nth, or for a null n the last. It is null if
-- there is none.
CREATE FUNCTION snowflake_internal.nth_key(m snowflake_internal.move, low text[], high text[], n integer)
RETURNS text[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_sort = off AS $$
    SELECT snowflake_internal.as_owner(m, format(
        'SELECT ARRAY[%s] FROM (SELECT %s FROM %s WHERE %s ORDER BY %s OFFSET %s LIMIT 1) AS s',
        snowflake_internal.listed(m.key, 'pg_catalog.concat(%1$I)'),
        snowflake_internal.listed(m.key, '%1$I'), m.source, snowflake_internal.key_between(m, low, high),
        snowflake_internal.listed(m.key, CASE WHEN n IS NULL THEN '%1$I DESC' ELSE '%1$I' END),
        coalesce(n - 1, 0)))::text[]
$$;

-- The first key that a query gives, as PostgreSQL shows one in an error.
CREATE FUNCTION snowflake_internal.shown_key(m snowflake_internal.move, query text) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT '(' || snowflake_internal.listed(m.key, '%1$I') || ')=(' || snowflake_internal.as_owner(m, format(
        $query$SELECT pg_catalog.concat_ws(', ', %1$s) FROM (%2$s LIMIT 1) AS l (%1$s)$query$,
        snowflake_internal.listed(m.key, 'key_%2$s'), query)) || ')'
$$;

-- The start of a statement that copies rows. PostgreSQL would cut off trailing spaces to
-- make a string fit a narrower column, so we make sure that it is an error instead.
CREATE FUNCTION snowflake_internal.insertion(m snowflake_internal.move) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format(
        'INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s AS s', m.target,
        string_agg(quote_ident(attname), ', '),
        string_agg(format(CASE WHEN t.atttypid = 'varchar'::regtype AND t.atttypmod NOT IN (-1, s.atttypmod)
            THEN $value$CASE WHEN pg_catalog.length(s.%1$I::text) OPERATOR(pg_catalog.>) %2$s
                             THEN pg_catalog.concat(s.%1$I, '.') ELSE s.%1$I::text END$value$
            ELSE 's.%I' END, attname, t.atttypmod - 4), ', '), m.source)
    FROM snowflake_internal.columns_of(m.source) AS s
    LEFT JOIN snowflake_internal.columns_of(m.target) AS t USING (attname)
    WHERE s.attgenerated = '';
END $$;

-- The condition that two rows differ, either of which may be missing. It compares their
-- bytes in the wider type, so it needs no equality operator and is not fooled by one.
CREATE FUNCTION snowflake_internal.rows_differ(m snowflake_internal.move) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format('pg_catalog.record_image_ne(ROW(%s), ROW(%s))',
                  string_agg(format('s.%I::%s', attname, type), ', '),
                  string_agg(format('t.%I::%s', attname, type), ', '))
    FROM snowflake_internal.columns_of(CASE WHEN m.is_switched THEN m.source ELSE m.target END),
         format_type(atttypid, -1) AS type;
END $$;

-- A statement that copies the rows up to a key, and gives their number.
--
-- A row may collide in a unique index with the outdated copy of another. Such a copy's key
-- is in the log, so with "evicts" all those copies are deleted first. What is then in the
-- target is a part of one snapshot of the source, and any error is the row's own.
CREATE FUNCTION snowflake_internal.copy_statement(m snowflake_internal.move, high text[], evicts boolean)
RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format(
        'WITH removed AS (DELETE FROM %s AS t USING %s AS l WHERE %L AND %s RETURNING 1),
              added AS (%s WHERE %s AND (SELECT pg_catalog.count(*) FROM removed) IS NOT NULL RETURNING 1)
         SELECT pg_catalog.count(*) FROM added',
        m.target, snowflake_internal.move_object(m, '_log'), evicts,
        snowflake_internal.compare_keys(m, 't.%1$I', '=', 'l.key_%2$s'),
        snowflake_internal.insertion(m), snowflake_internal.key_between(m, m.copied_to, high))
$$;

-- The rest of a query for the entries of the log, oldest first. None is below the floor.
CREATE FUNCTION snowflake_internal.log_entries(m snowflake_internal.move, floor xid8) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format('FROM %s WHERE writer OPERATOR(pg_catalog.>=) %L ORDER BY writer',
                  snowflake_internal.move_object(m, '_log'), floor);
END $$;

CREATE TYPE snowflake_internal.replayed AS (
    entries bigint,     -- taken from the log
    is_all boolean,     -- whether that left no committed entry
    floor xid8          -- no entry is below it, nor ever will be
);

-- A statement that replays entries of the log, and gives a "replayed". It evicts likewise.
CREATE FUNCTION snowflake_internal.replay_statement(
    m snowflake_internal.move, floor xid8, n integer, evicts boolean)
RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format(
        'WITH taken AS (
             DELETE FROM %1$s WHERE ctid OPERATOR(pg_catalog.=) ANY (ARRAY(SELECT ctid %2$s LIMIT %3$s))
             RETURNING *
         ), changed AS (
             SELECT l.* FROM (SELECT DISTINCT %4$s FROM taken) AS l
             LEFT JOIN %5$s AS s ON %6$s LEFT JOIN %7$s AS t ON %8$s WHERE %9$L OR %10$s
         ), removed AS (
             DELETE FROM %7$s AS t USING (TABLE changed UNION ALL SELECT %4$s FROM %1$s WHERE %9$L) AS l
             WHERE %8$s RETURNING 1
         ), added AS (
             %11$s JOIN changed AS l ON %6$s WHERE (SELECT pg_catalog.count(*) FROM removed) IS NOT NULL
         )
         SELECT ROW(entries, is_all,
                    least(pg_catalog.pg_snapshot_xmin(pg_catalog.pg_current_snapshot()),
                          CASE WHEN NOT is_all THEN latest END))
         FROM (SELECT pg_catalog.count(*), pg_catalog.count(*) OPERATOR(pg_catalog.<) %3$s::bigint,
                      pg_catalog.max(writer) FROM taken) AS totals (entries, is_all, latest)',
        snowflake_internal.move_object(m, '_log'), snowflake_internal.log_entries(m, floor), n,
        snowflake_internal.listed(m.key, 'key_%2$s'),
        m.source, snowflake_internal.compare_keys(m, 's.%1$I', '=', 'l.key_%2$s'),
        m.target, snowflake_internal.compare_keys(m, 't.%1$I', '=', 'l.key_%2$s'),
        evicts, snowflake_internal.rows_differ(m), snowflake_internal.insertion(m));
END $$;

-- Copies up to n rows or, given a floor, replays up to n entries. It gives the statement's
-- result, and for a copy the last key. If that fails it evicts, and then halves n, so a row
-- that doesn't fit the target ends up alone in its batch and can be named.
--
-- The log and the target have no useful statistics, so the planner is held to the indexes.
CREATE FUNCTION snowflake_internal.transfer(
    m snowflake_internal.move, n integer, floor xid8, OUT result text, OUT high text[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET enable_bitmapscan = off AS $$
DECLARE
    evicts boolean := false;
BEGIN
    SET CONSTRAINTS ALL IMMEDIATE;
    LOOP
        IF floor IS NULL THEN
            high := coalesce(snowflake_internal.nth_key(m, m.copied_to, m.last_key, n), m.last_key);
        END IF;
        BEGIN
            result := snowflake_internal.as_owner(m, CASE
                WHEN floor IS NULL THEN snowflake_internal.copy_statement(m, high, evicts)
                ELSE snowflake_internal.replay_statement(m, floor, n, evicts) END);
            RETURN;
        EXCEPTION WHEN data_exception OR integrity_constraint_violation OR program_limit_exceeded
                    OR plpgsql_error THEN
            IF evicts AND n = 1 THEN
                RAISE USING ERRCODE = SQLSTATE,
                    MESSAGE = format('the row of %s with key %s does not fit %s', m.source,
                        snowflake_internal.shown_key(m, 'SELECT ' || CASE WHEN floor IS NULL
                            THEN array_to_string(snowflake_internal.key_constants(m, high), ', ')
                            ELSE '* ' || snowflake_internal.log_entries(m, floor) END), m.target),
                    DETAIL = format('PostgreSQL reported: %s.', SQLERRM),
                    HINT = 'Nothing is lost. Change or delete the row, and call again.';
            END IF;
            n := CASE WHEN evicts THEN n / 2 ELSE n END;
            evicts := true;
        END;
    END LOOP;
END $$;

CREATE FUNCTION snowflake_internal.replay(m snowflake_internal.move, n integer, floor xid8)
RETURNS snowflake_internal.replayed
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN result::snowflake_internal.replayed FROM snowflake_internal.transfer(m, n, floor);
END $$;

-- Whether the log has more than n entries.
CREATE FUNCTION snowflake_internal.backlog_exceeds(m snowflake_internal.move, n integer, floor xid8)
RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_sort = off AS $$
    SELECT snowflake_internal.as_owner(m, format(
        'SELECT 1 %s OFFSET %s LIMIT 1', snowflake_internal.log_entries(m, floor), n)) IS NOT NULL
$$;

-- Compares the tables between two bounds. A key that is in the log may differ, since it
-- will be replayed before the switch.
CREATE FUNCTION snowflake_internal.verify_rows(m snowflake_internal.move, low text[], high text[])
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    culprit CONSTANT text := snowflake_internal.shown_key(m, format(
        'WITH different (%1$s) AS MATERIALIZED (
             SELECT %2$s FROM (SELECT * FROM %3$s WHERE %5$s) AS s
             FULL JOIN (SELECT * FROM %4$s WHERE %5$s) AS t ON %6$s WHERE %7$s)
         SELECT * FROM different AS d WHERE NOT EXISTS (SELECT FROM %8$s AS l WHERE %9$s)',
        snowflake_internal.listed(m.key, 'key_%2$s'),
        snowflake_internal.listed(m.key, 'coalesce(s.%1$I, t.%1$I)'),
        m.source, m.target, snowflake_internal.key_between(m, low, high),
        snowflake_internal.compare_keys(m, 's.%1$I', '=', 't.%1$I'), snowflake_internal.rows_differ(m),
        snowflake_internal.move_object(m, '_log'),
        snowflake_internal.compare_keys(m, 'd.key_%2$s', '=', 'l.key_%2$s')));
BEGIN
    IF culprit IS NOT NULL THEN
        RAISE data_exception USING
            MESSAGE = format('%s and %s differ at key %s', m.source, m.target, culprit),
            DETAIL = 'One of them was changed in a way that the move could not follow, or they '
                     'generate a column differently. They have not been switched.',
            HINT = format('Make the row in %s match, and call again.', m.target);
    END IF;
END $$;

-- The locks of a move, and the transactions that it waits for.
--
-- The argument is that of adoption_locks.sql: a step takes all its locks before any work,
-- waits for them only briefly, and is rolled back if a relation stays busy. But a move can
-- commit, so between attempts it holds nothing and is in no queue. It watches the
-- transactions that were in its way, and tries again when they have ended.

-- The relations that the switch locks. A query locks a view before what the view reads.
CREATE FUNCTION snowflake_internal.switch_locks(m snowflake_internal.move) RETURNS oid[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT view::oid FROM snowflake_internal.move_views(m) ORDER BY depth DESC)
        || snowflake_internal.lineage(m.source)
        || snowflake_internal.lineage(m.target)
        || ARRAY(SELECT oid FROM (SELECT DISTINCT unnest(ARRAY[conrelid, confrelid])
                                  FROM snowflake_internal.move_keys(m.source)) AS ends (root),
                                 snowflake_internal.members(root))
        || ARRAY(SELECT sequence::oid
                 FROM snowflake_internal.members(m.source), snowflake_internal.columns_of(oid),
                      snowflake_internal.column_sequences(attrelid, attnum))
$$;

-- The locks that other sessions hold on relations. A prepared transaction has no process,
-- and autovacuum has no user.
CREATE FUNCTION snowflake_internal.others_locks(rels oid[])
RETURNS TABLE (rel oid, transaction text, is_autovacuum boolean)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT relation, virtualtransaction, activity.pid IS NOT NULL AND usesysid IS NULL
    FROM pg_locks AS lock LEFT JOIN pg_stat_activity AS activity ON activity.pid = lock.pid
    WHERE granted AND mode <> 'SIReadLock' AND lock.pid IS DISTINCT FROM pg_backend_pid()
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND relation IN (SELECT unnest(rels))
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

-- Locks the relations, starting with those that were busy before, within the given patience
-- for them all. SF002 says which was busy, in its detail. What the user has no right to
-- lock is left to the statements that need it, for which the remaining time applies.
CREATE FUNCTION snowflake_internal.take_locks(
    rels oid[], mode text, first oid[], patience interval, path text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted oid[];
    requests text[];
    busy oid;
    request text;
    expiry timestamptz;
BEGIN
    SELECT array_agg(rel), array_agg(statement) INTO wanted, requests
    FROM (SELECT rel, snowflake_internal.lock_statement(rel) AS statement
          FROM unnest(rels) WITH ORDINALITY AS listed (rel, place)
          GROUP BY rel ORDER BY array_position(first, rel), min(place)) AS ordered
    WHERE statement IS NOT NULL;

    FOR busy IN SELECT DISTINCT rel FROM snowflake_internal.others_locks(wanted) WHERE is_autovacuum LOOP
        request := requests[array_position(wanted, busy)];
        PERFORM snowflake_internal.wait_out_vacuum(
            request, clock_timestamp() + 2 * current_setting('deadlock_timeout')::interval, path)
        WHERE request LIKE 'LOCK %';
    END LOOP;

    expiry := least(snowflake_internal.next_deadlock_check(), clock_timestamp() + patience);
    FOR busy, request IN SELECT * FROM unnest(wanted, requests) LOOP
        PERFORM snowflake_internal.lock_until(CASE WHEN request NOT LIKE 'LOCK %' THEN request
            ELSE format('%s IN %s MODE %s', request, mode,
                        CASE WHEN clock_timestamp() >= expiry THEN 'NOWAIT' END) END, expiry, path);
    END LOOP;
    PERFORM snowflake_internal.limit_lock_waits(expiry - clock_timestamp());
EXCEPTION WHEN lock_not_available OR deadlock_detected OR undefined_table THEN
    RAISE SQLSTATE 'SF002' USING DETAIL = coalesce(busy, 0);
END $$;

-- The other transactions of this database that have a snapshot now. A VACUUM reads no rows
-- with its own. Any user may see these columns of pg_stat_activity.
CREATE FUNCTION snowflake_internal.snapshot_holders() RETURNS SETOF text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_stat_clear_snapshot();
    SELECT virtualxid FROM pg_stat_activity JOIN pg_locks USING (pid)
    WHERE datname = current_database() AND pid <> pg_backend_pid() AND backend_xmin IS NOT NULL
      AND virtualxid = virtualtransaction
      AND usesysid IS NOT NULL AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
$$;

-- The WAL senders whose standbys report a snapshot that may not see the given transaction's
-- predecessors. A standby reports only with hot_standby_feedback.
CREATE FUNCTION snowflake_internal.lagging_standbys(horizon xid) RETURNS SETOF integer
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pid FROM pg_stat_replication LEFT JOIN pg_replication_slots ON active_pid = pid
    WHERE greatest(age(backend_xmin), age(xmin)) > age(horizon) AND slot_type IS DISTINCT FROM 'logical'
$$;

-- The foreign keys of a table that is moved, and those that refer to it.
--
-- The target has none until the switch, which drops each and adds it again as NOT VALID.
-- Such a key is enforced at once, and is validated afterwards without holding anyone up.
-- Before 18 a partitioned table can't have one, so there it is added to each leaf. When all
-- of those are valid it is added to the table, which takes them over without reading a row.

CREATE FUNCTION snowflake_internal.move_keys(source regclass) RETURNS SETOF pg_catalog.pg_constraint
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lineage CONSTANT oid[] := snowflake_internal.lineage(source);
BEGIN
    RETURN QUERY
    SELECT * FROM pg_constraint
    WHERE contype = 'f' AND conparentid = 0 AND oid = ANY (ARRAY(
        SELECT objid FROM pg_depend
        WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY (lineage)
          AND classid = 'pg_constraint'::regclass))
    ORDER BY oid;
END $$;

-- The tables on which a table's foreign key lives until it is validated.
CREATE FUNCTION snowflake_internal.key_holders(rel regclass) RETURNS SETOF regclass
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('server_version_num')::integer < 180000 THEN
        RETURN QUERY SELECT oid::regclass FROM snowflake_internal.members(rel) WHERE relkind = 'r';
    END IF;
    IF NOT FOUND THEN
        RETURN NEXT rel;
    END IF;
END $$;

-- A leaf's own key can't carry out an action that takes a row to another leaf.
CREATE FUNCTION snowflake_internal.key_obstacles(m snowflake_internal.move) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT format('Foreign key %I of %s has an action that changes a partition key, which can come '
                  'along only on PostgreSQL 18 and later.', conname, conrelid::regclass)
    FROM snowflake_internal.move_keys(m.source)
    WHERE current_setting('server_version_num')::integer < 180000
      AND (confupdtype IN ('c', 'n', 'd') OR confdeltype IN ('n', 'd')) AND EXISTS (
          SELECT FROM snowflake_internal.members(CASE conrelid WHEN m.source THEN m.target ELSE conrelid END)
          JOIN pg_depend ON (classid, objid, refobjid, deptype) = ('pg_class'::regclass, oid, oid, 'i')
          JOIN pg_attribute AS theirs ON (attrelid, attnum) = (oid, objsubid)
          JOIN pg_attribute AS ours ON (ours.attrelid, ours.attname) = (conrelid, theirs.attname)
          WHERE ours.attnum = ANY (conkey) AND NOT (m.kind = 'split' AND oid = m.target));
END $$;

CREATE TYPE snowflake_internal.foreign_key AS (
    tbl text,    -- by the name that it has after the switch
    name name,
    body text,
    was_valid boolean,
    comment text
);

-- The keys to add after the switch. Each heir gets those that its model has of its own.
CREATE FUNCTION snowflake_internal.keys_to_add(m snowflake_internal.move)
RETURNS snowflake_internal.foreign_key[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT ROW(CASE kinship WHEN 'heir' THEN rel ELSE conrelid::regclass END, conname,
                   snowflake_internal.definition('pg_get_constraintdef', oid, m.path), convalidated,
                   obj_description(oid, 'pg_constraint'))::snowflake_internal.foreign_key
        FROM snowflake_internal.move_keys(m.source)
        LEFT JOIN snowflake_internal.move_pairs(m) ON model = conrelid AND kinship <> 'part'
        WHERE kinship IS NOT NULL OR conrelid NOT IN (SELECT snowflake_internal.table_tree(m.source))
        ORDER BY oid, rel);
END $$;

-- A statement that adds or drops a table's foreign key. PostgreSQL evaluates the constant
-- parts of a partition key as whoever opens it, so a table with such an expression is altered
-- as its owner. Any other is left to the caller, as its owner may lack REFERENCES.
CREATE FUNCTION snowflake_internal.key_change(rel regclass, statement text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lineage CONSTANT oid[] := snowflake_internal.lineage(rel);
BEGIN
    IF EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid = ANY (lineage) AND partexprs IS NOT NULL) THEN
        RETURN snowflake_internal.by_owner(rel, statement);
    END IF;
    RETURN statement;
END $$;

CREATE FUNCTION snowflake_internal.add_key(rel regclass, name name, body text, comment text, path text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.execute_with_path(snowflake_internal.key_change(rel, format(
        'ALTER TABLE %1$s ADD CONSTRAINT %2$I %3$s; COMMENT ON CONSTRAINT %2$I ON %1$s IS %4$L',
        rel, name, body, comment)), path);
END $$;

-- Adds the keys, and gives those that are to be validated, with their tables.
CREATE FUNCTION snowflake_internal.add_keys(keys snowflake_internal.foreign_key[], path text)
RETURNS TABLE (rel regclass, key_name name)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key snowflake_internal.foreign_key;
BEGIN
    FOREACH key IN ARRAY keys LOOP
        rel := key.tbl;
        key_name := key.name;
        PERFORM snowflake_internal.add_key(
            holder, key.name, key.body || CASE WHEN key.was_valid AND is_postponed THEN ' NOT VALID' ELSE '' END,
            key.comment, path)
        FROM snowflake_internal.key_holders(rel) AS holder,
             LATERAL (SELECT relkind = 'r' OR current_setting('server_version_num')::integer >= 180000
                      FROM pg_class WHERE oid = holder) AS kind (is_postponed);
        IF key.was_valid THEN
            RETURN NEXT;
        END IF;
    END LOOP;
END $$;

-- Takes one step towards a valid key, and tells whether that was the last. The key is given
-- by name, which still leads to it after another move. If the user has dropped it, so be it.
-- The move's owner can write any name in the state, so one end of the key must be that role's.
CREATE FUNCTION snowflake_internal.validate_key(
    key text, owner regrole, first oid[], patience interval, path text)
RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    names CONSTANT name[] := parse_ident(key);
    rel CONSTANT regclass := to_regclass(format('%I.%I', names[1], names[2]));
    part record;
BEGIN
    -- A key that is not yet valid comes first, and then one on the table itself.
    SELECT con.*, relowner INTO part
    FROM snowflake_internal.members(rel) AS member
    JOIN pg_constraint AS con ON (conrelid, conname, contype, conparentid) = (member.oid, names[3], 'f', 0)
    WHERE owner IN (SELECT tbl.relowner FROM unnest(ARRAY[rel::oid, confrelid]) AS ends (root),
                                             snowflake_internal.members(root) AS tbl)
    ORDER BY convalidated, conrelid <> rel LIMIT 1;

    IF NOT FOUND OR part.convalidated AND part.conrelid = rel THEN
        RETURN true;
    ELSIF NOT part.convalidated THEN
        PERFORM snowflake_internal.take_locks(
            ARRAY(SELECT oid FROM snowflake_internal.members(part.conrelid)),
            'SHARE UPDATE EXCLUSIVE', first, patience, path);
        -- Shards that force row security show their owner no rows. That does no harm here, as the
        -- key was valid before the switch, and has been enforced since.
        PERFORM snowflake_internal.run_as(part.relowner, format(
            'SET LOCAL row_security = %L; ALTER TABLE %s VALIDATE CONSTRAINT %I',
            (snowflake_internal.row_security_at(part.conrelid)).is_forced,
            part.conrelid::regclass, part.conname), path);
    ELSE
        PERFORM snowflake_internal.take_locks(
            snowflake_internal.lineage(part.confrelid) || snowflake_internal.lineage(rel),
            'ACCESS EXCLUSIVE', first, patience, path);
        PERFORM snowflake_internal.add_key(
            rel, part.conname, snowflake_internal.definition('pg_get_constraintdef', part.oid, path),
            obj_description(part.oid, 'pg_constraint'), path);
    END IF;
    RETURN false;
END $$;

-- What hangs on a table or a view, and moves over at the switch.
--
-- The statements are made from the catalogs under the lock of the switch, so they follow
-- whatever was changed during the move. A removal runs before the tables swap names, and a
-- creation afterwards, when the same text refers to the other table.

-- The statements that give the relation of that name the privileges on this one. They
-- run as the owner, since PostgreSQL would take a caller with a grant option for the grantor.
CREATE FUNCTION snowflake_internal.grants(rel regclass, name text, path text) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN NEXT format('SELECT snowflake_internal.reset_privileges(%L, %L)', name, path);
    RETURN QUERY
    SELECT snowflake_internal.by_owner(rel, format('REVOKE ALL ON %s FROM %s', name, relowner::regrole))
    FROM pg_class WHERE oid = rel AND relacl IS NOT NULL;
    RETURN QUERY
    SELECT snowflake_internal.by_owner(rel, format(
        'GRANT %s ON %s TO %s%s', string_agg(privilege_type || columns, ', '), name,
        snowflake_internal.role_name(grantee), CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END))
    FROM (SELECT relacl, '' FROM pg_class WHERE oid = rel
          UNION ALL
          SELECT attacl, format(' (%I)', attname) FROM pg_attribute WHERE attrelid = rel AND NOT attisdropped
         ) AS lists (acl, columns), aclexplode(acl) WITH ORDINALITY
    GROUP BY columns, grantee, is_grantable ORDER BY columns, min(ordinality);
END $$;

-- The comments on a relation, on its columns, and on the objects that belong to it.
-- Those of foreign keys go with the keys.
CREATE FUNCTION snowflake_internal.comments(rel regclass) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT format('COMMENT ON %s %s IS %L', CASE
               WHEN objsubid > 0 THEN 'COLUMN' WHEN type = 'table constraint' THEN 'CONSTRAINT'
               WHEN type = 'statistics object' THEN 'STATISTICS' ELSE type END, identity, description)
    FROM (SELECT 'pg_class'::regclass, rel::oid
          UNION ALL SELECT 'pg_class', indexrelid FROM pg_index WHERE indrelid = rel
          UNION ALL SELECT 'pg_constraint', oid FROM pg_constraint WHERE conrelid = rel AND contype <> 'f'
          UNION ALL SELECT 'pg_trigger', oid FROM pg_trigger WHERE tgrelid = rel AND NOT tgisinternal
          UNION ALL SELECT 'pg_policy', oid FROM pg_policy WHERE polrelid = rel
          UNION ALL SELECT 'pg_statistic_ext', oid FROM pg_statistic_ext WHERE stxrelid = rel
         ) AS objects (catalog, id),
         LATERAL (SELECT * FROM pg_description WHERE (objoid, classoid) = (id, catalog) OFFSET 0) AS comment,
         pg_identify_object(classoid, objoid, objsubid);
END $$;

-- The triggers, policies, privileges and comments of a relation. The old table keeps row
-- security on, and without a policy that hides every row from all but its owner.
CREATE FUNCTION snowflake_internal.attachments(rel regclass, path text)
RETURNS TABLE (removal text, creation text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT format('DROP TRIGGER %I ON %s', tgname, rel),
           snowflake_internal.by_owner(rel, concat(
               snowflake_internal.definition('pg_get_triggerdef', oid, path),
               '; ALTER TABLE ' || rel || CASE tgenabled
                   WHEN 'D' THEN ' DISABLE' WHEN 'R' THEN ' ENABLE REPLICA' WHEN 'A' THEN ' ENABLE ALWAYS'
               END || ' TRIGGER ' || quote_ident(tgname)))
    FROM pg_trigger
    WHERE tgrelid = rel AND NOT tgisinternal AND tgparentid = 0
      AND tgname NOT IN ('snowflake_move', 'snowflake_move_truncate');

    RETURN QUERY
    SELECT format('DROP POLICY %I ON %s', polname, rel),
           snowflake_internal.by_owner(rel, format(
               'CREATE POLICY %I ON %s AS %s FOR %s TO %s %s %s', polname, rel,
               CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
               CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE'
                           WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
               (SELECT string_agg(snowflake_internal.role_name(role), ', ') FROM unnest(polroles) AS role),
               'USING (' || snowflake_internal.expression(polqual, rel, path) || ')',
               'WITH CHECK (' || snowflake_internal.expression(polwithcheck, rel, path) || ')'))
    FROM pg_policy WHERE polrelid = rel;

    RETURN QUERY
    SELECT format('SELECT snowflake_internal.reset_privileges(%L, %L)', rel, path),
           format('ALTER TABLE %s %s ROW LEVEL SECURITY, %s FORCE ROW LEVEL SECURITY', rel,
                  CASE WHEN relrowsecurity THEN 'ENABLE' ELSE 'DISABLE' END,
                  CASE WHEN NOT relforcerowsecurity THEN 'NO' END)
    FROM pg_class WHERE oid = rel AND relkind IN ('r', 'p');

    RETURN QUERY SELECT NULL, snowflake_internal.grants(rel, rel::text, path);
    RETURN QUERY SELECT NULL, snowflake_internal.comments(rel);
END $$;

-- An identity's sequence can't change tables, so it is made again as it stands. A bound
-- that is only the end of its type is left to the new type.
CREATE FUNCTION snowflake_internal.identity_statements(
    col pg_catalog.pg_attribute, sequence regclass, path text)
RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    highest CONSTANT bigint := 2::numeric ^ (8 * col.attlen - 1) - 1;
    progress text;
BEGIN
    RETURN QUERY
    SELECT format('ALTER TABLE %s ALTER %I ADD GENERATED %s AS IDENTITY (
                       SEQUENCE NAME %s START %s INCREMENT %s CACHE %s %s %s %s)',
                  col.attrelid::regclass, col.attname,
                  CASE col.attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END,
                  sequence, seqstart, seqincrement, seqcache, 'MINVALUE ' || nullif(seqmin, -highest - 1),
                  'MAXVALUE ' || nullif(seqmax, highest), CASE WHEN seqcycle THEN 'CYCLE' END)
    FROM pg_sequence WHERE seqrelid = sequence;
    EXECUTE format($query$SELECT format('%%s, %%L', last_value, is_called) FROM %s$query$, sequence)
    INTO progress;
    RETURN NEXT format('SELECT pg_catalog.setval(%L, %s)', sequence, progress);
    RETURN QUERY SELECT creation FROM snowflake_internal.attachments(sequence, path);
END $$;

-- The sequences of a table that has a twin. An identity stays behind if the twin's column
-- has a default of its own.
CREATE FUNCTION snowflake_internal.sequence_moves(rel regclass, twin regclass, path text)
RETURNS TABLE (removal text, creation text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned record;
BEGIN
    FOR owned IN SELECT col, attname, sequence, is_identity
                 FROM snowflake_internal.columns_of(rel) AS col,
                      snowflake_internal.column_sequences(rel, attnum) LOOP
        IF NOT owned.is_identity THEN
            RETURN QUERY
            SELECT NULL, format('ALTER SEQUENCE %s OWNED BY %s.%I', owned.sequence, rel, owned.attname);
        ELSIF NOT (SELECT atthasdef FROM pg_attribute WHERE (attrelid, attname) = (twin, owned.attname)) THEN
            RETURN QUERY
            SELECT format('ALTER TABLE %s ALTER %I DROP IDENTITY', rel, owned.attname), NULL
            UNION ALL
            SELECT NULL, snowflake_internal.identity_statements(owned.col, owned.sequence, path);
        END IF;
    END LOOP;
END $$;

-- The statements that move the defaults to the columns that have none of their own, and
-- give the target the CHECKs that its rows need not meet. They run before the swap.
CREATE FUNCTION snowflake_internal.late_definitions(m snowflake_internal.move) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT format('ALTER TABLE %1$s ALTER %3$I DROP DEFAULT; ALTER TABLE %2$s ALTER %3$I SET DEFAULT %4$s',
                  m.source, m.target, ours.attname, snowflake_internal.column_default(theirs, m.path))
    FROM snowflake_internal.columns_of(m.source) AS theirs
    JOIN snowflake_internal.columns_of(m.target) AS ours ON ours.attname = theirs.attname
    WHERE theirs.atthasdef AND NOT ours.atthasdef AND ours.attidentity = '';

    RETURN QUERY
    SELECT format('ALTER TABLE %s ADD CONSTRAINT %I %s', rel, conname,
                  snowflake_internal.definition('pg_get_constraintdef', oid, m.path))
    FROM snowflake_internal.move_pairs(m) JOIN pg_constraint AS theirs ON conrelid = model
    WHERE kinship <> 'part' AND contype = 'c' AND NOT convalidated AND (coninhcount = 0 OR model = m.source)
      AND NOT EXISTS (SELECT FROM pg_constraint WHERE (conrelid, conname) = (rel, theirs.conname));
END $$;

-- The switch of a move, and its end. The caller holds the locks.

-- The statements by which twins swap names, and so do their indexes and statistics objects.
CREATE FUNCTION snowflake_internal.name_swaps(m snowflake_internal.move) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE twins AS (
        SELECT model::oid, rel::oid FROM snowflake_internal.move_pairs(m) WHERE kinship = 'twin'
    ), indexes (theirs, ours) AS (
        SELECT a.indexrelid, b.indexrelid
        FROM twins JOIN pg_index AS a ON a.indrelid = model JOIN pg_index AS b ON b.indrelid = rel
        WHERE (SELECT relname FROM pg_class WHERE oid = b.indexrelid)
            = (SELECT snowflake_internal.counterpart(m, relname) FROM pg_class WHERE oid = a.indexrelid)
        UNION ALL
        SELECT child.* FROM indexes, LATERAL (
            SELECT a.indexrelid, b.indexrelid
            FROM twins JOIN pg_index AS a ON a.indrelid = model JOIN pg_index AS b ON b.indrelid = rel
            WHERE (SELECT inhparent FROM pg_inherits WHERE inhrelid = a.indexrelid) = theirs
              AND (SELECT inhparent FROM pg_inherits WHERE inhrelid = b.indexrelid) = ours) AS child
    ), swaps (kind, schema, a, b) AS (
        SELECT 'TABLE', a.relnamespace, a.relname, b.relname
        FROM (TABLE twins UNION ALL TABLE indexes) AS both_kinds,
             LATERAL (SELECT * FROM pg_class WHERE oid = model OFFSET 0) AS a,
             LATERAL (SELECT * FROM pg_class WHERE oid = rel OFFSET 0) AS b
        UNION ALL
        SELECT 'STATISTICS', a.stxnamespace, a.stxname, b.stxname
        FROM twins JOIN pg_statistic_ext AS a ON a.stxrelid = model
        JOIN pg_statistic_ext AS b ON (b.stxrelid, b.stxname) = (rel, snowflake_internal.counterpart(m, a.stxname))
    )
    SELECT format('ALTER %1$s %2$s.%3$I RENAME TO %5$I; ALTER %1$s %2$s.%4$I RENAME TO %3$I;
                   ALTER %1$s %2$s.%5$I RENAME TO %4$I', kind, schema::regnamespace, a, b, m.name || '_swap')
    FROM swaps;
END $$;

-- The statements of the switch, but for adding the foreign keys again.
CREATE FUNCTION snowflake_internal.switch_plan(m snowflake_internal.move) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    removals text[];
    creations text[];
BEGIN
    SELECT array_agg(removal) FILTER (WHERE removal IS NOT NULL),
           array_agg(creation) FILTER (WHERE creation IS NOT NULL)
    INTO removals, creations
    FROM snowflake_internal.move_pairs(m), LATERAL (
        SELECT * FROM snowflake_internal.sequence_moves(model, rel, m.path) WHERE kinship = 'twin'
        UNION ALL
        SELECT * FROM snowflake_internal.attachments(model, m.path) WHERE kinship = 'twin'
        UNION ALL
        SELECT NULL, format('ALTER TABLE %s %s ROW LEVEL SECURITY, %s FORCE ROW LEVEL SECURITY', rel,
                            CASE WHEN is_secured THEN 'ENABLE' ELSE 'DISABLE' END,
                            CASE WHEN NOT is_forced THEN 'NO' END)
        FROM snowflake_internal.row_security_at(model) WHERE kinship = 'heir'
        UNION ALL
        SELECT NULL, snowflake_internal.grants(model, rel::text, m.path) WHERE kinship = 'heir'
        UNION ALL
        SELECT NULL, format('COMMENT ON TABLE %s IS %L', rel, description) FROM pg_description
        WHERE kinship = 'heir' AND (objoid, classoid, objsubid) = (model, 'pg_class'::regclass, 0)
    ) AS moved;

    RETURN ARRAY(SELECT snowflake_internal.key_change(
                     conrelid, format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname))
                 FROM snowflake_internal.move_keys(m.source))
        || ARRAY(SELECT format('DROP VIEW %s', view) FROM snowflake_internal.move_views(m)
                 WHERE is_rebuilt ORDER BY depth DESC)
        || removals
        || ARRAY(SELECT snowflake_internal.by_owner(m.source, snowflake_internal.late_definitions(m)))
        || ARRAY(SELECT snowflake_internal.name_swaps(m))
        || creations
        || ARRAY(SELECT snowflake_internal.view_statements(view, is_rebuilt, m.path)
                 FROM snowflake_internal.move_views(m));
END $$;

-- Renames the tables, and their indexes, whose names start with that of a table that is
-- gone, so that orders_new_0 becomes orders_0. A name that is taken is left alone.
CREATE FUNCTION snowflake_internal.rename_after(
    m snowflake_internal.move, rels oid[], gone name, successor name)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    named record;
    stem text;
BEGIN
    FOR named IN
        SELECT oid::regclass AS rel, relnamespace, substr(relname, length(gone) + 1) AS suffix FROM pg_class
        WHERE oid = ANY (rels || ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = ANY (rels)))
          AND starts_with(relname, gone || '_')
        ORDER BY oid
    LOOP
        stem := successor;
        WHILE octet_length(stem || named.suffix) > 63 LOOP
            stem := left(stem, -1);
        END LOOP;
        stem := stem || named.suffix;
        PERFORM snowflake_internal.as_owner(m, format('ALTER TABLE %s RENAME TO %I', named.rel, stem))
        WHERE NOT EXISTS (SELECT FROM pg_class WHERE (relname, relnamespace) = (stem::name, named.relnamespace))
          AND NOT EXISTS (SELECT FROM pg_type WHERE (typname, typnamespace) = (stem::name, named.relnamespace));
    END LOOP;
END $$;

-- Puts the shards of a split in the place of the source, and gives them, lowest first.
CREATE FUNCTION snowflake_internal.attach_shards(m snowflake_internal.move) RETURNS oid[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parent CONSTANT regclass := (snowflake_internal.shard_of(m.source)).parent;
    shards oid[];
    statements text;
BEGIN
    SELECT array_agg(oid ORDER BY remainder), string_agg(format(
               'ALTER TABLE %1$s DETACH PARTITION %3$s; ALTER TABLE %2$s ATTACH PARTITION %3$s %4$s;
                ALTER TABLE %3$s DROP CONSTRAINT snowflake_move',
               m.target, parent, oid::regclass, pg_get_expr(relpartbound, 0)), '; ')
    INTO shards, statements
    FROM snowflake_internal.members(m.target), LATERAL (SELECT remainder FROM snowflake_internal.shard_of(oid)) AS own
    WHERE relkind = 'r';
    PERFORM snowflake_internal.as_owner(
        m, format('DROP TABLE %s; %s; DROP TABLE %s', m.source, statements, m.target));
    RETURN shards;
END $$;

-- Drops the old table, which after the switch is the move's target, and the log.
CREATE FUNCTION snowflake_internal.drop_old_table(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    gone CONSTANT name := (SELECT relname FROM pg_class WHERE oid = m.target);
BEGIN
    PERFORM snowflake_internal.drop_log(m);
    IF gone IS NOT NULL THEN
        PERFORM snowflake_internal.as_owner(m, format('DROP TABLE %s', m.target));
        PERFORM snowflake_internal.rename_after(m, snowflake_internal.lineage(m.source), gone, relname)
        FROM pg_class WHERE oid = m.source;
    END IF;
END $$;

-- Drops the log, and the target if we made it. The user's own target is emptied, and loses
-- the indexes that we gave it. If the source is gone, the target may hold the only copy of
-- its rows, and is left alone.
CREATE FUNCTION snowflake_internal.abandon_target(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.drop_log(m);
    IF (SELECT count(*) FROM pg_class WHERE oid IN (m.source, m.target) AND relowner = m.owner) < 2 THEN
        RETURN;
    ELSIF m.kind <> 'move' THEN
        PERFORM snowflake_internal.as_owner(m, format('DROP TABLE %s', m.target));
        PERFORM snowflake_internal.close_partitions(m.source, m.path) WHERE m.kind = 'split';
        RETURN;
    END IF;
    PERFORM snowflake_internal.as_owner(m, format('TRUNCATE %s', m.target));
    PERFORM snowflake_internal.drop_structure(m, oid, kind, name, id)
    FROM snowflake_internal.members(m.target), snowflake_internal.structures(oid, false, m.path)
    WHERE starts_with(name, m.name || '_');
END $$;

-- Switches the tables, and gives the move as it then is. Only the switch of snowflake_move()
-- keeps the old table. Any other is the end of its move, but for validating the keys.
CREATE FUNCTION snowflake_internal.switch_tables(m snowflake_internal.move, plan text[])
RETURNS snowflake_internal.move
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    keys CONSTANT snowflake_internal.foreign_key[] := snowflake_internal.keys_to_add(m);
    parent CONSTANT regclass := (snowflake_internal.shard_of(m.source)).parent;
    statement text;
    shards oid[];
    holders oid[];
    names name[];
BEGIN
    PERFORM snowflake_internal.drop_triggers(m);
    FOREACH statement IN ARRAY plan LOOP
        PERFORM snowflake_internal.execute_with_path(statement, m.path);
    END LOOP;
    IF m.kind = 'split' THEN
        PERFORM snowflake_internal.drop_log(m);
        shards := snowflake_internal.attach_shards(m);
    END IF;
    SELECT array_agg(rel), array_agg(key_name) INTO holders, names FROM snowflake_internal.add_keys(keys, m.path);

    SELECT m.target, m.source, NOT m.is_switched INTO m.source, m.target, m.is_switched;
    m.phase := 'validating';
    IF m.kind = 'move' AND m.is_switched THEN
        PERFORM snowflake_internal.create_triggers(m, true);
        m.shape := snowflake_internal.move_shape(m);
    ELSE
        IF m.kind = 'move' THEN
            PERFORM snowflake_internal.abandon_target(m);
        ELSIF m.kind = 'split' THEN
            PERFORM snowflake_internal.rename_after(m, shards, m.name || '_new', relname)
            FROM pg_class WHERE oid = parent;
            m.source := shards[1];
        ELSE
            PERFORM snowflake_internal.drop_old_table(m);
        END IF;
        m.target := NULL;
    END IF;
    m.unvalidated := ARRAY(SELECT format('%s.%I', rel::regclass, name) FROM unnest(holders, names) AS added (rel, name));
    RETURN m;
END $$;

-- Switches and rolls that back, so that whatever PostgreSQL would refuse at the switch is
-- refused before any work. SF001 is the error by which it rolls itself back.
CREATE FUNCTION snowflake_internal.rehearse_switch(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source CONSTANT text := m.source;
    detail text;
    context text;
BEGIN
    PERFORM snowflake_internal.switch_tables(m, snowflake_internal.switch_plan(m));
    RAISE SQLSTATE 'SF001';
EXCEPTION
    WHEN SQLSTATE 'SF001' THEN
        RETURN;
    WHEN feature_not_supported OR syntax_error_or_access_rule_violation OR dependent_objects_still_exist THEN
        GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, context = PG_EXCEPTION_CONTEXT;
        RAISE USING ERRCODE = SQLSTATE,
            MESSAGE = format('cannot move %s, because the switch would fail: %s', source, SQLERRM),
            DETAIL = concat_ws(E'\n', nullif(detail, ''), left(split_part(context, E'\nPL/pgSQL', 1), 500));
END $$;

-- The steps of a move. Each is one transaction, and says which comes next.

-- What one call knows between its transactions. None of it is needed to resume.
CREATE TYPE snowflake_internal.move_run AS (
    goal text,                -- move, adopt, reshard, split, undo or finish
    tbl regclass,
    target regclass,
    col name,
    shards integer,           -- for a split, the modulus of the new partitions
    batch integer,
    pause interval,
    switch boolean,
    path text,
    timeout interval,         -- the caller's lock_timeout
    runner uuid,

    step text,                -- null when the call is done
    rest interval,            -- before that step
    state regclass,           -- of the move at hand
    next_source regclass,     -- of the move to start
    rehearsals oid[],         -- the tables whose moves are only to be tried first
    has_acted boolean,
    log_floor xid8,
    verified_to text[],
    verified_under text,      -- the trigger_history() when the comparison began
    is_verified boolean,
    copy_began timestamptz,
    copied_before bigint,
    told_at timestamptz,

    awaited text[],           -- the virtual IDs of the transactions that we are waiting for
    busy oid,                 -- the relation that they have locked; null if it is their snapshots
    standby_horizon xid,
    waiting_since timestamptz,
    patience interval,        -- how long a step may wait for its locks
    lock_order oid[]
);

CREATE FUNCTION snowflake_internal.lock_for(run snowflake_internal.move_run, rels oid[], mode text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.take_locks(rels, mode, run.lock_order, run.patience, run.path);
END $$;

-- Finds the obstacles and plans the switch while nobody waits for us, which also makes doing
-- so again under the lock quick. SF001 gives back the locks that reading the views took.
CREATE FUNCTION snowflake_internal.preview_switch(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.check_movable(m);
    PERFORM snowflake_internal.switch_plan(m), snowflake_internal.keys_to_add(m),
            snowflake_internal.move_shape(m), snowflake_internal.trigger_function(m, true);
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' THEN
    RETURN;
END $$;

-- Does what can be done for a new move without holding anyone up.
CREATE FUNCTION snowflake_internal.prepare_move(run snowflake_internal.move_run)
RETURNS snowflake_internal.move
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source CONSTANT regclass := run.next_source;
    kind CONSTANT text := CASE WHEN run.goal = 'reshard' AND source <> run.tbl THEN 'split' ELSE run.goal END;
    m snowflake_internal.move;
BEGIN
    PERFORM snowflake_internal.check_source(source, kind);
    m := snowflake_internal.new_move(kind, source, run.runner, run.path);
    SELECT * INTO m.key, m.key_operators FROM snowflake_internal.move_key(source);
    m.target := snowflake_internal.target_for(run, m);
    PERFORM snowflake_internal.refuse_move(source, ARRAY(SELECT snowflake_internal.column_obstacles(m)));
    PERFORM snowflake_internal.check_movable(m);
    PERFORM snowflake_internal.check_no_coordinator(m, is_first => true) WHERE NOT run.has_acted;
    PERFORM snowflake_internal.prepare_target(m);
    PERFORM snowflake_internal.create_log(m);
    PERFORM snowflake_internal.preview_switch(m);
    m.shape := snowflake_internal.move_shape(m);
    m.rows_total := sum(CASE WHEN reltuples > 0 THEN reltuples::bigint ELSE pg_stat_get_live_tuples(oid) END)
                    FROM snowflake_internal.members(source) WHERE relkind = 'r';
    RETURN m;
END $$;

-- Starts the log. A refusal leaves nothing behind. The splits of one table are all alike, so
-- only the first is rehearsed, and the others need lock no more than their own partition.
CREATE FUNCTION snowflake_internal.start_move(run snowflake_internal.move_run)
RETURNS snowflake_internal.move
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m snowflake_internal.move := snowflake_internal.prepare_move(run);
    rehearses CONSTANT boolean := m.kind <> 'split' OR NOT run.has_acted;
BEGIN
    PERFORM snowflake_internal.lock_for(
        run, CASE WHEN rehearses THEN snowflake_internal.switch_locks(m) ELSE ARRAY[m.source::oid] END,
        'ACCESS EXCLUSIVE');
    PERFORM snowflake_internal.check_shape(m);
    PERFORM snowflake_internal.as_owner(m, format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', m.source))
    WHERE snowflake_internal.is_forced_by_parent(m.source);
    PERFORM snowflake_internal.create_triggers(m, false);
    PERFORM snowflake_internal.create_guard(m);
    PERFORM snowflake_internal.rehearse_switch(m) WHERE rehearses;
    m.shape := snowflake_internal.move_shape(m);
    m.last_key := snowflake_internal.nth_key(m, NULL, NULL, NULL);
    m.phase := 'copying';
    RETURN m;
END $$;

CREATE PROCEDURE snowflake_internal.copy_step(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    copied bigint;
BEGIN
    IF m.copied_to IS NOT DISTINCT FROM m.last_key THEN
        PERFORM snowflake_internal.lock_for(run, snowflake_internal.lineage(m.target), 'SHARE UPDATE EXCLUSIVE');
        PERFORM snowflake_internal.as_owner(m, format('ANALYZE %s', m.target));
        SELECT 'catching up', m.rows_copied, NULL, 'replay' INTO m.phase, m.rows_total, m.eta, run.step;
        RETURN;
    ELSIF run.copy_began IS NULL THEN
        run.copy_began := clock_timestamp();
        run.copied_before := m.rows_copied;
    END IF;

    SELECT result, high INTO copied, m.copied_to FROM snowflake_internal.transfer(m, run.batch, NULL);
    m.rows_copied := m.rows_copied + copied;
    m.rows_total := greatest(m.rows_total, m.rows_copied);
    m.eta := clock_timestamp() + least(
        extract(epoch FROM clock_timestamp() - run.copy_began) * (m.rows_total - m.rows_copied)
        / greatest(m.rows_copied - run.copied_before, 1), 1e10) * interval '1 s';
    run.rest := run.pause;
END $$;

-- Replays without a lock, and without a pause, as it must outrun the writers. Once a round
-- has been short, the trigger starts to mirror. That needs no lock either: a writer that
-- still logs keeps the rule too.
CREATE PROCEDURE snowflake_internal.replay_step(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    round CONSTANT snowflake_internal.replayed :=
        snowflake_internal.replay(m, greatest(run.batch, 1000), run.log_floor);
BEGIN
    run.log_floor := round.floor;
    IF round.is_all AND NOT snowflake_internal.backlog_exceeds(m, 2000, round.floor) THEN
        PERFORM snowflake_internal.as_owner(m, snowflake_internal.trigger_function(m, true));
        m.phase := 'waiting';
        run.step := 'settle';
    END IF;
END $$;

-- Replays a few entries while writers are locked out, and tells whether there were none. An
-- entry counts even if its rows are alike by now, since a snapshot may still see them differ.
-- If many are left, the trigger goes back to logging, so that we can catch up without a lock.
CREATE PROCEDURE snowflake_internal.replay_under_lock(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move, INOUT was_current boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    round snowflake_internal.replayed := ROW(0, true, run.log_floor);
BEGIN
    IF snowflake_internal.backlog_exceeds(m, 0, run.log_floor) THEN
        round := snowflake_internal.replay(m, 500, run.log_floor);
    END IF;
    run.log_floor := round.floor;
    was_current := round.entries = 0;
    IF round.is_all THEN
        run.step := 'wait';
    ELSIF snowflake_internal.backlog_exceeds(m, 10000, round.floor) THEN
        PERFORM snowflake_internal.as_owner(m, snowflake_internal.trigger_function(m, false));
        m.phase := 'catching up';
        run.step := 'replay';
    ELSE
        run.step := 'settle';
        run.rest := 4 * run.patience;
    END IF;
END $$;

CREATE PROCEDURE snowflake_internal.settle_step(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    was_current boolean;
BEGIN
    run.step := 'wait';
    IF snowflake_internal.backlog_exceeds(m, 0, run.log_floor) THEN
        PERFORM snowflake_internal.lock_for(run, snowflake_internal.lineage(m.source), 'SHARE');
        CALL snowflake_internal.replay_under_lock(run, m, was_current);
    END IF;
END $$;

-- Our last write to the target has been committed. Whoever has a snapshot now may not see it.
CREATE PROCEDURE snowflake_internal.wait_step(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    run.awaited := ARRAY(SELECT snowflake_internal.snapshot_holders());
    run.busy := NULL;
    run.standby_horizon := pg_snapshot_xmax(pg_current_snapshot())::xid;
    run.step := CASE WHEN run.is_verified THEN 'switch' ELSE 'verify' END;
    m.phase := 'waiting';
END $$;

-- Compares a batch. The last has no upper bound, and begins at the highest key that the
-- source had at the first, so that inserts can't keep us from finishing.
CREATE PROCEDURE snowflake_internal.verify_step(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    high text[];
BEGIN
    IF run.verified_to IS NULL THEN
        run.verified_under := snowflake_internal.trigger_history(m);
        m.last_key := snowflake_internal.nth_key(m, NULL, NULL, NULL);
        m.phase := 'verifying';
    END IF;
    high := snowflake_internal.nth_key(m, run.verified_to, m.last_key, run.batch);
    PERFORM snowflake_internal.verify_rows(m, run.verified_to, high);
    run.verified_to := high;
    IF high IS NOT NULL THEN
        run.rest := run.pause;
    ELSE
        m.phase := 'ready';
        run.is_verified := true;
        run.step := CASE WHEN run.switch THEN 'switch' END;
    END IF;
END $$;

CREATE PROCEDURE snowflake_internal.switch_step(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source CONSTANT regclass := m.source;
    was_current boolean;
BEGIN
    PERFORM snowflake_internal.check_shape(m);
    PERFORM snowflake_internal.preview_switch(m);
    PERFORM snowflake_internal.lock_for(run, snowflake_internal.switch_locks(m), 'ACCESS EXCLUSIVE');
    PERFORM snowflake_internal.check_shape(m);
    PERFORM snowflake_internal.check_movable(m);

    CALL snowflake_internal.replay_under_lock(run, m, was_current);
    run.is_verified := run.verified_under = snowflake_internal.trigger_history(m);
    IF was_current AND run.is_verified THEN
        m := snowflake_internal.switch_tables(m, snowflake_internal.switch_plan(m));
        run.tbl := CASE run.tbl WHEN source THEN m.source ELSE run.tbl END;
        run.target := CASE WHEN run.goal = 'move' THEN source END;
        run.has_acted := true;
        run.step := CASE WHEN run.goal = 'reshard' THEN 'choose' ELSE 'validate' END;
    END IF;
END $$;

CREATE PROCEDURE snowflake_internal.validate_step(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF cardinality(m.unvalidated) > 0 THEN
        IF snowflake_internal.validate_key(m.unvalidated[1], m.owner, run.lock_order, run.patience, m.path) THEN
            m.unvalidated := m.unvalidated[2:];
        END IF;
        RETURN;
    ELSIF m.target IS NULL THEN
        PERFORM snowflake_internal.lock_for(run, ARRAY[m.state::oid], 'ACCESS EXCLUSIVE');
        PERFORM snowflake_internal.as_owner(m, format('DROP TABLE %s', m.state));
        m := NULL;
    ELSE
        m.phase := 'switched';
    END IF;
    run.step := 'choose';
END $$;

-- Ends a move without a switch: finishes one that has switched, or abandons one that hasn't.
CREATE PROCEDURE snowflake_internal.end_step(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.lock_for(
        run, snowflake_internal.lineage(m.source) || snowflake_internal.lineage(m.target)
              || ARRAY(SELECT tgrelid FROM snowflake_internal.move_triggers(m)), 'ACCESS EXCLUSIVE');
    IF m.is_switched AND EXISTS (SELECT FROM pg_class WHERE oid = m.source) THEN
        PERFORM snowflake_internal.drop_old_table(m);
    ELSE
        PERFORM snowflake_internal.abandon_target(m);
    END IF;
    PERFORM snowflake_internal.as_owner(m, format('DROP TABLE %s', m.state));
    m := NULL;
    run.step := 'choose';
END $$;

-- Which move a call starts or resumes next. It is worked out from the catalogs and from the
-- moves under way, so a call that is repeated carries on where the last one stopped.

CREATE FUNCTION snowflake_internal.check_own_table(rel regclass) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_class WHERE oid = rel AND relkind IN ('r', 'p')) THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a table', rel);
    ELSIF NOT (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = rel) THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', rel);
    END IF;
END $$;

-- The source of a move is known by its trigger, and the target by the guard.
CREATE FUNCTION snowflake_internal.check_not_moving(rel regclass) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lineage CONSTANT oid[] := snowflake_internal.lineage(rel);
BEGIN
    IF EXISTS (
        SELECT FROM pg_trigger WHERE tgrelid = ANY (lineage) AND tgname = 'snowflake_move'
        UNION ALL
        SELECT FROM pg_depend JOIN pg_rewrite ON pg_rewrite.oid = objid JOIN pg_class ON pg_class.oid = ev_class
        WHERE (refclassid, classid) = ('pg_class'::regclass, 'pg_rewrite'::regclass)
          AND refobjid = ANY (lineage) AND relname ~ '^snowflake_move_[0-9]+_guard$'
    ) THEN
        RAISE object_in_use USING
            MESSAGE = format('%s is part of another move', rel),
            HINT = 'See snowflake_moves. End that move with snowflake_move_undo() or snowflake_move_finish().';
    END IF;
END $$;

-- Refuses what can be told from the source alone, before a target is built for it.
CREATE FUNCTION snowflake_internal.check_source(source regclass, kind text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.check_own_table(source);
    PERFORM snowflake_internal.check_not_moving(source);
    PERFORM snowflake_internal.refuse_move(source, ARRAY(
        SELECT snowflake_internal.table_obstacles(source, relowner) FROM pg_class WHERE oid = source
        UNION ALL
        SELECT format('Table %s is a partition, which can only be split.', source)
        FROM pg_class WHERE oid = source AND relispartition AND kind <> 'split'
        UNION ALL
        SELECT format('Shard %s has partitions of its own.', oid::regclass)
        FROM snowflake_internal.members(source)
        WHERE relkind = 'p' AND (kind = 'split' OR kind = 'reshard' AND oid <> source)
        UNION ALL
        SELECT format('Table %s has no primary key, nor a unique index on plain NOT NULL columns, '
                      'that is checked at once.', source)
        WHERE (snowflake_internal.move_key(source)).key IS NULL));
END $$;

-- Builds the target, or checks the user's and hands it to the source's owner. Its expressions
-- will run as that role, so whoever owns it now must have that role's rights already.
CREATE FUNCTION snowflake_internal.target_for(run snowflake_internal.move_run, m snowflake_internal.move)
RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF m.kind = 'adopt' THEN
        m.target := snowflake_internal.create_target(m, ARRAY(
            SELECT attname FROM snowflake_internal.narrow_columns(run.tbl, run.col)
            WHERE attrelid = m.source), m.source);
        PERFORM snowflake_internal.copy_partitions(m, m.source, m.target::text);
    ELSIF m.kind <> 'move' THEN
        IF run.shards > 4096 THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('splitting %s would take the modulus %s', m.source, run.shards),
                DETAIL = 'There are only 4096 genes.';
        END IF;
        m.target := snowflake_internal.create_target(
            m, '{}', coalesce((snowflake_internal.shard_of(m.source)).parent, m.source));
        PERFORM snowflake_internal.create_shards(m, run.shards);
    ELSE
        m.target := run.target;
        PERFORM snowflake_internal.check_own_table(m.target);
        PERFORM snowflake_internal.check_not_moving(m.target);
        IF snowflake_internal.lineage(m.source) && snowflake_internal.lineage(m.target)
           OR (SELECT relispartition FROM pg_class WHERE oid = m.target) THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('the target must be another table than %s, and not a partition', m.source);
        END IF;
        PERFORM snowflake_internal.lock_for(run, snowflake_internal.lineage(m.target), 'ACCESS EXCLUSIVE');
        PERFORM snowflake_internal.execute_with_path(
            format('ALTER TABLE %s OWNER TO %s', oid::regclass, m.owner), m.path)
        FROM snowflake_internal.members(m.target)
        WHERE relowner <> m.owner AND pg_has_role(relowner, m.owner, 'USAGE') AND oid >= 16384;
        PERFORM snowflake_internal.refuse_move(
            m.source, ARRAY(SELECT snowflake_internal.table_obstacles(m.target, m.owner)));
        IF snowflake_internal.as_owner(m, format('SELECT 1 FROM %s LIMIT 1', m.target)) IS NOT NULL THEN
            RAISE object_not_in_prerequisite_state USING MESSAGE = format('the target %s is not empty', m.target);
        END IF;
    END IF;
    RETURN m.target;
END $$;

-- Refuses an adoption, and gives its warnings, before any table is moved. Returns the tables
-- to widen.
CREATE FUNCTION snowflake_internal.check_online_adoption(tbl regclass, col name, path text) RETURNS oid[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    upcoming bigint;
BEGIN
    PERFORM snowflake_internal.check_takes_new_ids(tbl, col);
    PERFORM snowflake_internal.refuse_move(tbl, ARRAY(
        SELECT format('Column %I of %s has the type %s.', attname, attrelid::regclass, atttypid::regtype)
        FROM snowflake_internal.narrow_columns(tbl, col)
        WHERE atttypid NOT IN ('int2'::regtype, 'int4'::regtype)));
    upcoming := snowflake_internal.run_as(relowner, format(
        'SELECT snowflake_internal.first_new_id(%L, %L, true, %L)', tbl, col, path))
        FROM pg_class WHERE oid = tbl;
    PERFORM snowflake_internal.warn_of_adoption(tbl, col, upcoming);
    RETURN snowflake_internal.narrow_tables(tbl, col);
END $$;

-- The tables that an adoption has yet to widen. The adopted one comes last.
CREATE FUNCTION snowflake_internal.narrow_tables(tbl regclass, col name) RETURNS oid[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT attrelid FROM snowflake_internal.narrow_columns(tbl, col) WHERE attinhcount = 0
                 GROUP BY attrelid ORDER BY attrelid = tbl, attrelid)
$$;

-- What to move next to get that many shards: a partition if each modulus divides the number,
-- or else the whole table. It is null if the table has them.
CREATE FUNCTION snowflake_internal.next_to_reshard(tbl regclass, shards integer) RETURNS regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN every(shards % modulus = 0) IS FALSE THEN tbl
                ELSE (array_agg(inhrelid::regclass ORDER BY remainder) FILTER (WHERE modulus < shards))[1] END
    FROM pg_inherits, snowflake_internal.shard_of(inhrelid) WHERE inhparent = tbl
$$;

-- The first step of a call, which checks its tables.
CREATE PROCEDURE snowflake_internal.check_step(INOUT run snowflake_internal.move_run)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shard CONSTANT record := snowflake_internal.shard_of(run.tbl);
BEGIN
    run.step := 'choose';
    -- The move of a table that has been dropped can still be ended, by the table's OID.
    IF run.goal NOT IN ('undo', 'finish') OR EXISTS (SELECT FROM pg_class WHERE oid = run.tbl) THEN
        PERFORM snowflake_internal.check_own_table(run.tbl);
    END IF;

    IF run.goal = 'adopt' THEN
        run.rehearsals := snowflake_internal.check_online_adoption(run.tbl, run.col, run.path);
    ELSIF run.goal = 'reshard' THEN
        PERFORM snowflake_internal.check_gene_partitioned(run.tbl);
        IF NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = run.tbl) THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = format('%s has no partitions', run.tbl), HINT = 'Make them with gene_partition().';
        END IF;
        run.rehearsals := ARRAY(
            SELECT inhrelid FROM pg_inherits, snowflake_internal.shard_of(inhrelid)
            WHERE inhparent = run.tbl AND modulus < run.shards
              AND snowflake_internal.next_to_reshard(run.tbl, run.shards) <> run.tbl
            ORDER BY remainder);
    ELSIF run.goal = 'split' THEN
        IF shard.modulus IS NULL THEN
            RAISE wrong_object_type USING
                MESSAGE = format('%s is not a partition of a table that is partitioned by gene', run.tbl),
                HINT = 'To split every partition of a table, use gene_reshard().';
        END IF;
        PERFORM snowflake_internal.check_gene_partitioned(shard.parent);
        run.shards := run.shards * shard.modulus;
    END IF;
END $$;

-- The move under way that a call has to deal with first, if there is one.
CREATE FUNCTION snowflake_internal.move_at_hand(run snowflake_internal.move_run)
RETURNS snowflake_internal.move
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT m FROM snowflake_internal.known_moves(run.path) AS m
    WHERE coalesce((SELECT relowner FROM pg_class WHERE oid = m.source) = m.owner, true) AND CASE run.goal
        -- A client may repeat the call with the OIDs that the tables had at first.
        WHEN 'move' THEN source = run.tbl AND target IS NULL AND phase <> 'lost'
            OR kind = 'move' AND (source, target) = (run.tbl, run.target)
            OR kind = 'move' AND is_switched AND (target, source) = (run.tbl, run.target)
        WHEN 'split' THEN kind = 'split' AND source = run.tbl
        WHEN 'adopt' THEN kind = 'adopt'
            AND source IN (SELECT attrelid FROM snowflake_internal.linked_columns(run.tbl, run.col))
        -- Each split makes the foreign keys NOT VALID again, so they are validated last,
        -- unless the next move would drop the shard by which we find their list.
        WHEN 'reshard' THEN kind IN ('split', 'reshard')
            AND source IN (SELECT snowflake_internal.table_tree(run.tbl))
            AND (target IS NOT NULL OR cardinality(unvalidated) = 0
                 OR coalesce(snowflake_internal.next_to_reshard(run.tbl, run.shards), source) IN (source, run.tbl))
        ELSE source IN (SELECT snowflake_internal.table_tree(run.tbl)) END
    ORDER BY target IS NULL, source <> run.tbl LIMIT 1
$$;

-- The step at which a call takes up a move. The comparison is made again by each call that
-- may switch, so that nothing can have happened to the target in between.
CREATE FUNCTION snowflake_internal.resume_at(goal text, m snowflake_internal.move) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF m.version > 1 THEN
        RAISE feature_not_supported USING
            MESSAGE = format('the move of %s was started by a later version of snowflake_ext', m.source);
    ELSIF goal = 'undo' AND m.is_switched AND m.kind <> 'move' THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the move of %s has switched, and has dropped the old table', m.source),
            HINT = 'Only foreign keys are left to validate. Call snowflake_move_finish().';
    ELSIF m.phase = 'validating' THEN
        RETURN 'validate';
    ELSIF goal = 'finish' AND NOT m.is_switched THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the move of %s has not switched', m.source),
            HINT = 'Resume it with the call that started it, or abandon it with snowflake_move_undo().';
    ELSIF goal = 'finish' OR goal = 'undo' AND m.is_switched IS NOT TRUE THEN
        RETURN 'end';
    ELSIF goal <> 'undo' AND m.is_switched THEN
        RETURN NULL;
    END IF;
    PERFORM snowflake_internal.check_shape(m);
    PERFORM snowflake_internal.check_movable(m);
    RETURN CASE m.phase WHEN 'copying' THEN 'copy' WHEN 'catching up' THEN 'replay' ELSE 'settle' END;
END $$;

-- Takes over the move at hand, or else picks the next one to start.
CREATE PROCEDURE snowflake_internal.choose_step(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT '0', NULL, false, NULL INTO run.log_floor, run.verified_to, run.is_verified, run.copy_began;
    m := snowflake_internal.move_at_hand(run);
    IF m.state IS NOT NULL THEN
        m := snowflake_internal.lock_move(run, m.state);
        run.step := CASE WHEN m.state IS NULL THEN 'choose' ELSE snowflake_internal.resume_at(run.goal, m) END;
        run.has_acted := run.goal <> 'move';
        run.rehearsals := array_remove(run.rehearsals, m.source::oid);
        m.runner := run.runner;
        RETURN;
    END IF;

    IF run.goal IN ('undo', 'finish') AND NOT run.has_acted THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%s is not being moved', run.tbl),
            HINT = 'See snowflake_moves. If the table has changed owner during a move, change it back.';
    END IF;
    run.next_source := CASE
        WHEN run.goal = 'adopt' THEN (snowflake_internal.narrow_tables(run.tbl, run.col))[1]::regclass
        WHEN run.goal = 'reshard' THEN snowflake_internal.next_to_reshard(run.tbl, run.shards)
        WHEN NOT run.has_acted THEN run.tbl END;
    run.rehearsals := array_remove(run.rehearsals, run.next_source::oid);
    run.step := CASE WHEN cardinality(run.rehearsals) > 0 THEN 'rehearse'
                      WHEN run.next_source IS NOT NULL THEN 'start'
                      WHEN run.goal = 'adopt' THEN 'adopt' END;
END $$;

-- Starts one of the later moves, or only prepares a split, and rolls that back. So its
-- obstacles are named before the first move has done any work.
CREATE PROCEDURE snowflake_internal.rehearse_step(INOUT run snowflake_internal.move_run)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    trial snowflake_internal.move_run := run;
BEGIN
    trial.next_source := run.rehearsals[1];
    IF run.goal = 'reshard' THEN
        PERFORM snowflake_internal.prepare_move(trial);
    ELSE
        PERFORM snowflake_internal.start_move(trial);
        run.rest := 4 * run.patience;
    END IF;
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' THEN
    run.rehearsals := run.rehearsals[2:];
    run.step := CASE WHEN cardinality(run.rehearsals) > 0 THEN 'rehearse' ELSE 'choose' END;
END $$;

-- Every column is wide by now, so this changes the default and rewrites nothing. The warnings
-- have been given.
CREATE PROCEDURE snowflake_internal.adopt_step(INOUT run snowflake_internal.move_run)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    plan text[];
    upcoming bigint;
BEGIN
    PERFORM snowflake_internal.lock_for(
        run, ARRAY(SELECT rel FROM snowflake_internal.adoption_locks(run.tbl, run.col)), 'ACCESS EXCLUSIVE');
    IF cardinality(snowflake_internal.narrow_tables(run.tbl, run.col)) > 0 THEN
        run.step := 'choose';
        RETURN;
    END IF;
    plan := ARRAY(SELECT snowflake_internal.adoption_plan(run.tbl, run.col));
    upcoming := snowflake_internal.run_as(relowner, format(
        'SELECT snowflake_internal.first_new_id(%L, %L, false, %L)', run.tbl, run.col, run.path))
        FROM pg_class WHERE oid = run.tbl;
    PERFORM snowflake_internal.carry_out_adoption(run.tbl, run.col, plan, upcoming, run.path);
    run.step := NULL;
END $$;

-- The procedures that move tables, and the loop that runs their steps. The argument is in
-- moving.sql.

-- Waits for the step that another call may be taking, and reads the move's state. The lock
-- leaves the state open to readers, and takes no transaction ID.
CREATE FUNCTION snowflake_internal.lock_move(run snowflake_internal.move_run, state regclass)
RETURNS snowflake_internal.move
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.lock_until(
        format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', state), clock_timestamp() + run.timeout, run.path)
    FROM pg_class WHERE oid = state;
    RETURN snowflake_internal.load_move(state, run.path);
EXCEPTION WHEN undefined_table THEN
    RETURN NULL;
END $$;

-- Tells of a new phase, and of the progress of the copy every ten seconds.
CREATE PROCEDURE snowflake_internal.tell_progress(
    INOUT run snowflake_internal.move_run, before snowflake_internal.move, m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF m.phase IS DISTINCT FROM before.phase OR m.phase = 'copying' AND clock_timestamp() > run.told_at + '10 s' THEN
        RAISE NOTICE 'move of %: %', m.source, m.phase || CASE m.phase
            WHEN 'copying' THEN format(', %s of about %s rows', m.rows_copied, m.rows_total) ELSE '' END;
        run.told_at := clock_timestamp();
    END IF;
END $$;

-- Looks whether the transactions that we are waiting for have ended.
CREATE FUNCTION snowflake_internal.look_again(run snowflake_internal.move_run)
RETURNS snowflake_internal.move_run
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    what CONSTANT text := coalesce('a lock on ' || nullif(run.busy, 0)::regclass,
                                   CASE WHEN run.busy = 0 THEN 'a lock' ELSE 'an older snapshot' END);
    holders text;
BEGIN
    run.waiting_since := coalesce(run.waiting_since, clock_timestamp());
    run.awaited := ARRAY(
        SELECT unnest(run.awaited) INTERSECT (
            SELECT snowflake_internal.snapshot_holders() WHERE run.busy IS NULL
            UNION ALL
            SELECT transaction FROM snowflake_internal.others_locks(ARRAY[run.busy])));
    holders := string_agg(DISTINCT coalesce('process ' || pid, 'a prepared transaction'), ', ')
        FROM (SELECT pid FROM pg_locks WHERE virtualtransaction = ANY (run.awaited)
              UNION ALL
              SELECT snowflake_internal.lagging_standbys(run.standby_horizon) WHERE run.busy IS NULL) AS found;

    IF (holders IS NOT NULL OR run.busy IS NOT NULL) AND clock_timestamp() > run.waiting_since + run.timeout THEN
        RAISE lock_not_available USING
            MESSAGE = format('could not go on with the move of %s within lock_timeout', run.tbl),
            DETAIL = format('It was waiting for %s, held by %s.', what, coalesce(holders, 'others')),
            HINT = 'Call again to resume it.';
    ELSIF holders IS NULL THEN
        run.awaited := NULL;
        RETURN run;
    ELSIF clock_timestamp() > (CASE WHEN run.told_at > run.waiting_since THEN run.told_at + '10 s'
                                    ELSE run.waiting_since + '1 s' END) THEN
        RAISE NOTICE 'move of %: waiting for %, held by %', run.tbl, what, holders;
        run.told_at := clock_timestamp();
    END IF;
    run.rest := least((clock_timestamp() - run.waiting_since) / 10 + '5 ms', '500 ms');
    RETURN run;
END $$;

-- After a step has failed to get its locks, the sessions that it held up get four times as
-- long to catch up. The next attempt starts with the relation that was busy, and so learns
-- the application's order. It is a little more patient, so that it can't be shut out for good.
CREATE FUNCTION snowflake_internal.give_way(run snowflake_internal.move_run, busy oid)
RETURNS snowflake_internal.move_run
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    run.busy := busy;
    run.awaited := ARRAY(
        SELECT transaction FROM snowflake_internal.others_locks(ARRAY[busy]) WHERE NOT is_autovacuum);
    run.lock_order := busy || array_remove(run.lock_order, busy);
    run.waiting_since := coalesce(run.waiting_since, clock_timestamp());
    run.rest := 4 * run.patience;
    run.patience := least(run.patience * 1.1, snowflake_internal.deadlock_timeout() / 2);
    RETURN run;
END $$;

-- Takes the next step, or gives way. The settings make values and definitions that are turned
-- into text read back the same, and make row security an error rather than a filter. With
-- generic plans, the queries that run under a lock have been planned before it was taken.
CREATE FUNCTION snowflake_internal.take_move_step(given snowflake_internal.move_run)
RETURNS snowflake_internal.move_run
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 SET jit = off
SET row_security = off SET datestyle = 'ISO' SET intervalstyle = 'postgres' SET extra_float_digits = 3
SET quote_all_identifiers = off SET max_parallel_workers_per_gather = 0
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    run snowflake_internal.move_run := given;
    before snowflake_internal.move;
    m snowflake_internal.move;
    detail text;
BEGIN
    run.rest := '0';
    IF run.awaited IS NOT NULL THEN
        RETURN snowflake_internal.look_again(run);
    ELSIF run.state IS NOT NULL AND run.step <> 'choose' THEN
        before := snowflake_internal.lock_move(run, run.state);
        m := before;
        IF m.runner IS DISTINCT FROM run.runner THEN
            RAISE object_in_use USING
                MESSAGE = format('another call has taken over or ended the move of %s', run.tbl);
        END IF;
    END IF;

    PERFORM snowflake_internal.limit_lock_waits(run.patience);
    CASE run.step
        WHEN 'check' THEN CALL snowflake_internal.check_step(run);
        WHEN 'choose' THEN CALL snowflake_internal.choose_step(run, m);
        WHEN 'rehearse' THEN CALL snowflake_internal.rehearse_step(run);
        WHEN 'start' THEN m := snowflake_internal.start_move(run); run.step := 'copy';
        WHEN 'copy' THEN CALL snowflake_internal.copy_step(run, m);
        WHEN 'replay' THEN CALL snowflake_internal.replay_step(run, m);
        WHEN 'settle' THEN CALL snowflake_internal.settle_step(run, m);
        WHEN 'wait' THEN CALL snowflake_internal.wait_step(run, m);
        WHEN 'verify' THEN CALL snowflake_internal.verify_step(run, m);
        WHEN 'switch' THEN CALL snowflake_internal.switch_step(run, m);
        WHEN 'validate' THEN CALL snowflake_internal.validate_step(run, m);
        WHEN 'end' THEN CALL snowflake_internal.end_step(run, m);
        WHEN 'adopt' THEN CALL snowflake_internal.adopt_step(run);
    END CASE;

    IF m.state IS NOT NULL AND m IS DISTINCT FROM before THEN
        PERFORM snowflake_internal.save_move(m);
        IF given.step <> 'choose' THEN
            CALL snowflake_internal.tell_progress(run, before, m);
        END IF;
    END IF;
    run.state := m.state;
    run.waiting_since := NULL;
    run.patience := snowflake_internal.first_patience();
    RETURN run;
EXCEPTION
    WHEN SQLSTATE 'SF002' OR lock_not_available OR deadlock_detected THEN
        GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
        IF given.awaited IS NOT NULL THEN
            RAISE;
        END IF;
        RETURN snowflake_internal.give_way(given, CASE SQLSTATE WHEN 'SF002' THEN detail::oid ELSE 0 END);
    WHEN syntax_error_or_access_rule_violation THEN
        -- If a table has been altered, that is the better explanation.
        PERFORM snowflake_internal.check_shape(before) WHERE before.target IS NOT NULL;
        RAISE;
END $$;

CREATE FUNCTION snowflake_internal.first_patience() RETURNS interval
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN least('20 ms', current_setting('deadlock_timeout')::interval / 2);
END $$;

CREATE FUNCTION snowflake_internal.new_run(
    goal text, tbl regclass, batch integer, pause interval,
    target regclass DEFAULT 0, switch boolean DEFAULT true, col name DEFAULT '', shards integer DEFAULT 1)
RETURNS snowflake_internal.move_run
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    run snowflake_internal.move_run;
BEGIN
    IF num_nulls(tbl, batch, pause, target, switch, col, shards) > 0 THEN
        RAISE null_value_not_allowed USING MESSAGE = 'the arguments of a move must not be null';
    ELSIF batch NOT BETWEEN 1 AND 10000000 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('batch must be from 1 to 10000000, not %s', batch);
    ELSIF pause NOT BETWEEN '0' AND '1 minute' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('pause must be from 0 to 1 minute, not %s', pause);
    ELSIF goal = 'split' AND shards NOT BETWEEN 2 AND 4096 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('ways must be from 2 to 4096, not %s', shards);
    ELSIF shards NOT BETWEEN 1 AND 4096 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('shards must be from 1 to 4096, not %s', shards);
    END IF;
    SELECT goal, tbl, batch, pause, target, switch, col, shards
    INTO run.goal, run.tbl, run.batch, run.pause, run.target, run.switch, run.col, run.shards;
    run.timeout := nullif(current_setting('lock_timeout')::interval, '0');
    run.runner := gen_random_uuid();
    run.patience := snowflake_internal.first_patience();
    run.has_acted := false;
    run.step := 'check';
    RETURN run;
END $$;

-- A procedure with a SET clause can't commit. So this one and the public ones run under the
-- caller's search_path, and use no operator and no name without its schema. Each statement of
-- a step must see what was committed before it, whatever the session's isolation level.
CREATE PROCEDURE snowflake_internal.run_moves(run snowflake_internal.move_run)
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM snowflake_internal.check_may_move();
    run.path := snowflake_internal.portable_path(pg_catalog.current_schemas(false));
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    WHILE run.step IS NOT NULL LOOP
        run := snowflake_internal.take_move_step(run);
        COMMIT AND CHAIN;
        PERFORM pg_catalog.pg_sleep_for(run.rest);
        COMMIT AND CHAIN;
    END LOOP;
END $$;

CREATE PROCEDURE snowflake_move(
    source regclass, target regclass, batch integer DEFAULT 10000, pause interval DEFAULT '0',
    switch boolean DEFAULT true)
LANGUAGE plpgsql AS $$
BEGIN
    CALL snowflake_internal.run_moves(snowflake_internal.new_run('move', source, batch, pause, target, switch));
END $$;
COMMENT ON PROCEDURE snowflake_move
IS 'starts or resumes moving a live table into an empty one, which then takes its place';

CREATE PROCEDURE snowflake_move_undo(tbl regclass)
LANGUAGE plpgsql AS $$
BEGIN
    CALL snowflake_internal.run_moves(snowflake_internal.new_run('undo', tbl, 10000, '0'));
END $$;
COMMENT ON PROCEDURE snowflake_move_undo IS 'abandons a move, or switches back to the old table';

CREATE PROCEDURE snowflake_move_finish(tbl regclass)
LANGUAGE plpgsql AS $$
BEGIN
    CALL snowflake_internal.run_moves(snowflake_internal.new_run('finish', tbl, 10000, '0'));
END $$;
COMMENT ON PROCEDURE snowflake_move_finish IS 'drops the old table and the log of a move that has switched';

CREATE PROCEDURE snowflake_adopt_online(
    tbl regclass, col name, batch integer DEFAULT 10000, pause interval DEFAULT '0')
LANGUAGE plpgsql AS $$
BEGIN
    CALL snowflake_internal.run_moves(snowflake_internal.new_run('adopt', tbl, batch, pause, col => col));
END $$;
COMMENT ON PROCEDURE snowflake_adopt_online IS 'does what snowflake_adopt() does, while the tables are in use';

CREATE PROCEDURE gene_split(
    partition regclass, ways integer DEFAULT 2, batch integer DEFAULT 10000, pause interval DEFAULT '0')
LANGUAGE plpgsql AS $$
BEGIN
    CALL snowflake_internal.run_moves(
        snowflake_internal.new_run('split', partition, batch, pause, shards => ways));
END $$;
COMMENT ON PROCEDURE gene_split IS 'replaces one gene partition by several, while it is in use';

CREATE PROCEDURE gene_reshard(
    parent regclass, shards integer, batch integer DEFAULT 10000, pause interval DEFAULT '0')
LANGUAGE plpgsql AS $$
BEGIN
    CALL snowflake_internal.run_moves(
        snowflake_internal.new_run('reshard', parent, batch, pause, shards => shards));
END $$;
COMMENT ON PROCEDURE gene_reshard IS 'changes the number of gene partitions of a table that is in use';

-- Finding IDs that collided.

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

-- What the checks of snowflake_check() share, chiefly the list of ID columns.
--
-- They may meet thousands of tables, of which the catalogs' statistics may know
-- nothing. So a query over all of them turns nested loops off, and stays linear.
-- JIT is off because the cost of a disabled join would set it off.
--
-- A check must neither wait for a lock on a user's table nor keep one. That rules
-- out pg_partition_tree(), and pg_get_expr() with a relation.

CREATE TYPE snowflake_internal.finding AS (severity text, object text, problem text, hint text);

CREATE TYPE snowflake_internal.id_column AS (
    rel regclass,
    num smallint,
    name name,
    kind text,                  -- plain, gene or uuid
    is_narrow boolean,          -- whether it is a smallint or an integer
    has_plain_default boolean,  -- here or in an ancestor
    root regclass               -- the highest ancestor in which it is an ID column
);

-- These types, and the domains over them at any depth, which share their output function.
CREATE FUNCTION snowflake_internal.with_domains(types regtype[]) RETURNS oid[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT array_agg(oid) FROM pg_type
    WHERE typoutput = ANY (ARRAY(SELECT typoutput FROM pg_type WHERE oid = ANY (types::oid[])))
$$;

-- One of our public functions. A cast to regprocedure would need USAGE on its schema.
CREATE FUNCTION snowflake_internal.our_function(function_name name, argument_types regtype[])
RETURNS oid
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT oid FROM pg_proc
    WHERE (proname, pronamespace) = (function_name, snowflake_internal.home())
      AND ARRAY(SELECT unnest(proargtypes)) = argument_types::oid[]
$$;

-- The columns whose default, or else whose domain's, calls a function that makes IDs.
-- A smallint or integer counts only if it is given the whole ID, and not a part of one.
CREATE FUNCTION snowflake_internal.columns_with_id_default()
RETURNS TABLE (rel oid, name name, kind text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    WITH makers (maker, kind) AS MATERIALIZED (
        VALUES (snowflake_internal.our_function('snowflake_next', '{}'), 'plain'),
               (snowflake_internal.our_function('gene_next', '{int8}'), 'gene'),
               (snowflake_internal.our_function('gene_default', '{}'), 'gene'),
               (snowflake_internal.our_function('comb_uuid', '{}'), 'uuid')
    ), callers AS (
        SELECT classid, objid, maker, kind
        FROM makers JOIN pg_depend ON (refclassid, refobjid) = ('pg_proc'::regclass, maker)
    ), defaults AS (
        SELECT attrelid, attname, attlen, adbin AS expression, maker, kind
        FROM callers
        JOIN pg_attrdef ON (classid, objid) = ('pg_attrdef'::regclass, oid)
        JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        UNION ALL
        SELECT attrelid, attname, attlen, typdefaultbin, maker, kind
        FROM callers
        JOIN pg_type ON (classid, objid) = ('pg_type'::regclass, oid)
        JOIN pg_attribute ON atttypid = oid AND NOT atthasdef
    )
    -- In gene_next(snowflake_next()), the plain ID is only the key.
    SELECT attrelid, attname, min(kind)
    FROM defaults
    WHERE attlen NOT IN (2, 4) OR expression::text ~ format(
        ':funcid (%s|%s) [^{]*[{]FUNCEXPR :funcid %s ',
        'int2(int8)'::regprocedure::oid, 'int4(int8)'::regprocedure::oid, maker)
    GROUP BY attrelid, attname
$$;

-- The columns that a CHECK passes to gene_matches() as the ID, or that gene_assign() fills.
CREATE FUNCTION snowflake_internal.columns_declared_gene_ids() RETURNS TABLE (rel oid, name name)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
DECLARE
    assign CONSTANT oid := snowflake_internal.our_function('gene_assign', '{}');
    call CONSTANT text := format(':funcid %s ', snowflake_internal.our_function('gene_matches', '{int8,int8}'));
    -- In a stored expression: a column as the first argument, or as the one named id.
    by_position CONSTANT text := call || '[^{]*(?:[{]RELABELTYPE :arg )?[{]VAR :varno 1 :varattno ([0-9]+) ';
    by_name CONSTANT text := ':varattno ([0-9]+) [^{]*:name id :argnumber 0 ';
BEGIN
    RETURN QUERY
    SELECT attrelid, attname
    FROM (SELECT conrelid, (regexp_matches(conbin::text, pattern, 'g'))[1]::smallint AS num
          FROM pg_constraint, unnest(ARRAY[by_position, by_name]) AS pattern
          WHERE contype = 'c' AND coninhcount = 0 AND strpos(conbin::text, call) > 0) AS matched
    JOIN pg_attribute ON (attrelid, attnum) = (conrelid, num)
    UNION ALL
    -- Each of a trigger's arguments ends with a zero byte.
    SELECT tgrelid, convert_from(substr(tgargs, 1, position(decode('00', 'hex') IN tgargs) - 1),
                                 getdatabaseencoding())::name
    FROM pg_trigger WHERE tgfoid = assign AND tgnargs > 0 AND tgparentid = 0;
END $$;

-- The ID columns of all tables. A partition or a child has those of its parents too.
CREATE FUNCTION snowflake_internal.id_columns() RETURNS SETOF snowflake_internal.id_column
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
DECLARE
    integers CONSTANT oid[] := snowflake_internal.with_domains('{int2,int4,int8}');
    uuids CONSTANT oid[] := snowflake_internal.with_domains('{uuid}');
BEGIN
    RETURN QUERY
    WITH RECURSIVE family (rel, name, kind, root, depth) AS (
        SELECT rel, name, kind, rel, 0 FROM (
            SELECT * FROM snowflake_internal.columns_with_id_default()
            UNION ALL
            SELECT *, 'gene' FROM snowflake_internal.columns_declared_gene_ids()) AS declared
        UNION
        SELECT inhrelid, name, kind, root, depth + 1 FROM family JOIN pg_inherits ON inhparent = rel
    )
    -- A column that is declared in two ways holds gene IDs if either says so.
    SELECT rel::regclass, attnum, name, min(kind), attlen IN (2, 4), bool_or(kind = 'plain'),
           (array_agg(root ORDER BY depth DESC, root))[1]::regclass
    FROM family
    JOIN pg_attribute ON (attrelid, attname) = (rel, name)
    JOIN pg_class ON oid = rel
    WHERE relkind IN ('r', 'p', 'f') AND NOT pg_is_other_temp_schema(relnamespace)
      AND atttypid = ANY (CASE kind WHEN 'uuid' THEN uuids ELSE integers END)
    GROUP BY rel, attnum, name, attlen;
END $$;

-- Each column of each foreign key, with the column that it refers to. A key has a copy
-- for each partition at either end.
CREATE FUNCTION snowflake_internal.foreign_key_columns()
RETURNS TABLE (rel oid, num smallint, target_rel oid, target_num smallint, is_copy boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT conrelid, unnest(conkey), confrelid, unnest(confkey), conparentid <> 0
    FROM pg_constraint WHERE contype = 'f'
$$;

-- The last ID of a moment and the time in an ID, under the layouts in force. Unlike
-- the public functions they take any value, and give null if the layout is not known.
CREATE FUNCTION snowflake_internal.last_id_at(at timestamptz, is_gene boolean) RETURNS bigint
AS 'MODULE_PATHNAME', 'last_id_at_wrapper' LANGUAGE c STABLE STRICT;

CREATE FUNCTION snowflake_internal.time_of_id(id bigint, is_gene boolean) RETURNS timestamptz
AS 'MODULE_PATHNAME', 'time_of_id_wrapper' LANGUAGE c STABLE STRICT;

-- No rows means that all is well, so a check that passes over a table must say so.
CREATE FUNCTION snowflake_internal.skipped_as_locked(rel regclass) RETURNS snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'warning', rel::text,
           'the table was not checked in full, because another transaction has locked it',
           'Check again when that transaction has ended. The view pg_locks shows which it is.'
$$;

-- The checks of the server, and of the extension's versions.

-- What stops IDs.
CREATE FUNCTION snowflake_internal.check_obstacles(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'error', 'server',
           format(CASE WHEN in_recovery THEN 'a promotion would leave it unable to make %s: %s'
                       ELSE 'it cannot make %s: %s' END, what, why),
           how
    FROM snowflake_internal.health, LATERAL (
        SELECT 'IDs', obstacle, remedy
        UNION ALL
        SELECT 'gene IDs', gene_obstacle, gene_remedy
        WHERE gene_obstacle IS DISTINCT FROM obstacle
          AND (gene_mark IS NOT NULL OR EXISTS (SELECT FROM unnest(ids) WHERE kind = 'gene'))
    ) AS found (what, why, how)
    WHERE why IS NOT NULL
$$;

-- A copy that on_copy lets make IDs. One that is refused is an obstacle.
CREATE FUNCTION snowflake_internal.check_copy() RETURNS SETOF snowflake_internal.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'error', 'server', format('it is a copy of %s, and may repeat its IDs', copied_from),
           'Give this server another snowflake_ext.worker_id, and reload. If the other server '
           'makes no more IDs, a superuser can call snowflake_accept_copy() instead.'
    FROM snowflake_internal.health WHERE copied_from IS NOT NULL AND obstacle IS NULL
$$;

-- A layout that has ended is an obstacle.
CREATE FUNCTION snowflake_internal.check_expiry() RETURNS SETOF snowflake_internal.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'warning', 'server', format('its layout will expire at %s', expires_at),
           'Before then, set snowflake_ext.layout to one with more time bits.'
    FROM snowflake_internal.health
    WHERE expires_at > clock AND expires_at <= clock + '5 years'
$$;

CREATE FUNCTION snowflake_internal.check_clock() RETURNS SETOF snowflake_internal.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'warning', 'server',
           format('its clock has jumped %s ahead, and IDs do not follow it',
                  justify_hours(ignored_clock_jump)),
           'Correct the clock or, if it is right, call snowflake_reset_clock().'
    FROM snowflake_internal.health WHERE ignored_clock_jump IS NOT NULL
$$;

CREATE FUNCTION snowflake_internal.check_in_flight() RETURNS SETOF snowflake_internal.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'warning', 'server',
           format('%s has held the horizon back since %s, and readers by cursor get no later rows',
                  coalesce('the transaction of process ' || pid, format('prepared transaction %L', gid)),
                  date_trunc('second', min(since))),
           CASE WHEN pid IS NULL THEN 'End it with COMMIT PREPARED or ROLLBACK PREPARED.'
                ELSE format('Let it finish, or end it with pg_terminate_backend(%s).', pid) END
    FROM snowflake_internal.in_flight
    GROUP BY pid, gid HAVING min(since) < clock_timestamp() - interval '5 minutes'
$$;

CREATE FUNCTION snowflake_internal.library_version() RETURNS text
AS 'MODULE_PATHNAME', 'library_version_wrapper' LANGUAGE c STABLE;

-- A version in a form that sorts.
CREATE FUNCTION snowflake_internal.version_numbers(version text) RETURNS numeric[]
LANGUAGE sql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT digits[1]::numeric FROM regexp_matches(version, '[0-9]+', 'g') AS digits)
$$;

-- An upgrade replaces the files, then the library in memory, and then the SQL objects.
CREATE FUNCTION snowflake_internal.check_versions() RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'warning', 'extension', format(problem, older, newer), hint
    FROM pg_available_extensions, snowflake_internal.library_version() AS loaded, LATERAL (VALUES
        (loaded, default_version, 'this session runs the library of version %s, but %s is installed',
         'Connect again. If the library is in shared_preload_libraries, restart the server.'),
        (installed_version, loaded, 'this database has version %s, but the library is of %s',
         'Run ALTER EXTENSION snowflake_ext UPDATE.')
    ) AS step (older, newer, problem, hint)
    WHERE name = 'snowflake_ext'
      AND snowflake_internal.version_numbers(older) < snowflake_internal.version_numbers(newer)
$$;

-- The check for rows whose IDs the generator has yet to reach, and so may make again.

-- The highest value in an index if it is above the bound, or why the index was
-- skipped. See src/pg/inspect.rs.
CREATE FUNCTION snowflake_internal.highest_above(index oid, bound bigint,
    OUT highest bigint, OUT skipped text)
AS 'MODULE_PATHNAME', 'highest_above_wrapper' LANGUAGE c VOLATILE STRICT;

-- The highest ID of each kind that a row may have by now. The mark covers this
-- server's IDs. Those of its peers follow their clocks, which differ a little.
CREATE FUNCTION snowflake_internal.id_bounds() RETURNS TABLE (kind text, bound bigint)
LANGUAGE sql ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
    SELECT kind, greatest(marked, by_clock)
    FROM snowflake_internal.health,
         LATERAL (VALUES ('plain', mark), ('gene', gene_mark)) AS marks (kind, marked),
         snowflake_internal.last_id_at(clock + '5 s', kind = 'gene') AS by_clock
    WHERE by_clock IS NOT NULL
$$;

CREATE TYPE snowflake_internal.index_end AS (
    root regclass, name name, kind text, highest bigint, skipped text);

-- Looks at the end of one index for each ID column, and gives the columns that
-- are above their bound or were skipped. Partitions count for their root.
CREATE FUNCTION snowflake_internal.index_ends(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.index_end
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off AS $$
    WITH indexed AS (
        SELECT root, name, kind, bound, min(indexrelid) AS index
        FROM unnest(ids)
        JOIN snowflake_internal.id_bounds() USING (kind)
        JOIN pg_index ON (indrelid, indkey[0]) = (rel::oid, num)
        WHERE indisvalid AND indpred IS NULL AND indclass[0] = (
            SELECT oid FROM pg_opclass
            WHERE opcmethod = (SELECT oid FROM pg_am WHERE amname = 'btree')
              AND opcintype = 'int8'::regtype AND opcdefault)
        GROUP BY rel, root, name, kind, bound
    )
    SELECT root, name, kind, max(highest), skipped
    FROM indexed, snowflake_internal.highest_above(index, bound)
    WHERE highest IS NOT NULL OR skipped IS NOT NULL
    GROUP BY root, name, kind, skipped
$$;

CREATE FUNCTION snowflake_internal.check_rows_ahead(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    seen CONSTANT snowflake_internal.index_end[] := ARRAY(SELECT snowflake_internal.index_ends(ids));
BEGIN
    -- Rows may have been added meanwhile. The mark is raised before an ID is returned,
    -- so the bounds cover those rows now that we read them again.
    RETURN QUERY
    WITH ends AS (
        SELECT *, format('%s.%I', root, name) AS object FROM unnest(seen)
    ), ahead AS (
        -- A mark further ahead than max_clock_drift would stop IDs.
        SELECT object, kind, highest, made_at, made_at <= clock_timestamp()
                   + current_setting('snowflake_ext.max_clock_drift')::interval AS is_in_reach
        FROM ends JOIN snowflake_internal.id_bounds() USING (kind),
             snowflake_internal.time_of_id(highest, kind = 'gene') AS made_at
        WHERE highest > bound
    )
    -- All hints give the same mark, so that following one can't undo another.
    SELECT 'error', object,
           format('it holds IDs that may be made again: the highest is %s, which reads as %s',
                  highest, made_at),
           CASE WHEN is_in_reach THEN format(
               'Move new IDs above them with SELECT setval(%L, %s).',
               CASE kind WHEN 'gene' THEN 'snowflake_internal.dumped_gene_mark'
                         ELSE 'snowflake_internal.dumped_mark' END,
               max(highest) OVER (PARTITION BY kind, is_in_reach))
           ELSE 'That is further ahead than snowflake_ext.max_clock_drift. Correct the clock '
                'or snowflake_ext.layout. If both are right, give these rows new IDs.' END
    FROM ahead
    UNION ALL
    SELECT 'warning', object,
           'it was not checked, because its index ends in many dead or uncommitted rows',
           format('Run VACUUM %s, and check again.', root)
    FROM ends WHERE skipped = 'dead rows'
    UNION ALL
    SELECT finding.* FROM ends, snowflake_internal.skipped_as_locked(root) AS finding
    WHERE skipped = 'locked';
END $$;

-- The checks for smallint and integer columns, which are too small for IDs.

CREATE FUNCTION snowflake_internal.check_narrow_ids(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'error', format('%s.%I', rel, name), 'it is given IDs, but its type is too small for them',
           'Change its type to bigint.'
    FROM unnest(ids) WHERE is_narrow AND rel = root
$$;

-- Follows foreign keys from all ID columns at once, and on through any chain of them.
CREATE FUNCTION snowflake_internal.check_foreign_keys(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    WITH RECURSIVE links AS MATERIALIZED (
        SELECT * FROM snowflake_internal.foreign_key_columns() WHERE NOT is_copy
    ), holders (rel, num, root, name, is_reference) AS (
        SELECT rel::oid, num, root, name, false FROM unnest(ids) WHERE kind <> 'uuid'
        UNION
        SELECT links.rel, links.num, root, name, true
        FROM holders JOIN links ON (target_rel, target_num) = (holders.rel, holders.num)
    )
    SELECT 'error', format('%s.%I', rel::regclass, attname),
           format('it refers to the IDs of %s, but its type is too small for them',
                  min(format('%s.%I', root, name))),
           'Change its type to bigint.'
    FROM holders JOIN pg_attribute ON (attrelid, attnum) = (rel, num)
    WHERE is_reference
      AND atttypid IN (SELECT unnest(snowflake_internal.with_domains('{int2,int4}')))
    GROUP BY rel, attname
$$;

-- The smallint and integer columns of users' tables that have no foreign key, each with
-- every ending of its name: owner_user_id, user_id and id.
CREATE FUNCTION snowflake_internal.unlinked_narrow_columns()
RETURNS TABLE (rel regclass, schema oid, name name, ending text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    SELECT oid, relnamespace, attname,
           array_to_string(words[generate_series(1, cardinality(words)):], '_')
    FROM (SELECT *, string_to_array(lower(attname), '_') AS words FROM pg_attribute) AS columns
    JOIN pg_class ON oid = attrelid
    WHERE attnum > 0 AND attinhcount = 0
      AND atttypid IN (SELECT unnest(snowflake_internal.with_domains('{int2,int4}')))
      AND relkind IN ('r', 'p', 'f') AND NOT pg_is_other_temp_schema(relnamespace)
      AND relnamespace NOT IN (SELECT oid FROM pg_namespace WHERE nspname IN (
          'pg_catalog', 'information_schema', 'snowflake_internal'))
      AND NOT EXISTS (SELECT FROM snowflake_internal.foreign_key_columns() AS link
                      WHERE (link.rel, link.num) = (attrelid, attnum))
$$;

-- Makes the guess that adoption does, but by a join rather than a pattern for each table.
CREATE FUNCTION snowflake_internal.check_reference_names(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    WITH named AS (
        -- If a table has another column called id, then that is what user_id refers to.
        SELECT rel, relnamespace, unnest(snowflake_internal.reference_names(relname, name)) AS ending
        FROM unnest(ids) JOIN pg_class ON oid = rel
        WHERE rel = root AND kind <> 'uuid' AND NOT EXISTS (
            SELECT FROM pg_attribute WHERE attrelid = rel AND attname = 'id' AND attnum <> num)
    ), targets AS (
        -- Many schemas may have tables of one name. A column's own is the likeliest.
        SELECT ending, array_agg(rel) AS tables, array_agg(relnamespace) AS schemas
        FROM named GROUP BY ending
    )
    SELECT DISTINCT ON (rel, name) 'warning', format('%s.%I', rel, name),
           format('it is named like a reference to %s, but its type is too small for IDs',
                  tables[coalesce(array_position(schemas, schema), 1)]),
           'If it holds those IDs, change its type to bigint. If not, rename it, or give it '
           'a foreign key to the table that it does refer to.'
    FROM snowflake_internal.unlinked_narrow_columns() AS suspect JOIN targets USING (ending)
    WHERE NOT EXISTS (SELECT FROM unnest(ids) AS id WHERE (id.rel, id.name) = (suspect.rel, suspect.name))
    ORDER BY rel, name, length(ending) DESC
$$;

-- The checks of gene tables.

-- The parts of partition keys that are in a gene operator class. An expression has
-- the number 0.
CREATE FUNCTION snowflake_internal.gene_partition_keys()
RETURNS TABLE (rel regclass, num smallint, is_id boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    SELECT partrelid, num, opcname = 'gene_id_ops'
    FROM (SELECT partrelid, unnest(partattrs) AS num, unnest(partclass) AS class
          FROM pg_partitioned_table) AS parts
    JOIN pg_opclass ON pg_opclass.oid = class
    JOIN pg_class ON pg_class.oid = partrelid
    WHERE opcname IN ('gene_id_ops', 'gene_key_ops', 'gene_key_int4_ops')
      AND opcnamespace = (SELECT snowflake_internal.home())
      AND NOT pg_is_other_temp_schema(relnamespace)
$$;

-- If the column is also declared to hold gene IDs, the default is worse than uneven.
CREATE FUNCTION snowflake_internal.check_plain_gene_keys(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    SELECT DISTINCT CASE kind WHEN 'gene' THEN 'error' ELSE 'warning' END, format('%s.%I', root, name),
           'its gene picks the partition, but its default is snowflake_next(), whose IDs carry no gene',
           'Make the IDs with gene_default() or gene_next(key), or partition by a plain hash '
           'of the column.'
    FROM unnest(ids) JOIN snowflake_internal.gene_partition_keys() USING (rel, num)
    WHERE is_id AND has_plain_default
$$;

-- A plain ID can equal a gene ID. Only the top table's default counts, since a partition of old
-- IDs keeps its own. The check above has the gene partition keys.
CREATE FUNCTION snowflake_internal.check_mixed_kinds(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    SELECT 'warning', format('%s.%I', root, name),
           'its default is snowflake_next(), but it is also declared to take gene IDs, '
           'and IDs of the two kinds can be equal',
           'Make all its IDs with gene_default(), or remove the CHECK, the trigger or the '
           'partition''s default that asks for gene IDs.'
    FROM unnest(ids) AS id LEFT JOIN snowflake_internal.gene_partition_keys() USING (rel, num)
    GROUP BY root, name
    HAVING bool_or(has_plain_default AND rel = root) AND bool_or(kind = 'gene') AND bool_or(is_id) IS NOT TRUE
$$;

-- Why the planner won't prune a table, or null if it will. See src/planner/diagnosis.rs.
CREATE FUNCTION snowflake_internal.pruning_hindrance(rel oid, OUT cause text, OUT columns smallint[])
AS 'MODULE_PATHNAME', 'pruning_hindrance_wrapper' LANGUAGE c VOLATILE STRICT;

-- The gene tables with a column that could share the partition key's gene. That takes
-- a bigint if it is to hold the IDs, and any integer if it is to hold their keys. A
-- column that is filled by anything but gene IDs holds neither.
CREATE FUNCTION snowflake_internal.tables_with_possible_partner(ids snowflake_internal.id_column[])
RETURNS SETOF regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    WITH links AS (
        SELECT link.rel, link.num, bool_or(kind = 'gene') IS TRUE AS is_to_gene_ids
        FROM snowflake_internal.foreign_key_columns() AS link
        LEFT JOIN unnest(ids) AS id ON (id.rel, id.num) = (target_rel, target_num)
        GROUP BY link.rel, link.num
    )
    SELECT DISTINCT key.rel
    FROM snowflake_internal.gene_partition_keys() AS key
    JOIN pg_attribute ON attrelid = key.rel AND attnum > 0 AND attnum <> key.num
    LEFT JOIN unnest(ids) AS id ON (id.rel, id.num) = (attrelid, attnum)
    LEFT JOIN links AS of_key ON (of_key.rel, of_key.num) = (key.rel, key.num)
    LEFT JOIN links AS of_other ON (of_other.rel, of_other.num) = (attrelid, attnum)
    WHERE atttypid IN (SELECT unnest(snowflake_internal.with_domains('{int2,int4,int8}')))
      AND coalesce(kind = 'gene', NOT atthasdef AND attidentity = '')
      -- A table that borrows its ID, as the items of an order do, need not have the key.
      AND CASE WHEN is_id THEN of_key.rel IS NULL
               ELSE attlen = 8 AND of_other.is_to_gene_ids IS NOT FALSE END
$$;

-- The gene tables that have something to prune by, and whether a CHECK of theirs
-- calls gene_matches(). If none does, we have to guess.
CREATE FUNCTION snowflake_internal.tables_to_prune(ids snowflake_internal.id_column[])
RETURNS TABLE (rel regclass, has_check boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    SELECT rel, bool_or(has_check) FROM (
        SELECT rel, true
        FROM snowflake_internal.gene_partition_keys()
        JOIN pg_constraint ON conrelid = rel
        JOIN pg_depend ON (classid, objid) = ('pg_constraint'::regclass, oid)
        WHERE refclassid = 'pg_proc'::regclass
          AND refobjid = (SELECT snowflake_internal.our_function('gene_matches', '{int8,int8}'))
        UNION ALL
        SELECT snowflake_internal.tables_with_possible_partner(ids), false
    ) AS found (rel, has_check)
    GROUP BY rel
$$;

CREATE FUNCTION snowflake_internal.check_pruning(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH hindered AS (
        SELECT rel, CASE WHEN cause = 'check' AND NOT has_check THEN 'no check' ELSE cause END AS cause,
               (SELECT string_agg(quote_ident(attname), ' and ' ORDER BY attnum) FROM pg_attribute
                WHERE attrelid = rel AND attnum = ANY (columns)) AS names
        FROM snowflake_internal.tables_to_prune(ids), snowflake_internal.pruning_hindrance(rel)
        WHERE cause IS NOT NULL
    )
    SELECT 'warning', rel::text,
           'only its partition key prunes partitions, because ' || format(why, names), format(hint, names)
    FROM hindered JOIN (VALUES
        ('key', 'that key is an unknown expression or has several columns',
         'Partition the table by one column, or by gene_hash of one.'),
        ('no check', 'it has no CHECK with gene_matches',
         'Add CHECK (gene_matches(id_column, key_column)). If older IDs carry no gene, put '
         'id_column < number OR before the call.'),
        ('check', 'its CHECK does not require gene_matches of that key and another column',
         'Call gene_matches(id_column, key), where the key is a column, gene_hash(column) or '
         'gene_shard(column). The only expression around it may be id_column < number OR ...'),
        ('old rows', 'its CHECK exempts old rows, which could be in any partition',
         'Partition by range of the ID first, with the old rows in a partition of their own, '
         'or partition by the key.'),
        ('reversed', 'its CHECK has the arguments of gene_matches the wrong way round',
         'The ID comes first. If it does, then the operator class is wrong: an ID takes '
         'gene_id_ops, and a key gene_key_ops.'),
        ('not valid', 'its CHECK with gene_matches is not validated',
         'Run ALTER TABLE ... VALIDATE CONSTRAINT. If the CHECK is NOT ENFORCED, add it anew.'),
        ('nullable', '%s may be null', 'Make %s NOT NULL.'),
        ('routing off', 'snowflake_ext.gene_routing is off',
         'Turn it on where it was turned off: in the session, role, database or configuration.')
    ) AS message (cause, why, hint) USING (cause)
    UNION ALL
    SELECT finding.* FROM hindered, snowflake_internal.skipped_as_locked(rel) AS finding
    WHERE cause = 'locked'
$$;

-- The error that gene_default() would raise for any row. home is the extension's schema.
CREATE FUNCTION snowflake_internal.default_problem(rel oid, num smallint, home oid,
    OUT problem text, OUT hint text, OUT is_locked boolean)
AS 'MODULE_PATHNAME', 'default_problem_wrapper' LANGUAGE c VOLATILE STRICT;

-- A partition has the CHECK constraints of its parent, so it needs no look of its own.
CREATE FUNCTION snowflake_internal.check_gene_defaults() RETURNS SETOF snowflake_internal.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH defaults AS MATERIALIZED (
        SELECT adrelid::regclass AS rel, adnum AS num
        FROM pg_depend JOIN pg_attrdef ON (classid, objid) = ('pg_attrdef'::regclass, oid)
        WHERE refclassid = 'pg_proc'::regclass
          AND refobjid = (SELECT snowflake_internal.our_function('gene_default', '{}'))
          AND (SELECT relkind <> 'v' AND NOT relispartition AND NOT pg_is_other_temp_schema(relnamespace)
               FROM pg_class WHERE oid = adrelid)
    ), verdicts AS MATERIALIZED (
        SELECT * FROM defaults,
             snowflake_internal.default_problem(rel, num, (SELECT snowflake_internal.home()))
    )
    SELECT 'error', (SELECT format('%s.%I', rel, attname) FROM pg_attribute
                     WHERE (attrelid, attnum) = (rel, num)),
           'its default gene_default() will fail: ' || problem, hint
    FROM verdicts WHERE problem IS NOT NULL
    UNION ALL
    SELECT finding.* FROM verdicts, snowflake_internal.skipped_as_locked(rel) AS finding WHERE is_locked
$$;

-- The shards that a coordinator reads through postgres_fdw.
--
-- A foreign table names its remote table, and nothing more. So if a move gave the name of a
-- shard to a table with other genes, the coordinator would miss rows without an error. A shard
-- server is never told of its coordinators, and has to go by their traces.

-- It counts as called once a statement from postgres_fdw has named a shard in this database.
-- That takes the library, which a write to a shard loads. See src/planner/coordinator.rs.
CREATE SEQUENCE snowflake_internal.coordinated;
SELECT snowflake_internal.make_private('TABLE', 'snowflake_internal.coordinated');
GRANT SELECT ON snowflake_internal.coordinated TO PUBLIC;

-- Why a coordinator seems to read these shards of a table, or null.
--
-- A shard server has all the shards, and is sent the rows of only some. Chance would hardly leave
-- a third of them empty while it puts ten genes in one. That sign counts only before a call's
-- first move, since a split may leave shards empty.
CREATE FUNCTION snowflake_internal.trace_of_coordinator(
    m snowflake_internal.move, parent regclass, shards regclass[], is_first boolean)
RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    trace text;
    largest regclass;
    genes integer;
BEGIN
    SELECT format('Process %s is connected through postgres_fdw, and may read %s.', pid, shard) INTO trace
    FROM pg_stat_activity, unnest(shards) AS shard
    WHERE datname = current_database() AND application_name = 'postgres_fdw'
      AND has_any_column_privilege(usesysid, shard, 'SELECT') LIMIT 1;
    IF FOUND THEN
        RETURN trace;
    ELSIF (SELECT is_called FROM snowflake_internal.coordinated) THEN
        RETURN format('Shards in this database have been used through postgres_fdw, and %s may be one.', shards[1]);
    ELSIF NOT is_first OR (SELECT 3 * count(*) FILTER (WHERE pg_relation_size(inhrelid) = 0) < count(*)
                           FROM pg_inherits WHERE inhparent = parent) THEN
        RETURN NULL;
    END IF;

    largest := shard FROM unnest(shards) AS shard ORDER BY pg_relation_size(shard) DESC, shard LIMIT 1;
    -- The owner can't count the genes of a shard that forces row security, and goes by its size.
    genes := snowflake_internal.as_owner(m, format(
        'SELECT pg_catalog.count(DISTINCT gene) FROM (SELECT %s FROM %s LIMIT 10000) AS sample (gene)',
        (snowflake_internal.gene_expressions(parent)).gene, largest))
        FROM pg_class WHERE oid = largest AND NOT (relrowsecurity AND relforcerowsecurity);
    RETURN format('%s is in use while other shards have never had a row, as on a shard server.', largest)
           WHERE coalesce(genes >= 10, pg_relation_size(largest) > current_setting('block_size')::integer);
END $$;

-- Refuses a move that would hand on the name of a shard that a coordinator seems to read. New
-- shards are named after their parent, so a shard of any other name just goes, and the
-- coordinator gets an error.
CREATE FUNCTION snowflake_internal.check_no_coordinator(m snowflake_internal.move, is_first boolean)
RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    trace text;
    example regclass;
BEGIN
    SELECT snowflake_internal.trace_of_coordinator(m, inhparent, shards, is_first) AS found, shards[1]
    INTO trace, example FROM (
        SELECT inhparent, array_agg(shard.oid::regclass) AS shards
        FROM snowflake_internal.members(m.source) AS shard JOIN pg_inherits ON inhrelid = shard.oid
        JOIN pg_class AS parent ON parent.oid = inhparent
        WHERE NOT m.is_switched AND shard.relkind = 'r'
          AND starts_with(parent.relname, substring(shard.relname, '^(.+)_[0-9]+$'))
          AND inhparent IN (SELECT rel FROM snowflake_internal.gene_partition_keys())
          AND shard.oid NOT IN (SELECT model FROM snowflake_internal.move_pairs(m) WHERE kinship = 'twin')
        GROUP BY inhparent
    ) AS replaced
    ORDER BY found LIMIT 1;
    IF trace IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot move %s, because a coordinator could miss rows afterwards', m.source),
            DETAIL = trace || ' Its name would go to a shard with other genes.',
            HINT = format('Undo the move if it has begun, and rename each shard that it replaces, as in ALTER '
                          'TABLE %s RENAME TO %I. If there is a coordinator, set table_name on its foreign '
                          'tables to match, and replace them after the move.',
                          example, (SELECT relname || '_old' FROM pg_class WHERE oid = example));
    END IF;
END $$;

-- The partitions of the tables that are partitioned by gene. The name is that of the table that
-- holds the rows, which for a foreign table is on its server.
CREATE FUNCTION snowflake_internal.gene_shards()
RETURNS TABLE (rel regclass, server name, name text, modulus integer, remainder integer, has_check boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT shard.oid, srvname, format('%I.%I',
               coalesce((SELECT option_value FROM pg_options_to_table(ftoptions) WHERE option_name = 'schema_name'), nspname),
               coalesce((SELECT option_value FROM pg_options_to_table(ftoptions) WHERE option_name = 'table_name'), relname)),
           modulus, remainder, shard.oid IN (
               SELECT conrelid FROM pg_depend JOIN pg_constraint ON (classid, objid) = ('pg_constraint'::regclass, oid)
               WHERE refclassid = 'pg_proc'::regclass AND convalidated
                 AND refobjid = (SELECT snowflake_internal.our_function('gene_matches', '{int8,int8}')))
    FROM snowflake_internal.gene_partition_keys() JOIN pg_inherits ON inhparent = rel
    JOIN pg_class AS shard ON shard.oid = inhrelid JOIN pg_namespace ON pg_namespace.oid = relnamespace
    LEFT JOIN pg_foreign_table ON ftrelid = shard.oid LEFT JOIN pg_foreign_server ON pg_foreign_server.oid = ftserver,
         snowflake_internal.shard_of(shard.oid)
$$;

-- What a coordinator asks for.
CREATE VIEW snowflake_internal.shards AS
SELECT jsonb_object_agg(name, jsonb_build_object('modulus', modulus, 'remainder', remainder, 'has_check', has_check))
       AS by_name
FROM snowflake_internal.gene_shards() WHERE server IS NULL;
GRANT SELECT ON snowflake_internal.shards TO PUBLIC;

-- How a server's shards differ from the foreign tables that read them, or null.
CREATE FUNCTION snowflake_internal.shard_differences(asked name, path text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    remote jsonb;
BEGIN
    IF NOT EXISTS (SELECT FROM snowflake_internal.gene_shards() WHERE server = asked) THEN
        RETURN NULL;
    END IF;
    remote := snowflake_internal.read_remote(
        asked, 'snowflake_internal', 'shards', 'by_name pg_catalog.jsonb', path) -> 'by_name';
    RETURN string_agg(difference, '; ' ORDER BY rel::text, difference)
    FROM snowflake_internal.gene_shards() AS ours,
         jsonb_to_record(remote -> name) AS theirs (modulus integer, remainder integer, has_check boolean), LATERAL (
        SELECT format('its shard %s has modulus %s and remainder %s, but %s here has %s and %s',
                      name, theirs.modulus, theirs.remainder, rel, ours.modulus, ours.remainder)
        WHERE (theirs.modulus, theirs.remainder) <> (ours.modulus, ours.remainder)
        UNION ALL
        SELECT format('its shard %s lacks the CHECK with gene_matches that %s here relies on', name, rel)
        WHERE ours.has_check AND NOT theirs.has_check
    ) AS differences (difference)
    WHERE server = asked;
EXCEPTION WHEN OTHERS THEN
    RETURN 'its shards could not be compared: ' || CASE SQLSTATE
        WHEN '42P01' THEN 'it needs ALTER EXTENSION snowflake_ext UPDATE' ELSE SQLERRM END;
END $$;

-- Naming a gene shard or a calendar partition must be no way around its parent.
--
-- PostgreSQL applies the policies and privileges of the table that a statement names, and
-- passes neither on to partitions. So an event trigger does, in whatever order the commands come:
--
-- 1. A partition is closed if a table above it has row security. It then has row security too,
--    which without a policy shows no row. A foreign table can't, and has no privileges instead.
-- 2. A partition gets no default privilege that its parent lacks, and loses those that its
--    parent does. It changes owner with its parent.
-- 3. Under FORCE, a closed partition hides its rows from its owner too, as whom PostgreSQL checks
--    foreign keys. No such check may pass for want of rows, and a table that is detached is no
--    longer forced.
--
-- A command that names the partition itself is left to stand. Everything here runs with the
-- rights of whoever gave the command. See src/api/partition_access.rs.

-- The trees of partitions that we look after, or just one, with the tables that mark them as
-- ours. Those are partitioned by gene, or by ranges of a column whose default makes IDs. If the
-- IDs come from elsewhere, they are the calendar partitions, which have a date in their name and
-- bounds longer than Unix milliseconds. It names nothing in our own schema, for the sake of
-- is_about_guarded_tree().
CREATE FUNCTION snowflake_internal.guarded_trees(wanted regclass)
RETURNS TABLE (root regclass, mark regclass)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    home CONSTANT oid := (SELECT extnamespace FROM pg_extension WHERE extname = 'snowflake_ext');
    makers CONSTANT oid[] := ARRAY(
        SELECT oid FROM pg_proc
        WHERE proname IN ('snowflake_next', 'gene_next', 'gene_default', 'comb_uuid') AND pronamespace = home);
BEGIN
    RETURN QUERY
    SELECT top, marks.rel::regclass
    FROM pg_partitioned_table JOIN pg_opclass ON pg_opclass.oid = partclass[0],
         pg_partition_root(partrelid) AS top, LATERAL (
            SELECT partrelid WHERE starts_with(opcname, 'gene_') AND opcnamespace = home
            UNION ALL
            SELECT partrelid FROM pg_attrdef JOIN pg_depend ON (classid, objid) = ('pg_attrdef'::regclass, oid)
            WHERE (partstrat, adrelid, adnum) = ('r', partrelid, partattrs[0])
              AND refclassid = 'pg_proc'::regclass AND refobjid = ANY (makers)
            UNION ALL
            SELECT inhrelid FROM pg_inherits
            WHERE inhparent = partrelid AND (partstrat, partnatts) = ('r', 1)
              AND opcintype IN ('int8'::regtype, 'uuid'::regtype)
              AND (SELECT relname ~ '_(19|2[0-9])[0-9]{2}(_[0-9]{2})*$'
                          AND (opcintype = 'uuid'::regtype OR pg_get_expr(relpartbound, 0) ~ '[0-9]{14}')
                   FROM pg_class WHERE oid = inhrelid)
            OFFSET 0
         ) AS marks (rel)
    WHERE top = coalesce(wanted, top);
END $$;

-- Whether the present command may have to do with such a tree. Its table is given if it has one,
-- since PostgreSQL lists none for a REVOKE, or before a command. The body is parsed now, so it
-- needs no USAGE on our schema.
CREATE FUNCTION snowflake_internal.is_about_guarded_tree(named oid) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off
RETURN EXISTS (
    SELECT FROM (
        SELECT named
        UNION SELECT objid FROM pg_event_trigger_ddl_commands() WHERE object_type IN ('table', 'foreign table')
        UNION SELECT ftrelid FROM pg_event_trigger_ddl_commands(), pg_foreign_table JOIN pg_class ON oid = ftrelid
              WHERE command_tag = 'GRANT' AND pg_has_role(relowner, 'USAGE'::text)
    ) AS tables (rel), pg_partition_root(rel::regclass) AS top
    WHERE top IS NOT NULL AND EXISTS (SELECT FROM snowflake_internal.guarded_trees(top)));

-- Whether a table or one above it has row security, and whether one forces it.
CREATE FUNCTION snowflake_internal.row_security_at(rel regclass, OUT is_secured boolean, OUT is_forced boolean)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT count(*) > 0, bool_or(relforcerowsecurity) IS TRUE INTO is_secured, is_forced
    FROM pg_class WHERE oid = ANY (ARRAY(SELECT pg_partition_ancestors(rel)::oid)) AND relrowsecurity;
END $$;

-- The tables from `top` down that should be closed and are not, each with the statement for it.
CREATE FUNCTION snowflake_internal.open_partitions(top regclass) RETURNS TABLE (rel regclass, remedy text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT member, statement
    FROM snowflake_internal.table_tree(top) AS member, snowflake_internal.row_security_at(member),
         LATERAL (SELECT * FROM pg_class WHERE oid = member OFFSET 0) AS own, LATERAL (
            SELECT format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY%s', snowflake_internal.qualified_name(member),
                          CASE WHEN is_forced THEN ', FORCE ROW LEVEL SECURITY' END)
            WHERE relkind <> 'f' AND (NOT relrowsecurity OR is_forced AND NOT relforcerowsecurity)
            UNION ALL
            SELECT format('REVOKE ALL ON %s FROM %s CASCADE', snowflake_internal.qualified_name(member),
                          string_agg(DISTINCT snowflake_internal.role_name(grantee), ', '))
            FROM (SELECT coalesce(relacl, acldefault('r', relowner))
                  UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = member AND NOT attisdropped
                 ) AS lists (acl), aclexplode(acl)
            WHERE relkind = 'f' AND (grantee <> relowner OR is_forced)
              AND grantee NOT IN (SELECT oid FROM pg_roles WHERE rolsuper OR rolbypassrls)
            HAVING count(*) > 0
         ) AS remedies (statement)
    WHERE is_secured;
END $$;

-- The privileges on the tables from `top` down that `parent` doesn't give, but for owners' own.
CREATE FUNCTION snowflake_internal.surplus_privileges(parent regclass, top regclass)
RETURNS TABLE (rel regclass, role oid, privilege text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT DISTINCT member, grantee, privilege_type
    FROM snowflake_internal.table_tree(top) AS member,
         LATERAL (SELECT relacl, relowner FROM pg_class WHERE oid = member OFFSET 0) AS own, aclexplode(relacl)
    WHERE grantee <> relowner AND grantee <> (SELECT relowner FROM pg_class WHERE oid = parent)
      AND (grantee, privilege_type) NOT IN (
          SELECT grantee, privilege_type FROM pg_class, aclexplode(relacl) WHERE oid = parent);
END $$;

CREATE FUNCTION snowflake_internal.restrict_partition(rel regclass, statement text, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = rel) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('must be owner of partition %s', rel),
            DETAIL = 'It would be a way around the row security or the privileges of its parent.',
            HINT = 'Give it to the owner of its parent with ALTER TABLE ... OWNER TO, or run this '
                   'command as a role that owns both.';
    END IF;
    PERFORM snowflake_internal.execute_with_path(statement, path);
END $$;

CREATE FUNCTION snowflake_internal.close_partitions(top regclass, path text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT count(snowflake_internal.restrict_partition(rel, remedy, path))
    FROM snowflake_internal.open_partitions(top)
$$;

CREATE FUNCTION snowflake_internal.revoke_on_partition(rel regclass, role oid, privileges text[], path text)
RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT snowflake_internal.restrict_partition(rel, format(
        'REVOKE %s ON %s FROM %s CASCADE', array_to_string(privileges, ', '),
        snowflake_internal.qualified_name(rel), snowflake_internal.role_name(role)), path)
$$;

-- Takes back what default privileges have given beyond the parent's, unless row security covers it.
CREATE FUNCTION snowflake_internal.revoke_surplus_defaults(parent regclass, top regclass, path text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    PERFORM snowflake_internal.revoke_on_partition(rel, role, array_agg(privilege), path)
    FROM snowflake_internal.surplus_privileges(parent, top) JOIN pg_class ON oid = rel
    WHERE NOT (relrowsecurity AND privilege IN ('SELECT', 'INSERT', 'UPDATE', 'DELETE'))
      AND EXISTS (SELECT FROM pg_default_acl, aclexplode(defaclacl)
                  WHERE defaclobjtype = 'r' AND defaclnamespace IN (0, relnamespace)
                    AND (grantee, privilege_type) = (role, privilege))
    GROUP BY rel, role;
END $$;

-- If the new partition is what makes the tree ours, the older ones are closed with it.
CREATE FUNCTION snowflake_internal.after_attach(child regclass, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    parent CONSTANT regclass := (SELECT inhparent FROM pg_inherits WHERE inhrelid = child);
    root CONSTANT regclass := pg_partition_root(child);
    marks regclass[];
BEGIN
    IF NOT (snowflake_internal.row_security_at(parent)).is_secured
       AND NOT EXISTS (SELECT FROM pg_default_acl WHERE defaclobjtype = 'r') THEN
        RETURN;
    END IF;
    marks := ARRAY(SELECT mark FROM snowflake_internal.guarded_trees(root));
    IF cardinality(marks) = 0 THEN
        RETURN;
    END IF;

    PERFORM snowflake_internal.close_partitions(
        CASE WHEN marks <@ ARRAY(SELECT snowflake_internal.table_tree(child)) THEN root ELSE child END, path);
    PERFORM snowflake_internal.revoke_surplus_defaults(parent, child, path);
END $$;

CREATE FUNCTION snowflake_internal.after_create(path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.after_attach(objid, path) FROM pg_event_trigger_ddl_commands()
    WHERE command_tag IN ('CREATE TABLE', 'CREATE FOREIGN TABLE')
      AND (SELECT relispartition FROM pg_class WHERE oid = objid);
END $$;

-- What has been taken off a table is taken off its partitions, and in turn off theirs. One that
-- has policies of its own is left as it is.
CREATE FUNCTION snowflake_internal.after_row_security(
    parent regclass, is_disabled boolean, is_unforced boolean, path text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM snowflake_internal.guarded_trees(pg_partition_root(parent))) THEN
        RETURN;
    END IF;
    PERFORM snowflake_internal.execute_with_path(
        format('ALTER TABLE %s %s', snowflake_internal.qualified_name(oid), actions), path)
    FROM pg_inherits JOIN pg_class ON oid = inhrelid, snowflake_internal.row_security_at(parent), concat_ws(', ',
        CASE WHEN is_disabled AND relrowsecurity AND NOT is_secured THEN 'DISABLE ROW LEVEL SECURITY' END,
        CASE WHEN is_unforced AND relforcerowsecurity AND NOT is_forced THEN 'NO FORCE ROW LEVEL SECURITY' END
    ) AS actions
    WHERE inhparent = parent AND actions <> '' AND pg_has_role(relowner, 'USAGE')
      AND NOT EXISTS (SELECT FROM pg_policy WHERE polrelid = inhrelid);
    IF FOUND AND is_disabled THEN
        PERFORM snowflake_internal.revoke_surplus_defaults(parent, parent, path);
    END IF;
    PERFORM snowflake_internal.restrict_partition(rel, remedy, path)
    FROM snowflake_internal.open_partitions(parent) WHERE rel <> parent;
END $$;

-- The former owner would otherwise keep every right on the partitions.
CREATE FUNCTION snowflake_internal.after_new_owner(parent regclass, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    owner CONSTANT oid := (SELECT relowner FROM pg_class WHERE oid = parent);
BEGIN
    IF EXISTS (SELECT FROM snowflake_internal.guarded_trees(pg_partition_root(parent))) THEN
        PERFORM snowflake_internal.execute_with_path(format(
            'ALTER TABLE %s OWNER TO %s', snowflake_internal.qualified_name(oid), owner::regrole), path)
        FROM pg_inherits JOIN pg_class ON oid = inhrelid
        WHERE inhparent = parent AND relowner <> owner AND pg_has_role(relowner, 'USAGE');
    END IF;
END $$;

-- Whether a partition of the caller's is closed to its owner.
CREATE FUNCTION snowflake_internal.is_hidden_from_owner(rel regclass) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT EXISTS (SELECT FROM pg_class
                   WHERE oid = rel AND relispartition AND relrowsecurity AND relforcerowsecurity
                     AND pg_has_role(relowner, 'USAGE'))
           AND NOT EXISTS (SELECT FROM pg_policy WHERE polrelid = rel)
$$;

-- This comes first, so that PostgreSQL sees the rows that foreign keys refer to. The parent is
-- locked before its partition, as queries do.
CREATE FUNCTION snowflake_internal.before_detach(parent regclass, child regclass, is_concurrent boolean, path text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    IF snowflake_internal.is_hidden_from_owner(child)
       AND EXISTS (SELECT FROM snowflake_internal.guarded_trees(pg_partition_root(parent))) THEN
        IF NOT is_concurrent THEN
            EXECUTE format('LOCK TABLE ONLY %s', snowflake_internal.qualified_name(parent));
        END IF;
        PERFORM snowflake_internal.execute_with_path(
            format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', snowflake_internal.qualified_name(child)), path);
    END IF;
END $$;

-- The constraint's name is in hex, and empty for a new key. With row_security off, PostgreSQL
-- refuses by itself.
CREATE FUNCTION snowflake_internal.before_key_check(tbl regclass, hex_name text, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    root CONSTANT regclass := pg_partition_root(tbl);
BEGIN
    IF current_setting('row_security')::boolean
       AND (hex_name = '' OR EXISTS (
           SELECT FROM pg_constraint WHERE (conrelid, contype, convalidated) = (tbl, 'f', false)
             AND conname = convert_from(decode(hex_name, 'hex'), getdatabaseencoding())))
       AND EXISTS (SELECT FROM snowflake_internal.table_tree(tbl) AS part
                   WHERE CASE WHEN row_security_active(part) AND snowflake_internal.is_hidden_from_owner(part)
                              THEN pg_relation_size(part) > 0 END)
       AND EXISTS (SELECT FROM snowflake_internal.guarded_trees(root)) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('cannot validate a foreign key of %s, because row security hides its rows', tbl),
            DETAIL = 'PostgreSQL reads each partition as the caller, and would let any row pass.',
            HINT = format('Use a role that has BYPASSRLS. Or run ALTER TABLE %s NO FORCE ROW LEVEL SECURITY '
                          'first, and force it again in the same transaction.', root);
    END IF;
END $$;

-- Only a foreign table can be opened by a grant.
CREATE FUNCTION snowflake_internal.after_grant(path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    root regclass;
BEGIN
    FOR root IN SELECT DISTINCT pg_partition_root(ftrelid) FROM pg_foreign_table
                WHERE pg_partition_root(ftrelid) IS NOT NULL LOOP
        CONTINUE WHEN NOT EXISTS (SELECT FROM snowflake_internal.guarded_trees(root));
        PERFORM snowflake_internal.execute_with_path(remedy, path) FROM snowflake_internal.open_partitions(root)
        WHERE (SELECT relkind = 'f' AND pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = rel);
        IF FOUND THEN
            RAISE NOTICE USING
                MESSAGE = format('privileges on the foreign partitions of %s have been revoked', root),
                DETAIL = 'Row security can''t cover a foreign table. A query on the parent needs none of them.';
        END IF;
    END LOOP;
END $$;

-- No privileges stand for all.
CREATE FUNCTION snowflake_internal.after_revoke(parent regclass, roles oid[], privileges text[], path text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    IF EXISTS (SELECT FROM snowflake_internal.guarded_trees(pg_partition_root(parent))) THEN
        PERFORM snowflake_internal.revoke_on_partition(rel, role, array_agg(privilege), path)
        FROM snowflake_internal.surplus_privileges(parent, parent)
        WHERE role = ANY (roles) AND (privilege = ANY (privileges) OR cardinality(privileges) = 0)
        GROUP BY rel, role;
    END IF;
END $$;

-- Any role's commands may come here, whatever the default privileges on functions were.
GRANT EXECUTE ON FUNCTION
    snowflake_internal.guarded_trees, snowflake_internal.row_security_at, snowflake_internal.open_partitions,
    snowflake_internal.surplus_privileges, snowflake_internal.restrict_partition,
    snowflake_internal.close_partitions, snowflake_internal.revoke_on_partition, snowflake_internal.after_attach,
    snowflake_internal.after_create, snowflake_internal.after_row_security, snowflake_internal.after_grant,
    snowflake_internal.after_revoke, snowflake_internal.revoke_surplus_defaults,
    snowflake_internal.after_new_owner, snowflake_internal.is_hidden_from_owner,
    snowflake_internal.before_detach, snowflake_internal.before_key_check,
    snowflake_internal.home, snowflake_internal.table_tree,
    snowflake_internal.qualified_name, snowflake_internal.role_name, snowflake_internal.execute_with_path
TO PUBLIC;

CREATE FUNCTION snowflake_internal.guard_partitions() RETURNS event_trigger
AS 'MODULE_PATHNAME', 'guard_partitions_wrapper' LANGUAGE c;
CREATE EVENT TRIGGER snowflake_ext_partitions ON ddl_command_end
WHEN TAG IN ('CREATE TABLE', 'CREATE FOREIGN TABLE', 'CREATE SCHEMA', 'ALTER TABLE', 'GRANT', 'REVOKE')
EXECUTE FUNCTION snowflake_internal.guard_partitions();
ALTER EVENT TRIGGER snowflake_ext_partitions ENABLE ALWAYS;
CREATE EVENT TRIGGER snowflake_ext_partitions_before ON ddl_command_start WHEN TAG IN ('ALTER TABLE')
EXECUTE FUNCTION snowflake_internal.guard_partitions();
ALTER EVENT TRIGGER snowflake_ext_partitions_before ENABLE ALWAYS;

-- The checks of who may use gene shards and calendar partitions. See partition_access.sql.

-- A shard that is being split is not forced; see is_forced_by_parent().
CREATE FUNCTION snowflake_internal.check_open_partitions(root regclass) RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT 'error', root::text,
           format('its row security does not cover %s of its partitions, such as %s', count(*), min(rel::text)),
           format('Run ALTER TABLE %s ENABLE ROW LEVEL SECURITY', (
               SELECT relid FROM pg_partition_ancestors(min(rel::oid)) WITH ORDINALITY JOIN pg_class ON oid = relid
               WHERE relrowsecurity ORDER BY ordinality DESC LIMIT 1))
    FROM snowflake_internal.open_partitions(root)
    WHERE NOT EXISTS (SELECT FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid
                      WHERE (tgrelid, tgname) = (rel, 'snowflake_move') AND relrowsecurity)
    HAVING count(*) > 0
$$;

-- A privilege on one partition is taken to be meant. Row security makes most others harmless.
CREATE FUNCTION snowflake_internal.check_surplus_privileges(root regclass) RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT 'warning', root::text,
           format('%s has %s on all its partitions, but not on the table itself', name, privileges),
           format('Run REVOKE %s ON %s FROM %s, or grant the same on the table.', privileges, root, name)
    FROM (SELECT snowflake_internal.role_name(role) AS name,
                 string_agg(privilege, ', ' ORDER BY privilege) AS privileges
          FROM (SELECT role, privilege FROM snowflake_internal.surplus_privileges(root, root)
                WHERE privilege IN ('TRUNCATE', 'TRIGGER')
                   OR NOT (SELECT relrowsecurity FROM pg_class WHERE oid = root)
                GROUP BY role, privilege
                HAVING count(*) = (SELECT count(*) - 1 FROM snowflake_internal.table_tree(root))) AS on_all
          GROUP BY role) AS holders
$$;

-- A subscription copies a table's rows as a query would, and row security gives it no error.
CREATE FUNCTION snowflake_internal.check_blind_replication(root regclass) RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT DISTINCT 'warning', root::text,
           format('a new subscription through %I would copy no rows, since its partitions have row security', rolname),
           format('Run ALTER ROLE %I BYPASSRLS, or give each partition a policy for that role.', rolname)
    FROM snowflake_internal.table_tree(root) AS member JOIN pg_class ON pg_class.oid = member, pg_roles
    WHERE EXISTS (SELECT FROM pg_publication WHERE NOT pubviaroot AND (puballtables
              OR oid IN (SELECT prpubid FROM pg_publication_rel
                         WHERE prrelid IN (SELECT snowflake_internal.table_tree(root)))
              OR oid IN (SELECT pnpubid FROM pg_publication_namespace JOIN pg_class ON relnamespace = pnnspid
                         WHERE pg_class.oid = root)))
      AND relkind = 'r' AND relrowsecurity AND NOT EXISTS (SELECT FROM pg_policy WHERE polrelid = member)
      AND rolreplication AND NOT (rolsuper OR rolbypassrls)
      AND has_any_column_privilege(pg_roles.oid, member, 'SELECT')
      AND (relforcerowsecurity OR NOT pg_has_role(pg_roles.oid, relowner, 'USAGE'))
$$;

CREATE FUNCTION snowflake_internal.check_partition_access() RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH restricted AS (
        SELECT DISTINCT pg_partition_root(oid) AS root FROM pg_class
        WHERE (relkind = 'p' OR relispartition) AND (relrowsecurity OR relacl IS NOT NULL)
          AND NOT pg_is_other_temp_schema(relnamespace)
        INTERSECT
        SELECT root FROM snowflake_internal.guarded_trees(NULL)
    )
    SELECT found.* FROM restricted, LATERAL (
        SELECT * FROM snowflake_internal.check_open_partitions(root)
        UNION ALL SELECT * FROM snowflake_internal.check_surplus_privileges(root)
        UNION ALL SELECT * FROM snowflake_internal.check_blind_replication(root)
    ) AS found
$$;

-- The checks of range partitions, chiefly for those that are about to run out. They read
-- each bound as the time at which new IDs reach it, which serves for every kind of ID.

-- The clock as it reads; the present, which leaves out a jump forward that IDs do not
-- follow; and the time of the next ID of a kind, which is null if its layout is not known.
-- The intervals are added in UTC, where each of their days has 24 hours.
CREATE FUNCTION snowflake_internal.id_clocks(kind text,
    OUT wall timestamptz, OUT present timestamptz, OUT next_id timestamptz)
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' AS $$
    SELECT clock, present,
           present + CASE kind WHEN 'plain' THEN clock_lead WHEN 'gene' THEN gene_clock_lead ELSE '0' END
    FROM snowflake_internal.health,
         LATERAL (SELECT clock - coalesce(ignored_clock_jump, '0')) AS trusted (present)
$$;

-- The column by whose ranges alone, in their usual order, a table is partitioned; or null.
CREATE FUNCTION snowflake_internal.range_column(rel oid) RETURNS name
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
    SELECT (SELECT attname FROM pg_attribute WHERE (attrelid, attnum) = (rel, partattrs[0]))
    FROM pg_partitioned_table
    WHERE partrelid = rel AND partstrat = 'r' AND partnatts = 1
      AND (SELECT opcdefault FROM pg_opclass WHERE oid = partclass[0])
$$;

-- The time of one side of a range, which is given as FROM ('123') or TO (MAXVALUE).
-- A DEFAULT partition has no sides, and gets null.
CREATE FUNCTION snowflake_internal.time_of_bound(side text, kind text) RETURNS timestamptz
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    value CONSTANT text := nullif(split_part(side, '''', 2), '');
BEGIN
    RETURN CASE
        WHEN side LIKE '%(MINVALUE)' THEN '-infinity'
        WHEN side LIKE '%(MAXVALUE)' THEN 'infinity'
        -- A version 7 UUID starts with 48 bits of Unix milliseconds.
        WHEN kind = 'uuid' THEN to_timestamp(('x' || replace(value, '-', ''))::bit(48)::bigint / 1000.0)
        ELSE snowflake_internal.time_of_id(value::bigint, kind = 'gene') END;
END $$;

-- The partition of a table that takes the IDs of a moment, if any, and until when.
CREATE FUNCTION snowflake_internal.range_partition_at(parent oid, kind text, at timestamptz,
    OUT child oid, OUT until timestamptz)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
BEGIN
    WITH bounds AS MATERIALIZED (
        SELECT inhrelid,
               (SELECT pg_get_expr(relpartbound, 0) FROM pg_class WHERE oid = inhrelid) AS bound
        FROM pg_inherits WHERE inhparent = parent AND NOT inhdetachpending
    ), coming AS MATERIALIZED (
        SELECT inhrelid, bound, ends
        FROM bounds, snowflake_internal.time_of_bound(split_part(bound, ' TO ', 2), kind) AS ends
        WHERE ends > at ORDER BY ends LIMIT 1
    )
    -- The DEFAULT partition serves until the next range starts.
    SELECT CASE WHEN starts <= at THEN coming.inhrelid
                ELSE (SELECT inhrelid FROM bounds WHERE bound = 'DEFAULT') END,
           CASE WHEN starts <= at THEN ends ELSE starts END
    INTO child, until
    FROM (SELECT) AS always LEFT JOIN (
        coming CROSS JOIN snowflake_internal.time_of_bound(split_part(bound, ' TO ', 1), kind) AS starts
    ) ON true;
END $$;

-- Whether a table is partitioned by hash, and lacks the partition for some remainder. Each
-- modulus divides the largest, so the partitions' shares can be added up exactly.
CREATE FUNCTION snowflake_internal.lacks_remainders(rel oid) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
    WITH moduli AS (
        SELECT substring(pg_get_expr(relpartbound, 0), 'modulus ([0-9]+)')::integer AS modulus
        FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhparent = rel
    )
    SELECT EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid = rel AND partstrat = 'h')
       AND (SELECT sum((SELECT max(modulus) FROM moduli) / modulus) = max(modulus)
            FROM moduli) IS NOT TRUE
$$;

-- Follows the IDs of a moment down a partitioned table. Gives a table that has no
-- partition for them, if there is one, and else the time at which they move on.
--
-- Any partition of a list or a hash may get them. Which one of a range of another
-- column does is not known, so nothing below such a range is looked at.
CREATE FUNCTION snowflake_internal.route_ids(rel oid, col name, kind text, at timestamptz,
    OUT lacking regclass, OUT until timestamptz)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    strategy CONSTANT "char" := (SELECT partstrat FROM pg_partitioned_table WHERE partrelid = rel);
    taker record;
BEGIN
    IF strategy IS NULL THEN
        RETURN;  -- an ordinary table takes any ID
    ELSIF strategy <> 'r' THEN
        SELECT min(below.lacking::oid), min(below.until) INTO lacking, until
        FROM pg_inherits, snowflake_internal.route_ids(inhrelid, col, kind, at) AS below
        WHERE inhparent = rel AND (SELECT true FROM pg_partitioned_table WHERE partrelid = inhrelid);
    ELSIF snowflake_internal.range_column(rel) = col THEN
        taker := snowflake_internal.range_partition_at(rel, kind, at);
        IF taker.child IS NULL THEN
            lacking := rel;
        ELSIF snowflake_internal.lacks_remainders(taker.child) THEN
            lacking := taker.child;
        ELSE
            SELECT below.lacking, least(taker.until, below.until) INTO lacking, until
            FROM snowflake_internal.route_ids(taker.child, col, kind, at) AS below;
        END IF;
    END IF;
END $$;

-- What to do about a table that has no partition for some IDs.
CREATE FUNCTION snowflake_internal.hint_for_lacking(rel regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN snowflake_internal.lacks_remainders(rel)
                THEN 'Give it a partition for each remainder. gene_partition() makes a full set.'
                ELSE 'Create the next partitions with snowflake_partition(), and schedule that call.' END
$$;

-- Warns if no partition follows the one in use, and that ends within a week. Short
-- partitions therefore pass as long as each is made before the previous one starts.
CREATE FUNCTION snowflake_internal.check_room(rel regclass, col name, kind text, at timestamptz)
RETURNS SETOF snowflake_internal.finding
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    present CONSTANT record := snowflake_internal.route_ids(rel, col, kind, at);
BEGIN
    IF present.lacking IS NOT NULL THEN
        RETURN QUERY
        SELECT 'error', present.lacking::text,
               format('it has no partition for the new IDs in column %I', col),
               snowflake_internal.hint_for_lacking(present.lacking);
    ELSIF present.until < at + '7 days' THEN
        RETURN QUERY
        SELECT 'warning', lacking::text,
               format('from %s it has no partition for the IDs in column %I', present.until, col),
               snowflake_internal.hint_for_lacking(lacking)
        FROM snowflake_internal.route_ids(rel, col, kind, present.until) WHERE lacking IS NOT NULL;
    END IF;
END $$;

-- A DEFAULT partition keeps inserts from failing, and so hides that nobody makes partitions
-- any more. That is a concern only if the table has had a partition for a span of time,
-- which one that reaches back to the first day of the layout, as serial IDs do, is not.
CREATE FUNCTION snowflake_internal.check_default_partition(
    rel regclass, col name, kind text, at timestamptz)
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
    WITH bounds AS MATERIALIZED (
        SELECT (SELECT pg_get_expr(relpartbound, 0) FROM pg_class WHERE oid = inhrelid) AS bound
        FROM pg_inherits WHERE inhparent = rel AND snowflake_internal.range_column(rel) = col
    ), rest AS MATERIALIZED (
        SELECT oid, reltuples FROM pg_partitioned_table JOIN pg_class ON oid = partdefid
        WHERE partrelid = rel AND EXISTS (
            SELECT FROM bounds
            WHERE snowflake_internal.time_of_bound(split_part(bound, ' TO ', 1), kind)
                  > snowflake_internal.time_of_id(0, kind = 'gene') + '1 day')
    )
    SELECT 'warning', rel::text,
           format('the new IDs in column %I go to its DEFAULT partition, which is never dropped', col),
           snowflake_internal.hint_for_lacking(rel)
    FROM rest WHERE oid = (snowflake_internal.range_partition_at(rel, kind, at)).child
    UNION ALL
    SELECT 'warning', oid::regclass::text,
           'this DEFAULT partition has over a million rows, and is locked and read in full '
           'for each new partition',
           'Move its rows to partitions of their own or delete them, and then run ANALYZE on it.'
    FROM rest WHERE reltuples > 1e6
$$;

CREATE FUNCTION snowflake_internal.check_ranges(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH clocks AS MATERIALIZED (
        SELECT kind, next_id
        FROM unnest('{plain,gene,uuid}'::text[]) AS kind, snowflake_internal.id_clocks(kind)
    ), keys AS MATERIALIZED (
        SELECT rel, name, kind, next_id FROM unnest(ids) JOIN clocks USING (kind)
        WHERE rel = root AND NOT is_narrow AND next_id IS NOT NULL
          AND (SELECT true FROM pg_partitioned_table WHERE partrelid = rel)
    )
    SELECT found.*
    FROM keys, snowflake_internal.check_room(rel, name, kind, next_id) AS found
    UNION ALL
    SELECT found.*
    FROM keys, snowflake_internal.check_default_partition(rel, name, kind, next_id) AS found
$$;

-- What in this database will go wrong. Each check is a function that returns findings,
-- and a new one needs only a line here. check_columns.sql has the rules that they follow.
--
-- The union drops repeats, since several checks may skip the same locked table.
CREATE FUNCTION snowflake_check()
RETURNS TABLE (severity text, object text, problem text, hint text)
LANGUAGE plpgsql ROWS 10 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    ids CONSTANT snowflake_internal.id_column[] := ARRAY(SELECT snowflake_internal.id_columns());
BEGIN
    RETURN QUERY
    SELECT * FROM (
        SELECT * FROM snowflake_internal.check_obstacles(ids)
        UNION SELECT * FROM snowflake_internal.check_copy()
        UNION SELECT * FROM snowflake_internal.check_expiry()
        UNION SELECT * FROM snowflake_internal.check_clock()
        UNION SELECT * FROM snowflake_internal.check_in_flight()
        UNION SELECT * FROM snowflake_internal.check_versions()
        UNION SELECT * FROM snowflake_internal.check_rows_ahead(ids)
        UNION SELECT * FROM snowflake_internal.check_narrow_ids(ids)
        UNION SELECT * FROM snowflake_internal.check_foreign_keys(ids)
        UNION SELECT * FROM snowflake_internal.check_reference_names(ids)
        UNION SELECT * FROM snowflake_internal.check_plain_gene_keys(ids)
        UNION SELECT * FROM snowflake_internal.check_mixed_kinds(ids)
        UNION SELECT * FROM snowflake_internal.check_gene_defaults()
        UNION SELECT * FROM snowflake_internal.check_pruning(ids)
        UNION SELECT * FROM snowflake_internal.check_partition_access()
        UNION SELECT * FROM snowflake_internal.check_ranges(ids)
    ) AS found
    ORDER BY found.severity COLLATE "C", found.object COLLATE "C", found.problem COLLATE "C";
END $$;
COMMENT ON FUNCTION snowflake_check() IS 'what in this database will go wrong; no rows means well';

-- The periods of a calendar: years, months, weeks, days or parts of a day.
--
-- A boundary is a time on the wall clock at which a period starts. The functions here
-- read the wall clock in the current TimeZone, which calendar_plan() sets.

-- The length of a period, in months alone, days alone or a part of a day; or an error.
CREATE FUNCTION snowflake_internal.period_length(every interval) RETURNS interval
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    length interval;
    months interval;
    days interval;
BEGIN
    IF every NOT BETWEEN '1 minute' AND '100 years' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('every must be from 1 minute to 100 years, not %s', every),
            HINT = 'Give a unit, as in ''30 days''. PostgreSQL reads a bare number as seconds.';
    END IF;
    length := justify_hours(every);
    months := date_trunc('month', length);
    days := date_trunc('day', length) - months;
    IF (months <> '0')::integer + (days <> '0')::integer + (length <> months + days)::integer > 1
       OR length < '1 day' AND (86400 % extract(epoch FROM length) <> 0
                                OR extract(second FROM length) <> 0) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s is not a period of the calendar', every),
            HINT = 'Give whole months, whole days, or whole minutes that divide a day evenly.';
    END IF;
    RETURN length;
END $$;

-- PostgreSQL also takes an offset for a time zone, but reads '+09:00' and 'UTC+9' as
-- west of Greenwich. So a name with a digit has to be in the list, which is slow to read.
CREATE FUNCTION snowflake_internal.check_time_zone(time_zone text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' AS $$
BEGIN
    PERFORM set_config('timezone', time_zone, true);
    IF time_zone ~ '[0-9]' THEN
        PERFORM FROM pg_timezone_names WHERE name COLLATE "C" = current_setting('timezone');
        IF NOT FOUND THEN
            RAISE invalid_parameter_value;
        END IF;
    END IF;
EXCEPTION WHEN invalid_parameter_value THEN
    RAISE invalid_parameter_value USING
        MESSAGE = format('time zone "%s" is not known', left(time_zone, 64)),
        HINT = 'Give a name from pg_timezone_names, such as Europe/Berlin, and not an offset '
               'or an abbreviation.';
END $$;

-- The period that holds a moment.
--
-- Months are counted from 2000 and the rest from Monday, 1 January 2001, so that decades,
-- quarters and weeks start where people expect. When the clocks change, a boundary may
-- be skipped or come twice. PostgreSQL gives it one instant all the same, but not in
-- order with its neighbors. So we take the nearest instants of all boundaries around.
CREATE FUNCTION snowflake_internal.period_at(every interval, at timestamptz) RETURNS tstzrange
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    months CONSTANT integer := 12 * extract(year FROM every) + extract(month FROM every);
    near timestamp;
    reach integer := 2;
BEGIN
    IF months > 0 THEN
        near := timestamp '2000-01-01' + every * floor(
            (12 * (extract(year FROM at) - 2000) + extract(month FROM at) - 1) / months);
    ELSE
        near := date_bin(every, at::timestamp, '2001-01-01');
    END IF;
    IF extract(timezone FROM at - interval '24 hours')
       <> extract(timezone FROM at + interval '24 hours') THEN
        reach := reach + ceil(3 * 3600 / extract(epoch FROM every));
    END IF;
    RETURN tstzrange(max(boundary) FILTER (WHERE boundary <= at),
                     min(boundary) FILTER (WHERE boundary > at))
    FROM generate_series(-reach, reach) AS n, CAST(near + n * every AS timestamptz) AS boundary;
END $$;

-- The period that holds a moment, and that many after it or, if negative, before it.
CREATE FUNCTION snowflake_internal.periods_from(every interval, at timestamptz, more integer)
RETURNS SETOF tstzrange
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE walk (n, period) AS (
        SELECT 0, snowflake_internal.period_at(every, at)
        UNION ALL
        SELECT n + 1, snowflake_internal.period_at(
            every, CASE WHEN more > 0 THEN upper(period) ELSE lower(period) - interval '1 ms' END)
        FROM walk WHERE n < abs(more)
    )
    SELECT period FROM walk
$$;

-- What the name of a period's partition ends with, such as _2026_03.
CREATE FUNCTION snowflake_internal.period_suffix(every interval, at timestamptz) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT to_char(lower(snowflake_internal.period_at(every, at)), CASE
        WHEN every = date_trunc('year', every) THEN '_YYYY'
        WHEN every = date_trunc('month', every) THEN '_YYYY_MM'
        WHEN every >= '1 day' THEN '_YYYY_MM_DD'
        ELSE '_YYYY_MM_DD_HH24_MI' END)
$$;

-- The bounds of range partitions, as numbers and as times.
--
-- A bigint and a UUID are both handled as a numeric, so that a partition is a numrange,
-- and what a table lacks is a difference of ranges.

-- How a key counts time. Tick n starts at epoch_ms + n * tick_ms, and its smallest ID is
-- first_id + n * ids_per_tick.
CREATE TYPE snowflake_internal.id_scale AS (
    is_uuid boolean, epoch_ms numeric, tick_ms numeric, ticks numeric,
    first_id numeric, ids_per_tick numeric);

CREATE TYPE snowflake_internal.range_partition AS (
    rel regclass,
    schema regnamespace,  -- with the name, it tells whether a statement still means this table
    name name,
    ids numrange,         -- null for the DEFAULT partition
    is_leaving boolean    -- whether a DETACH CONCURRENTLY has yet to finish
);

CREATE FUNCTION snowflake_internal.layout_ticks(layout text,
    OUT epoch_ms bigint, OUT tick_ms bigint, OUT last_tick bigint, OUT last_in_tick bigint)
AS 'MODULE_PATHNAME', 'layout_ticks_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

-- The number in a bigint or a UUID that is given as text.
CREATE FUNCTION snowflake_internal.id_number(id text, is_uuid boolean) RETURNS numeric
LANGUAGE sql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN is_uuid THEN (
        SELECT trunc(sum(('x' || substr(replace(id, '-', ''), 25 - 8 * word, 8))::bit(32)::bigint
                         * 2::numeric ^ (32 * word)))
        FROM generate_series(0, 3) AS word) ELSE id::numeric END
$$;

-- The reverse, or null for a number that is too high for the type.
CREATE FUNCTION snowflake_internal.id_text(id numeric, is_uuid boolean) RETURNS text
LANGUAGE sql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE
        WHEN is_uuid AND id < 2::numeric ^ 128 THEN (
            SELECT string_agg(lpad(to_hex(bits::bigint), 8, '0'), '' ORDER BY word DESC)::uuid::text
            FROM generate_series(0, 3) AS word,
                 mod(div(id, 2::numeric ^ (32 * word)), 2::numeric ^ 32) AS bits)
        WHEN id < 2::numeric ^ 63 THEN id::bigint::text END
$$;

-- The scale of a layout or, without one, that of version 7 UUIDs.
CREATE FUNCTION snowflake_internal.scale_of(layout text) RETURNS snowflake_internal.id_scale
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT true, 0, 1, 2::numeric ^ 48,
           snowflake_internal.id_number('00000000-0000-7000-8000-000000000000', true), 2::numeric ^ 80
    WHERE layout IS NULL
    UNION ALL
    SELECT false, epoch_ms, tick_ms, last_tick + 1::numeric, 0, last_in_tick + 1::numeric
    FROM snowflake_internal.layout_ticks(layout) WHERE layout IS NOT NULL
$$;

-- What snowflake_floor() or comb_floor() gives. After the layout's end, where they
-- raise an error, it is one more than the last ID.
CREATE FUNCTION snowflake_internal.floor_on(scale snowflake_internal.id_scale, at timestamptz)
RETURNS numeric
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT scale.first_id + scale.ids_per_tick * least(
        div(greatest(1000 * extract(epoch FROM at) - scale.epoch_ms, 0), scale.tick_ms), scale.ticks)
$$;

-- The last millisecond of an ID's tick. A boundary may fall within a tick, whose IDs
-- then belong to the later period, as this moment does.
CREATE FUNCTION snowflake_internal.time_on(scale snowflake_internal.id_scale, id numeric)
RETURNS timestamptz
LANGUAGE sql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT to_timestamp((scale.epoch_ms + (div(id, scale.ids_per_tick) + 1) * scale.tick_ms - 1) / 1000)
$$;

-- Whether a bound is where a period starts. That of a UUID may also have zeros for its
-- version and variant, as other tools write it.
CREATE FUNCTION snowflake_internal.is_boundary(
    scale snowflake_internal.id_scale, every interval, id numeric)
RETURNS boolean
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT id <= snowflake_internal.floor_on(
        scale, lower(snowflake_internal.period_at(every, snowflake_internal.time_on(scale, id))))
$$;

-- The partitions of a table with a range key of one column, lowest first. Like the
-- checks, this takes no lock.
CREATE FUNCTION snowflake_internal.range_partitions(parent regclass, is_uuid boolean)
RETURNS snowflake_internal.range_partition[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH children AS (
        SELECT oid, relnamespace, relname,
               CASE WHEN bound <> 'DEFAULT' THEN numrange(
                   snowflake_internal.id_number(substring(bound, 'FROM [(]''(.*)''[)] TO'), is_uuid),
                   snowflake_internal.id_number(substring(bound, 'TO [(]''(.*)''[)]'), is_uuid))
               END AS ids,
               inhdetachpending
        FROM pg_inherits JOIN pg_class ON oid = inhrelid, pg_get_expr(relpartbound, 0) AS bound
        WHERE inhparent = parent ORDER BY ids
    )
    SELECT ARRAY(SELECT ROW(children.*)::snowflake_internal.range_partition FROM children)
$$;

-- Whether a column holds any of these IDs in a row that meets a further condition. It is
-- null if privileges or row security keep us from knowing. SF001 rolls the query back,
-- and so gives up its locks.
CREATE FUNCTION snowflake_internal.holds_ids(
    rel regclass, col name, ids numrange, is_uuid boolean, condition text, path text)
RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    name CONSTANT text := snowflake_internal.qualified_name(rel);
    type CONSTANT text := CASE WHEN is_uuid THEN 'pg_catalog.uuid' ELSE 'pg_catalog.int8' END;
    first CONSTANT text := snowflake_internal.id_text(lower(ids), is_uuid);
    last CONSTANT text := snowflake_internal.id_text(least(upper(ids), 2::numeric ^ 128) - 1, is_uuid);
    answer boolean;
BEGIN
    SELECT result INTO answer FROM snowflake_internal.query_with_path(format(
        'SELECT EXISTS (SELECT FROM %s
         WHERE %I OPERATOR(pg_catalog.>=) %L::%s AND %I OPERATOR(pg_catalog.<=) %L::%s AND %s)',
        name, col, first, type, col, last, type, condition), path) AS (result boolean)
    WHERE name IS NOT NULL;  -- it may just have been dropped
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' OR insufficient_privilege OR undefined_table THEN
    RETURN answer;
END $$;

-- The statements that make and drop one calendar partition.
--
-- A partition is made as a table of its own and then attached, because ATTACH lets
-- readers and writers of the parent go on, and CREATE TABLE ... PARTITION OF does not.

-- The tables that a new partition consists of, from the top down, each as the one that it
-- is modeled on. Those are the latest partition and, as far as that is partitioned by
-- gene, the tables below it. Each table's name ends with its suffix.
CREATE FUNCTION snowflake_internal.partition_models(latest regclass)
RETURNS TABLE (model regclass, is_by_gene boolean, suffix text, parent_suffix text, bound text)
LANGUAGE sql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH RECURSIVE by_gene AS MATERIALIZED (SELECT rel FROM snowflake_internal.gene_partition_keys()),
    tree (model, remainders, suffix, parent_suffix, bound) AS (
        SELECT latest, '{}'::integer[], '' COLLATE "C", NULL COLLATE "C", NULL COLLATE "C"
        UNION ALL
        SELECT oid, remainders || remainder::integer, suffix || '_' || remainder, suffix, own_bound
        FROM tree JOIN pg_inherits ON inhparent = model JOIN pg_class ON oid = inhrelid,
             pg_get_expr(relpartbound, 0) AS own_bound,
             substring(own_bound, 'remainder ([0-9]+)') AS remainder
        WHERE model IN (TABLE by_gene)
    )
    SELECT model, (model IN (TABLE by_gene)) IS TRUE, suffix, parent_suffix, bound
    FROM tree ORDER BY remainders
$$;

-- The ALTER TABLE actions that give a new table what the planner needs to prune it as it
-- does the model: the model's own CHECKs with gene_matches(), and NOT NULL on their columns.
CREATE FUNCTION snowflake_internal.gene_check_actions(model regclass, path text) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH checks AS (
        SELECT oid, conname, conkey, coninhcount FROM pg_constraint
        WHERE conrelid = model AND contype = 'c' AND conbin::text LIKE format(
            '%%:funcid %s %%', snowflake_internal.our_function('gene_matches', '{int8,int8}'))
    )
    SELECT ARRAY(
        SELECT format('ADD CONSTRAINT %I %s', conname, regexp_replace(
                   snowflake_internal.definition('pg_get_constraintdef', oid, path), ' NOT VALID$', ''))
        FROM checks WHERE coninhcount = 0 ORDER BY conname
    ) || ARRAY(
        SELECT format('ALTER COLUMN %I SET NOT NULL', attname) FROM pg_attribute
        WHERE attrelid = model AND attnotnull AND attnum IN (SELECT unnest(conkey) FROM checks)
          AND attname NOT IN (SELECT attname FROM pg_inherits JOIN pg_attribute ON attrelid = inhparent
                              WHERE inhrelid = model AND attnotnull)
        ORDER BY attnum)
$$;

-- The actions that give a new table the gene_default() that the model has and its parent lacks.
CREATE FUNCTION snowflake_internal.gene_default_actions(model regclass) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH defaults AS NOT MATERIALIZED (
        SELECT adrelid, attname
        FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        WHERE starts_with(adbin::text, format(
            '{FUNCEXPR :funcid %s ', snowflake_internal.our_function('gene_default', '{}')))
    )
    SELECT ARRAY(
        SELECT format('ALTER COLUMN %I SET DEFAULT %s.gene_default()', attname, snowflake_internal.home())
        FROM defaults
        WHERE adrelid = model AND attname NOT IN (
            SELECT attname FROM defaults JOIN pg_inherits ON inhparent = adrelid WHERE inhrelid = model)
        ORDER BY attname)
$$;

-- The actions for what a partition does not inherit. Row security without a policy shuts
-- out those who would go around the parent's policies by naming the partition.
CREATE FUNCTION snowflake_internal.likeness_actions(parent regclass, model regclass) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT array_remove(ARRAY[
        CASE WHEN relrowsecurity THEN 'ENABLE ROW LEVEL SECURITY' END,
        CASE WHEN relforcerowsecurity THEN 'FORCE ROW LEVEL SECURITY' END,
        CASE WHEN 'f' IN (SELECT relreplident FROM pg_class WHERE oid IN (parent, model))
             THEN 'REPLICA IDENTITY FULL' END,
        CASE WHEN pg_get_userbyid(relowner) <> current_user
             THEN format('OWNER TO %s', relowner::regrole) END
    ], NULL)
    FROM pg_class WHERE oid = parent
$$;

-- The name of a new partition: the parent's, shortened to leave room for the suffixes,
-- with a number if that is needed to keep clear of other objects and of the given names.
CREATE FUNCTION snowflake_internal.free_name(parent regclass, period text, suffixes text[], given text[])
RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    room CONSTANT integer := 63 - (SELECT max(length(period || suffix)) FROM unnest(suffixes) AS suffix);
    schema oid;
    stem text;
    number integer;
BEGIN
    SELECT relnamespace, relname INTO schema, stem FROM pg_class WHERE oid = parent;
    LOOP
        WHILE octet_length(concat(stem, number)) > room AND stem <> '' LOOP
            stem := left(stem, -1);
        END LOOP;
        EXIT WHEN concat(stem, number, period) <> ALL (given) AND NOT EXISTS (
            SELECT FROM unnest(suffixes) AS suffix,
                        CAST(concat(stem, number, period, suffix) AS name) AS wanted
            WHERE (SELECT true FROM pg_class WHERE (relname, relnamespace) = (wanted, schema))
               OR (SELECT true FROM pg_type WHERE (typname, typnamespace) = (wanted, schema)));
        number := coalesce(number, 0) + 1;
    END LOOP;
    RETURN concat(stem, number, period);
END $$;

-- The statements that make a partition of this name for these IDs.
CREATE FUNCTION snowflake_internal.creation_statements(
    parent regclass, latest regclass, name text, ids numrange, is_uuid boolean, path text)
RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parent_name CONSTANT text := snowflake_internal.qualified_name(parent);
    home record;
    part record;
    actions text[];
BEGIN
    SELECT relnamespace::regnamespace AS schema,
           (SELECT format(' TABLESPACE %I', spcname) FROM pg_tablespace
            WHERE oid = reltablespace) AS tablespace,
           (SELECT format(' USING %I', amname) FROM pg_am WHERE oid = relam) AS method
    INTO home FROM pg_class WHERE oid = parent;

    FOR part IN SELECT * FROM snowflake_internal.partition_models(latest) LOOP
        RETURN NEXT concat(
            format('CREATE TABLE %s.%I ', home.schema, name || part.suffix),
            CASE WHEN part.parent_suffix IS NULL
                THEN format('(LIKE %s INCLUDING DEFAULTS INCLUDING CONSTRAINTS INCLUDING GENERATED '
                            'INCLUDING STORAGE INCLUDING COMPRESSION)', parent_name)
                ELSE format('PARTITION OF %s.%I %s',
                            home.schema, name || part.parent_suffix, part.bound) END,
            CASE WHEN part.is_by_gene THEN
                ' PARTITION BY ' || snowflake_internal.definition('pg_get_partkeydef', part.model, path)
            END,
            home.method, home.tablespace, ';');
        actions := snowflake_internal.gene_check_actions(part.model, path)
                   || snowflake_internal.gene_default_actions(part.model)
                   || snowflake_internal.likeness_actions(parent, part.model);
        IF cardinality(actions) > 0 THEN
            RETURN NEXT format('ALTER TABLE %s.%I %s;', home.schema, name || part.suffix,
                               array_to_string(actions, ', '));
        END IF;
    END LOOP;
    RETURN NEXT format(
        'ALTER TABLE %s ATTACH PARTITION %s.%I FOR VALUES FROM (%L) TO (%s);',
        parent_name, home.schema, name, snowflake_internal.id_text(lower(ids), is_uuid),
        coalesce(quote_literal(snowflake_internal.id_text(upper(ids), is_uuid)), 'MAXVALUE'));
END $$;

-- The foreign keys that refer to a table, without their copies in the partitions of the
-- tables that have them.
CREATE FUNCTION snowflake_internal.incoming_keys(parent regclass) RETURNS SETOF pg_catalog.pg_constraint
LANGUAGE sql STABLE ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
    WITH keys AS (SELECT * FROM pg_constraint WHERE confrelid = parent AND contype = 'f')
    SELECT * FROM keys WHERE conparentid NOT IN (SELECT oid FROM keys)
$$;

-- The statements that drop a partition. One that a foreign key refers to must be detached
-- first. Any other is not, since that would lock the tables that it refers to.
CREATE FUNCTION snowflake_internal.drop_statements(parent regclass, child regclass) RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('ALTER TABLE %s DETACH PARTITION %s;',
                  snowflake_internal.qualified_name(parent), snowflake_internal.qualified_name(child))
    WHERE EXISTS (SELECT FROM snowflake_internal.incoming_keys(parent))
    UNION ALL
    SELECT format('DROP %s %s;', CASE relkind WHEN 'f' THEN 'FOREIGN TABLE' ELSE 'TABLE' END,
                  snowflake_internal.qualified_name(child))
    FROM pg_class WHERE oid = child
$$;

-- What a plan for calendar partitions is made from, and what it consists of.
--
-- What stands in the way of one partition must not stop the others, or a scheduled call
-- would fail until the table had no partition left for new rows. So such an obstacle is
-- recorded in its step, and ends as a warning.

-- A call of snowflake_partition(), and what it found.
CREATE TYPE snowflake_internal.calendar AS (
    parent regclass,
    col name,
    scale snowflake_internal.id_scale,
    every interval,
    ahead integer,
    keep interval,
    time_zone text,
    present timestamptz,     -- the clock, without a jump forward that IDs do not follow
    moments timestamptz[],   -- that, the clock as it reads, and the time of the next ID
    partitions snowflake_internal.range_partition[],
    path text                -- the caller's search_path
);

-- The making or the dropping of one partition.
CREATE TYPE snowflake_internal.calendar_step AS (
    name text,
    dropped regclass,    -- null for a new partition
    is_due boolean,      -- whether rows for a new partition may arrive at any moment
    statements text[],
    obstacle text,       -- why the step can't be taken, or null
    remedy text
);

CREATE FUNCTION snowflake_internal.put_off(step snowflake_internal.calendar_step, obstacle text,
    remedy text DEFAULT 'Each later call will try again.')
RETURNS snowflake_internal.calendar_step
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT step.name, step.dropped, step.is_due, step.statements, obstacle, remedy
$$;

CREATE FUNCTION snowflake_internal.default_partition(parent regclass) RETURNS regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT nullif(partdefid, 0)::regclass FROM pg_partitioned_table WHERE partrelid = parent
$$;

-- The step that stands for all those that don't fit in the lock table.
CREATE FUNCTION snowflake_internal.left_over(step snowflake_internal.calendar_step)
RETURNS snowflake_internal.calendar_step
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT snowflake_internal.put_off(
        step, 'It and any further ones would take too many locks for one transaction.',
        'Repeat the call, or raise max_locks_per_transaction.')
$$;

-- Deciding which calendar partitions are old enough to drop.
--
-- A drop can't be undone, so everything that tells of a partition's age must agree: its
-- bounds, its name, the generator that fills it, and both of the machine's clocks. For a
-- key of UUIDs, calendar_uuids.sql then looks at the rows.

-- PostgreSQL reads '90' as seconds, and the M of '6M' or '1Y6M' as minutes. We see only the
-- result, so we refuse what such a slip gives: a few minutes after whole days or years, or a keep
-- of under three hours that has odd seconds or is too short to matter beside the period.
CREATE FUNCTION snowflake_internal.check_keep(keep interval, every interval) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET intervalstyle = 'postgres' AS $$
DECLARE
    shortest CONSTANT interval := CASE WHEN every > '1 day' THEN '3 hours' ELSE least(every, '1 hour') END;
    days interval;
    seconds numeric;
BEGIN
    IF keep NOT BETWEEN '0' AND '1000 years' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('keep must be from 0 to 1000 years, not %s', keep),
            HINT = 'Leave keep out to drop nothing.';
    END IF;
    days := date_trunc('day', keep);
    seconds := trim_scale(extract(epoch FROM keep - days));
    IF seconds > 0 AND (CASE
        WHEN days > '0' THEN seconds % 60 = 0 AND seconds < 12 * 60
        ELSE keep < shortest OR keep < '3 hours' AND seconds % 60 <> 0 END)
    THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('a keep of %s looks like a slip in its unit', keep),
            DETAIL = 'PostgreSQL reads a bare number as seconds, and M as minutes.',
            HINT = format('Spell the unit out, as in %s. If you do mean a short time, give 0, or whole '
                          'minutes from %s on.',
                          concat_ws(' or ',
                              CASE WHEN days = '0' THEN quote_literal(seconds || ' days') END,
                              CASE WHEN seconds % 60 = 0 THEN quote_literal(
                                  concat(nullif(days, '0') || ' ', div(seconds, 60), ' months')) END),
                          shortest);
    END IF;
END $$;

-- The clock, but no later than the server's start and the time that has passed since.
CREATE FUNCTION snowflake_internal.credible_now() RETURNS timestamptz
AS 'MODULE_PATHNAME', 'credible_now_wrapper' LANGUAGE c VOLATILE PARALLEL RESTRICTED;

-- The moment by which a period must have ended to be dropped at a given time; null without keep.
CREATE FUNCTION snowflake_internal.cutoff_at(at timestamptz, keep interval) RETURNS timestamptz
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT least(at - keep, at)
$$;

-- Whether the date that a partition's name ends with, if any, lets it have ended by a moment.
--
-- Two layouts whose epochs are whole periods apart share their boundaries, so only a name shows
-- that a partition was made under the other. A date after the partition's end is proof of that.
-- The date of its end may be meant so, or be the start of the next period, which we wait out.
CREATE FUNCTION snowflake_internal.name_allows_end(
    name name, starts timestamptz, ends timestamptz, ended_by timestamptz)
RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT date IS NULL OR date < last OR date = first
           OR date = last AND date_trunc('minute', ends + (ends - starts)) <= ended_by
    FROM substring(name COLLATE "C", '_([0-9]{4}(?:_[0-9]{2})*)$') AS date,
         left(to_char(starts, 'YYYY_MM_DD_HH24_MI_SS'), length(date)) AS first,
         left(to_char(ends, 'YYYY_MM_DD_HH24_MI_SS'), length(date)) AS last
$$;

-- The partitions that ended by a given moment, and whose bounds are both boundaries,
-- oldest first. Serial IDs read as the first moments of the layout, whose epoch may be
-- a boundary, so a partition must also start after the first day.
CREATE FUNCTION snowflake_internal.past_partitions(
    calendar snowflake_internal.calendar, ended_by timestamptz)
RETURNS SETOF snowflake_internal.range_partition
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    scale CONSTANT snowflake_internal.id_scale := calendar.scale;
    past CONSTANT numrange := numrange(scale.ids_per_tick * ceil(86400000 / scale.tick_ms), NULL)
                              * numrange(NULL, snowflake_internal.floor_on(scale, ended_by));
    child snowflake_internal.range_partition;
BEGIN
    FOR child IN SELECT * FROM unnest(calendar.partitions) WHERE ids <@ past AND NOT is_leaving LOOP
        IF snowflake_internal.is_boundary(scale, calendar.every, lower(child.ids))
           AND snowflake_internal.is_boundary(scale, calendar.every, upper(child.ids))
           AND snowflake_internal.name_allows_end(
               child.name, snowflake_internal.time_on(scale, lower(child.ids)),
               snowflake_internal.time_on(scale, upper(child.ids)), ended_by) THEN
            RETURN NEXT child;
        END IF;
    END LOOP;
END $$;

-- The IDs that this server has been giving the key since the cutoff, or null if the key is
-- not declared to get any. Only a wrong layout puts them in a partition that has ended.
CREATE FUNCTION snowflake_internal.young_ids(calendar snowflake_internal.calendar, cutoff timestamptz)
RETURNS numrange
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT numrange(snowflake_internal.floor_on(scale, cutoff),
                    snowflake_internal.floor_on(scale, calendar.present), '[]')
    FROM snowflake_internal.id_columns(), snowflake_internal.health,
         snowflake_internal.scale_of(CASE kind WHEN 'gene' THEN 'gene' ELSE layout END) AS scale
    WHERE (rel, name) = (calendar.parent, calendar.col) AND NOT scale.is_uuid AND kind <> 'uuid'
$$;

-- The oldest transaction that holds back a horizon by which the table may be polled, and the
-- lowest key whose row no poll can have passed. A bigint key that is not declared may hold IDs
-- of either kind. The horizon itself won't do, since it also stands still while no ID is made.
CREATE FUNCTION snowflake_internal.horizon_holder(
    calendar snowflake_internal.calendar, OUT holder text, OUT first_unread numeric)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH declared AS MATERIALIZED (
        SELECT name, kind FROM snowflake_internal.id_columns()
        WHERE rel IN (SELECT snowflake_internal.table_tree(calendar.parent))
    )
    SELECT coalesce('The transaction of process ' || pid, format('The prepared transaction %L', gid)),
           snowflake_internal.floor_on(
               calendar.scale, least(since, snowflake_internal.time_of_id(first_id, kind = 'gene')))
    FROM snowflake_internal.in_flight
    WHERE kind IN (SELECT kind FROM declared)
       OR NOT (calendar.scale).is_uuid AND calendar.col NOT IN (SELECT name FROM declared)
    ORDER BY 2 LIMIT 1
$$;

-- Why the foreign keys to the parent forbid dropping a partition, or null. DETACH looks
-- too, but under its locks, and it overlooks rows that a policy hides.
CREATE FUNCTION snowflake_internal.reference_obstacle(calendar snowflake_internal.calendar, ids numrange)
RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH keys AS (
        SELECT conrelid::regclass AS rel,
               min(own.attname) FILTER (WHERE target.attname = calendar.col) AS col,
               string_agg(format('%I IS NOT NULL', own.attname), ' AND ') AS is_complete
        FROM snowflake_internal.incoming_keys(calendar.parent) AS key
        CROSS JOIN unnest(conkey, confkey) AS pair (own_num, target_num)
        JOIN pg_attribute AS own ON (own.attrelid, own.attnum) = (conrelid, own_num)
        JOIN pg_attribute AS target ON (target.attrelid, target.attnum) = (confrelid, target_num)
        GROUP BY key.oid, conrelid
    )
    SELECT format(CASE WHEN is_used THEN 'Rows of %s refer to it.'
                       ELSE 'Rows of %s may refer to it, and this role can''t read them all.' END, rel)
    FROM keys, snowflake_internal.holds_ids(
        rel, col, ids, (calendar.scale).is_uuid, is_complete, calendar.path) AS is_used
    WHERE is_used IS NOT FALSE LIMIT 1
$$;

-- A step for each partition that ended by the cutoff, up to a batch. The first that has
-- ended only by a clock that jumped gets one too, which says so.
CREATE FUNCTION snowflake_internal.drop_steps(
    calendar snowflake_internal.calendar, cutoff timestamptz, batch bigint)
RETURNS SETOF snowflake_internal.calendar_step
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wall CONSTANT timestamptz := calendar.moments[2];
    expired CONSTANT regclass[] := ARRAY(SELECT rel FROM snowflake_internal.past_partitions(calendar, cutoff));
    young numrange;
    holder text;
    first_unread numeric;
    child snowflake_internal.range_partition;
    step snowflake_internal.calendar_step;
BEGIN
    IF cardinality(expired) > 0 THEN
        young := snowflake_internal.young_ids(calendar, cutoff);
        SELECT * INTO holder, first_unread FROM snowflake_internal.horizon_holder(calendar);
    END IF;
    FOR child IN SELECT * FROM snowflake_internal.past_partitions(
        calendar, snowflake_internal.cutoff_at(wall, calendar.keep))
    LOOP
        step.name := child.name;
        step.dropped := child.rel;
        IF child.rel <> ALL (expired) THEN
            RETURN NEXT snowflake_internal.put_off(step,
                format('It and any later ones are too young, unless the clock was right to jump ahead by %s.',
                       wall - least(calendar.present, snowflake_internal.credible_now())),
                'Correct the clock. If it is right, have a superuser call snowflake_reset_clock().');
            RETURN;
        ELSIF batch = 0 THEN
            RETURN NEXT snowflake_internal.left_over(step);
            RETURN;
        ELSIF child.ids && young THEN
            RETURN NEXT snowflake_internal.put_off(step,
                format('Column "%s" gets its IDs from this server, by whose layout the partition is too young.',
                       calendar.col),
                'Leave the layout out. If all IDs come from elsewhere, drop the column''s default.');
        ELSIF first_unread < upper(child.ids) THEN
            RETURN NEXT snowflake_internal.put_off(step,
                format('%s holds the horizon back, so polls may have yet to read its rows.', holder),
                'It will be dropped once that transaction has ended. See snowflake_in_flight.');
        ELSE
            step.statements := ARRAY(SELECT snowflake_internal.drop_statements(calendar.parent, child.rel));
            step.obstacle := snowflake_internal.reference_obstacle(calendar, child.ids);
            step.remedy := 'It will be dropped once this role can see that no row refers to it.';
            batch := batch - (step.obstacle IS NULL)::integer;
            RETURN NEXT step;
        END IF;
    END LOOP;
END $$;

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

-- Deciding which calendar partitions to make and which to drop.

-- How many partitions like the latest fit in the server's lock table, which all sessions
-- share. A transaction keeps a lock on each table that it makes or drops, on its TOAST
-- table, and on each of their indexes, types, constraints, defaults and triggers.
CREATE FUNCTION snowflake_internal.partitions_per_transaction(parent regclass, latest regclass)
RETURNS bigint
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT current_setting('max_locks_per_transaction')::bigint
           * current_setting('max_connections')::bigint
           / (SELECT count(*) FROM snowflake_internal.partition_models(latest))
           / (5 + (SELECT count(*) FROM pg_index WHERE indrelid = parent)
                + (SELECT count(*) FROM pg_constraint
                   WHERE conrelid = parent AND (contype <> 'f' OR conparentid = 0))
                + (SELECT count(*) FROM pg_attrdef WHERE adrelid = parent)
                + (SELECT count(*) FROM pg_trigger WHERE tgrelid = parent))
$$;

-- The IDs of these periods that have no partition, as a range for each new one. What lies
-- below the smallest UUID of a millisecond needs none.
CREATE FUNCTION snowflake_internal.missing_ranges(
    calendar snowflake_internal.calendar, periods tstzrange[])
RETURNS numrange[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    scale CONSTANT snowflake_internal.id_scale := calendar.scale;
    taken CONSTANT nummultirange :=
        (SELECT coalesce(range_agg(ids), '{}') FROM unnest(calendar.partitions));
BEGIN
    RETURN ARRAY(
        SELECT DISTINCT missing
        FROM unnest(periods) AS period,
             numrange(snowflake_internal.floor_on(scale, lower(period)),
                      snowflake_internal.floor_on(scale, upper(period))) AS ids,
             unnest(multirange(ids) - taken) AS missing,
             snowflake_internal.time_on(scale, lower(missing)) AS starts
        WHERE upper(missing) > snowflake_internal.floor_on(scale, starts)
        ORDER BY missing);
END $$;

-- The periods from the oldest calendar partition, or from the cutoff if that is later, up
-- to the present one. All but the last few are joined into one, so that a pause of any
-- length can be made up for in one call.
CREATE FUNCTION snowflake_internal.past_periods(
    calendar snowflake_internal.calendar, cutoff timestamptz)
RETURNS tstzrange[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH span AS (
        SELECT tstzrange(lower(snowflake_internal.period_at(calendar.every, greatest(oldest, cutoff))),
                         lower(snowflake_internal.period_at(calendar.every, calendar.present))) AS span
        FROM (SELECT min(lower(ids)) AS id
              FROM snowflake_internal.past_partitions(calendar, calendar.present)) AS first,
             snowflake_internal.time_on(calendar.scale, id) AS oldest
        WHERE oldest IS NOT NULL
    ), recent AS (
        SELECT period
        FROM span, snowflake_internal.periods_from(calendar.every, calendar.present, -31) AS period
        WHERE period <@ span
    )
    SELECT ARRAY(TABLE recent
                 UNION ALL
                 SELECT unnest(multirange(span) - (SELECT range_agg(period) FROM recent)) FROM span)
$$;

-- A step for each of these ranges, up to a batch. Rows are never moved out of the DEFAULT
-- partition: a move would fire triggers and cascades, and hide the rows from older snapshots.
CREATE FUNCTION snowflake_internal.creation_steps(
    calendar snowflake_internal.calendar, latest regclass, ranges numrange[], batch bigint)
RETURNS SETOF snowflake_internal.calendar_step
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    scale CONSTANT snowflake_internal.id_scale := calendar.scale;
    rest CONSTANT regclass := snowflake_internal.default_partition(calendar.parent);
    suffixes CONSTANT text[] := ARRAY(SELECT suffix FROM snowflake_internal.partition_models(latest));
    soon CONSTANT timestamptz := (SELECT max(at) + '1 hour' FROM unnest(calendar.moments) AS at);
    given text[] := '{}';
    ids numrange;
    starts timestamptz;
    step snowflake_internal.calendar_step;
BEGIN
    FOREACH ids IN ARRAY ranges LOOP
        starts := snowflake_internal.time_on(scale, lower(ids));
        step := NULL;
        step.is_due := starts < soon;
        step.name := snowflake_internal.free_name(
            calendar.parent, snowflake_internal.period_suffix(calendar.every, starts), suffixes, given);
        IF batch = 0 THEN
            RETURN NEXT snowflake_internal.left_over(step);
            RETURN;
        END IF;
        given := given || step.name;
        step.statements := ARRAY(SELECT snowflake_internal.creation_statements(
            calendar.parent, latest, step.name, ids, scale.is_uuid, calendar.path));
        IF snowflake_internal.holds_ids(
                rest, calendar.col, ids, scale.is_uuid, 'true', calendar.path) THEN
            step.obstacle := format('The DEFAULT partition %s holds rows of that period.', rest);
            step.remedy := 'They can stay there. Or else, in one transaction, take them out, repeat '
                           'this call, and insert them again.';
        ELSE
            batch := batch - 1;
        END IF;
        RETURN NEXT step;
    END LOOP;
END $$;

-- Refuses a latest partition that can't serve as the model of a new one.
CREATE FUNCTION snowflake_internal.check_model(parent regclass, latest regclass) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM snowflake_internal.partition_models(latest)
               JOIN pg_foreign_table ON ftrelid = model WHERE model <> latest) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('cannot make a partition like %s, which has foreign tables', latest),
            HINT = 'Make the tables on the other servers, and the partitions here, yourself.';
    ELSIF snowflake_internal.partitions_per_transaction(parent, latest) = 0 THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('a new partition of %s would take too many locks', parent),
            HINT = 'Raise max_locks_per_transaction.';
    END IF;
END $$;

-- All steps, the most urgent first. The SET clause gives the caller its own time zone back.
CREATE FUNCTION snowflake_internal.calendar_plan(calendar snowflake_internal.calendar)
RETURNS snowflake_internal.calendar_step[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' SET jit = off AS $$
DECLARE
    latest CONSTANT regclass := (
        SELECT rel FROM unnest(calendar.partitions)
        WHERE ids IS NOT NULL AND NOT is_leaving ORDER BY ids DESC LIMIT 1);
    batch CONSTANT bigint :=
        greatest(snowflake_internal.partitions_per_transaction(calendar.parent, latest) / 2, 1);
    cutoff timestamptz;
    coming tstzrange[];
    past tstzrange[];
    ranges numrange[];
BEGIN
    PERFORM set_config('timezone', calendar.time_zone, true);
    IF calendar.keep IS NOT NULL THEN
        cutoff := snowflake_internal.cutoff_at(
            least(calendar.present, snowflake_internal.credible_now()), calendar.keep);
    END IF;
    coming := ARRAY(SELECT snowflake_internal.periods_from(calendar.every, at, calendar.ahead)
                    FROM (SELECT DISTINCT unnest(calendar.moments)) AS moments (at));
    past := snowflake_internal.past_periods(calendar, cutoff);
    ranges := snowflake_internal.missing_ranges(calendar, coming)
              || snowflake_internal.missing_ranges(calendar, past);
    IF cardinality(ranges) > 0 THEN
        PERFORM snowflake_internal.check_model(calendar.parent, latest);
    END IF;
    RETURN ARRAY(SELECT snowflake_internal.creation_steps(calendar, latest, ranges, batch))
           || ARRAY(SELECT snowflake_internal.drop_steps(calendar, cutoff, batch));
END $$;

-- Carrying out the plan for calendar partitions, so that the application neither loses
-- a deadlock nor queues for long.
--
-- The argument is that of adoption_locks.sql: an attempt takes all its locks before any
-- work, waits for them only during its first half of deadlock_timeout, and is rolled back
-- if a table stays busy. The plan is made without locks, so that each can be taken in its
-- final mode. While we upgraded one, a writer that asked for a stronger lock would be
-- aborted at once. Under the locks we only confirm that the plan is still current.

-- They hold up other changes to the table, its writers too, and its readers too.
CREATE TYPE snowflake_internal.lock_mode AS ENUM (
    'SHARE UPDATE EXCLUSIVE', 'SHARE ROW EXCLUSIVE', 'ACCESS EXCLUSIVE');

CREATE TYPE snowflake_internal.table_lock AS (
    rel oid,
    mode snowflake_internal.lock_mode,
    statement text   -- without the mode; null if the user can't lock the table
);

-- The tables that PostgreSQL locks for a step, each with a mode.
--
-- There is one more. A writer that has picked the DEFAULT partition for a row fails if the
-- row's own partition is attached just then. So writers wait while one that is due is made.
CREATE FUNCTION snowflake_internal.step_locks(parent regclass, dropped regclass, is_due boolean)
RETURNS TABLE (rel oid, mode snowflake_internal.lock_mode)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    rest CONSTANT regclass := snowflake_internal.default_partition(parent);
    referring CONSTANT oid[] := ARRAY(SELECT conrelid FROM snowflake_internal.incoming_keys(parent));
    exclusive CONSTANT snowflake_internal.lock_mode := 'ACCESS EXCLUSIVE';
    strong CONSTANT snowflake_internal.lock_mode :=
        CASE WHEN dropped IS NULL THEN 'SHARE ROW EXCLUSIVE' ELSE exclusive END;
BEGIN
    RETURN QUERY
    SELECT parent::oid, CASE WHEN dropped IS NOT NULL OR is_due AND rest IS NOT NULL THEN strong
                             ELSE 'SHARE UPDATE EXCLUSIVE' END
    UNION ALL
    SELECT snowflake_internal.table_tree(root), exclusive FROM unnest(ARRAY[rest, dropped]) AS root
    UNION ALL
    SELECT unnest(referring), strong
    UNION ALL
    -- The tables that the parent refers to are affected by ATTACH and DETACH, but not by DROP.
    SELECT snowflake_internal.table_tree(confrelid), strong FROM pg_constraint
    WHERE conrelid = parent AND contype = 'f' AND (dropped IS NULL OR cardinality(referring) > 0);
END $$;

-- The locks for all these steps, the parent's first.
CREATE FUNCTION snowflake_internal.calendar_locks(
    parent regclass, steps snowflake_internal.calendar_step[])
RETURNS snowflake_internal.table_lock[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT ARRAY(
        SELECT (rel, max(mode), substring(snowflake_internal.lock_statement(rel), '^LOCK .*'))
               ::snowflake_internal.table_lock
        FROM (SELECT DISTINCT dropped, is_due FROM unnest(steps)) AS kinds,
             snowflake_internal.step_locks(parent, dropped, is_due)
        GROUP BY rel ORDER BY rel <> parent, rel)
$$;

-- Whether the partitions, and the locks that the steps need, are still as they were planned.
CREATE FUNCTION snowflake_internal.is_plan_current(
    calendar snowflake_internal.calendar, steps snowflake_internal.calendar_step[],
    locks snowflake_internal.table_lock[])
RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT calendar.partitions
           = snowflake_internal.range_partitions(calendar.parent, (calendar.scale).is_uuid)
       AND locks = snowflake_internal.calendar_locks(calendar.parent, steps)
$$;

-- Takes a step, whose statements may wait until the expiry for the tables that we could
-- not lock. Returns it with an obstacle if PostgreSQL finds one that the plan missed.
CREATE FUNCTION snowflake_internal.take_step(
    calendar snowflake_internal.calendar, step snowflake_internal.calendar_step, expiry timestamptz)
RETURNS snowflake_internal.calendar_step
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    has_default CONSTANT boolean := snowflake_internal.default_partition(calendar.parent) IS NOT NULL;
    statement text;
BEGIN
    FOREACH statement IN ARRAY step.statements LOOP
        PERFORM snowflake_internal.lock_until(statement, expiry, calendar.path);
    END LOOP;
    RETURN step;
EXCEPTION
    WHEN check_violation OR foreign_key_violation OR dependent_objects_still_exist
      OR insufficient_privilege THEN
        -- All that can be in the way of a new partition is a row in the DEFAULT one.
        IF step.dropped IS NULL AND NOT (SQLSTATE = '23514' AND has_default) THEN
            RAISE;
        ELSIF step.dropped IS NOT NULL AND SQLSTATE = '23514' AND (calendar.scale).is_uuid THEN
            RETURN snowflake_internal.kept_for_uuids(step);
        END IF;
        RETURN snowflake_internal.put_off(step, format('PostgreSQL reported: %s.', SQLERRM));
END $$;

-- One attempt, which starts with the table that was busy last. It gives the steps as they
-- turned out. Or else it holds no lock, and gives the table that was in the way, which is
-- null if the plan was out of date. SF001 is the error by which it rolls itself back.
CREATE FUNCTION snowflake_internal.try_calendar_steps(
    calendar snowflake_internal.calendar, steps snowflake_internal.calendar_step[],
    was_busy oid, patience interval,
    OUT taken snowflake_internal.calendar_step[], OUT busy snowflake_internal.table_lock)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    locks CONSTANT snowflake_internal.table_lock[] :=
        snowflake_internal.calendar_locks(calendar.parent, steps);
    unlocked CONSTANT snowflake_internal.table_lock[] :=
        ARRAY(SELECT lock FROM unnest(locks) AS lock WHERE statement IS NULL);
    expiry timestamptz;
    is_working boolean := false;
BEGIN
    PERFORM snowflake_internal.check_no_deadlock(
        format('partitioning %s', calendar.parent),
        ARRAY(SELECT rel FROM unnest(locks) WHERE mode > 'SHARE UPDATE EXCLUSIVE' OR rel = was_busy));
    expiry := clock_timestamp() + patience;
    FOR busy IN
        SELECT rel, mode, statement FROM unnest(locks) WITH ORDINALITY WHERE statement IS NOT NULL
        ORDER BY rel IS DISTINCT FROM was_busy, ordinality
    LOOP
        PERFORM snowflake_internal.lock_until(
            format('%s IN %s MODE %s', busy.statement, busy.mode,
                   CASE WHEN clock_timestamp() >= expiry THEN 'NOWAIT' END), expiry, calendar.path);
    END LOOP;
    IF NOT snowflake_internal.is_plan_current(calendar, steps, locks) THEN
        RAISE SQLSTATE 'SF001';
    END IF;

    -- lock_timeout applies to each wait of a statement, so the remaining tables share the time.
    expiry := clock_timestamp() + (expiry - clock_timestamp()) / greatest(cardinality(unlocked), 1);
    busy := coalesce(unlocked[1], locks[1]);
    is_working := true;
    taken := ARRAY(SELECT snowflake_internal.take_step(calendar, step, expiry)
                   FROM unnest(steps) AS step);
EXCEPTION
    WHEN SQLSTATE 'SF001' THEN
        busy := NULL;
    WHEN lock_not_available THEN
        -- The steps run event triggers, and an error that comes early is one of theirs.
        IF is_working AND clock_timestamp() < expiry THEN
            RAISE;
        END IF;
    WHEN undefined_table THEN
        -- It is ours only if a table was dropped or renamed while we waited.
        IF snowflake_internal.is_plan_current(calendar, steps, locks) THEN
            RAISE;
        END IF;
        busy := NULL;
END $$;

-- Lets the sessions that an attempt held up catch up. Autovacuum yields only to a session
-- that has waited for deadlock_timeout, so we then wait longer than that for the busy
-- table, in a mode that holds up no reader or writer.
CREATE FUNCTION snowflake_internal.stand_back(
    busy snowflake_internal.table_lock, pause interval, deadline timestamptz, path text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    patience CONSTANT interval := 2 * current_setting('deadlock_timeout')::interval;
BEGIN
    PERFORM pg_sleep_until(least(clock_timestamp() + pause, deadline));
    IF busy.statement IS NOT NULL THEN
        PERFORM snowflake_internal.wait_out_vacuum(
            busy.statement, least(clock_timestamp() + patience, deadline), path);
    END IF;
EXCEPTION WHEN lock_not_available OR undefined_table THEN
    RETURN;
END $$;

-- Plans and tries until it succeeds, is cancelled, or has used up the caller's lock_timeout.
-- Each attempt may wait a little longer, up to half a second, and is followed by a pause of
-- four times that. Dropping needs the strongest locks and is never urgent, so it is left to
-- a later call after five attempts, or when the time is up.
CREATE FUNCTION snowflake_internal.carry_out(calendar snowflake_internal.calendar)
RETURNS snowflake_internal.calendar_step[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    deadline timestamptz := clock_timestamp() + nullif(current_setting('lock_timeout')::interval, '0');
    search_start timestamptz;
    unit CONSTANT interval := least(snowflake_internal.deadlock_timeout(), '1 s') / 10;
    patience interval := unit;
    why_no_drops text;
    searches snowflake_internal.uuid_search[] := '{}';
    plan snowflake_internal.calendar_step[];
    steps snowflake_internal.calendar_step[];
    taken snowflake_internal.calendar_step[];
    attempt record;
    busy regclass;
BEGIN
    LOOP
        plan := snowflake_internal.calendar_plan(calendar);
        search_start := clock_timestamp();
        searches := snowflake_internal.search_uuids(calendar, plan, searches, dry_run => false);
        deadline := deadline + (clock_timestamp() - search_start);  -- reading is not waiting
        plan := ARRAY(
            SELECT CASE WHEN dropped IS NOT NULL AND obstacle IS NULL AND why_no_drops IS NOT NULL
                        THEN snowflake_internal.put_off(step, why_no_drops) ELSE step END
            FROM unnest(plan) AS step);
        plan := snowflake_internal.guard_drops(calendar, plan, searches);
        steps := ARRAY(SELECT step FROM unnest(plan) AS step WHERE obstacle IS NULL);
        EXIT WHEN cardinality(steps) = 0;
        attempt := snowflake_internal.try_calendar_steps(
            calendar, steps, busy, least(patience, deadline - clock_timestamp()));
        taken := attempt.taken;
        EXIT WHEN taken IS NOT NULL;

        busy := (attempt.busy).rel;
        IF busy IS NOT NULL THEN
            IF clock_timestamp() >= deadline AND (SELECT count(dropped) FROM unnest(steps)) = 0 THEN
                RAISE lock_not_available USING
                    MESSAGE = format('could not lock the tables to partition %s within lock_timeout',
                                     calendar.parent),
                    DETAIL = format('Another session was using %s.', busy),
                    HINT = 'Try again when its transaction has ended, or raise lock_timeout.';
            ELSIF clock_timestamp() >= deadline OR patience = 5 * unit THEN
                why_no_drops := format('Another session kept using %s.', busy);
            END IF;
            PERFORM snowflake_internal.stand_back(attempt.busy, 4 * patience, deadline, calendar.path);
            patience := least(patience + unit, 5 * unit);
        END IF;
        PERFORM snowflake_internal.range_key(calendar.parent);  -- it may be gone by now
        calendar.partitions :=
            snowflake_internal.range_partitions(calendar.parent, (calendar.scale).is_uuid);
    END LOOP;
    RETURN taken || ARRAY(SELECT step FROM unnest(plan) AS step WHERE obstacle IS NOT NULL);
END $$;

-- Keeping up the calendar partitions of a table that is partitioned by range of an ID.

-- The partition key of a table that the user may give calendar partitions, or an error.
CREATE FUNCTION snowflake_internal.range_key(parent regclass, OUT col name, OUT is_uuid boolean)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    type regtype;
BEGIN
    SELECT attname, atttypid INTO col, type FROM pg_attribute
    WHERE (attrelid, attname) = (parent, snowflake_internal.range_column(parent));
    is_uuid := type = ANY (snowflake_internal.with_domains('{uuid}'));

    IF NOT FOUND THEN
        RAISE wrong_object_type USING
            MESSAGE = format('%s is not partitioned by range of one column', parent),
            HINT = 'Create it with PARTITION BY RANGE (id_column).';
    ELSIF NOT is_uuid AND type <> ALL (snowflake_internal.with_domains('{int8}')) THEN
        RAISE datatype_mismatch USING
            MESSAGE = format('partition key "%s" of %s has type %s', col, parent, type),
            HINT = 'It must be a bigint that holds Snowflake IDs, or a uuid of version 7.';
    ELSIF NOT pg_has_role((SELECT relowner FROM pg_class WHERE oid = parent), 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', parent);
    END IF;
END $$;

-- Whether a column holds gene IDs, in the table or in any of its partitions: it is declared
-- to, is a gene_id_ops key, or refers to a column that is either.
CREATE FUNCTION snowflake_internal.holds_gene_ids(parent regclass, col name) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off AS $$
    WITH genes AS (
        SELECT rel::oid, num FROM snowflake_internal.id_columns() WHERE kind = 'gene'
        UNION ALL
        SELECT rel, num FROM snowflake_internal.gene_partition_keys() WHERE is_id
    )
    SELECT EXISTS (
        SELECT attrelid, attnum FROM pg_attribute
        WHERE attrelid IN (SELECT snowflake_internal.table_tree(parent)) AND attname = col
        INTERSECT (
            TABLE genes
            UNION ALL
            SELECT rel, num FROM snowflake_internal.foreign_key_columns()
            WHERE (target_rel, target_num) IN (TABLE genes)))
$$;

-- Checks the arguments, and gathers what the plan is made from.
CREATE FUNCTION snowflake_internal.calendar_of(
    parent regclass, every interval, ahead integer, keep interval, time_zone text, layout text,
    path text)
RETURNS snowflake_internal.calendar
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key CONSTANT record := snowflake_internal.range_key(parent);
    kind CONSTANT text := CASE
        WHEN key.is_uuid THEN 'uuid'
        WHEN snowflake_internal.holds_gene_ids(parent, key.col) THEN 'gene'
        ELSE 'plain' END;
    clocks CONSTANT record := snowflake_internal.id_clocks(kind);
BEGIN
    every := snowflake_internal.period_length(every);
    IF ahead NOT BETWEEN 0 AND 1000 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('ahead must be from 0 to 1000, not %s', ahead);
    ELSIF key.is_uuid AND layout IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('partition key "%s" of %s is a uuid, which has no layout', key.col, parent);
    END IF;
    PERFORM snowflake_internal.check_keep(keep, every);
    PERFORM snowflake_internal.check_time_zone(time_zone);

    layout := coalesce(layout, CASE kind
        WHEN 'gene' THEN 'gene'
        WHEN 'plain' THEN (snowflake_internal.generator_status()).layout END);
    IF layout IS NULL AND NOT key.is_uuid THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'the server''s value of snowflake_ext.layout is not known',
            HINT = 'Correct the setting, or pass a layout.';
    END IF;
    RETURN (parent, key.col, snowflake_internal.scale_of(layout), every, ahead, keep, time_zone,
            clocks.present, array_remove(ARRAY[clocks.present, clocks.wall, clocks.next_id], NULL),
            snowflake_internal.range_partitions(parent, key.is_uuid), path);
END $$;

-- Refuses a layout that has no IDs at present, and warns of what will end the partitions:
-- the end of the layout, or a partition without one.
CREATE FUNCTION snowflake_internal.check_calendar_end(calendar snowflake_internal.calendar) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    scale CONSTANT snowflake_internal.id_scale := calendar.scale;
    end_ms CONSTANT numeric := scale.epoch_ms + scale.ticks * scale.tick_ms;
    horizon CONSTANT timestamptz := calendar.present + (calendar.ahead + 1) * calendar.every;
    endless CONSTANT regclass := (
        SELECT rel FROM unnest(calendar.partitions)
        WHERE upper_inf(ids) AND ids @> snowflake_internal.floor_on(scale, horizon));
BEGIN
    IF NOT numrange(scale.epoch_ms, end_ms) @> (1000 * extract(epoch FROM calendar.present)) THEN
        RAISE datetime_field_overflow USING
            MESSAGE = format('the layout of %s has no IDs for the present time', calendar.parent),
            HINT = 'Pass the layout that its IDs have. If it is that one, check the clock.';
    ELSIF end_ms < 1000 * extract(epoch FROM horizon) THEN
        RAISE WARNING USING
            MESSAGE = format('the layout of %s expires at %s',
                             calendar.parent, to_timestamp(end_ms / 1000)),
            DETAIL = 'No partition is made for a later time.';
    ELSIF endless IS NOT NULL THEN
        RAISE WARNING USING
            MESSAGE = format('no partition can follow %s, which ends at MAXVALUE', endless),
            HINT = 'Detach it, and attach it again with an upper bound.';
    END IF;
END $$;

CREATE FUNCTION snowflake_internal.keep_calendar(
    parent regclass, every interval, ahead integer, keep interval, time_zone text, layout text,
    dry_run boolean, path text)
RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    calendar snowflake_internal.calendar;
    steps snowflake_internal.calendar_step[];
    step snowflake_internal.calendar_step;
BEGIN
    IF num_nulls(parent, every, ahead, time_zone, dry_run) > 0 THEN
        RAISE null_value_not_allowed USING
            MESSAGE = 'of the arguments of snowflake_partition(), only keep and layout may be null';
    ELSIF NOT dry_run
      AND current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        RAISE invalid_transaction_state USING
            MESSAGE = 'snowflake_partition() must run at isolation level READ COMMITTED',
            DETAIL = 'An older snapshot could miss a partition, or a row that refers to one.';
    END IF;
    calendar := snowflake_internal.calendar_of(parent, every, ahead, keep, time_zone, layout, path);
    PERFORM snowflake_internal.check_calendar_end(calendar);

    IF dry_run THEN
        steps := snowflake_internal.calendar_plan(calendar);
        steps := snowflake_internal.guard_drops(
            calendar, steps, snowflake_internal.search_uuids(calendar, steps, '{}', dry_run));
    ELSE
        steps := snowflake_internal.carry_out(calendar);
    END IF;
    FOREACH step IN ARRAY steps LOOP
        IF step.obstacle IS NULL THEN
            RETURN QUERY SELECT unnest(step.statements);
        ELSE
            RAISE WARNING USING
                MESSAGE = format('partition "%s" of %s is not %s', step.name, parent,
                                 CASE WHEN step.dropped IS NULL THEN 'made' ELSE 'dropped' END),
                DETAIL = step.obstacle, HINT = step.remedy;
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION snowflake_partition(
    parent regclass, every interval, ahead integer DEFAULT 3, keep interval DEFAULT NULL,
    time_zone text DEFAULT 'UTC', layout text DEFAULT NULL, dry_run boolean DEFAULT true)
RETURNS SETOF text
LANGUAGE sql
BEGIN ATOMIC
    SELECT snowflake_internal.keep_calendar(
        parent, every, ahead, keep, time_zone, layout, dry_run,
        pg_catalog.current_setting('search_path'));
END;
COMMENT ON FUNCTION snowflake_partition(regclass, interval, integer, interval, text, text, boolean)
IS 'the statements that make the coming calendar partitions and drop old ones; runs them unless dry_run';

-- Catching the IDs of outside generators that would collide.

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

-- A restore or a subscription may bring a claim that is here already. The one
-- that expires later stands. snowflake_claim() itself fires no trigger.
CREATE FUNCTION snowflake_internal.merge_claim() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE snowflake_internal.claims SET expires_at = greatest(expires_at, NEW.expires_at)
    WHERE scope = NEW.scope AND id = NEW.id;
    RETURN CASE WHEN NOT FOUND THEN NEW END;
END $$;
CREATE TRIGGER merge BEFORE INSERT ON snowflake_internal.claims
FOR EACH ROW EXECUTE FUNCTION snowflake_internal.merge_claim();
ALTER TABLE snowflake_internal.claims ENABLE ALWAYS TRIGGER merge;

-- When a publisher clears its claim away, a later one that was made here stays.
-- The minute allows for the publisher's clock.
CREATE FUNCTION snowflake_internal.keep_claim() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN OLD.expires_at < clock_timestamp() + '1 minute' THEN OLD END;
END $$;
CREATE TRIGGER keep BEFORE DELETE ON snowflake_internal.claims
FOR EACH ROW EXECUTE FUNCTION snowflake_internal.keep_claim();
ALTER TABLE snowflake_internal.claims ENABLE REPLICA TRIGGER keep;

CREATE FUNCTION snowflake_claim(scope text, id bigint, ttl interval DEFAULT '24 hours')
RETURNS boolean
AS 'MODULE_PATHNAME', 'snowflake_claim_wrapper' LANGUAGE c VOLATILE STRICT;
COMMENT ON FUNCTION snowflake_claim(text, bigint, interval)
IS 'true for the first claim of an ID within ttl, false for a collision';

-- What the owner of a database needs in order to restore its dump.
--
-- The marks that count are not among these. The owner can set only their dumped
-- copies, and of two copies the higher holds.
GRANT UPDATE ON SEQUENCE snowflake_internal.dumped_mark, snowflake_internal.dumped_gene_mark
TO pg_database_owner;
GRANT INSERT ON snowflake_internal.counters TO pg_database_owner;
GRANT INSERT, UPDATE ON snowflake_internal.claims TO pg_database_owner;

-- A dump leaves out what an extension's script has granted. An update grants
-- through this what belongs to the database, and has to be dumped with it.
CREATE FUNCTION snowflake_internal.run_outside_script(statement text) RETURNS void
AS 'MODULE_PATHNAME', 'run_outside_script_wrapper' LANGUAGE c VOLATILE STRICT;

-- A dump would repeat the comment, which only the extension's owner may set.
COMMENT ON EXTENSION snowflake_ext IS NULL;
