-- Taking IDs apart and putting them together. Without a layout these read the
-- setting, and are STABLE; with one they are IMMUTABLE.

CREATE OR REPLACE FUNCTION snowflake_parse(id bigint,
    OUT created_at timestamptz, OUT worker_id integer, OUT datacenter_id integer,
    OUT machine_id integer, OUT gene integer, OUT sequence integer)
AS 'MODULE_PATHNAME', 'snowflake_parse_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE
SUPPORT snowflake_internal.time_support;
COMMENT ON FUNCTION snowflake_parse(bigint) IS 'the fields of an ID';

CREATE OR REPLACE FUNCTION snowflake_parse(id bigint, layout text,
    OUT created_at timestamptz, OUT worker_id integer, OUT datacenter_id integer,
    OUT machine_id integer, OUT gene integer, OUT sequence integer)
AS 'MODULE_PATHNAME', 'snowflake_parse_as_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
SUPPORT snowflake_internal.time_support;
COMMENT ON FUNCTION snowflake_parse(bigint, text) IS 'the fields of an ID under a given layout';

CREATE OR REPLACE FUNCTION snowflake_time(id bigint) RETURNS timestamptz
AS 'MODULE_PATHNAME', 'snowflake_time_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE
SUPPORT snowflake_internal.time_support;
COMMENT ON FUNCTION snowflake_time(bigint) IS 'the time in an ID';

CREATE OR REPLACE FUNCTION snowflake_time(id bigint, layout text) RETURNS timestamptz
AS 'MODULE_PATHNAME', 'snowflake_time_as_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
SUPPORT snowflake_internal.time_support;
COMMENT ON FUNCTION snowflake_time(bigint, text) IS 'the time in an ID under a given layout';

CREATE OR REPLACE FUNCTION snowflake_floor(at timestamptz) RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_floor_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE
SUPPORT snowflake_internal.time_support;
COMMENT ON FUNCTION snowflake_floor(timestamptz) IS 'the smallest ID of a moment';

CREATE OR REPLACE FUNCTION snowflake_floor(at timestamptz, layout text) RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_floor_as_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
SUPPORT snowflake_internal.time_support;
COMMENT ON FUNCTION snowflake_floor(timestamptz, text)
IS 'the smallest ID of a moment under a given layout';

CREATE OR REPLACE FUNCTION snowflake_make(at timestamptz, worker_id bigint, sequence bigint) RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_make_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_make(timestamptz, bigint, bigint) IS 'the ID that has these fields';

CREATE OR REPLACE FUNCTION snowflake_make(at timestamptz, worker_id bigint, sequence bigint, layout text)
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
