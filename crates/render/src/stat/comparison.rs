//! Two commands' counts, side by side.

use std::fmt::{self, Formatter};

use plumb_analysis::stat::{Ratio, Tally};
use plumb_model::Mean;
use serde_json::json;

use super::Layout;
use super::line::in_unit;

pub struct ComparisonText<'a> {
    pub commands: [&'a str; 2],
    pub tallies: &'a [Tally; 2],
    pub layout: &'a Layout,
}

struct Row {
    name: String,
    unit: String,
    /// Each mean with its decimals, or why there is none.
    means: [Result<(f64, usize), &'static str>; 2],
    ratio: Option<Ratio>,
}

impl ComparisonText<'_> {
    fn rows(&self) -> Vec<Row> {
        let [a, b] = self.tallies;
        let counted = a.lines().into_iter().zip(b.lines()).map(|(a, b)| Row {
            // The mean of small counts needs its fraction.
            means: [&a, &b].map(|line| {
                in_unit(line).map(|(mean, decimals)| {
                    (mean, if mean < 100.0 { decimals.max(1) } else { decimals })
                })
            }),
            ratio: Ratio::of_pairs(a.runs, b.runs),
            unit: a.event.unit.name.clone(),
            name: a.name,
        });
        let elapsed = Row {
            name: "elapsed".to_owned(),
            unit: "msec".to_owned(),
            means: [a, b]
                .map(|tally| Ok((Mean::of(&tally.elapsed).unwrap_or_default().value / 1e6, 2))),
            ratio: Ratio::of_pairs(&a.elapsed, &b.elapsed),
        };
        counted.chain([elapsed]).collect()
    }
}

impl fmt::Display for ComparisonText<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (rows, runs) = (self.rows(), self.tallies[0].elapsed.len());
        match self.layout {
            Layout::Text(numbers) => {
                let [a, b] = self.commands;
                writeln!(f, "\n Comparison of {runs} runs each:\n\n   A: {a}\n   B: {b}\n")?;
                let width = rows.iter().map(|row| row.name.chars().count()).max().unwrap_or(0);
                writeln!(f, "{:>18} {:>18} {:4} {:width$} {:>8}  95% interval", "A", "B", "unit", "event", "B/A")?;
                for Row { name, unit, means, ratio } in rows {
                    let [a, b] = means.map(|mean| mean.map_or_else(str::to_owned, |(mean, decimals)| numbers.grouped(mean, decimals)));
                    let verdict = ratio.map(|ratio| {
                        let [value, low, high] = [ratio.value, ratio.low, ratio.high].map(|value| numbers.plain(value, 3));
                        let way = if ratio.value > 1.0 { "  B is higher" } else { "  B is lower" };
                        format!("{value:>8}  {low} to {high}{}", if ratio.is_significant() { way } else { "" })
                    });
                    let line = format!("{a:>18} {b:>18} {unit:4} {name:width$} {}", verdict.unwrap_or_default());
                    writeln!(f, "{}", line.trim_end())?;
                }
                writeln!(f)
            }
            Layout::Separated(separator) => rows.into_iter().try_for_each(|Row { name, unit, means, ratio }| {
                let means = means.map(|mean| mean.map_or_else(str::to_owned, |(mean, _)| format!("{mean:.6}")));
                let ratio = ratio.map(|ratio| [ratio.value, ratio.low, ratio.high].map(|value| format!("{value:.6}"))).unwrap_or_default();
                writeln!(f, "{}", [&means[..], &[unit, name], &ratio].concat().join(separator))
            }),
            Layout::Json => rows.into_iter().try_for_each(|Row { name, unit, means, ratio }| {
                let [a, b] = means.map(|mean| mean.ok().map(|(mean, _)| mean));
                let (value, low, high) = (ratio.map(|ratio| ratio.value), ratio.map(|ratio| ratio.low), ratio.map(|ratio| ratio.high));
                writeln!(f, "{}", json!({ "event": name, "unit": unit, "runs": runs, "a": a, "b": b, "ratio": value, "low": low, "high": high }))
            }),
        }
    }
}
