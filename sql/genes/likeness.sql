-- What a new partition needs to be as right as its siblings, and PostgreSQL doesn't pass on: their
-- own unique indexes, and a replica identity.

-- That of the model, or else that of the nearest ancestor that has one. The kind is as in pg_class.relreplident.
CREATE FUNCTION snowflake_internal.replica_identity(parent regclass, model regclass, OUT kind "char", OUT index oid)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT relreplident, (SELECT indexrelid FROM pg_index WHERE indrelid = oid AND indisreplident)
    FROM unnest(model || ARRAY(SELECT relid FROM pg_partition_ancestors(parent))) WITH ORDINALITY AS lineage (rel, place)
    JOIN pg_class ON oid = rel
    WHERE relreplident <> 'd' AND relkind <> 'f' ORDER BY place LIMIT 1
$$;

-- The statement that gives a table a unique index or an exclusion constraint like another's. With
-- a null name, PostgreSQL chooses one.
CREATE FUNCTION snowflake_internal.index_like(index oid, target text, name text, path text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(
        (SELECT format('ALTER TABLE %s ADD %s%s;', target, 'CONSTRAINT ' || quote_ident(name) || ' ',
                       snowflake_internal.definition('pg_get_constraintdef', oid, path))
         FROM pg_constraint WHERE (conrelid, conindid) = (indrelid, index) AND contype IN ('p', 'u', 'x')),
        format('CREATE UNIQUE INDEX %sON %s%s;', quote_ident(name) || ' ', target,
               substr(snowflake_internal.definition('pg_get_indexdef', index, path), 1 + length(head))))
    FROM pg_index JOIN pg_class ON oid = indexrelid,
         format('CREATE UNIQUE INDEX %I ON %s%s', relname, CASE relkind WHEN 'I' THEN 'ONLY ' END,
                snowflake_internal.qualified_name(indrelid)) AS head
    WHERE indexrelid = index
$$;

-- The statements that give a new table the model's own unique indexes and, if it is a leaf, its
-- replica identity. An index of the parent's may be made here too, since the identity needs its
-- name. PostgreSQL takes that one over when the table is attached, if it has not been already.
CREATE FUNCTION snowflake_internal.index_statements(
    parent regclass, model regclass, schema regnamespace, name text, is_leaf boolean, path text)
RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target CONSTANT text := format('%s.%I', schema, name);
    identity record;
    index_name text;
    number integer := 0;
BEGIN
    SELECT * INTO identity FROM snowflake_internal.replica_identity(parent, model);
    RETURN QUERY
    SELECT snowflake_internal.index_like(indexrelid, target, NULL, path)
    FROM pg_index JOIN pg_class ON oid = indexrelid
    WHERE indrelid = model AND (indisunique OR indisexclusion) AND indisvalid AND NOT relispartition
      AND NOT (indisreplident AND is_leaf)
    ORDER BY relname;

    IF is_leaf AND identity.kind IN ('f', 'n') THEN
        RETURN NEXT format('ALTER TABLE %s REPLICA IDENTITY %s;', target,
                           CASE identity.kind WHEN 'f' THEN 'FULL' ELSE 'NOTHING' END);
    ELSIF is_leaf AND identity.index IS NOT NULL THEN
        SELECT relname INTO index_name FROM pg_index JOIN pg_class ON oid = indexrelid
        WHERE indrelid = to_regclass(target)
          AND pg_partition_root(indexrelid) = pg_partition_root(identity.index);
        IF NOT FOUND THEN
            index_name := name || '_identity';
            WHILE octet_length(index_name) > 63 OR to_regclass(format('%s.%I', schema, index_name)) IS NOT NULL LOOP
                number := number + 1;
                index_name := concat(left(name, -number), '_identity', number);
            END LOOP;
            RETURN NEXT snowflake_internal.index_like(identity.index, target, index_name, path);
        END IF;
        RETURN QUERY
        SELECT format('ALTER TABLE %s %sREPLICA IDENTITY USING INDEX %I;', target,
                      string_agg(format('ALTER COLUMN %I SET NOT NULL, ', attname), '' ORDER BY attnum), index_name)
        FROM pg_attribute
        WHERE attrelid = parent AND NOT attnotnull AND attname IN (
            SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid
            WHERE indexrelid = identity.index AND attnum = ANY (indkey[0:indnkeyatts - 1]));
    END IF;
END $$;
