//! The four constructors, and `MPI_Win_shared_query`.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use osc::internal::host::Communicator;
use osc::internal::settings::Settings;
use osc::internal::{Core, Lapse, Memory, Spec, Window};
use osc::{Bootstrap, Error};

use crate::calls::Pmpi;
use crate::choice::{self, Vote};
use crate::failure::{Blame, Failure, Outcome, comm_is_fatal, output};
use crate::fallback::Refusal;
use crate::ffi::*;
use crate::hints::Hints;
use crate::host::{self, Host};
use crate::members::Members;
use crate::spares::Stand;
use crate::window::{self, Predefined, state};
use crate::{hosted, presence};

/// No process has this many bytes mapped in a row, so a window of that size is one over the address space.
pub const UNBOUNDED: usize = 1 << 45;

/// A constructor's arguments.
struct Wish {
    flavour: c_int,
    /// The memory of a created window, or the place for the address of an allocated one.
    base: *mut c_void,
    size: MPI_Aint,
    unit: MPI_Aint,
    info: MPI_Info,
}

/// What a rank brings to the engine's constructor.
struct Prepared {
    spec: Spec,
    hints: Hints,
    members: Members,
    stand: Stand,
}

pub fn checked_size(size: MPI_Aint) -> Outcome<usize> {
    size.try_into().map_err(|_| Failure::new(MPI_ERR_SIZE, format_args!("the size {size} is negative")))
}

fn spec(memory: Memory, unit: usize, align: usize) -> Spec {
    Spec { memory, unit, align, element: "MPI".into(), counters: 0, lenient: is_lenient(), name: String::new(), tag: 0 }
}

fn is_lenient() -> bool {
    Settings::get().is_ok_and(|settings| !settings.strict)
}

/// Whether a constructor lets this pass. If so, it warns.
#[cold]
unsafe fn tolerates(comm: MPI_Comm, lapse: Lapse) -> bool {
    // SAFETY: the caller vouches for the communicator.
    let tolerated = is_lenient() && unsafe { comm_is_fatal(comm) };
    if tolerated {
        lapse.warn(|| None);
    }
    tolerated
}

impl Wish {
    fn allocates(&self) -> bool {
        matches!(self.flavour, MPI_WIN_FLAVOR_ALLOCATE | MPI_WIN_FLAVOR_SHARED)
    }

    unsafe fn check(&self, comm: MPI_Comm, win: *mut MPI_Win) -> Outcome<(Spec, Hints)> {
        let len = checked_size(self.size)?;
        // SAFETY: the caller vouches for the communicator.
        let tolerates = |lapse| unsafe { tolerates(comm, lapse) };
        if self.unit < 0 || self.unit == 0 && !tolerates(Lapse::ZeroUnit) {
            return Err(Failure::new(
                MPI_ERR_DISP,
                format_args!("the displacement unit {} is not positive", self.unit),
            ));
        }
        // SAFETY: the caller's promise.
        let hints = unsafe {
            *output(win, "win")? = handles().win_null;
            Hints::at_creation(self.info, self.flavour)?
        };
        let is_unbounded =
            self.flavour == MPI_WIN_FLAVOR_CREATE && (len >= UNBOUNDED || self.base.is_null() && len != 0);
        if is_unbounded && tolerates(Lapse::WholeAddressSpace) {
            return Ok((spec(Memory::Unbounded { base: self.base.cast(), len }, self.unit as usize, 1), hints));
        }
        if self.base.is_null() && (self.allocates() || len != 0) {
            return Err(Failure::new(MPI_ERR_ARG, "the base is a null pointer"));
        }
        let memory = match self.flavour {
            MPI_WIN_FLAVOR_CREATE => Memory::Raw { base: self.base.cast(), len },
            MPI_WIN_FLAVOR_ALLOCATE => Memory::Allocate { len },
            MPI_WIN_FLAVOR_SHARED => Memory::Shared { len, contiguous: hints.is_contiguous() },
            _ => Memory::Dynamic,
        };
        Ok((spec(memory, self.unit as usize, hints.alignment()), hints))
    }

