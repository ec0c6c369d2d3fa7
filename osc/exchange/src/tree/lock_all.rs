//! `lock_all` on a tree: each rank takes a shared lock on itself, once for all callers.
//!
//! When all locks are held the root hands out passes, and a caller is **inside** from its pass to its unlock. When all
//! passes are back the locks are released. An exclusive lock meets just an ordinary reader, and pays nothing.
//!
//! - **No deadlock.** A rank waits for its lock only while all lower ranks hold theirs and no higher one does, as a
//!   caller that took them one by one would. A subtree is first tried at once, and walked only if that fails. So a rank
//!   is tried at most [`FAN_OUT`](super::FAN_OUT) times for each of its ancestors.
//! - **Writers do not starve.** A rank takes those that wait in its subtree as a group, and starts a new group only when
//!   they have all gone. The root hands out passes only between two groups.
//! - **Callers do not starve.** They wait for no writer that comes after that group, and the locks serve in order. All who
//!   want a pass when the last lock is taken get one.
//!
//! A broken tree takes no more locks and hands out no more passes, but still takes them back. Model: `model`.

use super::note::Note;
use super::shape::Edge;

/// This rank's lock, and the way to the ranks next to it.
pub(crate) trait Surroundings {
    type Ticket: Copy;
    /// Names one wait of a writer.
    type Writer: Copy;

    /// Joins the queue as a reader.
    fn request(&mut self) -> Self::Ticket;
    fn is_granted(&mut self, ticket: Self::Ticket) -> bool;
    fn withdraw(&mut self, ticket: Self::Ticket);
    /// Takes it as a reader if that needs no wait.
    fn try_lock(&mut self) -> bool;
    fn release(&mut self);
    /// Those that wait at this rank's lock, or are of this rank.
    fn writers(&self) -> Vec<Self::Writer>;
    fn is_waiting(&self, writer: Self::Writer) -> bool;
    fn tell(&mut self, to: Edge, note: Note);
}

/// Where this rank's own `lock_all` is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Caller {
    Outside,
    Waiting,
    Inside,
    /// It has left with operations that may yet land, so it keeps its pass for good.
    Failed,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum OwnLock<T> {
    Free,
    Waiting(T),
    Held,
}

/// What has become of a subtree's locks.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
enum Locks {
    #[default]
    Free,
    Trying,
    /// Its parent has yet to act on that.
    Refused,
    Taking,
    Held,
}

/// A child's present group of writers.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
enum Writers {
    #[default]
    None,
    /// It will be part of its parent's next group.
    Later,
    InTheGroup,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Child {
    locks: Locks,
    wants_a_pass: bool,
    /// Those that it has not given back.
    passes: u64,
    writers: Writers,
}

/// One rank's part. After any change, call [`Self::advance`].
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct LockAll<T, K> {
    is_root: bool,
    caller: Caller,
    own_lock: OwnLock<T>,
    /// Of this rank's whole subtree.
    locks: Locks,
    children: Vec<Child>,
    /// This rank's own part of its group of writers, if it has a group.
    group: Option<Vec<K>>,
    /// What the parent knows: that a pass is wanted, and how many it has lent.
    has_asked: bool,
    passes: u64,
    is_broken: bool,
}

impl<T: Copy, K: Copy> LockAll<T, K> {
    pub(crate) fn new(is_root: bool, children: usize) -> Self {
        Self {
            is_root,
            caller: Caller::Outside,
            own_lock: OwnLock::Free,
            locks: Locks::Free,
            children: vec![Child::default(); children],
            has_asked: false,
            passes: 0,
            group: None,
            is_broken: false,
        }
    }

    pub(crate) fn caller(&self) -> Caller {
        self.caller
    }

    pub(crate) fn holds_own_lock(&self) -> bool {
        matches!(self.own_lock, OwnLock::Held)
    }

    pub(crate) fn awaits_own_lock(&self) -> bool {
        matches!(self.own_lock, OwnLock::Waiting(_))
    }

    /// For a caller that is outside. It stays there if the tree has broken.
    pub(crate) fn enter(&mut self) {
        if !self.is_broken {
            self.caller = Caller::Waiting;
        }
    }

    /// For one that is inside, or gives up waiting.
    pub(crate) fn leave(&mut self) {
        self.caller = Caller::Outside;
    }

    /// For one that is inside a tree that has broken.
    pub(crate) fn fail(&mut self) {
        debug_assert!(self.is_broken && self.caller == Caller::Inside);
        self.caller = Caller::Failed;
    }

