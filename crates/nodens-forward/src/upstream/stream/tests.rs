use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nodens_config::Protocol;
use nodens_wire::{Question, Type};
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{spawn_blocking, yield_now};
use tokio::time::advance;

use super::*;

#[test]
fn an_idle_connection_comes_first_and_pipelining_last() {
    let cases: [(&[usize], Reuse, Option<usize>); 7] = [
        (&[], Reuse::Any, None),
        (&[1, 0, 0], Reuse::Any, Some(1)),
        (&[1, 1, 1], Reuse::Any, None),
        (&[3, 2, 1, 2], Reuse::Any, Some(2)),
        (&[3, 2, 1, 2], Reuse::Idle, None),
        (&[3, 2, 1, 0], Reuse::Idle, Some(3)),
        (&[0], Reuse::None, None),
    ];
    for (loads, reuse, expected) in cases {
        assert_eq!(choose(loads.iter().copied(), reuse), expected, "{loads:?}");
    }
}

#[derive(Default)]
struct Seen {
    connections: AtomicUsize,
    queries: AtomicUsize,
}

/// Echoes each query at once, except those for a name with `slow` in it.
async fn pipeline(mut stream: TcpStream, seen: Arc<Seen>) -> io::Result<()> {
    loop {
        let len = stream.read_u16().await?;
        let mut packet = vec![0; len.into()];
        stream.read_exact(&mut packet).await?;
        if !packet.windows(4).any(|part| part == b"slow") {
            let frame = [&len.to_be_bytes(), &packet[..]].concat();
            stream.write_all(&frame).await?;
        }
        seen.queries.fetch_add(1, Relaxed);
    }
}

/// Lets the other tasks run until `done`, while the runtime's clock stands still.
async fn until(done: impl Fn() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < Duration::from_mins(1), "timed out");
        yield_now().await;
    }
}

/// On a real clock, a server that is scheduled 20 ms late passes for one that does not pipeline.
#[tokio::test(start_paused = true)]
async fn a_server_that_pipelines_is_kept_to_a_few_connections() {
    // Tokio does not move a paused clock by itself while a blocking task runs.
    let (_held, hold) = std::sync::mpsc::channel::<()>();
    spawn_blocking(move || hold.recv());

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let target = Target {
        address: listener.local_addr().unwrap(),
        protocol: Protocol::Tcp,
    };
    let seen = Arc::new(Seen::default());
    let shared = Arc::clone(&seen);
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            shared.connections.fetch_add(1, Relaxed);
            tokio::spawn(pipeline(stream, Arc::clone(&shared)));
        }
    });
    let pool = Arc::new(ConnectionPool::new(target, Open::default()));
    let ask = |name: &str| {
        let packet = Question::new(name.parse().unwrap(), Type::A).encode_without_recursion(0);
        let pool = Arc::clone(&pool);
        tokio::spawn(async move { pool.exchange(&packet, Duration::MAX, &mut 3).await })
    };
    let unanswered = || -> usize {
        pool.connections
            .lock()
            .iter()
            .map(|connection| connection.load())
            .sum()
    };

    for sent in 1..=40 {
        ask("slow.example");
        until(|| seen.queries.load(Relaxed) == sent).await;
    }
    // Each connection now gets a question that shows whether it can overtake the slow ones.
    advance(Duration::from_millis(25)).await;
    until(|| seen.queries.load(Relaxed) == 44 && unanswered() == 40).await;
    for _ in 0..20 {
        advance(Duration::from_millis(25)).await;
    }
    ask("quick.example").await.unwrap().unwrap();
    assert_eq!(seen.connections.load(Relaxed), PIPELINED_CONNECTIONS);
}
