//! The two ways to make a process. On cgroup v2 it is born in the cgroup that it is meant for.

use std::ffi::{c_int, c_void};
use std::io;
use std::mem::MaybeUninit;

use rustix::process::{DumpableBehavior, Pid, set_dumpable_behavior};
use stockade_wire::CgroupEntry;

const CLONE_INTO_CGROUP: u64 = 1 << 33;
const SHARING: c_int = libc::CLONE_VM | libc::CLONE_VFORK;
const STACK: usize = 64 * 1024;

/// Gives the child's pid in the parent, and nothing in the child.
pub fn fork(entry: &CgroupEntry) -> io::Result<Option<Pid>> {
    // SAFETY: the agent has one thread, so no lock is copied while held. Without CLONE_VM `clone3` is a fork.
    let pid = unsafe {
        match entry {
            CgroupEntry::Clone { fd, pass } => {
                let arguments = into_cgroup(*fd);
                libc::syscall(libc::SYS_clone3, &arguments, size_of_val(&arguments), pass[0], pass[1]) as i32
            }
            _ => libc::fork(),
        }
    };
    if pid < 0 { Err(io::Error::last_os_error()) } else { Ok(Pid::from_raw(pid)) }
}

fn into_cgroup(fd: i32) -> libc::clone_args {
    // SAFETY: it holds only integers.
    let none = unsafe { std::mem::zeroed() };
    libc::clone_args { flags: CLONE_INTO_CGROUP, cgroup: fd as u64, exit_signal: libc::SIGCHLD as u64, ..none }
}

/// Makes children that borrow this process's memory until they execute a program, which saves copying it.
pub struct Lender {
    stack: Box<[MaybeUninit<u128>]>,
}

type Body<'a> = &'a mut dyn FnMut() -> c_int;

impl Lender {
    /// There is none on a host where a change of user opens a process to tracing: that would open this one too.
    pub fn new(entry: &CgroupEntry) -> Option<Self> {
        let stays_closed = crate::is_on_gvisor()
            || std::fs::read("/proc/sys/fs/suid_dumpable").is_ok_and(|it| it == b"0\n" || it == b"2\n");
        let is_able = cfg!(target_arch = "x86_64") || !matches!(entry, CgroupEntry::Clone { .. });
        (stays_closed && is_able).then(|| Self { stack: Box::new_uninit_slice(STACK / size_of::<u128>()) })
    }

    /// Returns when the child has executed a program, or has ended with what `body` gave.
    ///
    /// # Safety
    ///
    /// The child may be killed at any point, so `body` must not panic. If it was allocating or freeing then, this process
    /// must end without using the heap. It has 64 KiB of stack.
    pub unsafe fn spawn(&mut self, entry: &CgroupEntry, mut body: Body) -> io::Result<Pid> {
        let (stack, body) = (self.stack.as_mut_ptr_range(), (&raw mut body).cast());
        // SAFETY: the stack is the child's alone, and this process stands still for as long as the child uses it and
        // `body`. Every signal is blocked, and the child's handlers are its own.
        let pid = unsafe {
            match entry {
                #[cfg(target_arch = "x86_64")]
                CgroupEntry::Clone { fd, pass } => {
                    let mut arguments = into_cgroup(*fd);
                    arguments.flags |= SHARING as u64;
                    (arguments.stack, arguments.stack_size) = (stack.start as u64, STACK as u64);
                    clone3(&arguments, *pass, body)
                }
                _ => match libc::clone(begin, stack.end.cast(), SHARING | libc::SIGCHLD, body) {
                    -1 => Err(io::Error::last_os_error()),
                    pid => Ok(pid),
                },
            }
        }?;
        // The setting belongs to the memory, and the child's change of user has reset it.
        let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
        Pid::from_raw(pid).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }
}

extern "C" fn begin(body: *mut c_void) -> c_int {
    // SAFETY: `Lender::spawn` passed a pointer to a `Body`, which outlives the call.
    crate::keeper::exit(unsafe { (*body.cast::<Body>())() })
}

/// The C library has no `clone3`, and a child on another stack cannot return from its `syscall`.
///
/// # Safety
///
/// `arguments` must name a stack whose top is aligned, and `body` must be what [`begin`] takes.
#[cfg(target_arch = "x86_64")]
unsafe fn clone3(arguments: &libc::clone_args, pass: [u64; 2], body: *mut c_void) -> io::Result<i32> {
    let result: i64;
    // SAFETY: the parent goes on as after any system call. The child never leaves this block.
    unsafe {
        std::arch::asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rdi, r8",
            "call {begin}",
            "ud2",
            "2:",
            begin = sym begin,
            inlateout("rax") libc::SYS_clone3 => result,
            in("rdi") arguments,
            in("rsi") size_of_val(arguments),
            in("rdx") pass[0],
            in("r10") pass[1],
            in("r8") body,
            out("rcx") _,
            out("r11") _,
        );
    }
    if result < 0 { Err(io::Error::from_raw_os_error(-result as i32)) } else { Ok(result as i32) }
}
