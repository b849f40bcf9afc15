-- Earlier versions named the library by a path in $libdir, where pg_upgrade then insists on finding
-- it. Without the path it is found through dynamic_library_path, and so in an extension image too.
DO $$
DECLARE
    definition text;
BEGIN
    FOR definition IN
        SELECT pg_catalog.pg_get_functiondef(objid)
        FROM pg_catalog.pg_extension AS extension
        JOIN pg_catalog.pg_depend
            ON (refclassid, refobjid, deptype) = (extension.tableoid, extension.oid, 'e')
        JOIN pg_catalog.pg_proc AS member ON (classid, objid) = (member.tableoid, member.oid)
        WHERE extname = 'snowflake_ext' AND probin = '$libdir/snowflake_ext'
    LOOP
        EXECUTE pg_catalog.replace(definition, '''$libdir/snowflake_ext''', '''MODULE_PATHNAME''');
    END LOOP;
END $$;
