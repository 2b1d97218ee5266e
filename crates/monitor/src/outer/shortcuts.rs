//! Spares gVisor some of the host kernel's slow paths. It gains no right by these.
//!
//! - **`cpuid`.** Where the host allows it, gVisor traps that, to give much the same answers. The C library asks dozens
//!   of times whenever a program starts, which is a third of a small one's time. On other hosts gVisor does without, so
//!   the jail says that this is one. Saved memory is only ever restored on a processor with the same features.
//! - **Private memory barriers.** Each process of `runsc` registers for them, three in turn at a start, and each waits
//!   ten milliseconds for the kernel. Only its KVM platform uses them. A barrier without that would fail, not be skipped.
//! - **The table of descriptors.** A process with threads waits as long again each time that its table grows.

use std::io;
use std::mem::offset_of;
use std::os::fd::IntoRawFd;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, seccomp_data, sock_filter};
use rustix::io::FdFlags;

/// A system call, its first argument, and the error that it gets without being made, or 0 for none.
const ANSWERS: &[(libc::c_long, u32, i32)] = &[
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_arch_prctl, 0x1012, libc::ENODEV), // ARCH_SET_CPUID
    (libc::SYS_membarrier, libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED as u32, 0),
];
/// Above those that `runsc` places itself, and below the usual limit.
const HIGH_DESCRIPTOR: i32 = 1000;

/// For this process and its descendants. It only makes system calls.
pub fn take() -> io::Result<()> {
    let _ = widen_descriptor_table();
    let step = |code: u32, k: u32, skipped: u8| sock_filter { code: code as u16, jt: 0, jf: skipped, k };
    let load = |offset: usize| step(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0);
    let mut filter = [step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0); 5 * ANSWERS.len() + 1];
    for (steps, &(call, argument, error)) in filter.as_chunks_mut().0.iter_mut().zip(ANSWERS) {
        *steps = [
            load(offset_of!(seccomp_data, nr)),
            step(BPF_JMP | BPF_JEQ, call as u32, 3),
            load(offset_of!(seccomp_data, args)),
            step(BPF_JMP | BPF_JEQ, argument, 1),
            step(BPF_RET, libc::SECCOMP_RET_ERRNO | error as u32, 0),
        ];
    }
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: `program` describes `filter`, which outlives the call.
    crate::check(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &program) }).map(drop)
}

/// A child's table reaches only as far as the highest that is open, so one is left open: a pipe that has ended.
fn widen_descriptor_table() -> io::Result<()> {
    let high = rustix::io::fcntl_dupfd_cloexec(io::pipe()?.0, HIGH_DESCRIPTOR)?;
    rustix::io::fcntl_setfd(&high, FdFlags::empty())?;
    let _ = high.into_raw_fd();
    Ok(())
}
