-- 1.5M rows of 40 columns, in no order, over 2,000 days: the hardest table to partition.
SELECT 'CREATE TABLE wide AS SELECT n::bigint AS id, '
    || $$date '2019-01-01' + trunc(random() * 2000)::int AS day, $$
    || string_agg(
           CASE position % 4
               WHEN 0 THEN '(random() * 1000000)::int'
               WHEN 1 THEN 'random()'
               WHEN 2 THEN $$'k' || (random() * 50)::int$$
               ELSE '(random() * 10000)::numeric(10, 2)'
           END || ' AS c' || position, ', ' ORDER BY position)
    || ' FROM generate_series(1, 1500000) n'
FROM generate_series(1, 38) position
\gexec
ALTER TABLE wide ADD PRIMARY KEY (id);
