//! `store`: backups and keys.

use std::{
    fs::File,
    io::{BufReader, BufWriter, Write},
    path::PathBuf,
};

use anyhow::{Context as _, Result, ensure};
use clap::Subcommand;
use gateway::Person;
use protocol::json::json;
use store::{
    audit::{Event, Kind},
    backup,
    keys::Keys,
};

use super::Context;
use crate::out::{self, say};

#[derive(Subcommand)]
pub enum Store {
    /// Write all that the store holds to a new file. It is safe while servers run
    #[command(after_help = "Example:\n  vouchsafe store backup today.jsonl")]
    Backup {
        /// The file to write
        file: PathBuf,
    },
    /// Replace all that the store holds with a backup. Writes then wait for `reconciled`
    #[command(after_help = "Example:\n  vouchsafe store restore today.jsonl")]
    Restore {
        /// The backup
        file: PathBuf,
    },
    /// Let writes run again, once you have checked what was sent since the backup
    #[command(after_help = "Example:\n  vouchsafe store reconciled")]
    Reconciled,
    /// Move to a new key. All that the old ones sealed stays readable
    #[command(after_help = "Example:\n  vouchsafe store rotate-key --retire")]
    RotateKey {
        /// Also stop taking the tokens, sessions and forms that the old keys signed
        #[arg(long)]
        retire: bool,
    },
}

async fn back_up(gateway: &gateway::Gateway, file: PathBuf) -> Result<u64> {
    ensure!(!file.exists(), "{} already exists. Name a new file.", file.display());
    let _spinner = out::progress("Writing the backup", None);
    let folder = std::path::absolute(&file)?.parent().map(PathBuf::from).unwrap_or_default();
    ensure!(folder.is_dir(), "There is no folder {}. Make it first.", folder.display());
    let fresh = tempfile::NamedTempFile::new_in(&folder)
        .with_context(|| format!("A file can't be made in {}", folder.display()))?;
    gateway.catch_up().await?;
    let mut writer = BufWriter::new(fresh.as_file().try_clone()?);
    let rows = gateway
        .store
        .session(move |session| {
            session.snapshot(|tx| backup::write(tx, &mut writer)).and_then(|rows| Ok(writer.flush().map(|()| rows)?))
        })
        .await?;
    fresh.as_file().sync_all()?;
    fresh.persist_noclobber(&file)?;
    Ok(rows)
}

/// What a restore replaces is saved first, so that a wrong one loses nothing.
async fn restore(context: &Context, gateway: &gateway::Gateway, file: PathBuf) -> Result<()> {
    ensure!(!gateway.has_server(), "A server is running on this store. Stop every node before a restore.");
    let mut reader = BufReader::new(File::open(&file).with_context(|| format!("{} can't be read", file.display()))?);
    gateway.catch_up().await?;
    let config = gateway.snapshot().config.clone();
    let saved =
        gateway.store.read(backup::has_records).await?.then(|| {
            config.resolve(&config.file.data_dir).join(format!("before-restore-{}.jsonl", store::id::now().0))
        });
    if let Some(saved) = &saved {
        back_up(gateway, saved.clone()).await?;
    }
    let stuck = gateway
        .store
        .session(move |session| session.write(|tx| backup::restore(tx, &mut reader, &Person::operator().name())))
        .await?;
    context.print(&json!({ "stuck": stuck, "replaced": saved }), |_| {
        saved.iter().for_each(|saved| say!("What the store held is saved in {}.", saved.display()));
        say!("Restored; {} became stuck. Writes wait until you have checked what was sent since the backup, and run `vouchsafe store reconciled`.", out::count(stuck, "open operation"));
    });
    Ok(())
}

impl Store {
    pub async fn run(self, context: &Context) -> Result<()> {
        let by = Person::operator().name();
        let acting = context.with_gateway(async |gateway| {
            match self {
                Self::Backup { file } => {
                    let rows = back_up(gateway, file.clone()).await?;
                    context.print(&json!({ "file": file, "rows": rows }), |_| {
                        say!(
                            "Wrote {} to {}. It can be restored only with the key, so keep a copy of that apart.",
                            out::count(rows, "row"),
                            file.display()
                        )
                    });
                }
                Self::Restore { file } => restore(context, gateway, file).await?,
                Self::Reconciled => {
                    let taken = gateway.store.write(move |tx| backup::reconciled(tx, &by)).await?;
                    context.print(&json!({ "backup": taken }), |_| {
                        say!(
                            "{}",
                            if taken.is_some() { "Writes may run again." } else { "Writes were not being held back." }
                        )
                    });
                }
                Self::RotateKey { retire } => {
                    let note = move |key| {
                        Event::note(
                            Kind::Store,
                            store::id::now(),
                            &by,
                            &format!("rotated to key {key}{}", if retire { ", retiring the others" } else { "" }),
                        )
                    };
                    let key = gateway
                        .store
                        .write(move |tx| Keys::rotate(tx, retire).inspect(|key| tx.record(note(*key))))
                        .await?;
                    context.print(&json!({ "key": key }), |_| say!("Key {key} is now in use."));
                }
            }
            Ok(())
        });
        acting.await
    }
}
