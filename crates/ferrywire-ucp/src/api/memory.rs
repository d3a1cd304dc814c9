//! `ucp_mem_*`, `ucp_memh_*` and `ucp_rkey_*`: opening memory to peers, and their keys to it.

use std::ffi::{c_int, c_uint};
use std::sync::Arc;

use ferrywire_engine::{Access, Allocation, MemoryKind, Registration, RemoteKey, Vendor, config};

use crate::abi::*;
use crate::context::Context;
use crate::memory::Memory;
use crate::pointer::{
    Given, Handle, Masked, Out, Stream, Text, free, get, give, self_describing, set,
};
use crate::status::{Outcome, Status, fail, invalid};
use crate::worker::Endpoint;

#[unsafe(no_mangle)]
extern "C" fn ucp_mem_map(
    context: Handle<Context>,
    params: Masked<ucp_mem_map_params_t>,
    handle: Out<Handle<Memory>>,
) -> Status {
    Status::of(|| {
        let (context, handle) = (context.get()?, handle.required()?);
        let exported =
            get!(params, exported_memh_buffer if UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER);
        let memory = match exported {
            Some(exported) => {
                // SAFETY: UCP's contract.
                let packed = unsafe { packed_key(exported) }?;
                Memory::Imported { key: RemoteKey::decode(packed)?, packed: packed.to_vec() }
            }
            None => Memory::Own(register(context, params)?),
        };
        handle.write(Handle::new(memory));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_mem_unmap(_context: Pointer, memory: Handle<Memory>) -> Status {
    // SAFETY: UCP's contract.
    Status::of(|| unsafe { memory.take() }.map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn ucp_mem_query(memory: Handle<Memory>, attr: Masked<ucp_mem_attr_t>) -> Status {
    Status::of(|| {
        let memory = memory.get()?;
        set!(attr, address if UCP_MEM_ATTR_FIELD_ADDRESS => memory.address());
        set!(attr, length if UCP_MEM_ATTR_FIELD_LENGTH => memory.len());
        set!(attr, mem_type if UCP_MEM_ATTR_FIELD_MEM_TYPE => memory.memory_type());
        attr.require()
    })
}

/// The advice is about when a network card faults pages in, so checking it is all there is to do.
#[unsafe(no_mangle)]
extern "C" fn ucp_mem_advise(
    _context: Pointer,
    memory: Handle<Memory>,
    params: Masked<ucp_mem_advise_params_t>,
) -> Status {
    Status::of(|| {
        let memory = memory.get()?;
        let (Some(address), Some(len), Some(UCP_MADV_NORMAL | UCP_MADV_WILLNEED)) = (
            get!(params, address if UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS),
            get!(params, length if UCP_MEM_ADVISE_PARAM_FIELD_LENGTH),
            get!(params, advice if UCP_MEM_ADVISE_PARAM_FIELD_ADVICE),
        ) else {
            return Err(invalid!("ucp_mem_advise needs an address, a length and known advice"));
        };
        let offset = address.addr().checked_sub(memory.address().addr());
        match offset.and_then(|offset| offset.checked_add(len)) {
            Some(end) if end <= memory.len() => Ok(()),
            _ => Err(invalid!("the {len} bytes at {address:p} are not all in the mapped memory")),
        }
    })
}

/// Allocates memory as `spec` says, such as `1m` or `64k,cuda`, and describes it.
#[unsafe(no_mangle)]
extern "C" fn ucp_mem_print_info(spec: Text, context: Handle<Context>, stream: Stream) {
    let spec = spec.read().unwrap_or_default();
    let describe = || {
        let (size, memory) = spec.split_once(',').unwrap_or((&spec, "host"));
        let len = config::parse_size(size).flatten().filter(|&len| len > 0);
        let len = len.ok_or_else(|| invalid!("{size:?} is not a size such as 4096 or 1m"))?;
        let (vendor, kind) = match memory.trim().to_ascii_lowercase().as_str() {
            "host" => (None, MemoryKind::Host),
            "cuda" => (Some(Vendor::Cuda), MemoryKind::Device),
            "cuda-managed" => (Some(Vendor::Cuda), MemoryKind::Managed),
            "rocm" => (Some(Vendor::Rocm), MemoryKind::Device),
            "rocm-managed" => (Some(Vendor::Rocm), MemoryKind::Managed),
            _ => {
                return Err(invalid!(
                    "{memory:?} is not host, cuda, rocm or one of those two with -managed"
                ));
            }
        };
        let allocation = Arc::new(Allocation::of_vendor(vendor, kind, None, len)?);
        let access = Access { read: true, write: true };
        let memory = context.get()?.engine.register_allocation(allocation, access)?;
        let (kind, address, key) = (kind.name(), memory.address(), memory.pack().len());
        Ok(format!(
            "#\n# UCP memory allocation\n#\n#  allocated {len} bytes of {kind} memory at \
             {address:p}\n#  rkey size: {key}\n#\n"
        ))
    };
    stream.print(&describe().unwrap_or_else(|status: Status| {
        format!("<cannot map {spec:?}: {}>\n", status.text().to_string_lossy())
    }));
}

/// A key and an exported handle are the same bytes, so the flags choose nothing.
#[unsafe(no_mangle)]
extern "C" fn ucp_memh_pack(
    memory: Handle<Memory>,
    _params: Masked<ucp_memh_pack_params_t>,
    buffer: Out<Pointer>,
    size: Out<usize>,
) -> Status {
    Status::of(|| {
        let (packed, buffer, size) = (memory.get()?.pack(), buffer.required()?, size.required()?);
        buffer.write(give(&packed, 0)?);
        size.write(packed.len());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_memh_buffer_release(buffer: Given, _params: Pointer) {
    free(buffer);
}

#[unsafe(no_mangle)]
extern "C" fn ucp_rkey_pack(
    _context: Pointer,
    memory: Handle<Memory>,
    buffer: Out<Pointer>,
    size: Out<usize>,
) -> Status {
    ucp_memh_pack(memory, Masked::NONE, buffer, size)
}

#[unsafe(no_mangle)]
extern "C" fn ucp_rkey_buffer_release(buffer: Given) {
    free(buffer);
}

#[unsafe(no_mangle)]
extern "C" fn ucp_ep_rkey_unpack(
    endpoint: Handle<Endpoint>,
    packed: Pointer,
    key: Out<Handle<RemoteKey>>,
) -> Status {
    Status::of(|| {
        let ((worker, id), key) = (endpoint.route()?, key.required()?);
        // SAFETY: UCP's contract.
        let packed = unsafe { packed_key(packed) }?;
        let _guard = worker.lock();
        key.write(Handle::new(worker.engine().unpack_key(id, packed)?));
        Ok(())
    })
}

/// Clients call this to find out whether the memory is mapped, so a refusal is routine.
#[unsafe(no_mangle)]
extern "C" fn ucp_rkey_ptr(key: Handle<RemoteKey>, remote: u64, local: Out<*mut u8>) -> Status {
    Status::of(|| {
        let pointer = key.get()?.local_pointer(remote).map_err(|e| match Status::quiet(e) {
            Status(UCS_ERR_OUT_OF_RANGE) => Status(UCS_ERR_INVALID_ADDR),
            status => status,
        });
        local.required()?.write(pointer?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_rkey_compare(
    _worker: Pointer,
    first: Handle<RemoteKey>,
    second: Handle<RemoteKey>,
    params: Masked<ucp_rkey_compare_params_t>,
    order: Out<c_int>,
) -> Status {
    Status::of(|| {
        if params.mask() != 0 {
            return Err(invalid!("ucp_rkey_compare has no parameters, so its mask must be zero"));
        }
        order.required()?.write(first.get()?.identity().cmp(&second.get()?.identity()) as c_int);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_rkey_destroy(key: Handle<RemoteKey>) {
    // SAFETY: UCP's contract.
    drop(unsafe { key.take() });
}

fn register(context: &Context, params: Masked<ucp_mem_map_params_t>) -> Outcome<Registration> {
    let address = get!(params, address if UCP_MEM_MAP_PARAM_FIELD_ADDRESS).unwrap_or_default();
    let address = address.cast::<u8>();
    let len = get!(params, length if UCP_MEM_MAP_PARAM_FIELD_LENGTH)
        .ok_or_else(|| invalid!("ucp_mem_map needs UCP_MEM_MAP_PARAM_FIELD_LENGTH"))?;
    let flags = get!(params, flags if UCP_MEM_MAP_PARAM_FIELD_FLAGS).unwrap_or(0);
    let (allocate, fixed) = (flags & UCP_MEM_MAP_ALLOCATE != 0, flags & UCP_MEM_MAP_FIXED != 0);
    let prot = get!(params, prot if UCP_MEM_MAP_PARAM_FIELD_PROT).unwrap_or(c_uint::MAX);
    let access = Access {
        read: prot & UCP_MEM_MAP_PROT_REMOTE_READ != 0,
        write: prot & UCP_MEM_MAP_PROT_REMOTE_WRITE != 0,
    };
    let on_a_page = !address.is_null() && address.addr().is_multiple_of(rustix::param::page_size());
    if fixed && !(allocate && on_a_page) {
        return Err(invalid!("UCP_MEM_MAP_FIXED needs UCP_MEM_MAP_ALLOCATE and a page's address"));
    }
    if !allocate || len == 0 {
        // SAFETY: by UCP's contract the memory stays valid until it is unmapped.
        return Ok(unsafe { context.engine.register(address, len, access) }?);
    }

    let memory_type = get!(params, memory_type if UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE);
    let on_gpu = |vendor, kind| Allocation::of_vendor(Some(vendor), kind, None, len);
    let allocation = match (memory_type.unwrap_or(UCS_MEMORY_TYPE_HOST), fixed) {
        // SAFETY: by asking for a fixed address the application gives up what is mapped there.
        (UCS_MEMORY_TYPE_HOST | UCS_MEMORY_TYPE_UNKNOWN, true) => unsafe {
            Allocation::host_at(address, len)
        },
        (UCS_MEMORY_TYPE_HOST | UCS_MEMORY_TYPE_UNKNOWN, false) => {
            Allocation::new(MemoryKind::Host, None, len)
        }
        (UCS_MEMORY_TYPE_CUDA, false) => on_gpu(Vendor::Cuda, MemoryKind::Device),
        (UCS_MEMORY_TYPE_CUDA_MANAGED, false) => on_gpu(Vendor::Cuda, MemoryKind::Managed),
        (UCS_MEMORY_TYPE_ROCM, false) => on_gpu(Vendor::Rocm, MemoryKind::Device),
        (UCS_MEMORY_TYPE_ROCM_MANAGED, false) => on_gpu(Vendor::Rocm, MemoryKind::Managed),
        (other, _) => {
            let place = if fixed { " at a fixed address" } else { "" };
            return Err(fail!(UCS_ERR_UNSUPPORTED, "cannot allocate memory type {other}{place}"));
        }
    };
    Ok(context.engine.register_allocation(Arc::new(allocation?), access)?)
}

/// # Safety
/// `packed` is null or a whole packed key.
unsafe fn packed_key<'a>(packed: Pointer) -> Outcome<&'a [u8]> {
    // SAFETY: the caller's promise.
    unsafe { self_describing(packed, "packed key", RemoteKey::packed_len) }
}
