//! What this process uses, and what it may ask of the kernel.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

fn filter(calls: &[i64], listed: SeccompAction, others: SeccompAction) -> BpfProgram {
    let architecture = std::env::consts::ARCH.try_into().expect("an architecture that seccompiler knows");
    let rules = calls.iter().map(|&call| (call, vec![])).collect();
    SeccompFilter::new(rules, others, listed, architecture).and_then(BpfProgram::try_from).expect("a valid filter")
}

/// Makes these system calls fail with `EPERM` in every thread, as a container's profile may.
pub fn deny(calls: &[i64]) {
    let program = filter(calls, SeccompAction::Errno(libc::EPERM as u32), SeccompAction::Allow);
    seccompiler::apply_filter_all_threads(&program).expect("a seccomp filter");
}

/// Makes any thread that enters this system call stay there for two seconds, and then kills the process.
///
/// The kernel holds the thread for an answer that never comes. A trap would not do: on a thread that blocks signals, as
/// the agent does, it kills at once.
pub fn stall_and_die_in(call: i64) {
    // seccompiler has no such action, so another one stands in for it.
    let mut program = filter(&[call], SeccompAction::Trap, SeccompAction::Allow);
    for instruction in program.iter_mut().filter(|instruction| instruction.k == libc::SECCOMP_RET_TRAP) {
        instruction.k = libc::SECCOMP_RET_USER_NOTIF;
    }
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr().cast() };
    let in_all_threads = libc::SECCOMP_FILTER_FLAG_TSYNC | libc::SECCOMP_FILTER_FLAG_TSYNC_ESRCH;
    let flags = in_all_threads | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    // SAFETY: the instructions have the kernel's layout, and it copies them.
    let listener = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    };
    assert!(listener >= 0, "no seccomp listener: {}", std::io::Error::last_os_error());
    std::thread::spawn(move || {
        let mut held = libc::pollfd { fd: listener as i32, events: libc::POLLIN, revents: 0 };
        // SAFETY: `held` is one valid entry, and the other calls take no memory.
        unsafe {
            while libc::poll(&mut held, 1, -1) != 1 {}
            libc::sleep(2);
            libc::raise(libc::SIGKILL);
        }
    });
}

/// Runs `body` in a new thread, once to warm up and once more with each of its system calls trapped and not made.
/// Gives the number of those, and how much the thread's `counter` grew meanwhile. Use it only in a rank.
pub fn count_calls(
    body: &mut (dyn FnMut() -> osc::Result<()> + Send),
    counter: fn() -> u64,
) -> osc::Result<(u64, u64)> {
    thread_local!(static TRAPPED: AtomicU64 = const { AtomicU64::new(0) });
    extern "C" fn trapped(_: libc::c_int) {
        TRAPPED.with(|count| count.fetch_add(1, Relaxed));
    }
    // SAFETY: the handler only counts.
    unsafe { libc::signal(libc::SIGSYS, trapped as *const () as libc::sighandler_t) };
    let program = filter(&[libc::SYS_rt_sigreturn, libc::SYS_exit], SeccompAction::Allow, SeccompAction::Trap);
    let measure = || {
        body()?;
        seccompiler::apply_filter(&program).expect("a seccomp filter");
        let before = counter();
        body()?;
        Ok((TRAPPED.with(|count| count.load(Relaxed)), counter() - before))
    };
    std::thread::scope(|scope| scope.spawn(measure).join().expect("no panic"))
}

/// Sends this thread a signal that it ignores, a hundred times a second from now on, as a sampling profiler does.
pub fn interrupt_this_thread_often() {
    extern "C" fn ignore(_: libc::c_int) {}
    // SAFETY: the handler does nothing, and the thread is one of a rank, which ends with its process.
    unsafe {
        libc::signal(libc::SIGPROF, ignore as *const () as libc::sighandler_t);
        let thread = libc::pthread_self();
        std::thread::spawn(move || {
            while libc::pthread_kill(thread, libc::SIGPROF) == 0 {
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
        });
    }
}

/// The memory that the shared heap's pages take.
pub fn heap_bytes() -> u64 {
    let fd = osc::internal::Heap::global().expect("a heap").segment().handle().fd;
    fs::metadata(format!("/proc/self/fd/{fd}")).expect("/proc").blocks() * 512
}

/// The number of open descriptors.
pub fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").expect("/proc").count()
}

/// The lines of `/proc/self/maps`.
pub fn mappings() -> Vec<String> {
    fs::read_to_string("/proc/self/maps").expect("/proc").lines().map(String::from).collect()
}

/// Each thread's name, and its directory in `/proc`.
pub fn threads() -> Vec<(String, std::path::PathBuf)> {
    let tasks = fs::read_dir("/proc/self/task").expect("/proc").flatten().map(|task| task.path());
    tasks.filter_map(|task| Some((fs::read_to_string(task.join("comm")).ok()?.trim().to_owned(), task))).collect()
}

/// A number from `/proc/self/status`, such as `RssShmem` in KiB.
pub fn status(field: &str) -> u64 {
    let text = fs::read_to_string("/proc/self/status").expect("/proc");
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.split_whitespace().next());
    value.and_then(|value| value.parse().ok()).expect("a numeric field")
}

/// Leaves this thread with no more rights than any process of its user.
pub fn drop_capabilities() {
    const VERSION_3: u32 = 0x2008_0522;
    let (header, sets) = ([VERSION_3, 0], [0u32; 6]);
    // SAFETY: both arrays have the size that this version of the call reads.
    assert_eq!(unsafe { libc::syscall(libc::SYS_capset, header.as_ptr(), sets.as_ptr()) }, 0);
}

/// Lowers one of this process's limits for good.
pub fn set_limit(resource: libc::__rlimit_resource_t, limit: u64) {
    // SAFETY: the pointer is to a whole structure.
    assert_eq!(unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: limit, rlim_max: limit }) }, 0);
}

/// Lowers `ulimit -n` to 200, and opens files until there is room for just `spare` more.
pub fn all_descriptors_but(spare: usize) -> Vec<fs::File> {
    set_limit(libc::RLIMIT_NOFILE, 200);
    let mut files = Vec::from_iter(std::iter::from_fn(|| fs::File::open("/dev/null").ok()));
    files.truncate(files.len() - spare);
    files
}
