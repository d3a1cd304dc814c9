//! The ring allreduce, whose ranks check their own sums and give up on a silent neighbour.

use std::env;
use std::process::Command;

use crate::pair::simulated_driver;

fn allreduce(arguments: [&str; 3], variables: &[(&str, &str)]) -> String {
    let example = env::current_exe().unwrap().with_file_name("../examples/ring_allreduce");
    let output = Command::new(example).args(arguments).envs(variables.iter().copied()).output();
    let output = output.expect("`cargo test` builds the example, unless it is given --test");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.contains("verified 10 sums"), "{text}");
    text
}

#[test]
fn sums_host_memory() {
    assert!(allreduce(["host", "3", "2"], &[]).contains("host memory by shm"));
    assert!(
        allreduce(["host", "4", "100003"], &[("UCX_TLS", "tcp")]).contains("host memory by tcp")
    );
}

#[test]
fn sums_simulated_gpu_memory_even_if_exports_are_refused() {
    let Some(folder) = simulated_driver() else { return };
    let driver = [("LD_LIBRARY_PATH", &*folder), ("FERRYWIRE_SIM_STRICT", "1")];
    assert!(allreduce(["device", "3", "500003"], &driver).contains("device memory by gpu_"));
    assert!(allreduce(["pool", "2", "500003"], &driver).contains("pool memory by gpu_"));

    let refusing = [driver[0], driver[1], ("FERRYWIRE_SIM_FAIL", "cuIpcGetMemHandle:1:1")];
    assert!(allreduce(["device", "3", "500003"], &refusing).contains("device memory by shm"));
}
