-- What the ways to and from the portable edition, sql/snowflake_portable.sql, have in common.
--
-- A function that both editions have keeps its OID when one takes the other's place, and so defaults,
-- CHECKs, indexes and views stay as they are. Those functions are the ones that we declare OR REPLACE.

CREATE FUNCTION snowflake_internal.shared_functions() RETURNS SETOF regprocedure
LANGUAGE sql STABLE ROWS 30 SET search_path = pg_catalog, pg_temp AS $$
    SELECT function
    FROM unnest(ARRAY[
        'snowflake_next()', 'snowflake_next_many(int4)', 'snowflake_parse(int8)', 'snowflake_parse(int8, text)',
        'snowflake_time(int8)', 'snowflake_time(int8, text)',
        'snowflake_floor(timestamptz)', 'snowflake_floor(timestamptz, text)',
        'snowflake_make(timestamptz, int8, int8)', 'snowflake_make(timestamptz, int8, int8, text)',
        'snowflake_encode(int8, text)', 'snowflake_decode(text, text)',
        'comb_uuid()', 'comb_uuid(timestamptz)', 'comb_time(uuid)', 'comb_floor(timestamptz)',
        'gene_next(int8)', 'gene_assign()', 'gene_matches(int8, int8)',
        'gene_shard(int8, int4)', 'gene_key_shard(int8, int4)',
        'gene_route(int8, int4, int4)', 'gene_key_route(int8, int4, int4)',
        'gene_hash(text)', 'gene_hash(uuid)', 'gene_hash(int8)']) AS signature,
        to_regprocedure(format('%s.%s', snowflake_internal.home(), signature)) AS function
    WHERE function IS NOT NULL
$$;

CREATE FUNCTION snowflake_internal.portable_script() RETURNS text
AS 'MODULE_PATHNAME', 'portable_script_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE;

-- A layout as the portable edition reads it, and how many bits lie below its time. Null if it is invalid.
CREATE FUNCTION snowflake_internal.portable_layout(layout text, OUT plainest text, OUT shift integer)
AS 'MODULE_PATHNAME', 'portable_layout_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

-- A call that waited for the outgoing edition's sequences would find them gone, and fail. So the writers of
-- tables that make their own IDs wait for the table instead, and then call the incoming one.
CREATE FUNCTION snowflake_internal.handover_locks(exclusive regclass[]) RETURNS snowflake_internal.table_lock[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH writers AS (
        SELECT DISTINCT coalesce(adrelid, tgrelid) AS rel
        FROM snowflake_internal.shared_functions() AS function
        JOIN pg_proc ON pg_proc.oid = function AND provolatile = 'v'
        JOIN pg_depend ON (refclassid, refobjid) = (pg_proc.tableoid, pg_proc.oid)
        LEFT JOIN pg_attrdef ON (classid, objid) = (pg_attrdef.tableoid, pg_attrdef.oid)
        LEFT JOIN pg_trigger ON (classid, objid) = (pg_trigger.tableoid, pg_trigger.oid))
    SELECT ARRAY(
        SELECT snowflake_internal.lock_on(oid, CASE WHEN oid = ANY (exclusive) THEN 'ACCESS EXCLUSIVE'
                                                    ELSE 'SHARE' END::snowflake_internal.lock_mode)
        FROM pg_class
        WHERE oid = ANY (exclusive)
           OR oid IN (TABLE writers) AND relkind IN ('r', 'p') AND relpersistence <> 't' AND NOT relispartition
        ORDER BY relkind = 'S', relispartition, oid)
$$;
