//! A scratch folder with a model, some photos and a cache of its own.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use arrow_array::{ArrayRef, FixedSizeListArray, Float32Array, RecordBatch, RecordBatchReader, StringArray};
use image::{ImageFormat, Rgb, RgbImage};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

pub const CLASSES: [&str; 4] = ["red", "green", "blue", "yellow"];
/// Those of the classes, and purple.
const COLOURS: [[u8; 3]; 5] = [[200, 20, 20], [20, 200, 20], [20, 20, 200], [200, 200, 20], [200, 20, 200]];

/// A PNG of a class's colour, with noise of its own.
pub fn photo(class: usize, number: usize) -> Vec<u8> {
    let mut rng = rand::rngs::ChaCha8Rng::seed_from_u64((1000 * class + number) as u64);
    let image = RgbImage::from_fn(48, 40, |_, _| Rgb(COLOURS[class].map(|value| value + rng.random_range(0..55))));
    let mut bytes = Cursor::new(Vec::new());
    image.write_to(&mut bytes, ImageFormat::Png).unwrap();
    bytes.into_inner()
}

pub fn texts<T: AsRef<str>>(values: impl IntoIterator<Item = Option<T>>) -> ArrayRef {
    Arc::new(values.into_iter().collect::<StringArray>())
}

/// `values` as a column of embeddings.
pub fn lists(values: Vec<f32>, width: usize) -> ArrayRef {
    let item = Arc::new(arrow_schema::Field::new_list_field(arrow_schema::DataType::Float32, true));
    Arc::new(FixedSizeListArray::new(item, width as i32, Arc::new(Float32Array::from(values)), None))
}

pub struct Project(tempfile::TempDir);

impl Project {
    /// With `tiny.toml`, which runs the tiny model on `photos/`, and that folder yet to be filled.
    pub fn empty() -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        super::tiny_model::write(&project.path("model"), false);
        project.write(
            "tiny.toml",
            "classes = 4\ndevice = 'cpu'\nsource.path = 'photos'\nbackbone.model = 'model'\nfinetune.trial = true\n",
        );
        project
    }

    /// `each` photos of four classes. Half of the red and half of the green ones are labelled.
    pub fn with_photos(each: usize) -> Self {
        let project = Self::empty();
        for (class, number) in (0..4).flat_map(|class| (0..each).map(move |number| (class, number))) {
            let folder = if class < 2 && number % 2 == 0 { CLASSES[class] } else { "_unlabeled" };
            project.write(&format!("photos/{folder}/{}-{number}.png", CLASSES[class]), photo(class, number));
        }
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Copies the files under the folder `from`, if there is one.
    pub fn copy_in(&self, from: &Path, to: &str) {
        for file in walkdir::WalkDir::new(from).into_iter().flatten().filter(|file| file.file_type().is_file()) {
            self.write(&format!("{to}/{}", file.relative_path().display()), fs::read(file.path()).unwrap());
        }
    }

    pub fn write_table(&self, name: &str, batch: RecordBatch) {
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
        writer.write(&batch).unwrap();
        self.write(name, writer.into_inner().unwrap());
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_newkind"));
        command.args(arguments.split_whitespace()).current_dir(self.0.path()).stdin(Stdio::null());
        command
            .env("NEWKIND_CACHE", self.path("cache"))
            .env("HF_HUB_CACHE", self.path("hub"))
            .env("HF_HUB_OFFLINE", "1");
        command
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        succeed(&mut self.command(arguments))
    }

    /// What each stage did, as in `"fresh computed"`.
    #[track_caller]
    pub fn outcomes(&self, arguments: &str) -> String {
        of_stages(&self.json(arguments), "outcome")
    }

    pub fn table(&self, name: &str) -> RecordBatch {
        let reader =
            ParquetRecordBatchReaderBuilder::try_new(File::open(self.path(name)).unwrap()).unwrap().build().unwrap();
        let schema = reader.schema();
        arrow_select::concat::concat_batches(&schema, &reader.map(Result::unwrap).collect::<Vec<_>>()).unwrap()
    }

    /// A column as text, with `""` for null.
    pub fn column(&self, name: &str, column: &str) -> Vec<String> {
        let table = self.table(name);
        (0..table.num_rows())
            .map(|row| arrow_cast::display::array_value_to_string(&table[column], row).unwrap())
            .collect()
    }

    /// The hashes of the results in an output folder.
    pub fn results(&self, out: &str) -> BTreeMap<PathBuf, blake3::Hash> {
        let is_result = |entry: &walkdir::DirEntry| {
            ![".newkind", "previous", "settings.toml"].iter().any(|name| entry.file_name() == *name)
        };
        let files =
            walkdir::WalkDir::new(self.path(out)).min_depth(1).into_iter().filter_entry(is_result).map(Result::unwrap);
        let hash = |path: PathBuf| {
            (path.strip_prefix(self.path(out)).unwrap().into(), blake3::hash(&fs::read(&path).unwrap()))
        };
        files.filter(|entry| entry.file_type().is_file()).map(|entry| hash(entry.into_path())).collect()
    }
}

pub fn of_stages(result: &Value, field: &str) -> String {
    result["stages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|stage| stage[field].as_str().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

#[track_caller]
pub fn succeed(command: &mut Command) -> Value {
    let output = command.arg("--json").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Asserts a clean failure whose message holds each of `expected`.
#[track_caller]
pub fn assert_fails(command: &mut Command, expected: &[&str]) {
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0), "{command:?}: {message}");
    assert!(
        expected.iter().all(|part| message.contains(part)) && !message.contains("panicked"),
        "{command:?}: {message}"
    );
}
