//! A session table with the usual leak: logging out forgets one of two entries.
//! Everything stays reachable from a static, so a checker that looks at exit sees nothing wrong.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex};

#[derive(Default)]
struct Sessions {
    users: HashMap<u64, String>,
    tokens: HashMap<u64, Box<[u8; 96]>>,
}

static SESSIONS: LazyLock<Mutex<Sessions>> = LazyLock::new(Mutex::default);
static NEXT_ID: AtomicU64 = AtomicU64::new(1);

pub fn log_in(user: &str) -> u64 {
    let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
    let mut sessions = SESSIONS.lock().unwrap();
    sessions.users.insert(id, user.to_owned());
    sessions.tokens.insert(id, Box::new([0x5a; 96]));
    id
}

pub fn user(id: u64) -> Option<String> {
    SESSIONS.lock().unwrap().users.get(&id).cloned()
}

pub fn log_out(id: u64) {
    let mut sessions = SESSIONS.lock().unwrap();
    sessions.users.remove(&id);
    // The fix: sessions.tokens.remove(&id);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logging_out_ends_the_session() {
        let id = log_in("ada");
        assert_eq!(user(id).as_deref(), Some("ada"));
        log_out(id);
        assert_eq!(user(id), None);
    }

    #[test]
    fn an_unknown_session_has_no_user() {
        assert_eq!(user(0), None);
    }
}
