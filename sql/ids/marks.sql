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

-- The owner of a database needs this in order to restore its dump. It can set only the dumped
-- copies of the marks, and of two copies the higher holds.
GRANT UPDATE ON SEQUENCE snowflake_internal.dumped_mark, snowflake_internal.dumped_gene_mark
TO pg_database_owner;
