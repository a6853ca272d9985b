//! A node-local file that takes the events of calls before their replies leave, and rides out a store outage.
//!
//! Each record is five little-endian lengths and then the parts of a row. The store notes how much of each file it
//! has taken in the same transaction as the events, so each arrives once.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;

use super::{Event, Row, append_rows};
use crate::{Error, Result, Store, Tx, driver::cells, id};

/// A file is closed at this size, so that it can be deleted once the store has it all.
const FILE_SIZE: u64 = 16 << 20;
/// How much one transaction takes, unless a single record is larger.
const CHUNK: usize = 256 << 10;

/// A file, locked for as long as a process is responsible for it.
struct Segment {
    path: PathBuf,
    file: File,
    length: AtomicU64,
    taken: AtomicU64,
    is_own: bool,
}

/// Events that are written together, and so succeed or fail together.
type Batch = Arc<std::sync::OnceLock<Result<()>>>;

#[derive(Default)]
struct Writer {
    waiting: Vec<u8>,
    batch: Batch,
    /// The last is the one being written.
    segments: Vec<Arc<Segment>>,
    is_open: bool,
}

pub struct Journal {
    folder: PathBuf,
    writer: Mutex<Writer>,
    backlog: AtomicU64,
    draining: tokio::sync::Mutex<()>,
}

impl Journal {
    pub fn new(folder: PathBuf) -> Result<Self> {
        fs::create_dir_all(&folder)?;
        Ok(Self {
            folder,
            writer: Mutex::default(),
            backlog: AtomicU64::new(0),
            draining: tokio::sync::Mutex::default(),
        })
    }

    /// Returns once the operating system has the event, so that it outlives this process.
    pub async fn record(&self, event: Event) -> Result<()> {
        let batch = self.enqueue(event);
        // Lets other calls that are ready add their events, so one system call serves them all.
        tokio::task::yield_now().await;
        batch.get().cloned().unwrap_or_else(|| {
            self.flush();
            batch.get().cloned().unwrap_or(Ok(()))
        })
    }

    /// For a call that was abandoned: nobody waits for the outcome.
    pub fn record_now(&self, event: Event) {
        self.enqueue(event);
        self.flush();
    }

    fn enqueue(&self, event: Event) -> Batch {
        let body = event.body.end();
        let texts = [
            id::bare(&event.id),
            event.user.as_deref().unwrap_or_default(),
            event.operation.as_deref().unwrap_or_default(),
            &body,
        ];
        let parts = texts.map(str::as_bytes).into_iter().chain([event.sealed.as_deref().unwrap_or_default()]);
        let mut writer = self.writer.lock();
        parts.clone().for_each(|part| writer.waiting.extend((part.len() as u32).to_le_bytes()));
        parts.for_each(|part| writer.waiting.extend_from_slice(part));
        writer.batch.clone()
    }

    fn flush(&self) {
        let mut writer = self.writer.lock();
        if !writer.waiting.is_empty() {
            let written = self.write(&mut writer);
            self.measure(&writer);
            writer.waiting.clear();
            writer.waiting.shrink_to(CHUNK);
            drop(std::mem::take(&mut writer.batch).set(written));
        }
    }

    fn write(&self, writer: &mut Writer) -> Result<()> {
        if !writer.is_open {
            // It gets its name only once it is locked, so no other process takes it for an orphan.
            let (path, fresh) =
                (self.folder.join(id::new("", id::now())), tempfile::NamedTempFile::new_in(&self.folder)?);
            fresh.as_file().lock()?;
            let file = fresh.persist(&path).map_err(|error| error.error)?;
            writer.segments.push(Arc::new(Segment {
                path,
                file,
                length: AtomicU64::new(0),
                taken: AtomicU64::new(0),
                is_own: true,
            }));
        }
        let segment = writer.segments.last().ok_or_else(|| Error::Failed("the journal has no file".to_owned()))?;
        let length = segment.length.load(Ordering::Acquire);
        writer.is_open = true;
        if let Err(error) = segment.file.write_all_at(&writer.waiting, length) {
            drop(segment.file.set_len(length));
            return Err(Error::Failed(format!("the audit journal can't be written: {error}")));
        }
        writer.is_open = length + (writer.waiting.len() as u64) < FILE_SIZE;
        segment.length.store(length + writer.waiting.len() as u64, Ordering::Release);
        Ok(())
    }

    /// Bytes that the store doesn't have yet.
    pub fn backlog(&self) -> u64 {
        self.backlog.load(Ordering::Relaxed)
    }

    fn measure(&self, writer: &Writer) {
        let waiting =
            |one: &Arc<Segment>| one.length.load(Ordering::Acquire).saturating_sub(one.taken.load(Ordering::Acquire));
        self.backlog.store(writer.segments.iter().map(waiting).sum(), Ordering::Relaxed);
    }

