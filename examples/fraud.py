"""50,000 cases with 500 frauds: what a stratified split and each remedy do to the counts."""

import polars as pl

import polars_eval as pe

cases = pl.DataFrame({"id": range(50_000)})
cases = cases.with_columns(fraud=pl.col("id") % 100 == 0, amount=pl.col("id") % 997)
print("naive accuracy", pe.on(cases).naive_accuracy("fraud").item())

parts = pe.on(cases).split((80, 20), stratify="fraud")
for name, frame in {
    "split": parts,
    "undersample": pe.on(parts).undersample("fraud"),
    "oversample": pe.on(parts).oversample("fraud"),
    "smote": pe.on(parts).smote("fraud", features=["amount"]),
}.items():
    print(name, frame.group_by("split", "fraud").len().sort("split", "fraud").rows())
