-- 20M narrow rows over the 60 months from January 2020, with ascending keys.
CREATE TABLE narrow_serial AS
SELECT n::bigint AS id,
       timestamp '2020-01-01' + (n - 1) * interval '7.88832 seconds' AS happened,
       (random() * 100000)::int AS amount
FROM generate_series(1, 20000000) n;
ALTER TABLE narrow_serial ADD PRIMARY KEY (id);
