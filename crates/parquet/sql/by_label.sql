-- As `whyslow report DIR --by service,version`. Any other label is labels['NAME'].
SELECT
    service,
    version,
    count(*) AS profiles,
    sum(cpu_ns) / 1e9 AS cpu_s,
    sum(cpu_ns) / (SELECT sum(cpu_ns) FROM profiles) AS share
FROM profiles
GROUP BY service, version
ORDER BY cpu_s DESC, service NULLS LAST, version NULLS LAST;
