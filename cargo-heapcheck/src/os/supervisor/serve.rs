//! The supervisor's own side.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Signal, WaitOptions};

use super::{Program, Reply, Request};
use crate::os::interrupt::{self, TICK};
use crate::os::parallel::lock;
use crate::os::process;

/// Between `TERM` and `KILL`.
pub const GRACE: Duration = Duration::from_secs(5);

pub fn serve() -> io::Result<()> {
    // A signal that is meant for the command by name must leave its supervisors to clean up.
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
        // HeldResource meanwhile, so that no end is told before its start.
        let mut replies = lock(&replies);
        reply(
            &mut replies,
            &start(program).map_or_else(|it| Reply::Refused(it.to_string()), Reply::Started),
        );
        let _ = wake.send(());
    }
    drop(wake);
    if stop_descendants() {
        let _ = reaper.join();
    }
    Ok(())
}

fn reply(line: &mut UnixStream, reply: &Reply) {
    // The command may be gone.
    let _ = serde_json::to_string(reply).map(|text| line.write_all(format!("{text}\n").as_bytes()));
}

fn start(Program { words, folder, environment }: Program) -> io::Result<u32> {
    let (path, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(path);
    command.args(arguments).current_dir(folder).env_clear().envs(environment).process_group(0);
    Ok(command.stdin(Stdio::null()).stdout(io::stderr()).spawn()?.id())
}

fn reap(replies: &Mutex<UnixStream>, woken: &mpsc::Receiver<()>) {
    loop {
        match rustix::process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) => {
                let ended = Reply::Ended { pid: pid.as_raw_pid() as u32, status: status.as_raw() };
                reply(&mut lock(replies), &ended);
            }
            Ok(None) | Err(Errno::INTR) => {}
            Err(_) if woken.recv().is_ok() => {}
            Err(_) => return,
        }
    }
}

/// Tells whether all are gone. One that has become another user may be out of reach.
fn stop_descendants() -> bool {
    let descendants = || process::descendants(std::process::id()).into_iter();
    for signal in [Signal::TERM, Signal::CONT] {
        descendants().for_each(|process| process.signal(signal));
    }
    let start = Instant::now();
    while !process::children(std::process::id()).is_empty() {
        match start.elapsed() {
            waited if waited > GRACE * 2 => return false,
            waited if waited > GRACE => {
                descendants().for_each(|process| process.signal(Signal::KILL))
            }
            _ => {}
        }
        std::thread::sleep(TICK / 5);
    }
    true
}
