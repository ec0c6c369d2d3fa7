//! A work queue that is a linked list in a dynamic window. Each rank attaches nodes of its own and appends them,
//! then all take tasks from the front until none is left. No rank serves the queue, and nothing is locked.

use osc::{Address, Buffer, Dynamic, DynamicWindow, Epoch, Op, Rank, Result};

const RANKS: Rank = 4;
const TASKS_PER_RANK: u64 = 250;

/// Where a node is: its rank, and its address there. It is one integer so that it can be swapped atomically.
type Link = u128;
const NIL: Link = 0;

/// A node is an array of two: the link to the next, and a task.
const NEXT: usize = 0;
const TASK: usize = 1;
/// Rank 0 has an array of two more links: to the node that was taken last, and to the one appended last.
const HEAD: usize = 0;
const TAIL: usize = 1;

fn link(rank: Rank, address: Address) -> Link {
    (rank as Link) << 64 | Link::from(u64::from(address))
}

/// The rank and address of one element of the array at `link`.
fn field(link: Link, index: usize) -> (Rank, Address) {
    ((link >> 64) as Rank, Address::from(link as u64).index::<Link>(index))
}

struct Queue<'e> {
    epoch: &'e Epoch<'e, Dynamic>,
    ends: Link,
}

impl Queue<'_> {
    fn append(&self, node: Link) -> Result<()> {
        let previous = self.swap(field(self.ends, TAIL), node)?;
        self.swap(field(previous, NEXT), node).map(drop)
    }

    fn take(&self) -> Result<Option<u64>> {
        let (rank, address) = field(self.ends, HEAD);
        loop {
            let head = self.load((rank, address))?;
            let next = self.load(field(head, NEXT))?;
            if next == NIL {
                return Ok(None);
            }
            if self.epoch.compare_and_swap(next, head, rank, address)? == head {
                return Ok(Some(self.load(field(next, TASK))? as u64));
            }
        }
    }

    fn load(&self, (rank, address): (Rank, Address)) -> Result<Link> {
        self.epoch.fetch_and_op(NIL, rank, address, Op::NoOp)
    }

    fn swap(&self, (rank, address): (Rank, Address), new: Link) -> Result<Link> {
        self.epoch.fetch_and_op(new, rank, address, Op::Replace)
    }
}

/// The work: how many steps of the Collatz map take `start` to 1.
fn collatz(start: u64) -> u64 {
    std::iter::successors(Some(start), |&n| (n != 1).then(|| if n % 2 == 0 { n / 2 } else { 3 * n + 1 })).count() as u64
        - 1
}

fn main() -> Result<()> {
    osc::launch(RANKS, |world| -> Result<()> {
        let (window, rank) = (DynamicWindow::create_dynamic(world)?, world.rank());
        // The list starts with a node that has no task. Regions stay attached until the window is freed.
        let attach =
            |array: [Link; 2]| -> Result<_> { Ok(link(rank, window.attach(Buffer::from_slice(&array)?)?.address())) };
        let ends = if rank == 0 { attach([attach([NIL, 0])?; 2])? } else { NIL };
        let epoch = window.lock_all()?;
        let queue = Queue { epoch: &epoch, ends: world.broadcast(0, &ends)? };

        for task in (1..=TASKS_PER_RANK).map(|index| rank as u64 * TASKS_PER_RANK + index) {
            queue.append(attach([NIL, task.into()])?)?;
        }
        epoch.flush_all()?;
        world.barrier()?;

        let (mut taken, mut total) = (0, 0);
        while let Some(task) = queue.take()? {
            (taken, total) = (taken + 1, total + collatz(task));
        }
        epoch.unlock()?;

        let (taken, totals) = (world.all_gather::<u64>(&taken)?, world.all_gather(&total)?);
        let tasks = RANKS as u64 * TASKS_PER_RANK;
        assert_eq!(taken.iter().sum::<u64>(), tasks);
        assert_eq!(totals.iter().sum::<u64>(), (1..=tasks).map(collatz).sum());
        if rank == 0 {
            println!("ok: the ranks took {taken:?} of {tasks} tasks, and their results add up");
        }
        Ok(window.free()?)
    })
}
