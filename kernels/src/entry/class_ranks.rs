//! Ranking measures from one score per class.

use polars_core::prelude::*;
use serde::Deserialize;

use super::ranks::fields;
use crate::input::columns::Numbers;
use crate::input::layout::{Cases, Layout, flatten, lists, record, transpose};
use crate::ranking::measures::{Measures, measure};
use crate::sorting::sorted::{Payload, Rows, Sorted};
use crate::sorting::steps::{Path, by_label};
use crate::system::abi::Kernel;

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Pairing {
    /// Each class against the rest.
    Rest,
    /// The same with every class given equal weight, which makes the mean area Hand and Till's.
    Balanced,
    /// The mean of each class against each other one. A partial area needs this.
    Pairs,
    /// One result, over every pair of a row and a class.
    Pooled,
}

/// Inputs: the number of each row's class, or a list of them, then one score per class. Gives a
/// list of results.
#[derive(Deserialize)]
pub struct ClassRanks {
    layout: Layout,
    measures: Measures,
    pairing: Pairing,
}

/// For each result row, one over the total weight of each class.
fn balance(cases: &Cases, weights: &[f64], class_of: &[usize], count: usize) -> Vec<Vec<f64>> {
    let members = cases.groups.members();
    cases.each(weights, |_, group, weights| {
        let mut totals = vec![0.0; count];
        for &row in &members[group] {
            totals[class_of[row as usize]] += weights[row as usize];
        }
        let inverse = |&total: &f64| if total > 0.0 { 1.0 / total } else { 0.0 };
        totals.iter().map(inverse).collect()
    })
}

/// From lists of classes: 0 for each row, or NaN for a null; and by row and class, who has which.
fn memberships(column: &Series, count: usize) -> PolarsResult<(Vec<f64>, Vec<bool>)> {
    let (classes, lengths) = flatten(column)?;
    let mut classes = Numbers::new(&classes)?.to_vec().into_iter();
    let mut members = vec![false; lengths.len() * count];
    for (own, length) in members.chunks_mut(count).zip(lengths) {
        let known = classes
            .by_ref()
            .take(length)
            .filter(|class| (0.0..count as f64).contains(class));
        known.for_each(|class| own[class as usize] = true);
    }
    let absent = Numbers::new(&column.is_null().into_series())?.to_vec();
    let rows = absent
        .iter()
        .map(|&absent| if absent == 0.0 { 0.0 } else { f64::NAN });
    Ok((rows.collect(), members))
}

fn sort_pooled(cases: &Cases) -> PolarsResult<Sorted<2>> {
    let mut scores = cases.column(1)?.clone();
    for column in &cases.columns[2..] {
        scores.append(column)?;
    }
    polars_ensure!(scores.len() < 1 << 31, ComputeError: "over 2^31 class scores");
    let rows = Rows {
        score: &Numbers::new(&scores)?,
        label: None,
        weight: None,
    };
    let groups = cases.groups.repeat(cases.columns.len() - 1);
    Ok(Sorted::new(&groups, rows, Payload::Row))
}

impl Kernel for ClassRanks {
    fn dtype(&self, inputs: &[Field]) -> PolarsResult<DataType> {
        let each = DataType::Struct(fields(&self.measures)).implode();
        self.layout
            .dtype(inputs, vec![Field::new("classes".into(), each)])
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let cases = self.layout.open(inputs)?;
        let (count, rows) = (cases.columns.len() - 1, cases.groups.rows);
        polars_ensure!(count > 0, ComputeError: "too few inputs");
        let (mut weights, mut class_of) = (cases.weights(), Vec::new());
        let (classes, members) = match cases.column(0)?.dtype() {
            DataType::List(_) => memberships(cases.column(0)?, count)?,
            _ => (cases.numbers(0)?.to_vec(), Vec::new()),
        };
        for (weight, class) in weights.iter_mut().zip(classes) {
            let known = (0.0..count as f64).contains(&class);
            class_of.push(if known { class as usize } else { 0 });
            *weight = if known { *weight } else { 0.0 };
        }
        let balanced = matches!(self.pairing, Pairing::Balanced | Pairing::Pairs);
        let scales = balanced.then(|| balance(&cases, &weights, &class_of, count));
        let pooled = self.pairing == Pairing::Pooled;
        let width = if pooled { 1 } else { count };
        let mut table = vec![Vec::new(); cases.shown.len() * width];
        for column in 0..width {
            let sorted = match pooled {
                true => sort_pooled(&cases),
                false => super::ordered::sort(&cases, column + 1),
            }?;
            let results = cases.each(&weights, |result, group, weights| {
                let against = |rival: Option<usize>| {
                    let mass = |item: &[u64; 2]| {
                        let at = item[1] as usize;
                        let (class, row) = if pooled {
                            (at / rows, at % rows)
                        } else {
                            (column, at)
                        };
                        let own = class_of[row];
                        let counts = own == class || rival.is_none_or(|rival| own == rival);
                        let scale = scales.as_ref().map_or(1.0, |all| all[result][own]);
                        let weight = if counts { weights[row] * scale } else { 0.0 };
                        let is_member = members.get(row * count + class).copied();
                        by_label(&[u64::from(is_member.unwrap_or(own == class))], weight)
                    };
                    measure(&Path::new(&sorted, group, mass), &self.measures.all)
                };
                let is_rival = |&rival: &usize| {
                    rival != column && scales.as_ref().is_some_and(|all| all[result][rival] > 0.0)
                };
                if self.pairing != Pairing::Pairs || !(0..count).any(|rival| is_rival(&rival)) {
                    return against(None);
                }
                let pairs: Vec<_> = (0..count).filter(is_rival).map(Some).map(against).collect();
                let mean = |i| pairs.iter().map(|pair| pair[i]).sum::<f64>() / pairs.len() as f64;
                (0..pairs[0].len()).map(mean).collect()
            });
            for (result, values) in results.into_iter().enumerate() {
                table[result * width + column] = values;
            }
        }
        let flat = record(table.len(), &transpose(&fields(&self.measures), &table))?;
        let lengths = vec![width; cases.shown.len()];
        cases.finish(vec![lists(flat.with_name("classes".into()), &lengths)?])
    }
}
