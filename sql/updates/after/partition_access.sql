-- Closing the partitions that exist would lock them, so that is left to their owners.
DO $$
DECLARE
    finding record;
BEGIN
    FOR finding IN SELECT * FROM snowflake_internal.find_access_faults() LOOP
        RAISE WARNING '%: %', finding.object, finding.problem USING HINT = finding.hint;
    END LOOP;
END $$;
