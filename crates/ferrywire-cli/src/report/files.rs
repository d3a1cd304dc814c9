//! Reads report files. Unknown fields and names pass, so that a newer library's reports do.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use serde_json::error::Category;
use serde_json::{Map, Value};

/// One file.
#[derive(Deserialize)]
pub struct Process {
    pub traffic: Vec<Traffic>,
    pub fallbacks: Vec<Fallback>,
    /// Older libraries wrote only finished reports, and did not say so.
    pub finished: Option<bool>,
}

#[derive(Deserialize)]
pub struct Traffic {
    pub path: String,
    pub memory: String,
    pub messages: u64,
    pub bytes: u64,
}

#[derive(Deserialize)]
pub struct Fallback {
    pub path: String,
    pub cause: String,
    pub count: u64,
}

/// A file or folder that added nothing to the sum.
#[derive(Serialize)]
pub struct Skipped {
    pub file: String,
    pub cause: String,
}

/// A folder that is named twice counts once.
pub fn read(folders: &[PathBuf]) -> (Vec<Process>, Vec<Skipped>) {
    let (mut processes, mut skipped, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    let mut skip = |file: &Path, error: anyhow::Error| {
        skipped.push(Skipped { file: file.display().to_string(), cause: format!("{error:#}") });
    };
    for folder in folders {
        if !seen.insert(folder.canonicalize().unwrap_or_else(|_| folder.clone())) {
            continue;
        }
        for file in list(folder).map_err(|error| skip(folder, error)).unwrap_or_default() {
            processes.extend(parse(&file).map_err(|error| skip(&file, error)));
        }
    }
    (processes, skipped)
}

fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(|entries| {
        entries.map(|entry| Ok(entry?.path())).collect::<Result<BTreeSet<_>, _>>()
    });
    let (files, others): (Vec<_>, Vec<_>) = entries
        .context("cannot read the folder")?
        .into_iter()
        .partition(|file| file.extension().is_some_and(|extension| extension == "json"));
    if files.is_empty() {
        ensure!(
            !others.iter().any(|other| other.is_dir()),
            "no .json file is in the folder. To sum the folders inside it, name {}",
            folder.join("*").display()
        );
    }
    ensure!(
        !files.is_empty(),
        "no .json file is in the folder. A process writes one only if it has FERRYWIRE_REPORT \
         set and initialises Ferrywire"
    );
    Ok(files)
}

fn parse(file: &Path) -> Result<Process> {
    // Opening a pipe would wait for its writer.
    ensure!(fs::metadata(file).context("cannot read the file")?.is_file(), "not a regular file");
    let reader = BufReader::new(File::open(file).context("cannot read the file")?);
    // Through a map, or a list of two lists would pass for the two fields.
    let fields = serde_json::from_reader::<_, Map<String, Value>>(reader);
    fields.and_then(Process::deserialize).map_err(|error| {
        let what = match error.classify() {
            Category::Io => "cannot read the file",
            Category::Eof => "the file is cut short",
            Category::Syntax => "not JSON",
            Category::Data => "not a Ferrywire report",
        };
        anyhow!("{what}: {error}")
    })
}
