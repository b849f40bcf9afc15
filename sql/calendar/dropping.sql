-- The statements that drop one calendar partition, and the foreign keys that may stand in the way.

-- The foreign keys that refer to a table, without their copies in the partitions of the
-- tables that have them.
CREATE FUNCTION snowflake_internal.incoming_keys(parent regclass) RETURNS SETOF pg_catalog.pg_constraint
LANGUAGE sql STABLE ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
    WITH keys AS (SELECT * FROM pg_constraint WHERE confrelid = parent AND contype = 'f')
    SELECT * FROM keys WHERE conparentid NOT IN (SELECT oid FROM keys)
$$;

-- Why the foreign keys to the parent forbid dropping a partition, or null. DETACH looks
-- too, but under its locks, and it overlooks rows that a policy hides. Rows of the partition
-- itself don't count, since they go with it.
CREATE FUNCTION snowflake_internal.reference_obstacle(
    parent regclass, child snowflake_internal.range_partition, path text)
RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH keys AS (
        SELECT conrelid::regclass AS rel, is_uuid,
               min(own.attname) FILTER (WHERE target.attname = col) AS col,
               string_agg(format('%I IS NOT NULL', own.attname), ' AND ') AS is_complete
        FROM snowflake_internal.range_key(parent), snowflake_internal.incoming_keys(parent) AS key
        CROSS JOIN unnest(conkey, confkey) AS pair (own_num, target_num)
        JOIN pg_attribute AS own ON (own.attrelid, own.attnum) = (conrelid, own_num)
        JOIN pg_attribute AS target ON (target.attrelid, target.attnum) = (confrelid, target_num)
        GROUP BY key.oid, conrelid, is_uuid
    )
    SELECT format(CASE WHEN is_used THEN 'Rows of %s refer to it.'
                       ELSE 'Rows of %s may refer to it, and this role can''t read them all.' END, rel)
    FROM keys,
         format('%s AND tableoid OPERATOR(pg_catalog.<>) ALL (%L::pg_catalog.oid[])', is_complete,
                ARRAY(SELECT snowflake_internal.table_tree(child.rel)::oid)) AS condition,
         snowflake_internal.holds_ids(rel, col, child.ids, is_uuid, condition, path) AS is_used
    WHERE is_used IS NOT FALSE LIMIT 1
$$;

-- The copies that lead to a partition, of the keys by which its parent's rows refer to each other.
CREATE FUNCTION snowflake_internal.own_key_copies(parent regclass, child regclass) RETURNS SETOF oid
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT oid FROM pg_constraint
    WHERE confrelid = child AND conparentid <> 0 AND conrelid IN (SELECT snowflake_internal.table_tree(parent))
$$;

-- See src/pg/commands/foreign_key.rs.
CREATE FUNCTION snowflake_internal.drop_key_copy(copy oid) RETURNS void
AS 'MODULE_PATHNAME', 'drop_key_copy_wrapper' LANGUAGE c VOLATILE STRICT;

-- DETACH refuses a partition whose rows refer to each other, and no command gets around that without
-- changing the rows. So for such keys we do its two steps ourselves: look for rows that refer to the
-- partition from outside, and drop the key's copy for it. The partition must be dropped next.
CREATE FUNCTION snowflake_internal.release_own_references(parent regclass, child regclass, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    obstacle text;
BEGIN
    PERFORM snowflake_internal.require_fresh_snapshots('snowflake_partition');
    PERFORM snowflake_internal.execute_with_path(
        format('LOCK TABLE %s', snowflake_internal.qualified_name(parent)), path);
    SELECT snowflake_internal.reference_obstacle(parent, part, path) INTO STRICT obstacle
    FROM snowflake_internal.range_key(parent), unnest(snowflake_internal.range_partitions(parent, is_uuid)) AS part
    WHERE rel = child;
    IF obstacle IS NOT NULL THEN
        RAISE foreign_key_violation USING MESSAGE = format('partition %s is still referenced', child),
            DETAIL = obstacle;
    END IF;
    PERFORM snowflake_internal.drop_key_copy(copy) FROM snowflake_internal.own_key_copies(parent, child) AS copy;
END $$;

-- The statements that drop a partition. One that a foreign key refers to must be detached
-- first. Any other is not, since that would lock the tables that it refers to.
CREATE FUNCTION snowflake_internal.drop_statements(parent regclass, child regclass) RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('SELECT snowflake_internal.release_own_references(%L, %L, pg_catalog.current_setting(%L));',
                  snowflake_internal.qualified_name(parent), snowflake_internal.qualified_name(child), 'search_path')
    WHERE EXISTS (SELECT FROM snowflake_internal.own_key_copies(parent, child))
    UNION ALL
    SELECT format('ALTER TABLE %s DETACH PARTITION %s;',
                  snowflake_internal.qualified_name(parent), snowflake_internal.qualified_name(child))
    WHERE EXISTS (SELECT FROM snowflake_internal.incoming_keys(parent))
    UNION ALL
    SELECT format('DROP %s %s;', CASE relkind WHEN 'f' THEN 'FOREIGN TABLE' ELSE 'TABLE' END,
                  snowflake_internal.qualified_name(child))
    FROM pg_class WHERE oid = child
$$;
