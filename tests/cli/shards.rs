use crate::project::{Project, assert_fails, succeed};

fn with_a_broken_photo() -> Project {
    let project = Project::with_photos(6);
    project.write("photos/_unlabeled/broken.png", "");
    project
}

#[test]
fn shards_give_the_tables_of_one_process_and_the_merge_misses_none() {
    let alone = with_a_broken_photo();
    alone.json("run tiny.toml --out out");
    alone.json("predict out photos");
    for count in [3, 40] {
        let project = with_a_broken_photo();
        for (command, merge) in
            [("extract tiny.toml", "run tiny.toml --out out"), ("predict out photos", "predict out photos")]
        {
            (0..count - 1).rev().for_each(|i| drop(project.json(&format!("{command} --shard {i}/{count}"))));
            let (merge, last) = (format!("{merge} --merge {count}"), format!("{}/{count}", count - 1));
            assert_fails(&mut project.command(&merge), &[&format!("shard {last}")]);
            project.json(&format!("{command} --shard {last}"));
            project.json(&merge);
        }
        assert_eq!(project.results("out"), alone.results("out"));
        assert_eq!(project.table("predictions.parquet"), alone.table("predictions.parquet"));

        project.write("photos/late.png", crate::project::photo(0, 77));
        assert_fails(&mut project.command(&format!("predict out photos --merge {count}")), &["another run or source"]);
    }
}

#[test]
#[cfg(unix)]
fn submit_keeps_within_slurms_arrays_and_names_one_that_it_leaves_queued() {
    use std::os::unix::fs::PermissionsExt;
    let project = Project::with_photos(2);
    // It takes an array of up to 1,001 tasks, as Slurm does, and nothing else.
    project.write("bin/sbatch", "#!/bin/sh\ncase \"$*\" in *'--array=0-999 '*/1000*) echo 4711;; *) exit 1;; esac\n");
    std::fs::set_permissions(project.path("bin/sbatch"), std::fs::Permissions::from_mode(0o755)).unwrap();
    assert_fails(project.command("submit tiny.toml --shards 5000").env("PATH", project.path("bin")), &["scancel 4711"]);
}

/// `tests/slurm.sh` starts the cluster and runs this.
#[test]
#[ignore = "needs a running Slurm"]
fn slurm_survives_a_task_that_is_killed_and_requeued() {
    let slurm = |command: &str| {
        let output = std::process::Command::new("sh").args(["-c", command]).output().unwrap();
        assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let wait_for = |what: &str, holds: &dyn Fn() -> bool| {
        let started = std::time::Instant::now();
        while !holds() {
            assert!(started.elapsed().as_secs() < 600, "{what} did not happen");
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    };
    let (alone, project) = (Project::with_photos(200), Project::with_photos(200));
    let settings = "tiny.toml --out out --set finetune.epochs=2";
    alone.json(&format!("run {settings}"));

    // A task waits for the bank while it is locked, so that it is certain to be running when it is killed.
    succeed(&mut project.command("extract tiny.toml --shard 0/800"));
    let locks = std::fs::read_dir(project.path("cache/banks")).unwrap().map(|bank| {
        let lock = std::fs::File::open(project.path("cache/locks").join(bank.unwrap().file_name())).unwrap();
        lock.lock().map(|()| lock).unwrap()
    });
    let locks: Vec<_> = locks.collect();
    let jobs = project.json(&format!("submit {settings} --shards 4"));
    let task = format!("{}_0", jobs["array_job"].as_str().unwrap());
    let state = || slurm(&format!("squeue -h -j {task} -o %T"));
    wait_for("the start", &|| state().contains("RUNNING"));
    slurm(&format!("scontrol requeue {task}"));
    wait_for("the kill", &|| state().contains("PENDING"));
    assert!(slurm(&format!("scontrol show job {task}")).contains("Restarts=1"));
    slurm(&format!("scontrol update JobId={task} StartTime=now"));
    drop(locks);
    wait_for("the end", &|| slurm("squeue -h").is_empty());
    let mut results = project.results("out");
    results.retain(|name, _| name.extension().is_none_or(|ending| ending != "log"));
    assert_eq!(results, alone.results("out"));
}
