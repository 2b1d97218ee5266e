//! Compiles [`policy`] to a BPF search tree. The kernel takes ten times as long to load the same rules as a list.

mod policy;

use std::collections::BTreeMap;
use std::io;

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, c_int, sock_filter};

use crate::error::{Context, check};

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;

const NUMBER_AT: u32 = 0;
const ARCHITECTURE_AT: u32 = 4;

/// Every piece of code ends in a return on all its paths, so pieces join without jumps between them.
type Code = Vec<sock_filter>;

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    Allow,
    Fail(c_int),
    WithoutFlags(c_int),
    Socket,
    SocketPair,
    Personality,
    Ioctl,
    Clone3,
}

/// Confines this process and its descendants. It needs `CAP_SYS_ADMIN` and sets no `no_new_privs`, so `sudo` works.
///
/// Seccomp cannot read `clone3`'s flags, so that call gets `ENOSYS`. The agent needs it to start commands in a cgroup:
/// it is admitted with `clone3_pass` in two argument registers that the kernel ignores.
pub fn install(clone3_pass: Option<[u64; 2]>) -> io::Result<()> {
    load_filter(compile(clone3_pass))
}

/// Leaves this process its memory, the clock and the descriptors that it has.
pub fn install_for_computing() -> io::Result<()> {
    rustix::thread::set_no_new_privs(true)?;
    load_filter(compile_rules(policy::COMPUTING.iter().map(|&call| (call as u32, Rule::Allow)).collect(), None))
}

fn load_filter(mut code: Code) -> io::Result<()> {
    let program = libc::sock_fprog { len: code.len() as u16, filter: code.as_mut_ptr() };
    // SAFETY: `program` describes `code`, which outlives the call; the kernel copies it.
    check(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &program) })
        .context("install the seccomp filter")?;
    Ok(())
}

fn rules() -> BTreeMap<u32, Rule> {
    let allowed = policy::ALLOWED.iter().chain(policy::ALLOWED_LEGACY).map(|&call| (call, Rule::Allow));
    let refused = policy::REFUSED.iter().map(|&call| (call, Rule::Fail(libc::EPERM)));
    let checked = [
        (libc::SYS_clone, Rule::WithoutFlags(policy::NAMESPACE_FLAGS)),
        (libc::SYS_unshare, Rule::WithoutFlags(policy::NAMESPACE_FLAGS | policy::NEW_TIME_FLAG)),
        (libc::SYS_clone3, Rule::Clone3),
        (libc::SYS_socket, Rule::Socket),
        (libc::SYS_socketpair, Rule::SocketPair),
        (libc::SYS_personality, Rule::Personality),
        (libc::SYS_ioctl, Rule::Ioctl),
    ];
    allowed.chain(refused).chain(checked).map(|(call, rule)| (call as u32, rule)).collect()
}

fn compile(pass: Option<[u64; 2]>) -> Code {
    compile_rules(rules(), pass)
}

fn compile_rules(rules: BTreeMap<u32, Rule>, pass: Option<[u64; 2]>) -> Code {
    let end = rules.keys().last().map_or(0, |last| last + 1);
    // Each run of calls with one rule, by its first number. The last run covers all higher numbers, x32's included.
    let mut runs: Vec<(u32, Rule)> =
        (0..=end).map(|call| (call, rules.get(&call).copied().unwrap_or(Rule::Fail(libc::ENOSYS)))).collect();
    runs.dedup_by_key(|run| run.1);
    let native = [load(NUMBER_AT), tree(&runs, pass)].concat();
    [load(ARCHITECTURE_AT), branch(BPF_JEQ, ARCHITECTURE, native, fail(libc::ENOSYS))].concat()
}

fn tree(runs: &[(u32, Rule)], pass: Option<[u64; 2]>) -> Code {
    if let [(_, rule)] = runs {
        return leaf(*rule, pass);
    }
    let (low, high) = runs.split_at(runs.len() / 2);
    branch(BPF_JGE, high[0].0, tree(high, pass), tree(low, pass))
}

