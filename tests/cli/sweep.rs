use crate::project::{CLASSES, Project, assert_fails, photo};

#[test]
fn a_sweep_shares_the_cache_and_gives_one_table() {
    let project = Project::empty();
    (0..40).for_each(|i| project.write(&format!("photos/{}/{i}.png", CLASSES[i % 4]), photo(i % 4, i)));
    project.write(
        "plan.toml",
        "seeds = [0, 1]\n[[variants]]\nname = 'right'\n[[variants]]\nname = 'too few'\nset = ['classes=3']",
    );
    let sweep = "sweep tiny.toml --plan plan.toml --set split.protocol=gcd --set finetune.trial=auto --out out --grid";
    assert_fails(&mut project.command(&format!("{sweep} cluster.method=ward,wart")), &["wart"]);
    assert!(!project.path("out").exists());

    let swept = project.json(&format!("{sweep} cluster.method=ward,kmeans"));
    let column = |name| project.column("out/sweep.parquet", name).join(" ");
    assert_eq!(column("cluster.method"), "ward ward kmeans kmeans ward ward kmeans kmeans");
    assert_eq!((column("classes"), column("seed")), ("4 4 4 4 3 3 3 3".into(), "0 1 0 1 0 1 0 1".into()));
    let all: Vec<f64> = column("all").split(' ').map(|cell| cell.parse().unwrap()).collect();
    assert_eq!(swept["variants"][2]["name"], "too few cluster.method=ward");
    assert_eq!(swept["variants"][2]["metrics"]["all"]["mean"], (all[4] + all[5]) / 2.0);
    assert!(all[0] == 1.0 && all[4] < 0.8);
    // Two counts and two seeds train four models, whatever clusters them.
    let checkpoints = std::fs::read_dir(project.path("cache/checkpoints")).unwrap().count();
    assert_eq!(checkpoints, 2 + 4);
}
