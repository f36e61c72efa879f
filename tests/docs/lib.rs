//! Makes a documentation test of each Rust block in the README and the manual.

#![cfg(doctest)]

macro_rules! pages {
    ($($name:ident: $path:literal,)+) => {$(
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )+};
}

pages! {
    readme: "README.md",
    collectives: "docs/collectives.md",
    examples: "docs/examples.md",
    gpu: "docs/gpu.md",
    guide: "docs/guide.md",
    mpi: "docs/mpi.md",
    servers: "docs/servers.md",
    one_sided: "docs/one-sided.md",
    sycl: "docs/sycl.md",
    troubleshooting: "docs/troubleshooting.md",
}
