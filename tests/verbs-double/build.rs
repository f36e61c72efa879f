//! Gives the double the real library's SONAME, so that Tagwire finds it once it is loaded.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libibverbs.so.1");
    println!("cargo::rerun-if-changed=build.rs");
}