    /// `constructor` calls the host's own with the program's arguments.
    unsafe fn create(self, comm: MPI_Comm, win: *mut MPI_Win, constructor: impl FnOnce() -> c_int) -> Outcome {
        Host::with(|_| Ok(()))?;
        if comm == handles().comm_null {
            return Err(Failure::new(MPI_ERR_COMM, "the communicator is MPI_COMM_NULL"));
        }
        // SAFETY: the caller's promise. All ranks come to the same verdicts, and so make the same collective calls.
        unsafe {
            let ranks = &Communicator::<Pmpi>::new(comm, host::idle_hook)?;
            presence::await_everybody(ranks)?;
            let on_host = hosted::Call { ranks, flavour: self.flavour, win, constructor };
            let vote = Vote::own(self.info, comm);
            let own = *vote.as_ref().unwrap_or(&Vote::Broken);
            let may_fall_back = own == Vote::Auto;
            let failure = vote.err();
            let mut made = Ok(false);
            if own.wants_the_host() || failure.is_some() {
                Window::object(ranks)?;
            } else {
                made = self.on_engine(ranks, self.prepare(ranks, win), win);
            }
            if matches!(made, Ok(false)) {
                if let Some(reason) = choice::count(ranks, own)? {
                    return on_host.make(reason);
                }
                // A vote is broken. The engine takes its cause to all ranks.
                let prepared = failure.map_or_else(|| self.prepare(ranks, win), |it| Err(Refusal::Invalid(it)));
                made = self.on_engine(ranks, prepared, win);
            }
            match made {
                Ok(_) => Ok(()),
                Err(refusal) if refusal.goes_to_host(ranks, may_fall_back, self.allocates()) => {
                    on_host.make_after(refusal.into())
                }
                Err(refusal) => Err(refusal.into()),
            }
        }
    }

    /// What this rank can do alone.
    unsafe fn prepare(&self, ranks: &Communicator<Pmpi>, win: *mut MPI_Win) -> Result<Prepared, Refusal> {
        let comm = ranks.handle();
        // SAFETY: the caller's promise.
        unsafe {
            let (spec, hints) = self.check(comm, win).map_err(Refusal::Invalid)?;
            let members = Members::of(comm).map_err(Refusal::Invalid)?;
            let stand = Stand::new(ranks.rank_count()).map_err(Refusal::NoHandle)?;
            Ok(Prepared { spec: Spec { tag: stand.numbers.unwrap_or(0), ..spec }, hints, members, stand })
        }
    }

    /// Makes the engine's window on all ranks, or on none. Says whether it has, as it does unless a rank has objected.
    unsafe fn on_engine(
        &self,
        ranks: &Communicator<Pmpi>,
        prepared: Result<Prepared, Refusal>,
        win: *mut MPI_Win,
    ) -> Result<bool, Refusal> {
        // SAFETY: the caller's promise, which for a created window covers its memory. `check` refuses null pointers.
        unsafe {
            let Prepared { spec, hints, members, stand } = match prepared {
                Ok(prepared) => prepared,
                Err(refusal) => {
                    // The other ranks must hear of it, or they would wait for good.
                    let unavailable = spec(Memory::Unavailable(refusal.to_engine()), 1, 1);
                    let was_objected_to = matches!(Window::create_unless_objected(ranks, unavailable), Ok(None));
                    return if was_objected_to { Ok(false) } else { Err(refusal) };
                }
            };
            let engine = match Window::create_unless_objected(ranks, spec) {
                Ok(Some(engine)) => engine,
                none => {
                    stand.give_back();
                    return none.map(|_| false).map_err(Refusal::Engine);
                }
            };
            let mut base = self.base;
            if self.allocates() {
                base =
                    if self.size == 0 && hints.is_apart(self.flavour) { null_mut() } else { engine.memory().0.cast() };
                self.base.cast::<*mut c_void>().write_unaligned(base);
            }
            *win = stand.handle;
            window::publish(
                stand.handle,
                stand.numbers,
                engine,
                Predefined::new(self.flavour, base, self.size, self.unit),
                members,
                hints,
            );
        }
        Ok(true)
    }
}

