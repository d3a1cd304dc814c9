//! Entry points that list, open and describe the cards.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::io::BufReader;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Mutex, OnceLock};

use ferrywire_sys::verbs::*;

use super::connection::{Context, connect, entry_points, sysfs};
use super::work;
use crate::fabric::protocol::*;

/// Every list is this one, and is never freed. It holds addresses, and ends with 0.
fn devices() -> Result<&'static [usize]> {
    static LIST: OnceLock<Vec<usize>> = OnceLock::new();
    let (_, cards) = connect::<Vec<Card>>(&Call::Cards)?;
    let copy = |to: &mut [c_char], text: &[u8]| {
        to.iter_mut().zip(text).for_each(|(to, &byte)| *to = byte as c_char)
    };
    let describe = |Card { name, .. }: &Card| {
        let device = Box::leak(Box::<ibv_device>::default());
        (device.node_type, device.transport_type) = (IBV_NODE_CA, IBV_TRANSPORT_IB);
        copy(&mut device.name, name.as_bytes());
        copy(&mut device.dev_name, name.as_bytes());
        copy(
            &mut device.ibdev_path,
            sysfs().join("class/infiniband").join(name).as_os_str().as_bytes(),
        );
        std::ptr::from_mut(device) as usize
    };
    Ok(LIST.get_or_init(|| cards.iter().map(describe).chain([0]).collect()))
}

fn index_of(device: *mut ibv_device) -> Result<usize> {
    devices()?.iter().position(|&listed| listed == device as usize).ok_or(libc::ENODEV)
}

impl Context {
    fn card(&self, port: u8) -> Result<Card> {
        (port == 1).then_some(()).ok_or(libc::EINVAL)?;
        Ok(self.ask::<Vec<Card>>(&Call::Cards)?.swap_remove(self.card))
    }
}

fn halves(gid: [u8; 16]) -> [u64; 2] {
    std::array::from_fn(|half| u64::from_ne_bytes(gid.as_chunks().0[half]))
}

