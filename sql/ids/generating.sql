-- New IDs. They are PARALLEL RESTRICTED because snowflake_last() is session state.

CREATE OR REPLACE FUNCTION snowflake_next() RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_next_wrapper' LANGUAGE c VOLATILE PARALLEL RESTRICTED;
COMMENT ON FUNCTION snowflake_next() IS 'a new ID, above every earlier one';

CREATE OR REPLACE FUNCTION snowflake_next_many(n integer) RETURNS SETOF bigint
AS 'MODULE_PATHNAME', 'snowflake_next_many_wrapper' LANGUAGE c VOLATILE STRICT PARALLEL RESTRICTED;
COMMENT ON FUNCTION snowflake_next_many(integer) IS 'n new IDs, in increasing order';

CREATE FUNCTION snowflake_last() RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_last_wrapper' LANGUAGE c VOLATILE PARALLEL RESTRICTED;
COMMENT ON FUNCTION snowflake_last() IS 'the last ID that this session generated';

CREATE OR REPLACE FUNCTION gene_next(key bigint) RETURNS bigint
AS 'MODULE_PATHNAME', 'gene_next_wrapper' LANGUAGE c VOLATILE STRICT PARALLEL RESTRICTED;
COMMENT ON FUNCTION gene_next(bigint) IS 'a new ID that carries the gene of key';