unsafe fn shared_query<U: TryFrom<usize>>(
    core: &Core,
    win: MPI_Win,
    rank: c_int,
    size: *mut MPI_Aint,
    unit: *mut U,
    base: *mut c_void,
) -> Outcome {
    // SAFETY: the caller's promise.
    let (size, unit, base) =
        unsafe { (output(size, "size")?, output(unit, "disp_unit")?, output(base.cast::<*mut u8>(), "baseptr")?) };
    let found = match core.shared_query((rank != MPI_PROC_NULL).then_some(rank)) {
        Err(Error::NotShared { rank }) => (null_mut(), 0, core.extent(rank)?.1),
        found => found?,
    };
    *unit = found.2.try_into().map_err(|_| Failure::new(MPI_ERR_DISP, "the displacement unit does not fit an int"))?;
    // SAFETY: the caller vouches for the window.
    let state = unsafe { state(win) }?;
    let is_null = found.1 == 0 && state.hints.lock().is_apart(state.predefined.flavour);
    (*base, *size) = (if is_null { null_mut() } else { found.0 }, found.1 as MPI_Aint);
    Ok(())
}

/// Exports each constructor. After the arrow come its communicator and its place for the handle, then its [`Wish`].
macro_rules! constructors {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) => $comm:ident, $win:ident, $wish:block)*) => {
        export! {$(
            fn $name($($argument: $type),*) => Blame::Comm($comm), {
                $wish.create($comm, $win, || next!(@named concat!("P", stringify!($name)), $($argument => $type),*))
            }
        )*}
    };
}

macro_rules! with_unit {
    ($unit:ty: $create:ident $allocate:ident $allocate_shared:ident $shared_query:ident) => {
        constructors! {
            fn $create(base: *mut c_void, size: MPI_Aint, unit: $unit, info: MPI_Info, comm: MPI_Comm, win: *mut MPI_Win)
            => comm, win, {
                Wish { flavour: MPI_WIN_FLAVOR_CREATE, base, size, unit: unit as _, info }
            }

            fn $allocate(size: MPI_Aint, unit: $unit, info: MPI_Info, comm: MPI_Comm, base: *mut c_void, win: *mut MPI_Win)
            => comm, win, {
                Wish { flavour: MPI_WIN_FLAVOR_ALLOCATE, base, size, unit: unit as _, info }
            }

            fn $allocate_shared(
                size: MPI_Aint, unit: $unit, info: MPI_Info, comm: MPI_Comm, base: *mut c_void, win: *mut MPI_Win,
            ) => comm, win, {
                Wish { flavour: MPI_WIN_FLAVOR_SHARED, base, size, unit: unit as _, info }
            }
        }

        on_window! {
            fn $shared_query(win: MPI_Win, rank: c_int, size: *mut MPI_Aint, unit: *mut $unit, base: *mut c_void)
            => win, |core| {
                shared_query(core, win, rank, size, unit, base)
            }
        }
    };
}

with_unit!(c_int: MPI_Win_create MPI_Win_allocate MPI_Win_allocate_shared MPI_Win_shared_query);
#[cfg(large_counts)]
with_unit!(MPI_Aint: MPI_Win_create_c MPI_Win_allocate_c MPI_Win_allocate_shared_c MPI_Win_shared_query_c);

constructors! {
    fn MPI_Win_create_dynamic(info: MPI_Info, comm: MPI_Comm, win: *mut MPI_Win) => comm, win, {
        Wish { flavour: MPI_WIN_FLAVOR_DYNAMIC, base: null_mut(), size: 0, unit: 1, info }
    }
}
