-- Health, and the way out of a wrong clock.

CREATE FUNCTION snowflake_internal.generator_status(
    OUT worker_id integer, OUT layout text, OUT expires_at timestamptz,
    OUT last_id bigint, OUT clock_lead interval, OUT ids_issued bigint, OUT waits bigint,
    OUT clock_steps_back bigint, OUT ignored_clock_jump interval, OUT mark bigint,
    OUT problem text, OUT gene_worker_bits integer, OUT gene_clock_lead interval,
    OUT gene_mark bigint, OUT gene_problem text)
AS 'MODULE_PATHNAME', 'generator_status_wrapper' LANGUAGE c VOLATILE PARALLEL RESTRICTED;

CREATE VIEW snowflake_status AS SELECT * FROM snowflake_internal.generator_status();
GRANT SELECT ON snowflake_status TO PUBLIC;
COMMENT ON VIEW snowflake_status IS 'the health of the generator';

CREATE FUNCTION snowflake_reset_clock() RETURNS void
AS 'MODULE_PATHNAME', 'snowflake_reset_clock_wrapper' LANGUAGE c VOLATILE;
COMMENT ON FUNCTION snowflake_reset_clock()
IS 'resumes from the present clock, at the risk of repeating IDs; superuser only';
