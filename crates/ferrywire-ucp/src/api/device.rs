//! `ucp_device_*`: the lists and counters with which GPU kernels put and signal. `docs/device-api.md` has the rules.

use ferrywire_engine::{Counter, MemoryKind, RemoteKey, Window};

use crate::abi::*;
use crate::device_list::DeviceList;
use crate::memory::Memory;
use crate::pointer::{Handle, Masked, Out, get};
use crate::status::{Outcome, Status, fail, invalid};
use crate::worker::Endpoint;

type Params = Masked<ucp_device_mem_list_params_t>;
type Element = Masked<ucp_device_mem_list_elem_t>;

#[unsafe(no_mangle)]
extern "C" fn ucp_device_local_mem_list_create(params: Params, list: Out<Pointer>) -> Status {
    Status::of(|| {
        let (list, addresses) = (list.required()?, each_element(params, source)?);
        let addresses: Vec<_> = addresses.into_iter().map(Option::unwrap_or_default).collect();
        list.write(DeviceList::local(&addresses)?.into_handle());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_device_remote_mem_list_create(params: Params, list: Out<Pointer>) -> Status {
    Status::of(|| {
        let (list, windows) = (list.required()?, each_element(params, destination)?);
        list.write(DeviceList::remote(windows)?.into_handle());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_device_get_mem_list_length(list: Pointer) -> u32 {
    DeviceList::len_of(list).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn ucp_device_mem_list_release(list: Pointer) {
    if !list.is_null() {
        let _logged = DeviceList::release(list);
    }
}

#[unsafe(no_mangle)]
extern "C" fn ucp_device_counter_init(_worker: Pointer, _hints: Pointer, at: *mut u64) -> Status {
    // SAFETY: UCP's contract.
    Status::of(|| Ok(unsafe { Counter::at(at) }?.clear()?))
}

#[unsafe(no_mangle)]
extern "C" fn ucp_device_counter_read(_worker: Pointer, _hints: Pointer, at: *mut u64) -> u64 {
    // SAFETY: UCP's contract.
    let value = unsafe { Counter::at(at) }.and_then(|counter| counter.read());
    value.map_err(Status::from).unwrap_or(0)
}

/// What `read` makes of each element, and `None` for a gap.
fn each_element<T>(
    params: Params,
    read: fn(usize, Element) -> Outcome<T>,
) -> Outcome<Vec<Option<T>>> {
    let first = get!(params, elements if UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENTS);
    let (Some(first), Some(stride @ 1..), Some(count @ 1..)) = (
        first.filter(|first| !first.is_null()),
        get!(params, element_size if UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENT_SIZE),
        get!(params, num_elements if UCP_DEVICE_MEM_LIST_PARAMS_FIELD_NUM_ELEMENTS),
    ) else {
        return Err(invalid!(
            "a device memory list needs its elements, their size and their number"
        ));
    };
    if !stride.is_multiple_of(align_of::<ucp_device_mem_list_elem_t>()) {
        return Err(invalid!("{stride} is not the size of an element of a device memory list"));
    }
    let each = (0..count).map(|index| {
        // SAFETY: by UCP's contract there are so many, so far apart.
        let element = unsafe { Element::from_raw(first.byte_add(index * stride).cast_mut()) };
        (element.mask() != 0).then(|| read(index, element)).transpose()
    });
    each.collect()
}

fn source(index: usize, element: Element) -> Outcome<u64> {
    let (Some(memory), Some(address)) = (
        get!(element, memh if UCP_DEVICE_MEM_LIST_ELEM_FIELD_MEMH),
        get!(element, local_addr if UCP_DEVICE_MEM_LIST_ELEM_FIELD_LOCAL_ADDR),
    ) else {
        return Err(invalid!("element {index} of a local list needs memh and local_addr"));
    };
    // SAFETY: UCP's contract.
    let memory = unsafe { Handle::<Memory>::from_raw(memory) }.get()?;
    if address.addr().wrapping_sub(memory.address().addr()) > memory.len() {
        return Err(fail!(UCS_ERR_OUT_OF_RANGE, "element {index} lies outside its registration"));
    }
    match memory {
        Memory::Own(own) if own.kind() != MemoryKind::Host => Ok(address.addr() as u64),
        _ => Err(fail!(
            UCS_ERR_UNSUPPORTED,
            "element {index} is pageable or another process's memory, which no kernel can read"
        )),
    }
}

fn destination(index: usize, element: Element) -> Outcome<Window> {
    let (Some(endpoint), Some(key), Some(address)) = (
        get!(element, ep if UCP_DEVICE_MEM_LIST_ELEM_FIELD_EP),
        get!(element, rkey if UCP_DEVICE_MEM_LIST_ELEM_FIELD_RKEY),
        get!(element, remote_addr if UCP_DEVICE_MEM_LIST_ELEM_FIELD_REMOTE_ADDR),
    ) else {
        return Err(invalid!("element {index} of a remote list needs ep, rkey and remote_addr"));
    };
    // SAFETY: UCP's contract.
    let (endpoint, key) =
        unsafe { (Handle::<Endpoint>::from_raw(endpoint), Handle::<RemoteKey>::from_raw(key)) };
    let ((worker, id), key) = (endpoint.route()?, key.get()?);
    let _guard = worker.lock();
    let window = worker.engine().open_window(id, key, address).map_err(|error| {
        fail!(crate::status::code(error.kind()), "element {index} of a remote list: {error}")
    });
    window?.ok_or(Status(UCS_ERR_NOT_CONNECTED))
}
