use rustix::io::{FdFlags, fcntl_getfd};

/// Leaves the caller's session, and closes the descriptors that it leaked to us, so that a long-lived server holds no
/// terminal, and no pipe that someone waits on. Call it before any thread starts.
pub fn leave_caller() {
    let _ = rustix::process::setsid();
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    // The listing stays open meanwhile, so every number in it is.
    for fd in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(|fd| *fd > 2) {
        // SAFETY: the descriptor is open. Rust opens all of its own close-on-exec, so one without that flag was
        // inherited, and nothing in this process owns it.
        unsafe {
            if fcntl_getfd(std::os::fd::BorrowedFd::borrow_raw(fd)) == Ok(FdFlags::empty()) {
                libc::close(fd);
            }
        }
    }
}
