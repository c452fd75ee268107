//! A local folder that keeps a bucket's promises: every write is synced, and updates can be conditional.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

use async_trait::async_trait;
use futures::stream::BoxStream;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

/// An upload that has not grown for this long belonged to a process that died.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub(super) struct Folder {
    root: PathBuf,
    files: LocalFileSystem,
}

impl Folder {
    pub(super) fn open(root: &std::path::Path) -> io::Result<Self> {
        if root.is_file() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        fs::create_dir_all(root)?;
        let root = root.canonicalize()?;
        root.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())?;
        let files = LocalFileSystem::new_with_prefix(&root)?.with_fsync(true);
        for folder in ["blobs", "databases", "log"] {
            // Missing or unreadable folders only mean that some space is not won back.
            remove_abandoned_uploads(&root.join(folder)).ok();
        }
        Ok(Self { root, files })
    }

    /// Keeps other conditional updates out, those of other processes too, until the file is dropped.
    async fn lock(&self) -> io::Result<File> {
        let folder = File::open(&self.root)?;
        tokio::task::spawn_blocking(move || folder.lock().map(|()| folder)).await?
    }
}

/// Uploads are staged as `name#number`, which no listing shows, so garbage collection cannot find them.
fn remove_abandoned_uploads(folder: &std::path::Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        let is_staged = name.to_string_lossy().rsplit_once('#').is_some_and(|(_, end)| end.parse::<u32>().is_ok());
        if entry.file_type()?.is_dir() {
            remove_abandoned_uploads(&entry.path())?;
        } else if is_staged && entry.metadata()?.modified()?.elapsed().is_ok_and(|age| age > ABANDONED_AFTER) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

impl fmt::Display for Folder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.root.display().fmt(formatter)
    }
}

#[async_trait]
impl ObjectStore for Folder {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        // Files have nowhere to keep attributes, so only the mode is passed on.
        let PutMode::Update(expected) = options.mode else {
            return self.files.put_opts(path, payload, options.mode.into()).await;
        };
        let _lock = self.lock().await.map_err(|error| Error::Generic { store: "folder", source: error.into() })?;
        match self.files.head(path).await {
            Ok(current) if current.e_tag == expected.e_tag => self.files.put(path, payload).await,
            Ok(_) | Err(Error::NotFound { .. }) => {
                Err(Error::Precondition { path: path.to_string(), source: "the object has changed".into() })
            }
            Err(error) => Err(error),
        }
    }

    async fn put_multipart_opts(&self, path: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.files.put_multipart(path).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.files.get_opts(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.files.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.files.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.files.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.files.copy_opts(from, to, options).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_an_update_from_the_current_version_lands() {
        let root = tempfile::tempdir().unwrap();
        let (folder, path) = (Folder::open(root.path()).unwrap(), Path::from("a/b"));
        let first = PutMode::Update(folder.put(&path, "1".into()).await.unwrap().into());
        folder.put_opts(&path, "22".into(), first.clone().into()).await.unwrap();
        let stale = folder.put_opts(&path, "333".into(), first.into()).await;
        assert!(matches!(stale, Err(Error::Precondition { .. })), "{stale:?}");
        assert_eq!(folder.get(&path).await.unwrap().bytes().await.unwrap(), "22");
    }
}
