-- Building the shards that a resharding puts in the place of the old.

-- The parent of the shards that a move replaces.
CREATE FUNCTION snowflake_internal.shards_parent(m snowflake_internal.move) RETURNS regclass
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE m.kind WHEN 'split' THEN (snowflake_internal.shard_of(m.source)).parent ELSE m.source END;
END $$;

-- For each gene below a modulus, the old shard that has it. A new shard takes its schema, its
-- tablespace and any partitions of its own from the one that has its lowest gene.
CREATE FUNCTION snowflake_internal.forerunners(m snowflake_internal.move, below integer)
RETURNS TABLE (gene integer, shard regclass)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT generate_series(remainder, below - 1, modulus), child
    FROM snowflake_internal.partition_bounds(snowflake_internal.shards_parent(m))
    WHERE m.kind <> 'split' OR child = m.source;
END $$;

-- Creates a shard, or a partition below one, that is divided as its model is. A partition's name ends as
-- its model's does, if that is named after the table above and leaves room for our prefix.
CREATE FUNCTION snowflake_internal.create_shard(
    m snowflake_internal.move, model regclass, name text, parent regclass, bound text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shard CONSTANT text := snowflake_internal.move_object(m, name);
BEGIN
    PERFORM snowflake_internal.run_command(snowflake_internal.table_command(model, shard, '{}', model), m.path);
    PERFORM snowflake_internal.create_shard(m, child, name || CASE
                WHEN starts_with(own.relname, above.relname || '_') AND octet_length(name || suffix) <= 36 THEN suffix
                ELSE '_part' || row_number() OVER (ORDER BY child) END, shard::regclass, definition)
    FROM snowflake_internal.partition_bounds(model)
    JOIN pg_class AS own ON own.oid = child JOIN pg_class AS above ON above.oid = model,
         substr(own.relname, length(above.relname) + 1) AS suffix
    ORDER BY child;
    PERFORM snowflake_internal.as_owner(m, format('ALTER TABLE %s ATTACH PARTITION %s %s', parent, shard, bound));
END $$;

-- Creates a table that holds the new shards until the switch, and those shards of a modulus that
-- the source's rows belong in.
CREATE FUNCTION snowflake_internal.create_shards(m snowflake_internal.move, modulus integer) RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    holder CONSTANT text := snowflake_internal.move_object(m, '_new');
BEGIN
    PERFORM snowflake_internal.run_command(
        snowflake_internal.table_command(m.source, holder, '{}', snowflake_internal.shards_parent(m)), m.path);
    PERFORM snowflake_internal.create_shard(
        m, shard, '_new_' || gene, holder::regclass, format('FOR VALUES WITH (MODULUS %s, REMAINDER %s)', modulus, gene))
    FROM snowflake_internal.forerunners(m, modulus) ORDER BY gene;
    RETURN holder;
END $$;

-- The schema that each new shard, and each table below it, is to be in.
CREATE FUNCTION snowflake_internal.shard_homes(m snowflake_internal.move) RETURNS TABLE (rel oid, home oid)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    divided CONSTANT oid[] := snowflake_internal.divided_shards(m);
    shards CONSTANT snowflake_internal.partition_bound[] := ARRAY(
        SELECT b FROM snowflake_internal.partition_bounds(m.target) AS b);
BEGIN
    RETURN QUERY
    SELECT pair.*
    FROM unnest(shards) JOIN snowflake_internal.forerunners(m, shards[1].modulus) ON gene = remainder, LATERAL (
        SELECT min(oid) FILTER (WHERE root = child), min(relnamespace) FILTER (WHERE root = shard)
        FROM unnest(ARRAY[child, shard]) AS root, snowflake_internal.members(root)
        GROUP BY snowflake_internal.branch_of(oid, divided)) AS pair;
END $$;

-- Gives each new shard the constraint that it will have under the real parent as a CHECK, so that ATTACH
-- PARTITION need not read it. The CHECK names the parents, because their OIDs would not survive a dump.
-- That may lock them, so it is done once we have our locks.
CREATE FUNCTION snowflake_internal.bound_shards(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    test CONSTANT text := 'satisfies_hash_partition(%L::regclass::oid, %s, %s,';
    model CONSTANT regclass := shard FROM snowflake_internal.forerunners(m, 4096) LIMIT 1;
    old CONSTANT record := snowflake_internal.shard_of(model);
    bound text := snowflake_internal.run_as(m.owner, format('SELECT pg_get_partition_constraintdef(%s)', model::oid));
    ancestor oid;
BEGIN
    FOREACH ancestor IN ARRAY snowflake_internal.lineage(model) LOOP
        bound := replace(bound, format('(%L::oid,', ancestor), format('(%L::regclass::oid,', ancestor::regclass));
    END LOOP;
    PERFORM snowflake_internal.as_owner(m, format(
        'ALTER TABLE %s ADD CONSTRAINT snowflake_move CHECK (%s)', child, replace(
        bound, format(test, old.parent, old.modulus, old.remainder), format(test, old.parent, modulus, remainder))))
    FROM snowflake_internal.partition_bounds(m.target);
END $$;
