//! One table as each tool writes it.

use std::io::Write;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, FixedSizeListArray, Float32Array, Float64Array, RecordBatch, StructArray};
use arrow_schema::Field;

use crate::project::{Project, assert_fails, lists, photo, texts};

const ROWS: usize = 12;
const WIDTH: usize = 11;

fn value(row: usize, place: usize) -> f32 {
    ((row * WIDTH + place) as f32).sin()
}

fn label(row: usize) -> Option<usize> {
    [Some(0), Some(1), None][row / 4]
}

fn points(rows: std::ops::Range<usize>) -> ArrayRef {
    lists(rows.flat_map(|row| (0..WIDTH).map(move |place| value(row, place))).collect(), WIDTH)
}

fn ids() -> ArrayRef {
    texts((0..ROWS).map(|row| Some(format!("r{row}"))))
}

/// As pandas holds integers with gaps.
fn labels() -> ArrayRef {
    Arc::new(Float64Array::from_iter_values((0..ROWS).map(|row| label(row).map_or(f64::NAN, |label| label as f64))))
}

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

fn npy(kind: &str, order: &str, shape: &str, bytes: impl Iterator<Item = u8>) -> Vec<u8> {
    let header = format!("{:<117}\n", format!("{{'descr': '{kind}', 'fortran_order': {order}, 'shape': ({shape}), }}"));
    b"\x93NUMPY\x01\0\x76\0".iter().copied().chain(header.bytes()).chain(bytes).collect()
}

