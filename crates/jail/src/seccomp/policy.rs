//! Which system calls a sandbox may make. One that is in no list here gets `ENOSYS`, as on an older kernel.

use libc::*;

/// Allowed with any arguments.
#[rustfmt::skip]
pub const ALLOWED: &[c_long] = &[
    // Descriptors and their data
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_preadv, SYS_pwritev, SYS_preadv2,
    SYS_pwritev2, SYS_lseek, SYS_close, SYS_close_range, SYS_dup, SYS_dup3, SYS_fcntl, SYS_flock, SYS_pipe2,
    SYS_splice, SYS_tee, SYS_copy_file_range, SYS_readahead, SYS_fallocate, SYS_ftruncate, SYS_truncate, SYS_fsync,
    SYS_fdatasync, SYS_syncfs, SYS_sync_file_range, SYS_memfd_create,
    SYS_io_setup, SYS_io_destroy, SYS_io_submit, SYS_io_cancel, SYS_io_getevents,
    // Paths
    SYS_openat, SYS_openat2, SYS_fstat, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_fstatfs, SYS_faccessat,
    SYS_faccessat2, SYS_getdents64, SYS_getcwd, SYS_chdir, SYS_fchdir, SYS_chroot, SYS_mkdirat, SYS_mknodat,
    SYS_unlinkat, SYS_renameat, SYS_renameat2, SYS_linkat, SYS_symlinkat, SYS_readlinkat, SYS_fchmod, SYS_fchmodat,
    FCHMODAT2, SYS_fchown, SYS_fchownat, SYS_utimensat, SYS_umask,
    SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr, SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_listxattr,
    SYS_llistxattr, SYS_flistxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr,
    // Waiting
    SYS_ppoll, SYS_pselect6, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_eventfd2,
    SYS_signalfd4, SYS_inotify_init1, SYS_inotify_add_watch, SYS_inotify_rm_watch, SYS_futex, SYS_futex_waitv,
    SYS_set_robust_list, SYS_get_robust_list, SYS_restart_syscall,
    // Memory
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_msync, SYS_mincore, SYS_mlock,
    SYS_mlock2, SYS_munlock, SYS_mlockall, SYS_munlockall, SYS_membarrier, MSEAL, SYS_get_mempolicy,
    SYS_pkey_alloc, SYS_pkey_free, SYS_pkey_mprotect,
    // Processes. Tracing reaches only the sandbox's own, and never the agent.
    SYS_execve, SYS_execveat, SYS_exit, SYS_exit_group, SYS_wait4, SYS_waitid, SYS_getpid, SYS_getppid, SYS_gettid,
    SYS_set_tid_address, SYS_rseq, SYS_prctl, SYS_setsid, SYS_getsid, SYS_setpgid, SYS_getpgid, SYS_pidfd_open,
    SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_getrlimit, SYS_setrlimit, SYS_prlimit64, SYS_getrusage,
    SYS_seccomp, SYS_landlock_create_ruleset, SYS_landlock_add_rule, SYS_landlock_restrict_self,
    // Scheduling
    SYS_sched_yield, SYS_sched_getaffinity, SYS_sched_setaffinity, SYS_sched_getparam, SYS_sched_setparam,
    SYS_sched_getscheduler, SYS_sched_setscheduler, SYS_sched_getattr, SYS_sched_setattr, SYS_sched_get_priority_max,
    SYS_sched_get_priority_min, SYS_sched_rr_get_interval, SYS_getpriority, SYS_setpriority, SYS_ioprio_get,
    SYS_ioprio_set, SYS_getcpu,
    // Signals
    SYS_kill, SYS_tkill, SYS_tgkill, SYS_pidfd_send_signal, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn,
    SYS_rt_sigpending, SYS_rt_sigsuspend, SYS_rt_sigtimedwait, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo,
    SYS_sigaltstack,
    // Identity
    SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getresuid, SYS_getresgid, SYS_getgroups, SYS_setuid,
    SYS_setgid, SYS_setreuid, SYS_setregid, SYS_setresuid, SYS_setresgid, SYS_setfsuid, SYS_setfsgid, SYS_setgroups,
    SYS_capget, SYS_capset,
    // Time
    SYS_clock_gettime, SYS_clock_getres, SYS_clock_nanosleep, SYS_nanosleep, SYS_gettimeofday, SYS_times,
    SYS_getitimer, SYS_setitimer, SYS_timer_create, SYS_timer_delete, SYS_timer_settime, SYS_timer_gettime,
    SYS_timer_getoverrun, SYS_timerfd_create, SYS_timerfd_settime, SYS_timerfd_gettime,
    // Sockets that exist. Making one is restricted below.
    SYS_bind, SYS_listen, SYS_accept, SYS_accept4, SYS_connect, SYS_shutdown, SYS_getsockname, SYS_getpeername,
    SYS_getsockopt, SYS_setsockopt, SYS_sendto, SYS_recvfrom, SYS_sendmsg, SYS_recvmsg, SYS_sendmmsg, SYS_recvmmsg,
    // System V and POSIX IPC, in the sandbox's own namespace
    SYS_shmget, SYS_shmat, SYS_shmdt, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl, SYS_msgget,
    SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink, SYS_mq_timedsend, SYS_mq_timedreceive,
    SYS_mq_notify, SYS_mq_getsetattr,
    // Facts
    SYS_uname, SYS_sysinfo, SYS_getrandom, SYS_sync, SYS_sendfile, SYS_fadvise64,
];

