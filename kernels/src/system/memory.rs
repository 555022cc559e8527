//! Large scratch buffers.

/// A zeroed vector, on huge pages where Linux offers them. Page faults and address translation
/// otherwise cost as much as the scatter that fills it.
pub fn zeroed<T: Clone + Default>(length: usize) -> Vec<T> {
    filled(T::default(), length)
}

pub fn filled<T: Clone>(zero: T, length: usize) -> Vec<T> {
    let buffer = vec![zero; length];
    #[cfg(target_os = "linux")]
    {
        const HUGE: usize = 2 << 20;
        let start = buffer.as_ptr() as usize;
        let end = (start + size_of_val(buffer.as_slice())) / HUGE * HUGE;
        let start = start.next_multiple_of(HUGE);
        if start < end {
            // SAFETY: the range lies inside `buffer`, and this advice never changes its contents.
            unsafe { libc::madvise(start as *mut _, end - start, libc::MADV_HUGEPAGE) };
        }
    }
    buffer
}

/// Cuts `buffer` into consecutive pieces of the given lengths, which must fit in it.
pub fn pieces<T>(mut buffer: &mut [T], lengths: impl Iterator<Item = usize>) -> Vec<&mut [T]> {
    let cut = |length| buffer.split_off_mut(..length).unwrap_or_default();
    lengths.map(cut).collect()
}

/// Where each of some consecutive pieces starts, followed by where the last one ends.
pub fn starts(lengths: impl Iterator<Item = usize>) -> Vec<usize> {
    let ends = lengths.scan(0, |end, length| {
        *end += length;
        Some(*end)
    });
    std::iter::once(0).chain(ends).collect()
}

/// Rows per task, such that every task's own table of `slots` counters stays small beside the data.
pub fn stride(rows: usize, slots: usize) -> usize {
    let even = rows.div_ceil(rayon::current_num_threads());
    even.max(4 * slots).max(1 << 14)
}
