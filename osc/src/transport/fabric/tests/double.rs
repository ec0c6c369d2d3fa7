//! A provider in memory, behind libfabric's own tables, that insists on the rules that software providers waive.
//!
//! A broken rule panics in a C callback, which aborts the test. Data moves as late as the rules allow: when the origin
//! next reads its completion queue. Operations on an endpoint that has closed never end.

#![allow(unsafe_op_in_unsafe_fn, reason = "each callback relies on its caller keeping libfabric's contract")]

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::time::Duration;
use std::{mem, ptr, slice, thread};

use osc_libfabric_sys::*;
use parking_lot::{Mutex, MutexGuard};

const INJECT_SIZE: usize = 64;
const SCRIBBLE: [u8; 64] = [0xa5; 64];

pub static LIBRARY: Library = Library { version: release, getinfo, dupinfo, freeinfo, fabric, strerror };

/// An entry of `fi_getinfo`'s list.
#[derive(Clone, Copy)]
pub struct Entry {
    pub provider: &'static CStr,
    pub fabric: &'static CStr,
    pub domain: &'static CStr,
    /// What it says of its card.
    pub pci_bus: Option<u8>,
    pub speed: usize,
    pub address: Option<[u8; 4]>,
    /// Of its transmit queue.
    pub depth: usize,
    /// The registration modes that it takes up if they are offered, but does not demand.
    pub adopts: i32,
    pub opens: bool,
}

impl Entry {
    pub const fn of(provider: &'static CStr) -> Self {
        Self {
            provider,
            fabric: provider,
            domain: provider,
            pci_bus: None,
            speed: 100,
            address: None,
            depth: 256,
            adopts: 0,
            opens: true,
        }
    }
}

/// Every object, by its address.
pub struct World {
    /// The registration modes that it demands.
    pub mr_mode: i32,
    /// What it offers; if empty, one provider named `strict`.
    pub entries: Vec<Entry>,
    /// The fabrics that have been opened, and the length of the last completion queue.
    pub opened: Vec<&'static CStr>,
    pub completion_depth: usize,
    /// The domain that was last opened, and one that cannot be.
    pub last_domain: &'static CStr,
    pub broken_domain: Option<&'static CStr>,
    /// Unless 0, the code with which every send ends, and with which every read of a completion queue fails.
    pub send_error: c_int,
    pub poll_error: c_int,
    /// How many more sends find no room, and how long the next of those takes.
    pub refusals: usize,
    pub refusal_takes: Duration,
    /// Calls so far that can be made to fail, and which of them will.
    pub steps: usize,
    pub failing_step: usize,
    infos: usize,
    /// The objects that each one needs to stay open.
    needs: BTreeMap<usize, Vec<usize>>,
    regions: BTreeMap<usize, Region>,
    endpoints: BTreeMap<usize, Endpoint>,
    registrations: u64,
}

struct Region {
    memory: Range<usize>,
    access: u64,
    key: u64,
    enabled: bool,
}

#[derive(Default)]
struct Endpoint {
    receives: VecDeque<Operation>,
    outgoing: Vec<Operation>,
    completions: VecDeque<fi_cq_err_entry>,
}

struct Operation {
    /// `FI_SEND`, `FI_RECV`, `FI_READ` or `FI_WRITE`.
    kind: u64,
    context: *mut c_void,
    local: iovec,
    descriptor: usize,
    injected: Option<Vec<u8>>,
    target: usize,
    remote: fi_rma_iov,
}

// SAFETY: the pointers are used only under the world's lock.
unsafe impl Send for World {}

pub fn world() -> MutexGuard<'static, World> {
    static WORLD: Mutex<World> = Mutex::new(World {
        mr_mode: 0,
        entries: Vec::new(),
        opened: Vec::new(),
        completion_depth: 0,
        last_domain: c"",
        broken_domain: None,
        send_error: 0,
        poll_error: 0,
        refusals: 0,
        refusal_takes: Duration::ZERO,
        steps: 0,
        failing_step: 0,
        infos: 0,
        needs: BTreeMap::new(),
        regions: BTreeMap::new(),
        endpoints: BTreeMap::new(),
        registrations: 0,
    });
    WORLD.lock()
}

impl World {
    /// How many objects have not been closed or freed.
    pub fn live(&self) -> usize {
        self.infos + self.needs.len()
    }

