//! Layouts from rsmpi's datatypes.

use std::ffi::c_int;
use std::sync::OnceLock;

use mpi::datatype::Datatype;
use mpi::ffi::{self, MPI_Datatype};

use crate::ops::datatype::{Combiner, Dialect, Recipe};
use crate::ops::nesting::{Decoder, Opened, decode};
use crate::{Error, Layout, Result};

const DIALECT: Dialect = Dialect {
    order_c: ffi::MPI_ORDER_C as i64,
    block: ffi::MPI_DISTRIBUTE_BLOCK as i64,
    cyclic: ffi::MPI_DISTRIBUTE_CYCLIC as i64,
    default_argument: ffi::MPI_DISTRIBUTE_DFLT_DARG as i64,
};

impl Layout {
    /// The elements of type `T` that one item of an MPI datatype covers, in the order of its type map.
    ///
    /// It is refused unless the datatype covers only whole elements, at multiples of their size. Which predefined
    /// types it is made of does not matter. Call it from a thread that may call MPI. Needs the feature `mpi`.
    ///
    /// ```no_run
    /// use mpi::datatype::{Equivalence, UserDatatype};
    ///
    /// let _universe = mpi::initialize();
    /// let column = UserDatatype::vector(4, 1, 3, &f64::equivalent_datatype());
    /// assert_eq!(osc::Layout::from_datatype::<f64>(&column)?.span(), 0..10);
    /// # Ok::<(), osc::Error>(())
    /// ```
    pub fn from_datatype<T>(datatype: &impl Datatype) -> Result<Self> {
        if !crate::bootstrap::rsmpi::is_running() {
            return Err(Error::argument("MPI is not initialised, or has been finalised"));
        }
        // SAFETY: MPI is running, and rsmpi's handles are valid.
        let (bytes, _) = unsafe { decode::<Rsmpi>(datatype.as_raw()) }?;
        // Joining neighbours first lets an element be made of several blocks.
        let joined = Self::indexed(bytes.blocks().map(|block| (block.start, block.len())))?;
        let size = size_of::<T>();
        let elements = joined.blocks().map(|block| {
            if size == 0 || block.start % size as isize != 0 || block.len() % size != 0 {
                let name = std::any::type_name::<T>();
                return Err(Error::layout(format!("bytes {block:?} of the datatype are not whole elements of {name}")));
            }
            Ok((block.start / size as isize, block.len() / size))
        });
        Self::indexed(elements.collect::<Result<Vec<_>>>()?)
    }
}

/// The combiner, and the numbers of integers, addresses and datatypes. Only derived types have any of the last.
///
/// # Safety
/// MPI is running, and the handle is valid.
unsafe fn envelope(handle: MPI_Datatype) -> Result<[c_int; 4]> {
    let mut answers = [0; 4];
    let [combiner, integers, addresses, types] = &mut answers;
    // SAFETY: the caller's promise.
    checked(unsafe { ffi::MPI_Type_get_envelope(handle, integers, addresses, types, combiner) }).map(|()| answers)
}

fn checked(code: c_int) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(Error::system("decoding a datatype", format!("error code {code}"))) }
}

/// Decodes a datatype into its bytes and its extent.
struct Rsmpi;

/// A constructor's arguments. Dropping them releases the datatypes among them.
struct Contents {
    combiner: c_int,
    integers: Vec<c_int>,
    addresses: Vec<isize>,
    types: Vec<MPI_Datatype>,
    extent: isize,
}

impl Decoder for Rsmpi {
    type Handle = MPI_Datatype;
    type Contents = Contents;
    type Shape = (Layout, isize);
    type Error = Error;

    fn key(handle: MPI_Datatype) -> usize {
        const { assert!(size_of::<MPI_Datatype>() <= size_of::<usize>()) };
        let mut key = 0usize;
        // SAFETY: a handle is an integer or a pointer, which has no padding and fits.
        unsafe { (&raw mut key).cast::<MPI_Datatype>().write(handle) };
        key
    }

