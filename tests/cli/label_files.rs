use arrow_array::RecordBatch;

use crate::project::{CLASSES, Project, assert_fails, photo, texts};

/// In the order that they are listed. The last is saved with a decomposed accent.
const FILES: [&str; 5] = ["a/1.png", "a/deep/2.png", "b.png", "c.png", "e\u{301}t\u{e9}.png"];
const LABELS: [&str; 5] = ["007", "NA", "", "", "=caf\u{e9}, noir"];

fn project() -> Project {
    let project = Project::empty();
    FILES.iter().enumerate().for_each(|(i, name)| project.write(&format!("photos/{name}"), photo(0, i)));
    project
}

#[test]
fn every_spelling_gives_the_clean_files_labels() {
    let project = project();
    let clean = "file_name,label\na/1.png,007\na/deep/2.png,NA\nb.png,\n\u{e9}t\u{e9}.png,\"=caf\u{e9}, noir\"\n";
    let with = |separator: &str| clean.replace(", ", "~").replace(',', separator).replace('~', ", ");
    let utf16 = |text: String| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let spellings: [(&str, Vec<u8>); 15] = [
        ("csv", clean.into()),
        ("csv", format!("\u{feff}{}", with(";").replace('\n', "\r\n")).into()),
        ("txt", utf16(with("\t"))),
        ("csv", with(", ").into()),
        ("csv", clean.replace("file_name,label", "File Name,LABEL").replace('\n', "\r").into()),
        ("csv", format!("Our labels,\n\n{}", clean.replace('\n', "\n,\n\n")).into()),
        ("csv", clean.replace('/', "\\").replace("a\\1.png", ".\\A\\1.PNG").into()),
        ("csv", clean.replace("\u{e9}", "e\u{301}").into()),
        ("csv", clean.replace("\"=", "\"'=").replace('\n', ",\n").into()),
        ("csv", clean.replace("\na/", "\nD:\\cams\\photos\\a\\").replace("\n\u{e9}", "\n/mnt/photos/\u{e9}").into()),
        ("csv", clean.replace(".png", "").replace("a/", "").into()),
        ("csv", format!("{clean}a/c.png,gone\n").into()),
        ("csv", format!("{clean}a/1.png,007\nlost.png,x\n").into()),
        (
            "csv",
            clean.replace("a/1", &format!("{}/a/1", project.path("photos").canonicalize().unwrap().display())).into(),
        ),
        (
            "jsonl",
            FILES
                .iter()
                .zip(LABELS)
                .map(|(name, label)| format!("{}\n", serde_json::json!({"file_name": name, "label": label})))
                .collect::<String>()
                .into(),
        ),
    ];
    for (i, (ending, bytes)) in spellings.into_iter().enumerate() {
        project.write(&format!("labels.{ending}"), bytes);
        project.json(&format!("extract tiny.toml --out out --labels labels.{ending}"));
        assert_eq!(project.column("out/cls.parquet", "label"), LABELS, "spelling {i}");
    }
    let table = RecordBatch::try_from_iter([("file_name", texts(FILES.map(Some))), ("label", texts(LABELS.map(Some)))])
        .unwrap();
    project.write_table("photos/metadata.parquet", table);
    project.json("extract tiny.toml --out found");
    assert_eq!(project.column("found/cls.parquet", "label"), LABELS);
}

#[test]
fn an_ambiguous_file_gets_a_message_naming_the_cause() {
    let project = project();
    project.write("photos/z/1.png", photo(0, 9));
    for (contents, expected) in [
        (&b"file_name,label\nb.png,cat\nb.png,dog\n"[..], &["\"cat\" on line 2", "\"dog\" on line 3"][..]),
        (b"file_name,label\nb.png,cat, black\n", &["line 2 has more cells"]),
        (b"file_name,label\nb.png,caf\xe9\n", &["not UTF-8"]),
        (b"file_name,species\nb.png,cat\n", &["no column `label`", "species"]),
        (b"b.png,cat\n", &["no header"]),
        (b"file_name,label\n9.png,cat\n", &["no row matches", "\"9.png\" (line 2)", "a/1.png"]),
        (b"file_name,label\n1.png,cat\n", &["line 2", "could be \"a/1.png\" or \"z/1.png\""]),
        (b"file_name,class,target\nb.png,cat,dog\n", &["\"class\", \"target\"", "source.columns.label"]),
    ] {
        project.write("photos/metadata.csv", contents);
        assert_fails(&mut project.command("run tiny.toml"), expected);
    }
    project.write("photos/metadata.csv", "file_name,label\nb.png,Cat\nc.png,cat\nlost.png,cat\n");
    let notes = String::from_utf8(project.command("extract tiny.toml").output().unwrap().stderr).unwrap();
    assert!(
        notes.contains("\"lost.png\" (line 4)") && notes.contains(r#"["Cat", "cat"] differ only in case"#),
        "{notes}"
    );
}

#[test]
fn a_class_folder_added_after_a_labels_file_is_kept_or_named() {
    let project = Project::empty();
    let files = ["cat/1.png", "cat/2.png", "dog/3.png", "x.png", "y.png"];
    files.iter().enumerate().for_each(|(i, name)| project.write(&format!("photos/{name}"), photo(0, i)));
    for (text, expected, note) in [
        (
            "file_name,label,origin\ncat/1.png,cat,original\ncat/2.png,,\nx.png,owl,guess\n",
            "cat,,dog,owl,",
            "keep their own",
        ),
        ("file_name,label\ncat/1.png,cat\ncat/2.png,\nx.png,owl\n", "cat,,,owl,", "under [\"dog\"]"),
        // These folders were never the classes.
        ("file_name,label,origin\ncat/1.png,heron,original\ncat/2.png,,\n", "heron,,,,", "under [\"dog\"]"),
    ] {
        project.write("labels.csv", text);
        let said = project.command("extract tiny.toml --out out --labels labels.csv").output().unwrap().stderr;
        assert!(String::from_utf8_lossy(&said).contains(note), "{}", String::from_utf8_lossy(&said));
        assert_eq!(project.column("out/cls.parquet", "label").join(","), expected);
    }
}

#[test]
fn guesses_name_the_categories_and_no_loss_takes_them_for_labels() {
    let project = Project::empty();
    (0..40).for_each(|i| project.write(&format!("photos/{i:02}.png"), photo(i % 4, i)));
    let run = |origin: &str, more: &str| {
        let lines = (0..20).map(|i| format!("{i:02}.png,{},{origin}\n", CLASSES[i % 4]));
        project.write("labels.csv", format!("file_name,label,origin\n{}", String::from_iter(lines)));
        project.json(&format!("cluster tiny.toml --out out --labels labels.csv {more}"));
        assert_eq!(project.column("out/assignments.parquet", "category"), CLASSES.repeat(10), "{origin} {more}");
        project.column("out/history.parquet", "phase")
    };
    let supervised = || project.column("out/history.parquet", "supervised").iter().any(|loss| loss != "0.0");
    assert!(run("original", "--set finetune.epochs=2").contains(&"stage I".into()) && supervised());
    assert!(run("guess", "--set finetune.epochs=2") == ["stage II"; 2] && !supervised());
}
