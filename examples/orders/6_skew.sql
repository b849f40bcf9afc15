-- Orders are even. The hot merchant shows in the four shards that share it.

SELECT * FROM gene_skew('orders');
SELECT * FROM gene_skew('merchant_orders', threshold => 1.25);
SELECT * FROM gene_hotspots('merchant_orders', top => 5);
