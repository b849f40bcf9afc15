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