    fn demands(&self, mode: i32) -> bool {
        self.mr_mode & mode != 0
    }

    fn step(&mut self, action: impl FnOnce(&mut Self)) -> c_int {
        self.steps += 1;
        if self.steps == self.failing_step {
            return -FI_EIO;
        }
        action(self);
        0
    }

    /// Objects are leaked, so that no address is used twice and a stale one is noticed.
    unsafe fn create<T>(&mut self, object: T, parent: Option<usize>, out: *mut *mut T) -> c_int {
        self.step(|world| {
            assert!(parent.is_none_or(|parent| world.needs.contains_key(&parent)), "the parent is closed");
            *out = leak(object);
            let ops = fi_ops { close: Some(close), bind: Some(bind), control: Some(control), ..Default::default() };
            (*(*out).cast::<fid>()).ops = leak(ops);
            world.needs.insert(*out as usize, parent.into_iter().collect());
        })
    }

    fn check_descriptor(&self, operation: &Operation) {
        if operation.descriptor != 0 || self.demands(FI_MR_LOCAL) {
            let region = self.regions.get(&operation.descriptor).expect("the descriptor is missing or stale");
            assert!(region.allows(operation.kind, operation.local.iov_base as usize, operation.local.iov_len));
        }
    }

    unsafe fn post(&mut self, endpoint: *mut fid_ep, operation: Operation) -> isize {
        self.check_descriptor(&operation);
        let context = &mut *operation.context.cast::<[u8; 64]>();
        assert_ne!(*context, SCRIBBLE, "the context is in use");
        *context = SCRIBBLE;
        let endpoint = self.endpoints.get_mut(&(endpoint as usize)).expect("the endpoint is not enabled");
        if operation.kind == FI_RECV {
            endpoint.receives.push_back(operation);
        } else {
            endpoint.outgoing.push(operation);
        }
        0
    }

    unsafe fn complete(&mut self, endpoint: usize, operation: &Operation, len: usize, err: c_int) {
        self.check_descriptor(operation);
        assert_eq!(mem::replace(&mut *operation.context.cast(), [0u8; 64]), SCRIBBLE, "the context was touched");
        let completions = &mut self.endpoints.get_mut(&endpoint).unwrap().completions;
        if err != 0 {
            // As rxm does.
            completions.push_back(fi_cq_err_entry { err, ..Default::default() });
        }
        completions.push_back(fi_cq_err_entry {
            op_context: operation.context,
            len,
            err,
            prov_errno: err,
            ..Default::default()
        });
    }

    /// Carries out an operation, unless it must wait.
    unsafe fn advance(&mut self, origin: usize, operation: &Operation) -> bool {
        let Some(target) = self.endpoints.get_mut(&operation.target) else { return false };
        let (local, len) = (operation.local.iov_base.cast::<u8>(), operation.local.iov_len);
        let source = operation.injected.as_ref().map_or(local.cast_const(), Vec::as_ptr);
        let mut error = 0;
        if operation.kind == FI_SEND && self.send_error != 0 {
            error = self.send_error;
        } else if operation.kind == FI_SEND {
            let Some(receive) = target.receives.pop_front() else { return false };
            assert!(len <= receive.local.iov_len);
            source.copy_to(receive.local.iov_base.cast(), len);
            self.complete(operation.target, &receive, len, 0);
        } else {
            match self.remote_memory(operation) {
                Some(remote) if operation.kind == FI_READ => remote.copy_to(local, len),
                Some(remote) => source.copy_to(remote, len),
                None => error = FI_EACCES,
            }
        }
        self.complete(origin, operation, 0, error);
        true
    }

    fn remote_memory(&self, operation: &Operation) -> Option<*mut u8> {
        let fi_rma_iov { addr, len, key } = operation.remote;
        let region = self.regions.values().find(|region| region.key == key)?;
        let start = addr as usize + if self.demands(FI_MR_VIRT_ADDR) { 0 } else { region.memory.start };
        let access = if operation.kind == FI_READ { FI_REMOTE_READ } else { FI_REMOTE_WRITE };
        region.allows(access, start, len).then_some(start as *mut u8)
    }

    fn endpoint_of(&self, queue: *mut fid_cq) -> usize {
        let bound = |endpoint: &usize| self.needs[endpoint].contains(&(queue as usize));
        self.endpoints.keys().copied().find(bound).expect("the queue has no endpoint")
    }
}

