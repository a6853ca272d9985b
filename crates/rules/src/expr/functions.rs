//! The CEL environment, with our own functions and a budget.

use std::sync::{Arc, LazyLock};

use cel::{Context, Env, ExecutionError, Program, RuntimeOptions, Value as Cel};
use protocol::json::At;
use rust_decimal::{Decimal, prelude::ToPrimitive};

use super::convert::{to_cel, to_json};

const OURS: [&str; 3] = ["minor", "fixed", "json"];
const MAX_ITERATIONS: u64 = 200_000;
const ROUNDS: &str = "would have to round";

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    // Adding a library fails only if it was added before.
    let _ = env.add_library(cel::extensions::Strings::default());
    Arc::new(env)
});

static ROOT: LazyLock<Context<'static, 'static>> = LazyLock::new(|| {
    let mut root = Context::with_env(ENV.clone());
    // Adding a function fails only if its name is taken, which the tests would show.
    let _ = (root.add_function("minor", minor), root.add_function("fixed", fixed), root.add_function("json", json));
    root
});

pub(super) fn compile(source: &str) -> Result<Program, String> {
    let program = ENV.compile(source).map_err(|errors| {
        let cause = errors.errors.first().map_or("", |error| error.msg.as_str());
        format!("`{source}` is not a CEL expression ({cause}); write literal text in single quotes, like \"'text'\"")
    })?;
    let is_unknown =
        |name: &&str| name.starts_with(char::is_alphabetic) && !OURS.contains(name) && ENV.function(name).is_none();
    match program.references().functions().into_iter().find(is_unknown) {
        Some(name) => Err(format!("`{source}` calls `{name}`, which is not a function")),
        None => Ok(program),
    }
}

/// An error is the problem in words that hold no value, and whether it is about rounding.
pub(super) fn run<'a>(
    program: &Program,
    variables: impl Iterator<Item = (&'a str, Cel)>,
) -> Result<Cel, (String, bool)> {
    let mut context = ROOT.new_inner_scope();
    for (name, value) in variables {
        context.add_variable_from_value(name, value);
    }
    program.execute(&context).map_err(|error| match error {
        ExecutionError::FunctionError { function, message } if OURS.contains(&function.as_str()) => {
            (format!("failed: {function}() {message}"), message == ROUNDS)
        }
        ExecutionError::NoSuchKey(_) => ("reads a field that is absent".to_owned(), false),
        ExecutionError::UndeclaredReference(name) => (format!("reads `{name}`, which has no value here"), false),
        ExecutionError::NoSuchOverload(mismatch) => (format!("failed: {mismatch}"), false),
        other => {
            let kind: String = format!("{other:?}").chars().take_while(char::is_ascii_alphabetic).collect();
            (format!("failed: {kind}"), false)
        }
    })
}

/// `x` with exactly `places` decimal places.
fn scaled(function: &str, x: &Cel, places: i64) -> Result<Decimal, ExecutionError> {
    let fail = |message| ExecutionError::function_error(function, message);
    let number = to_json(x, false).ok().and_then(|value| crate::amount::decimal(&value.plain()));
    let mut number = number.ok_or_else(|| fail("needs a number or a decimal string"))?;
    let places =
        u32::try_from(places).ok().filter(|places| *places <= 18).ok_or_else(|| fail("takes 0 to 18 places"))?;
    if number.scale() > places {
        return Err(fail(ROUNDS));
    }
    number.rescale(places);
    if number.scale() == places { Ok(number) } else { Err(fail("was given too large a number")) }
}

fn minor(x: Cel, places: i64) -> Result<i64, ExecutionError> {
    let units = scaled("minor", &x, places)?.mantissa().to_i64();
    units.ok_or_else(|| ExecutionError::function_error("minor", "was given too large a number"))
}

fn fixed(x: Cel, places: i64) -> Result<Cel, ExecutionError> {
    Ok(scaled("fixed", &x, places)?.to_string().into())
}

fn json(text: Arc<String>) -> Result<Cel, ExecutionError> {
    let value = protocol::json::parse(&text)
        .map_err(|_| ExecutionError::function_error("json", "was given text that is not JSON"))?;
    Ok(to_cel(&value))
}
