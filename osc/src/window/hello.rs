//! What a rank says of itself and of the window that it wants, and what all must agree on.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use rustix::thread::{CpuSet, sched_getaffinity};
use shm_segment::{Capacity, ProcView};

use super::kinds::{Flavour, MAX_COUNTERS, Memory, Spec};
use super::meeting::{NO_VIEW, Whereabouts};
use crate::bootstrap::Bootstrap;
use crate::report::ending;
use crate::settings::{Settings, Transport, strays};
use crate::transport::node::{random_token, stable_hash};
use crate::transport::port::Port;
use crate::transport::roster::Viewpoint;
use crate::{Error, Result};

/// Changes with any record, control block or message. It also shows a different byte order.
pub(super) const VERSION: u64 = u64::from_be_bytes(*b"osc-rma6");

/// What each rank says of itself.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Hello {
    pub(super) version: u64,
    pub(super) token: u64,
    pub(super) place: Whereabouts,
    pub(super) machine: u64,
    /// Names the control group that limits its memory, or that none does.
    pub(super) memory_group: u32,
    pub(super) has_network: u32,
    /// The processors that it may run on, folded.
    pub(super) cpus: [u64; 4],
    pub(super) len: u64,
    pub(super) unit: u64,
    pub(super) element: u64,
    pub(super) element_name: [u8; 32],
    pub(super) counters: u32,
    /// Whether it gathers a report when the job ends, which would wait for good for a rank that does not.
    pub(super) reports: u32,
    /// Whether its environment has names that look like settings, and are none.
    pub(super) has_strays: u16,
    /// Whether its memory is a range of addresses, of which only some are mapped.
    pub(super) is_unbounded: u16,
    pub(super) align_log2: u8,
    pub(super) flavour: u8,
    pub(super) contiguous: u8,
    pub(super) membarrier: u8,
}

impl Hello {
    pub(super) fn viewpoint(&self, group: &dyn Bootstrap) -> Viewpoint {
        Viewpoint { rank: group.own_rank(), size: group.rank_count(), node: self.place.node, cpus: self.cpus }
    }
}

/// The running kernel; and that with what else must be equal for processes to share /proc.
static PLACE: LazyLock<(u64, u64)> = LazyLock::new(|| {
    let machine = stable_hash(
        std::fs::read("/proc/sys/kernel/random/boot_id")
            .unwrap_or_else(|_| std::fs::read("/etc/hostname").unwrap_or_default()),
    );
    (machine, ProcView::own().map_or(NO_VIEW, |view| stable_hash((machine, view))))
});

static MEMORY_GROUP: LazyLock<u32> = LazyLock::new(|| stable_hash(&Capacity::get().group) as u32);

pub(super) fn hello(group: &dyn Bootstrap, port: &Port, spec: &Spec) -> Result<(Hello, &'static Settings)> {
    let settings = Settings::get()?;
    check(spec)?;
    let (flavour, (machine, view)) = (spec.memory.flavour(), *PLACE);
    let alone = group.port().is_some() || settings.transport == Transport::Fabric && flavour != Flavour::Shared;
    let node = match &*settings.node {
        _ if alone => stable_hash(group.own_rank()),
        "" => machine,
        name => stable_hash(name),
    };
    let mut element_name = [0; 32];
    element_name.iter_mut().zip(spec.element.bytes()).for_each(|(to, from)| *to = from);
    let hello = Hello {
        version: VERSION,
        token: if group.own_rank() == 0 { random_token()? } else { 0 },
        place: Whereabouts { node, view },
        machine,
        memory_group: *MEMORY_GROUP,
        has_network: port.has_network().into(),
        cpus: allowed_cpus(),
        len: spec.memory.len() as u64,
        unit: spec.unit as u64,
        element: stable_hash(&spec.element),
        element_name,
        counters: spec.counters,
        reports: ending::is_wanted().into(),
        has_strays: (!strays().is_empty()).into(),
        is_unbounded: matches!(spec.memory, Memory::Unbounded { .. }).into(),
        align_log2: spec.align.ilog2() as u8,
        flavour: flavour as u8,
        contiguous: matches!(spec.memory, Memory::Shared { contiguous: true, .. }).into(),
        membarrier: (flavour == Flavour::Dynamic && shm_segment::membarrier::register()).into(),
    };
    Ok((hello, settings))
}

/// The processors that this thread may run on, folded. They only tune waits and locks, so a recent answer will do, and
/// asking is a tenth of a small window's cost.
fn allowed_cpus() -> [u64; 4] {
    const FRESH_FOR: Duration = Duration::from_millis(1);
    thread_local!(static LAST: Cell<Option<(Instant, [u64; 4])>> = const { Cell::new(None) });
    let now = Instant::now();
    if let Some((_, cpus)) = LAST.get().filter(|&(asked, _)| now - asked < FRESH_FOR) {
        return cpus;
    }
    let Ok(set) = sched_getaffinity(None) else { return [u64::MAX; 4] };
    let mut cpus = [0; 4];
    for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).take(set.count() as usize) {
        cpus[cpu / 64 % 4] |= 1 << (cpu % 64);
    }
    LAST.set(Some((now, cpus)));
    cpus
}

/// Names the running kernel, and so the machine.
pub fn machine() -> u64 {
    PLACE.0
}

fn check(spec: &Spec) -> Result<()> {
    if let Memory::Unavailable(error) = &spec.memory {
        Err(error.clone())
    } else if spec.memory.len() > isize::MAX as usize {
        Err(Error::OutOfMemory { bytes: spec.memory.len(), reason: "the size overflows".into() })
    } else if spec.unit == 0 && !spec.lenient {
        Err(Error::argument("the element size or displacement unit is 0"))
    } else if !spec.align.is_power_of_two() || spec.align > 1 << 30 {
        Err(Error::argument(format!("the alignment {} is not a power of two up to 1 GiB", spec.align)))
    } else if spec.counters > MAX_COUNTERS {
        Err(Error::argument(format!("a window has at most {MAX_COUNTERS} notification counters")))
    } else {
        Ok(())
    }
}

pub(super) fn check_agreement(all: &[Hello]) -> Result<()> {
    let same = |what, key: fn(&Hello) -> u64, show: fn(&Hello) -> String| {
        all.iter().position(|hello| key(hello) != key(&all[0])).map_or(Ok(()), |rank| {
            let detail = format!("rank 0 has {}, rank {rank} has {}", show(&all[0]), show(&all[rank]));
            Err(Error::Disagreement { what, detail })
        })
    };
    same("the engine's version or byte order", |hello| hello.version, |hello| format!("{:#x}", hello.version))?;
    let flavour = |hello: &Hello| bytemuck::checked::try_cast(hello.flavour).map_or("another", Flavour::name).into();
    same("the window's flavour", |hello| hello.flavour.into(), flavour)?;
    let element = |hello: &Hello| String::from_utf8_lossy(&hello.element_name).trim_end_matches('\0').into();
    let switch = |hello: &Hello| if hello.reports != 0 { "it on" } else { "it off" }.into();
    same("OSC_REPORT", |hello| hello.reports.into(), switch)?;
    same("the element type", |hello| hello.element, element)?;
    same("the number of notification counters", |hello| hello.counters.into(), |hello| hello.counters.to_string())
}
