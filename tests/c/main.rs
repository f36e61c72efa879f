//! Tests of `libucp.so`, from C and under programs that were built against UCX.
//!
//! Those that need UCX's headers, an MPI or `ucx_perftest` are ignored until `tests/c/clients` has
//! installed them.

mod example;
mod header;
mod inquiry;
mod mpi;
mod one_sided;
mod perftest;
mod programs;
mod rdma;
mod servers;
mod tools;

fn main() {
    let suites = [
        programs::cases,
        header::cases,
        example::cases,
        inquiry::cases,
        mpi::cases,
        one_sided::cases,
        perftest::cases,
        rdma::cases,
        servers::cases,
    ];
    tagwire_tests::run(suites.iter().flat_map(|suite| suite()).map(|case| case.ranks(1)));
}
