//! Entry points: each reads its inputs, calls an algorithm, and packs the result.

mod class_ranks;
mod classes;
mod curve;
mod ordered;
mod ranks;
mod screen;
mod sums;

use crate::abi::export;

export!("class_ranks", class_ranks::ClassRanks);
export!("classes", classes::Classes);
export!("curve", curve::Curve);
export!("gain", ordered::Gain);
export!("irregular", screen::Irregular);
export!("placements", ranks::Placements);
export!("quantile", ordered::Quantile);
export!("ranks", ranks::Ranks);
export!("sums", sums::Sums);
