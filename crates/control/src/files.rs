//! Files in a sandbox.

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::json;
use stockade_api::files::*;
use stockade_api::{Code, Error, Page, Result, query};
use stockade_evidence::fingerprint;
use stockade_worker::files::{self as wire, ChangeKind, FileOperation, FilePath, Range};
use stockade_worker::{ByteStream, Content, FileRequest, json_lines};

use crate::{Caller, Control, validate};

const MAX_LIMIT: u32 = 10_000;
/// For a listing or a search, however long its paths are.
const MAX_REPLY_BYTES: usize = 8 << 20;
const MAX_EDIT_BYTES: usize = 1 << 20;

/// Who asks, and in which sandbox.
pub struct Files {
    control: Control,
    caller: Caller,
    sandbox: String,
    pub(crate) is_privileged: bool,
}

impl Control {
    pub fn files(&self, caller: Caller, sandbox: String) -> Files {
        Files { control: self.clone(), caller, sandbox, is_privileged: false }
    }
}

impl Files {
    /// The content ends with an error if it is not whole.
    pub async fn read(self, at: Read) -> Result<Content> {
        let range = match (at.line, at.lines) {
            (None, None) => Range::Bytes { skip: at.offset.unwrap_or(0), take: at.length },
            (Some(0), _) => return Err(Error::invalid("`line` is 0", "lines count from 1")),
            _ if at.offset.or(at.length).is_some() => {
                return Err(Error::invalid(
                    "a range is of bytes or of lines",
                    "give `offset` and `length`, or `line` and `lines`",
                ));
            }
            (line, take) => Range::Lines { skip: line.unwrap_or(1) - 1, take },
        };
        self.open("read_file", at.path, at.user, FileOperation::Read(range), None).await
    }

    /// All or nothing.
    pub async fn write(self, at: Write, content: ByteStream) -> Result<()> {
        let parse = |text: String| u32::from_str_radix(&text, 8).ok().filter(|mode| *mode <= 0o7777);
        let bad_mode = || Error::invalid("`mode` is not a file's mode", "write it in octal, such as 644 or 755");
        let mode = at.mode.map(|text| parse(text).ok_or_else(bad_mode)).transpose()?;
        self.change(
            "write_file",
            at.path,
            at.user,
            FileOperation::Write { mode, attributes: Default::default() },
            Some(content),
        )
        .await
    }

    pub async fn edit(self, at: AtPath, Edit { old, new, all }: Edit) -> Result<Edited> {
        if old.is_empty() {
            return Err(Error::invalid("`old` is empty", "give the text to replace, or write the whole file"));
        }
        if old.len() + new.len() > MAX_EDIT_BYTES {
            let message = format!("`old` and `new` are over the limit of {MAX_EDIT_BYTES} bytes");
            return Err(Error::new(Code::TooLarge, message, "write the whole file"));
        }
        let replaced = self.lines("edit_file", at.path, at.user, FileOperation::Edit { old, new, all }).await?;
        only(replaced).map(|replaced| Edited { replaced })
    }

    pub async fn stat(self, at: AtPath) -> Result<FileEntry> {
        only(self.lines("stat_file", at.path, at.user, FileOperation::Stat).await?).map(entry)
    }

    pub async fn list(self, at: List) -> Result<Page<FileEntry>> {
        let limit = limit(at.limit.unwrap_or(1000))?;
        validate::path("glob", at.glob.as_deref())?;
        if at.depth == Some(0) || (at.depth.is_some() && at.glob.is_some()) {
            return Err(Error::invalid(
                "`depth` is 0, or comes with `glob`",
                "give 1 or more; a glob sets its own depth",
            ));
        }
        let after = at.after.map(|after| checked("after", after)).transpose()?;
        let list = FileOperation::List { depth: at.depth.unwrap_or(1), glob: at.glob, after, limit: limit + 1 };
        let mut entries: Vec<wire::Entry> = self.lines("list_files", at.path, at.user, list).await?;
        let has_more = entries.len() > limit as usize;
        entries.truncate(limit as usize);
        let next = entries.last().filter(|_| has_more).map(|last| query::escape(last.path.as_bytes()));
        Ok(Page { items: entries.into_iter().map(entry).collect(), next })
    }

    pub async fn search(self, at: Search) -> Result<Matches> {
        let limit = limit(at.limit.unwrap_or(200))?;
        validate::path("pattern", Some(&at.pattern)).and(validate::path("glob", at.glob.as_deref()))?;
        let [literal, ignore_case, all] = [at.literal, at.ignore_case, at.all].map(|flag| flag == Some(true));
        let search = wire::Search { pattern: at.pattern, literal, ignore_case, glob: at.glob, all, limit: limit + 1 };
        let found: Vec<wire::Match> =
            self.lines("search_files", at.path, at.user, FileOperation::Search(search)).await?;
        let truncated = found.len() > limit as usize;
        let shown = |wire::Match { path, line, text }| {
            let (path, raw_path) = RawPath::shown(path.as_bytes());
            Match { path, raw_path, line, text }
        };
        Ok(Matches { items: found.into_iter().take(limit as usize).map(shown).collect(), truncated })
    }

    pub async fn make_folder(self, at: AtPath) -> Result<()> {
        self.change("make_folder", at.path, at.user, FileOperation::MakeFolder, None).await
    }

    pub async fn rename(self, at: Move) -> Result<()> {
        let rename = FileOperation::Move { to: checked("to", at.to)?, overwrite: at.overwrite == Some(true) };
        self.change("move_file", at.path, at.user, rename, None).await
    }

    pub async fn remove(self, at: Tree) -> Result<()> {
        let remove = FileOperation::Remove { recursive: at.recursive == Some(true) };
        self.change("remove_file", at.path, at.user, remove, None).await
    }

