//! Runs the thread that reads the events of all processes and takes snapshots.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::handle::Request;
use super::process_recorder::ProcessRecorder;
use super::recorded::{Ending, Recorder};
use super::row_sink::RowSink;
use super::sampled::SampledRecorder;
use crate::recording::control::{SnapshotListener, SnapshotRequest};

const MIN_PAUSE: Duration = Duration::from_micros(100);

/// The longest pause between two reads of the rings. It is too short for a ring to fill.
const MAX_PAUSE: Duration = Duration::from_millis(1);

/// The pause when there are no events to read.
const SAMPLED_PAUSE: Duration = Duration::from_millis(50);

/// The number of events in one read from which there is no pause. With fewer, a pause keeps the
/// reader off the cache lines that the programs are writing.
const BUSY_EVENT_COUNT: usize = 8192;

/// The time between two checks for ended processes and for requests on the socket.
const POLL_INTERVAL: Duration = Duration::from_millis(5);

const MIN_COMMIT_INTERVAL: Duration = Duration::from_secs(1);

/// After a slow commit, the next one waits for this many times as long as it took.
const COMMIT_BACKOFF: u32 = 40;

struct EventLoop<'a> {
    processes: Vec<Box<dyn Recorder>>,
    sink: RowSink<'a>,
}

/// Records processes until every sender of requests has been dropped. If no process comes, it
/// sends no batch.
pub fn run(sink: RowSink, requests: &Receiver<Request>, listener: &SnapshotListener) {
    let mut event_loop = EventLoop { processes: Vec::new(), sink };
    while event_loop.processes.is_empty() {
        let Ok(request) = requests.recv() else { return };
        event_loop.handle(request);
    }
    // This has the file created at once, so that no reader takes an earlier recording for this one.
    event_loop.sink.commit(None);
    let mut pause = Duration::ZERO;
    let mut last_poll = Instant::now();
    let mut next_commit = last_poll + MIN_COMMIT_INTERVAL;
    loop {
        match requests.recv_timeout(pause) {
            Ok(first) => {
                event_loop.handle(first);
                for request in requests.try_iter() {
                    event_loop.handle(request);
                }
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
        pause = match event_loop.read_events() {
            _ if event_loop.sink.settings.is_sampled => SAMPLED_PAUSE,
            0 => (pause * 2).clamp(MIN_PAUSE, MAX_PAUSE),
            1..BUSY_EVENT_COUNT => MIN_PAUSE,
            _ => Duration::ZERO,
        };
        if last_poll.elapsed() >= POLL_INTERVAL {
            event_loop.finish_ended();
            for process in &mut event_loop.processes {
                process.base().sample_resident(&mut event_loop.sink);
            }
            listener.answer_requests(|request| event_loop.snapshot_and_commit(request));
            last_poll = Instant::now();
        }
        if last_poll >= next_commit {
            let start = Instant::now();
            event_loop.commit();
            next_commit =
                Instant::now() + MIN_COMMIT_INTERVAL.max(start.elapsed() * COMMIT_BACKOFF);
        }
    }
    event_loop.finish();
}

impl EventLoop<'_> {
    fn handle(&mut self, request: Request) {
        match request {
            Request::AddProcess { check, pid, ledger } => {
                // A known pid has either been reused by a fork, or its process has called `exec`.
                let ending = if ledger.is_fork() { Ending::Exit } else { Ending::Exec };
                for earlier in
                    self.processes.extract_if(.., |process| process.base().row.pid == pid)
                {
                    earlier.finish(&mut self.sink, ending);
                }
                self.processes.push(if self.sink.settings.is_sampled {
                    Box::new(SampledRecorder::new(check, pid, ledger, &mut self.sink))
                } else {
                    Box::new(ProcessRecorder::new(check, pid, ledger, &mut self.sink))
                });
            }
            Request::Holders { pid, holders, done } => {
                if let Some(process) = find(&mut self.processes, pid) {
                    process.read_events(&mut self.sink);
                    process.base().record_holders(holders.into_iter().collect(), &mut self.sink);
                }
                drop(done);
            }
            Request::Snapshot { check, name, done } => {
                for process in &mut self.processes {
                    if Arc::ptr_eq(&process.base().check, &check) {
                        process.snapshot(&name, &mut self.sink);
                    }
                }
                drop(done);
            }
        }
    }

    /// Reads the waiting events of all processes, and returns their number.
    fn read_events(&mut self) -> usize {
        self.processes.iter_mut().map(|process| process.read_events(&mut self.sink)).sum()
    }

    fn finish_ended(&mut self) {
        for process in self.processes.extract_if(.., |process| process.base().has_ended()) {
            process.finish(&mut self.sink, Ending::Exit);
        }
    }

    /// Takes a snapshot of one process, and returns the name that it got once it is in the file.
    fn snapshot_and_commit(&mut self, request: &SnapshotRequest) -> Option<String> {
        let process = find(&mut self.processes, request.pid)?;
        let name = process.snapshot(&request.name, &mut self.sink);
        if request.with_holders && !process.base().find_holders(&mut self.sink) {
            return None;
        }
        process.send_changes(&mut self.sink);
        let (done, until_done) = mpsc::channel();
        self.sink.commit(Some(done));
        until_done.recv().ok()?;
        Some(name)
    }

    fn commit(&mut self) {
        for process in &mut self.processes {
            process.send_changes(&mut self.sink);
        }
        self.sink.commit(None);
    }

    fn finish(mut self) {
        for process in self.processes {
            process.finish(&mut self.sink, Ending::Exit);
        }
        self.sink.commit(None);
    }
}

fn find(processes: &mut [Box<dyn Recorder>], pid: u32) -> Option<&mut Box<dyn Recorder>> {
    let index = processes.iter_mut().position(|process| process.base().row.pid == pid)?;
    Some(&mut processes[index])
}