fn leaf(rule: Rule, pass: Option<[u64; 2]>) -> Code {
    let when = |argument: u32, values: &[c_int], then, otherwise| {
        [load(argument_at(argument)), one_of(values, then, otherwise)].concat()
    };
    let no_protocol = || fail(libc::EPROTONOSUPPORT);
    match rule {
        Rule::Allow => allow(),
        Rule::Fail(errno) => fail(errno),
        Rule::WithoutFlags(flags) => {
            [load(argument_at(0)), branch(BPF_JSET, flags as u32, fail(libc::EPERM), allow())].concat()
        }
        Rule::Personality => when(0, policy::PERSONALITIES, allow(), fail(libc::EPERM)),
        Rule::Ioctl => {
            let (only, unknown) = (|bits| statement(BPF_ALU | BPF_AND, bits), || fail(libc::ENOTTY));
            let by_type = [only(0xff00), one_of(&[policy::FILESYSTEM_IOCTL_TYPE], unknown(), allow())].concat();
            let others = one_of(policy::REFUSED_IOCTLS, unknown(), by_type);
            [load(argument_at(1)), only(0xffff), one_of(policy::COMMON_IOCTLS, allow(), others)].concat()
        }
        Rule::SocketPair => when(0, &[libc::AF_UNIX], allow(), fail(libc::EAFNOSUPPORT)),
        Rule::Socket => {
            let protocol = when(2, policy::INTERNET_PROTOCOLS, allow(), no_protocol());
            let without_flags = statement(BPF_ALU | BPF_AND, 0xf);
            let internet =
                [load(argument_at(1)), without_flags, one_of(policy::INTERNET_TYPES, protocol, fail(libc::EPERM))];
            let netlink = when(2, policy::NETLINK_PROTOCOLS, allow(), no_protocol());
            let rest = one_of(&[libc::AF_NETLINK], netlink, fail(libc::EAFNOSUPPORT));
            when(0, &[libc::AF_UNIX], allow(), one_of(&[libc::AF_INET, libc::AF_INET6], internet.concat(), rest))
        }
        Rule::Clone3 => match pass {
            None => fail(libc::ENOSYS),
            // All four words are folded into one test, so timing does not tell how much of a guess was right.
            Some(pass) => {
                let words = pass.into_iter().flat_map(|word| [word as u32, (word >> 32) as u32]);
                let mut code = statement(libc::BPF_LDX | libc::BPF_IMM, 0);
                for (word, at) in words.zip((argument_at(2)..).step_by(4)) {
                    code.extend(load(at));
                    code.extend(statement(BPF_ALU | libc::BPF_XOR, word));
                    code.extend(statement(BPF_ALU | libc::BPF_OR | libc::BPF_X, 0));
                    code.extend(statement(libc::BPF_MISC | libc::BPF_TAX, 0));
                }
                [code, branch(BPF_JEQ, 0, allow(), fail(libc::ENOSYS))].concat()
            }
        },
    }
}

/// Where the low half of an argument is. Both architectures are little-endian.
fn argument_at(index: u32) -> u32 {
    16 + 8 * index
}

fn statement(code: u32, k: u32) -> Code {
    vec![sock_filter { code: code as u16, jt: 0, jf: 0, k }]
}

fn load(offset: u32) -> Code {
    statement(BPF_LD | BPF_ABS, offset)
}

fn allow() -> Code {
    statement(BPF_RET, libc::SECCOMP_RET_ALLOW)
}

fn fail(errno: c_int) -> Code {
    statement(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32)
}

fn branch(test: u32, k: u32, then: Code, otherwise: Code) -> Code {
    let code = (BPF_JMP | test) as u16;
    let head = match u8::try_from(otherwise.len()) {
        Ok(jt) => vec![sock_filter { code, jt, jf: 0, k }],
        // Only an unconditional jump reaches past 255 instructions.
        Err(_) => [vec![sock_filter { code, jt: 0, jf: 1, k }], statement(BPF_JMP, otherwise.len() as u32)].concat(),
    };
    [head, otherwise, then].concat()
}

