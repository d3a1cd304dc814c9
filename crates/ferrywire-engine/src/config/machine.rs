//! What a section of `ucx.conf` can ask about the machine, answered in UCX's words, since sites match against those.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};

const UNKNOWN: &str = "unknown";

/// The answer to a condition's label, or `None` if it is no condition.
pub(super) fn fact(label: &str) -> Option<String> {
    let label = label.to_ascii_lowercase();
    Some(match label.split_whitespace().collect::<Vec<_>>()[..] {
        ["cpu", "vendor"] => processor(&first_processor()).0.into(),
        ["cpu", "model"] => processor(&first_processor()).1.into(),
        ["product", "name"] => fs::read_to_string("/sys/devices/virtual/dmi/id/product_name")
            .map_or(UNKNOWN.into(), |name| name.trim().into()),
        _ => return None,
    })
}

/// Only the first, as the kernel takes a while over each.
fn first_processor() -> String {
    let lines =
        File::open("/proc/cpuinfo").into_iter().flat_map(|file| BufReader::new(file).lines());
    lines.map_while(Result::ok).take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
}

/// The vendor and the model, from an entry of `/proc/cpuinfo`.
pub(super) fn processor(entry: &str) -> (&'static str, &'static str) {
    let field = |name: &str| {
        let mut fields = entry.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.trim() == name).map_or("", |(_, value)| value.trim())
    };
    let number = |name| field(name).parse::<u32>().unwrap_or(0);
    let (family, model) = (number("cpu family"), number("model"));
    match (field("vendor_id"), field("CPU implementer"), field("CPU part")) {
        ("GenuineIntel", ..) => ("Intel", if family == 6 { intel(model) } else { UNKNOWN }),
        ("AuthenticAMD", ..) => ("AMD", amd(family, model)),
        ("CentaurHauls" | "Shanghai", ..) => ("Zhaoxin", zhaoxin(family, model)),
        (_, "", _) => (UNKNOWN, UNKNOWN),
        (_, "0x46", "0x001") => ("Fujitsu ARM", "FUJITSU-A64FX"),
        (_, "0x46", "0x003") => ("Fujitsu ARM", "FUJITSU-MONAKA"),
        (_, "0x46", _) => ("Fujitsu ARM", "ARM 64-bit"),
        // UCX takes Arm's own cores for Nvidia's.
        (_, "0x41" | "0x4e", "0xd4f") => ("Nvidia", "Grace"),
        (_, "0x41" | "0x4e", "0x010") => ("Nvidia", "Vera"),
        (_, "0x41" | "0x4e", _) => ("Nvidia", "ARM 64-bit"),
        _ => ("Generic ARM", "ARM 64-bit"),
    }
}

fn intel(model: u32) -> &'static str {
    match model {
        26 | 30 | 31 | 46 => "Nehalem",
        37 | 44 | 47 => "Westmere",
        42 | 45 => "SandyBridge",
        58 | 62 => "IvyBridge",
        60 | 63 | 69 | 70 => "Haswell",
        61 | 71 | 79 | 86 => "Broadwell",
        78 | 85 | 94 => "Skylake",
        106 | 108 | 126 => "Icelake",
        207 => "Emerald Rapids",
        _ => UNKNOWN,
    }
}

fn amd(family: u32, model: u32) -> &'static str {
    match (family, model) {
        (23, 41) => "Naples",
        (23, 49) => "Rome",
        (25, 0 | 1) => "Milan",
        (25, 17 | 144) => "Genoa",
        (26, _) => "Turin",
        _ => UNKNOWN,
    }
}

fn zhaoxin(family: u32, model: u32) -> &'static str {
    match (family, model) {
        (6, 15) => "Zhangjiang",
        (7, 27) => "Wudaokou",
        (7, 59) => "Lujiazui",
        _ => UNKNOWN,
    }
}
