use std::fs;

use crate::project::{Project, assert_fails, photo};

fn files(project: &Project, folder: &str) -> Vec<String> {
    let entries = walkdir::WalkDir::new(project.path(folder))
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .map(Result::unwrap);
    let name =
        |entry: walkdir::DirEntry| entry.path().strip_prefix(project.path(folder)).unwrap().display().to_string();
    entries.filter(|entry| entry.file_type().is_file()).map(name).collect()
}

#[test]
fn names_stay_text_and_nothing_is_replaced() {
    let project = Project::empty();
    for (name, class, number) in [("a/x", 0, 0), ("b/x", 0, 1), ("=y", 1, 0), ("z", 2, 0)] {
        project.write(&format!("photos/{name}.png"), photo(class, number));
    }
    project.write("photos/metadata.csv", "file_name,label\na/x.png,../../up\n=y.png,=1+1\n");
    project.json("cluster tiny.toml --out out --set classes=3 --set finetune.method=none");
    let before = project.results("photos");

    project.json("export out --csv found.csv");
    let csv = fs::read_to_string(project.path("found.csv")).unwrap();
    assert!(csv.starts_with("\u{feff}id,label,category,is_new,confidence\n'=y.png,'=1+1,'=1+1,false,1.0\n"), "{csv}");
    for (folder, how) in [("links", ""), ("copies", "--copy")] {
        project.json(&format!("export out --folder {folder} {how}"));
        assert_eq!(files(&project, folder), ["=1+1/=y.png", "_.._up/x-2.png", "_.._up/x.png", "new-001/z.png"]);
        assert_eq!(fs::read(project.path(folder).join("_.._up/x-2.png")).unwrap(), photo(0, 1));
        assert_eq!(project.path(folder).join("new-001/z.png").is_symlink(), how.is_empty());
    }
    for target in ["--csv found.csv", "--csv photos/metadata.csv", "--folder copies", "--folder photos"] {
        assert_fails(&mut project.command(&format!("export out {target}")), &["replaces nothing"]);
    }
    assert_eq!(project.results("photos"), before);
}
