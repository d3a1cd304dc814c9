//! The fabrics that the kernel knows on this machine, whether or not the library can use them.

use std::path::{Path, PathBuf};
use std::{env, fs};

/// An active port.
pub(crate) struct FabricPort {
    /// Such as `mlx5_0:1` or `cxi0`.
    pub(crate) name: String,
    /// The name of a fabric that has no reliable connections through plain verbs, or only slow ones.
    pub(crate) foreign: Option<&'static str>,
}

pub(crate) fn active_ports() -> Vec<FabricPort> {
    let classes = classes();
    let slingshot = entries(&classes.join("cxi")).into_iter();
    let mut ports: Vec<_> =
        slingshot.map(|(name, _)| FabricPort { name, foreign: Some("Slingshot") }).collect();
    for (card, folder) in entries(&classes.join("infiniband")) {
        let says = |file: PathBuf, word| {
            fs::read_to_string(file).is_ok_and(|text| text.trim().ends_with(word))
        };
        let driver = fs::read_link(folder.join("device/driver")).unwrap_or_default();
        let foreign = match driver.file_name().and_then(|name| name.to_str()) {
            Some("efa") => Some("EFA"),
            Some("hfi1") => Some("Omni-Path"),
            _ => says(folder.join("node_type"), "RNIC").then_some("iWARP"),
        };
        let all = entries(&folder.join("ports")).into_iter();
        let active = all.filter(|(_, port)| says(port.join("state"), "ACTIVE"));
        ports.extend(
            active.map(|(number, _)| FabricPort { name: format!("{card}:{number}"), foreign }),
        );
    }
    ports
}

/// The network interfaces of a port such as `mlx5_0:1`: those of its card, and on RoCE also its VLANs and bonds.
pub(crate) fn interfaces_of(port: &str) -> Vec<String> {
    let Some((card, number)) = port.split_once(':') else { return Vec::new() };
    let card = classes().join("infiniband").join(card);
    let of_gids = entries(&card.join("ports").join(number).join("gid_attrs/ndevs")).into_iter();
    let of_gids =
        of_gids.filter_map(|(_, file)| Some(fs::read_to_string(file).ok()?.trim().into()));
    entries(&card.join("device/net")).into_iter().map(|(name, _)| name).chain(of_gids).collect()
}

/// libibverbs has the same variable.
fn classes() -> PathBuf {
    PathBuf::from(env::var_os("SYSFS_PATH").unwrap_or("/sys".into())).join("class")
}

fn entries(folder: &Path) -> Vec<(String, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut found: Vec<_> =
        entries.map(|at| (at.file_name().to_string_lossy().into_owned(), at.path())).collect();
    found.sort();
    found
}
