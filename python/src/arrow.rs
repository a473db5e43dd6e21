//! Taking a column from Python through Arrow's C interface.

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use arrow_array::{ArrayRef, make_array};
use newkind::Embeddings;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::work::{check_process, exception};

pub fn column(array: &Bound<PyAny>) -> PyResult<ArrayRef> {
    let (schema, array): (Bound<PyCapsule>, Bound<PyCapsule>) = array.call_method0("__arrow_c_array__")?.extract()?;
    let schema = schema.pointer_checked(Some(c"arrow_schema"))?.cast::<FFI_ArrowSchema>();
    let array = array.pointer_checked(Some(c"arrow_array"))?.cast::<FFI_ArrowArray>();
    // SAFETY: capsules of these names hold these structs, and both are alive. The array is moved out of its own.
    let data = unsafe { from_ffi(FFI_ArrowArray::from_raw(array.as_ptr()), schema.as_ref()) };
    data.map(make_array).map_err(|error| PyValueError::new_err(error.to_string()))
}

/// A copy, which work may go on reading after Python has moved on.
pub fn embeddings(array: &Bound<PyAny>) -> PyResult<Embeddings> {
    check_process()?;
    let column = column(array)?;
    array.py().detach(|| Embeddings::from_arrow(&column)).map_err(exception)
}
