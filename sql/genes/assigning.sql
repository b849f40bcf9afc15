-- Giving a new row the gene ID for its key. See src/genes/default.rs.

CREATE FUNCTION snowflake_internal.default_support(internal) RETURNS internal
AS 'MODULE_PATHNAME', 'default_support_wrapper' LANGUAGE c STRICT;

CREATE FUNCTION gene_default() RETURNS bigint
AS 'MODULE_PATHNAME', 'gene_default_wrapper' LANGUAGE c VOLATILE PARALLEL RESTRICTED
SUPPORT snowflake_internal.default_support;
COMMENT ON FUNCTION gene_default()
IS 'as a DEFAULT, a new ID that carries the gene of the key in the column''s CHECK';

-- Only raises an error. Plans call it, so it must not depend on default privileges.
CREATE FUNCTION snowflake_internal.null_key(rel oid, num integer) RETURNS bigint
AS 'MODULE_PATHNAME', 'null_key_wrapper' LANGUAGE c VOLATILE STRICT PARALLEL SAFE;
GRANT EXECUTE ON FUNCTION snowflake_internal.null_key(oid, integer) TO PUBLIC;

CREATE OR REPLACE FUNCTION gene_assign() RETURNS trigger
AS 'MODULE_PATHNAME', 'gene_assign_wrapper' LANGUAGE c;
COMMENT ON FUNCTION gene_assign()
IS 'trigger that fills a null ID from gene_next(), by the CHECK or by arguments (id_column, key_column)';

CREATE FUNCTION gene_make(at timestamptz, key bigint, worker_id integer, sequence integer) RETURNS bigint
AS 'MODULE_PATHNAME', 'gene_make_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION gene_make IS 'the gene ID that has these fields';
