-- The type of a move changes, and the functions behind this view go with it. The view stays, with its
-- privileges and whatever reads it, and gets its query back.
CREATE OR REPLACE VIEW snowflake_moves AS
SELECT NULL::regclass AS tbl, NULL::regclass AS target, NULL::text AS phase, NULL::bigint AS rows_copied,
       NULL::bigint AS rows_total, NULL::bigint AS backlog, NULL::timestamptz AS started_at, NULL::timestamptz AS eta;