    unsafe fn open(handle: MPI_Datatype) -> Result<Opened<Self::Shape, Contents>> {
        let (mut lower, mut extent, mut reach, mut size) = (0, 0, 0, 0);
        // SAFETY: the caller vouches for the handle, and the arrays have the envelope's lengths.
        unsafe {
            checked(ffi::MPI_Type_get_extent_x(handle, &raw mut lower, &raw mut extent))?;
            checked(ffi::MPI_Type_get_true_extent_x(handle, &raw mut lower, &raw mut reach))?;
            checked(ffi::MPI_Type_size_x(handle, &raw mut size))?;
            let [combiner, ni, na, nt] = envelope(handle)?;
            if nt == 0 || size == 0 {
                if size != 0 && size != reach {
                    return Err(Error::layout("a predefined datatype has a hole inside"));
                }
                return Ok(Opened::Known((Layout::contiguous(size as usize), extent as isize)));
            }
            let (mut integers, mut addresses) = (vec![0; ni as usize], vec![0isize; na as usize]);
            let mut types = vec![handle; nt as usize];
            let (i, a, t) = (integers.as_mut_ptr(), addresses.as_mut_ptr().cast(), types.as_mut_ptr());
            checked(ffi::MPI_Type_get_contents(handle, ni, na, nt, i, a, t))?;
            Ok(Opened::Derived(Contents { combiner, integers, addresses, types, extent: extent as isize }))
        }
    }

    fn children(contents: &Contents) -> &[MPI_Datatype] {
        &contents.types
    }

    fn close(contents: &Contents, children: &[&Self::Shape]) -> Result<Self::Shape> {
        let Contents { combiner, integers, addresses, extent, .. } = contents;
        // SAFETY: MPI is running, since it has given the contents.
        let known = unsafe { combiners() }.iter().flatten().find(|known| known.0 == *combiner);
        let combiner = known.ok_or_else(|| Error::layout(format!("a datatype has the unknown combiner {combiner}")))?.1;
        let children = Vec::from_iter(children.iter().map(|(layout, extent)| (layout, *extent)));
        Ok((Recipe::new(combiner, integers, addresses, &[], DIALECT).layout(&children)?, *extent))
    }
}

impl Drop for Contents {
    fn drop(&mut self) {
        for child in &mut self.types {
            // SAFETY: the host gave us a reference to each derived datatype.
            unsafe {
                if envelope(*child).is_ok_and(|envelope| envelope[3] != 0) {
                    ffi::MPI_Type_free(child);
                }
            }
        }
    }
}

/// rsmpi's bindings name the combiners differently on each MPI, so their values are learned from samples.
///
/// # Safety
/// MPI is running.
unsafe fn combiners() -> &'static [Option<(c_int, Combiner)>; 12] {
    use Combiner::*;
    static KNOWN: OnceLock<[Option<(c_int, Combiner)>; 12]> = OnceLock::new();
    let all = [
        Dup,
        Contiguous,
        Vector,
        Hvector,
        Indexed,
        Hindexed,
        IndexedBlock,
        HindexedBlock,
        Struct,
        Subarray,
        Darray,
        Resized,
    ];
    // SAFETY: the caller's promise, and each array has one entry.
    let sample = |combiner| unsafe {
        let (old, order) = (ffi::RSMPI_UINT8_T, DIALECT.order_c as c_int);
        let (mut made, block) = (old, DIALECT.block as c_int);
        let new = &raw mut made;
        let code = match combiner {
            Dup => ffi::MPI_Type_dup(old, new),
            Contiguous => ffi::MPI_Type_contiguous(1, old, new),
            Vector => ffi::MPI_Type_vector(1, 1, 1, old, new),
            Hvector => ffi::MPI_Type_create_hvector(1, 1, 1, old, new),
            Indexed => ffi::MPI_Type_indexed(1, &1, &0, old, new),
            Hindexed => ffi::MPI_Type_create_hindexed(1, &1, &0, old, new),
            IndexedBlock => ffi::MPI_Type_create_indexed_block(1, 1, &0, old, new),
            HindexedBlock => ffi::MPI_Type_create_hindexed_block(1, 1, &0, old, new),
            Struct => ffi::MPI_Type_create_struct(1, &1, &0, &old, new),
            Subarray => ffi::MPI_Type_create_subarray(1, &1, &1, &0, order, old, new),
            Darray => ffi::MPI_Type_create_darray(1, 0, 1, &1, &block, &1, &1, order, old, new),
            Resized => ffi::MPI_Type_create_resized(old, 0, 1, new),
        };
        checked(code).ok()?;
        let envelope = envelope(made);
        ffi::MPI_Type_free(&raw mut made);
        Some((envelope.ok()?[0], combiner))
    };
    KNOWN.get_or_init(|| all.map(sample))
}
