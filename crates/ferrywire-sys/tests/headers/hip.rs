//! HIP's and HSA's declarations, function types included.

use ferrywire_sys::hip::*;

use crate::{compile, equalities};

#[test]
fn declarations_match_the_headers() {
    let Some(folders) = std::env::var_os("FERRYWIRE_HIP_INCLUDE") else {
        return eprintln!(
            "skipped: FERRYWIRE_HIP_INCLUDE does not name folders with hip/ and hsa/"
        );
    };
    let facts = layouts! {
        hipError_t {} hipDevice_t {} hipDeviceptr_t {} hipMemcpyKind {} hipPointer_attribute {}
        hipStreamCaptureMode {} hipStreamCaptureStatus {} hipStream_t {} hipEvent_t {} hsa_status_t {} hsa_system_info_t {}
        hipUUID { bytes }
        hipIpcMemHandle_t { reserved }
        hipMemLocation { r#type, id }
    };
    let mut program = String::from(
        "#define __HIP_PLATFORM_AMD__\n#include <hip/hip_runtime_api.h>\n#include <hsa/hsa.h>\n",
    );
    program += &equalities(facts, CONSTANTS);
    let [present, old] = LAZY_PEER_ACCESS;
    program += &format!(
        "_Static_assert(hipIpcMemLazyEnablePeerAccess == {present} || hipIpcMemLazyEnablePeerAccess == {old}, \"\");\n"
    );
    for (name, arguments, result) in Hip::SIGNATURES.iter().chain(Hsa::SIGNATURES) {
        let arguments: Vec<_> = arguments.iter().map(|argument| c_type(argument)).collect();
        let arguments = if arguments.is_empty() { "void".into() } else { arguments.join(", ") };
        let ours = format!("{}({arguments})", c_type(result));
        program += &format!(
            "_Static_assert(__builtin_types_compatible_p(__typeof__({name}), {ours}), \"Rust has {ours}\");\n"
        );
    }
    std::env::split_paths(&folders).for_each(|include| compile(&program, &include));
}

fn c_type(rust: &str) -> String {
    match rust.split_once(' ') {
        Some(("*mut", target)) => format!("{} *", c_type(target)),
        Some(("*const", target)) => format!("{} const *", c_type(target)),
        _ => match rust {
            "u32" => "uint32_t",
            "u64" => "uint64_t",
            "usize" => "size_t",
            "c_uint" => "unsigned",
            "c_ulonglong" => "unsigned long long",
            _ => rust.trim_start_matches("c_"),
        }
        .into(),
    }
}
