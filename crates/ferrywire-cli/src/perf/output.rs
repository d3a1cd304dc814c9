//! Results as ucx_perftest's table and CSV, or as JSON.
//!
//! Scripts cut these lines by column, so what ucx_perftest does not print goes to standard error.

use std::io::{self, IsTerminal, Write};
use std::sync::Mutex;

use anyhow::Result;
use serde_json::json;

use super::meter::{Report, Sample};
use super::options::Options;
use super::plan::{Test, spelling};

const RULE: &str = "+--------------+--------------+----------+---------+---------+----------+----------+-----------+-----------+";
const MIB: f64 = (1 << 20) as f64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Table,
    Csv,
    Json,
}

pub struct Printer {
    pub format: Format,
    final_only: bool,
    batches: Vec<String>,
    /// The heading in force, which is not printed again.
    heading: Mutex<String>,
}

impl Printer {
    pub fn new(options: &Options) -> Self {
        let format = match (options.json, options.csv) {
            (true, _) => Format::Json,
            (_, true) => Format::Csv,
            _ => Format::Table,
        };
        let names = options.batches.iter().filter_map(|path| path.file_name());
        let batches = names.map(|name| name.to_string_lossy().into_owned()).collect();
        Self { format, final_only: options.final_only, batches, heading: Mutex::default() }
    }

    pub fn begin(&self, label: &[String], test: &Test) -> Result<()> {
        let mut out = io::stdout().lock();
        let heading = match self.format {
            Format::Json => return Ok(()),
            Format::Csv => self.csv_heading(label, test),
            Format::Table if label.is_empty() => summary(test) + &self.table_heading(test),
            Format::Table => self.table_heading(test),
        };
        let mut current = self.heading.lock().expect("only the main thread prints headings");
        if *current != heading {
            writeln!(out, "{heading}")?;
            *current = heading;
        }
        if self.format == Format::Table && !self.final_only && !label.is_empty() {
            let name = format!("+{}", label.join("/"));
            writeln!(out, "{name}{}", RULE.get(name.len()..).unwrap_or_default())?;
        }
        Ok(())
    }

    pub fn progress(
        &self,
        label: &[String],
        test: &Test,
        thread: usize,
        sample: &Sample,
    ) -> Result<()> {
        if !self.final_only && self.format != Format::Json {
            self.row(label, &format!("[thread {thread}]"), test, sample)?;
        } else if thread == 0 && io::stderr().is_terminal() {
            eprint!("{} of {} iterations\r", sample.iterations, test.iterations);
        }
        Ok(())
    }

    pub fn finish(&self, label: &[String], test: &Test, report: &Report) -> Result<()> {
        if io::stderr().is_terminal() {
            eprint!("\x1b[K");
        }
        if self.format == Format::Json {
            return Ok(writeln!(io::stdout(), "{}", to_json(label, test, report))?);
        }
        let stage = if self.final_only { label.join("/") } else { "Final:".into() };
        self.row(label, &stage, test, &report.sample)?;
        if self.format == Format::Table && !self.final_only {
            eprintln!("Path: {}; bytes checked", report.path_names().join(", "));
        }
        Ok(())
    }

    fn row(&self, label: &[String], stage: &str, test: &Test, sample: &Sample) -> io::Result<()> {
        let Sample { iterations, percentile, recent, overall } = *sample;
        let [a, b, c] = [percentile, recent.latency, overall.latency].map(|seconds| seconds * 1e6);
        let [f, g] = [recent.messages, overall.messages];
        let [d, e] = [f, g].map(|rate| rate * test.size() as f64 / MIB);
        let mut out = io::stdout();
        if self.format == Format::Csv {
            let label: String = label.iter().map(|word| format!("{word},")).collect();
            writeln!(out, "{label}{iterations},{a:.3},{b:.3},{c:.3},{d:.2},{e:.2},{f:.0},{g:.0}")
        } else {
            let times = format!("{a:10.3} {b:9.3} {c:9.3}");
            writeln!(out, "{stage:<14} {iterations:13} {times} {d:11.2} {e:10.2} {f:11.0} {g:11.0}")
        }
    }

    fn csv_heading(&self, label: &[String], test: &Test) -> String {
        // After the batch files' words, a label ends with as many of these as it needs.
        let extra = ["test", "memory", "size"];
        let extra = &extra[extra.len() - (label.len() - self.batches.len())..];
        let names = self.batches.iter().map(String::as_str).chain(extra.iter().copied());
        let names: String = names.map(|name| format!("{name},")).collect();
        let rest = "avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr";
        format!("{names}iterations,{:.1}_percentile_lat,{rest}", test.percentile)
    }

    fn table_heading(&self, test: &Test) -> String {
        let time = if test.name.is_latency() { "latency (usec)" } else { "overhead (usec)" };
        let first = if self.final_only { "Test" } else { "Stage" };
        let percentile = format!("{:.1}%ile", test.percentile);
        let columns = "average | overall |  average |  overall |  average  |  overall  |";
        [
            format!("+{0:-<14}+{0:-<14}+{0:-<30}+{0:-<21}+{0:-<23}+", ""),
            format!("|{0:14}|{0:14}|{time:^30}|   bandwidth (MB/s)  |  message rate (msg/s) |", ""),
            RULE.into(),
            format!("|{first:^14}| # iterations |{percentile:^10}| {columns}"),
            RULE.into(),
        ]
        .join("\n")
    }
}

fn summary(test: &Test) -> String {
    let rows = [
        ("API:", "protocol layer".into()),
        ("Test:", spelling(test.name)),
        ("Data layout:", test.layout.map(spelling).join(",")),
        ("Send memory:", spelling(test.memory[0])),
        ("Recv memory:", spelling(test.memory[1])),
        ("Message size:", test.size().to_string()),
        ("Window size:", test.window.to_string()),
    ];
    let rows: String = rows.map(|(name, value)| format!("| {name:<14}{value:<91}|\n")).concat();
    format!("+{:-<106}+\n{rows}", "")
}

fn to_json(label: &[String], test: &Test, report: &Report) -> serde_json::Value {
    let Sample { iterations, percentile, overall, .. } = report.sample;
    json!({
        "label": label.join("/"),
        "test": test.name,
        "size": test.size(),
        "send_memory": test.memory[0],
        "receive_memory": test.memory[1],
        "threads": test.threads,
        "window": test.window,
        "iterations": iterations,
        "latency_us": overall.latency * 1e6,
        "percentile": test.percentile,
        "percentile_latency_us": percentile * 1e6,
        "bytes_per_second": overall.messages * test.size() as f64,
        "messages_per_second": overall.messages,
        "paths": report.path_names(),
    })
}
