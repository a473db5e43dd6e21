//! Run folders that released versions wrote. Never regenerate one: add another when the format changes.

use crate::project::Project;

/// With the fixtures of one format.
fn with(project: Project, format: u32) -> Project {
    let fixtures = format!("{}/tests/fixtures/format-{format}", env!("CARGO_MANIFEST_DIR"));
    project.copy_in(fixtures.as_ref(), ".");
    project
}

#[test]
fn a_run_of_format_2_keeps_its_modes() {
    let project = with(Project::empty(), 2);
    project.json("predict modes rows.parquet");
    let found = project.column("predictions.parquet", "category");
    assert_eq!(found, project.column("modes/assignments.parquet", "category"));
    // The herons are of three blobs in four.
    assert!(found.iter().enumerate().all(|(row, category)| (category == "heron") == (row % 4 < 3)));
}

#[test]
fn a_run_of_format_1_still_predicts_and_exports() {
    let project = with(Project::with_photos(6), 1);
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

#[test]
fn a_saved_model_of_format_1_still_predicts() {
    let model = newkind::Model::load(with(Project::empty(), 1).path("saved.model")).unwrap();
    // The rows that it was fitted on.
    let value = |i: usize| f32::from(i / 6 % 3 == i % 6) + 0.2 * ((i * i % 97) as f32 / 97.0);
    let found = model.predict(&newkind::Embeddings::new((0..360).map(value).collect(), 6).unwrap()).unwrap();
    for rows in [&found[..], model.assignments()] {
        let names = Vec::from_iter(rows.iter().map(|row| model.categories()[row.category].name.as_str()));
        assert_eq!(names, ["heron", "egret", "new-001"].repeat(20));
    }
}
