//! Many commits to one process. `SOAK_COMMITS` says how many.

use std::fs;

use crate::harness::*;

/// Each with the share and the amount by which it may grow.
const GAUGES: [(&str, f64, usize); 4] =
    [("KiB of memory", 0.1, 0), ("open files", 0.0, 8), ("threads", 0.0, 4), ("KiB in the work folder", 0.25, 0)];

fn measure(w: &World, daemon: &Daemon) -> [usize; 4] {
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.id())).unwrap();
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok());
    let files = fs::read_dir(format!("/proc/{}/fd", daemon.id())).unwrap().count();
    let bytes: u64 = files_below(&w.work_dir()).iter().filter_map(|path| Some(path.metadata().ok()?.len())).sum();
    [field("RssAnon:").unwrap(), files, field("Threads:").unwrap(), bytes as usize / 1024]
}

#[test]
fn memory_files_threads_and_the_work_folder_stay_flat() {
    // A mirror is cloned afresh every 100 commits, so each half must have more than that.
    let (w, commits) = (World::new(), setting("SOAK_COMMITS", 220));
    let (mut daemon, mut peaks) = (None, [[0; 4]; 2]);
    for number in 0..commits {
        // An object changes, another is replaced, and now and then so is their document.
        w.repo.write("sync.yaml", manifest_sync(&format!("web{}", number / 10), "app"));
        w.repo.write("app/a.yaml", config_map("a", &number.to_string()));
        let commit = w.repo.write("app/b.yaml", config_map(&format!("b{number}"), "1")).commit();
        let daemon = daemon.get_or_insert_with(|| w.daemon());
        daemon.hup();
        w.wait_ready(&commit);
        for (peak, now) in peaks[number * 2 / commits].iter_mut().zip(measure(&w, daemon)) {
            *peak = now.max(*peak);
        }
    }
    for (index, (what, share, amount)) in GAUGES.into_iter().enumerate() {
        let [first, second] = peaks.map(|peaks| peaks[index]);
        eprintln!("{what}: at most {first} in the first half of {commits} commits, and {second} in the second");
        assert!(second as f64 <= first as f64 * (1.0 + share) + amount as f64, "{what} grew from {first} to {second}");
    }
    assert_eq!(w.config_maps(), ["a".to_owned(), format!("b{}", commits - 1)]);
}
