-- What goes into a dump.

-- A dump leaves out what an extension's script has granted. An update grants
-- through this what belongs to the database, and has to be dumped with it.
CREATE FUNCTION snowflake_internal.run_outside_script(statement text) RETURNS void
AS 'MODULE_PATHNAME', 'run_outside_script_wrapper' LANGUAGE c VOLATILE STRICT;

-- A dump would repeat the comment, which only the extension's owner may set.
COMMENT ON EXTENSION snowflake_ext IS NULL;
