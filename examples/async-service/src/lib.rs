//! The state of a chat service, with three leaks. Each is dropped with the test that causes it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tokio::sync::mpsc;

#[derive(Default)]
pub struct App {
    next: AtomicU64,
    sessions: Mutex<HashMap<u64, Session>>,
    scratch: Mutex<Vec<u8>>,
    pub delivered: Arc<AtomicU64>,
}

struct Session {
    user: String,
    is_active: bool,
}

impl App {
    pub fn login(&self, user: &str) -> u64 {
        let (id, user) = (self.next.fetch_add(1, Relaxed), user.to_owned());
        self.sessions.lock().unwrap().insert(id, Session { user, is_active: true });
        id
    }

    /// The first leak: this marks the session, and nothing removes it.
    pub fn logout(&self, id: u64) -> Option<String> {
        let mut sessions = self.sessions.lock().unwrap();
        let session = sessions.get_mut(&id).filter(|session| session.is_active)?;
        session.is_active = false;
        Some(session.user.clone())
    }

    /// The second: the task has a sender of its own, so its channel never closes.
    pub fn open_outbox(&self) -> mpsc::Sender<String> {
        let (sender, mut messages) = mpsc::channel::<String>(16);
        let (retry, delivered) = (sender.clone(), Arc::clone(&self.delivered));
        tokio::spawn(async move {
            while let Some(message) = messages.recv().await {
                if message.is_empty() {
                    let _ = retry.try_send("(empty)".to_owned());
                }
                delivered.fetch_add(1, Relaxed);
            }
        });
        sender
    }

    /// The third: the buffer keeps the capacity of the largest upload.
    pub fn upload(&self, body: &[u8]) -> usize {
        let mut scratch = self.scratch.lock().unwrap();
        scratch.clear();
        scratch.extend(body.iter().filter(|byte| **byte != 0));
        scratch.len()
    }
}
