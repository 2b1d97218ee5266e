//! The tools for files.

use futures_util::stream;
use rmcp::model::ContentBlock;
use serde::Deserialize;
use stockade_api::files::{self, AtPath, FileType, RawPath};
use stockade_api::{Code, Error, Result};
use stockade_client::{RemoteFiles, Reply};

use crate::{Answer, Session};

pub const MAX_TEXT_BYTES: usize = 48 * 1024;
const MAX_PICTURE_BYTES: usize = 3 << 20;
const DEFAULT_LINES: u64 = 2000;
const MAX_ENTRIES: u32 = 200;
const PICTURES: [(&[u8], &str); 2] = [(b"\x89PNG\r\n", "image/png"), (b"\xff\xd8\xff", "image/jpeg")];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Read {
    path: String,
    line: Option<u64>,
    lines: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Write {
    path: String,
    content: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    path: String,
    old: String,
    new: String,
    all: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Search {
    pattern: Option<String>,
    glob: Option<String>,
    path: Option<String>,
}

async fn of(session: &Session, path: String) -> Result<(RemoteFiles, RawPath)> {
    Ok((session.client.files(&session.sandbox().await?), RawPath(path.into_bytes())))
}

/// Up to `most` bytes, and whether there are more.
pub async fn start_of(mut reply: Reply, most: usize) -> Result<(Vec<u8>, bool)> {
    let mut bytes = Vec::new();
    while bytes.len() <= most
        && let Some(chunk) = reply.chunk().await?
    {
        bytes.extend(chunk);
    }
    let has_more = bytes.len() > most;
    bytes.truncate(most);
    Ok((bytes, has_more))
}

pub async fn read(session: &Session, Read { path, line, lines }: Read) -> Result<Answer> {
    let ((files, path), first, count) = (of(session, path).await?, line.unwrap_or(1), lines.unwrap_or(DEFAULT_LINES));
    let wanted = files::Read {
        path: path.clone(),
        line: Some(first),
        lines: Some(count.saturating_add(1)),
        ..Default::default()
    };
    let (bytes, is_cut) = match files.read(&wanted).await {
        Err(error) if error.code == Code::NotAFile => return list(&files, path, None).await,
        reply => start_of(reply?, MAX_TEXT_BYTES).await?,
    };
    if let Some((_, media)) = PICTURES.iter().find(|(mark, _)| bytes.starts_with(mark)) {
        return match start_of(files.read(&files::Read { path, ..Default::default() }).await?, MAX_PICTURE_BYTES).await?
        {
            (_, true) => Err(Error::new(Code::TooLarge, "the image is over 3 MiB", "scale it down first")),
            (bytes, false) => {
                let content = vec![ContentBlock::image(base64_simd::STANDARD.encode_to_string(bytes), *media)];
                Ok(Answer { content, has_failed: false })
            }
        };
    } else if bytes.contains(&0) {
        return Err(Error::new(Code::NotAFile, "the file is not text", "look at it with a command"));
    }
    let text = String::from_utf8_lossy(&bytes);
    let mut shown: Vec<&str> = text.split_inclusive('\n').collect();
    if is_cut && shown.len() == 1 && !text.ends_with('\n') {
        return Ok(format!("{text}\n[line {first} is cut; read the rest with a command]").into());
    }
    let has_more = is_cut || shown.len() as u64 > count;
    shown.truncate((shown.len() - usize::from(is_cut && shown.len() > 1)).min(count as usize));
    let more = has_more.then(|| format!("\n[more from line {}]", first.saturating_add(shown.len() as u64)));
    Ok((shown.concat() + &more.unwrap_or_default()).into())
}

fn lines(lines: impl Iterator<Item = String>, has_more: bool) -> Answer {
    let all: Vec<String> = lines.chain(has_more.then(|| "[there are more]".into())).collect();
    if all.is_empty() { "[none]".into() } else { all.join("\n").into() }
}

async fn list(files: &RemoteFiles, path: RawPath, glob: Option<String>) -> Result<Answer> {
    let page = files.list_page(&files::List { path, glob, limit: Some(MAX_ENTRIES), ..Default::default() }).await?;
    let name = |entry: files::FileEntry| entry.path + if entry.kind == FileType::Folder { "/" } else { "" };
    Ok(lines(page.items.into_iter().map(name), page.next.is_some()))
}

pub async fn write(session: &Session, Write { path, content }: Write) -> Result<Answer> {
    let ((files, path), length) = (of(session, path).await?, content.len());
    files.write(&files::Write { path, ..Default::default() }, stream::iter([Ok(bytes::Bytes::from(content))])).await?;
    Ok(format!("wrote {length} bytes").into())
}

pub async fn edit(session: &Session, Edit { path, old, new, all }: Edit) -> Result<Answer> {
    let (files, path) = of(session, path).await?;
    let edited = files.edit(&AtPath { path, user: None }, &files::Edit { old, new, all: all == Some(true) }).await?;
    Ok(format!("replaced {}", edited.replaced).into())
}

pub async fn search(session: &Session, Search { pattern, glob, path }: Search) -> Result<Answer> {
    let (files, path) = of(session, path.unwrap_or_else(|| ".".into())).await?;
    let Some(pattern) = pattern.filter(|pattern| !pattern.is_empty()) else { return list(&files, path, glob).await };
    let found = files.search(&files::Search { path, pattern, glob, limit: Some(100), ..Default::default() }).await?;
    Ok(lines(found.items.iter().map(|it| format!("{}:{}:{}", it.path, it.line, it.text)), found.truncated))
}
