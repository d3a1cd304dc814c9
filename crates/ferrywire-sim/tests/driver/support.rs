//! Runs a test under the simulated driver, and spares it the driver's ceremony.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};
use std::sync::LazyLock;

use ferrywire_sim::Hooks;
use ferrywire_sys::copy_kernel::Launch;
use ferrywire_sys::cuda::*;

pub const MIB: usize = 1 << 20;
const ROLE: &str = "FERRYWIRE_SIM_TEST_ROLE";
const DEADLINE_SECONDS: u32 = 60;

pub static CUDA: LazyLock<Cuda> = LazyLock::new(|| Cuda::open().unwrap());
pub static HOOKS: LazyLock<Hooks> = LazyLock::new(|| Hooks::open().unwrap());

/// Runs `body` on a simulated machine of its own, where it must pass.
pub fn simulate(env: &[(&str, &str)], body: impl FnOnce()) {
    if let Some(output) = run(env, body) {
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{}: {said}", output.status);
        assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"));
    }
}

/// As [`simulate`], but the process must end on `signal`, having said `last_words`.
pub fn simulate_death(env: &[(&str, &str)], signal: i32, last_words: &str, body: impl FnOnce()) {
    if let Some(output) = run(env, body) {
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.signal() == Some(signal) && said.contains(last_words),
            "{}: {said}",
            output.status
        );
    }
}

/// A command that runs the current test again, with [`role`] giving `role`.
pub fn again(role: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([
        "--exact",
        "--nocapture",
        "--test-threads=2",
        std::thread::current().name().unwrap(),
    ]);
    command.env(ROLE, role);
    command
}

pub fn role() -> Option<String> {
    std::env::var(ROLE).ok()
}

fn run(env: &[(&str, &str)], body: impl FnOnce()) -> Option<Output> {
    if role().is_some() {
        // SAFETY: both calls only change this process's limits.
        unsafe {
            libc::alarm(DEADLINE_SECONDS);
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        }
        body();
        return None;
    }
    let folder = tempfile::tempdir().unwrap();
    ferrywire_sim::install(folder.path()).unwrap();
    let mut command = again("first");
    for setting in [
        "CUDA_VISIBLE_DEVICES",
        "FERRYWIRE_SIM_DRIVER",
        "FERRYWIRE_SIM_FAIL",
        "FERRYWIRE_SIM_MPS",
        "FERRYWIRE_SIM_STRICT",
        "FERRYWIRE_SIM_TOPOLOGY",
    ] {
        command.env_remove(setting);
    }
    Some(command.env("LD_LIBRARY_PATH", folder.path()).envs(env.iter().copied()).output().unwrap())
}

/// Makes the device's primary context current.
pub fn start(device: CUdevice) -> CUcontext {
    ok!(cuInit(0));
    let context = make!(cuDevicePrimaryCtxRetain(device));
    ok!(cuCtxSetCurrent(context));
    context
}

/// Calls what only applications call, and the table therefore lacks. Arguments are words.
pub fn application_call(name: &'static str, args: [usize; 3]) -> CUresult {
    let library = ferrywire_sys::Library::open("libcuda.so.1").unwrap();
    // SAFETY: these calls take at most three arguments, all in registers.
    unsafe {
        let call: extern "C" fn(usize, usize, usize) -> CUresult = library.function(name).unwrap();
        call(args[0], args[1], args[2])
    }
}

pub fn new_stream() -> CUstream {
    make!(cuStreamCreate(CU_STREAM_NON_BLOCKING))
}

pub fn pinned(len: usize) -> u64 {
    let address: *mut _ = make!(cuMemHostAlloc(len, 0));
    address as u64
}

/// Device memory that holds `bytes`.
pub fn device_with(bytes: &[u8]) -> u64 {
    let address = make!(cuMemAlloc(bytes.len()));
    write(address, bytes);
    address
}

/// A reservation that device 0 may use, over `pieces` physical allocations of 2 MiB.
pub fn virtual_memory(pieces: usize, location: u32) -> u64 {
    let prop = CUmemAllocationProp {
        r#type: CU_MEM_ALLOCATION_TYPE_PINNED,
        location: CUmemLocation { r#type: location, id: 0 },
        ..Default::default()
    };
    let base = make!(cuMemAddressReserve(pieces * 2 * MIB, 0, 0, 0));
    for piece in 0..pieces {
        let handle = make!(cuMemCreate(2 * MIB, &prop, 0));
        ok!(cuMemMap(base + (piece * 2 * MIB) as u64, 2 * MIB, 0, handle, 0));
        ok!(cuMemRelease(handle));
    }
    let location = CUmemLocation { r#type: CU_MEM_LOCATION_TYPE_DEVICE, id: 0 };
    let access = CUmemAccessDesc { location, flags: CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
    ok!(cuMemSetAccess(base, pieces * 2 * MIB, &access, 1));
    base
}

pub fn write(address: u64, bytes: &[u8]) {
    ok!(cuMemcpy(address, bytes.as_ptr() as u64, bytes.len()));
    ok!(cuStreamSynchronize(CUstream::default()));
}

pub fn read(address: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    ok!(cuMemcpy(bytes.as_mut_ptr() as u64, address, len));
    bytes
}

/// Reads with the CPU, behind the driver's back.
pub fn peek<const N: usize>(address: u64) -> [u8; N] {
    // SAFETY: the address is mapped, or the test wants the fault.
    unsafe { (address as *const [u8; N]).read_volatile() }
}

pub fn free_memory() -> usize {
    make!(cuMemGetInfo(&mut 0))
}

pub const UNWRITTEN: u64 = 0xaaaa_aaaa_aaaa_aaaa;

/// Asks into a word that holds [`UNWRITTEN`], so that the answer's width shows.
pub fn attribute(address: u64, mut name: CUpointer_attribute) -> u64 {
    let mut value = UNWRITTEN;
    ok!(cuPointerGetAttributes(1, &mut name, &mut (&raw mut value).cast(), address));
    value
}

pub fn load_kernel() -> CUfunction {
    let module = make!(cuModuleLoadData(c".entry ferrywire_copy_pieces".as_ptr().cast()));
    make!(cuModuleGetFunction(module, c"ferrywire_copy_pieces".as_ptr()))
}

/// Each piece is a destination, a source and a length.
pub fn launch(kernel: CUfunction, pieces: &[[u64; 3]], stream: CUstream) -> CUresult {
    let state: u64 = make!(cuMemAlloc(8));
    launch_with(
        kernel,
        Launch { state: state as usize, serial: 1, ..Launch::default() },
        pieces,
        stream,
    )
}

pub fn launch_with(
    kernel: CUfunction,
    mut launch: Launch,
    pieces: &[[u64; 3]],
    stream: CUstream,
) -> CUresult {
    for (piece, fields) in launch.pieces.iter_mut().zip(pieces) {
        [piece.to, piece.from, piece.len] = fields.map(|field| field as usize);
    }
    let (params, rows) = (&mut (&raw mut launch).cast(), pieces.len() as u32);
    cu!(cuLaunchKernel(kernel, 1, rows, 1, 256, 1, 1, 0, stream, params, std::ptr::null_mut()))
}
