//! Writes the headers in `include` from the declarations. Only tests do, so a build needs none of this.
//!
//! `UPDATE_EXPECT=1 cargo test -p ferrywire-ucp --lib headers_are_current` rewrites the committed files.

mod probe;
mod render;
mod tests;

use std::alloc::Layout;

use super::ucs::*;
use super::{
    am, compat, context, datatype, device, endpoint, handles, memory, request, transfer, worker,
};

/// A file under `include`.
pub struct Header {
    pub path: &'static str,
    pub about: &'static str,
    pub includes: &'static [&'static str],
    /// Each with a title, if the file has several.
    pub sections: &'static [(&'static str, &'static [Item])],
}

/// What `declare!` keeps of a declaration. A name or tag that was left out is empty.
pub struct Item {
    pub doc: Doc,
    pub name: &'static str,
    pub shape: Shape,
}

pub enum Shape {
    Constant(i128),
    Enum { tag: &'static str, packed: bool, members: &'static [Member] },
    Alias(&'static str),
    Struct { tag: &'static str, layout: Layout, fields: &'static [Field] },
    Callback(Signature),
    Function(Signature),
    Text(&'static [&'static str]),
}

pub struct Member {
    pub doc: Doc,
    pub name: &'static str,
    /// The value as it was written, in what Rust and C have in common.
    pub source: &'static str,
    pub value: i128,
}

pub struct Field {
    pub doc: Doc,
    pub typed: Typed,
    /// Those of a union, or none.
    pub members: &'static [Typed],
    pub offset: usize,
    pub size: usize,
}

pub struct Signature {
    pub arguments: &'static [Typed],
    pub result: &'static str,
}

/// The lines of a doc comment.
pub type Doc = &'static [&'static str];
/// A name, and its type as Rust spells it.
pub type Typed = (&'static str, &'static str);

const UCP: &str = "\
The UCP interface of Ferrywire, which has the ABI of UCX's libucp.so.0.

A program makes a context, and a worker in it. It gives the worker's address to its peers by means of its own, and
makes an endpoint from each of theirs. It then starts operations, and calls ucp_worker_progress until they complete.

- A struct that begins with a mask has a bit for each field, in the enum above it. A call reads or fills in only the
  fields whose bits are set.
- A call that answers a ucs_status_ptr_t does not wait. NULL means that the operation is over, and no callback runs.
  UCS_PTR_IS_ERR means that it failed. Anything else is a request, which goes to ucp_request_free in the end.
- An operation's buffer is the library's until it completes. It may be in host or GPU memory.

docs/ucx-differences.md lists where Ferrywire behaves otherwise than UCX, and ferrywire.h has what it adds.";

const HEADERS: &[Header] = &[
    Header {
        path: "ucp/api/ucp.h",
        about: UCP,
        includes: &[
            "stdio.h",
            "sys/types.h",
            "ucp/api/ucp_version.h",
            "ucs/config/types.h",
            "ucs/memory/memory_type.h",
            "ucs/type/cpu_set.h",
            "ucs/type/status.h",
            "ucs/type/thread_mode.h",
        ],
        sections: &[
            ("Objects", handles::ITEMS),
            ("Settings and contexts", context::ITEMS),
            ("Workers", worker::ITEMS),
            ("Requests", request::ITEMS),
            ("Endpoints and listeners", endpoint::ITEMS),
            ("Datatypes", datatype::ITEMS),
            ("Registered memory", memory::ITEMS),
            ("Tagged messages, streams and a peer's memory", transfer::ITEMS),
            ("Active messages", am::ITEMS),
            ("Older calls", compat::ITEMS),
        ],
    },
    Header {
        path: "ucp/api/device/ucp_host.h",
        about: "Lists and counters for GPU kernels that put and signal. The kernels' own calls are in UCX's headers.",
        includes: &["ucp/api/ucp.h"],
        sections: &[("", device::ITEMS)],
    },
    part_of_ucp("ucp/api/ucp_compat.h"),
    part_of_ucp("ucp/api/ucp_def.h"),
    Header {
        path: "ucp/api/ucp_version.h",
        about: "The version of the UCP interface.",
        includes: &[],
        sections: &[("", handles::version::ITEMS)],
    },
    Header {
        path: "ucs/config/types.h",
        about: "Socket addresses, and the options of printing and logging.",
        includes: &["sys/socket.h", BASE],
        sections: &[("", config_types::ITEMS)],
    },
    Header {
        path: "ucs/debug/log_def.h",
        about: "Logging, for clients that share the library's log.",
        includes: &["ucs/config/types.h"],
        sections: &[("", log_def::ITEMS)],
    },
    Header {
        path: "ucs/memory/memory_type.h",
        about: "The kinds of memory.",
        includes: &[BASE],
        sections: &[("", memory_type::ITEMS)],
    },
    Header {
        path: BASE,
        about: "The few general macros that UCP's clients use.",
        includes: &["stddef.h", "stdint.h"],
        sections: &[("", compiler_def::ITEMS)],
    },
    Header {
        path: "ucs/type/cpu_set.h",
        about: "Sets of processors.",
        includes: &[BASE],
        sections: &[("", cpu_set::ITEMS)],
    },
    Header {
        path: "ucs/type/status.h",
        about: "Statuses, and replies that hold one.",
        includes: &[BASE],
        sections: &[("", status::ITEMS)],
    },
    Header {
        path: "ucs/type/thread_mode.h",
        about: "How threads share an object.",
        includes: &[],
        sections: &[("", thread_mode::ITEMS)],
    },
    Header {
        path: "ucm/api/ucm.h",
        about: "What Open MPI calls in libucm.so.0.",
        includes: &["ucs/type/status.h"],
        sections: &[("", ucm::ITEMS)],
    },
    Header {
        path: NO_UCT,
        about: "Says that there is no transport-level interface.",
        includes: &[],
        sections: &[("", uct_version::ITEMS)],
    },
];

const BASE: &str = "ucs/sys/compiler_def.h";
/// The one header that differs from UCX's on purpose.
const NO_UCT: &str = "uct/api/version.h";

const fn part_of_ucp(path: &'static str) -> Header {
    let about = "Some clients ask for a part of ucp.h by this name. They get all of it.";
    Header { path, about, includes: &["ucp/api/ucp.h"], sections: &[] }
}

impl Header {
    fn items(&self) -> impl Iterator<Item = &'static Item> {
        self.sections.iter().flat_map(|(_, items)| *items)
    }
}
