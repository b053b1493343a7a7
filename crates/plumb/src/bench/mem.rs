//! `plumb bench mem`.

use anyhow::{Result, ensure};
use clap::Args;
use plumb_microbench::find_bit;
use plumb_microbench::mem::{self, Meter, Routine};

use super::{Benchmark, Collection, Entry, Format, MAX_LOOPS, MAX_REPEAT, Settings, up_to};
use crate::output::print;

pub const COLLECTION: Collection = Collection {
    name: "mem",
    about: "Copying, filling and scanning memory",
    benchmarks: &[
        Entry::new::<Memcpy>("memcpy", "Copy a buffer, in several ways"),
        Entry::new::<Memset>("memset", "Fill a buffer, in several ways"),
        Entry::new::<FindBit>("find_bit", "Visit the set bits of bitmaps, in two ways"),
    ],
};

#[derive(Clone)]
struct Size {
    bytes: usize,
    /// The heading repeats it as it was typed.
    text: String,
}

fn size(text: &str) -> Result<Size, &'static str> {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.to_ascii_uppercase().as_str() {
        "" | "B" => 0,
        "K" | "KB" => 10,
        "M" | "MB" => 20,
        "G" | "GB" => 30,
        "T" | "TB" => 40,
        _ => return Err("write a whole number, then B, KB, MB, GB or TB"),
    };
    let bytes = number.parse::<u64>().ok().and_then(|number| number.checked_mul(1 << shift));
    let bytes = bytes.and_then(|bytes| usize::try_from(bytes).ok()).filter(|&bytes| bytes > 0);
    let bytes =
        bytes.ok_or("a size is at least one byte, and no more than the machine's memory")?;
    Ok(Size { bytes, text: text.to_owned() })
}

#[derive(Args)]
struct Buffer {
    /// The buffer's size, in B, KB, MB, GB or TB
    #[arg(short, long, default_value = "1MB", value_parser = size)]
    size: Size,
    /// The routine to time; `help` lists them
    #[arg(short, long, value_name = "NAME", default_value = "all")]
    function: String,
    /// Times to go through the buffer
    #[arg(short, long = "nr_loops", value_name = "N", default_value_t = 1)]
    #[arg(value_parser = up_to::<u64>(MAX_LOOPS))]
    loops: u64,
    /// Count CPU cycles, not time
    #[arg(short, long)]
    cycles: bool,
}

impl Buffer {
    fn compare<F: Copy>(
        self,
        settings: Settings,
        routines: &[Routine<F>],
        measure: fn(F, usize, u64, &Meter) -> plumb_microbench::Result<f64>,
    ) -> Result<()> {
        if self.function == "help" {
            print("Available functions:\n")?;
            return routines.iter().try_for_each(|Routine { name, description, .. }| {
                print(format_args!("\t{name} ... {description}\n"))
            });
        }
        let is_chosen = |routine: &&Routine<F>| ["all", routine.name].contains(&&*self.function);
        let chosen: Vec<_> = routines.iter().filter(is_chosen).collect();
        ensure!(
            !chosen.is_empty(),
            "there is no function `{}`; `-f help` lists them",
            self.function
        );
        let meter = if self.cycles { Meter::cycles()? } else { Meter::Seconds };
        let bytes = self.size.bytes as f64 * self.loops as f64;
        for Routine { name, description, run } in chosen {
            print(format_args!("# function '{name}' ({description})\n"))?;
            if settings.format == Format::Default {
                print(format_args!("# Copying {} bytes ...\n\n", self.size.text))?;
            }
            let cost = measure(*run, self.size.bytes, self.loops, &meter)?;
            let figure = if self.cycles { cost / bytes } else { bytes / cost };
            let (scaled, unit) = if self.cycles { (figure, "cycles/byte") } else { speed(figure) };
            match settings.format {
                Format::Default => print(format_args!(" {scaled:14.6} {unit}\n"))?,
                Format::Simple => print(format_args!("{figure:.6}\n"))?,
            }
        }
        Ok(())
    }
}

fn speed(mut rate: f64) -> (f64, &'static str) {
    for unit in ["bytes/sec", "KB/sec", "MB/sec"] {
        if rate < 1024.0 {
            return (rate, unit);
        }
        rate /= 1024.0;
    }
    (rate, "GB/sec")
}

#[derive(Args)]
struct Memcpy {
    #[command(flatten)]
    buffer: Buffer,
}

impl Benchmark for Memcpy {
    fn run(self, settings: Settings) -> Result<()> {
        self.buffer.compare(settings, mem::COPIES, mem::copy)
    }
}

#[derive(Args)]
struct Memset {
    #[command(flatten)]
    buffer: Buffer,
}

impl Benchmark for Memset {
    fn run(self, settings: Settings) -> Result<()> {
        self.buffer.compare(settings, mem::FILLS, mem::fill)
    }
}

#[derive(Args)]
struct FindBit {
    /// Batches to average
    #[arg(short = 'i', long, value_name = "N", default_value_t = 5)]
    #[arg(value_parser = up_to::<u32>(MAX_REPEAT))]
    outer_iterations: u32,
    /// Walks over the bitmap in a batch
    #[arg(short = 'j', long, value_name = "N", default_value_t = 100_000)]
    #[arg(value_parser = up_to::<u64>(MAX_LOOPS))]
    inner_iterations: u64,
}

impl Benchmark for FindBit {
    fn run(self, _: Settings) -> Result<()> {
        let walks = self.inner_iterations;
        for (size, set) in find_bit::cases() {
            let times = find_bit::measure(size, set, self.outer_iterations, walks);
            print(format_args!("{walks} operations {set} bits set of {size} bits\n"))?;
            for (label, time) in
                [("for_each_set_bit took:", times.skipping), ("test_bit loop took:", times.testing)]
            {
                let (mean, error) = (time.value, time.error);
                print(format_args!("  Average {label:22} {mean:.3} usec (+- {error:.3} usec)\n"))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_and_speeds_go_by_1024() {
        let bytes = |text| super::size(text).ok().map(|size| size.bytes);
        assert_eq!(["7", "7b", "2Kb", "3MB"].map(bytes), [7, 7, 2048, 3 << 20].map(Some));
        assert_eq!(["", "0", "MB", "1.5MB", "-1", "1é", "99999999999TB"].map(bytes), [None; 7]);
        assert_eq!(super::speed(1536.0), (1.5, "KB/sec"));
        assert_eq!(super::speed(2f64.powi(41)), (2048.0, "GB/sec"));
    }
}
