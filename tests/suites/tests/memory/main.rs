//! Every kind of memory, end to end: detection, the path of each pair, and order after GPU work.

mod absent;
mod bursts;
mod busy;
mod cards;
mod common;
mod contexts;
mod detection;
mod dropped_contexts;
mod exportable;
mod fallbacks;
mod guest;
mod mappings;
mod matrix;
mod random;
mod slices;
mod stream_order;

fn main() {
    // Most cases assert a path, and the cases beside them keep the card busy.
    if std::env::var_os("TAGWIRE_GPU_BUSY").is_none() {
        // SAFETY: this process has one thread.
        unsafe { std::env::set_var("TAGWIRE_GPU_BUSY", "no") };
    }
    let suites = [
        detection::cases(),
        matrix::cases(),
        bursts::cases(),
        random::cases(),
        fallbacks::cases(),
        mappings::cases(),
        contexts::cases(),
        dropped_contexts::cases(),
        guest::cases(),
        stream_order::cases(),
        slices::cases(),
        absent::cases(),
        cards::cases(),
        busy::cases(),
        exportable::cases(),
    ];
    tagwire_tests::run(OVER_RDMA.added_to(suites.concat()));
}

const OVER_RDMA: tagwire_tests::OverRdma = tagwire_tests::OverRdma {
    both: &["lists_mix_every_kind_of_memory"],
    double: &["every_path_at_once"],
    soft_roce: &[],
};
