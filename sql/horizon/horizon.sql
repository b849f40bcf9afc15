-- How far a reader by cursor can go, and who holds it back.

-- Has the library loaded while a poll is planned. See src/horizon/poll.rs.
CREATE FUNCTION snowflake_internal.horizon_support(internal) RETURNS internal
AS 'MODULE_PATHNAME', 'horizon_support_wrapper' LANGUAGE c STRICT;

-- STABLE, so that they can bound an index scan. PARALLEL RESTRICTED, because only the
-- leader remembers the one value that a snapshot has.
CREATE FUNCTION snowflake_horizon() RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_horizon_wrapper' LANGUAGE c STABLE PARALLEL RESTRICTED
SUPPORT snowflake_internal.horizon_support;
COMMENT ON FUNCTION snowflake_horizon()
IS 'the ID below which this statement sees every row that there will ever be';

CREATE FUNCTION gene_horizon() RETURNS bigint
AS 'MODULE_PATHNAME', 'gene_horizon_wrapper' LANGUAGE c STABLE PARALLEL RESTRICTED
SUPPORT snowflake_internal.horizon_support;
COMMENT ON FUNCTION gene_horizon()
IS 'the gene ID below which this statement sees every row that there will ever be';

-- A holder has a pid or, once it is prepared, an xid. One that was prepared before the
-- server started has no time.
CREATE FUNCTION snowflake_internal.holders()
RETURNS TABLE (pid integer, xid xid, kind text, first_id bigint, since timestamptz)
AS 'MODULE_PATHNAME', 'holders_wrapper' LANGUAGE c VOLATILE PARALLEL RESTRICTED ROWS 10;

-- For our own functions, which don't know the schema that the extension is in.
CREATE VIEW snowflake_internal.in_flight AS
SELECT pid, gid, kind, first_id, coalesce(since, prepared) AS since
FROM snowflake_internal.holders() LEFT JOIN pg_catalog.pg_prepared_xacts ON transaction = xid
WHERE pid IS NOT NULL OR gid IS NOT NULL;

CREATE VIEW snowflake_in_flight AS
SELECT pid, gid, kind, first_id, since FROM snowflake_internal.in_flight;
GRANT SELECT ON snowflake_internal.in_flight, snowflake_in_flight TO PUBLIC;
COMMENT ON VIEW snowflake_in_flight
IS 'the unfinished transactions of this database that have made IDs, and so hold a horizon back';
