//! Keeps the process's resident memory close to what it really uses.

/// By default glibc gives each thread an arena that stays at its peak, and tasks move between
/// threads. It also hands large buffers back to the kernel only to fault them in again.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
pub fn tune_allocator(workers: usize) {
    let arenas = i32::try_from(workers.div_ceil(4)).unwrap_or(1);
    for (setting, value) in
        [(libc::M_ARENA_MAX, arenas), (libc::M_MMAP_THRESHOLD, 4 << 20), (libc::M_TRIM_THRESHOLD, 32 << 20)]
    {
        // SAFETY: it takes two integers, and only sets a parameter under the allocator's own lock.
        unsafe { libc::mallopt(setting, value) };
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn tune_allocator(_workers: usize) {}
