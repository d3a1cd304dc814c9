//! `ferrywire perf`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::{fail, ferrywire, named, on_simulated_gpus, on_simulated_rocm, succeed};

const TESTS: [&str; 15] = [
    "tag_lat",
    "tag_bw",
    "tag_sync_lat",
    "tag_sync_bw",
    "ucp_put_lat",
    "ucp_put_bw",
    "ucp_get",
    "ucp_add",
    "ucp_fadd",
    "ucp_swap",
    "ucp_cswap",
    "stream_bw",
    "stream_lat",
    "ucp_am_lat",
    "ucp_am_bw",
];

fn results(command: &mut Command) -> Vec<Value> {
    succeed(command.arg("--json")).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn write(name: &str, contents: &str) {
    fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join(name), contents).unwrap();
}

/// Runs every test at a small size, and all but the atomics at a large one.
fn every_test(batch: &str, command: &mut Command, paths: &[&str]) {
    let atomic = |test: &str| ["add", "swap"].iter().any(|end| test.ends_with(end));
    let lines = TESTS.map(|test| {
        let other = if atomic(test) { "4" } else { "300001" };
        format!("{test} -t {test}\n{test} -t {test} -s {other}\n")
    });
    write(batch, &lines.concat());
    let results = results(command.args(["-b", batch, "-n", "11", "-w", "2"]));
    assert_eq!(results.len(), 2 * TESTS.len());
    for result in results {
        assert!(result["test"] == result["label"] && result["iterations"] == 11, "{result}");
        let taken = result["paths"].as_array().unwrap();
        assert!(
            !taken.is_empty() && taken.iter().all(|path| paths.contains(&path.as_str().unwrap())),
            "{result}"
        );
    }
}

#[test]
fn the_survey_names_its_paths_and_the_missing_gpu() {
    let table = succeed(&mut ferrywire("perf --seconds 0.01"));
    assert!(table.starts_with("No GPU, so host memory only: "), "{table}");
    let rows: Vec<_> = table.lines().filter(|line| line.starts_with("host ")).collect();
    assert!(rows.len() == 7 && rows[0].contains(" 8 B ") && rows[0].ends_with("shm"), "{table}");
}

#[test]
fn the_survey_covers_a_simulated_gpu() {
    let Some(mut command) = on_simulated_gpus("perf -s 4M --seconds 0.01") else { return };
    let table = succeed(&mut command);
    assert!(
        table.lines().any(|line| line.starts_with("cuda ") && line.contains("gpu_ipc")),
        "{table}"
    );
}

#[test]
fn gpu_pairs_shows_which_have_peer_access() {
    let Some(mut command) = on_simulated_gpus("perf --gpu-pairs -n 2 -w 1 -O 1") else { return };
    let table = succeed(command.env("FERRYWIRE_SIM_TOPOLOGY", "aab"));
    let rows = table.lines().filter(|line| line.contains(">cuda:")).map(|line| {
        let words = Vec::from_iter(line.split_whitespace());
        format!("{} {} {}", words[0], words[1], words[6..].concat())
    });
    let expected =
        [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)].into_iter().flat_map(|(a, b)| {
            let paths = if a + b == 1 { ["gpu_ipc", "gpu_bounce"] } else { ["shm"; 2] };
            ["cuda", "cuda-async"]
                .into_iter()
                .zip(paths)
                .map(move |(memory, path)| format!("cuda:{a}>cuda:{b} {memory} {path}"))
        });
    assert_eq!(Vec::from_iter(rows), Vec::from_iter(expected), "{table}");
}

#[test]
fn gpu_pairs_without_a_gpu_says_so() {
    let said = fail(&mut ferrywire("perf --gpu-pairs"));
    assert!(said.contains("--gpu-pairs needs a GPU"), "{said}");
}

#[test]
fn every_test_runs_on_each_link() {
    every_test("host", &mut ferrywire("perf"), &["shm", "cma", "mapped"]);
    every_test("host", ferrywire("perf").env("UCX_TLS", "tcp"), &["tcp"]);
    every_test("host", &mut ferrywire("perf -l"), &["self", "mapped"]);
}

#[test]
fn every_test_runs_between_simulated_gpus() {
    let Some(mut command) = on_simulated_gpus("perf -m cuda-async,cuda -a cuda:0,cuda:1") else {
        return;
    };
    every_test("gpu", &mut command, &["shm", "gpu_ipc", "gpu_bounce"]);
}

#[test]
fn channel_lat_replays_a_graph_with_or_without_the_host() {
    for (flags, path) in [("-a cuda:0,cuda:1", "gpu_ipc"), ("-l", "gpu_ipc"), ("-w 0", "shm")] {
        let line = format!("perf -t channel_lat -m cuda-async,cuda -s 20001 -n 35 -w 1 {flags}");
        let Some(mut command) = on_simulated_gpus(&line) else { return };
        let result = results(&mut command).remove(0);
        assert!(result["iterations"] == 35 && result["paths"][0] == path, "{result}");
    }
    assert!(fail(&mut ferrywire("perf -t channel_lat")).contains("-m cuda"));
}

