//! `ferrywire info`.

use crate::support::{ferrywire, named, succeed};

#[test]
fn info_follows_the_settings() {
    let devices = succeed(ferrywire("info -d").env("UCX_TLS", "tcp"));
    assert!(
        devices.contains("Transport: tcp\n#         Device: lo\n") && devices.contains("No GPU: "),
        "{devices}"
    );
    assert!(!devices.contains("posix") && !devices.contains("version"), "{devices}");

    let both = succeed(named("ucx_info", "-vc").env("UCX_RNDV_THRESH", "8k"));
    assert!(
        both.starts_with("# Library version: 1.22.0\n") && both.contains("\nUCX_RNDV_THRESH=8k\n"),
        "{both}"
    );
}

#[test]
fn info_says_where_each_value_came_from() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("ucx.conf");
    std::fs::write(&file, "UCX_TLS=sm\n\nUCX_RC_SL=3\nUCX_SEG_SIZE=1k\n").unwrap();
    let mut info = ferrywire("info -c");
    let printed = succeed(info.env("UCX_CONFIG_DIR", folder.path()).env("UCX_TLS", "tcp"));
    for part in [
        "# UCX_TLS is from the environment\nUCX_TLS=tcp\n",
        &format!("# UCX_IB_SL is from {}:3, as UCX_RC_SL\nUCX_IB_SL=3\n", file.display()),
        ":4, and has no effect\nUCX_SEG_SIZE=1k\n",
        "\nUCX_RNDV_SCHEME=auto\n",
    ] {
        assert!(printed.contains(part), "{part} in {printed}");
    }
}