impl Region {
    fn allows(&self, access: u64, start: usize, len: usize) -> bool {
        self.enabled && self.access & access != 0 && self.memory.start <= start && start + len <= self.memory.end
    }

    unsafe fn assert_mapped(&self) {
        let page = self.memory.start & !(rustix::param::page_size() - 1);
        assert_eq!(libc::msync(page as _, self.memory.end - page, libc::MS_ASYNC), 0, "the region is not mapped");
    }
}

fn leak<T>(value: T) -> *mut T {
    Box::into_raw(Box::new(value))
}

extern "C" fn release() -> u32 {
    version(1, 17)
}

extern "C" fn strerror(code: c_int) -> *const c_char {
    if code == FI_EIO { c"injected" } else { c"refused" }.as_ptr()
}

unsafe extern "C" fn dupinfo(info: *const fi_info) -> *mut fi_info {
    world().infos += 1;
    leak(info.as_ref().copied().unwrap_or_else(|| fi_info {
        tx_attr: leak(Default::default()),
        rx_attr: leak(Default::default()),
        ep_attr: leak(Default::default()),
        domain_attr: leak(Default::default()),
        fabric_attr: leak(Default::default()),
        ..Default::default()
    }))
}

extern "C" fn freeinfo(_: *mut fi_info) {
    world().infos -= 1;
}

unsafe extern "C" fn getinfo(
    _: u32,
    _: *const c_char,
    _: *const c_char,
    _: u64,
    hints: *const fi_info,
    out: *mut *mut fi_info,
) -> c_int {
    let mr_mode = world().mr_mode;
    if (*hints).mode & FI_CONTEXT2 == 0 || (*(*hints).domain_attr).mr_mode & mr_mode != mr_mode {
        return -FI_ENODATA;
    }
    let mut entries = world().entries.clone();
    if entries.is_empty() {
        entries.push(Entry::of(c"strict"));
    }
    *out = ptr::null_mut();
    for entry in entries.iter().rev() {
        let info = &mut *dupinfo(ptr::null());
        info.mode = FI_CONTEXT2;
        (*info.fabric_attr).prov_name = entry.provider.as_ptr().cast_mut();
        (*info.fabric_attr).name = entry.fabric.as_ptr().cast_mut();
        (*info.domain_attr).mr_mode = mr_mode | (*(*hints).domain_attr).mr_mode & entry.adopts;
        (*info.domain_attr).mr_key_size = 4;
        describe_card(entry, info);
        ((*info.tx_attr).size, (*info.tx_attr).inject_size, (*info.rx_attr).size) = (entry.depth, INJECT_SIZE, 256);
        (*info.ep_attr).max_msg_size = 1 << 24;
        info.next = mem::replace(&mut *out, info);
    }
    // The whole list is freed in one call.
    world().infos -= entries.len() - 1;
    0
}

unsafe fn describe_card(entry: &Entry, info: &mut fi_info) {
    (*info.domain_attr).name = entry.domain.as_ptr().cast_mut();
    let mut bus = fi_bus_attr::default();
    if let Some(bus_id) = entry.pci_bus {
        bus.bus_type = FI_BUS_PCI;
        bus.attr.pci = fi_pci_attr { bus_id, ..Default::default() };
    }
    let link_attr = leak(fi_link_attr { speed: entry.speed, ..Default::default() });
    info.nic = leak(fid_nic { bus_attr: leak(bus), link_attr, ..Default::default() });
    if let Some(address) = entry.address {
        let sin_addr = libc::in_addr { s_addr: u32::from_ne_bytes(address) };
        let source = libc::sockaddr_in { sin_family: libc::AF_INET as u16, sin_port: 0, sin_addr, sin_zero: [0; 8] };
        info.addr_format = FI_SOCKADDR_IN;
        (info.src_addr, info.src_addrlen) = (leak(source).cast(), size_of_val(&source));
    }
}

unsafe extern "C" fn fabric(attr: *mut fi_fabric_attr, out: *mut *mut fid_fabric, _: *mut c_void) -> c_int {
    let (mut world, name) = (world(), CStr::from_ptr((*attr).name));
    if world.entries.iter().any(|entry| entry.fabric == name && !entry.opens) {
        return -FI_EIO;
    }
    world.opened.push(name);
    let ops = leak(fi_ops_fabric { domain: Some(domain), trywait: Some(trywait), ..Default::default() });
    world.create(fid_fabric { ops, ..Default::default() }, None, out)
}

