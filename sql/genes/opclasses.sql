-- Hash operator classes that put a row in remainder gene % modulus.
--
-- Partitioning uses support function 2, which yields the gene. Function 1 stays
-- the ordinary hash, as a hash join may pick it up. Besides the integers, each
-- family has the type oid, standing for a bare gene: the planner hook prunes
-- with its "has this gene" operators. Those are no equalities, so they are
-- neither HASHES nor MERGES, and oid has no function 1 to index or join by.
--
-- A hash family needs an operator for every pair of its types, hence the loops.
CREATE PROCEDURE snowflake_internal.create_opclass(kind text, shift integer, symbol text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    types CONSTANT text[] := '{int8,int4,int2,oid}';
    family CONSTANT text := format('%s.gene_%s_ops', snowflake_internal.home(), kind);
    hash CONSTANT text := format('snowflake_internal.%s_partition_hash', kind);
    test CONSTANT text := format('snowflake_internal.%s_has_gene', kind);
    add CONSTANT text := format('ALTER OPERATOR FAMILY %s USING hash ADD ', family);
    l text;
    r text;
BEGIN
    FOREACH l IN ARRAY types LOOP
        EXECUTE format('CREATE FUNCTION %s(%s, int8) RETURNS int8 AS %L, %L
                        LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE',
                       hash, l, 'MODULE_PATHNAME',
                       CASE l WHEN 'oid' THEN 'key' ELSE kind END || '_partition_hash_wrapper');
    END LOOP;
    EXECUTE format('CREATE OPERATOR CLASS %s FOR TYPE int8 USING hash AS
                    OPERATOR 1 =, FUNCTION 1 hashint8(int8), FUNCTION 2 %s(int8, int8)',
                   family, hash);
    EXECUTE add || format('FUNCTION 1 hashint4(int4), FUNCTION 2 %1$s(int4, int8),
                           FUNCTION 1 hashint2(int2), FUNCTION 2 %1$s(int2, int8),
                           FUNCTION 2 %1$s(oid, int8)', hash);

    FOR l, r IN SELECT * FROM unnest(types) a, unnest(types) b WHERE (a, b) <> ('int8', 'int8') LOOP
        IF 'oid' NOT IN (l, r) THEN
            EXECUTE add || format('OPERATOR 1 = (%s, %s)', l, r);
            CONTINUE;
        END IF;
        EXECUTE format('CREATE FUNCTION %s(%s, %s) RETURNS bool IMMUTABLE STRICT PARALLEL SAFE
                        RETURN ($1::int8 >> %s) & 4095 = ($2::int8 >> %s) & 4095',
                       test, l, r, (l <> 'oid')::int * shift, (r <> 'oid')::int * shift);
        EXECUTE format('CREATE OPERATOR snowflake_internal.%s
                        (LEFTARG = %s, RIGHTARG = %s, FUNCTION = %s)', symbol, l, r, test);
        EXECUTE add || format('OPERATOR 1 snowflake_internal.%s (%s, %s)', symbol, l, r);
    END LOOP;
END $$;

CALL snowflake_internal.create_opclass('id', 10, '##=');
CALL snowflake_internal.create_opclass('key', 0, '#=');
DROP PROCEDURE snowflake_internal.create_opclass;

-- A class serves one type. This one finds all its members in the family.
CREATE OPERATOR CLASS gene_key_int4_ops FOR TYPE int4 USING hash FAMILY gene_key_ops AS STORAGE int4;

COMMENT ON OPERATOR CLASS gene_id_ops USING hash IS 'partitions by the gene that an ID carries';
COMMENT ON OPERATOR CLASS gene_key_ops USING hash IS 'partitions by the gene of a bigint key';
COMMENT ON OPERATOR CLASS gene_key_int4_ops USING hash IS 'partitions by the gene of an integer key';

-- Pruning calls these, so they must not depend on default privileges. See src/genes/clause.rs.
CREATE FUNCTION snowflake_internal.note_doubt(is_in_doubt boolean) RETURNS oid
AS 'MODULE_PATHNAME', 'note_doubt_wrapper' LANGUAGE c STABLE PARALLEL SAFE;
CREATE FUNCTION snowflake_internal.gene_if_in_doubt(gene oid) RETURNS oid
AS 'MODULE_PATHNAME', 'gene_if_in_doubt_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE;
GRANT EXECUTE ON FUNCTION snowflake_internal.note_doubt, snowflake_internal.gene_if_in_doubt TO PUBLIC;
