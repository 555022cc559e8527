"""Gates a Spark job before it writes. Run it from the clone's root, with Java installed."""

import os
import runpy
import sys

from pyspark.sql import SparkSession

import polars_eval as pe

os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
local = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
spark = SparkSession.builder.master("local[2]").config(map=local | {"spark.ui.enabled": False})
runpy.run_path("examples/deliveries.py")  # simulates half a year of scored deliveries
log, gates = spark.getOrCreate().read.parquet("deliveries.parquet"), "examples/nightly.toml"

baseline = pe.distributed.summarize_spark(log.where("date < '2024-04-01'"), spec=gates).baseline(
    gates
)
summary = pe.distributed.summarize_spark(log, spec=gates)
result = summary.gate(gates, baseline=baseline, since="2024-06-30")
print(result)
if result.passed:
    log.where("date = '2024-06-30'").write.mode("overwrite").parquet("shipped")
