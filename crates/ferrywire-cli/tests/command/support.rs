//! Starts the command with a deadline, on loopback, and with no GPU unless it is simulated.

use std::env;
use std::process::{Command, Output};

/// The command under the name `program`. `timeout` ends both ranks if they hang.
pub fn named(program: &str, arguments: &str) -> Command {
    let mut command = Command::new("timeout");
    command.args([
        "100",
        "bash",
        "-c",
        r#"exec -a "$0" "$@""#,
        program,
        env!("CARGO_BIN_EXE_ferrywire"),
    ]);
    command.args(arguments.split_whitespace()).env("UCX_NET_DEVICES", "lo").env_remove("UCX_TLS");
    command.env("CUDA_VISIBLE_DEVICES", "").current_dir(env!("CARGO_TARGET_TMPDIR"));
    command
}

pub fn ferrywire(arguments: &str) -> Command {
    named("ferrywire", arguments)
}

pub fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap()
}

pub fn succeed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?}: {status}\n{}{}", text(stdout), text(stderr));
    text(stdout)
}

pub fn fail(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{command:?}: {}", output.status);
    text(output.stderr)
}

pub fn on_simulated_gpus(arguments: &str) -> Option<Command> {
    let Some(folder) = env::var_os("FERRYWIRE_SIM_DIR") else {
        eprintln!(
            "skipped: FERRYWIRE_SIM_DIR is unset; `cargo xtask test` builds the simulated driver"
        );
        return None;
    };
    let mut command = ferrywire(arguments);
    command
        .env("LD_LIBRARY_PATH", folder)
        .env("FERRYWIRE_SIM_STRICT", "1")
        .env_remove("CUDA_VISIBLE_DEVICES");
    Some(command)
}

/// The runtime is found as an installed one is, under `ROCM_PATH`.
pub fn on_simulated_rocm(arguments: &str) -> Option<Command> {
    let mut command = on_simulated_gpus(arguments)?;
    command.env("ROCM_PATH", env::var_os("FERRYWIRE_SIM_DIR")?).env_remove("HIP_VISIBLE_DEVICES");
    Some(command)
}
