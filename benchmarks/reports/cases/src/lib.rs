//! The two reports whose code is in an application, rebuilt from their descriptions.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use tokio::io::AsyncRead;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

#[derive(Clone, Default)]
pub struct Cache(Arc<Mutex<HashMap<String, Instant>>>);

impl Cache {
    pub fn set(&self, key: &str, life: Duration) {
        self.0.lock().unwrap().insert(key.to_owned(), Instant::now() + life);
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.lock().unwrap().contains_key(key)
    }

    pub fn start_sweeping(&self, period: Duration) {
        let cache = self.clone();
        tokio::spawn(async move {
            let mut ticks = tokio::time::interval(period);
            loop {
                ticks.tick().await;
                cache.0.lock().unwrap().retain(|_, end| *end > Instant::now());
            }
        });
    }
}

pub struct Connection<R>(FramedRead<R, LengthDelimitedCodec>);

impl<R: AsyncRead + Unpin> Connection<R> {
    pub fn new(stream: R) -> Self {
        Self(FramedRead::new(stream, LengthDelimitedCodec::new()))
    }

    /// Returns the length of the next message.
    pub async fn receive(&mut self) -> usize {
        self.0.next().await.unwrap().unwrap().len()
    }
}
