//! Who calls whom.

/// Has no cycle.
#[derive(Clone, Debug, PartialEq)]
pub struct CallGraph {
    callers: Vec<Vec<usize>>,
    callees: Vec<Vec<usize>>,
    /// Every caller before its callees.
    order: Vec<usize>,
    applications: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call {
    pub caller: usize,
    pub callee: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    NotYet,
    OnPath,
    Done,
}

impl CallGraph {
    /// Also returns the calls that it left out, each of which would have closed a cycle.
    pub fn new(services: usize, calls: impl IntoIterator<Item = Call>) -> (Self, Vec<Call>) {
        let mut unexplored = vec![Vec::new(); services];
        for call in calls {
            unexplored[call.caller].push(call.callee);
        }
        for callees in &mut unexplored {
            callees.sort_unstable_by(|a, b| b.cmp(a));
            callees.dedup();
        }
        let mut graph = Self::unconnected(services);
        let (mut visits, mut cyclic) = (vec![Visit::NotYet; services], Vec::new());
        graph.order.clear();
        for start in 0..services {
            let mut path = Vec::from_iter((visits[start] == Visit::NotYet).then_some(start));
            while let Some(&caller) = path.last() {
                visits[caller] = Visit::OnPath;
                match unexplored[caller].pop() {
                    Some(callee) if visits[callee] == Visit::OnPath => {
                        cyclic.push(Call { caller, callee });
                    }
                    Some(callee) => {
                        graph.callees[caller].push(callee);
                        graph.callers[callee].push(caller);
                        path.extend((visits[callee] == Visit::NotYet).then_some(callee));
                    }
                    None => {
                        visits[caller] = Visit::Done;
                        graph.order.push(caller);
                        path.pop();
                    }
                }
            }
        }
        graph.order.reverse();
        graph.find_applications();
        (graph, cyclic)
    }

    pub fn unconnected(services: usize) -> Self {
        Self {
            callers: vec![Vec::new(); services],
            callees: vec![Vec::new(); services],
            order: (0..services).collect(),
            applications: (0..services).collect(),
        }
    }

    /// The lowest index among the services that calls connect it with.
    pub fn application(&self, service: usize) -> usize {
        self.applications[service]
    }

    fn find_applications(&mut self) {
        for first in 0..self.applications.len() {
            let mut reached = vec![first];
            while let Some(service) = reached.pop() {
                for &other in self.callers[service].iter().chain(&self.callees[service]) {
                    if self.applications[other] > first {
                        self.applications[other] = first;
                        reached.push(other);
                    }
                }
            }
        }
    }

    pub fn callers_first(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.order.iter().copied()
    }

    pub fn callers(&self, service: usize) -> impl ExactSizeIterator<Item = usize> {
        self.callers[service].iter().copied()
    }

    pub fn callees(&self, service: usize) -> impl Iterator<Item = usize> {
        self.callees[service].iter().copied()
    }
}
