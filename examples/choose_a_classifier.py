"""Six classifiers over five folds: which is best, and where should its cutoff be?"""

import polars as pl

import polars_eval as pe

df = pl.read_csv("examples/data/tumours.csv")
board = pe.on(df).compare("actual", "score", metric="roc_auc", fold="fold")
print(board.select("model", "estimate", "p_adjusted", "tied_with_best", "beats_naive"))

winner = df.filter(model=board["model"][0])
best = pe.on(winner).best_cutoff("actual", "score", cost_fp=1, cost_fn=10, fold="fold")
print(best.select("cutoff", "cost", "held_out", "sensitivity", "specificity"))
