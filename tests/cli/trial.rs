use crate::project::{CLASSES, Project, photo};

/// Training that ruins the features.
const RUINOUS: &str = "--set finetune.lr=100 --set cure.entropy_weight=0 --set cure.energy_weight=0 --set cure.c2p_every=99 \
                       --set cure.consistency_weight=1000";

#[test]
fn training_that_harms_held_out_classes_is_not_used() {
    let project = Project::empty();
    (0..80).for_each(|i| project.write(&format!("photos/{}/{i}.png", CLASSES[i % 4]), photo(i % 4, i)));
    let run = |settings: &str| {
        project.json(&format!("evaluate tiny.toml --out out --set split.protocol=gcd {settings}"))["metrics"].clone()
    };
    let trained_epochs = || project.table("out/history.parquet").num_rows();

    let sound = run("");
    assert!(sound["trial"]["passed"] == true && sound["all"] == 1.0 && trained_epochs() > 0, "{sound}");
    let ruined = run(&format!("{RUINOUS} --set finetune.trial=false"));
    assert!(ruined["trial"].is_null() && ruined["all"].as_f64() < Some(0.8), "{ruined}");
    let saved = run(RUINOUS);
    assert!(saved["trial"]["passed"] == false && saved["all"] == 1.0 && trained_epochs() == 0, "{saved}");
    assert_eq!(project.column("out/metrics.parquet", "trial_passed"), ["false"]);

    let said = project.command(&format!("evaluate tiny.toml --out out --set split.protocol=gcd {RUINOUS}")).output();
    assert!(String::from_utf8_lossy(&said.unwrap().stdout).contains("nothing was trained"));
    project.json("predict out photos");
    assert_eq!(
        project.column("predictions.parquet", "category"),
        project.column("out/assignments.parquet", "category")
    );
}