extern "C" fn trywait(_: *mut fid_fabric, _: *mut *mut fid, _: c_int) -> c_int {
    0
}

unsafe extern "C" fn domain(
    on: *mut fid_fabric,
    info: *mut fi_info,
    out: *mut *mut fid_domain,
    _: *mut c_void,
) -> c_int {
    let name = CStr::from_ptr((*(*info).domain_attr).name);
    if world().broken_domain == Some(name) {
        return -FI_EIO;
    }
    world().last_domain = name;
    let ops = fi_ops_domain { av_open: Some(av), cq_open: Some(cq), endpoint: Some(endpoint), ..Default::default() };
    let mr = leak(fi_ops_mr { reg: Some(register), ..Default::default() });
    world().create(fid_domain { ops: leak(ops), mr, ..Default::default() }, Some(on as usize), out)
}

unsafe extern "C" fn av(on: *mut fid_domain, _: *mut fi_av_attr, out: *mut *mut fid_av, _: *mut c_void) -> c_int {
    let ops = leak(fi_ops_av { insert: Some(insert), ..Default::default() });
    world().create(fid_av { ops, ..Default::default() }, Some(on as usize), out)
}

unsafe extern "C" fn cq(on: *mut fid_domain, attr: *mut fi_cq_attr, out: *mut *mut fid_cq, _: *mut c_void) -> c_int {
    world().completion_depth = (*attr).size;
    let ops = leak(fi_ops_cq {
        read: Some(read_completion),
        readerr: Some(read_error),
        strerror: Some(own_words),
        ..Default::default()
    });
    world().create(fid_cq { ops, ..Default::default() }, Some(on as usize), out)
}

extern "C" fn own_words(_: *mut fid_cq, _: c_int, _: *const c_void, _: *mut c_char, _: usize) -> *const c_char {
    c"retry count exceeded".as_ptr()
}

unsafe extern "C" fn endpoint(on: *mut fid_domain, _: *mut fi_info, out: *mut *mut fid_ep, _: *mut c_void) -> c_int {
    let cm = leak(fi_ops_cm { getname: Some(getname), ..Default::default() });
    let msg = leak(fi_ops_msg { sendmsg: Some(message::<FI_SEND>), recvmsg: Some(receive), ..Default::default() });
    let rma = leak(fi_ops_rma { readmsg: Some(rma::<FI_READ>), writemsg: Some(rma::<FI_WRITE>), ..Default::default() });
    world().create(fid_ep { cm, msg, rma, ..Default::default() }, Some(on as usize), out)
}

unsafe extern "C" fn register(
    on: *mut fid,
    base: *const c_void,
    len: usize,
    access: u64,
    _: u64,
    mut key: u64,
    _: u64,
    out: *mut *mut fid_mr,
    _: *mut c_void,
) -> c_int {
    let mut world = world();
    world.registrations += 1;
    if world.demands(FI_MR_PROV_KEY) {
        key = world.registrations;
    } else if world.registrations.is_multiple_of(3) || world.regions.values().any(|region| region.key == key) {
        return -(FI_ENOKEY as c_int);
    }
    assert!(key <= u32::MAX.into(), "the key is too long");
    let enabled = !world.demands(FI_MR_ENDPOINT);
    let object = fid_mr { key: if enabled { key } else { NO_KEY }, ..Default::default() };
    let code = world.create(object, Some(on as usize), out);
    if code == 0 {
        let region = Region { memory: base as usize..base as usize + len, access, key, enabled };
        region.assert_mapped();
        (**out).mem_desc = (*out).cast();
        world.regions.insert(*out as usize, region);
    }
    code
}

extern "C" fn bind(object: *mut fid, to: *mut fid, _: u64) -> c_int {
    world().step(|world| world.needs.get_mut(&(object as usize)).unwrap().push(to as usize))
}

unsafe extern "C" fn control(object: *mut fid, command: c_int, argument: *mut c_void) -> c_int {
    if command == FI_GETWAIT as c_int {
        // A descriptor that never becomes readable.
        *argument.cast() = libc::eventfd(0, libc::EFD_CLOEXEC);
        return 0;
    }
    assert_eq!(command, FI_ENABLE as c_int);
    world().step(|world| {
        let needs = &world.needs[&(object as usize)];
        if let Some(region) = world.regions.get_mut(&(object as usize)) {
            assert!(needs.iter().any(|need| world.endpoints.contains_key(need)), "the region is not bound");
            region.enabled = true;
            (*object.cast::<fid_mr>()).key = region.key;
        } else {
            assert_eq!(needs.len(), 3, "an endpoint needs a domain, an address vector and a completion queue");
            world.endpoints.insert(object as usize, Endpoint::default());
        }
    })
}

