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

-- A volatile value that two columns of a new row need. The second argument of kept() gives only its
-- type. See src/pg/planner/insert/kept.rs.
CREATE FUNCTION snowflake_internal.keep(slot integer, value anyelement) RETURNS anyelement
AS 'MODULE_PATHNAME', 'keep_wrapper' LANGUAGE c VOLATILE PARALLEL RESTRICTED;
CREATE FUNCTION snowflake_internal.kept(slot integer, result anyelement) RETURNS anyelement
AS 'MODULE_PATHNAME', 'kept_wrapper' LANGUAGE c VOLATILE PARALLEL RESTRICTED;
GRANT EXECUTE ON FUNCTION snowflake_internal.keep, snowflake_internal.kept TO PUBLIC;

-- The order of the rows that an INSERT on Citus returns. See src/pg/planner/returning.rs.
CREATE FUNCTION snowflake_internal.note_row(plan bigint, is_first boolean, value bigint) RETURNS bigint
AS 'MODULE_PATHNAME', 'note_row_wrapper' LANGUAGE c VOLATILE STRICT PARALLEL RESTRICTED;
CREATE FUNCTION snowflake_internal.noted_position(plan bigint, value bigint) RETURNS bigint
AS 'MODULE_PATHNAME', 'noted_position_wrapper' LANGUAGE c VOLATILE STRICT PARALLEL RESTRICTED;
GRANT EXECUTE ON FUNCTION snowflake_internal.note_row, snowflake_internal.noted_position TO PUBLIC;
