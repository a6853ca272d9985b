//! All that the command prints or asks. Text from outside reaches a terminal only through these, with its control
//! characters shown as escapes.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use anstyle::{AnsiColor, Style};
use comfy_table::{ContentArrangement, Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use protocol::text::{is_hidden, one_line, visible};
use serde::Serialize;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const NOTE: Style = AnsiColor::Cyan.on_default();

static IS_CLOSED: AtomicBool = AtomicBool::new(false);

/// Prints a line of plain text.
macro_rules! say {
    ($($format:tt)*) => { $crate::out::styled(&[($crate::out::PLAIN, &format!($($format)*))]) };
}
pub(crate) use say;

/// Whether whoever was reading has gone.
pub fn is_closed() -> bool {
    IS_CLOSED.load(Relaxed)
}

/// A closed pipe is no failure, and the command still finishes what it was doing.
pub fn unless_closed(written: io::Result<()>) -> io::Result<()> {
    written.or_else(|error| {
        (error.kind() == io::ErrorKind::BrokenPipe).then(|| IS_CLOSED.store(true, Relaxed)).ok_or(error)
    })
}

fn print(text: &str) {
    if let Err(error) = unless_closed(anstream::stdout().write_all(format!("{text}\n").as_bytes())) {
        complain(&anyhow::anyhow!("The output can't be written: {error}"));
        std::process::exit(1);
    }
}

pub fn styled(pieces: &[(Style, &str)]) {
    print(&pieces.iter().map(|(style, text)| format!("{style}{}{style:#}", visible(text))).collect::<String>());
}

/// For the person, not for a program that reads the output.
pub fn hint(text: impl Display) {
    drop(writeln!(anstream::stderr(), "{}", visible(&text.to_string())));
}

pub fn complain(error: &anyhow::Error) {
    let is_located =
        error.is::<config::Diagnostics>() || matches!(error.downcast_ref(), Some(gateway::Error::Config(_)));
    let label = if is_located { String::new() } else { format!("{BAD}error:{BAD:#} ") };
    drop(writeln!(anstream::stderr(), "{label}{}", visible(&format!("{error:#}"))));
}

fn print_json(text: serde_json::Result<String>) {
    let text = text.unwrap_or_default();
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match is_hidden(c) {
            true => escaped.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
            false => escaped.push(c),
        }
    }
    drop(unless_closed(writeln!(io::stdout(), "{escaped}")).inspect_err(|_| print("")));
}

pub fn json(value: &impl Serialize) {
    print_json(serde_json::to_string_pretty(value));
}

pub fn json_line(value: &impl Serialize) {
    print_json(serde_json::to_string(value));
}

/// Fits the terminal. Columns named `id` are never wrapped, since people copy them. With no rows it prints `empty`.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = impl IntoIterator<Item = impl Display>>, empty: &str) {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_header(header.iter().map(|name| name.to_uppercase()));
    table.add_rows(
        rows.into_iter().map(|row| row.into_iter().map(|cell| one_line(&cell.to_string())).collect::<Vec<_>>()),
    );
    for (column, name) in table.column_iter_mut().zip(header) {
        column.set_padding((0, 1));
        (*name == "id").then(|| column.set_constraint(comfy_table::ColumnConstraint::ContentWidth));
    }
    if table.is_empty() {
        return say!("{empty}");
    }
    let widths = table.column_max_content_widths();
    let needed: usize = widths
        .iter()
        .rev()
        .enumerate()
        .map(|(place, width)| 1 + usize::from(*width).min(if place == 0 { 24 } else { 60 }))
        .sum();
    if table.width().is_some_and(|width| usize::from(width) < needed) {
        // Too narrow for columns: each row's last cell goes on a line of its own.
        for row in table.row_iter() {
            let mut cells: Vec<_> = row.cell_iter().map(comfy_table::Cell::content).collect();
            let last = cells.pop().unwrap_or_default();
            cells.retain(|cell| !cell.is_empty());
            styled(&[(DIM, &cells.join("  ")), (PLAIN, if last.is_empty() { "" } else { "\n  " }), (PLAIN, &last)]);
        }
        return;
    }
    let text = table.trim_fmt();
    let (head, body) = text.split_once('\n').unwrap_or_default();
    styled(&[(DIM, head), (PLAIN, "\n"), (PLAIN, body)]);
}

/// On standard error, and only if that is a terminal. With no length it is a spinner.
pub fn progress(what: &str, length: Option<u64>) -> ProgressBar {
    let template =
        if length.is_some() { "{msg} {wide_bar} {human_pos}/{human_len}, {eta} left" } else { "{spinner} {msg}" };
    let bar = length
        .map_or_else(ProgressBar::new_spinner, ProgressBar::new)
        .with_message(what.to_owned())
        .with_finish(indicatif::ProgressFinish::AndClear);
    ProgressStyle::with_template(template).into_iter().for_each(|style| bar.set_style(style));
    length.is_none().then(|| bar.enable_steady_tick(std::time::Duration::from_millis(120)));
    bar
}

pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// The person's answer, trimmed. It is empty if the input has ended.
pub fn ask(question: &str) -> String {
    let mut answer = String::new();
    drop(write!(anstream::stderr(), "{BOLD}{}{BOLD:#} ", one_line(question)));
    drop(io::stdin().read_line(&mut answer));
    answer.trim().to_owned()
}

pub fn agrees(question: &str) -> bool {
    ["y", "yes"].contains(&ask(&format!("{question} [y/N]")).to_lowercase().as_str())
}

/// Like "1 tool" or "3 tools".
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
