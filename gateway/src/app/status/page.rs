//! The page's files, which hold no data.

use axum::Router;
use axum::response::Redirect;
use axum::routing::get;
use http::header;

pub fn routes() -> Router {
    // The address is relative, so that it holds under a proxy's prefix.
    let router = Router::new().route("/status/", get(async || Redirect::temporary("../status")));
    FILES.iter().fold(router, |router, &(path, media_type, text)| {
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            // They must match the data routes of the binary that is running.
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get((headers, text)))
    })
}

const FILES: &[(&str, &str, &str)] = &[
    ("/status", "text/html; charset=utf-8", include_str!("../../../assets/status.html")),
    ("/status/status.css", "text/css; charset=utf-8", include_str!("../../../assets/status.css")),
    ("/status/status.svg", "image/svg+xml", include_str!("../../../assets/status.svg")),
    ("/status/status.js", SCRIPT, include_str!("../../../assets/status.js")),
    ("/status/status.api.js", SCRIPT, include_str!("../../../assets/status.api.js")),
    ("/status/status.charts.js", SCRIPT, include_str!("../../../assets/status.charts.js")),
    ("/status/status.devices.js", SCRIPT, include_str!("../../../assets/status.devices.js")),
    ("/status/status.publish.js", SCRIPT, include_str!("../../../assets/status.publish.js")),
    ("/status/status.samples.js", SCRIPT, include_str!("../../../assets/status.samples.js")),
    ("/status/status.timeline.js", SCRIPT, include_str!("../../../assets/status.timeline.js")),
    ("/status/status.user.js", SCRIPT, include_str!("../../../assets/status.user.js")),
    ("/status/status.view.js", SCRIPT, include_str!("../../../assets/status.view.js")),
    ("/status/status.watch.js", SCRIPT, include_str!("../../../assets/status.watch.js")),
    ("/status/status.words.js", SCRIPT, include_str!("../../../assets/status.words.js")),
];
const SCRIPT: &str = "text/javascript; charset=utf-8";

/// With trusted types required and none allowed, no string can become markup. With no form action,
/// the key cannot end up in a URL even if the script fails to load.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";
