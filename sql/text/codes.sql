-- IDs as text.

CREATE OR REPLACE FUNCTION snowflake_encode(id bigint, format text DEFAULT 'base32') RETURNS text
AS 'MODULE_PATHNAME', 'snowflake_encode_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_encode(bigint, text) IS 'an ID as fixed-width base32 or base62';

CREATE OR REPLACE FUNCTION snowflake_decode(encoded text, format text DEFAULT 'base32') RETURNS bigint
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
