//! Run folders that released versions wrote. Never regenerate one: add another when the format changes.

use crate::project::Project;

#[test]
fn a_run_of_format_1_still_predicts_and_exports() {
    let project = Project::with_photos(6);
    let fixtures = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1");
    for file in walkdir::WalkDir::new(&fixtures).into_iter().flatten().filter(|file| file.file_type().is_file()) {
        let name = file.path().strip_prefix(&fixtures).unwrap().to_str().unwrap();
        project.write(name, std::fs::read(file.path()).unwrap());
    }
    // The second run was made from the first one's cls.parquet.
    for (run, source) in [("images", "photos"), ("embeddings", "images/cls.parquet")] {
        project.json(&format!("predict {run} {source}"));
        let stored = project.column(&format!("{run}/assignments.parquet"), "category");
        assert_eq!(project.column("predictions.parquet", "category"), stored);
        assert_eq!(project.json(&format!("export {run} --csv {run}.csv"))["rows"], 24);
        assert_eq!(
            project.json(&format!("status {run} --data {source} --set backbone.model=model"))["found"]["new_categories"],
            2
        );
    }

    // The first run's own paths are of the place where it was made.
    let settings = std::fs::read_to_string(project.path("images/settings.toml")).unwrap();
    let source = settings.lines().find(|line| line.starts_with("path = ")).unwrap();
    project.write("images/settings.toml", settings.replace(source, "path = '../photos'"));
    assert_eq!(project.json("export images --folder sorted")["rows"], 24);
    project.write("photos/red/red-0.png", crate::project::photo(1, 50));
    crate::project::assert_fails(&mut project.command("export images --folder changed"), &["have changed"]);
}
