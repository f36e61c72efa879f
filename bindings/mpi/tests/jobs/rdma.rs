//! A job whose ranks talk over Soft-RoCE, in the guest of `tests/rdma/guest`.

use libtest_mimic::Trial;
use tagwire_mpi::tagwire::Path;
use tagwire_mpi::tagwire::internals::uct::rdma::upgrades;
use tagwire_mpi::{Result, World};

use crate::harness::{Job, case, lacks, roles};

roles!(over_rdma);

const ODD_RANKS_GO_FAR: &str = r#"TAGWIRE_RDMA_DEVICES=rxe$((PMI_RANK % 2)) exec "$0""#;

pub(crate) fn trials() -> Vec<Trial> {
    let job = Job::launcher(3).env("TAGWIRE_TLS", "self,rdma").args(["sh", "-c", ODD_RANKS_GO_FAR]);
    let trial = case("rdma::every_collective::softroce", || {
        job.playing("over_rdma").finish().assert_success();
    });
    vec![trial.with_ignored_flag(lacks("softroce", tagwire_tests::is_in_guest()))]
}

fn over_rdma(world: &World) -> Result<()> {
    crate::model::model(world)?;
    let (rank, size) = (world.rank(), world.size());
    let before = world.statistics().received(Path::Dma);
    let send = world.isend((rank + 1) % size, 1, vec![rank as u8; 1 << 20])?;
    let (bytes, _) = world.recv_vec::<u8>((rank + size - 1) % size, 1)?;
    send.wait()?;
    assert!(bytes == vec![((rank + size - 1) % size) as u8; 1 << 20]);
    assert_eq!(world.statistics().received(Path::Dma), before + 1);
    assert!(upgrades().made >= 2 && upgrades().refused == 0, "{:?}", upgrades());
    Ok(())
}
