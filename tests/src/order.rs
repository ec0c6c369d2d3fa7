//! Every pair of operations on the same bytes, for real transports and for the simulated network.

use osc::{Epoch, Holds, Op, Rank, Request, Result};

/// In elements: one that travels in a message but leaves no room for a full one, one through a bounce buffer, and one that no message holds.
const LENGTHS: [usize; 3] = [8, 600, LONGEST];

/// How many elements [`every_pair`] needs.
pub const LONGEST: usize = 9000;

#[derive(Clone, Copy, Debug)]
enum Kind {
    Put,
    Get,
    Add,
    FetchAdd,
}

/// A fetch under way, and what it must find.
type Fetch<'e> = (Request<'e, u64>, Vec<u64>);

/// Issues each operation of each length right after each other one, and checks all results against a copy.
///
/// The target's elements at `at` are zeros, and nobody else uses them.
pub fn every_pair<T: Holds<u64>>(epoch: &Epoch<'_, T>, target: Rank, at: T::Offset) -> Result<()> {
    let kinds = [Kind::Put, Kind::Get, Kind::Add, Kind::FetchAdd];
    let operations = Vec::from_iter(kinds.into_iter().flat_map(|kind| LENGTHS.map(|len| (kind, len))));
    let (mut copy, mut value) = (vec![0; LONGEST], 0);
    for &first in &operations {
        for &second in &operations {
            let mut fetches = Vec::new();
            for (kind, len) in [first, second] {
                value += 1;
                fetches.extend(issue(epoch, (target, at), kind, value, &mut copy[..len])?);
            }
            for (request, expected) in fetches {
                assert!(request.wait()? == expected, "a fetch of {first:?} then {second:?} is wrong");
            }
            let mut after = vec![0; first.1.max(second.1)];
            epoch.get_accumulate(&[], &mut after, target, at, Op::NoOp)?;
            assert!(after == copy[..after.len()], "the target is wrong after {first:?} then {second:?}");
        }
    }
    Ok(())
}

fn issue<'e, T: Holds<u64>>(
    epoch: &'e Epoch<'_, T>,
    (target, at): (Rank, T::Offset),
    kind: Kind,
    value: u64,
    copy: &mut [u64],
) -> Result<Option<Fetch<'e>>> {
    let (data, before) = (vec![value; copy.len()], copy.to_vec());
    match kind {
        Kind::Put => copy.copy_from_slice(&data),
        Kind::Get => {}
        Kind::Add | Kind::FetchAdd => copy.iter_mut().for_each(|element| *element += value),
    }
    match kind {
        Kind::Put => epoch.put(&data, target, at).map(|()| None),
        Kind::Add => epoch.accumulate(&data, target, at, Op::Sum).map(|()| None),
        Kind::Get => Ok(Some((epoch.rget(data, target, at)?, before))),
        Kind::FetchAdd => Ok(Some((epoch.rget_accumulate(&data, data.clone(), target, at, Op::Sum)?, before))),
    }
}
