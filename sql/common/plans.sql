-- What the plans of routed queries call. So these must not depend on default privileges.

-- The second argument is a function, and the rest are its arguments. The result has the type of
-- the first, and is NULL if the call fails. See src/pg/planner/early.rs.
CREATE FUNCTION snowflake_internal.attempt(result anyelement, VARIADIC call "any") RETURNS anyelement
AS 'MODULE_PATHNAME', 'attempt_wrapper' LANGUAGE c STABLE PARALLEL SAFE;
GRANT EXECUTE ON FUNCTION snowflake_internal.attempt TO PUBLIC;

-- The partition whose row a cursor is on. See src/pg/planner/cursor.rs.
CREATE FUNCTION snowflake_internal.cursor_table(cursor text, target oid) RETURNS oid
AS 'MODULE_PATHNAME', 'cursor_table_wrapper' LANGUAGE c STABLE STRICT;
GRANT EXECUTE ON FUNCTION snowflake_internal.cursor_table TO PUBLIC;
