//! The sums as text.

use std::io::{self, Write};

use super::summary::{Fallback, Summary, Traffic};
use crate::units::size;

pub fn print(out: &mut impl Write, summary: &Summary<'_>) -> io::Result<()> {
    if summary.fallbacks.is_empty() {
        writeln!(out, "No path was passed over.")?;
    } else {
        writeln!(out, "{:<11} {:>9} {:>9}   cause", "passed over", "times", "processes")?;
    }
    for Fallback { path, cause, count, processes } in &summary.fallbacks {
        writeln!(out, "{path:<11} {count:>9} {processes:>9}   {cause}")?;
    }
    if !summary.traffic.is_empty() {
        let names = ["path", "memory", "processes", "messages", "bytes", "share"];
        writeln!(out, "\n{}", line(names.map(String::from)))?;
    }
    for &Traffic { path, memory, messages, bytes, processes } in &summary.traffic {
        let share = 100.0 * bytes as f64 / summary.bytes_sent.max(1) as f64;
        let cells = [
            path.into(),
            memory.into(),
            processes.to_string(),
            messages.to_string(),
            size(bytes),
            format!("{share:.1}%"),
        ];
        writeln!(out, "{}", line(cells))?;
    }
    let Summary { senders, processes, unfinished, .. } = summary;
    writeln!(out, "\n{senders} of {processes} processes sent {}.", size(summary.bytes_sent))?;
    if let Some(unfinished) = unfinished {
        writeln!(
            out,
            "{unfinished} were killed or still run, so their last messages may be missing."
        )?;
    }
    Ok(())
}

fn line([path, memory, processes, messages, bytes, share]: [String; 6]) -> String {
    format!("{path:<11} {memory:<9} {processes:>9} {messages:>12} {bytes:>11} {share:>7}")
}
