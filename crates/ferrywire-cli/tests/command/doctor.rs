//! `ferrywire doctor`, on a sound machine and on ones that are broken on purpose.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use serde_json::Value;

use crate::support::{ferrywire, on_simulated_gpus, on_simulated_rocm, succeed, text};

struct Checks(Vec<Value>);

impl Checks {
    /// The exit status must say whether any check failed.
    fn of(command: &mut Command) -> Self {
        let output = command.arg("--json").output().unwrap();
        let all: Value = serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|error| panic!("{error}: {}", text(output.stderr)));
        let checks = all["checks"].as_array().unwrap().clone();
        let failed = checks.iter().any(|check| check["status"] == "failed");
        assert_eq!(output.status.code(), Some(failed.into()), "{all:#}");
        for check in &checks {
            let is = |status| check["status"] == status;
            assert!(is("absent") || check["remedy"].is_null() == is("ok"), "{check:#}");
        }
        Self(checks)
    }

    /// Some check of this name has the status, and says `words` in its detail or remedy.
    #[track_caller]
    fn has(&self, name: &str, status: &str, words: &str) -> &Value {
        let says =
            |check: &Value| format!("{}{}", check["detail"], check["remedy"]).contains(words);
        let mut named = self.0.iter().filter(|check| check["name"] == name);
        let found = named.find(|check| check["status"] == status && says(check));
        found.unwrap_or_else(|| panic!("{name} {status} {words}: {:#}", Value::from(&self.0[..])))
    }

    #[track_caller]
    fn works(&self, name: &str, path: &str) {
        assert_eq!(self.has(name, "ok", "arrived")["paths"][0], path);
    }

    /// Yama forbids it to an unprivileged user on many machines.
    fn has_cma(&self) -> bool {
        self.0.iter().all(|check| check["name"] != "ptrace_scope" || check["status"] == "ok")
    }
}

fn with_fault(fault: &str, arguments: &str) -> Checks {
    static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
        let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libfaults.so");
        let draft = library.with_extension(std::process::id().to_string());
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/command/faults.c");
        succeed(Command::new("cc").args(["-shared", "-fPIC", "-Wall", source, "-o"]).arg(&draft));
        fs::rename(draft, &library).unwrap();
        library
    });
    Checks::of(ferrywire(arguments).env("LD_PRELOAD", &*LIBRARY).env("FAULT", fault))
}

#[test]
fn each_host_path_is_tried_whatever_the_settings() {
    let reports = tempfile::tempdir().unwrap();
    let mut command = ferrywire("doctor");
    let checks =
        Checks::of(command.env("UCX_TLS", "tcp,warp").env("FERRYWIRE_REPORT", reports.path()));
    for path in ["shm", "mapped", "tcp"].into_iter().chain(checks.has_cma().then_some("cma")) {
        checks.works(path, path);
    }
    checks.has("environment", "warning", "rules out cma, ");
    checks.has("environment", "warning", "cannot use warp");
    checks.has("libraries", "warning", "pip install");
    assert_eq!(fs::read_dir(reports.path()).unwrap().count(), 0);

    let table = succeed(&mut ferrywire("doctor"));
    assert!(table.starts_with("Host memory\n  ok       shm "), "{table}");
    assert!(table.contains("   -> Install") && table.ends_with(" 0 failed\n"), "{table}");
}

#[test]
fn a_bad_setting_fails_alone() {
    for (name, value) in [("UCX_LOG_LEVEL", "loud"), ("FERRYWIRE_SECRET_FILE", "absent")] {
        let checks = Checks::of(ferrywire("doctor").env(name, value));
        checks.has("environment", "failed", name);
        checks.works("shm", "shm");
    }
}

#[test]
fn refused_system_calls_are_named() {
    let checks = with_fault("no_cma", "doctor");
    let cma = checks.has("cma", "warning", "cross-memory attach: Operation not permitted");
    assert_eq!(cma["paths"][0], "shm");

    let checks = with_fault("no_memfd", "doctor");
    checks.has("shm", "failed", "Operation not permitted");
    checks.has("cma", "absent", "needs shm");
    checks.works("tcp", "tcp");
}

#[test]
fn wrong_bytes_fail_a_path() {
    let checks = with_fault("cma_corrupts", "doctor");
    if checks.has_cma() {
        checks.has("cma", "failed", "wrong data");
    }
}

