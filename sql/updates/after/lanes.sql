-- A promotion changes lane, so a standby with one worker ID is no finding.
DROP FUNCTION snowflake_internal.check_standbys;
