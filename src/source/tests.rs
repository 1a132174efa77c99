//! Snapshots, folders and mirrors, against repositories that git itself makes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::*;
use crate::model::{RepoList, RepoUrl};

struct Origin(TempDir);

impl Origin {
    fn new() -> Self {
        let origin = Self(tempfile::tempdir().unwrap());
        fs::create_dir(origin.tree()).unwrap();
        origin.git(&["init", "-b", "main"]);
        origin
    }

    fn tree(&self) -> PathBuf {
        self.0.path().join("tree")
    }

    fn work(&self) -> PathBuf {
        self.0.path().join("work")
    }

    fn git(&self, args: &[&str]) -> String {
        let mut git = Command::new("git");
        git.current_dir(self.tree()).env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
        let output =
            git.args(["-c", "user.name=test", "-c", "user.email=test@example.com"]).args(args).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        let path = self.tree().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    fn commit(&self, path: &str, bytes: impl AsRef<[u8]>) {
        self.write(path, bytes);
        self.git(&["add", "--all"]);
        self.git(&["commit", "-m", "change"]);
    }

    fn url(&self, query: &str) -> RepoUrl {
        format!("file://{}{query}", self.tree().display()).parse().unwrap()
    }

    fn repositories(&self) -> Repositories {
        Repositories::new(self.work(), Some(self.url("")), Auth::Anonymous, RepoList::default())
    }

    fn packs(&self) -> Vec<PathBuf> {
        let files = ignore::WalkBuilder::new(self.work()).standard_filters(false).build();
        files.map(|file| file.unwrap().into_path()).filter(|path| path.extension() == Some("pack".as_ref())).collect()
    }
}

fn text(snapshot: &Snapshot, path: &str) -> Result<String, ReadError> {
    Ok(String::from_utf8(snapshot.read(snapshot.find(path)?.expect(path).entry)?).unwrap())
}

fn truncate(path: &Path) {
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
    fs::write(path, "").unwrap();
}

#[test]
fn paths_resolve_as_on_a_file_system() {
    let snapshot = Snapshot::of(&[
        ("a/b/file", "text"),
        ("link", "-> a/b"),
        ("loop", "-> loop"),
        ("dangling", "-> a/none"),
        ("up", "-> ../x"),
        ("absolute", "-> /etc"),
        ("big", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"),
    ]);
    let real = |path| snapshot.find(path).map(|found| found.map(|found| found.path));
    assert_eq!(real("/./link/file"), Ok(Some("a/b/file".into())));
    assert_eq!(real("link/.."), Ok(Some("a".into())));
    assert_eq!(real("/"), Ok(Some(String::new())));
    assert_eq!(real("link/none"), Ok(None));
    assert_eq!(real("a/b/file/x"), Ok(None));
    assert_eq!(real("loop"), Err(ReadError::SymlinkLoop("loop".into())));
    assert_eq!(real("dangling"), Err(ReadError::DanglingSymlink("dangling".into())));
    for path in ["..", "up", "absolute"] {
        assert_eq!(real(path), Err(ReadError::Outside));
    }
    assert_eq!(text(&snapshot, "big"), Err(ReadError::LfsPointer));
}

#[tokio::test]
async fn a_clean_folder_has_the_revision_of_its_commit() {
    let origin = Origin::new();
    origin.commit("tracked.log", "tracked before it was ignored");
    for path in ["a/b", "a.b", "a0", "a-/x", "run", "skipped.log"] {
        origin.write(path, path);
    }
    fs::set_permissions(origin.tree().join("run"), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    std::os::unix::fs::symlink("a", origin.tree().join("link")).unwrap();
    fs::create_dir(origin.tree().join("module")).unwrap();
    origin.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{},module", "1".repeat(40))]);
    origin.commit(".gitignore", "*.log");
    let fetched = origin.repositories().fetch(&origin.url("")).await.unwrap();
    for snapshot in [read_folder(origin.tree()).await.unwrap(), fetched] {
        assert_eq!(snapshot.revision(), origin.git(&["rev-parse", "HEAD"]));
        assert_eq!(snapshot.find("module/x"), Err(ReadError::Submodule("module".into())));
    }

    origin.write("a/new", "uncommitted");
    let edited = read_folder(origin.tree()).await.unwrap();
    origin.git(&["add", "--all"]);
    assert_eq!(edited.revision(), format!("dir-{}", &origin.git(&["write-tree"])[..12]));
}

#[tokio::test]
async fn a_folder_never_yields_bytes_written_after_it_was_read() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    write("small", "old");
    write("large", &"x".repeat(1 << 20));
    write(".gitignore", "ignored");
    write("ignored", "");
    fs::File::create(folder.path().join("huge")).unwrap().set_len((32 << 20) + 1).unwrap();
    let snapshot = read_folder(folder.path().into()).await.unwrap();
    assert_eq!(text(&snapshot, "large").unwrap().len(), 1 << 20);
    write("small", "new");
    write("large", "new");
    assert_eq!(text(&snapshot, "small").unwrap(), "old");
    assert_eq!(text(&snapshot, "large"), Err(ReadError::Changed));
    assert_eq!(text(&snapshot, "huge"), Err(ReadError::TooLarge));
    assert_eq!(snapshot.find("ignored"), Ok(None));
}

#[tokio::test]
async fn a_committed_file_over_the_limit_is_refused() {
    let origin = Origin::new();
    origin.commit("huge", vec![0; (32 << 20) + 1]);
    let snapshot = origin.repositories().fetch(&origin.url("")).await.unwrap();
    assert_eq!(text(&snapshot, "huge"), Err(ReadError::TooLarge));
}

#[tokio::test]
async fn packs_stay_bounded_and_an_old_snapshot_stays_readable() {
    let origin = Origin::new();
    let repositories = origin.repositories();
    let url = origin.url("");
    origin.commit("file", "first");
    let first = repositories.fetch(&url).await.unwrap();
    for count in 0..110 {
        origin.commit("file", count.to_string());
        assert_eq!(text(&repositories.fetch(&url).await.unwrap(), "file").unwrap(), count.to_string());
    }
    assert_eq!(text(&first, "file").unwrap(), "first");
    drop(first);
    repositories.forget_unused(&[url]).await;
    assert_eq!(origin.packs().len(), 11);
}

#[tokio::test]
async fn a_commit_that_is_kept_outlasts_its_server_and_its_clone() {
    let origin = Origin::new();
    let mut kept = std::collections::BTreeSet::new();
    let repositories = origin.repositories();
    let url = origin.url("");
    let mirror = super::mirror::Mirror::of(&origin.work().join("mirrors"), &url, true);
    let clones =
        || std::collections::BTreeSet::from_iter(origin.packs().iter().map(|it| it.parent().unwrap().to_owned()));
    let mut commits = Vec::new();
    for value in ["a", "b", "c", "d"] {
        origin.commit("file", value);
        commits.push(origin.repositories().fetch(&url).await.unwrap().revision().to_owned());
        if value != "b" {
            kept.extend(commits.last().cloned());
        }
        repositories.keep(&kept).await;
        // The next fetch then clones afresh, as it does when a clone has grown.
        if value != "d" {
            fs::remove_file(mirror.current(None).unwrap().packs.folder().with_file_name("current")).unwrap();
        }
    }
    fs::remove_dir_all(origin.tree()).unwrap();
    assert_eq!(clones().len(), 3);
    repositories.forget_unused(std::slice::from_ref(&url)).await;
    assert_eq!(clones().len(), 2);
    repositories.forget_unused(&[]).await;
    for (commit, value) in commits.iter().zip([Some("a"), None, Some("c"), Some("d")]) {
        let found = origin.repositories().fetch_revision(&url, commit).await.ok();
        assert_eq!(found.map(|snapshot| text(&snapshot, "file").unwrap()).as_deref(), value);
    }
    repositories.keep(&Default::default()).await;
    repositories.forget_unused(&[]).await;
    assert_eq!(clones().len(), 0);
}

#[tokio::test]
async fn a_damaged_mirror_is_cloned_afresh() {
    let origin = Origin::new();
    let repositories = origin.repositories();
    let url = origin.url("");
    origin.commit("file", "text");
    let damages: [&dyn Fn(); 3] = [
        &|| {
            for pack in origin.packs().iter() {
                truncate(pack);
            }
        },
        &|| {
            for pack in origin.packs().iter() {
                fs::remove_file(pack).unwrap();
            }
        },
        &|| fs::remove_dir_all(origin.work()).unwrap(),
    ];
    for damage in damages {
        let before = repositories.fetch(&url).await.unwrap();
        assert_eq!(text(&before, "file").unwrap(), "text");
        damage();
        assert!(origin.repositories().last_fetched(&url).await.is_none());
        assert_eq!(text(&repositories.fetch(&url).await.unwrap(), "file").unwrap(), "text");
        assert!(matches!(text(&before, "file"), Err(ReadError::Damaged(_))));
    }
}

#[tokio::test]
async fn two_users_of_one_work_folder_do_not_harm_each_other() {
    let origin = Origin::new();
    let one = origin.repositories();
    let other = origin.repositories();
    let url = origin.url("");
    for count in 0..10 {
        origin.commit("file", count.to_string());
        let (a, b, c, ()) = tokio::join!(one.fetch(&url), one.fetch(&url), other.fetch(&url), other.forget_unused(&[]));
        for snapshot in [a, b, c] {
            assert_eq!(text(&snapshot.unwrap(), "file").unwrap(), count.to_string());
        }
    }
    assert_eq!(text(&origin.repositories().last_fetched(&url).await.unwrap(), "file").unwrap(), "9");
    drop(one);
    // A program that another test is just starting holds a copy of each lock until its `exec`.
    for _ in 0..100 {
        other.forget_unused(&[]).await;
        if origin.packs().is_empty() {
            break;
        }
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    assert_eq!(origin.packs(), Vec::<PathBuf>::new());
}

#[tokio::test]
async fn an_unlisted_local_repository_is_refused_even_if_it_was_fetched_before() {
    let origin = Origin::new();
    origin.commit("file", "text");
    let url = origin.url(&format!("?sha={}", origin.git(&["rev-parse", "HEAD"])));
    origin.repositories().fetch(&url).await.unwrap();
    let unlisted = Repositories::new(origin.work(), None, Auth::Anonymous, RepoList::default());
    assert!(unlisted.fetch(&url).await.unwrap_err().to_string().contains("readRepos"));
    assert!(unlisted.last_fetched(&url).await.is_none());
}
