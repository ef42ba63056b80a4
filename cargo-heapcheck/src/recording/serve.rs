//! Serves a recording's page on loopback.

use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::extract::{Request, State};
use axum::http::{HeaderName, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::file::{self, Recording};
use super::page::{self, Address};
use crate::model::error::{UsageError, usage};
use crate::os::interrupt::{self, TICK};

/// Views that are made at once. More wait their turn.
const MOST_AT_ONCE: usize = 16;

/// The flame graph has a style of its own inside. No script but ours runs.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

pub struct Server {
    pub path: PathBuf,
    /// For one page.
    pub timeout: Duration,
}

impl Server {
    /// Until it is interrupted. `listening` is told the port.
    pub fn run(self, port: u16, listening: impl FnOnce(u16)) -> Result<()> {
        Recording::open(&self.path, None)?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|error| {
            usage(format!("cannot listen on port {port}: {error}\nhelp: choose another with --port; 0 takes any that is free"))
        })?;
        listener.set_nonblocking(true)?;
        listening(listener.local_addr()?.port());
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(MOST_AT_ONCE)
            .build()?;
        runtime.block_on(async {
            let router = axum::Router::new().fallback(answer).with_state(Arc::new(self));
            let serving = tokio::spawn(
                axum::serve(tokio::net::TcpListener::from_std(listener)?, router).into_future(),
            );
            while interrupt::check().is_ok() && !serving.is_finished() {
                tokio::time::sleep(TICK * 10).await;
            }
            Ok(())
        })
    }

    fn page(&self, address: &Address) -> Response {
        let deadline = Instant::now() + self.timeout;
        let explain = |error: &anyhow::Error| match file::was_stopped(error) {
            true => format!(
                "this was stopped after {}\nhelp: narrow it, or serve with a longer --timeout",
                humantime::format_duration(self.timeout)
            ),
            false => format!("{error:#}"),
        };
        let status = |error: &anyhow::Error| match error {
            _ if file::was_stopped(error) => StatusCode::SERVICE_UNAVAILABLE,
            _ if error.is::<UsageError>() => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        match page::at(|| Recording::open(&self.path, Some(deadline)), address, explain) {
            Ok((html, error)) => {
                respond(error.as_ref().map_or(StatusCode::OK, status), "text/html", html)
            }
            Err(error) => respond(StatusCode::INTERNAL_SERVER_ERROR, "text/plain", explain(&error)),
        }
    }
}

/// Another site can have its own name resolve to loopback. The port may differ, through a tunnel.
fn is_loopback(host: &str) -> bool {
    let name = host
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .map_or(host, |it| it.0);
    ["localhost", "127.0.0.1", "[::1]"].iter().any(|own| own.eq_ignore_ascii_case(name))
}

async fn answer(State(server): State<Arc<Server>>, request: Request) -> Response {
    let (uri, refuse) =
        (request.uri(), |status, text: &str| respond(status, "text/plain", text.to_owned()));
    let hosts = Vec::from_iter(
        request
            .headers()
            .get_all(header::HOST)
            .iter()
            .map(|host| host.to_str().unwrap_or_default()),
    );
    if hosts.is_empty() || !hosts.into_iter().chain(uri.host()).all(is_loopback) {
        return refuse(
            StatusCode::FORBIDDEN,
            "heapcheck answers only to localhost. From another machine, use an SSH tunnel.",
        );
    } else if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return refuse(StatusCode::METHOD_NOT_ALLOWED, "A recording is only read.");
    }
    match (uri.path(), Address::parse(uri.path(), uri.query().unwrap_or_default())) {
        ("/page.css", _) => respond(StatusCode::OK, "text/css", page::STYLE.to_owned()),
        ("/page.js", _) => respond(StatusCode::OK, "text/javascript", page::SCRIPT.to_owned()),
        (_, Some(address)) => {
            let page = tokio::task::spawn_blocking(move || server.page(&address)).await;
            page.unwrap_or_else(|_| {
                refuse(StatusCode::INTERNAL_SERVER_ERROR, "The page could not be made.")
            })
        }
        (_, None) => {
            refuse(StatusCode::NOT_FOUND, "There is no such page. The views are listed at /.")
        }
    }
}

fn respond(status: StatusCode, kind: &str, body: String) -> Response {
    let headers: [(HeaderName, String); 4] = [
        (header::CONTENT_TYPE, format!("{kind}; charset=utf-8")),
        (header::CONTENT_SECURITY_POLICY, POLICY.to_owned()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".to_owned()),
        (header::CACHE_CONTROL, "no-cache".to_owned()),
    ];
    (status, headers, body).into_response()
}
