//! Runs in the supervisor's own process: starts programs, reaps them, and stops them at the end.

use std::io::{self, BufRead, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Instant;

use rustix::io::Errno;
use rustix::process::{Signal, WaitOptions};

use super::protocol::{self, Program, Reply, Request, TERMINATION_TIMEOUT};
use crate::os::interrupt::{self, TICK};
use crate::os::parallel::lock;
use crate::os::process;

/// Runs this process as a supervisor.
pub fn serve() -> io::Result<()> {
    // A signal that is sent to the command by name must leave its supervisors alive to clean up.
    interrupt::install()?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let requests = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let replies = Arc::new(Mutex::new(requests.try_clone()?));
    let (wake, woken) = mpsc::channel();
    let reaper = std::thread::spawn({
        let replies = Arc::clone(&replies);
        move || reap(&replies, &woken)
    });
    for line in BufReader::new(requests).lines().map_while(Result::ok) {
        let Ok(Request::Start(program)) = serde_json::from_str(&line) else {
            break;
        };
        // The lock is held while the program starts, so that its end is not reported first.
        let socket = lock(&replies);
        match start(program) {
            Ok(pid) => reply(&socket, &Reply::Started(pid)),
            Err(error) => reply(&socket, &Reply::Refused(error.to_string())),
        }
        let _ = wake.send(());
    }
    drop(wake);
    if stop_descendants() {
        let _ = reaper.join();
    }
    Ok(())
}

fn reply(socket: &UnixStream, reply: &Reply) {
    // The command may be gone.
    let _ = protocol::send(socket, reply);
}

fn start(Program { words, folder, environment }: Program) -> io::Result<u32> {
    let (path, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(path);
    command.args(arguments).current_dir(folder).env_clear().envs(environment).process_group(0);
    Ok(command.stdin(Stdio::null()).stdout(io::stderr()).spawn()?.id())
}

/// Reports each child that ends, until there is none and `woken` is disconnected.
fn reap(replies: &Mutex<UnixStream>, woken: &mpsc::Receiver<()>) {
    loop {
        match rustix::process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) => {
                let ended = Reply::Ended { pid: pid.as_raw_pid() as u32, status: status.as_raw() };
                reply(&lock(replies), &ended);
            }
            Ok(None) | Err(Errno::INTR) => {}
            // There is no child to wait for, until another program is started.
            Err(_) => {
                if woken.recv().is_err() {
                    return;
                }
            }
        }
    }
}

/// Ends all descendants, and returns whether they are gone. One that has become another user may
/// be out of reach.
fn stop_descendants() -> bool {
    signal_descendants(Signal::TERM);
    signal_descendants(Signal::CONT);
    let start = Instant::now();
    while !process::children(std::process::id()).is_empty() {
        let waited = start.elapsed();
        if waited > TERMINATION_TIMEOUT * 2 {
            return false;
        }
        if waited > TERMINATION_TIMEOUT {
            signal_descendants(Signal::KILL);
        }
        std::thread::sleep(TICK / 5);
    }
    true
}

fn signal_descendants(signal: Signal) {
    for process in process::descendants(std::process::id()) {
        process.signal(signal);
    }
}
