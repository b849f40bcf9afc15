-- A dump of the schema in another form, such as the schema.rb of Rails, may create
-- our schemas before the extension. An empty one that a superuser owns makes way.
-- Anyone else's could have been prepared as a trap.
DO $$
DECLARE
    existing record;
BEGIN
    FOR existing IN
        SELECT nspname, rolsuper
        FROM pg_catalog.pg_namespace JOIN pg_catalog.pg_roles AS owner
          ON owner.oid OPERATOR(pg_catalog.=) nspowner
        WHERE nspname OPERATOR(pg_catalog.=) ANY ('{snowflake_internal,snowflake_counter}')
    LOOP
        BEGIN
            IF existing.rolsuper THEN
                EXECUTE pg_catalog.format('DROP SCHEMA %I', existing.nspname);
                CONTINUE;
            END IF;
        EXCEPTION WHEN dependent_objects_still_exist THEN
            NULL;
        END;
        RAISE duplicate_schema USING
            MESSAGE = pg_catalog.format('schema "%s" already exists', existing.nspname),
            DETAIL = 'snowflake_ext takes it over only if it is empty and a superuser owns it.',
            HINT = 'Drop or rename the schema.';
    END LOOP;
END $$;
