//! Our declarations of libibverbs against its real header, as judged by a C compiler.

#[path = "../../src/rdma/verbs/sys.rs"]
mod sys;

use std::io::Write;
use std::process::{Command, Stdio};

use libtest_mimic::Trial;

/// It is ignored without the header, unless `TAGWIRE_TEST_REQUIRE` has `verbs-header`.
pub(crate) fn trial() -> Trial {
    let required = std::env::var("TAGWIRE_TEST_REQUIRE").unwrap_or_default();
    let is_absent = !required.contains("verbs-header") && compile("").is_err();
    let body = || {
        assert!(
            compile("_Static_assert(IBV_QPS_ERR == 0, \"\");").is_err(),
            "a mistake would pass"
        );
        let checks =
            claims().into_iter().map(|claim| format!("_Static_assert({claim}, \"{claim}\");\n"));
        Ok(compile(&checks.collect::<String>())?)
    };
    Trial::test("verbs_header::our_declarations_match", body).with_ignored_flag(is_absent)
}

/// Each is an expression that C must find true.
fn claims() -> Vec<String> {
    let mut claims = Vec::new();
    for (name, value) in sys::CONSTANTS {
        claims.push(format!("{name} == {value}"));
    }
    for (name, extent, size, fields) in sys::STRUCTURES {
        let relation = if *extent == "whole" { "==" } else { ">=" };
        claims.push(format!("sizeof(struct {name}) {relation} {size}"));
        for (field, offset, size) in fields.iter().filter(|field| !field.0.starts_with('_')) {
            claims.push(format!("offsetof(struct {name}, {field}) == {offset}"));
            claims.push(format!("sizeof(((struct {name} *)0)->{field}) == {size}"));
        }
    }
    for (name, result, arguments) in sys::FUNCTIONS {
        let arguments: Vec<_> = arguments.iter().map(|argument| in_c(argument)).collect();
        let arguments = if arguments.is_empty() { "void".into() } else { arguments.join(", ") };
        let ours = format!("{} ({arguments})", in_c(result));
        claims.push(format!("__builtin_types_compatible_p(__typeof__({name}), {ours})"));
    }
    claims
}

/// A Rust type as C spells it.
fn in_c(rust: &str) -> String {
    let words: Vec<_> = rust.split(['*', ' ', '\n']).filter(|word| !word.is_empty()).collect();
    let (name, pointers) = words.split_last().unwrap();
    let base = match *name {
        "()" | "c_void" => "void".into(),
        "c_int" => "int".into(),
        "c_char" => "char".into(),
        "u8" => "uint8_t".into(),
        "u32" => "uint32_t".into(),
        "usize" => "size_t".into(),
        "isize" => "ssize_t".into(),
        structure => format!("struct {structure}"),
    };
    let qualifier = if pointers.last() == Some(&"const") { "const " } else { "" };
    format!("{qualifier}{base}{}", "*".repeat(pointers.len()))
}

/// Gives the compiler's complaints, if it has any.
fn compile(code: &str) -> Result<(), String> {
    let mut command = Command::new("cc");
    command.args(["-fsyntax-only", "-x", "c", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut compiler = command.spawn().map_err(|error| format!("cannot run cc: {error}"))?;
    // If it has given up early, its status says so.
    let _ = write!(compiler.stdin.take().unwrap(), "#include <infiniband/verbs.h>\n{code}");
    let output = compiler.wait_with_output().unwrap();
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into())
    }
}
