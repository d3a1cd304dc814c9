//! `ferrywire report`.

use std::fs;

use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::support::{fail, ferrywire, succeed, text};

/// A folder with one process's report for each number, which is its bytes to each of two peers.
fn job(sizes: &[u64]) -> TempDir {
    let folder = tempdir().unwrap();
    for (pid, bytes) in sizes.iter().enumerate() {
        let row = |peer, path, bytes| json!({"peer": peer, "path": path, "memory": "host", "messages": 2, "bytes": bytes});
        let report = json!({
            "traffic": [row("a", "tcp", *bytes), row("b", "tcp", *bytes), row("c", "shm", 8)],
            "fallbacks": [{"peer": "a", "path": "verbs", "cause": "no answer", "count": 3}],
            "from_a_newer_library": true,
        });
        fs::write(folder.path().join(format!("{pid}.json")), report.to_string()).unwrap();
    }
    folder
}

#[test]
fn folders_are_summed_with_the_fallbacks_first() {
    let (one, other) = (job(&[1024, 2048]), job(&[512]));
    let mut command = ferrywire("report");
    command.args([one.path(), other.path(), one.path()]);
    let expected = "\
passed over     times processes   cause
verbs               9         3   no answer

path        memory    processes     messages       bytes   share
tcp         host              3           12     7.0 KiB   99.7%
shm         host              3            6        24 B    0.3%

3 of 3 processes sent 7.0 KiB.
";
    assert_eq!(succeed(&mut command), expected);

    let expected = json!({
        "fallbacks": [{"path": "verbs", "cause": "no answer", "count": 9, "processes": 3}],
        "traffic": [
            {"path": "tcp", "memory": "host", "messages": 12, "bytes": 7168, "processes": 3},
            {"path": "shm", "memory": "host", "messages": 6, "bytes": 24, "processes": 3},
        ],
        "bytes_sent": 7192, "processes": 3, "senders": 3, "skipped": [],
    });
    assert_eq!(succeed(command.arg("--json")).parse::<Value>().unwrap(), expected);
}

#[test]
fn the_librarys_own_files_are_read() {
    let folder = tempdir().unwrap();
    let mut perf = ferrywire("perf -t tag_lat -s 1000 -n 7 -w 0");
    succeed(perf.env("UCX_TLS", "tcp").env("FERRYWIRE_REPORT", folder.path()));
    let sum: Value = succeed(ferrywire("report --json").arg(folder.path())).parse().unwrap();
    assert_eq!((&sum["senders"], &sum["bytes_sent"]), (&json!(2), &json!(14000)), "{sum:#}");
    assert_eq!(sum["traffic"][0]["path"], "tcp");
}

#[test]
fn sums_do_not_overflow() {
    let printed = succeed(ferrywire("report --json").arg(job(&[u64::MAX]).path()));
    assert!(printed.contains(&(2 * u128::from(u64::MAX) + 8).to_string()), "{printed}");
}

#[test]
fn bad_files_are_named_and_the_rest_summed() {
    let folder = job(&[100]);
    let whole = fs::read(folder.path().join("0.json")).unwrap();
    let bad: [(_, &[u8], _); 5] = [
        ("cut.json", &whole[..whole.len() / 2], "the file is cut short"),
        ("empty.json", b"", "the file is cut short"),
        ("foreign.json", br#"{"name": "x"}"#, "not a Ferrywire report: missing field `traffic`"),
        ("lists.json", b"[[], []]", "not a Ferrywire report"),
        ("noise.json", b"\xff\x00", "not JSON"),
    ];
    for (name, bytes, _) in bad {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    fs::write(folder.path().join("job.log"), "passed over in silence").unwrap();
    succeed(std::process::Command::new("mkfifo").arg(folder.path().join("pipe.json")));

    let output = ferrywire("report --json").arg(folder.path()).output().unwrap();
    let (sum, said) = (text(output.stdout).parse::<Value>().unwrap(), text(output.stderr));
    assert_eq!(output.status.code(), Some(1));
    assert!(sum["bytes_sent"] == 208 && sum["processes"] == 1, "{sum:#}");
    assert_eq!(sum["skipped"].as_array().unwrap().len(), 6, "{sum:#}");
    for (name, _, cause) in bad.into_iter().chain([("pipe.json", &[][..], "not a regular file")]) {
        assert!(said.contains(&format!("{name}: {cause}")), "{said}");
    }
}

#[test]
fn folders_without_reports_are_explained() {
    let folder = tempdir().unwrap();
    let said = |name| fail(ferrywire("report").arg(folder.path().join(name)));
    assert!(said("absent").contains("absent: cannot read the folder: No such file"));
    assert!(said("").contains("only if it has FERRYWIRE_REPORT set"));
    fs::write(folder.path().join("file"), "").unwrap();
    assert!(said("file").contains("Not a directory"));
    fs::create_dir(folder.path().join("machine")).unwrap();
    assert!(said("").contains("To sum the folders inside it"));
}
