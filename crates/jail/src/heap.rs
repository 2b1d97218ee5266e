//! Settings for the C library's allocator.

/// A stream frees and takes the same large buffers all the time. By default glibc gives them back to the kernel each
/// time, and then has to fault them in again. Call it before any thread is started.
pub fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    for (setting, mib) in [(libc::M_TRIM_THRESHOLD, 16), (libc::M_TOP_PAD, 1), (libc::M_MMAP_THRESHOLD, 4)] {
        // SAFETY: it takes no pointer, and only sets a number that the allocator reads.
        unsafe { libc::mallopt(setting, mib << 20) };
    }
}
