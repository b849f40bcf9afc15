-- Published values: Wikipedia's "Snowflake ID", and Discord's API reference.
SELECT * FROM snowflake_parse(1541815603606036480);
SELECT * FROM snowflake_parse(175928847299117063, 'discord');
SELECT layout, created_at, worker_id FROM snowflake_guess(175928847299117063)
WHERE layout IN ('discord', 'baidu', 'js');
SELECT count(*) FROM snowflake_guess(42);

SELECT * FROM snowflake_layouts;

-- A layout per row; fields that a layout lacks are null.
SELECT layout, parsed.*
FROM unnest('{gene,js,mastodon,sonyflake,baidu,"TWITTER, epoch=2021-01-01"}'::text[]) AS layout,
     snowflake_parse(1234567890123456, layout) AS parsed;
SELECT * FROM snowflake_parse(-1, 'tsid');
SELECT snowflake_parse(NULL) IS NULL, snowflake_time(1, NULL) IS NULL;

SELECT snowflake_make('2022-06-28 16:07:40.105999+00', 378, 0),
       snowflake_floor('2022-06-28 16:07:40.105+00'),
       snowflake_floor('2010-11-04 01:42:54.656+00') AS before_epoch,
       snowflake_floor('2014-09-01 00:00:00.019+00', 'sonyflake') AS second_tick;

-- The session's zone has no say in an epoch.
SET timezone = 'Asia/Kathmandu';
SELECT snowflake_time(0, 'js epoch=2021-01-01') = '2021-01-01 00:00+00';
RESET timezone;

-- With a layout, they can be indexed.
CREATE TABLE t (id bigint);
CREATE INDEX ON t (snowflake_time(id, 'twitter'));
CREATE INDEX ON t (snowflake_time(id));

SELECT snowflake_parse(-1);
SELECT snowflake_time(9007199254740992, 'js');
SELECT snowflake_time(9223372036854775807, 'time=62 sequence=1');
SELECT snowflake_parse(1, 'twiter');
SELECT snowflake_parse(1, 'time=43 worker=10 sequence=12');
SELECT snowflake_floor('infinity');
SELECT snowflake_floor('-infinity');
SELECT snowflake_floor('2081-01-01');
SELECT snowflake_floor('2025-01-01', 'baidu');
SELECT snowflake_make('2000-01-01', 1, 1);
SELECT snowflake_make('2020-01-01', 1024, 0);
SELECT snowflake_make('2020-01-01', 0, -1);
SELECT snowflake_next_many(-1);
SELECT snowflake_next_many(100000001);
SELECT count(*) FROM snowflake_next_many(0);
