-- The header of `whyslow report DIR`.
SELECT
    count(*) AS profiles,
    count(DISTINCT host) AS hosts,
    sum(samples) AS samples,
    sum(cpu_ns) / 1e9 AS cpu_s,
    sum(user_ns) / 1e9 AS user_s,
    sum(kernel_ns) / 1e9 AS system_s
FROM profiles;
