-- Building the target of a move, or making the user's ready for the rows.

-- How a table is to be created in the same place as this one.
CREATE FUNCTION snowflake_internal.placement(model regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT concat((SELECT ' USING ' || quote_ident(amname) FROM pg_am WHERE oid = relam),
                  (SELECT ' TABLESPACE ' || quote_ident(spcname) FROM pg_tablespace WHERE oid = reltablespace))
    FROM pg_class WHERE oid = model
$$;

-- The command that creates a table with only the columns of its model, of which some get other
-- types. It is partitioned as another table is, or not at all.
CREATE FUNCTION snowflake_internal.table_command(model regclass, name text, types jsonb, partitioned_like regclass)
RETURNS snowflake_internal.command
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    c snowflake_internal.command := snowflake_internal.remaking(
        'pg_class', model, NULL, snowflake_internal.owner_of(model));
    key text := pg_get_partkeydef(partitioned_like);
BEGIN
    -- A key's gene does not depend on its width.
    IF (SELECT every(types ->> attname IS NOT DISTINCT FROM 'bigint') FROM snowflake_internal.gene_partition_keys()
        JOIN pg_attribute ON (attrelid, attnum) = (rel, num) WHERE rel = partitioned_like) THEN
        key := replace(key, '.gene_key_int4_ops', '.gene_key_ops');
    END IF;
    c.statement := format('CREATE TABLE %s (%s) %s %s', name, string_agg(concat_ws(' ',
            quote_ident(attname), coalesce(types ->> attname, format_type(atttypid, atttypmod)),
            'COLLATE ' || nullif(attcollation, 0)::regcollation,
            CASE WHEN attgenerated <> '' THEN format(
                'GENERATED ALWAYS AS (%s) %s', snowflake_internal.as_written(snowflake_internal.column_default(col)),
                CASE attgenerated WHEN 's' THEN 'STORED' ELSE 'VIRTUAL' END) END
        ), ', ' ORDER BY attnum), 'PARTITION BY ' || snowflake_internal.as_written(key),
        CASE WHEN partitioned_like = model THEN snowflake_internal.placement(model) END)
        FROM snowflake_internal.columns_of(model) AS col;
    c.type := 'table';
    c.names := parse_ident(name);
    c.calls := ARRAY(
        SELECT snowflake_internal.schemas_called(adbin)
        FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        WHERE adrelid = model AND attgenerated <> ''
        UNION ALL
        SELECT snowflake_internal.schemas_called(partexprs) FROM pg_partitioned_table
        WHERE partrelid = partitioned_like ORDER BY 1);
    RETURN c;
END $$;

-- Creates a twin of a table and its partitions, and makes it a partition of `parent` unless that is
-- null. Each table is attached when it is complete, and so keeps its own order of columns and its
-- own names of constraints.
CREATE FUNCTION snowflake_internal.create_twin(m snowflake_internal.move, model regclass, types jsonb, parent regclass)
RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name CONSTANT text := snowflake_internal.move_object(
        m, CASE model WHEN m.source THEN '_new' ELSE '_new_' || model::oid END);
    twin regclass;
BEGIN
    PERFORM snowflake_internal.run_command(snowflake_internal.table_command(model, name, types, model), m.path);
    twin := name;
    PERFORM snowflake_internal.copy_checks(m, model, twin, true, '{NOT NULL,CHECK}');
    PERFORM snowflake_internal.create_twin(m, child, types, twin)
    FROM snowflake_internal.partition_bounds(model) ORDER BY child;
    PERFORM snowflake_internal.copy_indexes(m, model, twin, true);
    PERFORM snowflake_internal.copy_settings(m, model, twin);
    PERFORM snowflake_internal.as_owner(m, format('ALTER TABLE %s ATTACH PARTITION %s %s', parent, twin, definition))
    FROM snowflake_internal.read_bounds(ARRAY[model::oid]) WHERE parent IS NOT NULL;
    RETURN twin;
END $$;

-- Takes from the user's target what would keep the source's values from going on: its identities,
-- the defaults that only repeat the source's, and a serial's sequence where the source has one. The
-- switch brings the source's as they are by then. Any other default prevails.
CREATE FUNCTION snowflake_internal.drop_repeated_defaults(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.as_owner(m, format('ALTER TABLE %s ALTER %I DROP ', m.target, ours.attname) || CASE
        WHEN ours.attidentity <> '' THEN 'IDENTITY'
        WHEN snowflake_internal.column_default(ours) = snowflake_internal.column_default(theirs) THEN 'DEFAULT'
        WHEN EXISTS (SELECT FROM snowflake_internal.drawn_sequences(m.source, ours.attname)) THEN (
            SELECT 'DEFAULT; DROP SEQUENCE ' || sequence FROM snowflake_internal.column_sequences(m.target, ours.attnum)
            WHERE sequence IN (SELECT snowflake_internal.drawn_sequences(m.target, ours.attname)) LIMIT 1) END)
    FROM snowflake_internal.columns_of(m.target) AS ours
    JOIN snowflake_internal.columns_of(m.source) AS theirs ON theirs.attname = ours.attname
    WHERE ours.attgenerated = '';
END $$;

-- If the target's own primary key has prevailed, the move needs another index to find its rows by.
CREATE FUNCTION snowflake_internal.index_the_key(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.as_owner(
        m, format('CREATE INDEX %I ON %s (%s)', m.name || '_key', m.target, snowflake_internal.listed(m.key, '%1$I')))
    WHERE NOT EXISTS (SELECT FROM snowflake_internal.unique_keys(m.target) WHERE key = m.key AND flaw IS NULL);
END $$;
