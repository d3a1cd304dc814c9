//! The `ucx.conf` files: where they lie, and what their lines say.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use glob::{MatchOptions, Pattern};

use super::machine;
use super::values::unquoted;
use super::variable::{Source, Variable};

/// The variables of all the files, in the order in which UCX reads them.
pub(super) fn read_all(warnings: &mut Vec<String>) -> Vec<Variable> {
    let mut folders = vec![PathBuf::from("/etc/ucx")];
    folders.extend(installations().into_iter().map(|prefix| prefix.join("etc/ucx")));
    let named = ["HOME", "UCX_CONFIG_DIR"].into_iter().filter_map(env::var_os);
    folders.extend(named.filter(|folder| !folder.is_empty()).map(PathBuf::from));
    folders.extend(env::current_dir());
    let mut variables = Vec::new();
    for path in folders.into_iter().map(|folder| folder.join("ucx.conf")) {
        // A folder that is closed to this user hides whether there is a file. Opening a pipe would wait for its writer.
        let Ok(metadata) = fs::metadata(&path) else { continue };
        let other = || Err(io::Error::other("not a regular file"));
        match if metadata.is_file() { fs::read(&path) } else { other() } {
            Ok(bytes) => variables.extend(parse(&path, &bytes, warnings)),
            Err(error) => warnings.push(format!("cannot read {}: {error}", path.display())),
        }
    }
    if let Some(folder) = env::var_os("UCX_CONFIG_DIR").filter(|folder| !folder.is_empty())
        && !Path::new(&folder).is_dir()
    {
        warnings
            .push(format!("UCX_CONFIG_DIR={folder:?} is no folder, so no ucx.conf is read there"));
    }
    variables
}

/// The prefixes of a UCX whose `libucs` is in this process, where a site may have its settings, and then of this code.
fn installations() -> Vec<PathBuf> {
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let here = installations as *const () as usize;
    let (mut theirs, mut ours) = (None, None);
    for line in String::from_utf8_lossy(&maps).lines() {
        let Some(path) = line.find('/').map(|at| Path::new(&line[at..])) else { continue };
        let prefix = || Some(path.parent()?.parent()?.to_owned());
        let mut range = line.split(['-', ' ']).flat_map(|end| usize::from_str_radix(end, 16));
        if range.next().zip(range.next()).is_some_and(|(from, to)| (from..to).contains(&here)) {
            ours = prefix();
        } else if path
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"libucs."))
        {
            theirs = prefix();
        }
    }
    theirs.into_iter().chain(ours).collect()
}

/// The variables of one file that hold on this machine. A line that cannot be read draws a warning, and the rest still count.
pub(super) fn parse(path: &Path, bytes: &[u8], warnings: &mut Vec<String>) -> Vec<Variable> {
    parse_for(machine::fact, path, bytes, warnings)
}

pub(super) fn parse_for(
    fact: impl Fn(&str) -> Option<String>,
    path: &Path,
    bytes: &[u8],
    warnings: &mut Vec<String>,
) -> Vec<Variable> {
    if bytes.contains(&0) {
        warnings.push(format!("cannot read {}: it is not UTF-8 text", path.display()));
        return Vec::new();
    }
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n").replace('\u{feff}', "");
    let (mut variables, mut section, mut holds) = (Vec::new(), "", true);
    for (index, line) in text.split(['\n', '\r']).enumerate() {
        let (line, source) = (uncommented(line).trim(), Source::File(path.into(), index + 1));
        let mut skip = |why: &str| warnings.push(format!("{source}: skipping {line:?}: {why}"));
        if let Some((name, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            holds |= name != section;
            section = name;
        } else if line.is_empty() || !holds {
        } else if let Some((name, value)) = line.split_once(['=', ':']) {
            let (name, value) = (name.trim_start_matches("export ").trim(), unquoted(value));
            if let Some(fact) = fact(name) {
                let options = MatchOptions { case_sensitive: false, ..MatchOptions::new() };
                let pattern = Pattern::new(value).inspect_err(|error| skip(error.msg));
                holds = pattern.is_ok_and(|pattern| pattern.matches_with(&fact, options));
            } else if is_variable(name) {
                variables.push(Variable {
                    name: name.to_ascii_uppercase(),
                    value: value.into(),
                    source,
                });
            } else {
                skip("expected UCX_NAME, CPU vendor, CPU model or Product name before the =");
            }
        } else {
            skip("expected UCX_NAME=value or [section]");
        }
    }
    variables
}

fn is_variable(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    (name.starts_with("UCX_") || name.contains("_UCX_"))
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// A comment starts at `#`, or at a `;` that follows no word.
fn uncommented(line: &str) -> &str {
    let follows_word = |at: usize| line[..at].ends_with(|c: char| !c.is_whitespace());
    let mut marks = line.match_indices(['#', ';']);
    marks.find(|&(at, mark)| mark == "#" || !follows_word(at)).map_or(line, |(at, _)| &line[..at])
}
