-- What several features ask of the catalogs and of the server.

-- These types, and the domains over them at any depth, which share their output function.
CREATE FUNCTION snowflake_internal.with_domains(types regtype[]) RETURNS oid[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT array_agg(oid) FROM pg_type
    WHERE typoutput = ANY (ARRAY(SELECT typoutput FROM pg_type WHERE oid = ANY (types::oid[])))
$$;

-- A column that can hold IDs, or an error.
CREATE FUNCTION snowflake_internal.integer_column(rel regclass, col name)
RETURNS pg_catalog.pg_attribute
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    found_column pg_attribute;
BEGIN
    SELECT * INTO found_column FROM pg_attribute
    WHERE attrelid = rel AND attname = col AND attnum > 0 AND NOT attisdropped;
    IF NOT FOUND THEN
        RAISE undefined_column USING
            MESSAGE = format('column "%s" of relation %s does not exist', col, rel),
            HINT = coalesce(
                (SELECT format('Perhaps you meant %L.', min(attname::text)) FROM pg_attribute
                 WHERE attrelid = rel AND attnum > 0 AND lower(attname) = lower(btrim(col, '" ')) HAVING count(*) > 0),
                'Give the name as it is stored, without double quotes.');
    ELSIF found_column.atttypid <> ALL (snowflake_internal.with_domains('{int2,int4,int8}')) THEN
        RAISE datatype_mismatch USING
            MESSAGE = format('column "%s" of relation %s has type %s',
                             col, rel, found_column.atttypid::regtype),
            HINT = 'Name a smallint, integer or bigint column.';
    END IF;
    RETURN found_column;
END $$;

-- A table and its partitions at any depth. Unlike pg_partition_tree() it takes no lock.
CREATE FUNCTION snowflake_internal.table_tree(root regclass) RETURNS SETOF regclass
LANGUAGE plpgsql STABLE STRICT ROWS 10 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE tree (rel) AS (
        SELECT root::oid
        UNION ALL
        SELECT inhrelid
        FROM tree JOIN pg_partitioned_table ON partrelid = rel JOIN pg_inherits ON inhparent = rel
    )
    SELECT rel::regclass FROM tree;
END $$;

-- As much of a name as leaves room for an ending, which the server would cut off.
CREATE FUNCTION snowflake_internal.shortened(name text, ending text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT substr((ending || name)::name, length(ending) + 1) COLLATE "default"
$$;

-- One of our public functions. A cast to regprocedure would need USAGE on its schema.
CREATE FUNCTION snowflake_internal.our_function(function_name name, argument_types regtype[])
RETURNS oid
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT oid FROM pg_proc
    WHERE (proname, pronamespace) = (function_name, snowflake_internal.home())
      AND ARRAY(SELECT unnest(proargtypes)) = argument_types::oid[]
$$;

-- Each column of each foreign key, with the column that it refers to. A key has a copy
-- for each partition at either end.
CREATE FUNCTION snowflake_internal.foreign_key_columns()
RETURNS TABLE (rel oid, num smallint, target_rel oid, target_num smallint, is_copy boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT conrelid, unnest(conkey), confrelid, unnest(confkey), conparentid <> 0
    FROM pg_constraint WHERE contype = 'f'
$$;

-- The parts of an expression from the catalogs, such as a CHECK or a default. A part is known if
-- it runs no code but PostgreSQL's own and its function, which may be that of an operator. For a
-- call by name, the last two tell which column the first argument is, or what that calls.
CREATE FUNCTION snowflake_internal.expression_parts(expression pg_node_tree)
RETURNS TABLE (is_whole boolean, is_known boolean, is_integer boolean, function oid,
               first_column smallint, first_call oid)
AS 'MODULE_PATHNAME', 'expression_parts_wrapper' LANGUAGE c STABLE STRICT ROWS 10;

-- What this version of PostgreSQL can do. See src/pg/backend/abilities.rs.
CREATE FUNCTION snowflake_internal.abilities(
    OUT has_set_option boolean, OUT shares_identity boolean, OUT postpones_partitioned_keys boolean)
AS 'MODULE_PATHNAME', 'abilities_wrapper' LANGUAGE c STABLE PARALLEL SAFE;

-- The publications that name one of these tables, or its schema.
CREATE FUNCTION snowflake_internal.publications_of(rels oid[]) RETURNS SETOF pg_catalog.pg_publication
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM pg_publication AS pub
    WHERE puballtables
       OR EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = pub.oid AND prrelid = ANY (rels))
       OR EXISTS (SELECT FROM pg_publication_namespace JOIN pg_class ON relnamespace = pnnspid
                  WHERE pnpubid = pub.oid AND pg_class.oid = ANY (rels));
END $$;
