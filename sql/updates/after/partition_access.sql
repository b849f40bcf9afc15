-- Closing the partitions that exist would lock them, so that is left to their owners.
DO $$
DECLARE
    finding record;
BEGIN
    FOR finding IN SELECT * FROM snowflake_internal.check_partition_access() LOOP
        RAISE WARNING '%: %', finding.object, finding.problem USING HINT = finding.hint;
    END LOOP;
END $$;
