-- Twice as many shards, while the shop runs. No ID changes, and half of the genes stay where they are.

SELECT from_shard, to_shard, count(*) AS genes FROM gene_reshard_plan(8, 16) GROUP BY 1, 2 ORDER BY 1;

-- Partitionwise joins need the same shards in each table.
CALL gene_reshard('orders', 16);
CALL gene_reshard('items', 16);
CALL gene_reshard('payments', 16);

SELECT tableoid::regclass AS shard, * FROM items;
SELECT * FROM gene_skew('orders');
