-- What the checks of snowflake_check() share, chiefly the list of ID columns.
--
-- They may meet thousands of tables, of which the catalogs' statistics may know
-- nothing. So a query over all of them turns nested loops off, and stays linear.
-- JIT is off because the cost of a disabled join would set it off.
--
-- A check must neither wait for a lock on a user's table nor keep one. That rules
-- out pg_partition_tree(), and pg_get_expr() with a relation.

CREATE TYPE snowflake_internal.finding AS (severity text, object text, problem text, hint text);

CREATE TYPE snowflake_internal.id_column AS (
    rel regclass,
    num smallint,
    name name,
    kind text,                  -- plain, gene or uuid
    is_narrow boolean,          -- whether it is a smallint or an integer
    has_plain_default boolean,  -- here or in an ancestor
    root regclass               -- the highest ancestor in which it is an ID column
);

-- These types, and the domains over them at any depth, which share their output function.
CREATE FUNCTION snowflake_internal.with_domains(types regtype[]) RETURNS oid[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT array_agg(oid) FROM pg_type
    WHERE typoutput = ANY (ARRAY(SELECT typoutput FROM pg_type WHERE oid = ANY (types::oid[])))
$$;

-- One of our public functions. A cast to regprocedure would need USAGE on its schema.
CREATE FUNCTION snowflake_internal.our_function(function_name name, argument_types regtype[])
RETURNS oid
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT oid FROM pg_proc
    WHERE (proname, pronamespace) = (function_name, snowflake_internal.home())
      AND ARRAY(SELECT unnest(proargtypes)) = argument_types::oid[]
$$;

-- The columns whose default, or else whose domain's, calls a function that makes IDs.
-- A smallint or integer counts only if it is given the whole ID, and not a part of one.
CREATE FUNCTION snowflake_internal.columns_with_id_default()
RETURNS TABLE (rel oid, name name, kind text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    WITH makers (maker, kind) AS MATERIALIZED (
        VALUES (snowflake_internal.our_function('snowflake_next', '{}'), 'plain'),
               (snowflake_internal.our_function('gene_next', '{int8}'), 'gene'),
               (snowflake_internal.our_function('gene_default', '{}'), 'gene'),
               (snowflake_internal.our_function('comb_uuid', '{}'), 'uuid')
    ), callers AS (
        SELECT classid, objid, maker, kind
        FROM makers JOIN pg_depend ON (refclassid, refobjid) = ('pg_proc'::regclass, maker)
    ), defaults AS (
        SELECT attrelid, attname, attlen, adbin AS expression, maker, kind
        FROM callers
        JOIN pg_attrdef ON (classid, objid) = ('pg_attrdef'::regclass, oid)
        JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        UNION ALL
        SELECT attrelid, attname, attlen, typdefaultbin, maker, kind
        FROM callers
        JOIN pg_type ON (classid, objid) = ('pg_type'::regclass, oid)
        JOIN pg_attribute ON atttypid = oid AND NOT atthasdef
    )
    -- In gene_next(snowflake_next()), the plain ID is only the key.
    SELECT attrelid, attname, min(kind)
    FROM defaults
    WHERE attlen NOT IN (2, 4) OR expression::text ~ format(
        ':funcid (%s|%s) [^{]*[{]FUNCEXPR :funcid %s ',
        'int2(int8)'::regprocedure::oid, 'int4(int8)'::regprocedure::oid, maker)
    GROUP BY attrelid, attname
$$;

-- The columns that a CHECK passes to gene_matches() as the ID, or that gene_assign() fills.
CREATE FUNCTION snowflake_internal.columns_declared_gene_ids() RETURNS TABLE (rel oid, name name)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
DECLARE
    assign CONSTANT oid := snowflake_internal.our_function('gene_assign', '{}');
    call CONSTANT text := format(':funcid %s ', snowflake_internal.our_function('gene_matches', '{int8,int8}'));
    -- In a stored expression: a column as the first argument, or as the one named id.
    by_position CONSTANT text := call || '[^{]*(?:[{]RELABELTYPE :arg )?[{]VAR :varno 1 :varattno ([0-9]+) ';
    by_name CONSTANT text := ':varattno ([0-9]+) [^{]*:name id :argnumber 0 ';
BEGIN
    RETURN QUERY
    SELECT attrelid, attname
    FROM (SELECT conrelid, (regexp_matches(conbin::text, pattern, 'g'))[1]::smallint AS num
          FROM pg_constraint, unnest(ARRAY[by_position, by_name]) AS pattern
          WHERE contype = 'c' AND coninhcount = 0 AND strpos(conbin::text, call) > 0) AS matched
    JOIN pg_attribute ON (attrelid, attnum) = (conrelid, num)
    UNION ALL
    -- Each of a trigger's arguments ends with a zero byte.
    SELECT tgrelid, convert_from(substr(tgargs, 1, position(decode('00', 'hex') IN tgargs) - 1),
                                 getdatabaseencoding())::name
    FROM pg_trigger WHERE tgfoid = assign AND tgnargs > 0 AND tgparentid = 0;
END $$;

-- The ID columns of all tables. A partition or a child has those of its parents too.
CREATE FUNCTION snowflake_internal.id_columns() RETURNS SETOF snowflake_internal.id_column
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
DECLARE
    integers CONSTANT oid[] := snowflake_internal.with_domains('{int2,int4,int8}');
    uuids CONSTANT oid[] := snowflake_internal.with_domains('{uuid}');
BEGIN
    RETURN QUERY
    WITH RECURSIVE family (rel, name, kind, root, depth) AS (
        SELECT rel, name, kind, rel, 0 FROM (
            SELECT * FROM snowflake_internal.columns_with_id_default()
            UNION ALL
            SELECT *, 'gene' FROM snowflake_internal.columns_declared_gene_ids()) AS declared
        UNION
        SELECT inhrelid, name, kind, root, depth + 1 FROM family JOIN pg_inherits ON inhparent = rel
    )
    -- A column that is declared in two ways holds gene IDs if either says so.
    SELECT rel::regclass, attnum, name, min(kind), attlen IN (2, 4), bool_or(kind = 'plain'),
           (array_agg(root ORDER BY depth DESC, root))[1]::regclass
    FROM family
    JOIN pg_attribute ON (attrelid, attname) = (rel, name)
    JOIN pg_class ON oid = rel
    WHERE relkind IN ('r', 'p', 'f') AND NOT pg_is_other_temp_schema(relnamespace)
      AND atttypid = ANY (CASE kind WHEN 'uuid' THEN uuids ELSE integers END)
    GROUP BY rel, attnum, name, attlen;
END $$;

-- Each column of each foreign key, with the column that it refers to. A key has a copy
-- for each partition at either end.
CREATE FUNCTION snowflake_internal.foreign_key_columns()
RETURNS TABLE (rel oid, num smallint, target_rel oid, target_num smallint, is_copy boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT conrelid, unnest(conkey), confrelid, unnest(confkey), conparentid <> 0
    FROM pg_constraint WHERE contype = 'f'
$$;

-- The last ID of a moment and the time in an ID, under the layouts in force. Unlike
-- the public functions they take any value, and give null if the layout is not known.
CREATE FUNCTION snowflake_internal.last_id_at(at timestamptz, is_gene boolean) RETURNS bigint
AS 'MODULE_PATHNAME', 'last_id_at_wrapper' LANGUAGE c STABLE STRICT;

CREATE FUNCTION snowflake_internal.time_of_id(id bigint, is_gene boolean) RETURNS timestamptz
AS 'MODULE_PATHNAME', 'time_of_id_wrapper' LANGUAGE c STABLE STRICT;

-- No rows means that all is well, so a check that passes over a table must say so.
CREATE FUNCTION snowflake_internal.skipped_as_locked(rel regclass) RETURNS snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'warning', rel::text,
           'the table was not checked in full, because another transaction has locked it',
           'Check again when that transaction has ended. The view pg_locks shows which it is.'
$$;
