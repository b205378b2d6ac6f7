"""Runs an export's own queries, and writes their rows as JSON: engines.py duckdb|spark EXPORT OUT."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

Rows = list[dict[str, object]]
QUERIES = ["totals", "functions", "by_label", "overheads", "topdown"]
# The columns that the shipped queries do not read.
NESTED = """
SELECT labels['rack'] AS rack, count(DISTINCT date) AS days, year(min(started)) AS year, sum(cpu_ns) / 1e9 AS cpu_s
FROM profiles GROUP BY 1 ORDER BY cpu_s DESC"""
UNDER_MAIN = "SELECT sum(cpu_ns) / 1e9 AS total_s FROM stacks WHERE array_contains(stack, 'main')"


def duckdb_engine(export: Path) -> Callable[[str], Rows]:
    import duckdb

    connection = duckdb.connect()
    connection.execute("SET VARIABLE whyslow = ?", [str(export)])

    def run(sql: str) -> Rows:
        result = connection.execute(sql)
        return [dict(zip([column[0] for column in result.description], row)) for row in result.fetchall()]

    return run


def spark_engine(export: Path) -> Callable[[str], Rows]:
    import pyspark
    from pyspark.sql import SparkSession

    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_HOME": str(Path(pyspark.__file__).parent)}
    # Three JVMs that live for a minute would spend most of it on optimizing.
    os.environ["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    builder = SparkSession.builder.master("local-cluster[2,1,1024]").config("spark.ui.enabled", "false")
    spark = builder.config("spark.sql.shuffle.partitions", "2").getOrCreate()
    spark.conf.set("whyslow", str(export))
    # The driver is listed too.
    deadline = time.monotonic() + 180
    while len(spark.sparkContext._jsc.sc().statusTracker().getExecutorInfos()) < 3:
        if time.monotonic() > deadline:
            raise TimeoutError("two workers did not start")
        time.sleep(0.2)
    return lambda sql: [row.asDict() for row in spark.sql(sql).collect()]


def main(engine: str, export: Path, out: Path) -> None:
    run = {"duckdb": duckdb_engine, "spark": spark_engine}[engine](export)

    def run_file(name: str) -> Rows:
        statements = (export / "sql" / f"{name}.sql").read_text().split(";\n")[:-1]
        return [run(statement) for statement in statements][-1]

    run_file(engine)
    results = {name: run_file(name) for name in QUERIES} | {"racks": run(NESTED), "main": run(UNDER_MAIN)}
    out.write_text(json.dumps(results, default=float))


main(sys.argv[1], Path(sys.argv[2]).resolve(), Path(sys.argv[3]))