unsafe extern "C" fn close(object: *mut fid) -> c_int {
    let (mut world, object) = (world(), object as usize);
    world.needs.remove(&object).expect("closed twice");
    assert!(!world.needs.values().flatten().any(|&need| need == object), "closed while another object needs it");
    world.endpoints.remove(&object);
    if let Some(region) = world.regions.remove(&object) {
        region.assert_mapped();
    }
    0
}

unsafe extern "C" fn getname(endpoint: *mut fid, name: *mut c_void, len: *mut usize) -> c_int {
    world().step(|_| {
        name.cast::<u64>().write_unaligned(endpoint as u64);
        *len = 8;
    })
}

unsafe extern "C" fn insert(
    _: *mut fid_av,
    name: *const c_void,
    _: usize,
    out: *mut fi_addr_t,
    _: u64,
    _: *mut c_void,
) -> c_int {
    *out = *name.cast::<u64>();
    1
}

unsafe extern "C" fn receive(endpoint: *mut fid_ep, request: *const fi_msg, flags: u64) -> isize {
    let code = world().step(|_| {});
    if code < 0 { code as isize } else { message::<FI_RECV>(endpoint, request, flags) }
}

unsafe extern "C" fn message<const KIND: u64>(endpoint: *mut fid_ep, request: *const fi_msg, _: u64) -> isize {
    let fi_msg { msg_iov, desc, addr, context, .. } = *request;
    let (local, descriptor, target, remote) = (*msg_iov, *desc as usize, addr as usize, fi_rma_iov::default());
    let mut world = world();
    if KIND == FI_SEND && world.refusals > 0 {
        world.refusals -= 1;
        thread::sleep(mem::take(&mut world.refusal_takes));
        return -(FI_EAGAIN as isize);
    }
    world.post(endpoint, Operation { kind: KIND, context, local, descriptor, injected: None, target, remote })
}

unsafe extern "C" fn rma<const KIND: u64>(endpoint: *mut fid_ep, request: *const fi_msg_rma, flags: u64) -> isize {
    let fi_msg_rma { msg_iov, desc, addr, context, rma_iov, .. } = *request;
    let (local, descriptor, target, remote) = (*msg_iov, *desc as usize, addr as usize, *rma_iov);
    assert!(KIND == FI_READ || flags & FI_DELIVERY_COMPLETE != 0, "a write could complete before it lands");
    assert!(flags & FI_INJECT == 0 || local.iov_len <= INJECT_SIZE, "too long to inject");
    let injected =
        (flags & FI_INJECT != 0).then(|| slice::from_raw_parts(local.iov_base.cast(), local.iov_len).to_vec());
    world().post(endpoint, Operation { kind: KIND, context, local, descriptor, injected, target, remote })
}

unsafe extern "C" fn read_completion(queue: *mut fid_cq, out: *mut c_void, _: usize) -> isize {
    let mut world = world();
    if world.poll_error != 0 {
        return -(world.poll_error as isize);
    }
    let origin = world.endpoint_of(queue);
    let mut outgoing = mem::take(&mut world.endpoints.get_mut(&origin).unwrap().outgoing);
    outgoing.retain(|operation| !world.advance(origin, operation));
    let endpoint = world.endpoints.get_mut(&origin).unwrap();
    endpoint.outgoing = outgoing;
    match endpoint.completions.front() {
        Some(entry) if entry.err == 0 => {
            *out.cast() = fi_cq_msg_entry { op_context: entry.op_context, flags: 0, len: entry.len };
            endpoint.completions.pop_front();
            1
        }
        Some(_) => -(FI_EAVAIL as isize),
        None => -(FI_EAGAIN as isize),
    }
}

unsafe extern "C" fn read_error(queue: *mut fid_cq, out: *mut fi_cq_err_entry, _: u64) -> isize {
    let mut world = world();
    let origin = world.endpoint_of(queue);
    *out = world.endpoints.get_mut(&origin).unwrap().completions.pop_front().unwrap();
    1
}