    /// A bit for each child that has no pass.
    pub(crate) fn children_outside(&self) -> u8 {
        self.children.iter().rev().fold(0, |mask, child| mask << 1 | u8::from(child.passes == 0))
    }

    /// Takes a note of this protocol. One that comes from the wrong side, or too late, is ignored.
    pub(crate) fn hear(&mut self, from: Edge, note: &Note, around: &mut impl Surroundings<Ticket = T, Writer = K>) {
        match from {
            Edge::Parent => self.hear_parent(note, around),
            Edge::Child(index) => self.children[index].hear(note),
        }
    }

    fn hear_parent(&mut self, note: &Note, around: &mut impl Surroundings<Ticket = T, Writer = K>) {
        let may_start = self.locks == Locks::Free && !self.is_broken;
        match note {
            Note::Take if may_start => self.start_taking(around),
            Note::Try if may_start => self.start_trying(around),
            Note::Release => self.let_go(around),
            Note::Pass => {
                self.has_asked = false;
                self.passes += 1;
                self.admit(around);
            }
            _ => {}
        }
    }

    /// Hears that the tree has broken.
    pub(crate) fn break_off(&mut self, around: &mut impl Surroundings<Ticket = T, Writer = K>) {
        self.is_broken = true;
        if self.caller == Caller::Waiting {
            self.caller = Caller::Outside;
        }
        // The root cannot have heard that all is held, so nobody is inside.
        if self.locks != Locks::Held {
            self.let_go(around);
        }
    }

    /// Leaves this rank's lock to the caller, once an inquiry has found no live rank inside.
    pub(crate) fn disown_lock(&mut self) {
        debug_assert!(self.is_broken && self.holds_own_lock());
        self.own_lock = OwnLock::Free;
    }

    /// Does all that can be done now.
    pub(crate) fn advance(&mut self, around: &mut impl Surroundings<Ticket = T, Writer = K>) {
        self.follow_writers(around);
        if self.is_root {
            self.govern(around);
        }
        match self.locks {
            Locks::Trying => self.go_on_trying(around),
            Locks::Taking => self.go_on_taking(around),
            Locks::Free | Locks::Refused | Locks::Held => {}
        }
        if !self.is_root {
            self.report(around);
        }
    }

    fn follow_writers(&mut self, around: &mut impl Surroundings<Ticket = T, Writer = K>) {
        let holds_own_lock = self.holds_own_lock();
        if let Some(own) = &mut self.group {
            while own.pop_if(|writer| !(holds_own_lock && around.is_waiting(*writer))).is_some() {}
            if !own.is_empty() || self.children.iter().any(|child| child.writers == Writers::InTheGroup) {
                return;
            }
            self.group = None;
            match self.is_root {
                true if self.locks == Locks::Held => self.admit(around),
                true => {}
                false => around.tell(Edge::Parent, Note::Writers(false)),
            }
        }
        let own = if holds_own_lock { around.writers() } else { Vec::new() };
        if own.is_empty() && self.children.iter().all(|child| child.writers == Writers::None) {
            return;
        }
        self.group = Some(own);
        for child in self.children.iter_mut().filter(|child| child.writers == Writers::Later) {
            child.writers = Writers::InTheGroup;
        }
        if !self.is_root {
            around.tell(Edge::Parent, Note::Writers(true));
        }
    }

    fn govern(&mut self, around: &mut impl Surroundings<Ticket = T, Writer = K>) {
        if self.locks == Locks::Held && self.group.is_none() {
            self.admit(around);
        }
        if self.locks == Locks::Held && !self.anybody_is_inside() {
            self.let_go(around);
        }
        if self.locks == Locks::Free && self.anybody_wants_a_pass() {
            self.start_taking(around);
        }
    }

    fn report(&mut self, around: &mut impl Surroundings<Ticket = T, Writer = K>) {
        if self.anybody_wants_a_pass() && !self.has_asked {
            self.has_asked = true;
            around.tell(Edge::Parent, Note::Want);
        }
        if self.passes != 0 && !self.anybody_is_inside() {
            around.tell(Edge::Parent, Note::Done(std::mem::take(&mut self.passes)));
        }
    }

    fn anybody_wants_a_pass(&self) -> bool {
        !self.is_broken && (self.caller == Caller::Waiting || self.children.iter().any(|child| child.wants_a_pass))
    }

