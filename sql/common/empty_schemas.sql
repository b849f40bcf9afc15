-- A dump of the schema in another form, such as the schema.rb of Rails, may create
-- our schemas before the extension. An empty one that a superuser owns makes way.
-- The counters that snowflake_eject() left are taken back if their schema is still the
-- database owner's. Anyone else's schema could have been prepared as a trap.
DO $$
DECLARE
    path CONSTANT pg_catalog.text := pg_catalog.current_setting('search_path');
    existing record;
BEGIN
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    FOR existing IN
        SELECT nspname, rolsuper,
               nspname = 'snowflake_counter' AND (rolsuper OR rolname = 'pg_database_owner' OR owner.oid = datdba)
               AND (SELECT bool_and(relkind IS NOT DISTINCT FROM 'S')
                    FROM pg_depend LEFT JOIN pg_class ON (classid, objid) = (pg_class.tableoid, pg_class.oid)
                    WHERE (refclassid, refobjid, deptype) = (schema.tableoid, schema.oid, 'n')) IS NOT FALSE AS has_only_counters
        FROM pg_namespace AS schema JOIN pg_roles AS owner ON owner.oid = nspowner
        JOIN pg_database ON datname = current_database()
        WHERE nspname IN ('snowflake_internal', 'snowflake_counter')
          AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (schema.tableoid, schema.oid, 'e'))
    LOOP
        BEGIN
            IF existing.has_only_counters THEN
                ALTER EXTENSION snowflake_ext ADD SCHEMA snowflake_counter;
                CONTINUE;
            ELSIF existing.rolsuper THEN
                EXECUTE format('DROP SCHEMA %I', existing.nspname);
                CONTINUE;
            END IF;
        EXCEPTION WHEN dependent_objects_still_exist THEN
            NULL;
        END;
        RAISE duplicate_schema USING
            MESSAGE = format('schema "%s" already exists', existing.nspname),
            DETAIL = 'snowflake_ext takes it over only if it is empty and a superuser owns it, '
                     'or if it has only counters and the owner of the database owns it.',
            HINT = 'Drop or rename the schema, or change its owner.';
    END LOOP;
    PERFORM set_config('search_path', path, true);
END $$;
