//! The simulated machine: two NUMA nodes, each with four PCIe switches. Every switch has a GPU, and may have a card.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ferrywire_sys::verbs::*;

use super::protocol::Card;
use crate::gpu::{DEVICES, bus_address};

/// The default partition, which ports belong to only in part, and two others.
pub const PARTITIONED: [u16; 4] = [0x7fff, 0, 0x8001, 0x8002];

pub fn card(index: usize, is_roce: bool) -> Card {
    let number = index as u8 + 1;
    let link_local = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, number.into()).octets();
    let v4 = |ip: [u8; 4]| (Ipv4Addr::from(ip).to_ipv6_mapped().octets(), IBV_GID_TYPE_ROCE_V2);
    let (lid, gids) = if is_roce {
        // All cards share the first subnet, and each has the second to itself.
        let (shared, own) = (v4([192, 0, 2, number]), v4([198, 18, number, 1]));
        let local = [IBV_GID_TYPE_ROCE_V1, IBV_GID_TYPE_ROCE_V2].map(|sort| (link_local, sort));
        (0, vec![local[0], local[1], shared, own])
    } else {
        (number.into(), vec![(link_local, IBV_GID_TYPE_IB)])
    };
    Card {
        name: format!("sim{index}"),
        lid,
        gids,
        pkeys: vec![0xffff],
        is_up: true,
        pages_on_demand: false,
    }
}

/// Lays out what Linux shows under `/sys`. Cards are numbered against the GPUs, so that no name gives the answer away.
pub fn write_sysfs(root: &Path) -> io::Result<()> {
    fs::create_dir_all(root.join("bus/pci/devices"))?;
    for gpu in 0..DEVICES {
        add_device(root, gpu, &bus_address(gpu), "0x030200")?;
    }
    for index in 0..DEVICES {
        let switch = DEVICES - 1 - index;
        let device = add_device(root, switch, &format!("0000:{:x}c:00.0", switch + 1), "0x020700")?;
        let folder = root.join("class/infiniband").join(card(index, false).name);
        fs::create_dir_all(&folder)?;
        symlink(device, folder.join("device"))?;
    }
    Ok(())
}

/// Node 0 has the even processors, and node 1 the odd ones.
fn add_device(root: &Path, switch: usize, address: &str, class: &str) -> io::Result<PathBuf> {
    let node = switch / (DEVICES / 2);
    let bridges =
        format!("devices/pci0000:{node}0/0000:{node}0:0{switch}.0/0000:{:x}a:00.0", switch + 1);
    let folder = root.join(bridges).join(address);
    let cpus: Vec<_> = (node..1024).step_by(2).map(|cpu| cpu.to_string()).collect();
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("class"), format!("{class}\n"))?;
    fs::write(folder.join("numa_node"), format!("{node}\n"))?;
    fs::write(folder.join("local_cpulist"), cpus.join(",") + "\n")?;
    symlink(&folder, root.join("bus/pci/devices").join(address)).map(|()| folder)
}
