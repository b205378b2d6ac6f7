//! Shares that are known from samples, and how far they can be off.

/// With fewer samples, a share of a half could be off by ten points.
pub const FEW_SAMPLES: u64 = 100;
/// Fewer samples say too little about their own spread.
const FEWEST_SAMPLES: u64 = 3;

/// A share from 0 to 1, or a mean, with its 95% interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ratio {
    pub value: f64,
    /// `None` if too few bursts saw it.
    pub interval: Option<(f64, f64)>,
}

/// The Wilson score interval for a share of `count` samples.
pub(crate) fn interval(share: f64, count: f64) -> (f64, f64) {
    const Z_SQUARED: f64 = 1.96 * 1.96;
    let margin = (Z_SQUARED * (count * share * (1.0 - share) + Z_SQUARED / 4.0)).sqrt();
    let bound =
        |margin: f64| ((count * share + Z_SQUARED / 2.0 + margin) / (count + Z_SQUARED)).clamp(0.0, 1.0);
    (bound(-margin), bound(margin))
}

/// `part` of `whole`, as seen in so many samples. What one sample's records show is far from independent.
pub(crate) fn observed_share(part: u64, whole: u64, samples: u64) -> Ratio {
    let value = crate::share(part, whole);
    Ratio { value, interval: (samples >= FEWEST_SAMPLES).then(|| interval(value, samples as f64)) }
}

#[test]
fn the_interval_is_wilsons() {
    let (low, high) = interval(0.5, 100.0);
    assert!((low - 0.4038).abs() < 1e-4 && (high - 0.5962).abs() < 1e-4);
    assert_eq!(interval(0.0, 0.0), (0.0, 1.0));
}
