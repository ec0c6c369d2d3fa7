//! Format 1 is promised for good. `golden/format-1` was written from `docs/checkpoint.md` by other code than osc's.
//! Never change it.

use std::fs;
use std::path::Path;

use osc::internal::checkpoint::{self, Part};
use osc::{Address, Checkpoint, Complex, Pair, Window};
use osc_tests::Ranks;

use crate::{Scratch, assert_refused, part};

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/golden/format-1");
const VALUES: [&[f64]; 3] = [&[1.5, -2.25, 1e300], &[], &[42.0]];

#[test]
fn the_golden_checkpoint_restores() {
    Ranks::new(3).run(|world| {
        let saved = Checkpoint::find(GOLDEN)?.unwrap();
        saved.verify()?;
        let mut window = Window::<f64>::allocate(world, saved.len_of(world.rank())?)?;
        window.restore(GOLDEN)?;
        assert_eq!(window.local().to_vec(), VALUES[world.rank() as usize]);
        Ok(window.free()?)
    });
}

#[test]
fn the_writer_gives_the_golden_bytes() {
    let bytes = fs::read(Path::new(GOLDEN).join("osc-manifest")).unwrap();
    let parts = [0, 1, 2].map(|rank| fs::read(part(Path::new(GOLDEN), rank)).unwrap());
    let manifest = checkpoint::read(&bytes, &parts.each_ref().map(Vec::as_slice)).unwrap();
    assert_eq!(manifest.to_bytes(), bytes);
    for (rank, (values, golden)) in (0..).zip(VALUES.into_iter().zip(parts)) {
        let mut written = Vec::new();
        Part::write(&mut written, manifest.id, rank, bytemuck::cast_slice(values)).unwrap();
        assert_eq!(written, golden);
    }
}

#[test]
fn names_and_byte_order_are_recorded() {
    Ranks::new(1).run(|world| {
        Scratch::share(world, |directory| {
            macro_rules! named {
                ($($type:ty),*) => {$(
                    let mut window = Window::<$type>::allocate(world, 1)?;
                    window.checkpoint(directory)?;
                    assert_eq!(Checkpoint::find(directory)?.unwrap().element(), stringify!($type));
                    window.free()?;
                )*};
            }
            named!(Pair<i32, i32>, Pair<i64, i64>, Pair<f32, i32>, Pair<f64, i64>, Pair<f32, f32>, Pair<f64, f64>);
            named!(Complex<f32>, Complex<f64>, Address, [f64; 3], [[Complex<f32>; 2]; 2]);
            named!(i8, u8, i16, u16, i32, u32, i64, u64, i128, u128, isize, usize, f32, f64);

            let path = directory.join("osc-manifest");
            let mut manifest = checkpoint::read(&fs::read(&path).unwrap(), &[]).unwrap();
            manifest.element.big_endian ^= true;
            fs::write(&path, manifest.to_bytes()).unwrap();
            let mut window = Window::<f64>::allocate(world, 1)?;
            assert_refused(window.restore(directory), "big-endian");
            Ok(window.free()?)
        })
    });
}
