//! Fits of actuals on predictions. The inputs of each are the actual and the prediction.

use polars_core::prelude::*;
use rayon::prelude::*;
use serde::Deserialize;

use super::ordered::sort;
use super::ranks;
use crate::fitting::concentration::gini;
use crate::fitting::isotonic::{Block, blocks, excursion};
use crate::fitting::{Case, line};
use crate::input::columns::{self, Numbers};
use crate::input::layout::{Cases, Layout, float_fields, floats, lists, record, transpose};
use crate::sorting::sorted::{Payload, is_positive};
use crate::system::abi::Kernel;
use crate::system::memory::stride;

/// `work` on the cases of each result row, from the highest prediction down.
fn in_order<T: Send>(cases: &Cases, work: impl Fn(&[Case]) -> T + Sync) -> PolarsResult<Vec<T>> {
    let (actuals, sorted) = (cases.numbers(0)?.to_vec(), sort(cases, 1)?);
    Ok(cases.each(&cases.weights(), |_, group, weights| {
        let mut own = Vec::with_capacity(cases.groups.sizes[group]);
        for bucket in sorted.buckets(group) {
            own.extend(bucket.items.iter().map(|item| Case {
                actual: actuals[item[1] as usize],
                predicted: bucket.score(item),
                weight: match cases.weight.is_some() || cases.is_resampled() {
                    true => weights[item[1] as usize],
                    false => 1.0,
                },
            }));
        }
        own.retain(|case| case.weight > 0.0 && !case.actual.is_nan());
        work(&own)
    }))
}

/// As `in_order`, for actuals of 0 and 1. They ride along in the sort, which spares a gather.
fn labels_in_order<const W: usize, T: Send>(
    cases: &Cases,
    work: impl Fn(&[Case]) -> T + Sync,
) -> PolarsResult<Vec<T>> {
    let sorted = ranks::sort::<W>(cases, Payload::Weight)?;
    let of_group = |&group: &usize| {
        let mut own = Vec::with_capacity(cases.groups.sizes[group]);
        for bucket in sorted.buckets(group) {
            own.extend(bucket.items.iter().map(|item| Case {
                actual: f64::from(u8::from(is_positive(item))),
                predicted: bucket.score(item),
                weight: item.get(1).map_or(1.0, |&bits| f64::from_bits(bits)),
            }));
        }
        work(&own)
    };
    Ok(cases.shown.par_iter().map(of_group).collect())
}

#[derive(Deserialize)]
pub struct Concentration {
    layout: Layout,
}

impl Kernel for Concentration {
    fn dtype(&self, inputs: &[Field]) -> PolarsResult<DataType> {
        self.layout.dtype(inputs, float_fields(["gini"]))
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let cases = self.layout.open(inputs)?;
        cases.finish(vec![floats("gini", in_order(&cases, gini)?)])
    }
}

#[derive(Deserialize)]
pub struct Isotonic {
    layout: Layout,
    labels: bool,
}

const BLOCK: [&str; 4] = ["low", "high", "weight", "observed"];

impl Kernel for Isotonic {
    fn dtype(&self, inputs: &[Field]) -> PolarsResult<DataType> {
        let blocks = DataType::Struct(float_fields(BLOCK)).implode();
        let mut fields = float_fields(["excursion"]);
        fields.push(Field::new("blocks".into(), blocks));
        self.layout.dtype(inputs, fields)
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let cases = self.layout.open(inputs)?;
        let fit = |own: &[Case]| rayon::join(|| excursion(own), || blocks(own));
        let found = match (self.labels && !cases.is_resampled(), &cases.weight) {
            (false, _) => in_order(&cases, fit),
            (true, None) => labels_in_order::<1, _>(&cases, fit),
            (true, Some(_)) => labels_in_order::<2, _>(&cases, fit),
        }?;
        let (excursions, blocks): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        let lengths: Vec<_> = blocks.iter().map(Vec::len).collect();
        let blocks = blocks.concat();
        let figures: [fn(&Block) -> f64; 4] =
            [|b| b.low, |b| b.high, |b| b.weight, Block::observed];
        let column = |(name, figure)| floats(name, blocks.iter().map(figure).collect());
        let columns: Vec<_> = BLOCK.into_iter().zip(figures).map(column).collect();
        let listed = record(blocks.len(), &columns)?.with_name("blocks".into());
        cases.finish(vec![
            floats("excursion", excursions),
            lists(listed, &lengths)?,
        ])
    }
}