/// Older forms of the calls above, which only x86-64 has.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
pub const ALLOWED_LEGACY: &[c_long] = &[
    SYS_open, SYS_creat, SYS_stat, SYS_lstat, SYS_access, SYS_getdents, SYS_mkdir, SYS_rmdir, SYS_mknod, SYS_unlink,
    SYS_rename, SYS_link, SYS_symlink, SYS_readlink, SYS_chmod, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes,
    SYS_futimesat, SYS_dup2, SYS_pipe, SYS_poll, SYS_select, SYS_epoll_create, SYS_epoll_wait, SYS_eventfd,
    SYS_signalfd, SYS_inotify_init, SYS_fork, SYS_vfork, SYS_getpgrp, SYS_pause, SYS_alarm, SYS_time, SYS_arch_prctl,
];
#[cfg(not(target_arch = "x86_64"))]
pub const ALLOWED_LEGACY: &[c_long] = &[];

/// Refused with `EPERM`, which programs report more clearly than `ENOSYS`.
#[rustfmt::skip]
pub const REFUSED: &[c_long] = &[
    SYS_mount, SYS_umount2, SYS_pivot_root, SYS_open_tree, SYS_move_mount, SYS_fsopen, SYS_fsconfig, SYS_fsmount,
    SYS_fspick, SYS_mount_setattr, SYS_setns, SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_io_uring_setup,
    SYS_io_uring_enter, SYS_io_uring_register, SYS_add_key, SYS_request_key, SYS_keyctl, SYS_open_by_handle_at,
    SYS_init_module, SYS_finit_module, SYS_delete_module, SYS_kexec_load, SYS_reboot, SYS_swapon, SYS_swapoff,
    SYS_syslog, SYS_acct, SYS_quotactl, SYS_settimeofday, SYS_clock_settime, SYS_sethostname, SYS_setdomainname,
];

/// Flags that `clone` and `unshare` may not have.
pub const NAMESPACE_FLAGS: c_int =
    CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET;
/// Only `unshare` has this one; in `clone` the bit is part of the exit signal.
pub const NEW_TIME_FLAG: c_int = 0x80;

/// Other families, `AF_VSOCK` among them, are refused. So is whatever would make the host load a protocol's module.
pub const INTERNET_TYPES: &[c_int] = &[SOCK_STREAM, SOCK_DGRAM];
pub const INTERNET_PROTOCOLS: &[c_int] = &[0, IPPROTO_TCP, IPPROTO_UDP, IPPROTO_ICMP, IPPROTO_ICMPV6];
pub const NETLINK_PROTOCOLS: &[c_int] = &[NETLINK_ROUTE, NETLINK_SOCK_DIAG];

/// Plain Linux, no address randomisation (for debuggers), and the query.
pub const PERSONALITIES: &[c_int] = &[0, ADDR_NO_RANDOMIZE, -1];

/// The `ioctl`s of type `f` are a filesystem's own, such as ext4's for moving extents. An overlay passes none of them on,
/// and they are refused where there is no overlay too. The numbers are without their size and direction.
pub const FILESYSTEM_IOCTL_TYPE: c_int = 0x6600;
/// Of those: `FS_IOC_GETFLAGS`, `FS_IOC_SETFLAGS` and `FS_IOC_FIEMAP`, which any filesystem has.
pub const COMMON_IOCTLS: &[c_int] = &[0x6601, 0x6602, 0x660b];
/// The rest that ext4 takes from anyone: `FS_IOC_GETVERSION`, `FS_IOC_SETVERSION`, `FS_IOC_GETFSMAP` and
/// `FS_IOC_GETFSLABEL`.
pub const REFUSED_IOCTLS: &[c_int] = &[0x7601, 0x7602, 0x583b, 0x9431];

const FCHMODAT2: c_long = 452;
const MSEAL: c_long = 462;

/// All that an isolate's process may call. None of these names a file, an address or another process.
#[rustfmt::skip]
pub const COMPUTING: &[c_long] = &[
    SYS_read, SYS_write, SYS_recvfrom, SYS_sendto, SYS_close, SYS_brk, SYS_mmap, SYS_mprotect, SYS_mremap, SYS_munmap,
    SYS_madvise, SYS_clock_gettime, SYS_clock_nanosleep, SYS_getrandom, SYS_rt_sigreturn, SYS_rt_sigprocmask,
    SYS_sigaltstack, SYS_setrlimit, SYS_restart_syscall, SYS_exit, SYS_exit_group,
];
