-- Published values: RFC 9562, appendix A, and RT.Comb.
SELECT comb_time('017f22e2-79b0-7cc3-98c4-dc0c0c07398f') AS v7,
       comb_time('c232ab00-9414-11ec-b3c8-9f6bdeced846') AS v1,
       comb_time('1ec9414c-232a-6b00-b3c8-9f6bdeced846') AS v6;
SELECT comb_time('d01c25cc-63a7-47cc-b5ba-018e5f3bff48', 'sqlserver') AS sqlserver,
       comb_time('e25afe33-db2d-4502-9bf0-919001862cc4', ' Legacy') AS legacy,
       comb_time('018e5f3b-ff48-47cc-b5ba-d01c25cc63a7', 'postgresql') AS postgresql;

-- No time: version 4, another variant, nil, and more than a day of legacy ticks.
SELECT comb_time('d01c25cc-63a7-47cc-b5ba-018e5f3bff48') IS NULL,
       comb_time('017f22e2-79b0-7cc3-d8c4-dc0c0c07398f') IS NULL,
       comb_time('00000000-0000-0000-0000-000000000000') IS NULL,
       comb_time('ffffffff-ffff-ffff-ffff-ffffffffffff', 'legacy') IS NULL;

SELECT left(uuid::text, 15), comb_time(uuid) FROM comb_uuid('2022-02-22 19:22:22.0009+00') AS uuid;

SELECT comb_uuid('1969-12-31 23:59:59.999+00');
SELECT comb_uuid('infinity');
SELECT comb_time(comb_uuid(), 'mysql');

SELECT comb_floor('2022-02-22 19:22:22+00') AS exact, comb_floor('2022-02-22 19:22:22.0009+00') AS within,
       comb_floor('1969-12-31 23:59:59+00') AS before_1970;
SELECT comb_floor('10890-01-01 00:00+00');
SELECT comb_floor('-infinity');
