//! Puts and gets.

use osc::{Result, World};
use osc_tests::{Synchronisation, each_flavour, on_every_transport};

on_every_transport!(3 ranks: a_put_arrives);

fn a_put_arrives(world: &World) -> Result<()> {
    each_flavour!(world, u64, 1, |s| {
        for (value, kind) in (1..).zip(Synchronisation::ALL) {
            s.access(world, kind, s.right(), |epoch| epoch.put(&[value], s.right(), s.at(s.right(), 0)))?;
            assert_eq!(s.local.to_vec(), [value]);
        }
        Ok(())
    })
}
