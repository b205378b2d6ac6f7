-- As `whyslow report DIR --by cpu_model`. Each profile weighs by its user time, whatever its core's width and clock.
WITH sums AS (
    SELECT
        cpu_model,
        sum(cpu_ns) AS cpu_ns,
        sum(CASE WHEN topdown_source IS NOT NULL THEN user_ns END) AS covered_ns,
        sum(frontend_bound_ns) AS frontend_ns,
        sum(bad_speculation_ns) AS speculation_ns,
        sum(backend_bound_ns) AS backend_ns,
        sum(retiring_ns) AS retiring_ns,
        sum(unexplained_ns) AS unexplained_ns,
        -- Not every processor's counters divide the back end.
        sum(memory_bound_ns) / sum(CASE WHEN memory_bound_ns IS NOT NULL THEN backend_bound_ns END) AS memory_part,
        sum(core_bound_ns) / sum(CASE WHEN core_bound_ns IS NOT NULL THEN backend_bound_ns END) AS core_part
    FROM profiles
    GROUP BY cpu_model
)
SELECT
    cpu_model,
    cpu_ns / 1e9 AS cpu_s,
    frontend_ns / covered_ns AS frontend_bound,
    speculation_ns / covered_ns AS bad_speculation,
    backend_ns / covered_ns AS backend_bound,
    retiring_ns / covered_ns AS retiring,
    unexplained_ns / covered_ns AS unexplained,
    memory_part * backend_ns / covered_ns AS memory_bound,
    core_part * backend_ns / covered_ns AS core_bound
FROM sums
ORDER BY cpu_s DESC, cpu_model NULLS LAST;
