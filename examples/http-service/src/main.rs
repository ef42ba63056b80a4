//! A small HTTP service. `/leaky` forgets to take its request off the list of those in flight.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[derive(Default)]
struct Service {
    requests: AtomicU64,
    in_flight: Mutex<HashMap<u64, String>>,
}

impl Service {
    fn in_flight(&self) -> MutexGuard<'_, HashMap<u64, String>> {
        self.in_flight.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn route(&self, path: &str) -> &'static str {
        let id = self.requests.fetch_add(1, Ordering::Relaxed);
        self.in_flight().insert(id, path.to_owned());
        if path == "/leaky" {
            return "200 OK";
        }
        self.in_flight().remove(&id);
        if path == "/fixed" { "200 OK" } else { "404 Not Found" }
    }

    fn serve(&self, mut stream: &TcpStream) -> io::Result<()> {
        let lines = BufReader::new(stream).lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else {
            return Ok(());
        };
        write!(stream, "HTTP/1.1 {}\r\nContent-Length: 0\r\n\r\n", self.route(path))
    }
}

fn main() -> io::Result<()> {
    let port = std::env::args().nth(1).unwrap_or_else(|| "8080".to_owned());
    let service = Arc::new(Service::default());
    for stream in TcpListener::bind(format!("127.0.0.1:{port}"))?.incoming() {
        let (service, stream) = (Arc::clone(&service), stream?);
        std::thread::spawn(move || service.serve(&stream));
    }
    Ok(())
}
