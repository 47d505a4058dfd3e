-- 5M rows in time order over the 60 months from January 2020: a table that mostly grows at its end.
CREATE TABLE payments (
    id           bigint NOT NULL,
    customer_id  int,
    reference    uuid,
    amount       numeric(12, 2),
    currency     text,
    status       text,
    disputed     boolean,
    payment_date timestamp,
    updated_at   timestamptz,
    note         text,
    details      jsonb
);
INSERT INTO payments
SELECT n,
       random() * 500000,
       md5(n::text)::uuid,
       random() * 5000,
       ('{BRL,USD,EUR}'::text[])[round(1 + 2 * random())],
       ('{paid,pending,refunded,failed}'::text[])[round(1 + 3 * random())],
       random() < 0.1,
       moment,
       (moment + random() * interval '48 hours') AT TIME ZONE 'UTC',
       CASE WHEN random() < 0.5 THEN 'order ' || md5(random()::text) END,
       jsonb_build_object('installments', round(1 + 11 * random())::int)
FROM (
    SELECT n, timestamp '2020-01-01' + (n - 1) * interval '31.55328 seconds' AS moment
    FROM generate_series(1, 5000000) n
) numbered;
ALTER TABLE payments ADD PRIMARY KEY (id);
