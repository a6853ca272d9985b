//! Turns arguments into an HTTP request, so that every value stays a value.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use globset::GlobSet;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use protocol::{
    Digest,
    json::{At, Value},
    wire::Request,
};

use crate::{Code, Refusal};

/// The argument that holds the request body.
pub const BODY: &str = "body";

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

crate::words! {
    Place { Path = "path", Query = "query", Header = "header", Cookie = "cookie" }
}

crate::words! {
    /// OpenAPI's ways to write a list or an object in a URL.
    Style {
        Simple = "simple", Label = "label", Matrix = "matrix", Form = "form", Space = "spaceDelimited", Pipe = "pipeDelimited",
        Tab = "tabDelimited", Deep = "deepObject", Json = "json",
    }
}

#[derive(Debug, Clone)]
pub struct Parameter {
    /// Its name on the wire.
    pub name: String,
    /// Its name among the arguments, which differs only where two would clash.
    pub argument: String,
    pub place: Place,
    pub style: Style,
    pub explode: bool,
}

#[derive(Debug, Clone)]
pub enum Encoding {
    Json,
    /// With the fields that are not written in the default style.
    Form(Vec<Parameter>),
    /// With the fields that are files, which are given in base64 and must hold text.
    Multipart(Vec<String>),
    Text,
}

#[derive(Debug, Clone)]
pub struct Endpoint {
    pub method: String,
    /// What comes before every path, such as `/shop/v2`.
    pub base: String,
    pub path: String,
    pub parameters: Vec<Parameter>,
    pub body: Option<(String, Encoding)>,
    /// Whether arguments that are not declared go in the query.
    pub open: bool,
    pub never: Arc<GlobSet>,
}

fn escape(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

fn invalid(name: &str, problem: &str) -> Refusal {
    Refusal::new(Code::InvalidArguments, format!("`{name}` {problem}."), format!("a value {problem}"))
}

impl Parameter {
    pub fn query(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            argument: name.to_owned(),
            place: Place::Query,
            style: Style::Form,
            explode: true,
        }
    }

    /// The value's items, each written by `write`.
    fn items(&self, value: &Value, write: fn(&str) -> String) -> Vec<String> {
        let separator = if self.explode { '=' } else { ',' };
        match value {
            _ if self.style == Style::Json => vec![write(&value.to_string())],
            Value::Array(items) => items.iter().map(|item| write(&item.plain())).collect(),
            Value::Object(members) => members
                .iter()
                .map(|(name, item)| format!("{}{separator}{}", write(name), write(&item.plain())))
                .collect(),
            _ => vec![write(&value.plain())],
        }
    }

    fn segment(&self, value: &Value) -> Result<String, Refusal> {
        let items = self.items(value, escape);
        let (name, joined) = (escape(&self.name), items.join(","));
        // Backends that decode before routing would read these as another path.
        let decoded = percent_decode_str(&joined).decode_utf8_lossy();
        if decoded.is_empty()
            || decoded.split(['/', '\\']).any(|part| matches!(part.split(';').next(), Some("." | "..")))
        {
            return Err(invalid(&self.argument, "can't be empty or hold . or .. as a path segment"));
        }
        Ok(match (self.style, self.explode) {
            (Style::Label, true) => format!(".{}", items.join(".")),
            (Style::Label, false) => format!(".{joined}"),
            (Style::Matrix, true) if value.is_object() => format!(";{}", items.join(";")),
            (Style::Matrix, true) => items.iter().flat_map(|item| [";", &name, "=", item]).collect(),
            (Style::Matrix, false) => format!(";{name}={joined}"),
            _ => joined,
        })
    }

    fn pairs(&self, value: &Value, out: &mut Vec<String>) {
        let (name, items) = (escape(&self.name), self.items(value, escape));
        match self.style {
            Style::Deep => deep(&name, value, out),
            Style::Json => out.extend(items.iter().map(|item| format!("{name}={item}"))),
            // Exploding would let the model choose the names, and so set parameters that the operator fixed.
            _ if self.explode && value.is_object() => deep(&name, value, out),
            _ if self.explode => out.extend(items.iter().map(|item| format!("{name}={item}"))),
            Style::Space => out.push(format!("{name}={}", items.join("%20"))),
            Style::Pipe => out.push(format!("{name}={}", items.join("%7C"))),
            Style::Tab => out.push(format!("{name}={}", items.join("%09"))),
            _ => out.push(format!("{name}={}", items.join(","))),
        }
    }
}

