//! The elements of predefined datatypes, and the operators that MPI allows on each.

use std::ffi::CStr;
use std::sync::LazyLock;

use osc::Op;
use osc::internal::ops::reduce::{Description, Kernel, Kind, Reduction};
use osc::internal::{Core, Lapse};

use crate::failure::{Failure, Outcome};
use crate::ffi::*;
use crate::table::Table;

/// The engine's operators in their own order, which is also that of the handles, with MPI's names.
#[rustfmt::skip]
pub static OPS: [(Op, &str); 14] = [
    (Op::Sum, "MPI_SUM"), (Op::Prod, "MPI_PROD"), (Op::Min, "MPI_MIN"), (Op::Max, "MPI_MAX"),
    (Op::LogicalAnd, "MPI_LAND"), (Op::LogicalOr, "MPI_LOR"), (Op::LogicalXor, "MPI_LXOR"),
    (Op::BitAnd, "MPI_BAND"), (Op::BitOr, "MPI_BOR"), (Op::BitXor, "MPI_BXOR"),
    (Op::MinLoc, "MPI_MINLOC"), (Op::MaxLoc, "MPI_MAXLOC"), (Op::Replace, "MPI_REPLACE"), (Op::NoOp, "MPI_NO_OP"),
];

static BY_HANDLE: Table<Op> = Table::new();

static FOREIGN: LazyLock<[Kind; OSC_KINDS as usize]> = LazyLock::new(|| {
    [foreign::<0>(), foreign::<1>(), foreign::<2>(), foreign::<3>(), foreign::<4>(), foreign::<5>(), foreign::<6>()]
});

fn foreign<const NUMBER: usize>() -> Kind {
    fn kernel<const NUMBER: usize>(op: Op) -> Option<Kernel> {
        // SAFETY: it is a constant.
        let kernels = unsafe { &osc_kernels[NUMBER] };
        match op {
            Op::Sum => kernels.sum,
            Op::Prod => kernels.prod,
            Op::Min => kernels.min,
            Op::Max => kernels.max,
            Op::MinLoc => kernels.minloc,
            Op::MaxLoc => kernels.maxloc,
            _ => None,
        }
    }
    // SAFETY: the entry is a constant, whose kernels are loops over elements of its size.
    unsafe {
        let osc_kernels { name, size, .. } = osc_kernels[NUMBER];
        let name = CStr::from_ptr(name).to_str().unwrap_or_default();
        Kind::foreign(NUMBER as u8, Description { name, size, kernel: kernel::<NUMBER> })
    }
}

/// Makes the operators known, and the kinds too: a target must have a kernel that it may never name itself.
pub fn register() {
    LazyLock::force(&FOREIGN);
    OPS.iter().zip(handles().ops).for_each(|((op, _), handle)| BY_HANDLE.insert(handle.key(), op));
}

/// A predefined operator.
#[inline(always)]
pub fn op(handle: MPI_Op) -> Option<Op> {
    // SAFETY: the values are static.
    unsafe { BY_HANDLE.get(handle.key()) }.copied()
}

/// The same, but it may miss one.
#[inline(always)]
pub fn op_at_home(handle: MPI_Op) -> Option<Op> {
    // SAFETY: the values are static.
    unsafe { BY_HANDLE.at_home(handle.key()) }.copied()
}

/// One of the kinds of 1, 2, 4, 8 and 16 bytes.
fn of_size(size: usize, kinds: [Kind; 5]) -> Option<Kind> {
    size.is_power_of_two().then(|| kinds.get(size.ilog2() as usize).copied())?
}

/// The unsigned integer of this size.
pub fn unsigned(size: usize) -> Option<Kind> {
    of_size(size, [Kind::U8, Kind::U16, Kind::U32, Kind::U64, Kind::U128])
}

#[derive(Clone, Copy)]
pub struct Element {
    pub name: &'static str,
    pub kind: Kind,
    class: osc_class,
}

/// Two are equal if the engine treats them alike, whatever their names.
impl PartialEq for Element {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind
    }
}

