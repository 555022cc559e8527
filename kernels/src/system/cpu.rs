//! What the processor offers beyond the portable baseline, chosen at run time.

/// Runs `work`, compiled for AVX2 where the processor has it. Only what is inlined into `work`
/// gains, so mark the closure and what it calls `#[inline(always)]`.
#[inline(always)]
pub fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,bmi2")]
        fn wide<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") {
            // SAFETY: this processor has the instructions.
            return unsafe { wide(work) };
        }
    }
    work()
}

/// Starts loading the cache line after the one that holds `place`.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn prefetch_next<T>(place: &T) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        let next = std::ptr::from_ref(place).cast::<i8>().wrapping_add(64);
        // SAFETY: a prefetch is only a hint, and never faults, whatever the address.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(next) }
    }
}
