-- Health, and the ways out of a wrong clock and of being a copy.

-- An obstacle is what stops IDs or, on a standby, would stop them once it was
-- promoted. A remedy is its hint. copied_by_promotion is never true, and keeps its place
-- because the columns after it are found by theirs.
CREATE FUNCTION snowflake_internal.generator_status(
    OUT worker_id integer, OUT layout text, OUT expires_at timestamptz,
    OUT last_id bigint, OUT clock_lead interval, OUT ids_issued bigint, OUT waits bigint,
    OUT clock_steps_back bigint, OUT ignored_clock_jump interval, OUT mark bigint,
    OUT problem text, OUT gene_worker_bits integer, OUT gene_clock_lead interval,
    OUT gene_mark bigint, OUT gene_problem text,
    OUT in_recovery boolean, OUT copied_from text, OUT copied_by_promotion boolean,
    OUT obstacle text, OUT remedy text, OUT gene_obstacle text, OUT gene_remedy text,
    OUT first_worker_id integer, OUT worker_count integer, OUT layout_fingerprint text,
    OUT incarnation bigint, OUT system_identifier bigint)
AS 'MODULE_PATHNAME', 'generator_status_wrapper' LANGUAGE c VOLATILE PARALLEL RESTRICTED;

-- The status with one verdict, trouble, which is null if all is well. Gene IDs
-- count only in a database that has made some. snowflake_fleet() reads this view
-- on other servers, which may have other versions, so it only ever gains columns.
CREATE VIEW snowflake_internal.health AS
SELECT coalesce(obstacle, CASE WHEN gene_mark IS NOT NULL THEN gene_obstacle END) AS trouble,
       pg_catalog.clock_timestamp() AS clock, status.*
FROM snowflake_internal.generator_status() AS status;
GRANT SELECT ON snowflake_internal.health TO PUBLIC;

CREATE VIEW snowflake_status AS
SELECT worker_id, layout, expires_at, last_id, clock_lead, ids_issued, waits, clock_steps_back,
       ignored_clock_jump, mark, problem, gene_worker_bits, gene_clock_lead, gene_mark,
       gene_problem, in_recovery, CASE WHEN in_recovery THEN trouble END AS problem_if_promoted,
       copied_from
FROM snowflake_internal.health;
GRANT SELECT ON snowflake_status TO PUBLIC;
COMMENT ON VIEW snowflake_status IS 'the health of the generator';

-- Its page says which server last made IDs here; see src/ids/copies.rs.
CREATE SEQUENCE snowflake_internal.origin;
SELECT snowflake_internal.make_private('TABLE', 'snowflake_internal.origin');

CREATE FUNCTION snowflake_internal.record_origin() RETURNS void
AS 'MODULE_PATHNAME', 'record_origin_wrapper' LANGUAGE c;
SELECT snowflake_internal.record_origin();
DROP FUNCTION snowflake_internal.record_origin();

-- What to do if this server is a copy, or else null.
CREATE FUNCTION snowflake_internal.copy_advice() RETURNS text
AS 'MODULE_PATHNAME', 'copy_advice_wrapper' LANGUAGE c VOLATILE PARALLEL RESTRICTED;

CREATE FUNCTION snowflake_accept_copy() RETURNS void
AS 'MODULE_PATHNAME', 'snowflake_accept_copy_wrapper' LANGUAGE c VOLATILE;
COMMENT ON FUNCTION snowflake_accept_copy()
IS 'vouches that the server this one was copied from makes no more IDs; superuser only';

CREATE FUNCTION snowflake_reset_clock() RETURNS void
AS 'MODULE_PATHNAME', 'snowflake_reset_clock_wrapper' LANGUAGE c VOLATILE;
COMMENT ON FUNCTION snowflake_reset_clock()
IS 'resumes from the present clock, at the risk of repeating IDs; superuser only';
