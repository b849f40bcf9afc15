SELECT key, gene_key_shard(key) AS gene, gene_key_shard(key, 10) AS shard,
       gene_shard(id) = (id >> 10) & 4095 AND gene_shard(id, 10) = gene_key_shard(key, 10) AS agrees,
       gene_matches(id, key) AS own, gene_matches(id, key # 1) AS other,
       gene_route(id, 8, 16), gene_key_route(key, 8, 16)
FROM unnest('{0,7,4103,1001,-1,-9223372036854775808,9223372036854775807}'::bigint[]) AS key,
     gene_next(key) AS id;
SELECT gene_matches(-1, -1);

-- The CRC-32 of "123456789" is cbf43926.
SELECT gene_hash('123456789') AS text, gene_hash(123456789) AS number, x'926'::integer AS expected,
       gene_hash('017F22E2-79B0-7CC3-98C4-DC0C0C07398F'::uuid)
       = gene_hash('017f22e2-79b0-7cc3-98c4-dc0c0c07398f') AS uuid_as_text;

SELECT key, gene_spread_all(key, 4), gene_spread(key, 123456789, 4), gene_spread(key, 5, 1) AS one_way
FROM unnest('{7,-2,9223372036854775807}'::bigint[]) AS key;

SELECT from_shard, to_shard, count(*), min(gene) FROM gene_reshard_plan(2, 4) GROUP BY 1, 2 ORDER BY 1;
SELECT count(*) FROM gene_reshard_plan(5, 5);

-- Published values: Guava, and Couchbase SDK RFC 26, where this key is exactly on a point.
SELECT array_agg(jump_shard(key, 100)) FROM generate_series(0, 4) AS key;
SELECT ketama_node('192.168.1.101:11210-0', array_agg('192.168.1.' || n || ':11210'))
FROM generate_series(101, 104) AS n;

SELECT gene_shard(-1);
SELECT gene_shard(1, 0);
SELECT gene_key_shard(1, 4097);
SELECT gene_route(1, 64, 65);
SELECT gene_key_route(1, 0, 1);
SELECT gene_spread(1, 1, 0);
SELECT gene_spread_all(1, 4097);
SELECT gene_reshard_plan(2, 0);
SELECT jump_shard(1, 0);
SELECT ketama_node('k', '{}');
SELECT ketama_node('k', '{a,NULL}');
SELECT ketama_node('k', '{a,b,a}');
SELECT ketama_node('k', '{{a},{b}}');
SELECT ketama_node('k', array_fill('a'::text, '{4097}'));
SELECT ketama_node('k', '{a,b}', '{1}');
SELECT ketama_node('k', '{a,b}', '{1,NULL}');
SELECT ketama_node('k', '{a,b}', '{1,0}');
