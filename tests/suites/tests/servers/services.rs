//! A service on tokio's multi-threaded runtime.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use tagwire::{Error, ErrorKind, Match};
use tagwire_tests::{Case, Rank, assert_same, cases, pattern};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{LARGE, SECRET, connection, on_both_links};

pub(crate) fn cases() -> Vec<Case> {
    let alone = cases![an_echo_server_serves_tasks_of_its_own_worker].map(|case| case.ranks(1));
    let apart = cases![
        probes_and_claims_can_be_awaited_and_left,
        a_loss_wakes_its_task,
        owners_of_bytes_are_buffers,
        a_stream_has_the_traits_of_futures_io,
    ];
    on_both_links(alone.into_iter().chain(apart))
}

/// It runs as a task, so it has to be `Send`.
fn run(task: impl Future<Output = io::Result<()>> + Send + 'static) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(runtime.spawn(task)).unwrap().unwrap();
}

fn an_echo_server_serves_tasks_of_its_own_worker(rank: &Rank) {
    let worker = rank.context().shared_worker().unwrap();
    run(async move {
        let listener = worker.listen("127.0.0.1:0", SECRET)?;
        let mut tasks = tokio::task::JoinSet::<io::Result<()>>::new();
        for seed in 0..8 {
            let (worker, address) = (worker.clone(), listener.local_addr());
            tasks.spawn(async move {
                let mut stream = worker.connect_to_async(address, SECRET).await?.into_stream();
                let (sent, mut echo) = (pattern(seed, seed * LARGE / 3), Vec::new());
                stream.write_all(&sent).await?;
                AsyncWriteExt::shutdown(&mut stream).await?;
                stream.read_to_end(&mut echo).await?;
                assert_same(&echo, &sent, seed);
                Ok(())
            });
            let (mut from, mut to) = tokio::io::split(listener.accept_async().await?.into_stream());
            tasks.spawn(async move { tokio::io::copy(&mut from, &mut to).await.map(drop) });
        }
        tasks.join_all().await.into_iter().collect()
    });
}

fn probes_and_claims_can_be_awaited_and_left(rank: &Rank) {
    let worker = rank.context().shared_worker().unwrap();
    let (peer, index) = (connection(rank, &worker), rank.index());
    let ours = worker.clone();
    run(async move {
        for length in [8, LARGE] {
            if index == 1 {
                ours.recv_vec_async::<u8>(0).await?;
                for tag in 1..=3 {
                    peer.isend(tag, pattern(tag as usize, length)).await?;
                }
                continue;
            }
            assert!(tokio::time::timeout(Duration::ZERO, ours.claim_async(1)).await.is_err());
            let (probed, _) = tokio::join!(ours.probe_async(1), peer.isend(0, String::new()));
            assert_eq!(probed?.length, length);
            assert_same(&ours.recv_vec_async(1).await?.0, &pattern(1, length), 1);
            let message = ours.claim_async(Match::ANY).await?;
            assert_same(&message.recv_vec_async().await?, &pattern(2, length), 2);
            assert_same(&ours.recv_vec_async(3).await?.0, &pattern(3, length), 3);
        }
        Ok(())
    });
    rank.barrier_with(&worker);
}

fn a_loss_wakes_its_task(rank: &Rank) {
    let worker = rank.context().shared_worker().unwrap();
    let peer = connection(rank, &worker);
    if rank.index() == 1 {
        worker.recv_vec::<u8>(0).unwrap();
        std::process::exit(0);
    }
    run(async move {
        let from_it = Match::ANY.from(&peer);
        let (lost, claimed, _) =
            tokio::join!(peer.lost(), worker.claim_async(from_it), peer.isend(0, String::new()));
        assert_eq!([lost.kind(), claimed.unwrap_err().kind()], [ErrorKind::PeerLost; 2]);
        let error = io::Error::from(peer.lost().await);
        assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
        assert_eq!(error.downcast::<Error>().unwrap().kind(), ErrorKind::PeerLost);
        Ok(())
    });
}

fn owners_of_bytes_are_buffers(rank: &Rank) {
    let worker = rank.context().worker().unwrap();
    let peer = connection(rank, &worker);
    peer.isend(1, Box::<[u8]>::from(*b"box")).wait().unwrap();
    peer.isend(1, Arc::<[u8]>::from(*b"arc")).wait().unwrap();
    peer.isend(1, String::from("str")).wait().unwrap();
    peer.isend(1, Bytes::from_static(b"bytes")).wait().unwrap();
    for word in [b"box", b"arc", b"str"] {
        assert_eq!(*worker.irecv(1, Box::<[u8]>::from([0; 3])).wait().unwrap().buffer, *word);
    }
    assert_eq!(worker.irecv(1, BytesMut::zeroed(5)).wait().unwrap().buffer, "bytes");
    rank.barrier_with(&worker);
}

fn a_stream_has_the_traits_of_futures_io(rank: &Rank) {
    use futures_io::{AsyncRead, AsyncWrite};
    let worker = rank.context().shared_worker().unwrap();
    let mut stream = connection(rank, &worker).into_stream();
    run(async move {
        let mut word = [0; 8];
        assert_eq!(poll_fn(|cx| Pin::new(&mut stream).poll_write(cx, b"hello")).await?, 5);
        assert_eq!(poll_fn(|cx| Pin::new(&mut stream).poll_read(cx, &mut word)).await?, 5);
        assert!(word.starts_with(b"hello"));
        poll_fn(|cx| Pin::new(&mut stream).poll_close(cx)).await?;
        assert_eq!(poll_fn(|cx| Pin::new(&mut stream).poll_read(cx, &mut word)).await?, 0);
        Ok(())
    });
    rank.barrier_with(&worker);
}
