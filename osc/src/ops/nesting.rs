//! Decoding a nested datatype from the inside out, to any depth, for any MPI's bindings.

use hashbrown::HashMap;
use smallvec::SmallVec;

/// What asking about one datatype has given.
#[derive(Debug)]
pub enum Opened<Shape, Contents> {
    /// It needs no more.
    Known(Shape),
    /// It is made of others.
    Derived(Contents),
}

/// One MPI's way of describing datatypes.
pub trait Decoder {
    /// Names a datatype.
    type Handle: Copy;
    /// A constructor's arguments, which keep the handles among them valid.
    type Contents;
    /// What is wanted of a datatype.
    type Shape;
    /// Why it cannot be had.
    type Error;

    /// A number that no other live handle has.
    fn key(handle: Self::Handle) -> usize;

    /// Asks about one datatype.
    ///
    /// # Safety
    /// The handle is valid.
    unsafe fn open(handle: Self::Handle) -> Result<Opened<Self::Shape, Self::Contents>, Self::Error>;

    /// The datatypes among the arguments.
    fn children(contents: &Self::Contents) -> &[Self::Handle];

    /// The shape of a derived datatype, from those of its children in order.
    fn close(contents: &Self::Contents, children: &[&Self::Shape]) -> Result<Self::Shape, Self::Error>;
}

/// A datatype whose children are being decoded. A child that is listed many times is decoded once.
struct Level<D: Decoder> {
    contents: D::Contents,
    distinct: Vec<D::Shape>,
    /// For each child so far, its place in `distinct`.
    places: SmallVec<[usize; 2]>,
    /// Only for a datatype of several children.
    seen: Option<HashMap<usize, usize>>,
}

impl<D: Decoder> Level<D> {
    fn new(contents: D::Contents) -> Self {
        let seen = (D::children(&contents).len() > 1).then(HashMap::new);
        Self { contents, distinct: Vec::new(), places: SmallVec::new(), seen }
    }

    /// The next child whose shape is not known.
    fn next_unknown(&mut self) -> Option<D::Handle> {
        for &child in &D::children(&self.contents)[self.places.len()..] {
            let new = self.distinct.len();
            let place = self.seen.as_mut().map_or(new, |seen| *seen.entry(D::key(child)).or_insert(new));
            self.places.push(place);
            if place == new {
                return Some(child);
            }
        }
        None
    }

    fn close(&self) -> Result<D::Shape, D::Error> {
        match *self.places {
            [only] => D::close(&self.contents, &[&self.distinct[only]]),
            _ => D::close(&self.contents, &Vec::from_iter(self.places.iter().map(|&place| &self.distinct[place]))),
        }
    }
}

/// The shape of any datatype. It uses no more of the stack for a deeper one.
///
/// # Safety
/// The handle is valid.
pub unsafe fn decode<D: Decoder>(handle: D::Handle) -> Result<D::Shape, D::Error> {
    // SAFETY: the caller vouches for the handle.
    let mut levels = match unsafe { D::open(handle) }? {
        Opened::Known(shape) => return Ok(shape),
        Opened::Derived(contents) => vec![Level::<D>::new(contents)],
    };
    loop {
        let depth = levels.len() - 1;
        match levels[depth].next_unknown() {
            // SAFETY: the level's contents keep its children valid.
            Some(child) => match unsafe { D::open(child) }? {
                Opened::Known(shape) => levels[depth].distinct.push(shape),
                Opened::Derived(contents) => levels.push(Level::new(contents)),
            },
            None => {
                let shape = levels[depth].close()?;
                levels.truncate(depth);
                let Some(parent) = levels.last_mut() else { return Ok(shape) };
                parent.distinct.push(shape);
            }
        }
    }
}
