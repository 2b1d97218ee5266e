//! The steps of a build. Each gives an image, which is remembered under a digest of all that went into it.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::json;
use stockade_api::{Code, Error, Name, Result, WorkspaceId};
use stockade_image::inside::{Owners, Place, Task, fingerprint, one_file};
use stockade_image::{Digest, Hashing, Settings};
use stockade_runtime::{Overlay, Top, Visited};

use super::layers::Stack;
use super::{Images, failed, read};
use crate::Image;
use crate::pipes::piped;

/// A cache that has grown to more layers is made into one.
const CACHE_LAYERS: usize = 8;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    /// No project sees another's results.
    pub project: Name,
    /// Without one, it starts from nothing.
    pub base: Option<Digest>,
    /// Of all else that its result depends on.
    pub key: Digest,
    /// No earlier result will do.
    pub is_fresh: bool,
}

/// A step that runs no program.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Making {
    pub taken: Taken,
    pub place: Place,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Taken {
    Nothing,
    FromContext {
        context: WorkspaceId,
        sources: Vec<String>,
        unpacks: bool,
    },
    FromImage {
        image: Option<Digest>,
        sources: Vec<String>,
    },
    /// Its content comes as a stream.
    File {
        name: String,
        mode: u32,
        checksum: Option<Digest>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Made {
    pub image: Image,
    pub was_cached: bool,
}

/// A folder that a `RUN` finds as the last one left it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CacheMount {
    pub project: Name,
    /// Without one it starts empty, and is not kept.
    pub id: Option<String>,
    pub target: String,
    pub top: (u16, u16, u32),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Cache {
    pub mount: CacheMount,
    /// Lowest first.
    pub layers: Vec<Digest>,
}

impl CacheMount {
    fn step(&self) -> Option<Step> {
        let key = Digest::of(json!(["cache", self.id.as_ref()?, self.top]).to_string());
        Some(Step { project: self.project.clone(), base: None, key, is_fresh: false })
    }
}

impl Images {
    /// Here and below, an image that is given stays until it is settled.
    pub fn recall(&self, step: &Step) -> Option<Image> {
        let path = self.step_file(step);
        let stack = self.stack_of(Some(&read(&path).ok().filter(|_| !step.is_fresh)?)).ok()?;
        let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
        self.store(stack, Settings::default(), None).ok()
    }

    /// `context` is the folder of the upload that it names, and `content` that of its file.
    pub fn make(&self, step: &Step, making: Making, context: Option<PathBuf>, content: impl Read) -> Result<Made> {
        let (Making { taken, place }, owners) = (making, self.owners);
        let mut selection = match taken {
            Taken::Nothing => self.selection_of(None)?,
            Taken::FromContext { sources, unpacks, .. } => {
                let folder = File::open(context.unwrap_or_default()).map_err(Error::internal)?;
                self.select(Visited::Folder(folder.into()), &Task::Select { owners: Owners::Flat, sources, unpacks })?
            }
            Taken::FromImage { image, sources } => {
                let (stack, draft) = (self.stack_of(image.as_ref())?, self.draft()?);
                self.select(self.view(&stack.keys, &draft), &Task::Select { owners, sources, unpacks: false })?
            }
            Taken::File { name, mode, checksum } => {
                let mut content = Hashing::new(content);
                let file = self.keep(&mut content, |error| error.downcast().unwrap_or_else(Error::internal))?;
                let found = content.finish();
                if let Some(wanted) = checksum.filter(|wanted| *wanted != found) {
                    let message = format!("the download has the checksum {found}, not {wanted}");
                    return Err(Error::new(Code::BuildFailed, message, "check the URL and `--checksum`"));
                }
                self.selection_of(Some((&name, mode, file)))?
            }
        };
        let key = Digest::of(json!([fingerprint(&selection).map_err(failed)?, place]).to_string());
        let by_content = Step { key, ..step.clone() };
        if let Some(image) = self.recall(&by_content) {
            return self.remember(step, image).map(|image| Made { image, was_cached: true });
        }
        let mut stack = self.stack_of(step.base.as_ref())?;
        selection.rewind().map_err(failed)?;
        self.push_new(&mut stack, Some(&place), |pipe| self.feed(selection, Some(pipe)))?;
        let image = self.remember(&by_content, self.store(stack, Settings::default(), None)?)?;
        self.remember(step, image).map(|image| Made { image, was_cached: false })
    }

    /// The same files under other settings. With `caches` it is for a `RUN`, whose sandbox is then harvested.
    pub fn derive(&self, base: Option<&Digest>, settings: Settings, caches: Option<Vec<CacheMount>>) -> Result<Image> {
        settings.check()?;
        let mut held = Vec::new();
        let mut fill = |mount: CacheMount| {
            let image = mount.step().and_then(|step| self.recall(&step));
            let stack = self.stack_of(image.as_ref().map(|image| &image.id)).unwrap_or_default();
            image.inspect(|image| self.settle(&image.id));
            held.push(stack.clone());
            Cache { mount, layers: stack.keys }
        };
        let caches = caches.map(|all| all.into_iter().map(&mut fill).collect());
        self.fit_or_settle(self.store(self.stack_of(base)?, settings, caches)?)
    }

    /// `written` has the writable layers of a sandbox of the image `ran`: its root's, then each cache's. With no
    /// `steps`, only the caches are kept.
    pub fn harvest(
        &self,
        ran: &Digest,
        steps: &[Step],
        left_out: &[String],
        written: Vec<OwnedFd>,
    ) -> Result<Option<Image>> {
        let (record, mut written) = (self.record(ran)?, written.into_iter());
        let root = written.next();
        for (cache, written) in record.caches.into_iter().flatten().zip(written) {
            if let Some(step) = cache.mount.step()
                && let Err(error) = self.update_cache(&step, &cache.layers, written)
            {
                tracing::warn!(%error, "a build's cache mount starts anew");
                let _ = fs::remove_file(self.step_file(&step));
            }
        }
        let Some((first, root)) = steps.first().zip(root) else { return Ok(None) };
        let mut left_out: Vec<PathBuf> = left_out.iter().map(PathBuf::from).collect();
        if !left_out.is_empty() {
            let (draft, (unused, _)) = (self.draft()?, io::pipe().map_err(Error::internal)?);
            left_out = self.visit(self.view(&record.layers, &draft), &Task::Resolve(left_out), unused.into())?;
        }
        left_out.extend(self.generated());
        let stack = self.with_written(self.stack_of(first.base.as_ref())?, root, left_out)?;
        let image = self.store(stack, Settings::default(), None)?;
        steps.iter().try_fold(image, |image, step| self.remember(step, image)).map(Some)
    }

    pub(super) fn overlay(&self, index: usize, Cache { mount, layers }: &Cache) -> Overlay {
        let (uid, gid, mode) = mount.top;
        Overlay {
            name: format!("cache{index}"),
            at: Some(mount.target.clone().into()),
            layers: layers.iter().rev().map(|key| self.layer_dir(key).join("files")).collect(),
            top: Some(Top { uid, gid, mode }),
            ..Overlay::default()
        }
    }

    fn update_cache(&self, step: &Step, layers: &[Digest], written: OwnedFd) -> Result<()> {
        let mut stack = self.with_written(self.stack(layers)?, written, Vec::new())?;
        if stack.keys.len() > CACHE_LAYERS {
            let (all, draft) = (std::mem::take(&mut stack), self.draft()?);
            let task = Task::Select { owners: self.owners, sources: vec!["/".into()], unpacks: false };
            let place = Place { destination: "/".into(), owner: None, mode: None };
            self.push_new(&mut stack, Some(&place), |pipe| {
                self.read_from(self.view(&all.keys, &draft), &task, |selection| self.feed(selection, Some(pipe)))
            })?;
        }
        let image = self.remember(step, self.store(stack, Settings::default(), None)?)?;
        self.settle(&image.id);
        Ok(())
    }

    fn with_written(&self, mut stack: Stack, written: OwnedFd, left_out: Vec<PathBuf>) -> Result<Stack> {
        let task = Task::Harvest { owners: self.owners, left_out };
        let feed = |pipe| self.read_from(Visited::Folder(written), &task, |archive| self.feed(archive, Some(pipe)));
        self.push_new(&mut stack, None, feed).map(|()| stack)
    }

    fn select(&self, root: Visited, task: &Task) -> Result<File> {
        self.read_from(root, task, |selection| self.keep(selection, failed))
    }

    /// Has `read` take what the task writes.
    fn read_from<T>(&self, root: Visited, task: &Task, read: impl FnOnce(io::PipeReader) -> Result<T>) -> Result<T> {
        let (written, read) = piped(|pipe| self.visit::<()>(root, task, pipe.into()), read)?;
        read.and_then(|read| written.map(|()| read))
    }

    fn selection_of(&self, file: Option<(&str, u32, File)>) -> Result<File> {
        let mut spool = self.spool()?;
        one_file(file, &mut spool).and_then(|()| spool.rewind()).map(|()| spool).map_err(failed)
    }

    fn stack_of(&self, id: Option<&Digest>) -> Result<Stack> {
        let Some((id, _hold)) = id.map(|id| (id, self.hold(id))) else { return Ok(Stack::default()) };
        self.stack(&self.record(id)?.layers)
    }

    /// It is not flushed: a file that is lost or cut short costs only its step.
    fn remember(&self, step: &Step, image: Image) -> Result<Image> {
        let write = |path: &Path| {
            let mut draft = tempfile::NamedTempFile::new_in(self.dir.join("drafts"))?;
            draft.write_all(&serde_json::to_vec(&image.id)?)?;
            fs::create_dir_all(path.parent().unwrap_or(path))?;
            draft.persist(path).map(drop).map_err(io::Error::from)
        };
        write(&self.step_file(step)).inspect_err(|_| self.settle(&image.id)).map(|()| image).map_err(failed)
    }

    fn step_file(&self, step: &Step) -> PathBuf {
        let key = Digest::of(json!([step.base, step.key]).to_string());
        self.dir.join("steps").join(step.project.as_str()).join(key.digits())
    }
}
