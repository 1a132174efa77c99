//! Building and pushing an Image. A build runs the repository's code, and is trusted as towline itself is.

mod build_dir;
mod buildah;
mod context;

use std::{sync::Arc, time::Duration};

use tokio::sync::Semaphore;

use crate::{
    document::{FileMapping, Image, SourceUri, Spec},
    kinds::RenderResult,
    model::{GitRef, RepoUrl},
    registry,
    render::RenderEnv,
    source::Snapshot,
    sys::task::off_thread,
};
use build_dir::BuildDir;
use buildah::Buildah;
use context::{Context, Files};

const DEADLINE: Duration = Duration::from_secs(60 * 60);
/// Builds at once, over all RepoConfigs.
static BUILDERS: Semaphore = Semaphore::const_new(2);

/// One Image at one commit.
pub(crate) struct Build<'a> {
    pub spec: &'a Image,
    commit: &'a Snapshot,
    env: &'a RenderEnv,
}

impl<'a> Build<'a> {
    /// `None` for any other kind.
    pub fn of(render_result: &'a RenderResult) -> Option<Self> {
        let Spec::Image(spec) = &render_result.document.spec else { return None };
        Some(Self { spec, commit: render_result.inputs().commit()?, env: &render_result.env })
    }

    pub fn revision(&self) -> &str {
        self.commit.revision()
    }

    /// `<image>:<commit>`.
    pub fn reference(&self) -> String {
        format!("{}:{}", self.spec.image, self.revision())
    }

    /// `None` if the registry lacks it.
    pub async fn digest(&self) -> Result<Option<String>, String> {
        let config_file = self.env.config.spec.registry_config_file.as_deref();
        match registry::digest(config_file, &self.reference()).await {
            // Only a push can tell whether it may be created.
            Err(registry::Error::Hidden(_)) => Ok(None),
            found => found.map_err(|error| error.to_string()),
        }
    }

    /// Dropping the future ends the build and removes its files.
    pub async fn run(&self) -> Result<(), String> {
        let _permit = BUILDERS.acquire().await;
        let deadline = self.spec.timeout().unwrap_or(DEADLINE);
        let late = |_| Err(format!("it took over the limit of {} s a build", deadline.as_secs()));
        tokio::time::timeout(deadline, self.build_and_push()).await.unwrap_or_else(late)
    }

    async fn build_and_push(&self) -> Result<(), String> {
        let place = self.env.cache.with_file_name("builds");
        let build_dir = Arc::new(off_thread(move || BuildDir::new(&place)).await?);
        let buildah = Buildah::new(&build_dir, self.env.config.spec.registry_config_file.as_deref())?;
        if self.spec.source.is_empty() {
            add(&build_dir, Files::Commit(self.commit.clone()), &[]).await?;
        }
        for (index, source) in self.spec.source.iter().enumerate() {
            let added =
                async { add(&build_dir, self.files(&source.uri, &buildah, index).await?, &source.mappings).await };
            added.await.map_err(|why| format!("spec.source[{index}]: {why}"))?;
        }
        let dockerfile = Context::at(build_dir.context()).dockerfile(self.spec.dockerfile())?;
        buildah.build(&dockerfile, &arguments(self.revision(), jiff::Timestamp::now())).await?;
        // The commit's tag says that all is done, so it goes last.
        // A second push could compress the layers anew, and give the two tags different digests.
        let pushed = format!("{}@{}", self.spec.image, buildah.push(&format!("{}:latest", self.spec.image)).await?);
        let config_file = self.env.config.spec.registry_config_file.as_deref();
        let tagged = registry::tag(config_file, &pushed, self.revision()).await.map_err(|error| error.to_string())?;
        tagged.map(drop).ok_or_else(|| format!("{pushed} was pushed, but the registry lacks it"))
    }

    async fn files(&self, uri: &SourceUri, buildah: &Buildah<'_>, index: usize) -> Result<Files, String> {
        match uri {
            SourceUri::Git(url) if self.is_own(url) => Ok(Files::Commit(self.commit.clone())),
            SourceUri::Git(url) => {
                self.env.repositories.fetch(url).await.map(Files::Commit).map_err(|error| error.to_string())
            }
            SourceUri::Docker { name, version } => {
                let version = if version.is_empty() { &format!(":{}", self.revision()) } else { version };
                buildah.unpack(&format!("{name}{version}"), index).await.map(Files::Unpacked)
            }
        }
    }

    fn is_own(&self, url: &RepoUrl) -> bool {
        self.env.config.spec.repo.as_ref().is_some_and(|own| {
            own.canonical() == url.canonical() && [&GitRef::Head, own.reference()].contains(&url.reference())
        })
    }
}

fn arguments(commit: &str, now: jiff::Timestamp) -> [(&'static str, String); 3] {
    let time = |format| now.strftime(format).to_string();
    [("COMMIT", commit.into()), ("VERSION", time("v%Y%m%dT%H%M%S")), ("DATE", time("%Y-%m-%dT%H:%M:%SZ"))]
}

async fn add(build_dir: &Arc<BuildDir>, files: Files, mappings: &[FileMapping]) -> Result<(), String> {
    let build_dir = build_dir.clone();
    let mappings = mappings.to_vec();
    off_thread(move || Context::at(build_dir.context()).add(&files, &mappings)).await
}
