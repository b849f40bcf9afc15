-- Creating a counter and making a claim now take CREATE on the schema snowflake_counter.

-- A dump has only the privileges that differ from those which the last GRANT in a script left.
-- So the schema gets those of a new installation here, and then its own back outside the script.
CREATE FUNCTION snowflake_internal.keep_counter_grants() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    acl CONSTANT aclitem[] := nspacl FROM pg_namespace WHERE nspname = 'snowflake_counter';
BEGIN
    EXECUTE (SELECT format(
                 'REVOKE ALL ON SCHEMA snowflake_counter FROM %s CASCADE',
                 string_agg(DISTINCT snowflake_internal.role_name(grantee), ', '))
             FROM aclexplode(acl || 'pg_database_owner=U/pg_database_owner'::aclitem));
    GRANT ALL ON SCHEMA snowflake_counter TO pg_database_owner;
    GRANT USAGE ON SCHEMA snowflake_counter TO PUBLIC;

    PERFORM snowflake_internal.run_outside_script('REVOKE ALL ON SCHEMA snowflake_counter FROM PUBLIC');
    PERFORM snowflake_internal.run_outside_script(format(
        'GRANT %s ON SCHEMA snowflake_counter TO %s %s', privilege_type,
        snowflake_internal.role_name(grantee), CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END))
    FROM aclexplode(acl);
END $$;
SELECT snowflake_internal.keep_counter_grants();
DROP FUNCTION snowflake_internal.keep_counter_grants();

CREATE FUNCTION snowflake_internal.admit_counter_owners() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owners CONSTANT text := string_agg(oid::regrole::text, ', ' ORDER BY rolname)
        FROM pg_roles
        WHERE oid IN (SELECT owner FROM snowflake_internal.live_counters)
          AND NOT has_schema_privilege(oid, 'snowflake_counter', 'CREATE');
    callers text;
BEGIN
    IF owners IS NOT NULL THEN
        PERFORM snowflake_internal.run_outside_script('GRANT CREATE ON SCHEMA snowflake_counter TO ' || owners);
        RAISE WARNING 'these roles own counters, and now have CREATE on the schema snowflake_counter: %', owners
        USING DETAIL = 'With it they can go on creating counters and making claims.',
              HINT = 'Revoke it from any that should not.';
    END IF;

    IF EXISTS (SELECT FROM snowflake_internal.claims)
       AND NOT has_schema_privilege('public', 'snowflake_counter', 'CREATE') THEN
        RAISE WARNING 'snowflake_claim() now takes CREATE on the schema snowflake_counter'
        USING DETAIL = 'This database has claims, and nothing records which roles made them.',
              HINT = 'GRANT CREATE ON SCHEMA snowflake_counter to each role that makes claims.';
    END IF;

    SELECT string_agg(oid::regrole::text, ', ' ORDER BY rolname) INTO callers
    FROM pg_roles
    WHERE oid IN (SELECT grantee FROM pg_proc, aclexplode(proacl)
                  WHERE pronamespace = snowflake_internal.home()
                    AND proname IN ('counter_create', 'snowflake_claim'))
      AND NOT has_schema_privilege(oid, 'snowflake_counter', 'CREATE');
    IF callers IS NOT NULL THEN
        RAISE WARNING 'these roles were granted counter_create() or snowflake_claim(), '
                      'and lack CREATE on the schema snowflake_counter: %', callers
        USING HINT = 'GRANT CREATE ON SCHEMA snowflake_counter to those that call them.';
    END IF;
END $$;
SELECT snowflake_internal.admit_counter_owners();
DROP FUNCTION snowflake_internal.admit_counter_owners();
