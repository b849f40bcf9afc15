-- The defaults and the sequences of a table that has a twin. A sequence stays the same object, so
-- whoever draws on it notices nothing.

-- Makes a column an identity that goes on with a sequence that belongs to none.
CREATE FUNCTION snowflake_internal.give_identity(rel regclass, col name, generated text, sequence regclass, path text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stand_in CONSTANT text := snowflake_internal.stand_in_for(sequence);
BEGIN
    PERFORM snowflake_internal.execute_with_path(
        format('ALTER TABLE %s ALTER %I ADD GENERATED %s AS IDENTITY (SEQUENCE NAME %s)',
               rel, col, generated, stand_in), path);
    PERFORM snowflake_internal.replace_identity_sequence(stand_in, sequence);
    PERFORM snowflake_internal.execute_with_path(format('DROP SEQUENCE %s', stand_in), path);
END $$;

-- An identity stays behind if the twin's column has a default of its own.
CREATE FUNCTION snowflake_internal.sequence_moves(rel regclass, twin regclass, path text)
RETURNS TABLE (removal snowflake_internal.command, creation snowflake_internal.command)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT snowflake_internal.command(format(CASE WHEN is_identity
               THEN 'SELECT snowflake_internal.free_identity_sequence(%1$L, %4$L);
                     ALTER TABLE %2$s ALTER %3$I DROP IDENTITY'
               ELSE 'ALTER SEQUENCE %s OWNED BY NONE' END, sequence, rel, attname, path),
               snowflake_internal.owner_of(rel)),
           snowflake_internal.command(format(
               CASE WHEN is_identity THEN 'SELECT snowflake_internal.give_identity(%2$L, %3$L, %4$L, %1$L, %5$L)'
                                ELSE 'ALTER SEQUENCE %s OWNED BY %s.%I' END,
                           sequence, rel, attname, CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END, path),
                    snowflake_internal.owner_of(rel))
    FROM snowflake_internal.columns_of(rel) AS col, snowflake_internal.column_sequences(rel, attnum)
    WHERE NOT (is_identity AND (SELECT atthasdef FROM pg_attribute WHERE (attrelid, attname) = (twin, col.attname)));
END $$;

-- The commands that move the defaults to the columns that have none of their own. Every partition
-- gets the source's, and then each twin its model's. A default may name its own table, so the
-- creations come after the swap.
CREATE FUNCTION snowflake_internal.default_moves(m snowflake_internal.move)
RETURNS TABLE (removal snowflake_internal.command, creation snowflake_internal.command)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    WITH pairs AS MATERIALIZED (SELECT * FROM snowflake_internal.move_pairs(m) WITH ORDINALITY WHERE kinship <> 'part')
    SELECT snowflake_internal.command(
        CASE WHEN kinship = 'twin' THEN format('ALTER TABLE %s ALTER %I DROP DEFAULT', model, col.attname) END),
           CASE WHEN def.oid IS NULL THEN snowflake_internal.command(format('%s DROP DEFAULT', alter_column))
                ELSE snowflake_internal.renamed(snowflake_internal.remaking('pg_attrdef', def.oid, format(
                         '%s SET DEFAULT %s', alter_column,
                         snowflake_internal.as_written(snowflake_internal.column_default(col))), m.owner), name) END
    FROM pairs, snowflake_internal.columns_of(model) AS col
    LEFT JOIN pg_attrdef AS def ON (adrelid, adnum) = (attrelid, attnum),
         LATERAL (SELECT CASE kinship WHEN 'twin' THEN model ELSE rel END::text) AS after (name),
         format('ALTER TABLE %s %s ALTER %I',
                CASE WHEN rel <> m.target THEN 'ONLY' END, name, col.attname) AS alter_column
    WHERE col.attgenerated = '' AND (kinship = 'twin' OR snowflake_internal.replaces_shards(m.kind))
      AND (col.atthasdef OR kinship = 'twin'
           AND (SELECT atthasdef FROM pg_attribute WHERE (attrelid, attname) = (m.source, col.attname)))
      AND NOT (SELECT atthasdef OR attidentity <> '' FROM pg_attribute WHERE (attrelid, attname) = (rel, col.attname))
    ORDER BY ordinality;
END $$;

-- After the switch of snowflake_move(), a sequence gets the room that its column has now. One that
-- the target has brought goes on above the keys. Gives the record, with the way back.
CREATE FUNCTION snowflake_internal.extend_sequences(m snowflake_internal.move, brought oid[]) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    drawn record;
BEGIN
    FOR drawn IN
        SELECT sequence, attname, wide.atttypid::regtype AS type, seqtypid::regtype AS old_type,
               wide.attlen > narrow.attlen AND (SELECT typlen FROM pg_type
                                                WHERE oid = seqtypid) < wide.attlen AS is_short,
               attname = m.key[1] AND seqincrement > 0 AS is_key
        FROM snowflake_internal.columns_of(m.source) AS wide
        JOIN snowflake_internal.columns_of(m.target) AS narrow USING (attname),
             snowflake_internal.drawn_sequences(m.source, attname) AS sequence JOIN pg_sequence ON seqrelid = sequence
        WHERE snowflake_internal.owner_of(sequence) = m.owner AND wide.atttypid = ANY ('{int2,int4,int8}'::regtype[])
    LOOP
        IF drawn.is_short THEN
            PERFORM snowflake_internal.as_owner(m, format('ALTER SEQUENCE %s AS %s', drawn.sequence, drawn.type));
            m.given := snowflake_internal.with_reversal(
                m.given, format('ALTER SEQUENCE %s AS %s', drawn.sequence, drawn.old_type));
        END IF;
        PERFORM snowflake_internal.on_rows(m, format(
            'SELECT pg_catalog.setval(%1$L, highest)
             FROM %1$s, (SELECT pg_catalog.max(%2$I)::bigint FROM %3$s) AS keys (highest)
             WHERE NOT is_called AND highest OPERATOR(pg_catalog.>=) last_value',
            drawn.sequence, drawn.attname, m.source))
        WHERE drawn.is_key AND drawn.sequence = ANY (brought);
    END LOOP;
    RETURN m.given;
END $$;

-- The mirror has to update an identity that has stayed behind. Gives the record likewise.
CREATE FUNCTION snowflake_internal.open_identities(m snowflake_internal.move) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    col name;
BEGIN
    FOR col IN SELECT attname FROM snowflake_internal.columns_of(m.target) WHERE attidentity = 'a' LOOP
        PERFORM snowflake_internal.as_owner(
            m, format('ALTER TABLE %s ALTER %I SET GENERATED BY DEFAULT', m.target, col));
        m.given := snowflake_internal.with_reversal(
            m.given, format('ALTER TABLE %s ALTER %I SET GENERATED ALWAYS', m.source, col));
    END LOOP;
    RETURN m.given;
END $$;
