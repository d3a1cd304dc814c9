//! Programs that ask a compiler what a set of headers says, so that ours and UCX's can be compared.

use super::{HEADERS, Header, Item, NO_UCT, Shape};

/// C that compiles only if every size, offset and value is what it is in Rust.
pub fn layouts() -> String {
    let mut source = includes();
    let mut claim = |fact: String, ours: i128| {
        source += &format!("_Static_assert(({fact}) == {ours}, \"ours is {ours}: {fact}\");\n");
    };
    claim("sizeof(ucs_status_t)".into(), size_of::<crate::status::Status>() as i128);
    for Item { name, shape, .. } in shared_items() {
        match shape {
            Shape::Constant(value) => claim((*name).into(), *value),
            Shape::Enum { members, .. } => {
                members.iter().for_each(|member| claim(member.name.into(), member.value));
            }
            Shape::Struct { layout, fields, .. } => {
                claim(format!("sizeof({name})"), layout.size() as i128);
                claim(format!("_Alignof({name})"), layout.align() as i128);
                for field in *fields {
                    let member = field.typed.0;
                    claim(format!("offsetof({name}, {member})"), field.offset as i128);
                    claim(format!("sizeof((({name} *)0)->{member})"), field.size as i128);
                }
            }
            _ => {}
        }
    }
    source
}

/// C++ that prints the mangled type of every name, and then what the macros compute.
///
/// A mangled type has each `const`, and the tag of each struct and enum. So C++ that was compiled with one set of headers
/// links with C++ that was compiled with the other.
pub fn types() -> String {
    let mut subjects =
        Vec::from(["ucp_init", "ucs_cpu_is_set", "ucs_log_dispatch"].map(String::from));
    for Item { name, shape, .. } in shared_items() {
        // By pointer, since the type may be incomplete.
        let star = if matches!(shape, Shape::Alias(_)) { " *" } else { "" };
        subjects.extend((!name.is_empty()).then(|| format!("{name}{star}")));
        match shape {
            // An enum with no name has no mangled name to keep.
            Shape::Enum { tag: "", .. } if name.is_empty() => {}
            Shape::Enum { members, .. } => subjects.extend(members.iter().map(|it| it.name.into())),
            Shape::Struct { fields, .. } => {
                for field in *fields {
                    let path = format!("(({name} *)0)->{}", field.typed.0);
                    subjects
                        .extend(field.members.iter().map(|(member, _)| format!("{path}.{member}")));
                    subjects.extend(field.members.is_empty().then_some(path));
                }
            }
            _ => {}
        }
    }
    let rows: String = subjects.iter().map(|subject| format!("TYPE({subject})\n")).collect();
    includes() + &include_str!("probe.cc").replace("/* rows */", &rows)
}

fn shared() -> impl Iterator<Item = &'static Header> {
    HEADERS.iter().filter(|header| header.path != NO_UCT)
}

/// Those that UCX has too.
fn shared_items() -> impl Iterator<Item = &'static Item> {
    shared().flat_map(Header::items).filter(|item| !item.name.starts_with("ferrywire_"))
}

fn includes() -> String {
    shared().map(|header| format!("#include <{}>\n", header.path)).collect()
}
