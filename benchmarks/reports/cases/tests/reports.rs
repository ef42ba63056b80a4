//! Public leak reports, each tested as its author would: set something up, loop, and drop it.

use std::future::{pending, ready};
use std::num::NonZeroU32;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::time::{sleep, timeout};

/// zesterer/flume#88
#[tokio::test]
async fn flume_stream_in_select() {
    let (_sender, receiver) = flume::unbounded::<()>();
    let mut stream = receiver.into_stream();
    for _ in 0..2000 {
        tokio::select! {
            _ = stream.next() => panic!("nothing was sent"),
            _ = ready(()) => {}
        }
    }
}

/// n0-computer/n0-watcher#45
#[tokio::test]
async fn watcher_stream_in_select() {
    use n0_watcher::Watcher;
    let value = n0_watcher::Watchable::new(1);
    let mut stream = value.watch().stream_updates_only();
    for _ in 0..2000 {
        tokio::select! {
            _ = stream.next() => panic!("nothing has changed"),
            _ = tokio::task::yield_now() => {}
        }
    }
}

/// n0-computer/n0-watcher#62
#[tokio::test]
async fn watchers_of_ended_tasks() {
    use n0_watcher_later::Watcher;
    let value = n0_watcher_later::Watchable::new(1);
    for _ in 0..200 {
        let mut watcher = value.watch();
        let wait = async move { timeout(Duration::ZERO, watcher.updated()).await.is_err() };
        assert!(tokio::spawn(wait).await.unwrap());
    }
}

/// ihciah/singleflight-async#5
#[tokio::test]
async fn cancelled_flights() {
    let flights = singleflight_async::SingleFlight::<String, u32>::new();
    for request in 0..200 {
        let work = flights.work(format!("key-{request}"), pending);
        assert!(timeout(Duration::ZERO, work).await.is_err());
    }
}

/// moka-rs/moka#64
#[test]
fn bounded_cache_with_idle_time() {
    let builder = moka::unsync::CacheBuilder::new(100).time_to_idle(Duration::from_millis(1));
    let mut cache = builder.build();
    for key in 0..20_000u64 {
        cache.insert((key, key, key), ());
    }
}

/// AaronErhardt/actix-governor#60
#[test]
fn rate_limits_by_client() {
    let limiter = governor::RateLimiter::keyed(governor::Quota::per_second(NonZeroU32::MAX));
    for client in 0..2000u32 {
        assert!(limiter.check_key(&std::net::Ipv4Addr::from(client)).is_ok());
    }
}

/// tokio-rs/mini-redis#38
#[test]
fn connections_listen_for_shutdown() {
    tokio_early::runtime::Runtime::new().unwrap().block_on(async {
        let (shutdown, _) = tokio_early::sync::broadcast::channel::<()>(1);
        for _ in 0..500 {
            let mut signal = shutdown.subscribe();
            let connection = tokio_early::spawn(async move {
                let _ = tokio_early::time::timeout(Duration::ZERO, signal.recv()).await;
            });
            connection.await.unwrap();
        }
    });
}

/// nats-io/nats.rs#1617
#[tokio::test]
async fn requests_without_responses() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        let (reader, mut writer) = listener.accept().await.unwrap().0.into_split();
        writer.write_all(b"INFO {\"max_payload\":1024,\"headers\":true}\r\n").await.unwrap();
        let mut lines = BufReader::new(reader).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            if line == "PING" {
                writer.write_all(b"PONG\r\n").await.unwrap();
            }
        }
    });
    let options = async_nats::ConnectOptions::new().request_timeout(Some(Duration::from_millis(1)));
    let client = options.connect(address.to_string()).await.unwrap();
    for _ in 0..200 {
        assert!(client.request("silent", "hello".into()).await.is_err());
    }
}

/// kent8192/reinhardt-web#803
#[tokio::test]
async fn cache_sweeps_itself() {
    let cache = reports::Cache::default();
    cache.start_sweeping(Duration::from_millis(5));
    cache.set("key", Duration::ZERO);
    sleep(Duration::from_millis(22)).await;
    assert!(!cache.has("key"));
}

/// kanidm/kanidm#3651
#[tokio::test]
async fn one_large_message() {
    let (mut client, server) = tokio::io::duplex(64 << 10);
    let lengths = [3 << 20, 10, 10, 10];
    tokio::spawn(async move {
        for length in lengths {
            client.write_u32(length as u32).await.unwrap();
            client.write_all(&vec![0; length]).await.unwrap();
        }
    });
    let mut connection = reports::Connection::new(server);
    for length in lengths {
        assert_eq!(connection.receive().await, length);
    }
}
