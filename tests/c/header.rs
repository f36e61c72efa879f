//! Our header and exported names, against our source and against UCX's.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tagwire_tests::{Case, Rank, cases};

use crate::programs;
use crate::tools::{client, compiler, has, library, run, source};

pub(crate) fn cases() -> Vec<Case> {
    let with_tools = cases![only_ucp_names_are_exported, the_manual_lists_every_function];
    let with_ucx = cases![
        layouts_and_constants_are_those_of_ucx,
        signatures_are_those_of_ucx,
        every_function_of_ucx_exists,
        our_c_programs_compile_against_ucx,
    ];
    let with_tools = with_tools.map(|case| case.needs("cc", || has("cc")));
    let with_ucx =
        with_ucx.map(|case| case.needs("ucx", || client("openmpi/include/ucp").exists()));
    [&cases![is_current][..], &with_tools, &with_ucx].concat()
}

fn is_current(_: &Rank) {
    let config = cbindgen::Config::from_file(source("bindings/c/cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config);
    let mut generated = Vec::new();
    builder.with_src(source("bindings/c/src/lib.rs")).generate().unwrap().write(&mut generated);
    if std::env::var_os("UPDATE_HEADER").is_some() {
        fs::write(header_path(), &generated).unwrap();
    }
    assert!(header().as_bytes() == generated, "ucp.h is stale; run this with UPDATE_HEADER=1");
}

fn only_ucp_names_are_exported(_: &Rank) {
    let others: Vec<_> = exported().into_iter().filter(|name| !name.starts_with("ucp_")).collect();
    assert_eq!(others, ["ucs_log_dispatch", "ucs_status_string"]);
    let dynamic = run(Command::new("readelf").arg("-d").arg(library()));
    assert!(dynamic.contains("[libucp.so.0]"), "no SONAME in {dynamic}");
}

fn the_manual_lists_every_function(_: &Rank) {
    let manual = fs::read_to_string(source("docs/c-abi.md")).unwrap();
    let (offered, unsupported) = manual.split_once("### Unsupported").unwrap();
    let declared = functions(&header());
    for name in exported() {
        let section = if declared.contains(&name) { offered } else { unsupported };
        let listed = format!("`{}`", name.strip_prefix("ucp_").unwrap_or(&name));
        assert!(section.contains(&listed), "{name} is missing or in the wrong list");
    }
}

/// One program prints every size, offset and constant that our header has, built with each header.
fn layouts_and_constants_are_those_of_ucx(_: &Rank) {
    let header = header();
    let mut facts = Vec::new();
    for definition in header.lines().filter_map(|line| line.strip_prefix("#define ")) {
        let name = definition.split(' ').next().unwrap();
        facts.extend((name.starts_with("UC") && !name.contains('(')).then(|| name.to_owned()));
    }
    for declaration in declarations(&header) {
        if let Some(rest) = declaration.strip_prefix("typedef struct {") {
            let (fields, name) = rest.split_once("} ").unwrap();
            facts.extend([format!("sizeof({name})"), format!("_Alignof({name})")]);
            for field in fields.split_terminator(';').map(declared_name) {
                facts.push(format!("offsetof({name}, {field})"));
                facts.push(format!("sizeof((({name} *)0)->{field})"));
            }
        } else if declaration.starts_with("typedef") && !is_incomplete(&declaration) {
            facts.push(format!("sizeof({})", declared_name(&declaration)));
        }
    }
    assert!(facts.len() > 400, "only {} facts were found in the header", facts.len());
    let mut program = String::from("#include <ucp/api/ucp.h>\nint main(void) {\n");
    for fact in facts {
        writeln!(program, r#"printf("{fact} = %lld\n", (long long)({fact}));"#).unwrap();
    }
    program.push('}');
    let [ours, theirs] = [source("bindings/c/include"), client("openmpi/include")].map(|headers| {
        let folder = tempfile::tempdir().unwrap();
        run(&mut Command::new(build(&program, &headers, folder.path())))
    });
    ours.lines().zip(theirs.lines()).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
}

/// C allows a function or a callback's type to be declared twice only if both agree.
fn signatures_are_those_of_ucx(_: &Rank) {
    let mut program = String::from("#include <ucp/api/ucp.h>\nint main(void) {}\n");
    for declaration in declarations(&header()).filter(|it| it.contains('(') && !it.contains('{')) {
        writeln!(program, "{declaration};").unwrap();
    }
    assert!(program.contains("ucp_tag_send_nbx(") && program.contains("(*ucp_am_callback_t)"));
    build(&program, &client("openmpi/include"), tempfile::tempdir().unwrap().path());
}

fn every_function_of_ucx_exists(_: &Rank) {
    let (header, exported) = (client("openmpi/include/ucp/api/ucp.h"), exported());
    let theirs =
        run(compiler().args(["-E", "-P", "-I"]).arg(client("openmpi/include")).arg(header));
    let mut missing = &functions(&theirs) - &exported;
    missing.retain(|name| name.starts_with("ucp_") && !name.ends_with("_t"));
    let missing = Vec::from_iter(missing);
    assert_eq!(missing, ["ucp_init"], "only the inline function may be missing");
}

fn our_c_programs_compile_against_ucx(_: &Rank) {
    let mut command = compiler();
    command.args(["-fsyntax-only", "-I"]).arg(client("openmpi/include"));
    run(command.args(programs::files("c")).arg(source("bindings/c/examples/two_processes.c")));
}

fn header_path() -> PathBuf {
    source("bindings/c/include/ucp/api/ucp.h")
}

fn header() -> String {
    fs::read_to_string(header_path()).unwrap()
}

/// Each declaration of our header on one line, without comments or its final semicolon.
fn declarations(header: &str) -> impl Iterator<Item = String> {
    header.split("\n\n").filter_map(|paragraph| {
        let lines = paragraph.lines().map(str::trim).filter(|line| !line.starts_with("//"));
        Some(lines.collect::<String>().strip_suffix(';')?.to_owned())
    })
}

/// Whether it names a type that has no size, or a union that UCX leaves without a name.
fn is_incomplete(declaration: &str) -> bool {
    ["typedef struct", "typedef union", "typedef ucp_config "]
        .iter()
        .any(|it| declaration.starts_with(it))
}

/// The name in `int name`, `char *name[8]` or `void (*name)(int)`.
fn declared_name(declaration: &str) -> &str {
    let up_to_name = declaration.split([')', '[']).next().unwrap();
    up_to_name.rsplit([' ', '*']).next().unwrap()
}

/// The names that are followed by a parenthesis in C source, outside comments and macros.
fn functions(text: &str) -> BTreeSet<String> {
    let code = text.lines().filter(|line| !line.trim_start().starts_with(['/', '#']));
    let calls =
        code.flat_map(|line| line.split_inclusive('(').filter_map(|it| it.strip_suffix('(')));
    calls.map(|before| declared_name(before).to_owned()).collect()
}

fn exported() -> BTreeSet<String> {
    let names = run(Command::new("nm").args(["-D", "--defined-only", "-j"]).arg(library()));
    names.lines().map(str::to_owned).collect()
}

fn build(program: &str, headers: &Path, folder: &Path) -> PathBuf {
    let (source, built) = (folder.join("program.c"), folder.join("program"));
    fs::write(&source, program).unwrap();
    run(compiler().arg("-I").arg(headers).arg(source).arg("-o").arg(&built));
    built
}
