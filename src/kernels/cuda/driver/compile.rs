//! Compiling each instance of a kernel at its first use, so that a model's sizes are constants in it.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::sync::{Arc, Mutex};

use candle_core::cuda::WrapErr;
use candle_core::cuda::cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
use candle_core::cuda::cudarc::driver::{CudaContext, CudaFunction};
use candle_core::cuda::cudarc::nvrtc::{result, sys};
use candle_core::{Error, Result};

use crate::kernels::cuda::launch::{Compiled, KernelCache, Launch};
use crate::kernels::cuda::lock::lock;

/// The driver takes PTX for the oldest architecture on to any later one, and keeps what it makes of it on disk.
const OPTIONS: [&str; 4] =
    ["--gpu-architecture=compute_80", "--std=c++17", "--device-as-default-execution-space", "-lineinfo"];

/// By GPU and name.
static LOADED: Mutex<BTreeMap<(usize, String), CudaFunction>> = Mutex::new(BTreeMap::new());

pub fn function(context: &Arc<CudaContext>, launch: &Launch, cache: &dyn KernelCache) -> Result<CudaFunction> {
    let key = (context.ordinal(), launch.name.clone());
    if let Some(function) = lock(&LOADED).get(&key) {
        return Ok(function.clone());
    }
    let (source, mut version) = (launch.sources.concat(), [0; 2]);
    // SAFETY: it writes the two numbers.
    unsafe { sys::nvrtcVersion(&mut version[0], &mut version[1]) }.result().map_err(Error::wrap)?;
    let recipe = format!("NVRTC {version:?} {OPTIONS:?} {}\n{source}", launch.name);
    let (ptx, symbol) = (cache.obtain(&recipe, &|| compile(&source, &launch.name)))
        .map_err(|error| Error::msg(format!("cannot compile the kernel {}: {error:#}", launch.name)))?;
    let function = context.load_module(ptx.into()).w()?.load_function(&symbol).w()?;
    if launch.shared > 0 {
        function.set_attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, launch.shared as i32).w()?;
    }
    Ok(lock(&LOADED).entry(key).or_insert(function).clone())
}

fn compile(source: &str, name: &str) -> anyhow::Result<Compiled> {
    let (source, name) = (CString::new(source)?, CString::new(name)?);
    let program = result::create_program(&source, None)?;
    // SAFETY: the program lives until the last line, and its strings, which end in NUL, are copied before that.
    unsafe {
        let text = |start| CStr::from_ptr(start).to_string_lossy().into_owned();
        let build = || {
            sys::nvrtcAddNameExpression(program, name.as_ptr()).result()?;
            if result::compile_program(program, &OPTIONS).is_err() {
                anyhow::bail!(text(result::get_program_log(program)?.as_ptr()));
            }
            let mut symbol = std::ptr::null();
            sys::nvrtcGetLoweredName(program, name.as_ptr(), &mut symbol).result()?;
            Ok((text(result::get_ptx(program)?.as_ptr()), text(symbol)))
        };
        let built = build();
        result::destroy_program(program)?;
        built
    }
}