fn one_of(values: &[c_int], then: Code, otherwise: Code) -> Code {
    values.iter().fold(otherwise, |rest, &value| branch(BPF_JEQ, value as u32, then.clone(), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs the filter as the kernel would, and gives the errno, or 0 for allowed.
    fn verdict(code: &Code, architecture: u32, call: u32, arguments: [u64; 4]) -> u32 {
        let halves = arguments.into_iter().flat_map(|argument| [argument as u32, (argument >> 32) as u32]);
        let data: Vec<u32> = [call, architecture, 0, 0].into_iter().chain(halves).collect();
        let (mut at, mut a, mut x) = (0, 0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = code[at];
            let jump = |taken: bool| usize::from(if taken { jt } else { jf });
            at += 1;
            match code {
                0x20 => a = data[k as usize / 4],
                0x01 => x = k,
                0x07 => x = a,
                0x54 => a &= k,
                0xa4 => a ^= k,
                0x4c => a |= x,
                0x05 => at += k as usize,
                0x15 => at += jump(a == k),
                0x35 => at += jump(a >= k),
                0x45 => at += jump(a & k != 0),
                0x06 => return k & 0xffff,
                other => panic!("opcode {other:#x}"),
            }
        }
    }

    #[test]
    fn tree_gives_each_call_its_listed_verdict() {
        let (code, rules) = (compile(None), rules());
        for call in (0..1024).chain([0x4000_0000, 0x4000_0001, u32::MAX]) {
            let expected = match rules.get(&call) {
                Some(Rule::Allow) => 0,
                Some(Rule::Fail(errno)) => *errno,
                Some(_) => continue,
                None => libc::ENOSYS,
            };
            assert_eq!(verdict(&code, ARCHITECTURE, call, [0; 4]), expected as u32, "call {call}");
            assert_eq!(verdict(&code, 0x4000_0003, call, [0; 4]), libc::ENOSYS as u32);
        }
    }

    #[test]
    fn no_flags_make_a_namespace() {
        let (code, mut rng) = (compile(None), fastrand::Rng::with_seed(1));
        for _ in 0..5000 {
            let flags = rng.u64(..) & rng.u64(..) & rng.u64(..);
            let allowed = verdict(&code, ARCHITECTURE, libc::SYS_clone as u32, [flags, 0, 0, 0]) == 0;
            assert_eq!(allowed, flags & 0x7e02_0000 == 0, "{flags:#x}");
        }
    }

    #[test]
    fn a_filesystems_own_ioctls_are_refused_whatever_their_size() {
        let (code, mut rng) = (compile(None), fastrand::Rng::with_seed(2));
        for number in 0..=0xffff {
            let is_refused =
                matches!(number, 0x6600 | 0x6603..=0x660a | 0x660c..=0x66ff | 0x7601 | 0x7602 | 0x583b | 0x9431);
            let found = verdict(&code, ARCHITECTURE, libc::SYS_ioctl as u32, [0, rng.u64(..) << 16 | number, 0, 0]);
            assert_eq!(found, if is_refused { libc::ENOTTY as u32 } else { 0 }, "{number:#x}");
        }
    }

    #[test]
    fn clone3_needs_every_bit_of_the_pass() {
        let pass = [0x0123_4567_89ab_cdef, 0xfedc_ba98_7654_3210];
        let code = compile(Some(pass));
        let attempt = |[a, b]: [u64; 2]| verdict(&code, ARCHITECTURE, libc::SYS_clone3 as u32, [0, 0, a, b]);
        assert_eq!(attempt(pass), 0);
        for bit in 0..128 {
            let mut guess = pass;
            guess[bit / 64] ^= 1 << (bit % 64);
            assert_eq!(attempt(guess), libc::ENOSYS as u32);
        }
    }

    #[test]
    fn the_kernel_refuses_a_computing_process_files_sockets_and_other_processes() {
        use std::os::unix::process::CommandExt;
        let calls = [
            libc::SYS_openat,
            libc::SYS_socket,
            libc::SYS_clone3,
            libc::SYS_execve,
            libc::SYS_ptrace,
            libc::SYS_prlimit64,
        ];
        let mut child = std::process::Command::new("/bin/true");
        // SAFETY: with these arguments each call fails and does nothing, whether or not it is refused.
        unsafe {
            child.pre_exec(move || {
                install_for_computing()?;
                let is_refused = |call: &libc::c_long| {
                    check(libc::syscall(*call, -1, 0, 0, 0)).is_err_and(|it| it.raw_os_error() == Some(libc::ENOSYS))
                };
                libc::_exit(10 + calls.into_iter().filter(is_refused).count() as i32)
            })
        };
        assert_eq!(child.status().unwrap().code(), Some(10 + calls.len() as i32));
    }
}
