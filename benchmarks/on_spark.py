"""The benchmark case of Spark, on this machine alone. The rows are cached, and the session warm."""

import os
import sys
import tempfile

from common import US, Case, scores

import polars_eval as pe


def cached():
    from pyspark.sql import SparkSession

    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    settings = {"driver.host": "127.0.0.1", "driver.bindAddress": "127.0.0.1", "ui.enabled": False}
    settings |= {"driver.memory": "10g", "ui.showConsoleProgress": False}
    builder = SparkSession.builder.master("local[2]")
    spark = builder.config(map={f"spark.{k}": v for k, v in settings.items()}).getOrCreate()
    with tempfile.TemporaryDirectory() as folder:
        scores()["y", "s"].write_parquet(f"{folder}/scores.parquet")
        frame = spark.read.parquet(folder).cache()
        frame.count()
    for warm_up in (ours, evaluator):
        warm_up(frame.sample(0.01, seed=0))
    return frame


def ours(frame):
    return pe.distributed.summarize_spark(frame, "y", "s", metrics="roc_auc").score()["roc_auc"][0]


def evaluator(frame):
    from pyspark.ml.evaluation import BinaryClassificationEvaluator

    return BinaryClassificationEvaluator(rawPredictionCol="s", labelCol="y").evaluate(frame)


CASES = {"AUC on Spark": Case(cached, {US: ours, "Spark's evaluator": evaluator}, 1e-4)}