/// For each part of the rows, the cases of each group in their order.
fn by_group(cases: &Cases, actuals: &Numbers, predictions: &Numbers) -> Vec<Vec<Vec<Case>>> {
    let (rows, sizes) = (cases.groups.rows, &cases.groups.sizes);
    let stride = stride(rows, 8 * sizes.len());
    let of_task = |task: usize| {
        let share = |size: &usize| Vec::with_capacity(size / rows.div_ceil(stride) * 17 / 16);
        let mut groups: Vec<_> = sizes.iter().map(share).collect();
        let mut read = [[1.0; columns::BLOCK]; 3];
        for block in columns::blocks(task * stride..rows.min((task + 1) * stride)) {
            let given = [Some(actuals), Some(predictions), cases.weight.as_ref()];
            for (column, out) in given.iter().flatten().zip(&mut read) {
                column.floats(block.start, &mut out[..block.len()]);
            }
            for (i, &group) in cases.groups.of_block(block).iter().enumerate() {
                let [actual, predicted, weight] = [0, 1, 2].map(|k| read[k][i]);
                groups[group as usize].push(Case {
                    actual,
                    predicted,
                    weight,
                });
            }
        }
        groups
    };
    (0..rows.div_ceil(stride))
        .into_par_iter()
        .map(of_task)
        .collect()
}

/// For a logistic line the predictions are logits.
#[derive(Deserialize)]
pub struct Line {
    layout: Layout,
    logistic: bool,
}

const LINE: [&str; 13] = [
    "slope",
    "intercept",
    "centre",
    "level",
    "inverse00",
    "inverse01",
    "inverse11",
    "slope2",
    "slope3",
    "slope4",
    "intercept2",
    "intercept3",
    "intercept4",
];

impl Line {
    fn figures(&self, mut own: Vec<Case>, is_resampled: bool) -> Option<Vec<f64>> {
        // Under a rising line, a case that is certain and right has a likelihood of 1.
        let all = own.len();
        own.retain(|case| case.predicted.is_finite());
        let line = line::Line::fit(&own, self.logistic)?;
        if own.len() < all && line.slope <= 0.0 {
            return None;
        }
        let powers = line.influence_powers(if is_resampled { &[] } else { &own });
        let first = [line.slope, line.intercept(), line.centre, line.level];
        Some([&first[..], &line.inverse, &powers].concat())
    }
}

impl Kernel for Line {
    fn dtype(&self, inputs: &[Field]) -> PolarsResult<DataType> {
        self.layout.dtype(inputs, float_fields(LINE))
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let cases = self.layout.open(inputs)?;
        let (actuals, predictions) = (cases.numbers(0)?, cases.numbers(1)?);
        let of = |mut own: Vec<Case>| {
            own.retain(|c| c.weight > 0.0 && !(c.actual + c.predicted).is_nan());
            let figures = self.figures(own, cases.is_resampled());
            figures.unwrap_or_else(|| vec![f64::NAN; LINE.len()])
        };
        let found: Vec<_> = if cases.is_resampled() {
            let (actuals, predictions) = (actuals.to_vec(), predictions.to_vec());
            cases.each(&cases.weights(), |_, _, weights| {
                let case = |row: usize| Case {
                    actual: actuals[row],
                    predicted: predictions[row],
                    weight: weights[row],
                };
                of((0..weights.len()).map(case).collect())
            })
        } else {
            let groups = by_group(&cases, &actuals, &predictions);
            let each = |&group: &usize| {
                of(groups
                    .iter()
                    .map(|part| &part[group][..])
                    .collect::<Vec<_>>()
                    .concat())
            };
            cases.shown.par_iter().map(each).collect()
        };
        cases.finish(transpose(&float_fields(LINE), &found))
    }
}
