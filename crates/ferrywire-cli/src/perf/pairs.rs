//! `perf --gpu-pairs`: checks and times messages, puts and gets from each GPU of this machine to each other.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use ferrywire::{Gpu, Vendor};

use super::meter::Report;
use super::options::Options;
use super::output::{Format, Printer};
use super::plan::{Name, Place, spelling};
use super::rank::Rank;

const SHORT: usize = 8;
const LONG: usize = 16 << 20;
const TEST_TIME: Duration = Duration::from_millis(100);
const HEADINGS: [&str; 7] =
    ["GPUs", "memory", "latency us", "send GB/s", "put GB/s", "get GB/s", "path"];

pub fn run(rank: &Rank, options: &Options, printer: &Printer) -> Result<()> {
    let gpus = ferrywire::gpus().context("--gpu-pairs needs a GPU")?;
    let (mut out, table) = (io::stdout(), printer.format == Format::Table);
    if table {
        gpus.iter().try_for_each(|gpu| writeln!(out, "{} {}", name_of(gpu), gpu.name))?;
        writeln!(out, "\n{}", line(HEADINGS.map(String::from)))?;
    }
    for (from, to) in pairs(&gpus) {
        let pair = format!("{}>{}", name_of(from), name_of(to));
        for place in places(from.vendor) {
            let measure = |name, size: usize| -> Result<Report> {
                let mut test = options.flags.test(name, vec![size])?;
                (test.memory, test.devices) = ([place; 2], [from.index, to.index]);
                test.time_limit = test.time_limit.or(Some(TEST_TIME));
                let label = [pair.clone(), spelling(place), spelling(name)];
                let report = rank.lead(&test, &|_, _| Ok(())).with_context(|| label.join(" "))?;
                if !table {
                    printer.begin(&label, &test)?;
                    printer.finish(&label, &test, &report)?;
                }
                Ok(report)
            };
            let latency = measure(Name::TagLat, SHORT)?;
            let long = [
                measure(Name::TagBw, LONG)?,
                measure(Name::UcpPutBw, LONG)?,
                measure(Name::UcpGet, LONG)?,
            ];
            if table {
                writeln!(out, "{}", row(&pair, place, &latency, &long))?;
            }
        }
    }
    if table {
        writeln!(
            out,
            "\nLatency is for 8 B one way, and bandwidth and path for 16 MiB. All bytes were checked."
        )?;
    }
    Ok(())
}

/// In both directions. A vendor's only GPU is paired with itself.
fn pairs(gpus: &[Gpu]) -> impl Iterator<Item = (&Gpu, &Gpu)> {
    gpus.iter().flat_map(move |from| {
        let others = gpus.iter().filter(|to| to.vendor == from.vendor && to.index != from.index);
        let others = Some(Vec::from_iter(others)).filter(|others| !others.is_empty());
        others.unwrap_or(vec![from]).into_iter().map(move |to| (from, to))
    })
}

/// Memory that a peer can map, and memory that it cannot.
fn places(vendor: Vendor) -> [Place; 2] {
    match vendor {
        Vendor::Rocm => [Place::Rocm, Place::RocmManaged],
        _ => [Place::Cuda, Place::CudaAsync],
    }
}

fn name_of(gpu: &Gpu) -> String {
    format!("{}:{}", spelling(places(gpu.vendor)[0]), gpu.index)
}

fn row(pair: &str, place: Place, latency: &Report, long: &[Report; 3]) -> String {
    let mut paths = Vec::from_iter(long.iter().flat_map(Report::path_names));
    paths.sort_unstable();
    paths.dedup();
    let [send, put, get] =
        long.each_ref().map(|at| format!("{:.1}", at.sample.overall.messages * LONG as f64 / 1e9));
    let latency = format!("{:.2}", latency.sample.percentile * 1e6);
    line([pair.into(), spelling(place), latency, send, put, get, paths.join(", ")])
}

fn line([pair, memory, latency, send, put, get, path]: [String; 7]) -> String {
    format!("{pair:<15} {memory:<12} {latency:>10} {send:>10} {put:>10} {get:>10}   {path}")
}
