-- The tables of a move that is under way are put out of reach now, and lose the triggers that others
-- may have put on them. The next call does the rest.
SELECT snowflake_internal.run_outside_script($script$SET LOCAL search_path = pg_catalog, pg_temp; DO $$
DECLARE
    rel regclass;
    trigger name;
BEGIN
    FOR rel IN SELECT snowflake_internal.table_tree(target) FROM snowflake_internal.guarded_moves()
               UNION SELECT oid FROM snowflake_internal.guarded_moves()
                   JOIN pg_class ON (relname, relnamespace) = (name::name, schema)
    LOOP
        EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', rel);
        FOR trigger IN SELECT tgname FROM pg_trigger WHERE tgrelid = rel AND NOT tgisinternal AND tgparentid = 0 LOOP
            EXECUTE format('DROP TRIGGER %I ON %s', trigger, rel);
        END LOOP;
    END LOOP;
    PERFORM snowflake_internal.revoke_on_moves();
END $$ $script$);
