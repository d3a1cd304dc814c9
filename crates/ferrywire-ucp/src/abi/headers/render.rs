//! Spells declarations in C.

use super::{Doc, Field, Header, Item, Member, Shape, Signature, Typed};

const COLUMNS: usize = 120;

/// The text of a header.
pub fn header(header: &Header) -> String {
    let Header { path, about, .. } = header;
    let about = format!(
        "{about}\n\nGenerated from Ferrywire's crates/ferrywire-ucp/src/abi.\n\
         SPDX-License-Identifier: MIT OR Apache-2.0"
    );
    let guard = format!("FERRYWIRE_{}", path.to_uppercase().replace(['/', '.'], "_"));
    let mut blocks: Vec<String> =
        vec![header.includes.iter().map(|name| format!("#include <{name}>\n")).collect()];
    if !header.sections.is_empty() {
        blocks.push("#ifdef __cplusplus\nextern \"C\" {\n#endif\n".into());
        for (title, items) in header.sections {
            blocks.extend((!title.is_empty()).then(|| format!("/* ---- {title} ---- */\n")));
            blocks.extend(items.iter().map(|it| comment(it.doc, "") + &item(it) + "\n"));
        }
        blocks.push("#ifdef __cplusplus\n}\n#endif\n".into());
    }
    blocks.retain(|block| !block.is_empty());
    // UCX's other headers work only with its own versions of these, so under `ferrywire.pc` ours give way.
    format!(
        "{}\
         #if defined(FERRYWIRE_PREFER_UCX_HEADERS) && __has_include_next(<{path}>)\n\
         #pragma GCC system_header\n\
         #include_next <{path}>\n\
         #elif !defined({guard})\n\
         #define {guard}\n\n\
         {}\n\
         #endif\n",
        block_comment(about.lines(), ""),
        blocks.join("\n"),
    )
}

fn item(Item { name, shape, .. }: &Item) -> String {
    match shape {
        Shape::Constant(value) => format!("#define {name} {value}"),
        Shape::Enum { tag, packed, members } => {
            let keyword = if *packed { "enum __attribute__((packed))" } else { "enum" };
            definition(keyword, tag, members.iter().map(member).collect(), name)
        }
        Shape::Alias(rust) => format!("typedef {};", declaration((name, rust))),
        Shape::Struct { tag, fields, .. } => {
            definition("struct", tag, fields.iter().map(field).collect(), name)
        }
        Shape::Callback(signature) => function("typedef ", &format!("(*{name})"), signature),
        Shape::Function(signature) => function("", name, signature),
        Shape::Text(lines) => lines.join("\n"),
    }
}

fn definition(keyword: &str, tag: &str, body: String, name: &str) -> String {
    let head = [keyword, tag].join(" ");
    match name {
        "" => format!("{} {{\n{body}}};", head.trim_end()),
        _ => format!("typedef {} {{\n{body}}} {name};", head.trim_end()),
    }
}

fn member(Member { doc, name, source, .. }: &Member) -> String {
    format!("{}    {name} = {source},\n", comment(doc, "    "))
}

fn field(Field { doc, typed, members, .. }: &Field) -> String {
    let members: String =
        members.iter().map(|&member| format!("        {};\n", declaration(member))).collect();
    let text = match members.as_str() {
        "" => declaration(*typed),
        _ => format!("union {{\n{members}    }} {}", typed.0),
    };
    format!("{}    {text};\n", comment(doc, "    "))
}

fn function(prefix: &str, name: &str, Signature { arguments, result }: &Signature) -> String {
    let mut text = format!("{prefix}{}(", declarator(name, result, false));
    for (index, &argument) in arguments.iter().enumerate() {
        let argument = declaration(argument);
        let column = text.len() - text.rfind('\n').map_or(0, |at| at + 1);
        text += match index {
            0 => "",
            _ if column + argument.len() + ", );".len() > COLUMNS => ",\n    ",
            _ => ", ",
        };
        text += &argument;
    }
    text + if arguments.is_empty() { "void);" } else { ");" }
}

fn declaration((name, rust): Typed) -> String {
    declarator(name, rust, false)
}

/// Declares `inner` as the Rust type, which C builds from the name outwards.
fn declarator(inner: &str, rust: &str, constant: bool) -> String {
    let rust = rust.trim();
    let within = |open, close| rust.strip_prefix(open)?.strip_suffix(close);
    let qualifier = if constant { "const " } else { "" };
    let pointer = |to, constant| declarator(&format!("*{qualifier}{inner}"), to, constant);
    if let Some(to) = within("*const", "").or(within("Const<", ">")) {
        return pointer(to, true);
    } else if let Some(to) = within("*mut", "") {
        return pointer(to, false);
    } else if let Some(callback) = within("Option<", ">") {
        return declarator(inner, callback, constant);
    } else if let Some((of, length)) = within("[", "]").and_then(|array| array.split_once(';')) {
        return declarator(&format!("{inner}[{}]", length.trim()), of, constant);
    }
    let base = match rust {
        "Pointer" | "BytesMut" => return pointer("c_void", false),
        "Bytes" => return pointer("c_void", true),
        "" | "c_void" => "void",
        "c_char" => "char",
        "c_int" => "int",
        "c_uint" => "unsigned",
        "c_ulong" => "unsigned long",
        "f64" => "double",
        "isize" => "ssize_t",
        "usize" => "size_t",
        "u8" | "u16" | "u32" | "u64" => &format!("uint{}_t", &rust[1..]),
        "sockaddr" | "sockaddr_storage" => &format!("struct {rust}"),
        "Status" => "ucs_status_t",
        _ => rust,
    };
    format!("{qualifier}{base} {inner}")
}

fn comment(doc: Doc, indent: &str) -> String {
    block_comment(doc.iter().map(|line| line.trim_start()), indent)
}

fn block_comment<'a>(lines: impl Iterator<Item = &'a str>, indent: &str) -> String {
    let marks = std::iter::once("/*").chain(std::iter::repeat(" *"));
    let lines: Vec<String> = marks
        .zip(lines)
        .map(|(mark, line)| format!("{indent}{mark} {line}").trim_end().into())
        .collect();
    if lines.is_empty() { String::new() } else { lines.join("\n") + " */\n" }
}
