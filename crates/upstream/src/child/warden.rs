//! The process that stands between the gateway and a local server.

use std::{
    io,
    os::unix::process::{CommandExt, parent_id},
    process::{Command, ExitCode},
    sync::{Arc, atomic::AtomicBool},
    time::{Duration, Instant},
};

use rustix::process::{Signal, kill_current_process_group};

use super::Plan;

pub(super) const WARDEN: &str = "--as-warden";
/// The first process inside the sandbox. When it ends, the kernel ends all the others.
pub(super) const INIT: &str = "--as-sandbox-init";
pub(super) const PASSED: &str = "VOUCHSAFE_PASS_";

/// Plays the warden if this process was started as one. Call it before any thread is started.
pub fn run_if_asked() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1).filter_map(|argument| argument.into_string().ok());
    let role = arguments.next().filter(|role| role == WARDEN || role == INIT)?;
    let text = arguments.next()?;
    let outcome = serde_json::from_str::<Plan>(&text).map_err(io::Error::other).and_then(|plan| {
        match (role.as_str(), &plan.sandbox) {
            (_, None) => watch(&plan, server(&plan)),
            #[cfg(target_os = "linux")]
            (INIT, Some(grants)) => super::sandbox::run(&plan, grants, server(&plan)).map_err(unenforceable),
            #[cfg(target_os = "linux")]
            (_, Some(grants)) => {
                super::sandbox::isolate(&plan, grants).map_err(unenforceable)?;
                let mut init = Command::new(super::own_program());
                init.args([INIT, &text]);
                watch(&plan, init)
            }
            #[cfg(not(target_os = "linux"))]
            _ => Err(unenforceable(io::Error::other("it needs Linux"))),
        }
    });
    if let Err(error) = outcome {
        eprintln!("{error}");
    }
    if role == WARDEN {
        let _ = kill_current_process_group(Signal::KILL);
    }
    Some(ExitCode::FAILURE)
}

fn unenforceable(error: io::Error) -> io::Error {
    io::Error::other(format!(
        "the sandbox can't be enforced here ({error}); to run this server without one, set `sandbox: off` on its upstream"
    ))
}

fn server(plan: &Plan) -> Command {
    let mut command = Command::new(plan.argv.first().map_or("", String::as_str));
    command.args(plan.argv.iter().skip(1)).current_dir(&plan.folder).env_clear();
    command.envs(std::env::vars().filter_map(|(name, value)| Some((name.strip_prefix(PASSED)?.to_owned(), value))));
    command
}

/// Returns when the child has ended, or shortly after the gateway has or has asked it to.
fn watch(plan: &Plan, mut command: Command) -> io::Result<()> {
    let asked = Arc::new(AtomicBool::new(false));
    // The warden must outlive the request to stop that its group gets, or nobody would end those who ignore it.
    signal_hook::flag::register(signal_hook::consts::SIGTERM, asked.clone())?;
    let mut child = command
        .arg0(plan.argv.first().filter(|_| plan.sandbox.is_none()).map_or("vouchsafe", String::as_str))
        .spawn()?;
    let mut leaving: Option<Instant> = None;
    while child.try_wait()?.is_none() && leaving.is_none_or(|since| since.elapsed() < Duration::from_millis(300)) {
        if parent_id() != plan.gateway || asked.load(std::sync::atomic::Ordering::Relaxed) {
            leaving.get_or_insert_with(Instant::now);
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}
