//! Heat diffusion on a plate whose edges are kept at 0, by explicit steps. `halo` and `restart` share it.
//!
//! Each rank owns a strip of rows. Its window holds the number of steps taken, then two copies of the strip: one to
//! read and one to write, which swap roles at each step. Each copy has a halo row above and below.

use osc::{Layout, Rank, Result, Window, World};

/// Any number of ranks up to 8 divides it.
pub const ROWS: usize = 840;
pub const COLUMNS: usize = if cfg!(debug_assertions) { 32 } else { 512 };
pub const STEPS: usize = if cfg!(debug_assertions) { 100 } else { 2000 };

/// One rank's share of the plate.
pub struct Strip {
    pub window: Window<f64>,
    rows: usize,
}

impl Strip {
    /// The strip before the first step. Collective.
    pub fn new(world: &World) -> Result<Self> {
        let rows = ROWS / world.size() as usize;
        let mut window = Window::allocate(world, 1 + 2 * (rows + 2) * COLUMNS)?;
        window
            .with_local(|cells| heat_up(&mut cells[1 + COLUMNS..][..rows * COLUMNS], world.rank() as usize * rows))?;
        Ok(Self { window, rows })
    }

    /// How many steps have been taken. It is in the window so that a checkpoint has it.
    pub fn steps(&self) -> Result<usize> {
        Ok(self.window.local().load(0)? as usize)
    }

    /// Exchanges halos and takes one step. Collective.
    pub fn step(&mut self) -> Result<()> {
        let (steps, rank, row) = (self.steps()?, self.window.rank(), Layout::contiguous(COLUMNS));
        let at = |row| self.offset(steps, row);
        let epoch = self.window.fence()?;
        for (neighbour, edge, halo) in [(rank - 1, 1, self.rows + 1), (rank + 1, self.rows, 0)] {
            if (0..self.window.size()).contains(&neighbour) {
                epoch.put_from((self.window.local().slice(at(edge)..)?, &row), neighbour, at(halo), &row)?;
            }
        }
        // This completes the puts, as another fence would.
        self.window.with_local(|cells| {
            cells[0] += 1.0;
            let (even, odd) = cells[1..].split_at_mut((self.rows + 2) * COLUMNS);
            if steps % 2 == 0 { diffuse(even, odd) } else { diffuse(odd, even) }
        })
    }

    /// The whole plate, fetched from all ranks, which take no part.
    pub fn gather(&self) -> Result<Vec<f64>> {
        let (mut plate, first) = (vec![0.0; ROWS * COLUMNS], self.offset(self.steps()?, 1));
        let epoch = self.window.lock_all()?;
        for (rank, strip) in plate.chunks_mut(self.rows * COLUMNS).enumerate() {
            epoch.get(strip, rank as Rank, first)?;
        }
        epoch.unlock()?;
        Ok(plate)
    }

    /// Where a row is after so many steps. Row 0 is the upper halo.
    fn offset(&self, steps: usize, row: usize) -> usize {
        1 + (steps % 2 * (self.rows + 2) + row) * COLUMNS
    }
}

/// The plate after all steps, computed by one process with no window.
pub fn serial() -> Vec<f64> {
    let (mut old, mut new) = (vec![0.0; (ROWS + 2) * COLUMNS], vec![0.0; (ROWS + 2) * COLUMNS]);
    heat_up(&mut old[COLUMNS..][..ROWS * COLUMNS], 0);
    for _ in 0..STEPS {
        diffuse(&old, &mut new);
        (old, new) = (new, old);
    }
    old[COLUMNS..][..ROWS * COLUMNS].to_vec()
}

/// Hot and cold patches, so that heat crosses between all strips from the start.
fn heat_up(cells: &mut [f64], first_row: usize) {
    for (row, cells) in (first_row..).zip(cells.chunks_mut(COLUMNS)) {
        for (column, cell) in (1..).zip(&mut cells[1..COLUMNS - 1]) {
            *cell = if (row / 53 + column / 23) % 2 == 0 { 100.0 } else { 20.0 };
        }
    }
}

/// One step of the five-point stencil, on all but the outer rows and columns.
fn diffuse(old: &[f64], new: &mut [f64]) {
    for (rows, new) in old.windows(3 * COLUMNS).step_by(COLUMNS).zip(new[COLUMNS..].chunks_exact_mut(COLUMNS)) {
        let [above, here, below] = [0, 1, 2].map(|row| &rows[row * COLUMNS..][..COLUMNS]);
        for x in 1..COLUMNS - 1 {
            new[x] = here[x] + 0.2 * (above[x] + below[x] + here[x - 1] + here[x + 1] - 4.0 * here[x]);
        }
    }
}
