-- Building the target of a move, and making it ready for the rows.

-- How a table is to be created in the same place as this one.
CREATE FUNCTION snowflake_internal.placement(model regclass, is_leaf boolean) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT concat((SELECT ' USING ' || quote_ident(amname) FROM pg_am WHERE oid = relam AND is_leaf),
                  (SELECT ' TABLESPACE ' || quote_ident(spcname) FROM pg_tablespace WHERE oid = reltablespace))
    FROM pg_class WHERE oid = model
$$;

-- Creates a table with only the columns of the source, of which some become bigint. It is
-- partitioned as another table is, or not at all.
CREATE FUNCTION snowflake_internal.create_target(
    m snowflake_internal.move, widened name[], partitioned_like regclass)
RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name CONSTANT text := snowflake_internal.move_object(m, '_new');
    key CONSTANT text := snowflake_internal.definition('pg_get_partkeydef', partitioned_like, m.path);
    columns CONSTANT text := string_agg(concat_ws(' ',
            quote_ident(attname),
            CASE WHEN attname = ANY (widened) THEN 'bigint' ELSE format_type(atttypid, atttypmod) END,
            'COLLATE ' || nullif(attcollation, 0)::regcollation,
            CASE WHEN attgenerated <> '' THEN format(
                'GENERATED ALWAYS AS (%s) %s', snowflake_internal.column_default(col, m.path),
                CASE attgenerated WHEN 's' THEN 'STORED' ELSE 'VIRTUAL' END) END
        ), ', ' ORDER BY attnum) FROM snowflake_internal.columns_of(m.source) AS col;
BEGIN
    PERFORM snowflake_internal.as_owner(m, format(
        'CREATE TABLE %s (%s) %s %s',
        name, columns, 'PARTITION BY ' || key, snowflake_internal.placement(m.source, key IS NULL)));
    RETURN name;
END $$;

