//! The library as a Python module. The package in `newkind/` turns Python's values into what these functions take.

mod arrow;
mod work;

use std::ffi::OsString;
use std::path::PathBuf;

use newkind::{Assignment, Cache, Discovery, Image, Run, Settings, Stage, Target, labels_from_arrow};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use serde_json::json;

use work::{exception, supervise};

/// For this module's own memory only. glibc gives a step's buffers back to the system, which slows training by a fifth,
/// and its settings are Python's to keep.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Each row's category, whether that is new, its confidence, whether it is an outlier, and its runner-up.
type Columns = (Vec<usize>, Vec<bool>, Vec<f32>, Vec<bool>, Vec<Option<usize>>);

fn columns(rows: &[Assignment]) -> Columns {
    rows.iter().map(|row| (row.category, row.is_new, row.confidence, row.is_outlier, row.runner_up)).collect()
}

fn overridden(mut settings: Settings, overrides: &[String]) -> PyResult<Settings> {
    overrides.iter().try_for_each(|assignment| settings.set(assignment)).map_err(exception).map(|()| settings)
}

#[pyclass(frozen, module = "newkind._native")]
struct Model(newkind::Model);

#[pymethods]
impl Model {
    #[new]
    fn from_bytes(bytes: &[u8]) -> PyResult<Self> {
        newkind::Model::from_bytes(bytes).map(Self).map_err(exception)
    }

    fn __getnewargs__(&self) -> PyResult<(Vec<u8>,)> {
        Ok((self.0.to_bytes().map_err(exception)?,))
    }

    #[staticmethod]
    fn load(py: Python, path: PathBuf) -> PyResult<Self> {
        py.detach(|| newkind::Model::load(path)).map(Self).map_err(exception)
    }

    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.save(path)).map_err(exception)
    }

    /// As JSON.
    fn description(&self) -> String {
        let (model, found) = (&self.0, self.0.found());
        json!({ "categories": model.categories(), "found": found, "estimate": model.estimate(), "width": model.width(), "settings": model.settings() }).to_string()
    }

    fn assignments(&self) -> Columns {
        columns(self.0.assignments())
    }

    fn predict(&self, py: Python, embeddings: &Bound<PyAny>) -> PyResult<Columns> {
        let embeddings = arrow::embeddings(embeddings)?;
        py.detach(|| self.0.predict(&embeddings).map(|rows| columns(&rows))).map_err(exception)
    }
}

#[pyfunction]
fn fit(
    embeddings: &Bound<PyAny>,
    labels: &Bound<PyAny>,
    overrides: Vec<String>,
    progress: &Bound<PyAny>,
) -> PyResult<Model> {
    let discovery = Discovery::from(overridden(Settings::default(), &overrides)?);
    let (embeddings, labels) =
        (arrow::embeddings(embeddings)?, labels_from_arrow(&arrow::column(labels)?).map_err(exception)?);
    supervise(progress, work::NOTHING_TO_SAVE, move |reporter| discovery.reporter(reporter).fit(&embeddings, &labels))
        .map(Model)
}

/// Returns the bytes of the f32 values, and how many of those a row has.
#[pyfunction]
fn embed<'py>(
    images: Vec<Bound<'py, PyAny>>,
    overrides: Vec<String>,
    progress: &Bound<'py, PyAny>,
) -> PyResult<(Bound<'py, PyByteArray>, usize)> {
    let image = |image: &Bound<PyAny>| match image.extract::<&[u8]>() {
        Ok(bytes) => Ok(Image::Bytes(bytes.into())),
        Err(_) => image.extract().map(Image::File),
    };
    let (images, settings) =
        (images.iter().map(image).collect::<PyResult<_>>()?, overridden(Settings::default(), &overrides)?);
    let found = supervise(progress, work::TIME_TO_SAVE, move |reporter| {
        newkind::embed(images, settings, Cache::from_env()?, reporter)
    })?;
    Ok((PyByteArray::new(progress.py(), bytemuck::cast_slice(found.values())), found.width()))
}

/// `paths` are the source or pipeline, the source in its place, the labels file and the output folder. Returns the
/// summary as JSON.
#[pyfunction]
fn run(
    paths: [Option<PathBuf>; 4],
    set: Vec<String>,
    until: &str,
    force: Vec<String>,
    progress: &Bound<PyAny>,
) -> PyResult<String> {
    let stage = |name: &str| {
        name.parse::<Stage>().map_err(|error| PyValueError::new_err(format!("{name:?} is no stage; {error}")))
    };
    let (last, force) = (stage(until)?, force.iter().map(|name| stage(name)).collect::<PyResult<Vec<_>>>()?);
    let [input, data, labels, out] = paths;
    supervise(progress, work::TIME_TO_SAVE, move |reporter| {
        let (settings, out) = Target { input, data, labels, out, set }.resolve()?;
        Ok(json!(Run::open(settings, out, Cache::from_env()?, reporter)?.execute(last, &force)?).to_string())
    })
}

/// Returns the id of each row that could not be read, and why.
#[pyfunction]
fn predict(
    run: PathBuf,
    source: PathBuf,
    out: PathBuf,
    overrides: Vec<String>,
    progress: &Bound<PyAny>,
) -> PyResult<Vec<(String, String)>> {
    let settings = overridden(Settings::for_source(source), &overrides)?;
    supervise(progress, work::TIME_TO_SAVE, move |reporter| {
        Ok(newkind::predict(&run, settings, &out, Cache::from_env()?, reporter)?.skipped)
    })
}

#[pyfunction]
fn command(program: PathBuf, arguments: Vec<OsString>) -> u8 {
    // SAFETY: only the package's entry point calls this, before it starts any thread.
    unsafe { newkind::command(&program, arguments) }
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Model, command, embed, fit, predict, run};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
