-- From an ID or a key to a shard.

CREATE OR REPLACE FUNCTION gene_shard(id bigint, shards integer DEFAULT 4096) RETURNS integer
AS 'MODULE_PATHNAME', 'gene_shard_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION gene_shard(bigint, integer) IS 'the shard of a gene ID';

CREATE OR REPLACE FUNCTION gene_key_shard(key bigint, shards integer DEFAULT 4096) RETURNS integer
AS 'MODULE_PATHNAME', 'gene_key_shard_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION gene_key_shard(bigint, integer) IS 'the shard of a key, and of its gene IDs';

CREATE OR REPLACE FUNCTION gene_route(id bigint, databases integer, tables integer,
    OUT db_index integer, OUT table_index integer)
AS 'MODULE_PATHNAME', 'gene_route_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION gene_route(bigint, integer, integer) IS 'the database and table of a gene ID';

CREATE OR REPLACE FUNCTION gene_key_route(key bigint, databases integer, tables integer,
    OUT db_index integer, OUT table_index integer)
AS 'MODULE_PATHNAME', 'gene_key_route_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION gene_key_route(bigint, integer, integer) IS 'the database and table of a key';

CREATE OR REPLACE FUNCTION gene_matches(id bigint, key bigint) RETURNS boolean
AS 'MODULE_PATHNAME', 'gene_matches_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION gene_matches(bigint, bigint) IS 'whether an ID carries the gene of a key';

CREATE OR REPLACE FUNCTION gene_hash(value text) RETURNS integer
AS 'MODULE_PATHNAME', 'gene_hash_text_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION gene_hash(text) IS 'a gene for a text key';

CREATE OR REPLACE FUNCTION gene_hash(value uuid) RETURNS integer
AS 'MODULE_PATHNAME', 'gene_hash_uuid_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION gene_hash(uuid) IS 'a gene for a UUID key';

CREATE OR REPLACE FUNCTION gene_hash(value bigint) RETURNS integer
AS 'MODULE_PATHNAME', 'gene_hash_bigint_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION gene_hash(bigint) IS 'a gene for an integer key whose low bits are skewed';

CREATE FUNCTION gene_spread(key bigint, subkey bigint, ways integer) RETURNS integer
AS 'MODULE_PATHNAME', 'gene_spread_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION gene_spread(bigint, bigint, integer)
IS 'the one of a hot key''s genes that subkey picks';

CREATE FUNCTION gene_spread_all(key bigint, ways integer) RETURNS integer[]
AS 'MODULE_PATHNAME', 'gene_spread_all_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION gene_spread_all(bigint, integer) IS 'all the genes of a hot key';

CREATE FUNCTION gene_reshard_plan(from_shards integer, to_shards integer)
RETURNS TABLE (gene integer, from_shard integer, to_shard integer)
AS 'MODULE_PATHNAME', 'gene_reshard_plan_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION gene_reshard_plan(integer, integer)
IS 'the genes that move when the number of shards changes';

CREATE FUNCTION jump_shard(key bigint, shards integer) RETURNS integer
AS 'MODULE_PATHNAME', 'jump_shard_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION jump_shard(bigint, integer) IS 'the jump consistent hash of a key';
