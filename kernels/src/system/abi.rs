//! The C symbols that Polars looks up in an expression plugin (interface 0.1).

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use polars_arrow::ffi::{ArrowSchema, export_field_to_c, import_field_from_c};
use polars_core::prelude::*;
use polars_ffi::version_0::{SeriesExport, export_series, import_series_buffer};
use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};
use serde::de::DeserializeOwned;

/// A function that Polars can call. The implementing type holds its keyword arguments.
pub trait Kernel: DeserializeOwned + Sync {
    /// False for kernels that Polars already calls from every thread, a morsel at a time.
    const PARALLEL: bool = true;
    fn dtype(&self, inputs: &[Field]) -> PolarsResult<DataType>;
    fn run(&self, inputs: &[Series]) -> PolarsResult<Series>;
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

static POOL: LazyLock<Result<ThreadPool, ThreadPoolBuildError>> = LazyLock::new(|| {
    let limit = std::env::var("POLARS_MAX_THREADS").ok();
    let threads = limit.and_then(|text| text.trim().parse().ok());
    ThreadPoolBuilder::new()
        .num_threads(threads.unwrap_or(0))
        .thread_name(|i| format!("polars-eval-{i}"))
        .build()
});

fn parse<K: Kernel>(pickled: &[u8]) -> PolarsResult<K> {
    serde_pickle::from_slice(pickled, Default::default())
        .map_err(|error| polars_err!(ComputeError: "bad kernel arguments: {error}"))
}

/// Polars takes an untouched output as failure, and then asks for the message.
fn attempt<T>(work: impl FnOnce() -> PolarsResult<T>) -> Option<T> {
    let message = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => return Some(value),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "PANIC".to_owned(),
    };
    LAST_ERROR.set(CString::new(message).unwrap_or_default());
    None
}

/// # Safety
/// `inputs` must point to `count` exported series, which this call consumes, and `out` must be
/// valid for a write.
pub unsafe fn call<K: Kernel>(
    inputs: *mut SeriesExport,
    count: usize,
    kwargs: &[u8],
    out: *mut SeriesExport,
) {
    let result = attempt(|| {
        let inputs = unsafe { import_series_buffer(inputs, count) }?;
        let kernel = parse::<K>(kwargs)?;
        if !K::PARALLEL {
            return Ok(export_series(&kernel.run(&inputs)?));
        }
        let pool = POOL.as_ref();
        let pool = pool.map_err(|error| polars_err!(ComputeError: "no threads: {error}"))?;
        Ok(export_series(&pool.install(|| kernel.run(&inputs))?))
    });
    if let Some(series) = result {
        unsafe { out.write(series) }
    }
}

/// # Safety
/// `inputs` must hold valid Arrow schemas, and `out` must be valid for a write.
pub unsafe fn field<K: Kernel>(inputs: &[ArrowSchema], kwargs: &[u8], out: *mut ArrowSchema) {
    let result = attempt(|| {
        let import = |schema| Ok(Field::from(&unsafe { import_field_from_c(schema) }?));
        let inputs: Vec<Field> = inputs.iter().map(import).collect::<PolarsResult<_>>()?;
        let name = inputs.first().map(|f| f.name().clone()).unwrap_or_default();
        let field = Field::new(name, parse::<K>(kwargs)?.dtype(&inputs)?);
        Ok(export_field_to_c(&field.to_arrow(CompatLevel::newest())))
    });
    if let Some(schema) = result {
        unsafe { out.write(schema) }
    }
}

#[unsafe(no_mangle)]
extern "C" fn _polars_plugin_get_version() -> u32 {
    let (major, minor) = polars_ffi::get_version();
    (u32::from(major) << 16) | u32::from(minor)
}

#[unsafe(no_mangle)]
extern "C" fn _polars_plugin_get_last_error_message() -> *const c_char {
    LAST_ERROR.with_borrow(|message| message.as_ptr())
}

/// Publishes a [`Kernel`] under the name that Python gives to `register_plugin_function`.
macro_rules! export {
    ($name:literal, $kernel:ty) => {
        const _: () = {
            use polars_arrow::ffi::ArrowSchema;
            use polars_ffi::version_0::{CallerContext, SeriesExport};
            use std::slice::from_raw_parts;

            #[unsafe(export_name = concat!("_polars_plugin_", $name))]
            unsafe extern "C" fn call(
                inputs: *mut SeriesExport,
                count: usize,
                kwargs: *const u8,
                length: usize,
                out: *mut SeriesExport,
                _: *const CallerContext,
            ) {
                unsafe {
                    let kwargs = from_raw_parts(kwargs, length);
                    $crate::system::abi::call::<$kernel>(inputs, count, kwargs, out)
                }
            }

            #[unsafe(export_name = concat!("_polars_plugin_field_", $name))]
            unsafe extern "C" fn field(
                inputs: *const ArrowSchema,
                count: usize,
                out: *mut ArrowSchema,
                kwargs: *const u8,
                length: usize,
            ) {
                unsafe {
                    let kwargs = from_raw_parts(kwargs, length);
                    $crate::system::abi::field::<$kernel>(
                        from_raw_parts(inputs, count),
                        kwargs,
                        out,
                    )
                }
            }
        };
    };
}
pub(crate) use export;
