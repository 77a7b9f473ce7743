//! The console: a page of static files, which gets all that it shows from the HTTP API.
//!
//! The files hold nothing about a gateway, so they need no authentication.

use axum::Router;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS, X_FRAME_OPTIONS,
};

/// The page shows what agents wrote. Should any of that ever become markup, it still cannot run, load or send anything.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const PAGE: &str = include_str!("assets/index.html");

macro_rules! assets {
    ($($path:literal)+) => { &[$(($path, include_str!(concat!("assets/", $path)))),+] };
}

/// Served under `/console/`.
static ASSETS: &[(&str, &str)] = assets! {
    "api/answers.js"
    "api/client.js"
    "api/follow.js"
    "api/json.js"
    "api/poll.js"
    "api/turns.js"
    "icon.svg"
    "main.js"
    "markdown/blocks.js"
    "markdown/inline.js"
    "markdown/split.js"
    "model/artifacts.js"
    "model/commands.js"
    "model/format.js"
    "model/reducer.js"
    "model/route.js"
    "model/spans.js"
    "model/spend.js"
    "model/text.js"
    "styles/base.css"
    "styles/delegation.css"
    "styles/inbox.css"
    "styles/rows.css"
    "styles/shell.css"
    "styles/spend.css"
    "styles/status.css"
    "styles/transcript.css"
    "ui/dom.js"
    "ui/drafts.js"
    "ui/status.js"
    "ui/theme.js"
    "ui/windowed.js"
    "views/agents.js"
    "views/artifacts.js"
    "views/composer.js"
    "views/conversation.js"
    "views/delegation.js"
    "views/dialogs.js"
    "views/erase.js"
    "views/events.js"
    "views/header.js"
    "views/inbox.js"
    "views/lanes.js"
    "views/question.js"
    "views/recent.js"
    "views/spend.js"
    "views/transcript.js"
    "views/turns.js"
    "views/waterfall.js"
};

/// What a browser gets at `/`.
pub(super) fn page() -> Response {
    file("index.html", PAGE)
}

pub(super) fn routes() -> Router {
    ASSETS.iter().fold(Router::new(), |routes, &(path, body)| {
        routes.route(&format!("/console/{path}"), get(async move || file(path, body)))
    })
}

fn file(path: &str, body: &'static str) -> Response {
    let media_type = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let headers = [
        (CONTENT_TYPE, media_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        // The names have no version in them, and modules of two versions must not meet after an upgrade.
        (CACHE_CONTROL, "no-cache"),
        // Under `no-referrer` a browser may send `Origin: null` with a POST, which the gateway refuses.
        (REFERRER_POLICY, "same-origin"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (X_FRAME_OPTIONS, "DENY"),
    ];
    (headers, body).into_response()
}
