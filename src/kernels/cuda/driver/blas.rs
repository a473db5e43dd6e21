//! cuBLASLt. Its matrices are column-major, so it is asked for the transpose of each product: `b' a'`.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use candle_core::cuda::WrapErr;
use candle_core::cuda::cudarc::cublaslt::result::{self, CublasError};
use candle_core::cuda::cudarc::cublaslt::sys::{
    self, cublasComputeType_t::*, cublasLtEpilogue_t::*, cublasLtMatmulDescAttributes_t::*,
    cublasLtMatmulPreferenceAttributes_t::*, cublasLtMatrixLayoutAttribute_t::*, cudaDataType_t::*,
};
use candle_core::cuda::cudarc::driver::sys::CUstream;
use candle_core::cuda::cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use candle_core::{DType, Error, Result};

use crate::kernels::cuda::lock::lock;
use crate::kernels::cuda::problem::{Addresses, Matrix, Problem};

/// What NVIDIA recommends for Hopper.
const WORKSPACE: usize = 32 << 20;

type Outcome<T> = std::result::Result<T, CublasError>;

/// One of cuBLASLt's objects, with the function that destroys it.
struct Owned<T: Copy>(T, unsafe fn(T) -> Outcome<()>);

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: nothing else holds the object.
        let _ = unsafe { self.1(self.0) };
    }
}

impl<T: Copy> Owned<T> {
    /// `value` has the type that cuBLASLt documents for `attribute`. It checks the size.
    fn set<A, V>(
        &self,
        setter: unsafe fn(T, A, *const c_void, usize) -> Outcome<()>,
        attribute: A,
        value: V,
    ) -> Outcome<()> {
        // SAFETY: the value is copied during the call.
        unsafe { setter(self.0, attribute, (&raw const value).cast(), size_of::<V>()) }
    }
}

struct Described {
    operation: Owned<sys::cublasLtMatmulDesc_t>,
    /// `b`, `a` and the result.
    layouts: [Owned<sys::cublasLtMatrixLayout_t>; 3],
}

fn describe(problem: &Problem, bias: Option<u64>) -> Outcome<Described> {
    let layout = |matrix: &Matrix| {
        let kind = match matrix.dtype {
            DType::F16 => CUDA_R_16F,
            DType::BF16 => CUDA_R_16BF,
            _ => CUDA_R_32F,
        };
        let (along, lines) =
            if matrix.transposed { (matrix.rows, matrix.columns) } else { (matrix.columns, matrix.rows) };
        let layout = result::create_matrix_layout(kind, along as u64, lines as u64, matrix.lead as i64)?;
        let (layout, set) = (Owned(layout, result::destroy_matrix_layout), result::set_matrix_layout_attribute);
        if problem.batches > 1 {
            layout.set(set, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, problem.batches as i32)?;
            layout.set(set, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.stride as i64)?;
        }
        Ok::<_, CublasError>(layout)
    };
    let compute = if problem.tf32 { CUBLAS_COMPUTE_32F_FAST_TF32 } else { CUBLAS_COMPUTE_32F };
    let operation = Owned(result::create_matmul_desc(compute, CUDA_R_32F)?, result::destroy_matmul_desc);
    let set = result::set_matmul_desc_attribute;
    operation.set(set, CUBLASLT_MATMUL_DESC_TRANSA, i32::from(problem.b.transposed))?;
    operation.set(set, CUBLASLT_MATMUL_DESC_TRANSB, i32::from(problem.a.transposed))?;
    if let Some(bias) = bias {
        let epilogue = if problem.gelu { CUBLASLT_EPILOGUE_GELU_BIAS } else { CUBLASLT_EPILOGUE_BIAS };
        operation.set(set, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue)?;
        operation.set(set, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias)?;
    }
    Ok(Described { operation, layouts: [layout(&problem.b)?, layout(&problem.a)?, layout(&problem.out)?] })
}

pub struct Blas {
    handle: Owned<sys::cublasLtHandle_t>,
    workspace: CudaSlice<u8>,
    algorithms: Mutex<HashMap<Problem, sys::cublasLtMatmulAlgo_t>>,
}

// SAFETY: cuBLASLt's handle may be used from any thread, and one stream orders the uses of the workspace.
unsafe impl Send for Blas {}
// SAFETY: as above.
unsafe impl Sync for Blas {}

impl Blas {
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        let handle = Owned(result::create_handle().map_err(Error::wrap)?, result::destroy_handle);
        Ok(Self { handle, workspace: stream.alloc_zeros(WORKSPACE).w()?, algorithms: Mutex::default() })
    }

    fn algorithm(&self, problem: &Problem, bias: Option<u64>) -> Outcome<sys::cublasLtMatmulAlgo_t> {
        if let Some(algorithm) = lock(&self.algorithms).get(problem) {
            return Ok(*algorithm);
        }
        let wishes = Owned(result::create_matmul_pref()?, result::destroy_matmul_pref);
        let set = result::set_matmul_pref_attribute;
        wishes.set(set, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, WORKSPACE as u64)?;
        // A split sum is added up in f32 and in a fixed order, or not split at all.
        let scheme = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32;
        wishes.set(set, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, if problem.is_by_row { 0 } else { scheme })?;
        for attribute in [
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
        ] {
            wishes.set(set, attribute, problem.alignment)?;
        }
        let Described { operation, layouts: [b, a, out] } = describe(problem, bias)?;
        // SAFETY: every object lives through the call.
        let found =
            unsafe { result::get_matmul_algo_heuristic(self.handle.0, operation.0, b.0, a.0, out.0, out.0, wishes.0) }?;
        lock(&self.algorithms).insert(*problem, found.algo);
        Ok(found.algo)
    }

    /// Takes the algorithm that suits the `typical` problem, or `problem`'s own if cuBLASLt will not have that.
    pub fn multiply(
        &self,
        stream: CUstream,
        problem: &Problem,
        typical: &Problem,
        at: &Addresses,
        alpha: f32,
    ) -> Result<()> {
        let with = |chosen_for: &Problem| {
            let algorithm = self.algorithm(chosen_for, at.bias)?;
            let Described { operation, layouts: [b, a, out] } = describe(problem, at.bias)?;
            let (beta, workspace) =
                (f32::from(at.residual.is_some()), self.workspace.device_ptr(self.workspace.stream()).0);
            // SAFETY: the layouts were read off the tensors at these addresses.
            unsafe {
                result::matmul(
                    self.handle.0,
                    operation.0,
                    (&raw const alpha).cast(),
                    (&raw const beta).cast(),
                    at.b as _,
                    b.0,
                    at.a as _,
                    a.0,
                    at.residual.unwrap_or(at.out) as _,
                    out.0,
                    at.out as _,
                    out.0,
                    &algorithm,
                    workspace as _,
                    WORKSPACE,
                    stream.cast(),
                )
            }
        };
        match with(typical) {
            Err(CublasError(sys::cublasStatus_t::CUBLAS_STATUS_NOT_SUPPORTED)) if typical != problem => with(problem),
            outcome => outcome,
        }
        .map_err(|error| Error::msg(format!("cuBLASLt failed with {error} on {problem:?}")))
    }
}