#[test]
fn a_path_that_hangs_is_given_up_and_leaves_no_process() {
    let checks = with_fault("cma_hangs", "doctor --timeout 3");
    if checks.has_cma() {
        checks.has("cma", "failed", "no answer within 3 s");
    }
    checks.works("tcp", "tcp");
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let mut settings = processes.filter_map(|entry| fs::read(entry.path().join("environ")).ok());
    assert!(!settings.any(|all| all.split(|&byte| byte == 0).any(|one| one == b"FAULT=cma_hangs")));
}

#[test]
fn low_limits_are_named() {
    let mut command = Command::new("timeout");
    let script = r#"ulimit -Sn 200 && ulimit -f 4000000 && exec "$0" doctor "$@""#;
    let checks =
        Checks::of(command.args(["100", "bash", "-c", script, env!("CARGO_BIN_EXE_ferrywire")]));
    checks.has("descriptors", "warning", "200;");
    checks.has("file_size", "warning", "ulimit -f unlimited");
}

#[test]
fn each_kind_of_simulated_gpu_memory_takes_its_path() {
    let Some(mut command) = on_simulated_rocm("doctor") else { return };
    let checks = Checks::of(&mut command);
    for name in ["cuda", "cuda:1", "rocm", "rocm:1"] {
        checks.works(name, "gpu_ipc");
    }
    for name in ["cuda-async", "cuda-vmm", "cuda-managed", "rocm-async", "rocm-managed"] {
        checks.works(name, "gpu_bounce");
    }
    for name in ["cuda-pinned", "rocm-pinned"].into_iter().filter(|_| checks.has_cma()) {
        checks.works(name, "cma");
    }
}

#[test]
fn refusals_of_a_simulated_gpu_are_named() {
    let refusing = |calls| {
        let mut command = on_simulated_gpus("doctor")?;
        Some(Checks::of(command.env("FERRYWIRE_SIM_FAIL", calls).env("CUDA_VISIBLE_DEVICES", "0")))
    };
    let Some(checks) = refusing("cuIpcOpenMemHandle:1:1,cuMemAllocManaged:1:801") else { return };
    assert_eq!(checks.has("cuda", "warning", "cuIpcOpenMemHandle")["paths"][0], "shm");
    checks.has("cuda-managed", "failed", "cuMemAllocManaged: driver error 801");

    let checks = refusing("cuInit:1:100").unwrap();
    assert!(checks.0.iter().filter(|check| check["group"] == "gpu").count() == 1);
    checks.works("shm", "shm");
}

#[test]
fn builds_of_mpi_and_ucx_are_listed() {
    let root = tempfile::tempdir().unwrap();
    let real = root.path().canonicalize().unwrap().display().to_string();
    let ucx_info = format!("echo '# Library version: 1.2'; echo '# Library path: {real}/d/lib/s'");
    let files = [
        ("a/bin/ompi_info", "echo ompi:version:full:5.0.1; echo mca:pml:ucx:version:mca:2.1.0"),
        ("a/bin/mpiexec", ""),
        ("a/lib/openmpi/libucp.so.0", ""),
        ("b/bin/ompi_info", "echo ompi:version:full:4.0.2; echo mca:pml:ob1:version:mca:2.1.0"),
        ("b/bin/mpichversion", "echo 'MPICH Version: 4.3'; echo 'MPICH Device: ch4:ucx'"),
        ("c/bin/mpichversion", "exec sleep 60"),
        ("d/bin/mpiexec", ""),
        ("d/bin/ucx_info", &ucx_info),
        ("d/lib/libucp.so.0", ""),
    ];
    for (name, script) in files {
        let file = root.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(file, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let path = ["a", "b", "c", "d"].map(|prefix| format!("{real}/{prefix}/bin:")).concat();
    let checks =
        Checks::of(ferrywire("doctor --timeout 3").env("PATH", path + &env::var("PATH").unwrap()));
    checks.has("open_mpi", "ok", &format!("5.0.1 in {real}/a/bin, with UCX"));
    checks.has("open_mpi", "warning", &format!("4.0.2 in {real}/b/bin, without UCX"));
    checks.has("mpich", "ok", &format!("4.3 in {real}/b/bin"));
    checks.has("mpich", "warning", "no answer within 3 s");
    checks.has("mpi", "warning", "/d/bin/mpiexec is neither");
    checks.has("ucx", "ok", "/a/lib/openmpi/libucp.so.0");
    checks.has("ucx", "ok", &format!("1.2 in {real}/d/lib/libucp.so.0"));
}