fn zipped(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in files {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn lines(header: &str, line: impl Fn(usize) -> String) -> String {
    (0..ROWS).fold(header.to_string(), |text, row| text + &line(row) + "\n")
}

fn spelled(row: usize, missing: &str) -> String {
    label(row).map_or(missing.into(), |label| format!("{label}.0"))
}

/// A project, and the table that its clean source gives.
fn project() -> (Project, RecordBatch) {
    let project = Project::empty();
    project.write_table("clean.parquet", batch([("id", ids()), ("embedding", points(0..ROWS)), ("label", labels())]));
    let clean = extracted(&project, "clean.parquet");
    assert_eq!(project.column("out/cls.parquet", "label").concat(), "00001111");
    (project, clean)
}

fn extracted(project: &Project, arguments: &str) -> RecordBatch {
    project.json(&format!("extract {arguments} --out out"));
    project.table("out/cls.parquet")
}

#[test]
fn every_layout_with_ids_gives_the_clean_table() {
    let (project, clean) = project();
    let all = points(0..ROWS);
    let nested =
        FixedSizeListArray::new(Arc::new(Field::new_list_field(all.data_type().clone(), true)), 1, all.clone(), None);
    let vectors =
        StructArray::try_from(vec![("indices", texts([None::<&str>; ROWS])), ("values", all.clone())]).unwrap();
    project.write_table(
        "a.parquet",
        batch([("__index_level_0__", ids()), ("embedding", Arc::new(nested)), ("class", labels())]),
    );
    project
        .write_table("b.parquet", batch([("file_name", ids()), ("features", Arc::new(vectors)), ("labels", labels())]));
    project.write_table(
        "c.parquet",
        batch([("id", ids()), ("image", ids()), ("embedding", all.clone()), ("label", labels())]),
    );
    let dimension = |place| {
        (
            format!("dim_{place}"),
            Arc::new(Float32Array::from_iter_values((0..ROWS).map(|row| value(row, place)))) as ArrayRef,
        )
    };
    let small = [("id".to_string(), ids()), ("label".to_string(), labels())];
    project.write_table("d.parquet", RecordBatch::try_from_iter((0..WIDTH).rev().map(dimension).chain(small)).unwrap());
    for (folder, start) in [("0.0", 0), ("1.0", 4), ("__HIVE_DEFAULT_PARTITION__", 8)] {
        let part = batch([("id", ids().slice(start, 4)), ("embedding", points(start..start + 4))]);
        project.write_table(&format!("spark/label={folder}/part-0.parquet"), part);
    }
    project.write("spark/_SUCCESS", "");

    let table = project.table("clean.parquet");
    let mut file = arrow_ipc::writer::FileWriter::try_new(Vec::new(), &table.schema()).unwrap();
    let mut stream = arrow_ipc::writer::StreamWriter::try_new(Vec::new(), &table.schema()).unwrap();
    for part in [table.slice(0, 5), table.slice(5, 7)] {
        file.write(&part).and_then(|()| stream.write(&part)).unwrap();
    }
    project.write("e.feather", file.into_inner().unwrap());
    project.write("hub/data-00000-of-00001.arrow", stream.into_inner().unwrap());

    let numbers = |row: usize| Vec::from_iter((0..WIDTH).map(|place| value(row, place).to_string())).join(",");
    let header = String::from_iter((0..WIDTH).map(|place| format!(",{place}")));
    project.write(
        "f.csv",
        lines(&format!(",label{header}\n"), |row| format!("r{row},{},{}", spelled(row, ""), numbers(row))),
    );
    project.write(
        "g.csv",
        lines("id,label,embedding\n", |row| format!("r{row},{},\"[{}]\"", spelled(row, "NA"), numbers(row))),
    );
    let object =
        |row| format!(r#"{{"id": "r{row}", "label": {}, "embedding": [{}]}}"#, spelled(row, "NaN"), numbers(row));
    project.write("h.jsonl", lines("", object));

    let both = "c.parquet --set source.columns.embedding=embedding";
    for source in
        ["a.parquet", "b.parquet", both, "d.parquet", "spark", "e.feather", "hub", "f.csv", "g.csv", "h.jsonl"]
    {
        assert_eq!(extracted(&project, source), clean, "{source}");
    }
}

#[test]
fn numpys_arrays_give_the_clean_rows() {
    let (project, clean) = project();
    let by_row =
        npy("<f4", "False", "12, 11", (0..ROWS * WIDTH).flat_map(|i| value(i / WIDTH, i % WIDTH).to_le_bytes()));
    let by_column = (0..ROWS * WIDTH).flat_map(|i| f64::from(value(i % ROWS, i / ROWS)).to_be_bytes());
    let y =
        npy("<i8", "False", "12,", (0..ROWS).flat_map(|row| label(row).map_or(-1, |label| label as i64).to_le_bytes()));
    project.write("a.npy", &by_row);
    project.write("b.npy", npy(">f8", "True", "12, 1, 11", by_column));
    project.write("y.npy", &y);
    project.write("c.npz", zipped(&[("X.npy", &by_row), ("y.npy", &y)]));
    for source in ["a.npy --labels y.npy", "b.npy --labels y.npy", "c.npz"] {
        assert_eq!(extracted(&project, source).columns()[1..], clean.columns()[1..], "{source}");
    }
    project.write("cut.npy", &by_row[..300]);
    project.write("vast.npy", npy("<f4", "False", "1000000000, 768", [0; 8].into_iter()));
    project.write("cut.parquet", "PAR1");
    for (source, expected) in [("cut.npy", "cut short"), ("vast.npy", "limit of 4 GB"), ("cut.parquet", "cut short")] {
        assert_fails(&mut project.command(&format!("extract {source}")), &[expected]);
    }
}

#[test]
fn one_frame_gives_the_same_labels_in_every_format() {
    let (project, clean) = project();
    project.write_table("bare.parquet", batch([("id", ids()), ("embedding", points(0..ROWS))]));
    project.write_table("labels.parquet", batch([("id", ids()), ("label", labels())]));
    let missing = ["", "nan", "<NA>", "-1.0"];
    project.write("labels.csv", lines("id,label\n", |row| format!("r{row},{}", spelled(row, missing[row % 4]))));
    project.write(
        "labels.jsonl",
        lines("", |row| format!(r#"{{"id": "r{row}", "label": {}}}"#, spelled(row, ["null", "NaN"][row % 2]))),
    );

    let by_row = |cell: &dyn Fn(usize) -> String| {
        Vec::from_iter((0..ROWS).map(|row| format!(r#""r{row}": {}"#, cell(row)))).join(",")
    };
    project.write("labels.json", format!(r#"{{"label": {{{}}}}}"#, by_row(&|row| spelled(row, "null"))));

    let text = |text: String| format!(r#"<c t="inlineStr"><is><t>{text}</t></is></c>"#);
    let number = |row| label(row).map_or(String::new(), |label| format!("<c><v>{label}</v></c>"));
    let header =
        format!("<row>{}</row><row>{}{}</row>", text("Our labels".into()), text("ID".into()), text("Label".into()));
    let rows = lines(&header, |row| format!("<row>{}{}</row>", text(format!("r{row}")), number(row)));
    let links = |kind: &str, target: &str| {
        let kind = format!("http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}");
        format!(r#"<Relationships><Relationship Id="a" Type="{kind}" Target="{target}"/></Relationships>"#)
    };
    let workbook = zipped(&[
        ("_rels/.rels", links("officeDocument", "xl/workbook.xml").as_bytes()),
        ("xl/workbook.xml", br#"<workbook><sheets><sheet name="One" r:id="a"/></sheets></workbook>"#),
        ("xl/_rels/workbook.xml.rels", links("worksheet", "worksheets/one.xml").as_bytes()),
        ("xl/worksheets/one.xml", format!("<worksheet><sheetData>{rows}</sheetData></worksheet>").as_bytes()),
    ]);
    project.write("labels.xlsx", workbook);
    for ending in ["parquet", "csv", "jsonl", "json", "xlsx"] {
        assert_eq!(extracted(&project, &format!("bare.parquet --labels labels.{ending}")), clean, "{ending}");
    }
    project.write("lists.jsonl", r#"{"id": "r0", "label": ["a"]}"#);
    assert_fails(&mut project.command("extract bare.parquet --labels lists.jsonl"), &["\"label\"", "holds lists"]);
}

#[test]
fn splits_are_never_merged_and_the_advice_works() {
    let (project, _) = project();
    let table = project.table("clean.parquet");
    for (i, [train, other]) in [
        ["train-0.parquet", "valid-0.parquet"],
        ["Train.parquet", "Dev.parquet"],
        ["default/train/0.parquet", "default/test/0.parquet"],
        ["birds_training.parquet", "birds_val2017.parquet"],
        ["split=train/0.parquet", "split=validation/0.parquet"],
    ]
    .into_iter()
    .enumerate()
    {
        project.write_table(&format!("{i}/{train}"), table.slice(3, 9));
        project.write_table(&format!("{i}/{other}"), table.slice(0, 3));
        assert_fails(&mut project.command(&format!("extract {i}")), &["several splits", "source.prefix=train"]);
        assert_eq!(project.json(&format!("extract {i} --set source.prefix=train"))["rows"], 9);
    }
    for (i, name) in ["train/a", "train/b", "train/_unlabeled", "valid/a"].into_iter().enumerate() {
        project.write(&format!("photos/{name}/{i}.png"), photo(0, i));
    }
    assert_fails(&mut project.command("extract tiny.toml"), &["several splits", "source.prefix=train"]);
    extracted(&project, "tiny.toml --set classes=2 --set source.prefix=train");
    assert_eq!(project.column("out/cls.parquet", "label"), ["", "a", "b"]);
}
