//! Has the C compiler hold our declarations against the vendors' headers.

use std::path::Path;
use std::process::Command;

/// C expressions for a type's size, alignment and field offsets, each with its value in Rust.
macro_rules! layouts {
    ($($ty:ident { $($field:ident),* })*) => {
        vec![$(
            (format!("sizeof({})", stringify!($ty)), size_of::<$ty>()),
            (format!("_Alignof({})", stringify!($ty)), align_of::<$ty>()),
            $((
                format!("offsetof({}, {})", stringify!($ty), stringify!($field).trim_start_matches("r#")),
                std::mem::offset_of!($ty, $field),
            ),)*
        )*]
    };
}

mod cuda;
mod fabric;
mod hip;
mod verbs;

/// C assertions that each expression and each constant has its value in Rust.
fn equalities(facts: Vec<(String, usize)>, constants: &[(&str, u32)]) -> String {
    let constants = constants.iter().map(|&(name, value)| (name.to_string(), value as usize));
    let assertions = facts.into_iter().chain(constants).map(|(expression, ours)| {
        format!("_Static_assert({expression} == {ours}, \"Rust has {expression} = {ours}\");\n")
    });
    assertions.collect()
}

fn compile(program: &str, include: &Path) {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("check.c");
    std::fs::write(&source, format!("#include <stddef.h>\n{program}")).unwrap();
    let mut cc = Command::new("cc");
    let compiled =
        cc.args(["-std=c11", "-fsyntax-only", "-I"]).arg(include).arg(source).output().unwrap();
    assert!(compiled.status.success(), "{}", String::from_utf8_lossy(&compiled.stderr));
}
