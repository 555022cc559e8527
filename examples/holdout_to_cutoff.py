"""From scikit-learn's digits (is it an 8?) to one final look at the validation part."""

import polars as pl
from sklearn import datasets, ensemble, linear_model, naive_bayes

import polars_eval as pe

pixels, digit = datasets.load_digits(return_X_y=True)
df = pl.DataFrame(pixels / 16).with_columns(eight=digit == 8)
features, costs = df.columns[:-1], {"cost_fp": 1, "cost_fn": 5}
df = df.eval.split((80, 20), stratify="eight").eval.kfold(5, stratify="eight")

models = {
    "logistic": linear_model.LogisticRegression(max_iter=1000),
    "forest": ensemble.RandomForestClassifier(50, random_state=0),
    "bayes": naive_bayes.GaussianNB(),
}
# Each remedy is applied inside the training folds only.
tried = pl.concat(
    df.eval.cross_validate(models, target="eight", resample=remedy).with_columns(
        pl.format("{} {}", "model", pl.lit(remedy or "plain"))
    )
    for remedy in (None, "undersample", "smote")
)
board = pe.on(tried).compare("actual", "predicted", metric="average_precision", fold="fold")
print(board.select("model", "estimate", "tied_with_best"))

name, remedy = board["model"][0].split()
best = tried.filter(model=board["model"][0]).eval.best_cutoff("actual", "predicted", **costs)
balanced = df if remedy == "plain" else getattr(df.eval, remedy)("eight")
train, validation = balanced.filter(split="train"), df.filter(split="validation")
model = models[name].fit(train[features], train["eight"])

final = validation.with_columns(p=model.predict_proba(validation[features])[:, 1])
options = {"metrics": ["average_precision", "cost"], "cutoff": best["cutoff"][0], **costs}
print(final.eval.interval("eight", "p", **options))
