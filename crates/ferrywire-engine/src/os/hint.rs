//! Advice for the compiler.
#![allow(unsafe_code)]

/// Marks the branch that calls it as seldom taken, so that the other is laid out straight.
#[cold]
#[inline(always)]
pub(crate) fn rarely() {}

/// Keeps the compiler from loading `value` again, where another process may have changed it since it was checked.
#[inline(always)]
pub(crate) fn loaded_once(mut value: u64) -> u64 {
    // SAFETY: the assembly is empty. Unlike `black_box`, it leaves everything in registers.
    unsafe {
        std::arch::asm!("/* {} */", inout(reg) value, options(nomem, nostack, preserves_flags))
    };
    value
}
