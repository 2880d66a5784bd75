//! Tunes glibc's allocator for transfers, whose buffers of a few MiB pass between many threads.

/// By default each thread keeps the freed buffers of an arena of its own, which doubles the peak
/// memory, while other buffers go back to the kernel and are faulted in again for the next chunk.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
pub fn tune() {
    use std::ffi::c_int;

    const M_TRIM_THRESHOLD: c_int = -1;
    const M_MMAP_THRESHOLD: c_int = -3;
    const M_ARENA_MAX: c_int = -8;
    unsafe extern "C" {
        fn mallopt(parameter: c_int, value: c_int) -> c_int;
    }
    for (parameter, value) in
        [(M_ARENA_MAX, 1), (M_MMAP_THRESHOLD, 5 << 20), (M_TRIM_THRESHOLD, 16 << 20)]
    {
        // SAFETY: it takes only numbers, and no other thread has started.
        unsafe { mallopt(parameter, value) };
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn tune() {}
