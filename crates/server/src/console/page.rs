//! What every page shares: its frame, how text is escaped, and how a failure looks.

use std::fmt;

use askama::{Template, filters::Escaper};
use axum::response::{IntoResponse, Redirect, Response};
use gateway::{Error, Person};
use http::StatusCode;
use protocol::Time;

/// Every value in a template goes through this, so markup stays text and no character stays hidden.
#[derive(Clone, Copy)]
pub(crate) struct Text;

impl Escaper for Text {
    fn write_escaped_str<W: fmt::Write>(&self, out: W, text: &str) -> fmt::Result {
        askama::filters::Html.write_escaped_str(out, &protocol::text::visible(text))
    }
}

pub(super) struct Frame {
    pub(super) person: Person,
    /// What each form sends back, to show that it came from this session's own page.
    pub(super) token: String,
    pub(super) path: String,
    pub(super) environment: String,
}

impl Frame {
    /// The navigation: each link, its name, and whether it leads here.
    pub(super) fn links(&self) -> impl Iterator<Item = (&'static str, &'static str, bool)> {
        let (is_auditor, is_admin) = (self.person.is_auditor, self.person.is_admin);
        let links = [
            ("/", "Inbox", true),
            ("/operations", "Operations", true),
            ("/overview", "Overview", is_auditor),
            ("/tools", "Tools", true),
            ("/review", "Review", is_admin),
            ("/upstreams", "Upstreams", is_auditor),
            ("/audit", "Audit", is_auditor),
            ("/accounts", "Account", true),
        ];
        links
            .into_iter()
            .filter(|(.., may)| *may)
            .map(|(path, name, _)| (path, name, self.path.split('/').nth(1) == path.get(1..)))
    }

    /// Like "5 min ago" or "in 2 h".
    pub(super) fn relative(&self, time: &Time) -> String {
        let now = store::id::now();
        let span = match now.since(*time).max(time.since(now)).as_secs() {
            0..10 if *time <= now => return "just now".to_owned(),
            seconds @ 0..90 => format!("{seconds} s"),
            seconds @ 90..5400 => format!("{} min", (seconds + 30) / 60),
            seconds @ 5400..172_800 => format!("{} h", (seconds + 1800) / 3600),
            seconds => format!("{} days", seconds / 86_400),
        };
        if *time <= now { format!("{span} ago") } else { format!("in {span}") }
    }

    /// The colour of a state, an outcome or an effect.
    pub(super) fn tone(&self, word: impl AsRef<str>) -> &'static str {
        match word.as_ref() {
            "succeeded" | "ok" | "up" | "accepted" | "done" => "good",
            "pending" | "asked" | "approved" | "running" | "new" | "write" | "sent" => "wait",
            "unknown" | "outcome_unknown" | "changed" | "critical" | "duplicate" => "warn",
            "" | "read" | "untried" | "expired" | "undone" | "declined" | "removed" | "abandoned" => "plain",
            _ => "bad",
        }
    }
}

#[derive(Template)]
#[template(path = "notice.html")]
struct Notice<'a> {
    title: &'a str,
    text: &'a str,
    /// Where the browser goes on to by itself.
    onward: Option<&'a str>,
}

pub(super) struct Failure(pub(super) Box<Response>);

pub(super) type Page = Result<Response, Failure>;

impl Failure {
    pub(super) fn new(status: StatusCode, text: &str) -> Self {
        let title = if status == StatusCode::NOT_FOUND { "Not found" } else { "That was not done" };
        Self(render(status, &Notice { title, text, onward: None }).into())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let (status, text) = crate::routes::explain(&error);
        Self::new(status, &text)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        *self.0
    }
}

pub(super) fn render(status: StatusCode, page: &impl Template) -> Response {
    crate::body::typed(status, "text/html; charset=utf-8", page.render().unwrap_or_else(|error| error.to_string()))
}

pub(super) fn show(page: &impl Template) -> Page {
    Ok(render(StatusCode::OK, page))
}

pub(super) fn go_to(path: &str) -> Page {
    Ok(Redirect::to(path).into_response())
}

/// Browsers hold a form's redirect to `form-action`, so the way to another site is a page of its own.
pub(super) fn leave_for(url: &str) -> Page {
    show(&Notice { title: "One moment", text: "You are being taken to sign in.", onward: Some(url) })
}

/// A form's text as a word, a digest or a time.
pub(super) fn parse<T: std::str::FromStr<Err: fmt::Display>>(text: &str) -> Result<T, Failure> {
    Ok(text.parse().map_err(|why| Error::Invalid(format!("The form is not valid: {why}.")))?)
}
