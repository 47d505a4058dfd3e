-- A role that can read everything and change nothing. Run it once for each server, as the master user.
CREATE ROLE datapump LOGIN;
GRANT pg_read_all_data TO datapump;

-- Then one of these:
--   \password datapump
--   GRANT rds_iam TO datapump;          -- for iam_auth = true

-- If PUBLIC may not connect, for each database:
--   GRANT CONNECT ON DATABASE vendas TO datapump;

-- A table with row-level security fails, rather than lose rows, unless the role is exempt:
--   ALTER ROLE datapump BYPASSRLS;
