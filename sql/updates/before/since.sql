-- snowflake_partition() gains a last argument. Dropping it would lose its privileges, and fail if
-- a user's view or function calls it. So it gets the argument here, and the default when it is replaced.
-- Keeps FUNCTION snowflake_partition(regclass, interval, integer, interval, text, text, boolean)
UPDATE pg_catalog.pg_proc
SET pronargs = 8, pronargdefaults = 0, proargdefaults = NULL,
    proargnames = pg_catalog.array_append(proargnames, 'since'),
    proargtypes = pg_catalog.concat_ws(' ', proargtypes, 'timestamptz'::regtype::oid)::oidvector
WHERE oid OPERATOR(pg_catalog.=)
      'snowflake_partition(regclass, interval, integer, interval, text, text, boolean)'::regprocedure::oid;
