//! The times that end the text layout.

use std::fmt::{self, Formatter};
use std::time::Duration;

use plumb_model::Mean;

use super::Numbers;

/// `elapsed` has each run's nanoseconds.
pub(super) fn write(
    f: &mut Formatter<'_>,
    numbers: &Numbers,
    elapsed: &[f64],
    cpu_times: Option<[Duration; 2]>,
    lists_runs: bool,
) -> fmt::Result {
    let seconds: Vec<f64> = elapsed.iter().map(|nanoseconds| nanoseconds / 1e9).collect();
    let mean = Mean::of(&seconds).unwrap_or_default();
    if seconds.len() <= 1 {
        writeln!(f, " {:>17} seconds time elapsed\n", numbers.plain(mean.value, 9))?;
        let Some([user, system]) =
            cpu_times.map(|times| times.map(|time| numbers.plain(time.as_secs_f64(), 9)))
        else {
            return Ok(());
        };
        return writeln!(f, " {user:>17} seconds user\n {system:>17} seconds sys\n\n");
    }
    // Two digits more than the error leaves certain.
    let decimals = 2 + (-mean.error.log10()).ceil().clamp(0.0, 7.0) as usize;
    let plain = |value| numbers.plain(value, decimals);
    if lists_runs {
        let indent = " ".repeat(18usize.saturating_sub(plain(mean.value).len()));
        writeln!(f, "{indent}# Table of individual measurements:")?;
        for run in &seconds {
            let (sign, distance) =
                (if *run < mean.value { '-' } else { '+' }, (run - mean.value).abs());
            let bar = "#".repeat(1 + (20.0 * distance / run).min(100.0) as usize);
            writeln!(f, " {:>17} ({sign}{}) {bar}", plain(*run), plain(distance))?;
        }
        writeln!(f, "\n{indent}# Final result:")?;
    }
    let spread = numbers.plain(mean.percent_error(), 2);
    writeln!(
        f,
        " {:>17} +- {} seconds time elapsed  ( +-{spread:>6}% )\n",
        plain(mean.value),
        plain(mean.error)
    )
}
