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
