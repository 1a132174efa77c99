//! Settings of glibc's allocator, whose defaults keep much memory that towline has freed.

/// Call it before any thread is started. Memory that is freed in one arena is of no use to a thread of another.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub(crate) fn tune(arenas: usize) {
    // This is the default, but unless it is set, the first large chart raises it, and such blocks are then never returned.
    const SMALLEST_MAPPED_BLOCK: libc::c_int = 128 << 10;
    // SAFETY: neither call takes a pointer, and a value that is refused changes nothing.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, arenas.try_into().unwrap_or(libc::c_int::MAX));
        libc::mallopt(libc::M_MMAP_THRESHOLD, SMALLEST_MAPPED_BLOCK);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(crate) fn tune(_arenas: usize) {}
