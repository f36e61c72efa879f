//! Gives the double the real runtime's SONAME, by which Tagwire finds a loaded one.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libamdhip64.so.7");
    println!("cargo::rerun-if-changed=build.rs");
}
