//! Compiles the one variadic function, and gives the library UCX's soname.

fn main() {
    println!("cargo::rerun-if-changed=csrc/log.c");
    cc::Build::new().file("csrc/log.c").compile("ferrywire_log");
    // Never unloaded: exit handlers and the logger point into the library.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libucp.so.0,-z,nodelete");
}
