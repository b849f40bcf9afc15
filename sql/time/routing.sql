-- Planning the time of an ID as the ID itself. See src/time/.

CREATE FUNCTION snowflake_internal.time_support(internal) RETURNS internal
AS 'MODULE_PATHNAME', 'time_support_wrapper' LANGUAGE c STRICT;

-- The ends of the range of IDs, of one sign, whose time passes a test such as '>=' against a
-- value. They are NULL if no ID does. Under 'open >=', all pass against NULL. An empty layout stands
-- for the setting. Plans call them, so they must not depend on default privileges.
CREATE FUNCTION snowflake_internal.lowest_id(test text, value anyelement, layout text, negative boolean)
RETURNS bigint AS 'MODULE_PATHNAME', 'lowest_id_wrapper' LANGUAGE c STABLE PARALLEL SAFE;
GRANT EXECUTE ON FUNCTION snowflake_internal.lowest_id TO PUBLIC;

CREATE FUNCTION snowflake_internal.highest_id(test text, value anyelement, layout text, negative boolean)
RETURNS bigint AS 'MODULE_PATHNAME', 'highest_id_wrapper' LANGUAGE c STABLE PARALLEL SAFE;
GRANT EXECUTE ON FUNCTION snowflake_internal.highest_id TO PUBLIC;