    fn anybody_is_inside(&self) -> bool {
        matches!(self.caller, Caller::Inside | Caller::Failed) || self.children.iter().any(|child| child.passes != 0)
    }

    fn admit(&mut self, around: &mut impl Surroundings<Ticket = T, Writer = K>) {
        if self.is_broken {
            return;
        }
        if self.caller == Caller::Waiting {
            self.caller = Caller::Inside;
        }
        for (index, child) in self.children.iter_mut().enumerate().filter(|(_, child)| child.wants_a_pass) {
            child.wants_a_pass = false;
            child.passes += 1;
            around.tell(Edge::Child(index), Note::Pass);
        }
    }

    fn start_trying(&mut self, around: &mut impl Surroundings<Ticket = T, Writer = K>) {
        if !around.try_lock() {
            return around.tell(Edge::Parent, Note::Refused);
        }
        self.own_lock = OwnLock::Held;
        self.locks = Locks::Trying;
        self.try_children_from(0, around);
    }

    fn go_on_trying(&mut self, around: &mut impl Surroundings<Ticket = T, Writer = K>) {
        if self.awaits_a_child() {
            return;
        }
        if self.children.iter().all(|child| child.locks == Locks::Held) {
            return self.finish(around);
        }
        self.let_go(around);
        around.tell(Edge::Parent, Note::Refused);
    }

    fn start_taking(&mut self, around: &mut impl Surroundings<Ticket = T, Writer = K>) {
        self.own_lock = OwnLock::Waiting(around.request());
        self.locks = Locks::Taking;
    }

    fn go_on_taking(&mut self, around: &mut impl Surroundings<Ticket = T, Writer = K>) {
        if let OwnLock::Waiting(ticket) = self.own_lock {
            if !around.is_granted(ticket) {
                return;
            }
            self.own_lock = OwnLock::Held;
        }
        if self.awaits_a_child() {
            return;
        }
        match self.children.iter().position(|child| child.locks != Locks::Held) {
            None => self.finish(around),
            Some(first) if self.children[first].locks == Locks::Free => self.try_children_from(first, around),
            Some(first) => {
                self.release_children_from(first + 1, around);
                self.children[first].locks = Locks::Taking;
                around.tell(Edge::Child(first), Note::Take);
            }
        }
    }

    fn finish(&mut self, around: &mut impl Surroundings<Ticket = T, Writer = K>) {
        self.locks = Locks::Held;
        if !self.is_root {
            return around.tell(Edge::Parent, Note::Taken);
        }
        self.admit(around);
        // All who wanted a pass may have given up.
        if !self.anybody_is_inside() {
            self.let_go(around);
        }
    }

    fn awaits_a_child(&self) -> bool {
        self.children.iter().any(|child| matches!(child.locks, Locks::Trying | Locks::Taking))
    }

    fn try_children_from(&mut self, first: usize, around: &mut impl Surroundings<Ticket = T, Writer = K>) {
        for (index, child) in self.children.iter_mut().enumerate().skip(first) {
            child.locks = Locks::Trying;
            around.tell(Edge::Child(index), Note::Try);
        }
    }

    fn release_children_from(&mut self, first: usize, around: &mut impl Surroundings<Ticket = T, Writer = K>) {
        for (index, child) in self.children.iter_mut().enumerate().skip(first) {
            if !matches!(std::mem::take(&mut child.locks), Locks::Free | Locks::Refused) {
                around.tell(Edge::Child(index), Note::Release);
            }
        }
    }

    fn let_go(&mut self, around: &mut impl Surroundings<Ticket = T, Writer = K>) {
        match std::mem::replace(&mut self.own_lock, OwnLock::Free) {
            OwnLock::Free => {}
            OwnLock::Waiting(ticket) => around.withdraw(ticket),
            OwnLock::Held => around.release(),
        }
        self.release_children_from(0, around);
        self.locks = Locks::Free;
    }
}

impl Child {
    fn hear(&mut self, note: &Note) {
        match (note, self.locks) {
            (Note::Taken, Locks::Trying | Locks::Taking) => self.locks = Locks::Held,
            (Note::Refused, Locks::Trying) => self.locks = Locks::Refused,
            (Note::Want, _) => self.wants_a_pass = true,
            (&Note::Done(passes), _) => self.passes = self.passes.saturating_sub(passes),
            (Note::Writers(true), _) => self.writers = Writers::Later,
            (Note::Writers(false), _) => self.writers = Writers::None,
            _ => {}
        }
    }
}
