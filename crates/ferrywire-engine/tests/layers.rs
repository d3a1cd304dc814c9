//! The rules that `docs/architecture.md` gives for the engine's modules, checked on its source.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// The code of each module by its path, without comments, tests and the simulator.
fn modules() -> BTreeMap<String, String> {
    let pattern = root().join("**/*.rs");
    let left_out = Regex::new("simulat|fuzz|tests|^lib$").unwrap();
    let files = glob::glob(pattern.to_str().unwrap()).unwrap().map(|file| {
        let file = file.unwrap();
        let path = file.strip_prefix(root()).unwrap().with_extension("");
        let text = fs::read_to_string(file).unwrap();
        let lines = text.split("#[cfg(test)]\nmod ").next().unwrap().lines();
        let code: Vec<_> = lines.filter(|line| !line.trim_start().starts_with("//")).collect();
        (path.to_str().unwrap().replace('/', "::"), code.join("\n"))
    });
    let modules: BTreeMap<_, _> = files.filter(|(path, _)| !left_out.is_match(path)).collect();
    assert!(modules.len() > 100, "the source was not found");
    modules
}

/// The first group of each match.
fn found(pattern: &str, code: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(code).map(|at| at[1].to_owned()).collect()
}

#[test]
fn a_module_imports_only_from_those_that_are_declared_before_it() {
    let order = found(r"mod (\w+);", &fs::read_to_string(root().join("lib.rs")).unwrap());
    let layer = |name: &str| order.iter().position(|module| module == name);
    for (path, code) in modules() {
        let own = layer(path.split("::").next().unwrap());
        for used in found(r"\bcrate::([a-z_]+)::", &code) {
            assert!(layer(&used) <= own, "{path} imports from {used}");
        }
    }
}

/// Within a folder, a file or a subfolder counts as one.
#[test]
fn siblings_import_in_no_circle() {
    let mut imports = BTreeMap::<String, BTreeSet<String>>::new();
    for (path, code) in modules().into_iter().filter(|(path, _)| !path.ends_with("::mod")) {
        let own: Vec<_> = path.split("::").collect();
        let code =
            code.replace("super::", &format!("crate::{}::", own[..own.len() - 1].join("::")));
        let through_parent = format!(r"crate::{}::(\{{?[A-Z]\w+)", own[..own.len() - 1].join("::"));
        assert_eq!(found(&through_parent, &code), [""; 0], "{path} hides where these come from");
        for used in found(r"\bcrate::([a-z_:]*[a-z_])", &code) {
            let used: Vec<_> = used.split("::").collect();
            if let Some(at) = own.iter().zip(&used).position(|(own, used)| own != used) {
                imports.entry(own[..=at].join("::")).or_default().insert(used[..=at].join("::"));
            }
        }
    }
    loop {
        let left: BTreeSet<_> = imports.keys().cloned().collect();
        imports.retain(|_, used| !used.is_disjoint(&left));
        if imports.len() == left.len() {
            return assert!(imports.is_empty(), "these lead into a circle: {imports:#?}");
        }
    }
}

#[test]
fn protocols_and_policy_reach_neither_the_system_nor_a_clock() {
    let banned = r"\b(crate::os|std::(?:fs|io|os|thread|env|process)|TcpStream|Instant|libc|rustix|unsafe)\b";
    for (path, code) in modules() {
        if path.starts_with("proto::") || path.starts_with("policy::") {
            assert_eq!(found(banned, &code), [""; 0], "in {path}");
        }
    }
}

#[test]
fn only_the_transports_name_a_kind_of_link() {
    let kinds =
        r"\b(Link::|Path::(?:Loopback|Shm|Tcp|Verbs|Fabric)\b|TcpLink|VerbsLink|FabricLink)";
    for (path, code) in modules().into_iter().filter(|(path, _)| !path.starts_with("transport::")) {
        assert_eq!(found(kinds, &code), [""; 0], "in {path}");
    }
}

#[test]
fn no_type_has_over_ten_impl_blocks() {
    let mut blocks = BTreeMap::<String, usize>::new();
    for code in modules().values() {
        for name in found(r"(?m)^impl(?:<.*?>)? (?:.* for )?(\w+)", code) {
            *blocks.entry(name).or_default() += 1;
        }
    }
    assert!(blocks["Engine"] > 0);
    blocks.retain(|_, count| *count > 10);
    assert_eq!(blocks, BTreeMap::new());
}
