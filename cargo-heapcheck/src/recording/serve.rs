//! Serves a recording's page on loopback.

use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::extract::{Request, State};
use axum::http::{HeaderName, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::file::{self, RecordingReader};
use super::page::{self, PageUrl, RenderedPage};
use crate::model::error::{UsageError, usage};
use crate::os::interrupt::{self, TICK};

/// The number of pages that are rendered at once. Further requests wait.
const MAX_RENDERING_THREADS: usize = 16;

/// This policy lets only the page's own script run. It allows inline styles for the flame graph.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

/// The web server for one recording.
pub struct Server {
    pub path: PathBuf,
    /// The longest that the queries for one page may take.
    pub timeout: Duration,
}

impl Server {
    /// Serves until the command is interrupted. `on_listening` is called with the port.
    pub fn run(self, port: u16, on_listening: impl FnOnce(u16)) -> Result<()> {
        RecordingReader::open(&self.path, None)?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|error| {
            usage(format!("cannot listen on port {port}: {error}\nhelp: choose another with --port; 0 takes any that is free"))
        })?;
        listener.set_nonblocking(true)?;
        on_listening(listener.local_addr()?.port());
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(MAX_RENDERING_THREADS)
            .build()?;
        runtime.block_on(async {
            let router = axum::Router::new().fallback(handle_request).with_state(Arc::new(self));
            let listener = tokio::net::TcpListener::from_std(listener)?;
            let serving = tokio::spawn(axum::serve(listener, router).into_future());
            while interrupt::check().is_ok() && !serving.is_finished() {
                tokio::time::sleep(TICK * 10).await;
            }
            Ok(())
        })
    }

    fn page(&self, url: &PageUrl) -> Response {
        let deadline = Instant::now() + self.timeout;
        let open = || RecordingReader::open(&self.path, Some(deadline));
        match page::render_one(open, url, |error| self.explain(error)) {
            Ok(RenderedPage { html, error }) => {
                response(error.as_ref().map_or(StatusCode::OK, status_for), "text/html", html)
            }
            Err(error) => plain_text(StatusCode::INTERNAL_SERVER_ERROR, &self.explain(&error)),
        }
    }

    fn explain(&self, error: &anyhow::Error) -> String {
        if !file::was_interrupted(error) {
            return format!("{error:#}");
        }
        format!(
            "this was stopped after {}\nhelp: narrow it, or serve with a longer --timeout",
            humantime::format_duration(self.timeout)
        )
    }
}

fn status_for(error: &anyhow::Error) -> StatusCode {
    if file::was_interrupted(error) {
        StatusCode::SERVICE_UNAVAILABLE
    } else if error.is::<UsageError>() {
        StatusCode::BAD_REQUEST
    } else {
        StatusCode::INTERNAL_SERVER_ERROR
    }
}

/// Tells whether the request names a host, and only loopback. Another site can have its own name
/// resolve to loopback, so listening there is not enough.
fn is_for_loopback(request: &Request) -> bool {
    let headers = request.headers();
    let hosts = headers.get_all(header::HOST).iter().map(|host| host.to_str().unwrap_or_default());
    headers.contains_key(header::HOST) && hosts.chain(request.uri().host()).all(is_loopback)
}

fn is_loopback(host: &str) -> bool {
    // Any port will do, since the request may have come through a tunnel.
    let name = match host.rsplit_once(':') {
        Some((name, port)) if port.parse::<u16>().is_ok() => name,
        _ => host,
    };
    ["localhost", "127.0.0.1", "[::1]"].iter().any(|loopback| loopback.eq_ignore_ascii_case(name))
}

async fn handle_request(State(server): State<Arc<Server>>, request: Request) -> Response {
    if !is_for_loopback(&request) {
        return plain_text(
            StatusCode::FORBIDDEN,
            "heapcheck answers only to localhost. From another machine, use an SSH tunnel.",
        );
    }
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return plain_text(StatusCode::METHOD_NOT_ALLOWED, "A recording is only read.");
    }
    let uri = request.uri();
    match (uri.path(), PageUrl::parse(uri.path(), uri.query().unwrap_or_default())) {
        ("/page.css", _) => response(StatusCode::OK, "text/css", page::STYLE.to_owned()),
        ("/page.js", _) => response(StatusCode::OK, "text/javascript", page::SCRIPT.to_owned()),
        (_, Some(url)) => match tokio::task::spawn_blocking(move || server.page(&url)).await {
            Ok(page) => page,
            Err(_) => plain_text(StatusCode::INTERNAL_SERVER_ERROR, "The page could not be made."),
        },
        (_, None) => {
            plain_text(StatusCode::NOT_FOUND, "There is no such page. The views are listed at /.")
        }
    }
}

fn plain_text(status: StatusCode, text: &str) -> Response {
    response(status, "text/plain", text.to_owned())
}

fn response(status: StatusCode, media_type: &str, body: String) -> Response {
    let headers: [(HeaderName, String); 4] = [
        (header::CONTENT_TYPE, format!("{media_type}; charset=utf-8")),
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY.to_owned()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".to_owned()),
        (header::CACHE_CONTROL, "no-cache".to_owned()),
    ];
    (status, headers, body).into_response()
}
