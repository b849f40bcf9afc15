-- Trying a widening without locking anyone out.
--
-- Only PostgreSQL can tell whether a view or a CHECK still makes sense when a column is wider. So we
-- make empty, wide copies of the tables in scratch schemas, make all that depends on them there, and
-- roll it back. Each definition has the schemas of its names, and we replace those.

-- The scratch schema for one of the user's. The trial's number is random, so that nobody can have
-- prepared one.
CREATE FUNCTION snowflake_internal.scratch_schema(tbl regclass, trial bigint, schema oid) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    number CONSTANT bigint := (trial << 32) + schema::bigint;
    name CONSTANT text := 'snowflake_move_' || number;
BEGIN
    IF to_regnamespace(name) IS NULL THEN
        PERFORM snowflake_internal.create_move_schema(tbl, number);
        EXECUTE format('GRANT ALL ON SCHEMA %I TO PUBLIC', name);
    END IF;
    RETURN name;
END $$;

-- Runs a command on the copies, which are given as an object from each name to that of its copy.
-- Gives the obstacle if it fails.
CREATE FUNCTION snowflake_internal.try_command(c snowflake_internal.command, copies jsonb, path text)
RETURNS SETOF snowflake_internal.obstacle
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
DECLARE
    copy record;
BEGIN
    FOR copy IN SELECT * FROM jsonb_each_text(copies) WHERE strpos(c.statement, key) > 0 LOOP
        c.statement := regexp_replace(
            c.statement, format('(?<![\w"$.])%s(?![\w"$])', snowflake_internal.regexp_quote(copy.key)),
                                      replace(copy.value, '\', '\\'), 'g');
    END LOOP;
    c.type := NULL;
    PERFORM snowflake_internal.run_command(c, path);
EXCEPTION WHEN syntax_error_or_access_rule_violation OR feature_not_supported OR data_exception THEN
    RETURN NEXT (c.subject, format('With the wider columns, %s can''t be made again: %s.', c.subject,
                                   regexp_replace(SQLERRM, 'snowflake_move_[0-9]+\.', '', 'g')),
                 'Change it so that it works with bigint too.'::text);
END $$;

-- The commands for a copy of a table, with those constraints and indexes that it does not inherit.
CREATE FUNCTION snowflake_internal.copy_commands(rel regclass, types jsonb) RETURNS SETOF snowflake_internal.command
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN NEXT snowflake_internal.table_command(rel, rel::text, types, rel);
    RETURN QUERY
    SELECT c.* FROM snowflake_internal.structures(rel) AS s, snowflake_internal.remaking(
        catalog, id, snowflake_internal.structure_statement(s, rel::text, name), snowflake_internal.owner_of(rel)) AS c
    WHERE kind NOT IN ('NOT NULL', 'FOREIGN KEY', 'STATISTICS') AND (NOT is_inherited OR kind = 'CONSTRAINT');
END $$;

-- Tries the dependents of the tables that are wide so far, and rolls them back with SF001. A function
-- may have namesakes that are not copied, so its calls lose their schema, and the path has both.
CREATE FUNCTION snowflake_internal.try_dependents(
    tbl regclass, trial bigint, tables oid[], retyped text[], copies jsonb, path text)
RETURNS SETOF snowflake_internal.obstacle
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    failures snowflake_internal.obstacle[] := '{}';
    d snowflake_internal.dependent;
    c snowflake_internal.command;
    host regclass;
    object record;
    scratch text;
BEGIN
    BEGIN
        FOR d IN SELECT * FROM snowflake_internal.dependents(tables, retyped)
            WHERE catalog <> 'pg_publication_rel'::regclass LOOP
            c := snowflake_internal.creation(d);
            host := (snowflake_internal.recipe(d)).host;
            CONTINUE WHEN c.statement IS NULL OR NOT snowflake_internal.may_act_for(c.role);
            SELECT to_regnamespace(schema) AS home, schema, identity, quote_ident(proname) AS function INTO object
            FROM pg_identify_object(CASE WHEN host IS NULL THEN d.catalog ELSE 'pg_class' END, coalesce(host, d.id), 0)
            LEFT JOIN pg_proc ON (tableoid, oid) = (d.catalog, d.id);
            scratch := snowflake_internal.scratch_schema(tbl, trial, object.home);

            IF host IS NULL THEN
                c.statement := overlay(c.statement PLACING scratch
                                       FROM strpos(c.statement, object.schema || '.' || object.function)
                                       FOR length(object.schema));
                path := format('pg_catalog, %s, %s, %s', scratch, object.schema, path);
                copies := copies || jsonb_build_object(object.schema || '.' || object.function, object.function);
            ELSIF NOT copies ? host::text THEN
                copies := copies || jsonb_build_object(
                    host::text, scratch || substr(host::text, length(object.schema) + 1));
                IF d.catalog = 'pg_class'::regclass THEN
                    c.statement := format('CREATE VIEW %s AS %s', host, pg_get_viewdef(host));
                ELSE
                    PERFORM snowflake_internal.run_as(c.role, format(
                        CASE (SELECT relkind FROM pg_class WHERE oid = host) WHEN 'v' THEN 'CREATE VIEW %s AS TABLE %s'
                             ELSE 'CREATE TABLE %s (LIKE %s)' END, copies ->> host::text, host), path);
                END IF;
            END IF;
            failures := failures || ARRAY(SELECT snowflake_internal.try_command(c, copies, path));
            -- What depends on an object that has failed is tried with the original.
            IF host IS NOT NULL AND to_regclass(copies ->> host::text) IS NULL THEN
                copies := copies - host::text;
            END IF;
        END LOOP;
        RAISE SQLSTATE 'SF001';
    EXCEPTION WHEN SQLSTATE 'SF001' THEN
        RETURN QUERY SELECT * FROM unnest(failures);
    END;
END $$;

-- Tries each state that the tables will be in, as they are widened one after the other.
CREATE FUNCTION snowflake_internal.try_widening(tbl regclass, col name, order_of_tables oid[], path text)
RETURNS SETOF snowflake_internal.obstacle
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET check_function_bodies = off
    SET client_min_messages = warning SET default_tablespace = '' AS $$
DECLARE
    retyped CONSTANT text[] := ARRAY(SELECT attrelid || '.' || attnum FROM snowflake_internal.narrow_columns(tbl, col));
    failures snowflake_internal.obstacle[] := '{}';
    trial CONSTANT bigint := uuid_hash(gen_random_uuid()) & 2147483647;
    tables oid[] := '{}';
    copies jsonb := '{}';
    root oid;
    types jsonb;
    member pg_class;
BEGIN
    BEGIN
        FOREACH root IN ARRAY order_of_tables LOOP
            CONTINUE WHEN NOT snowflake_internal.may_act_for(snowflake_internal.owner_of(root));
            types := snowflake_internal.wider_types(tbl, col, root);
            FOR member IN SELECT * FROM snowflake_internal.members(root)
                WHERE relkind <> 'f' AND snowflake_internal.may_act_for(relowner) LOOP
                copies := copies || jsonb_build_object(
                    member.oid::regclass::text, format(
                        '%s.%I', snowflake_internal.scratch_schema(tbl, trial, member.relnamespace), member.relname));
                failures := failures || ARRAY(SELECT snowflake_internal.try_command(c, copies, path)
                                              FROM snowflake_internal.copy_commands(member.oid, types) AS c);
                IF to_regclass(copies ->> member.oid::regclass::text) IS NULL THEN
                    RAISE SQLSTATE 'SF001';
                END IF;
                tables := tables || member.oid;
            END LOOP;
            failures := failures || ARRAY(
                SELECT snowflake_internal.try_dependents(tbl, trial, tables, retyped, copies, path));
        END LOOP;
        RAISE SQLSTATE 'SF001';
    EXCEPTION WHEN SQLSTATE 'SF001' THEN
        RETURN QUERY SELECT DISTINCT ON (object) * FROM unnest(failures) WHERE problem !~ 'relation .* does not exist';
    END;
END $$;
