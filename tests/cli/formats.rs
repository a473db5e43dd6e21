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
}
