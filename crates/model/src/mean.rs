//! The mean of several measurements, and how far to trust it.

/// All is zero for no measurements.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mean {
    pub value: f64,
    /// The standard error of the mean; zero for a single measurement.
    pub error: f64,
}

impl Mean {
    pub fn of(values: &[f64]) -> Option<Self> {
        let count = values.len() as f64;
        let value = values.iter().sum::<f64>() / count;
        let squares: f64 = values.iter().map(|one| (one - value).powi(2)).sum();
        (!values.is_empty())
            .then(|| Self { value, error: (squares / (count - 1.0).max(1.0) / count).sqrt() })
    }

    pub fn percent_error(self) -> f64 {
        if self.value == 0.0 { 0.0 } else { 100.0 * self.error / self.value }
    }
}

impl FromIterator<f64> for Mean {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        Self::of(&Vec::from_iter(values)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::Mean;

    #[test]
    fn the_error_is_that_of_the_mean() {
        assert_eq!(Mean::from_iter([30.0, 50.0]), Mean { value: 40.0, error: 10.0 });
        assert_eq!(Mean::from_iter([30.0, 50.0]).percent_error(), 25.0);
        assert_eq!(Mean::from_iter([7.0]), Mean { value: 7.0, error: 0.0 });
        assert_eq!(Mean::from_iter([0.0, 0.0]).percent_error(), 0.0);
    }
}