#[test]
fn every_test_runs_on_simulated_rocm_and_between_vendors() {
    let Some(mut command) = on_simulated_rocm("perf -m rocm -a rocm:0,rocm:1") else { return };
    every_test("rocm", &mut command, &["shm", "gpu_ipc", "gpu_bounce"]);
    every_test("rocm", &mut on_simulated_rocm("perf -m cuda,rocm").unwrap(), &["shm"]);
}

#[test]
fn ucx_tls_governs_ipc_for_each_vendor() {
    let lists = [
        ("sm,rocm_copy,rocm_ipc", true),
        ("^cuda", true),
        ("^rocm_ipc", false),
        ("sm,rocm_copy", false),
    ];
    for (list, direct) in lists {
        let Some(mut command) = on_simulated_rocm("perf -t tag_bw -m rocm -s 2M -n 3 -w 1 -O 1")
        else {
            return;
        };
        let paths = results(command.env("UCX_TLS", list))[0]["paths"].to_string();
        assert_eq!(paths.contains("gpu_"), direct, "{list}: {paths}");
    }
}

#[test]
fn rocm_without_a_device_is_a_clear_error() {
    let Some(mut command) = on_simulated_rocm("perf -t tag_lat -m rocm") else { return };
    let said = fail(command.env("HIP_VISIBLE_DEVICES", ""));
    assert!(said.contains("found no usable AMD GPU"), "{said}");
}

#[test]
fn flags_shape_the_test() {
    let lines = [
        "pieces -t tag_bw -D iov,iov -s 16,1k:3 -O 4",
        "threads -t tag_lat -T 2 -M multi -E sleep  # a comment",
        "probing -t tag_bw -U -C -e -s 0",
        "sweep -t ucp_am_bw -H 32 --sweep 1k:4k",
    ];
    write("flags", &lines.join("\n"));
    let results = results(&mut ferrywire("perf -b flags -n 20 -s 64"));
    let fields = ["label", "size", "window", "iterations"];
    let found: Vec<_> = results
        .iter()
        .map(|result| fields.map(|field| result[field].to_string()).join(" "))
        .collect();
    let expected = [
        r#""pieces" 3088 4 20"#,
        r#""threads" 64 1 40"#,
        r#""probing" 0 32 20"#,
        r#""sweep/1024" 1024 32 20"#,
        r#""sweep/2048" 2048 32 20"#,
        r#""sweep/4096" 4096 32 20"#,
    ];
    assert_eq!(found, expected);
}

#[test]
fn a_long_run_shows_progress_in_csv() {
    let csv = succeed(&mut ferrywire("perf -l -t tag_lat -n 100000000000 --seconds 1.6 -v"));
    let mut lines = csv.lines();
    let heading =
        "iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr";
    assert_eq!(lines.next(), Some(heading));
    let rows: Vec<Vec<f64>> =
        lines.map(|line| line.split(',').map(|n| n.parse().unwrap()).collect()).collect();
    assert!(rows.len() == 2 && rows[0][0] < rows[1][0] && rows[1].len() == 8, "{csv}");
}

#[test]
fn as_ucx_perftest_it_serves_one_client() {
    let mut server =
        named("ucx_perftest", "--listen 127.0.0.1 -p 0").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let waiting = lines.next().unwrap().unwrap();
    let port = waiting.rsplit(':').next().unwrap();

    let arguments = format!("127.0.0.1 -p {port} -t ucp_put_bw -m host -s 262144 -n 50");
    let table = succeed(&mut named("ucx_perftest", &arguments));
    assert!(server.wait().unwrap().success());
    assert!(
        table.contains("|    Stage     | # iterations | 50.0%ile | average | overall |"),
        "{table}"
    );
    let last: Vec<_> = table.lines().last().unwrap().split_whitespace().collect();
    assert_eq!((&last[..2], last.len()), (&["Final:", "50"][..], 9));
}

#[test]
fn mistakes_are_named() {
    write("mistaken", "fine -t tag_lat\nwrong -t tag_lat -s lots\n");
    let cases = [
        ("perf -t am_lat", "ucp_am_lat"),
        ("perf -t ucp_fadd -s 3", "4 or 8 bytes"),
        ("perf -t tag_lat -n 0", "at least one iteration"),
        ("perf -t tag_lat -c 1000,1001", "CPU 1000"),
        ("perf -t tag_lat --sweep 8:4", "MIN must lie"),
        ("perf -t tag_bw -m cuda", "cannot allocate 8 bytes of cuda memory"),
        ("perf -t tag_bw -m host,cuda", "the other rank: cannot allocate"),
        ("perf -b mistaken", "mistaken:2"),
        ("perf -b absent", "cannot read absent"),
    ];
    for (arguments, cause) in cases {
        let error = fail(&mut ferrywire(arguments));
        assert!(error.contains(cause), "{arguments}: {error}");
    }
    assert!(fail(ferrywire("perf").env("UCX_RNDV_THRESH", "soon")).contains("UCX_RNDV_THRESH"));
}