entry_points! {
    fn ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device {
        let list = devices()?;
        count.as_mut().into_iter().for_each(|count| *count = list.len() as c_int - 1);
        Ok(list.as_ptr().cast_mut().cast())
    }

    fn ibv_free_device_list(_list: *mut *mut ibv_device) -> () {
        Ok(())
    }

    fn ibv_get_device_name(device: *mut ibv_device) -> *mut c_char {
        Ok((*device).name.as_mut_ptr())
    }

    // The kernel knows none of these cards.
    fn ibv_get_device_index(_device: *mut ibv_device) -> c_int {
        Err(libc::EOPNOTSUPP)
    }

    fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context {
        let card = index_of(device)?;
        let (socket, handle) = connect(&Call::Open { card })?;
        let (events, _) = connect::<Handle>(&Call::Listen { context: handle, is_channel: false })?;
        let mut tail = verbs_context_tail::default();
        tail.sz = size_of_val(&tail);
        tail.query_device_ex = Some(ibv_query_device_ex);
        let public = &mut tail.context;
        (public.device, public.num_comp_vectors, public.abi_compat) = (device, 4, usize::MAX);
        (public.cmd_fd, public.async_fd) = (socket.as_raw_fd(), events.as_raw_fd());
        public.ops.poll_cq = Some(work::ibv_poll_cq);
        public.ops.req_notify_cq = Some(work::ibv_req_notify_cq);
        public.ops.post_send = Some(work::ibv_post_send);
        public.ops.post_recv = Some(work::ibv_post_recv);
        public.ops.post_srq_recv = Some(work::ibv_post_srq_recv);
        let (socket, pid) = (Mutex::new(BufReader::new(socket)), std::process::id());
        Ok(&raw mut (*Box::into_raw(Box::new(Context { tail, socket, events, handle, card, pid }))).tail.context)
    }

    fn ibv_close_device(context: *mut ibv_context) -> () {
        drop(Box::from_raw(std::ptr::from_ref(Context::of(context)).cast_mut()));
        Ok(())
    }

    fn ibv_query_device(context: *mut ibv_context, limits: *mut ibv_device_attr) -> () {
        let mut at = ibv_device_attr::default();
        (at.node_guid, at.phys_port_cnt) = (Context::of(context).card as u64 + 1, 1);
        (at.max_mr_size, at.atomic_cap) = (u64::MAX, IBV_ATOMIC_HCA);
        (at.max_qp, at.max_srq, at.max_cqe) = (1 << 17, 1 << 17, MAX_COMPLETIONS as c_int);
        [at.max_qp_wr, at.max_srq_wr] = [MAX_REQUESTS as c_int; 2];
        [at.max_sge, at.max_sge_rd, at.max_srq_sge] = [MAX_PIECES as c_int; 3];
        [at.max_qp_rd_atom, at.max_qp_init_rd_atom] = [MAX_READS.into(); 2];
        limits.write(at);
        Ok(())
    }

    fn ibv_query_device_ex(context: *mut ibv_context, _input: *mut c_void, limits: *mut ibv_device_attr_ex, size: usize) -> () {
        limits.cast::<u8>().write_bytes(0, size);
        ibv_query_device(context, &raw mut (*limits).orig_attr);
        if Context::of(context).card(1)?.pages_on_demand {
            (*limits).odp_general_caps = IBV_ODP_SUPPORT;
            (*limits).rc_odp_caps = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_WRITE;
        }
        Ok(())
    }

    fn ibv_query_port(context: *mut ibv_context, number: u8, port: *mut ibv_port_attr) -> () {
        let (card, mut at) = (Context::of(context).card(number)?, ibv_port_attr::default());
        at.state = if card.is_up { IBV_PORT_ACTIVE } else { IBV_PORT_DOWN };
        at.link_layer = if card.lid == 0 { IBV_LINK_LAYER_ETHERNET } else { IBV_LINK_LAYER_INFINIBAND };
        (at.max_mtu, at.active_mtu, at.max_msg_sz) = (IBV_MTU_4096, IBV_MTU_4096, MAX_MESSAGE);
        (at.lid, at.gid_tbl_len, at.pkey_tbl_len) = (card.lid, card.gids.len() as c_int, card.pkeys.len() as u16);
        // Four lanes of 25 Gb/s.
        (at.active_width, at.active_speed) = (2, 32);
        port.write(at);
        Ok(())
    }

    fn ibv_query_gid(context: *mut ibv_context, port: u8, index: c_int, gid: *mut [u8; 16]) -> c_int {
        gid.write(Context::of(context).card(port)?.gids.get(index as usize).ok_or(libc::EINVAL)?.0);
        Ok(0)
    }

    fn ibv_query_pkey(context: *mut ibv_context, port: u8, index: c_int, key: *mut u16) -> c_int {
        key.write(Context::of(context).card(port)?.pkeys.get(index as usize).ok_or(libc::EINVAL)?.to_be());
        Ok(0)
    }

    fn ibv_fork_init() -> () {
        Ok(())
    }

    fn ibv_is_fork_initialized() -> c_int {
        const UNNEEDED: c_int = 2;
        Ok(UNNEEDED)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _ibv_query_gid_table(
    context: *mut ibv_context,
    table: *mut ibv_gid_entry,
    room: usize,
) -> isize {
    // SAFETY: the context is open.
    let card = unsafe { Context::of(context) }.card(1);
    let Some(Card { gids, .. }) = card.ok().filter(|card| card.gids.len() <= room) else {
        return -libc::EINVAL as isize;
    };
    for (index, &(gid, gid_type)) in gids.iter().enumerate() {
        let entry = ibv_gid_entry {
            gid: halves(gid),
            gid_index: index as u32,
            port_num: 1,
            gid_type,
            ndev_ifindex: 0,
        };
        // SAFETY: the table has room.
        unsafe { table.add(index).write(entry) };
    }
    gids.len() as isize
}

/// Exports the calls that a provider may lack, and this one does.
macro_rules! refused {
    ($($name:ident),*) => {
        entry_points! {$(fn $name() -> () { Err(libc::EOPNOTSUPP) })*}
    };
}

refused!(ibv_resize_cq, ibv_query_ece, ibv_set_ece, ibv_query_port_speed);

/// Exports the calls that put a number into words.
macro_rules! wordless {
    ($($name:ident),*) => {
        entry_points! {$(fn $name(_number: c_uint) -> *mut c_char { Ok(c"(simulated)".as_ptr().cast_mut()) })*}
    };
}

wordless!(ibv_event_type_str, ibv_node_type_str, ibv_wc_status_str);