-- Gives a table of the target the partitions that its model has, at every depth.
CREATE FUNCTION snowflake_internal.copy_partitions(m snowflake_internal.move, model regclass, parent text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    child pg_class;
    name text;
BEGIN
    FOR child IN SELECT pg_class.* FROM pg_inherits JOIN pg_class ON oid = inhrelid
                 WHERE inhparent = model ORDER BY oid LOOP
        name := format('%s.%I', child.relnamespace::regnamespace, m.name || '_new_' || child.oid);
        PERFORM snowflake_internal.as_owner(m, format(
            'CREATE TABLE %s PARTITION OF %s %s %s %s', name, parent, pg_get_expr(child.relpartbound, 0),
            'PARTITION BY ' || snowflake_internal.definition('pg_get_partkeydef', child.oid, m.path),
            snowflake_internal.placement(child.oid, child.relkind = 'r')));
        PERFORM snowflake_internal.copy_partitions(m, child.oid, name);
    END LOOP;
END $$;

-- Gives the target those shards of a modulus that hold the source's rows.
--
-- A split's shards will be attached to the source's parent. Each gets the constraint that
-- it will have there as a CHECK, so that ATTACH PARTITION need not read it. The CHECK
-- names the parents, because their OIDs would not survive a dump.
CREATE FUNCTION snowflake_internal.create_shards(m snowflake_internal.move, modulus integer)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    test CONSTANT text := 'satisfies_hash_partition(%L::oid, %s, %s,';
    is_split CONSTANT boolean := m.kind = 'split';
    whole record := snowflake_internal.shard_of(m.source);
    bound text;
    ancestor oid;
    name text;
BEGIN
    FOR shard IN CASE WHEN is_split THEN whole.remainder ELSE 0 END .. modulus - 1
                 BY CASE WHEN is_split THEN whole.modulus ELSE 1 END LOOP
        name := snowflake_internal.move_object(m, '_new_' || shard);
        PERFORM snowflake_internal.as_owner(m, format(
            'CREATE TABLE %s PARTITION OF %s FOR VALUES WITH (MODULUS %s, REMAINDER %s) %s',
            name, m.target, modulus, shard, snowflake_internal.placement(m.source, true)));
        CONTINUE WHEN NOT is_split;

        bound := replace(
            snowflake_internal.as_owner(
                m, format('SELECT pg_catalog.pg_get_partition_constraintdef(%s)', m.source::oid)),
            format(test, whole.parent::oid, whole.modulus, whole.remainder),
            format(test, whole.parent::oid, modulus, shard));
        FOREACH ancestor IN ARRAY snowflake_internal.lineage(m.source) LOOP
            bound := replace(bound, format('(%L::oid,', ancestor),
                             format('(%L::regclass::oid,', ancestor::regclass));
        END LOOP;
        PERFORM snowflake_internal.as_owner(
            m, format('ALTER TABLE %s ADD CONSTRAINT snowflake_move CHECK (%s)', name, bound));
    END LOOP;
END $$;

-- Two indexes in a schema can't share a name, and nor can two statistics objects. Until the
-- switch, the counterpart of each has this one.
CREATE FUNCTION snowflake_internal.counterpart(m snowflake_internal.move, name name) RETURNS name
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN m.name || '_' || left(encode(sha256(convert_to(name, getdatabaseencoding())), 'hex'), 12);
END $$;

-- Drops an index, with its constraint, or a statistics object.
CREATE FUNCTION snowflake_internal.drop_structure(
    m snowflake_internal.move, rel regclass, kind text, name name, id oid)
RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT snowflake_internal.execute_with_path(CASE kind
        WHEN 'CONSTRAINT' THEN format('ALTER TABLE %s DROP CONSTRAINT %I', rel, name)
        WHEN 'STATISTICS' THEN format('DROP STATISTICS %s',
                                      (pg_identify_object('pg_statistic_ext'::regclass, id, 0)).identity)
        ELSE format('DROP INDEX %s', id::regclass) END, m.path)
$$;

-- Gives the counterpart of an index the settings that its definition doesn't tell.
CREATE FUNCTION snowflake_internal.copy_index_settings(m snowflake_internal.move, model oid, index oid)
RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT snowflake_internal.as_owner(m, string_agg(statement, '; '))
    FROM pg_index AS theirs JOIN pg_class AS stored ON stored.oid = model,
         pg_index AS ours JOIN pg_class AS made ON made.oid = index,
         concat('ALTER TABLE ', ours.indrelid::regclass) AS alter_table,
         LATERAL (
            SELECT format('ALTER INDEX %s SET %s', relid, snowflake_internal.option_list(stored.reloptions))
            FROM (SELECT index::regclass WHERE made.relkind = 'i'
                  UNION SELECT relid FROM pg_partition_tree(index) WHERE isleaf) AS leaves (relid)
            WHERE stored.reloptions IS NOT NULL
            UNION ALL
            SELECT format('ALTER INDEX %s SET TABLESPACE %I', relid, spcname)
            FROM (SELECT index::regclass UNION SELECT relid FROM pg_partition_tree(index)) AS tree (relid),
                 pg_tablespace WHERE pg_tablespace.oid = stored.reltablespace
            UNION ALL
            SELECT format('ALTER INDEX %s ALTER %s SET STATISTICS %s', index::regclass, attnum, attstattarget)
            FROM pg_attribute WHERE attrelid = model AND attstattarget >= 0
                                AND theirs.indkey[attnum - 1] = 0
            UNION ALL
            SELECT format('%s CLUSTER ON %I', alter_table, made.relname)
            WHERE theirs.indisclustered AND made.relkind = 'i'
            UNION ALL
            SELECT format('%s REPLICA IDENTITY USING INDEX %I', alter_table, made.relname)
            WHERE theirs.indisreplident
         ) AS statements (statement)
    WHERE theirs.indexrelid = model AND ours.indexrelid = index
$$;

-- Gives a table the counterpart of an index or a statistics object. One that it has already
-- is replaced. Where a column is wider, the two read alike only once both are on that table.
CREATE FUNCTION snowflake_internal.copy_structure(
    m snowflake_internal.move, rel regclass, is_twin boolean, spare oid[],
    model_kind text, model_name name, model_body text, model oid)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    new_name text := CASE WHEN is_twin THEN snowflake_internal.counterpart(m, model_name) END;
    stats pg_statistic_ext;
    before oid[];
    made record;
BEGIN
    PERFORM snowflake_internal.drop_structure(m, rel, kind, name, id)
    FROM snowflake_internal.structures(rel, false, m.path)
    WHERE (kind, body) = (model_kind, model_body) AND id = ANY (spare);

    before := ARRAY(SELECT id FROM snowflake_internal.structures(rel, false, m.path) WHERE id > 0);
    IF model_kind = 'STATISTICS' THEN
        SELECT * INTO stats FROM pg_statistic_ext WHERE oid = model;
        new_name := format('%s.%I', stats.stxnamespace::regnamespace, new_name);
        PERFORM snowflake_internal.as_owner(m, format(
            'CREATE STATISTICS %1$s %2$s FROM %3$s; ALTER STATISTICS %1$s SET STATISTICS %4$s',
            new_name, model_body, rel, coalesce(stats.stxstattarget, -1)));
        PERFORM snowflake_internal.execute_with_path(
            format('ALTER STATISTICS %s OWNER TO %s', new_name, stats.stxowner::regrole), m.path);
    ELSE
        PERFORM snowflake_internal.as_owner(m, CASE model_kind
            WHEN 'CONSTRAINT' THEN format('ALTER TABLE %s ADD %s %s', rel, 'CONSTRAINT ' || new_name, model_body)
            ELSE format('CREATE %s %s ON %s USING %s', model_kind, new_name, rel, model_body) END);
    END IF;
    SELECT * INTO STRICT made FROM snowflake_internal.structures(rel, false, m.path)
    WHERE kind = model_kind AND id <> ALL (before);

    PERFORM snowflake_internal.drop_structure(m, rel, kind, name, id)
    FROM snowflake_internal.structures(rel, false, m.path)
    WHERE (kind, body) = (made.kind, made.body) AND id = ANY (spare);
    IF model_kind <> 'STATISTICS' THEN
        PERFORM snowflake_internal.copy_index_settings(m, model, made.id);
    END IF;
END $$;

-- Gives a table of the target the constraints and indexes of its model. A CHECK that the
-- table has under the same name stays as it is.
CREATE FUNCTION snowflake_internal.copy_structures(
    m snowflake_internal.move, model regclass, rel regclass, is_twin boolean)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    spare CONSTANT oid[] := ARRAY(SELECT id FROM snowflake_internal.structures(rel, false, m.path));
    wanted record;
    present record;
    detail text;
BEGIN
    FOR wanted IN SELECT * FROM snowflake_internal.structures(model, model = m.source, m.path) LOOP
        IF wanted.kind = 'NOT NULL' THEN
            SELECT * INTO present FROM snowflake_internal.structures(rel, true, m.path)
            WHERE (kind, body) = (wanted.kind, wanted.body);
            PERFORM snowflake_internal.as_owner(m, format('ALTER TABLE %s ', rel) || CASE
                WHEN NOT FOUND AND wanted.name IS NULL THEN format('ALTER %s SET NOT NULL', wanted.body)
                WHEN NOT FOUND THEN format('ADD CONSTRAINT %I NOT NULL %s', wanted.name, wanted.body)
                WHEN present.name <> wanted.name AND rel = m.target
                    THEN format('RENAME CONSTRAINT %I TO %I', present.name, wanted.name) END);
        ELSIF wanted.kind = 'CHECK' THEN
            PERFORM snowflake_internal.as_owner(
                m, format('ALTER TABLE %s ADD CONSTRAINT %I %s', rel, wanted.name, wanted.body))
            WHERE NOT EXISTS (SELECT FROM pg_constraint WHERE (conrelid, conname) = (rel, wanted.name));
        ELSIF wanted.kind NOT IN ('FOREIGN KEY', 'UNCHECKED') THEN
            PERFORM snowflake_internal.copy_structure(
                m, rel, is_twin, spare, wanted.kind, wanted.name, wanted.body, wanted.id);
        END IF;
    END LOOP;
EXCEPTION WHEN feature_not_supported OR syntax_error_or_access_rule_violation THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
    RAISE USING ERRCODE = SQLSTATE,
        MESSAGE = format('cannot move %s, because the target can''t have its %s',
                         m.source, coalesce(quote_ident(wanted.name), wanted.kind)),
        DETAIL = rtrim(format('PostgreSQL reported: %s. %s', SQLERRM, detail));
END $$;

-- Makes the target ready. It lacks the source's policies until the switch, so it loses its
-- privileges, and row security hides its rows from whoever is granted some meanwhile. Its
-- identities go, and so do the defaults that only repeat the source's: the switch brings
-- those as they are by then. Its own defaults and settings prevail.
CREATE FUNCTION snowflake_internal.prepare_target(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    pair record;
BEGIN
    PERFORM snowflake_internal.reset_privileges(oid, m.path) FROM snowflake_internal.members(m.target);
    PERFORM snowflake_internal.as_owner(m, format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', rel))
    FROM (SELECT rel FROM snowflake_internal.move_pairs(m) JOIN pg_class ON oid = model
          WHERE kinship <> 'part' AND relrowsecurity
          UNION SELECT m.target FROM snowflake_internal.row_security_at(m.source) WHERE is_secured) AS hidden;
    PERFORM snowflake_internal.as_owner(m, format(
        'ALTER TABLE %s ALTER %I DROP %s', m.target, ours.attname,
        CASE WHEN ours.attidentity <> '' THEN 'IDENTITY' ELSE 'DEFAULT' END))
    FROM snowflake_internal.columns_of(m.target) AS ours
    JOIN snowflake_internal.columns_of(m.source) AS theirs ON theirs.attname = ours.attname
    WHERE ours.attidentity <> '' OR ours.attgenerated = ''
      AND snowflake_internal.column_default(ours, m.path) = snowflake_internal.column_default(theirs, m.path);

    FOR pair IN SELECT * FROM snowflake_internal.move_pairs(m) LOOP
        IF pair.kinship <> 'part' THEN
            PERFORM snowflake_internal.copy_structures(m, pair.model, pair.rel, pair.kinship = 'twin');
        END IF;
        PERFORM snowflake_internal.as_owner(
            m, string_agg(format('ALTER TABLE ONLY %s %s', pair.rel, action), '; ' ORDER BY turn))
        FROM unnest(ARRAY[pair.model, pair.rel]) WITH ORDINALITY AS givers (giver, turn),
             snowflake_internal.table_settings(giver)
        WHERE NOT needs_storage OR (SELECT relkind = 'r' FROM pg_class WHERE oid = pair.rel);
    END LOOP;
END $$;
