//! Entry points: each reads its inputs, calls an algorithm, and packs the result.

mod bins;
mod class_ranks;
mod classes;
mod comoments;
mod curve;
mod fits;
mod histogram;
mod lists;
mod numbers;
mod ordered;
mod ranks;
mod samples;
mod sampling;
mod screen;
mod sums;
mod two_samples;

use crate::system::abi::export;

export!("binned_ranks", histogram::BinnedRanks);
export!("binned_sums", bins::BinnedSums);
export!("class_ranks", class_ranks::ClassRanks);
export!("classes", classes::Classes);
export!("comoments", comoments::CoMoments);
export!("concentration", fits::Concentration);
export!("curve", curve::Curve);
export!("deal", sampling::Deal);
export!("draws", sums::Draws);
export!("fraction", sampling::Fraction);
export!("group_numbers", numbers::GroupNumbers);
export!("histogram", histogram::Histogram);
export!("influence", ranks::Influence);
export!("influence_squares", ranks::InfluenceSquares);
export!("irregular", screen::Irregular);
export!("isotonic", fits::Isotonic);
export!("label_sets", lists::LabelSets);
export!("line", fits::Line);
export!("lists", lists::Lists);
export!("merge_histograms", histogram::MergeHistograms);
export!("quantile", ordered::Quantile);
export!("ranked_list", ordered::RankedList);
export!("ranks", ranks::Ranks);
export!("samples", samples::Samples);
export!("shuffle", sampling::Shuffle);
export!("sums", sums::Sums);
export!("two_samples", two_samples::TwoSamples);
