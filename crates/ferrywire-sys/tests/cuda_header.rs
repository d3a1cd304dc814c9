//! Has the C compiler hold our CUDA declarations against NVIDIA's `cuda.h`.

use std::mem::offset_of;
use std::process::Command;

use ferrywire_sys::cuda::*;

/// C expressions for a type's size, alignment and field offsets, each with its value in Rust.
macro_rules! layouts {
    ($($ty:ident { $($field:ident),* })*) => {
        vec![$(
            (format!("sizeof({})", stringify!($ty)), size_of::<$ty>()),
            (format!("_Alignof({})", stringify!($ty)), align_of::<$ty>()),
            $((
                format!("offsetof({}, {})", stringify!($ty), stringify!($field).trim_start_matches("r#")),
                offset_of!($ty, $field),
            ),)*
        )*]
    };
}

#[test]
fn declarations_match_the_header() {
    let Some(include) = std::env::var_os("FERRYWIRE_CUDA_INCLUDE") else {
        return eprintln!(
            "skipped: FERRYWIRE_CUDA_INCLUDE does not name a folder with cuda.h 12.8 or newer"
        );
    };
    let mut facts = layouts! {
        CUresult {} CUdevice {} CUdeviceptr {} CUmemGenericAllocationHandle {} CUmemorytype {}
        CUpointer_attribute {} CUstreamCaptureMode {}
        CUcontext {} CUstream {} CUevent {} CUmodule {} CUfunction {}
        CUuuid { bytes }
        CUipcMemHandle { reserved }
        CUmemLocation { r#type, id }
        CUmemAllocationProp { r#type, requestedHandleTypes, location, win32HandleMetaData, allocFlags }
        CUmemAccessDesc { location, flags }
        CUmemcpyAttributes { srcAccessOrder, srcLocHint, dstLocHint, flags }
        CUDA_MEMCPY2D {
            srcXInBytes, srcY, srcMemoryType, srcHost, srcDevice, srcArray, srcPitch,
            dstXInBytes, dstY, dstMemoryType, dstHost, dstDevice, dstArray, dstPitch,
            WidthInBytes, Height
        }
    };
    facts.extend(CONSTANTS.iter().map(|&(name, value)| (name.to_string(), value as usize)));

    let mut program = String::from("#include <cuda.h>\n#include <stddef.h>\n");
    for (expression, ours) in facts {
        program += &format!(
            "_Static_assert({expression} == {ours}, \"Rust has {expression} = {ours}\");\n"
        );
    }
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("check.c");
    std::fs::write(&source, program).unwrap();
    let mut cc = Command::new("cc");
    let compiled =
        cc.args(["-std=c11", "-fsyntax-only", "-I"]).arg(include).arg(source).output().unwrap();
    assert!(compiled.status.success(), "{}", String::from_utf8_lossy(&compiled.stderr));
}
