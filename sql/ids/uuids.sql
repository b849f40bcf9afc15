-- Time-ordered UUIDs.

CREATE OR REPLACE FUNCTION comb_uuid() RETURNS uuid
AS 'MODULE_PATHNAME', 'comb_uuid_wrapper' LANGUAGE c VOLATILE PARALLEL SAFE;
COMMENT ON FUNCTION comb_uuid() IS 'a new version 7 UUID, above every earlier one';

CREATE OR REPLACE FUNCTION comb_uuid(at timestamptz) RETURNS uuid
AS 'MODULE_PATHNAME', 'comb_uuid_at_wrapper' LANGUAGE c VOLATILE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION comb_uuid(timestamptz) IS 'a new version 7 UUID for a given time';

CREATE OR REPLACE FUNCTION comb_floor(at timestamptz) RETURNS uuid
AS 'MODULE_PATHNAME', 'comb_floor_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION comb_floor(timestamptz) IS 'the smallest version 7 UUID of a millisecond';

CREATE OR REPLACE FUNCTION comb_time(uuid uuid) RETURNS timestamptz
AS 'MODULE_PATHNAME', 'comb_time_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION comb_time(uuid) IS 'the time in a version 1, 6 or 7 UUID';

CREATE FUNCTION comb_time(uuid uuid, style text) RETURNS timestamptz
AS 'MODULE_PATHNAME', 'comb_time_as_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION comb_time(uuid, text)
IS 'the time in a .NET COMB of style postgresql, sqlserver or legacy';
