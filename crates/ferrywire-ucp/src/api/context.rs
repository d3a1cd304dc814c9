//! The library's version, and `ucp_init` to `ucp_cleanup`.

use std::ffi::{c_char, c_uint};

use ferrywire_engine::config::Config;
use ferrywire_engine::{MemoryKind, Resource, gpu_vendors, logging};

use crate::abi::*;
use crate::context::Context;
use crate::memory::memory_type;
use crate::pointer::{Handle, Masked, Out, Stream, Text, entity_name, get, set};
use crate::request::{ClientArea, HEADER_SIZE};
use crate::status::{Status, invalid};

#[unsafe(no_mangle)]
extern "C" fn ucp_get_version(major: Out<c_uint>, minor: Out<c_uint>, release: Out<c_uint>) {
    major.offer(UCP_API_MAJOR);
    minor.offer(UCP_API_MINOR);
    release.offer(0);
}

#[unsafe(no_mangle)]
extern "C" fn ucp_get_version_string() -> *const c_char {
    c"1.22.0".as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ucp_lib_query(attr: Masked<ucp_lib_attr_t>) -> Status {
    set!(attr, max_thread_level if UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL => UCS_THREAD_MODE_MULTI);
    Status::of(|| attr.require())
}

/// Any minor version is welcome, since masks say which fields a caller knows. Every feature is
/// always on.
#[unsafe(no_mangle)]
extern "C" fn ucp_init_version(
    major: c_uint,
    minor: c_uint,
    params: Masked<ucp_params_t>,
    config: Option<&Config>,
    context: Out<Handle<Context>>,
) -> Status {
    Status::of(|| {
        let context = context.required()?;
        if !params.has(UCP_PARAM_FIELD_FEATURES) {
            return Err(invalid!("ucp_init needs UCP_PARAM_FIELD_FEATURES"));
        }
        let config = config.cloned().map_or_else(|| super::config::read(None, None), Ok)?;
        logging::follow(&config);
        if major != UCP_API_MAJOR {
            log::warn!(
                "the program was built for UCP {major}.{minor}, and this library has version \
                 {UCP_API_MAJOR}.{UCP_API_MINOR}"
            );
        }
        let area = ClientArea::new(
            get!(params, request_size if UCP_PARAM_FIELD_REQUEST_SIZE).unwrap_or(0),
            get!(params, request_init if UCP_PARAM_FIELD_REQUEST_INIT).flatten(),
            get!(params, request_cleanup if UCP_PARAM_FIELD_REQUEST_CLEANUP).flatten(),
        )?;
        // A context is always safe to share, but OpenSHMEM expects to read back what it asked for.
        let thread_mode = match get!(params, mt_workers_shared if UCP_PARAM_FIELD_MT_WORKERS_SHARED)
        {
            None | Some(0) => UCS_THREAD_MODE_SINGLE,
            Some(_) => UCS_THREAD_MODE_MULTI,
        };
        let name = get!(params, name if UCP_PARAM_FIELD_NAME).unwrap_or_default();
        // SAFETY: UCP's contract.
        let name = unsafe { Text::from_raw(name) }.read();
        context.write(Handle::new(Context::new(config, area, thread_mode, name)?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_cleanup(context: Handle<Context>) {
    // SAFETY: UCP's contract.
    drop(unsafe { context.take() });
}

#[unsafe(no_mangle)]
extern "C" fn ucp_context_query(
    handle: Handle<Context>,
    attr: Masked<ucp_context_attr_t>,
) -> Status {
    Status::of(|| {
        let context = handle.get()?;
        let name = || context.name.clone().unwrap_or_else(|| format!("{:p}", handle.raw()));
        set!(attr, request_size if UCP_ATTR_FIELD_REQUEST_SIZE => HEADER_SIZE);
        set!(attr, thread_mode if UCP_ATTR_FIELD_THREAD_MODE => context.thread_mode);
        set!(attr, memory_types if UCP_ATTR_FIELD_MEMORY_TYPES => memory_types());
        set!(attr, name if UCP_ATTR_FIELD_NAME => entity_name(&name()));
        set!(attr, device_counter_size if UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE => size_of::<u64>());
        attr.require()
    })
}

/// Open MPI and UCXX parse the resource lines to decide whether and how to use UCX.
#[unsafe(no_mangle)]
extern "C" fn ucp_context_print_info(context: Handle<Context>, stream: Stream) {
    let Ok(context) = context.get() else { return };
    stream.print(concat!("#\n# UCP context (Ferrywire ", env!("CARGO_PKG_VERSION"), ")\n#\n"));
    for (n, Resource { transport, device }) in context.engine.resources().into_iter().enumerate() {
        stream.print(&format!(
            "#      resource {n:<2} :  md {n:<2} dev {n:<2} flags -- {transport}/{device}\n"
        ));
    }
    stream.print("#\n");
}

fn memory_types() -> u64 {
    let of = |vendor| MemoryKind::ALL.iter().map(move |&kind| 1 << memory_type(kind, Some(vendor)));
    gpu_vendors().into_iter().flat_map(of).fold(1 << UCS_MEMORY_TYPE_HOST, |all, one| all | one)
}
