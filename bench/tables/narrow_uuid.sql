-- 20M narrow rows over the 60 months from January 2020, with keys in no order, so that key ranges rule no file out.
CREATE TABLE narrow_uuid AS
SELECT md5(n::text)::uuid AS id,
       timestamp '2020-01-01' + (n - 1) * interval '7.88832 seconds' AS happened,
       (random() * 100000)::int AS amount
FROM generate_series(1, 20000000) n;
ALTER TABLE narrow_uuid ADD PRIMARY KEY (id);
