//! What repeated runs say together.

use plumb_model::Mean;

/// The ratio of two means, with its 95% confidence interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ratio {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Ratio {
    /// `b` over `a`, from runs that were made in pairs; `None` unless `a` is clearly above zero.
    ///
    /// The interval is Fieller's: all ratios `r` for which a paired t-test finds no difference
    /// between `b` and `r` times `a`. So what slows both runs of a pair alike does not widen it.
    pub fn of_pairs(a: &[f64], b: &[f64]) -> Option<Self> {
        (a.len() == b.len() && a.len() > 1).then_some(())?;
        let (mean_a, mean_b, count) = (Mean::of(a)?, Mean::of(b)?, a.len() as f64);
        let products = a.iter().zip(b).map(|(a, b)| (a - mean_a.value) * (b - mean_b.value));
        let covariance = products.sum::<f64>() / (count - 1.0) / count;
        let t_squared = student_t(a.len() - 1).powi(2);
        let square = mean_a.value.powi(2) - t_squared * mean_a.error.powi(2);
        let linear = mean_a.value * mean_b.value - t_squared * covariance;
        let constant = mean_b.value.powi(2) - t_squared * mean_b.error.powi(2);
        let (value, reach) =
            (mean_b.value / mean_a.value, (linear * linear - square * constant).max(0.0).sqrt());
        // Rounding must not leave the ratio outside its own interval.
        (square > 0.0).then(|| Self {
            value,
            low: ((linear - reach) / square).clamp(0.0, value),
            high: ((linear + reach) / square).max(value),
        })
    }

    pub fn is_significant(self) -> bool {
        !(self.low..=self.high).contains(&1.0)
    }
}

/// The value that Student's t exceeds in size one time in twenty.
fn student_t(freedom: usize) -> f64 {
    const FIRST: [f64; 5] = [12.706, 4.303, 3.182, 2.776, 2.571];
    // After those, a series in 1/freedom is within 0.2%.
    let inverse = 1.0 / freedom as f64;
    FIRST
        .get(freedom - 1)
        .copied()
        .unwrap_or(1.96 + inverse * (2.372 + inverse * (2.823 + inverse * 2.556)))
}

#[cfg(test)]
mod tests {
    use super::{Ratio, student_t};

    #[test]
    fn t_is_that_of_the_tables() {
        for (freedom, expected) in [(6, 2.447), (9, 2.262), (30, 2.042), (1000, 1.962)] {
            assert!((student_t(freedom) - expected).abs() < 0.003, "{freedom}");
        }
    }

    #[test]
    fn the_interval_holds_the_true_ratio_nineteen_times_in_twenty() {
        let mut random = fastrand::Rng::with_seed(4);
        let mut noise = || (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
        let mut trial = |_: &u32| {
            let pair = |_| {
                let load = 1.0 + noise() / 20.0;
                (load * 100.0 + 5.0 * noise(), load * 150.0 + 5.0 * noise())
            };
            let (a, b): (Vec<f64>, Vec<f64>) = (0..8).map(pair).unzip();
            Ratio::of_pairs(&a, &b).is_some_and(|ratio| (ratio.low..=ratio.high).contains(&1.5))
        };
        let hits = (0..4000).filter(&mut trial).count();
        assert!((3750..3850).contains(&hits), "{hits}");
    }
}
