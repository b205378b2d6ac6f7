-- As `whyslow report DIR --by overhead`.
SELECT
    coalesce(overhead, 'none') AS overhead,
    sum(cpu_ns) / 1e9 AS cpu_s,
    sum(cpu_ns) / (SELECT sum(cpu_ns) FROM profiles) AS share
FROM stacks
GROUP BY 1
ORDER BY cpu_s DESC, 1;