    /// Moves what has been written so far into the store. With `closing`, the file being written goes too.
    pub async fn drain(&self, store: &Store, closing: bool) -> Result<()> {
        let _alone = self.draining.lock().await;
        let (segments, is_open) = {
            let mut writer = self.writer.lock();
            writer.is_open &= !closing;
            (writer.segments.clone(), writer.is_open)
        };
        for (index, segment) in segments.iter().enumerate() {
            let is_closed = !is_open || index + 1 < segments.len();
            drain(store, segment.clone(), is_closed).await?;
            let mut writer = self.writer.lock();
            writer.segments.retain(|other| !is_closed || !Arc::ptr_eq(other, segment));
            self.measure(&writer);
        }
        Ok(())
    }

    /// Moves in what other processes have written: all of a dead one's file, and a live one's so far.
    pub async fn drain_others(&self, store: &Store) -> Result<()> {
        let mut paths: Vec<_> = fs::read_dir(&self.folder)?
            .filter_map(|entry| Some(entry.ok()?.path()))
            .filter(|path| !name(path).starts_with('.'))
            .collect();
        paths.retain(|path| self.writer.lock().segments.iter().all(|own| own.path != *path));
        paths.sort();
        for path in paths {
            let Ok(file) = File::open(&path) else { continue };
            let is_orphan = file.try_lock().is_ok();
            let length = AtomicU64::new(file.metadata()?.len());
            drain(store, Arc::new(Segment { path, file, length, taken: AtomicU64::new(0), is_own: false }), is_orphan)
                .await?;
        }
        Ok(())
    }
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

async fn drain(store: &Store, segment: Arc<Segment>, is_closed: bool) -> Result<()> {
    let end = segment.length.load(Ordering::Acquire);
    while segment.taken.load(Ordering::Acquire) < end {
        let shared = segment.clone();
        segment.taken.store(store.write(move |tx| take(tx, &shared, end)).await?, Ordering::Release);
    }
    if is_closed && fs::remove_file(&segment.path).is_ok() {
        // The file must be gone for good before the store forgets how much of it was taken.
        File::open(segment.path.parent().unwrap_or(Path::new(".")))?.sync_all()?;
        let name = name(&segment.path);
        store
            .write(move |tx| {
                tx.lock([&name]).and_then(|_| tx.execute("DELETE FROM journals WHERE name = ?1", cells![&name]))
            })
            .await?;
    }
    Ok(())
}

/// Takes the next chunk, and returns how far the file has been dealt with.
fn take(tx: &mut Tx<'_>, segment: &Segment, end: u64) -> Result<u64> {
    let name = name(&segment.path);
    tx.lock([&name])?;
    let from =
        tx.first("SELECT taken FROM journals WHERE name = ?1", cells![&name], |row| Ok(row.int(0).unsigned_abs()))?;
    // Another process may have finished and removed a file that is not ours.
    if !segment.is_own && !segment.path.exists() {
        return Ok(end);
    }
    let from = from.unwrap_or(0);
    let mut size = CHUNK as u64;
    loop {
        // Always the same size, or the allocator would keep a block for each size that it has been asked for.
        let mut chunk = Vec::with_capacity(size as usize);
        chunk.resize(size.min(end.saturating_sub(from)) as usize, 0);
        segment.file.read_exact_at(&mut chunk, from)?;
        let (mut rest, mut rows) = (chunk.as_slice(), Vec::with_capacity(512));
        while let Some((row, after)) = split_record(rest) {
            rows.push(row);
            rest = after;
        }
        if !rows.is_empty() {
            let taken = from + (chunk.len() - rest.len()) as u64;
            tx.execute(
                "INSERT INTO journals VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET taken = ?2",
                cells![&name, taken as i64],
            )?;
            return append_rows(tx, &rows).map(|()| taken);
        }
        // What is left is a record that a crash cut short. Its call was never answered.
        if from + size >= end {
            return Ok(end);
        }
        size *= 4;
    }
}

fn split_record(bytes: &[u8]) -> Option<(Row<'_>, &[u8])> {
    let (lengths, mut rest) = bytes.split_first_chunk::<20>()?;
    let mut parts =
        lengths.as_chunks::<4>().0.iter().map(|length| rest.split_off(..u32::from_le_bytes(*length) as usize));
    let mut text = || str::from_utf8(parts.next()??).ok();
    let (id, user, operation, body) = (text()?, text()?, text()?, text()?);
    let sealed = Some(parts.next()??).filter(|sealed| !sealed.is_empty());
    let row = Row {
        id,
        user: Some(user).filter(|user| !user.is_empty()),
        operation: Some(operation).filter(|id| !id.is_empty()),
        body,
        sealed,
    };
    (!body.is_empty()).then_some((row, rest))
}
