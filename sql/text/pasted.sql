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
