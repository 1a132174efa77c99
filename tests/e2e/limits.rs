//! Input beyond a limit is refused by a process that has little memory and little time.

use std::os::unix::process::CommandExt;

use rustix::process::{Resource, Rlimit, setrlimit};

use crate::git::world;
use crate::harness::*;

/// The time is the CPU's, for a debug build, and far above what a refusal takes.
const CAPS: [(Resource, u64); 2] = [(Resource::Data, 512 << 20), (Resource::Cpu, 30)];

fn validate(w: &World) -> Run {
    let mut command = w.sourced(&["validate"]);
    let cap = |(resource, most)| setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) });
    // SAFETY: it makes only system calls.
    unsafe { command.pre_exec(move || Ok(CAPS.into_iter().try_for_each(cap)?)) };
    Run::of(&mut command)
}

#[test]
fn a_file_that_is_too_large_too_deep_or_an_alias_bomb_is_refused() {
    let doubling = |level: usize| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1);
    let cases = [
        (format!("# {}", "a".repeat(32 << 20)), "limit of 32 MiB"),
        ("[".repeat(1 << 20), "limit of 200 levels"),
        (format!("{}1{}", r#"{"a":"#.repeat(100_000), "}".repeat(100_000)), "limit of 200 levels"),
        (format!("a0: &a0 1\n{}", (1..60).map(doubling).collect::<String>()), "limit of 2 million YAML nodes"),
        (format!("a0: &a0 {}\n{}", "a".repeat(1 << 20), (1..12).map(doubling).collect::<String>()), "64 MiB of text"),
    ];
    let w = world();
    for (text, limit) in cases {
        w.repo.write("app/b.yaml", text).commit();
        validate(&w).exits(1).says(&["app/b.yaml", limit]);
    }
}

#[test]
fn the_aliases_of_all_files_of_a_render_count_together() {
    let w = world();
    // Each file comes to 50 MB.
    let text = format!("a: &a {}\nb: [{}]\n", "a".repeat(50_000), ["*a"; 1000].join(", "));
    for number in 0..4 {
        w.repo.write(&format!("app/b{number}.yaml"), &text);
    }
    let sync = manifest_sync("web", "app");
    for document in [
        sync.clone(),
        format!("{sync}  commonMetadata: {{labels: {{a: b}}}}\n"),
        format!("{sync}  layout: flux\n"),
        sync.replace("sourcePath: app", "sources: [{path: app}]"),
    ] {
        w.repo.write("sync.yaml", document).commit();
        validate(&w).exits(1).says(&["app/b2.yaml:2:", "limit of 4 million YAML nodes or 128 MiB"]);
    }
}

#[test]
fn too_many_replicas_are_refused() {
    let w = world();
    let set = include_str!("../../examples/runners.yaml");
    w.repo.write("set.yaml", set.replace("replicas: 3", "replicas: 10000")).commit();
    validate(&w).ok();
    w.repo.write("set.yaml", set.replace("replicas: 3", "replicas: 10001")).commit();
    validate(&w).exits(1).says(&["set.yaml:9", "from 0 to 10000"]);
}

/// Five small trees, each of which names the one below 1,000 times.
#[test]
fn a_commit_that_lists_without_end_is_refused() {
    let (w, bomb) = (world(), Repo::new("bomb"));
    bomb.write("a", "a").commit();
    let mut entry = format!("100644 blob {}", bomb.git(&["rev-parse", "HEAD:a"]));
    for _ in 0..5 {
        let listing = w.write("listing", &(0..1000).map(|name| format!("{entry}\t{name}\n")).collect::<String>());
        let made =
            Run::of(command("git").current_dir(&bomb.tree).arg("mktree").stdin(std::fs::File::open(listing).unwrap()));
        entry = format!("040000 tree {}", made.ok().stdout.trim());
    }
    bomb.git(&["update-ref", "HEAD", &bomb.git(&["commit-tree", "-m", "Bomb", &entry[12..]])]);
    bomb.push();
    w.repo.write("sync.yaml", manifest_sync("web", ".") + &format!("  sourceRepo: {{url: {}}}\n", bomb.url)).commit();
    validate(&w).exits(1).says(&["sync.yaml", "limit of a million files"]);
    w.configure(json!({"repo": bomb.url}));
    validate(&w).exits(1).says(&["limit of a million files"]);
}

/// The document `web` with more fields, and 100 ConfigMaps that have the value `${V}`.
fn with_many_objects(fields: &str) -> World {
    let w = world();
    let objects: String =
        (0..100).map(|number| format!("---\n{}", config_map(&format!("b{number}"), "${V}"))).collect();
    w.repo.write("sync.yaml", manifest_sync("web", "app") + fields).write("app/b.yaml", objects).commit();
    w
}

#[test]
fn aliases_in_a_variable_count_for_each_object() {
    let value = format!("[&a {}, {}]", "a".repeat(2000), ["*a"; 500].join(", "));
    let w = with_many_objects(&format!("  postBuild: {{substitute: {{V: '{value}'}}}}\n"));
    validate(&w).exits(1).says(&["app/b.yaml", "limit of 64 MiB"]);
}

#[test]
fn common_metadata_counts_for_each_object() {
    let w = with_many_objects(&format!("  commonMetadata: {{annotations: {{a: {}}}}}\n", "a".repeat(1 << 20)));
    validate(&w).exits(1).says(&["app/b.yaml", "`commonMetadata`", "limit of 64 MiB"]);
}

#[test]
fn for_each_copies_a_large_document_only_up_to_a_limit() {
    let w = world();
    for number in 0..70 {
        w.repo.write(&format!("apps/a{number}/README"), "");
    }
    let fields =
        format!("  forEach: {{folders: [apps/*]}}\n  postBuild: {{substitute: {{V: {}}}}}\n", "a".repeat(1 << 20));
    w.repo.write("sync.yaml", manifest_sync("web", "app") + &fields).commit();
    validate(&w).exits(1).says(&["sync.yaml", "spec.forEach.folders", "limit of 64 MiB"]);
}

/// The one child would have 600 MB.
#[test]
fn for_each_refuses_a_long_path_that_is_named_too_often() {
    let w = world();
    let path = vec!["a".repeat(249); 12].join("/");
    let (pattern, value) = (["*"; 12].join("/"), "${towline.folder.path}".repeat(200_000));
    let fields = format!("  forEach: {{folders: ['{pattern}']}}\n  postBuild: {{substitute: {{V: '{value}'}}}}\n");
    w.repo.write(&format!("{path}/README"), "").write("sync.yaml", manifest_sync("web", "app") + &fields).commit();
    validate(&w).exits(1).says(&["sync.yaml", "spec.forEach.folders", "limit of 64 MiB"]);
}

#[test]
fn a_charts_dependencies_count_each_time_that_they_are_named() {
    let w = World::new();
    w.repo.write("sync.yaml", manifest_sync("web", "c0")).write("c8/Chart.yaml", crate::helm::chart("c8", "1.0.0"));
    for level in 0..8 {
        let need = |number: usize| format!("- {{name: d{number}, repository: 'file://../c{}'}}\n", level + 1);
        let needs: String = (0..10).map(need).collect();
        let chart = crate::helm::chart(&format!("c{level}"), "1.0.0");
        w.repo.write(&format!("c{level}/Chart.yaml"), format!("{chart}dependencies:\n{needs}"));
    }
    w.repo.write("c8/data", "a".repeat(1 << 20)).commit();
    Run::of(&mut crate::sops::towline(&w, &["validate"])).exits(1).says(&["c6/Chart.yaml:", "20,000 files or 100 MiB"]);
}
