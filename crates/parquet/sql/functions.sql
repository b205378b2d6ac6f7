-- The top functions, as in `whyslow report DIR`.
SELECT
    name,
    module,
    sum(self_ns) / 1e9 AS self_s,
    sum(total_ns) / 1e9 AS total_s,
    sum(self_ns) / (SELECT sum(cpu_ns) FROM profiles) AS self_share,
    sum(total_ns) / (SELECT sum(cpu_ns) FROM profiles) AS total_share
FROM functions
GROUP BY name, module
ORDER BY self_s DESC, total_s DESC, name, module
LIMIT 50;
