-- The checks for smallint and integer columns, which are too small for IDs.

CREATE FUNCTION snowflake_internal.find_narrow_ids(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'error', format('%s.%I', rel, name), 'it is given IDs, but its type is too small for them',
           'Change its type to bigint.'
    FROM unnest(ids) WHERE is_narrow AND rel = root
$$;

-- Follows foreign keys from all ID columns at once, and on through any chain of them.
CREATE FUNCTION snowflake_internal.find_narrow_foreign_keys(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    WITH RECURSIVE links AS MATERIALIZED (
        SELECT * FROM snowflake_internal.foreign_key_columns() WHERE NOT is_copy
    ), holders (rel, num, root, name, is_reference) AS (
        SELECT rel::oid, num, root, name, false FROM unnest(ids) WHERE kind <> 'uuid'
        UNION
        SELECT links.rel, links.num, root, name, true
        FROM holders JOIN links ON (target_rel, target_num) = (holders.rel, holders.num)
    )
    SELECT 'error', format('%s.%I', rel::regclass, attname),
           format('it refers to the IDs of %s, but its type is too small for them',
                  min(format('%s.%I', root, name))),
           'Change its type to bigint.'
    FROM holders JOIN pg_attribute ON (attrelid, attnum) = (rel, num)
    WHERE is_reference
      AND atttypid IN (SELECT unnest(snowflake_internal.with_domains('{int2,int4}')))
    GROUP BY rel, attname
$$;

-- Makes the guess that adoption does, for all ID columns at once.
CREATE FUNCTION snowflake_internal.find_narrow_references(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    WITH named AS (
        -- If a table has another column called id, then that is what user_id refers to.
        SELECT rel, relnamespace, unnest(snowflake_internal.reference_names(relname, name)) AS ending
        FROM unnest(ids) JOIN pg_class ON oid = rel
        WHERE rel = root AND kind <> 'uuid' AND NOT EXISTS (
            SELECT FROM pg_attribute WHERE attrelid = rel AND attname = 'id' AND attnum <> num)
    ), targets AS (
        -- Many schemas may have tables of one name. A column's own is the likeliest.
        SELECT ending, array_agg(rel) AS tables, array_agg(relnamespace) AS schemas
        FROM named GROUP BY ending
    )
    SELECT DISTINCT ON (rel, name) 'warning', format('%s.%I', rel, name),
           format('it is named like a reference to %s, but its type is too small for IDs',
                  tables[coalesce(array_position(schemas, schema), 1)]),
           'If it holds those IDs, change its type to bigint. If not, rename it, or give it '
           'a foreign key to the table that it does refer to.'
    FROM snowflake_internal.unlinked_narrow_columns() AS suspect JOIN targets USING (ending)
    WHERE NOT EXISTS (SELECT FROM unnest(ids) AS id WHERE (id.rel, id.name) = (suspect.rel, suspect.name))
    ORDER BY rel, name, length(ending) DESC
$$;