/// Writes `name[a][0]=value` for each leaf.
fn deep(name: &str, value: &Value, out: &mut Vec<String>) {
    match value {
        Value::Object(members) => {
            members.iter().for_each(|(key, inner)| deep(&format!("{name}%5B{}%5D", escape(key)), inner, out))
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(at, inner)| deep(&format!("{name}%5B{at}%5D"), inner, out))
        }
        Value::Null => {}
        _ => out.push(format!("{name}={}", escape(&value.plain()))),
    }
}

fn given(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
}

impl Endpoint {
    pub fn only_reads(&self) -> bool {
        matches!(self.method.as_str(), "GET" | "HEAD")
    }

    pub(super) fn request(&self, arguments: &Value) -> Result<Request, Refusal> {
        let mut path = self.path.clone();
        let (mut query, mut cookies, mut headers) = (Vec::new(), Vec::new(), Vec::new());
        for parameter in &self.parameters {
            match (parameter.place, arguments.at(&parameter.argument)) {
                (Place::Path, Value::Null) => return Err(invalid(&parameter.argument, "is missing")),
                (_, Value::Null) => {}
                (Place::Path, value) => {
                    path = path.replace(&format!("{{{}}}", parameter.name), &parameter.segment(value)?)
                }
                (Place::Query, value) => parameter.pairs(value, &mut query),
                (Place::Cookie, value) => parameter.pairs(value, &mut cookies),
                (Place::Header, value) => {
                    let text = parameter.items(value, str::to_owned).join(",");
                    if !text.bytes().all(|byte| (0x20..0x7f).contains(&byte)) {
                        return Err(invalid(&parameter.argument, "may hold only printable ASCII characters"));
                    }
                    headers.push((parameter.name.clone(), text));
                }
            }
        }
        for (name, value) in given(arguments).filter(|(name, _)| self.open && *name != BODY) {
            if self.parameters.iter().all(|parameter| parameter.argument != *name) {
                Parameter::query(name).pairs(value, &mut query);
            }
        }
        let reached = percent_decode_str(&path).decode_utf8_lossy();
        if !self.never.is_empty()
            && [reached.to_string(), format!("{}{reached}", self.base)].iter().any(|path| self.never.is_match(path))
        {
            return Err(Refusal::new(
                Code::Denied,
                "These arguments lead outside what this tool may reach.",
                "the path matches `never`",
            ));
        }
        if !cookies.is_empty() {
            headers.push(("cookie".to_owned(), cookies.join("; ")));
        }
        let body = match (&self.body, arguments.get(BODY)) {
            (Some((media, encoding)), Some(body)) => {
                let (media, body) = encode(media, encoding, body)?;
                headers.push(("content-type".to_owned(), media));
                body
            }
            _ => String::new(),
        };
        let query = if query.is_empty() {
            String::new()
        } else {
            format!("{}{}", if path.contains('?') { '&' } else { '?' }, query.join("&"))
        };
        Ok(Request { method: self.method.clone(), target: [self.base.as_str(), &path, &query].concat(), headers, body })
    }
}

/// The content type and the body.
fn encode(media: &str, encoding: &Encoding, body: &Value) -> Result<(String, String), Refusal> {
    let text = match encoding {
        Encoding::Json => body.to_string(),
        Encoding::Text => body.plain(),
        _ if !body.is_object() => return Err(invalid(BODY, "must be an object")),
        Encoding::Form(styled) => {
            let mut pairs = Vec::new();
            for (name, value) in given(body) {
                styled
                    .iter()
                    .find(|field| field.name == *name)
                    .unwrap_or(&Parameter::query(name))
                    .pairs(value, &mut pairs);
            }
            pairs.join("&")
        }
        Encoding::Multipart(files) => return multipart(files, body),
    };
    Ok((media.to_owned(), text))
}

fn multipart(files: &[String], body: &Value) -> Result<(String, String), Refusal> {
    // No value can hold a digest of itself, so none can hold the boundary.
    let boundary = Digest::of("boundary", body).hex();
    let mut text = String::new();
    for (name, value) in given(body) {
        for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
            let field = name.replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A");
            let (extra, content) = if files.contains(name) {
                let content = BASE64_STANDARD.decode(item.plain()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
                let content = content.ok_or_else(|| invalid(name, "must be a UTF-8 text file, in base64"))?;
                (format!("; filename=\"{field}\"\r\nContent-Type: application/octet-stream"), content)
            } else {
                (if item.is_object() { "\r\nContent-Type: application/json" } else { "" }.to_owned(), item.plain())
            };
            text += &format!(
                "--{boundary}\r\nContent-Disposition: form-data; name=\"{field}\"{extra}\r\n\r\n{content}\r\n"
            );
        }
    }
    Ok((format!("multipart/form-data; boundary={boundary}"), format!("{text}--{boundary}--\r\n")))
}
