//! Gets the settings past `srun`, which drops the environment in a job that was submitted with `--export=NONE`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;

/// Each holds what `--export` would.
const LISTS: [&str; 2] = ["SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV"];

/// The lists that leave variables out, with `names` and the library's own settings added. The rest stays behind, as the user asked.
pub fn exports(names: &[&str]) -> Vec<(&'static str, OsString)> {
    let variables = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let is_setting = |name: &String| {
        name.starts_with("FERRYWIRE_") || name.starts_with("UCX_") || name.contains("_UCX_")
    };
    let mut wanted: Vec<_> = variables.filter(is_setting).collect();
    wanted.extend(names.iter().map(|&name| name.into()));
    wanted.sort();
    wanted.dedup();
    let extended = |list| {
        let given = env::var(list).ok().filter(|given| !exports_all(given))?;
        let is_empty = |item: &&str| ["", "NONE", "NIL"].contains(&&*item.to_ascii_uppercase());
        let mut items: Vec<_> = given.split(',').filter(|item| !is_empty(item)).collect();
        let listed: Vec<_> = items.iter().filter_map(|item| item.split('=').next()).collect();
        items.extend(wanted.iter().map(String::as_str).filter(|name| !listed.contains(name)));
        Some((list, items.join(",").into()))
    };
    LISTS.into_iter().filter_map(extended).collect()
}

/// An option wins over those lists, and the job would then run on UCX without a word.
pub fn warn_of_option(program: &OsStr, arguments: &[OsString]) {
    let words: Vec<_> = arguments.iter().map(|word| word.to_string_lossy()).collect();
    let list = words.iter().enumerate().find_map(|(index, word)| match &**word {
        "--export" => words.get(index + 1).map(|next| &**next),
        word => word.strip_prefix("--export="),
    });
    if Path::new(program).ends_with("srun")
        && let Some(list) = list.filter(|list| !exports_all(list))
        && !words.iter().any(|word| Path::new(&**word).ends_with("ferrywire"))
    {
        eprintln!(
            "ferrywire: srun --export={list} keeps Ferrywire from the ranks: \
             use srun --export={list} ferrywire run -- PROGRAM"
        );
    }
}

fn exports_all(list: &str) -> bool {
    list.split(',').any(|item| item.eq_ignore_ascii_case("ALL"))
}
