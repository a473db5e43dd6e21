//! Faults at seeded points. Each must end in the undisturbed result, or in a clear error and then a clean rerun.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::project::{Project, of_stages, photo, succeed};

const RUN: &str =
    "evaluate tiny.toml --out out --set finetune.epochs=2 --set cure.tune_epochs=2 --set cache.max_size=1GB";

struct Bench {
    project: Project,
    expected: BTreeMap<PathBuf, blake3::Hash>,
}

impl Bench {
    fn new() -> Self {
        let project = Project::with_photos(4);
        project.write("shim.c", include_str!("disk_faults.c"));
        let mut compile = Command::new("cc");
        assert!(
            compile
                .args(["-shared", "-fPIC", "-o", "shim.so", "shim.c", "-ldl"])
                .current_dir(project.path(""))
                .status()
                .unwrap()
                .success()
        );
        project.json(RUN);
        Self { expected: project.results("out"), project }
    }

    fn clear(&self) {
        ["out", "cache"].into_iter().for_each(|folder| drop(fs::remove_dir_all(self.project.path(folder))));
    }

    fn faulty(&self, arguments: &str, fault: &str, at: usize) -> Command {
        let mut command = self.project.command(arguments);
        command.env("LD_PRELOAD", self.project.path("shim.so")).env("FAULT", fault).env("FAULT_AT", at.to_string());
        command
    }

    /// How many changes a command makes to the disk.
    fn changes(&self, arguments: &str) -> usize {
        let output = self.faulty(arguments, "c", 0).output().unwrap();
        String::from_utf8_lossy(&output.stderr).lines().last().unwrap().parse().unwrap()
    }

    /// The stages that the output folder's record holds.
    fn finished(&self) -> usize {
        let state = fs::read(self.project.path("out/.newkind/state.json")).unwrap_or(b"{}".into());
        serde_json::from_slice::<serde_json::Value>(&state).unwrap()["stages"]
            .as_object()
            .map_or(0, |stages| stages.len())
    }

    /// Checks how a disturbed run ended, and that the same command then keeps what was finished and completes it.
    fn recover(&self, output: Output, case: &str) {
        let (message, finished) = (String::from_utf8_lossy(&output.stderr), self.finished());
        let is_clear = match output.status.code() {
            Some(0) => self.project.results("out") == self.expected,
            Some(1) => message.contains("error: "),
            Some(130) => message.contains("the same command goes on"),
            other => other.is_none() && case.starts_with(['k', 'i']),
        };
        assert!(is_clear && !message.contains("panicked"), "{case}: {:?} {message}", output.status);
        let outcomes = of_stages(&succeed(&mut self.faulty(RUN, "c", 0)), "outcome");
        assert!(outcomes.matches("fresh").count() >= finished, "{case} lost a stage of {finished}: {outcomes}");
        assert_eq!(self.project.results("out"), self.expected, "{case}");
    }

    fn at_every(&self, step: usize, fault: &str) {
        self.clear();
        let (changes, mut failures) = (self.changes(RUN), 0);
        for at in (0..changes).step_by(step) {
            self.clear();
            let output = self.faulty(RUN, fault, at).output().unwrap();
            failures += usize::from(!output.status.success());
            self.recover(output, &format!("{fault} at {at}"));
        }
        println!("{} faults of kind {fault}, {failures} of which stopped the run", changes.div_ceil(step));
        assert!(changes > 150 && 2 * failures > changes / step, "{failures} of {changes}");
    }
}

#[test]
fn a_kill_at_each_write() {
    Bench::new().at_every(1, "k");
}

#[test]
fn a_full_disk() {
    Bench::new().at_every(5, "f");
}

#[test]
fn a_read_only_disk() {
    Bench::new().at_every(11, "r");
}

#[test]
fn ctrl_c() {
    Bench::new().at_every(13, "i");
}

#[test]
fn any_file_cut_or_flipped() {
    let (bench, rng) = (Bench::new(), &mut ChaCha8Rng::seed_from_u64(0));
    let Bench { project, .. } = &bench;
    for case in 0..40 {
        bench.clear();
        succeed(&mut bench.faulty(RUN, "c", 0));
        // The cache is damaged, and either the output with it or the output is gone.
        let ending = [".pack", "checkpoint", ".safetensors", ".parquet", "value.json", "record.json"][case % 6];
        let files =
            ["cache", "out"].into_iter().flat_map(|folder| walkdir::WalkDir::new(project.path(folder))).flatten();
        for file in files.filter(|file| file.file_name().to_string_lossy().ends_with(ending)).collect::<Vec<_>>() {
            let mut bytes = fs::read(file.path()).unwrap();
            let at = rng.random_range(0..bytes.len());
            if rng.random() {
                bytes.truncate(at)
            } else {
                bytes[at] ^= 1 << rng.random_range(0..8)
            }
            fs::remove_file(file.path()).unwrap();
            fs::write(file.path(), bytes).unwrap();
        }
        if ending == ".safetensors" {
            crate::project::assert_fails(&mut project.command("predict out photos"), &["is damaged"]);
        } else if ending != ".parquet" {
            fs::remove_dir_all(project.path("out")).unwrap();
        }
        if case % 6 < 2 {
            fs::remove_dir_all(project.path("cache/steps")).unwrap();
        }
        bench.recover(bench.faulty(RUN, "c", 0).output().unwrap(), &format!("{ending} in case {case}"));
    }
}

#[test]
fn a_photo_that_changes_during_the_run() {
    let (bench, name) = (Bench::new(), "photos/_unlabeled/blue-1.png");
    // A locked bank holds the run up after it has listed the photos.
    let locks = fs::read_dir(bench.project.path("cache/banks")).unwrap().map(|bank| {
        let bank = bank.unwrap();
        fs::remove_dir_all(bank.path()).unwrap();
        let lock = fs::File::open(bench.project.path("cache/locks").join(bank.file_name())).unwrap();
        lock.lock().map(|()| lock).unwrap()
    });
    let locks: Vec<_> = locks.collect();
    ["out", "cache/steps", "cache/features"]
        .into_iter()
        .for_each(|folder| fs::remove_dir_all(bench.project.path(folder)).unwrap());
    let child = bench.project.command(RUN).stderr(std::process::Stdio::piped()).spawn().unwrap();
    while !bench.project.path("out/.newkind").exists() {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    bench.project.write(name, photo(0, 99));
    drop(locks);
    let output = child.wait_with_output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("changed during the run"));
    bench.project.write(name, photo(2, 1));
    bench.recover(output, "a changed photo");
}