    /// Starts with `ready`, and ends when the path is removed.
    pub async fn watch(self, at: Tree) -> Result<BoxStream<'static, Result<FileChange>>> {
        let (path, raw_path) = RawPath::shown(&at.path.0);
        let ready = FileChange { kind: ChangeType::Ready, path, raw_path, from: None };
        let watch = FileOperation::Watch { recursive: at.recursive == Some(true), detailed: false };
        let content = self.open("watch_files", at.path, at.user, watch, None).await?;
        Ok(stream::iter([Ok(ready)]).chain(json_lines(content.bytes).map_ok(change)).boxed())
    }

    pub async fn pack(self, at: AtPath) -> Result<Content> {
        self.open("read_archive", at.path, at.user, FileOperation::Pack, None).await
    }

    pub async fn unpack(self, at: AtPath, archive: ByteStream) -> Result<()> {
        self.change("write_archive", at.path, at.user, FileOperation::Unpack, Some(archive)).await
    }

    pub(crate) async fn open(
        self,
        kind: &'static str,
        path: RawPath,
        user: Option<String>,
        operation: FileOperation,
        input: Option<ByteStream>,
    ) -> Result<Content> {
        validate::path("user", user.as_deref())?;
        let detail = String::from_utf8_lossy(&path.0).into_owned();
        let request = FileRequest { path: checked("path", path)?, user, is_privileged: self.is_privileged, operation };
        let read = match &request.operation {
            FileOperation::Read(Range::Bytes { skip: 0, take: None }) | FileOperation::Pack => Some("content"),
            FileOperation::Read(_) => Some("part"),
            _ => None,
        };
        let (mut underway, id) = self.control.open_operation(self.caller, self.sandbox, kind, detail).await?;
        match &request.operation {
            FileOperation::Move { to, .. } => underway.note(json!({ "to": text(to.clone()) })),
            FileOperation::Edit { old, new, .. } => {
                underway.note(json!({ "old": fingerprint(old.as_bytes()), "new": fingerprint(new.as_bytes()) }))
            }
            _ => {}
        }
        let opened =
            self.control.worker.file(&id, request, input.map(|bytes| underway.hashing("content", bytes))).await;
        let size = opened.as_ref().ok().and_then(|content| content.size);
        let bytes = opened.map(|content| match read {
            Some(key) => underway.hashing(key, content.bytes),
            None => content.bytes,
        });
        Ok(Content { size, bytes: underway.over(bytes).await? })
    }

    pub(crate) async fn change(
        self,
        kind: &'static str,
        path: RawPath,
        user: Option<String>,
        operation: FileOperation,
        input: Option<ByteStream>,
    ) -> Result<()> {
        Control::detached_from_client(async move {
            let mut reply = self.open(kind, path, user, operation, input).await?.bytes;
            while reply.try_next().await?.is_some() {}
            Ok(())
        })
        .await
    }

    pub(crate) async fn lines<T: DeserializeOwned + Send + 'static>(
        self,
        kind: &'static str,
        path: RawPath,
        user: Option<String>,
        operation: FileOperation,
    ) -> Result<Vec<T>> {
        let mut total = 0;
        let bounded = self.open(kind, path, user, operation, None).await?.bytes.map(move |chunk| {
            total += chunk.as_ref().map_or(0, |bytes| bytes.len());
            let message = format!("the reply would be over {} MiB", MAX_REPLY_BYTES >> 20);
            if total <= MAX_REPLY_BYTES { chunk } else { Err(Error::new(Code::TooLarge, message, "lower `limit`")) }
        });
        json_lines(bounded.boxed()).try_collect().await
    }
}

fn checked(field: &str, RawPath(bytes): RawPath) -> Result<FilePath> {
    validate::path(field, Some(&bytes)).map(|()| bytes.into())
}

fn limit(limit: u32) -> Result<u32> {
    let refusal = || Error::invalid(format!("`limit` is {limit}"), format!("give 1 to {MAX_LIMIT}"));
    if (1..=MAX_LIMIT).contains(&limit) { Ok(limit) } else { Err(refusal()) }
}

fn only<T>(mut lines: Vec<T>) -> Result<T> {
    lines.pop().ok_or_else(|| Error::internal("the sandbox's agent gave an empty reply"))
}

fn text(path: FilePath) -> String {
    String::from_utf8_lossy(path.as_bytes()).into()
}

fn entry(entry: wire::Entry) -> FileEntry {
    let (path, raw_path) = RawPath::shown(entry.path.as_bytes());
    FileEntry {
        path,
        raw_path,
        kind: match entry.mode & 0o170_000 {
            0o100_000 => FileType::File,
            0o040_000 => FileType::Folder,
            0o120_000 => FileType::Symlink,
            _ => FileType::Other,
        },
        size: entry.size,
        mode: format!("{:03o}", entry.mode & 0o7777),
        uid: entry.uid,
        gid: entry.gid,
        modified_at: Timestamp::from_millisecond(entry.modified_ms).unwrap_or_default(),
        target: entry.target.map(text),
    }
}

fn change(change: wire::Change) -> FileChange {
    let kind = match change.kind {
        ChangeKind::Create => ChangeType::Create,
        ChangeKind::Write => ChangeType::Write,
        ChangeKind::Remove => ChangeType::Remove,
        ChangeKind::Rename => ChangeType::Rename,
        ChangeKind::Attributes => ChangeType::Attributes,
        ChangeKind::Overflow => ChangeType::Overflow,
    };
    let (path, raw_path) = RawPath::shown(change.path.as_bytes());
    FileChange { kind, path, raw_path, from: change.from.map(text) }
}
