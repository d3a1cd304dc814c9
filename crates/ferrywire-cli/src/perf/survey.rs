//! What `perf` does when no test is named: tag latency and bandwidth by size and kind of memory.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::meter::Report;
use super::options::Options;
use super::output::{Format, Printer};
use super::plan::{Name, Place, Test, spelling};
use super::rank::Rank;

const SIZES: [usize; 7] = [8, 256, 4 << 10, 64 << 10, 1 << 20, 4 << 20, 32 << 20];
const TEST_TIME: Duration = Duration::from_millis(150);
/// Tests shorten so as to end by then, which leaves a loaded machine room to finish within 20 s.
const TOTAL_TIME: Duration = Duration::from_secs(10);

pub fn run(rank: &Rank, options: &Options, printer: &Printer) -> Result<()> {
    let start = Instant::now();
    let (places, gpu_note) = match (&options.flags.memory, ferrywire::gpus()) {
        (Some(_), _) => (vec![None], None),
        (None, Ok(gpus)) => {
            let names: Vec<_> =
                gpus.iter().map(|gpu| format!("GPU {}: {}", gpu.index, gpu.name)).collect();
            let present = |place: &Place| gpus.iter().any(|gpu| gpu.vendor == place.vendor());
            let devices = [Place::Cuda, Place::Rocm].into_iter().filter(present);
            let places = [Place::Host].into_iter().chain(devices).map(Some);
            (places.collect(), Some(names.join("\n")))
        }
        (None, Err(why)) => {
            (vec![Some(Place::Host)], Some(format!("No GPU, so host memory only: {why}")))
        }
    };
    let messages = options.flags.messages().unwrap_or(SIZES.map(|size| vec![size]).into());

    let mut out = io::stdout();
    let table = printer.format == Format::Table;
    match gpu_note {
        Some(note) if table => writeln!(out, "{note}\n")?,
        Some(note) => eprintln!("{note}"),
        None => {}
    }
    if table {
        writeln!(
            out,
            "{}",
            line(["memory", "size", "latency us", "GB/s", "msg/s", "path"].map(String::from))
        )?;
    }

    let mut tests_left = (2 * places.len() * messages.len()) as u32;
    for (place, pieces) in
        places.iter().flat_map(|place| messages.iter().map(move |pieces| (place, pieces)))
    {
        let mut measure = |name| -> Result<(Test, Report)> {
            let mut test = options.flags.test(name, pieces.clone())?;
            test.memory = place.map_or(test.memory, |place| [place; 2]);
            // Half of a test's share goes to setting up, warming up and checking.
            let share = TOTAL_TIME.saturating_sub(start.elapsed()) / tests_left;
            test.time_limit = test.time_limit.or(Some(TEST_TIME.min(share / 2)));
            tests_left -= 1;
            let label = [spelling(name), memory_name(&test), test.size().to_string()];
            let report = rank.lead(&test, &|_, _| Ok(())).with_context(|| label.join(" "))?;
            if !table {
                printer.begin(&label, &test)?;
                printer.finish(&label, &test, &report)?;
            }
            Ok((test, report))
        };
        let ((test, latency), (_, bandwidth)) = (measure(Name::TagLat)?, measure(Name::TagBw)?);
        if table {
            writeln!(out, "{}", row(&test, &latency, &bandwidth))?;
        }
    }
    if table {
        writeln!(out, "\nLatency is the median, one way. The bytes of every test were checked.")?;
    }
    Ok(())
}

fn row(test: &Test, latency: &Report, bandwidth: &Report) -> String {
    let mut paths = bandwidth.path_names();
    paths.extend(
        latency.path_names().into_iter().filter(|name| !bandwidth.path_names().contains(name)),
    );
    let rate = bandwidth.sample.overall.messages;
    line([
        memory_name(test),
        size_name(test.size()),
        format!("{:.2}", latency.sample.percentile * 1e6),
        format!("{:.3}", rate * test.size() as f64 / 1e9),
        format!("{rate:.0}"),
        paths.join(", "),
    ])
}

fn line([memory, size, latency, bandwidth, rate, path]: [String; 6]) -> String {
    format!("{memory:<12} {size:>8} {latency:>12} {bandwidth:>10} {rate:>11}   {path}")
}

fn memory_name(test: &Test) -> String {
    let [from, to] = test.memory.map(spelling);
    if from == to { from } else { format!("{from}>{to}") }
}

fn size_name(size: usize) -> String {
    let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    let exact = units.into_iter().find(|&(unit, _)| size > 0 && size.is_multiple_of(unit));
    let (unit, name) = exact.unwrap_or((1, "B"));
    format!("{} {name}", size / unit)
}