impl Element {
    /// Where the engine has no arithmetic for it, an element can still be replaced and fetched.
    pub fn new(name: &'static str, class: osc_class, size: usize) -> Self {
        let foreign = |number: osc_foreign| Some(FOREIGN[number as usize]);
        let kind = match (class, size) {
            (OSC_SIGNED, _) => of_size(size, [Kind::I8, Kind::I16, Kind::I32, Kind::I64, Kind::I128]),
            (OSC_UNSIGNED | OSC_LOGICAL | OSC_BYTE, _) => unsigned(size),
            (OSC_REAL, 2) => foreign(OSC_KIND_HALF),
            (OSC_REAL, 4) => Some(Kind::F32),
            (OSC_REAL, 8) => Some(Kind::F64),
            (OSC_REAL, 16) => foreign(OSC_KIND_QUAD),
            (OSC_COMPLEX, 4) => foreign(OSC_KIND_HALF_COMPLEX),
            (OSC_COMPLEX, 8) => Some(Kind::COMPLEX_F32),
            (OSC_COMPLEX, 16) => Some(Kind::COMPLEX_F64),
            (OSC_COMPLEX, 32) => foreign(OSC_KIND_QUAD_COMPLEX),
            (OSC_LONG_DOUBLE, _) => foreign(OSC_KIND_LONG_DOUBLE),
            (OSC_LONG_DOUBLE_COMPLEX, _) => foreign(OSC_KIND_LONG_DOUBLE_COMPLEX),
            _ => None,
        };
        Self::checked(name, class, kind, size)
    }

    /// A value and an index that reach over `size` bytes.
    pub fn pair(name: &'static str, value: Self, index: Self, size: usize) -> Self {
        let kind = match (value.kind, index.kind) {
            (Kind::I16, Kind::I32) => Some(Kind::I16_I32),
            (Kind::I32, Kind::I32) => Some(Kind::I32_I32),
            (Kind::I64, Kind::I32) => Some(Kind::I64_I32),
            (Kind::I64, Kind::I64) => Some(Kind::I64_I64),
            (Kind::F32, Kind::I32) => Some(Kind::F32_I32),
            (Kind::F32, Kind::F32) => Some(Kind::F32_F32),
            (Kind::F64, Kind::I32) => Some(Kind::F64_I32),
            (Kind::F64, Kind::I64) => Some(Kind::F64_I64),
            (Kind::F64, Kind::F64) => Some(Kind::F64_F64),
            (_, Kind::I32) if value.class == OSC_LONG_DOUBLE => Some(FOREIGN[OSC_KIND_LONG_DOUBLE_INT as usize]),
            _ => None,
        };
        Self::checked(name, OSC_PAIR, kind, size)
    }

    fn checked(name: &'static str, class: osc_class, kind: Option<Kind>, size: usize) -> Self {
        let size_of = |kind| Reduction::new(kind, Op::Replace).map_or(0, |reduction| reduction.size());
        if let Some(kind) = kind.filter(|&kind| size_of(kind) == size) {
            return Self { name, kind, class };
        }
        let words = [Kind::U128, Kind::U64, Kind::U32, Kind::U16];
        let kind = words.into_iter().find(|&kind| size.is_multiple_of(size_of(kind))).unwrap_or(Kind::U8);
        Self { name, kind, class: OSC_OPAQUE }
    }

    /// The reduction, if MPI defines it.
    #[inline]
    pub fn allows(self, op: Op) -> Option<Reduction> {
        let allowed = match self.class {
            _ if matches!(op, Op::Replace | Op::NoOp) => true,
            OSC_LOGICAL => matches!(op, Op::LogicalAnd | Op::LogicalOr | Op::LogicalXor),
            OSC_BYTE => matches!(op, Op::BitAnd | Op::BitOr | Op::BitXor),
            class => class != OSC_OPAQUE,
        };
        allowed.then(|| Reduction::new(self.kind, op).ok())?
    }

    /// The reduction, if MPI defines it or the window tolerates it.
    #[inline]
    pub fn reduction(self, op: Op, core: &Core) -> Outcome<Reduction> {
        self.allows(op).map_or_else(|| self.tolerated(op, core), Ok)
    }

    #[cold]
    fn tolerated(self, op: Op, core: &Core) -> Outcome<Reduction> {
        match Reduction::new(self.kind, op) {
            Ok(as_integer) if matches!(self.class, OSC_BYTE | OSC_LOGICAL) && core.tolerates(Lapse::Operator) => {
                Ok(as_integer)
            }
            _ => Err(Failure::new(MPI_ERR_OP, format_args!("{} is not defined on {}", OPS[op as usize].1, self.name))),
        }
    }

    /// Whether both are integers of one size, which differ at most in their sign.
    pub fn is_integer_as(self, other: Self) -> bool {
        let size = |element: Self| element.kind.comparable_size().ok().filter(|_| element.is_comparable());
        size(self).is_some() && size(self) == size(other)
    }

    /// Whether compare-and-swap applies.
    pub fn is_comparable(self) -> bool {
        matches!(self.class, OSC_SIGNED | OSC_UNSIGNED | OSC_LOGICAL | OSC_BYTE)
    }
}
