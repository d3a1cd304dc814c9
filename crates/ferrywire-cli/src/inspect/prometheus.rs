//! The counters in Prometheus's text format.

use std::collections::BTreeMap;
use std::io::{self, Write};

use ferrywire::inspection::{Process, Worker};

/// Each name after `ferrywire_`, and its help. Those that end in `_total` are counters.
const METRICS: [(&str, &str); 10] = [
    ("worker_busy", "Whether the worker stayed inside one call, so that it has no other metric"),
    ("worker_idle_seconds", "Time since the worker's last turn"),
    ("peers", "Peers by link and state"),
    ("sent_messages_total", "Completed operations that the worker started"),
    ("sent_bytes_total", "Their payload bytes"),
    ("fallbacks_total", "Times that a path was given up for a slower one"),
    ("posted_receives", "Tagged receives that no message has matched"),
    ("unexpected_messages", "Messages that no receive has taken"),
    ("unexpected_bytes", "Memory that those messages take"),
    ("pending_operations", "Other operations that have not ended"),
];

/// Values by name and labels. Samples with the same labels add up, as those of two links to one peer do.
#[derive(Default)]
struct Samples(BTreeMap<&'static str, BTreeMap<String, f64>>);

pub fn print(out: &mut impl Write, processes: &[Process]) -> io::Result<()> {
    let mut samples = Samples::default();
    for process in processes {
        let rank = process.rank.map(|rank| format!("rank=\"{rank}\",")).unwrap_or_default();
        for worker in &process.workers {
            samples.add(&format!("pid=\"{}\",{rank}worker=\"{}\"", process.pid, worker.id), worker);
        }
    }
    for (name, help) in METRICS {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        writeln!(out, "# HELP ferrywire_{name} {help}.\n# TYPE ferrywire_{name} {kind}")?;
        for (labels, value) in samples.0.get(name).into_iter().flatten() {
            writeln!(out, "ferrywire_{name}{{{labels}}} {value}")?;
        }
    }
    Ok(())
}

impl Samples {
    /// Every label's value is an id or a name of the library's own, so none needs escaping.
    fn add(&mut self, own: &str, worker: &Worker) {
        let mut add = |name, labels: &[(&str, &str)], value| {
            let labels = labels.iter().map(|(label, value)| format!(",{label}=\"{value}\""));
            let labels = labels.fold(own.to_owned(), |all, label| all + &label);
            *self.0.entry(name).or_default().entry(labels).or_default() += value;
        };
        add("worker_busy", &[], f64::from(u8::from(worker.busy)));
        if worker.busy {
            return;
        }
        add("worker_idle_seconds", &[], worker.idle_seconds);
        add("posted_receives", &[], worker.posted.count as f64);
        add("unexpected_messages", &[], worker.unexpected.count as f64);
        add("unexpected_bytes", &[], worker.unexpected_bytes as f64);
        let pending = &worker.pending;
        let beyond_one: usize = pending.items.iter().map(|at| at.count.saturating_sub(1)).sum();
        add("pending_operations", &[], (pending.count + beyond_one) as f64);
        for peer in &worker.peers {
            add("peers", &[("link", &peer.link), ("state", &peer.state)], 1.0);
            for row in &peer.traffic {
                let labels = [("peer", &*peer.id), ("path", &row.path), ("memory", &row.memory)];
                add("sent_messages_total", &labels, row.messages as f64);
                add("sent_bytes_total", &labels, row.bytes as f64);
            }
            for row in &peer.fallbacks {
                add(
                    "fallbacks_total",
                    &[("peer", &peer.id), ("path", &row.path)],
                    row.count as f64,
                );
            }
        }
    }
}
