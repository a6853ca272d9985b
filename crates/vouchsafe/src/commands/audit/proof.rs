//! `audit export` and `audit verify`.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use anyhow::{Context as _, Result, anyhow, ensure};
use clap::Args;
use gateway::{Gateway, Person, audit::Format};
use protocol::json::{At, json};
use store::audit::{Checkpoint, Summary, Verifier};

use crate::{
    commands::Context,
    out::{self, say},
};

/// No event's line comes near this.
const MAX_LINE: u64 = 16 << 20;

#[derive(Args)]
pub struct Verify {
    /// An export to check [default: the store]
    file: Option<PathBuf>,
    /// The public key that must have signed it: a JWKS file, or a key's `x` [default: this store's keys]
    #[arg(long, requires = "file", allow_hyphen_values = true)]
    key: Vec<String>,
    /// A checkpoint or an export from earlier, all of whose events must still be there
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
}

pub async fn export(gateway: &Gateway, format: Format, only_checkpoint: bool) -> Result<()> {
    if only_checkpoint {
        gateway.catch_up().await?;
        out::json_line(&gateway.store.write(store::audit::checkpoint).await?);
        return Ok(());
    }
    let (output, bar) =
        (Arc::new(Mutex::new(BufWriter::with_capacity(1 << 16, io::stdout()))), out::progress("Exporting", Some(0)));
    let (shared, is_terminal) = (output.clone(), io::IsTerminal::is_terminal(&io::stdout()));
    let write = move |line: &str, total| {
        (!is_terminal).then(|| bar.update(|state| (state.set_len(total), state.set_pos(state.pos() + 1)).0));
        let line = if is_terminal { protocol::text::visible(line) } else { line.into() };
        out::unless_closed(writeln!(shared.lock().map_err(|_| io::ErrorKind::Other)?, "{line}"))?;
        if out::is_closed() { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    };
    gateway
        .export(&Person::operator(), format, write)
        .await
        .or_else(|error| if out::is_closed() { Ok(()) } else { Err(error) })?;
    Ok(output.lock().map_or(Ok(()), |mut output| out::unless_closed(output.flush()))?)
}

/// The lines that hold anything, whatever their line breaks.
fn lines(path: &Path) -> Result<impl Iterator<Item = Result<String>>> {
    let file = File::open(path).with_context(|| format!("{} can't be read", path.display()))?;
    let bar = out::progress("Reading", Some(file.metadata()?.len()));
    let mut reader = BufReader::with_capacity(1 << 16, bar.wrap_read(file));
    let next = move || {
        let mut line = String::new();
        let read =
            reader.by_ref().take(MAX_LINE).read_line(&mut line).context("The file is not UTF-8 text, as an export is");
        read.map(|read| (read > 0).then(|| line.trim_start_matches('\u{feff}').trim_end().to_owned())).transpose()
    };
    Ok(std::iter::from_fn(next).filter(|line| !line.as_ref().is_ok_and(String::is_empty)))
}

fn checkpoints(path: &Path) -> Result<Vec<Checkpoint>> {
    let found: Vec<_> = lines(path)?.map_while(|line| serde_json::from_str(&line.ok()?).ok()).collect();
    ensure!(
        !found.is_empty(),
        "{} holds no checkpoint. `vouchsafe audit export --checkpoint` prints one.",
        path.display()
    );
    Ok(found)
}

fn public_keys(given: &str) -> Result<Vec<String>> {
    if !Path::new(given).exists() {
        return Ok(vec![given.to_owned()]);
    }
    let text = config::yaml::read_text(Path::new(given), 1 << 20, "").map_err(config::Diagnostics::from)?;
    let keys: Vec<_> = protocol::json::parse(&text)
        .unwrap_or_default()
        .list("keys")
        .iter()
        .filter_map(|key| key.text("x"))
        .map(str::to_owned)
        .collect();
    Ok(if keys.is_empty() { vec![text.trim().to_owned()] } else { keys })
}

impl Verify {
    /// Also returns whether the signer was checked against a key that is known.
    async fn verify(&self, context: &Context) -> Result<(Summary, bool)> {
        let earlier = self.checkpoint.iter().map(|path| checkpoints(path)).collect::<Result<Vec<_>>>()?.concat();
        let Some(file) = &self.file else {
            let bar = out::progress("Verifying", Some(0));
            let progress = move |total| bar.update(|state| (state.set_len(total), state.set_pos(state.pos() + 1)).0);
            return context
                .open_for(gateway::Purpose::Records, async |gateway| {
                    Ok((gateway.verify_log(earlier, progress).await?, true))
                })
                .await;
        };
        let mut trusted = self.key.iter().map(|key| public_keys(key)).collect::<Result<Vec<_>>>()?.concat();
        let has_store =
            |config: &config::Config| config.file.database.is_some() || config.resolve(&config.file.data_dir).exists();
        if let Some(config) = trusted.is_empty().then(|| context.load().ok()).flatten().filter(has_store) {
            trusted = gateway::open_store(&config).await?.keys().public().map(|key| key.key.clone()).collect();
        }
        let (is_known, mut verifier) = (!trusted.is_empty(), Verifier::new(trusted));
        earlier.iter().try_for_each(|checkpoint| verifier.expect(checkpoint))?;
        lines(file)?.try_for_each(|line| verifier.line(&line?).map_err(|error| anyhow!(error)))?;
        Ok((verifier.finish()?, is_known))
    }

    pub async fn run(self, context: &Context) -> Result<bool> {
        let verified = self.verify(context).await;
        context.json.then(|| {
            verified.as_ref().err().map(|error| out::json(&json!({ "ok": false, "error": error.to_string() })))
        });
        let (Summary { events, checkpoints, keys }, is_known) = verified?;
        context.print(&json!({ "ok": true, "events": events, "checkpoints": checkpoints, "keys": keys, "signer_checked": is_known }), |_| {
            say!("The log is whole: {}, under {} signed by {}.", out::count(events, "event"), out::count(checkpoints, "checkpoint"), keys.join(", "));
            (!is_known).then(|| say!("Anyone can sign a log of their own. To check that this is the gateway's key, give --key."));
        });
        Ok(true)
    }
}
