//! The thread that follows all processes, and answers requests for snapshots.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use super::Request;
use super::draft::Settings;
use super::follower::Follower;
use super::outlet::Outlet;
use super::store::Batch;
use crate::observe::symbols::Symbols;
use crate::recording::control::Listener;

/// Between looks at the rings. The longest is short enough for one not to fill.
const SHORTEST_NAP: Duration = Duration::from_micros(100);
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// With fewer events than this, a nap keeps the reader off the cache lines that are being written.
const BUSY: usize = 8192;

/// Between looks at which processes have ended, and at the socket.
const SWEEP: Duration = Duration::from_millis(5);

/// The file is brought up to date this often, or as much less often as that takes long.
const UPDATE: Duration = Duration::from_secs(1);
const UPDATE_SHARE: u32 = 40;

pub fn run(
    settings: Settings,
    symbols: &Symbols,
    requests: &Receiver<Request>,
    listener: &Listener,
    rows: SyncSender<Batch>,
) {
    let (mut outlet, mut followers) =
        (Outlet::new(settings, symbols, rows), Vec::<Follower>::new());
    let (mut nap, mut swept, mut update) =
        (Duration::ZERO, Instant::now(), Instant::now() + UPDATE);
    loop {
        let mut request = match requests.recv_timeout(nap) {
            Err(RecvTimeoutError::Disconnected) => break,
            received => received.ok(),
        };
        while let Some(next) = request {
            serve(next, &mut followers, &mut outlet);
            request = requests.try_recv().ok();
        }
        nap = match followers.iter_mut().map(|it| it.drain(&mut outlet)).sum() {
            0 => (nap * 2).clamp(SHORTEST_NAP, LONGEST_NAP),
            1..BUSY => SHORTEST_NAP,
            _ => Duration::ZERO,
        };
        if swept.elapsed() >= SWEEP {
            followers
                .extract_if(.., |it| it.has_ended())
                .for_each(|it| it.finish(&mut outlet, false));
            listener
                .answer(|pid, name| snapshot_on_request(pid, name, &mut followers, &mut outlet));
            swept = Instant::now();
        }
        if swept >= update {
            let start = Instant::now();
            followers.iter_mut().for_each(|it| it.update(&mut outlet));
            outlet.commit(None);
            update = Instant::now() + UPDATE.max(start.elapsed() * UPDATE_SHARE);
        }
    }
    followers.into_iter().for_each(|it| it.finish(&mut outlet, false));
    outlet.commit(None);
}

fn serve(request: Request, followers: &mut Vec<Follower>, outlet: &mut Outlet) {
    match request {
        Request::Add(subject, pid, ledger) => {
            // A fork is a new process with an old id. An `exec` ends every block of the old image.
            let before = followers.extract_if(.., |it| it.pid == pid);
            before.for_each(|it| it.finish(outlet, !ledger.is_fork()));
            followers.push(Follower::new(subject, pid, ledger, outlet));
        }
        Request::Snapshot(subject, name, _done) => {
            for follower in followers.iter_mut().filter(|it| Arc::ptr_eq(&it.subject, &subject)) {
                follower.drain(outlet);
                follower.snapshot(&name, outlet);
            }
        }
    }
}

/// Gives the name that it got, once it is in the file.
fn snapshot_on_request(
    pid: u32,
    name: &str,
    followers: &mut [Follower],
    outlet: &mut Outlet,
) -> Option<String> {
    let follower = followers.iter_mut().find(|it| it.pid == pid)?;
    follower.drain(outlet);
    let (name, (done, wait)) = (follower.snapshot(name, outlet), std::sync::mpsc::channel());
    follower.update(outlet);
    outlet.commit(Some(done));
    wait.recv().ok().map(|()| name)
}
