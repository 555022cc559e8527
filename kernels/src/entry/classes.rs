//! Counts per class.

use polars_core::prelude::*;
use serde::Deserialize;

use crate::counting::classes::{Class, count};
use crate::input::groups::Groups;
use crate::input::layout::{Layout, float_fields, floats, lists, record, take};
use crate::system::abi::Kernel;

/// Inputs: actual and predicted labels of one type. Gives a list of classes, sorted by label.
#[derive(Deserialize)]
pub struct Classes {
    layout: Layout,
}

impl Kernel for Classes {
    fn dtype(&self, inputs: &[Field]) -> PolarsResult<DataType> {
        dtype_of_classes(&self.layout, inputs, self.layout.first_dtype(inputs)?)
    }

    fn run(&self, inputs: &[Series]) -> PolarsResult<Series> {
        let cases = self.layout.open(inputs)?;
        let rows = cases.groups.rows;
        let mut labels = cases.column(0)?.clone();
        labels.append(cases.column(1)?)?;
        let codes = Groups::from_keys(std::slice::from_ref(&labels), 2 * rows)?;
        let mut weights = cases.weights();
        if labels.has_nulls() {
            // Nulls have the lowest code.
            for (row, weight) in weights.iter_mut().enumerate() {
                if codes.of(row) == 0 || codes.of(rows + row) == 0 {
                    *weight = 0.0;
                }
            }
        }
        let members = cases.groups.members();
        let groups = cases.each(&weights, |_, group, weights| {
            let members = members[group].iter().map(|&row| row as usize);
            count(members.map(|row| (codes.of(row), codes.of(rows + row), weights[row])))
        });
        cases.finish(vec![class_lists(&groups, &labels, &codes)?])
    }
}

pub fn dtype_of_classes(
    layout: &Layout,
    inputs: &[Field],
    label: DataType,
) -> PolarsResult<DataType> {
    let mut fields = vec![Field::new("label".into(), label)];
    fields.extend(float_fields(["tp", "fp", "fn", "tn"]));
    let each = DataType::Struct(fields).implode();
    layout.dtype(inputs, vec![Field::new("classes".into(), each)])
}

/// The classes of each group, under the `labels` from which their `codes` were made.
pub fn class_lists(groups: &[Vec<Class>], labels: &Series, codes: &Groups) -> PolarsResult<Series> {
    let flat = groups.concat();
    let witnesses: Vec<_> = flat
        .iter()
        .map(|class| codes.witnesses[class.code])
        .collect();
    let column = |name, get: fn(&Class) -> f64| floats(name, flat.iter().map(get).collect());
    let fields = [
        take(labels, &witnesses)?.with_name("label".into()),
        column("tp", |class| class.tp),
        column("fp", |class| class.fp),
        column("fn", |class| class.fn_),
        column("tn", |class| class.tn),
    ];
    let lengths: Vec<_> = groups.iter().map(Vec::len).collect();
    let flat = record(flat.len(), &fields)?.with_name("classes".into());
    lists(flat, &lengths)
}
